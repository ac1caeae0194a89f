"""Pair transfer: is a concept still read rightly in pairs of values that training never showed?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.design import PairTable
from composcope.core.folds import SHUFFLES, Fold
from composcope.core.results import Results
from composcope.core.sample import Sample
from composcope.core.space import BLANK, ConceptSpace
from composcope.core.uncertainty import Estimate, half_width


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


_FIGURES = ["n", "recall_seen", "recall_unseen", "low", "high"]
_CELLS = ["concept_value", "other_value", *_FIGURES, "mistaken_for"]
_NAMES = ["concept", "label", "other", "other_label"]


@dataclass(frozen=True)
class Cells:
    """One concept's recall in each cell, by codes, with the cell in training and without it.

    `worst` is the cell whose fall from one to the other has the highest lower bound. It is `named`
    only if that fall is significant, allowing for the number of cells. `rows` are its rows, from
    the least to the most often right.
    """

    columns: dict[str, np.ndarray]
    worst: int
    named: bool
    rows: Integers

    @classmethod
    def of(cls, unseen: Reading, seen: Reading) -> "Cells":
        cells, cell_of = unseen.table.cells, unseen.table.cell_of
        recall, half = _intervals(unseen, unseen.right, 1)
        tested = np.bincount(cell_of, ~np.isnan(unseen.right)).astype(int)
        columns = [
            *cells.T[[unseen.side, 1 - unseen.side]],
            np.where(tested > 0, tested, np.bincount(cell_of)),
            cell_means(seen.right, cell_of),
            recall,
            np.maximum(recall - half, 0),
            np.minimum(recall + half, 1),
            _commonest_mistakes(unseen),
        ]

        falls = seen.right - unseen.right
        fall, fall_half = _intervals(unseen, falls, 1)
        significant = fall > _intervals(unseen, falls, len(cells))[1]
        merit = np.where(significant, fall - fall_half, np.nan)
        worst = int(np.nanargmax((merit if significant.any() else -recall - half).round(9)))
        rows = np.flatnonzero((cell_of == worst) & ~np.isnan(unseen.right))
        rows = rows[np.argsort(unseen.right[rows], kind="stable")]
        return cls(dict(zip(_CELLS, columns, strict=True)), worst, bool(significant.any()), rows)


def _intervals(reading: Reading, scores: Floats, comparisons: int) -> tuple[Floats, Floats]:
    """Each cell's mean score, and the half-width of its interval."""
    count, scored = len(reading.table.cells), ~np.isnan(scores)
    means, cell_of = cell_means(scores, reading.table.cell_of), reading.table.cell_of[scored]
    visits, visit_of = np.unique_inverse(reading.units[scored] * count + cell_of)
    errors = (scores[scored] - means[cell_of]) / np.bincount(cell_of)[cell_of]
    squares = np.bincount(visits % count, np.bincount(visit_of, errors) ** 2, count)
    units = np.maximum(np.bincount(visits % count, minlength=count), 1)
    freedom = np.maximum(units - 1, 1)
    error = reading.inflation * np.sqrt(squares * units / freedom)
    return means, half_width(error, freedom, 1 / units, comparisons)


def _commonest_mistakes(reading: Reading) -> Integers:
    """For each cell, a code; or −1 if no answer was wrong."""
    table, size, mistakes = reading.table, reading.table.sizes[reading.side], []
    for fold, answers in zip(reading.folds, reading.predicted, strict=True):
        wrong = answers != reading.truth[fold.test]
        mistakes.append(table.cell_of[fold.test][wrong] * size + answers[wrong])
    distinct, counts = np.unique_counts(np.concatenate(mistakes))
    cells, answers = np.divmod(distinct[np.argsort(-counts, kind="stable")], size)
    cells, first = np.unique(cells, return_index=True)
    result = np.full(len(table.cells), -1)
    result[cells] = answers[first]
    return result


def cell_tables(
    space: ConceptSpace,
    canonical: Sample,
    found: Mapping[tuple[int, int], Cells],
    weakest: Mapping[tuple[int, int], float],
    encoded: Sequence[bool],
    chosen: tuple[int, int] | None,
) -> Results:
    """`weakest` has each concept's worst pair with its pair transfer, and the verdict names the
    `chosen` one. The values are listed in their order in `space`, and `found` has the `canonical`
    sample's codes."""
    names, values = space.names, canonical.space.values

    def labelled(pair: tuple[int, int], row: int) -> list[str]:
        return [text for i in pair for text in (names[i], values[i][canonical.codes[row, i]])]

    records = []
    for pair, value in sorted(weakest.items()):
        cells = found[pair]
        row, cell = (
            int(cells.rows[0]),
            {name: cells.columns[name][cells.worst] for name in _FIGURES},
        )
        figures = cell["recall_unseen"], encoded[pair[0]], row, int(cell["n"]), cell["recall_seen"]
        records.append((*labelled(pair, row), *figures, cells.named, value, pair == chosen))
    columns = ["recall", "encoded", "row", "n", "recall_seen", "named", "pair_transfer", "chosen"]
    examples = []
    if chosen:
        pair = chosen
        rows, order = found[pair].rows, canonical.order
        order = order[(canonical.codes[order][:, pair] != BLANK).all(axis=1)]
        alike = canonical.codes[order][:, pair] == canonical.codes[rows[0], pair]
        for role, candidates in (
            ("trained", order[alike[:, 0] & ~alike[:, 1]]),
            ("trained", order[alike[:, 1] & ~alike[:, 0]]),
            ("held out", rows[:2]),
        ):
            shown = np.unique([*candidates[:1], *candidates[-1:]]).tolist()
            examples += [(role, *labelled(pair, row), row) for row in shown]
    tables = {
        "cells": _named_cells(space, values, found),
        "weakest_pairs": pd.DataFrame(records, columns=[*_NAMES, *columns]),
        "pair_examples": pd.DataFrame(examples, columns=["role", *_NAMES, "row"]),
    }
    return Results(tables)


def _named_cells(
    space: ConceptSpace, values: Sequence[Sequence[str]], found: Mapping[tuple[int, int], Cells]
) -> pd.DataFrame:
    """`values` names the codes in `found`. The rows are in the order of the values in `space`."""
    places = [
        pd.Index(given).get_indexer(pd.Index(own))
        for given, own in zip(space.values, values, strict=True)
    ]
    texts = [np.array([*own, ""], dtype=object) for own in values]
    parts = []
    for (i, j), cells in sorted(found.items()):
        first, second, *figures, mistakes = cells.columns.values()
        order = np.lexsort([places[j][second], places[i][first]])
        names = [np.full(len(order), space.names[concept], object) for concept in (i, j)]
        columns = *names, texts[i][first], texts[j][second], *figures, texts[i][mistakes]
        parts.append([column[order] for column in columns])
    headings = ["concept", "other", *_CELLS]
    stacked = map(np.concatenate, zip(*parts, strict=True))
    return pd.DataFrame(dict(zip(headings, stacked, strict=False)), columns=headings)
