"""The version of every stored format, and the checks on opening one."""

import hashlib
import io
import json
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from composcope.io.disk import replacing

VERSIONS = {
    "store": 1,
    "entry": 1,
    "dataset": 2,
    "shard": 1,
    "encoder": 1,
    "embeddings": 2,
    "probes": 1,
    "results": 1,
    "signature": 2,
    "concept-model": 3,
}


# These leave the store, which checks all that it holds, and are small enough to check on opening.
_WITH_CHECKSUM = ("signature", "concept-model", "probes")


def header(kind: str) -> dict[str, Any]:
    return {"format": f"composcope-{kind}", "format_version": VERSIONS[kind]}


def check_header(found: Mapping[str, Any], kind: str, path: Path) -> None:
    if found.get("format") != f"composcope-{kind}":
        raise ValueError(f"{path} is not a composcope {kind} file.")
    if found["format_version"] > VERSIONS[kind]:
        raise ValueError(
            f"{path} comes from a newer release of composcope ({kind} format "
            f"{found['format_version']}; this release reads up to {VERSIONS[kind]}). Upgrade it."
        )


def read_json(path: Path, kind: str | None = None) -> dict[str, Any]:
    with reading(path):
        data: dict[str, Any] = {**json.loads(path.read_text(encoding="utf-8"))}
        if kind:
            check_header(data, kind, path)
    return data


def damaged(path: object, detail: object) -> ValueError:
    return ValueError(f"{path} is damaged ({detail}). Restore it, or delete it and make it again.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong with its content."""
    try:
        yield
    except OSError as error:
        # With a number, it is the system's error, such as for a missing file, and not HDF5's.
        raise (error if error.errno else damaged(path, error)) from None
    except (LookupError, RuntimeError, TypeError, UnicodeError, json.JSONDecodeError) as error:
        raise damaged(path, error) from None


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
                if kind in _WITH_CHECKSUM:
                    file.attrs["sha256"] = _checksum(file)
        finally:
            if raw.error:
                raise raw.error


@contextmanager
def open_hdf5(path: Path, kind: str) -> Iterator[h5py.File]:
    """For a block that does nothing but read the file."""
    with hold_hdf5(path, kind) as file, reading(path):
        yield file


@contextmanager
def hold_hdf5(path: Path, kind: str) -> Iterator[h5py.File]:
    """For a file that stays open during other work, whose errors are not the file's fault."""
    if path.is_file() and not h5py.is_hdf5(path):
        raise ValueError(f"{path} is not a composcope {kind} file.")
    with reading(path):
        if kind in _WITH_CHECKSUM and _has_zeroed_heap(path.read_bytes()):
            raise damaged(path, "some of it is zeros")
        file = h5py.File(path, "r", locking=False)
    with file:
        with reading(path):
            check_header(file.attrs, kind, path)
            if "sha256" in file.attrs and file.attrs["sha256"] != _checksum(file):
                raise damaged(path, "its checksum differs")
        yield file


def _has_zeroed_heap(data: bytes) -> bool:
    """HDF5 keeps texts in heaps, and loops for ever at an entry of theirs whose length is 0."""
    for heap in re.finditer(b"GCOL\x01\0\0\0(.{8})", data, re.DOTALL):
        place, end = heap.end(), heap.start() + int.from_bytes(heap[1], "little")
        while place + 16 <= min(end, len(data)):
            index, length = struct.unpack_from("<H6xQ", data, place)
            if index == length == 0:
                return True
            place += 16 + -(-length // 8) * 8 if index else length
    return False


def _checksum(file: h5py.File) -> str:
    digest = hashlib.sha256()

    def add(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            digest.update(name.encode() + np.asarray(item[()]).tobytes())

    file.visititems(add)
    return digest.hexdigest()
