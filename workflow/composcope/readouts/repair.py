"""The repair's analyses: the benchmark of readouts, editing, erasure, and whole values held out."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from composcope.common.arrays import Integers
from composcope.common.results import Results, combine, note, rows_used
from composcope.concepts.pairs import PairTable
from composcope.concepts.roles import TEST, TRAIN
from composcope.concepts.space import BLANK
from composcope.evaluation.folds import Fold, held_out_folds, leverage, sampled_rows, two_halves
from composcope.evaluation.sample import Sample
from composcope.evaluation.screening.screen import screen
from composcope.evaluation.uncertainty import training_inflation
from composcope.readouts.benchmark import Task, benchmark_tables
from composcope.readouts.choice import MOST_CELLS, chosen_pair
from composcope.readouts.editing import measure_editing
from composcope.readouts.erasure import measure_erasure
from composcope.readouts.fitting import Fitter, fitter_for_split, untrained_values
from composcope.readouts.held_out_values import measure_held_out_values

MOST_ROWS_FOR_FOLDS = 4_000


def measure_repair(
    sample: Sample,
    verdict: Results,
    seed: int,
    repair: bool | Sequence[str] = True,
    targets: Sequence[str] | None = None,
    text_embeddings: Mapping[Any, Any] | None = None,
) -> Results:
    if not repair:
        return Results()
    space = sample.space
    pair = chosen_pair(space, sample.codes, sample.split, verdict, repair)
    if pair is None:
        return note("The repair is left out, as each pair has a concept that is not encoded")
    if (cells := math.prod(sorted(space.sizes)[-2:])) > MOST_CELLS:
        warning = (
            f"The benchmark of readouts is left out: {cells:,} pairs of values would compete, and "
            f"its limit is {MOST_CELLS:,}. Keep fewer values, or turn `repair` off."
        )
        return Results({}, [warning])

    screening, places = screen(sample), sample.places
    if sample.split is None:
        evidence = screening.evidence.canonical
        cell_of = PairTable.of(evidence.codes, evidence.space.sizes, pair).cell_of
        rows = sampled_rows(evidence, cell_of, MOST_ROWS_FOR_FOLDS, seed)
        sample = scored = distinct = screening.evidence.subset(rows)
        tasks, inflation = _tasks_from_folds(sample, pair, seed)
        halves = [fold for fold in two_halves(sample.canonical, seed) if fold.train.sum() > 3]
        whole = [Task(Fitter(sample, fold.train, seed), fold.test) for fold in halves[:1]]
        parts = [] if tasks else [note("The benchmark is left out, as no pair can be held out")]
    elif (sample.split == TRAIN).sum() > 1 and (sample.split == TEST).any():
        fitter, ordinary = fitter_for_split(sample, seed), screening.is_original.copy()
        tasks, inflation = [Task(fitter, sample.split == TEST)], 1.0
        parts = [_untrained(sample, fitter)]
        # The benchmark scores every test row, with a set of copies as one unit of its intervals.
        sample = scored = sample.with_gains(fitter.own_units.gains)
        if not ordinary.all():
            scored = sample.relabelled(
                sample.codes, groups=np.unique_inverse(screening.original_of)[1]
            )
        distinct = screening.without_copies.with_gains(sample.gains)
        ordinary[screening.wild] = False
        whole = [Task(fitter, tasks[0].test & ordinary)]
    else:
        return note("The repair is left out, as the split's rows do not have every label")

    parts.append(benchmark_tables(scored, pair, tasks, inflation, seed, text_embeddings))
    parts.append(measure_held_out_values(distinct.balanced, space.targets(targets), seed))
    for task in whole:
        fitter, rows = task.fitter, _known_rows(sample, task, seed)
        codes, given_rows = fitter.codes(rows), np.searchsorted(places, sample.places[rows])
        units = np.unique_inverse(sample.canonical.units[rows])[1]
        groups = None if sample.groups is None else units
        parts.append(measure_editing(fitter, sample.raw(rows), codes, groups, given_rows, seed))
        parts.append(measure_erasure(fitter.sample, fitter.balanced(rows), codes, groups, seed))
    if not whole:
        parts.append(note("Editing and erasure are left out, as there are too few rows"))
    return combine([*parts, rows_used("benchmark", sample.count)])


def _tasks_from_folds(sample: Sample, pair: tuple[int, int], seed: int) -> tuple[list[Task], float]:
    """With how much their training rows widen the intervals."""
    table, tasks, leverages = PairTable.of(sample.codes, sample.space.sizes, pair), [], []
    for fold in held_out_folds(sample.canonical, pair, seed):
        unseen = fold.test & (np.bincount(table.cell_of, fold.train) == 0)[table.cell_of]
        if unseen.any() and fold.train.sum() > 1:
            tasks.append(Task(Fitter(sample, fold.train, seed), fold.test))
            leverages.append(
                leverage(table.cells, table.sizes, table.cell_of, Fold(fold.train, unseen))
            )
    return tasks, training_inflation(float(np.mean(leverages or [1])))


def _known_rows(sample: Sample, task: Task, seed: int) -> Integers:
    """Test rows whose values were all trained on, in an order that does not depend on the
    user's."""
    rows = np.random.default_rng([seed, 13]).permutation(sample.canonical.order)
    rows = rows[task.test[rows]]
    return np.asarray(rows[(task.fitter.codes(rows) != BLANK).all(axis=1)][:MOST_ROWS_FOR_FOLDS])


def _untrained(sample: Sample, fitter: Fitter) -> Results:
    """The values that the user's split never trains on."""
    space, records, warnings = sample.space, [], []
    for name, value in untrained_values(space, fitter.sample.space):
        concept = space.concept_index(name)
        has_it = sample.codes[:, concept] == space.values[concept].index(value)
        records.append((name, value, int((has_it & (sample.split == TEST)).sum())))
        warnings.append(
            f"The split has no training row with {name} = {value!r}, so no readout can give it. "
            f"Its {records[-1][-1]:,} test rows are left out of any benchmark of {name}. "
            "tables/held_out_values.csv says how well the other concepts are read in them."
        )
    table = pd.DataFrame(records, columns=["concept", "label", "tested"])
    return Results({"untrained_values": table}, warnings)
