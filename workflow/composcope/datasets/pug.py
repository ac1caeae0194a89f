"""PUG: Animals, as Parquet files or as the unpacked tar. Labels never come from the row order."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow.parquet import ParquetFile

from composcope.arrays import Integers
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

    def images(rows: Integers) -> Iterator[bytes]:
        start = 0
        for path in files:
            with ParquetFile(path) as file:
                for group in range(file.num_row_groups):
                    stop = start + file.metadata.row_group(group).num_rows
                    wanted = rows[slice(*np.searchsorted(rows, [start, stop]))] - start
                    start = stop
                    if len(wanted):
                        yield from _group_images(file, group, set(wanted.tolist()))

    return Source(pd.concat(tables, ignore_index=True), numbered, images)


def _group_images(file: ParquetFile, group: int, wanted: set[int]) -> Iterator[bytes]:
    batches = file.iter_batches(16, [group], ["image"], use_threads=False)
    cells = (cell for batch in batches for cell in batch["image"])
    return (cell["bytes"].as_py() or b"" for row, cell in enumerate(cells) if row in wanted)
