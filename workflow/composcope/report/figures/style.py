"""The look that all figures share."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler

from composcope.core.arrays import Floats

_LONGEST = 26
_CONTEXT = 3
_IN_USE: ContextVar[dict[str, str]] = ContextVar("short names")


def short(name: object) -> str:
    """Return the name, shortened to fit a figure."""
    return _IN_USE.get({}).get(str(name)) or _both_ends(str(name))


@contextmanager
def keeping_distinct(names: Iterable[object]) -> Iterator[None]:
    """Within this, `short` gives no two of these names the same text."""
    token = _IN_USE.set(_distinct({str(name) for name in names}))
    try:
        yield
    finally:
        _IN_USE.reset(token)


def _both_ends(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:14]}…{text[-11:]}"


def _shared_start(names: list[str]) -> int:
    """Return how many leading letters all the names have in common."""
    length = 0
    for letters in zip(*names, strict=False):
        if len(set(letters)) > 1:
            break
        length += 1
    return length


def _distinct(names: set[str]) -> dict[str, str]:
    """Return each name's short form. Names whose ends agree show the part in which they differ."""
    by_ends = defaultdict(list)
    for name in names:
        by_ends[_both_ends(name)].append(name)
    short_names = {}
    for ends, group in by_ends.items():
        if len(group) == 1:
            short_names[group[0]] = ends
            continue
        shared_start = _shared_start(group)
        shared_end = _shared_start([name[shared_start:][::-1] for name in group])
        middles = {
            name: name[shared_start - _CONTEXT : len(name) - shared_end + _CONTEXT]
            for name in group
        }
        short_middles = _distinct(set(middles.values()))
        for name, middle in middles.items():
            short_names[name] = f"{name[:7]}…{short_middles[middle]}…{name[-5:]}"
    return short_names


Tables = dict[str, pd.DataFrame]

# seaborn's colour-blind palette without its grey, which is kept for the controls.
COLOURS = [colour for index, colour in enumerate(sns.color_palette("colorblind")) if index != 7]
_GREYS = ["0.45", "0.7", "0.25"]
# A score below 0 would otherwise look like an empty cell.
_SHADES = mpl.colormaps["Blues"].with_extremes(under="#fbd9bf")
MARKERS = "osD^vP"
# Figures with one panel for each model, or for each concept, stop at this many.
MOST_PANELS = 12
_MOST_COLUMNS_WITH_NUMBERS = 16


@dataclass(frozen=True)
class Chart:
    """A figure, how to read it, and the rows that it shows. `part` is its place in the report.

    One that would repeat a table there is only a "file".
    """

    name: str
    title: str
    caption: str
    data: pd.DataFrame
    figure: Figure
    part: Literal["ranking", "example", "transfer", "additive", "paper", "data", "file"] = "paper"


@dataclass(frozen=True)
class Look:
    """How one model is drawn in every figure."""

    colour: Any
    marker: str


def model_looks(models: pd.DataFrame) -> dict[str, Look]:
    """Return one colour a model. Past nine models the colours repeat with another marker."""
    colours = cycle([Look(colour, marker) for marker in MARKERS for colour in COLOURS])
    greys = cycle([Look(grey, marker) for grey, marker in zip(_GREYS, "X*h", strict=True)])
    whole = models[models["layer"].isna()].drop_duplicates("model")
    return {
        name: next(greys if control else colours)
        for name, control in zip(whole["model"], whole["control"], strict=True)
    }


@contextmanager
def house_style() -> Iterator[None]:
    """Apply the figures' shared Matplotlib settings within this context."""
    settings = {
        **sns.axes_style("whitegrid"),
        **sns.plotting_context("paper", font_scale=1.05),
        "font.sans-serif": ["DejaVu Sans"],
        "axes.prop_cycle": cycler(color=COLOURS),
        "grid.color": "0.92",
        # A label such as "$5" is text, not mathematics.
        "text.parse_math": False,
        "pdf.fonttype": 42,
    }
    with mpl.rc_context(settings):
        yield


