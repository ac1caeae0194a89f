"""From an arc to a circle, and from circles to their concept."""

from composcope.experiments import circles
from composcope.stages.experimenting import run_experiment
from composcope.stages.job import Job


def run(job: Job) -> None:
    run_experiment(job, circles.run, "signatures/circles")
