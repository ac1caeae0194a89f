"""The data sets that composcope makes itself: sprites, scenes, sentences and coloured digits."""

import hashlib
from collections.abc import Iterator
from itertools import combinations, permutations
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageColor, ImageDraw, ImageOps

from composcope.core.arrays import Floats, Integers
from composcope.data.source import Source, grid_labels, numbered, texts_of
from composcope.io.images import Pixels
from composcope.registry.settings import DatasetSettings
from composcope.util.messages import unknown

# Anti-aliased flat shapes on black, drawn on a configurable grid.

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
    """Return an image of one sprite.

    Its diameter and centre are fractions of the image's side, from the top left. Its orientation
    is in degrees, anticlockwise.
    """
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
    """Refuse a shape that cannot be drawn."""
    for shape in shapes:
        if shape not in SHAPES:
            raise unknown("sprite shape", shape, SHAPES)


def read_sprites(settings: DatasetSettings) -> Source:
    """Return one sprite for each cell of the grid. A key with a single value is no concept."""
    grid = GRID | settings.get("grid", {})
    resolution = settings.get("resolution", RESOLUTION)
    check_shapes(grid["shape"])
    table = grid_labels(grid)

    def images(rows: Integers) -> Iterator[Pixels]:
        for sprite in table.iloc[rows].to_dict("records"):
            yield draw(**{str(key): value for key, value in sprite.items()}, resolution=resolution)

    varied = [name for name, values in grid.items() if len(values) > 1]
    return Source(table[varied], numbered, images, recipe={"grid": grid, "resolution": resolution})


# Two sprites in one image. Their sizes and places vary, so that raw pixels cannot bind them.

SCENE_GRID = {
    "colour": ["red", "green", "blue", "yellow", "purple", "white"],
    "shape": ["square", "triangle", "heart", "star"],
}
_SIZES = 0.22, 0.45


def read_scenes(settings: DatasetSettings) -> Source:
    """Return scenes of two sprites, in every combination of their colours and shapes.

    If the scenes are `ordered`, the first object is in the left half and the second in the right.
    Otherwise both are anywhere.
    """
    unknown_keys = settings.get("grid", {}).keys() - SCENE_GRID
    if unknown_keys:
        raise unknown("key of a scene's grid:", next(iter(unknown_keys)), SCENE_GRID)
    grid = SCENE_GRID | settings.get("grid", {})
    check_shapes(grid["shape"])
    ordered = settings.get("ordered", False)
    resolution = settings.get("resolution", RESOLUTION)
    repeats = settings.get("images_each", 1)
    table = grid_labels({f"{name}_{slot}": grid[name] for slot in (1, 2) for name in SCENE_GRID})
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
    """Return each object's size, x and y, so that both are whole and do not touch."""
    left_limits = [0, 0.5] if ordered else [0, 0]
    right_limits = [0.5, 1] if ordered else [1, 1]
    while True:
        radii = rng.uniform(*_SIZES, 2) / 2
        x = rng.uniform(left_limits + radii, right_limits - radii)
        y = rng.uniform(radii, 1 - radii)
        if np.hypot(x[0] - x[1], y[0] - y[1]) > radii.sum():
            return [list(place) for place in zip(2 * radii, x, y, strict=True)]


# Built-in sentences. No word starts with a vowel, so the article gives none of them away.

ADJECTIVES = [
    "red",
    "small",
    "wooden",
    "heavy",
    "broken",
    "blue",
    "large",
    "shiny",
    "wet",
    "dirty",
    "green",
    "tall",
    "soft",
    "cold",
    "new",
    "black",
    "round",
    "striped",
    "cheap",
    "rusty",
]
NOUNS = [
    "cube",
    "cat",
    "chair",
    "car",
    "cup",
    "hat",
    "boat",
    "book",
    "lamp",
    "shoe",
    "dog",
    "table",
    "ball",
    "bottle",
    "clock",
    "door",
    "bag",
    "bird",
    "bicycle",
    "key",
]
FRAMES = {
    "photo": "a photo of a {}",
    "statement": "There is a {} in the garden.",
    "question": "Have you seen a {} anywhere?",
    "wish": "I would like to buy a {}.",
    "story": "Yesterday my sister found a {} behind the house.",
    "subject": "A {} was all that they had left.",
}
_BAGS = 1000


