"""Fit one probe for each fold and each shuffle."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from composcope.concepts.roles import group_codes, split_codes
from composcope.evaluation.protocol import run_trials
from composcope.evaluation.sample import Sample
from composcope.files.formats import read_json
from composcope.files.labelled import open_embeddings
from composcope.files.probes import write_trials
from composcope.probes.trials import Protocol
from composcope.stages.job import Job


@contextmanager
def open_sample(job: Job, normalise: bool = False) -> Iterator[Sample]:
    with open_embeddings(job.path("embeddings")) as file:
        yield Sample(
            file.vectors,
            file.labels.space,
            file.labels.codes,
            normalise,
            groups=group_codes(file.labels.roles),
            split=split_codes(file.labels.roles),
        )


def run(
    job: Job, probe: str, scoring: str, folds: int, shuffles: int, seed: int, train_share: float
) -> None:
    protocol = Protocol(probe, scoring, folds, shuffles, seed, train_share)

    def build(folder: Path) -> None:
        text = read_json(job.path("text"))["embeddings"] if protocol.probe == "text" else None
        with open_sample(job, protocol.normalises) as sample:
            # A model without a text tower has no trials, and so no rows in any table.
            trials = [] if text == {} else run_trials(sample, protocol, text)
        write_trials(folder / "output", protocol, trials)

    job.cached(build, ["embeddings", "text"])
