"""A user's table: its header, found among titles and comments, and its labels as text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from composcope.io.cells import Sheet, as_text, read_sheets
from composcope.util.messages import listing, unknown

# Find a table's header among titles, comments and rows of units.
#
# What tells a row of labels from a header is that its cells occur again further down their columns.

Rows = list[tuple[int, list[str]]]
"""Rows that are not blank, each with its number as an editor shows it."""

# The header is sought in the first rows, and the layout judged by some more.
_HEADER_WITHIN, _ROWS_FOR_LAYOUT = 50, 300
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def column_key(name: str) -> str:
    """A column's name, whatever its letter case and spacing."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())


def width(row: Sequence[str]) -> int:
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def has_names(header: Sequence[str], names: Sequence[str]) -> bool:
    return {*map(column_key, names)} <= {*map(column_key, header)}


def find_header(rows: Rows, expected: Sequence[str], optional: bool) -> tuple[list[str], int]:
    """The header, and the number of the last row before the data. `expected` column names help to
    find it. If it is `optional`, a row of numbers is none, unless they count the columns."""
    widths = Counter(width(row) for _, row in rows if sum(map(bool, row)) > 1)
    usual = widths.most_common(1)[0][0] if widths else 1
    start = _header_by_layout(rows, usual)
    if not has_names(_as_header(rows, start, usual), expected):
        leading = enumerate(rows[:_HEADER_WITHIN])
        start = next((index for index, (_, row) in leading if has_names(row, expected)), start)
    numbers = [cell for cell in rows[start][1] if NUMBER.fullmatch(cell)]
    if optional and numbers != [*map(str, range(len(numbers)))]:
        return [*map(str, range(max(width(row) for _, row in rows)))], rows[start][0] - 1
    return _as_header(rows, start, usual), rows[start + _starts_with_units(rows[start + 1 :])][0]


def recurs(row: Sequence[str], others: Rows) -> bool:
    """Whether any cell of the row occurs in the same column of another row."""
    return any(
        cell and cell == theirs
        for _, other in others
        if other != row
        for cell, theirs in zip(row, other, strict=False)
    )


def _header_by_layout(rows: Rows, usual: int) -> int:
    full = (
        index
        for index, (_, row) in enumerate(rows[:_HEADER_WITHIN])
        if width(row) >= usual and sum(map(bool, row)) > 1 and not _is_comment(row, usual)
    )
    start = next(full, 0)
    first, below = rows[start][1], rows[start + 1 :]
    if start and recurs(first, below) and _could_head(rows, start - 1, usual):
        return start - 1
    # A row that only groups the columns has gaps or repeats, and the names come under it.
    names = [cell for cell in first if cell]
    groups_columns = len(set(names)) < len(names) or not all(first[1 : width(first)])
    if groups_columns and len(below) > 1 and not recurs(below[0][1], below[1:]):
        under = below[0][1]
        if width(under) >= usual and not any(map(NUMBER.fullmatch, under)):
            return start + 1
    return start


def _is_comment(row: Sequence[str], usual: int) -> bool:
    """A first cell of just `#` heads a column of row numbers, unless it is one cell too many."""
    return row[0].startswith("# ") or (row[0] == "#" and width(row) > usual)


def _could_head(rows: Rows, index: int, usual: int) -> bool:
    header = _as_header(rows, index, usual)
    return width(header) == usual and all(header[1:usual])


def _as_header(rows: Rows, index: int, usual: int) -> list[str]:
    header = rows[index][1]
    if _is_comment(header, usual):
        first = header[0].removeprefix("#").strip()
        header = [first, *header[1:]] if first else header[1:]
    # R and CelebA give no name to the first column, which names the rows.
    if width(header) == usual - 1:
        names = [row[0] for _, row in rows[index + 1 :]]
        if len(set(names)) == len(names):
            return ["", *header]
    return header


