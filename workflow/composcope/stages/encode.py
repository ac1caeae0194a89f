"""Encode the items that the store lacks, for one part of a data set."""

import ctypes
import logging
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice

from tqdm import tqdm

from composcope.common.arrays import Floats
from composcope.common.libraries import versions
from composcope.declarations.entries import backend_module
from composcope.declarations.items import PLURALS
from composcope.encoders import adoption
from composcope.encoders.contract import CUT_SHORT, FINAL, Encoder, Options
from composcope.encoders.running import (
    batch_size_for,
    encode_batches,
    encode_rows,
    feed,
    open_encoder,
)
from composcope.files.archive import Archive, open_archive
from composcope.files.atomic import check_unchanged, statuses, write_json
from composcope.files.digests import data_digest
from composcope.files.shard_writer import ShardWriter
from composcope.files.shards import Shards
from composcope.planning.code import CodeHashes
from composcope.stages.job import PACKAGE, Job
from composcope.stages.weights import WeightsRecord, as_weights, read_record, weights_digest

logger = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_LEAST_SAMPLED = 4


def run(
    job: Job,
    backend: str,
    layers: list[int],
    parts: int,
    precision: str,
    resize: str,
    compile: bool,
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
        "backend_code": CodeHashes(PACKAGE)(backend_module(backend)),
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
        part = _Part(job, archive, keys, parts)
        if part.missing(part.own) or None in facts.values():
            options = Options(job.runtime["device"], precision, resize, compile, tuple(layers))
            with loaded(job, record, options) as encoder:
                for layer in keys:
                    facts[layer] = found = encoder.facts.of_layer(layer)
                    adoption.record_encoder(job.store, identity, layer, found)
                part.fill(encoder, identity)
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

    def fill(self, encoder: Encoder, identity: adoption.Identity) -> None:
        batch_size = batch_size_for(encoder, self._job.runtime["batch_size"])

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
        self._encode_the_rest(encoder, batch_size)

    def _encode_the_rest(self, encoder: Encoder, batch_size: int) -> None:
        """One feed serves all shards, so that a GPU does not wait at the start of each."""
        size = self._job.runtime["shard_size"]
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
        writer = ShardWriter(self._job.store, self._shards, encoder.device_name)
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
            closing(writer.claims(planned)) as claims,
        ):
            for (_, digests), shard in zip(planned, claims, strict=True):
                of_shard = islice(ready, -(-len(digests) // batch_size))
                # Another run may have done this shard meanwhile.
                if shard is None:
                    bar.update(len(digests) * bool([*of_shard]))
                else:
                    shard.set_result(encode_batches(encoder, of_shard, bar.update))

    def _rows(self, digests: Sequence[bytes]) -> list[int]:
        return [self._row_of[digest] for digest in digests]
