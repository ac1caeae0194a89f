"""Embeddings in any container, as a matrix whose rows are matched with the labels' rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from composcope.core.arrays import Integers
from composcope.util.messages import listing

Ids = Mapping[str, Sequence[str]]
"""Lists that may identify the rows, each under the name of its column or array."""

_DISTINCT_SHARE = 0.9
_ID_NAME = re.compile(r"(.*[_/ ])?(ids?|idx|index|indices|keys?)", re.IGNORECASE)


def identifies_rows(column: Iterable[object]) -> bool:
    """Whether nearly every row has its own value. No concept could be tested then."""
    texts = pd.Series(column).astype(str)
    return texts.nunique() > _DISTINCT_SHARE * len(texts)


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name))


def are_positions(ids: Sequence[str]) -> bool:
    return all(text == str(row) for row, text in enumerate(ids))


def default_concepts(
    names: Sequence[str], ids: Collection[str], no_concepts: int = 0
) -> tuple[list[str], list[str]]:
    """The columns but those that identify rows, unless that leaves too few; and a note of it."""
    kept = [name for name in names if name not in ids]
    if not ids or len(kept) - no_concepts < 2:
        return list(names), []
    return kept, [
        f"{listing(ids)} {'is' if len(ids) == 1 else 'are'} left out of the concepts, because "
        "nearly every row has its own value there. If a column is a measurement, bin it."
    ]


def as_ids(values: Iterable[object]) -> list[str]:
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values]


@dataclass(frozen=True)
class Match:
    """For each row of the labels, its row among the embeddings, and the ids that said so."""

    rows: Integers
    by: str
    warnings: list[str] = field(default_factory=list)


def _as_path(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\\", "/").removeprefix("./")


# Ids are often paths, and one side may lack the other's folders or suffixes.
_FORMS: tuple[Callable[[str], str], ...] = (
    _as_path,
    lambda text: PurePosixPath(_as_path(text)).name.casefold(),
    lambda text: "/".join(PurePosixPath(_as_path(text)).parts[-2:]).casefold(),
    lambda text: re.sub(r"\.[a-z]\w{1,3}$", "", PurePosixPath(_as_path(text)).name.casefold()),
)


def match_rows(of_labels: Ids, of_embeddings: Ids, expect_spare: int = 0) -> Match | None:
    """Match by the two lists that share the most ids, or return None if none share any.

    `expect_spare` embeddings belong to rows that were left out on purpose.
    """
    best: tuple[tuple[bool, int], str, str, list[str], list[str]] | None = None
    for form in _FORMS:
        for column, own in of_labels.items():
            wanted = [*map(form, own)]
            for array, theirs in of_embeddings.items():
                held = [*map(form, theirs)]
                if wanted == held and identifies_rows(held):
                    return Match(np.arange(len(held)), f"{column} = {array}")
                # 0, 1, 2, … may be mere positions, so they count only if the labels use no others.
                if are_positions(theirs) and not {*own} <= {*theirs}:
                    continue
                shared = len({*wanted} & {*held})
                merit = (len({*held}) == len(held), shared)
                if shared and (best is None or merit > best[0]):
                    best = merit, column, array, wanted, held
        if best and best[0] == (True, len(best[3])):
            break
    if best is None:
        return None

    _, column, array, wanted, held = best
    for ids, where in ((wanted, f"labels' {column!r}"), (held, f"embeddings' {array!r}")):
        if repeated := [key for key, count in Counter(ids).items() if count > 1]:
            raise ValueError(f"Rows cannot be matched: the {where} repeats {listing(repeated)}.")
    row_of = {key: row for row, key in enumerate(held)}
    if missing := [of_labels[column][row] for row, key in enumerate(wanted) if key not in row_of]:
        raise ValueError(
            f"{len(missing):,} of the labels' {column!r} are not among the embeddings' {array!r}: "
            f"{listing(missing)}."
        )
    rows = np.array([row_of[key] for key in wanted])
    spare = [of_embeddings[array][row] for row in np.setdiff1d(np.arange(len(held)), rows)]
    warnings = []
    if len(spare) > expect_spare:
        warnings.append(
            f"{len(spare):,} embeddings have no labels and are left out: {listing(spare)}."
        )
    return Match(rows, f"{column} = {array}", warnings)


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
