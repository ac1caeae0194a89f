"""Result tables: JSON between stages, where text must stay text, and CSV for people."""

import base64
import re
from pathlib import Path

import pandas as pd

from composcope.common.names import slug
from composcope.common.results import Results
from composcope.files.atomic import replacing, write_json
from composcope.files.formats import header, read_json, reading

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_results(path: Path, results: Results) -> None:
    tables = {name: table.to_dict("list") for name, table in results.tables.items()}
    write_json(path, header("results") | {"tables": tables, "warnings": results.warnings})


def read_results(path: Path) -> Results:
    stored = read_json(path, "results")
    with reading(path):
        tables = {name: pd.DataFrame(columns) for name, columns in stored["tables"].items()}
        return Results(tables, stored["warnings"])


def csv_text(table: pd.DataFrame) -> str:
    """CSV in which text that a spreadsheet would run as a formula gets a leading apostrophe."""
    # Thumbnails travel in a `png` column, which is for the figures.
    safe = table.drop(columns="png", errors="ignore").rename(columns=_as_text)
    for name, column in safe.items():
        if not pd.api.types.is_numeric_dtype(column):
            safe[name] = column.map(_as_text)
    return safe.to_csv(index=False, lineterminator="\n", float_format="%.8g")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    with replacing(path) as temporary:
        temporary.write_text(csv_text(table), encoding="utf-8", newline="")


def write_tables(folder: Path, results: Results) -> None:
    """Write every table under `folder`, laid out as results/ is."""
    tables = results.tables | {"warnings": pd.DataFrame({"warning": results.warnings})}
    for row in tables.pop("caption_maps", pd.DataFrame()).to_dict("records"):
        name = f"readouts/{slug(row['dataset'])}/{slug(row['model'])}-captions.safetensors"
        with replacing(folder / name) as temporary:
            temporary.write_bytes(base64.b64decode(row["safetensors"]))
    for name, table in tables.items():
        write_csv(
            folder / (f"{name}.csv" if name == "metrics" or "/" in name else f"tables/{name}.csv"),
            table,
        )


def _as_text(cell: object) -> object:
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell
