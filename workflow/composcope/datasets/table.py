"""A user's label table, with their images or for their ready embeddings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from composcope.datasets.selection import columns_used
from composcope.datasets.source import Source, image_files, numbered
from composcope.files.tables import read_table


def _read(settings: Mapping[str, Any]) -> tuple[pd.DataFrame, list[str] | None]:
    """The label columns, and the images' names if the table has them."""
    wanted, image_column = columns_used(settings), settings.get("image_column")
    table = read_table(Path(settings["labels"]), [*wanted, *filter(None, [image_column])])
    image_column = table.image_column(image_column)
    if "concepts" not in settings:
        wanted = table.names_except(image_column, *wanted) + wanted
    return table.labels(wanted), table.column(image_column) if image_column else None


def read_images(settings: Mapping[str, Any]) -> Source:
    labels, names = _read(settings)
    if names is None:
        raise ValueError(
            f"Set `image_column:` to the column of {settings['labels']} with the images' paths."
        )
    paths = [name.replace("\\", "/") for name in names]
    return image_files(labels, Path(settings["labels"]).parent, paths)


def read_labels(settings: Mapping[str, Any]) -> Source:
    labels, names = _read(settings)
    return Source(labels, (lambda rows: [names[row] for row in rows]) if names else numbered, None)
