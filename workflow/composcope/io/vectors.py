"""Open the embeddings in a user's file, with their ids. No pickle's code is ever run."""

import math
import pickle
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import IO, Any, Literal

import h5py
import numpy as np
import safetensors
from numpy.lib import format as npy

from composcope.core.arrays import Integers
from composcope.core.matrices import (
    LazyMatrix,
    Vectors,
    as_ids,
    as_matrix,
    identifies_rows,
    is_id_name,
)
from composcope.io.archive import COLUMNS
from composcope.io.formats import check_header, reading
from composcope.io.images import Pixels
from composcope.io.vector_tables import frame_arrays, read_frame
from composcope.util.messages import listing, unknown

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


_NOT_EMBEDDINGS = re.compile(
    r"(.*[_/.])?(masks?|labels?|targets?|y|ids|codes|classes|factors|attributes)(_(train|val|test))?",
    re.IGNORECASE,
)
_UNREADABLE = (
    OSError,
    RuntimeError,
    ValueError,
    EOFError,
    zipfile.BadZipFile,
    safetensors.SafetensorError,
)


@contextmanager
def open_arrays(path: Path, label_columns: Collection[str] = ()) -> Iterator[dict[str, Any]]:
    """A file's arrays by name, left on disk where the format allows. Errors name the file."""
    if not path.is_file():
        raise ValueError(f"The embeddings file {path} does not exist.")
    with ExitStack() as stack:
        try:
            arrays = _open(path, stack, label_columns)
        except _UNREADABLE as error:
            raise ValueError(f"Cannot read embeddings from {path}: {error}") from error
        yield arrays


@contextmanager
def open_vectors(
    path: Path,
    key: str | None = None,
    label_columns: Collection[str] = (),
    layer: int | None = None,
) -> Iterator[Vectors]:
    """`key` picks one of several arrays. In a table, `label_columns` are no dimensions. With a
    `layer`, the array must be (rows, layers, dimensions)."""
    with open_arrays(path, label_columns) as arrays:
        try:
            vectors = vectors_among(arrays, key, layer)
        except _UNREADABLE as error:
            raise ValueError(f"Cannot read embeddings from {path}: {error}") from error
        yield vectors


def vectors_among(
    arrays: Mapping[str, Any], key: str | None = None, layer: int | None = None
) -> Vectors:
    name = _named(arrays, key, layer is not None)
    try:
        matrix = as_matrix(arrays[name] if layer is None else _layer_of(arrays[name], layer))
    except ValueError as error:
        raise ValueError(f"in the array {name!r}: {error}" if name else error) from None
    ids, warnings = {}, []
    for other, array in arrays.items():
        textual = array.dtype.kind in "OSUT"
        if array.shape == matrix.shape[:1] and other != COLUMNS and (textual or is_id_name(other)):
            try:
                values = as_ids(array[:])
            except PickledArray as error:
                warnings.append(f"Rows cannot be matched by all that the file holds: {error}")
                continue
            if identifies_rows(values):
                ids[other] = values
    columns = as_ids(arrays[COLUMNS][:]) if COLUMNS in arrays else getattr(matrix, "columns", None)
    return Vectors(matrix, ids, name, warnings, columns)


def count_layers(path: Path, key: str | None) -> int:
    with open_arrays(path) as arrays:
        return int(arrays[_named(arrays, key, layered=True)].shape[1])


def _layer_of(array: Any, layer: int) -> LazyMatrix:
    def read(rows: slice) -> Any:
        return array[rows][:, layer] if isinstance(array, LazyMatrix) else array[rows, layer]

    return LazyMatrix(array.shape[::2], array.dtype, read)


def _named(arrays: Mapping[str, Any], key: str | None, layered: bool) -> str:
    if layered:
        shapes = [tuple(array.shape) for array in arrays.values()]
        if not (arrays := {name: each for name, each in arrays.items() if len(each.shape) == 3}):
            raise ValueError(
                f"Layers need an array of (rows, layers, dimensions), not {listing(shapes)}."
            )
    name = _choose(arrays) if key is None else key.lstrip("/")
    if name not in arrays:
        raise unknown("array", key, arrays)
    return name


