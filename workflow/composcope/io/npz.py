"""Read the arrays of an npz file without loading it whole. No pickle is ever opened."""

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

from composcope.core.arrays import Integers
from composcope.core.matrices import LazyMatrix
from composcope.io.images import Pixels

_BLOCK_BYTES = 2**23
# Where in a zip member's local header the lengths of its name and its extra field stand.
_LENGTHS_OFFSET = 26


class PickledArray(ValueError):
    """An array was asked for that only a pickle's code could make."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name!r} is an array of objects, which is a pickle and is never opened. Save text "
            "with dtype=str."
        )


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return an array's shape, whether it is in Fortran's order, and its type."""
    if npy.read_magic(member) == (1, 0):
        return npy.read_array_header_1_0(member)
    return npy.read_array_header_2_0(member)


def member_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Return the shape of each array, from its header alone."""
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith(".npy"):
                with archive.open(name) as member:
                    shapes[name.removesuffix(".npy")] = _header(member)[0]
    return shapes


def stream_rows(path: Path, name: str, rows: Integers, kinds: str = "") -> Iterator[Pixels]:
    """Yield the ascending `rows` of a stored or deflated array, of uint8 or of these `kinds`."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
            shape, fortran_order, dtype = _header(member)
            count, *row_shape = shape
            if fortran_order or not (dtype == np.uint8 or dtype.kind in kinds):
                raise ValueError(f"In {path}, {name!r} should be uint8 in C order, but is {dtype}.")
            row_bytes = math.prod(row_shape) * dtype.itemsize
            step = max(1, _BLOCK_BYTES // row_bytes)
            # To the end, even past the last row wanted: only there is the zip's checksum tested.
            for start in range(0, count, step):
                data = member.read(step * row_bytes)
                block = np.frombuffer(data, dtype).reshape(min(step, count - start), *row_shape)
                first, last = np.searchsorted(rows, [start, start + step])
                yield from block[rows[first:last] - start]
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is damaged ({error}). Get it again.") from error


def open_members(path: Path) -> dict[str, Any]:
    """Return the arrays by name. An uncompressed one is mapped from disk, not read.

    A pickled one has a shape, but raises `PickledArray` if it is read.
    """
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
                offset = _member_offset(raw, info) + header_length
                order: Literal["C", "F"] = "F" if fortran_order else "C"
                arrays[name] = np.memmap(path, dtype, "r", offset, shape, order)
            else:
                whole = cache(partial(_read_member, path, name))
                arrays[name] = LazyMatrix(shape, dtype, partial(_sliced, whole))
    return arrays


def _member_offset(raw: IO[bytes], info: zipfile.ZipInfo) -> int:
    """Return where in the zip file a member's bytes begin."""
    # They follow the local header, whose extra field differs from the directory's.
    raw.seek(info.header_offset + _LENGTHS_OFFSET)
    name_length, extra_length = struct.unpack("<HH", raw.read(4))
    return int(raw.tell() + name_length + extra_length)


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
