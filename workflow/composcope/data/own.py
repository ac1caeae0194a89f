"""A user's own items, labelled by a table or by a pattern of paths."""

import re
import unicodedata
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd
from natsort import natsorted
from PIL import Image

from composcope.data.matching import default_concepts, identifies_rows
from composcope.data.selection import columns_used, role_columns
from composcope.data.source import (
    Finder,
    Source,
    image_files,
    item_column,
    numbered,
    texts_of,
    whole_paths,
)
from composcope.io.cells import as_text
from composcope.io.features import METADATA, Vectors, is_numeric
from composcope.io.tables import NUMBER, Table, column_key, read_table
from composcope.io.vectors import holds_labels, open_vectors
from composcope.registry.datasets import PLURALS, SOUND_SUFFIXES, items_of
from composcope.registry.settings import DatasetSettings
from composcope.util.messages import listing

_FIELD = re.compile(r"(\{[^{}/]+\}|\*)")


def read_folder(settings: DatasetSettings) -> Source:
    """Return the images or sounds under a folder, labelled by the `pattern` of their paths."""
    root = Path(settings["path"])
    pattern = settings["pattern"].replace("\\", "/")
    if not root.is_dir():
        raise ValueError(f"The folder {root} does not exist.")
    concepts = [field[1:-1] for field in _FIELD.findall(pattern) if field != "*"]
    if len(set(concepts)) != len(concepts):
        raise ValueError(f"The pattern {pattern!r} names a concept twice. Write * for the second.")

    kind = items_of(settings)
    folders, files = _walk(root, pattern.count("/"), _suffixes(kind))
    labels_of = _labels_in_paths(files, pattern)
    if not labels_of:
        message = f"No {kind} under {root} fits {pattern!r}. Found: {listing(files) or 'none'}."
        if not files:
            message += " For sounds, the pattern must end in their suffix, such as .wav."
        raise ValueError(message)

    warnings = []
    unmatched = [name for name in files if name not in labels_of]
    if unmatched:
        warnings.append(
            f"{len(unmatched):,} {PLURALS[kind]} do not fit {pattern!r} and are left out: "
            f"{listing(unmatched)}."
        )
    labels = pd.DataFrame(list(labels_of.values()), columns=concepts)
    source = image_files(labels, root, list(labels_of))
    return replace(source, watched=folders, warnings=warnings)


def _suffixes(kind: str) -> set[str]:
    if kind != "image":
        return set(SOUND_SUFFIXES)
    formats = Image.registered_extensions()
    return {suffix for suffix, file_format in formats.items() if file_format != "HDF5"}


def _labels_in_paths(files: list[str], pattern: str) -> dict[str, tuple[str, ...]]:
    """Return the labels of each file that fits the pattern. None may fit it in two ways."""
    lazy = _regex(pattern, "+?")
    greedy = _regex(pattern, "+")
    labels_of = {}
    for name in files:
        composed = unicodedata.normalize("NFC", name)
        match = lazy.fullmatch(composed)
        if not match:
            continue
        other = greedy.fullmatch(composed)
        if other and other.groups() != match.groups():
            raise ValueError(
                f"{name} fits {pattern!r} in two ways: {match.groups()} and {other.groups()}. "
                "Use a separator that no label holds, or a label table."
            )
        labels_of[name] = match.groups()
    return labels_of


def _regex(pattern: str, repeat: str) -> re.Pattern[str]:
    pieces = []
    # Splitting gives literal text and fields in turn.
    for index, piece in enumerate(_FIELD.split(unicodedata.normalize("NFC", pattern))):
        if index % 2 == 0:
            pieces.append(re.escape(piece))
        elif piece == "*":
            pieces.append("[^/]*")
        else:
            pieces.append(f"([^/]{repeat})")
    return re.compile("".join(pieces), re.IGNORECASE)


def _walk(root: Path, depth: int, suffixes: set[str]) -> tuple[list[Path], list[str]]:
    """Return the folders down to `depth`, and their files of these kinds, relative to `root`."""
    folders = [root]
    files = []
    for folder in folders:  # The list grows as subfolders are found.
        for path in folder.iterdir():
            relative = path.relative_to(root)
            if path.name.startswith((".", "__MACOSX")):
                continue
            if path.is_dir():
                if len(relative.parts) <= depth and not _is_output_folder(path):
                    folders.append(path)
            elif path.suffix.lower() in suffixes:
                files.append(relative.as_posix())
    return folders, natsorted(sorted(files))


def _is_output_folder(folder: Path) -> bool:
    return (folder / ".state").exists() or (folder / "store.json").exists()


def read_labels(settings: DatasetSettings) -> Source:
    """Return the table of `labels`, or else those beside the features in the first embeddings."""
    if "labels" in settings and not has_labels(Path(settings["labels"]), settings):
        return _read(settings)[0]
    (path,) = label_files(settings)
    if not holds_labels(path):
        raise ValueError(f"{path} holds no labels. Give a table of them as `labels` (--labels).")
    return _read(settings | {"labels": str(path)}, with_features=True)[0]


def label_files(settings: DatasetSettings) -> list[Path]:
    """Return the file that `read_labels` reads, as a list, which is empty if there is none."""
    if "labels" in settings:
        return [Path(settings["labels"])]
    return _embedding_files(settings)[:1]


def _embedding_files(settings: DatasetSettings) -> list[Path]:
    files = settings.get("embeddings", {})
    if isinstance(files, dict):
        return [Path(file) for file in files.values()]
    return [Path(files)]


def _item_columns(settings: DatasetSettings) -> list[str]:
    """Return the column of files or texts that the settings name, as a list of one or none."""
    name = item_column(settings)
    return [name] if name else []


