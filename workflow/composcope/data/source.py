"""What every reader of a data set returns, and what they share."""

import os
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from composcope.core.arrays import Integers
from composcope.core.space import by_position
from composcope.io.disk import data_digest
from composcope.io.images import Pixels
from composcope.registry.datasets import KINDS, publication
from composcope.registry.settings import DatasetSettings
from composcope.util.loading import load
from composcope.util.messages import listing


class Finder:
    """Finds files whose names are spelled another way on disk.

    macOS stores `é` as two characters, and macOS and Windows ignore letter case.
    """

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def find(self, path: Path) -> Path:
        """Return the file that is meant, or else `path` itself, to be reported as missing."""
        if os.path.exists(path) or path.parent == path:
            return path
        folder = self.find(path.parent)
        names = self._listing(folder).get(_normal(path.name).casefold(), [])
        names = [name for name in names if _normal(name) == _normal(path.name)] or names
        if len(names) > 1:
            raise ValueError(f"{path} could be any of {listing(sorted(names))}. Name one exactly.")
        return folder / names[0] if names else path

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            self._listings[folder] = defaultdict(list)
            names = os.listdir(folder) if os.path.isdir(folder) else []
            for name in names:
                self._listings[folder][_normal(name).casefold()].append(name)
        return self._listings[folder]


def whole_paths(root: Path, names: list[str]) -> list[str]:
    """Return, for each name, the one path below `root` that ends in it; or else the name itself."""
    endings = [_normal(Path(name).as_posix()) for name in names]
    ending_in: dict[str, list[str]] = {ending: [] for ending in endings}
    for path in root.rglob("*"):
        parts = path.relative_to(root).parts
        for start in range(len(parts)):
            ending = _normal("/".join(parts[start:]))
            if ending in ending_in:
                ending_in[ending].append("/".join(parts))
    paths = []
    for name, ending in zip(names, endings, strict=True):
        candidates = ending_in[ending] or [name]
        if len(candidates) > 1:
            raise ValueError(
                f"{name} could be any of {listing(sorted(candidates))}. Set `path` to the folder "
                "that you mean, or write whole paths in the table."
            )
        paths.append(candidates[0])
    return paths


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name)


@dataclass(frozen=True)
class Source:
    """A label table, and a way to stream the images of any of its rows: or their texts, or their
    sound files.

    `images`, `names` and `files` each take ascending row numbers. The images are decided by
    their names, the content of `files` and the `recipe`, which therefore form the store's key.
    `watched` are further paths whose change should have the source read again. Ready
    embeddings are matched by `keys`, and `odd_rows` gives a hint for when their number differs.
    `roles` are the data set's own groups and split, which apply unless the settings say otherwise.
    `extras` are columns that are concepts only if the settings name them. `where` says where
    the user finds some rows.
    """

    labels: pd.DataFrame
    names: Callable[[Integers], list[str]]
    images: Callable[[Integers], Iterator[Pixels | bytes | Path | str]] | None
    files: Callable[[Integers], list[Path]] = lambda _: []
    recipe: dict[str, Any] = field(default_factory=dict)
    watched: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    keys: pd.DataFrame = field(default_factory=pd.DataFrame)
    odd_rows: Callable[[], str] = str
    has_default_index: bool = False
    roles: dict[str, list[str]] = field(default_factory=dict)
    extras: tuple[str, ...] = ()
    where: Callable[[list[int]], str] = by_position


def image_files(labels: pd.DataFrame, root: Path, names: list[str]) -> Source:
    """Return the source whose images are files, named relative to `root`."""
    find = cache(Finder().find)

    def files(rows: Integers) -> list[Path]:
        return [find(root / names[row]) for row in rows]

    return Source(
        labels,
        names=lambda rows: [names[row] for row in rows],
        images=lambda rows: iter(files(rows)),
        files=files,
    )


def item_column(settings: DatasetSettings) -> str | None:
    """Return the column of texts, sounds or images that the settings name, if any."""
    return (
        settings.get("text_column") or settings.get("audio_column") or settings.get("image_column")
    )


def texts_of(labels: pd.DataFrame, texts: list[str]) -> Source:
    """Return the source whose items are these texts."""
    return Source(
        labels,
        numbered,
        lambda rows: (texts[row] for row in rows),
        recipe={"texts": data_digest(texts)},
    )


def with_split(source: Source) -> Source:
    """Make the column `split` the data set's official split."""
    roles = source.roles | {"split": source.labels["split"].tolist()}
    return replace(source, roles=roles, extras=(*source.extras, "split"))


def find_in(folder: Path, *names: str) -> Path:
    """Return a published file in the folder, or one level down, as archives often unpack.

    Of several `names`, the first that is there counts.
    """
    if not folder.is_dir():
        raise ValueError(f"The folder {folder} does not exist.")
    for name in names:
        paths = sorted(folder.glob(name)) or sorted(folder.glob(f"*/{name}"))
        if len(paths) > 1:
            raise ValueError(
                f"{folder} holds {listing(map(str, paths))}. Set `path` to one's folder."
            )
        if paths:
            return paths[0]
    raise ValueError(f"The folder {folder} holds no {' or '.join(names)}.")


def expect(holds: bool, path: Path, structure: str, found: object) -> None:
    """Unless the condition `holds`, refuse a file for lacking the expected `structure`."""
    if not holds:
        raise ValueError(f"{path.name} should hold {structure}, but holds {found}.")


def numbered(rows: Integers) -> list[str]:
    """Return the rows' numbers as names, for items that have no others."""
    return [str(row) for row in rows.tolist()]


def grid_labels(values: dict[str, list[Any]]) -> pd.DataFrame:
    """Return every combination of the values, in order, with the last concept varying fastest."""
    ordered = [pd.CategoricalIndex(column, column, ordered=True) for column in values.values()]
    return pd.MultiIndex.from_product(ordered, names=list(values)).to_frame(index=False)


def read_source(settings: DatasetSettings, files: Sequence[Path] = ()) -> Source:
    """Return the source that the settings describe. `files` are those of a published data set."""
    kind = KINDS[settings["kind"]]
    read: Callable[..., Source] = load(kind.read)
    if kind.publication is None:
        return read(settings)
    where = files[0] if len(files) == 1 else files[0].parent
    try:
        source = read(files)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot read {settings['kind']} from {where}: {error}") from error
    expected = publication(settings).sha256
    actual = source.recipe.get("content_sha256")
    if kind.publication.by_content and expected and expected.lower() != actual:
        raise ValueError(
            f"The {len(source.labels):,} images in {where} are not the published "
            f"{settings['kind']}: their checksum is {actual}, not {expected}. For a subset, set "
            "`sha256: null`."
        )
    return source
