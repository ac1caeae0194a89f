"""Pair transfer: is a concept still read rightly in pairs of values that training never showed?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from composcope.common.arrays import Floats, Integers, Mask
from composcope.concepts.pairs import PairTable
from composcope.evaluation.folds import SHUFFLES, Fold
from composcope.evaluation.uncertainty import Estimate


@dataclass(frozen=True)
class Reading:
    """What probes said of the table's first concept (`side` 0) or its second.

    `predicted` has each fold's answers for its test rows. `inflation` widens the intervals.
    """

    table: PairTable
    side: int
    units: Integers
    folds: Sequence[Fold]
    predicted: Sequence[Integers]
    inflation: float

    @cached_property
    def truth(self) -> Integers:
        return np.asarray(self.table.cells[self.table.cell_of, self.side])

    @cached_property
    def right(self) -> Floats:
        """For each row, the share of its tests that it passed; or NaN if it had none."""
        return self._right(range(len(self.folds)))

    def _right(self, folds: Sequence[int]) -> Floats:
        passed, tests = np.zeros((2, len(self.units)))
        for index in folds:
            rows = self.folds[index].test
            passed[rows] += self.predicted[index] == self.truth[rows]
            tests += rows
        return np.asarray(passed / np.where(tests > 0, tests, np.nan))

    def kappa(self) -> Estimate:
        """κ = (recall − 1/n)/(1 − 1/n), with recall averaged over the tested cells."""
        return self._estimate(0).rescaled(1 / self.table.sizes[self.side], 1)

    def gap_below(self, seen: "Reading") -> Estimate:
        """The κ of `seen` minus this one's, on the rows that both have tested."""
        return self._estimate(seen.right).rescaled(0, 1 / self.table.sizes[self.side] - 1)

    def _estimate(self, baseline: Floats | float) -> Estimate:
        cell_of, draws = self.table.cell_of, np.array([fold.draw for fold in self.folds])
        estimate = Estimate.of_mean(self.right - baseline, self.units, cell_of)
        of_draws = []
        for draw in np.unique(draws) if draws.any() else []:
            right = self._right(np.flatnonzero(draws == draw).tolist())
            if not np.isnan(means := cell_means(right - baseline, cell_of)).all():
                of_draws.append(float(np.nanmean(means)))
        return estimate.widened(self.inflation).with_draws(of_draws, SHUFFLES)

    def chance(self) -> float:
        """κ for the same answers, given to the tested cells at random."""
        size, answers = self.table.sizes[self.side], np.concatenate(self.predicted)
        shares = np.bincount(answers, minlength=size) / len(answers)
        tested = np.bincount(self.table.cell_of, ~np.isnan(self.right)) > 0
        return float((shares[self.table.cells[tested, self.side]].mean() * size - 1) / (size - 1))


def in_trained_cells(fold: Fold, cell_of: Integers) -> Mask:
    """The fold's test rows whose cell has training rows too."""
    return np.asarray(fold.test & (np.bincount(cell_of, fold.train) > 0)[cell_of])


def cell_means(scores: Floats, cell_of: Integers) -> Floats:
    counts = np.bincount(cell_of, ~np.isnan(scores))
    sums = np.bincount(cell_of, np.nan_to_num(scores))
    return np.asarray(sums / np.where(counts > 0, counts, np.nan))
