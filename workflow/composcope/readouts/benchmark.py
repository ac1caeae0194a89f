"""The field's standard tables: each method's accuracy on seen and unseen pairs of values."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from composcope.arrays import Floats, Integers, Mask
from composcope.concepts.design import concept_slices
from composcope.concepts.groups import halves
from composcope.concepts.pairs import PairTable
from composcope.concepts.roles import TEST, TRAIN, VALIDATION
from composcope.evaluation.rows import Rows
from composcope.evaluation.sample import Sample
from composcope.evaluation.transfer import pair_folds
from composcope.evaluation.uncertainty import Estimate, training_factor
from composcope.parallel import in_parallel
from composcope.probes.probe import Probe
from composcope.probes.text import text_probe
from composcope.readouts import baselines
from composcope.readouts.calibration import Calibrator
from composcope.readouts.curves import Outcome, group_figures
from composcope.readouts.editing import measure_editing
from composcope.readouts.gates import Contest
from composcope.results import Results, combine

MOST_TASKS = 18
MOST_CELLS = 500_000
MOST_ROWS_FOR_FOLDS = 4_000
MOST_ROWS_WITH_SPLIT = 100_000
_MOST_PAIRS_WITH_SPLIT = 3
_RESAMPLES = 100
_ESTIMATE = ["value", "low", "high"]

Figures = dict[tuple[str, ...], list[Floats]]
"""For each row of a table, each task's resampled values."""


@dataclass(frozen=True)
class Task:
    """Two concepts to read, and the rows to train, calibrate and test on."""

    pair: tuple[int, int]
    trained: Integers
    tested: Integers
    validation: Integers | None = None


def measure_benchmark(
    sample: Sample, seed: int, text_embeddings: Mapping[str, Any] | None = None
) -> Results:
    pairs = [*combinations(range(len(sample.space.names)), 2)]
    if (cells := math.prod(sorted(sample.space.sizes)[-2:])) > MOST_CELLS:
        warning = (
            f"The benchmark of readouts is left out: {cells:,} pairs of values would compete, and "
            f"its limit is {MOST_CELLS:,}. Keep fewer values, or turn `repair` off."
        )
        return Results({}, [warning])
    if sample.split is None:
        rows = Rows.drawn(sample, MOST_ROWS_FOR_FOLDS, pairs, seed)
        tasks, sides, spread = _from_folds(sample, rows, pairs, seed)
    else:
        rows = Rows.drawn(sample, MOST_ROWS_WITH_SPLIT, pairs, seed)
        split = sample.split[rows.numbers]
        tasks, sides, spread = _from_split(rows, pairs, split), (split == TRAIN, split == TEST), 1.0
    editing = measure_editing(sample, rows, *sides, seed)
    if not tasks:
        return editing

    # A Bayesian bootstrap over units. The first row of weights gives the figure itself.
    weights = np.random.default_rng([seed, 11]).exponential(size=(1 + _RESAMPLES, rows.unit_count))
    weights[0] = 1
    text = text_probe(text_embeddings, sample.space, sample.dimension) if text_embeddings else None
    figures: Figures = defaultdict(list)
    by_concept: Figures = defaultdict(list)

    def run(task: Task) -> list[tuple[Figures, tuple[str, ...], Floats]]:
        trial, own = _Trial(sample, rows, task), weights[:, rows.units[task.tested]]
        found: list[tuple[Figures, tuple[str, ...], Floats]] = []
        for method, world, contest in trial.contests(seed, text):
            if world != "closed":
                for side, concept in enumerate(task.pair):
                    predicted, truth = (
                        np.divmod(each, trial.sizes[1])[side]
                        for each in (contest.winner, trial.truth)
                    )
                    alone = group_figures(predicted == truth, trial.truth, own, trial.counts)
                    name = sample.space.names[concept]
                    found += [
                        (by_concept, (method, name, metric), values)
                        for metric, values in alone.items()
                    ]
            outcome = Outcome(contest, trial.truth, trial.seen.ravel()[trial.truth])
            together = outcome.figures(own, trial.counts)
            for each in ("closed", "open") if world == "both" else (world,):
                found += [
                    (figures, (method, each, metric), values) for metric, values in together.items()
                ]
        return found

    size = max(rows.bytes_for(task.pair) for task in tasks)
    for found in in_parallel(run, tasks, "Benchmark", size):
        for target, key, values in found:
            target[key].append(values)

    def table(found: Figures, keys: list[str], least: int = 0) -> pd.DataFrame:
        tested = np.unique(np.concatenate([task.tested for task in tasks]))
        freedom = len(np.unique(rows.units[tested])) - 1
        records = []
        for key, each in found.items():
            # Resampling shows no spread where every image is right, or every one is wrong.
            estimate = replace(_estimate(each, spread, freedom), resolution=3 / len(tested))
            records.append((*key, *estimate.row((least, 1))))
        return pd.DataFrame(records, columns=[*keys, *_ESTIMATE])

    gains = {
        (method, metric): [*np.subtract(figures["composcope", "open", metric], values)]
        for (method, world, metric), values in figures.items()
        if method != "composcope"
        and world == "open"
        and metric in ("harmonic_mean", "worst_group", "seen", "unseen")
    }
    names = sample.space.names
    described = [
        (*(names[each] for each in task.pair), len(task.trained), len(task.tested))
        for task in tasks
    ]
    tables = {
        "benchmark": table(figures, ["method", "world", "metric"]),
        "benchmark_by_concept": table(by_concept, ["method", "concept", "metric"]),
        "benchmark_gains": table(dict(gains.items()), ["over", "metric"], -1),
        "benchmark_tasks": pd.DataFrame(
            described, columns=["concept", "other", "trained", "tested"]
        ),
    }
    return combine([Results(tables), editing])


