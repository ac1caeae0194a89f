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
    """Yield the images of ascending rows, counted through all the files."""
    start = 0
    for path in files:
        with ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                stop = start + file.metadata.row_group(group).num_rows
                first, last = np.searchsorted(rows, [start, stop])
                wanted = set((rows[first:last] - start).tolist())
                start = stop
                if wanted:
                    yield from _images_in_group(file, group, column, wanted)


def _images_in_group(file: Any, group: int, column: str, rows: set[int]) -> Iterator[bytes]:
    """Yield the images in some rows of one row group. One that is missing has no bytes."""
    batches = file.iter_batches(16, [group], [column], use_threads=False)
    cells = (cell for batch in batches for cell in batch[column])
    for row, cell in enumerate(cells):
        if row in rows:
            data = cell["bytes"].as_py() if cell.is_valid else None
            yield data or b""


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
    """Return a data set's tables and splits, as the `datasets` library finds them."""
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
    config = _card_config(root, builder.config.name)
    tables = [place for place in split_of if place.suffix in _TABLES]
    if "data_files" not in config:
        split_of = _unfolded(split_of)
        # The library passes over files that it can give no split, where others have one.
        folder = root / config.get("data_dir", "")
        metadata_files = [path for name in _METADATA for path in folder.rglob(name)]
        for path in metadata_files or folder.rglob("*.parquet"):
            place = path.relative_to(root)
            is_hidden = any(part.startswith(".") for part in place.parts)
            if place not in split_of and not is_hidden:
                tables.append(place)
                named_by = place.parent.name if metadata_files else place.name
                split_of[place] = _stem(named_by) or "other"
    if not tables:
        raise nothing
    return Layout(root, tables, split_of, dict(builder.info.features or {}))


def _card_config(root: Path, name: str) -> dict[str, Any]:
    """Return what the data set's card says of one configuration, which may be nothing."""
    readme = root / "README.md"
    card = metadata_load(readme) if readme.is_file() else None
    if not card:
        return {}
    configs: dict[str, dict[str, Any]] = {
        config["config_name"]: config for config in card.get("configs", [])
    }
    return configs.get(name, {})


def features_of(schema: Any) -> dict[str, Any]:
    """Return the library's description of each column in an Arrow schema."""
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
    name_of = {place: _split_name(place, split) for place, split in split_of.items()}
    names_in: dict[str, set[str]] = {split: set() for split in split_of.values()}
    for place, split in split_of.items():
        names_in[split].add(name_of[place])
    # Where all files are in one split, the library has found no split in their names.
    if len(names_in) <= 1:
        return dict(split_of)
    return {
        place: name_of[place] if len(names_in[split]) > 1 else split
        for place, split in split_of.items()
    }


def _split_name(place: Path, split: str) -> str:
    """Return the part of a path for which the library put the file into this split."""
    keywords = "|".join(SPLIT_KEYWORDS.get(split, [split]))
    for part in place.parts:
        if re.search(rf"(?<![a-z])({keywords})(?![a-z])", part):
            return _stem(part)
    return _stem(split)


def _stem(name: str) -> str:
    """Return a name without its suffix, and without the numbers of a shard."""
    return re.sub(r"[-_ ]*[.\d].*", "", name)


def read(settings: DatasetSettings) -> Source:
    """Return the labelled rows of a local copy, with its official split."""
    layout = find_layout(Path(settings["path"]), settings.get("subset"))
    root = layout.root
    tables = {
        place: _labels(root / place, layout.features) for place in natsorted(layout.tables, str)
    }
    # The hub's test files often have no labels, so that nobody can train on them.
    labelled = {place: table for place, table in tables.items() if _is_labelled(table, settings)}
    used = labelled or tables
    source, splits, split_warnings = _items(layout, used, settings)

    labels = source.labels
    ids = [str(name) for name in labels if name != "split" and identifies_rows(labels[name])]
    concepts, id_warnings = default_concepts([str(name) for name in labels], ids)
    warnings = [] if "concepts" in settings else id_warnings
    unlabelled = [str(place) for place in tables if place not in used]
    if unlabelled:
        warnings.append(f"These files have no labels, and are left out: {listing(unlabelled)}.")
    watched = [root / "README.md"]
    for place in tables:
        watched += [root / path for path in (place, *place.parents)]
    source = replace(
        source,
        extras=tuple(str(name) for name in labels if name not in concepts),
        warnings=warnings + split_warnings,
        watched=watched,
    )
    return _with_official_split(source, splits, settings)


