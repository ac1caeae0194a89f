"""A local copy of a Hugging Face data set: Parquet files, or image folders with metadata."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from natsort import natsorted

from composcope.concepts.identifiers import default_concepts, identifies_rows
from composcope.datasets.parquet import stream_images
from composcope.datasets.source import Source, expect, image_files, with_split
from composcope.declarations.settings import DatasetSettings
from composcope.files.tables import read_table
from composcope.messages import listing

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


def read(settings: DatasetSettings) -> Source:
    root = Path(settings["path"])
    if not root.exists():
        raise ValueError(f"The path {root} does not exist.")
    patterns = [f"{'*/' * depth}{name}" for depth in range(2) for name in _METADATA]
    metadata = sorted(path for pattern in patterns for path in root.glob(pattern))
    files = metadata or ([root] if root.is_file() else natsorted(root.rglob("[!.]*.parquet"), str))
    if not files:
        raise ValueError(f"{root} holds no Parquet files, and no {' or '.join(_METADATA)}.")
    root = root.parent if root.is_file() else root
    found = {path.relative_to(root): _labels(path) for path in files}
    # The hub's test files often have no labels, so that nobody can train on them.
    places = [place for place in found if not _is_unlabelled(found[place])] or list(found)
    files, tables = [root / place for place in places], [found[place] for place in places]
    for path, table in zip(files, tables, strict=True):
        same = set(table.columns) == set(tables[0].columns)
        expect(same, path, f"the columns of {places[0]}", listing(table.columns))
    labels = pd.concat(tables, ignore_index=True)
    place_of = [place for place, table in zip(places, tables, strict=True) for _ in table.index]

    if metadata:
        expect("file_name" in labels, files[0], "a column file_name", listing(labels.columns))
        folders = (place.parent for place in place_of)
        names = map(Path.as_posix, map(Path.joinpath, folders, labels.pop("file_name")))
        source = image_files(labels, root, list(names))
    else:
        numbers = [row for table in tables for row in table.index]
        source = Source(
            labels,
            lambda rows: [f"{place_of[row].as_posix()}:{numbers[row]}" for row in rows],
            partial(stream_images, files, _image_column(files[0], settings.get("image_column"))),
            lambda _: files,
        )

    ids = [name for name in labels if name != "split" and identifies_rows(labels[name])]
    concepts, notes = default_concepts([*map(str, labels.columns)], [*map(str, ids)])
    notes = [] if "concepts" in settings else notes
    if blank := [str(place) for place in found if place not in places]:
        notes.append(f"These files have no labels, and are left out: {listing(blank)}.")
    source = replace(
        source,
        extras=tuple(str(name) for name in labels if name not in concepts),
        warnings=notes,
        watched=[root / each for place in found for each in (place, *place.parents)],
    )
    return _with_official_split(source, {place: _part(place) for place in places}, place_of)


def _labels(path: Path) -> pd.DataFrame:
    """The plain columns as text, with names for class numbers. A class of −1 is no label."""
    table = read_table(path)
    labels = pd.DataFrame({name: table.cells(name) for name in table.names_except()})
    described = (pq.read_schema(path).metadata or {}) if path.suffix == ".parquet" else {}
    features = json.loads(described.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    for column, feature in features.items():
        if column in labels and (classes := feature.get("names")):
            names = {str(number): name for number, name in enumerate(classes)} | {"-1": "", "": ""}
            odd = sorted(set(labels[column]) - set(names))
            expect(not odd, path, f"{len(classes)} classes in {column!r}", listing(odd))
            labels[column] = pd.Categorical(
                labels[column].map(names), [*dict.fromkeys(names.values())]
            )
    return labels


def _is_unlabelled(table: pd.DataFrame) -> bool:
    return bool((table.select_dtypes("category") == "").all().any())


def _image_column(path: Path, wanted: str | None) -> str:
    columns: list[str] = [
        each.name
        for each in pq.read_schema(path)
        if pa.types.is_struct(each.type) and "bytes" in each.type.names
    ]
    chosen = [name for name in columns if wanted in (None, name)]
    if len(chosen) != 1:
        raise ValueError(
            f"The columns of images in {path} are: {listing(columns) or 'none'}. "
            "`image_column` must name one."
        )
    return chosen[0]


def _part(place: Path) -> str | None:
    """As in data/train-00000-of-00002.parquet or test/metadata.csv."""
    words = re.split(r"[^a-z]+", place.as_posix().lower())
    return next((_PARTS[word] for word in words if word in _PARTS), None)


def _with_official_split(
    source: Source, parts: Mapping[Path, str | None], place_of: list[Path]
) -> Source:
    found = set(parts.values())
    if "split" in source.labels or None in found or "train" not in found or len(found) == 1:
        return source
    column, notes = pd.Series([parts[place] for place in place_of]), []
    if "test" not in found:
        column = column.replace("val", "test")
        notes = [
            "The data set has no labelled test rows, so its validation rows are the test rows."
        ]
    labelled = replace(source, labels=source.labels.assign(split=column))
    return replace(with_split(labelled), warnings=source.warnings + notes)
