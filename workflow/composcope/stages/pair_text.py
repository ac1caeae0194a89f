"""Embed one prompt for each pair of values of the two concepts that the repair is for."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from composcope.concepts.roles import split_codes
from composcope.datasets.prompts import pair_prompts
from composcope.declarations.settings import Prompts
from composcope.files.archive import open_archive
from composcope.files.results import read_results
from composcope.readouts.choice import MOST_CELLS, chosen_pair
from composcope.stages.job import Job
from composcope.stages.text import encode_texts
from composcope.stages.weights import read_record


def run(
    job: Job, backend: str, kind: str, given: dict[str, Prompts], repair: bool | Sequence[str]
) -> None:
    record, verdict = read_record(job), read_results(job.path("verdict"))
    with open_archive(job.path("dataset")) as archive:
        labels = archive.labels
    pair = chosen_pair(labels.space, labels.codes, split_codes(labels.roles), verdict, repair)
    texts = pair_prompts(kind, given, labels.space, pair) if pair else []
    if not (repair and record["has_text_tower"] and len(texts) <= MOST_CELLS):
        texts = []

    def build(folder: Path) -> None:
        with (folder / "output").open("wb") as file:
            np.savez(file, pair=pair or (), vectors=encode_texts(job, texts))

    job.cached(build, content=[pair, texts, record["text_digest"], record["recipe"], backend])
