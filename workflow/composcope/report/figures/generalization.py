"""The data set itself, the desiderata, where additivity fails, and retrieval."""

import base64
import io
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from composcope.report.figures.scores import pair_matrices
from composcope.report.figures.style import (
    MOST_PANELS,
    Chart,
    Look,
    Tables,
    model_legend,
    only_the_first,
    panels,
    short,
)

_COLUMNS = 10


def data_charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    """Yield a contact sheet with one image for each value, if the data set has images."""
    data = tables.get("examples", pd.DataFrame())
    if len(data) and data["png"].any():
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
    """Return a figure of named rows of (base64 PNG, caption) tiles. A long row wraps."""
    lines = [
        (name if start == 0 else "", tiles[start : start + _COLUMNS])
        for name, tiles in rows
        for start in range(0, len(tiles), _COLUMNS)
    ]
    pitch = 1.02 + 0.14 * text_lines
    margin = 0.3 + 0.11 * max(len(short(name)) for name, _ in rows)
    # A long caption widens every tile's place.
    step = 1.0
    for _, tiles in lines:
        for _, caption in tiles:
            for text in caption.splitlines():
                step = max(step, len(text) / 14)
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


_METRICS = {
    "transfer_mean": "accuracy on unseen, mean",
    "transfer_worst": "accuracy on unseen, worst support",
    "divisibility": "divisibility",
    "stability_tv": "total variation between supports",
    "flip_rate": "share of flipped decisions",
}
_VISIBLE = 0.02
_MOST_LINES = 8


def desiderata_charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    """Yield the desiderata by size of support, and the effect of synthesised combinations."""
    if len(tables.get("desiderata", ())):
        yield _desiderata(tables["desiderata"], looks)
    if len(tables.get("synthesis", ())):
        yield _synthesis(tables["synthesis"], looks)


def interaction_charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    """Yield each pair's interaction, and the images of the combinations that fit worst."""
    if len(tables.get("interactions", ())):
        data = tables["interactions"]
        shown = data.assign(value=100 * data["share"])
        caption = (
            "The percentage of all variance that lies in each pair's interaction, beyond chance: "
            "how much one concept's effect depends on the other. 0 is additive. The CSV says which "
            "are significant." + only_the_first(data["model"].nunique(), "models")
        )
        yield Chart(
            "interactions",
            "Where does additivity fail?",
            caption,
            data,
            pair_matrices(shown, "% of the variance", max(shown["value"].max(), 1), ".1f"),
            "additive",
        )
    worst = tables.get("worst_combinations", pd.DataFrame())
    if "png" in worst:
        pictured = worst[worst["png"] != ""]
        if len(pictured):
            yield _worst(pictured)


def _desiderata(data: pd.DataFrame, looks: dict[str, Look]) -> Chart:
    ranges = data.groupby("metric")["value"].agg(["min", "max"]).reindex(list(_METRICS)).dropna()
    barely_varies = ranges["max"] - ranges["min"] < _VISIBLE
    constant = ranges[barely_varies].drop("transfer_mean", errors="ignore")
    shown = [metric for metric in ranges.index if metric not in constant.index]
    figure, axes = panels(len(shown), 2 if len(shown) == 4 else 3, size=(3.0, 2.5))
    structured = data.loc[~data["random"], "support"].unique()
    markers = dict(zip(structured, "PD^vs<>" * 9, strict=False))
    for panel, metric in zip(axes, shown, strict=True):
        for model, rows in data[data["metric"] == metric].sort_values("coverage").groupby("model"):
            curve = rows.assign(percent=100 * rows["coverage"])
            _draw_curve(panel, curve, looks[str(model)], markers)
        panel.set(
            title=_METRICS[metric],
            xscale="log",
            ylim=(-0.03, 1.03),
            xlabel="combinations in training (%)",
        )
        panel.set_xlim(min(8, 80 * data["coverage"].min()), 115)
        panel.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    guides = [
        Line2D([], [], color="k", ls="", marker=marker, fillstyle="none", label=short(name))
        for name, marker in markers.items()
    ]
    model_legend(figure, looks, list(data["model"].unique()), guides)
    caption = (
        "Probes trained on a share of the combinations, called a support. Lines join random "
        "supports, and hollow marks are structured ones. Bands and bars run from the worst draw to "
        "the best. A compositional model is accurate even from a small support, and its probes "
        "from different supports agree."
    )
    for metric, value in constant["max"].items():
        caption += f" Not drawn, as it is {value:.2f} throughout: {_METRICS[str(metric)]}."
    title = "How many combinations must training show?"
    return Chart("desiderata", title, caption, data, figure, "transfer")


