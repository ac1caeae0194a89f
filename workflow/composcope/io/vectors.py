"""Open the embeddings in a user's file, with their ids. No pickle's code is ever run."""

import math
import pickle
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from itertools import compress
from pathlib import Path
from typing import IO, Any, Literal

import h5py
import numpy as np
import pandas as pd
import safetensors
import scipy.io
import scipy.sparse
from numpy.lib import format as npy

from composcope.core.arrays import Integers
from composcope.core.matrices import LazyMatrix, as_matrix
from composcope.io.archive import COLUMNS
from composcope.io.cells import as_text, with_index_as_columns
from composcope.io.features import Vectors, chosen, table_vectors
from composcope.io.formats import check_header, reading
from composcope.io.h5ad import is_h5ad, matrices_in, read_obs
from composcope.io.images import Pixels
from composcope.io.tables import read_table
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
_OBS = "/obs"
_UNREADABLE = (
    OSError,
    RuntimeError,
    ValueError,
    EOFError,
    zipfile.BadZipFile,
    safetensors.SafetensorError,
)


# Pictures of the data, in two or three dimensions.
_LAYOUTS = re.compile(r"obsm/.*(umap|tsne|draw_graph|phate|spatial).*", re.IGNORECASE)


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise ValueError(f"The embeddings file {path} does not exist.")
    try:
        yield
    except _UNREADABLE as error:
        raise ValueError(f"Cannot read embeddings from {path}: {error}") from error


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, Any]]:
    """A file's arrays by name, left on disk where the format allows. A table has none."""
    with ExitStack() as stack:
        with _explaining(path):
            arrays = _open(path, stack)
        yield arrays


def holds_labels(path: Path) -> bool:
    """Whether it is a table or an h5ad file, which may have labels beside its embeddings."""
    with open_arrays(path) as arrays:
        return not arrays or _OBS in arrays


@contextmanager
def open_vectors(
    path: Path,
    key: str | None = None,
    *,
    features: Sequence[str] = (),
    roles: Collection[str] = (),
    has_labels: bool = False,
    encoding: str | None = None,
    layer: int | None = None,
) -> Iterator[Vectors]:
    """`key` picks one of several arrays, and `features` some of the named columns. Columns with
    other `roles` are no features. With a `layer`, the array must be (rows, layers, dimensions)."""
    with open_arrays(path) as arrays:
        with _explaining(path):
            if arrays or layer is not None:
                vectors = _vectors_among(arrays, key, features, layer)
            else:
                expected = [*roles] if has_labels else []
                table = read_table(
                    path,
                    expected,
                    encoding,
                    lists=True,
                    optional_header=not (has_labels or features),
                )
                vectors = table_vectors(table.columns(), roles, features, key)
        yield replace(vectors, beside_labels=has_labels)


def _vectors_among(
    arrays: Mapping[str, Any], key: str | None, features: Sequence[str], layer: int | None
) -> Vectors:
    name = _named(arrays, key, layer is not None)
    try:
        matrix = as_matrix(arrays[name] if layer is None else _layer_of(arrays[name], layer))
    except ValueError as error:
        raise ValueError(f"in the array {name!r}: {error}" if name else error) from None
    columns = getattr(matrix, "columns", None)
    if COLUMNS in arrays:
        columns = as_text(pd.Series(arrays[COLUMNS][:])).tolist()
    if features and features != columns:
        if not columns:
            raise ValueError(f"The columns of {name or 'its array'!r} have no names to choose by.")
        kept = np.isin(columns, chosen(columns, columns, features))
        whole, columns = matrix, [*compress(columns, kept)]
        matrix = LazyMatrix(
            (len(whole), len(columns)), whole.dtype, lambda rows: whole[rows][:, kept]
        )
    keys, warnings = {}, []
    for other, array in arrays.items():
        if (
            other not in (name, COLUMNS, _OBS)
            and math.prod(array.shape) == len(matrix) in array.shape
        ):
            try:
                keys[other] = pd.Series(np.ravel(array[:]))
            except PickledArray as error:
                warnings.append(f"Rows cannot be matched by all that the file holds: {error}")
    found = with_index_as_columns(arrays[_OBS]) if _OBS in arrays else pd.DataFrame(keys)
    return Vectors(matrix, found, name, columns, warnings=warnings)


