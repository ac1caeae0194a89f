"""dSprites, with each white sprite tinted in ten colours."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import ImageColor

from composcope.common.arrays import Integers
from composcope.datasets.source import Source, expect, numbered
from composcope.files.images import Pixels
from composcope.files.npz import member_shapes, stream_rows

COLOURS = ("red", "orange", "yellow", "green", "cyan", "blue", "purple", "pink", "brown", "white")
_VALUES = {
    "shape": ["square", "ellipse", "heart"],
    "scale": ["0.5", "0.6", "0.7", "0.8", "0.9", "1.0"],
    "orientation": [*map(str, range(40))],
    "x": [*map(str, range(32))],
    "y": [*map(str, range(32))],
}


def read(files: Sequence[Path]) -> Source:
    (path,) = files
    shapes = member_shapes(path)
    count = shapes.get("imgs", (0,))[0]
    right = shapes.get("imgs") == (count, 64, 64) and shapes.get("latents_classes") == (count, 6)
    expect(right, path, "imgs (N, 64, 64) and latents_classes (N, 6)", shapes)
    # The `metadata` member is a pickle, and is never opened.
    with np.load(path, allow_pickle=False) as arrays:
        classes = arrays["latents_classes"][:, 1:]
    limits = [len(values) for values in _VALUES.values()]
    expect(
        bool(((classes >= 0) & (classes < limits)).all()), path, f"classes below {limits}", "others"
    )
    codes = {"colour": np.tile(np.arange(len(COLOURS), dtype=np.int8), count)}
    codes |= dict(
        zip(_VALUES, np.repeat(classes.astype(np.int8), len(COLOURS), axis=0).T, strict=True)
    )
    values = {"colour": list(COLOURS), **_VALUES}
    labels = pd.DataFrame(
        {name: pd.Categorical.from_codes(codes[name], pd.Index(values[name])) for name in codes}
    )
    tints = np.array([ImageColor.getrgb(colour) for colour in COLOURS], dtype=np.uint8)

    def images(rows: Integers) -> Iterator[Pixels]:
        sprites, tint_of = np.divmod(rows, len(COLOURS))
        distinct, starts = np.unique(sprites, return_index=True)
        for mask, own in zip(
            stream_rows(path, "imgs", distinct), np.split(tint_of, starts[1:]), strict=True
        ):
            expect(mask.max() <= 1, path, "pixels of 0 and 1", mask.max())
            yield from (mask[..., None] * tint for tint in tints[own])

    return Source(labels, numbered, images)
