"""Some rows of a sample, held in memory, for analyses that go over them many times."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from composcope.arrays import Floats, Integers
from composcope.concepts.design import concept_slices, design_gram, renumbered, sums_by_value
from composcope.concepts.pairs import PairTable
from composcope.evaluation.sample import Sample
from composcope.probes.additive import Gaussian, additive_probe, fit_gaussian
from composcope.probes.logistic import fit_logistic, principal_axes
from composcope.probes.probe import Probe
from composcope.probes.spread import Spread

_ROWS_PER_VALUE = 20
_LEAST_PER_CELL = 8
# Looser than the geometry needs: only the decisions of these probes are used.
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Rows:
    """Centred float32 `points` with their codes. `numbers` are their rows in the sample.

    `units` numbers the parts that are independent of each other: the groups, or else the rows.
    """

    numbers: Integers
    points: Floats
    codes: Integers
    sizes: tuple[int, ...]
    units: Integers
    grouped: bool

    @classmethod
    def drawn(
        cls, sample: Sample, most: int, pairs: Iterable[tuple[int, int]], seed: int
    ) -> "Rows":
        """About `most` rows at random, and a few more for cells that this leaves short."""
        most, numbers = (
            max(most, _ROWS_PER_VALUE * sum(sample.space.sizes)),
            np.arange(sample.count),
        )
        if sample.count > most:
            by_label = np.argsort(sample.combination_of, kind="stable")
            order = np.random.default_rng([seed, 6]).permutation(by_label)
            chosen, shuffled_codes = np.arange(sample.count) < most, sample.codes[order]
            for pair in pairs:
                table = PairTable.of(shuffled_codes, sample.space.sizes, pair)
                least = min(_LEAST_PER_CELL, most // len(table.cells))
                if np.bincount(table.cell_of[chosen], minlength=len(table.cells)).min() < least:
                    chosen |= _place_in_cell(table.cell_of) < least
            numbers = np.sort(order[chosen])
        units = numbers if sample.groups is None else sample.groups[numbers]
        return cls(
            numbers,
            sample.matrix(numbers),
            sample.codes[numbers],
            sample.space.sizes,
            np.unique(units, return_inverse=True)[1],
            sample.groups is not None,
        )

    @property
    def unit_count(self) -> int:
        return int(self.units.max()) + 1

    def bytes_for(self, concepts: Sequence[int]) -> int:
        """Roughly, the working memory of a fit to these rows."""
        values = sum(self.sizes[each] for each in concepts)
        return 16 * self.points.size + 32 * len(self.points) * values

    def table(self, pair: tuple[int, int]) -> PairTable:
        return PairTable.of(self.codes, self.sizes, pair)

    @cached_property
    def basis(self) -> Floats | None:
        """The points' own span, if they are fewer than their dimensions. Working in it is only a
        rotation, so a probe that is fitted to some of them learns nothing from the others."""
        if len(self.points) >= self.points.shape[1]:
            return None
        return np.asarray(np.linalg.qr(self.points.T.astype(np.float64))[0])

    @cached_property
    def reduced(self) -> Floats:
        return self.points.astype(np.float64) if self.basis is None else self.points @ self.basis

    @cached_property
    def _single(self) -> Floats:
        return self.reduced.astype(np.float32)

    @cached_property
    def _axes(self) -> Spread:
        return principal_axes(self._single)

    @cached_property
    def _totals(self) -> list[Floats]:
        return self._sums(np.arange(len(self.codes)))

    def _sums(self, rows: Integers) -> list[Floats]:
        """AᵀA, AᵀX and XᵀX."""
        points, codes = self.reduced[rows], self.codes[rows]
        return [
            design_gram(codes, self.sizes),
            sums_by_value(points, codes, self.sizes),
            points.T @ points,
        ]

    def gaussian(self, trained: Integers) -> tuple[Gaussian, list[Integers]]:
        """The additive model of some rows, in `reduced` space, and the values that they have."""
        if 2 * len(trained) > len(self.codes):
            others = self._sums(np.delete(np.arange(len(self.codes)), trained))
            gram, sums, scatter = map(np.subtract, self._totals, others)
        else:
            gram, sums, scatter = self._sums(trained)
        occurs = gram.diagonal() > 0
        seen: list[Integers] = [np.flatnonzero(occurs[own]) for own in concept_slices(self.sizes)]
        model = fit_gaussian(
            gram[np.ix_(occurs, occurs)],
            sums[occurs],
            scatter,
            [*map(len, seen)],
            self.points.shape[1],
        )
        return model, seen

    def additive(self, trained: Integers, concepts: Sequence[int]) -> Probe:
        """Some concepts' heads, for `reduced` points."""
        model, seen = self.gaussian(trained)
        return self._complete(additive_probe(model, concepts), seen, concepts)

    def logistic(self, trained: Integers, concepts: Sequence[int]) -> Probe:
        """Some concepts' heads, for `reduced` points."""
        seen, codes = renumbered(self.codes[trained])
        sizes, dimension = [len(seen[each]) for each in concepts], self.points.shape[1]
        shared = self._axes if len(trained) >= self._single.shape[1] else None
        probe = fit_logistic(
            self._single[trained], codes[:, concepts], sizes, dimension, _TOLERANCE, shared
        )
        return self._complete(probe, seen, concepts)

    def _complete(self, probe: Probe, seen: list[Integers], concepts: Sequence[int]) -> Probe:
        sizes = tuple(self.sizes[each] for each in concepts)
        return probe.with_unseen_values([seen[each] for each in concepts], sizes)


def _place_in_cell(cell_of: Integers) -> Integers:
    order, counts = np.argsort(cell_of, kind="stable"), np.bincount(cell_of)
    places = np.empty(len(cell_of), dtype=np.intp)
    places[order] = np.arange(len(cell_of)) - np.repeat(np.cumsum(counts) - counts, counts)
    return places
