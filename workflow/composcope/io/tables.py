"""A user's table: its header, found among titles and comments, and its labels as text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from composcope.core.space import means_no_label
from composcope.io.cells import Sheet, as_text, read_sheets
from composcope.util.messages import listing, unknown

# Find a table's header among titles, comments and rows of units.
#
# What tells a row of labels from a header is that its cells occur again further down their columns.

Rows = list[tuple[int, list[str]]]
"""Rows that are not blank, each with its number as an editor shows it."""

# The header is sought in the first rows, and the layout judged by some more.
_HEADER_WITHIN = 50
_ROWS_FOR_LAYOUT = 300
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def column_key(name: str) -> str:
    """Return one spelling of a column's name, whatever its letter case and spacing."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())


def width(row: Sequence[str]) -> int:
    """Return the number of cells up to the last that is not empty."""
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def _filled_cells(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell)


def has_names(header: Sequence[str], names: Sequence[str]) -> bool:
    """Say whether the header has all these names, in any letter case and spacing."""
    return set(map(column_key, names)) <= set(map(column_key, header))


@dataclass(frozen=True)
class Header:
    """The columns' `names`, and the number of the `last_row` before the data.

    The row above the names may have `groups` of columns, and the row below them `units`.
    """

    names: list[str]
    last_row: int
    groups: Sequence[str] = ()
    units: Sequence[str] = ()


def find_header(rows: Rows, expected: Sequence[str], optional: bool) -> Header:
    """Return the header of a table with these first rows.

    `expected` column names help to find it. If it is `optional`, a row of numbers is no header,
    unless they count the columns.
    """
    widths = Counter(width(row) for _, row in rows if _filled_cells(row) > 1)
    usual_width = widths.most_common(1)[0][0] if widths else 1
    start = _header_by_layout(rows, usual_width)
    if not has_names(_as_header(rows, start, usual_width), expected):
        for index, (_, row) in enumerate(rows[:_HEADER_WITHIN]):
            if has_names(row, expected):
                start = index
                break

    row_number, cells = rows[start]
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    if optional and numbers != _counting_names(len(numbers)):
        widest = max(width(row) for _, row in rows)
        return Header(_counting_names(widest), row_number - 1)
    units: Sequence[str] = ()
    if _starts_with_units(rows[start + 1 :]):
        row_number, units = rows[start + 1]
    groups = rows[start - 1][1] if start else ()
    return Header(_as_header(rows, start, usual_width), row_number, groups, units)


def _counting_names(count: int) -> list[str]:
    return [str(number) for number in range(count)]


def recurs(row: Sequence[str], others: Rows) -> bool:
    """Say whether any cell of the row occurs in the same column of a different row."""
    for _, other in others:
        if other == row:
            continue
        if any(cell and cell == other_cell for cell, other_cell in zip(row, other, strict=False)):
            return True
    return False


def _first_full_row(rows: Rows, usual_width: int) -> int:
    """Return the index of the first row that is no title or comment, or else 0."""
    for index, (_, row) in enumerate(rows[:_HEADER_WITHIN]):
        is_full = width(row) >= usual_width and _filled_cells(row) > 1
        if is_full and not _is_comment(row, usual_width):
            return index
    return 0


def _header_by_layout(rows: Rows, usual_width: int) -> int:
    """Return the index of the header: the first full row, or one of its neighbours."""
    start = _first_full_row(rows, usual_width)
    first = rows[start][1]
    below = rows[start + 1 :]
    if start and recurs(first, below) and _could_head(rows, start - 1, usual_width):
        return start - 1
    # A row that only groups the columns has gaps or repeats, and the names come under it.
    names = [cell for cell in first if cell]
    has_repeats = len(set(names)) < len(names)
    has_gaps = not all(first[1 : width(first)])
    if (has_repeats or has_gaps) and len(below) > 1:
        second = below[0][1]
        looks_like_names = not recurs(second, below[1:]) and not any(map(NUMBER.fullmatch, second))
        if looks_like_names and width(second) >= usual_width:
            return start + 1
    return start


def _is_comment(row: Sequence[str], usual_width: int) -> bool:
    """A first cell of just `#` heads a column of row numbers, unless it is one cell too many."""
    return row[0].startswith("# ") or (row[0] == "#" and width(row) > usual_width)


def _could_head(rows: Rows, index: int, usual_width: int) -> bool:
    header = _as_header(rows, index, usual_width)
    return width(header) == usual_width and all(header[1:usual_width])


def _as_header(rows: Rows, index: int, usual_width: int) -> list[str]:
    header = rows[index][1]
    if _is_comment(header, usual_width):
        first = header[0].removeprefix("#").strip()
        header = [first, *header[1:]] if first else header[1:]
    # R and CelebA give no name to the first column, which names the rows.
    if width(header) == usual_width - 1:
        names = [row[0] for _, row in rows[index + 1 :]]
        if len(set(names)) == len(names):
            return ["", *header]
    return header


