"""A user's label table: find its header, and read its labels as text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from composcope.files.cells import Rows, read_sheets
from composcope.messages import listing, unknown

IMAGE_COLUMNS = ("file", "filename", "file name", "image", "path", "image path", "filepath")
_HEADER_WITHIN = 50
_DECIMAL = re.compile(r"[+-]?\d+([.,]\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())


@dataclass(frozen=True)
class Table:
    """Columns are found whatever their letter case and spacing."""

    path: Path
    header: list[str]
    rows: Rows

    def image_column(self, wanted: str | None) -> str | None:
        """The column that names the images: the one asked for, or one with a usual name."""
        usual = (name for key in IMAGE_COLUMNS for name in self.header if _key(name) == key)
        return wanted or next(usual, None)

    def names_except(self, *left_out: str | None) -> list[str]:
        keys = {_key(name or "") for name in left_out} | {""}
        return [name for name in self.header if _key(name) not in keys]

    def column(self, name: str) -> list[str]:
        """A column's cells, none of which may be empty."""
        found = [index for index, own in enumerate(self.header) if own == name]
        found = found or [index for index, own in enumerate(self.header) if _key(own) == _key(name)]
        if not found:
            raise ValueError(f"In {self.path}: {unknown('column', name, self.names_except())}")
        if len(found) > 1:
            raise ValueError(f"{self.path} has {len(found)} columns named {name!r}. Rename one.")
        cells = [row[found[0]] if found[0] < len(row) else "" for _, row in self.rows]
        if empty := [
            number for (number, _), cell in zip(self.rows, cells, strict=True) if not cell
        ]:
            raise ValueError(f"In {self.path}, {name!r} is empty in row {listing(empty)}.")
        return cells

    def labels(self, names: Sequence[str]) -> pd.DataFrame:
        return pd.DataFrame({name: self._label_column(name) for name in names})

    def _label_column(self, name: str) -> list[str]:
        cells = [unicodedata.normalize("NFC", cell) for cell in self.column(name)]
        distinct = set(cells)
        with_comma = sorted(cell for cell in distinct if "," in cell)
        if not with_comma or not all(map(_DECIMAL.fullmatch, distinct)):
            return cells
        if all(map(_MAYBE_THOUSANDS.fullmatch, with_comma)):
            raise ValueError(
                f"In {self.path}, row {self.rows[cells.index(with_comma[0])][0]}: the comma in "
                f"{with_comma[0]!r} ({name!r}) may mark decimals or thousands. Write decimals with "
                "a point, and thousands with no mark."
            )
        return [cell.replace(",", ".") for cell in cells]


def read_table(path: Path, expected: Sequence[str] = ()) -> Table:
    """Read a table whose header may lie under a title. `expected` names help to find it."""
    sheets = [rows for rows in read_sheets(path) if rows]
    wanted = {_key(name) for name in expected}
    headed = [
        (rows, starts[0])
        for rows in sheets
        if wanted
        and (
            starts := [
                i for i, (_, row) in enumerate(rows[:_HEADER_WITHIN]) if wanted <= {*map(_key, row)}
            ]
        )
    ]
    if len(headed or sheets) > 1:
        raise ValueError(f"{path} has several sheets that could be the labels. Keep only one.")
    if not sheets:
        raise ValueError(f"The label table {path} is empty.")
    rows, start = headed[0] if headed else (sheets[0], _first_full_row(sheets[0]))
    header, body = rows[start][1], rows[start + 1 :]
    if not body:
        raise ValueError(f"The label table {path} has no rows under its header.")
    for number, row in body:
        if row == header:
            raise ValueError(f"In {path}, row {number} repeats the header. Remove it.")
        if _width(row) > len(header):
            raise ValueError(
                f"In {path}, row {number} has {_width(row)} cells, but the header has "
                f"{len(header)}. Put quotes around cells that hold the delimiter."
            )
    return Table(path, header, body)


def _width(row: Sequence[str]) -> int:
    return max(index for index, cell in enumerate(row) if cell) + 1


def _first_full_row(rows: Rows) -> int:
    """The first row that is as wide as the table, and has more than a title in it."""
    widths = Counter(_width(row) for _, row in rows[:1000] if sum(map(bool, row)) > 1)
    usual = widths.most_common(1)[0][0] if widths else 1
    for index, (_, row) in enumerate(rows[:_HEADER_WITHIN]):
        if _width(row) >= usual and sum(map(bool, row)) > 1 and not row[0].startswith("# "):
            return index
    return 0