def count_layers(path: Path, key: str | None) -> int:
    with open_arrays(path) as arrays:
        return int(arrays[_named(arrays, key, layered=True)].shape[1])


def _layer_of(array: Any, layer: int) -> LazyMatrix:
    def read(rows: slice) -> Any:
        return array[rows][:, layer] if isinstance(array, LazyMatrix) else array[rows, layer]

    return LazyMatrix(array.shape[::2], array.dtype, read)


def _named(arrays: Mapping[str, Any], key: str | None, layered: bool) -> str:
    arrays = {name: array for name, array in arrays.items() if name != _OBS}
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
    # A single row or column holds ids or labels.
    shapes = {
        name: tuple(array.shape)
        for name, array in arrays.items()
        if sum(length > 1 for length in array.shape) > 1
    } or {name: tuple(array.shape) for name, array in arrays.items() if len(array.shape) > 1}
    candidates = [
        name
        for name, shape in shapes.items()
        if not (_NOT_EMBEDDINGS.fullmatch(name) or _LAYOUTS.fullmatch(name))
        # Quantised embeddings are whole numbers too, but so are labels and masks. Counts are in X.
        and (arrays[name].dtype.kind == "f" or len(shapes) == 1 or name == "X" or "layers/" in name)
        # One number per token, beside the tokens' vectors.
        and not any(len(other) > 2 and other[:2] == shape for other in shapes.values())
    ]
    pooled = [name for name in candidates if sum(length > 1 for length in shapes[name][1:]) < 2]
    if len(pooled or candidates) == 1:
        return (pooled or candidates)[0]
    if not shapes:
        raise ValueError(f"it holds no matrix of numbers, only {listing(arrays) or 'nothing'}.")
    held = ", ".join(f"{name!r} {shape}" for name, shape in shapes.items())
    raise ValueError(f"it is unclear which array they are. Name one as the key: {held}.")


def _open(path: Path, stack: ExitStack) -> dict[str, Any]:
    with path.open("rb") as file:
        start = file.read(14)
    if start.startswith(b"\x93NUMPY"):
        return {"": np.load(path, mmap_mode="r", allow_pickle=False)}
    if start.startswith(b"MATLAB"):
        return _matlab(path)
    if start == b"%%MatrixMarket":
        return {"": scipy.io.mmread(path)}
    if h5py.is_hdf5(path):
        with reading(path):
            return _hdf5(stack.enter_context(h5py.File(path, "r", locking=False)), path)
    if start[:9].endswith(b"\0\0\0{"):
        return _safetensors(path)
    if start.startswith(b"PK\x03\x04"):
        members = open_members(path)
        if {"format", "shape", "data"} <= members.keys():
            return {"": scipy.sparse.load_npz(path)}
        is_workbook = zipfile.Path(path, "[Content_Types].xml").exists()
        return members if members or is_workbook else _torch(path, mmap=True)
    return _torch(path, mmap=False) if start.startswith(b"\x80") else {}


def _hdf5(file: h5py.File, path: Path) -> dict[str, Any]:
    if is_h5ad(path):
        return matrices_in(file) | {_OBS: read_obs(path)}
    names: list[str] = []
    file.visit(names.append)
    arrays = {name: file[name] for name in names if getattr(file[name], "shape", None)}
    if file.attrs.get("format") == "composcope-embeddings":
        check_header(file.attrs, "embeddings", path)
        # Items without names are numbered, which says no more than their position.
        numbered = all(name.isdigit() for name in file["images"][:])
        wanted = ["embeddings", COLUMNS, *["images"] * (not numbered)]
        return {name: arrays[name] for name in wanted if name in arrays}
    if not arrays:
        raise ValueError("it holds no array.")
    return arrays


def _matlab(path: Path) -> dict[str, Any]:
    try:
        stored = scipy.io.loadmat(path, simplify_cells=True)
    except NotImplementedError:
        raise ValueError("it is in MATLAB's format 7.3. Save it with the option '-v7'.") from None
    return {name: array for name, array in stored.items() if getattr(array, "shape", None)}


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
                yield f"{name}/keys".lstrip("/"), np.array([*map(str, value)])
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
