"""Open the arrays in a file of any format that holds some. No pickle's code is ever run."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import safetensors
import scipy.io
import scipy.sparse

from composcope.core.matrices import LazyMatrix
from composcope.io.archive import COLUMNS
from composcope.io.formats import check_header, reading
from composcope.io.h5ad import is_h5ad, matrices_in, read_obs
from composcope.io.npz import open_members

OBS = "/obs"
"""The name under which an h5ad file's table of observations stands among its arrays."""


def arrays_in(path: Path, stack: ExitStack) -> dict[str, Any]:
    """Return a file's arrays by name. Its content decides the format, and a table has none.

    A file's only array may have the empty name. What must stay open is left to the `stack`.
    """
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
    # Safetensors: the header's length in eight bytes, and then the header as JSON.
    if start[:9].endswith(b"\0\0\0{"):
        return _safetensors(path)
    if start.startswith(b"PK\x03\x04"):
        return _zipped(path)
    # A pickle, as old versions of torch.save write it.
    if start.startswith(b"\x80"):
        return _torch(path, mmap=False)
    return {}


def _zipped(path: Path) -> dict[str, Any]:
    """A zip file is a sparse matrix, an npz file, a workbook, or the work of torch.save."""
    members = open_members(path)
    if {"format", "shape", "data"} <= members.keys():
        return {"": scipy.sparse.load_npz(path)}
    is_workbook = zipfile.Path(path, "[Content_Types].xml").exists()
    if members or is_workbook:
        return members
    return _torch(path, mmap=True)


def _hdf5(file: h5py.File, path: Path) -> dict[str, Any]:
    if is_h5ad(path):
        return matrices_in(file) | {OBS: read_obs(path)}
    names: list[str] = []
    file.visit(names.append)
    arrays = {name: file[name] for name in names if getattr(file[name], "shape", None)}
    if file.attrs.get("format") == "composcope-embeddings":
        check_header(file.attrs, "embeddings", path)
        # Items without names are numbered, which says no more than their position.
        numbered = all(name.isdigit() for name in file["images"][:])
        wanted = ["embeddings", COLUMNS]
        if not numbered:
            wanted.append("images")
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

    arrays = {}
    for name in sorted(file.offset_keys()):
        tensor = file.get_slice(name)
        has_rows = min(tensor.get_shape(), default=0) > 0
        if has_rows and not tensor.get_dtype().startswith(("BOOL", "F8")):
            arrays[name] = lazy(tensor)
    return arrays


def _torch(path: Path, mmap: bool) -> dict[str, Any]:
    import torch

    try:
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except (pickle.UnpicklingError, RuntimeError):
        raise ValueError(
            "it holds more than tensors, lists and text, and a pickle's code is never run. Save "
            "only the tensors with torch.save, or use numpy.save."
        ) from None
    return dict(_nested_arrays("", saved))


def _nested_arrays(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the arrays within tensors, mappings and lists, with names such as `train/features`."""
    import torch

    if isinstance(value, torch.Tensor):
        tensor = value.detach()
        if tensor.dtype == torch.bfloat16:
            tensor = tensor.float()
        yield name, tensor.numpy()
    elif isinstance(value, Mapping):
        if len(value) > 3 and all(getattr(inner, "ndim", 0) == 1 for inner in value.values()):
            # One vector under each image's name.
            yield from _nested_arrays(name, list(value.values()))
            yield f"{name}/keys".lstrip("/"), np.array([str(key) for key in value])
        else:
            for key, inner in value.items():
                yield from _nested_arrays(f"{name}/{key}".lstrip("/"), inner)
    elif isinstance(value, list | tuple) and value:
        if all(isinstance(inner, str | int) for inner in value):
            yield name, np.array(value)
            return
        shapes = {getattr(inner, "shape", id(inner)) for inner in value}
        if len(value) > 1 and len(shapes) == 1:
            yield from _nested_arrays(name, torch.stack(list(value)))
        else:
            yield from _nested_arrays(name, dict(enumerate(value)))
