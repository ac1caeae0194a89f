"""The stages that find a model's weights, and turn items into vectors."""

import ctypes
import json
import logging
import math
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any, TypedDict, cast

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
from composcope.util.progress import progress

# The numbers of two options of glibc's `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
# However many parts there are, each may compare so many items with stored vectors.
_LEAST_SAMPLED = 4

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
    """Return the record that the weights stage wrote for this job's model."""
    return cast(WeightsRecord, read_json(job.path("weights")))


def run_weights(job: Job, model: ModelSettings) -> None:
    """Find or download a model's files, and write their `WeightsRecord`."""
    weights = locate_weights(model)
    job.watch([*weights.files, *weights.text_files])
    record = asdict(weights) | {"files": [str(path) for path in weights.files]}
    del record["text_files"]
    digest = weights_digest(weights)
    text_file_digests = sorted(map(file_digest, weights.text_files))
    text_digest = data_digest([digest, text_file_digests]) if text_file_digests else digest
    identity = {"backend": model["backend"], "digest": digest, "text_digest": text_digest}
    write_json(job.path("output"), record | identity)


def weights_digest(weights: Weights) -> str:
    """Return a digest of the content of a model's files, whatever their names."""
    return data_digest(sorted(map(file_digest, weights.files)))


def as_weights(record: WeightsRecord) -> Weights:
    files = [Path(path) for path in record["files"]]
    return Weights(record["recipe"], files, tuple(record["libraries"]), record["has_text_tower"])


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
    """Put the vectors of one part of a data set in the store, and write their keys.

    The model is loaded only if the store lacks a vector, or its record of the encoder.
    """
    reuse_freed_memory()
    record = read_record(job)
    record["backend"] = backend  # One model may have one for each kind of item.
    with open_archive(job.path("dataset")) as archive:
        _check_model_reads(record, archive.kind)
        identity = _identity(record, archive.kind, precision, resize)
        outputs = [FINAL, *layers]
        if archive.kind != "image":
            outputs.append(CUT_SHORT)
        keys = {layer: adoption.key_of(identity, layer) for layer in outputs}
        facts = {layer: adoption.recorded_facts(job.store, key) for layer, key in keys.items()}
        job.reserve(Shards(job.store, key).folder for key in keys.values())
        part = _Part(job, archive, keys, parts)
        if part.missing(part.digests) or None in facts.values():
            options = Options(device, precision, resize, compile, tuple(layers))
            with loaded(job, record, options) as encoder:
                for layer in keys:
                    layer_facts = encoder.facts.of_layer(layer)
                    adoption.record_encoder(job.store, identity, layer, layer_facts)
                    facts[layer] = layer_facts
                part.fill(encoder, identity, batch_size_for(encoder, batch_size), shard_size)
        else:
            logger.info("All %d vectors are in the store", len(part.digests))
    warnings = record["warnings"] + (facts[FINAL] or {}).get("warnings", [])
    for warning in warnings:
        logger.warning("Warning: %s", warning)
    write_json(
        job.path("output"),
        {"encoder": identity, "keys": keys, "facts": facts, "warnings": warnings},
    )


def _check_model_reads(record: WeightsRecord, kind: str) -> None:
    if record["reads"] and kind not in record["reads"]:
        raise ValueError(
            f"This model cannot read {PLURALS[kind]}. To have it skipped for them, "
            f"add `reads: [{', '.join(record['reads'])}]` to its entry in the config."
        )


def _identity(record: WeightsRecord, kind: str, precision: str, resize: str) -> adoption.Identity:
    """Return all that decides a model's vectors, and nothing else: a miss can cost GPU-days."""
    identity: adoption.Identity = {
        "backend": record["backend"],
        "recipe": record["recipe"],
        "weights_digest": record["text_digest"] if kind == "text" else record["digest"],
        "versions": versions(record["libraries"]),
        "backend_code": code_hash(encoder_files(record["backend"])),
        "precision": precision,
        "resize": resize,
    }
    if kind != "image":
        identity["edition"] = adoption.EDITION
    return identity


