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
    root, pattern = Path(settings["path"]), settings["pattern"].replace("\\", "/")
    if not root.is_dir():
        raise ValueError(f"The folder {root} does not exist.")
    concepts = [field[1:-1] for field in _FIELD.findall(pattern) if field != "*"]
    if len(set(concepts)) != len(concepts):
        raise ValueError(f"The pattern {pattern!r} names a concept twice. Write * for the second.")
    shortest, longest = _regex(pattern, "+?"), _regex(pattern, "+")
    items, suffixes = items_of(settings), {*SOUND_SUFFIXES}
    if items == "image":
        suffixes = {end for end, kind in Image.registered_extensions().items() if kind != "HDF5"}
    folders, found = _walk(root, pattern.count("/"), suffixes)
    names, records, unmatched = [], [], []
    for name in found:
        composed = unicodedata.normalize("NFC", name)
        if not (match := shortest.fullmatch(composed)):
            unmatched.append(name)
            continue
        if (other := longest.fullmatch(composed)) and other.groups() != match.groups():
            raise ValueError(
                f"{name} fits {pattern!r} in two ways: {match.groups()} and {other.groups()}. "
                "Use a separator that no label holds, or a label table."
            )
        names.append(name)
        records.append(match.groups())
    if not names:
        raise ValueError(
            f"No {items} under {root} fits {pattern!r}. Found: {listing(found) or 'none'}."
            + " For sounds, the pattern must end in their suffix, such as .wav." * (not found)
        )
    warning = (
        f"{len(unmatched):,} {PLURALS[items]} do not fit {pattern!r} and are left out: "
        f"{listing(unmatched)}."
    )
    source = image_files(pd.DataFrame(records, columns=concepts), root, names)
    return replace(source, watched=folders, warnings=[warning] if unmatched else [])


def _regex(pattern: str, repeat: str) -> re.Pattern[str]:
    pieces = [
        re.escape(piece) if index % 2 == 0 else "[^/]*" if piece == "*" else f"([^/]{repeat})"
        for index, piece in enumerate(_FIELD.split(unicodedata.normalize("NFC", pattern)))
    ]
    return re.compile("".join(pieces), re.IGNORECASE)


def _walk(root: Path, depth: int, suffixes: set[str]) -> tuple[list[Path], list[str]]:
    """The folders down to `depth`, and the files of these kinds in them, relative to `root`."""
    folders, images = [root], []
    for folder in folders:
        for path in folder.iterdir():
            relative = path.relative_to(root)
            if path.name.startswith((".", "__MACOSX")):
                continue
            if not path.is_dir():
                images += [relative.as_posix()] * (path.suffix.lower() in suffixes)
            elif len(relative.parts) <= depth and not _is_ours(path):
                folders.append(path)
    return folders, natsorted(sorted(images))


def _is_ours(folder: Path) -> bool:
    return (folder / ".state").exists() or (folder / "store.json").exists()


def read_labels(settings: DatasetSettings) -> Source:
    """Without `labels`, they are those beside the features in the first embeddings file."""
    if "labels" in settings and not has_labels(Path(settings["labels"]), settings):
        return _read(settings)[0]
    (path,) = label_files(settings)
    if not holds_labels(path):
        raise ValueError(f"{path} holds no labels. Give a table of them as `labels` (--labels).")
    return _read(settings | {"labels": str(path)}, with_features=True)[0]


def label_files(settings: DatasetSettings) -> list[Path]:
    return [Path(settings["labels"])] if "labels" in settings else _embedding_files(settings)[:1]


def _embedding_files(settings: DatasetSettings) -> list[Path]:
    files = settings.get("embeddings", {})
    return [*map(Path, files.values() if isinstance(files, dict) else [files])]


def has_labels(path: Path, settings: DatasetSettings) -> bool:
    """Whether the settings make this a file of both labels and embeddings."""
    is_embeddings = path.resolve() in map(Path.resolve, _embedding_files(settings))
    return is_embeddings and Path(settings.get("labels", path)).resolve() == path.resolve()


def open_embeddings_of(
    source: Source, settings: DatasetSettings, path: Path, key: str | None, layer: int | None = None
) -> AbstractContextManager[Vectors]:
    own = has_labels(path, settings)
    return open_vectors(
        path,
        key,
        features=settings.get("features", ()),
        roles=[*source.labels.columns, *filter(None, [item_column(settings)])],
        has_labels=own,
        encoding=settings.get("encoding") if own else None,
        layer=layer,
    )


def read_items(settings: DatasetSettings) -> Source:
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
    root = Path(settings.get("path", Path(settings["labels"]).parent))
    finder, written = Finder(), [root / name for name in names if name]
    # If only some are missing, a file of that name elsewhere may have been put aside on purpose.
    if any(finder.find(path).is_file() for path in written):
        return image_files(source.labels, root, names)
    paths = whole_paths(root, names)
    found = min({*paths} - {*names}, default=None)
    note = f"The table's files were found by their names in subfolders, such as {found!r}."
    return replace(
        image_files(source.labels, root, paths),
        watched=written,
        warnings=[note] if found and "path" not in settings else [],
    )


def _read(
    settings: DatasetSettings, with_features: bool = False
) -> tuple[Source, list[str] | None]:
    """The labels, and the items' files or texts if the table has them."""
    wanted, image_column = columns_used(settings), item_column(settings)
    expected = [*wanted, *filter(None, [image_column])]
    table = read_table(Path(settings["labels"]), expected, settings.get("encoding"))
    keys, warnings = table.columns(), table.warnings
    image_column = table.image_column(image_column)
    if with_features:
        used = {*map(column_key, expected)}
        is_label = [
            column_key(name) in used or name.startswith(METADATA) or not is_numeric(column)
            for name, (_, column) in zip(table.header, keys.items(), strict=True)
        ]
        # Whole numbers may be the id by which other files are matched.
        is_whole = [as_text(column.head(100)).str.isdigit().all() for _, column in keys.items()]
        others = [*compress(table.header, is_label)]
        keys = keys.iloc[:, np.flatnonzero(np.logical_or(is_label, is_whole))]
    else:
        others = table.header
    if not {"concepts", "objects"} & settings.keys():
        others = [name for name in table.names_except(image_column, *wanted) if name in others]
        ids = [name for name in others if identifies_rows(table.cells(name))]
        wanted, note = default_concepts(others + wanted, ids, len(role_columns(settings)))
        if with_features and not wanted:
            raise ValueError(f"All columns of {table.path} are numbers. Name its `concepts`.")
        places = {column_key(name): place for place, name in enumerate(table.header)}
        wanted.sort(key=lambda name: places.get(column_key(name), 0))
        warnings += note

    # Numbers in a column without a name only count the rows of some earlier table.
    names = table.row_names()
    if not (names and all(names)) or all(map(NUMBER.fullmatch, names)):
        names = None
    if image_column:
        names = table.column(image_column, _dropped(table, settings))
    # Where only their place ties rows to embeddings, a row without any label still holds one.
    skips = settings.get("missing") == "skip" or any(
        "" in v for v in settings.get("drop", {}).values()
    )
    if (
        skips
        and not with_features
        and not any(identifies_rows(cells) for name, cells in keys.items() if name not in wanted)
    ):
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


def _dropped(table: Table, settings: DatasetSettings) -> set[int]:
    return {
        row
        for name, values in settings.get("drop", {}).items()
        for row, cell in enumerate(table.cells(name))
        if cell in map(str, values)
    }
