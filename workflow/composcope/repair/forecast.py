"""The accuracy to expect in the cells that the data lack.

Hiding many cells from a table that has gaps already would understate it. So seen cells are hidden a
tenth at a time, and the missing ones are taken to be like them.
"""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pandas as pd

from composcope.analyses.transfer import cell_means
from composcope.core.design import PairTable
from composcope.core.folds import MOST_SAMPLED, group_folds, sampled_rows, without_cells
from composcope.core.logistic import PENALTY
from composcope.core.results import Results
from composcope.core.sample import Sample
from composcope.core.uncertainty import half_width
from composcope.data.gaps import widest_gaps
from composcope.repair.linking import Link
from composcope.repair.tuning import Training

_FOLDS = 10
_COLUMNS = ["concept", "other", "method", "cells", "value", "low", "high"]


def measure_forecast(sample: Sample, targets: Sequence[int], seed: int) -> Results:
    """For a screened sample. Cells that no chain of seen ones links have no forecast."""
    gaps = widest_gaps(sample.space, sample.codes, targets)
    if gaps is None or not gaps.missing.any():
        return Results()
    pair, names = gaps.pair, sample.space.names
    count = int((gaps.missing & ~gaps.unlinked).sum())
    right = _when_hidden(sample.balanced.canonical, pair, seed) if count else {}
    records = []
    for side in (side for side in (0, 1) if pair[side] in targets):
        for method in ("logistic", "composcope"):
            figures = np.full(3, np.nan)
            if len(scores := right.get(method, np.zeros((0, 2)))[:, side]) > 1:
                error = scores.std(ddof=1) * np.sqrt(1 / len(scores) + 1 / count)
                half = half_width(error, len(scores) - 1, 1 / sample.count)
                figures = np.clip(scores.mean() + np.array([0, -half, half]), 0, 1)
            cells = count or int(gaps.missing.sum())
            records.append((names[pair[side]], names[pair[1 - side]], method, cells, *figures))
    return Results({"forecast": pd.DataFrame(records, columns=_COLUMNS)})


def _when_hidden(sample: Sample, pair: tuple[int, int], seed: int) -> dict[str, np.ndarray]:
    """For each method, both concepts' accuracy in each cell that could be hidden. Nothing is tuned,
    as that would see the hidden rows."""
    cell_of = PairTable.of(sample.codes, sample.space.sizes, pair).cell_of
    sample = sample.subset(sampled_rows(sample, cell_of, MOST_SAMPLED, seed)).compact
    table, link = PairTable.of(sample.codes, sample.space.sizes, pair), Link(sample, pair, (pair,))
    fold_of = np.random.default_rng([seed, 40]).permutation(len(table.cells)) % _FOLDS
    right = {method: np.full((sample.count, 2), np.nan) for method in ("logistic", "composcope")}
    for index, side in zip(range(_FOLDS), cycle(group_folds(sample, table.cell_of, seed))):
        fold = without_cells(table, fold_of == index, side)
        if fold.test.any():
            training, rows = Training.of(sample, link, fold.train), np.flatnonzero(fold.test)
            joints = next(training.logistic([PENALTY])), training.usual()
            for scores, joint in zip(right.values(), joints, strict=True):
                scores[rows] = (
                    joint.predict(sample.reader.take(rows)) == sample.codes[rows][:, pair]
                )
    means = {
        method: np.column_stack([cell_means(column, table.cell_of) for column in scores.T])
        for method, scores in right.items()
    }
    return {method: each[~np.isnan(each[:, 0])] for method, each in means.items()}
