"""Stream or map the arrays of an npz. `np.load` holds each whole, whatever `mmap_mode` says."""

import math
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.lib import format as npy

from composcope.common.arrays import Integers
from composcope.files.images import Pixels
from composcope.files.matrices import LazyMatrix

_BLOCK_BYTES = 2**23


class PickledArray(ValueError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name!r} is an array of objects, which is a pickle and is never opened. Save text "
            "with dtype=str."
        )


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    old = npy.read_magic(member) == (1, 0)
    return npy.read_array_header_1_0(member) if old else npy.read_array_header_2_0(member)


def member_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith(".npy"):
                with archive.open(name) as member:
                    shapes[name.removesuffix(".npy")] = _header(member)[0]
    return shapes


def stream_rows(path: Path, name: str, rows: Integers) -> Iterator[Pixels]:
    """The ascending `rows` of a uint8 array, stored or deflated."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
            (count, *shape), fortran_order, dtype = _header(member)
            if fortran_order or dtype != np.uint8:
                raise ValueError(f"In {path}, {name!r} should be uint8 in C order, but is {dtype}.")
            step = max(1, _BLOCK_BYTES // math.prod(shape))
            # To the end, even past the last row wanted: only there is the zip's checksum tested.
            for start in range(0, count, step):
                data = member.read(step * math.prod(shape))
                block = np.frombuffer(data, np.uint8).reshape(min(step, count - start), *shape)
                first, last = np.searchsorted(rows, [start, start + step])
                yield from block[rows[first:last] - start]
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is damaged ({error}). Get it again.") from error


def open_members(path: Path) -> dict[str, Any]:
    """Every array but pickled ones. An uncompressed one is mapped from disk, not read."""
    arrays: dict[str, Any] = {}
    with zipfile.ZipFile(path) as archive, path.open("rb") as raw:
        for info in archive.infolist():
            if not info.filename.endswith(".npy"):
                continue
            with archive.open(info) as member:
                shape, fortran_order, dtype = _header(member)
                header_length = member.tell()
            name = info.filename.removesuffix(".npy")
            if dtype.hasobject:
                arrays[name] = LazyMatrix(shape, dtype, partial(_refuse_pickle, name))
            elif info.compress_type == zipfile.ZIP_STORED and shape and all(shape):
                # The data follow the local header, whose extra field differs from the directory's.
                raw.seek(info.header_offset + 26)
                lengths = struct.unpack("<HH", raw.read(4))
                offset = raw.tell() + sum(lengths) + header_length
                order: Literal["C", "F"] = "F" if fortran_order else "C"
                arrays[name] = np.memmap(path, dtype, "r", offset, shape, order)
            else:
                whole = cache(partial(_read_member, path, name))
                arrays[name] = LazyMatrix(shape, dtype, partial(_sliced, whole))
    return arrays


def _read_member(path: Path, name: str) -> Any:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return arrays[name]
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is damaged ({error}).") from error


def _sliced(whole: Callable[[], Any], rows: slice) -> Any:
    return whole()[rows]


def _refuse_pickle(name: str, rows: slice) -> Any:
    raise PickledArray(name)
