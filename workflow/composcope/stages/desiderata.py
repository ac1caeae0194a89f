"""Transferability, stability and divisibility over training supports."""

from composcope.concepts.supports import DEFAULT_SUPPORTS
from composcope.evaluation.desiderata import desiderata_probe, measure_desiderata
from composcope.stages.job import Job
from composcope.stages.measuring import measure_sample


def run(job: Job) -> None:
    supports, probe = (
        job.settings.get("supports", DEFAULT_SUPPORTS),
        desiderata_probe(job.settings["probe"]),
    )
    measure_sample(
        job, lambda sample: measure_desiderata(sample, supports, probe, job.settings["seed"])
    )