def _starts_with_units(body: Rows) -> bool:
    """A second header row has nothing in common with the others, and text above their numbers."""
    if len(body) < 5:
        return False
    first = body[0][1]
    others = body[1:]
    if any(map(NUMBER.fullmatch, first)) or recurs(first, others):
        return False
    return any(
        not means_no_label(cell) and _holds_numbers(others, column)
        for column, cell in enumerate(first)
    )


def _holds_numbers(rows: Rows, column: int) -> bool:
    return all(column < len(row) and NUMBER.fullmatch(row[column]) for _, row in rows)


IMAGE_COLUMNS = ("file", "filename", "file name", "image", "path", "image path", "filepath")
_DECIMAL = re.compile(r"[+-]?\d+([.,]\d+)?")
PLAIN_NUMBERS = "Write decimals with a point, and thousands with no mark."
MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """A table whose columns are found by name, whatever their letter case and spacing.

    The `frame` has the rows under the `header`, indexed by their numbers in the file. `blank`
    numbers the rows with no cell, and `skipped_rows` has a warning if one was taken for units.
    """

    path: Path
    header: list[str]
    frame: pd.DataFrame
    blank: list[int]
    guessed_encoding: str | None
    skipped_rows: list[str] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        """What was guessed in reading it."""
        if not self.guessed_encoding:
            return list(self.skipped_rows)
        return [
            f"{self.path.name} is not Unicode, and was read as {self.guessed_encoding}. If its "
            "labels look wrong, give its `encoding`.",
            *self.skipped_rows,
        ]

    def columns(self) -> pd.DataFrame:
        """Return the frame, with the header as its columns' names."""
        return self.frame.iloc[:, : len(self.header)].set_axis(self.header, axis=1)

    def image_column(self, wanted: str | None) -> str | None:
        """Return the column that names the images: the one asked for, or one with a usual name."""
        if wanted:
            return wanted
        for key in IMAGE_COLUMNS:
            for name in self.header:
                if column_key(name) == key:
                    return name
        return None

    def names_except(self, *left_out: str | None) -> list[str]:
        """Return the names in the header, less these and the empty one."""
        keys = {column_key(name or "") for name in left_out} | {""}
        return [name for name in self.header if column_key(name) not in keys]

    def row_names(self) -> list[str] | None:
        """Return the column without a header in which pandas, R or CelebA name the rows, if any."""
        return as_text(self.frame.iloc[:, 0]).tolist() if self.header[0] == "" else None

    def cells(self, name: str) -> list[str]:
        """Return a column's cells as text."""
        return as_text(self._find(name)).tolist()

    def column(self, name: str, dropped: Collection[int] = ()) -> list[str]:
        """Return a column's cells. None may be empty, except in `dropped` rows, counted from 0."""
        cells = self.cells(name)
        empty = [row for row, cell in enumerate(cells) if not cell and row not in dropped]
        if empty:
            raise ValueError(f"{name!r} is empty in {self.where(empty)}.")
        return cells

    def labels(
        self, names: Sequence[str], dropped: Collection[int] = (), lists: Collection[str] = ()
    ) -> pd.DataFrame:
        """Return these columns as labels. In those of `lists`, a comma is no decimal mark."""
        return pd.DataFrame(
            {name: self._label_column(name, dropped, name in lists) for name in names}
        )

    def with_blank_rows(self) -> "Table":
        """Return the table with its blank rows put back, for where a row may have no label."""
        row_numbers = sorted([*self.frame.index, *self.blank])
        return replace(self, frame=self.frame.reindex(row_numbers))

    def where(self, rows: list[int]) -> str:
        """Return where these rows, counted from 0, stand in the file, for a message."""
        return f"row {listing(self.frame.index[rows].tolist())} of {self.path}"

    def odd_rows(self) -> str:
        """Return what in the table may be at fault, for an error about the number of rows."""
        ends = self.frame.head(_ROWS_FOR_LAYOUT), self.frame.tail(_ROWS_FOR_LAYOUT)
        rows = _rows(pd.concat(ends).apply(as_text))
        if recurs(self.header, rows):
            return f" The header of {self.path}, {listing(self.header)}, looks like labels."
        for number, row in (rows[0], rows[-1]):
            if not recurs(row, rows):
                return f" In {self.path}, row {number} ({listing(row)}) is like no other."
        return ""

    def _find(self, name: str) -> "pd.Series[Any]":
        places = [place for place, heading in enumerate(self.header) if heading == name]
        if not places:
            key = column_key(name)
            places = [
                place for place, heading in enumerate(self.header) if column_key(heading) == key
            ]
        if not places:
            raise ValueError(f"In {self.path}: {unknown('column', name, self.names_except())}")
        if len(places) > 1:
            raise ValueError(f"{self.path} has {len(places)} columns named {name!r}. Rename one.")
        return self.frame.iloc[:, places[0]]

    def _label_column(self, name: str, dropped: Collection[int], is_list: bool) -> Any:
        column = self._find(name)
        cells = as_text(column).str.normalize("NFC").tolist()
        if isinstance(column.dtype, pd.CategoricalDtype):
            order = as_text(column.cat.categories.to_series()).str.normalize("NFC")
            categories = list(dict.fromkeys([*order, ""]))
            return pd.Categorical(cells, categories)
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
    tables = []
    for sheet in sheets:
        table = _table(path, sheet, expected, optional_header)
        if table:
            tables.append(table)
    if not tables:
        raise ValueError(f"The table {path} is empty.")
    candidates = [table for table in tables if has_names(table.header, expected)] or tables
    if len(candidates) > 1:
        raise ValueError(f"{path} has several sheets that could be the table. Keep only one.")
    table = candidates[0]
    if table.frame.empty:
        raise ValueError(f"The table {path} has no rows under its header.")
    if not sheets[0].named:
        _check_rows(table)
    return table


