"""A table's file as DataFrames: CSV and its like, JSON, Parquet, xlsx, or an h5ad file's `obs`."""

import codecs
import csv
import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import chardet
import clevercsv
import h5py
import numpy as np
import pandas as pd

from composcope.io.h5ad import is_h5ad, read_obs
from composcope.io.unread import Unread

# A label table has too few letters outside ASCII to choose rightly among many code pages.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252", "cp1251"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32"),
)
_DELIMITERS = ["\t", ";", "|", ",", " "]
_SNIFFED_CHARACTERS = 20_000


def read_text(path: Path, encoding: str | None = None) -> tuple[str, str | None]:
    """Return the text, and its encoding if that was a guess between code pages."""
    data = _unzipped_bytes(path)
    name = encoding or _detect_encoding(data)
    if name is None:
        raise ValueError(
            f"{path} is neither in a format that composcope reads, nor text in an encoding that it "
            "detects. Save it as CSV in UTF-8, or give its `encoding`."
        )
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
    sure = encoding or content.isascii() or codecs.lookup(name).name.startswith("utf")
    return content.removeprefix("\ufeff"), None if sure else name


def _unzipped_bytes(path: Path) -> bytes:
    data = path.read_bytes()
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is a damaged gzip file ({error}).") from error


def _detect_encoding(data: bytes) -> str | None:
    # The detector takes escape codes for a sign of binary data. UTF-16 is ASCII with NULs.
    if data.isascii() and b"\0" not in data:
        return "ascii"
    return chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]


def delimiter_of(text: str, path: Path) -> str:
    """Return the character that separates the cells, judged by the first lines."""
    line_end = text.find("\n", _SNIFFED_CHARACTERS)
    first_lines = text if line_end < 0 else text[: line_end + 1]
    dialect = clevercsv.Detector().detect(first_lines, delimiters=_DELIMITERS)
    if dialect is None:
        raise ValueError(f"Cannot tell what separates the cells of {path}. Save it as plain CSV.")
    # A table of one column has no delimiter, and then any will do.
    return str(dialect.delimiter or "\t")


_PADDING = " \t\r\n\u00a0\u2007\u2009\u202f\u3000\u200b\ufeff\x1a"
# Python's strings take ten times the room of a DataFrame's, so only so many are held at once.
_ROWS_AT_ONCE = 2000
csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Sheet:
    """A `frame` of cells, indexed by the rows' numbers as an editor shows them.

    If the format has `named` columns, they keep their types. Otherwise all cells are text, the
    header among them.
    """

    frame: pd.DataFrame
    named: bool = False
    guessed_encoding: str | None = None


def read_sheets(path: Path, encoding: str | None = None, lists: bool = False) -> list[Sheet]:
    """Return each sheet of a workbook, or the one table of another file. The content decides which.

    Columns of `lists`, which may be embeddings, are read only on request. Columns of nested fields
    then stand as `Unread`.
    """
    check_is_file(path, "table")
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PAR1":
        return [_named(_parquet(path, lists))]
    if start == b"PK\x03\x04":
        return _workbook(path)
    if start == b"\xd0\xcf\x11\xe0":
        raise ValueError(f"{path} is an old .xls file, or has a password. Save it as CSV or xlsx.")
    if h5py.is_hdf5(path):
        return [_named(_obs(path))]
    text, guessed = read_text(path, encoding)
    if re.match(r'\s*\[?\s*\{\s*"', text):
        return [Sheet(_json(path, text, lists), named=True, guessed_encoding=guessed)]
    return [Sheet(_delimited(path, text), named=False, guessed_encoding=guessed)]


def check_is_file(path: Path, kind: str) -> None:
    """Refuse a path that is missing, or is a folder, as a table in Parquet parts is."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name one file, or join its parts into one.")
    if not path.exists():
        raise ValueError(f"The {kind} {path} does not exist.")
    if not path.is_file():
        raise ValueError(f"{path} is a pipe or a device, and is read more than once. Name a file.")


def _obs(path: Path) -> pd.DataFrame:
    try:
        if is_h5ad(path):
            return read_obs(path)
    except OSError as error:
        raise ValueError(f"Cannot read {path} as HDF5: {error}") from error
    raise ValueError(f"{path} is an HDF5 file without AnnData's `obs`, so it has no table to read.")


def as_text(column: "pd.Series[Any]") -> "pd.Series[str]":
    """Return the cells as text without spaces around it. What is missing becomes the empty text."""
    if not isinstance(column.dtype, pd.StringDtype):
        column = column.astype(object).map(_text, na_action="ignore").astype("str")
    return column.fillna("").str.strip(_PADDING)


def _text(cell: object) -> str:
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with its index as columns, unless that is pandas' default index.

    An index without a name becomes a column without one.
    """
    if frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame))):
        return frame
    names = [name or "" for name in frame.index.names]
    return frame.reset_index(names=names, allow_duplicates=True)


