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
    return file_digest(path) == path.stem


class Shards:
    """The shards under one encoder key. Reading never needs the store to be writable."""

    def __init__(self, store: Store, key: str) -> None:
        self.folder = store.root / "vectors" / key
        self._seen: set[Path] = set()
        self._intact: dict[Path, bool] = {}
        self._places: dict[bytes, list[tuple[Path, int]]] = defaultdict(list)

    def missing(self, digests: Iterable[bytes]) -> list[bytes]:
        """The digests that no intact shard holds, counting what other jobs have just added."""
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
        """The vectors of a few images."""
        found: dict[int, Floats] = {}
        for path, pairs in self.locate(digests).items():
            with open_hdf5(path, "shard") as file:
                found |= {position: file["vectors"][row] for position, row in pairs}
        return np.array([found[position] for position in range(len(digests))])

    def adopt(self, earlier: "Shards", digests: Sequence[bytes], note: Mapping[str, Any]) -> None:
        """Copy these images' vectors from another key, with a note of why that is right."""
        for path, pairs in earlier.locate(digests).items():
            positions, rows = np.array(pairs).T
            with open_hdf5(path, "shard") as file:
                vectors, device = file["vectors"][()][rows], str(file.attrs["device"])
            self.add([digests[position] for position in positions], vectors, device, note)

    def locate(self, digests: Sequence[bytes]) -> dict[Path, list[tuple[int, int]]]:
        """For each shard needed: (position among `digests`, row in the shard) pairs."""
        if lost := self.missing(digests):
            raise LookupError(f"{len(lost):,} vectors are missing from {self.folder}.")
        places = defaultdict(list)
        for position, digest in enumerate(digests):
            if found := self._find(digest):
                places[found[0]].append((position, found[1]))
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
    """Copy located vectors into a new HDF5 dataset, a shard at a time. Returns their origin."""
    count, devices, adoptions = sum(map(len, places.values())), set(), set()
    for path, pairs in places.items():
        positions, rows = np.array(pairs).T
        with open_hdf5(path, "shard") as file:
            vectors = file["vectors"][()][rows]
            devices.add(str(file.attrs["device"]))
            adoptions.add(file.attrs.get("adopted"))
        matrix = target.require_dataset(name, (count, vectors.shape[1]), np.float32)
        starts = np.flatnonzero(np.diff(positions, prepend=-2) != 1)
        for start, run in zip(positions[starts], np.split(vectors, starts[1:]), strict=True):
            matrix[start : start + len(run)] = run
    adopted = [*map(json.loads, sorted(filter(None, adoptions)))]
    return {"devices": sorted(devices)} | ({"adopted": adopted} if adopted else {})
