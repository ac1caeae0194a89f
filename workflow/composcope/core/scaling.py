"""Whether to take the columns as they are given, or standardised. Held-out rows decide.

Columns of unlike spread may be in other units, and then standardising helps. Or they may be
principal components, and then it turns noise into most of the data. The spreads cannot tell which,
so the additive probe is cross-validated both ways.
"""

import numpy as np

from composcope.core.arrays import Floats
from composcope.core.columns import ROWS_FOR_SCALES, Columns, drawn_rows
from composcope.core.copies import find_copies_in_any_units
from composcope.core.crossval import additive_predictions
from composcope.core.folds import Fold, quarters
from composcope.core.sample import Sample
from composcope.core.space import BLANK
from composcope.core.transforms import ColumnScales
from composcope.core.uncertainty import Estimate
from composcope.core.wild import Winsoriser

# With many values, the trial needs more rows to learn anything.
_ROWS_PER_VALUE = 4


def choose_scales(sample: Sample, columns: Columns) -> ColumnScales:
    """Return the columns as given, unless standardising leads by more than its standard error."""
    chosen = columns.as_given()
    if columns.are_alike:
        return chosen

    trial = _trial_sample(sample, columns)
    folds = quarters(trial.canonical, seed=0)
    if not folds:
        return chosen
    deviations = trial.reader.take(np.arange(trial.count)).std(axis=0)
    chosen_scores = _held_out_scores(trial, chosen, folds)

    standardised = columns.divided_by(deviations)
    scores = _held_out_scores(trial, standardised, folds)
    lead = _mean_over_combinations(scores - chosen_scores, trial)
    if lead.value > lead.standard_error:
        chosen, chosen_scores = standardised, scores

    if columns.is_faint.any():
        # Enlarged round-off would ruin later predictions, so this lead must be beyond doubt.
        enlarged = columns.divided_by(deviations, enlarge_faint=True)
        scores = _held_out_scores(trial, enlarged, folds)
        lead = _mean_over_combinations(scores - chosen_scores, trial)
        if lead.value > lead.half_width():
            chosen = enlarged
    return chosen


def _trial_sample(sample: Sample, columns: Columns) -> Sample:
    """Return a few rows, on which neither wild rows nor copies can decide the trial."""
    most = max(ROWS_FOR_SCALES, _ROWS_PER_VALUE * sum(sample.space.sizes))
    trial = sample.alone(drawn_rows(sample, most))
    trial = trial.changed(copy_sets=find_copies_in_any_units(trial, columns))
    return Winsoriser.fit(trial, columns.divided_by(columns.spreads)).applied_to(trial)


def _held_out_scores(trial: Sample, scales: ColumnScales, folds: list[Fold]) -> Floats:
    """Return the share of each row's labels that are read rightly while it is held out."""
    scaled = trial.mapped(lambda block, _: scales.transform(block))
    concepts = range(len(trial.space.names))
    scores = np.full(trial.count, np.nan)
    for fold, predicted in zip(folds, additive_predictions(scaled, folds, concepts), strict=True):
        truth = trial.codes[fold.test]
        labels_each = np.maximum((truth != BLANK).sum(axis=1), 1)
        scores[fold.test] = (predicted == truth).sum(axis=1) / labels_each
    return scores


def _mean_over_combinations(scores: Floats, trial: Sample) -> Estimate:
    return Estimate.of_mean(scores, trial.units, strata=trial.combination_of)
