"""Which row of the embeddings belongs to each row of the labels.

An *id* is a column in which nearly every row has its own value. Names decide nothing: any two
columns that hold the same values are the id. Rows go by position only if that is the one reading,
or if the user asks for it.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, product
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from composcope.core.arrays import Integers
from composcope.core.space import BLANK, ConceptSpace
from composcope.data.source import Source
from composcope.io.cells import as_text
from composcope.io.features import Vectors
from composcope.util.messages import listing

# An id may repeat by mistake, which must not hide it.
_DISTINCT_SHARE = 0.9
POSITION = "position"
SAME_FILE = "the same file"
_OR_BY_POSITION = 'If the rows are in the same order, set match="position" (--match position).'


def identifies_rows(column: Iterable[object]) -> bool:
    """Say whether nearly every row has its own value. No concept could be tested then."""
    cells = pd.Series(column)
    if cells.dtype == object:
        cells = cells.astype(str)
    return cells.nunique() > _DISTINCT_SHARE * len(cells)


def default_concepts(
    names: Sequence[str], ids: Collection[str], no_concepts: int = 0
) -> tuple[list[str], list[str]]:
    """Return the columns that are not `ids`, and a warning that names those left out.

    If that would leave fewer than two concepts, all columns are kept. `no_concepts` counts the
    columns that have another role, such as the groups.
    """
    kept = [name for name in names if name not in ids]
    if not ids or len(kept) - no_concepts < 2:
        return list(names), []
    return kept, [
        f"{listing(ids)} {'is' if len(ids) == 1 else 'are'} left out of the concepts, because "
        "nearly every row has its own value there. If a column is a measurement, bin it."
    ]


def _plain(text: str) -> str:
    """Return one spelling for 7, 007 and 7.0, which ids become on their way through pandas."""
    return re.sub(r"^0*(\d+?)(\.0*)?$", r"\1", text)


def _as_path(text: str) -> PurePosixPath:
    return PurePosixPath(unicodedata.normalize("NFC", text).replace("\\", "/"))


def _whole_path(text: str) -> str:
    return str(_as_path(text))


def _file_name(text: str) -> str:
    return _as_path(text).name.casefold()


def _folder_and_file_name(text: str) -> str:
    return "/".join(_as_path(text).parts[-2:]).casefold()


def _file_stem(text: str) -> str:
    return _plain(re.sub(r"\.[a-z]\w{1,3}$", "", _file_name(text)))


_Form = Callable[[str], str]
"""A way to spell ids before they are compared."""

_STRICT_FORMS: tuple[_Form, ...] = (str, _plain)
# Ids are often paths, and one side may lack the other's folders or suffixes.
_PATH_FORMS: tuple[_Form, ...] = (_whole_path, _file_name, _folder_and_file_name, _file_stem)


@dataclass(frozen=True)
class _Id:
    """A column that may name the rows.

    One that is not `sure` may be a measurement or a mere counter. It is used if the other side has
    the same values, and otherwise ignored. A named counter is not sure, but is `meant` as an id.
    """

    name: str
    texts: list[str]
    sure: bool
    meant: bool = False

    @cached_property
    def _spellings(self) -> dict[_Form, "pd.Index[str]"]:
        return {}

    def in_form(self, form: _Form) -> "pd.Index[str]":
        if form not in self._spellings:
            self._spellings[form] = pd.Index([form(text) for text in self.texts], dtype=object)
        return self._spellings[form]

    def __str__(self) -> str:
        return f"{self.name or 'row names'!r} ({listing(self.texts[:2])}, …)"


@dataclass(frozen=True)
class _Pairing:
    """Two ids that agree, and the row of the embeddings that they give to each row of labels."""

    label_id: _Id
    embedding_id: _Id
    embedding_rows: Integers


def _ids(keys: pd.DataFrame, measured: Collection[str], rows: Any = slice(None)) -> list[_Id]:
    """Return the columns that may name the rows, each cut to these `rows`."""
    ids = []
    for name, column in keys.items():
        if not identifies_rows(column):
            continue
        texts = as_text(column)
        if not identifies_rows(texts):
            continue
        numbers = pd.to_numeric(texts, errors="coerce").to_numpy(float)
        offsets = numbers - np.arange(len(texts))
        unnamed = _is_unnamed(name)
        counts_from_zero = (offsets == 0).all()
        if unnamed and counts_from_zero:
            continue
        # R counts its rows from 1.
        is_counter = counts_from_zero or (unnamed and (offsets == 1).all())
        is_measured = name in measured or (offsets % 1 > 0).any()
        sure = not (is_counter or is_measured)
        meant = sure or not (unnamed or is_measured)
        ids.append(_Id(str(name), texts.iloc[rows].tolist(), sure, meant))
    return ids


def _is_unnamed(name: object) -> bool:
    return name == "" or str(name).startswith("Unnamed: ")


def _row_numbers(keys: pd.DataFrame, has_default_index: bool) -> str | None:
    """Say whether a table's rows are numbered from 0 "in order", or "shuffled", or not at all."""
    for name, column in keys.items():
        if _is_unnamed(name):
            numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
            if np.array_equal(np.sort(numbers), np.arange(len(numbers))):
                return "in order" if (np.diff(numbers) > 0).all() else "shuffled"
    return "in order" if has_default_index else None


