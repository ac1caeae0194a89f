"""The benchmark of readouts: every method on the same tasks, with intervals by a bootstrap."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from composcope.core.arrays import Floats, Integers, Mask, in_parallel
from composcope.core.design import Pair, cell_counts
from composcope.core.labels import LabelTable
from composcope.core.probe import Probe, pair_prompts, text_probe
from composcope.core.results import Results
from composcope.core.sample import Sample
from composcope.core.space import BLANK
from composcope.core.uncertainty import Estimate
from composcope.repair import baselines
from composcope.repair.fitting import fit_readout
from composcope.repair.linking import Link
from composcope.repair.methods import Training
from composcope.repair.priors import chosen_priors, with_priors
from composcope.repair.readout import CellScores, Joint, Readout
from composcope.repair.sweep import Outcome, TopCells, group_figures, side_figures
from composcope.repair.trained import TrainedRows, recoded
from composcope.repair.tuning import Tuner, TuningData, Validation

# They give a standard error, not a quantile, so a hundred do.
_RESAMPLES = 100
_COMPARED = ("harmonic_mean", "worst_group", "seen", "unseen", "mean_weighted")

Key = tuple[str, ...]
"""The columns that name a row of a table. The last is the metric."""


@dataclass(frozen=True)
class Task:
    """Rows to fit to, perhaps rows to tune on, and a mask of the sample's rows to `test`."""

    trained: TrainedRows
    validation: Validation | None
    test: Mask

    def tuning_data(self, targets: Sequence[int], seed: int) -> TuningData:
        sample = self.trained.screened.compact
        return TuningData(sample, np.ones(sample.count, dtype=bool), self.validation, targets, seed)


@dataclass(frozen=True)
class _Tested:
    """A task's test `rows` whose two values were trained on, with their `codes` among those."""

    task: Task
    rows: Integers
    codes: Integers
    training_counts: Integers

    @classmethod
    def of(cls, task: Task, sample: Sample, pair: Pair) -> "_Tested":
        trained = task.trained.screened
        rows = np.flatnonzero(task.test)
        codes = recoded(sample.codes[rows], sample.space, trained.space)[:, pair]
        known = (codes != BLANK).all(axis=1)
        counts = cell_counts(trained.codes, trained.space.sizes, pair)
        return cls(task, rows[known], codes[known], counts)

    @property
    def cell_of(self) -> Integers:
        return np.asarray(np.ravel_multi_index(tuple(self.codes.T), self.training_counts.shape))

    @property
    def of_seen(self) -> Mask:
        return self.training_counts.ravel()[self.cell_of] > 0


@dataclass(frozen=True)
class _Method:
    """A fitted method, and the test rows as it reads them.

    One with a `marginal` reads a single concept by summing probabilities over the other.
    """

    name: str
    cell_scores: CellScores
    points: Floats
    marginal: Joint | None = None


@dataclass(frozen=True)
class _Figures:
    """One task's figures, each followed by its resamples; and its counts in unseen cells."""

    of_pair: dict[Key, Floats] = field(default_factory=dict)
    by_concept: dict[Key, Floats] = field(default_factory=dict)
    cells: list[pd.DataFrame] = field(default_factory=list)