def _draw_curve(axes: Axes, rows: pd.DataFrame, look: Look, markers: dict[str, str]) -> None:
    drawn = rows[rows["random"]]
    structured = rows[rows["support"].isin(list(markers))]
    axes.plot(drawn["percent"], drawn["value"], color=look.colour, marker=look.marker, ms=4)
    axes.fill_between(
        drawn["percent"], drawn["low"], drawn["high"], color=look.colour, alpha=0.2, lw=0
    )
    axes.vlines(
        structured["percent"], structured["low"], structured["high"], color=look.colour, lw=0.8
    )
    for support, percent, value in structured[["support", "percent", "value"]].to_numpy():
        axes.plot(percent, value, markers[support], color=look.colour, fillstyle="none", mew=1.2)


def _synthesis(data: pd.DataFrame, looks: dict[str, Look]) -> Chart:
    figure, (axes,) = panels(1, size=(2.8, 2.8))
    paired = data.pivot(index=["model", "support"], columns="metric", values="value")
    for model, rows in paired.groupby("model"):
        look = looks[str(model)]
        axes.plot(
            rows["transfer_direct"], rows["transfer_synthesised"], look.marker, color=look.colour
        )
    axes.axline((1, 1), slope=1, color="k", linestyle=":")
    axes.set(
        xlim=(-0.03, 1.03),
        ylim=(-0.03, 1.03),
        xlabel="trained on the support",
        ylabel="trained on synthesised combinations",
    )
    model_legend(figure, looks, list(data["model"].unique()))
    caption = (
        "Accuracy on real unseen combinations, one point for each kind of small support. Above the "
        "line, it helps to recover the factors and train on their sums (the paper's appendix C)."
    )
    return Chart(
        "synthesis", "Does synthesising the missing combinations help?", caption, data, figure
    )


def _worst(data: pd.DataFrame) -> Chart:
    def tile(png: str, combination: str, misfit: float) -> tuple[str, str]:
        values = [short(value) for value in combination.split(", ")[:_MOST_LINES]]
        return png, "\n".join([f"misfit {misfit:.2f}", *values])

    rows = [
        (str(model), [tile(*row) for row in group[["png", "combination", "misfit"]].to_numpy()])
        for model, group in data.groupby("model", sort=False)
    ]
    caption = (
        "The combinations furthest from the sum of their factors. The misfit is that distance over "
        "the typical distance of a combination from the mean." + only_the_first(len(rows), "models")
    )
    _, first_tiles = rows[0]
    _, first_caption = first_tiles[0]
    figure = image_rows(rows[:MOST_PANELS], text_lines=first_caption.count("\n") + 1)
    return Chart("worst", "Which combinations fit worst?", caption, data, figure)


def retrieval_charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    """Yield each method's AUROC on the withheld pairs of values."""
    if not len(tables.get("retrieval", ())):
        return
    data = tables["retrieval"]
    groups = list(data.groupby("method", sort=False))
    models = list(data["model"].unique())
    figure, axes = panels(len(groups), size=(2.8, 0.6 + 0.26 * len(models)), sharey=True)
    palette = {model: looks[model].colour for model in models}
    for panel, (method, group) in zip(axes, groups, strict=True):
        sns.stripplot(
            group,
            x="auroc",
            y="model",
            hue="model",
            palette=palette,
            order=models,
            jitter=False,
            alpha=0.7,
            legend=False,
            ax=panel,
        )
        panel.axvline(0.5, color="k", linestyle=":")
        panel.set(title=method, xlim=(0, 1.04), xlabel="AUROC", ylabel="")
        panel.set_yticks(range(len(models)), map(short, models))
    yield Chart(
        "retrieval",
        "Can signatures retrieve a pair of values never seen together?",
        "One point for each withheld pair; the dotted line is chance. In a shared span, a "
        "signature learnt without a value also learns its absence, which works against the "
        "intersection. Signatures fitted in each concept's own probe span avoid that.",
        data,
        figure,
    )
