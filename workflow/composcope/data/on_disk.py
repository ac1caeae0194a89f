"""Public data sets that the user has on disk: MIT-States and its like, Waterbirds, and CelebA."""

import io
import pickle
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd

from composcope.core.space import meaning
from composcope.data.source import Source, expect, find_in, image_files, with_split
from composcope.io.cells import read_sheets, read_text
from composcope.io.tables import Table, read_table
from composcope.registry.settings import DatasetSettings
from composcope.util.messages import listing

# The layout that MIT-States, UT-Zappos and C-GQA share, from compositional zero-shot learning.

_SPLIT = "compositional-split-natural"
# In torch's older format, a magic number, a version and a platform come before the data.
_LEADING_PICKLES = 3


class _PlainUnpickler(pickle.Unpickler):
    """Lists, dicts and text need no globals, and without globals a pickle can run nothing."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is never loaded")


def read_czsl(settings: DatasetSettings) -> Source:
    """Return the images of the natural split's pairs, each with its attribute, object and split."""
    metadata = find_in(Path(settings["path"]), f"metadata_{_SPLIT}.t7")
    root = metadata.parent
    lists = [find_in(root, f"{_SPLIT}/{part}_pairs.txt") for part in ("train", "val", "test")]
    pairs = {pair for path in lists for pair in _pairs(path)}
    records = [
        (record["image"], record["attr"], record["obj"], record["set"])
        for record in _records(metadata)
        if "NA" not in (record["attr"], record["set"]) and (record["attr"], record["obj"]) in pairs
    ]
    expect(bool(records), metadata, f"images of the pairs in {_SPLIT}/", "none")
    table = pd.DataFrame(records, columns=["image", "attribute", "object", "split"])
    table["split"] = table["split"].where(table["split"].isin(["train", "val"]), "test")
    images = find_in(root, "images")

    @cache
    def on_disk(folder: str) -> str:
        # MIT-States is published with spaces, and the field's scripts turn them into underscores.
        spellings = (folder, folder.replace(" ", "_"), folder.replace("_", " "))
        return next((spelling for spelling in spellings if (images / spelling).is_dir()), folder)

    parts = (name.rpartition("/") for name in table.pop("image"))
    names = [on_disk(folder) + slash + file for folder, slash, file in parts]
    source = with_split(image_files(table, images, names))
    return replace(source, watched=[metadata, images, *lists])


def _pairs(path: Path) -> Iterator[tuple[str, ...]]:
    for number, line in enumerate(read_text(path)[0].splitlines(), start=1):
        words = re.findall(r'[^\s,;|"\x1a]+', line)
        if len(words) not in (0, 2):
            raise ValueError(
                f"{path}, line {number}, should be an attribute and an object: {line!r}."
            )
        yield tuple(words)


def _records(path: Path) -> list[dict[str, Any]]:
    try:
        records = _load_plain(path)
    except (pickle.UnpicklingError, EOFError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot read {path} as a list that torch saved: {error}.") from error
    keys = {"image", "attr", "obj", "set"}
    plain = isinstance(records, list) and all(
        isinstance(record, dict) and keys <= record.keys() for record in records
    )
    expect(plain, path, "a list of dicts with image, attr, obj and set", "something else")
    return list(records)


def _load_plain(path: Path) -> Any:
    """Return the lists, dicts and text that torch saved, in either of its formats."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            return _PlainUnpickler(io.BytesIO(archive.read(name))).load()
    with path.open("rb") as file:
        for _ in range(_LEADING_PICKLES):
            _PlainUnpickler(file).load()
        return _PlainUnpickler(file).load()


# Waterbirds and CelebA, the usual tests of reliance on spurious correlations.

_PARTS = {"0": "train", "1": "val", "2": "test"}


def read_waterbirds(settings: DatasetSettings) -> Source:
    """Return Waterbirds' images, each with its bird, its place and its official split."""
    path = find_in(Path(settings["path"]), "metadata.csv")
    table = read_table(path, ["img_filename", "y", "place", "split"])
    labels = {
        "bird": _decoded(table, "y", {"0": "landbird", "1": "waterbird"}),
        "place": _decoded(table, "place", {"0": "land", "1": "water"}),
        "split": _decoded(table, "split", _PARTS),
    }
    source = image_files(pd.DataFrame(labels), path.parent, table.column("img_filename"))
    return replace(with_split(source), watched=[path])


def read_celeba(settings: DatasetSettings) -> Source:
    """Return CelebA's aligned faces, each with its attributes and its official split."""
    root = Path(settings["path"])
    attributes = find_in(root, "list_attr_celeba.txt", "list_attr_celeba.csv")
    partition = find_in(root, "list_eval_partition.txt", "list_eval_partition.csv")
    table = read_table(attributes)
    named_by = table.image_column("image_id" if "image_id" in table.header else None)
    names = table.column(named_by) if named_by else table.row_names() or []
    expect(bool(names), attributes, "a file's name at the start of each row", "none")
    labels = {
        name: _decoded(table, name, {"-1": "no", "1": "yes"})
        for name in table.names_except(named_by)
    }

    rows = read_sheets(partition)[0].frame.to_numpy()
    part_of = {cells[0]: _PARTS.get(cells[1]) for cells in rows if len(cells) > 1}
    missing = [name for name in names if not part_of.get(name)]
    if missing:
        raise ValueError(f"{partition} gives no 0, 1 or 2 for {listing(missing)}.")
    frame = pd.DataFrame(labels | {"split": [part_of[name] for name in names]})
    images = find_in(root, "img_align_celeba")
    # Unpacking the zip into a folder of its own name is common.
    if (images / images.name).is_dir():
        images = images / images.name
    return replace(with_split(image_files(frame, images, names)), watched=[attributes, partition])


def _decoded(table: Table, column: str, meanings: dict[str, str]) -> list[str]:
    cells = table.column(column)
    known = {meaning(number): text for number, text in meanings.items()}
    decoded = {cell: known.get(meaning(cell), "") for cell in set(cells)}
    odd = sorted(cell for cell, text in decoded.items() if not text)
    expect(not odd, table.path, f"{listing(meanings)} in {column!r}", listing(odd))
    return [decoded[cell] for cell in cells]
