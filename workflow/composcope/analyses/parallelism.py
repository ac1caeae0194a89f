"""Parallelism: the share of one concept's effect that is the same at every value of another.

Y holds the K cell means of the two concepts' table. Its sums of squares, over all dimensions, are

    main = ‖H·Y‖², where H projects on what concept i adds to a fit of concept j alone;
    rest = ‖(I − P)·Y‖², where P projects on the additive fit of both.

With MS = rest / (K − rank) and ν the part of MS that is image noise:

    effect = max(main − (nᵢ − 1)·MS, 0) / (K − nⱼ)
    parallelism = effect / (effect + max(MS − ν, 0)).
"""

from collections.abc import Callable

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
    """Shrinks each direction in which the noise `within` cells exceeds all the signal together.

    Chance differences between cells along one such direction would drown every real one. The signal
    is the rest of the `total` scatter, and is itself measured after the shrinking.
    """
    signal = float(np.trace(total) - np.trace(within))
    # No direction's noise exceeds this norm, so most embeddings need no eigenvectors.
    if (largest := float(np.linalg.norm(within))) <= signal:
        return lambda points: points
    noises, axes = np.linalg.eigh(within)
    signals = np.maximum(((total @ axes) * axes).sum(axis=0) - noises, 0)
    # Without a floor, embeddings with no signal would be shrunk to nothing.
    floor = max(float(np.median(noises)), _ROUND_OFF * largest)
    ceiling = max(signal, floor)
    for _ in range(50):
        ceiling = max(float(signals @ (ceiling / np.maximum(noises, ceiling))), floor)
    loud = noises > ceiling
    axes, removed = axes[:, loud], 1 - np.sqrt(ceiling / noises[loud])
    return lambda points: points - (points @ axes * removed) @ axes.T if loud.any() else points


