"""Cosines between factors."""

from composcope.evaluation.orthogonality import measure_orthogonality
from composcope.stages.job import Job
from composcope.stages.measuring import measure_views


def run(job: Job) -> None:
    measure_views(job, measure_orthogonality)
