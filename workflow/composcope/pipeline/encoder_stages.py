"""The stages that find a model's weights, and turn items into vectors."""

import ctypes
import json
import logging
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any, TypedDict, cast

from tqdm import tqdm

from composcope.core.arrays import Floats
from composcope.encoders import adoption
from composcope.encoders.contract import CUT_SHORT, FINAL, Encoder, Options, Weights
from composcope.encoders.running import (
    batch_size_for,
    encode_batches,
    encode_rows,
    feed,
    locate_weights,
    open_encoder,
)
from composcope.io.archive import Archive, open_archive
from composcope.io.disk import check_unchanged, data_digest, file_digest, statuses, write_json
from composcope.io.formats import create_hdf5, read_json
from composcope.io.shards import Shards, gather
from composcope.pipeline.hashes import code_hash, encoder_files
from composcope.pipeline.job import Job
from composcope.registry.datasets import PLURALS
from composcope.registry.settings import ModelSettings
from composcope.util.loading import versions

logger = logging.getLogger(__name__)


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


def run_weights(job: Job, model: ModelSettings) -> None:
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


_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_LEAST_SAMPLED = 4


def run_encode(
    job: Job,
    backend: str,
    layers: list[int],
    parts: int,
    precision: str,
    resize: str,
    compile: bool,
    device: str,
    batch_size: int | str,
    shard_size: int,
) -> None:
    reuse_freed_memory()
    record = read_record(job)
    record["backend"] = backend  # One model may have one for each kind of item.
    # All that decides a model's vectors, and nothing else: a miss can cost GPU-days.
    identity: adoption.Identity = {
        "backend": backend,
        "recipe": record["recipe"],
        "weights_digest": record["digest"],
        "versions": versions(record["libraries"]),
        "backend_code": code_hash(encoder_files(backend)),
        "precision": precision,
        "resize": resize,
    }
    with open_archive(job.path("dataset")) as archive:
        if record["reads"] and archive.kind not in record["reads"]:
            raise ValueError(
                f"This model cannot read {PLURALS[archive.kind]}. To have it skipped for them, "
                f"add `reads: [{', '.join(record['reads'])}]` to its entry in the config."
            )
        if archive.kind != "image":
            identity["edition"] = adoption.EDITION
        if archive.kind == "text":
            identity["weights_digest"] = record["text_digest"]
        outputs = [FINAL, *layers] + [CUT_SHORT] * (archive.kind != "image")
        keys = {layer: adoption.key_of(identity, layer) for layer in outputs}
        facts = {layer: adoption.recorded_facts(job.store, key) for layer, key in keys.items()}
        job.reserve(Shards(job.store, key).folder for key in keys.values())
        part = _Part(job, archive, keys, parts)
        if part.missing(part.own) or None in facts.values():
            options = Options(device, precision, resize, compile, tuple(layers))
            with loaded(job, record, options) as encoder:
                for layer in keys:
                    facts[layer] = found = encoder.facts.of_layer(layer)
                    adoption.record_encoder(job.store, identity, layer, found)
                part.fill(encoder, identity, batch_size_for(encoder, batch_size), shard_size)
        else:
            logger.info("All %d vectors are in the store", len(part.own))
    warnings = record["warnings"] + (facts[FINAL] or {}).get("warnings", [])
    for warning in warnings:
        logger.warning("Warning: %s", warning)
    write_json(
        job.path("output"),
        {"encoder": identity, "keys": keys, "facts": facts, "warnings": warnings},
    )


@contextmanager
def loaded(job: Job, record: WeightsRecord, options: Options) -> Iterator[Encoder]:
    # The weights job has fetched all files. A compute node may wait minutes for an absent network.
    os.environ["HF_HUB_OFFLINE"] = "1"
    weights = as_weights(record)
    before = statuses(weights.files)
    with open_encoder(record["backend"], weights, options) as encoder:
        # A job can wait for hours, while training overwrites the checkpoint.
        if weights_digest(weights) != record["digest"]:
            job.path("weights").unlink(missing_ok=True)
            raise ValueError("The weights have changed since this run began. Run it again.")
        check_unchanged(before)
        job.check_code()
        yield encoder


