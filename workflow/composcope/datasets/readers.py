"""Read a data set of any kind."""

import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

from composcope.datasets.source import Source
from composcope.declarations.datasets import KINDS, publication
from composcope.declarations.entries import load
from composcope.declarations.settings import DatasetSettings


def read_source(settings: DatasetSettings, files: Sequence[Path] = ()) -> Source:
    """`files` are those of a published data set."""
    kind = KINDS[settings["kind"]]
    read: Callable[..., Source] = load(kind.read)
    if kind.publication is None:
        return read(settings)
    where = files[0] if len(files) == 1 else files[0].parent
    try:
        source = read(files)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot read {settings['kind']} from {where}: {error}") from error
    expected, found = publication(settings).sha256, source.recipe.get("content_sha256")
    if kind.publication.by_content and expected and expected.lower() != found:
        raise ValueError(
            f"The {len(source.labels):,} images in {where} are not the published "
            f"{settings['kind']}: their checksum is {found}, not {expected}. For a subset, set "
            "`sha256: null`."
        )
    return source
