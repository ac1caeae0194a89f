"""A matrix of embeddings with what names its rows, and the features among a table's columns."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from composcope.core.arrays import Floats
from composcope.core.matrices import as_matrix
from composcope.core.space import means_no_label
from composcope.io.cells import as_text
from composcope.io.tables import MAYBE_THOUSANDS, PLAIN_NUMBERS, column_key
from composcope.util.messages import listing, unknown

METADATA = "Metadata_"
"""CellProfiler and its kin begin the names of all columns but the features with this."""
_ID_NAME = re.compile(r"(.*[_/ .])?(?i:ids?|idx|index|indices|keys?)|.*[a-z](ID|Id)|Unnamed: \d+|")
# As spreadsheets show negative numbers and thousands.
_FORMATTED = r"\([\d.,]+\)|[\d.,]+-|-?\d{1,3}([ .,'\xa0]\d{3})+([.,]\d+)?"
# So many distinct numbers rise by chance once in 40,000 times.
_LEAST_RISING = 8


@dataclass(frozen=True)
class Vectors:
    """A matrix of embeddings, and what is known of its rows and columns.

    `keys` are columns by which its rows might be matched with the labels'. `name` says which array
    of a file it is. A table has its features' names as `columns`, and may have others that were
    `left_out`. Rows that stand `beside_labels` in one file need no matching.
    """

    matrix: Any
    keys: pd.DataFrame = field(default_factory=pd.DataFrame)
    name: str = ""
    columns: list[str] | None = None
    left_out: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    beside_labels: bool = False

    def account(self) -> str:
        """Return a sentence that says what was taken for the embeddings."""
        if self.name:
            taken = f"{self.name!r}, of shape {self.matrix.shape}"
        else:
            taken = f"{self.matrix.shape[1]:,} features"
        others = listing(self.left_out, len(self.left_out))
        if others:
            return f"Took {taken}, and left out {others}."
        return f"Took {taken}."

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
    first_rows = np.asarray(matrix[:4096]).astype(int)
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
    """Return the embeddings in a table: its features, or its one column of lists.

    By default the features are the numeric columns, less those with `roles`, and those that count
    or name the rows.
    """
    frame = frame.rename(columns=str).reset_index(drop=True)
    list_columns = [str(name) for name, column in frame.items() if _holds_lists(column)]
    if key or (list_columns and not features):
        return _list_vectors(frame, list_columns, key)

    names = list(frame.columns)
    numbers = _feature_columns(frame, roles, features)
    if not numbers:
        raise ValueError(f"It holds no matrix of numbers, only the columns {listing(names)}.")
    _refuse_mixed_marks(frame[list(numbers)].select_dtypes("str"))
    left_out = [name or "(no name)" for name in names if name not in numbers]
    # A feature may turn out to be an id, if the labels have the same values.
    keys = frame.loc[:, [name not in list_columns for name in names]]
    matrix = np.column_stack(list(numbers.values()))
    return Vectors(matrix, keys, columns=list(numbers), left_out=left_out)


def _list_vectors(frame: pd.DataFrame, list_columns: list[str], key: str | None) -> Vectors:
    """Return the embeddings in the column of lists that the `key` names, or in the only one."""
    is_clear = key in list_columns or (not key and len(list_columns) == 1)
    if not is_clear:
        raise ValueError(
            f"Name a column of lists as the key: {listing(list_columns) or 'it has none'}."
        )
    name = key or list_columns[0]
    return Vectors(as_matrix(_stacked(frame[name])), frame.drop(columns=list_columns), name)


def _feature_columns(
    frame: pd.DataFrame, roles: Collection[str], features: Sequence[str]
) -> dict[str, Floats]:
    """Return each feature's numbers. A column that `features` asks for must hold numbers."""
    names = list(frame.columns)
    role_keys = {column_key(role) for role in roles}
    without_role = {name for name in names if column_key(name) not in role_keys}
    usual = {name for name in without_role if name and not name.startswith(METADATA)}
    wanted = set(chosen(names, usual, features)) & without_role
    asked_for = set(chosen(names, (), features))
    numbers_of: dict[str, Floats] = {}
    for name, (_, column) in zip(names, frame.items(), strict=True):
        if name not in wanted:
            continue
        numbers = _numbers(column, required=name in asked_for)
        if numbers is None or (name not in asked_for and _names_rows(column, numbers)):
            continue
        if name in numbers_of:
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


def _holds_lists(column: "pd.Series[Any]") -> bool:
    first: Any = next(iter(column.head(1)), None)
    if isinstance(first, str):
        return bool(re.match(r"\[\s*[-\d]", first))
    if not np.ndim(first) or not len(first):
        return False
    return np.asarray(first[0]).dtype.kind in "fiuO"


def _stacked(column: "pd.Series[Any]") -> Any:
    try:
        cells = [json.loads(cell) if isinstance(cell, str) else cell for cell in column]
    except ValueError:
        raise ValueError(
            f"{column.name!r} does not hold lists of numbers with commas. Save it as Parquet."
        ) from None
    uneven_rows = [row for row, cell in enumerate(cells) if np.size(cell) != np.size(cells[0])]
    if uneven_rows:
        raise ValueError(
            f"In {column.name!r}, row {uneven_rows[0]} (counting from 0) has another length."
        )
    return np.array([np.stack(cell) if np.ndim(cell[0]) else cell for cell in cells])
