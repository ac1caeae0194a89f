"""Domain generalization: is a concept still read when a whole value of another was never seen?"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from composcope.common.arrays import Floats
from composcope.common.results import Results
from composcope.concepts.roles import TEST, TRAIN
from composcope.evaluation.folds import Fold, group_folds, image_folds
from composcope.evaluation.sample import Sample
from composcope.evaluation.training import additive_predictions
from composcope.evaluation.uncertainty import Estimate, training_inflation

# With more values than this, several are held out together.
_MOST_FOLDS = 24
_COLUMNS = ["concept", "other", "held_out", "n", "accuracy_seen", "accuracy", "low", "high"]


def measure_held_out_values(sample: Sample, targets: Sequence[int], seed: int) -> Results:
    """With the additive probe. A value that the user's split holds out is tested by that split."""
    space, records = sample.space, []
    seen = _right(sample, image_folds(sample.canonical, seed), targets)
    by_split = None
    for other, column in enumerate(sample.codes.T):
        if not set(targets) - {other}:
            continue
        fold_of = sample.canonical.codes[:, other] % _MOST_FOLDS
        folds = [
            Fold(side.train & (fold_of != fold), side.test & (fold_of == fold))
            for fold in np.unique(fold_of)
            for side in group_folds(sample.canonical, column, seed)
        ]
        unseen = _right(sample, folds, targets)
        if sample.split is not None:
            split = Fold(sample.split == TRAIN, sample.split == TEST)
            if (
                untrained := np.isin(column, np.setdiff1d(column[split.test], column[split.train]))
            ).any():
                by_split = _right(sample, [split], targets) if by_split is None else by_split
                unseen[untrained] = by_split[untrained]
        for code, value in enumerate(space.values[other]):
            rows = np.flatnonzero((column == code) & ~np.isnan(unseen[:, 0]))
            for place, target in enumerate(targets):
                if target != other and len(rows):
                    estimate = Estimate.of_mean(unseen[rows, place], sample.units[rows], 0 * rows)
                    figures = estimate.widened(training_inflation()).row((0, 1))
                    names = space.names[target], space.names[other], value
                    records.append((target, *names, len(rows), seen[rows, place].mean(), *figures))
    records.sort(key=lambda record: record[0])
    table = pd.DataFrame([record[1:] for record in records], columns=_COLUMNS)
    return Results({"held_out_values": table})


def _right(sample: Sample, folds: list[Fold], concepts: Sequence[int]) -> Floats:
    """For each row and concept, 1 or 0; or NaN if no fold tests the row."""
    right = np.full((sample.count, len(concepts)), np.nan)
    if folds := [fold for fold in folds if fold.train.any() and fold.test.any()]:
        for fold, codes in zip(folds, additive_predictions(sample, folds, concepts), strict=True):
            right[fold.test] = codes == sample.codes[fold.test][:, concepts]
    return right