def _estimate(of_tasks: list[Floats], spread: float, freedom: int) -> Estimate:
    """The mean over the tasks that have this figure."""
    known = [values for values in of_tasks if not np.isnan(values[0])]
    if not known:
        return Estimate(np.nan, np.zeros(0), 0)
    value, *resampled = np.mean(known, axis=0)
    scale = spread * np.sqrt((freedom + 2) / max(freedom, 1) / _RESAMPLES)
    return Estimate(float(value), (np.array(resampled) - np.mean(resampled)) * scale, freedom)


def _from_folds(
    sample: Sample, rows: Rows, pairs: list[tuple[int, int]], seed: int
) -> tuple[list[Task], tuple[Mask, Mask], float]:
    """Each task trains on one half of the groups or images, without a pair fold, and tests all
    cells on the other half. Where there are many, the pairs take turns with their folds."""
    combination_of = np.unique(sample.combination_of[rows.numbers], return_inverse=True)[1]
    codes = np.column_stack([rows.codes, combination_of])
    half_of = halves(rows.units, codes, np.random.default_rng([seed, 12]))
    if len(pairs) > MOST_TASKS:
        pairs = sorted(pairs, key=lambda pair: -rows.table(pair).association())[:MOST_TASKS]
    found, leverages = [], []
    for place, pair in enumerate(pairs):
        table = rows.table(pair)
        # Without repeats, halves would halve the table itself. Then only unseen cells are tested.
        repeats = len(table.cell_of) >= 2 * len(table.cells)
        folds = [
            *pair_folds(
                rows, table, half_of if repeats or rows.grouped else None, always_halve=repeats
            )
        ]
        if repeats:
            # One half for each fold, in turn.
            folds = [each for each in folds if each.half == (each.index + place) % 2] or folds
        for turn, fold in enumerate(folds):
            tested = np.setdiff1d(np.flatnonzero(fold.test_side), fold.trained)
            found.append(((turn + place) % len(folds), Task(pair, fold.trained, tested)))
            leverages.append(fold.leverage)
    tasks = [task for _, task in sorted(found, key=lambda each: each[0])[:MOST_TASKS]]
    return tasks, (half_of == 0, half_of == 1), training_factor(leverages or [1])


