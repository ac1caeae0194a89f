"""Section 3's architecture: layers of FIFO stores, joined by cosine attention."""

import numpy as np
from numpy.typing import ArrayLike

from composcope.arrays import Floats, Integers
from composcope.signatures.features import MAX_FEATURES, as_points, feature_count, monomials

_QUERIES_AT_ONCE = 32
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
        self.degree, self.top_k = degree, top_k
        self._stores = [_Store(storage) for _ in range(layers)]
        self._dimension: int | None = None

    def feed(self, points: ArrayLike) -> list[Integers]:
        """Take (N, d) points in order. Returns, for each layer, the (N, top_k) positions in the
        stream that each one attended to, best first, with −1 while the store is too empty."""
        return self._pass(self._lifted(points), 1, keep=True)

    def store(self, points: ArrayLike) -> None:
        """`feed`, without the top layer's attention, which is the costliest and changes nothing."""
        self._pass(self._lifted(points), 1, keep=True, attend_at_top=False)

    def query(self, vectors: ArrayLike, layer: int) -> list[Integers]:
        """What `feed` returns from `layer` up, for vectors of that layer, which are not stored."""
        return self._pass(as_points(vectors, self.stored(layer).shape[1]), layer, keep=False)

    def stored(self, layer: int) -> Floats:
        """A layer's vectors, oldest first. Layers count from 1."""
        if not 1 <= layer <= len(self._stores):
            raise ValueError(f"The layers run from 1 to {len(self._stores)}, not to {layer}.")
        return self._stores[layer - 1].vectors

    def _lifted(self, points: ArrayLike) -> Floats:
        checked = as_points(points, self._dimension)
        width = feature_count(checked.shape[1], self.degree)
        for layer in range(2, len(self._stores) + 1):
            if (width := width**2) > 4 * MAX_FEATURES:
                raise ValueError(
                    f"Layer {layer} would be {width:,} wide; the limit is {4 * MAX_FEATURES:,}. "
                    "Use fewer layers, a lower degree, or a random projection of the points."
                )
        self._dimension = checked.shape[1]
        return monomials(checked, self.degree)

    def _pass(
        self, vectors: Floats, first: int, keep: bool, attend_at_top: bool = True
    ) -> list[Integers]:
        attended = []
        for layer, store in enumerate(self._stores[first - 1 :], start=first):
            at_top = layer == len(self._stores)
            pool = np.vstack([store.vectors, vectors]) if len(store.vectors) else vectors
            old, oldest = len(store.vectors), store.seen - len(store.vectors)
            if attend_at_top or not at_top:
                ends = old + np.arange(len(vectors)) * keep
                best = _best_matches(pool, old, ends, store.capacity, self.top_k)
                attended.append(np.where(best < 0, -1, best + oldest))
            if keep:
                store.vectors, store.seen = pool[-store.capacity :], store.seen + len(vectors)
            if not at_top:
                # Rows of zeros stand for missing matches, and change no null space.
                groups = np.concatenate(
                    [vectors[:, None], pool[best] * (best >= 0)[..., None]], axis=1
                )
                vectors = _last_direction(groups) if layer == 1 else _null_projectors(groups)
        return attended


class _Store:
    def __init__(self, capacity: int) -> None:
        self.capacity, self.seen = capacity, 0
        self.vectors: Floats = np.empty((0, 0))


def _best_matches(
    pool: Floats, first_query: int, ends: Integers, window: int, count: int
) -> Integers:
    """For each query in the pool, the best rows by cosine among the `window` before its end."""
    # On this grid every partial sum of a dot product is exact in float64, so near-ties fall the
    # same way however BLAS orders the work for a batch.
    lengths = np.sqrt(np.einsum("ij,ij->i", pool, pool))
    units = np.rint(pool * (2.0**25 / np.maximum(lengths, 1e-100))[:, None])
    inverse = 1 / np.sqrt(np.maximum(np.einsum("ij,ij->i", units, units), 1))
    best = np.full((len(ends), count), -1)
    for start in range(0, len(ends), _QUERIES_AT_ONCE):
        own = ends[start : start + _QUERIES_AT_ONCE]
        low, high = max(0, own[0] - window), own[-1]
        if high == low:
            continue
        scores = units[first_query + start :][: len(own)] @ units[low:high].T
        scores *= inverse[low:high]
        for row, end in enumerate(own):
            scores[row, : max(0, end - window - low)] = scores[row, end - low :] = -np.inf
        rows = np.arange(len(own))
        for place in range(count):
            columns = scores.argmax(axis=1)
            best[start + rows, place] = np.where(scores[rows, columns] > -np.inf, columns + low, -1)
            scores[rows, columns] = -np.inf
    return best


def _last_direction(groups: Floats) -> Floats:
    last = np.linalg.svd(groups)[2][:, -1]
    return np.asarray(
        (last[:, :, None] * last[:, None, :]).reshape(len(groups), groups.shape[2] ** 2)
    )


def _null_projectors(groups: Floats) -> Floats:
    _, singular, right = np.linalg.svd(groups, full_matrices=False)
    kept = right * (singular > _CUT_OFF * singular[:, :1])[..., None]
    projectors = np.eye(groups.shape[2]) - kept.mT @ kept
    return np.asarray(projectors.reshape(len(groups), groups.shape[2] ** 2))
