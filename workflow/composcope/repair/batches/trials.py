"""Hold out each batch in turn, and choose among methods by their accuracy in the others.

No method is always best. Adapting can also go wrong in a batch that lacks some classes, so each
batch is tried twice: whole, and with half of its classes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.design import distinct_combinations
from composcope.core.folds import Fold, value_folds
from composcope.core.probe import NEVER
from composcope.core.sample import CompactSample
from composcope.core.space import BLANK
from composcope.core.uncertainty import Estimate, training_inflation
from composcope.repair.batches.adapting import METHODS, NewBatch
from composcope.repair.batches.model import BatchModel, CellSums
from composcope.util.progress import progress

# With fewer batches to judge by, a lead says nothing.
FEWEST_BATCHES = 3
# So many held-out rows keep their scores, which is enough to set a temperature.
_KEPT_ROWS = 4000


class BatchTable:
    """A target's classes in the batches. Each of the `cells` is a class and a batch with rows."""

    def __init__(self, sample: CompactSample, target: int, batch: int, seed: int) -> None:
        self.sample = sample
        self.seed = seed
        self.target = target
        self.batch = batch
        self.class_of = sample.codes[:, target]
        self.batch_of = sample.codes[:, batch]
        self.class_count = sample.space.sizes[target]
        self.batch_count = sample.space.sizes[batch]
        self.is_labelled: Mask = self.class_of != BLANK
        self.cell_of = np.full(sample.count, BLANK)
        both = sample.codes[self.is_labelled][:, [target, batch]]
        self.cells, self.cell_of[self.is_labelled] = distinct_combinations(both)

    def sums(self, chosen: Mask) -> CellSums:
        return CellSums.of(self.sample, self.cells, self.cell_of, chosen & self.is_labelled)

    def folds(self) -> Iterator[tuple[Fold, Fold]]:
        """Yield each fold that has rows to train on, after the side of the groups it is from."""
        for side, fold in value_folds(self.sample.canonical, self.batch, self.seed):
            fold = replace(fold, train=fold.train & self.is_labelled)
            if fold.train.sum() > 1 and fold.test.any():
                yield side, fold

    def batches_in(self, chosen: Mask) -> Iterator[Integers]:
        """Yield the chosen rows, one batch at a time."""
        for batch in np.unique(self.batch_of[chosen]):
            yield np.flatnonzero(chosen & (self.batch_of == batch))

    def right(self, rows: Integers, predicted: Integers, trained: Integers) -> Floats:
        """Return 1 or 0 for each row; or NaN if its class is blank or not among the `trained`."""
        truth = self.class_of[rows]
        return np.where(np.isin(truth, trained), predicted == truth, np.nan)

    def recalls(self, right: Floats) -> Floats:
        """Return each cell's share of right rows, or NaN if it has no scored one."""
        scored = ~np.isnan(right)
        counts = np.bincount(self.cell_of[scored], minlength=len(self.cells))
        sums = np.bincount(self.cell_of[scored], right[scored], len(self.cells))
        return np.asarray(sums / np.where(counts > 0, counts, np.nan))

    def by_batch(self, right: Floats) -> Floats:
        """Return each batch's mean recall over its scored classes."""
        return mean_by(self.recalls(right), self.cells[:, 1], self.batch_count)

    def by_class(self, right: Floats) -> Floats:
        """Return each class's mean recall over its scored batches."""
        return mean_by(self.recalls(right), self.cells[:, 0], self.class_count)

    def balanced_accuracy(self, right: Floats) -> Estimate:
        """Return the mean over classes of `by_class`, with an interval over batches."""
        classes, batches = self.cells.T
        estimate = Estimate.of_mean(self.recalls(right), units=batches, strata=classes)
        if np.isnan(estimate.value):
            return estimate
        deviations = np.pad(estimate.deviations, (0, self.batch_count - len(estimate.deviations)))
        resolution = 1 / np.count_nonzero(~np.isnan(right))
        estimate = replace(estimate, deviations=deviations, resolution=resolution)
        return estimate.widened(training_inflation())


def mean_by(values: Floats, index: Integers, count: int) -> Floats:
    """Return the mean of the values that share each index, leaving out NaN."""
    known = ~np.isnan(values)
    counts = np.bincount(index[known], minlength=count)
    sums = np.bincount(index[known], values[known], count)
    return np.asarray(sums / np.where(counts > 0, counts, np.nan))


