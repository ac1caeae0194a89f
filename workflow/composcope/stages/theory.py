"""Check the first paper's claims."""

from composcope.experiments import theory
from composcope.stages.experimenting import run_experiment
from composcope.stages.job import Job


def run(job: Job) -> None:
    run_experiment(job, theory.run, "theory/claims")
