"""The field's standard tables: each method's accuracy on seen and unseen pairs of values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from composcope.core.arrays import Floats, Integers, Mask, in_parallel
from composcope.core.design import cell_counts, one_hot
from composcope.core.probe import Probe, pair_prompts, text_probe
from composcope.core.results import Results
from composcope.core.sample import Sample
from composcope.core.space import BLANK
from composcope.core.uncertainty import Estimate
from composcope.repair import baselines
from composcope.repair.baselines import CellScores
from composcope.repair.fitting import as_fitted, fit_readout, recoded, validation_of
from composcope.repair.linking import Link
from composcope.repair.readout import Joint, blocks_for
from composcope.repair.tuning import tune

# Seen and unseen accuracy, the curve between them, and the worst group.
#
# Every figure takes (B, N) weights of the test rows and gives B values, so that one call serves all
# the resamples of an interval.

# The field's own protocol: 20 biases, each just below a margin.
_SWEEP_POINTS = 20
_SWEEP_GAP = 1e-4


@dataclass(frozen=True)
class TopCells:
    """Each row's best seen cell and best unseen cell, with their scores."""

    seen_cell: Integers
    seen_score: Floats
    unseen_cell: Integers
    unseen_score: Floats

    @classmethod
    def of(
        cls, scores_of: CellScores, points: Floats, seen: Mask, unseen: Sequence[Mask]
    ) -> list["TopCells"]:
        """For each set of `unseen` cells that may compete. The masks are flat."""
        parts: list[list[tuple[Integers, Floats]]] = [[] for _ in (seen, *unseen)]
        barred = [np.where(allowed, 0, -np.inf) for allowed in (seen, *unseen)]
        for scores in map(scores_of, blocks_for(points, len(seen))):
            for part, bar in zip(parts, barred, strict=True):
                cells = (scores + bar).argmax(axis=1)
                part.append((cells, scores[np.arange(len(cells)), cells] + bar[cells]))
        of_seen, *others = ([*map(np.concatenate, zip(*part, strict=True))] for part in parts)
        return [cls(*of_seen, *other) for other in others]

    @property
    def margin(self) -> Floats:
        return self.seen_score - self.unseen_score

    @property
    def winner(self) -> Integers:
        return np.where(self.margin >= 0, self.seen_cell, self.unseen_cell)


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


def _by_side(right: Mask, of_seen: Mask, weights: Floats) -> dict[str, Floats]:
    seen, unseen = (
        weights @ (right & side) / (weights @ side if side.any() else np.nan)
        for side in (of_seen, ~of_seen)
    )
    return {"seen": seen, "unseen": unseen, "harmonic_mean": _harmonic(seen, unseen)}


def _harmonic(first: Floats, second: Floats) -> Floats:
    return np.asarray(2 * first * second / np.maximum(first + second, 1e-300))


# They give a standard error, not a quantile, so a hundred do.
_RESAMPLES = 100
_COMPARED = ("harmonic_mean", "worst_group", "seen", "unseen")

Figures = dict[tuple[str, ...], list[Floats]]
"""For each row of a table, each task's resampled values."""


@dataclass(frozen=True)
class Task:
    """A `trained` sample, and masks of the whole one."""

    trained: Sample
    validation: Mask
    test: Mask


