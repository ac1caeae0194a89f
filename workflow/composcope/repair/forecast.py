"""The accuracy to expect in the cells that the data lack.

Hiding many cells from a table that has gaps already would understate it. So seen cells are hidden a
tenth at a time, and the missing ones are taken to be like them.
"""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pandas as pd

from composcope.analyses.transfer import cell_means
from composcope.core.arrays import Floats
from composcope.core.design import Pair, PairTable
from composcope.core.folds import (
    ENOUGH_CELLS,
    MOST_SAMPLED,
    group_folds,
    sampled_rows,
    without_cells,
)
from composcope.core.logistic import PENALTY
from composcope.core.results import Results
from composcope.core.sample import CanonicalSample, ScreenedSample
from composcope.core.uncertainty import half_width
from composcope.data.gaps import widest_gaps
from composcope.repair.linking import Link
from composcope.repair.methods import Training

_FOLDS = 10
_METHODS = ("logistic", "composcope")
_COLUMNS = ["concept", "other", "method", "cells", "value", "low", "high"]


def measure_forecast(sample: ScreenedSample, targets: Sequence[int], seed: int) -> Results:
    """Forecast the pair with the widest gaps, in the cells that a chain of seen ones links."""
    gaps = widest_gaps(sample.space, sample.codes, targets)
    if gaps is None or not gaps.missing.any():
        return Results()
    linked = int((gaps.missing & ~gaps.unlinked).sum())
    by_cell = _when_hidden(sample.canonical, gaps.pair, seed) if linked else {}
    names = [sample.space.names[concept] for concept in gaps.pair]
    cells = linked or int(gaps.missing.sum())
    records = []
    for side, concept in enumerate(gaps.pair):
        if concept not in targets:
            continue
        for method in _METHODS:
            accuracies = by_cell[method][:, side] if linked else np.zeros(0)
            figures = _predicted_mean(accuracies, linked, sample.count)
            records.append((names[side], names[1 - side], method, cells, *figures))
    return Results({"forecast": pd.DataFrame(records, columns=_COLUMNS)})


def _predicted_mean(accuracies: Floats, new_cells: int, rows: int) -> Floats:
    """Return the mean accuracy to expect in so many new cells, with its two bounds."""
    if len(accuracies) < 2:
        return np.full(3, np.nan)
    error = accuracies.std(ddof=1) * np.sqrt(1 / len(accuracies) + 1 / new_cells)
    half = half_width(error, len(accuracies) - 1, 1 / rows)
    return np.asarray(np.clip(accuracies.mean() + np.array([0, -half, half]), 0, 1))


def _when_hidden(whole: CanonicalSample, pair: Pair, seed: int) -> dict[str, Floats]:
    """Return, for each method, both concepts' accuracy in each cell that could be hidden.

    Nothing is tuned, as that would see the hidden rows.
    """
    cell_of = PairTable.of(whole.codes, whole.space.sizes, pair).cell_of
    drawn = whole.subset(sampled_rows(whole, cell_of, MOST_SAMPLED, seed))
    sample = drawn.compact
    table = PairTable.of(sample.codes, sample.space.sizes, pair)
    link = Link(sample, pair, pairs=(pair,))
    fold_of = np.random.default_rng([seed, 40]).permutation(len(table.cells)) % _FOLDS
    right = {method: np.full((sample.count, 2), np.nan) for method in _METHODS}
    hidden_cells = 0
    for index, side in zip(range(_FOLDS), cycle(group_folds(drawn, table.cell_of, seed))):
        fold = without_cells(table, fold_of == index, side)
        if not fold.test.any():
            continue
        training = Training.of(sample, link, fold.train)
        joints = {
            "logistic": next(training.logistic([PENALTY])),
            "composcope": training.usual(seed),
        }
        rows = np.flatnonzero(fold.test)
        points = sample.reader.take(rows)
        for method, joint in joints.items():
            right[method][rows] = joint.predict(points) == sample.codes[rows][:, pair]
        hidden_cells += len(np.unique(table.cell_of[rows]))
        if hidden_cells >= ENOUGH_CELLS:
            break

    by_cell = {}
    for method, scores in right.items():
        means = np.column_stack([cell_means(column, table.cell_of) for column in scores.T])
        by_cell[method] = means[~np.isnan(means[:, 0])]
    return by_cell