def _rows(frame: pd.DataFrame) -> Rows:
    return list(zip(frame.index.tolist(), frame.to_numpy().tolist(), strict=True))


def _table(path: Path, sheet: Sheet, expected: Sequence[str], optional: bool) -> Table | None:
    frame = sheet.frame
    if sheet.named:
        names = as_text(frame.columns.to_series()).tolist()
        return Table(path, names, frame, [], sheet.guessed_encoding) if names else None
    filled = frame.ne("").any(axis=1)
    if not filled.any():
        return None
    first_rows = _rows(frame[filled].head(_ROWS_FOR_LAYOUT))
    header = find_header(first_rows, expected, optional)
    below = frame.index > header.last_row
    blank = frame.index[below & ~filled].tolist()
    names, body = _with_distinct_names(header, frame[below & filled])
    skipped = []
    if header.units:
        skipped.append(
            f"Row {header.last_row} of {path.name} ({listing(filter(None, header.units), 4)}) has "
            "text above numbers, so it is taken for a row of units, and left out."
        )
    return Table(path, names, body, blank, sheet.guessed_encoding, skipped)


def _with_distinct_names(header: Header, body: pd.DataFrame) -> tuple[list[str], pd.DataFrame]:
    """Keep one of each set of equal columns, and put its group before a name that still repeats.

    CellProfiler writes both: Metadata_Well twice, and Area under Nuclei and under Cells.
    """
    names = header.names[: width(header.names)]
    first_place: dict[str, int] = {}
    kept = []
    for place, name in enumerate(names):
        first = first_place.setdefault(name, place)
        if first == place or not name or not body.iloc[:, place].equals(body.iloc[:, first]):
            kept.append(place)

    counts = Counter(names[place] for place in kept)
    # A merged cell has its text only above its first column.
    groups = pd.Series(header.groups).replace("", None).ffill().reindex(range(len(names))).ffill()
    has_groups = _filled_cells(header.groups) > 1
    distinct = []
    for place in kept:
        name = names[place]
        repeats = name and counts[name] > 1
        distinct.append(f"{groups[place]}_{name}" if repeats and has_groups else name)
    return distinct, body.iloc[:, [*kept, *range(len(names), body.shape[1])]]


def _check_rows(table: Table) -> None:
    """Refuse a row that is wider than the header, a repeated header, and a last row of totals."""
    path = table.path
    header = table.header
    frame = table.frame
    too_wide = frame.iloc[:, len(header) :].ne("").any(axis=1)
    if too_wide.any():
        number, row = _rows(frame[too_wide].head(1))[0]
        raise ValueError(
            f"In {path}, row {number} has {width(row)} cells, but the header has {len(header)}. "
            "Put quotes around cells that hold the delimiter."
        )

    repeats = frame.index[table.columns().eq(header).all(axis=1)]
    if len(repeats):
        raise ValueError(f"In {path}, row {repeats[0]} repeats the header. Remove it.")

    number, last_row = _rows(frame.tail(1))[0]
    words = [cell for cell in last_row if cell and not NUMBER.fullmatch(cell)]
    if len(words) == 1 and _TOTAL.fullmatch(words[0]):
        occurrences = frame.eq(words[0]).sum().sum()
        if occurrences == 1:
            raise ValueError(f"In {path}, row {number} ({words[0]!r}) holds totals. Remove it.")
