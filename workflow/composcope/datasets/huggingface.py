"""A local copy of a Hugging Face data set: Parquet files, or image folders with metadata."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from natsort import natsorted

from composcope.common.arrays import Integers
from composcope.common.messages import listing, unknown
from composcope.concepts.identifiers import default_concepts, identifies_rows
from composcope.datasets.hub_layout import features_of, find_layout
from composcope.datasets.parquet import stream_images
from composcope.datasets.source import (
    Source,
    expect,
    image_files,
    item_column,
    texts_of,
    with_split,
)
from composcope.declarations.settings import DatasetSettings
from composcope.files.tables import read_table


def read(settings: DatasetSettings) -> Source:
    layout = find_layout(Path(settings["path"]), settings.get("subset"))
    root = layout.root
    found = {
        place: _labels(root / place, layout.features) for place in natsorted(layout.tables, str)
    }
    # The hub's test files often have no labels, so that nobody can train on them.
    places = [place for place in found if _is_labelled(found[place], settings)] or list(found)
    files, tables = [root / place for place in places], [found[place] for place in places]
    for path, table in zip(files, tables, strict=True):
        same = set(table.columns) == set(tables[0].columns)
        expect(same, path, f"the columns of {places[0]}", listing(table.columns))
    labels = pd.concat(tables, ignore_index=True)
    place_of = [place for place, table in zip(places, tables, strict=True) for _ in table.index]
    splits = [layout.split_of.get(place, "train") for place in place_of]
    doubts = []

    numbers = [row for table in tables for row in table.index]

    def names(rows: Integers) -> list[str]:
        return [f"{place_of[row].as_posix()}:{numbers[row]}" for row in rows]

    if (column := settings.get("text_column")) is not None:
        if column not in labels:
            raise unknown("column", column, labels.columns)
        source = replace(texts_of(labels, labels.pop(column).tolist()), names=names)
    elif files[0].stem == "metadata":
        column = _chosen(files[0], _file_columns(labels), item_column(settings))
        items = [*map(Path.joinpath, (place.parent for place in place_of), labels.pop(column))]
        source = image_files(labels, root, [item.as_posix() for item in items])
        splits = [layout.split_of.get(*row) for row in zip(items, splits, strict=True)]
        if layout.split_of and (strays := [item for item in items if item not in layout.split_of]):
            doubts = [f"No split has {listing(map(str, strays))}, so these take their table's."]
    else:
        column = _chosen(files[0], _stored_columns(files[0]), item_column(settings))
        source = Source(labels, names, partial(stream_images, files, column), lambda _: files)

    ids = [name for name in labels if name != "split" and identifies_rows(labels[name])]
    concepts, notes = default_concepts([*map(str, labels.columns)], [*map(str, ids)])
    notes = [] if "concepts" in settings else notes
    if blank := [str(place) for place in found if place not in places]:
        notes.append(f"These files have no labels, and are left out: {listing(blank)}.")
    notes += doubts
    source = replace(
        source,
        extras=tuple(str(name) for name in labels if name not in concepts),
        warnings=notes,
        watched=[root / "README.md"]
        + [root / folder for place in found for folder in (place, *place.parents)],
    )
    return _with_official_split(source, splits, settings)


def _labels(path: Path, features: Mapping[str, Any]) -> pd.DataFrame:
    """The plain columns as text, with names for class numbers. A class of −1 is no label."""
    table = read_table(path)
    labels = pd.DataFrame({name: table.cells(name) for name in table.names_except()})
    if path.suffix == ".parquet":
        own = features_of(pq.read_schema(path))
        features = {**features, **{key: own[key] for key in own if hasattr(own[key], "names")}}
    for column, feature in features.items():
        if column in labels and (classes := getattr(feature, "names", None)):
            numbered = {str(number): name for number, name in enumerate(classes)}
            names = {name: name for name in classes} | numbered | {"-1": "", "": ""}
            odd = sorted(set(labels[column]) - set(names))
            expect(not odd, path, f"{len(classes)} classes in {column!r}", listing(odd))
            labels[column] = pd.Categorical(
                labels[column].map(names), [*dict.fromkeys(names.values())]
            )
    return labels


def _is_labelled(table: pd.DataFrame, settings: DatasetSettings) -> bool:
    """Whether every class column that is a concept has some label. Where blanks are skipped, one
    such column is enough."""
    classes = table.select_dtypes("category").filter(settings.get("concepts", table.columns))
    filled = (classes != "").any()
    return bool(filled.all() or (settings.get("missing") == "skip" and filled.any()))


def _file_columns(labels: pd.DataFrame) -> dict[str, str]:
    """In metadata, `file_name` has the images, and `mask_file_name` makes a column `mask`."""
    names = [name for name in map(str, labels.columns) if name.endswith("file_name")]
    return {name.removesuffix("file_name").rstrip("_") or name: name for name in names}


def _stored_columns(path: Path) -> dict[str, str]:
    fields = pq.read_schema(path) if path.suffix == ".parquet" else []
    return {
        field.name: field.name
        for field in fields
        if pa.types.is_struct(field.type) and "bytes" in field.type.names
    }


def _chosen(path: Path, columns: Mapping[str, str], wanted: str | None) -> str:
    chosen = [column for name, column in columns.items() if wanted in (None, name, column)]
    if "file_name" in columns and len(chosen) != 1:
        return "file_name"
    if len(chosen) != 1:
        raise ValueError(
            f"The columns of images or sounds in {path} are: {listing(columns) or 'none'}. "
            "`image_column` or `audio_column` must name one. For sentences, set `text_column`."
        )
    return chosen[0]


def _with_official_split(source: Source, splits: list[str], settings: DatasetSettings) -> Source:
    if "split" not in source.labels:
        column = pd.Series(splits).replace("validation", "val")
        if column.nunique() == 1:
            return source
        labels = source.labels.assign(split=column)
        source = replace(source, labels=labels, extras=(*source.extras, "split"))
    if "split" in settings or "split" in settings.get("concepts", []):
        return source
    found, notes = set(source.labels["split"]), []
    if "train" not in {*found, *settings.get("rename", {}).get("split", {}).values()}:
        note = f"No split is called train, so the splits {listing(sorted(found))} are pooled."
        return replace(source, warnings=source.warnings + [note] * (len(found) > 1))
    if found == {"train"} or len(settings.get("keep", {}).get("split", found)) == 1:
        return source
    if found <= {"train", "val", "validation"}:
        tested = source.labels["split"].astype(str).where(lambda part: part == "train", "test")
        source = replace(source, labels=source.labels.assign(split=tested))
        notes = [
            "The data set has no labelled test rows, so its validation rows are the test rows."
        ]
    return replace(with_split(source), warnings=source.warnings + notes)
