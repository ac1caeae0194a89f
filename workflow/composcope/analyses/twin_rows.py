"""Additive twins: data with a sample's factors, counts and noise, and no interaction.

A twin gives each residual a random sign. But residuals are not independent: those of one value sum
to zero. With few rows in many dimensions, a probe would learn from that what the noise of its test
rows is. So signs are flipped in a basis in which the residuals are uncorrelated (Huh and Jhun).

Let U be an orthonormal basis of the design's r columns, and U₁ its part in r chosen *base* rows,
with U turned so that U₁ is symmetric. With W = U + E, where E is the identity in the base rows,

    H = I − W (I + U₁)⁻¹ Wᵀ

is a reflection that moves the fit into the base rows. Each of the other rows then holds one
uncorrelated residual, which is nearly its own. A twin's residuals are H S H R, for random signs S.
That keeps the fit and the residuals' scatter exactly, so additive data with normal noise are one
more twin. U is the design times a small matrix, so H is never held in memory.

With groups or copies, all of this is done to each unit's mean in each combination, a *visit*. The
rows keep their differences from it, and a unit's visits share one sign.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from composcope.analyses.visits import Visits
from composcope.core.arrays import Floats, Integers
from composcope.core.design import GRAM_TOLERANCE, dense, one_hot
from composcope.core.residuals import Residuals
from composcope.core.sample import CanonicalSample, Sample


class Twin(Sample):
    """A twin's rows. They have the axes and the scale of the sample's `residuals` already."""

    @cached_property
    def residuals(self) -> Residuals:
        return Residuals(self.reader, self.codes, self.total, rotate=False)


class TwinMaker:
    """Draws twins of one sample. The names in the comments are those of the formula above."""

    def __init__(self, sample: CanonicalSample, rng: np.random.Generator) -> None:
        self._sample = sample
        self._rng = rng
        self._visits = Visits.of(sample, sample.combination_of)
        self._design = one_hot(sample.combinations[self._visits.cell_of], sample.space.sizes)
        self._unit_ranks = np.empty(len(self._visits.cell_of), dtype=np.intp)
        self._unit_ranks[self._visits.visit_of] = sample.unit_ranks

        # U = design @ to_basis.
        strengths, axes = np.linalg.eigh(dense(self._design.T @ self._design))
        kept = strengths > GRAM_TOLERANCE * strengths[-1]
        to_basis = axes[:, kept] / np.sqrt(strengths[kept])
        in_order = np.lexsort([self._unit_ranks, self._visits.cell_of])
        self._base = rng.permutation(in_order)[: kept.sum()]

        # The polar decomposition makes U₁ symmetric.
        left, singular_values, right = np.linalg.svd(self._design[self._base] @ to_basis)
        self._to_basis = to_basis @ (left @ right).T
        self._inverse = left / (1 + singular_values) @ left.T  # (I + U₁)⁻¹

        # The sample's fit weighs rows, so the visits' means have a fit of their own to remove.
        sums = self._design_sums(np.ones(len(in_order)))
        self._own_fit = self._to_basis @ (self._to_basis.T @ sums)
        base_residuals = self._visits.take(self._base) - self._design[self._base] @ self._own_fit
        # Outside the base rows, H R is the visits' means minus design @ reflected_fit.
        self._reflected_fit = self._own_fit + self._to_basis @ (self._inverse @ base_residuals)

    def __iter__(self) -> Iterator[Twin]:
        while True:
            yield self.draw()

    def draw(self) -> Twin:
        signs = self._rng.choice([-1.0, 1.0], self._unit_ranks.max() + 1)[self._unit_ranks]
        signs[self._base] = 0

        # Reflecting back subtracts W @ correction.
        signed_design = csr_array(self._design * signs[:, None])
        sums = self._design_sums(signs) - self._design.T @ signed_design @ self._reflected_fit
        correction = self._inverse @ (self._to_basis.T @ sums)
        factors = self._sample.residuals.fit.factors + self._own_fit - self._to_basis @ correction
        count = len(self._base)
        in_base = csr_array(
            (np.ones(count), (self._base, np.arange(count))), shape=(len(signs), count)
        )

        def twin_rows(_: Floats, rows: Integers) -> Floats:
            visits = self._visits.visit_of[rows]
            result = self._design[visits] @ factors
            result -= signed_design[visits] @ self._reflected_fit
            result -= in_base[visits] @ correction
            result += (signs[visits, None] - 1) * self._visits.take(visits)
            result += self._sample.residuals.matrix[rows[0] : rows[-1] + 1]
            return np.asarray(result)

        return self._sample.mapped(twin_rows).converted(Twin)

    def _design_sums(self, weights: Floats) -> Floats:
        """Return the weighted sum of the visits' residuals for each value."""
        sums = np.zeros((self._design.shape[1], self._sample.dimension))
        for block, visits in self._visits.blocks():
            sums += (self._design[visits].T * weights[visits]) @ block
        return sums
