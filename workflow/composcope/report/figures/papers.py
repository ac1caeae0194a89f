"""Both papers' synthetic experiments."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from composcope.report.figures.style import (
    COLOURS,
    Chart,
    Tables,
    legend_outside,
    panels,
    plain_log_labels,
)


def claims_chart(data: pd.DataFrame) -> Chart:
    """Return a chart with a mark for each check of each claim."""
    groups = list(data.groupby("claim", sort=False))
    half = math.ceil(len(groups) / 2)
    figure, axes = panels(2, size=(3.6, 0.2 * half))
    for panel, part in zip(axes, (groups[:half], groups[half:]), strict=True):
        for line, (_, group) in enumerate(part):
            for place, holds in enumerate(group["holds"]):
                panel.plot(place, line, "o" if holds else "X", color=COLOURS[0 if holds else 3])
        panel.set_yticks(range(len(part)), [str(name) for name, _ in part])
        panel.set(xticks=[], xlim=(-0.7, data["claim"].value_counts().max()), ylim=(half, -1))
    caption = (
        "One mark for each computed check: a dot holds, and a cross fails. A claim that is wrong "
        "as printed is shown failing, with its correction after it."
    )
    return Chart("claims", "The paper's claims, checked", caption, data, figure)


_METHODS = {
    "attention": COLOURS[0],
    "discover": COLOURS[2],
    "euclidean": "0.45",
    "chance": "0.75",
    "paper": COLOURS[1],
}


def circle_charts(tables: Tables) -> Iterator[Chart]:
    """Yield the second paper's experiments on circles."""
    yield _arcs(tables["arcs"])
    yield _circles(tables["signatures/circles"])


def table1_charts(tables: Tables) -> Iterator[Chart]:
    """Yield the second paper's table 1 and figure 4, and its method under noise."""
    yield _table1(tables["signatures/table1"])
    yield _curves(tables["curves"])
    yield _unseen(tables["unseen_circles"])
    yield _noise(tables["noise_sweep"])


def claim_charts(tables: Tables) -> Iterator[Chart]:
    """Yield the checks of the second paper's claims."""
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


def theory_charts(tables: Tables) -> Iterator[Chart]:
    """Yield the illustrations of the first paper's theory, and the checks of its claims."""
    illustrations = (
        (
            "descent",
            "Proposition 1: gradient descent finds the maximum margin",
            "The margin of gradient descent on the logistic loss, as a share of the greatest "
            "possible. It closes in slowly, as 1/log(step).",
            _descent,
        ),
        (
            "boundaries",
            "Figure 5: stable and unstable readouts",
            "A 2 × 2 grid, with the hard-margin boundary from each of its four three-point "
            "supports, one colour a concept. Only for orthogonal, additive factors do they "
            "coincide.",
            _boundaries,
        ),
        (
            "instability",
            "Proposition 1: what makes readouts unstable",
            "Total variation between the hard-margin posteriors of a 2⁴ grid's cross supports, "
            "as the factors are skewed or an interaction is added.",
            _instability,
        ),
        (
            "regions",
            "Theorem 1: regions of hyperplanes",
            "Points are counted by linear programming; lines are the formula. Once there are "
            "more hyperplanes than dimensions, fewer than 2ᵐ regions exist.",
            _regions,
        ),
        (
            "packings",
            "Figures 6 and 21: what linear probes can separate",
            "20² combinations on a sphere, and 12³ in space. The warped grid is separable too, "
            "but is no sum of factors: its best additive fit is misread at the crosses.",
            _packings,
        ),
        (
            "shifted_factors",
            "Figure 16: factors are unique up to shifts",
            "Moving one concept's factors by s and the other's by −s leaves every sum in place.",
            _shifts,
        ),
        (
            "designs",
            "Figure 17: which designs identify the factors",
            "One row a combination, and one column a value of three concepts. The factors can be "
            "recovered exactly when the rank reaches 1 + c(n − 1).",
            _designs,
        ),
        (
            "pattern_ranks",
            "Proposition 6: the dimension that fixed logits need",
            "Two concepts of three values, α = 0.4. The rank is 1 + c(n − 1) = 5, but one less "
            "where α + (n − 1)β = 0.",
            _pattern_ranks,
        ),
    )
    for name, title, caption, draw in illustrations:
        yield Chart(name, title, caption, tables[name], draw(tables[name]))
    yield claims_chart(tables["theory/claims"])