def _choose(arrays: Mapping[str, Any]) -> str:
    if "embeddings" in arrays or list(arrays) == [""]:
        return "embeddings" if "embeddings" in arrays else ""
    shapes = {name: tuple(array.shape) for name, array in arrays.items() if len(array.shape) > 1}
    candidates = [
        name
        for name, shape in shapes.items()
        if not _NOT_EMBEDDINGS.fullmatch(name)
        # Quantised embeddings are whole numbers too, but so are labels and masks.
        and (arrays[name].dtype.kind == "f" or len(shapes) == 1)
        # One number per token, beside the tokens' vectors.
        and not any(len(other) > 2 and other[:2] == shape for other in shapes.values())
    ]
    pooled = [name for name in candidates if sum(length > 1 for length in shapes[name][1:]) < 2]
    if len(pooled or candidates) == 1:
        return (pooled or candidates)[0]
    if not shapes:
        raise ValueError(f"it holds no matrix of numbers, only {listing(arrays) or 'nothing'}.")
    held = ", ".join(f"{name!r} {shape}" for name, shape in list(shapes.items())[:8])
    raise ValueError(f"it is unclear which array they are. Name one as the key: {held}.")


def _open(path: Path, stack: ExitStack, label_columns: Collection[str]) -> dict[str, Any]:
    with path.open("rb") as file:
        start = file.read(9)
    if start.startswith(b"\x93NUMPY"):
        return {"": np.load(path, mmap_mode="r", allow_pickle=False)}
    if h5py.is_hdf5(path):
        with reading(path):
            return _hdf5(stack.enter_context(h5py.File(path, "r", locking=False)), path)
    if start.endswith(b"\0\0\0{"):
        return _safetensors(path)
    if start.startswith(b"PK"):
        return open_members(path) or _torch(path, mmap=True)
    if start.startswith(b"\x80"):
        return _torch(path, mmap=False)
    return frame_arrays(read_frame(path), label_columns)


def _hdf5(file: h5py.File, path: Path) -> dict[str, Any]:
    if file.attrs.get("format") == "composcope-embeddings":
        check_header(file.attrs, "embeddings", path)
    names: list[str] = []
    file.visit(names.append)
    return {name: file[name] for name in names if getattr(file[name], "shape", None)}


def _safetensors(path: Path) -> dict[str, Any]:
    import_module("ml_dtypes")  # It gives NumPy a bfloat16.
    file = safetensors.safe_open(path, "numpy")

    def lazy(tensor: Any) -> LazyMatrix:
        dtype = np.float32 if tensor.get_dtype() == "BF16" else tensor[:1].dtype
        return LazyMatrix(tuple(tensor.get_shape()), dtype, lambda rows: tensor[rows].astype(dtype))

    tensors = {name: file.get_slice(name) for name in file.offset_keys()}
    return {
        name: lazy(tensor)
        for name, tensor in sorted(tensors.items())
        if min(tensor.get_shape(), default=0) and not tensor.get_dtype().startswith(("BOOL", "F8"))
    }


def _torch(path: Path, mmap: bool) -> dict[str, Any]:
    import torch

    try:
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except (pickle.UnpicklingError, RuntimeError):
        raise ValueError(
            "it holds more than tensors, lists and text, and a pickle's code is never run. Save "
            "only the tensors with torch.save, or use numpy.save."
        ) from None

    def arrays(name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, torch.Tensor):
            plain = value.detach().float() if value.dtype == torch.bfloat16 else value.detach()
            yield name, plain.numpy()
        elif isinstance(value, Mapping):
            if len(value) > 3 and all(getattr(inner, "ndim", 0) == 1 for inner in value.values()):
                # One vector under each image's name.
                yield from arrays(name, list(value.values()))
                yield f"{name}/keys".lstrip("/"), np.array(as_ids(value))
                return
            for key, inner in value.items():
                yield from arrays(f"{name}/{key}".lstrip("/"), inner)
        elif isinstance(value, list | tuple) and value:
            if all(isinstance(inner, str | int) for inner in value):
                yield name, np.array(value)
            elif len({getattr(inner, "shape", id(inner)) for inner in value}) == 1 < len(value):
                yield from arrays(name, torch.stack(list(value)))
            else:
                yield from arrays(name, dict(enumerate(value)))

    return dict(arrays("", saved))
