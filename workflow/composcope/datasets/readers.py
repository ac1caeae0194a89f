"""Read a data set of any kind."""

import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

from composcope.datasets.source import Source
from composcope.declarations.datasets import KINDS
from composcope.declarations.entries import load
from composcope.declarations.settings import DatasetSettings


def read_source(settings: DatasetSettings, files: Sequence[Path] = ()) -> Source:
    """`files` are those of a published data set."""
    kind = KINDS[settings["kind"]]
    read: Callable[..., Source] = load(kind.read)
    if kind.publication is None:
        return read(settings)
    try:
        return read(files)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        where = files[0] if len(files) == 1 else files[0].parent
        raise ValueError(f"Cannot read {settings['kind']} from {where}: {error}") from error
