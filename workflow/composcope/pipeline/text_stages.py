"""The stage that embeds prompts and captions with a model's text tower."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from composcope.core.arrays import Floats
from composcope.core.design import MOST_CELLS
from composcope.core.roles import split_codes
from composcope.core.scenes import captions_of
from composcope.data.prompts import pair_prompts, prompts
from composcope.encoders.contract import Options, TextTower
from composcope.io.archive import Labels, open_archive
from composcope.io.disk import write_json
from composcope.io.results import read_results
from composcope.pipeline.encoder_stages import loaded, read_record
from composcope.pipeline.job import Job
from composcope.registry.settings import Prompts
from composcope.repair.choice import chosen_pair
from composcope.util.progress import progress

_BATCH = 256

logger = logging.getLogger(__name__)


def run_text(
    job: Job,
    kind: str,
    given: dict[str, Prompts],
    caption: str | None,
    repair: bool | Sequence[str],
) -> None:
    """Embed the texts that a data set's zero-shot figures need.

    Scenes get their captions. Other data sets get prompts for each value, and one for each pair
    of values of the concepts that the repair is for. Without a text tower, all are left empty.
    """
    record = read_record(job)
    with open_archive(job.path("dataset")) as archive:
        labels = archive.labels
    by_value: dict[str, list[list[str]]] = {}
    texts: list[str] = []
    pair = None
    if not record["has_text_tower"]:
        logger.info("This model has no text tower, so it gets no zero-shot figures")
    elif caption:
        texts = captions_of(caption, labels.space, labels.codes)
    else:
        by_value = prompts(kind, given, labels.space)
        pair, texts = _of_the_repair(job, labels, kind, given, repair)

    def build(folder: Path) -> None:
        distinct, index = np.unique_inverse(texts)
        embeddings = {}
        vectors: Floats = np.zeros((0, 0))
        if by_value or texts:
            with loaded(job, record, Options("cpu")) as tower:
                for concept, phrases in by_value.items():
                    embeddings[concept] = _of_values(tower, concept, phrases)
                if texts:
                    vectors = _encoded(tower, distinct.tolist())
        write_json(folder / "output", {"prompts": by_value, "embeddings": embeddings})
        with (folder / "vectors").open("wb") as file:
            np.savez(file, pair=pair or (), vectors=vectors, index=index)

    model = [record["text_digest"], record["recipe"], record["backend"]]
    job.cached(build, content=[by_value, pair, texts, model])


def _of_the_repair(
    job: Job, labels: Labels, kind: str, given: dict[str, Prompts], repair: bool | Sequence[str]
) -> tuple[tuple[int, int] | None, list[str]]:
    """Return the pair of concepts that the repair is for, and a prompt for each pair of values."""
    verdict = read_results(job.path("verdict"))
    split = split_codes(labels.roles)
    if not repair:
        return None, []
    pair = chosen_pair(labels.space, labels.codes, split, verdict, repair)
    texts = pair_prompts(kind, given, labels.space, pair) if pair else []
    if len(texts) > MOST_CELLS:
        return None, []
    return pair, texts


def _of_values(tower: TextTower | Any, concept: str, texts: list[list[str]]) -> list[Any]:
    """Return, for each value of a concept, the vectors of its prompts."""
    vectors = [tower.encode_text(phrases).tolist() for phrases in texts]
    prompts_differ = len({str(phrases) for phrases in texts}) > 1
    if prompts_differ and all(vector == vectors[0] for vector in vectors):
        raise ValueError(
            f"All prompts of {concept!r} get the same vector, so the tokenizer knows none of "
            "their words. Check the model's tokenizer files, or set `prompts`."
        )
    return vectors


def _encoded(tower: TextTower | Any, texts: list[str]) -> Floats:
    starts = progress(range(0, len(texts), _BATCH), "Texts", delay=5)
    return np.vstack([tower.encode_text(texts[start : start + _BATCH]) for start in starts])
