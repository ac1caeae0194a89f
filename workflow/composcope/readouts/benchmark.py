"""The field's standard tables: each method's accuracy on seen and unseen pairs of values."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from composcope.arrays import Floats, Integers
from composcope.concepts.design import concept_slices
from composcope.concepts.pairs import PairTable
from composcope.concepts.roles import TEST, TRAIN, VALIDATION
from composcope.evaluation.folds import (
    Fold,
    cell_folds,
    group_folds,
    image_folds,
    leverage,
    sampled_rows,
    without_cells,
)
from composcope.evaluation.sample import Sample
from composcope.evaluation.training import raw_points
from composcope.evaluation.uncertainty import Estimate, training_inflation
from composcope.parallel import in_parallel
from composcope.probes.probe import Probe
from composcope.probes.text import text_probe
from composcope.readouts import baselines
from composcope.readouts.calibration import Calibrator
from composcope.readouts.curves import Outcome, group_figures
from composcope.readouts.editing import measure_editing
from composcope.readouts.gates import Contest
from composcope.results import Results, combine, note, rows_used

MOST_CELLS = 500_000
MOST_ROWS_FOR_FOLDS = 4_000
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
    sample: Sample, verdict: Results, seed: int, text_embeddings: Mapping[str, Any] | None = None
) -> Results:
    """For one pair of concepts: the one with the lowest pair transfer in the `verdict`."""
    if (cells := math.prod(sorted(sample.space.sizes)[-2:])) > MOST_CELLS:
        warning = (
            f"The benchmark of readouts is left out: {cells:,} pairs of values would compete, and "
            f"its limit is {MOST_CELLS:,}. Keep fewer values, or turn `repair` off."
        )
        return Results({}, [warning])
    text = text_probe(text_embeddings, sample.space, sample.dimension) if text_embeddings else None
    pair = _chosen_pair(sample, verdict)
    row_numbers: Integers = np.arange(sample.count)
    if sample.split is None:
        space, sample = sample.space, sample.canonical
        if text:
            orders = zip(text.heads, space.values, sample.space.values, strict=True)
            heads = [head[[*map(values.index, canonical)]] for head, values, canonical in orders]
            text = replace(text, weights=np.vstack(heads))
        cell_of = PairTable.of(sample.codes, space.sizes, pair).cell_of
        row_numbers = sampled_rows(sample, cell_of, MOST_ROWS_FOR_FOLDS, seed)
        sample = sample.subset(row_numbers)
        (tasks, spread), sides = _from_folds(sample, pair, seed), image_folds(sample, seed)[0]
    else:
        parts = (np.flatnonzero(sample.split == part) for part in (TRAIN, TEST, VALIDATION))
        tasks, spread = [Task(pair, *parts)], 1.0
        sides = Fold(sample.split == TRAIN, sample.split == TEST)
    editing = measure_editing(sample, sides, row_numbers, seed)
    if not tasks:
        reason = "no pair of values can be held out"
        return combine([editing, note(f"The benchmark of readouts is left out, as {reason}")])

    # A Bayesian bootstrap over units. The first row of weights gives the figure itself.
    shape = 1 + _RESAMPLES, sample.units.max() + 1
    weights = np.random.default_rng([seed, 11]).exponential(size=shape)
    weights[0] = 1
    figures: Figures = defaultdict(list)
    by_concept: Figures = defaultdict(list)

    def run(task: Task) -> list[tuple[Figures, tuple[str, ...], Floats]]:
        trial, own = _Trial(sample, task), weights[:, sample.units[task.tested]]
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

    size = 16 * sample.count * (sample.dimension + 2 * sum(sample.space.sizes))
    for found in in_parallel(run, tasks, "Benchmark", size):
        for target, key, values in found:
            target[key].append(values)

    def table(found: Figures, keys: list[str], least: int = 0) -> pd.DataFrame:
        tested = np.unique(np.concatenate([task.tested for task in tasks]))
        freedom = len(np.unique(sample.units[tested])) - 1
        records = []
        for key, each in found.items():
            # Resampling shows no spread where every image is right, or every one is wrong.
            estimate = replace(_estimate(each, spread, freedom), resolution=1 / len(tested))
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
    return combine([Results(tables), editing, rows_used("benchmark", sample.count)])


def _estimate(of_tasks: list[Floats], spread: float, freedom: int) -> Estimate:
    """The mean over the tasks that have this figure."""
    known = [values for values in of_tasks if not np.isnan(values[0])]
    if not known:
        return Estimate.unknown()
    value, *resampled = np.mean(known, axis=0)
    scale = spread * np.sqrt((freedom + 2) / max(freedom, 1) / _RESAMPLES)
    return Estimate(float(value), (np.array(resampled) - np.mean(resampled)) * scale, freedom)


def _chosen_pair(sample: Sample, verdict: Results) -> tuple[int, int]:
    """With the user's split, it must have unseen test cells, or else is the most correlated."""
    space, entries = sample.space, verdict.tables["pairs"].query("metric == 'pair_transfer'")
    transfer: dict[tuple[int, int], float] = defaultdict(lambda: np.inf)
    for concept, other, value in entries[["concept", "other", "value"]].to_numpy():
        first, second = sorted(map(space.concept_index, (concept, other)))
        transfer[first, second] = min(transfer[first, second], round(value, 6))
    pairs = [*combinations(range(len(space.names)), 2)]
    if sample.split is not None:
        trained, tested = (sample.codes[sample.split == part] for part in (TRAIN, TEST))

        def has_unseen_cells(pair: tuple[int, int]) -> bool:
            cells = [codes[:, pair] @ [space.sizes[pair[1]], 1] for codes in (tested, trained)]
            return not np.isin(*cells).all()

        pairs = [*filter(has_unseen_cells, pairs)] or [
            max(pairs, key=lambda pair: PairTable.of(trained, space.sizes, pair).association())
        ]
    return min(pairs, key=transfer.__getitem__)


