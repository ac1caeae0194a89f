"""Whole values held out: is a target still read in a batch or domain that training lacks?"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from composcope.core.arrays import Floats
from composcope.core.crossval import additive_predictions
from composcope.core.folds import (
    Fold,
    group_folds,
    image_folds,
)
from composcope.core.results import Results
from composcope.core.roles import TEST, TRAIN
from composcope.core.sample import Sample
from composcope.core.uncertainty import Estimate, training_inflation
from composcope.util.messages import listing

# With more values than this, several are held out together.
_MOST_FOLDS = 24
_COLUMNS = [
    "concept",
    "other",
    "held_out",
    "n",
    "accuracy_seen",
    "accuracy",
    "low",
    "high",
    "untrained",
]


def measure_held_out_values(sample: Sample, targets: Sequence[int], seed: int) -> Results:
    """With the additive probe. A value that the user's split holds out is tested by that split.
    Only the classes that training can know are scored, and the others are named as `untrained`."""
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
            for place, target in enumerate(targets):
                rows = np.flatnonzero((column == code) & ~np.isnan(unseen[:, place]))
                classes = sample.codes[:, target]
                unknown = np.setdiff1d(classes[column == code], classes[rows])
                figures = (np.nan,) * 4
                if len(rows):
                    estimate = Estimate.of_mean(unseen[rows, place], sample.units[rows], 0 * rows)
                    in_training = pd.Series(seen[rows, place]).mean()
                    figures = in_training, *estimate.widened(training_inflation()).row((0, 1))
                if target != other:
                    names = space.names[target], space.names[other], value
                    left_out = listing(space.values[target][each] for each in unknown)
                    records.append((target, *names, len(rows), *figures, left_out))
    records.sort(key=lambda record: record[0])
    table = pd.DataFrame([record[1:] for record in records], columns=_COLUMNS)
    return Results({"held_out_values": table})


def _right(sample: Sample, folds: list[Fold], concepts: Sequence[int]) -> Floats:
    """For each row and concept, 1 or 0; or NaN if no fold tests the row."""
    right = np.full((sample.count, len(concepts)), np.nan)
    if folds := [fold for fold in folds if fold.train.any() and fold.test.any()]:
        for fold, codes in zip(folds, additive_predictions(sample, folds, concepts), strict=True):
            truth, trained = (sample.codes[rows][:, concepts].T for rows in (fold.test, fold.train))
            known = np.column_stack([*map(np.isin, truth, trained)])
            right[fold.test] = np.where(known, codes == truth.T, np.nan)
    return right
