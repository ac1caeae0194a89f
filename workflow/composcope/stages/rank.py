"""The spectra and ranks of each concept's factors."""

from composcope.evaluation.rank import measure_rank
from composcope.stages.job import Job
from composcope.stages.measuring import measure_views


def run(job: Job) -> None:
    measure_views(job, measure_rank)
