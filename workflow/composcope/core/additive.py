"""The additive model x ≈ mean + Σ factors, fitted from sums over rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import SupportsFloat

import numpy as np

from composcope.core.arrays import Floats, Integers
from composcope.core.design import concept_slices, dense, design_matrix, gram_inverse, one_hot

# Relative singular values below this are float32 round-off, not directions.
RANK_TOLERANCE = 1e-6


def probe_span(heads: Sequence[Floats]) -> Floats:
    """Return an orthonormal (d, k) basis of the span of all heads' rows."""
    # Heads of unequal length would push one another under the cut-off.
    rows = np.vstack([head / (np.linalg.norm(head) or 1.0) for head in heads])
    _, singular, right = np.linalg.svd(rows, full_matrices=False)
    return np.asarray(right[singular > RANK_TOLERANCE * singular[0]].T)


@dataclass
class Moments:
    """Sums over rows, where A is the one-hot design and X holds roughly centred points.

    Sums add, so those of a fold's training rows are the whole's minus the other rows'.
    With a (d, k) `span`, the scatter is only that within the span, which is much cheaper.
    """

    sizes: tuple[int, ...]
    span: Floats | None
    gram: Floats  # AᵀA
    sums: Floats  # AᵀX
    scatter: Floats  # XᵀX
    squares: float  # The trace of XᵀX, in the whole space.

    @classmethod
    def of(
        cls,
        blocks: Iterable[tuple[Floats, Integers] | tuple[Floats, Integers, Floats]],
        sizes: Sequence[int],
        span: Floats | None = None,
    ) -> "Moments":
        """Sum over one or more blocks, holding one at a time.

        A block has (n, d) points, (n, c) codes, and perhaps how many rows each point stands for.
        """

        def of_block(block: Floats, codes: Integers, weights: Floats | None = None) -> Moments:
            points = block.astype(np.float64, copy=False)
            design = design_matrix(codes, sizes)
            if weights is not None:
                root_weights = np.sqrt(weights[:, None])
                points = points * root_weights
                design = design * root_weights
            projected = points if span is None else points @ span
            return cls(
                sizes=tuple(sizes),
                span=span,
                gram=dense(design.T @ design),
                sums=design.T @ points,
                scatter=projected.T @ projected,
                squares=float(np.vdot(points, points)),
            )

        remaining = iter(blocks)
        total = of_block(*next(remaining))
        for block in remaining:
            total += of_block(*block)
        return total

    @property
    def count(self) -> int:
        """Return the number of rows. Each adds 1 to the first concept's block of AᵀA."""
        return round(float(self.gram[: self.sizes[0], : self.sizes[0]].sum()))

    @property
    def mean(self) -> Floats:
        """Return the mean of the rows."""
        return np.asarray(self.sums[: self.sizes[0]].sum(axis=0) / self.count)

    def __iadd__(self, other: "Moments") -> "Moments":
        self.gram += other.gram
        self.sums += other.sums
        self.scatter += other.scatter
        self.squares += other.squares
        return self

    def __isub__(self, other: "Moments") -> "Moments":
        self.gram -= other.gram
        self.sums -= other.sums
        self.scatter -= other.scatter
        self.squares -= other.squares
        return self


