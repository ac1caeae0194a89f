"""Accuracy on held-out combinations."""

from collections.abc import Sequence

import numpy as np

from composcope.arrays import Integers, Mask
from composcope.evaluation.sample import Sample
from composcope.evaluation.summary import Score, metric_results
from composcope.messages import listing
from composcope.probes.probe import Probe
from composcope.probes.trials import Trial
from composcope.results import Results


def hits(sample: Sample, probe: Probe, labels: Integers, chosen: Mask) -> Mask:
    """(images of the chosen combinations, c): whether each concept is read rightly."""
    on_centred = probe.shifted(-sample.mean)
    return np.vstack(
        [
            on_centred.predict(block) == labels[sample.combination_of[rows]]
            for block, rows in sample.blocks(sample.rows_of(chosen))
        ]
    )


def measure_accuracy(sample: Sample, trials: Sequence[Trial]) -> Results:
    scores = [_scores(sample, trial) for trial in trials]
    results = metric_results([trial.split for trial in trials], scores)
    unconverged = sorted({concept for trial in trials for concept in trial.probe.unconverged})
    if not unconverged:
        return results
    names = listing(sample.space.names[concept] for concept in unconverged)
    warning = f"The probe for {names} did not converge, so its figures are approximate."
    return Results(results.tables, [f"{warning} The lda probe needs no iterations."])


def _scores(sample: Sample, trial: Trial) -> list[Score]:
    right = hits(sample, trial.probe, trial.split.labels, trial.split.held_out)
    each = zip(sample.space.names, right.mean(axis=0), strict=True)
    return [
        ("accuracy", "", right.mean()),
        *(("accuracy", name, share) for name, share in each),
        ("accuracy_joint", "", float(np.mean(right.all(axis=1)))),
    ]
