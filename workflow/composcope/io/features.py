"""A matrix of embeddings with what names its rows, and the features among a table's columns."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from composcope.core.arrays import Floats
from composcope.core.matrices import LazyMatrix, as_matrix
from composcope.core.space import means_no_label
from composcope.io.cells import as_text
from composcope.io.tables import MAYBE_THOUSANDS, PLAIN_NUMBERS, column_key
from composcope.io.unread import Unread
from composcope.io.vector_columns import holds_vectors, is_plainly_the_embedding, stacked
from composcope.util.messages import listing, unknown

METADATA = "Metadata_"
"""CellProfiler and its kin have this in the names of columns that are no features."""
_ID_NAME = re.compile(r"(.*[_/ .])?(?i:ids?|idx|index|indices|keys?)|.*[a-z](ID|Id)|Unnamed: \d+|")
# As spreadsheets show negative numbers and thousands.
_FORMATTED = r"\([\d.,]+\)|[\d.,]+-|-?\d{1,3}([ .,'\xa0]\d{3})+([.,]\d+)?"
# So many distinct numbers rise by chance once in 40,000 times.
_LEAST_RISING = 8
# So many numbers are enough to tell packed bits from quantised ones.
_NUMBERS_SAMPLED = 2**20


@dataclass(frozen=True)
class Vectors:
    """A matrix of embeddings, and what is known of its rows and columns.

    `keys` are columns by which its rows might be matched with the labels', and `unread` describes
    parts of the file that could hold more. `name` says which array of a file it is. Rows that stand
    `beside_labels` in one file need no matching.

    A table has its features' names as `columns`. Its other columns are `left_out`, each with the
    reason if that is not plain. The features that `may_be_codes` are whole numbers beside
    fractions, which the user did not name.
    """

    matrix: Any
    keys: pd.DataFrame = field(default_factory=pd.DataFrame)
    name: str = ""
    columns: list[str] | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    beside_labels: bool = False
    unread: list[str] = field(default_factory=list)
    may_be_codes: list[str] = field(default_factory=list)
    has_default_index: bool = False

    def account(self) -> str:
        """Return a sentence that says what was taken for the embeddings."""
        rows, features = self.matrix.shape
        taken = f"Took {rows:,} rows of {features:,} features"
        if self.name:
            taken += f" from {self.name!r}"
        others = [
            f"{name!r} ({reason})" if reason else repr(name)
            for name, reason in self.left_out.items()
        ]
        return f"{taken}, and left out {', '.join(others)}." if others else f"{taken}."

    def without(self, reasons: Mapping[str, str]) -> "Vectors":
        """Return the embeddings without some named columns, each left out for its reason."""
        if not reasons or self.columns is None:
            return self
        whole = self.matrix
        kept = np.array([name not in reasons for name in self.columns])
        shape = (len(whole), int(kept.sum()))
        return replace(
            self,
            matrix=LazyMatrix(shape, whole.dtype, lambda rows: whole[rows][:, kept]),
            columns=[name for name in self.columns if name not in reasons],
            left_out=self.left_out | dict(reasons),
            may_be_codes=[name for name in self.may_be_codes if name not in reasons],
        )

    def doubts(self) -> list[str]:
        """Return the `warnings`, and one more if the numbers look like packed bits."""
        if not _looks_like_packed_bits(self.matrix):
            return self.warnings
        warning = (
            "The embeddings look like packed bits, eight dimensions to a byte. If so, unpack them "
            "with numpy.unpackbits (after adding 128, if they are signed)."
        )
        return [*self.warnings, warning]


def _looks_like_packed_bits(matrix: Any) -> bool:
    """Packed bits fill the range of a byte evenly, where quantised numbers crowd in its middle."""
    if matrix.dtype.itemsize > 1 or matrix.dtype.kind == "b" or not len(matrix):
        return False
    first_rows = np.asarray(matrix[: 1 + _NUMBERS_SAMPLED // matrix.shape[1]]).astype(int)
    unsigned = first_rows.ravel() - np.iinfo(matrix.dtype).min
    eighths = np.bincount(unsigned // 32, minlength=8)
    has_thin_end = min(eighths[0], eighths[-1]) < eighths.mean() / 3
    has_peak = eighths.max() > 3 * eighths.mean()
    return not (has_thin_end or has_peak)


def _fitting(names: Sequence[str], patterns: Sequence[str]) -> set[str]:
    """Return the names that are among the patterns, or fit one such as `Cells_*`."""
    known = set(names)
    fitting = set()
    for pattern in patterns:
        if pattern in known:
            fitting.add(pattern)
            continue
        matches = [name for name in names if fnmatchcase(name, pattern)]
        if not matches:
            raise unknown("feature", pattern, names)
        fitting.update(matches)
    return fitting


def chosen(names: Sequence[str], usual: Collection[str], patterns: Sequence[str]) -> list[str]:
    """Return the names that fit the `patterns`, or else the `usual` ones.

    A pattern after a `!` leaves out the names that fit it.
    """
    negated = [pattern for pattern in patterns if pattern.startswith("!") and pattern not in names]
    wanted = [pattern for pattern in patterns if pattern not in negated]
    kept = _fitting(names, wanted) if wanted else set(usual)
    kept -= _fitting(names, [pattern[1:] for pattern in negated])
    return [name for name in names if name in kept]


def table_vectors(
    frame: pd.DataFrame,
    roles: Collection[str] = (),
    features: Sequence[str] = (),
    key: str | None = None,
) -> Vectors:
    """Return the embeddings in a table: its features, or its column of vectors.

    By default the features are the numeric columns, less those with `roles`, and those that count
    or name the rows.
    """
    frame = frame.rename(columns=str).reset_index(drop=True)
    role_keys = {column_key(role) for role in roles}
    vector_columns = [
        str(name)
        for name, column in frame.items()
        if column_key(str(name)) not in role_keys and holds_vectors(column)
    ]
    others = frame.drop(columns=vector_columns)
    if key or (vector_columns and not features):
        vectors = _in_one_column(frame, vector_columns, key, roles)
    else:
        vectors = _in_many_columns(others, roles, features)

    taken = {*(vectors.columns or ()), vectors.name or None}
    unread = (
        [
            f"the column {name!r} ({cell.kind})"
            for name, cell in others.iloc[0].items()
            if isinstance(cell, Unread)
        ]
        if len(frame)
        else []
    )
    left_out = {
        name or "(no name)": vectors.left_out.get(name, "")
        for name in map(str, frame)
        if name not in taken
    }
    # A feature may turn out to be an id, if the labels have the same values.
    return replace(vectors, keys=others, left_out=left_out, unread=unread)


def _in_many_columns(
    frame: pd.DataFrame, roles: Collection[str], features: Sequence[str]
) -> Vectors:
    names = list(frame.columns)
    numbers = _feature_columns(frame, roles, features)
    if not numbers:
        raise ValueError(f"It holds no matrix of numbers, only the columns {listing(names)}.")
    _refuse_mixed_marks(frame[list(numbers)].select_dtypes("str"))

    # Where all columns are whole numbers, as counts of genes are, none stands out.
    whole = [name for name, column in numbers.items() if not (column % 1 > 0).any()]
    named = chosen(names, (), features)
    doubtful = [name for name in whole if name not in named] if len(whole) < len(numbers) else []
    counters = {name: "a counter" for name in doubtful if _is_a_counter(numbers[name])}
    kept = [name for name in numbers if name not in counters]
    matrix = np.column_stack([numbers[name] for name in kept])
    may_be_codes = [name for name in doubtful if name not in counters]
    return Vectors(matrix, columns=kept, left_out=counters, may_be_codes=may_be_codes)


def _is_a_counter(numbers: Floats) -> bool:
    """Say whether whole numbers climb through many values in steps of 0 or 1. They may restart."""
    steps = np.diff(numbers)
    if np.isnan(steps).any() or (steps > 1).any():
        return False
    climbs = np.split(numbers, np.flatnonzero(steps < 0) + 1)
    return any(climb[-1] - climb[0] + 1 >= _LEAST_RISING for climb in climbs)


def _in_one_column(
    frame: pd.DataFrame, vector_columns: list[str], key: str | None, roles: Collection[str]
) -> Vectors:
    """Return the embeddings in the column that the `key` names, or in one that plainly has them."""
    is_clear = key in vector_columns or (not key and len(vector_columns) == 1)
    if not is_clear:
        raise ValueError(
            f"Name a column of lists as the key: {listing(vector_columns) or 'it has none'}."
        )
    name = key or vector_columns[0]
    vectors = stacked(frame[name])
    if not key:
        numeric = list(_feature_columns(frame.drop(columns=name), roles, ()))
        if not is_plainly_the_embedding(name, vectors, len(numeric)):
            raise ValueError(
                f"The embeddings could be the vectors in {name!r}, or the numeric columns "
                f"{listing(numeric)}. Name that column as the `key`, or those as the `features`. "
                "In Python, pass only the columns that you mean."
            )
    return Vectors(as_matrix(vectors), name=name)


def _feature_columns(
    frame: pd.DataFrame, roles: Collection[str], features: Sequence[str]
) -> dict[str, Floats]:
    """Return each feature's numbers. A column that `features` asks for must hold numbers."""
    names = list(frame.columns)
    role_keys = {column_key(role) for role in roles}
    without_role = {name for name in names if column_key(name) not in role_keys}
    usual = {name for name in without_role if name and METADATA not in name}
    wanted = set(chosen(names, usual, features)) & without_role
    asked_for = set(chosen(names, (), features))
    numbers_of: dict[str, Floats] = {}
    for name, (_, column) in zip(names, frame.items(), strict=True):
        if name not in wanted:
            continue
        numbers = _numbers(column, required=name in asked_for)
        if numbers is None or (name not in asked_for and _names_rows(column, numbers)):
            continue
        if name in numbers_of and not np.array_equal(numbers_of[name], numbers, equal_nan=True):
            raise ValueError(f"Two columns are named {name!r}. Rename one.")
        numbers_of[name] = numbers
    return numbers_of


