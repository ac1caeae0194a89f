"""Find a table's header among titles, comments and rows of units.

What tells a row of labels from a header is that its cells occur again further down their columns.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from composcope.files.cells import Rows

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
