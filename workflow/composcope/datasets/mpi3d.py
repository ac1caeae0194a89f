"""MPI3D. Its files hold no labels: the images lie in the order of the full grid."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from composcope.datasets.source import Source, expect, grid_labels, numbered
from composcope.files.npz import member_shapes, stream_rows

GRID: dict[str, list[Any]] = {
    "colour": ["white", "green", "red", "blue", "brown", "olive"],
    "shape": ["cone", "cube", "cylinder", "hexagonal", "pyramid", "sphere"],
    "size": ["small", "large"],
    "camera": ["top", "center", "bottom"],
    "background": ["purple", "sea green", "salmon"],
    "horizontal": [*range(40)],
    "vertical": [*range(40)],
}


def read(files: Sequence[Path]) -> Source:
    (path,) = files
    labels, shapes = grid_labels(GRID), member_shapes(path)
    shape = shapes.get("images", ())
    right = len(shape) == 4 and (shape[0], shape[3]) == (len(labels), 3)
    expect(right, path, f"images ({len(labels)}, height, width, 3)", shapes)
    return Source(labels, numbered, partial(stream_rows, path, "images"))
