"""Find or download a model's weights, and record their digest."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, TypedDict, cast

from composcope.declarations.settings import ModelSettings
from composcope.encoders.contract import Weights
from composcope.encoders.running import locate_weights
from composcope.files.atomic import write_json
from composcope.files.digests import data_digest, file_digest
from composcope.files.formats import read_json
from composcope.stages.job import Job


class WeightsRecord(TypedDict):
    """A model's `Weights` as JSON, with its backend and the digest of its files."""

    backend: str
    digest: str
    text_digest: str
    recipe: dict[str, Any]
    files: list[str]
    libraries: list[str]
    has_text_tower: bool
    warnings: list[str]
    reads: list[str]


def read_record(job: Job) -> WeightsRecord:
    return cast(WeightsRecord, read_json(job.path("weights")))


def run(job: Job, model: ModelSettings) -> None:
    weights = locate_weights(model)
    job.watch([*weights.files, *weights.text_files])
    record = asdict(weights) | {"files": [str(path) for path in weights.files]}
    del record["text_files"]
    digest, others = weights_digest(weights), sorted(map(file_digest, weights.text_files))
    text_digest = data_digest([digest, others]) if others else digest
    identity = {"backend": model["backend"], "digest": digest, "text_digest": text_digest}
    write_json(job.path("output"), record | identity)


def weights_digest(weights: Weights) -> str:
    return data_digest(sorted(map(file_digest, weights.files)))


def as_weights(record: WeightsRecord) -> Weights:
    files = [Path(path) for path in record["files"]]
    return Weights(record["recipe"], files, tuple(record["libraries"]), record["has_text_tower"])
