"""Section 3's architecture: layers of FIFO stores, joined by cosine attention."""

import numpy as np
from numpy.typing import ArrayLike

from composcope.core.arrays import Floats, Integers
from composcope.signatures.moments import MAX_FEATURES, as_points, feature_count, monomials

_CHUNK = 64
# Weaker directions, as a share of the strongest, count as the null space.
_CUT_OFF = 1e-3


class AttentionStack:
    """Each point attends to a layer's store, and their group's signature enters the next layer.

    Layer 1 stores φ(x). Layer 2 stores wwᵀ of the group's last singular vector. Each layer above
    stores the null projector of its group, so it is as wide as the square of the one below.
    Points fed one at a time and in batches give equal results.
    """

    def __init__(
        self, degree: int = 2, layers: int = 3, storage: int = 4000, top_k: int = 5
    ) -> None:
        if min(layers, top_k) < 1 or storage < top_k:
            raise ValueError("layers and top_k must be 1 or more, and storage at least top_k.")
        self.degree = degree
        self.top_k = top_k
        self._stores = [_Store(storage) for _ in range(layers)]
        self._dimension: int | None = None

    def feed(self, points: ArrayLike) -> list[Integers]:
        """Take (N, d) points in order. Returns, for each layer, the (N, top_k) positions in the
        stream that each one attended to, best first, with −1 while the store is too empty."""
        return self._stream(self._checked(points), 1, keep=True, lift=True)

    def store(self, points: ArrayLike) -> None:
        """Feed the points without the top layer's attention: it costs most and changes nothing."""
        for chunk in _chunks(self._checked(points)):
            self._pass(monomials(chunk, self.degree), 1, keep=True, attend_at_top=False)

    def query(self, vectors: ArrayLike, layer: int) -> list[Integers]:
        """Return what `feed` does from `layer` up, for that layer's vectors, and store nothing."""
        checked = as_points(vectors, self._store_of(layer).vectors.shape[1])
        return self._stream(checked, layer, keep=False, lift=False)

    def stored(self, layer: int) -> Floats:
        """Return a layer's vectors, oldest first. Layers count from 1."""
        store = self._store_of(layer)
        return store.vectors[max(0, store.end - store.capacity) : store.end].copy()

    def _store_of(self, layer: int) -> "_Store":
        if not 1 <= layer <= len(self._stores):
            raise ValueError(f"The layers run from 1 to {len(self._stores)}, not to {layer}.")
        return self._stores[layer - 1]

    def _checked(self, points: ArrayLike) -> Floats:
        checked = as_points(points, self._dimension)
        width = feature_count(checked.shape[1], self.degree)
        for layer in range(2, len(self._stores) + 1):
            width = width**2
            if width > 4 * MAX_FEATURES:
                raise ValueError(
                    f"Layer {layer} would be {width:,} wide; the limit is {4 * MAX_FEATURES:,}. "
                    "Use fewer layers, a lower degree, or a random projection of the points."
                )
        self._dimension = checked.shape[1]
        return checked

    def _stream(self, rows: Floats, first: int, keep: bool, lift: bool) -> list[Integers]:
        parts = [
            self._pass(monomials(chunk, self.degree) if lift else chunk, first, keep)
            for chunk in _chunks(rows)
        ]
        return [np.vstack(layer) for layer in zip(*parts, strict=True)]

    def _pass(
        self, vectors: Floats, first: int, keep: bool, attend_at_top: bool = True
    ) -> list[Integers]:
        attended = []
        for layer, store in enumerate(self._stores[first - 1 :], start=first):
            at_top = layer == len(self._stores)
            store.stage(vectors)
            if attend_at_top or not at_top:
                best = store.best_matches(len(vectors), self.top_k, see_each_other=keep)
                attended.append(np.where(best < 0, -1, best + store.dropped))
            if keep:
                store.end += len(vectors)
            if not at_top:
                # Rows of zeros stand for missing matches, and change no null space.
                matches = np.where((best >= 0)[..., None], store.vectors[best], 0)
                groups = np.concatenate([vectors[:, None], matches], axis=1)
                vectors = _last_direction(groups) if layer == 1 else _null_projectors(groups)
        return attended