def benchmark_tables(
    sample: Sample,
    pair: tuple[int, int],
    tasks: list[Task],
    inflation: float,
    seed: int,
    targets: Sequence[int],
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
        own = weights[:, np.searchsorted(tested_units, units[trial.rows])]
        trial.run(own, seed, targets, text_embeddings)

    size = 16 * sample.count * (sample.dimension + 2 * sum(sample.space.sizes))
    [*in_parallel(run, trials, "Benchmark", size)]
    counts = np.unique(sample.codes[tested][:, pair], axis=0, return_counts=True)[1]
    rows_behind = _rows_behind(trials, counts)

    def table(found: Figures, keys: list[str], least: int = 0) -> pd.DataFrame:
        records, freedom = [], len(tested_units) - 1
        for key, of_tasks in found.items():
            rows = rows_behind[key[-1].removeprefix("target_").removeprefix("best_")]
            estimate = Estimate.of_resamples(of_tasks, freedom, 1 / max(rows, 1))
            records.append((*key, *estimate.widened(inflation).row((least, 1))))
        return pd.DataFrame(records, columns=[*keys, "value", "low", "high"])

    figures, by_concept = (
        {key: [found[key] for found in parts] for key in parts[0]}
        for parts in ([trial.figures for trial in trials], [trial.by_concept for trial in trials])
    )
    gains: Figures = {
        (method, metric): [*np.subtract(figures["composcope", "open", metric], values)]
        for (method, world, metric), values in figures.items()
        if method != "composcope"
        and world == "open"
        and metric.removeprefix("target_") in _COMPARED
    }
    described = [(trial.trained.count, len(trial.rows)) for trial in trials]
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


def _rows_behind(trials: Sequence["_Trial"], cell_sizes: Integers) -> dict[str, float]:
    """How many test rows each metric rests on. That sets the least width of its interval."""
    seen = len({row for trial in trials for row in trial.rows[trial.of_seen]})
    unseen = len({row for trial in trials for row in trial.rows[~trial.of_seen]})
    return dict.fromkeys(("harmonic_mean", "auc", "auc_exact"), min(seen, unseen)) | {
        "seen": seen,
        "unseen": unseen,
        "worst_group": cell_sizes.min(),
        "mean_group": len(cell_sizes) ** 2 / (1 / cell_sizes).sum(),
        "mean_weighted": cell_sizes.sum(),
    }


class _Trial:
    """Every method on one task, on the test `rows` whose two values were trained on. In the closed
    world only those rows' own unseen cells compete."""

    def __init__(self, sample: Sample, pair: tuple[int, int], task: Task) -> None:
        self._sample, self._pair, self.trained = sample, pair, task.trained
        self._validation = task.validation
        rows = np.flatnonzero(task.test)
        codes = recoded(sample, task.trained, rows)[:, pair]
        known = (codes != BLANK).all(axis=1)
        self.rows, self._codes = rows[known], codes[known]
        self._counts = cell_counts(task.trained.codes, task.trained.space.sizes, pair)
        self.of_seen = self._counts[*self._codes.T] > 0
        self.figures: dict[tuple[str, ...], Floats] = {}
        self.by_concept: dict[tuple[str, ...], Floats] = {}
        self.cells: list[pd.DataFrame] = []

    def run(
        self,
        weights: Floats,
        seed: int,
        targets: Sequence[int],
        text_embeddings: Mapping[Any, Any] | None,
    ) -> None:
        width = self._counts.shape[1]
        counts, truth = self._counts.ravel(), self._codes @ [width, 1]
        seen, tested = counts > 0, np.bincount(truth, minlength=len(counts)) > 0
        for method, scores_of, points, marginal in self._methods(seed, targets, text_embeddings):
            closed, opened = TopCells.of(scores_of, points, seen, [tested & ~seen, ~seen])
            for world, top_cells in (("closed", closed), ("open", opened)):
                outcome = Outcome(top_cells, truth, self.of_seen)
                for metric, values in outcome.figures(weights, counts).items():
                    self.figures[method, world, metric] = values
            predicted = np.column_stack(np.divmod(opened.winner, width))
            if marginal:
                predicted = np.column_stack(
                    [p.argmax(axis=1) for p in marginal.probabilities(points)]
                )
            for concept, right in zip(self._pair, (predicted == self._codes).T, strict=True):
                figures = group_figures(right, truth, weights, counts)
                for metric, values in figures.items():
                    self.by_concept[method, self._sample.space.names[concept], metric] = values
                if {*self._pair} & {*targets} == {concept}:
                    figures |= _by_side(right, self.of_seen, weights)
                    self.figures |= {(method, "open", f"target_{m}"): figures[m] for m in _COMPARED}
            if method in ("logistic", "composcope"):
                self.cells.append(self._unseen_cells(method, opened.winner == truth))

    def _unseen_cells(self, method: str, right: Mask) -> pd.DataFrame:
        unseen, values = ~self.of_seen, self.trained.space.values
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
        self, seed: int, targets: Sequence[int], text_embeddings: Mapping[Any, Any] | None
    ) -> Iterator[tuple[str, CellScores, Floats, Joint | None]]:
        """Each one's scores and the points that it reads. `crm` reads one concept by its sums."""
        trained, pair, raw = self.trained.balanced, self._pair, self._sample.reader.raw(self.rows)
        sample, points = trained.compact, as_fitted(self.trained, raw)
        validation = validation_of(self._sample, self.trained, self._validation)
        link = Link(sample, pair, (pair,))
        tuned = cache(lambda own: tune(sample, seed, validation, targets, own, own == link))
        yield "logistic", tuned(link)["logistic"].scores, points, None
        yield "additive", tuned(link)["additive"].scores, points, None
        units = _unit_rows(trained.reader.raw(np.arange(trained.count)))
        queries = _unit_rows(self.trained.to_balanced(raw))
        for name, fit in (("ideal_words", baselines.ideal_words), ("geodesic", baselines.geodesic)):
            yield name, fit(units, trained.codes[:, pair], link.sizes), queries, None
        yield "crm", tuned(link)["crm"].scores, points, tuned(link)["crm"]
        if text_embeddings:
            # Prompts share the encoder's own units.
            if (prompts := pair_prompts(text_embeddings, trained.space, pair)) is not None:
                columns = prompts.reshape(-1, raw.shape[1]).T
                yield "text", lambda block: block @ columns, _unit_rows(raw), None
            else:
                heads = text_probe(text_embeddings, trained.space, raw.shape[1]).heads
                both = Probe(
                    np.vstack([heads[i] for i in pair]), np.zeros(sum(link.sizes)), link.sizes
                )
                yield "text", baselines.sums_of(both), _unit_rows(raw), None
        readout = fit_readout(sample, seed, validation, tuned, pair)
        yield "composcope", readout.cell_scores(pair), points, None


def _unit_rows(points: Floats) -> Floats:
    return np.asarray(points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300))
