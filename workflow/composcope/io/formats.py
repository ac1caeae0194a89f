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
    "concept-model": 4,
}


# These leave the store, which checks all that it holds, and are small enough to check on opening.
_WITH_CHECKSUM = ("signature", "concept-model", "probes")


def header(kind: str) -> dict[str, Any]:
    """Return the fields that give a file's kind and the version of its format."""
    return {"format": f"composcope-{kind}", "format_version": VERSIONS[kind]}


def check_header(fields: Mapping[str, Any], kind: str, path: Path) -> None:
    """Refuse a file of another kind, or one in a newer format than this release reads."""
    if fields.get("format") != f"composcope-{kind}":
        raise ValueError(f"{path} is not a composcope {kind} file.")
    if fields["format_version"] > VERSIONS[kind]:
        raise ValueError(
            f"{path} comes from a newer release of composcope ({kind} format "
            f"{fields['format_version']}; this release reads up to {VERSIONS[kind]}). Upgrade it."
        )


def read_json(path: Path, kind: str | None = None) -> dict[str, Any]:
    """Return the object in a JSON file. With a `kind`, check its header too."""
    with reading(path):
        data: dict[str, Any] = {**json.loads(path.read_text(encoding="utf-8"))}
        if kind:
            check_header(data, kind, path)
    return data


def damaged(path: object, detail: object) -> ValueError:
    """Return the error for a file whose content is not as it was written."""
    return ValueError(f"{path} is damaged ({detail}). Restore it, or delete it and make it again.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong with its content."""
    try:
        yield
    except OSError as error:
        # With a number, it is the system's error, such as for a missing file, and not HDF5's.
        if error.errno:
            raise error from None
        raise damaged(path, error) from None
    except (LookupError, RuntimeError, TypeError, UnicodeError, json.JSONDecodeError) as error:
        raise damaged(path, error) from None


class _PatientFile(io.FileIO):
    """A file that keeps a failed write to itself.

    HDF5 writes from destructors, where it would lose the error or crash on it.
    """

    error: OSError | None = None

    def write(self, data: Any) -> int:
        whole = memoryview(data).cast("B")
        remaining = whole
        try:
            while remaining and not self.error:
                written = super().write(remaining)
                remaining = remaining[written:]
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
    """Yield a new file with its header. It appears at `path` only if the block succeeds."""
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
    """Yield a checked file, for a block that does nothing but read it."""
    with hold_hdf5(path, kind) as file, reading(path):
        yield file


@contextmanager
def hold_hdf5(path: Path, kind: str) -> Iterator[h5py.File]:
    """Yield a checked file to keep open during other work, whose errors are not its fault."""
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
        place = heap.end()
        end = heap.start() + int.from_bytes(heap[1], "little")
        while place + 16 <= min(end, len(data)):
            index, length = struct.unpack_from("<H6xQ", data, place)
            if index == length == 0:
                return True
            if index == 0:
                # The heap's free space, whose length includes its header.
                place += length
            else:
                padded_length = (length + 7) // 8 * 8
                place += 16 + padded_length
    return False


def _checksum(file: h5py.File) -> str:
    digest = hashlib.sha256()

    def add(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            digest.update(name.encode() + np.asarray(item[()]).tobytes())

    file.visititems(add)
    return digest.hexdigest()