@dataclass(frozen=True)
class Contest:
    """Some ways to read the rows of held-out batches. The first is the one to beat.

    `right` has a row of 1, 0 or NaN for each way, and `merits` one of accuracies by batch.
    """

    table: BatchTable
    right: Floats
    merits: Floats

    def winner(self, without: int | None = None) -> int:
        """Return the way with the largest lead over the first, less its standard error.

        The batch `without` has no say.
        """
        judges = ~np.isnan(self.merits[0])
        if without is not None:
            judges[without] = False
        if judges.sum() < FEWEST_BATCHES:
            return 0
        leads = self.merits[:, judges] - self.merits[0, judges]
        standard_errors = leads.std(axis=1, ddof=1) / np.sqrt(judges.sum())
        return int(np.argmax((leads.mean(axis=1) - standard_errors).round(9)))

    def right_by_the_others_choice(self) -> Floats:
        """Read each batch in the way that the other batches choose, so that none judges itself."""
        winners = np.array([self.winner(without=batch) for batch in range(self.table.batch_count)])
        return np.take_along_axis(self.right, winners[None, self.table.batch_of], axis=0).ravel()


@dataclass(frozen=True)
class Trials:
    """The `contest` of the `METHODS`, and their `scores` for some held-out rows of this `truth`."""

    contest: Contest
    scores: Floats
    truth: Integers


def try_methods(table: BatchTable) -> Trials:
    """Read every batch by every method, with a model of the other batches."""
    sample = table.sample
    right = np.full((len(METHODS), sample.count), np.nan)
    right_in_half = np.full_like(right, np.nan)
    kept_rows = _kept_rows(table)
    kept_scores = np.full((len(METHODS), len(kept_rows), table.class_count), NEVER)
    in_half = _in_half_of_the_classes(table)

    for fold, model in _held_out_models(table):
        for rows in table.batches_in(fold.test):
            points = sample.reader.take(rows)
            half = in_half[rows]
            whole_batch = NewBatch(model, points)
            half_batch = NewBatch(model, points[half]) if half.any() else None
            is_kept = np.isin(rows, kept_rows)
            kept = np.ix_(np.searchsorted(kept_rows, rows[is_kept]), model.classes)
            for index, method in enumerate(METHODS):
                scores = whole_batch.scores(method)
                right[index, rows] = _right(table, rows, scores, model)
                kept_scores[index][kept] = scores[is_kept]
                if half_batch is not None:
                    scores = half_batch.scores(method)
                    right_in_half[index, rows[half]] = _right(table, rows[half], scores, model)

    of_whole = np.array([table.by_batch(each) for each in right])
    of_half = np.array([table.by_batch(each) for each in right_in_half])
    merits = np.where(np.isnan(of_half), of_whole, (of_whole + of_half) / 2)
    scored = ~np.isnan(right[0, kept_rows])
    truth = table.class_of[kept_rows[scored]]
    return Trials(Contest(table, right, merits), kept_scores[:, scored], truth)


def _right(table: BatchTable, rows: Integers, scores: Floats, model: BatchModel) -> Floats:
    return table.right(rows, model.classes[scores.argmax(axis=1)], model.classes)


def _held_out_models(table: BatchTable) -> Iterator[tuple[Fold, BatchModel]]:
    """Yield each fold with its model. Its sums are its side's, less those of the held-out rows."""
    summed_side = None
    for side, fold in progress(list(table.folds()), "Batches", delay=5, leave=False):
        if side is not summed_side:
            summed_side = side
            side_sums = table.sums(side.train)
        sums = side_sums - table.sums(side.train & ~fold.train)
        yield fold, BatchModel.fit(sums, table.sample.features)


def _kept_rows(table: BatchTable) -> Integers:
    shuffled = np.random.default_rng([table.seed, 48]).permutation(table.sample.canonical.order)
    return np.sort(shuffled[:_KEPT_ROWS])


def _in_half_of_the_classes(table: BatchTable) -> Mask:
    """Mark the rows of a random half of each batch's classes. No name decides which."""
    classes, batches = table.sample.canonical.codes[:, [table.target, table.batch]].T
    rng = np.random.default_rng([table.seed, 49])
    in_half = np.zeros(table.sample.count, dtype=bool)
    for batch in range(table.batch_count):
        rows = np.flatnonzero((batches == batch) & table.is_labelled)
        present = rng.permutation(np.unique(classes[rows]))
        in_half[rows] = np.isin(classes[rows], present[: max(len(present) // 2, 1)])
    return in_half
