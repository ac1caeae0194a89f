"""A table's column in which each cell holds a whole vector."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd

from composcope.io.unread import Unread

_EMBEDDING_NAME = re.compile(r"(.*[_. ])?(emb|embed(ding)?s?|vectors?|features)", re.IGNORECASE)
_NUMBER = r"[-+]?\d*\.?\d+([eE][-+]?\d+)?"
_DECIMAL = r"[-+]?\d*\.\d+([eE][-+]?\d+)?"
# As JSON, NumPy, torch and databases print vectors; or just several decimals in a row.
_PRINTED_VECTOR = re.compile(
    rf"[\w.]*\(?\[[\[\s]*([\w.]+\()?{_NUMBER}"
    rf"|[({{]\s*{_NUMBER}\s*,\s*{_NUMBER}\s*,"
    rf"|({_DECIMAL}[\s,;|]+){{2}}{_DECIMAL}"
)
# A vector with no telling name must outnumber the table's other numbers by this much.
_PLAINLY_LONGER = 10


def holds_vectors(column: "pd.Series[Any]") -> bool:
    """Say whether a column is meant to hold vectors, even if they cannot be read."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return False
    first: Any = next((cell for cell in column if not _is_blank(cell)), None)
    if isinstance(first, Unread):
        return first.has_vectors
    if isinstance(first, str | bytes):
        is_printed = isinstance(first, str) and _PRINTED_VECTOR.match(first)
        # Such as raw bytes, or base64.
        is_packed = _EMBEDDING_NAME.fullmatch(str(column.name)) and _is_one_long_word(first)
        return bool(is_printed or is_packed)
    return np.ndim(first) > 0 and np.asarray(first[0]).dtype.kind in "fiuO"


def _is_blank(cell: Any) -> bool:
    if isinstance(cell, str | bytes | list | tuple | np.ndarray):
        return not len(cell)
    return pd.api.types.is_scalar(cell) and bool(pd.isna(cell))


def _is_one_long_word(cell: str | bytes) -> bool:
    return isinstance(cell, bytes) or bool(re.fullmatch(r"[A-Za-z0-9+/]{40,}=*", cell))


def is_plainly_the_embedding(name: str, vectors: Any, numeric_columns: int) -> bool:
    """Say whether nobody would take the table's numeric columns for the embedding instead."""
    length = vectors[0].size
    if not numeric_columns:
        return True
    if _EMBEDDING_NAME.fullmatch(name):
        return bool(length > numeric_columns)
    return bool(vectors.dtype.kind == "f" and length >= _PLAINLY_LONGER * numeric_columns)


def stacked(column: "pd.Series[Any]") -> Any:
    """Return the column's vectors as one array."""
    blank = [row for row, cell in enumerate(column) if _is_blank(cell)]
    if blank:
        raise ValueError(f"In {column.name!r}, row {blank[0]} (counting from 0) has no vector.")
    try:
        cells = [json.loads(cell) if isinstance(cell, str) else cell for cell in column]
    except ValueError:
        cells = []
    if not cells or not all(map(np.ndim, cells)):
        raise ValueError(
            f"{column.name!r} seems to hold vectors, but not as plain lists of numbers such as "
            "[0.1, 0.2]. Save them as lists, in Parquet. To use other columns, name the `features`."
        )
    uneven_rows = [row for row, cell in enumerate(cells) if np.size(cell) != np.size(cells[0])]
    if uneven_rows:
        raise ValueError(
            f"In {column.name!r}, row {uneven_rows[0]} (counting from 0) has another length."
        )
    return np.array([np.stack(cell) if np.ndim(cell[0]) else cell for cell in cells])
