"""A user's label table, with its labels as text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from composcope.io.cells import Rows, Sheet, read_sheets
from composcope.util.messages import listing, unknown

# Find a table's header among titles, comments and rows of units.
#
# What tells a row of labels from a header is that its cells occur again further down their columns.

_HEADER_WITHIN = 50
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def column_key(name: str) -> str:
    """A column's name, whatever its letter case and spacing."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())


def width(row: Sequence[str]) -> int:
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def has_names(header: Sequence[str], names: Sequence[str]) -> bool:
    return {*map(column_key, names)} <= {*map(column_key, header)}


def split_header(rows: Rows, expected: Sequence[str]) -> tuple[list[str], Rows]:
    """The header, and the rows of labels. `expected` column names help to find it."""
    widths = Counter(width(row) for _, row in rows[:1000] if sum(map(bool, row)) > 1)
    usual = widths.most_common(1)[0][0] if widths else 1
    start = _header_by_layout(rows, usual)
    if not has_names(_as_header(rows, start, usual), expected):
        leading = enumerate(rows[:_HEADER_WITHIN])
        start = next((index for index, (_, row) in leading if has_names(row, expected)), start)
    body = rows[start + 1 :]
    return _as_header(rows, start, usual), body[1:] if _starts_with_units(body) else body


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
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """Columns are found whatever their letter case and spacing."""

    path: Path
    header: list[str]
    rows: Rows
    sheet: Sheet

    @property
    def warnings(self) -> list[str]:
        if encoding := self.sheet.assumed_encoding:
            return [
                f"{self.path.name} is not Unicode, and was read as {encoding}. If its labels look "
                "wrong, give its `encoding`."
            ]
        return []

    def image_column(self, wanted: str | None) -> str | None:
        """The column that names the images: the one asked for, or one with a usual name."""
        usual = (name for key in IMAGE_COLUMNS for name in self.header if column_key(name) == key)
        return wanted or next(usual, None)

    def names_except(self, *left_out: str | None) -> list[str]:
        keys = {column_key(name or "") for name in left_out} | {""}
        return [name for name in self.header if column_key(name) not in keys]

    def row_names(self) -> list[str] | None:
        """The column without a header in which pandas, R or CelebA name the rows, if any."""
        return self._cells(self.header.index("")) if "" in self.header else None

    def cells(self, name: str) -> list[str]:
        found = [index for index, own in enumerate(self.header) if own == name] or [
            index for index, own in enumerate(self.header) if column_key(own) == column_key(name)
        ]
        if not found:
            raise ValueError(f"In {self.path}: {unknown('column', name, self.names_except())}")
        if len(found) > 1:
            raise ValueError(f"{self.path} has {len(found)} columns named {name!r}. Rename one.")
        return self._cells(found[0])

    def column(self, name: str, dropped: Collection[int] = ()) -> list[str]:
        """A column's cells. None may be empty, except in the `dropped` rows, counted from 0."""
        cells = self.cells(name)
        if empty := [
            self.rows[row][0] for row, cell in enumerate(cells) if not cell and row not in dropped
        ]:
            raise ValueError(f"In {self.path}, {name!r} is empty in row {listing(empty)}.")
        return cells

    def labels(
        self, names: Sequence[str], dropped: Collection[int] = (), lists: Collection[str] = ()
    ) -> pd.DataFrame:
        """In the columns that hold `lists`, a comma is no decimal mark."""
        return pd.DataFrame(
            {name: self._label_column(name, dropped, name in lists) for name in names}
        )

    def with_blank_rows(self) -> "Table":
        """With the empty rows under the header, for where a row may have no label at all."""
        header = max((n for n, _ in self.sheet.rows if n < self.rows[0][0]), default=0)
        blank: Rows = [(number, []) for number in self.sheet.blank if number > header]
        return replace(self, rows=sorted(self.rows + blank))

    def where(self, rows: list[int]) -> str:
        return f"row {listing(self.rows[row][0] for row in rows)} of {self.path}"

    def odd_rows(self) -> str:
        """For an error about the number of rows: what in the table may be at fault."""
        if recurs(self.header, self.rows):
            return f" The header of {self.path}, {listing(self.header)}, looks like labels."
        for number, row in (self.rows[0], self.rows[-1]):
            if not recurs(row, self.rows):
                return f" In {self.path}, row {number} ({listing(row)}) is like no other."
        return ""

    def _cells(self, index: int) -> list[str]:
        return [row[index] if index < len(row) else "" for _, row in self.rows]

    def _label_column(self, name: str, dropped: Collection[int], is_list: bool) -> Any:
        raw = self.cells(name)
        self._refuse_mixed_encodings(name, raw)
        cells = [unicodedata.normalize("NFC", cell) for cell in raw]
        for own, order in self.sheet.orders.items():
            if column_key(own) == column_key(name):
                values = [unicodedata.normalize("NFC", value) for value in order]
                return pd.Categorical(cells, list(dict.fromkeys([*values, ""])))
        distinct = {cell for row, cell in enumerate(cells) if cell and row not in dropped}
        with_comma = sorted(cell for cell in distinct if "," in cell)
        if is_list or not with_comma or not all(map(_DECIMAL.fullmatch, distinct)):
            return cells
        if all(map(_MAYBE_THOUSANDS.fullmatch, with_comma)):
            raise ValueError(
                f"In {self.path}, row {self.rows[cells.index(with_comma[0])][0]}: the comma in "
                f"{with_comma[0]!r} ({name!r}) may mark decimals or thousands. Write decimals with "
                "a point, and thousands with no mark."
            )
        return [cell.replace(",", ".") for cell in cells]

    def _refuse_mixed_encodings(self, name: str, cells: list[str]) -> None:
        """A label that is spelt both as `café` and as `cafÃ©` would count as two values."""
        if not (encoding := self.sheet.assumed_encoding):
            return
        distinct = set(cells)
        for cell, typed_in in product(sorted(distinct), ("cp1252", encoding)):
            word = cell.encode(encoding, "replace").decode(typed_in, "replace")
            if not word.isascii() and word.encode().decode(encoding, "replace") in distinct:
                raise ValueError(
                    f"In {self.path}, row {self.rows[cells.index(cell)][0]} has {word!r} "
                    f"({name!r}) in the encoding {typed_in}, and other rows have it in UTF-8. "
                    "Type it again, and save the table as UTF-8."
                )