def _joint_id(keys: pd.DataFrame, names: Sequence[str], rows: Any = slice(None)) -> _Id:
    """Return several columns, such as a plate and a well, as one id."""
    columns = [as_text(keys[name].iloc[rows]).map(_plain) for name in names]
    texts = [" + ".join(cells) for cells in zip(*columns, strict=True)]
    return _Id(" + ".join(names), texts, sure=False)


def _best_form(label_id: _Id, embedding_id: _Id, forms: Sequence[_Form]) -> tuple[_Form, int]:
    """Return the form in which two ids share the most values, and how many those are.

    A form that keeps the embeddings' ids distinct beats any that does not.
    """
    best_form = forms[0]
    best_is_unique = False
    most_shared = 0
    for form in forms:
        wanted = label_id.in_form(form)
        available = embedding_id.in_form(form)
        shared = len(wanted.intersection(available).difference([""]))
        if shared and (available.is_unique, shared) > (best_is_unique, most_shared):
            best_form = form
            best_is_unique = available.is_unique
            most_shared = shared
        if best_is_unique and most_shared == len(wanted):
            break
    return best_form, most_shared


def _pairings(label_ids: Iterable[_Id], embedding_ids: Sequence[_Id]) -> list[_Pairing]:
    """Return each two ids that pair the rows. If some share values and all fail, say why."""
    pairings = []
    errors = []
    for label_id, embedding_id in product(label_ids, embedding_ids):
        sure = label_id.sure and embedding_id.sure
        forms = _STRICT_FORMS + _PATH_FORMS if sure else _STRICT_FORMS
        form, shared = _best_form(label_id, embedding_id, forms)
        # Unrelated numbers share a few values by chance.
        by_chance = 0 if sure else len(label_id.texts) / 2
        if shared <= by_chance:
            continue
        rows = _rows_by(label_id, embedding_id, form)
        if not isinstance(rows, ValueError):
            pairings.append(_Pairing(label_id, embedding_id, rows))
        elif sure or label_id.name == embedding_id.name:
            errors.append(rows)
    if errors and not pairings:
        raise errors[0]
    return pairings


def _rows_by(label_id: _Id, embedding_id: _Id, form: _Form) -> Integers | ValueError:
    """Return the embeddings' row for each label, or the reason why these ids cannot give it."""
    wanted = label_id.in_form(form)
    available = embedding_id.in_form(form)
    if wanted.equals(available):
        return np.arange(len(available))
    sides = [
        (wanted, f"labels' {label_id.name!r}"),
        (available, f"embeddings' {embedding_id.name!r}"),
    ]
    for ids, side in sides:
        if not ids.is_unique:
            repeated = listing(ids[ids.duplicated()].unique())
            return ValueError(f"Rows cannot be matched: the {side} repeats {repeated}.")
    rows = available.get_indexer(wanted)
    missing = [label_id.texts[row] for row in np.flatnonzero(rows < 0)]
    if missing:
        return ValueError(
            f"{len(missing):,} of the labels' {label_id.name!r} are not among the embeddings' "
            f"{embedding_id.name!r}: {listing(missing)}."
        )
    return np.asarray(rows)