@contextmanager
def loaded(job: Job, record: WeightsRecord, options: Options) -> Iterator[Encoder]:
    """Yield the model on its device, unless its weights or the code have changed meanwhile."""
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
    """Have glibc keep freed memory.

    It would return each large tensor to the system, and the page faults of taking it back cost
    up to a quarter of a CPU encoder's time.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


class _Part:
    """This job's share of the data set's distinct items."""

    def __init__(self, job: Job, archive: Archive, keys: dict[int, str], parts: int) -> None:
        self._job = job
        self._archive = archive
        self._key = keys[FINAL]
        self._parts = parts
        self._shards = {layer: Shards(job.store, key) for layer, key in keys.items()}
        self._row_of: dict[bytes, int] = {}
        for row, digest in enumerate(archive.digests):
            self._row_of.setdefault(digest, row)
        distinct = list(self._row_of)
        part = int(job.wildcards["part"])
        start = len(distinct) * part // parts
        stop = len(distinct) * (part + 1) // parts
        self.digests = distinct[start:stop]

    def missing(self, digests: Sequence[bytes]) -> list[bytes]:
        """Return those of the items whose vector the store lacks for any layer."""
        lacking: set[bytes] = set()
        for shards in self._shards.values():
            lacking.update(shards.missing(digests))
        return [digest for digest in digests if digest in lacking]

    def fill(
        self, encoder: Encoder, identity: adoption.Identity, batch_size: int, shard_size: int
    ) -> None:
        """Put all of this part's vectors in the store: adopted if possible, or else encoded."""
        self._adopt(encoder, identity, batch_size)
        self._encode_the_rest(encoder, batch_size, shard_size)

    def _adopt(self, encoder: Encoder, identity: adoption.Identity, batch_size: int) -> None:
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

        lock_key = data_digest([self._key, "adoption", self._job.wildcards["part"]])
        with self._job.store.writing(lock_key):
            adoption.adopt(
                self._job.store,
                identity,
                self._shards,
                wanted=self.missing(self.digests),
                sizes_of=lambda digests: self._archive.sizes(self._rows(digests)),
                encode=encode_sample,
                device=encoder.device_name,
                most=max(adoption.MOST_SAMPLED // self._parts, _LEAST_SAMPLED),
                doubtful=doubtful,
            )

    def _unfinished_shards(self, shard_size: int) -> list[tuple[str, list[bytes]]]:
        """Return the key to lock, and the missing items, of each shard that lacks any."""
        unfinished = []
        for start in range(0, len(self.digests), shard_size):
            chunk = self.digests[start : start + shard_size]
            missing = self.missing(chunk)
            if missing:
                key = data_digest([self._key, [digest.hex() for digest in chunk]])
                unfinished.append((key, missing))
        return unfinished

    def _encode_the_rest(self, encoder: Encoder, batch_size: int, shard_size: int) -> None:
        unfinished = self._unfinished_shards(shard_size)
        batches = []
        for _, digests in unfinished:
            for start in range(0, len(digests), batch_size):
                batches.append(self._rows(digests[start : start + batch_size]))
        workers = max(1, self._job.threads - 1)
        # One feed serves all shards, so that a GPU does not wait at the start of each.
        with (
            feed(encoder, self._archive.items, batches, workers) as ready,
            progress(
                None,
                f"{self._job.subject} on {encoder.device_name}",
                total=sum(map(len, batches)),
                unit=self._archive.kind,
                mininterval=2,
                disable=not batches,
            ) as bar,
        ):
            for key, digests in unfinished:
                of_shard = islice(ready, math.ceil(len(digests) / batch_size))
                with self._job.store.writing(key):
                    # Another run may have done this shard meanwhile.
                    if not self.missing(digests):
                        # Its batches must leave the feed, or the next shard would get them.
                        list(of_shard)
                        bar.update(len(digests))
                        continue
                    vectors = encode_batches(encoder, of_shard, bar.update)
                    for layer, shards in self._shards.items():
                        if shards.missing(digests):
                            shards.add(digests, vectors[layer], encoder.device_name)
                logger.info("Encoded %d images", len(digests))

    def _rows(self, digests: Sequence[bytes]) -> list[int]:
        return [self._row_of[digest] for digest in digests]


def run_embed(job: Job, layer: int) -> None:
    """Gather one layer's vectors from the store into a file, in the order of the data set's
    rows.
    """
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
        provenance = _provenance(first, archive, layer, warnings)

    def build(folder: Path) -> None:
        with create_hdf5(folder / "output", "embeddings") as file:
            origin = gather(places, file, "embeddings")
            labels.write(file)
            file.attrs["provenance"] = json.dumps(provenance | origin, sort_keys=True)

    job.uses(places)
    job.cached(build, content=[provenance, sorted(path.name for path in places)])


def _provenance(
    part_record: dict[str, Any], archive: Archive, layer: int, warnings: list[str]
) -> dict[str, Any]:
    """Return what an embeddings file says about the model and the data that it came from."""
    recipe = part_record["encoder"]["recipe"]
    if layer and recipe["pooling"] != "last":
        recipe = recipe | {"pooling": "mean"}
    return {
        **part_record["encoder"],
        "recipe": recipe,
        "layer": layer or "final",
        **part_record["facts"][str(layer)],
        "warnings": [] if layer else warnings,
        "data": archive.provenance,
        "images_digest": archive.images_digest(),
        "labels_digest": archive.labels.digest(),
    }


def _cut_short(job: Job, archive: Archive, keys: dict[str, str]) -> list[str]:
    """Return a warning if the model saw only the start of some texts or sounds."""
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
