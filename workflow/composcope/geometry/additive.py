"""The additive model x ≈ mean + Σ factors, fitted from sums over rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from composcope.arrays import Floats, Integers
from composcope.concepts.design import (
    concept_slices,
    design_gram,
    gram_inverse,
    one_hot,
    sums_by_value,
)

# Relative singular values below this are float32 round-off, not directions.
RANK_TOLERANCE = 1e-6


def probe_span(heads: Sequence[Floats]) -> Floats:
    """An orthonormal (d, k) basis of the span of all heads' rows."""
    # Heads of unequal length would push one another under the cut-off.
    rows = np.vstack([head / (np.linalg.norm(head) or 1.0) for head in heads])
    _, singular, right = np.linalg.svd(rows, full_matrices=False)
    return np.asarray(right[singular > RANK_TOLERANCE * singular[0]].T)


@dataclass(frozen=True)
class AdditiveFit:
    """The least-squares fit of `count` points to their one-hot design.

    `factors` is (Σnᵢ, d), centred within each concept, and NaN for a value that does not occur.
    `total` and `explained` are (k, k) scatter matrices in the (d, k) basis `span`, and the
    `raw_` figures are the traces of the same two in the whole space.
    """

    count: int
    rank: int
    sizes: tuple[int, ...]
    identified: bool
    intercept: Floats
    factors: Floats
    span: Floats
    total: Floats
    explained: Floats
    raw_total: float
    raw_explained: float

    def predict(self, codes: Integers) -> Floats:
        """The (N, d) points that the model gives for (N, c) combinations."""
        return np.asarray(self.intercept + one_hot(codes, self.sizes) @ self.factors)

    def factors_in_span(self) -> list[Floats]:
        """Each concept's (values that occur, k) factors."""
        blocks = [self.factors[rows] for rows in concept_slices(self.sizes)]
        return [block[~np.isnan(block[:, 0])] @ self.span for block in blocks]

    def adjust(self, r2: float) -> float:
        """Correct R² for the freedom of the fit, so that noise scores 0."""
        if self.count <= self.rank:
            return np.nan
        return 1 - (1 - r2) * (self.count - 1) / (self.count - self.rank)

    def r2_raw(self) -> float:
        return _ratio(self.raw_explained, self.raw_total)

    def r2_projected(self) -> float:
        return _ratio(np.trace(self.explained), np.trace(self.total))

    def r2_whitened(self) -> float:
        """R² in the span, after scaling each principal direction to unit variance."""
        variances, directions = np.linalg.eigh(self.total)
        kept = variances > RANK_TOLERANCE**2 * variances.max(initial=0)
        whitening = directions[:, kept] / np.sqrt(variances[kept])
        return _ratio(np.trace(whitening.T @ self.explained @ whitening), kept.sum())

    def r2_logit(self, head: Floats) -> float:
        """R² of one head's logits, centred over its values."""
        rows = (head - head.mean(axis=0)) @ self.span
        return _ratio(np.vdot(rows @ self.explained, rows), np.vdot(rows @ self.total, rows))


def fit_additive(
    blocks: Iterable[tuple[Floats, Integers]], sizes: Sequence[int], span: Floats
) -> AdditiveFit:
    """Fit to blocks of ((n, d) points, (n, c) codes), holding only one block at a time.

    Averaging each value's points gives the same factors on a full grid, and wrong ones elsewhere.
    The points should be roughly centred, or the scatter matrices lose digits.
    """
    gram = np.zeros((sum(sizes), sum(sizes)))
    sums = np.zeros((sum(sizes), len(span)))
    scatter = np.zeros((span.shape[1], span.shape[1]))
    count, squares = 0, 0.0
    for block, codes in blocks:
        points = block.astype(np.float64, copy=False)
        projected = points @ span
        gram += design_gram(codes, sizes)
        sums += sums_by_value(points, codes, sizes)
        scatter += projected.T @ projected
        squares += float(np.vdot(points, points))
        count += len(points)

    mean = sums[: sizes[0]].sum(axis=0) / count
    counts = np.diag(gram)
    sums -= np.outer(counts, mean)
    inverse, rank = gram_inverse(gram)
    solution = inverse @ sums
    factors = np.where(counts[:, None] > 0, solution, np.nan)
    intercept = mean.copy()
    for rows in concept_slices(sizes):
        centre = np.nanmean(factors[rows], axis=0)
        factors[rows] -= centre
        intercept += centre
    return AdditiveFit(
        count=count,
        rank=rank,
        sizes=tuple(sizes),
        identified=bool(rank == 1 + np.count_nonzero(counts) - len(sizes)),
        intercept=intercept,
        factors=factors,
        span=span,
        total=scatter - count * np.outer(mean @ span, mean @ span),
        explained=(sums @ span).T @ (solution @ span),
        raw_total=squares - count * float(mean @ mean),
        raw_explained=float(np.vdot(sums, solution)),
    )


def fit_points(points: Floats, codes: Integers, sizes: Sequence[int]) -> AdditiveFit:
    """Fit to points in memory, with the whole space as the span."""
    return fit_additive([(points, codes)], sizes, np.eye(points.shape[1]))


def _ratio(part: float, whole: float) -> float:
    return float(np.clip(part / whole, 0, 1)) if whole > 0 else np.nan