def has_labels(path: Path, settings: DatasetSettings) -> bool:
    """Say whether the settings make this a file of both labels and embeddings."""
    is_embeddings = path.resolve() in map(Path.resolve, _embedding_files(settings))
    return is_embeddings and Path(settings.get("labels", path)).resolve() == path.resolve()


def open_embeddings_of(
    source: Source, settings: DatasetSettings, path: Path, key: str | None, layer: int | None = None
) -> AbstractContextManager[Vectors]:
    """Open a file of embeddings for this source, none of whose columns can be a feature."""
    with_labels = has_labels(path, settings)
    return open_vectors(
        path,
        key,
        features=settings.get("features", ()),
        roles=[*source.labels.columns, *_item_columns(settings)],
        has_labels=with_labels,
        encoding=settings.get("encoding") if with_labels else None,
        layer=layer,
    )


def read_items(settings: DatasetSettings) -> Source:
    """Return the images, sounds or texts that a table names, with its labels."""
    source, names = _read(settings)
    if names is None:
        raise ValueError(
            f"Set `image_column:` to the column of {settings['labels']} with the images' paths; "
            "or `text_column:` for sentences, or `audio_column:` for sounds."
        )
    if "text_column" in settings:
        items = texts_of(source.labels, names)
    else:
        items = _files(source, settings, [name.replace("\\", "/") for name in names])
    return replace(items, warnings=source.warnings + items.warnings, where=source.where)


def _files(source: Source, settings: DatasetSettings, names: list[str]) -> Source:
    """Return the files at the table's paths. If none is there, seek them in subfolders."""
    root = Path(settings.get("path", Path(settings["labels"]).parent))
    finder = Finder()
    as_written = [root / name for name in names if name]
    # If only some are missing, a file of that name elsewhere may have been put aside on purpose.
    if any(finder.find(path).is_file() for path in as_written):
        return image_files(source.labels, root, names)
    paths = whole_paths(root, names)
    example = min(set(paths) - set(names), default=None)
    warnings = []
    if example and "path" not in settings:
        warnings.append(
            f"The table's files were found by their names in subfolders, such as {example!r}."
        )
    return replace(image_files(source.labels, root, paths), watched=as_written, warnings=warnings)


def _read(
    settings: DatasetSettings, with_features: bool = False
) -> tuple[Source, list[str] | None]:
    """Return the labels, and the items' files or texts if the table has them."""
    wanted = columns_used(settings)
    expected = wanted + _item_columns(settings)
    table = read_table(Path(settings["labels"]), expected, settings.get("encoding"))
    warnings = table.warnings
    image_column = table.image_column(item_column(settings))
    if with_features:
        label_columns, keys = _beside_features(table, expected)
    else:
        label_columns = table.header
        keys = table.columns()

    if "concepts" not in settings and "objects" not in settings:
        others = [
            name for name in table.names_except(image_column, *wanted) if name in label_columns
        ]
        ids = [name for name in others if identifies_rows(table.cells(name))]
        wanted, id_warnings = default_concepts(others + wanted, ids, len(role_columns(settings)))
        if with_features and not wanted:
            raise ValueError(f"All columns of {table.path} are numbers. Name its `concepts`.")
        places = {column_key(name): place for place, name in enumerate(table.header)}
        wanted.sort(key=lambda name: places.get(column_key(name), 0))
        warnings += id_warnings

    names = _item_names(table, image_column, settings)
    # Where only their place ties rows to embeddings, a row without any label still holds one.
    if _allows_blanks(settings) and not with_features and not _has_id(keys, wanted):
        table = table.with_blank_rows()
        keys = table.columns()
    source = Source(
        table.labels(wanted, _dropped(table, settings), settings.get("tags", ())),
        (lambda rows: [names[row] for row in rows]) if names else numbered,
        None,
        warnings=warnings,
        keys=keys.reset_index(drop=True),
        odd_rows=table.odd_rows,
        where=table.where,
    )
    return source, names


def _beside_features(table: Table, expected: list[str]) -> tuple[list[str], pd.DataFrame]:
    """Return the names of the columns that are no features, and the columns that may be ids."""
    frame = table.columns()
    columns = [column for _, column in frame.items()]
    expected_keys = {column_key(name) for name in expected}
    is_label = [
        column_key(name) in expected_keys or METADATA in name or not is_numeric(column)
        for name, column in zip(table.header, columns, strict=True)
    ]
    # Whole numbers may be the id by which other files are matched.
    is_whole = [as_text(column.head(100)).str.isdigit().all() for column in columns]
    keys = frame.iloc[:, np.flatnonzero(np.logical_or(is_label, is_whole))]
    return list(compress(table.header, is_label)), keys


def _item_names(
    table: Table, image_column: str | None, settings: DatasetSettings
) -> list[str] | None:
    """Return the cells of the `image_column`, or else the rows' names, if each row has one."""
    if image_column:
        return table.column(image_column, _dropped(table, settings))
    names = table.row_names()
    if not names or not all(names):
        return None
    # Numbers in a column without a name only count the rows of some earlier table.
    if all(NUMBER.fullmatch(name) for name in names):
        return None
    return names


def _allows_blanks(settings: DatasetSettings) -> bool:
    if settings.get("missing") == "skip":
        return True
    return any("" in values for values in settings.get("drop", {}).values())


def _has_id(keys: pd.DataFrame, concepts: list[str]) -> bool:
    return any(identifies_rows(cells) for name, cells in keys.items() if name not in concepts)


def _dropped(table: Table, settings: DatasetSettings) -> set[int]:
    """Return the rows, counted from 0, that hold a value which is named in `drop`."""
    rows: set[int] = set()
    for name, values in settings.get("drop", {}).items():
        unwanted = {str(value) for value in values}
        rows.update(row for row, cell in enumerate(table.cells(name)) if cell in unwanted)
    return rows
