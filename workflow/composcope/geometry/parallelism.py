"""Parallelism: the share of one concept's effect that is the same at every value of another.

Y holds the K cell means of the two concepts' table. Its sums of squares, over all dimensions, are

    main = ‖H·Y‖², where H projects on what concept i adds to a fit of concept j alone;
    rest = ‖(I − P)·Y‖², where P projects on the additive fit of both.

With MS = rest / (K − rank) and ν the part of MS that is image noise:

    effect = max(main − (nᵢ − 1)·MS, 0) / (K − nⱼ)
    parallelism = effect / (effect + max(MS − ν, 0)).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from composcope.arrays import Floats, Integers
from composcope.concepts.design import design_gram, gram_inverse, means_by, one_hot
from composcope.concepts.pairs import PairTable

ENCODED_LEVEL = 0.001
"""A main effect counts only if noise would give it less often than this."""

_LEAST_FREEDOM = 10
_ROUND_OFF = 1e-10
_MOST_FOR_SPECTRUM = 300
_FEW_CELLS = 64


@dataclass(frozen=True)
class Parallelism:
    """`deviations` has what each unit adds to the error of `value`."""

    value: float
    deviations: Floats
    encoded: bool


class TwoWay:
    """The analysis of one table. A "visit" is one unit's images in one cell, averaged."""

    def __init__(
        self, table: PairTable, residuals: Floats, fitted: Floats, units: Integers, total: float
    ) -> None:
        """`residuals` are the rows minus the additive fit of all concepts, and `fitted` is that
        fit's part for these two, in each cell. `total` is the variance of the rows."""
        self._table, self._floor = table, _ROUND_OFF * total
        self._unit_count, count = int(units.max()) + 1, len(table.cells)
        if self._unit_count == len(units):
            visits, self._unit_of, self._cell_of = residuals, units, table.cell_of
        else:
            keys, visit_of = np.unique(units * count + table.cell_of, return_inverse=True)
            visits = means_by(residuals, visit_of)
            self._unit_of, self._cell_of = np.divmod(keys, count)
        self._visits, self._each = visits, np.bincount(self._cell_of)
        self._cell_residuals = means_by(visits, self._cell_of)
        self._means = self._cell_residuals + fitted

        self._inverse, self._rank = gram_inverse(design_gram(table.cells, table.sizes))
        design = one_hot(table.cells, table.sizes)
        self._additive = design @ (self._inverse @ (design.T @ self._means))

        self._within_freedom = len(visits) - count
        between = self._each @ _squares(self._cell_residuals)
        within = max(float(_squares(visits).sum(dtype=np.float64) - between), 0.0)
        self._variance = within / max(self._within_freedom, 1)

    @property
    def has_repeats(self) -> bool:
        return self._within_freedom > 0

    def both(self) -> list[Parallelism] | None:
        """For the first concept and for the second. None if the table has no cell to spare."""
        count = len(self._means)
        if not (freedom := count - self._rank):
            return None
        rest = self._means - self._additive
        mean_square = float(np.vdot(rest, rest)) / freedom
        noises = self._noise()
        interaction = max(mean_square - noises[2] / freedom, 0.0)
        rest_deviations = self._deviations(rest) / freedom
        dimensions = _effective_dimension(self._scatter() if self.has_repeats else rest)

        results = []
        for side in (0, 1):
            others = np.unique(self._table.cells[:, 1 - side], return_inverse=True)[1]
            main = self._additive - means_by(self._means, others)[others]
            main_freedom, spare = self._rank - (others.max() + 1), count - (others.max() + 1)
            square = float(np.vdot(main, main))
            if self.has_repeats:
                # Where some cells are far noisier than others, they alone decide the sum.
                noise, denominator = noises[side], self._within_freedom
                numerator = self._own_noise(side).sum() * self._each.min()
            else:
                noise, numerator, denominator = main_freedom * mean_square, main_freedom, freedom
            ratio = square / max(noise, self._floor)
            p = fdtrc(max(numerator, 1) * dimensions, denominator * dimensions, ratio)
            effect = max(square - main_freedom * mean_square, 0.0) / spare
            # On a tiny grid without repeats the test has no power, so it must not deny an effect.
            powerless = not self.has_repeats and freedom * dimensions < _LEAST_FREEDOM
            encoded = bool(p < ENCODED_LEVEL or (powerless and effect > self._floor))
            if not (encoded and effect > self._floor):
                results.append(Parallelism(0.0, np.zeros(self._unit_count), encoded))
                continue
            effect_deviations = (self._deviations(main) - main_freedom * rest_deviations) / spare
            whole = effect + interaction
            deviations = (interaction * effect_deviations - effect * rest_deviations) / whole**2
            results.append(Parallelism(effect / whole, deviations, True))
        return results

    def _projections(self, first: Integers, second: Integers) -> Floats:
        """Entries of H for each of the two concepts, and of I − P, between these cells."""
        cells = self._table.cells
        nodes = cells + np.array([0, self._table.sizes[0]])
        additive = sum(
            self._inverse[nodes[first, one], nodes[second, other]]
            for one in (0, 1)
            for other in (0, 1)
        )
        alone = [
            (column[first] == column[second]) / np.bincount(column)[column[first]]
            for column in cells.T
        ]
        return np.array([additive - alone[1], additive - alone[0], (first == second) - additive])

    def _own_noise(self, which: int) -> Floats:
        everything = np.arange(len(self._means))
        return np.asarray(self._projections(everything, everything)[which] / self._each)

    def _noise(self) -> Floats:
        """What image noise adds to each of the three sums of squares, on average."""
        noises = self._variance * np.array([self._own_noise(which).sum() for which in range(3)])
        # One group's visits to different cells share its noise, so they add covariances too.
        if len(self._visits) > self._unit_count and self.has_repeats:
            scale = self._error_scale()
            for own in np.split(
                np.arange(len(self._visits)), np.flatnonzero(np.diff(self._unit_of)) + 1
            ):
                if len(own) > 1:
                    cells = self._cell_of[own]
                    errors = (self._visits[own] - self._cell_residuals[cells]) * scale[cells, None]
                    first, second = np.triu_indices(len(own), 1)
                    covariances = (errors @ errors.T)[first, second]
                    noises += 2 * self._projections(cells[first], cells[second]) @ covariances
        return np.asarray(np.maximum(noises, 0))

    def _error_scale(self) -> Floats:
        """Turns a visit's distance from its cell's mean into its part in that mean's error."""
        return np.asarray(1 / np.sqrt(self._each * np.maximum(self._each - 1, 1)))

    def _deviations(self, projected: Floats) -> Floats:
        """What each unit adds to the error of ‖projected‖², to first order."""
        cell_of = self._cell_of
        if len(projected) <= _FEW_CELLS:
            dots = (self._visits @ projected.T.astype(self._visits.dtype))[
                np.arange(len(cell_of)), cell_of
            ]
        else:
            dots = np.einsum(
                "ij,ij->i", self._visits, projected.astype(self._visits.dtype)[cell_of]
            )
        centred = dots - np.einsum("ij,ij->i", self._cell_residuals, projected)[cell_of]
        # A cell with one visit shows no scatter, so there the cell itself is what could differ.
        squares = _squares(projected)
        errors = np.where(
            self._each[cell_of] > 1,
            2 * centred * self._error_scale()[cell_of],
            (squares - squares.mean())[cell_of],
        )
        return np.asarray(np.bincount(self._unit_of, errors, self._unit_count), float)

    def _scatter(self) -> Floats:
        """Some visits minus their cells' means."""
        some = np.flatnonzero(self._each[self._cell_of] > 1)
        some = np.random.default_rng(0).permutation(some)[:_MOST_FOR_SPECTRUM]
        return np.asarray(self._visits[some] - self._cell_residuals[self._cell_of[some]])


def _effective_dimension(noise: Floats) -> float:
    """(Σλ)²/Σλ² of the noise's covariance. Few rows understate it, which errs towards caution."""
    some = noise[:_MOST_FOR_SPECTRUM]
    gram = some @ some.T
    squares = np.diag(gram)
    crossed = np.vdot(gram, gram) - squares @ squares
    if crossed <= 0:
        return 1.0
    return float(np.clip((squares.sum() ** 2 - squares @ squares) / crossed, 1, noise.shape[1]))


def _squares(points: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", points, points))
