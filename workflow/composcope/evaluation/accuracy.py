"""Accuracy on held-out combinations."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from composcope.arrays import Floats, Integers
from composcope.concepts.splits import count_folds
from composcope.evaluation.sample import Sample
from composcope.evaluation.summary import Key, Score, metric_results
from composcope.evaluation.uncertainty import TRAINED_AND_TESTED, Estimate
from composcope.messages import listing
from composcope.probes.trials import Trial
from composcope.results import Results

Hits = dict[tuple[str, str], tuple[Floats, Floats]]
"""For each metric and concept: how right each tested row is, and its weight."""


def measure_accuracy(sample: Sample, trials: Sequence[Trial]) -> Results:
    splits = [trial.split for trial in trials]
    scores: list[list[Score]] = []
    real = []
    for trial in trials:
        rows, hits = _hits(sample, trial)
        scores.append([(*key, float(right @ weights)) for key, (right, weights) in hits.items()])
        if not trial.split.shuffled:
            real.append((rows, hits))
    folds = count_folds(splits)
    resampled = _estimates(sample, real, folds) if folds > 1 else None
    tables = metric_results(splits, scores, resampled).tables
    tables["evaluations"] = pd.DataFrame({"folds": [folds]})

    unconverged = sorted({concept for trial in trials for concept in trial.probe.unconverged})
    if not unconverged:
        return Results(tables)
    names = listing(sample.space.names[concept] for concept in unconverged)
    warning = f"The probe for {names} did not converge, so its figures are approximate."
    return Results(tables, [f"{warning} The additive probe needs no iterations."])


def _hits(sample: Sample, trial: Trial) -> tuple[Integers, Hits]:
    tested, on_centred = sample.tested_in(trial.split), trial.probe.shifted(-sample.mean)
    rows = tested.rows_of(trial.split.held_out)
    combination_of = tested.combination_of[rows]
    predicted = np.vstack([on_centred.predict(block) for block, _ in tested.blocks(rows)])
    right = predicted == trial.split.labels[combination_of]

    by_image = np.full(len(rows), 1 / len(rows))
    by_combination = 1 / tested.images_each[combination_of]
    columns = {"": right.mean(axis=1), **dict(zip(sample.space.names, right.T, strict=True))}
    hits: Hits = {("accuracy", name): (column, by_image) for name, column in columns.items()}
    hits["accuracy_joint", ""] = right.all(axis=1), by_image
    for name, column in columns.items():
        hits["accuracy_balanced", name] = column, by_combination / by_combination.sum()
    return rows, hits


def _estimates(
    sample: Sample, real: list[tuple[Integers, Hits]], folds: int
) -> dict[Key, Estimate]:
    """Over folds, or over groups where there are any."""
    values = defaultdict(list)
    for _, hits in real:
        for key, (right, weights) in hits.items():
            values[key].append(right @ weights)
    resolution = 3 / sum(len(rows) for rows, _ in real)
    estimates: dict[Key, Estimate] = {}
    for key, each in values.items():
        estimate = Estimate.over_folds(np.array(each), folds)
        if sample.groups is not None:
            count = int(sample.groups.max()) + 1
            sums = np.zeros(count)
            for rows, hits in real:
                right, weights = hits[key]
                sums += np.bincount(sample.groups[rows], (right - estimate.value) * weights, count)
            scale = TRAINED_AND_TESTED * np.sqrt(count / (count - 1)) / len(real)
            estimate = Estimate(estimate.value, scale * sums, count - 1)
        estimates[key] = replace(estimate, resolution=resolution)
    return estimates
