"""Embeddings in a table: one column per dimension, or one column of lists."""

import json
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from composcope.core.matrices import LazyMatrix, is_id_name
from composcope.io.cells import delimited_rows, read_parquet, read_text
from composcope.io.tables import NUMBER, column_key, width

_ROWS_AT_ONCE = 2000


def read_frame(path: Path) -> pd.DataFrame:
    with path.open("rb") as file:
        if file.read(4) == b"PAR1":
            frame: pd.DataFrame = read_parquet(path).to_pandas()
            return frame
    text = read_text(path).content.lstrip("# \r\n")
    rows = (cells for _, cells in delimited_rows(path, text) if any(map(str.strip, cells)))
    if not (start := [*islice(rows, _ROWS_AT_ONCE)]):
        raise ValueError("it is empty.")
    names = [cell.strip() for cell in start[0]]
    usual = max(width(row) for row in start)
    numbers = [name for name in names if NUMBER.fullmatch(name)]
    # pandas heads the columns 0, 1, 2, … and NumPy writes no header at all. R omits the first name.
    headed = numbers == [*map(str, range(len(numbers)))]
    if (
        headed
        and width(names) == usual - 1 > 1
        and not any(NUMBER.fullmatch(row[0]) and "." in row[0] for row in start[1:])
    ):
        names = ["", *names]
    under = start[1] if len(start) > 1 else ["0"]
    if width(names) < usual or not any(re.search(r"^\W*\d", cell) for cell in under):
        raise ValueError(
            f"its first lines, from {' '.join(start[0]).strip()[:40]!r} on, are not one row of "
            "names above the numbers. Remove any title."
        )
    header: list[Any] = [*range(usual)]
    if headed:
        header = [name or f"Unnamed: {place}" for place, name in enumerate(names[:usual])]
    if len(set(header)) < usual:
        raise ValueError("two of its columns have one name.")
    # A few rows at a time, as numbers take far less room than their texts.
    parts = [_typed(start[headed:], header)]
    while block := [*islice(rows, _ROWS_AT_ONCE)]:
        parts.append(_typed(block, header))
    return pd.concat(parts, ignore_index=True).dropna(how="all", axis=1)


def _typed(rows: list[list[str]], header: list[Any]) -> pd.DataFrame:
    """Each column as numbers, if all its cells are. A comma in a number marks its decimals."""
    if long := next((row for row in rows if width(row) > len(header)), None):
        raise ValueError(f"the row that starts with {long[0]!r} has more cells than the others.")
    columns: dict[Any, Any] = {}
    for name, cells in zip(header, zip_longest(*rows, fillvalue=""), strict=False):
        texts = [cell.strip() for cell in cells]
        columns[name] = [text or None for text in texts]
        for kind in () if is_id_name(str(name)) else (np.int64, np.float64):
            with suppress(ValueError, OverflowError):
                columns[name] = np.array([text.replace(",", ".") or "nan" for text in texts], kind)
                break
    return pd.DataFrame(columns)


def frame_arrays(frame: pd.DataFrame, label_columns: Collection[str] = ()) -> dict[str, Any]:
    """The table's matrices, and its other columns, by name."""
    arrays: dict[str, Any] = {}
    if not isinstance(frame.index, pd.RangeIndex):
        arrays["index"] = frame.index.to_numpy()
    dimensions = _dimension_columns(frame, label_columns)
    for name, column in frame.drop(columns=dimensions).items():
        first = column.iloc[0] if len(column) else None
        if isinstance(first, str) and re.match(r"\[\s*[-\d]", first):
            column = column.map(_parse_list)
        elif not isinstance(first, list | np.ndarray):
            arrays[str(name)] = column.to_numpy()
            continue
        lengths = column.map(np.size).to_numpy()
        if (lengths != lengths[0]).any():
            row = int((lengths != lengths[0]).argmax())
            raise ValueError(f"in {name!r}, row {row} (counting from 0) has another length.")
        arrays[str(name)] = (
            np.array([np.stack(cell) for cell in column])
            if np.ndim(column.iloc[0][0])
            else np.array(column.tolist())
        )
    if len(dimensions) > 1 and all(array.ndim == 1 for array in arrays.values()):
        name = f"{len(dimensions)} columns from {dimensions[0]!r} to {dimensions[-1]!r}"
        numbers = _numbers(frame[dimensions])
        arrays[name] = LazyMatrix(numbers.shape, numbers.dtype, numbers.__getitem__)
        arrays[name].columns = [*map(str, dimensions)]
    return arrays


def _dimension_columns(frame: pd.DataFrame, label_columns: Collection[str]) -> list[Any]:
    """Columns numbered alike (`d0`, `d1`, …); or else those of floats that are not labels."""
    labels = {column_key(name) for name in label_columns}
    names = [name for name in frame if column_key(str(name)) not in labels]
    stems = {
        name: match[1]
        for name in names
        if isinstance(name, str) and (match := re.fullmatch(r"(\D*)\d+", name))
    }
    stem, count = (Counter(stems.values()).most_common(1) or [("", 0)])[0]
    floats = [name for name in names if _holds_floats(frame[name])]
    if count > 1 and 2 * count > len(floats):
        return [name for name in stems if stems[name] == stem]
    if not floats and all(frame[name].dtype.kind in "iu" for name in frame):
        return [name for name in names if not isinstance(name, str)]
    return floats


def _holds_floats(column: pd.Series) -> bool:
    """Also if a stray cell has turned it into text, so that the cell is reported."""
    if column.dtype.kind == "f":
        return True
    if is_id_name(str(column.name)) or not pd.api.types.is_string_dtype(column.dropna()):
        return False
    numbers = pd.to_numeric(column.dropna(), errors="coerce")
    return bool(numbers.isna().any() and (numbers % 1 > 0).mean() > 0.5)


def _numbers(columns: pd.DataFrame) -> Any:
    numbers = columns.apply(pd.to_numeric, errors="coerce")
    for row, column in np.argwhere((numbers.isna() & columns.notna()).to_numpy())[:1]:
        raise ValueError(
            f"{columns.iat[row, column]!r} in column {columns.columns.tolist()[column]!r}, "
            f"row {row} (counting from 0), is no number."
        )
    return numbers.to_numpy(float)


def _parse_list(cell: object) -> Any:
    try:
        return json.loads(str(cell))
    except ValueError:
        raise ValueError(
            f"{str(cell)[:30]!r}… is not a list of numbers with commas. Save it as Parquet."
        ) from None