def _refuse_mixed_marks(texts: pd.DataFrame) -> None:
    """Beside decimal commas, a point may mark thousands."""
    with_comma = _first_column_with(texts, ",")
    with_point = _first_column_with(texts, r"\d\.\d")
    if with_comma and with_point:
        raise ValueError(
            f"{with_comma!r} has commas, and {with_point!r} has points. {PLAIN_NUMBERS}"
        )


def _first_column_with(texts: pd.DataFrame, regex: str) -> str | None:
    for name, cells in texts.items():
        if cells.str.contains(regex).any():
            return str(name)
    return None


def is_numeric(column: "pd.Series[Any]") -> bool:
    """Say whether a column is meant to hold numbers, even if some of them cannot be read."""
    try:
        return _numbers(column, required=False) is not None
    except ValueError:
        return True


def _numbers(column: "pd.Series[Any]", required: bool) -> Floats | None:
    """Return the column's numbers, with NaN for blanks.

    Unless it is `required`, a column of text, or one that is all blank, gives None.
    """
    if column.dtype.kind in "fiub":
        dtype = np.float32 if column.dtype == np.float32 else float
        numbers = column.to_numpy(dtype, na_value=np.nan)
        return numbers if required or not np.isnan(numbers).all() else None
    if isinstance(column.dtype, pd.CategoricalDtype) and not required:
        return None
    return _parsed_numbers(column, required)