def match(
    vectors: Vectors, source: Source, rows: Integers, by_position: bool = False
) -> tuple[Vectors, Integers, str]:
    """Find the embeddings of some `rows` of the labels.

    Return the embeddings, less any feature that was an id; the places of those rows in them; and
    what they were matched by.
    """
    if vectors.beside_labels:
        return vectors, rows, SAME_FILE
    if by_position:
        _refuse_unequal_lengths(vectors, source)
        return vectors, rows, POSITION
    features = set(vectors.columns or ())
    label_keys = source.keys
    embedding_keys = _possible_keys(vectors, label_keys)
    if embedding_keys.columns.empty or label_keys.columns.empty:
        _refuse_other_readings(vectors, source, [])
        return vectors, rows, POSITION

    label_ids = _ids(label_keys, source.labels.columns, rows)
    embedding_ids = _ids(embedding_keys, features)
    shared_columns = _shared_columns(label_keys, embedding_keys, features)
    pairings = _pairings(label_ids, embedding_ids)
    if not pairings and len(shared_columns) > 1:
        joint_id = _joint_id(embedding_keys, shared_columns)
        if identifies_rows(joint_id.texts):
            pairings = _pairings([_joint_id(label_keys, shared_columns, rows)], [joint_id])
    if not pairings:
        _refuse_unrelated_ids(label_ids, embedding_ids)
        _refuse_other_readings(vectors, source, shared_columns)
        return vectors, rows, POSITION

    pairing = _agreed_pairing(pairings)
    embedding_names = pairing.embedding_id.texts
    unused_rows = np.setdiff1d(np.arange(len(embedding_names)), pairing.embedding_rows)
    spare = [embedding_names[row] for row in unused_rows]
    if len(spare) > len(source.labels) - len(rows):
        warning = f"{len(spare):,} embeddings have no labels and are left out: {listing(spare)}."
        vectors = replace(vectors, warnings=[*vectors.warnings, warning])
    id_features = {other.embedding_id.name for other in pairings} & features
    label_name = pairing.label_id.name or "row names"
    embedding_name = pairing.embedding_id.name or "row names"
    matched_by = f"{label_name} = {embedding_name}"
    return _without_features(vectors, id_features), pairing.embedding_rows, matched_by


def _possible_keys(vectors: Vectors, label_keys: pd.DataFrame) -> pd.DataFrame:
    """Return the columns beside or among the embeddings that could be an id.

    Of the features, those are only whole numbers and the columns that the labels have too.
    """
    features = vectors.columns or []
    if not features or not set(features) <= set(vectors.keys.columns):
        return vectors.keys
    is_fractional = (np.asarray(vectors.matrix[:100], float) % 1).any(axis=0)
    fractional = set(compress(features, is_fractional))
    return vectors.keys.drop(columns=fractional - set(label_keys))


def _shared_columns(
    label_keys: pd.DataFrame, embedding_keys: pd.DataFrame, features: Collection[str]
) -> list[str]:
    """Return the names that each side has exactly once, except those of features."""
    label_names = label_keys.columns.drop_duplicates(keep=False)
    embedding_names = embedding_keys.columns.drop_duplicates(keep=False)
    return [
        name for name in label_names if name and name not in features and name in embedding_names
    ]


