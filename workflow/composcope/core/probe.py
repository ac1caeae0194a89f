"""A fitted linear readout, the protocol that it was fitted under, and zero-shot readouts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np

from composcope.core.arrays import Floats, Integers
from composcope.core.design import concept_slices
from composcope.core.space import ConceptSpace
from composcope.core.splits import Split
from composcope.registry.analyses import PROBES, SCORINGS
from composcope.util.messages import listing, unknown

NEVER = -1e30
"""The bias of a value that training never showed: it is never predicted."""

_MOST_LOGITS = 2**22


@dataclass(frozen=True)
class Probe:
    """One softmax head a concept, stacked: (Σnᵢ, d) weights and (Σnᵢ,) biases, in float64."""

    weights: Floats
    bias: Floats
    sizes: tuple[int, ...]
    unconverged: tuple[int, ...] = ()

    @classmethod
    def stacked(cls, probes: Sequence["Probe"]) -> "Probe":
        """Return all their heads as one probe."""
        sizes = tuple(size for probe in probes for size in probe.sizes)
        weights = np.vstack([probe.weights for probe in probes])
        return cls(weights, np.concatenate([probe.bias for probe in probes]), sizes)

    @property
    def heads(self) -> list[Floats]:
        """Return each concept's (nᵢ, d) weights."""
        return [self.weights[rows] for rows in concept_slices(self.sizes)]

    def logits(self, points: Floats) -> Floats:
        """Return the (N, Σnᵢ) logits of (N, d) points."""
        return points @ self.weights.T + self.bias

    def predict(self, points: Floats) -> Integers:
        """Return the (N, c) winning codes of (N, d) points."""
        blocks = np.array_split(points, 1 + len(points) * len(self.bias) // _MOST_LOGITS)
        return np.vstack([decide(self.logits(block), self.sizes) for block in blocks])

    def centred(self) -> "Probe":
        """Remove each head's mean row, which no prediction depends on."""
        return replace(self, weights=np.vstack([head - head.mean(axis=0) for head in self.heads]))

    def shifted(self, offset: Floats) -> "Probe":
        """Return the same readout for points to which `offset` has been added."""
        return replace(self, bias=self.bias - self.weights @ offset)

    def with_unseen_values(self, seen: Sequence[Integers], sizes: tuple[int, ...]) -> "Probe":
        """Widen heads for only the `seen` values of each concept to the full `sizes`."""
        starts = np.cumsum([0, *sizes[:-1]])
        rows = np.concatenate([start + values for start, values in zip(starts, seen, strict=True)])
        weights = np.zeros((sum(sizes), self.weights.shape[1]))
        weights[rows] = self.weights
        bias = np.full(sum(sizes), NEVER)
        bias[rows] = self.bias
        return Probe(weights, bias, sizes, self.unconverged)


def decide(logits: Floats, sizes: Sequence[int]) -> Integers:
    """Return the (N, c) winning codes of (N, Σnᵢ) logits."""
    return np.column_stack([logits[:, head].argmax(axis=1) for head in concept_slices(sizes)])


def softmax(logits: Floats) -> Floats:
    """Turn (values, N) logits into probabilities, in place."""
    logits -= logits.max(axis=0)
    # Smaller probabilities change nothing, and their products are denormal, which is very slow.
    np.maximum(logits, -30, out=logits)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=0)
    return logits


@dataclass(frozen=True)
class PrincipalAxes:
    """The covariance of `count` rows is `axes · diag(variances) · axesᵀ`, with (d, r) axes."""

    count: int
    mean: Floats
    variances: Floats
    axes: Floats

    @classmethod
    def from_sums(cls, count: int, total: Floats, scatter: Floats) -> "PrincipalAxes":
        """Return the axes of rows with the sums Σx and Σxxᵀ.

        The rows should be roughly centred, or the subtraction loses digits.
        """
        mean = total / count
        # Not SciPy's, whose own BLAS threads would compete with NumPy's.
        variances, axes = np.linalg.eigh(scatter / count - np.outer(mean, mean))
        return cls(count, mean, np.maximum(variances, 0), axes)

    @classmethod
    def from_rows(cls, rows: Floats) -> "PrincipalAxes":
        """Return the axes of (N, d) rows. With N < d, only those that the rows vary along."""
        mean = rows.mean(axis=0, dtype=np.float64)
        centred = rows - mean
        if len(rows) >= rows.shape[1]:
            about_mean = cls.from_sums(len(rows), np.zeros_like(mean), centred.T @ centred)
            return cls(len(rows), mean, about_mean.variances, about_mean.axes)
        # The N × N Gram matrix is the smaller one, and has the same non-zero eigenvalues.
        squares, mixes = np.linalg.eigh(centred @ centred.T)
        kept = squares > 1e-11 * squares[-1]
        axes = centred.T @ (mixes[:, kept] / np.sqrt(squares[kept]))
        return cls(len(rows), mean, squares[kept] / len(rows), axes)


