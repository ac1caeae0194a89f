"""Accuracy on held-out combinations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from composcope.core.arrays import Floats, Integers
from composcope.core.columns import Columns
from composcope.core.copies import find_copies_in_any_units
from composcope.core.folds import leverage
from composcope.core.metrics import Key, Score, metric_results
from composcope.core.probe import Trial
from composcope.core.results import Results
from composcope.core.sample import Sample
from composcope.core.space import Quantity, quantities
from composcope.core.splits import count_folds
from composcope.core.training import MOST_SHUFFLED, as_fold
from composcope.core.uncertainty import Estimate, training_inflation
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
    """Return the accuracy of the trials' probes on the combinations that each one held out."""
    # The probes are the paper's, on every row. Only the intervals count a set of copies once.
    sample = sample.changed(copy_sets=find_copies_in_any_units(sample, Columns.of(sample)))
    concepts = sample.space.targets(targets)
    numeric = quantities(sample.space, circular)
    numeric = {concept: numeric[concept] for concept in concepts if concept in numeric}

    scores: list[list[Score]] = []
    unshuffled = []
    leverages = []
    shuffled_rows = []
    for trial in trials:
        labelled, fold = as_fold(sample, trial.split)
        rows = np.flatnonzero(fold.test)
        predicted = labelled.reader.predict(trial.probe, rows)
        hits = _hits(labelled, rows, predicted, concepts, numeric)
        scores.append(_weighted_means(hits))
        if trial.split.shuffled:
            shuffled_rows.append(min(int(fold.train.sum()), MOST_SHUFFLED))
        else:
            unshuffled.append((rows, hits))
            sizes = sample.space.sizes
            leverages.append(leverage(sample.combinations, sizes, sample.combination_of, fold))

    splits = [trial.split for trial in trials]
    folds = count_folds(splits)
    inflation = training_inflation(float(np.mean(leverages)), _ONE_PARTITION)
    estimates = _estimates(sample, unshuffled, inflation) if folds > 1 else None
    unit_names = sample.unit_names if estimates else None
    tables = metric_results(splits, scores, estimates, unit_names).tables
    tables["evaluations"] = pd.DataFrame(
        {
            "folds": [folds],
            "rows": sample.count,
            "rows_shuffles": max(shuffled_rows, default=np.nan),
        }
    )
    return Results(tables, _convergence_warnings(sample, trials))


def _convergence_warnings(sample: Sample, trials: Sequence[Trial]) -> list[str]:
    unconverged = sorted({concept for trial in trials for concept in trial.probe.unconverged})
    if not unconverged:
        return []
    names = listing(sample.space.names[concept] for concept in unconverged)
    return [
        f"The probe for {names} did not converge, so its figures are approximate. "
        "The additive probe needs no iterations."
    ]


def _weighted_means(hits: Hits) -> list[Score]:
    return [
        (metric, concept, float(np.average(scores, weights=weights)))
        for (metric, concept), (scores, weights) in hits.items()
    ]


def _hits(
    sample: Sample,
    rows: Integers,
    predicted: Integers,
    concepts: list[int],
    numeric: Mapping[int, Quantity],
) -> Hits:
    truth = sample.codes[rows]
    right = (predicted == truth)[:, concepts]
    right_by_concept = {"": right.mean(axis=1)}
    names = np.take(sample.space.names, concepts).tolist()
    right_by_concept.update(zip(names, right.T, strict=True))

    image_weights = np.full(len(rows), 1 / len(rows))
    combination_of = sample.combination_of[rows]
    balanced_weights = 1 / np.bincount(combination_of)[combination_of]
    balanced_weights /= balanced_weights.sum()

    hits: Hits = {}
    for name, scores in right_by_concept.items():
        hits["accuracy", name] = (scores, image_weights)
    hits["accuracy_joint", ""] = (right.all(axis=1), image_weights)
    for name, scores in right_by_concept.items():
        hits["accuracy_balanced", name] = (scores, balanced_weights)
    for concept, quantity in numeric.items():
        predicted_numbers = quantity.numbers[predicted[:, concept]]
        true_numbers = quantity.numbers[truth[:, concept]]
        errors = quantity.gaps(predicted_numbers, true_numbers)
        hits["error", sample.space.names[concept]] = (errors, image_weights)
    return hits


def _estimates(
    sample: Sample, folds: Sequence[tuple[Integers, Hits]], inflation: float
) -> dict[Key, Estimate]:
    """Return the means over the folds, which between them test each row once at most."""
    estimates: dict[Key, Estimate] = {}
    _, first_hits = folds[0]
    for key in first_hits:
        scores = np.full(sample.count, np.nan)
        weights = np.full(sample.count, np.nan)
        for rows, hits in folds:
            scores[rows], weights[rows] = hits[key]
        estimate = Estimate.of_mean(scores, sample.units, sample.combination_of, weights)
        # An error is no share of trials.
        resolution = 0 if key[0] == "error" else estimate.resolution
        estimates[key] = replace(estimate.widened(inflation), resolution=resolution)
    return estimates
