"""The version of every stored format, and the checks on opening one."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from composcope.files.atomic import replacing

VERSIONS = {
    "store": 1,
    "entry": 1,
    "dataset": 1,
    "shard": 1,
    "encoder": 1,
    "embeddings": 1,
    "probes": 1,
    "results": 1,
    "signature": 1,
    "concept-model": 1,
}


# Versions that only files with newer features have. All others stay readable by older releases.
_NEWEST = VERSIONS | {"signature": 2, "dataset": 2, "embeddings": 2, "concept-model": 2}


def header(kind: str) -> dict[str, Any]:
    return {"format": f"composcope-{kind}", "format_version": VERSIONS[kind]}


def check_header(found: Mapping[str, Any], kind: str, path: Path) -> None:
    if found.get("format") != f"composcope-{kind}":
        raise ValueError(f"{path} is not a composcope {kind} file.")
    if found["format_version"] > _NEWEST[kind]:
        raise ValueError(
            f"{path} comes from a newer release of composcope ({kind} format "
            f"{found['format_version']}; this release reads up to {_NEWEST[kind]}). Upgrade it."
        )


def read_json(path: Path, kind: str | None = None) -> dict[str, Any]:
    data: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    if kind:
        check_header(data, kind, path)
    return data


class _PatientFile(io.FileIO):
    """Keeps a failed write to itself. HDF5 writes from destructors, where it would lose the error
    or crash on it."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        left = whole = memoryview(data).cast("B")
        try:
            while left and not self.error:
                left = left[super().write(left) :]
        except OSError as error:
            self.error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0


@contextmanager
def create_hdf5(path: Path, kind: str) -> Iterator[h5py.File]:
    # Through a Python file, so that a full disk is a plain OSError and HDF5 takes no lock,
    # which fails on NFS and Lustre. There is one writer, and the file appears by renaming.
    with replacing(path) as temporary, _PatientFile(temporary, "w+") as raw:
        try:
            with h5py.File(raw, "w") as file:
                file.attrs.update(header(kind))
                yield file
        finally:
            if raw.error:
                raise raw.error


@contextmanager
def open_hdf5(path: Path, kind: str) -> Iterator[h5py.File]:
    if path.is_file() and not h5py.is_hdf5(path):
        raise ValueError(f"{path} is not a composcope {kind} file.")
    with h5py.File(path, "r", locking=False) as file:
        check_header(file.attrs, kind, path)
        yield file
