"""AnnData files, read part by part, so that a large `X` stays on disk."""

from functools import cache
from pathlib import Path
from typing import Any

import h5py
import pandas as pd

from composcope.core.matrices import LazyMatrix
from composcope.io.formats import reading


def is_h5ad(path: Path) -> bool:
    """Say whether an HDF5 file is AnnData's."""
    with reading(path), h5py.File(path, "r", locking=False) as file:
        return "obs" in file and "var" in file


def read_obs(path: Path) -> pd.DataFrame:
    """Return the table of observations, which has a row for each row of the matrices."""
    with reading(path), h5py.File(path, "r", locking=False) as file:
        return _frame(file["obs"])


def matrices_in(file: h5py.File) -> dict[str, Any]:
    """Return `X`, the layers and the arrays of `obsm`, by their paths."""
    from anndata.io import read_elem

    def opened(path: str) -> Any:
        stored = file[path]
        if stored.attrs.get("encoding-type") == "dataframe":
            return _frame(stored).to_numpy()
        if isinstance(stored, h5py.Dataset):
            matrix = LazyMatrix.of(stored)
        else:
            # A sparse matrix is read only if it is chosen, and stays sparse in memory.
            whole = cache(lambda: read_elem(stored).tocsr())
            shape = tuple(stored.attrs["shape"].tolist())
            matrix = LazyMatrix(shape, stored["data"].dtype, lambda rows: whole()[rows].toarray())
        if not path.startswith("obsm/"):
            matrix.columns = [str(name) for name in _frame(file["var"]).index]
        return matrix

    paths = [f"{group}/{name}" for group in ("obsm", "layers") for name in file.get(group, ())]
    if "X" in file:
        paths.append("X")
    return {path: opened(path) for path in paths}


def _frame(stored: Any) -> pd.DataFrame:
    from anndata.io import read_elem

    if stored.attrs.get("encoding-type") != "dataframe":
        raise ValueError(
            f"{stored.file.filename} is from an anndata before 0.7. Read and write it again."
        )
    return pd.DataFrame(read_elem(stored))