@dataclass(frozen=True)
class Benchmark:
    """Of one `pair` of a sample's concepts. The sample is in the user's units."""

    sample: Sample
    pair: Pair
    targets: Sequence[int]
    priors: str
    seed: int
    text_embeddings: Mapping[Any, Any] | None

    def tables(self, tasks: Sequence[Task], units: Integers, inflation: float) -> Results:
        """Return each figure's mean over the tasks.

        Intervals come from resampling the rows' `units`, and are widened by the `inflation`.
        """
        trials = [_Tested.of(task, self.sample, self.pair) for task in tasks]
        trials = [trial for trial in trials if len(trial.rows)]
        if not trials:
            return Results()
        tested_rows = np.unique(np.concatenate([trial.rows for trial in trials]))
        tested_units = np.unique(units[tested_rows])
        # A Bayesian bootstrap. The first row of weights gives the figure itself.
        rng = np.random.default_rng([self.seed, 11])
        unit_weights = rng.exponential(size=(1 + _RESAMPLES, len(tested_units)))
        unit_weights[0] = 1

        def run(trial: _Tested) -> _Figures:
            weights = unit_weights[:, np.searchsorted(tested_units, units[trial.rows])]
            return self._figures(trial, weights)

        width = self.sample.dimension + 2 * sum(self.sample.space.sizes)
        found = list(in_parallel(run, trials, "Benchmark", 16 * self.sample.count * width))
        cell_sizes = np.unique(
            self.sample.codes[tested_rows][:, self.pair], axis=0, return_counts=True
        )[1]
        summary = _Summary(_rows_behind(trials, cell_sizes), len(tested_units) - 1, inflation)

        of_pair = _by_key([figures.of_pair for figures in found])
        by_concept = _by_key([figures.by_concept for figures in found])
        sizes = [(trial.task.trained.screened.count, len(trial.rows)) for trial in trials]
        cells = [table for figures in found for table in figures.cells]
        tables = {
            "benchmark": summary.table(of_pair, ["method", "world", "metric"]),
            "benchmark_gains": summary.table(_gains(of_pair), ["over", "metric"], least=-1),
            "benchmark_tasks": pd.DataFrame(sizes, columns=["trained", "tested"]),
            "benchmark_cells": pd.concat(cells, ignore_index=True),
        }
        concept, other = (self.sample.space.names[index] for index in self.pair)
        tables = Results(tables).labelled(concept=concept, other=other).tables
        tables["benchmark_by_concept"] = summary.table(by_concept, ["method", "concept", "metric"])
        return Results(tables)

    def _figures(self, trial: _Tested, weights: Floats) -> _Figures:
        """Score every method. In the closed world only the test rows' own unseen cells compete."""
        counts = trial.training_counts.ravel()
        seen = counts > 0
        tested = np.bincount(trial.cell_of, minlength=len(counts)) > 0
        figures = _Figures()
        for method in self._methods(trial):
            closed_world, open_world = TopCells.of(
                method.cell_scores, method.points, seen, [tested & ~seen, ~seen]
            )
            for world, top_cells in (("closed", closed_world), ("open", open_world)):
                outcome = Outcome(top_cells, trial.cell_of, trial.of_seen)
                for metric, values in outcome.figures(weights, counts).items():
                    figures.of_pair[method.name, world, metric] = values
            self._add_single_concepts(figures, trial, method, open_world.winner, weights)
            if method.name in ("logistic", "composcope"):
                right = open_world.winner == trial.cell_of
                figures.cells.append(self._unseen_cells(trial, method.name, right))
        return figures

    def _add_single_concepts(
        self, figures: _Figures, trial: _Tested, method: _Method, winner: Integers, weights: Floats
    ) -> None:
        """Add the figures that ask only for one concept to be right."""
        if method.marginal is None:
            predicted = np.divmod(winner, trial.training_counts.shape[1])
        else:
            first, second = method.marginal.probabilities(method.points)
            predicted = first.argmax(axis=1), second.argmax(axis=1)
        targets = [concept for concept in self.pair if concept in self.targets]
        for concept, answers, truth in zip(self.pair, predicted, trial.codes.T, strict=True):
            right = answers == truth
            found = group_figures(right, trial.cell_of, weights, trial.training_counts.ravel())
            for metric, values in found.items():
                figures.by_concept[method.name, self.sample.space.names[concept], metric] = values
            if targets == [concept]:
                found |= side_figures(right, trial.of_seen, weights)
                for metric in _COMPARED:
                    figures.of_pair[method.name, "open", f"target_{metric}"] = found[metric]

    def _unseen_cells(self, trial: _Tested, method: str, right: Mask) -> pd.DataFrame:
        unseen = ~trial.of_seen
        cells, cell_of = np.unique(trial.codes[unseen], axis=0, return_inverse=True)
        values = trial.task.trained.space.values
        return pd.DataFrame(
            {
                "concept_value": np.take(values[self.pair[0]], cells[:, 0]),
                "other_value": np.take(values[self.pair[1]], cells[:, 1]),
                "method": method,
                "n": np.bincount(cell_of),
                "right": np.bincount(cell_of, right[unseen]).astype(int),
            }
        )

    def _methods(self, trial: _Tested) -> Iterator[_Method]:
        """Fit one method after another to the task's training rows."""
        trained = trial.task.trained
        screened = trained.screened
        raw = self.sample.reader.raw(trial.rows)
        points = trained.transform(raw)
        data = trial.task.tuning_data(self.targets, self.seed)
        link = Link(data.sample, self.pair, pairs=(self.pair,))
        tuner = Tuner(data, link)

        yield _Method(
            "logistic", tuner.with_best_penalty(Training.logistic).final_fit.scores, points
        )
        reweighted = tuner.with_best_penalty(Training.reweighted).final_fit
        yield _Method("reweighted", reweighted.scores, points)
        yield _Method("additive", tuner.additive.final_fit.scores, points)

        on_sphere = _unit_rows(screened.reader.raw(np.arange(screened.count)))
        queries = _unit_rows(screened.scales.transform(raw))
        codes = screened.codes[:, self.pair]
        yield _Method("ideal_words", baselines.ideal_words(on_sphere, codes, link.sizes), queries)
        yield _Method("geodesic", baselines.geodesic(on_sphere, codes, link.sizes), queries)

        crm = tuner.crm.final_fit
        yield _Method("crm", crm.scores, points, marginal=crm)
        if self.text_embeddings:
            # Prompts share the encoder's own units.
            yield _Method("text", self._zero_shot(self.text_embeddings, trained), _unit_rows(raw))

        readout = fit_readout(data, needed=self.pair, tuners={link: tuner})
        readout = self._with_priors(readout, screened)
        yield _Method("composcope", readout.cell_scores(self.pair), points)

    def _with_priors(self, readout: Readout, trained: LabelTable) -> Readout:
        """Give a task's readout the priors of the model that `fit` would make of the sample.

        Without the user's split, the tasks hide cells on purpose, which distorts their shares. So
        those come from the counts of all labels.
        """
        labels = trained
        if self.sample.split is None:
            codes = recoded(self.sample.codes, self.sample.space, trained.space)
            labels = LabelTable(trained.space, codes)
        return with_priors(readout, labels, chosen_priors(labels, self.priors))

    def _zero_shot(self, embeddings: Mapping[Any, Any], trained: TrainedRows) -> CellScores:
        """Score a cell by its own prompt, or else by the sum of its two values' prompts."""
        prompts = pair_prompts(embeddings, trained.space, self.pair)
        if prompts is not None:
            columns = prompts.reshape(-1, self.sample.dimension).T
            return lambda points: points @ columns
        all_heads = text_probe(embeddings, trained.space, self.sample.dimension).heads
        heads = [all_heads[concept] for concept in self.pair]
        sizes = tuple(len(head) for head in heads)
        return baselines.sums_of(Probe(np.vstack(heads), np.zeros(sum(sizes)), sizes))


