"""The shape of each concept's factors: spectra, leading components, lines and conics."""

import re
from collections.abc import Iterator, Sequence

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CSS4_COLORS, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from composcope.core.arrays import Floats
from composcope.core.results import main_rows
from composcope.report.figures.style import (
    COLOURS,
    MARKERS,
    MOST_PANELS,
    Chart,
    Look,
    Tables,
    heat_map,
    model_legend,
    only_the_first,
    panels,
    short,
    wide,
)
from composcope.util.messages import slug

_MOST_NAMED = 9
_BIN = re.compile(r"\S*\d to \S*\d")


def components_chart(model: str, data: pd.DataFrame) -> Chart:
    """Return a chart of each concept's factors in their first two principal components."""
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
    """Draw one concept's factors, with some images around them.

    The values are named in a legend, since names beside the points would cover each other.
    """
    factors = group[group["kind"] == "factor"]
    images = group[group["kind"] == "image"]
    labels = [str(label) for label in factors["label"]]
    points = factors[["pc1", "pc2"]].to_numpy(float)
    ordered = _are_ordered(labels)
    named = _values_to_name(points, ordered)
    colours = _colours(labels, named, ordered)
    image_colours = colours[pd.Index(factors["code"]).get_indexer(pd.Index(images["code"]))]
    axes.scatter(images["pc1"], images["pc2"], 7, image_colours, alpha=0.45, lw=0.15, ec="0.3")
    if ordered and len(labels) > 2:
        axes.plot(*points.T, color="0.3", linewidth=0.8)
    others = np.delete(np.arange(len(labels)), named)
    axes.scatter(
        points[others, 0], points[others, 1], 18, colours[others], ec="k", lw=0.4, zorder=3
    )
    handles = []
    for place, index in enumerate(named):
        marker = "o" if ordered else MARKERS[place % len(MARKERS)]
        x, y = points[index]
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


def _are_ordered(labels: Sequence[str]) -> bool:
    """Say whether the labels are all numbers, or all bins such as "1 to 5"."""
    numeric = bool(pd.to_numeric(pd.Series(labels), errors="coerce").notna().all())
    return numeric or all(_BIN.fullmatch(label) for label in labels)


def _values_to_name(points: Floats, ordered: bool) -> list[int]:
    """Return the values for the legend. Of many, evenly spaced ones or else the outermost."""
    if len(points) <= _MOST_NAMED:
        return list(range(len(points)))
    if ordered:
        chosen = np.linspace(0, len(points) - 1, 5)
    else:
        chosen = np.concatenate([points.argmin(axis=0), points.argmax(axis=0)])
    return sorted({round(index) for index in chosen})


def _colours(labels: Sequence[str], named: Sequence[int], ordered: bool) -> Floats:
    """Return each value's colour. A value that names a colour is drawn in it."""
    if ordered:
        return np.asarray(mpl.colormaps["viridis"](np.linspace(0, 1, len(labels))))
    palette = dict(zip(named, COLOURS, strict=False))
    chosen = [
        _colour_named_in(label) or palette.get(index, "0.8") for index, label in enumerate(labels)
    ]
    return to_rgba_array(chosen)


def _colour_named_in(label: str) -> str | None:
    words = re.findall("[a-z]+", label.lower())
    return next((name for name in ("".join(words), *words) if name in CSS4_COLORS), None)


def factor_charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    """Yield the factors' spectra and ranks, and each model's leading components."""
    # A concept with two values always takes one dimension, so there is nothing to draw.
    sizes = tables["counts"].groupby("concept", sort=False).size()
    varied = sizes.index[sizes > 2]
    spectra = main_rows(tables, "spectra")
    metrics = main_rows(tables, "metrics")
    if len(spectra) and len(varied):
        yield _spectra(spectra, varied, looks)
        ranks = metrics[metrics["metric"] == "rank95"]
        if ranks["value"].notna().any():
            yield _ranks(ranks, sizes[varied])
    components = main_rows(tables, "components")
    if len(components):
        for model, data in components.groupby("model", sort=False):
            yield components_chart(str(model), data)


