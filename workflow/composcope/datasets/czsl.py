"""The layout that MIT-States, UT-Zappos and C-GQA share, from compositional zero-shot learning."""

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

from composcope.datasets.source import Source, expect, find_in, image_files, with_split
from composcope.declarations.settings import DatasetSettings
from composcope.files.text import read_text

_SPLIT = "compositional-split-natural"
# In torch's older format, a magic number, a version and a platform come before the data.
_LEADING_PICKLES = 3


class _PlainUnpickler(pickle.Unpickler):
    """Lists, dicts and text need no globals, and without globals a pickle can run nothing."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is never loaded")


def read(settings: DatasetSettings) -> Source:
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
    for number, line in enumerate(read_text(path).content.splitlines(), start=1):
        if len(words := re.findall(r'[^\s,;|"\x1a]+', line)) not in (0, 2):
            raise ValueError(
                f"{path}, line {number}, should be an attribute and an object: {line!r}."
            )
        yield tuple(words)


def _records(path: Path) -> list[dict[str, Any]]:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
                found = _PlainUnpickler(io.BytesIO(archive.read(name))).load()
        else:
            with path.open("rb") as file:
                found = [_PlainUnpickler(file).load() for _ in range(_LEADING_PICKLES + 1)][-1]
    except (pickle.UnpicklingError, EOFError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot read {path} as a list that torch saved: {error}.") from error
    keys = {"image", "attr", "obj", "set"}
    plain = isinstance(found, list) and all(
        isinstance(record, dict) and keys <= record.keys() for record in found
    )
    expect(plain, path, "a list of dicts with image, attr, obj and set", "something else")
    return list(found)
