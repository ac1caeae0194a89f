"""Encode the images that the store lacks, for one part of a data set."""

import ctypes
import logging
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tqdm import tqdm

from composcope.declarations.entries import backend_module
from composcope.encoders.contract import FINAL, Encoder, Options
from composcope.encoders.running import encode_rows, open_encoder
from composcope.files.archive import Archive, open_archive
from composcope.files.atomic import check_unchanged, statuses, write_json
from composcope.files.digests import data_digest
from composcope.files.shards import Shards
from composcope.libraries import versions
from composcope.planning.code import CodeHashes
from composcope.stages.job import PACKAGE, Job
from composcope.stages.weights import WeightsRecord, as_weights, read_record, weights_digest

logger = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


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
    options = Options(job.runtime["device"], precision, resize, compile, tuple(layers))
    # All that decides a model's vectors, and nothing else: a miss can cost GPU-days.
    identity = {
        "backend": backend,
        "recipe": record["recipe"],
        "weights_digest": record["digest"],
        "versions": versions(record["libraries"]),
        "backend_code": CodeHashes(PACKAGE)(backend_module(backend)),
        "precision": precision,
        "resize": resize,
    }
    keys = {layer: data_digest([identity, layer]) for layer in (FINAL, *layers)}
    with open_archive(job.path("dataset")) as archive:
        _fill(job, record, archive, keys, options, parts)
    write_json(job.path("output"), {"encoder": identity, "keys": keys})


@contextmanager
def loaded(job: Job, record: WeightsRecord, options: Options) -> Iterator[Encoder]:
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


def _fill(
    job: Job,
    record: WeightsRecord,
    archive: Archive,
    keys: dict[int, str],
    options: Options,
    parts: int,
) -> None:
    row_of: dict[bytes, int] = {}
    for row, digest in enumerate(archive.digests):
        row_of.setdefault(digest, row)
    distinct = list(row_of)
    part, size = int(job.wildcards["part"]), job.runtime["shard_size"]
    own = distinct[len(distinct) * part // parts : len(distinct) * (part + 1) // parts]
    shards = {layer: Shards(job.store, key) for layer, key in keys.items()}

    def missing(digests: list[bytes]) -> list[bytes]:
        lacking = {digest for each in shards.values() for digest in each.missing(digests)}
        return [digest for digest in digests if digest in lacking]

    if not (wanted := missing(own)):
        logger.info("All %d vectors are in the store", len(own))
        return
    with ExitStack() as stack:
        encoder = stack.enter_context(loaded(job, record, options))
        title = f"{job.subject} on {encoder.device_name}"
        bar = stack.enter_context(tqdm(None, title, len(wanted), unit="image", mininterval=2))
        for start in range(0, len(own), size):
            chunk = own[start : start + size]
            with job.store.writing(data_digest([keys[FINAL], [each.hex() for each in chunk]])):
                if not (digests := missing(chunk)):
                    continue
                rows = [row_of[digest] for digest in digests]
                workers = max(1, job.threads - 1)
                outputs = encode_rows(
                    encoder, archive.images, rows, job.runtime["batch_size"], workers, bar.update
                )
                for layer, vectors in outputs.items():
                    if shards[layer].missing(digests):
                        shards[layer].add(digests, vectors, encoder.device_name)
                bar.clear()
                logger.info("Encoded %d images", len(digests))