def _starts_with_units(body: Rows) -> bool:
    """A second header row has nothing in common with the others, and text above their numbers."""
    if len(body) < 5 or any(map(NUMBER.fullmatch, body[0][1])) or recurs(body[0][1], body[1:]):
        return False
    return any(
        cell and all(index < len(row) and NUMBER.fullmatch(row[index]) for _, row in body[1:])
        for index, cell in enumerate(body[0][1])
    )


IMAGE_COLUMNS = ("file", "filename", "file name", "image", "path", "image path", "filepath")
_DECIMAL = re.compile(r"[+-]?\d+([.,]\d+)?")
PLAIN_NUMBERS = "Write decimals with a point, and thousands with no mark."
MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """The `frame` has the rows under the `header`, indexed by their numbers in the file. Columns
    are found whatever their letter case and spacing. `blank` numbers the rows with no cell."""

    path: Path
    header: list[str]
    frame: pd.DataFrame
    blank: list[int]
    guessed_encoding: str | None

    @property
    def warnings(self) -> list[str]:
        warning = (
            f"{self.path.name} is not Unicode, and was read as {self.guessed_encoding}. If its "
            "labels look wrong, give its `encoding`."
        )
        return [warning] if self.guessed_encoding else []

    def columns(self) -> pd.DataFrame:
        """The frame under its header."""
        return self.frame.iloc[:, : len(self.header)].set_axis(self.header, axis=1)

    def image_column(self, wanted: str | None) -> str | None:
        """The column that names the images: the one asked for, or one with a usual name."""
        usual = (name for key in IMAGE_COLUMNS for name in self.header if column_key(name) == key)
        return wanted or next(usual, None)

    def names_except(self, *left_out: str | None) -> list[str]:
        keys = {column_key(name or "") for name in left_out} | {""}
        return [name for name in self.header if column_key(name) not in keys]

    def row_names(self) -> list[str] | None:
        """The column without a header in which pandas, R or CelebA name the rows, if any."""
        return as_text(self.frame.iloc[:, 0]).tolist() if self.header[0] == "" else None

    def cells(self, name: str) -> list[str]:
        return as_text(self._find(name)).tolist()

    def column(self, name: str, dropped: Collection[int] = ()) -> list[str]:
        """A column's cells. None may be empty, except in the `dropped` rows, counted from 0."""
        cells = self.cells(name)
        if empty := [row for row, cell in enumerate(cells) if not cell and row not in dropped]:
            raise ValueError(f"{name!r} is empty in {self.where(empty)}.")
        return cells

    def labels(
        self, names: Sequence[str], dropped: Collection[int] = (), lists: Collection[str] = ()
    ) -> pd.DataFrame:
        """In the columns that hold `lists`, a comma is no decimal mark."""
        return pd.DataFrame(
            {name: self._label_column(name, dropped, name in lists) for name in names}
        )

    def with_blank_rows(self) -> "Table":
        """For where a row may have no label at all."""
        return replace(self, frame=self.frame.reindex(sorted([*self.frame.index, *self.blank])))

    def where(self, rows: list[int]) -> str:
        return f"row {listing(self.frame.index[rows].tolist())} of {self.path}"

    def odd_rows(self) -> str:
        """For an error about the number of rows: what in the table may be at fault."""
        ends = self.frame.head(_ROWS_FOR_LAYOUT), self.frame.tail(_ROWS_FOR_LAYOUT)
        rows = _rows(pd.concat(ends).apply(as_text))
        if recurs(self.header, rows):
            return f" The header of {self.path}, {listing(self.header)}, looks like labels."
        for number, row in (rows[0], rows[-1]):
            if not recurs(row, rows):
                return f" In {self.path}, row {number} ({listing(row)}) is like no other."
        return ""

    def _find(self, name: str) -> "pd.Series[Any]":
        found = [place for place, own in enumerate(self.header) if own == name] or [
            place for place, own in enumerate(self.header) if column_key(own) == column_key(name)
        ]
        if not found:
            raise ValueError(f"In {self.path}: {unknown('column', name, self.names_except())}")
        if len(found) > 1:
            raise ValueError(f"{self.path} has {len(found)} columns named {name!r}. Rename one.")
        return self.frame.iloc[:, found[0]]

    def _label_column(self, name: str, dropped: Collection[int], is_list: bool) -> Any:
        column = self._find(name)
        cells = as_text(column).str.normalize("NFC").tolist()
        if isinstance(column.dtype, pd.CategoricalDtype):
            order = as_text(column.cat.categories.to_series()).str.normalize("NFC")
            return pd.Categorical(cells, [*dict.fromkeys([*order, ""])])
        distinct = {cell for row, cell in enumerate(cells) if cell and row not in dropped}
        with_comma = sorted(cell for cell in distinct if "," in cell)
        if is_list or not with_comma or not all(map(_DECIMAL.fullmatch, distinct)):
            return cells
        if all(map(MAYBE_THOUSANDS.fullmatch, with_comma)):
            raise ValueError(
                f"In {self.where([cells.index(with_comma[0])])}, the comma in {with_comma[0]!r} "
                f"({name!r}) may mark decimals or thousands. {PLAIN_NUMBERS}"
            )
        return [cell.replace(",", ".") for cell in cells]


