"""The repair's analyses: the benchmark of readouts, editing, erasure, and whole values held out."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from composcope.core.arrays import Integers, Mask
from composcope.core.design import MOST_CELLS, PairTable
from composcope.core.folds import (
    MOST_SAMPLED,
    Fold,
    held_out_folds,
    leverage,
    sampled_rows,
    two_halves,
)
from composcope.core.results import Results, combine, note, rows_used
from composcope.core.roles import TEST, TRAIN
from composcope.core.sample import Sample
from composcope.core.screening import Screening, screen
from composcope.core.space import BLANK
from composcope.core.uncertainty import training_inflation
from composcope.registry.analyses import WITH_THE_REPAIR
from composcope.repair.benchmark import Task, benchmark_tables
from composcope.repair.choice import chosen_pair
from composcope.repair.editing import measure_editing
from composcope.repair.erasure import measure_erasure
from composcope.repair.fitting import (
    fit_readout,
    from_compact,
    in_own_units,
    recoded,
    split_rows,
    untrained_values,
    validation_of,
)
from composcope.repair.forecast import measure_forecast
from composcope.repair.held_out import measure_held_out_values
from composcope.repair.tuning import tune


def measure_repair(
    sample: Sample,
    verdict: Results,
    seed: int,
    repair: bool | Sequence[str] = True,
    targets: Sequence[str] | None = None,
    text_embeddings: Mapping[Any, Any] | None = None,
    experiments: Collection[str] = tuple(WITH_THE_REPAIR),
) -> Results:
    if not repair:
        return Results()
    screening = screen(sample)
    forecast = measure_forecast(screening.evidence, sample.space.targets(targets), seed)
    rest = _study(sample, screening, verdict, seed, repair, targets, text_embeddings, experiments)
    return combine([rest, forecast])


def _study(
    sample: Sample,
    screening: Screening,
    verdict: Results,
    seed: int,
    repair: bool | Sequence[str],
    targets: Sequence[str] | None,
    text_embeddings: Mapping[Any, Any] | None,
    experiments: Collection[str],
) -> Results:
    space, places = sample.space, sample.places
    pair = chosen_pair(space, sample.codes, sample.split, verdict, repair)
    if pair is None:
        return note("The repair is left out, as each pair has a concept that is not encoded")
    if (cells := math.prod(sorted(space.sizes)[-2:])) > MOST_CELLS:
        warning = (
            f"The benchmark of readouts is left out: {cells:,} pairs of values would compete, and "
            f"its limit is {MOST_CELLS:,}. Keep fewer values, or turn `repair` off."
        )
        return Results({}, [warning])

    if sample.split is None:
        evidence = screening.evidence.canonical
        cell_of = PairTable.of(evidence.codes, evidence.space.sizes, pair).cell_of
        rows = sampled_rows(evidence, cell_of, MOST_SAMPLED, seed)
        sample = scored = distinct = screening.evidence.subset(rows)
        tasks, inflation = _tasks_from_folds(sample, pair, seed)
        halves = (fold for fold in two_halves(sample.canonical, seed) if fold.train.sum() > 3)
        whole: Iterator[Task] = (_task(sample, fold) for fold in halves)
        parts = [] if tasks else [note("The benchmark is left out, as no pair can be held out")]
    elif (sample.split == TRAIN).sum() > 1 and (sample.split == TEST).any():
        (train, validation), ordinary = split_rows(sample), screening.is_original.copy()
        task = _task(sample, Fold(train, sample.split == TEST), validation)
        tasks, inflation, parts = [task], 1.0, [_untrained(sample, task.trained)]
        # The benchmark scores every test row, with a set of copies as one unit of its intervals.
        sample = scored = sample.with_gains(task.trained.gains)
        if not ordinary.all():
            scored = sample.relabelled(
                sample.codes, groups=np.unique_inverse(screening.original_of)[1]
            )
        distinct = screening.without_copies.with_gains(sample.gains)
        ordinary[screening.wild] = False
        whole = iter([Task(task.trained, validation, task.test & ordinary)])
    else:
        return note("The repair is left out, as the split's rows do not have every label")

    parts.append(
        benchmark_tables(
            scored, pair, tasks, inflation, seed, space.targets(targets), text_embeddings
        )
    )
    parts.append(measure_held_out_values(distinct.balanced, space.targets(targets), seed))
    if wanted := WITH_THE_REPAIR.keys() & experiments:
        if first := next(whole, None):
            parts += _edited_and_erased(sample, first, places, wanted, seed)
        else:
            parts.append(note("Editing and erasure are left out, as there are too few rows"))
    return combine([*parts, rows_used("benchmark", sample.count)])


def _edited_and_erased(
    sample: Sample, task: Task, places: Integers, wanted: Collection[str], seed: int
) -> Iterator[Results]:
    """Examples are numbered by their place among the given rows, whose `places` are known."""
    trained, rows = task.trained, _known_rows(sample, task, seed)
    points, codes = sample.reader.raw(rows), recoded(sample, trained, rows)
    groups = None if sample.groups is None else np.unique_inverse(sample.canonical.units[rows])[1]
    if "editing" in wanted:
        compact, tuning = trained.balanced.compact, validation_of(sample, trained, task.validation)
        readout = fit_readout(compact, seed, tuning, partial(tune, compact, seed, tuning, ()))
        readout = in_own_units(trained, from_compact(trained, readout))
        numbers = np.searchsorted(places, sample.places[rows])
        yield measure_editing(trained, readout, points, codes, groups, numbers, seed)
    if "erasure" in wanted:
        yield measure_erasure(trained.balanced, trained.to_balanced(points), codes, groups, seed)


def _task(sample: Sample, fold: Fold, validation: Mask | None = None) -> Task:
    trained = screen(sample.alone(np.flatnonzero(fold.train))).without_copies
    return Task(trained, np.zeros_like(fold.test) if validation is None else validation, fold.test)


def _tasks_from_folds(sample: Sample, pair: tuple[int, int], seed: int) -> tuple[list[Task], float]:
    """With how much their training rows widen the intervals."""
    table, tasks, leverages = PairTable.of(sample.codes, sample.space.sizes, pair), [], []
    for fold in held_out_folds(sample.canonical, pair, seed):
        unseen = fold.test & (np.bincount(table.cell_of, fold.train) == 0)[table.cell_of]
        if unseen.any() and fold.train.sum() > 1:
            tasks.append(_task(sample, fold))
            leverages.append(
                leverage(table.cells, table.sizes, table.cell_of, Fold(fold.train, unseen))
            )
    return tasks, training_inflation(float(np.mean(leverages or [1])))


def _known_rows(sample: Sample, task: Task, seed: int) -> Integers:
    """Test rows whose values were all trained on, in an order that does not depend on the
    user's."""
    rows = np.random.default_rng([seed, 13]).permutation(sample.canonical.order)
    rows = rows[task.test[rows]]
    return np.asarray(
        rows[(recoded(sample, task.trained, rows) != BLANK).all(axis=1)][:MOST_SAMPLED]
    )


def _untrained(sample: Sample, trained: Sample) -> Results:
    """The values that the user's split never trains on."""
    space, records, warnings = sample.space, [], []
    for name, value in untrained_values(space, trained.space):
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
