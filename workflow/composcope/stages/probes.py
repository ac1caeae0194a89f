"""Fit one probe for each fold and each shuffle."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from composcope.concepts.roles import group_codes, split_codes
from composcope.evaluation.protocol import run_trials
from composcope.evaluation.running import sample_for
from composcope.evaluation.sample import Sample
from composcope.files.formats import read_json
from composcope.files.labelled import open_embeddings
from composcope.files.probes import write_trials
from composcope.probes.text import by_value
from composcope.probes.trials import Protocol
from composcope.stages.job import Job


@contextmanager
def open_sample(job: Job) -> Iterator[Sample]:
    with open_embeddings(job.path("embeddings")) as file:
        labels = file.labels
        groups, split = group_codes(labels.roles), split_codes(labels.roles)
        yield Sample(file.vectors, labels.space, labels.codes, labels.images, groups, split)


def read_prompts(job: Job, sample: Sample) -> dict[str, Any]:
    """Empty for a model without a text tower."""
    stored = read_json(job.path("text"))["embeddings"]
    for path in job.paths("pair_text") if stored else []:
        with np.load(path) as file:
            pair, vectors = file["pair"], file["vectors"]
        if len(vectors):
            names, sizes = (
                np.take(sequence, pair).tolist()
                for sequence in (sample.space.names, sample.space.sizes)
            )
            stored[*names] = vectors.reshape(*sizes, -1)
    return by_value(stored, sample.space, sample.dimension) if stored else {}


def run(
    job: Job, probe: str, scoring: str, folds: int, shuffles: int, seed: int, train_share: float
) -> None:
    protocol = Protocol(probe, scoring, folds, shuffles, seed, train_share)

    def build(folder: Path) -> None:
        with open_sample(job) as sample:
            text = read_prompts(job, sample) if protocol.probe == "text" else None
            # A model without a text tower has no trials, and so no rows in any table.
            trials = [] if text == {} else run_trials(sample_for(protocol, sample), protocol, text)
        write_trials(folder / "output", protocol, trials)

    job.cached(build, ["embeddings", "text"])
