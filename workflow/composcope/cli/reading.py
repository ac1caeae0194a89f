"""How the commands read a user's embeddings and labels."""

import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import h5py

from composcope.core.blocks import CollapsedEmbeddings
from composcope.core.space import BLANK
from composcope.data.inputs import Inputs, Purpose, check_inputs
from composcope.data.own import open_embeddings_of, read_labels
from composcope.data.source import Source, numbered
from composcope.io.archive import open_embeddings
from composcope.io.disk import check_unchanged, check_writable, statuses
from composcope.io.vectors import holds_labels
from composcope.registry.settings import OPTIONS, DatasetSettings

# The flags that say how to read the files. The others are the `OPTIONS`.
FILE_FLAGS = ("labels", "image_column", "encoding", "features")


def selection_of(arguments: Namespace) -> DatasetSettings:
    """Return the flags that choose rows and columns, as a data set's settings."""
    flags = vars(arguments)
    settings: dict[str, Any] = {
        name: flags[name] for name in (*FILE_FLAGS, *OPTIONS) if flags.get(name)
    }
    # These flags are repeated, once for each column.
    for name in ("bin", "tags", "circular"):
        settings[name] = dict(flags.get(name, []))
    settings["drop"] = defaultdict(list)
    for column, value in arguments.drop:
        settings["drop"][column].append(value)
    if "objects" in settings:
        settings["objects"] = {name: columns.split(",") for name, columns in settings["objects"]}
    if "targets" in settings:
        settings["targets"] = [name for names in settings["targets"] for name in names.split(",")]

    files = arguments.embeddings
    paths = files if isinstance(files, list) else [files]
    settings["embeddings"] = {str(path): str(path) for path in paths}
    return cast(DatasetSettings, settings)


def labels_of(embeddings: Sequence[Path], selection: DatasetSettings) -> Source:
    if "labels" in selection or holds_labels(embeddings[0]):
        return read_labels(selection)
    stored = []
    for path in embeddings:
        if not (path.is_file() and h5py.is_hdf5(path)):
            raise ValueError(f"Give --labels: {path} has none of its own.")
        with open_embeddings(path) as file:
            stored.append(file.labels)
    if len({labels.digest() for labels in stored}) > 1:
        raise ValueError("These files have different labels, so they cannot be compared.")
    # Its blanks, and its values, were settled when the file was made.
    selection["literal"] = [value for values in stored[0].space.values for value in values]
    if (stored[0].codes == BLANK).any():
        selection.setdefault("missing", "skip")
    return Source(stored[0].space.decode(stored[0].codes), numbered, None, roles=stored[0].roles)


@contextmanager
def opened(
    path: Path,
    key: str | None,
    source: Source,
    selection: DatasetSettings,
    purpose: Purpose = "audit",
    layer: int | None = None,
    quiet: bool = False,
) -> Iterator[Inputs]:
    """Yield the file's embeddings with their labels, and say what was read unless `quiet`.

    An error within names both files.
    """
    before = statuses([path])
    with open_embeddings_of(source, selection, path, key, layer) as vectors:
        try:
            given = check_inputs(vectors, source, selection, purpose)
            if not quiet:
                print(f"{path}: {given.facts['read']}", file=sys.stderr)
            yield given
        except ValueError as error:
            files = f"{path} with {selection['labels']}" if "labels" in selection else path
            kind = CollapsedEmbeddings if isinstance(error, CollapsedEmbeddings) else ValueError
            raise kind(f"{files}: {error}") from error
    check_unchanged(before)


def check_outputs(
    outputs: Sequence[Path | None], inputs: Sequence[Path | None], force: bool
) -> None:
    """Refuse, before any work, files that cannot be written or that would replace another."""
    taken = [path.resolve() for path in inputs if path]
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise ValueError(f"{path} is named twice. Give each file a path of its own.")
        taken.append(path.resolve())
        if path.is_dir():
            raise ValueError(f"{path} is a folder. Name a file.")
        if path.exists() and not force:
            raise ValueError(f"{path} exists already. Name another file, or add --force.")
        check_writable(path.parent)
