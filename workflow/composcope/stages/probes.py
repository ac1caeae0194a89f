"""Fit one probe for each fold and each shuffle."""

from pathlib import Path

from composcope.evaluation.protocol import Protocol, run_trials
from composcope.files.probes import write_trials
from composcope.stages.job import Job
from composcope.stages.measuring import open_sample


def run(job: Job) -> None:
    protocol = Protocol(**job.settings)

    def build(folder: Path) -> None:
        with open_sample(job) as sample:
            write_trials(folder / "output", protocol, run_trials(sample, protocol))

    job.cached(build, ["embeddings"])