def reuse_freed_memory() -> None:
    """glibc returns each large tensor to the system, and the page faults of taking it back cost
    up to a quarter of a CPU encoder's time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


class _Part:
    """This job's share of the data set's distinct items."""

    def __init__(self, job: Job, archive: Archive, keys: dict[int, str], parts: int) -> None:
        self._job, self._archive, self._key, self._parts = job, archive, keys[FINAL], parts
        self._row_of: dict[bytes, int] = {}
        for row, digest in enumerate(archive.digests):
            self._row_of.setdefault(digest, row)
        distinct, part = list(self._row_of), int(job.wildcards["part"])
        self.own = distinct[len(distinct) * part // parts : len(distinct) * (part + 1) // parts]
        self._shards = {layer: Shards(job.store, key) for layer, key in keys.items()}

    def missing(self, digests: Sequence[bytes]) -> list[bytes]:
        lacking = {digest for shards in self._shards.values() for digest in shards.missing(digests)}
        return [digest for digest in digests if digest in lacking]

    def fill(
        self, encoder: Encoder, identity: adoption.Identity, batch_size: int, shard_size: int
    ) -> None:
        def encode_sample(digests: Sequence[bytes]) -> dict[int, Floats]:
            vectors = encode_rows(encoder, self._archive.items, self._rows(digests), batch_size)
            logger.info("Encoded %d images, to compare with stored vectors", len(digests))
            return vectors

        def doubtful(digests: Sequence[bytes]) -> set[bytes]:
            items = zip(digests, self._archive.items(self._rows(digests)), strict=True)
            return {
                digest
                for digest, item in items
                if adoption.was_at_risk(identity["backend"], encoder.facts, item)
            }

        with self._job.store.writing(
            data_digest([self._key, "adoption", self._job.wildcards["part"]])
        ):
            adoption.adopt(
                self._job.store,
                identity,
                self._shards,
                self.missing(self.own),
                lambda digests: self._archive.sizes(self._rows(digests)),
                encode_sample,
                encoder.device_name,
                max(adoption.MOST_SAMPLED // self._parts, _LEAST_SAMPLED),
                doubtful,
            )
        self._encode_the_rest(encoder, batch_size, shard_size)

    def _encode_the_rest(self, encoder: Encoder, batch_size: int, size: int) -> None:
        """One feed serves all shards, so that a GPU does not wait at the start of each."""
        chunks = [self.own[start : start + size] for start in range(0, len(self.own), size)]
        planned = [
            (data_digest([self._key, [digest.hex() for digest in chunk]]), digests)
            for chunk in chunks
            if (digests := self.missing(chunk))
        ]
        batches = [
            self._rows(digests[start : start + batch_size])
            for _, digests in planned
            for start in range(0, len(digests), batch_size)
        ]
        title = f"{self._job.subject} on {encoder.device_name}"
        with (
            feed(encoder, self._archive.items, batches, max(1, self._job.threads - 1)) as ready,
            tqdm(
                None,
                title,
                sum(map(len, batches)),
                unit=self._archive.kind,
                mininterval=2,
                disable=not batches,
            ) as bar,
        ):
            for key, digests in planned:
                of_shard = islice(ready, -(-len(digests) // batch_size))
                with self._job.store.writing(key):
                    # Another run may have done this shard meanwhile.
                    if not self.missing(digests):
                        bar.update(len(digests) * bool([*of_shard]))
                        continue
                    vectors = encode_batches(encoder, of_shard, bar.update)
                    for layer, shards in self._shards.items():
                        if shards.missing(digests):
                            shards.add(digests, vectors[layer], encoder.device_name)
                logger.info("Encoded %d images", len(digests))

    def _rows(self, digests: Sequence[bytes]) -> list[int]:
        return [self._row_of[digest] for digest in digests]


def run_embed(job: Job, layer: int) -> None:
    first, *others = map(read_json, job.paths("parts"))
    with open_archive(job.path("dataset")) as archive:
        labels = archive.labels
        try:
            if any(other != first for other in others):
                raise LookupError("The parts were encoded with different libraries or weights.")
            places = Shards(job.store, first["keys"][str(layer)]).locate(archive.digests)
            warnings = first["warnings"] + _cut_short(job, archive, first["keys"])
        except LookupError as error:
            for part in job.paths("parts"):
                part.unlink(missing_ok=True)
            raise ValueError(f"{error} Run again to encode what is missing.") from error
        recipe = first["encoder"]["recipe"]
        if layer and recipe["pooling"] != "last":
            recipe = recipe | {"pooling": "mean"}
        provenance = {
            **first["encoder"],
            "recipe": recipe,
            "layer": layer or "final",
            **first["facts"][str(layer)],
            "warnings": [] if layer else warnings,
            "data": archive.provenance,
            "images_digest": archive.images_digest(),
            "labels_digest": labels.digest(),
        }

    def build(folder: Path) -> None:
        with create_hdf5(folder / "output", "embeddings") as file:
            origin = gather(places, file, "embeddings")
            labels.write(file)
            file.attrs["provenance"] = json.dumps(provenance | origin, sort_keys=True)

    job.uses(places)
    job.cached(build, content=[provenance, sorted(path.name for path in places)])


def _cut_short(job: Job, archive: Archive, keys: dict[str, str]) -> list[str]:
    if str(CUT_SHORT) not in keys:
        return []
    shards = Shards(job.store, keys[str(CUT_SHORT)])
    job.uses(shards.locate(archive.digests))
    count = int(shards.read(archive.digests).sum())
    warning = (
        f"{count:,} of {len(archive.digests):,} {PLURALS[archive.kind]} are too long for the "
        "model, and were cut short."
    )
    return [warning] if count else []
