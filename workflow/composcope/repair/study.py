"""The repair's analyses: the benchmark of readouts, editing, erasure, and whole values held out."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.design import PairTable, concept_slices, distinct_combinations
from composcope.core.folds import (
    MOST_SAMPLED,
    Fold,
    group_folds,
    held_out_folds,
    image_folds,
    leverage,
    sampled_rows,
    two_halves,
)
from composcope.core.results import Results, combine, note, rows_used
from composcope.core.roles import TEST, TRAIN
from composcope.core.sample import Sample
from composcope.core.screening import screen
from composcope.core.space import BLANK
from composcope.core.training import additive_predictions
from composcope.core.uncertainty import Estimate, mean_of, training_inflation
from composcope.repair.benchmark import Task, benchmark_tables
from composcope.repair.choice import chosen_pair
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
from composcope.repair.linking import MOST_CELLS
from composcope.repair.readout import Readout
from composcope.repair.tuning import tune

# With more values than this, several are held out together.
_MOST_FOLDS = 24
_COLUMNS = ["concept", "other", "held_out", "n", "accuracy_seen", "accuracy", "low", "high"]


def measure_held_out_values(sample: Sample, targets: Sequence[int], seed: int) -> Results:
    """With the additive probe. A value that the user's split holds out is tested by that split."""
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
            rows = np.flatnonzero((column == code) & ~np.isnan(unseen[:, 0]))
            for place, target in enumerate(targets):
                if target != other and len(rows):
                    estimate = Estimate.of_mean(unseen[rows, place], sample.units[rows], 0 * rows)
                    figures = estimate.widened(training_inflation()).row((0, 1))
                    names = space.names[target], space.names[other], value
                    records.append((target, *names, len(rows), seen[rows, place].mean(), *figures))
    records.sort(key=lambda record: record[0])
    table = pd.DataFrame([record[1:] for record in records], columns=_COLUMNS)
    return Results({"held_out_values": table})


def _right(sample: Sample, folds: list[Fold], concepts: Sequence[int]) -> Floats:
    """For each row and concept, 1 or 0; or NaN if no fold tests the row."""
    right = np.full((sample.count, len(concepts)), np.nan)
    if folds := [fold for fold in folds if fold.train.any() and fold.test.any()]:
        for fold, codes in zip(folds, additive_predictions(sample, folds, concepts), strict=True):
            right[fold.test] = codes == sample.codes[fold.test][:, concepts]
    return right


# A share among so many edits is good to 0.03.
_MOST_QUERIES = 300
_MOST_EXAMPLES = 6


def measure_editing(
    trained: Sample,
    readout: Readout,
    points: Floats,
    codes: Integers,
    groups: Integers | None,
    row_numbers: Integers,
    seed: int,
) -> Results:
    """Edit one concept of a held-out row, and search the held-out rows of other groups. Only edits
    whose intended combination is among those are tried."""
    if len(points) < 2:
        return note("Editing is left out, as too few held-out rows have trained values")
    rng, space = np.random.default_rng([seed, 13]), trained.space
    names, heads, fit = space.names, concept_slices(space.sizes), trained.fit_factors()
    units = np.arange(len(points)) if groups is None else groups
    estimates: dict[tuple[str, str], Estimate] = {}
    examples, balance = [], trained.to_balanced
    for concept, name in enumerate(names):
        queries, partners = _partners(codes, units, concept, rng)
        if not len(queries):
            continue
        now = readout.predict(points[queries])[:, concept]
        factors = fit.factors[heads[concept]]
        edited = points[queries] - factors[now] + factors[codes[partners, concept]]
        nearest = {}
        for metric, vectors in (("edited", edited), ("unedited", points[queries])):
            barred = units[queries][:, None] == units
            nearest[metric] = _nearest(balance(vectors), balance(points), barred)
            right = (codes[nearest[metric]] == codes[partners]).all(axis=1)
            scores = np.full(len(points), np.nan)
            scores[queries] = right
            estimates[name, metric] = Estimate.of_mean(scores, units, np.zeros_like(units))
        if concept < _MOST_EXAMPLES:
            wanted = space.values[concept][codes[partners[0], concept]]
            for role, row in (("original", queries[0]), ("nearest", nearest["edited"][0])):
                right = bool((codes[row] == codes[partners[0]]).all())
                examples.append((name, wanted, role, right, int(row_numbers[row])))

    overall = {
        ("", metric): mean_of(
            [estimate for (_, own), estimate in estimates.items() if own == metric]
        )
        for metric in ("edited", "unedited")
        if estimates
    }
    records = [(*key, *estimate.row((0, 1))) for key, estimate in (overall | estimates).items()]
    return Results(
        {
            "editing": pd.DataFrame(records, columns=["concept", "metric", "value", "low", "high"]),
            "edit_examples": pd.DataFrame(
                examples, columns=["concept", "label", "role", "as_intended", "row"]
            ),
        }
    )


def _partners(
    codes: Integers, units: Integers, concept: int, rng: np.random.Generator
) -> tuple[Integers, Integers]:
    """Random rows, each with a row of another group that differs from it in this concept alone."""
    rest = distinct_combinations(np.delete(codes, concept, axis=1))[1]
    found = []
    for query in rng.permutation(len(codes))[:_MOST_QUERIES]:
        fits = (rest == rest[query]) & (codes[:, concept] != codes[query, concept])
        if len(options := np.flatnonzero(fits & (units != units[query]))):
            found.append((query, rng.choice(options)))
    queries, partners = np.array(found, dtype=np.intp).reshape(-1, 2).T
    return queries, partners


def _nearest(queries: Floats, points: Floats, barred: Mask) -> Integers:
    distances = np.einsum("ij,ij->i", points, points) - 2 * queries @ points.T
    return np.asarray(np.where(barred, np.inf, distances).argmin(axis=1))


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
        rows = sampled_rows(evidence, cell_of, MOST_SAMPLED, seed)
        sample = scored = distinct = screening.evidence.subset(rows)
        tasks, inflation = _tasks_from_folds(sample, pair, seed)
        halves = [fold for fold in two_halves(sample.canonical, seed) if fold.train.sum() > 3]
        whole = [_task(sample, fold) for fold in halves[:1]]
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
        whole = [Task(task.trained, validation, task.test & ordinary)]
    else:
        return note("The repair is left out, as the split's rows do not have every label")

    parts.append(
        benchmark_tables(
            scored, pair, tasks, inflation, seed, space.targets(targets), text_embeddings
        )
    )
    parts.append(measure_held_out_values(distinct.balanced, space.targets(targets), seed))
    for task in whole:
        trained, rows = task.trained, _known_rows(sample, task, seed)
        compact, tuning = trained.balanced.compact, validation_of(sample, trained, task.validation)
        readout = fit_readout(compact, seed, tuning, partial(tune, compact, seed, tuning, ()))
        readout, points = (
            in_own_units(trained, from_compact(trained, readout)),
            sample.reader.raw(rows),
        )
        codes, given_rows = (
            recoded(sample, trained, rows),
            np.searchsorted(places, sample.places[rows]),
        )
        units = np.unique_inverse(sample.canonical.units[rows])[1]
        groups = None if sample.groups is None else units
        parts.append(measure_editing(trained, readout, points, codes, groups, given_rows, seed))
        parts.append(
            measure_erasure(trained.balanced, trained.to_balanced(points), codes, groups, seed)
        )
    if not whole:
        parts.append(note("Editing and erasure are left out, as there are too few rows"))
    return combine([*parts, rows_used("benchmark", sample.count)])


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
