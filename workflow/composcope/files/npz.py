"""Stream rows out of an npz member. `np.load` would hold all of it, whatever `mmap_mode` says."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from composcope.arrays import Integers
from composcope.files.images import Pixels

_BLOCK_BYTES = 2**23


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
