"""Retrieve unseen pairs of values by signatures, beside a linear probe."""

from composcope.evaluation.retrieval import measure_retrieval
from composcope.stages.job import Job
from composcope.stages.measuring import measure_sample


def run(job: Job) -> None:
    measure_sample(job, lambda sample: measure_retrieval(sample, job.settings["seed"]))
