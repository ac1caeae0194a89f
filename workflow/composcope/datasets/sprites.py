"""Anti-aliased flat shapes on black, drawn on a configurable grid."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from composcope.common.arrays import Floats, Integers
from composcope.common.messages import unknown
from composcope.datasets.source import Source, grid_labels, numbered
from composcope.declarations.settings import DatasetSettings
from composcope.files.images import Pixels

GRID: dict[str, list[Any]] = {
    "colour": ["red", "green", "blue", "yellow"],
    "shape": ["square", "triangle", "heart"],
    "size": [0.3, 0.4, 0.5],
    # All under 90°, after which a square repeats.
    "orientation": [0, 20, 40, 60],
    "x": [0.3, 0.5, 0.7],
    "y": [0.3, 0.5, 0.7],
}
RESOLUTION = 128
_OVERSAMPLING = 4


def _polygon(corners: int, turn: float = 0.0) -> Floats:
    angles = 2 * np.pi * (np.arange(corners) + turn) / corners
    return np.column_stack([np.sin(angles), np.cos(angles)])


def _heart() -> Floats:
    t = np.linspace(0, 2 * np.pi, 128, endpoint=False)
    height = 13 * np.cos(t) - 5 * np.cos(2 * t) - 2 * np.cos(3 * t) - np.cos(4 * t)
    return np.column_stack([16 * np.sin(t) ** 3 / 17.5, height / 17.5])


# Outlines within the unit circle, y upwards.
SHAPES = {
    "square": _polygon(4, turn=0.5),
    "triangle": _polygon(3),
    "heart": _heart(),
    "ellipse": _polygon(128) * [1.0, 0.55],
    "star": _polygon(10) * np.tile([1.0, 0.4], 5)[:, None],
}


def draw(
    colour: str, shape: str, size: float, orientation: float, x: float, y: float, resolution: int
) -> Pixels:
    """One sprite. Its diameter and centre are fractions of the image's side, from the top left;
    its orientation is in degrees, anticlockwise."""
    angle = np.radians(orientation)
    turned = SHAPES[shape] @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    side = resolution * _OVERSAMPLING
    outline = (turned * [size / 2, -size / 2] + [x, y]) * side
    mask = Image.new("L", (side, side))
    # Rounded, so that the last digit of a sine cannot move a pixel between machines.
    ImageDraw.Draw(mask).polygon(np.floor(outline.round(6)).ravel().tolist(), fill=255)
    coverage = np.asarray(mask.reduce(_OVERSAMPLING)) / 255
    return np.asarray(np.rint(coverage[..., None] * ImageColor.getrgb(colour)[:3]), np.uint8)


def check_shapes(shapes: list[str]) -> None:
    for shape in shapes:
        if shape not in SHAPES:
            raise unknown("sprite shape", shape, SHAPES)


def read(settings: DatasetSettings) -> Source:
    grid = GRID | settings.get("grid", {})
    resolution = settings.get("resolution", RESOLUTION)
    check_shapes(grid["shape"])
    table = grid_labels(grid)

    def images(rows: Integers) -> Iterator[Pixels]:
        for sprite in table.iloc[rows].to_dict("records"):
            yield draw(**{str(key): value for key, value in sprite.items()}, resolution=resolution)

    varied = [name for name, values in grid.items() if len(values) > 1]
    return Source(table[varied], numbered, images, recipe={"grid": grid, "resolution": resolution})