@dataclass(frozen=True)
class _Summary:
    """Turns resampled figures into a table. Each metric rests on its `rows_behind`."""

    rows_behind: Mapping[str, float]
    degrees_of_freedom: int
    inflation: float

    def table(
        self, figures: Mapping[Key, list[Floats]], keys: list[str], least: int = 0
    ) -> pd.DataFrame:
        records = []
        for key, of_tasks in figures.items():
            rows = self.rows_behind[key[-1].removeprefix("target_").removeprefix("best_")]
            estimate = Estimate.of_resamples(of_tasks, self.degrees_of_freedom, 1 / max(rows, 1))
            records.append((*key, *estimate.widened(self.inflation).row((least, 1))))
        return pd.DataFrame(records, columns=[*keys, "value", "low", "high"])


def _by_key(of_tasks: Sequence[Mapping[Key, Floats]]) -> dict[Key, list[Floats]]:
    result = defaultdict(list)
    for figures in of_tasks:
        for key, values in figures.items():
            result[key].append(values)
    return result


def _gains(figures: Mapping[Key, list[Floats]]) -> dict[Key, list[Floats]]:
    """Return our readout's figures minus each rival's, in the open world."""
    gains: dict[Key, list[Floats]] = {}
    for (method, world, metric), values in figures.items():
        is_compared = metric.removeprefix("target_") in _COMPARED
        if method != "composcope" and world == "open" and is_compared:
            ours = figures["composcope", world, metric]
            gains[method, metric] = list(np.subtract(ours, values))
    return gains


def _rows_behind(trials: Sequence[_Tested], cell_sizes: Integers) -> dict[str, float]:
    """Return how many test rows each metric rests on. That sets the least width of its interval."""
    seen = len({row for trial in trials for row in trial.rows[trial.of_seen]})
    unseen = len({row for trial in trials for row in trial.rows[~trial.of_seen]})
    return dict.fromkeys(("harmonic_mean", "auc", "auc_exact"), min(seen, unseen)) | {
        "seen": seen,
        "unseen": unseen,
        "worst_group": cell_sizes.min(),
        "mean_group": len(cell_sizes) ** 2 / (1 / cell_sizes).sum(),
        "mean_weighted": cell_sizes.sum(),
    }


def _unit_rows(points: Floats) -> Floats:
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    return np.asarray(points / np.maximum(lengths, 1e-300))
