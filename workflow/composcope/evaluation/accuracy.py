"""Accuracy on held-out combinations."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from composcope.arrays import Floats, Integers
from composcope.concepts.quantities import Quantity, quantities
from composcope.concepts.splits import Split, count_folds
from composcope.evaluation.sample import Sample
from composcope.evaluation.summary import Key, Score, metric_results
from composcope.evaluation.uncertainty import Estimate, leverage, training_factor
from composcope.messages import listing
from composcope.probes.trials import Trial
from composcope.results import Results

Hits = dict[tuple[str, str], tuple[Floats, Floats]]
"""For each metric and concept: each tested row's score, and its weight."""

_FEW_COMBINATIONS = 12


def measure_accuracy(
    sample: Sample, trials: Sequence[Trial], circular: Mapping[str, float] | None = None
) -> Results:
    numeric = quantities(sample.space, circular)
    splits = [trial.split for trial in trials]
    scores: list[list[Score]] = []
    real = []
    for trial in trials:
        rows, hits = _hits(sample, trial, numeric)
        scores.append(
            [
                (*key, float(np.average(right, weights=weights)))
                for key, (right, weights) in hits.items()
            ]
        )
        if not trial.split.shuffled:
            real.append((rows, hits))
    folds = count_folds(splits)
    resampled = _estimates(sample, real, splits) if folds > 1 else None
    tables = metric_results(splits, scores, resampled).tables
    tables["evaluations"] = pd.DataFrame({"folds": [folds]})

    unconverged = sorted({concept for trial in trials for concept in trial.probe.unconverged})
    if not unconverged:
        return Results(tables)
    names = listing(sample.space.names[concept] for concept in unconverged)
    warning = f"The probe for {names} did not converge, so its figures are approximate."
    return Results(tables, [f"{warning} The additive probe needs no iterations."])


def _hits(sample: Sample, trial: Trial, numeric: Mapping[int, Quantity]) -> tuple[Integers, Hits]:
    tested, on_centred = sample.tested_in(trial.split), trial.probe.shifted(-sample.mean)
    rows = tested.rows_of(trial.split.held_out)
    combination_of = tested.combination_of[rows]
    predicted = np.vstack([on_centred.predict(block) for block, _ in tested.blocks(rows)])
    truth = trial.split.labels[combination_of]
    right = predicted == truth

    by_image = np.full(len(rows), 1 / len(rows))
    by_combination = 1 / tested.images_each[combination_of]
    by_combination /= by_combination.sum()
    columns = {"": right.mean(axis=1), **dict(zip(sample.space.names, right.T, strict=True))}
    hits: Hits = {("accuracy", name): (column, by_image) for name, column in columns.items()}
    hits["accuracy_joint", ""] = right.all(axis=1), by_image
    for name, column in columns.items():
        hits["accuracy_balanced", name] = column, by_combination
    for concept, quantity in numeric.items():
        errors = quantity.gaps(*(quantity.numbers[each[:, concept]] for each in (predicted, truth)))
        hits["error", sample.space.names[concept]] = errors, by_image
    return rows, hits


def _estimates(
    sample: Sample, real: list[tuple[Integers, Hits]], splits: Sequence[Split]
) -> dict[Key, Estimate]:
    """By resampling groups; or else combinations; or, if those are very few, images."""
    units = sample.groups
    if units is None:
        few = len(sample.combinations) < _FEW_COMBINATIONS
        units = np.arange(sample.count) if few else sample.combination_of
    count, tested = int(units.max()) + 1, sum(len(rows) for rows, _ in real)
    leverages = [
        leverage(split.labels[~split.held_out], split.labels[split.held_out], sample.space.sizes)
        for split in splits
        if not split.shuffled
    ]
    scale = training_factor(leverages) * np.sqrt(count / (count - 1)) / len(real)
    estimates: dict[Key, Estimate] = {}
    for key in real[0][1]:
        value = float(np.mean([np.average(hits[key][0], weights=hits[key][1]) for _, hits in real]))
        sums = np.zeros(count)
        for rows, hits in real:
            right, weights = hits[key]
            sums += np.bincount(units[rows], (right - value) * weights, count)
        estimates[key] = Estimate(value, scale * sums, count - 1, 3 / tested * (key[0] != "error"))
    return estimates
