"""Accuracy on held-out combinations."""

from composcope.evaluation.accuracy import measure_accuracy
from composcope.stages.job import Job
from composcope.stages.measuring import measure_trials


def run(job: Job) -> None:
    measure_trials(job, lambda sample, trials, _: measure_accuracy(sample, trials))