def _items(
    layout: Layout, tables: Mapping[Path, pd.DataFrame], settings: DatasetSettings
) -> tuple[Source, list[str], list[str]]:
    """Return the source of all these tables' rows, each row's split, and warnings about those.

    The items are a column of texts, the files that metadata name, or files stored in Parquet.
    """
    labels = _concatenated(layout.root, tables)
    files = [layout.root / place for place in tables]
    place_of = [place for place, table in tables.items() for _ in table.index]
    row_in_file = [row for table in tables.values() for row in table.index]
    splits = [layout.split_of.get(place, "train") for place in place_of]

    def names(rows: Integers) -> list[str]:
        return [f"{place_of[row].as_posix()}:{row_in_file[row]}" for row in rows]

    text_column = settings.get("text_column")
    if text_column is not None:
        if text_column not in labels:
            raise unknown("column", text_column, labels.columns)
        texts = labels.pop(text_column).tolist()
        return replace(texts_of(labels, texts), names=names), splits, []

    if files[0].stem != "metadata":
        column = _chosen(files[0], _stored_columns(files[0]), item_column(settings))
        source = Source(labels, names, partial(stream_images, files, column), lambda _: files)
        return source, splits, []

    column = _chosen(files[0], _file_columns(labels), item_column(settings))
    file_names = labels.pop(column)
    items = [place.parent / name for place, name in zip(place_of, file_names, strict=True)]
    source = image_files(labels, layout.root, [item.as_posix() for item in items])
    splits = [layout.split_of.get(item, split) for item, split in zip(items, splits, strict=True)]
    warnings = []
    strays = [str(item) for item in items if item not in layout.split_of]
    if layout.split_of and strays:
        warnings.append(f"No split has {listing(strays)}, so these take their table's.")
    return source, splits, warnings


def _concatenated(root: Path, tables: Mapping[Path, pd.DataFrame]) -> pd.DataFrame:
    first = next(iter(tables))
    for place, table in tables.items():
        same = set(table.columns) == set(tables[first].columns)
        expect(same, root / place, f"the columns of {first}", listing(table.columns))
    return pd.concat(list(tables.values()), ignore_index=True)


def _labels(path: Path, features: Mapping[str, Any]) -> pd.DataFrame:
    """Return the plain columns as text, with names for class numbers. A class of −1 is no label."""
    table = read_table(path)
    labels = pd.DataFrame({name: table.cells(name) for name in table.names_except()})
    features = dict(features)
    if path.suffix == ".parquet":
        for column, feature in features_of(pq.read_schema(path)).items():
            if hasattr(feature, "names"):
                features[column] = feature
    for column, feature in features.items():
        classes = getattr(feature, "names", None)
        if column not in labels or not classes:
            continue
        numbered = {str(number): name for number, name in enumerate(classes)}
        names = {name: name for name in classes} | numbered | {"-1": "", "": ""}
        unexpected = sorted(set(labels[column]) - set(names))
        expect(not unexpected, path, f"{len(classes)} classes in {column!r}", listing(unexpected))
        categories = list(dict.fromkeys(names.values()))
        labels[column] = pd.Categorical(labels[column].map(names), categories)
    return labels


def _is_labelled(table: pd.DataFrame, settings: DatasetSettings) -> bool:
    """Say whether every class column that is a concept has some label.

    Where blanks are skipped, one such column is enough.
    """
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
    """Add the column `split`, and use it if it has training and test rows and no other purpose."""
    if "split" not in source.labels:
        column = pd.Series(splits).replace("validation", "val")
        if column.nunique() == 1:
            return source
        labels = source.labels.assign(split=column)
        source = replace(source, labels=labels, extras=(*source.extras, "split"))
    if "split" in settings or "split" in settings.get("concepts", []):
        return source

    parts = set(source.labels["split"])
    new_names = settings.get("rename", {}).get("split", {}).values()
    warnings = list(source.warnings)
    if "train" not in parts and "train" not in new_names:
        if len(parts) > 1:
            warnings.append(
                f"No split is called train, so the splits {listing(sorted(parts))} are pooled."
            )
        return replace(source, warnings=warnings)
    kept_parts = settings.get("keep", {}).get("split", parts)
    if parts == {"train"} or len(kept_parts) == 1:
        return source
    if parts <= {"train", "val", "validation"}:
        tested = source.labels["split"].astype(str).where(lambda part: part == "train", "test")
        source = replace(source, labels=source.labels.assign(split=tested))
        warnings.append(
            "The data set has no labelled test rows, so its validation rows are the test rows."
        )
    return replace(with_split(source), warnings=warnings)
