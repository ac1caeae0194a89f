"""Pair transfer: is a concept still read rightly in pairs of values that training never showed?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from composcope.core.arrays import Floats, Integers
from composcope.core.design import Pair, PairTable
from composcope.core.folds import SHUFFLES, Fold
from composcope.core.space import Quantity
from composcope.core.uncertainty import Estimate


@dataclass(frozen=True)
class Reading:
    """What probes said of the table's first concept (`side` 0) or of its second.

    `predicted` has each fold's answers for its test rows. `inflation` widens the intervals.
    """

    table: PairTable
    side: int
    units: Integers
    folds: Sequence[Fold]
    predicted: Sequence[Integers]
    inflation: float

    @property
    def pair(self) -> Pair:
        """The concept that is read, and the one that it is read across."""
        return self.table.pair[self.side], self.table.pair[1 - self.side]

    @property
    def size(self) -> int:
        """The number of values of the concept that is read."""
        return self.table.sizes[self.side]

    @cached_property
    def truth(self) -> Integers:
        return np.asarray(self.table.cells[self.table.cell_of, self.side])

    @cached_property
    def right(self) -> Floats:
        """For each row, the share of its tests that it passed; or NaN if it had none."""
        return self._right_in(range(len(self.folds)))

    def kappa(self) -> Estimate:
        """Return κ = (recall − 1/n)/(1 − 1/n), with recall averaged over the tested cells."""
        return self._recall_minus(0).rescaled(zero=1 / self.size, one=1)

    def gap_below(self, seen: "Reading") -> Estimate:
        """Return the κ of `seen` minus this one's, on the rows that both have tested."""
        return self._recall_minus(seen.right).rescaled(zero=0, one=1 / self.size - 1)

    def kappa_beside(self, seen: "Reading") -> float:
        """Return κ on only those rows that `seen` has tested too."""
        means = cell_means(np.where(np.isnan(seen.right), np.nan, self.right), self.table.cell_of)
        return float((np.nanmean(means) * self.size - 1) / (self.size - 1))

    def chance(self) -> float:
        """Return κ for the same answers, given to the tested cells at random."""
        answers = np.concatenate(self.predicted)
        shares = np.bincount(answers, minlength=self.size) / len(answers)
        tested = np.bincount(self.table.cell_of, ~np.isnan(self.right)) > 0
        recall = shares[self.table.cells[tested, self.side]].mean()
        return float((recall * self.size - 1) / (self.size - 1))

    def errors(self, quantity: Quantity) -> tuple[float, float]:
        """Return how far off the answers are on average, as numbers; and how far by chance."""
        cell_of = np.concatenate([self.table.cell_of[fold.test] for fold in self.folds])
        answers = np.concatenate(self.predicted)
        truth = self.table.cells[:, self.side]
        distances = quantity.gaps(quantity.numbers[:, None], quantity.numbers)
        by_cell = cell_means(distances[answers, truth[cell_of]], cell_of)
        shares = np.bincount(answers, minlength=self.size) / len(answers)
        by_chance = (shares @ distances)[truth[np.unique(cell_of)]]
        return float(np.nanmean(by_cell)), float(by_chance.mean())

    def _right_in(self, folds: Sequence[int]) -> Floats:
        passed = np.zeros(len(self.units))
        tests = np.zeros(len(self.units))
        for index in folds:
            rows = self.folds[index].test
            passed[rows] += self.predicted[index] == self.truth[rows]
            tests += rows
        return np.asarray(passed / np.where(tests > 0, tests, np.nan))

    def _recall_minus(self, baseline: Floats | float) -> Estimate:
        """Average the rows' lead over a `baseline`, in each cell and then over the cells.

        The error comes from the rows, and from the random draws of the folds if there are several.
        """
        cell_of = self.table.cell_of
        estimate = Estimate.of_mean(self.right - baseline, self.units, strata=cell_of)
        draw_of = np.array([fold.draw for fold in self.folds])
        of_draws = []
        if draw_of.any():
            for draw in np.unique(draw_of):
                right = self._right_in(np.flatnonzero(draw_of == draw).tolist())
                means = cell_means(right - baseline, cell_of)
                if not np.isnan(means).all():
                    of_draws.append(float(np.nanmean(means)))
        return estimate.widened(self.inflation).with_draws(of_draws, SHUFFLES)


def in_trained_cells(fold: Fold, cell_of: Integers) -> Fold:
    """Return the fold with only those test rows whose cell has training rows too."""
    is_trained = np.bincount(cell_of, fold.train) > 0
    return replace(fold, test=fold.test & is_trained[cell_of])


def in_new_cells(fold: Fold, table: PairTable) -> Fold:
    """Return the fold with only those test rows whose two values are trained, but not together."""
    is_trained = np.bincount(table.cell_of, fold.train) > 0
    is_new = ~is_trained
    for values in table.cells.T:
        is_new &= np.isin(values, values[is_trained])
    return replace(fold, test=fold.test & is_new[table.cell_of])


def cell_means(scores: Floats, cell_of: Integers) -> Floats:
    """Return each cell's mean score, leaving out NaN. A cell without a score gets NaN."""
    counts = np.bincount(cell_of, ~np.isnan(scores))
    sums = np.bincount(cell_of, np.nan_to_num(scores))
    return np.asarray(sums / np.where(counts > 0, counts, np.nan))
