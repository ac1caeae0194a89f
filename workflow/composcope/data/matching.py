"""Which row of the embeddings belongs to each row of the labels.

An *id* is a column in which nearly every row has its own value. Names decide nothing: any two
columns that hold the same values are the id. Rows go by position only if one side has none.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, product
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from composcope.core.arrays import Integers
from composcope.core.matrices import LazyMatrix
from composcope.data.source import Source
from composcope.io.cells import as_text
from composcope.io.features import Vectors
from composcope.util.messages import listing

# An id may repeat by mistake, which must not hide it.
_DISTINCT_SHARE = 0.9


def identifies_rows(column: Iterable[object]) -> bool:
    """Whether nearly every row has its own value. No concept could be tested then."""
    cells = pd.Series(column)
    return (
        cells.astype(str) if cells.dtype == object else cells
    ).nunique() > _DISTINCT_SHARE * len(cells)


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


def _plain(text: str) -> str:
    """One spelling for 7, 007 and 7.0, which is what ids become on their way through pandas."""
    return re.sub(r"^0*(\d+?)(\.0*)?$", r"\1", text)


def _as_path(text: str) -> PurePosixPath:
    return PurePosixPath(unicodedata.normalize("NFC", text).replace("\\", "/"))


# Ids are often paths, and one side may lack the other's folders or suffixes.
_FORMS: tuple[Callable[[str], str], ...] = (
    str,
    _plain,
    lambda text: str(_as_path(text)),
    lambda text: _as_path(text).name.casefold(),
    lambda text: "/".join(_as_path(text).parts[-2:]).casefold(),
    lambda text: _plain(re.sub(r"\.[a-z]\w{1,3}$", "", _as_path(text).name.casefold())),
)


@dataclass(frozen=True)
class _Id:
    """One that is not `sure` may be a measurement or a mere counter. It is used if the other side
    has the same values, and otherwise ignored."""

    name: str
    texts: list[str]
    sure: bool

    @cached_property
    def _forms(self) -> dict[int, "pd.Index[str]"]:
        return {}

    def in_form(self, form: int) -> "pd.Index[str]":
        if form not in self._forms:
            self._forms[form] = pd.Index([*map(_FORMS[form], self.texts)], dtype=object)
        return self._forms[form]

    def __str__(self) -> str:
        return f"{self.name or 'row names'!r} ({listing(self.texts[:2])}, …)"


def _ids(keys: pd.DataFrame, measured: Collection[str], rows: Any = slice(None)) -> list[_Id]:
    ids = []
    for name, column in keys.items():
        if not identifies_rows(column) or not identifies_rows(texts := as_text(column)):
            continue
        numbers = pd.to_numeric(texts, errors="coerce").to_numpy(float) - np.arange(len(texts))
        unnamed = name == "" or str(name).startswith("Unnamed: ")
        # R counts its rows from 1.
        counts = (numbers == 0).all() or (unnamed and (numbers == 1).all())
        if not (unnamed and (numbers == 0).all()):
            sure = not (counts or name in measured or (numbers % 1 > 0).any())
            ids.append(_Id(str(name), texts.iloc[rows].tolist(), sure))
    return ids


def _joint(keys: pd.DataFrame, names: Sequence[str], rows: Any = slice(None)) -> _Id:
    """Several columns, such as a plate and a well, as one."""
    columns = [as_text(keys[name].iloc[rows]).map(_plain) for name in names]
    return _Id(" + ".join(names), [*map(" + ".join, zip(*columns, strict=True))], False)


def _pairings(
    ours: Iterable[_Id], theirs: Sequence[_Id]
) -> Iterator[tuple[_Id, _Id, Integers | ValueError]]:
    """Each two ids that share values, with the rows that they give or the reason why they fail."""
    for own, other in product(ours, theirs):
        sure, best = own.sure and other.sure, ((False, 0), 0)
        for form in range(len(_FORMS) if sure else 2):
            wanted, held = own.in_form(form), other.in_form(form)
            shared = len(wanted.intersection(held).difference([""]))
            if shared and (held.is_unique, shared) > best[0]:
                best = (held.is_unique, shared), form
            if best[0] == (True, len(wanted)):
                break
        # Unrelated numbers share a few values by chance.
        if best[0][1] > (0 if sure else len(own.texts) / 2):
            rows = _rows_by(own, other, best[1])
            if sure or own.name == other.name or not isinstance(rows, ValueError):
                yield own, other, rows


def _rows_by(own: _Id, other: _Id, form: int) -> Integers | ValueError:
    wanted, held = own.in_form(form), other.in_form(form)
    if wanted.equals(held):
        return np.arange(len(held))
    for ids, where in ((wanted, f"labels' {own.name!r}"), (held, f"embeddings' {other.name!r}")):
        if not ids.is_unique:
            repeated = listing(ids[ids.duplicated()].unique())
            return ValueError(f"Rows cannot be matched: the {where} repeats {repeated}.")
    rows = held.get_indexer(wanted)
    if missing := [own.texts[row] for row in np.flatnonzero(rows < 0)]:
        return ValueError(
            f"{len(missing):,} of the labels' {own.name!r} are not among the embeddings' "
            f"{other.name!r}: {listing(missing)}."
        )
    return np.asarray(rows)


def match(vectors: Vectors, source: Source, rows: Integers) -> tuple[Vectors, Integers, str]:
    """For some `rows` of the labels: the embeddings, less any feature that was an id; the places
    of those rows in them; and what they were matched by."""
    if vectors.beside_labels:
        return vectors, rows, "the same file"
    ours, theirs = source.keys, vectors.keys
    features = {*(vectors.columns or ())}
    # Of the features, only whole numbers and those that the labels have too could be an id.
    if features and features <= {*theirs.columns}:
        fractional = (np.asarray(vectors.matrix[:100], float) % 1).any(axis=0)
        theirs = theirs.drop(columns={*compress(vectors.columns or (), fractional)} - {*ours})
    if theirs.columns.empty or ours.columns.empty:
        return _by_position(vectors, source, rows, [])

    our_ids, their_ids = _ids(ours, source.labels.columns, rows), _ids(theirs, features)
    both = [
        name
        for name in ours.columns.drop_duplicates(keep=False)
        if name and name not in features and name in theirs.columns.drop_duplicates(keep=False)
    ]
    found = [*_pairings(our_ids, their_ids)]
    if not found and len(both) > 1 and identifies_rows((joint := _joint(theirs, both)).texts):
        found = [*_pairings([_joint(ours, both, rows)], [joint])]
    if not found:
        sure = [[each for each in ids if each.sure] for ids in (our_ids, their_ids)]
        if all(sure):
            raise ValueError(
                f"The labels' {sure[0][0]} and the embeddings' {sure[1][0]} have no value in "
                "common. Give both the same ids. To pair the rows by position, remove one of them."
            )
        return _by_position(vectors, source, rows, both)

    good = [(own, other, at) for own, other, at in found if not isinstance(at, ValueError)]
    if not good:
        raise next(error for _, _, error in found if isinstance(error, ValueError))
    own, other, places = good[0]
    for rival, its_other, its_places in good[1:]:
        if not np.array_equal(places, its_places):
            raise ValueError(
                f"The rows pair up in one way by {own.name!r} = {other.name!r}, and in another by "
                f"{rival.name!r} = {its_other.name!r}. Remove the column that is no id."
            )
    spare = [other.texts[row] for row in np.setdiff1d(np.arange(len(other.texts)), places)]
    if len(spare) > len(source.labels) - len(rows):
        warning = f"{len(spare):,} embeddings have no labels and are left out: {listing(spare)}."
        vectors = replace(vectors, warnings=[*vectors.warnings, warning])
    vectors = _without(vectors, {each.name for _, each, _ in good} & features)
    return vectors, places, f"{own.name or 'row names'} = {other.name or 'row names'}"


def _without(vectors: Vectors, ids: set[str]) -> Vectors:
    columns = vectors.columns or []
    # If most features are among the labels too, the labels' table is just a copy of them.
    if not 0 < 2 * len(ids) < len(columns):
        return vectors
    whole, kept = vectors.matrix, np.array([name not in ids for name in columns])
    matrix = LazyMatrix((len(whole), kept.sum()), whole.dtype, lambda rows: whole[rows][:, kept])
    columns, left_out = (
        [name for name in columns if name not in ids],
        vectors.left_out + sorted(ids),
    )
    return replace(vectors, matrix=matrix, columns=columns, left_out=left_out)


def _by_position(
    vectors: Vectors, source: Source, rows: Integers, both: Sequence[str]
) -> tuple[Vectors, Integers, str]:
    """The columns that `both` sides have must not be in different orders."""
    (count, dimension), length = vectors.matrix.shape, len(source.labels)
    if count != length:
        hint = f" The matrix has shape {(count, dimension)}, so it is probably transposed."
        raise ValueError(
            f"Unequal lengths: {count:,} embeddings but {length:,} rows of labels."
            + (hint if dimension == length else source.odd_rows())
        )
    for name in both:
        ours, theirs = (_joint(keys, [name]).texts for keys in (source.keys, vectors.keys))
        if ours != theirs and sorted(ours) == sorted(theirs):
            raise ValueError(
                f"The labels and the embeddings both have {name!r}, but in different orders, and "
                "no id pairs their rows. Give both a column of ids."
            )
    doubts = [source.doubt_of_position] if source.doubt_of_position else []
    return replace(vectors, warnings=vectors.warnings + doubts), rows, "position"
