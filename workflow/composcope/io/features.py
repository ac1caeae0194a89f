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
    """A matrix. `keys` are columns by which its rows might be matched with the labels'. `name` says
    which array of a file it is. A table has its features' names as `columns`, and may have others
    that were `left_out`. Rows that stand `beside_labels` in one file need no matching."""

    matrix: Any
    keys: pd.DataFrame = field(default_factory=pd.DataFrame)
    name: str = ""
    columns: list[str] | None = None
    left_out: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    beside_labels: bool = False

    def account(self) -> str:
        """What was taken for the embeddings."""
        count = self.matrix.shape[1]
        taken = (
            f"{self.name!r}, of shape {self.matrix.shape}" if self.name else f"{count:,} features"
        )
        others = listing(self.left_out, len(self.left_out))
        return f"Took {taken}" + (f", and left out {others}." if others else ".")

    def doubts(self) -> list[str]:
        if self.matrix.dtype.itemsize > 1 or self.matrix.dtype.kind == "b" or not len(self.matrix):
            return self.warnings
        # Packed bits fill the range of a byte evenly, where quantised numbers crowd in its middle.
        some = np.asarray(self.matrix[:4096]).astype(int)
        eighths = np.bincount((some.ravel() - np.iinfo(self.matrix.dtype).min) // 32, minlength=8)
        if min(eighths[0], eighths[-1]) < eighths.mean() / 3 or eighths.max() > 3 * eighths.mean():
            return self.warnings
        warning = (
            "The embeddings look like packed bits, eight dimensions to a byte. If so, unpack them "
            "with numpy.unpackbits (after adding 128, if they are signed)."
        )
        return [*self.warnings, warning]


def matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """The names that are among the patterns, or fit one such as `Cells_*`."""
    found, known = set(), set(names)
    for pattern in patterns:
        own = [pattern] if pattern in known else [n for n in names if fnmatchcase(n, pattern)]
        if not own:
            raise unknown("feature", pattern, names)
        found.update(own)
    return [name for name in names if name in found]


def chosen(names: Sequence[str], usual: Collection[str], patterns: Sequence[str]) -> list[str]:
    """By the `patterns`, or else the `usual` ones; less those that fit a pattern after a `!`."""
    unwanted = [each for each in patterns if each.startswith("!") and each not in names]
    wanted = [each for each in patterns if each not in unwanted]
    kept = {*(matching(names, wanted) if wanted else usual)}
    kept -= {*matching(names, [each[1:] for each in unwanted])}
    return [name for name in names if name in kept]


def table_vectors(
    frame: pd.DataFrame,
    roles: Collection[str] = (),
    features: Sequence[str] = (),
    key: str | None = None,
) -> Vectors:
    """The embeddings in a table: its features, or its one column of lists. By default the features
    are the numeric columns, less those with `roles`, and those that count or name the rows."""
    frame = frame.rename(columns=str).reset_index(drop=True)
    columns = [column for _, column in frame.items()]
    lists = [str(column.name) for column in columns if _holds_lists(column)]
    if key or (lists and not features):
        if key not in lists and (key or len(lists) > 1):
            raise ValueError(
                f"Name a column of lists as the key: {listing(lists) or 'it has none'}."
            )
        name = key or lists[0]
        return Vectors(as_matrix(_stacked(frame[name])), frame.drop(columns=lists), name)

    taken, names = {*map(column_key, roles)}, [*frame.columns]
    free = {name for name in names if column_key(name) not in taken}
    usual = {name for name in free if name and not name.startswith(METADATA)}
    wanted, by_pattern = {*chosen(names, usual, features)} & free, {*chosen(names, (), features)}
    numbers: dict[str, Floats] = {}
    for name, column in zip(names, columns, strict=True):
        found = _numbers(column, name in by_pattern) if name in wanted else None
        if found is not None and (name in by_pattern or not _names_rows(column, found)):
            if name in numbers:
                raise ValueError(f"Two columns are named {name!r}. Rename one.")
            numbers[name] = found
    if not numbers:
        raise ValueError(f"It holds no matrix of numbers, only the columns {listing(names)}.")
    _refuse_mixed_marks(frame[[*numbers]].select_dtypes("str"))
    others = [name for name in names if name not in numbers]
    # A feature may turn out to be an id, if the labels have the same values.
    keys = frame.loc[:, [name not in lists for name in names]]
    matrix = np.column_stack([*numbers.values()])
    return Vectors(matrix, keys, "", [*numbers], [name or "(no name)" for name in others])


def _refuse_mixed_marks(texts: pd.DataFrame) -> None:
    """Beside decimal commas, a point may mark thousands."""
    comma, point = (
        next((name for name, cells in texts.items() if cells.str.contains(mark).any()), None)
        for mark in (",", r"\d\.\d")
    )
    if comma and point:
        raise ValueError(f"{comma!r} has commas, and {point!r} has points. {PLAIN_NUMBERS}")


def is_numeric(column: "pd.Series[Any]") -> bool:
    try:
        return _numbers(column, required=False) is not None
    except ValueError:
        return True


def _numbers(column: "pd.Series[Any]", required: bool) -> Floats | None:
    """With NaN for blanks. None for a column of text, or one that is all blank."""
    if column.dtype.kind in "fiub":
        numbers = column.to_numpy(
            np.float32 if column.dtype == np.float32 else float, na_value=np.nan
        )
        return numbers if required or not np.isnan(numbers).all() else None
    if isinstance(column.dtype, pd.CategoricalDtype) and not required:
        return None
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
    numeric = np.isfinite(numbers).sum() + stray.str.fullmatch(_FORMATTED).sum()
    if len(stray) and (required or 3 * numeric > 2 * (np.isfinite(numbers).sum() + len(stray))):
        raise ValueError(
            f"{stray.iloc[0]!r} in column {column.name!r}, row {stray.index[0]} (counting from 0), "
            f"is no plain number. Correct it, or leave the column out with the feature "
            f"'!{column.name}'."
        )
    return numbers if required or not (len(stray) or np.isnan(numbers).all()) else None


def _names_rows(column: "pd.Series[Any]", numbers: Floats) -> bool:
    """Whether whole numbers only count or name the rows. That all differ is not enough, since that
    is also true of large counts."""
    if not np.isfinite(numbers).all() or (numbers % 1).any() or len({*numbers}) < len(numbers):
        return False
    if _ID_NAME.fullmatch(str(column.name)):
        return True
    counts = np.ptp(numbers) == len(numbers) - 1 or (np.diff(numbers) > 0).all()
    padded = column.dtype.kind == "O" and as_text(column).str.match(r"0\d").any()
    return bool(padded or (counts and len(numbers) >= _LEAST_RISING))


def _holds_lists(column: "pd.Series[Any]") -> bool:
    first: Any = next(iter(column.head(1)), None)
    if isinstance(first, str):
        return bool(re.match(r"\[\s*[-\d]", first))
    return bool(np.ndim(first)) and np.asarray(first[0] if len(first) else "").dtype.kind in "fiuO"


def _stacked(column: "pd.Series[Any]") -> Any:
    try:
        cells = [json.loads(cell) if isinstance(cell, str) else cell for cell in column]
    except ValueError:
        raise ValueError(
            f"{column.name!r} does not hold lists of numbers with commas. Save it as Parquet."
        ) from None
    for row in np.flatnonzero([np.size(cell) != np.size(cells[0]) for cell in cells])[:1]:
        raise ValueError(f"In {column.name!r}, row {row} (counting from 0) has another length.")
    return np.array([np.stack(cell) if np.ndim(cell[0]) else cell for cell in cells])
