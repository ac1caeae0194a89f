"""What every reader returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from composcope.common.arrays import Integers
from composcope.common.messages import listing
from composcope.concepts.identifiers import Ids
from composcope.concepts.space import by_position
from composcope.declarations.settings import DatasetSettings
from composcope.files.digests import data_digest
from composcope.files.finding import Finder
from composcope.files.images import Pixels


@dataclass(frozen=True)
class Source:
    """A label table, and a way to stream the images of any of its rows: or their texts, or their
    sound files.

    `images`, `names` and `files` each take ascending row numbers. The images are decided by
    their names, the content of `files` and the `recipe`, which therefore form the store's key.
    `watched` are further paths whose change should have the source read again. Ready
    embeddings are matched by `ids`, and `odd_rows` is a hint for when their number differs.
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
    ids: Ids = field(default_factory=dict)
    odd_rows: str = ""
    roles: dict[str, list[str]] = field(default_factory=dict)
    extras: tuple[str, ...] = ()
    where: Callable[[list[int]], str] = by_position


def image_files(labels: pd.DataFrame, root: Path, names: list[str]) -> Source:
    """The source whose images are files, named relative to `root`."""

    find = cache(Finder().find)

    def files(rows: Integers) -> list[Path]:
        return [find(root / names[row]) for row in rows]

    return Source(
        labels, lambda rows: [names[row] for row in rows], lambda rows: iter(files(rows)), files
    )


def item_column(settings: DatasetSettings) -> str | None:
    return (
        settings.get("text_column") or settings.get("audio_column") or settings.get("image_column")
    )


def texts_of(labels: pd.DataFrame, texts: list[str]) -> Source:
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
    """A published file, in the folder or one level down, as archives often unpack.

    Of several `names`, the first that is there counts.
    """
    if not folder.is_dir():
        raise ValueError(f"The folder {folder} does not exist.")
    for name in names:
        found = sorted(folder.glob(name)) or sorted(folder.glob(f"*/{name}"))
        if len(found) > 1:
            raise ValueError(
                f"{folder} holds {listing(map(str, found))}. Set `path` to one's folder."
            )
        if found:
            return found[0]
    raise ValueError(f"The folder {folder} holds no {' or '.join(names)}.")


def expect(holds: bool, path: Path, structure: str, found: object) -> None:
    if not holds:
        raise ValueError(f"{path.name} should hold {structure}, but holds {found}.")


def numbered(rows: Integers) -> list[str]:
    return [str(row) for row in rows.tolist()]


def grid_labels(values: dict[str, list[Any]]) -> pd.DataFrame:
    """Every combination of the values, in the given order, the last concept varying fastest."""
    ordered = [pd.CategoricalIndex(column, column, ordered=True) for column in values.values()]
    return pd.MultiIndex.from_product(ordered, names=list(values)).to_frame(index=False)
