"""scikit-learn's handwritten digits, crossed with ink, background and rotation.

The digits and their labels are E. Alpaydin and C. Kaynak's "Optical Recognition of Handwritten
Digits" (UCI Machine Learning Repository, CC BY 4.0).
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from composcope.common.arrays import Integers
from composcope.datasets.source import Source, grid_labels, numbered
from composcope.declarations.settings import DatasetSettings
from composcope.files.images import Pixels

_GRID: dict[str, list[Any]] = {
    "digit": [*range(10)],
    "ink": ["red", "green", "blue", "black"],
    "background": ["white", "yellow", "pink"],
    "rotation": [-30, -10, 10, 30],
}
_SIDE, _MARGIN = 48, 8


def read(settings: DatasetSettings) -> Source:
    from sklearn.datasets import load_digits

    scans = load_digits()
    grid = grid_labels(_GRID)
    labels = grid.loc[grid.index.repeat(settings.get("images_each", 3))].reset_index(drop=True)
    # Each digit's scans are dealt out in turn, so none repeats until all have been used.
    rng = np.random.default_rng(0)
    pools = (rng.permutation(np.flatnonzero(scans.target == digit)) for digit in _GRID["digit"])
    scan_of = np.concatenate([np.resize(pool, len(labels) // 10) for pool in pools])

    def images(rows: Integers) -> Iterator[Pixels]:
        for row, (_, ink, background, rotation) in zip(
            rows, labels.iloc[rows].to_numpy(), strict=True
        ):
            scan = Image.fromarray(np.rint(scans.images[scan_of[row]] * 255 / 16).astype(np.uint8))
            mask = ImageOps.expand(scan.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC), _MARGIN)
            turned = mask.rotate(rotation, Image.Resampling.BICUBIC)
            yield np.asarray(ImageOps.colorize(turned, background, ink))

    recipe = {"scans": hashlib.sha256(scans.images[scan_of].tobytes()).hexdigest()}
    # Once scans repeat, a probe could know them again, so each scan's images stay together.
    repeats = len(np.unique(scan_of)) < len(scan_of)
    roles = {"groups": [f"scan {scan}" for scan in scan_of]} if repeats else {}
    return Source(labels, numbered, images, recipe=recipe, roles=roles)