class AdditiveFit:
    """The least-squares fit of `count` points to their one-hot design.

    `factors` is (Σnᵢ, d), centred within each concept, and 0 for a value that is not `present`.
    Averaging each value's points gives the same factors on a full grid, and wrong ones elsewhere.
    `total`, `explained` and `residual` are scatter matrices, within the moments' span if they have
    one. The `raw_` figures are traces in the whole space.
    """

    def __init__(self, moments: Moments) -> None:
        self.count = moments.count
        self.sizes = moments.sizes
        self.span = moments.span
        self._scatter = moments.scatter
        self._mean = moments.mean

        counts = moments.gram.sum(axis=1) / len(self.sizes)
        self.present = counts > 0
        self._sums = moments.sums - np.outer(counts, self._mean)
        inverse, self.rank = gram_inverse(moments.gram)
        self._solution = inverse @ self._sums
        self.identified = bool(self.rank == 1 + self.present.sum() - len(self.sizes))
        self.raw_total = moments.squares - self.count * float(self._mean @ self._mean)
        self.raw_explained = float(np.vdot(self._sums, self._solution))

        # Row i of `averaging` takes the mean over those of concept i's values that are present.
        concept_of = np.repeat(np.arange(len(self.sizes)), self.sizes)
        averaging = (concept_of == np.arange(len(self.sizes))[:, None]) & self.present
        centres = averaging / averaging.sum(axis=1, keepdims=True) @ self._solution
        self.factors: Floats = (self._solution - centres[concept_of]) * self.present[:, None]
        self.intercept: Floats = self._mean + centres.sum(axis=0)

    def in_span(self, vectors: Floats) -> Floats:
        """Return the vectors' coordinates in the span, if there is one."""
        return vectors if self.span is None else vectors @ self.span

    @cached_property
    def total(self) -> Floats:
        """Return the scatter of the points about their mean."""
        mean = self.in_span(self._mean)
        return self._scatter - self.count * np.outer(mean, mean)

    @cached_property
    def explained(self) -> Floats:
        """Return the scatter of the fitted points about their mean."""
        return self.in_span(self._sums).T @ self.in_span(self._solution)

    def residual(self) -> Floats:
        """Return `total` minus `explained`, as a new array."""
        # One product spares each fold two passes.
        sums = self.in_span(np.vstack([self._sums, self.count * self._mean]))
        fitted = sums.T @ self.in_span(np.vstack([self._solution, self._mean]))
        return np.asarray(np.subtract(self._scatter, fitted, out=fitted))

    def predict(self, codes: Integers) -> Floats:
        """Return the (N, d) points that the model gives for (N, c) combinations."""
        return np.asarray(self.intercept + one_hot(codes, self.sizes) @ self.factors)

    def factors_in_span(self) -> list[Floats]:
        """Return each concept's (values that occur, k) factors."""
        heads = concept_slices(self.sizes)
        return [self.in_span(self.factors[head][self.present[head]]) for head in heads]

    def adjust(self, r2: float) -> float:
        """Correct R² for the fit's degrees of freedom, so that noise scores 0."""
        if self.count <= self.rank:
            return np.nan
        return 1 - (1 - r2) * (self.count - 1) / (self.count - self.rank)

    def r2_raw(self) -> float:
        """Return R² in the whole space."""
        return _ratio(self.raw_explained, self.raw_total)

    def r2_projected(self) -> float:
        """Return R² in the span."""
        return _ratio(np.trace(self.explained), np.trace(self.total))

    def r2_whitened(self) -> float:
        """Return R² in the span, after scaling each principal direction to unit variance."""
        variances, directions = np.linalg.eigh(self.total)
        kept = variances > RANK_TOLERANCE**2 * variances.max(initial=0)
        whitening = directions[:, kept] / np.sqrt(variances[kept])
        return _ratio(np.trace(whitening.T @ self.explained @ whitening), kept.sum())

    def r2_logit(self, head: Floats) -> float:
        """Return R² of one head's logits, centred over its values."""
        rows = self.in_span(head - head.mean(axis=0))
        return _ratio(np.vdot(rows @ self.explained, rows), np.vdot(rows @ self.total, rows))


def fit_points(points: Floats, codes: Integers, sizes: Sequence[int]) -> AdditiveFit:
    """Fit to points in memory."""
    return AdditiveFit(Moments.of([(points, codes)], sizes))


def _ratio(part: SupportsFloat, whole: SupportsFloat) -> float:
    return float(np.clip(float(part) / float(whole), 0, 1)) if float(whole) > 0 else np.nan