def _refuse_unrelated_ids(label_ids: Sequence[_Id], embedding_ids: Sequence[_Id]) -> None:
    """Forbid pairing by position if both sides surely have ids, though none of them agree."""
    sure_label_ids = [column for column in label_ids if column.sure]
    sure_embedding_ids = [column for column in embedding_ids if column.sure]
    if sure_label_ids and sure_embedding_ids:
        raise ValueError(
            f"The labels' {sure_label_ids[0]} and the embeddings' {sure_embedding_ids[0]} have no "
            "value in common. Give both the same ids. " + _OR_BY_POSITION
        )


def _agreed_pairing(pairings: Sequence[_Pairing]) -> _Pairing:
    """Return the first pairing, with which all others must agree."""
    first, *rivals = pairings
    for rival in rivals:
        if not np.array_equal(first.embedding_rows, rival.embedding_rows):
            raise ValueError(
                f"The rows pair up in one way by {first.label_id.name!r} = "
                f"{first.embedding_id.name!r}, and in another by {rival.label_id.name!r} = "
                f"{rival.embedding_id.name!r}. Remove the column that is no id."
            )
    return first


def _without_features(vectors: Vectors, ids: set[str]) -> Vectors:
    columns = vectors.columns or []
    # If most features are among the labels too, the labels' table is just a copy of them.
    if not ids or 2 * len(ids) >= len(columns):
        return vectors
    return vectors.without(dict.fromkeys(sorted(ids), "an id"))


def without_codes(
    vectors: Vectors, rows: Integers, space: ConceptSpace, codes: Integers
) -> Vectors:
    """Leave out the features that only number a concept's values, and so give it away."""
    reasons = {}
    for name in vectors.may_be_codes:
        cells = as_text(vectors.keys.loc[:, [name]].iloc[rows, 0])
        numbers = pd.factorize(cells)[0]
        for concept, column in zip(space.names, codes.T, strict=True):
            known = column != BLANK
            if _is_one_to_one(numbers[known], column[known]):
                reasons[name] = f"a code of {concept}"
    return vectors.without(reasons)


def _is_one_to_one(first: Integers, second: Integers) -> bool:
    """Say whether each column's value tells the other's, and the values repeat."""
    count = len(np.unique(first))
    if not 1 < count == len(np.unique(second)) or identifies_rows(first):
        return False
    return len(np.unique(np.column_stack([first, second]), axis=0)) == count


def _refuse_unequal_lengths(vectors: Vectors, source: Source) -> None:
    count, dimension = vectors.matrix.shape
    label_count = len(source.labels)
    if count == label_count:
        return
    if dimension == label_count:
        hint = f" The matrix has shape {(count, dimension)}, so it is probably transposed."
    else:
        hint = source.odd_rows()
    raise ValueError(
        f"Unequal lengths: {count:,} embeddings but {label_count:,} rows of labels.{hint}"
    )


def _refuse_other_readings(vectors: Vectors, source: Source, shared_columns: Sequence[str]) -> None:
    """Refuse to pair the rows in order if anything suggests another order."""
    if vectors.unread:
        for label_id in _ids(source.keys, source.labels.columns):
            if label_id.meant:
                raise ValueError(
                    f"The labels have the ids {label_id}. The embeddings' file may have them too, "
                    f"in {' or '.join(vectors.unread[:3])}, which composcope does not read. Save "
                    f"the ids there as a plain array or column. {_OR_BY_POSITION}"
                )
    _refuse_unequal_lengths(vectors, source)

    numberings = {_row_numbers(side.keys, side.has_default_index) for side in (vectors, source)}
    if numberings == {"in order", "shuffled"}:
        raise ValueError(
            "The embeddings and the labels have the same row numbers in different orders. If those "
            "are ids, sort both by them, as with .sort_index(). " + _OR_BY_POSITION
        )
    for name in shared_columns:
        in_labels = _joint_id(source.keys, [name]).texts
        in_embeddings = _joint_id(vectors.keys, [name]).texts
        if in_labels != in_embeddings and sorted(in_labels) == sorted(in_embeddings):
            raise ValueError(
                f"The labels and the embeddings both have {name!r}, but in different orders, and "
                f"no id pairs their rows. Give both a column of ids. {_OR_BY_POSITION}"
            )
