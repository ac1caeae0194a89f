"""Parallelism: the share of one concept's effect that is the same at every value of another.

Y holds the K cell means of the two concepts' table. Its sums of squares, over all dimensions, are

    main = ‖H·Y‖², where H projects on what concept i adds to a fit of concept j alone;
    rest = ‖(I − P)·Y‖², where P projects on the additive fit of both.

With MS = rest / (K − rank) and ν the part of MS that is image noise:

    effect = max(main − (nᵢ − 1)·MS, 0) / (K − nⱼ)
    parallelism = effect / (effect + max(MS − ν, 0)).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from composcope.analyses.visits import Visits
from composcope.core.arrays import Floats, Integers
from composcope.core.design import (
    PairTable,
    concept_slices,
    design_gram,
    gram_inverse,
    means_by,
    one_hot,
)
from composcope.core.sample import Sample

# A share of the variance below this is float64 round-off.
_ROUND_OFF = 1e-10

Damping = Callable[[Floats], Floats]


def damping(within: Floats, total: Floats) -> Damping:
    """Return a map that shrinks each direction whose noise `within` cells exceeds all the signal.

    Chance differences between cells along one such direction would drown every real one. The signal
    is the rest of the `total` scatter, and is itself measured after the shrinking.
    """
    signal = float(np.trace(total) - np.trace(within))
    # No direction's noise exceeds this norm, so most embeddings need no eigenvectors.
    noise_bound = float(np.linalg.norm(within))
    if noise_bound <= signal:
        return _unchanged
    noises, axes = np.linalg.eigh(within)
    signals = np.maximum(((total @ axes) * axes).sum(axis=0) - noises, 0)
    # Without a floor, embeddings with no signal would be shrunk to nothing.
    floor = max(float(np.median(noises)), _ROUND_OFF * noise_bound)
    ceiling = max(signal, floor)
    for _ in range(50):
        shrink_factors = ceiling / np.maximum(noises, ceiling)
        ceiling = max(float(signals @ shrink_factors), floor)
    too_noisy = noises > ceiling
    if not too_noisy.any():
        return _unchanged
    noisy_axes = axes[:, too_noisy]
    removed = 1 - np.sqrt(ceiling / noises[too_noisy])
    return lambda points: points - (points @ noisy_axes * removed) @ noisy_axes.T


def _unchanged(points: Floats) -> Floats:
    return points


class _SumOfSquares(NamedTuple):
    """A sum of squares, what image noise adds to it on average, and each unit's part in its error.

    The `deviations` hold to first order.
    """

    value: float
    noise: float
    deviations: Floats


class TwoWay:
    """The analysis of variance of one table.

    `fitted` is the two concepts' part of the fit, in each cell, and `means` is the rest of the mean
    of the cell's visits. `squares` sums their damped deviations.
    """

    def __init__(
        self,
        table: PairTable,
        visits: Visits,
        means: Floats,
        fitted: Floats,
        damp: Damping,
        squares: float,
    ) -> None:
        self.visits = visits
        self.has_repeats = len(visits.cell_of) > len(table.cells)
        self._table = table
        self._damp = damp
        self._residual_means = means
        self._means = damp(means + fitted)
        self._counts = np.bincount(visits.cell_of)
        self._squares = max(squares, 0)
        self._inverse, self._rank = gram_inverse(design_gram(table.cells, table.sizes))
        # Turns a visit's distance from its cell's mean into its part in that mean's error.
        self._error_scale = 1 / np.sqrt(self._counts * np.maximum(self._counts - 1, 1))

    def both(self, negligible: float) -> list[tuple[float, Floats]]:
        """Return each of the two concepts' parallelism, and what each unit adds to its error.

        There are none if the table has no cell to spare. An effect may be `negligible` round-off.
        It must stand out from noise: otherwise the ratio is that of two kinds of noise, and the
        value is 0.
        """
        table = self._table
        cell_count = len(self._means)
        rest_degrees = cell_count - self._rank
        if not rest_degrees:
            return []
        design = one_hot(table.cells, table.sizes)
        additive = design @ (self._inverse @ (design.T @ self._means))
        # For each concept, the other concept's value in each cell.
        other_values = [np.unique_inverse(column).inverse_indices for column in table.cells.T[::-1]]
        main_effects = [additive - means_by(self._means, values)[values] for values in other_values]
        rest, *mains = self._sums_of_squares([self._means - additive, *main_effects])

        mean_square = rest.value / rest_degrees
        interaction = max(mean_square - rest.noise / rest_degrees, 0.0)
        # To first order, the part of `rest` that is itself noise gets twice its true variance.
        noise_share = 1 - interaction / mean_square if mean_square else 0
        rest_deviations = rest.deviations * np.sqrt(1 - noise_share / 2) / rest_degrees

        results = []
        for main, values in zip(mains, other_values, strict=True):
            other_size = values.max() + 1
            main_degrees = self._rank - other_size
            spare_cells = cell_count - other_size
            effect = (main.value - main_degrees * mean_square) / spare_cells
            standard_error = np.linalg.norm(main.deviations)
            if effect <= negligible or main.value - main.noise <= 2 * standard_error:
                results.append((0.0, 0 * main.deviations))
                continue
            effect_deviations = (main.deviations - main_degrees * rest_deviations) / spare_cells
            total = effect + interaction
            deviations = (interaction * effect_deviations - effect * rest_deviations) / total**2
            results.append((effect / total, deviations))
        return results

    def _sums_of_squares(self, parts: list[Floats]) -> list[_SumOfSquares]:
        """Return the sums of squares of `rest` and of each `main`, from their parts of Y."""
        cell_of = self.visits.cell_of
        damped = np.stack([self._damp(part) for part in parts], axis=1)
        mean_dots = np.vecdot(damped, self._residual_means[:, None])
        dots = (self.visits.dots(damped) - mean_dots[cell_of]).T

        sums = []
        for part, visit_dots, noise in zip(parts, dots, self._noises(), strict=True):
            if_repeated = 2 * visit_dots * self._error_scale[cell_of]
            # A cell with one visit shows no scatter, so there the cell itself is what could differ.
            squared_lengths = np.einsum("ij,ij->i", part, part)
            if_alone = (squared_lengths - squared_lengths.mean())[cell_of]
            of_visits = np.where(self._counts[cell_of] > 1, if_repeated, if_alone)
            deviations = np.asarray(np.bincount(self.visits.unit_of, of_visits), float)
            sums.append(_SumOfSquares(float(np.vdot(part, part)), noise, deviations))
        return sums

    def _noises(self) -> list[float]:
        """Return what image noise adds, on average, to `rest` and to each `main`."""
        cell_of = self.visits.cell_of
        unit_of = self.visits.unit_of
        all_cells = np.arange(len(self._counts))
        variance = self._squares / max(len(cell_of) - len(all_cells), 1)
        noises = variance * (self._projections(all_cells, all_cells) / self._counts).sum(axis=1)

        # One group's visits to different cells share its noise, so they add covariances too.
        if len(cell_of) > unit_of.max() + 1:
            unit_starts = np.flatnonzero(np.diff(unit_of)) + 1
            for rows in np.split(np.arange(len(cell_of)), unit_starts):
                cells = cell_of[rows]
                from_means = self._damp(self.visits.take(rows) - self._residual_means[cells])
                errors = from_means * self._error_scale[cells, None]
                first, second = np.triu_indices(len(rows), 1)
                covariances = (errors @ errors.T)[first, second]
                noises += 2 * self._projections(cells[first], cells[second]) @ covariances
        return [float(noise) for noise in np.maximum(noises, 0)]

    def _projections(self, first: Integers, second: Integers) -> Floats:
        """Return the entries between these cells of I − P, and of H for each concept."""
        cells = self._table.cells
        nodes = cells + np.array([0, self._table.sizes[0]])
        additive = self._inverse[nodes[first, :, None], nodes[second, None, :]].sum(axis=(1, 2))
        alone = [
            (column[first] == column[second]) / np.bincount(column)[column[first]]
            for column in cells.T[::-1]
        ]
        return np.array([(first == second) - additive, additive - alone[0], additive - alone[1]])


def within_cells(sample: Sample, cell_of: Integers) -> tuple[Floats, Floats]:
    """Return each cell's mean residual, and the rows' scatter about those means."""
    means = Visits.of_rows(sample, cell_of).means_by(cell_of)
    return means, sample.residuals.scatter - (means.T * np.bincount(cell_of)) @ means


def two_way(sample: Sample, table: PairTable) -> TwoWay:
    """Return the analysis of variance of the sample in the table of two concepts."""
    fit = sample.residuals.fit
    visits = Visits.of(sample, table.cell_of)
    means, within = within_cells(sample, table.cell_of)
    damp = damping(within, fit.total)
    if sample.rows_are_independent:
        squares = np.trace(damp(damp(within).T))
    else:
        means = visits.means_by(visits.cell_of)
        squares = 0
        for block, rows in visits.blocks():
            errors = damp(block - means[visits.cell_of[rows]])
            squares += np.vdot(errors, errors)
    slices = concept_slices(fit.sizes)
    factors = np.vstack([fit.factors[slices[concept]] for concept in table.pair])
    fitted = one_hot(table.cells, table.sizes) @ factors
    return TwoWay(table, visits, means, fitted, damp, squares)