def _chunks(rows: Floats) -> list[Floats]:
    return np.split(rows, range(_CHUNK, len(rows), _CHUNK))


class _Store:
    """The stream's last `capacity` vectors lie before row `end`. Each is normalised only once."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.end = 0
        self.dropped = 0
        self.vectors: Floats = np.empty((0, 0))
        self._units: Floats = np.empty((0, 0))
        self._inverse_lengths: Floats = np.empty(0)

    def stage(self, vectors: Floats) -> None:
        """Put vectors after the stored ones. They are stored once `end` moves past them."""
        if self.end + len(vectors) > len(self.vectors) or not self.vectors.shape[1]:
            self._make_room(vectors.shape[1])
        rows = slice(self.end, self.end + len(vectors))
        # On this grid every partial sum of a dot product is exact in float64, so near-ties fall the
        # same way however BLAS orders the work for a batch.
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        units = np.rint(vectors * (2.0**25 / np.maximum(lengths, 1e-100))[:, None])
        squared_lengths = np.einsum("ij,ij->i", units, units)
        self.vectors[rows] = vectors
        self._units[rows] = units
        self._inverse_lengths[rows] = 1 / np.sqrt(np.maximum(squared_lengths, 1))

    def best_matches(self, staged: int, count: int, see_each_other: bool) -> Integers:
        """For each staged vector, the best rows by cosine among the `capacity` before it."""
        ends = np.full(staged, self.end)
        if see_each_other:
            ends += np.arange(staged)
        best = np.full((staged, count), -1)
        low = max(0, self.end - self.capacity)
        high = ends.max(initial=0)
        if high > low:
            scores = self._units[self.end : self.end + staged] @ self._units[low:high].T
            scores *= self._inverse_lengths[low:high]
            for row, end in enumerate(ends):
                # Hide what has left this vector's window, and what has yet to enter it.
                scores[row, : max(0, end - self.capacity - low)] = -np.inf
                scores[row, end - low :] = -np.inf
            rows = np.arange(staged)
            for place in range(count):
                columns = scores.argmax(axis=1)
                best[:, place] = np.where(scores[rows, columns] > -np.inf, columns + low, -1)
                scores[rows, columns] = -np.inf
        return best

    def _make_room(self, width: int) -> None:
        """Drop what has left the window. Spare rows keep this rare."""
        kept = min(self.end, self.capacity)
        if kept == self.capacity:
            spare = _CHUNK + kept // 4
        else:
            spare = _CHUNK + min(kept, self.capacity - kept)

        def moved(array: Floats, *shape: int) -> Floats:
            result = np.empty((kept + spare, *shape))
            if kept:
                result[:kept] = array[self.end - kept : self.end]
            return result

        self.vectors = moved(self.vectors, width)
        self._units = moved(self._units, width)
        self._inverse_lengths = moved(self._inverse_lengths)
        self.dropped += self.end - kept
        self.end = kept


def _last_direction(groups: Floats) -> Floats:
    """Return wwᵀ, flattened, of each group's last singular vector w."""
    last = np.linalg.svd(groups).Vh[:, -1]
    projectors = last[:, :, None] * last[:, None, :]
    return np.asarray(projectors.reshape(len(groups), groups.shape[2] ** 2))


def _null_projectors(groups: Floats) -> Floats:
    _, singular, right = np.linalg.svd(groups, full_matrices=False)
    kept = right * (singular > _CUT_OFF * singular[:, :1])[..., None]
    projectors = np.eye(groups.shape[2]) - kept.mT @ kept
    return np.asarray(projectors.reshape(len(groups), groups.shape[2] ** 2))
