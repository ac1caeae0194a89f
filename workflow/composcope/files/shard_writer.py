"""Lock, check and write shards in the background, so that the encoder never waits for the disk."""

import logging
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

from composcope.common.arrays import Floats
from composcope.files.shards import Shards
from composcope.files.store import Store

logger = logging.getLogger(__name__)

Vectors = Future[dict[int, Floats]]


@dataclass
class _Claim:
    needed: Future[bool] = field(default_factory=Future)
    vectors: Vectors = field(default_factory=Future)
    written: Future[None] = field(init=False)


class ShardWriter:
    """`shards` has each layer's."""

    def __init__(self, store: Store, shards: Mapping[int, Shards], device: str) -> None:
        self._store, self._shards, self._device = store, shards, device
        self._index_lock = Lock()

    def claims(
        self, planned: Sequence[tuple[str, Sequence[bytes]]]
    ) -> Generator[Vectors | None, None, None]:
        """For each lock's key and its images: a future to put their vectors in, or None if another
        run has stored them. When the loop ends, everything is on disk.

        While one shard is encoded, the one before is written and the one after is locked.
        """
        claims: deque[_Claim] = deque()
        with ThreadPoolExecutor(3) as pool:

            def begin(index: int) -> None:
                for key, digests in planned[index : index + 1]:
                    claims.append(claim := _Claim())
                    claim.written = pool.submit(self._write, key, digests, claim)

            try:
                begin(0)
                for index in range(len(planned)):
                    claim = claims[-1]
                    either: list[Future[Any]] = [claim.needed, claim.written]
                    wait(either, return_when=FIRST_COMPLETED)
                    if not claim.needed.done():
                        claim.written.result()
                    begin(index + 1)
                    yield claim.vectors if claim.needed.result() else None
                    if index:
                        claims.popleft().written.result()
                for claim in claims:
                    claim.written.result()
            finally:
                for claim in claims:
                    claim.vectors.cancel()

    def _write(self, key: str, digests: Sequence[bytes], claim: _Claim) -> None:
        with self._store.writing(key), suppress(CancelledError):
            with self._index_lock:
                lacking = [
                    layer for layer, shards in self._shards.items() if shards.missing(digests)
                ]
            claim.needed.set_result(bool(lacking))
            if lacking:
                vectors = claim.vectors.result()
                with self._index_lock:
                    for layer in lacking:
                        self._shards[layer].add(digests, vectors[layer], self._device)
                logger.info("Encoded %d images", len(digests))
