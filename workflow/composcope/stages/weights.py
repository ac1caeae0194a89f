"""Find or download a model's weights, and record their digest."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from composcope.encoders.contract import Weights
from composcope.encoders.running import locate_weights
from composcope.files.atomic import write_json
from composcope.files.digests import data_digest, file_digest
from composcope.stages.job import Job


def run(job: Job) -> None:
    weights = locate_weights(job.settings)
    job.watch(weights.files)
    record = asdict(weights) | {"files": [str(path) for path in weights.files]}
    identity = {"backend": job.settings["backend"], "digest": weights_digest(weights)}
    write_json(job.path("output"), record | identity)


def weights_digest(weights: Weights) -> str:
    return data_digest(sorted(map(file_digest, weights.files)))


def as_weights(record: dict[str, Any]) -> Weights:
    files = [Path(path) for path in record["files"]]
    return Weights(record["recipe"], files, tuple(record["libraries"]), record["has_text_tower"])
