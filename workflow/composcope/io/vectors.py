"""Choose the embeddings in a user's file, and open them with their ids."""

import math
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors

from composcope.core.matrices import LazyMatrix, as_matrix
from composcope.io.archive import COLUMNS
from composcope.io.array_files import OBS, arrays_in
from composcope.io.cells import as_text, check_is_file, with_index_as_columns
from composcope.io.features import Vectors, chosen, table_vectors
from composcope.io.npz import PickledArray
from composcope.io.tables import read_table
from composcope.io.unread import Unread
from composcope.util.messages import listing, unknown

_NOT_EMBEDDINGS = re.compile(
    r"(.*[_/.])?(masks?|labels?|targets?|y|ids|codes|classes|factors|attributes)(_(train|val|test))?",
    re.IGNORECASE,
)
_UNREADABLE = (
    OSError,
    RuntimeError,
    ValueError,
    EOFError,
    KeyError,
    zipfile.BadZipFile,
    safetensors.SafetensorError,
)


# Pictures of the data, in two or three dimensions.
_LAYOUTS = re.compile(r"obsm/.*(umap|tsne|draw_graph|phate|spatial).*", re.IGNORECASE)
_PANDAS_BLOCK = re.compile(r"(?P<table>.*)/block\d+_values")


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    check_is_file(path, "embeddings file")
    try:
        yield
    except _UNREADABLE as error:
        raise ValueError(f"Cannot read embeddings from {path}: {error}") from error


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, Any]]:
    """Yield a file's arrays by name, left on disk where the format allows. A table has none."""
    with ExitStack() as stack:
        with _explaining(path):
            arrays = arrays_in(path, stack)
        yield arrays


def holds_labels(path: Path) -> bool:
    """Say whether it is a table or an h5ad file, which may have labels beside its embeddings."""
    with open_arrays(path) as arrays:
        return not arrays or OBS in arrays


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
    """Yield the embeddings in a file, with the columns that might name their rows.

    `key` picks one of several arrays, and `features` some of the named columns. Columns with
    other `roles` are no features. With a `layer`, the array must be (rows, layers, dimensions).
    """
    with open_arrays(path) as arrays:
        with _explaining(path):
            if arrays or layer is not None:
                vectors = _vectors_among(arrays, key, features, layer)
            else:
                expected = list(roles) if has_labels else []
                table = read_table(
                    path,
                    expected,
                    encoding,
                    lists=True,
                    optional_header=not (has_labels or features),
                )
                vectors = table_vectors(table.columns(), roles, features, key)
                # With the labels in the same file, their reader has said this.
                vectors = replace(vectors, warnings=[] if has_labels else table.skipped_rows)
        yield replace(vectors, beside_labels=has_labels)


def _vectors_among(
    arrays: Mapping[str, Any], key: str | None, features: Sequence[str], layer: int | None
) -> Vectors:
    name = _array_name(arrays, key, layered=layer is not None)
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
        matrix, columns = _chosen_features(matrix, columns, features)
    keys, unread = _keys_beside(arrays, name, len(matrix))
    return Vectors(matrix, keys, name, columns, unread=unread)


def _chosen_features(
    matrix: Any, columns: list[str], features: Sequence[str]
) -> tuple[Any, list[str]]:
    kept = np.isin(columns, chosen(columns, columns, features))
    names = list(compress(columns, kept))
    shape = (len(matrix), len(names))
    return LazyMatrix(shape, matrix.dtype, lambda rows: matrix[rows][:, kept]), names


def _keys_beside(
    arrays: Mapping[str, Any], matrix_name: str, count: int
) -> tuple[pd.DataFrame, list[str]]:
    """Return the columns that might name the matrix's rows, and the parts that are not read."""
    if OBS in arrays:
        return with_index_as_columns(arrays[OBS]), []
    keys = {}
    unread = []
    for name, array in arrays.items():
        if name in (matrix_name, COLUMNS):
            continue
        if isinstance(array, Unread):
            if array.could_name(count):
                unread.append(f"{name!r} ({array.kind})")
            continue
        has_one_value_per_row = math.prod(array.shape) == count and count in array.shape
        if has_one_value_per_row and not array.dtype.names:
            try:
                keys[name] = pd.Series(np.ravel(array[:]))
            except PickledArray:
                unread.append(
                    f"{name!r} (a pickle, which is never opened: save text with dtype=str)"
                )
        elif array.dtype.kind not in "fiub" and (count in array.shape or array.dtype.kind == "O"):
            unread.append(f"{name!r} (an array of {array.dtype} and shape {array.shape})")
    return pd.DataFrame(keys), unread


