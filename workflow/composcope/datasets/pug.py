"""PUG: Animals, as Parquet files or as the unpacked tar. Labels never come from the row order."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd
from pyarrow.parquet import ParquetFile

from composcope.datasets.parquet import stream_images
from composcope.datasets.source import Source, expect, image_files, numbered
from composcope.files.tables import read_table

CONCEPTS = ["world_name", "character_name", "character_scale", "character_texture", "camera_yaw"]


def read(files: Sequence[Path]) -> Source:
    return _unpacked(files[0]) if files[0].suffix == ".csv" else _parquet(files)


def _unpacked(path: Path) -> Source:
    table = read_table(path, [*CONCEPTS, "filename"])
    # File names repeat across the animals' folders.
    names = map(
        "/".join, zip(table.column("character_name"), table.column("filename"), strict=True)
    )
    return image_files(table.labels(CONCEPTS), path.parent, list(names))


def _parquet(files: Sequence[Path]) -> Source:
    tables = []
    for path in files:
        with ParquetFile(path) as file:
            columns = file.schema_arrow.names
            expect({*CONCEPTS, "image"} <= set(columns), path, f"image and {CONCEPTS}", columns)
            tables.append(file.read(CONCEPTS).to_pandas())
    images = partial(stream_images, files, "image")
    return Source(pd.concat(tables, ignore_index=True), numbered, images)