def _from_split(rows: Rows, pairs: list[tuple[int, int]], split: Integers) -> list[Task]:
    """The pairs of concepts with unseen cells among the test rows; or else the most correlated."""
    trained, validation, tested = (
        np.flatnonzero(split == each) for each in (TRAIN, VALIDATION, TEST)
    )
    unseen = {}
    for pair in pairs:
        cell_of = rows.table(pair).cell_of
        unseen[pair] = np.isin(cell_of[tested], cell_of[trained], invert=True).mean()
    chosen = sorted((pair for pair in pairs if unseen[pair]), key=lambda pair: -unseen[pair])
    chosen = chosen or [
        max(
            pairs,
            key=lambda pair: PairTable.of(rows.codes[trained], rows.sizes, pair).association(),
        )
    ]
    return [Task(pair, trained, tested, validation) for pair in chosen[:_MOST_PAIRS_WITH_SPLIT]]


class _Trial:
    """Every method on one task. In the closed world only the test rows' own unseen cells
    compete."""

    def __init__(self, sample: Sample, rows: Rows, task: Task) -> None:
        self._sample, self._rows, self._task = sample, rows, task
        self.sizes = (rows.sizes[task.pair[0]], rows.sizes[task.pair[1]])
        self._codes = rows.codes[:, task.pair].astype(np.int64)
        cells: Integers = self._codes[:, 0] * self.sizes[1] + self._codes[:, 1]
        count = math.prod(self.sizes)
        self.truth, self.counts = (
            cells[task.tested],
            np.bincount(cells[task.trained], minlength=count),
        )
        self.seen = (self.counts > 0).reshape(self.sizes)
        tested = (np.bincount(self.truth, minlength=count) > 0).reshape(self.sizes)
        self._unseen = {"closed": tested & ~self.seen, "open": ~self.seen}
        if np.array_equal(self._unseen["closed"], self._unseen["open"]):
            self._unseen = {"both": ~self.seen}

    def contests(self, seed: int, text: Probe | None) -> Iterator[tuple[str, str, Contest]]:
        rows, task = self._rows, self._task
        points, codes = rows.reduced[task.tested], self._codes[task.trained]
        calibrator = Calibrator(rows, task.trained, task.pair, seed, task.validation)
        yield from self._of_heads("logistic", calibrator.heads.logistic.logits(points))
        yield from self._of_heads("additive", calibrator.heads.additive.logits(points))

        units = [self._units(each) for each in (task.trained, task.tested)]
        for method, scorer, queries in (
            ("ideal_words", baselines.ideal_words(units[0], codes, self.sizes), units[1]),
            ("geodesic", baselines.geodesic(units[0], codes, self.sizes), units[1]),
            (
                "crm",
                baselines.crm(
                    rows.reduced[task.trained], codes, self.sizes, self._sample.dimension
                ),
                points,
            ),
        ):
            for world, unseen in self._unseen.items():
                yield method, world, scorer.contest(queries, self.seen, unseen)
        if text is not None:
            heads = concept_slices(rows.sizes)
            yield from self._of_heads(
                "text", units[1] @ np.vstack([text.weights[heads[each]] for each in task.pair]).T
            )

        for world, unseen in self._unseen.items():
            readout = calibrator.readout(unseen if world == "closed" else None)
            yield "composcope", world, readout.contest(points, self.seen, unseen)

    def _of_heads(self, method: str, logits: Floats) -> Iterator[tuple[str, str, Contest]]:
        first, second = np.split(logits, [self.sizes[0]], axis=1)
        for world, unseen in self._unseen.items():
            yield method, world, Contest.of_heads(first, second, self.seen, unseen)

    def _units(self, numbers: Integers) -> Floats:
        points = self._rows.points[numbers] + self._sample.mean
        return np.asarray(
            points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300)
        )
