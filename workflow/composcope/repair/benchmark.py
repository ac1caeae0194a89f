"""The field's standard tables: each method's accuracy on seen and unseen pairs of values."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from composcope.core.arrays import Floats, Integers, Mask, in_parallel
from composcope.core.design import one_hot
from composcope.core.probe import pair_prompts, text_probe
from composcope.core.results import Results
from composcope.core.sample import Sample
from composcope.core.space import BLANK
from composcope.core.uncertainty import Estimate
from composcope.repair import baselines
from composcope.repair.fitting import Fitter
from composcope.repair.gates import TopCells

# Seen and unseen accuracy, the curve between them, and the worst group.
#
# Every figure takes (B, N) weights of the test rows and gives B values, so that one call serves all
# the resamples of an interval.

# The field's own protocol: 20 biases, each just below a margin.
_SWEEP_POINTS = 20
_SWEEP_GAP = 1e-4


@dataclass(frozen=True)
class Outcome:
    """A method's top cells on test rows, with the true cells and whether training showed them."""

    top_cells: TopCells
    truth: Integers
    of_seen: Mask

    @property
    def could_be_right(self) -> Mask:
        """Whether the true cell wins its own side, so that some bias makes the row right."""
        top_cells = self.top_cells
        best = np.where(self.of_seen, top_cells.seen_cell, top_cells.unseen_cell)
        return np.asarray(best == self.truth)

    def accuracies(self, weights: Floats, biases: Floats) -> tuple[Floats, Floats]:
        """(B, biases) seen and unseen accuracy, with each rising bias added to the unseen cells."""
        first_lost = np.searchsorted(biases, self.top_cells.margin, side="right")
        steps = one_hot(first_lost[:, None], [len(biases) + 1])
        results = []
        for side in (self.of_seen, ~self.of_seen):
            right = weights * (side & self.could_be_right)
            lost = np.cumsum(right @ steps, axis=1)[:, :-1]
            totals = (weights @ side)[:, None]
            kept = right.sum(axis=1, keepdims=True) - lost if side is self.of_seen else lost
            results.append(kept / np.where(totals > 0, totals, np.nan))
        return results[0], results[1]

    def published_biases(self) -> Floats:
        """The sweep of published tables: about 20 biases, each just short of turning an unseen
        row."""
        turning = np.sort(self.top_cells.margin[~self.of_seen & self.could_be_right]) - _SWEEP_GAP
        return np.append(turning[:: max(len(turning) // _SWEEP_POINTS, 1)], np.inf)

    def exact_area(self, weights: Floats) -> Floats:
        """The area under seen over unseen accuracy as the bias takes every value.

        It is the chance that a seen and an unseen row are both right under some one bias.
        """
        margins = np.unique(self.top_cells.margin[self.could_be_right])
        seen, unseen = self.accuracies(weights, np.r_[margins, np.inf])
        return np.asarray(np.trapezoid(seen, unseen, axis=1))

    def figures(self, weights: Floats, training_counts: Integers) -> dict[str, Floats]:
        """`training_counts` has each cell's number of training images."""
        seen, unseen = (accuracy[:, 0] for accuracy in self.accuracies(weights, np.zeros(1)))
        swept_seen, swept_unseen = self.accuracies(weights, self.published_biases())
        both = np.where(np.isnan(seen + unseen), np.nan, 1)
        return {
            "seen": seen,
            "unseen": unseen,
            "harmonic_mean": _harmonic(seen, unseen),
            "best_seen": both * swept_seen.max(axis=1),
            "best_unseen": both * swept_unseen.max(axis=1),
            "best_harmonic_mean": _harmonic(swept_seen, swept_unseen).max(axis=1),
            "auc": both * np.trapezoid(swept_seen, swept_unseen, axis=1),
            "auc_exact": both * self.exact_area(weights),
            **group_figures(
                self.top_cells.winner == self.truth, self.truth, weights, training_counts
            ),
        }


def group_figures(
    right: Mask, cell_of: Integers, weights: Floats, training_counts: Integers
) -> dict[str, Floats]:
    """The lowest accuracy over the cells, their mean, and their mean by training share."""
    cells, index = np.unique(cell_of, return_inverse=True)
    members = one_hot(index[:, None], [len(cells)])
    each = ((weights * right) @ members) / (weights @ members)
    shares = training_counts[cells]
    return {
        "worst_group": each.min(axis=1),
        "mean_group": each.mean(axis=1),
        "mean_weighted": each @ shares / (shares.sum() or np.nan),
    }


def _harmonic(first: Floats, second: Floats) -> Floats:
    return np.asarray(2 * first * second / np.maximum(first + second, 1e-300))


# They give a standard error, not a quantile, so a hundred do.
_RESAMPLES = 100
_COMPARED = ("harmonic_mean", "worst_group", "seen", "unseen")

Figures = dict[tuple[str, ...], list[Floats]]
"""For each row of a table, each task's resampled values."""


@dataclass(frozen=True)
class Task:
    fitter: Fitter
    test: Mask


def benchmark_tables(
    sample: Sample,
    pair: tuple[int, int],
    tasks: list[Task],
    inflation: float,
    seed: int,
    text_embeddings: Mapping[Any, Any] | None,
) -> Results:
    """Each figure is the mean over the tasks. Its interval is widened by the `inflation`."""
    trials = [trial for task in tasks if len((trial := _Trial(sample, pair, task)).rows)]
    if not trials:
        return Results()
    # A Bayesian bootstrap over units. The first row of weights gives the figure itself.
    canonical = sample.canonical
    units = np.argsort(canonical.order) if canonical.groups is None else canonical.groups
    tested = np.unique(np.concatenate([trial.rows for trial in trials]))
    tested_units = np.unique(units[tested])
    weights = np.random.default_rng([seed, 11]).exponential(
        size=(1 + _RESAMPLES, len(tested_units))
    )
    weights[0] = 1

    def run(trial: _Trial) -> None:
        trial.run(weights[:, np.searchsorted(tested_units, units[trial.rows])], text_embeddings)

    size = 16 * sample.count * (sample.dimension + 2 * sum(sample.space.sizes))
    [*in_parallel(run, trials, "Benchmark", size)]

    def table(found: Figures, keys: list[str], least: int = 0) -> pd.DataFrame:
        records, freedom = [], len(tested_units) - 1
        for key, of_tasks in found.items():
            estimate = Estimate.of_resamples(of_tasks, freedom, 1 / len(tested))
            records.append((*key, *estimate.widened(inflation).row((least, 1))))
        return pd.DataFrame(records, columns=[*keys, "value", "low", "high"])

    figures, by_concept = (
        {key: [found[key] for found in parts] for key in parts[0]}
        for parts in ([trial.figures for trial in trials], [trial.by_concept for trial in trials])
    )
    gains: Figures = {
        (method, metric): [*np.subtract(figures["composcope", "open", metric], values)]
        for (method, world, metric), values in figures.items()
        if method != "composcope" and world == "open" and metric in _COMPARED
    }
    described = [(trial.fitter.sample.count, len(trial.rows)) for trial in trials]
    of_pair = {
        "benchmark": table(figures, ["method", "world", "metric"]),
        "benchmark_gains": table(gains, ["over", "metric"], -1),
        "benchmark_tasks": pd.DataFrame(described, columns=["trained", "tested"]),
        "benchmark_cells": pd.concat([part for trial in trials for part in trial.cells]),
    }
    of_pair["benchmark_cells"] = of_pair["benchmark_cells"].reset_index(drop=True)
    concept, other = (sample.space.names[index] for index in pair)
    tables = Results(of_pair).labelled(concept=concept, other=other).tables
    return Results(
        tables | {"benchmark_by_concept": table(by_concept, ["method", "concept", "metric"])}
    )


class _Trial:
    """Every method on one task, on the test `rows` whose two values were trained on. In the closed
    world only those rows' own unseen cells compete."""

    def __init__(self, sample: Sample, pair: tuple[int, int], task: Task) -> None:
        self._sample, self._pair, self.fitter = sample, pair, task.fitter
        rows = np.flatnonzero(task.test)
        codes = self.fitter.codes(rows)[:, pair]
        known = (codes != BLANK).all(axis=1)
        self.rows, self._codes = rows[known], codes[known]
        self.figures: dict[tuple[str, ...], Floats] = {}
        self.by_concept: dict[tuple[str, ...], Floats] = {}
        self.cells: list[pd.DataFrame] = []

    def run(self, weights: Floats, text_embeddings: Mapping[Any, Any] | None) -> None:
        counts = self.fitter.tuned(self._pair).final.counts
        seen, truth = counts > 0, self._codes @ [counts.shape[1], 1]
        tested = (np.bincount(truth, minlength=seen.size) > 0).reshape(seen.shape)
        for method, top_cells_of, marginal_codes in self._methods(text_embeddings):
            opened = top_cells_of(seen, ~seen)
            closed = opened if (seen | tested).all() else top_cells_of(seen, tested & ~seen)
            for world, top_cells in (("closed", closed), ("open", opened)):
                outcome = Outcome(top_cells, truth, seen.ravel()[truth])
                for metric, values in outcome.figures(weights, counts.ravel()).items():
                    self.figures[method, world, metric] = values
            predicted = np.column_stack(np.divmod(opened.winner, counts.shape[1]))
            right = (predicted if marginal_codes is None else marginal_codes) == self._codes
            for concept, column in zip(self._pair, right.T, strict=True):
                for metric, values in group_figures(column, truth, weights, counts.ravel()).items():
                    self.by_concept[method, self._sample.space.names[concept], metric] = values
            if method in ("logistic", "composcope"):
                self.cells.append(self._unseen_cells(method, opened.winner == truth, seen))
        self.fitter.forget()

    def _unseen_cells(self, method: str, right: Mask, seen: Mask) -> pd.DataFrame:
        unseen, values = ~seen[tuple(self._codes.T)], self.fitter.sample.space.values
        cells, cell_of = np.unique(self._codes[unseen], axis=0, return_inverse=True)
        first, second = (
            np.take(values[i], column) for i, column in zip(self._pair, cells.T, strict=True)
        )
        counts = {
            "n": np.bincount(cell_of),
            "right": np.bincount(cell_of, right[unseen]).astype(int),
        }
        return pd.DataFrame(
            {"concept_value": first, "other_value": second, "method": method, **counts}
        )

    def _methods(
        self, text_embeddings: Mapping[Any, Any] | None
    ) -> Iterator[tuple[str, Callable[[Mask, Mask], TopCells], Integers | None]]:
        """Each one's top cells, and its answers for each concept alone if it has its own."""
        trained, tuned, pair = self.fitter.sample, self.fitter.tuned(self._pair), self._pair
        points, raw = self.fitter.compact(self.rows), self._sample.reader.raw(self.rows)
        yield "logistic", partial(tuned.logistic().top_cells, points), None
        yield "additive", partial(tuned.final.additive().top_cells, points), None
        units = _unit_rows(trained.reader.raw(np.arange(trained.count)))
        queries = _unit_rows(self.fitter.balanced(self.rows))
        for name, fit in (("ideal_words", baselines.ideal_words), ("geodesic", baselines.geodesic)):
            scorer = fit(units, trained.codes[:, pair], tuned.final.sizes)
            yield name, partial(scorer.top_cells, queries), None
        yield "crm", partial(tuned.crm().top_cells, points), tuned.crm().marginal_codes(points)
        if text_embeddings:
            # Prompts share the encoder's own units.
            queries = _unit_rows(raw)
            if (prompts := pair_prompts(text_embeddings, trained.space, pair)) is not None:
                yield "text", partial(baselines.top_cells_by_prompts, queries, prompts), None
            else:
                heads = text_probe(text_embeddings, trained.space, raw.shape[1]).heads
                first, second = (queries @ heads[concept].T for concept in pair)
                yield "text", partial(TopCells.of_heads, first, second), None
        yield "composcope", partial(self.fitter.readout.top_cells, raw, pair), None


def _unit_rows(points: Floats) -> Floats:
    return np.asarray(points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300))
