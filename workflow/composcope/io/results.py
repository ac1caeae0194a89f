"""What passes between stages: result tables as JSON or CSV, and fitted probes as HDF5."""

import base64
import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from composcope.core.probe import Probe, Protocol, Trial
from composcope.core.results import Results
from composcope.core.splits import Split
from composcope.io.disk import replacing, write_json
from composcope.io.formats import create_hdf5, header, open_hdf5, read_json, reading
from composcope.util.messages import slug

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_results(path: Path, results: Results) -> None:
    """Write the tables and warnings as one JSON file."""
    tables = {name: table.to_dict("list") for name, table in results.tables.items()}
    write_json(path, header("results") | {"tables": tables, "warnings": results.warnings})


def read_results(path: Path) -> Results:
    """Return the results that `write_results` wrote."""
    stored = read_json(path, "results")
    with reading(path):
        tables = {name: pd.DataFrame(columns) for name, columns in stored["tables"].items()}
        return Results(tables, stored["warnings"])


def csv_text(table: pd.DataFrame) -> str:
    """Return CSV in which text that a spreadsheet would run as a formula follows an apostrophe."""
    # Thumbnails travel in a `png` column, which is for the figures.
    safe = table.drop(columns="png", errors="ignore").rename(columns=_as_text)
    for name, column in safe.items():
        if not pd.api.types.is_numeric_dtype(column):
            safe[name] = column.map(_as_text)
    return safe.to_csv(index=False, lineterminator="\n", float_format="%.8g")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a table's `csv_text`, whole or not at all."""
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
        if name == "metrics" or "/" in name:
            write_csv(folder / f"{name}.csv", table)
        else:
            write_csv(folder / f"tables/{name}.csv", table)


def _as_text(cell: object) -> object:
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


_OPTIONAL = ("image_shuffle", "half", "seed")


def write_trials(path: Path, protocol: Protocol, trials: Sequence[Trial]) -> None:
    """Write fitted probes with their splits, and the protocol that they followed."""
    with create_hdf5(path, "probes") as file:
        file.attrs["protocol"] = json.dumps(asdict(protocol))
        for index, trial in enumerate(trials):
            group = file.create_group(str(index))
            group.attrs["shuffled"] = trial.split.shuffled
            for name in _OPTIONAL:
                number = getattr(trial.split, name)
                if number is not None:
                    group.attrs[name] = number
            group.create_dataset("labels", data=trial.split.labels, compression="gzip")
            group["held_out"] = trial.split.held_out
            group["weights"] = trial.probe.weights
            group["bias"] = trial.probe.bias
            group["sizes"] = trial.probe.sizes
            group["unconverged"] = np.array(trial.probe.unconverged, dtype=np.int64)


def read_trials(path: Path) -> tuple[Protocol, list[Trial]]:
    """Return what `write_trials` wrote."""
    with open_hdf5(path, "probes") as file:
        trials = [_read_trial(file[str(index)]) for index in range(len(file))]
        return Protocol(**json.loads(file.attrs["protocol"])), trials


def _read_trial(group: h5py.Group) -> Trial:
    split = Split(
        group["labels"][()],
        group["held_out"][()],
        bool(group.attrs["shuffled"]),
        **{name: int(group.attrs[name]) for name in _OPTIONAL if name in group.attrs},
    )
    probe = Probe(
        group["weights"][()],
        group["bias"][()],
        tuple(group["sizes"][()].tolist()),
        tuple(group["unconverged"][()].tolist()),
    )
    return Trial(split, probe)
