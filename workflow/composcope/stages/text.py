"""Embed a data set's prompts with a model's text tower, if it has one."""

import logging
from pathlib import Path

import numpy as np
from tqdm import tqdm

from composcope.common.arrays import Floats
from composcope.datasets.prompts import prompts
from composcope.declarations.settings import Prompts
from composcope.encoders.contract import Options, TextTower
from composcope.files.archive import open_archive
from composcope.files.atomic import write_json
from composcope.stages.encode import loaded
from composcope.stages.job import Job
from composcope.stages.weights import read_record

_BATCH = 256

logger = logging.getLogger(__name__)


def run(job: Job, backend: str, kind: str, given: dict[str, Prompts]) -> None:
    record = read_record(job)
    if not record["has_text_tower"]:
        logger.info("This model has no text tower, so it gets no zero-shot figures")
        write_json(job.path("output"), {"prompts": {}, "embeddings": {}})
        return
    with open_archive(job.path("dataset")) as archive:
        texts = prompts(kind, given, archive.labels.space)

    def build(folder: Path) -> None:
        with loaded(job, record, Options("cpu")) as encoder:
            assert isinstance(encoder, TextTower)
            embeddings = {
                name: [encoder.encode_text(phrases).tolist() for phrases in values]
                for name, values in texts.items()
            }
        for name, vectors in embeddings.items():
            if len(set(map(str, texts[name]))) > 1 and all(
                vector == vectors[0] for vector in vectors
            ):
                raise ValueError(
                    f"All prompts of {name!r} get the same vector, so the tokenizer knows none of "
                    "their words. Check the model's tokenizer files, or set `prompts`."
                )
        write_json(folder / "output", {"prompts": texts, "embeddings": embeddings})

    content = [texts, record["text_digest"], record["recipe"], backend]
    job.cached(build, content=content)


def encode_texts(job: Job, texts: list[str]) -> Floats:
    """For no texts, the model is not loaded."""
    if not texts:
        return np.zeros((0, 0))
    with loaded(job, read_record(job), Options("cpu")) as encoder:
        assert isinstance(encoder, TextTower)
        starts = tqdm(range(0, len(texts), _BATCH), "Texts", delay=5)
        return np.vstack([encoder.encode_text(texts[start : start + _BATCH]) for start in starts])