def _parsed_numbers(column: "pd.Series[Any]", required: bool) -> Floats | None:
    """Do as `_numbers` does, for cells that are text."""
    texts = as_text(column)
    plain = texts.str.replace(",", ".").str.replace("\u2212", "-")
    with_comma = texts[texts.str.contains(",")]
    # If every cell has one, the two readings differ only in the column's unit.
    if 0 < len(with_comma) < len(texts) and all(map(MAYBE_THOUSANDS.fullmatch, with_comma)):
        raise ValueError(
            f"The comma in {with_comma.iloc[0]!r} ({column.name!r}) may mark decimals or "
            f"thousands. {PLAIN_NUMBERS}"
        )
    with suppress(ValueError):
        return np.asarray(plain.astype("float64[pyarrow]").to_numpy(float))

    numbers = pd.to_numeric(plain, errors="coerce").to_numpy(float)
    stray = texts[np.isnan(numbers) & ~texts.map(means_no_label)]
    # Mostly numbers means that a stray cell has got in, which must not cost the whole feature.
    plain_count = np.isfinite(numbers).sum()
    numeric_count = plain_count + stray.str.fullmatch(_FORMATTED).sum()
    mostly_numbers = 3 * numeric_count > 2 * (plain_count + len(stray))
    if len(stray) and (required or mostly_numbers):
        raise ValueError(
            f"{stray.iloc[0]!r} in column {column.name!r}, row {stray.index[0]} (counting from 0), "
            f"is no plain number. Correct it, or leave the column out with the feature "
            f"'!{column.name}'."
        )
    if not required and (len(stray) or np.isnan(numbers).all()):
        return None
    return numbers


def _names_rows(column: "pd.Series[Any]", numbers: Floats) -> bool:
    """Say whether whole numbers only count or name the rows.

    That all differ is not enough, since that is also true of large counts.
    """
    are_whole = np.isfinite(numbers).all() and not (numbers % 1).any()
    if not are_whole or len(set(numbers)) < len(numbers):
        return False
    if _ID_NAME.fullmatch(str(column.name)):
        return True
    has_leading_zeros = column.dtype.kind == "O" and as_text(column).str.match(r"0\d").any()
    if has_leading_zeros:
        return True
    are_consecutive = np.ptp(numbers) == len(numbers) - 1
    are_rising = (np.diff(numbers) > 0).all()
    return bool(are_consecutive or are_rising) and len(numbers) >= _LEAST_RISING
