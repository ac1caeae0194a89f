"""Accuracy on held-out combinations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from composcope.core.arrays import Floats, Integers
from composcope.core.columns import Columns
from composcope.core.copies import find_copies_in_any_units
from composcope.core.folds import leverage
from composcope.core.probe import Trial
from composcope.core.results import Results
from composcope.core.sample import Sample
from composcope.core.space import Quantity, quantities
from composcope.core.splits import count_folds
from composcope.core.training import as_fold
from composcope.core.uncertainty import Estimate, Key, Score, metric_results, training_inflation
from composcope.util.messages import listing

Hits = dict[tuple[str, str], tuple[Floats, Floats]]
"""For each metric and concept: each tested row's score, and its weight."""

# Each row is tested by one probe only, so training adds more variance than to pair transfer.
_ONE_PARTITION = 2.7


def measure_accuracy(
    sample: Sample,
    trials: Sequence[Trial],
    circular: Mapping[str, float] | None = None,
    targets: Sequence[str] | None = None,
) -> Results:
    # The probes are the paper's, on every row. Only the intervals count a set of copies once.
    sample = sample.changed(copy_sets=find_copies_in_any_units(sample, Columns.of(sample)))
    concepts = sample.space.targets(targets)
    numeric = quantities(sample.space, circular)
    numeric = {concept: numeric[concept] for concept in concepts if concept in numeric}
    splits = [trial.split for trial in trials]
    scores: list[list[Score]] = []
    real, leverages = [], []
    for trial in trials:
        labelled, fold = as_fold(sample, trial.split)
        rows = np.flatnonzero(fold.test)
        hits = _hits(labelled, rows, labelled.reader.predict(trial.probe, rows), concepts, numeric)
        scores.append(
            [
                (*key, float(np.average(right, weights=weights)))
                for key, (right, weights) in hits.items()
            ]
        )
        if not trial.split.shuffled:
            real.append((rows, hits))
            sizes = sample.space.sizes
            leverages.append(leverage(sample.combinations, sizes, sample.combination_of, fold))
    folds = count_folds(splits)
    inflation = training_inflation(float(np.mean(leverages)), _ONE_PARTITION)
    resampled = _estimates(sample, real, inflation) if folds > 1 else None
    tables = metric_results(
        splits, scores, resampled, sample.unit_names if resampled else None
    ).tables
    tables["evaluations"] = pd.DataFrame({"folds": [folds], "rows": sample.count})

    unconverged = sorted({concept for trial in trials for concept in trial.probe.unconverged})
    if not unconverged:
        return Results(tables)
    names = listing(sample.space.names[concept] for concept in unconverged)
    warning = f"The probe for {names} did not converge, so its figures are approximate."
    return Results(tables, [f"{warning} The additive probe needs no iterations."])


def _hits(
    sample: Sample,
    rows: Integers,
    predicted: Integers,
    concepts: list[int],
    numeric: Mapping[int, Quantity],
) -> Hits:
    truth, combination_of = sample.codes[rows], sample.combination_of[rows]
    right, names = (predicted == truth)[:, concepts], np.take(sample.space.names, concepts).tolist()
    by_image = np.full(len(rows), 1 / len(rows))
    by_combination = 1 / np.bincount(combination_of)[combination_of]
    by_combination /= by_combination.sum()
    columns = {"": right.mean(axis=1), **dict(zip(names, right.T, strict=True))}
    hits: Hits = {("accuracy", name): (column, by_image) for name, column in columns.items()}
    hits["accuracy_joint", ""] = right.all(axis=1), by_image
    for name, column in columns.items():
        hits["accuracy_balanced", name] = column, by_combination
    for concept, quantity in numeric.items():
        numbers = (quantity.numbers[codes[:, concept]] for codes in (predicted, truth))
        hits["error", sample.space.names[concept]] = quantity.gaps(*numbers), by_image
    return hits


def _estimates(
    sample: Sample, real: Sequence[tuple[Integers, Hits]], inflation: float
) -> dict[Key, Estimate]:
    """The mean over the folds, which between them test each row once at most."""
    estimates: dict[Key, Estimate] = {}
    for key in real[0][1]:
        scores, weights = np.full((2, sample.count), np.nan)
        for rows, hits in real:
            scores[rows], weights[rows] = hits[key]
        estimate = Estimate.of_mean(scores, sample.units, sample.combination_of, weights)
        # An error is no share of trials.
        resolution = 0 if key[0] == "error" else estimate.resolution
        estimates[key] = replace(estimate.widened(inflation), resolution=resolution)
    return estimates
