"""Open the arrays in a file of any format that holds some. No pickle's code is ever run."""

import pickle
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import safetensors
import scipy.io
import scipy.sparse
from scipy.io.matlab import MatlabOpaque

from composcope.core.matrices import LazyMatrix, from_tensor
from composcope.io.archive import COLUMNS
from composcope.io.formats import check_header, reading
from composcope.io.h5ad import is_h5ad, matrices_in, read_obs
from composcope.io.npz import open_members
from composcope.io.unread import Unread
from composcope.util.messages import listing

OBS = "/obs"
"""The name under which an h5ad file's table of observations stands among its arrays."""
_SPARSE_PARTS = ("format", "shape", "data", "indices", "indptr", "row", "col", "coords", "offsets")


def arrays_in(path: Path, stack: ExitStack) -> dict[str, Any]:
    """Return a file's arrays by name. Its content decides the format, and a table has none.

    A file's only array may have the empty name. Whatever else it holds stands as `Unread`. What
    must stay open is left to the `stack`.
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
        others = {name: array for name, array in members.items() if name not in _SPARSE_PARTS}
        return {"": scipy.sparse.load_npz(path)} | others
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if members or "[Content_Types].xml" in names:
        return members
    if not any(name.endswith("data.pkl") for name in names):
        raise ValueError(f"it is a zip file of {listing(names) or 'nothing'}. Unpack it first.")
    return _torch(path, mmap=True)


def _hdf5(file: h5py.File, path: Path) -> dict[str, Any]:
    if is_h5ad(path):
        return matrices_in(file) | {OBS: read_obs(path)}
    if file.attrs.get("format") == "composcope-embeddings":
        with reading(path):
            return _own_embeddings(file, path)
    parts = dict(_hdf5_parts(file))
    if not parts:
        raise ValueError("it holds no array.")
    return parts


def _own_embeddings(file: h5py.File, path: Path) -> dict[str, Any]:
    check_header(file.attrs, "embeddings", path)
    wanted = ["embeddings", COLUMNS]
    # Items without names are numbered, which says no more than their position.
    if not all(name.isdigit() for name in file["images"][:]):
        wanted.append("images")
    return {name: file[name] for name in wanted if name in file}


def _hdf5_parts(file: h5py.File) -> Iterator[tuple[str, Any]]:
    """Yield the arrays; and the attributes, single texts and links, which are not followed."""
    links: dict[str, Any] = {"": h5py.HardLink()}
    file.visititems_links(links.__setitem__)
    for name, link in links.items():
        if not isinstance(link, h5py.HardLink):
            yield name, Unread("a link")
            continue
        stored = file[name or "/"]
        for key, value in stored.attrs.items():
            yield f"{name}@{key}", Unread("an attribute", _entries(value))
        if getattr(stored, "shape", None):
            yield name, stored
        elif getattr(stored, "shape", None) == ():
            yield name, Unread("a single value", _entries(stored[()]))


def _entries(value: Any) -> int:
    """Return the most ids that a value could hold. In a text, each takes a letter or more."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, Mapping):
        return sum(map(_entries_of_item, value.values()))
    if isinstance(value, list | tuple):
        return sum(map(_entries_of_item, value))
    return int(np.size(value))


def _entries_of_item(item: Any) -> int:
    return 1 if isinstance(item, str | bytes) else _entries(item)


def _matlab(path: Path) -> dict[str, Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            stored = scipy.io.loadmat(path, simplify_cells=True)
    except NotImplementedError:
        raise ValueError("it is in MATLAB's format 7.3. Save it with the option '-v7'.") from None
    parts = {}
    for name, value in stored.items():
        if name.startswith("__"):
            continue
        if isinstance(value, MatlabOpaque):
            # SciPy cannot read its name.
            parts["(unnamed)"] = Unread("a MATLAB string array, table or other object")
        elif isinstance(value, dict | list):
            parts[name] = Unread("a MATLAB struct or cell array", _entries(value))
        elif getattr(value, "shape", None):
            parts[name] = value
        else:
            parts[name] = Unread("a single value", _entries(value))
    if not parts:
        raise ValueError("it holds no variable.")
    return parts


def _safetensors(path: Path) -> dict[str, Any]:
    import_module("ml_dtypes")  # It gives NumPy a bfloat16.
    file = safetensors.safe_open(path, "numpy")

    def lazy(tensor: Any) -> LazyMatrix:
        dtype = np.float32 if tensor.get_dtype() == "BF16" else tensor[:1].dtype
        return LazyMatrix(tuple(tensor.get_shape()), dtype, lambda rows: tensor[rows].astype(dtype))

    metadata = file.metadata() or {}
    arrays: dict[str, Any] = {
        f"metadata/{key}": Unread("metadata", len(text)) for key, text in metadata.items()
    }
    if len(metadata) > 1:
        arrays["metadata"] = Unread("metadata", len(metadata))
    for name in sorted(file.offset_keys()):
        tensor = file.get_slice(name)
        has_rows = min(tensor.get_shape(), default=0) > 0
        if has_rows and not tensor.get_dtype().startswith(("BOOL", "F8")):
            arrays[name] = lazy(tensor)
        else:
            arrays[name] = Unread(f"{tensor.get_dtype()} of shape {tensor.get_shape()}", size=0)
    return arrays


def _torch(path: Path, mmap: bool) -> dict[str, Any]:
    import torch

    try:
        # It warns of its own checks, which ask nothing of the user.
        with warnings.catch_warnings(action="ignore"):
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except RuntimeError as error:
        raise ValueError(f"torch cannot load it: {error}") from None
    except pickle.UnpicklingError:
        raise ValueError(
            "torch cannot load it without a pickle's code, which is never run. Save only "
            "tensors, lists and text with torch.save, or use numpy.save."
        ) from None
    return dict(_nested_arrays("", saved)) or {"": Unread("no tensor", size=0)}


def _nested_arrays(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the arrays within tensors, mappings and lists, with names such as `train/features`."""
    import torch

    if isinstance(value, torch.Tensor):
        if value.layout != torch.strided or value.is_quantized:
            yield name, Unread("a sparse or quantised tensor", size=0)
        else:
            yield name, from_tensor(value)
    elif isinstance(value, list | tuple) and _are_plain_values(value):
        yield name, np.array(value)
    elif not _has_tensors(value) and not (isinstance(value, Mapping) and _has_lists(value)):
        yield name, Unread(f"a {type(value).__name__} of other things", _entries(value))
    elif isinstance(value, Mapping):
        if len(value) > 3 and all(getattr(inner, "ndim", 0) == 1 for inner in value.values()):
            # One vector under each image's name.
            yield from _nested_arrays(name, list(value.values()))
            yield f"{name}/keys".lstrip("/"), np.array([str(key) for key in value])
        else:
            for key, inner in value.items():
                yield from _nested_arrays(f"{name}/{key}".lstrip("/"), inner)
    else:
        shapes = {getattr(inner, "shape", id(inner)) for inner in value}
        if len(value) > 1 and len(shapes) == 1:
            yield from _nested_arrays(name, torch.stack(list(value)))
        else:
            yield from _nested_arrays(name, dict(enumerate(value)))


def _are_plain_values(items: Sequence[Any]) -> bool:
    return bool(items) and all(isinstance(item, str | int) for item in items)


def _has_lists(mapping: Mapping[Any, Any]) -> bool:
    return any(isinstance(inner, list | tuple) for inner in mapping.values())


def _has_tensors(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_has_tensors, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_has_tensors, value))
    return hasattr(value, "detach")
