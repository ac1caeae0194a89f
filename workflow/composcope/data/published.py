"""The public data sets that composcope downloads: SET cards, dSprites, MPI3D, Shapes3D and PUG."""

import hashlib
import re
import tarfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from PIL import ImageColor
from pyarrow.parquet import ParquetFile

from composcope.core.arrays import Integers
from composcope.data.huggingface import stream_images
from composcope.data.source import Source, expect, grid_labels, image_files, numbered
from composcope.io.images import Pixels
from composcope.io.npz import member_shapes, stream_rows
from composcope.io.tables import read_table
from composcope.util.messages import listing

# Tom White's photographs of SET cards, from the archive of his repository or its folder.

_FOLDER = "data/train-v2/labelled/"
# The shape is plural when a card shows more than one.
_NAME = re.compile(
    r"(?P<number>\d)-(?P<colour>\w+)-(?P<shading>\w+)-(?P<shape>\w+?)s?/(?P<board>[^/]+)_[^_/]+\.jpg"
)


def read_cards(files: Sequence[Path]) -> Source:
    """Return the photographs, labelled by their folders and grouped by their boards."""
    (path,) = files
    if path.is_dir():
        inside = sorted(path.rglob("*"))
        photographs = {
            member.relative_to(path).as_posix(): member.read_bytes()
            for member in inside
            if _is_photograph(member)
        }
    else:
        inside = []
        photographs = _from_archive(path)
    names = sorted(photographs)
    expect(bool(names), path, f"photographs under {_FOLDER}", "none")
    odd = [name for name in names if not _NAME.fullmatch(name)]
    expect(not odd, path, "names like 2-red-solid-ovals/BOARD_CARD.jpg", listing(odd))
    labels = pd.Series(names).str.extract(_NAME)
    # GitHub packs an archive anew each time, so only its content can be checked.
    lines = (f"{hashlib.sha256(photographs[name]).hexdigest()}  {name}\n" for name in names)
    return Source(
        labels,
        lambda rows: [names[row] for row in rows],
        lambda rows: (photographs[names[row]] for row in rows),
        recipe={"content_sha256": hashlib.sha256("".join(lines).encode()).hexdigest()},
        watched=[path, *inside],
        roles={"groups": labels["board"].tolist()},
        extras=("board",),
    )


def _is_photograph(path: Path) -> bool:
    return path.suffix == ".jpg" and not path.name.startswith(".")


def _from_archive(path: Path) -> dict[str, bytes]:
    photographs = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = member.name.partition(_FOLDER)[2]
                if not member.isfile() or not _is_photograph(Path(name)):
                    continue
                file = archive.extractfile(member)
                if file:
                    photographs[name] = file.read()
    except (tarfile.TarError, EOFError) as error:
        raise ValueError("it is not a whole tar archive.") from error
    return photographs


# dSprites.

COLOURS = ("red", "orange", "yellow", "green", "cyan", "blue", "purple", "pink", "brown", "white")
_VALUES = {
    "shape": ["square", "ellipse", "heart"],
    "scale": ["0.5", "0.6", "0.7", "0.8", "0.9", "1.0"],
    "orientation": [str(step) for step in range(40)],
    "x": [str(step) for step in range(32)],
    "y": [str(step) for step in range(32)],
}


def read_dsprites(files: Sequence[Path]) -> Source:
    """Return DeepMind's white sprites, tinted; or the first paper's coloured ones, as they are."""
    (path,) = files
    shapes = member_shapes(path)
    count, *image_shape = shapes.get("imgs", (0,))
    is_grey = image_shape == [64, 64]
    is_rgb = len(image_shape) == 3 and 3 in (image_shape[0], image_shape[-1])
    right = (is_grey or is_rgb) and shapes.get("latents_classes") == (count, 6)
    expect(right, path, "imgs (N, 64, 64), or in RGB, and latents_classes (N, 6)", shapes)
    # The `metadata` member is a pickle, and is never opened.
    with np.load(path, allow_pickle=False) as arrays:
        classes = arrays["latents_classes"]
    if is_rgb or len(np.unique(classes[:, 0])) > 1:
        return _coloured_sprites(path, classes)
    return _tinted_sprites(path, classes[:, 1:])


