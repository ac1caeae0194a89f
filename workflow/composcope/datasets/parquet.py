"""Images inside Parquet files, as Hugging Face stores them: a struct of `bytes` and `path`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pyarrow.parquet import ParquetFile

from composcope.common.arrays import Integers


def stream_images(files: Sequence[Path], column: str, rows: Integers) -> Iterator[bytes]:
    """The images of ascending rows, counted through all the files."""
    start = 0
    for path in files:
        with ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                stop = start + file.metadata.row_group(group).num_rows
                wanted = set((rows[slice(*np.searchsorted(rows, [start, stop]))] - start).tolist())
                start = stop
                if wanted:
                    batches = file.iter_batches(16, [group], [column], use_threads=False)
                    cells = (cell for batch in batches for cell in batch[column])
                    for row, cell in enumerate(cells):
                        if row in wanted:
                            yield (cell.is_valid and cell["bytes"].as_py()) or b""