def read_table(path: Path, expected: Sequence[str] = (), encoding: str | None = None) -> Table:
    """Read a table whose header may lie under a title. `expected` names help to find it."""
    tables = [
        Table(path, sheet.rows[0][1], sheet.rows[1:], sheet)
        if sheet.named
        else Table(path, *split_header(sheet.rows, expected), sheet)
        for sheet in read_sheets(path, encoding)
        if sheet.rows
    ]
    if not tables:
        raise ValueError(f"The label table {path} is empty.")
    table, *others = [table for table in tables if has_names(table.header, expected)] or tables
    if others:
        raise ValueError(f"{path} has several sheets that could be the labels. Keep only one.")
    _check_rows(table)
    return table


def _check_rows(table: Table) -> None:
    path, header = table.path, table.header
    if not table.rows:
        raise ValueError(f"The label table {path} has no rows under its header.")
    for number, row in table.rows:
        if row == header:
            raise ValueError(f"In {path}, row {number} repeats the header. Remove it.")
        if width(row) > len(header):
            raise ValueError(
                f"In {path}, row {number} has {width(row)} cells, but the header has "
                f"{len(header)}. Put quotes around cells that hold the delimiter."
            )
    number, last = table.rows[-1]
    words = [cell for cell in last if cell and not NUMBER.fullmatch(cell)]
    named_total = len(words) == 1 and _TOTAL.fullmatch(words[0])
    if named_total and not any(words[0] in row for _, row in table.rows[:-1]):
        raise ValueError(f"In {path}, row {number} ({words[0]!r}) holds totals. Remove it.")
