"""One encoder's vectors, kept by image digest in shards that are named by their own hash."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from composcope.core.arrays import Floats
from composcope.io.disk import data_digest, file_digest
from composcope.io.formats import create_hdf5, open_hdf5
from composcope.io.store import Store

logger = logging.getLogger(__name__)


def is_intact_shard(path: Path) -> bool:
    """Say whether a shard still has the hash that it is named by."""
    return file_digest(path) == path.stem


class Shards:
    """The shards under one encoder key. Reading never needs the store to be writable."""

    def __init__(self, store: Store, key: str) -> None:
        self.folder = store.root / "vectors" / key
        self._seen: set[Path] = set()
        self._intact: dict[Path, bool] = {}
        self._places: dict[bytes, list[tuple[Path, int]]] = defaultdict(list)

    def missing(self, digests: Iterable[bytes]) -> list[bytes]:
        """Return the digests that no intact shard holds, counting what other jobs just added."""
        for path in sorted(set(self.folder.glob("*.h5")) - self._seen):
            self._index(path)
        return [digest for digest in digests if self._find(digest) is None]

    def add(
        self,
        digests: Sequence[bytes],
        vectors: Floats,
        device: str,
        adopted: Mapping[str, Any] | None = None,
    ) -> None:
        """Write one shard. The caller holds a lock that covers these digests."""
        partial = self.folder / f"{data_digest([digest.hex() for digest in digests])}.partial"
        with create_hdf5(partial, "shard") as file:
            file.attrs["device"] = device
            if adopted:
                file.attrs["adopted"] = json.dumps(adopted, sort_keys=True)
            file["digests"] = np.frombuffer(b"".join(digests), np.uint8).reshape(len(digests), -1)
            file["vectors"] = vectors.astype(np.float32)
        path = partial.replace(self.folder / f"{file_digest(partial)}.h5")
        self._seen.discard(path)
        self._intact[path] = True

    def read(self, digests: Sequence[bytes]) -> Floats:
        """Return the vectors of a few images."""
        vectors: dict[int, Floats] = {}
        for path, pairs in self.locate(digests).items():
            with open_hdf5(path, "shard") as file:
                for position, row in pairs:
                    vectors[position] = file["vectors"][row]
        return np.array([vectors[position] for position in range(len(digests))])

    def adopt(self, earlier: "Shards", digests: Sequence[bytes], note: Mapping[str, Any]) -> None:
        """Copy these images' vectors from another key, with a note of why that is right."""
        for path, pairs in earlier.locate(digests).items():
            positions, rows = np.array(pairs).T
            with open_hdf5(path, "shard") as file:
                vectors = file["vectors"][()][rows]
                device = str(file.attrs["device"])
            self.add([digests[position] for position in positions], vectors, device, note)

    def locate(self, digests: Sequence[bytes]) -> dict[Path, list[tuple[int, int]]]:
        """Return pairs of (position among `digests`, row in the shard) for each shard needed."""
        lost = self.missing(digests)
        if lost:
            raise LookupError(f"{len(lost):,} vectors are missing from {self.folder}.")
        places = defaultdict(list)
        for position, digest in enumerate(digests):
            place = self._find(digest)
            if place:
                path, row = place
                places[path].append((position, row))
        return dict(places)

    def _index(self, path: Path) -> None:
        self._seen.add(path)
        # HDF5 can crash or hang on a damaged file, so nothing is opened before it is verified.
        if path not in self._intact:
            self._intact[path] = is_intact_shard(path)
        if not self._intact[path]:
            logger.warning("Shard %s is damaged and will not be used", path)
            return
        with open_hdf5(path, "shard") as file:
            for row, digest in enumerate(file["digests"][()]):
                self._places[digest.tobytes()].append((path, row))

    def _find(self, digest: bytes) -> tuple[Path, int] | None:
        return min(self._places.get(digest, ()), default=None)


def gather(
    places: dict[Path, list[tuple[int, int]]], target: h5py.Group, name: str
) -> dict[str, Any]:
    """Copy located vectors into a new HDF5 dataset, a shard at a time, and return their origin."""
    count = sum(len(pairs) for pairs in places.values())
    devices = set()
    adoptions = set()
    for path, pairs in places.items():
        positions, rows = np.array(pairs).T
        with open_hdf5(path, "shard") as file:
            vectors = file["vectors"][()][rows]
            devices.add(str(file.attrs["device"]))
            if file.attrs.get("adopted"):
                adoptions.add(file.attrs["adopted"])
        matrix = target.require_dataset(name, (count, vectors.shape[1]), np.float32)
        # Each run of consecutive positions is written at once.
        starts = np.flatnonzero(np.diff(positions, prepend=-2) != 1)
        for start, run in zip(positions[starts], np.split(vectors, starts[1:]), strict=True):
            matrix[start : start + len(run)] = run
    origin: dict[str, Any] = {"devices": sorted(devices)}
    if adoptions:
        origin["adopted"] = [json.loads(note) for note in sorted(adoptions)]
    return origin