def _coloured_sprites(path: Path, classes: Integers) -> Source:
    """Their values have no names, and their pixels go up to either 1 or 255."""
    expect(not (classes % 1).any(), path, "whole numbers in latents_classes", "fractions")
    labels = pd.DataFrame(classes.astype(int), columns=["colour", *_VALUES])
    stored = partial(stream_rows, path, "imgs", kinds="biuf")

    def images(rows: Integers) -> Iterator[Pixels]:
        scale = 1 if any(image.max() > 1 for image in stored(np.arange(len(labels)))) else 255
        for image in stored(rows):
            pixels = scale * image.astype(np.float32)
            in_range = 0 <= pixels.min() <= pixels.max() <= 255
            expect(bool(in_range), path, "pixels from 0 to 1 or to 255", "others")
            if pixels.ndim == 2:
                pixels = np.dstack([pixels] * 3)
            elif pixels.shape[-1] != 3:
                pixels = np.moveaxis(pixels, 0, -1)
            yield np.ascontiguousarray(pixels.round(), np.uint8)

    return Source(labels, numbered, images)


def _tinted_sprites(path: Path, classes: Integers) -> Source:
    """Return every sprite in each of the `COLOURS`, with the colour varying fastest."""
    count = len(classes)
    limits = [len(values) for values in _VALUES.values()]
    in_range = (classes >= 0) & (classes < limits)
    expect(bool(in_range.all()), path, f"classes below {limits}", "others")
    codes = {"colour": np.tile(np.arange(len(COLOURS), dtype=np.int8), count)}
    repeated_classes = np.repeat(classes.astype(np.int8), len(COLOURS), axis=0)
    codes.update(zip(_VALUES, repeated_classes.T, strict=True))
    values = {"colour": list(COLOURS), **_VALUES}
    labels = pd.DataFrame(
        {name: pd.Categorical.from_codes(codes[name], pd.Index(values[name])) for name in codes}
    )
    tints = np.array([ImageColor.getrgb(colour) for colour in COLOURS], dtype=np.uint8)

    def images(rows: Integers) -> Iterator[Pixels]:
        sprites, tint_of = np.divmod(rows, len(COLOURS))
        distinct, starts = np.unique(sprites, return_index=True)
        masks = stream_rows(path, "imgs", distinct)
        tints_by_sprite = np.split(tint_of, starts[1:])
        for mask, sprite_tints in zip(masks, tints_by_sprite, strict=True):
            expect(mask.max() <= 1, path, "pixels of 0 and 1", mask.max())
            for tint in tints[sprite_tints]:
                yield mask[..., None] * tint

    return Source(labels, numbered, images)


# MPI3D. Its files hold no labels: the images lie in the order of the full grid.

GRID: dict[str, list[Any]] = {
    "colour": ["white", "green", "red", "blue", "brown", "olive"],
    "shape": ["cone", "cube", "cylinder", "hexagonal", "pyramid", "sphere"],
    "size": ["small", "large"],
    "camera": ["top", "center", "bottom"],
    "background": ["purple", "sea green", "salmon"],
    "horizontal": list(range(40)),
    "vertical": list(range(40)),
}


def read_mpi3d(files: Sequence[Path]) -> Source:
    """Return MPI3D's images, labelled by their places in the `GRID`."""
    (path,) = files
    labels = grid_labels(GRID)
    shapes = member_shapes(path)
    shape = shapes.get("images", ())
    right = len(shape) == 4 and (shape[0], shape[3]) == (len(labels), 3)
    expect(right, path, f"images ({len(labels)}, height, width, 3)", shapes)
    return Source(labels, numbered, partial(stream_rows, path, "images"))


# Shapes3D.

_CONCEPTS = ["floor_hue", "wall_hue", "object_hue", "scale", "shape", "orientation"]
_SHAPES = ["cube", "cylinder", "sphere", "capsule"]
_BLOCK_ROWS = 15_000


def read_shapes3d(files: Sequence[Path]) -> Source:
    """Return Shapes3D's images and labels, with names for the shapes."""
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


# PUG: Animals, as Parquet files or as the unpacked tar. Labels never come from the row order.

CONCEPTS = ["world_name", "character_name", "character_scale", "character_texture", "camera_yaw"]


def read_pug(files: Sequence[Path]) -> Source:
    """Return PUG's animals, from Parquet files or from the table of the unpacked tar."""
    return _unpacked(files[0]) if files[0].suffix == ".csv" else _parquet(files)


def _unpacked(path: Path) -> Source:
    table = read_table(path, [*CONCEPTS, "filename"])
    # File names repeat across the animals' folders.
    animals = table.column("character_name")
    file_names = table.column("filename")
    names = [f"{animal}/{name}" for animal, name in zip(animals, file_names, strict=True)]
    return image_files(table.labels(CONCEPTS), path.parent, names)


def _parquet(files: Sequence[Path]) -> Source:
    tables = []
    for path in files:
        with ParquetFile(path) as file:
            columns = file.schema_arrow.names
            expect({*CONCEPTS, "image"} <= set(columns), path, f"image and {CONCEPTS}", columns)
            tables.append(file.read(CONCEPTS).to_pandas())
    images = partial(stream_images, files, "image")
    return Source(pd.concat(tables, ignore_index=True), numbered, images)
