"""One model's factors and images, in each concept's two leading components."""

import re
from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CSS4_COLORS, to_rgba_array

from composcope.common.arrays import Floats
from composcope.common.names import slug
from composcope.figures.labels import short
from composcope.figures.style import COLOURS, MARKERS, MOST_PANELS, Chart, only_the_first, panels

_MOST_NAMED = 9
_BIN = re.compile(r"\S*\d to \S*\d")


def components_chart(model: str, data: pd.DataFrame) -> Chart:
    groups = list(data.groupby("concept", sort=False))
    figure, axes = panels(min(len(groups), MOST_PANELS), 2 if len(groups) == 4 else 3, (3.3, 2.3))
    for panel, (concept, group) in zip(axes, groups, strict=False):
        draw_concept(panel, group)
        panel.set_title(short(concept))
    figure.suptitle(short(model), fontweight="bold")
    figure.supxlabel("first principal component of the factors", fontsize="medium")
    figure.supylabel("second", fontsize="medium")
    return Chart(
        f"components--{slug(model)}",
        f"How {model} lays out each concept",
        "Large points are a concept's factors; those of numbers are joined in order. Small points "
        "are rows of the first fold, in the same components. Both axes have one scale, so a flat "
        f"track is a concept of rank 1.{only_the_first(len(groups), 'concepts')}",
        data,
        figure,
    )


def draw_concept(axes: Axes, group: pd.DataFrame) -> None:
    """The values are named in a legend, since names beside the points would cover each other."""
    factors, images = group[group["kind"] == "factor"], group[group["kind"] == "image"]
    labels, at = [*map(str, factors["label"])], factors[["pc1", "pc2"]].to_numpy(float)
    numeric = bool(pd.to_numeric(pd.Series(labels), errors="coerce").notna().all())
    ordered = numeric or all(map(_BIN.fullmatch, labels))
    named = list(range(len(labels)))
    if len(labels) > _MOST_NAMED:
        evenly, outermost = np.linspace(0, len(labels) - 1, 5), [*at.argmin(0), *at.argmax(0)]
        named = sorted({round(index) for index in (evenly if ordered else outermost)})
    colours = _colours(labels, named, ordered)
    of_images = colours[pd.Index(factors["code"]).get_indexer(pd.Index(images["code"]))]
    axes.scatter(images["pc1"], images["pc2"], 7, of_images, alpha=0.45, lw=0.15, ec="0.3")
    if ordered and len(labels) > 2:
        axes.plot(*at.T, color="0.3", linewidth=0.8)
    others = np.delete(np.arange(len(labels)), named)
    axes.scatter(at[others, 0], at[others, 1], 18, colours[others], ec="k", lw=0.4, zorder=3)
    handles = []
    for place, index in enumerate(named):
        marker = "o" if ordered else MARKERS[place % len(MARKERS)]
        x, y = at[index]
        handles.append(
            axes.scatter(x, y, 50, color=colours[index], marker=marker, ec="k", zorder=4)
        )
    axes.legend(
        handles,
        [short(labels[index]) for index in named],
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize=8,
        handletextpad=0,
        borderaxespad=0,
    )
    axes.margins(0.12)
    axes.set_aspect("equal", adjustable="datalim")
    axes.locator_params(nbins=4)


def _colours(labels: Sequence[str], named: Sequence[int], ordered: bool) -> Floats:
    """A value that names a colour is drawn in it."""
    if ordered:
        return np.asarray(mpl.colormaps["viridis"](np.linspace(0, 1, len(labels))))
    palette = dict(zip(named, COLOURS, strict=False))
    chosen = [_own_colour(label) or palette.get(at, "0.8") for at, label in enumerate(labels)]
    return to_rgba_array(chosen)


def _own_colour(label: str) -> str | None:
    words = re.findall("[a-z]+", label.lower())
    return next((name for name in ("".join(words), *words) if name in CSS4_COLORS), None)