def read_phrases(settings: DatasetSettings) -> Source:
    """Return each of ten adjectives with each of ten nouns, in each of the `FRAMES`."""
    labels = grid_labels({"adjective": ADJECTIVES[:10], "noun": NOUNS[:10], "frame": list(FRAMES)})
    texts = [FRAMES[frame].format(f"{one} {other}") for one, other, frame in labels.to_numpy()]
    return texts_of(labels, texts)


def read_captions(settings: DatasetSettings) -> Source:
    """Return captions of two adjectives and two nouns at a time, in all four arrangements."""
    adjective_pairs = list(combinations(ADJECTIVES, 2))
    noun_pairs = list(combinations(NOUNS, 2))
    # Not NumPy's generator, whose numbers may change with its version. The step is a prime.
    bags = np.arange(_BAGS) * 7919 % (len(adjective_pairs) * len(noun_pairs))
    rows = []
    for bag in bags.tolist():
        adjective_pair, noun_pair = divmod(bag, len(noun_pairs))
        for adjective_1, adjective_2 in permutations(adjective_pairs[adjective_pair]):
            for noun_1, noun_2 in permutations(noun_pairs[noun_pair]):
                rows.append((adjective_1, noun_1, adjective_2, noun_2))
    labels = pd.DataFrame(rows, columns=["adjective_1", "noun_1", "adjective_2", "noun_2"])
    return texts_of(labels, ["a {} {} and a {} {}".format(*row) for row in rows])


# scikit-learn's handwritten digits, crossed with ink, background and rotation.
#
# The digits and their labels are E. Alpaydin and C. Kaynak's "Optical Recognition of Handwritten
# Digits" (UCI Machine Learning Repository, CC BY 4.0).

_GRID: dict[str, list[Any]] = {
    "digit": list(range(10)),
    "ink": ["red", "green", "blue", "black"],
    "background": ["white", "yellow", "pink"],
    "rotation": [-30, -10, 10, 30],
}
_SIDE = 48
_MARGIN = 8


def read_digits(settings: DatasetSettings) -> Source:
    """Return handwritten digits in every ink, on every background and at every rotation."""
    from sklearn.datasets import load_digits

    scans = load_digits()
    grid = grid_labels(_GRID)
    labels = grid.loc[grid.index.repeat(settings.get("images_each", 3))].reset_index(drop=True)
    # Each digit's scans are dealt out in turn, so none repeats until all have been used.
    rng = np.random.default_rng(0)
    pools = (rng.permutation(np.flatnonzero(scans.target == digit)) for digit in _GRID["digit"])
    scan_of = np.concatenate([np.resize(pool, len(labels) // 10) for pool in pools])

    def images(rows: Integers) -> Iterator[Pixels]:
        for row, row_labels in zip(rows, labels.iloc[rows].to_numpy(), strict=True):
            _, ink, background, rotation = row_labels
            scan = Image.fromarray(np.rint(scans.images[scan_of[row]] * 255 / 16).astype(np.uint8))
            mask = ImageOps.expand(scan.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC), _MARGIN)
            turned = mask.rotate(rotation, Image.Resampling.BICUBIC)
            yield np.asarray(ImageOps.colorize(turned, background, ink))

    recipe = {"scans": hashlib.sha256(scans.images[scan_of].tobytes()).hexdigest()}
    # Once scans repeat, a probe could know them again, so each scan's images stay together.
    repeats = len(np.unique(scan_of)) < len(scan_of)
    roles = {"groups": [f"scan {scan}" for scan in scan_of]} if repeats else {}
    return Source(labels, numbered, images, recipe=recipe, roles=roles)
