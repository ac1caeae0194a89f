"""The R² of the additive model."""

from composcope.evaluation.factorization import measure_factorization
from composcope.stages.job import Job
from composcope.stages.measuring import measure_views


def run(job: Job) -> None:
    measure_views(job, measure_factorization)