def _from_folds(sample: Sample, pair: tuple[int, int], seed: int) -> tuple[list[Task], float]:
    """Each task trains without some cells and without some images of the others, and tests on
    both. Where cells have one image each, only the unseen ones are tested."""
    table = PairTable.of(sample.codes, sample.space.sizes, pair)
    repeats = sample.count >= 2 * len(table.cells)
    sides = image_folds(sample, seed) if repeats else group_folds(sample, table.cell_of, seed)
    tasks, leverages = [], []
    for turn, (cells, _) in enumerate(cell_folds(table, seed, every=False)):
        side = sides[turn % len(sides)]
        if (fold := without_cells(table, cells, side)).test.any():
            tested = ~fold.train & (side.test | (sample.groups is None))
            tasks.append(Task(pair, np.flatnonzero(fold.train), np.flatnonzero(tested)))
            leverages.append(leverage(table.cells, table.sizes, table.cell_of, fold))
    return tasks, training_inflation(float(np.mean(leverages or [1])))


class _Trial:
    """Every method on one task. In the closed world only the test rows' own unseen cells
    compete."""

    def __init__(self, sample: Sample, task: Task) -> None:
        self._sample, self._task = sample, task
        self.sizes = (sample.space.sizes[task.pair[0]], sample.space.sizes[task.pair[1]])
        self._codes = sample.codes[:, task.pair].astype(np.int64)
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
        sample, task = self._sample, self._task
        points, codes = raw_points(sample, task.tested), self._codes[task.trained]
        calibrator = Calibrator(sample, task.trained, task.pair, seed, task.validation)
        yield from self._of_heads("logistic", calibrator.heads.logistic.logits(points))
        yield from self._of_heads("additive", calibrator.heads.additive.logits(points))

        units = [self._units(each) for each in (task.trained, task.tested)]
        for method, scorer, queries in (
            ("ideal_words", baselines.ideal_words(units[0], codes, self.sizes), units[1]),
            ("geodesic", baselines.geodesic(units[0], codes, self.sizes), units[1]),
            (
                "crm",
                baselines.crm(
                    raw_points(sample, task.trained), codes, self.sizes, self._sample.dimension
                ),
                points,
            ),
        ):
            for world, unseen in self._unseen.items():
                yield method, world, scorer.contest(queries, self.seen, unseen)
        if text is not None:
            heads = concept_slices(sample.space.sizes)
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
        points = raw_points(self._sample, numbers)
        return np.asarray(
            points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300)
        )
