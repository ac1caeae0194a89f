"""Which reader serves which `kind`."""

import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from composcope.datasets import digits, dsprites, folder, mpi3d, pug, shapes3d, sprites, table
from composcope.datasets.source import Source

_OF_SETTINGS: dict[str, Callable[[Mapping[str, Any]], Source]] = {
    "sprites": sprites.read,
    "digits": digits.read,
    "table": table.read_images,
    "folder": folder.read,
    "embeddings": table.read_labels,
}
_OF_FILES: dict[str, Callable[[Sequence[Path]], Source]] = {
    "dsprites": dsprites.read,
    "mpi3d": mpi3d.read,
    "pug-animals": pug.read,
    "shapes3d": shapes3d.read,
}


def read_source(settings: Mapping[str, Any], files: Sequence[Path] = ()) -> Source:
    """`files` are those of a published data set."""
    kind = settings["kind"]
    if kind in _OF_SETTINGS:
        return _OF_SETTINGS[kind](settings)
    try:
        return _OF_FILES[kind](files)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        where = files[0] if len(files) == 1 else files[0].parent
        raise ValueError(f"Cannot read {kind} from {where}: {error}") from error