def _spectra(data: pd.DataFrame, concepts: pd.Index, looks: dict[str, Look]) -> Chart:
    groups = list(data[data["concept"].isin(concepts[:MOST_PANELS])].groupby("concept", sort=False))
    figure, axes = panels(len(groups), size=(2.5, 2.0), sharey=True)
    for panel, (concept, group) in zip(axes, groups, strict=True):
        size = 5 if group["component"].max() < 20 else 0
        for model, rows in group.groupby("model", sort=False):
            look = looks[str(model)]
            panel.plot(
                rows["component"], rows["value"], color=look.colour, marker=look.marker, ms=size
            )
        chance = group[group["model"] == group["model"].iloc[0]]
        panel.plot(chance["component"], chance["chance"], "k:")
        panel.axhline(0.95, color="0.3", linewidth=0.7, linestyle="--")
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        panel.set(title=short(concept), ylim=(0, 1.05))
    figure.supxlabel("principal components", fontsize="medium")
    figure.supylabel("share of the factors' variance", fontsize="medium")
    guides = [
        Line2D([], [], color="k", linestyle=":", label="chance"),
        Line2D([], [], color="0.3", linestyle="--", linewidth=0.7, label="95%"),
    ]
    model_legend(figure, looks, list(data["model"].unique()), guides)
    return Chart(
        "spectra",
        "How quickly do a few directions explain each concept?",
        "Cumulative variance of each concept's factors. A curve that reaches the 95% line early "
        "is a low-rank concept. Chance is that of the first model."
        + only_the_first(len(concepts), "concepts"),
        data,
        figure,
    )


def _ranks(data: pd.DataFrame, sizes: pd.Series) -> Chart:
    chance = wide(data, "model", "concept", "chance").iloc[:1].set_axis(["(chance)"])
    ranks = pd.concat([wide(data, "model", "concept"), chance])
    values = sizes.head(MOST_PANELS)
    ranks = ranks.reindex(columns=values.index)
    text = ranks.map("{:.1f}".format) + [f" / {count}" for count in values]
    figure, (axes,) = panels(1, size=(1.8 + 0.8 * ranks.shape[1], 0.6 + 0.28 * len(ranks)))
    heat_map(axes, ranks / values, text=text.to_numpy())
    return Chart(
        "ranks",
        "How many dimensions does each concept take?",
        "Components that reach 95% of the factors' variance (mean over folds), over the number of "
        "values. Lighter is lower rank; n values take n − 1 at most. Chance is the first model's."
        + only_the_first(len(sizes), "concepts"),
        data,
        figure,
    )


_MOST_SHAPES = 24


def shape_charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    """Yield each ordered concept's factors, with the line or conic that they lie on."""
    if not len(tables.get("shapes", ())):
        return
    shapes = tables["shapes"]
    points = tables["shape_points"].groupby(["model", "concept"])
    shown = shapes.head(_MOST_SHAPES).to_dict("records")
    figure, axes = panels(len(shown), min(4, max(2, shapes["concept"].nunique())), (3.1, 3.0))
    for panel, row in zip(axes, shown, strict=True):
        panel_points = points.get_group((row["model"], row["concept"]))
        factors = panel_points[panel_points["kind"] == "factor"]
        curve = panel_points[panel_points["kind"] == "curve"]
        panel.plot(factors["pc1"], factors["pc2"], color="0.75", linewidth=0.7)
        panel.plot(curve["pc1"], curve["pc2"], "k")
        dots = panel.scatter(
            factors["pc1"], factors["pc2"], 22, range(len(factors)), cmap="viridis", zorder=3
        )
        ticks = np.linspace(0, len(factors) - 1, 3).round().astype(int)
        tick_labels = [short(label) for label in factors["label"].iloc[ticks]]
        figure.colorbar(dots, shrink=0.7).set_ticks(ticks.tolist(), labels=tick_labels)
        panel.set(
            title=f"{short(row['concept'])} in {short(row['model'])}: {row['shape']}",
            xlabel=f"distance {row['distance']:.2f}, shuffled {row['shuffled']:.2f}\n"
            f"this plane holds {row['share']:.0%} of the variance",
        )
        panel.set_aspect("equal", adjustable="datalim")
    cut = f" Only the first {_MOST_SHAPES} are drawn." if len(shapes) > len(shown) else ""
    yield Chart(
        "shapes",
        "What shape does each ordered concept have?",
        "Each point is one value's factor, in the concept's two leading components. The black "
        "curve is the line or conic that predicts held-out values, if one does. The distance is "
        f"that of held-out values, as a share of their spread. The CSV has the equations.{cut}",
        shapes,
        figure,
        "additive",
    )
