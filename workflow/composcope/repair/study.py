"""The repair's analyses: the benchmark of readouts, the forecast, editing and erasure."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from composcope.core.arrays import Integers, Mask
from composcope.core.design import MOST_CELLS, Pair, PairTable
from composcope.core.folds import (
    ENOUGH_CELLS,
    MOST_SAMPLED,
    Fold,
    held_out_folds,
    image_folds,
    leverage,
    sampled_rows,
    two_halves,
)
from composcope.core.results import Results, combine, note, rows_used
from composcope.core.roles import TEST, TRAIN, VALIDATION
from composcope.core.sample import CanonicalSample, Sample
from composcope.core.screening import Screening
from composcope.core.space import BLANK
from composcope.core.uncertainty import training_inflation
from composcope.registry.analyses import WITH_THE_REPAIR
from composcope.repair.benchmark import Benchmark, Task
from composcope.repair.choice import chosen_pair
from composcope.repair.editing import measure_editing
from composcope.repair.erasure import measure_erasure
from composcope.repair.fitting import fit_readout
from composcope.repair.forecast import measure_forecast
from composcope.repair.priors import chosen_priors, with_priors
from composcope.repair.trained import TrainedRows, recoded, untrained_values


@dataclass(frozen=True)
class _Rows:
    """The rows that are benchmarked: `as_given`, for each readout to screen its own, and
    `screened` together, which decides the folds and finds the copies and wild rows."""

    as_given: Sample
    screened: CanonicalSample
    is_wild: Mask

    @classmethod
    def of(cls, sample: Sample, screening: Screening, rows: Integers) -> "_Rows":
        screened = screening.rows.alone(rows).canonical
        return cls(sample.alone(rows), screened, np.isin(rows, screening.wild_rows))

    def task(self, fold: Fold) -> Task:
        trained = TrainedRows.of(self.as_given, fold.train)
        split = self.as_given.split
        validation = np.zeros_like(fold.test) if split is None else split == VALIDATION
        return Task(trained, trained.validation(self.as_given, validation), fold.test)


def measure_repair(
    sample: Sample,
    screening: Screening,
    verdict: Results,
    seed: int,
    repair: bool | Sequence[str] = True,
    targets: Sequence[str] | None = None,
    priors: str = "auto",
    text_embeddings: Mapping[Any, Any] | None = None,
    experiments: Collection[str] = tuple(WITH_THE_REPAIR),
) -> Results:
    """Benchmark the readouts on the pair of concepts that the `verdict` or `repair` names."""
    if not repair:
        return Results()
    scored = sample.space.targets(targets)
    forecast = measure_forecast(screening.evidence, scored, seed)
    pair = chosen_pair(sample.space, sample.codes, sample.split, verdict, repair)
    if pair is None:
        reason = "The repair is left out, as each pair has a concept that is not encoded"
        return combine([note(reason), forecast])
    obstacle = _obstacle(sample)
    if obstacle is not None:
        return combine([obstacle, forecast])

    if sample.split is None:
        rows = _Rows.of(sample, screening, _drawn_rows(screening, pair, seed))
        tasks, inflation = _tasks_from_folds(rows, pair, seed)
        parts = [] if tasks else [note("The benchmark is left out, as no pair can be held out")]
    else:
        rows = _Rows.of(sample, screening, np.arange(sample.count))
        tasks = [rows.task(Fold(sample.split == TRAIN, sample.split == TEST))]
        inflation = 1.0
        parts = [_untrained(sample, tasks[0].trained)]

    benchmark = Benchmark(rows.as_given, pair, scored, priors, seed, text_embeddings)
    parts.append(benchmark.tables(tasks, rows.screened.unit_ranks, inflation))
    wanted = WITH_THE_REPAIR.keys() & experiments
    if wanted:
        task = _task_on_half(rows, seed) if sample.split is None else tasks[0]
        if task is None:
            parts.append(note("Editing and erasure are left out, as there are too few rows"))
        else:
            parts += _edited_and_erased(rows, task, sample.places, wanted, priors, seed)
    return combine([*parts, rows_used("benchmark", rows.as_given.count), forecast])


def _obstacle(sample: Sample) -> Results | None:
    """Say why there can be no benchmark, if that is so."""
    cells = math.prod(sorted(sample.space.sizes)[-2:])
    if cells > MOST_CELLS:
        warning = (
            f"The benchmark of readouts is left out: {cells:,} pairs of values would compete, and "
            f"its limit is {MOST_CELLS:,}. Keep fewer values, or turn `repair` off."
        )
        return Results({}, [warning])
    split = sample.split
    if split is not None and ((split == TRAIN).sum() < 2 or not (split == TEST).any()):
        return note("The repair is left out, as the split's rows do not have every label")
    return None


def _drawn_rows(screening: Screening, pair: Pair, seed: int) -> Integers:
    """Return about `MOST_SAMPLED` of the rows that the verdict rests on."""
    evidence = screening.evidence.canonical
    cell_of = PairTable.of(evidence.codes, evidence.space.sizes, pair).cell_of
    drawn = sampled_rows(evidence, cell_of, MOST_SAMPLED, seed)
    return np.flatnonzero(~screening.has_rare_value)[drawn]


def _tasks_from_folds(rows: _Rows, pair: Pair, seed: int) -> tuple[list[Task], float]:
    """Return tasks that hide some cells, and by how much their training rows widen an interval."""
    table = PairTable.of(rows.screened.codes, rows.screened.space.sizes, pair)
    tasks, leverages = [], []
    hidden_cells = 0
    for fold in held_out_folds(rows.screened, pair, image_folds(rows.screened, seed), seed):
        in_trained_cell = (np.bincount(table.cell_of, fold.train) > 0)[table.cell_of]
        unseen = Fold(fold.train, fold.test & ~in_trained_cell)
        if unseen.test.any() and fold.train.sum() > 1:
            tasks.append(rows.task(fold))
            leverages.append(leverage(table.cells, table.sizes, table.cell_of, unseen))
            hidden_cells += len(np.unique(table.cell_of[unseen.test]))
        if hidden_cells >= ENOUGH_CELLS:
            break
    return tasks, training_inflation(float(np.mean(leverages or [1])))


def _task_on_half(rows: _Rows, seed: int) -> Task | None:
    for fold in two_halves(rows.screened, seed):
        if fold.train.sum() > 3:
            return rows.task(fold)
    return None


def _edited_and_erased(
    rows: _Rows, task: Task, places: Integers, wanted: Collection[str], priors: str, seed: int
) -> Iterator[Results]:
    """Examples are numbered by their place among the audit's rows, whose `places` are given."""
    sample, trained = rows.as_given, task.trained
    tested = _ordinary_test_rows(rows, task, seed)
    points = sample.reader.raw(tested)
    codes = recoded(sample.codes[tested], sample.space, trained.space)
    groups = None
    if sample.groups is not None:
        groups = np.unique_inverse(rows.screened.units[tested]).inverse_indices

    if "editing" in wanted:
        labels = trained.screened
        readout = fit_readout(task.tuning_data(targets=(), seed=seed))
        readout = with_priors(readout, labels, chosen_priors(labels, priors))
        readout = trained.from_compact(readout)
        numbers = np.searchsorted(places, sample.places[tested])
        centred = trained.centred(points)
        yield measure_editing(labels, readout, centred, codes, groups, numbers, seed)
    if "erasure" in wanted:
        yield measure_erasure(
            trained.as_given, trained.screened.scales, points, codes, groups, seed
        )


