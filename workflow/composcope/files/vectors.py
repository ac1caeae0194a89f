"""Open a matrix of embeddings from npy, npz, HDF5 or safetensors. Nothing is unpickled."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import safetensors

from composcope.files.formats import check_header
from composcope.files.npz import member_shapes
from composcope.messages import listing, unknown


@contextmanager
def open_vectors(path: Path, key: str | None = None) -> Iterator[Any]:
    """Yield the matrix, left on disk for npy and HDF5. `key` picks one of several arrays."""
    if not path.is_file():
        raise ValueError(f"The embeddings file {path} does not exist.")
    with ExitStack() as stack:
        try:
            matrix = _open(path, key, stack)
        except (
            OSError,
            ValueError,
            EOFError,
            zipfile.BadZipFile,
            safetensors.SafetensorError,
        ) as error:
            raise ValueError(f"Cannot read embeddings from {path}: {error}") from error
        yield matrix


def _open(path: Path, key: str | None, stack: ExitStack) -> Any:
    with path.open("rb") as file:
        start = file.read(9)
    if start.startswith(b"\x93NUMPY"):
        return np.load(path, mmap_mode="r", allow_pickle=False)
    if h5py.is_hdf5(path):
        file5 = stack.enter_context(h5py.File(path, "r", locking=False))
        if file5.attrs.get("format") == "composcope-embeddings":
            check_header(file5.attrs, "embeddings", path)
        names: list[str] = []
        file5.visit(names.append)
        return file5[
            _choose({name: getattr(file5[name], "shape", None) or () for name in names}, key)
        ]
    if start.endswith(b"{"):
        return _safetensor(path, key)
    if start.startswith(b"PK") and (shapes := member_shapes(path)):
        with np.load(path, allow_pickle=False) as arrays:
            return arrays[_choose(shapes, key)]
    raise ValueError(
        "it is not npy, npz, HDF5 or safetensors. Pickles, such as torch.save writes, are never "
        "opened: use numpy.save."
    )


def _choose(shapes: Mapping[str, Sequence[int]], key: str | None) -> str:
    if key is not None:
        if key.lstrip("/") not in shapes:
            raise unknown("array", key, shapes)
        return key
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    if "embeddings" in matrices:
        return "embeddings"
    if len(matrices) != 1:
        hint = f" Name one as the key: {listing(matrices)}." if matrices else ""
        raise ValueError(f"it holds {len(matrices)} two-dimensional arrays.{hint}")
    return matrices[0]


def _safetensor(path: Path, key: str | None) -> Any:
    with safetensors.safe_open(path, "numpy") as file:
        names = file.keys()
        name = _choose({name: file.get_slice(name).get_shape() for name in names}, key)
        if file.get_slice(name).get_dtype() != "BF16":
            return file.get_tensor(name)
    # NumPy has no bfloat16, which is the upper half of a float32.
    raw = dict(safetensors.deserialize(path.read_bytes()))[name]
    widened = np.frombuffer(raw["data"], "<u2").astype(np.uint32) << 16
    return widened.view(np.float32).reshape(raw["shape"])
