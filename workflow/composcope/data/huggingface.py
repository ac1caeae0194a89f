"""A local copy of a Hugging Face data set: Parquet files, or image folders with metadata."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from datasets.data_files import SPLIT_KEYWORDS
from huggingface_hub import metadata_load
from natsort import natsorted
from pyarrow.parquet import ParquetFile

from composcope.core.arrays import Integers
from composcope.data.matching import default_concepts, identifies_rows
from composcope.data.source import Source, expect, image_files, item_column, texts_of, with_split
from composcope.io.tables import read_table
from composcope.registry.settings import DatasetSettings
from composcope.util.messages import listing, unknown


def stream_images(files: Sequence[Path], column: str, rows: Integers) -> Iterator[bytes]:
    """The images of ascending rows, counted through all the files."""
    start = 0
    for path in files:
        with ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                stop = start + file.metadata.row_group(group).num_rows
                wanted = set((rows[slice(*np.searchsorted(rows, [start, stop]))] - start).tolist())
                start = stop
                if wanted:
                    batches = file.iter_batches(16, [group], [column], use_threads=False)
                    cells = (cell for batch in batches for cell in batch[column])
                    for row, cell in enumerate(cells):
                        if row in wanted:
                            yield (cell.is_valid and cell["bytes"].as_py()) or b""


_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_TABLES = (".parquet", ".csv", ".tsv", ".jsonl")


@dataclass(frozen=True)
class Layout:
    """All paths are relative to `root`. `split_of` has the tables and the images beside them."""

    root: Path
    tables: list[Path]
    split_of: dict[Path, str]
    features: dict[str, Any]


def find_layout(root: Path, subset: str | None) -> Layout:
    if not root.exists():
        raise ValueError(f"The path {root} does not exist.")
    if root.is_file():
        return Layout(root.parent, [Path(root.name)], {}, {})
    nothing = ValueError(f"{root} holds no Parquet files, and no {' or '.join(_METADATA)}.")
    try:
        builder = _builder(root, subset)
    except FileNotFoundError as error:
        raise ValueError(f"{nothing} {error}") from None
    split_of = {
        Path(os.path.relpath(file, root.resolve())): str(split)
        for split, files in builder.config.data_files.items()
        for file in files
    }
    card = metadata_load(root / "README.md") if (root / "README.md").is_file() else None
    configs = {config["config_name"]: config for config in (card or {}).get("configs", [])}
    tables = [place for place in split_of if place.suffix in _TABLES]
    if "data_files" not in configs.get(builder.config.name, {}):
        split_of = _unfolded(split_of)
        # The library passes over files that it can give no split, where others have one.
        folder = root / configs.get(builder.config.name, {}).get("data_dir", "")
        found = [path for name in _METADATA for path in folder.rglob(name)]
        for path in found or folder.rglob("*.parquet"):
            place = path.relative_to(root)
            if place not in split_of and not any(part[0] == "." for part in place.parts):
                tables.append(place)
                split_of[place] = _stem(place.parent.name if found else place.name) or "other"
    if not tables:
        raise nothing
    return Layout(root, tables, split_of, dict(builder.info.features or {}))


def features_of(schema: Any) -> dict[str, Any]:
    return dict(datasets.Features.from_arrow_schema(schema))


def _builder(root: Path, subset: str | None) -> Any:
    path = str(root.resolve())
    names = datasets.get_dataset_config_names(path)
    if subset is None and len(names) > 1:
        raise ValueError(
            f"{root} has several configurations: {listing(names, 50)}. Choose one with `subset`."
        )
    if subset is not None and subset not in names:
        raise unknown("subset", subset, names)
    with TemporaryDirectory() as cache:
        return datasets.load_dataset_builder(path, subset, cache_dir=cache)


def _unfolded(split_of: dict[Path, str]) -> dict[Path, str]:
    """The library puts both id_test/ and ood_test/ into `test`. Here each keeps its own name."""
    own = {}
    for place, split in split_of.items():
        words = "|".join(SPLIT_KEYWORDS.get(split, [split]))
        named = (part for part in place.parts if re.search(rf"(?<![a-z])({words})(?![a-z])", part))
        own[place] = _stem(next(named, split))
    names = {split: set[str]() for split in split_of.values()}
    for place, split in split_of.items():
        names[split].add(own[place])
    # Where all files are in one split, the library has found no split in their names.
    return {
        place: own[place] if len(names) > 1 and len(names[split]) > 1 else split
        for place, split in split_of.items()
    }


def _stem(name: str) -> str:
    """Without a suffix, and without the numbers of a shard."""
    return re.sub(r"[-_ ]*[.\d].*", "", name)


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
