"""Embeddings in any container, as a matrix whose rows belong to the labels' rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from composcope.common.arrays import Integers
from composcope.common.messages import listing
from composcope.concepts.identifiers import Ids, Match, are_positions, match_rows

_BLOCK_ROWS = 4096


class LazyMatrix:
    """A matrix that is computed from another as its rows are sliced, so that it stays on disk."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, read: Callable[[slice], Any]) -> None:
        self.shape, self.dtype, self._read = shape, np.dtype(dtype), read
        self.columns: list[str] | None = None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Any:
        return self._read(rows)


def as_matrix(embeddings: Any) -> Any:
    if hasattr(embeddings, "detach"):
        if embeddings.device.type != "cpu":
            raise ValueError(f"The embeddings are on {embeddings.device}. Call .cpu() first.")
        tensor = embeddings.detach()
        # NumPy has no bfloat16.
        embeddings = (tensor.float() if tensor.element_size() < 4 else tensor).numpy()
    elif hasattr(embeddings, "toarray"):
        embeddings = embeddings.toarray()
    elif not isinstance(getattr(embeddings, "dtype", None), np.dtype):
        try:
            embeddings = np.asarray(embeddings)
        except ValueError:
            raise ValueError("The embeddings' rows have unequal lengths.") from None
    if embeddings.dtype.name == "bfloat16":
        embeddings = np.asarray(embeddings, np.float32)
    if embeddings.dtype == np.dtype("V2"):
        raise ValueError(
            "The embeddings are raw pairs of bytes, which is how numpy.save writes bfloat16. "
            "Convert them with .astype('float32') before saving."
        )
    if embeddings.dtype.kind not in "fiub":
        raise ValueError(f"The embeddings must be real numbers, not {embeddings.dtype}.")
    shape = tuple(embeddings.shape)
    if len(shape) < 2 or 0 in shape[1:]:
        raise ValueError(f"The embeddings must have shape (images, dimensions), not {shape}.")
    if len(shape) == 2:
        return embeddings
    if sum(length > 1 for length in shape[1:]) > 1:
        raise ValueError(
            f"The embeddings have shape {shape}: several vectors per image, as in (images, tokens, "
            "dimensions). Pool them first, as with x.mean(axis=1), or x[:, 0] for a class token. "
            "If they are layers, use composcope audit --layers."
        )
    flat = (shape[0], max(shape[1:]))
    if isinstance(embeddings, np.ndarray):
        return embeddings.reshape(flat)
    return LazyMatrix(flat, embeddings.dtype, lambda rows: embeddings[rows].reshape(-1, flat[1]))


def take_rows(matrix: Any, rows: Integers) -> Any:
    """Some rows, in any order, as an array."""
    if isinstance(matrix, np.ndarray):
        return matrix[rows]
    # HDF5 reads a range far faster than a list of rows.
    result = np.empty((len(rows), matrix.shape[1]), matrix.dtype)
    for block in np.unique(rows // _BLOCK_ROWS):
        places = np.flatnonzero(rows // _BLOCK_ROWS == block)
        first, last = rows[places].min(), rows[places].max()
        result[places] = matrix[first : last + 1][rows[places] - first]
    return result


def rows_view(matrix: Any, rows: Integers) -> Any:
    """Some rows, without reading them yet."""
    if np.array_equal(rows, np.arange(len(matrix))):
        return matrix
    shape = (len(rows), matrix.shape[1])
    return LazyMatrix(shape, matrix.dtype, lambda some: take_rows(matrix, rows[some]))


@dataclass(frozen=True)
class Vectors:
    """A matrix, with any ids of its rows. `name` says which array of a file it is, and `columns`
    are a table's names for its dimensions."""

    matrix: Any
    ids: Ids = field(default_factory=dict)
    name: str = ""
    warnings: list[str] = field(default_factory=list)
    columns: list[str] | None = None

    def doubts(self) -> list[str]:
        if self.matrix.dtype.itemsize > 1 or self.matrix.dtype.kind == "b" or not len(self.matrix):
            return self.warnings
        # Packed bits fill the range of a byte evenly, where quantised numbers crowd in its middle.
        some = np.asarray(self.matrix[:_BLOCK_ROWS]).astype(int)
        eighths = np.bincount((some.ravel() - np.iinfo(self.matrix.dtype).min) // 32, minlength=8)
        if min(eighths[0], eighths[-1]) < eighths.mean() / 3 or eighths.max() > 3 * eighths.mean():
            return self.warnings
        warning = (
            "The embeddings look like packed bits, eight dimensions to a byte. If so, unpack them "
            "with numpy.unpackbits (after adding 128, if they are signed)."
        )
        return [*self.warnings, warning]

    def match(self, ids: Ids, table_rows: Integers, table_length: int, hint: str = "") -> Match:
        """Find the embeddings of some rows of a label table: by their `ids`, or else by position.

        `hint` ends the error for a table of another length.
        """
        if found := match_rows(ids, self.ids, table_length - len(table_rows)):
            return found
        count, dimension = self.matrix.shape
        if count != table_length:
            if dimension == table_length:
                hint = f" The matrix has shape {(count, dimension)}, so it is probably transposed."
            raise ValueError(
                f"Unequal lengths: {count:,} embeddings but {table_length:,} rows of labels.{hint}"
            )
        if not ids or all(map(are_positions, self.ids.values())):
            return Match(table_rows, "position")
        ours, theirs = (listing(next(iter(each.values()))[:2]) for each in (ids, self.ids))
        warning = (
            f"The ids of the labels ({ours}, …) and of the embeddings ({theirs}, …) have nothing "
            "in common, so rows were matched by position. Check that both are in one order."
        )
        return Match(table_rows, "position", [warning])