class TwoWay:
    """The analysis of one table. `fitted` is the two concepts' part of the fit, in each cell, and
    `means` is the rest of the mean of the cell's visits. `squares` sums their damped deviations."""

    def __init__(
        self,
        table: PairTable,
        visits: Visits,
        means: Floats,
        fitted: Floats,
        damp: Damping,
        squares: float,
    ) -> None:
        self._table, self.visits, self._damp = table, visits, damp
        self._residual_means, self._means = means, damp(means + fitted)
        self._counts, self._squares = np.bincount(visits.cell_of), max(squares, 0)
        self._inverse, self._rank = gram_inverse(design_gram(table.cells, table.sizes))
        self.has_repeats = len(visits.cell_of) > len(table.cells)

    def both(self, negligible: float) -> list[tuple[float, Floats]]:
        """For each of the two concepts: the value, and what each unit adds to its error.

        There are none if the table has no cell to spare. An effect may be `negligible` round-off.
        It must stand out from noise: otherwise the ratio is that of two kinds of noise, and the
        value is 0.
        """
        table, count = self._table, len(self._means)
        if not (freedom := count - self._rank):
            return []
        design = one_hot(table.cells, table.sizes)
        additive = design @ (self._inverse @ (design.T @ self._means))
        others = [np.unique_inverse(column)[1] for column in table.cells.T[::-1]]
        rest = self._means - additive
        mains = [additive - means_by(self._means, index)[index] for index in others]
        (noise, *main_noises), (rest_deviations, *main_deviations) = self._errors([rest, *mains])
        mean_square = float(np.vdot(rest, rest)) / freedom
        interaction = max(mean_square - noise / freedom, 0.0)
        # To first order, the part of `rest` that is itself noise gets twice its true variance.
        noise_share = 1 - interaction / mean_square if mean_square else 0
        of_rest = rest_deviations * np.sqrt(1 - noise_share / 2) / freedom

        results = []
        for main, main_noise, deviations, index in zip(
            mains, main_noises, main_deviations, others, strict=True
        ):
            main_freedom, spare = self._rank - (index.max() + 1), count - (index.max() + 1)
            square = float(np.vdot(main, main))
            effect = (square - main_freedom * mean_square) / spare
            of_effect = (deviations - main_freedom * of_rest) / spare
            if effect <= negligible or square - main_noise <= 2 * np.linalg.norm(deviations):
                results.append((0.0, 0 * deviations))
                continue
            whole = effect + interaction
            results.append(
                (effect / whole, (interaction * of_effect - effect * of_rest) / whole**2)
            )
        return results

    def _errors(self, parts: list[Floats]) -> tuple[list[float], list[Floats]]:
        """For the sums of squares of `rest` and of each `main`: what image noise adds on average,
        and what each unit adds to their errors, to first order."""
        cell_of, unit_of, counts = self.visits.cell_of, self.visits.unit_of, self._counts
        means, damped = self._residual_means, np.stack([*map(self._damp, parts)], axis=1)
        dots = (self.visits.dots(damped) - np.vecdot(damped, means[:, None])[cell_of]).T
        cells: Integers = np.arange(len(counts))
        variance = self._squares / max(len(cell_of) - len(counts), 1)
        noises = variance * (self._projections(cells, cells) / counts).sum(axis=1)

        # Turns a visit's distance from its cell's mean into its part in that mean's error.
        scale = 1 / np.sqrt(counts * np.maximum(counts - 1, 1))
        # One group's visits to different cells share its noise, so they add covariances too.
        if len(cell_of) > unit_of.max() + 1:
            for rows in np.split(np.arange(len(cell_of)), np.flatnonzero(np.diff(unit_of)) + 1):
                cells, (first, second) = cell_of[rows], np.triu_indices(len(rows), 1)
                errors = self._damp(self.visits.take(rows) - means[cells]) * scale[cells, None]
                shared = (errors @ errors.T)[first, second]
                noises += 2 * self._projections(cells[first], cells[second]) @ shared

        deviations = []
        for part, of_visits in zip(parts, dots, strict=True):
            # A cell with one visit shows no scatter, so there the cell itself is what could differ.
            lengths = np.einsum("ij,ij->i", part, part)
            alone = (lengths - lengths.mean())[cell_of]
            effects = np.where(counts[cell_of] > 1, 2 * of_visits * scale[cell_of], alone)
            deviations.append(np.asarray(np.bincount(unit_of, effects), float))
        return np.maximum(noises, 0).tolist(), deviations

    def _projections(self, first: Integers, second: Integers) -> Floats:
        """The entries between these cells of I − P, and of H for each of the two concepts."""
        cells = self._table.cells
        nodes = cells + np.array([0, self._table.sizes[0]])
        additive = self._inverse[nodes[first, :, None], nodes[second, None, :]].sum(axis=(1, 2))
        alone = [
            (column[first] == column[second]) / np.bincount(column)[column[first]]
            for column in cells.T[::-1]
        ]
        return np.array([(first == second) - additive, additive - alone[0], additive - alone[1]])


def within_cells(sample: Sample, cell_of: Integers) -> tuple[Floats, Floats]:
    """Each cell's mean residual, and the rows' scatter about those means."""
    means = Visits.of_rows(sample, cell_of).means_by(cell_of)
    return means, sample.residuals.scatter - (means.T * np.bincount(cell_of)) @ means


def two_way(sample: Sample, table: PairTable) -> "TwoWay":
    fit, visits = sample.residuals.fit, Visits.of(sample, table.cell_of)
    means, within = within_cells(sample, table.cell_of)
    damp = damping(within, fit.total)
    if sample.rows_are_independent:
        squares = np.trace(damp(damp(within).T))
    else:
        means = visits.means_by(visits.cell_of)
        errors = (damp(block - means[visits.cell_of[rows]]) for block, rows in visits.blocks())
        squares = sum(np.vdot(each, each) for each in errors)
    factors = np.vstack([fit.factors[concept_slices(fit.sizes)[concept]] for concept in table.pair])
    return TwoWay(table, visits, means, one_hot(table.cells, table.sizes) @ factors, damp, squares)