def _named(frame: pd.DataFrame) -> Sheet:
    return Sheet(with_index_as_columns(frame).set_axis(range(1, len(frame) + 1)), named=True)


def _parquet(path: Path, lists: bool) -> pd.DataFrame:
    from pyarrow import parquet, types

    def is_wanted(kind: Any) -> bool:
        holds_list = hasattr(kind, "value_field") and not types.is_struct(kind.value_type)
        return not types.is_nested(kind) or (lists and holds_list)

    def has_vectors(kind: Any) -> bool:
        if hasattr(kind, "value_field") and types.is_floating(kind.value_type):
            return True
        return any(has_vectors(kind.field(index).type) for index in range(kind.num_fields))

    try:
        schema = parquet.read_schema(path)
        names = [column.name for column in schema if is_wanted(column.type)]
        frame = parquet.read_table(path, columns=names).to_pandas(integer_object_nulls=True)
        for column in schema if lists else ():
            if column.name not in names:
                frame[column.name] = Unread("nested fields", has_vectors=has_vectors(column.type))
        return pd.DataFrame(frame)
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} is not a readable Parquet file: {error}") from error


def _json(path: Path, text: str, lists: bool) -> pd.DataFrame:
    """Return the objects of a JSON array, or of JSON Lines, without their nested fields."""
    is_array = text.lstrip()[0] == "["
    records: dict[int, Any] = {}
    number = 1
    try:
        # Unlike dict(item), dict(**item) refuses all that is no object.
        if is_array:
            for number, item in enumerate(json.loads(text), start=1):
                records[number] = dict(**item)
        else:
            for number, line in enumerate(io.StringIO(text), start=1):
                if line.strip():
                    records[number] = dict(**json.loads(line))
    except (ValueError, TypeError) as error:
        place = getattr(error, "lineno", number) if is_array else number
        raise ValueError(f"{path}, line {place}, is not one JSON object ({error}).") from None
    frame = pd.DataFrame(list(records.values()), index=list(records), dtype=object)
    if len(frame) == 1 and all(isinstance(cell, dict | list) for cell in frame.iloc[0]):
        raise ValueError(
            f"{path} is one JSON object, where a table has one for each row. In pandas, save it "
            "with orient='records'."
        )
    for name in map(str, list(frame)):
        kinds = set(map(type, frame[name]))
        if lists and dict in kinds:
            first = next(cell for cell in frame[name] if isinstance(cell, dict))
            has_vectors = any(_is_a_list_of_floats(inner) for inner in first.values())
            frame[name] = np.full(len(frame), Unread("nested fields", has_vectors=has_vectors))
        elif not lists and kinds & {dict, list}:
            del frame[name]
    return frame


def _is_a_list_of_floats(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, float) for item in value)


def _workbook(path: Path) -> list[Sheet]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), data_only=True)
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not a readable xlsx file. Save it as CSV or xlsx.") from error
    visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    return [Sheet(_of_rows(enumerate(sheet.values, start=1), object)) for sheet in visible]


def _of_rows(rows: Iterator[tuple[int, Any]], dtype: Any = "str") -> pd.DataFrame:
    """Return numbered rows of cells as a frame of text. Short rows are padded."""
    frames = []
    while block := dict(islice(rows, _ROWS_AT_ONCE)):
        columns = list(zip_longest(*block.values()))
        cells = np.array(columns, object, ndmin=2).T
        frames.append(pd.DataFrame(cells, index=list(block), dtype=dtype))
    return pd.concat(frames).apply(as_text) if frames else pd.DataFrame()


def _delimited(path: Path, text: str) -> pd.DataFrame:
    delimiter = delimiter_of(text, path) if text.strip() else ","
    lines = io.StringIO(text, newline="")
    # Where tabs alone give every line its cells, a quote belongs to the text, as it does in TSV.
    tab_counts = {line.count("\t") for line in lines if line.strip()}
    literal = delimiter == "\t" and len(tab_counts) == 1
    lines.seek(0)
    quoting: Any = csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    try:
        frame = _of_rows(
            (reader.line_num, cells) for cells in reader if len(cells) > 1 or any(cells)
        )
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from None
    if delimiter == "\t":
        swallowed = frame.apply(lambda column: column.str.contains(r"\t.*\n.*\t")).any(axis=1)
        if swallowed.any():
            number = frame.index[swallowed][0]
            raise ValueError(f"In {path}, a quote joins several rows, up to line {number}.")
    return frame.apply(_unquoted) if literal and '"' in text else frame


def _unquoted(column: "pd.Series[str]") -> "pd.Series[str]":
    quoted = column.str.fullmatch(r'"([^"]|"")*"')
    return column.mask(quoted, column.str[1:-1].str.replace('""', '"').str.strip(_PADDING))
