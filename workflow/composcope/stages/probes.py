"""Fit one probe for each fold and each shuffle."""

from pathlib import Path

from composcope.evaluation.protocol import Protocol, run_trials
from composcope.files.formats import read_json
from composcope.files.probes import write_trials
from composcope.stages.job import Job
from composcope.stages.measuring import open_sample


def run(job: Job) -> None:
    protocol = Protocol(**job.settings)

    def build(folder: Path) -> None:
        text = read_json(job.path("text"))["embeddings"] if protocol.probe == "text" else None
        with open_sample(job, protocol.normalises) as sample:
            # A model without a text tower has no trials, and so no rows in any table.
            trials = [] if text == {} else run_trials(sample, protocol, text)
        write_trials(folder / "output", protocol, trials)

    job.cached(build, ["embeddings", "text"])
