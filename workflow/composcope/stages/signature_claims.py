"""Check the second paper's claims."""

from composcope.experiments import signature_claims
from composcope.stages.experimenting import run_experiment
from composcope.stages.job import Job


def run(job: Job) -> None:
    run_experiment(job, signature_claims.run, "signatures/claims")
