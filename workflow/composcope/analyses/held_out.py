"""Whole values held out: is a target still read in a batch or domain that training lacks?"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from composcope.core.arrays import Floats, Integers
from composcope.core.crossval import additive_predictions
from composcope.core.folds import Fold, image_folds, value_folds
from composcope.core.results import Results
from composcope.core.roles import TEST, TRAIN
from composcope.core.sample import Sample, ScreenedSample
from composcope.core.space import BLANK
from composcope.core.uncertainty import Estimate, training_inflation
from composcope.util.messages import listing

_FIGURES = ["accuracy_seen", "accuracy", "low", "high"]
_COLUMNS = [
    "concept",
    "other",
    "held_out",
    "n",
    *_FIGURES,
    "untrained",
    "balanced_seen",
    "balanced",
]


def measure_held_out_values(
    screened: ScreenedSample, seed: int, targets: Sequence[str] | None = None
) -> Results:
    """Read each target with the additive probe, in each value of another concept that is held out.

    Only the classes that training can know are scored, and the others are named as `untrained`.
    """
    sample = screened.compact
    space = sample.space
    concepts = space.targets(targets)
    seen = right_in_folds(sample, image_folds(sample.canonical, seed), concepts)
    records: dict[int, list[tuple[object, ...]]] = {target: [] for target in concepts}
    for other, column in enumerate(sample.codes.T):
        if concepts == [other]:
            continue
        folds = [fold for _, fold in value_folds(sample.canonical, other, seed)]
        unseen = right_in_folds(sample, folds, concepts)
        _use_the_split(unseen, sample, column, concepts)
        for code, value in enumerate(space.values[other]):
            rows = np.flatnonzero(column == code)
            for place, target in enumerate(concepts):
                if target != other:
                    figures = _figures(sample, target, rows, seen[rows, place], unseen[rows, place])
                    records[target].append(
                        (space.names[target], space.names[other], value, *figures)
                    )
    in_order = [record for target in concepts for record in records[target]]
    return Results({"held_out_values": pd.DataFrame(in_order, columns=_COLUMNS)})


def _use_the_split(unseen: Floats, sample: Sample, column: Integers, concepts: list[int]) -> None:
    """Where the user's split holds out a whole value, replace its rows' results by that split's."""
    if sample.split is None:
        return
    split = Fold(sample.split == TRAIN, sample.split == TEST)
    held_out = np.isin(column, np.setdiff1d(column[split.test], column[split.train]))
    if held_out.any():
        unseen[held_out] = right_in_folds(sample, [split], concepts)[held_out]


def _figures(
    sample: Sample, target: int, rows: Integers, seen: Floats, unseen: Floats
) -> tuple[object, ...]:
    """Return the columns from `n` on, for the `rows` of one held-out value."""
    classes = sample.codes[rows, target]
    scored = ~np.isnan(unseen)
    unknown = np.setdiff1d(classes, classes[scored])
    untrained = listing(sample.space.values[target][code] for code in unknown)
    if not scored.any():
        return 0, *[np.nan] * len(_FIGURES), untrained, np.nan, np.nan

    seen = seen[scored]
    unseen = unseen[scored]
    classes = classes[scored]
    estimate = Estimate.of_mean(unseen, sample.units[rows[scored]], strata=np.zeros_like(classes))
    accuracy = estimate.widened(training_inflation()).row((0, 1))
    balanced = _mean_over(seen, classes), _mean_over(unseen, classes)
    return len(classes), _mean_over(seen, np.zeros_like(classes)), *accuracy, untrained, *balanced


def _mean_over(right: Floats, classes: Integers) -> float:
    """Return the mean of the classes' recalls, leaving out NaN."""
    known = ~np.isnan(right)
    counts = np.bincount(classes[known])
    sums = np.bincount(classes[known], right[known])
    return float(np.mean(sums[counts > 0] / counts[counts > 0])) if known.any() else np.nan


def right_in_folds(sample: Sample, folds: Sequence[Fold], concepts: Sequence[int]) -> Floats:
    """Return, for each row and concept, whether the additive probe reads it rightly: 1 or 0.

    It is NaN if no fold tests the row, or if its fold's training rows lack its value.
    """
    right = np.full((sample.count, len(concepts)), np.nan)
    folds = [fold for fold in folds if fold.train.any() and fold.test.any()]
    for fold, predicted in zip(folds, additive_predictions(sample, folds, concepts), strict=True):
        for place, concept in enumerate(concepts):
            truth = sample.codes[fold.test, concept]
            is_trained = np.isin(truth, sample.codes[fold.train, concept]) & (truth != BLANK)
            right[fold.test, place] = np.where(is_trained, predicted[:, place] == truth, np.nan)
    return right
