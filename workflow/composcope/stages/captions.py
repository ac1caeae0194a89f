"""Embed each scene's caption with a model's text tower, if it has one."""

from pathlib import Path

import numpy as np

from composcope.concepts.scenes import captions_of
from composcope.files.archive import open_archive
from composcope.stages.job import Job
from composcope.stages.text import encode_texts
from composcope.stages.weights import read_record


def run(job: Job, backend: str, kind: str, given: str) -> None:
    record = read_record(job)
    with open_archive(job.path("dataset")) as archive:
        captions = captions_of(given, archive.labels.space, archive.labels.codes)
    texts, index = np.unique_inverse(captions if record["has_text_tower"] else [])

    def build(folder: Path) -> None:
        with (folder / "output").open("wb") as file:
            np.savez(file, vectors=encode_texts(job, texts.tolist()), index=index)

    job.cached(build, content=[captions, record["text_digest"], record["recipe"], backend])
