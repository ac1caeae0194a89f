"""AnnData files, read part by part, so that a large `X` stays on disk."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

import h5py
import pandas as pd

from composcope.core.matrices import LazyMatrix
from composcope.io.unread import Unread

_SPARSE = ("csr_matrix", "csc_matrix")


def is_h5ad(path: Path) -> bool:
    """Say whether an HDF5 file is AnnData's."""
    with h5py.File(path, "r", locking=False) as file:
        return "obs" in file and "var" in file


def read_obs(path: Path) -> pd.DataFrame:
    """Return the table of observations, which has a row for each row of the matrices."""
    with h5py.File(path, "r", locking=False) as file:
        if _encoding(file["obs"]) == "dataframe":
            return pd.DataFrame(_element(file["obs"]))
    return pd.DataFrame(_whole_file(path).obs)


def matrices_in(file: h5py.File) -> dict[str, Any]:
    """Return `X`, the layers and the arrays of `obsm`, by their paths. None is read yet."""
    if _encoding(file["obs"]) != "dataframe":
        return _matrices_of_old_file(Path(file.filename))
    paths = [f"{group}/{name}" for group in ("obsm", "layers") for name in file.get(group, ())]
    if "X" in file:
        paths.append("X")
    matrices = {path: _matrix(file[path]) for path in paths}
    for path, matrix in matrices.items():
        if isinstance(matrix, LazyMatrix) and not path.startswith("obsm/"):
            matrix.columns = [str(name) for name in _element(_index_of(file["var"]))]
    return matrices


def _encoding(stored: Any) -> str:
    return str(stored.attrs.get("encoding-type", ""))


def _index_of(table: h5py.Group) -> Any:
    return table[table.attrs.get("_index", "_index")]


def _matrix(stored: Any) -> LazyMatrix | Unread:
    if isinstance(stored, h5py.Dataset):
        return LazyMatrix.of(stored)
    if _encoding(stored) in _SPARSE:
        # It stays sparse in memory.
        sparse = cache(lambda: _element(stored).tocsr())
        shape = tuple(stored.attrs["shape"].tolist())
        return LazyMatrix(shape, stored["data"].dtype, lambda rows: sparse()[rows].toarray())
    if _encoding(stored) == "dataframe":
        names = [str(name) for name in stored.attrs["column-order"]]
        kinds = {getattr(stored[name], "dtype", None) for name in names}
        if not kinds or any(kind is None or kind.kind not in "fiub" for kind in kinds):
            return Unread("a table with other columns than plain numbers", size=0)
        dense = cache(lambda: _element(stored).to_numpy(float))
        matrix = LazyMatrix((len(stored[names[0]]), len(names)), float, lambda rows: dense()[rows])
        matrix.columns = names
        return matrix
    return Unread(f"an element of the type {_encoding(stored)!r}", size=0)


def _matrices_of_old_file(path: Path) -> dict[str, Any]:
    """Before anndata 0.7, a file's parts had no types of their own. It can only be read whole."""
    data = _whole_file(path)
    matrices = {f"obsm/{name}": LazyMatrix.of(array) for name, array in data.obsm.items()}
    with_names = {f"layers/{name}": array for name, array in data.layers.items()} | {"X": data.X}
    for name, array in with_names.items():
        if array is not None:
            matrices[name] = LazyMatrix.of(array)
            matrices[name].columns = [str(each) for each in data.var_names]
    return matrices


def _element(stored: Any) -> Any:
    from anndata.io import read_elem

    with _by_anndata(f"{stored.name} of {stored.file.filename}"):
        return read_elem(stored)


def _whole_file(path: Path) -> Any:
    import anndata

    # By its path, HDF5 would want a lock, which the handles that we hold do not allow.
    with path.open("rb") as file, _by_anndata(str(path)):
        return anndata.read_h5ad(cast(Any, file))


@contextmanager
def _by_anndata(what: str) -> Iterator[None]:
    """Pass on anndata's own reason. Its warnings are about the file's age, which does no harm."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    # For an element that it does not know, it raises a class of its own, which is not public.
    except Exception as error:
        raise ValueError(f"anndata cannot read {what}: {error}") from error
