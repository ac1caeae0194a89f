"""The audit's figures for a new batch: our methods, two plain rivals, and the batch in training."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from composcope.analyses.held_out import right_in_folds
from composcope.core.arrays import Floats, Integers
from composcope.core.folds import MOST_SAMPLED, image_folds, sampled_rows
from composcope.core.logistic import fit_logistic
from composcope.core.metrics import Key, Measured, estimate_results
from composcope.core.results import Results, combine
from composcope.core.sample import ScreenedSample
from composcope.core.screening import Screening
from composcope.core.training import DECISIONS_ONLY
from composcope.core.uncertainty import Estimate, mean_of
from composcope.repair.batches.adapting import METHODS
from composcope.repair.batches.trials import BatchTable, Contest, try_methods
from composcope.util.messages import listing

# The rivals' penalty is chosen among these, as our method is among three. The first is the default.
_PENALTIES = (1e-2, 1.0, 1e-4)


def measure_new_batch(
    sample: ScreenedSample, screening: Screening, batch: str, targets: Sequence[str], seed: int
) -> Results:
    """Hold out each value of the concept `batch`, and read every target there."""
    # Like a fitted model, and unlike the verdict, it keeps the rows of rare values.
    rows = screening.rows.compact
    space = rows.space
    concepts = space.targets(targets)
    in_training = right_in_folds(rows, image_folds(rows.canonical, seed), concepts)

    measured: dict[Key, Measured] = {}
    parts = []
    for place, target in enumerate(concepts):
        table = BatchTable(rows, target, space.concept_index(batch), seed)
        contest = try_methods(table).contest
        right = contest.right_by_the_others_choice()
        classes = np.count_nonzero(~np.isnan(table.by_class(right)))
        chance = 1 / classes if classes else np.nan
        measured["new_batch", space.names[target]] = Measured(
            table.balanced_accuracy(right), chance
        )

        # Both figures are for the same rows, so that they can be compared.
        seen = np.where(np.isnan(right), np.nan, in_training[:, place])
        tables = {
            "new_batch": _methods(table, contest, right),
            "new_batch_cells": _cells(table, right),
            "new_batch_margins": _margins(table, right, seen),
        }
        results = Results(tables, list(_unscored_classes(table, right)))
        parts.append(results.labelled(concept=space.names[target]))

    known = [each for each in measured.values() if not np.isnan(each.estimate.value)]
    chance = float(np.mean([each.chance for each in known])) if known else np.nan
    overall = Measured(mean_of([each.estimate for each in known]), chance)
    # The user's own codes of the batches are the same for every model, and so pair their errors.
    batch_names = np.arange(space.sizes[space.concept_index(batch)])
    return combine([estimate_results({("new_batch", ""): overall} | measured, batch_names), *parts])


def _methods(table: BatchTable, contest: Contest, chosen: Floats) -> pd.DataFrame:
    right = {
        "logistic": _logistic_contest(table, centred=False).right_by_the_others_choice(),
        "centred": _logistic_contest(table, centred=True).right_by_the_others_choice(),
        **dict(zip(METHODS, contest.right, strict=True)),
        "chosen": chosen,
    }
    taken = METHODS[contest.winner()]
    records = [
        (method, *table.balanced_accuracy(of_rows).row((0, 1)), method == taken)
        for method, of_rows in right.items()
    ]
    return pd.DataFrame(records, columns=["method", "value", "low", "high", "taken"])


def _logistic_contest(table: BatchTable, centred: bool) -> Contest:
    """Try logistic regression with equal priors and each penalty, on a draw of the training rows.

    If `centred`, each batch's mean is first taken from its rows.
    """
    sample = table.sample
    offsets = np.zeros((table.batch_count, sample.dimension))
    if centred:
        for block, rows in sample.reader.blocks():
            np.add.at(offsets, table.batch_of[rows], block)
        offsets /= np.bincount(table.batch_of)[:, None]

    def points_of(rows: Integers) -> Floats:
        return sample.reader.take(rows) - offsets[table.batch_of[rows]]

    canonical = sample.canonical
    # Blank labels are −1, and are drawn as one more class.
    drawn = sampled_rows(canonical, canonical.codes[:, table.target] + 1, MOST_SAMPLED, table.seed)
    drawn_points = points_of(drawn).astype(np.float32)
    right = np.full((len(_PENALTIES), sample.count), np.nan)
    for _, fold in table.folds():
        trained = fold.train[drawn]
        if trained.sum() < 2:
            continue
        classes, _, class_of, counts = np.unique_all(table.class_of[drawn[trained]])
        tested = np.flatnonzero(fold.test)
        points = points_of(tested)
        for index, penalty in enumerate(_PENALTIES):
            probe = fit_logistic(
                drawn_points[trained],
                class_of[:, None],
                [len(classes)],
                sample.features,
                DECISIONS_ONLY,
                None if centred else sample.principal_axes,
                penalty,
            )
            predicted = classes[(probe.logits(points) - np.log(counts)).argmax(axis=1)]
            right[index, tested] = table.right(tested, predicted, classes)
    return Contest(table, right, np.array([table.by_batch(each) for each in right]))


def _names(table: BatchTable) -> tuple[np.ndarray, np.ndarray]:
    """Return the names of the classes, and those of the batches."""
    values = table.sample.space.values
    return np.array(values[table.target], dtype=object), np.array(values[table.batch], dtype=object)


def _cells(table: BatchTable, right: Floats) -> pd.DataFrame:
    classes, batches = _names(table)
    return pd.DataFrame(
        {
            "concept_value": classes[table.cells[:, 0]],
            "batch": batches[table.cells[:, 1]],
            "n": np.bincount(table.cell_of[table.is_labelled]),
            "recall": table.recalls(right),
        }
    )


def _margins(table: BatchTable, right: Floats, seen: Floats) -> pd.DataFrame:
    """Return the balanced accuracy over all, for each batch and for each class."""
    classes, batches = _names(table)
    space = table.sample.space
    overall: list[Estimate] = [table.balanced_accuracy(each) for each in (right, seen)]
    margins = [
        ("all", [space.names[table.batch]], [overall[0].value], [overall[1].value]),
        ("batch", batches, table.by_batch(right), table.by_batch(seen)),
        ("class", classes, table.by_class(right), table.by_class(seen)),
    ]
    columns = ["over", "name", "value", "in_training"]
    tables = [pd.DataFrame(dict(zip(columns, margin, strict=True))) for margin in margins]
    return pd.concat(tables, ignore_index=True)


def _unscored_classes(table: BatchTable, right: Floats) -> Iterator[str]:
    unscored = np.unique(table.cells[np.isnan(table.recalls(right)), 0])
    if len(unscored):
        names = table.sample.space.names
        yield (
            f"In {names[table.target]!r}, {listing(_names(table)[0][unscored])} cannot be scored "
            f"in every {names[table.batch]} that has it, as the rows that train for that one lack "
            "it. new_batch leaves those rows out."
        )