@dataclass(frozen=True)
class Protocol:
    """Which probe is fitted, and on which splits it is scored."""

    probe: str = "logistic"
    scoring: str = "held_out"
    folds: int = 5
    shuffles: int = 5
    seed: int = 0
    train_share: float = 0.9

    def __post_init__(self) -> None:
        if self.probe not in PROBES:
            raise unknown("probe", self.probe, PROBES)
        if self.scoring not in SCORINGS:
            raise unknown("scoring", self.scoring, SCORINGS)
        for name, least in (("folds", 2), ("shuffles", 0), ("seed", 0)):
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < least:
                raise ValueError(f"{name} must be a whole number from {least}, not {value!r}.")
        if not (isinstance(self.train_share, Real) and 0 < self.train_share < 1):
            raise ValueError(f"train_share must lie between 0 and 1, unlike {self.train_share!r}.")

    @property
    def normalises(self) -> bool:
        """Say whether embeddings are scaled to unit length first, as zero-shot models expect."""
        return self.probe == "text"


@dataclass(frozen=True)
class Trial:
    """A split, and the probe that was fitted on its training combinations."""

    split: Split
    probe: Probe


def unit_rows(vectors: Floats) -> Floats:
    """Return the vectors at unit length."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def by_value(embeddings: Mapping[Any, Any], space: ConceptSpace, dimension: int) -> dict[Any, Any]:
    """Return each concept's mapping from value to vector, which holds even if values drop out.

    A key that is two concepts' names has an (n₁, n₂, d) array, with a prompt for each pair of
    values.
    """
    heads = text_probe(embeddings, space, dimension).heads
    result: dict[Any, Any] = {}
    for name, values, head in zip(space.names, space.values, heads, strict=True):
        result[name] = dict(zip(values, head, strict=True))
    pairs = [key for key in embeddings if isinstance(key, tuple)]
    for names in pairs:
        first, second = (space.values[space.concept_index(name)] for name in names)
        vectors = _as_array(embeddings[names])
        shape = (len(first), len(second), dimension)
        if vectors.shape != shape:
            raise ValueError(
                f"text_embeddings[{names!r}] must have shape {shape}, not {vectors.shape}."
            )
        rows = unit_rows(vectors).reshape(-1, dimension)
        key = tuple(str(name) for name in names)
        result[key] = dict(zip(product(first, second), rows, strict=True))
    return result


def pair_prompts(
    embeddings: Mapping[Any, Any], space: ConceptSpace, pair: tuple[int, int]
) -> Floats | None:
    """Return the (n₁, n₂, d) prompts of a pair of concepts, if the result of `by_value` has any."""
    first_name = space.names[pair[0]]
    second_name = space.names[pair[1]]
    first = space.values[pair[0]]
    second = space.values[pair[1]]
    if vectors := embeddings.get((first_name, second_name)):
        return np.array([[vectors[one, other] for other in second] for one in first])
    if vectors := embeddings.get((second_name, first_name)):
        return np.array([[vectors[other, one] for other in second] for one in first])
    return None


def text_probe(embeddings: Mapping[Any, Any], space: ConceptSpace, dimension: int) -> Probe:
    """Return the zero-shot probe whose rows are the prompts' embeddings.

    Each concept has a (values, d) array in the values' order, or a mapping from value to vector.
    A (values, templates, d) array is averaged over its templates.
    """
    by_concept = {
        str(name): vectors for name, vectors in embeddings.items() if not isinstance(name, tuple)
    }
    if set(by_concept) != set(space.names):
        raise ValueError(
            f"text_embeddings must have the concepts {listing(space.names)}, "
            f"not {listing(by_concept)}."
        )
    heads = [
        _text_head(name, values, by_concept[name], dimension)
        for name, values in zip(space.names, space.values, strict=True)
    ]
    return Probe(np.vstack(heads), np.zeros(sum(space.sizes)), space.sizes)


def _text_head(name: str, values: Sequence[str], vectors: Any, dimension: int) -> Floats:
    """Check one concept's prompts, and return a unit row for each of its values."""
    if isinstance(vectors, Mapping):
        by_text = {str(value): vector for value, vector in vectors.items()}
        if missing := [value for value in values if value not in by_text]:
            raise ValueError(f"text_embeddings[{name!r}] lacks {listing(missing)}.")
        rows = np.array([_as_array(by_text[value]) for value in values])
    else:
        rows = _as_array(vectors)
    if rows.ndim not in (2, 3) or len(rows) != len(values) or rows.shape[-1] != dimension:
        raise ValueError(
            f"text_embeddings[{name!r}] must have shape ({len(values)}, {dimension}), one row "
            f"for each of {listing(values)}, not {rows.shape}."
        )
    if not (np.isfinite(rows).all() and rows.any(axis=-1).all()):
        raise ValueError(f"text_embeddings[{name!r}] holds NaN, infinity or a zero vector.")
    by_template = unit_rows(rows).reshape(len(values), -1, dimension)
    return unit_rows(by_template.mean(axis=1))


def _as_array(vectors: Any) -> Floats:
    if hasattr(vectors, "detach"):
        vectors = vectors.detach().cpu().double()
    return np.asarray(vectors, np.float64)
