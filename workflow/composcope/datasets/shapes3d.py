"""Shapes3D."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from composcope.common.arrays import Integers
from composcope.datasets.source import Source, expect, numbered
from composcope.files.images import Pixels

_CONCEPTS = ["floor_hue", "wall_hue", "object_hue", "scale", "shape", "orientation"]
_SHAPES = ["cube", "cylinder", "sphere", "capsule"]
_BLOCK_ROWS = 15_000


def read(files: Sequence[Path]) -> Source:
    (path,) = files
    with h5py.File(path, "r", locking=False) as file:
        shapes: dict[str, tuple[int, ...]] = {
            name: getattr(item, "shape", ()) for name, item in file.items()
        }
        count = shapes.get("labels", (0,))[0]
        right = shapes.get("images") == (count, 64, 64, 3) and shapes.get("labels") == (count, 6)
        expect(right, path, "images (N, 64, 64, 3) and labels (N, 6)", shapes)
        expect(file["images"].dtype == np.uint8, path, "uint8 images", file["images"].dtype)
        labels = pd.DataFrame(file["labels"][()].round(3), columns=_CONCEPTS)
    labels["shape"] = pd.Categorical.from_codes(labels["shape"].astype(int), pd.Index(_SHAPES))

    def images(rows: Integers) -> Iterator[Pixels]:
        with h5py.File(path, "r", locking=False) as file:
            # A published chunk spans 15,000 images, so each is read once, with all that it holds.
            for run in np.split(rows, np.flatnonzero(np.diff(rows // _BLOCK_ROWS)) + 1):
                yield from file["images"][run[0] : run[-1] + 1][run - run[0]]

    return Source(labels, numbered, images)
