"""Embeddings in a table: one column per dimension, or one column of lists."""

import io
import json
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from composcope.concepts.identifiers import is_id_name
from composcope.files.headers import NUMBER, column_key
from composcope.files.text import delimiter_of, read_text


def read_frame(path: Path) -> pd.DataFrame:
    with path.open("rb") as file:
        if file.read(4) == b"PAR1":
            return pd.read_parquet(path)
    text = io.StringIO(read_text(path).content, newline=None).read().lstrip("# \n")
    if not text:
        raise ValueError("it is empty.")
    delimiter = delimiter_of(text, path)
    first_line = text.partition("\n")[0].strip()
    cells = [cell.strip(' "') for cell in first_line.split(delimiter)]
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    # pandas heads the columns 0, 1, 2, … and NumPy writes no header at all.
    headed = numbers == [*map(str, range(len(numbers)))]
    frame: pd.DataFrame = pd.read_csv(
        io.StringIO(text),
        sep=delimiter,
        header=0 if headed else None,
        skipinitialspace=True,
        decimal=","
        if delimiter != "," and re.search(r"\d,\d+" + re.escape(delimiter), text)
        else ".",
        converters={name: str for name in cells if is_id_name(name)},
    )
    frame = frame.dropna(how="all").dropna(how="all", axis=1)
    if frame.size and str(frame.columns[-1]).startswith("Unnamed: "):
        raise ValueError(
            f"its first line, {first_line[:40]!r}, does not name every column. Remove any title."
        )
    return frame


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
        arrays[name] = _numbers(frame[dimensions])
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
