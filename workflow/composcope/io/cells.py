"""The cells of a label table, as text: CSV and its like, JSON, Parquet or xlsx."""

import codecs
import csv
import gzip
import io
import json
import re
import zipfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import chardet
import clevercsv

# A label table has too few letters outside ASCII to choose rightly among many code pages.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252", "cp1251"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32"),
)
_DELIMITERS = ["\t", ";", "|", ",", " "]
_SNIFFED_CHARACTERS = 20_000


@dataclass(frozen=True)
class Text:
    """`assumed` is the encoding, if it was guessed and is not Unicode."""

    content: str
    assumed: str | None


def read_text(path: Path, encoding: str | None = None) -> Text:
    data = path.read_bytes()
    try:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is a damaged gzip file ({error}).") from error
    name = (
        encoding
        or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    )
    if name is None:
        raise ValueError(f"{path} is not a text file. Save it as CSV in UTF-8.")
    try:
        content = data.decode(name)
    except LookupError:
        raise ValueError(f"Unknown encoding {name!r}. Examples: utf-8, cp1250, gbk.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{path}, line {line}, is not {name} text. Save it as UTF-8, or give its `encoding`."
        ) from None
    if "\0" in content:
        line = content.count("\n", 0, content.index("\0")) + 1
        raise ValueError(f"{path}, line {line}, holds a NUL byte. Save it as CSV in UTF-8.")
    unicode = codecs.lookup(name).name.startswith(("utf", "ascii"))
    return Text(content.removeprefix("\ufeff"), None if encoding or unicode else name)


def delimiter_of(text: str, path: Path) -> str:
    start = text[: text.find("\n", _SNIFFED_CHARACTERS) + 1 or None]
    dialect = clevercsv.Detector().detect(start, delimiters=_DELIMITERS)
    if dialect is None:
        raise ValueError(f"Cannot tell what separates the cells of {path}. Save it as plain CSV.")
    # A table of one column has no delimiter, and then any will do.
    return str(dialect.delimiter or "\t")


Rows = list[tuple[int, list[str]]]
"""The rows that are not blank, each with its number as an editor shows it."""

_PADDING = re.compile(r"^[\s\u200b\ufeff]+|[\s\u200b\ufeff\x1a]+$")


@dataclass(frozen=True)
class Sheet:
    """`named` says that the format names its columns, so that the first row is surely the header.

    `orders` has the values of each categorical column, in order. `blank` has the numbers of the
    rows whose cells are all empty.
    """

    rows: Rows
    named: bool = False
    orders: dict[str, list[str]] = field(default_factory=dict)
    assumed_encoding: str | None = None
    blank: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, rows: Iterable[tuple[int, Iterable[object]]], **others: Any) -> "Sheet":
        texts = [(number, [_text(cell) for cell in cells]) for number, cells in rows]
        blank = [number for number, cells in texts if len(cells) > 1 and not any(cells)]
        return cls([row for row in texts if any(row[1])], blank=blank, **others)


def read_sheets(path: Path, encoding: str | None = None) -> list[Sheet]:
    """Each sheet of a workbook, or the one table of another file. The content decides which."""
    if not path.is_file():
        raise ValueError(f"The label table {path} does not exist.")
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PAR1":
        return [_parquet(path)]
    if start == b"PK\x03\x04":
        return _workbook(path, path.read_bytes())
    if start == b"\xd0\xcf\x11\xe0":
        raise ValueError(f"{path} is an old .xls file. Save it as CSV or xlsx.")
    text = read_text(path, encoding)
    named = bool(re.match(r'\s*\[?\s*\{\s*"', text.content))
    rows = _json_lines(path, text.content) if named else delimited_rows(path, text.content)
    return [Sheet.of(rows, named=named, assumed_encoding=text.assumed)]


def _text(cell: object) -> str:
    # NaN is the one value that differs from itself.
    return "" if cell is None or cell != cell else _PADDING.sub("", str(cell))


def read_parquet(path: Path, nested: bool = True) -> Any:
    """As an Arrow table. The `nested` columns, of lists and structs, are embeddings or images."""
    import pyarrow.parquet

    try:
        schema = pyarrow.parquet.read_schema(path)
        names = [
            column.name for column in schema if nested or not pyarrow.types.is_nested(column.type)
        ]
        return pyarrow.parquet.read_table(path, columns=names).unify_dictionaries()
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} is not a readable Parquet file: {error}") from error


def _parquet(path: Path) -> Sheet:
    import pyarrow

    table = read_parquet(path, nested=False)
    plain = table.column_names
    orders = {
        _text(name): [_text(value) for value in table[name].chunk(0).dictionary.to_pylist()]
        for name in plain
        if pyarrow.types.is_dictionary(table[name].type) and len(table)
    }
    header = ["" if name.startswith("__index_level_") else name for name in plain]
    records = zip(*(table[name].to_pylist() for name in plain), strict=True)
    return Sheet.of(enumerate([header, *records]), named=True, orders=orders)


def _json_lines(path: Path, text: str) -> Iterable[tuple[int, Iterable[object]]]:
    records = {}
    try:
        lines = (
            [*map(json.dumps, json.loads(text))] if text.lstrip()[0] == "[" else io.StringIO(text)
        )
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}.") from None
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                records[number] = {**json.loads(line)}
            except (ValueError, TypeError):
                raise ValueError(f"{path}, line {number}, is not one JSON object.") from None
    cells = [pair for record in records.values() for pair in record.items()]
    nested = {name for name, cell in cells if isinstance(cell, list | dict)}
    names = list(dict.fromkeys(name for name, _ in cells if name not in nested))
    body = ((number, map(record.get, names)) for number, record in records.items())
    return [(0, names), *body]


def _workbook(path: Path, data: bytes) -> list[Sheet]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(data), data_only=True)
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not a readable xlsx file. Save it as CSV or xlsx.") from error
    visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    return [Sheet.of(enumerate(sheet.iter_rows(values_only=True), start=1)) for sheet in visible]


def delimited_rows(path: Path, text: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, with the number of its line, for labels and embeddings alike."""
    delimiter = delimiter_of(text, path) if text.strip() else ","

    def parse(strict: bool) -> Iterator[tuple[int, list[str]]]:
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        try:
            yield from ((reader.line_num, cells) for cells in reader if cells)
        except csv.Error as error:
            raise ValueError(
                f"{path}, line {reader.line_num}: {error}. Check its quotes."
            ) from None

    row = 0, [""]
    for row in parse(strict=False):
        yield row
    # A quote that is never closed swallows all the lines after it.
    if re.search(r"[\r\n]", row[1][-1]):
        deque(parse(strict=True), maxlen=0)
