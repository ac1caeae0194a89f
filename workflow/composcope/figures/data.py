"""A look at the data set itself."""

import base64
import io
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from composcope.figures.labels import short
from composcope.figures.style import Chart, Look, Tables

_COLUMNS = 10


def charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    if len(data := tables.get("examples", pd.DataFrame())) and data["png"].any():
        rows = [
            (str(concept), list(zip(group["png"], map(short, group["label"]), strict=True)))
            for concept, group in data.groupby("concept", sort=False)
        ]
        yield Chart(
            "contact_sheet",
            "Do the labels match the images?",
            "One image for each value (at most 80 per concept), with the other concepts held "
            "as still as the data allow. Check it before trusting any number.",
            data,
            image_rows(rows),
            "data",
        )


def image_rows(
    rows: Sequence[tuple[str, Sequence[tuple[str, str]]]], text_lines: int = 1
) -> Figure:
    """Named rows of (base64 PNG, caption) tiles. A long row wraps."""
    lines = [
        (name if start == 0 else "", tiles[start : start + _COLUMNS])
        for name, tiles in rows
        for start in range(0, len(tiles), _COLUMNS)
    ]
    pitch = 1.02 + 0.14 * text_lines
    margin = 0.3 + 0.11 * max(len(short(name)) for name, _ in rows)
    captions = (caption for _, tiles in lines for _, caption in tiles)
    step = max(1, *(len(text) / 14 for caption in captions for text in caption.splitlines()))
    width = step * max(len(tiles) for _, tiles in lines)
    figure = Figure((0.9 * (margin + width), 0.9 * (pitch * len(lines) + 0.1)))
    axes = figure.add_axes((0, 0, 1, 1))
    for line, (name, tiles) in enumerate(lines):
        top = line * pitch
        axes.text(-0.1, top + 0.45, short(name), ha="right", va="center", fontweight="bold")
        for column, (png, caption) in enumerate(tiles):
            image = np.asarray(Image.open(io.BytesIO(base64.b64decode(png))))
            middle = (column + 0.5) * step
            axes.imshow(image, extent=(middle - 0.45, middle + 0.45, top + 0.9, top))
            axes.text(middle, top + 0.94, caption, ha="center", va="top", size=7)
    axes.set(xlim=(-margin, width), ylim=(pitch * len(lines), -0.1))
    axes.set_axis_off()
    return figure
