"""The shape of each concept's factors: spectra and ranks."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from composcope.common.results import main_rows
from composcope.figures.components import components_chart
from composcope.figures.labels import short
from composcope.figures.style import (
    MOST_PANELS,
    Chart,
    Look,
    Tables,
    heat_map,
    model_legend,
    only_the_first,
    panels,
    wide,
)


def charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    # A concept with two values always takes one dimension, so there is nothing to draw.
    sizes = tables["counts"].groupby("concept", sort=False).size()
    varied = sizes.index[sizes > 2]
    spectra, metrics = main_rows(tables, "spectra"), main_rows(tables, "metrics")
    if len(spectra) and len(varied):
        yield _spectra(spectra, varied, looks)
        ranks = metrics[metrics["metric"] == "rank95"]
        if ranks["value"].notna().any():
            yield _ranks(ranks, sizes[varied])
    if len(components := main_rows(tables, "components")):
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
    ranks = wide(data, "model", "concept")
    ranks = pd.concat(
        [ranks, wide(data, "model", "concept", "chance").iloc[:1].set_axis(["(chance)"])]
    )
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