def _descent(data: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, size=(3.4, 2.0))
    axes.semilogx(data["step"], data["share_of_margin"], marker="o")
    axes.axhline(1, color="k", linestyle=":")
    axes.set(xlabel="step", ylabel="margin / maximum")
    plain_log_labels(axes)
    return figure


def _boundaries(data: pd.DataFrame) -> Figure:
    figure, axes = panels(3, size=(2.3, 2.2))
    for panel, (case, group) in zip(axes, data.groupby("case", sort=False), strict=True):
        boundaries = group.loc[group["kind"] == "boundary", ["concept", "x", "y", "bias"]]
        for concept, x, y, bias in boundaries.to_numpy():
            # (x, y) is the line's normal, and `foot` its point nearest to the origin.
            foot = -bias * np.array([x, y]) / (x**2 + y**2)
            panel.axline(
                tuple(foot), (foot[0] - y, foot[1] + x), color=COLOURS[int(concept)], alpha=0.7
            )
        points = group[group["kind"] == "point"]
        panel.plot(points["x"], points["y"], "ko")
        panel.set(title=case, xlim=(-2, 2), ylim=(-2, 2), aspect="equal")
    return figure


def _instability(data: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, size=(4.2, 2.0))
    sns.lineplot(data, x="amount", y="total_variation", hue="change", marker="o", ax=axes)
    axes.set_ylabel("total variation")
    legend_outside(axes)
    return figure


def _regions(data: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, size=(4.6, 2.4))
    shown = data.assign(arrangement=data["kind"] + ", d = " + data["dimension"].astype(str))
    sns.lineplot(shown, x="hyperplanes", y="formula", hue="arrangement", ax=axes)
    sns.scatterplot(shown, x="hyperplanes", y="counted", hue="arrangement", legend=False, ax=axes)
    axes.set_ylabel("regions")
    legend_outside(axes)
    return figure


def _packings(data: pd.DataFrame) -> Figure:
    figure = Figure((10, 2.8), layout="constrained")
    for place, (case, group) in enumerate(data.groupby("case", sort=False), start=1):
        if case in ("sphere", "space"):
            axes = figure.add_subplot(1, 4, place, projection="3d")
            axes.scatter(
                group["x"], group["y"], group["z"], s=5, c=group["first"], cmap="viridis", lw=0
            )
            axes.set(xticklabels=[], yticklabels=[], zticklabels=[], aspect="equal")
        else:
            axes = figure.add_subplot(1, 4, place)
            for right, rows in group.groupby("right"):
                axes.scatter(
                    rows["x"],
                    rows["y"],
                    16,
                    rows["first"],
                    marker="o" if right else "x",
                    cmap="viridis",
                    vmin=0,
                    vmax=group["first"].max(),
                )
            axes.set_aspect("equal")
        axes.set_title(str(case))
    return figure


def _shifts(data: pd.DataFrame) -> Figure:
    figure, axes = panels(2, size=(3.2, 2.3), sharex=True, sharey=True)
    for panel, (version, group) in zip(axes, data.groupby("version"), strict=True):
        sns.scatterplot(
            group, x="x", y="y", hue="kind", style="kind", legend=panel is axes[1], ax=panel
        )
        panel.set(title=version, xlabel="", ylabel="")
    legend_outside(axes[1])
    return figure


def _designs(data: pd.DataFrame) -> Figure:
    figure, axes = panels(4, columns=4, size=(2.0, 2.0))
    for panel, (design, group) in zip(axes, data.groupby("design", sort=False), strict=True):
        for concept, column in enumerate(("first", "second", "third")):
            panel.plot(
                group[column] + 3 * concept, group["row"], "s", color=COLOURS[concept], markersize=9
            )
        title = f"{design}\nrank {group['rank'].iloc[0]} of {group['needed'].iloc[0]}"
        panel.set(
            title=title,
            xlim=(-0.7, 8.7),
            ylim=(8.7, -0.7),
            xticks=[2.5, 5.5],
            xticklabels=[],
            yticks=[],
        )
    return figure


def _pattern_ranks(data: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, size=(3.2, 1.4))
    axes.plot(data["beta"], data["rank"], "o")
    axes.set(xlabel="β", ylabel="rank", ylim=(3.5, 5.5), yticks=[4, 5])
    return figure