def read_table(
    path: Path,
    expected: Sequence[str] = (),
    encoding: str | None = None,
    *,
    lists: bool = False,
    optional_header: bool = False,
) -> Table:
    """Read a table whose header may lie under a title. `expected` names help to find it."""
    sheets = read_sheets(path, encoding, lists)
    found = (_table(path, sheet, expected, optional_header) for sheet in sheets)
    if not (tables := [table for table in found if table]):
        raise ValueError(f"The table {path} is empty.")
    table, *others = [table for table in tables if has_names(table.header, expected)] or tables
    if others:
        raise ValueError(f"{path} has several sheets that could be the table. Keep only one.")
    if table.frame.empty:
        raise ValueError(f"The table {path} has no rows under its header.")
    if not sheets[0].named:
        _check_rows(table)
    return table


def _rows(frame: pd.DataFrame) -> Rows:
    return [*zip(frame.index.tolist(), frame.to_numpy().tolist(), strict=True)]


def _table(path: Path, sheet: Sheet, expected: Sequence[str], optional: bool) -> Table | None:
    frame = sheet.frame
    if sheet.named:
        header = as_text(frame.columns.to_series()).tolist()
        return Table(path, header, frame, [], sheet.guessed_encoding) if header else None
    filled = frame.ne("").any(axis=1)
    if not filled.any():
        return None
    header, last = find_header(_rows(frame[filled].head(_ROWS_FOR_LAYOUT)), expected, optional)
    below = frame.index > last
    blank = frame.index[below & ~filled].tolist()
    return Table(
        path, header[: width(header)], frame[below & filled], blank, sheet.guessed_encoding
    )


def _check_rows(table: Table) -> None:
    path, header, frame = table.path, table.header, table.frame
    for number, row in _rows(frame[frame.iloc[:, len(header) :].ne("").any(axis=1)].head(1)):
        raise ValueError(
            f"In {path}, row {number} has {width(row)} cells, but the header has {len(header)}. "
            "Put quotes around cells that hold the delimiter."
        )
    for number in frame.index[table.columns().eq(header).all(axis=1)][:1]:
        raise ValueError(f"In {path}, row {number} repeats the header. Remove it.")
    ((number, last),) = _rows(frame.tail(1))
    words = [cell for cell in last if cell and not NUMBER.fullmatch(cell)]
    if len(words) == 1 and _TOTAL.fullmatch(words[0]) and frame.eq(words[0]).sum().sum() == 1:
        raise ValueError(f"In {path}, row {number} ({words[0]!r}) holds totals. Remove it.")