def count_layers(path: Path, key: str | None) -> int:
    """Return the number of layers in a file's array of (rows, layers, dimensions)."""
    with open_arrays(path) as arrays:
        name = _array_name(arrays, key, layered=True)
        return int(arrays[name].shape[1])


def _layer_of(array: Any, layer: int) -> LazyMatrix:
    if not 0 <= layer < array.shape[1]:
        raise ValueError(f"it has the layers 0 to {array.shape[1] - 1}, and no layer {layer}.")

    def read(rows: slice) -> Any:
        return array[rows][:, layer] if isinstance(array, LazyMatrix) else array[rows, layer]

    return LazyMatrix(array.shape[::2], array.dtype, read)


def _array_name(arrays: Mapping[str, Any], key: str | None, layered: bool) -> str:
    """Return the name of the array that the `key` asks for, or else of the likely embeddings."""
    arrays = {name: array for name, array in arrays.items() if name != OBS}
    if layered:
        shapes = [tuple(array.shape) for array in arrays.values()]
        arrays = {name: array for name, array in arrays.items() if len(array.shape) == 3}
        if not arrays:
            raise ValueError(
                f"Layers need an array of (rows, layers, dimensions), not {listing(shapes)}."
            )
    name = _guess_name(arrays) if key is None else key.lstrip("/")
    if name not in arrays:
        raise unknown("array", key, arrays)
    if isinstance(arrays[name], Unread):
        raise ValueError(
            f"{repr(name) if name else 'it'} holds {arrays[name].kind}, and no matrix of numbers."
        )
    if key is None:
        _refuse_part_of_a_table(name, arrays)
    return name


def _refuse_part_of_a_table(name: str, arrays: Mapping[str, Any]) -> None:
    """DataFrame.to_hdf stores the columns of each type in a block of their own."""
    block = _PANDAS_BLOCK.fullmatch(name)
    blocks = [each for each in map(_PANDAS_BLOCK.fullmatch, arrays) if each]
    if block and sum(each["table"] == block["table"] for each in blocks) > 1:
        raise ValueError(
            f"it is a table of pandas, and {name!r} has only some of its columns. Save the table "
            "as Parquet, or name that block as the key."
        )


def _guess_name(arrays: Mapping[str, Any]) -> str:
    """Return the name of the one array that looks like embeddings."""
    if "embeddings" in arrays:
        return "embeddings"
    if "" in arrays:
        return ""
    shapes = _matrix_shapes(arrays)
    if not shapes:
        parts = [
            f"{name!r} ({array.kind})" if isinstance(array, Unread) else repr(name)
            for name, array in arrays.items()
        ]
        raise ValueError(
            f"it holds no matrix of numbers, only {', '.join(parts[:8]) or 'nothing'}."
        )
    candidates = [name for name in shapes if _could_be_embeddings(name, arrays[name], shapes)]
    # One vector for each row goes before one for each token or patch.
    pooled = [name for name in candidates if _long_axes(shapes[name][1:]) < 2]
    preferred = pooled or candidates
    if len(preferred) == 1:
        return preferred[0]
    choices = ", ".join(f"{name!r} {shape}" for name, shape in shapes.items())
    raise ValueError(f"it is unclear which array they are. Name one as the key: {choices}.")


def _long_axes(shape: Sequence[int]) -> int:
    return sum(length > 1 for length in shape)


def _matrix_shapes(arrays: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    shapes = {name: tuple(array.shape) for name, array in arrays.items() if len(array.shape) > 1}
    # A single row or column holds ids or labels, unless there is nothing else.
    wide = {name: shape for name, shape in shapes.items() if _long_axes(shape) > 1}
    return wide or shapes


def _could_be_embeddings(name: str, array: Any, shapes: Mapping[str, tuple[int, ...]]) -> bool:
    if _NOT_EMBEDDINGS.fullmatch(name) or _LAYOUTS.fullmatch(name):
        return False
    # Quantised embeddings are whole numbers too, but so are labels and masks. Counts are in X.
    may_be_whole = len(shapes) == 1 or name == "X" or "layers/" in name
    if array.dtype.kind != "f" and not may_be_whole:
        return False
    # One number per token, beside the tokens' vectors.
    return not any(len(other) > 2 and other[:2] == shapes[name] for other in shapes.values())
