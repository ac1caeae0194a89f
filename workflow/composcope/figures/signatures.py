"""The second paper's experiments."""

from collections.abc import Iterator

import pandas as pd
import seaborn as sns

from composcope.figures.claims import claims_chart
from composcope.figures.style import (
    COLOURS,
    Chart,
    Tables,
    legend_outside,
    panels,
    plain_log_labels,
)

_METHODS = {
    "attention": COLOURS[0],
    "discover": COLOURS[2],
    "euclidean": "0.45",
    "chance": "0.75",
    "paper": COLOURS[1],
}


def circle_charts(tables: Tables) -> Iterator[Chart]:
    yield _arcs(tables["arcs"])
    yield _circles(tables["signatures/circles"])


def table1_charts(tables: Tables) -> Iterator[Chart]:
    yield _table1(tables["signatures/table1"])
    yield _curves(tables["curves"])
    yield _unseen(tables["unseen_circles"])
    yield _noise(tables["noise_sweep"])


def claim_charts(tables: Tables) -> Iterator[Chart]:
    yield claims_chart(tables["signatures/claims"])


def _arcs(data: pd.DataFrame) -> Chart:
    figure, (axes,) = panels(1, size=(4.2, 2.4))
    sns.lineplot(data, x="arc", y="median_error", hue="precision", marker="o", ax=axes)
    axes.set(xscale="log", yscale="log", xlabel="arc (rad)", ylabel="error over the whole circle")
    plain_log_labels(axes)
    legend_outside(axes)
    caption = (
        "Six points of an arc give the whole unit circle. The median error grows as the arc "
        "shrinks, and points rounded to float32 need a much longer one."
    )
    return Chart("arcs", "A circle from a short arc", caption, data, figure)


def _circles(data: pd.DataFrame) -> Chart:
    figure, (axes,) = panels(1, size=(4.8, 2.5))
    shown = data.assign(distance=data["distance"].clip(lower=1e-17))
    shown["shape"] += shown["accepted"].map({True: ", accepted", False: ", refused"})
    sns.scatterplot(shown, x="size", y="distance", hue="shape", style="shape", ax=axes)
    axes.set(yscale="log", xlabel="radius, half-axis or shift", ylabel="distance to the concept")
    plain_log_labels(axes)
    legend_outside(axes)
    caption = (
        "The signatures of circles of radius 1, 2 and 3 form a concept. Concentric circles of "
        "radii that it never saw lie on it to round-off; ellipses and parabolas do not."
    )
    return Chart("circles", "The concept “circle”", caption, data, figure)


def _table1(data: pd.DataFrame) -> Chart:
    published = data[data["method"] == "attention"].dropna(subset="paper")
    shown = pd.concat(
        [data, published.assign(method="paper", percent=published["paper"])], ignore_index=True
    )
    groups = list(shown.groupby(["dataset", "layer", "n"], sort=False))
    groups.sort(key=lambda group: group[0])
    figure, axes = panels(len(groups), size=(2.9, 1.9), sharex=True, sharey=True)
    for panel, ((dataset, layer, n), group) in zip(axes, groups, strict=True):
        chance = group.loc[group["method"] == "chance", "percent"]
        sns.lineplot(
            group[group["method"] != "chance"],
            x="storage",
            y="percent",
            hue="method",
            palette=_METHODS,
            marker="o",
            legend=panel is axes[2],
            ax=panel,
        )
        panel.set(
            title=f"{dataset}, n = {n}\nlayer {layer}, chance {chance.iloc[0]:.0f}%",
            xticks=data["storage"].unique(),
        )
    legend_outside(axes[2])
    caption = (
        "The share of the top 5 matches that belong to the same curve (layer 2) or kind of curve "
        "(layer 3); for discover, the share of points assigned rightly. “paper” is as published. "
        "Plain Euclidean neighbours do about as well, so this table proves little. Lines at 100% "
        "hide one another."
    )
    return Chart("table1", "Table 1", caption, data, figure)


def _curves(data: pd.DataFrame) -> Chart:
    figure, (axes,) = panels(1, size=(2.6, 3.0))
    colours = [
        COLOURS[entry % len(COLOURS)] if entry >= 0 else (0, 0, 0) for entry in data["entry"]
    ]
    axes.scatter(data["x"], data["y"], 5, colours, linewidth=0)
    axes.set_aspect("equal")
    caption = (
        "Four circles and four parabolas, coloured by the entry that discover gave each point."
    )
    return Chart("figure4a", "Figure 4a: the data", caption, data, figure)


def _unseen(data: pd.DataFrame) -> Chart:
    figure, (axes,) = panels(1, size=(4.2, 2.3))
    sns.lineplot(data.astype({"n": str}), x="storage", y="percent", hue="n", marker="o", ax=axes)
    axes.axhline(50, color="k", linestyle=":")
    axes.set(ylim=(0, 103), ylabel="matches that are circles (%)", xticks=data["storage"].unique())
    legend_outside(axes)
    caption = (
        "The layer-3 matches of a circle with a random radius from 1 to 10, among n circles and n "
        "parabolas. The dotted line is chance."
    )
    return Chart("figure4b", "Figure 4b: unseen radii", caption, data, figure)


def _noise(data: pd.DataFrame) -> Chart:
    figure, (axes,) = panels(1, size=(5.4, 2.5))
    right = "stored signatures that are right"
    shown = data.assign(
        method=data["method"].mask(data["quantity"] == "right", right),
        noise=data["noise"].map("{:g}".format),
    )
    sns.lineplot(
        shown,
        x="noise",
        y="percent",
        hue="method",
        palette=_METHODS | {right: COLOURS[3]},
        marker="o",
        sort=False,
        ax=axes,
    )
    legend_outside(axes)
    caption = (
        "Layer 2 on 6 circles and 6 parabolas. Attention goes on scoring well after few of its "
        "stored signatures are right (a similarity over 0.999 to the true one)."
    )
    return Chart("noise", "Under noise", caption, data, figure)
