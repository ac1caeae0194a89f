"""Two sprites in one image. Their sizes and places vary, so that raw pixels cannot bind them."""

from collections.abc import Iterator

import numpy as np

from composcope.common.arrays import Integers
from composcope.common.messages import unknown
from composcope.datasets.source import Source, grid_labels, numbered
from composcope.datasets.sprites import RESOLUTION, check_shapes, draw
from composcope.declarations.settings import DatasetSettings
from composcope.files.images import Pixels

GRID = {
    "colour": ["red", "green", "blue", "yellow", "purple", "white"],
    "shape": ["square", "triangle", "heart", "star"],
}
_SIZES = 0.22, 0.45


def read(settings: DatasetSettings) -> Source:
    """If the scenes are `ordered`, the first object is in the left half and the second in the
    right. Otherwise both are anywhere."""
    for name in settings.get("grid", {}).keys() - GRID:
        raise unknown("key of a scene's grid:", name, GRID)
    grid, ordered = GRID | settings.get("grid", {}), settings.get("ordered", False)
    check_shapes(grid["shape"])
    resolution, repeats = settings.get("resolution", RESOLUTION), settings.get("images_each", 1)
    table = grid_labels({f"{name}_{slot}": grid[name] for slot in (1, 2) for name in GRID})
    table = table.loc[table.index.repeat(repeats)].reset_index(drop=True)

    def images(rows: Integers) -> Iterator[Pixels]:
        for row, labels in zip(rows, table.iloc[rows].to_numpy().reshape(-1, 2, 2), strict=True):
            places = _places(np.random.default_rng(row), ordered)
            sprites = (
                draw(colour, shape, size, 0, x, y, resolution)
                for (colour, shape), (size, x, y) in zip(labels, places, strict=True)
            )
            yield np.maximum(*sprites)

    recipe = {"grid": grid, "resolution": resolution, "ordered": ordered, "images_each": repeats}
    return Source(table, numbered, images, recipe=recipe)


def _places(rng: np.random.Generator, ordered: bool) -> list[list[float]]:
    """Each object's size, x and y, so that both are whole and do not touch."""
    left, right = ([0, 0.5], [0.5, 1]) if ordered else ([0, 0], [1, 1])
    while True:
        radii = rng.uniform(*_SIZES, 2) / 2
        x, y = rng.uniform(left + radii, right - radii), rng.uniform(radii, 1 - radii)
        if np.hypot(x[0] - x[1], y[0] - y[1]) > radii.sum():
            return [*map(list, zip(2 * radii, x, y, strict=True))]
