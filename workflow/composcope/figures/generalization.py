"""Transfer, stability and divisibility, and where additivity fails."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.lines import Line2D

from composcope.figures.data import image_rows
from composcope.figures.scores import pair_matrices
from composcope.figures.style import (
    Chart,
    Look,
    Tables,
    model_legend,
    panels,
    short,
)

_METRICS = {
    "transfer_mean": "accuracy on unseen, mean",
    "transfer_worst": "accuracy on unseen, worst support",
    "divisibility": "divisibility",
    "stability_tv": "total variation between supports",
    "flip_rate": "share of flipped decisions",
}


def desiderata_charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    if len(tables.get("desiderata", ())):
        yield _desiderata(tables["desiderata"], looks)
    if len(tables.get("synthesis", ())):
        yield _synthesis(tables["synthesis"], looks)


def interaction_charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    if len(tables.get("interactions", ())):
        data = tables["interactions"]
        shown = data.assign(value=100 * data["share"])
        caption = (
            "The percentage of all variance that lies in each pair's interaction, beyond chance: "
            "how much one concept's effect depends on the other. 0 is additive. The CSV says which "
            "are significant."
        )
        yield Chart(
            "interactions",
            "Where does additivity fail?",
            caption,
            data,
            pair_matrices(shown, top=max(shown["value"].max(), 1), fmt=".1f"),
        )
    worst = tables.get("worst_combinations", pd.DataFrame())
    if "png" in worst and len(worst := worst[worst["png"] != ""]):
        yield _worst(worst)


def _desiderata(data: pd.DataFrame, looks: dict[str, Look]) -> Chart:
    figure, axes = panels(len(_METRICS), size=(3.0, 2.5))
    is_random = data["random"]
    others = dict(zip(data.loc[~is_random, "support"].unique(), "PD^vs<>" * 9, strict=False))
    for panel, (metric, title) in zip(axes, _METRICS.items(), strict=True):
        for model, rows in data[data["metric"] == metric].sort_values("coverage").groupby("model"):
            look, drawn = looks[str(model)], rows[~rows["support"].isin(list(others))]
            panel.plot(
                100 * drawn["coverage"], drawn["value"], color=look.colour, marker=look.marker, ms=4
            )
            for support, coverage, value in rows.loc[
                rows["support"].isin(list(others)), ["support", "coverage", "value"]
            ].to_numpy():
                panel.plot(
                    100 * coverage,
                    value,
                    others[support],
                    color=look.colour,
                    fillstyle="none",
                    mew=1.2,
                )
        panel.set(title=title, xscale="log", ylim=(-0.03, 1.03), xlabel="coverage (%)")
        panel.set_xlim(min(8, 80 * data["coverage"].min()), 115)
        panel.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    guides = [
        Line2D([], [], color="k", ls="", marker=marker, fillstyle="none", label=short(name))
        for name, marker in others.items()
    ]
    model_legend(figure, looks, list(data["model"].unique()), guides)
    caption = (
        "Probes trained on a share of the combinations. Lines join random supports; hollow marks "
        "are structured ones. A compositional model has accuracy and divisibility of 1, and probes "
        "from different supports that agree (0 in the lower row), even at low coverage."
    )
    return Chart("desiderata", "How much coverage does generalization need?", caption, data, figure)


def _synthesis(data: pd.DataFrame, looks: dict[str, Look]) -> Chart:
    figure, (axes,) = panels(1, size=(2.8, 2.8))
    paired = data.pivot(index=["model", "support"], columns="metric", values="value")
    for model, rows in paired.groupby("model"):
        look = looks[str(model)]
        axes.plot(
            rows["transfer_direct"], rows["transfer_synthesised"], look.marker, color=look.colour
        )
    axes.axline((1, 1), slope=1, color="k", linestyle=":")
    axes.set(xlabel="trained on the support", ylabel="trained on synthesised combinations")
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
        return png, "\n".join([f"misfit {misfit:.2f}", *map(short, combination.split(", "))])

    rows = [
        (str(model), [tile(*row) for row in group[["png", "combination", "misfit"]].to_numpy()])
        for model, group in data.groupby("model", sort=False)
    ]
    caption = (
        "The combinations furthest from the sum of their factors. The misfit is that distance over "
        "the typical distance of a combination from the mean."
    )
    return Chart(
        "worst",
        "Which combinations fit worst?",
        caption,
        data,
        image_rows(rows, rows[0][1][0][1].count("\n") + 1),
    )
