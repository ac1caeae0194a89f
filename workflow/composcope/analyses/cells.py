"""The verdict cell by cell: each cell's recall, each concept's worst cell, and example rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from composcope.analyses.transfer import Reading, cell_means
from composcope.core.arrays import Floats, Integers
from composcope.core.design import Pair
from composcope.core.results import Results
from composcope.core.sample import CanonicalSample
from composcope.core.space import BLANK, ConceptSpace
from composcope.core.uncertainty import half_width

_FIGURES = ["n", "recall_seen", "recall_unseen", "low", "high"]
_CELL_COLUMNS = ["concept", "other", "concept_value", "other_value", *_FIGURES, "mistaken_for"]
LABEL_COLUMNS = ["concept", "label", "other", "other_label"]
_NO_MISTAKE = -1


@dataclass(frozen=True)
class Cells:
    """One concept's recall in each cell, with the cell in training and without it.

    `codes` has each cell's value of that concept and of the other. `mistaken_for` is the commonest
    wrong answer. `worst` is the cell whose fall from seen to unseen has the highest lower bound. It
    is `named` only if that fall is significant, allowing for the number of cells. `rows` are its
    rows, from the least to the most often right.
    """

    codes: Integers
    figures: dict[str, np.ndarray]
    mistaken_for: Integers
    worst: int
    named: bool
    rows: Integers

    @classmethod
    def of(cls, unseen: Reading, seen: Reading) -> "Cells":
        cell_of = unseen.table.cell_of
        recall = cell_means(unseen.right, cell_of)
        half = _half_widths(unseen, unseen.right)
        tested = np.bincount(cell_of, ~np.isnan(unseen.right)).astype(int)
        figures = {
            "n": np.where(tested > 0, tested, np.bincount(cell_of)),
            "recall_seen": cell_means(seen.right, cell_of),
            "recall_unseen": recall,
            "low": np.maximum(recall - half, 0),
            "high": np.minimum(recall + half, 1),
        }

        falls = seen.right - unseen.right
        fall = cell_means(falls, cell_of)
        significant = fall > _half_widths(unseen, falls, comparisons=len(recall))
        if significant.any():
            badness = np.where(significant, fall - _half_widths(unseen, falls), np.nan)
        else:
            badness = -recall - half
        worst = int(np.nanargmax(badness.round(9)))
        rows = np.flatnonzero((cell_of == worst) & ~np.isnan(unseen.right))
        rows = rows[np.argsort(unseen.right[rows], kind="stable")]

        codes = unseen.table.cells[:, [unseen.side, 1 - unseen.side]]
        return cls(
            codes, figures, _commonest_mistakes(unseen), worst, bool(significant.any()), rows
        )


def _half_widths(reading: Reading, scores: Floats, comparisons: int = 1) -> Floats:
    """Return the half-width of the interval of each cell's mean score."""
    count = len(reading.table.cells)
    means = cell_means(scores, reading.table.cell_of)
    scored = ~np.isnan(scores)
    cell_of = reading.table.cell_of[scored]
    errors = (scores[scored] - means[cell_of]) / np.bincount(cell_of)[cell_of]

    # One unit's rows in one cell are a visit, and visits are what is independent.
    visits, visit_of = np.unique_inverse(reading.units[scored] * count + cell_of)
    cell_of_visit = visits % count
    squares = np.bincount(cell_of_visit, np.bincount(visit_of, errors) ** 2, count)
    units = np.maximum(np.bincount(cell_of_visit, minlength=count), 1)
    degrees_of_freedom = np.maximum(units - 1, 1)
    standard_errors = reading.inflation * np.sqrt(squares * units / degrees_of_freedom)
    return np.asarray(half_width(standard_errors, degrees_of_freedom, 1 / units, comparisons))


def _commonest_mistakes(reading: Reading) -> Integers:
    mistakes = []  # Each is a cell and a wrong answer, as one number.
    for fold, answers in zip(reading.folds, reading.predicted, strict=True):
        wrong = answers != reading.truth[fold.test]
        mistakes.append(reading.table.cell_of[fold.test][wrong] * reading.size + answers[wrong])
    distinct, counts = np.unique_counts(np.concatenate(mistakes))
    cells, answers = np.divmod(distinct[np.argsort(-counts, kind="stable")], reading.size)
    cells, commonest = np.unique(cells, return_index=True)
    result = np.full(len(reading.table.cells), _NO_MISTAKE)
    result[cells] = answers[commonest]
    return result


def cell_tables(
    space: ConceptSpace,
    sample: CanonicalSample,
    cells: Mapping[Pair, Cells],
    named_pair: Pair | None,
) -> Results:
    """Return the tables `cells` and `pair_examples`.

    The `cells` have the `sample`'s codes, and are listed in the order of the user's `space`.
    """
    examples = [] if named_pair is None else _examples(sample, named_pair, cells[named_pair].rows)
    tables = {
        "cells": _named_cells(space, sample.space, cells),
        "pair_examples": pd.DataFrame(examples, columns=["role", *LABEL_COLUMNS, "row"]),
    }
    return Results(tables)


def labels_of_row(sample: CanonicalSample, pair: Pair, row: int) -> list[str]:
    """Return the name and the row's value of each of the two concepts."""
    texts = []
    for concept in pair:
        texts.append(sample.space.names[concept])
        texts.append(sample.space.values[concept][sample.codes[row, concept]])
    return texts


def _examples(
    sample: CanonicalSample, pair: Pair, worst_rows: Integers
) -> list[tuple[object, ...]]:
    """Return rows of the worst cell, and training rows that share only one of its two values."""
    labelled = sample.order[(sample.codes[sample.order][:, pair] != BLANK).all(axis=1)]
    same_first, same_second = (
        sample.codes[labelled][:, pair] == sample.codes[worst_rows[0], pair]
    ).T
    candidates = [
        ("trained", labelled[same_first & ~same_second]),
        ("trained", labelled[same_second & ~same_first]),
        ("held out", worst_rows[:2]),
    ]
    examples: list[tuple[object, ...]] = []
    for role, rows in candidates:
        first_and_last = np.unique([*rows[:1], *rows[-1:]]).tolist()
        examples += [(role, *labels_of_row(sample, pair, row), row) for row in first_and_last]
    return examples


def _named_cells(
    space: ConceptSpace, canonical: ConceptSpace, cells: Mapping[Pair, Cells]
) -> pd.DataFrame:
    """Put the names of the values in the place of their `canonical` codes."""
    places = [
        pd.Index(in_order).get_indexer(pd.Index(values))
        for in_order, values in zip(space.values, canonical.values, strict=True)
    ]
    # The last text is the one that _NO_MISTAKE looks up.
    texts = [np.array([*values, ""], dtype=object) for values in canonical.values]
    parts = []
    for (concept, other), of_pair in sorted(cells.items()):
        first, second = of_pair.codes.T
        columns = [
            np.full(len(first), space.names[concept], object),
            np.full(len(first), space.names[other], object),
            texts[concept][first],
            texts[other][second],
            *of_pair.figures.values(),
            texts[concept][of_pair.mistaken_for],
        ]
        order = np.lexsort([places[other][second], places[concept][first]])
        parts.append([column[order] for column in columns])
    stacked = [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]
    return pd.DataFrame(dict(zip(_CELL_COLUMNS, stacked, strict=False)), columns=_CELL_COLUMNS)