def _ordinary_test_rows(rows: _Rows, task: Task, seed: int) -> Integers:
    """Draw test rows that are neither copies nor wild, and whose values were all trained on."""
    shuffled = np.random.default_rng([seed, 13]).permutation(rows.screened.order)
    codes = recoded(rows.as_given.codes, rows.as_given.space, task.trained.space)
    usable = task.test & rows.screened.is_original & ~rows.is_wild & (codes != BLANK).all(axis=1)
    return np.asarray(shuffled[usable[shuffled]][:MOST_SAMPLED])


def _untrained(sample: Sample, trained: TrainedRows) -> Results:
    """List the values that the user's split never trains on."""
    space, records, warnings = sample.space, [], []
    for name, value in untrained_values(space, trained.space):
        concept = space.concept_index(name)
        has_value = sample.codes[:, concept] == space.values[concept].index(value)
        tested = int((has_value & (sample.split == TEST)).sum())
        records.append((name, value, tested))
        warnings.append(
            f"The split has no training row with {name} = {value!r}, so no readout can give it. "
            f"Its {tested:,} test rows are left out of any benchmark of {name}. "
            "tables/held_out_values.csv says how well the other concepts are read in them."
        )
    table = pd.DataFrame(records, columns=["concept", "label", "tested"])
    return Results({"untrained_values": table}, warnings)