def panels(
    count: int, columns: int = 3, size: tuple[float, float] = (3.2, 2.7), **shared: Any
) -> tuple[Figure, list[Axes]]:
    """Return a figure with a grid of `count` axes, each about `size` inches."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((size[0] * columns + 0.8, size[1] * rows + 0.4), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def model_legend(
    figure: Figure, looks: dict[str, Look], models: Sequence[str], extra: Sequence[Line2D] = ()
) -> None:
    """Add a legend of the models and the `extra` lines, and enlarge the figure to hold it."""
    handles = [
        Line2D([], [], color=looks[name].colour, marker=looks[name].marker) for name in models
    ]
    labels = [*map(short, models), *(str(handle.get_label()) for handle in extra)]
    figure.legend([*handles, *extra], labels, loc="outside right upper", frameon=False)
    width, height = figure.get_size_inches()
    figure.set_size_inches(width + 1.4, max(height, 0.21 * len(labels) + 0.3))


def heat_map(
    axes: Axes, table: pd.DataFrame, top: float = 1, text: Any = None, fmt: str = ".2f"
) -> None:
    """Draw the table as shaded cells, with each one's value or `text` if there is room.

    Seaborn's heat map keeps a bitmap of the whole figure for each tick label, so it is not used.
    """
    values = table.to_numpy(float)
    crowded = len(table.columns) > _MOST_COLUMNS_WITH_NUMBERS
    axes.pcolormesh(values, vmin=0, vmax=top, cmap=_SHADES, ec="white", lw=0 if crowded else 0.5)
    if not crowded:
        _write_in_cells(axes, values, top, text, fmt)
    slant: dict[str, Any] = {"rotation": 90} if crowded else {"rotation": 35, "ha": "right"}
    axes.set_xticks(np.arange(values.shape[1]) + 0.5, map(short, table.columns), **slant)
    axes.set_yticks(np.arange(len(values)) + 0.5, map(short, table.index))
    axes.set(ylim=(len(values), 0), frame_on=False)
    axes.grid(False)
    if crowded:
        axes.tick_params(labelsize=max(4, min(8, 320 / values.shape[1])), pad=0)


def _write_in_cells(axes: Axes, values: Floats, top: float, text: Any, fmt: str) -> None:
    for row, column in np.argwhere(~np.isnan(values)):
        value = values[row, column]
        axes.text(
            column + 0.5,
            row + 0.5,
            format(value, fmt) if text is None else text[row, column],
            color="white" if value > 0.55 * top else "0.15",
            ha="center",
            va="center",
            size=8,
            in_layout=False,
        )


def colour_bar(figure: Figure, axes: Sequence[Axes], top: float = 1, label: str = "") -> None:
    """Add the scale of `heat_map`, for tables too large to have their numbers written in."""
    scale = ScalarMappable(Normalize(0, top), "Blues")
    figure.colorbar(
        scale,
        ax=list(axes),
        shrink=min(0.8, 2.2 / figure.get_figheight()),
        anchor=(0, 1),
        fraction=0.03,
        label=label,
    )


def only_the_first(count: int, things: str) -> str:
    """Return a sentence for a caption if there are more than `MOST_PANELS`, or else nothing."""
    return f" Only the first {MOST_PANELS} {things} are drawn." if count > MOST_PANELS else ""


def wide(table: pd.DataFrame, index: str, columns: str, values: str = "value") -> pd.DataFrame:
    """Pivot, keeping the order in which rows and columns first appear."""
    pivoted = table.pivot(index=index, columns=columns, values=values)
    return pivoted.reindex(index=table[index].unique(), columns=table[columns].unique())


def legend_outside(axes: Axes) -> None:
    """Move the legend to the right of the axes."""
    sns.move_legend(axes, "upper left", bbox_to_anchor=(1, 1), frameon=False)


def plain_log_labels(axes: Axes) -> None:
    """Label logarithmic axes with plain numbers."""
    # Matplotlib's own are mathematical text, which is switched off for the sake of labels.
    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() == "log":
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
