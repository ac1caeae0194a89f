"""The cells of a CSV, TSV, Parquet or xlsx file, as text, however it was saved."""

import codecs
import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

Rows = list[tuple[int, list[str]]]
"""The rows that are not blank, each with its number as an editor shows it."""

# On a tie the earlier wins: decimal commas can pass for a delimiter, and the others cannot.
_DELIMITERS = "\t;|,"
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_PADDING = re.compile(r"^[\s\u200b\ufeff]+|[\s\u200b\ufeff\x1a]+$")


def read_sheets(path: Path) -> list[Rows]:
    """Each sheet of a workbook, or the one table of another file. The content decides which."""
    if not path.is_file():
        raise ValueError(f"The label table {path} does not exist.")
    data = path.read_bytes()
    if data.startswith(b"PAR1"):
        return [_parquet(path)]
    if data.startswith(b"PK\x03\x04"):
        return _workbook(path, data)
    if data.startswith((b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ValueError(f"{path} is compressed or an old .xls file. Save it as CSV or xlsx.")
    return [_delimited(path, _decode(path, data))]


def _tidy(rows: Iterable[tuple[int, Iterable[object]]]) -> Rows:
    tidied = ((number, [_text(cell) for cell in cells]) for number, cells in rows)
    return [(number, cells) for number, cells in tidied if any(cells)]


def _text(cell: object) -> str:
    # NaN is the one value that differs from itself.
    return "" if cell is None or cell != cell else _PADDING.sub("", str(cell))


def _parquet(path: Path) -> Rows:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.read_table(path)
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} is not a readable Parquet file: {error}") from error
    names = [name for name in table.column_names if not name.startswith("__index_level_")]
    columns = [table[name].to_pylist() for name in names]
    return _tidy(enumerate([names, *zip(*columns, strict=True)]))


def _workbook(path: Path, data: bytes) -> list[Rows]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(data), data_only=True)
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not a readable xlsx file. Save it as CSV or xlsx.") from error
    visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    return [_tidy(enumerate(sheet.iter_rows(values_only=True), start=1)) for sheet in visible]


def _decode(path: Path, data: bytes) -> str:
    encodings = [name for mark, name in _MARKS.items() if data.startswith(mark)][:1]
    if not encodings and b"\0" in data[:200]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    for encoding in encodings or ["utf-8-sig", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text
    raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def _delimited(path: Path, text: str) -> Rows:
    def parse(source: str, delimiter: str, strict: bool) -> Rows:
        lines = io.StringIO(source, newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        try:
            return _tidy((reader.line_num, cells) for cells in reader)
        except csv.Error as error:
            raise ValueError(
                f"{path}, line {reader.line_num}: {error}. Check its quotes."
            ) from None

    def regularity(delimiter: str) -> int:
        widths = Counter(len(cells) for _, cells in parse(text[:50_000], delimiter, strict=False))
        return max((count for width, count in widths.items() if width > 1), default=0)

    delimiter = max(_DELIMITERS, key=regularity)
    rows = parse(text, delimiter, strict=False)
    # A quote that is never closed swallows all the lines after it.
    if rows and re.search(r"[\r\n]", rows[-1][1][-1]):
        parse(text, delimiter, strict=True)
    return rows
