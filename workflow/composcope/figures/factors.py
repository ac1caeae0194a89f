"""The shape of each concept's factors: spectra, ranks and principal components."""

from collections.abc import Iterator

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from composcope.figures.style import (
    Chart,
    Look,
    Tables,
    heat_map,
    model_legend,
    panels,
    short,
    wide,
)
from composcope.names import slug
from composcope.results import main_rows

_LABELS_SHOWN = 10


def charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    if len(spectra := main_rows(tables, "spectra")):
        yield _spectra(spectra, looks)
        metrics = main_rows(tables, "metrics")
        ranks = metrics[metrics["metric"] == "rank95"]
        if ranks["value"].notna().any():
            yield _ranks(ranks, tables["counts"])
    if len(components := main_rows(tables, "components")):
        for model, data in components.groupby("model", sort=False):
            yield _components(str(model), data)


def _spectra(data: pd.DataFrame, looks: dict[str, Look]) -> Chart:
    groups = list(data.groupby("concept", sort=False))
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
        "is a low-rank concept. Chance is that of the first model.",
        data,
        figure,
    )


def _ranks(data: pd.DataFrame, counts: pd.DataFrame) -> Chart:
    ranks = wide(data, "model", "concept")
    ranks = pd.concat(
        [ranks, wide(data, "model", "concept", "chance").iloc[:1].set_axis(["(chance)"])]
    )
    values = counts.groupby("concept").size()[ranks.columns]
    text = ranks.map("{:.1f}".format) + [f" / {count}" for count in values]
    figure, (axes,) = panels(1, size=(1.8 + 0.8 * ranks.shape[1], 0.6 + 0.28 * len(ranks)))
    heat_map(axes, ranks / values, text=text.to_numpy(), fmt="")
    return Chart(
        "ranks",
        "How many dimensions does each concept take?",
        "Components that reach 95% of the factors' variance (mean over folds), over the number of "
        "values. Lighter is lower rank; n values take n − 1 at most. Chance is the first model's.",
        data,
        figure,
    )


def _components(model: str, data: pd.DataFrame) -> Chart:
    groups = list(data.groupby("concept", sort=False))
    figure, axes = panels(len(groups), size=(2.9, 2.4))
    for panel, (concept, group) in zip(axes, groups, strict=True):
        _draw_components(panel, group)
        panel.set_title(short(concept))
    figure.suptitle(short(model), fontweight="bold")
    figure.supxlabel("first principal component of the factors", fontsize="medium")
    figure.supylabel("second", fontsize="medium")
    return Chart(
        f"components--{slug(model)}",
        f"Factors and images of {model}",
        "Large points are a concept's factors, joined in the order of their values. Small points "
        "are images of the first fold, in the same components and coloured by value. Both axes "
        "have one scale, so a flat track is a concept of rank 1.",
        data,
        figure,
    )


def _draw_components(axes: Axes, group: pd.DataFrame) -> None:
    factors, images = group[group["kind"] == "factor"], group[group["kind"] == "image"]
    colours = mpl.colormaps["viridis"].resampled(int(group["code"].max()) + 1)
    axes.scatter(images["pc1"], images["pc2"], 7, colours(images["code"]), alpha=0.45, lw=0)
    if len(factors) <= 2 * _LABELS_SHOWN:
        axes.plot(factors["pc1"], factors["pc2"], color="0.3", linewidth=0.8)
    size = 60 if len(factors) <= _LABELS_SHOWN else 25
    axes.scatter(factors["pc1"], factors["pc2"], size, colours(factors["code"]), ec="k", zorder=3)
    if len(factors) > _LABELS_SHOWN:
        # Only the outermost, which have room for a name.
        ends = {
            end
            for axis in (factors["pc1"], factors["pc2"])
            for end in (axis.idxmin(), axis.idxmax())
        }
        factors = factors[factors.index.isin(ends)]
    for label, x, y in factors[["label", "pc1", "pc2"]].to_numpy():
        box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5}
        axes.annotate(
            short(label), (x, y), (0, 7), textcoords="offset points", ha="center", size=8, bbox=box
        )
    axes.margins(0.12)
    axes.set_aspect("equal", adjustable="datalim")
    axes.locator_params(nbins=4)
