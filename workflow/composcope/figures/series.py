"""Each metric by a model's depth, and by its training step."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.ticker import MaxNLocator

from composcope.common.results import main_rows
from composcope.declarations.analyses import HEADLINES, METRICS
from composcope.figures.style import (
    Chart,
    Look,
    Tables,
    model_legend,
    panels,
)

_AXES = {
    "layer": (
        "How do the measures change with depth?",
        "Each layer's score. The dashed line is the model's final output.",
    ),
    "step": (
        "How do the measures change in training?",
        "One point per checkpoint, in the colour of the last.",
    ),
}


def charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    metrics = main_rows(tables, "metrics")
    overall = metrics[(metrics["concept"] == "") & metrics["metric"].isin(HEADLINES)].merge(
        tables["models"]
    )
    if len(layers := overall.dropna(subset="layer")):
        yield _chart("layer", layers.assign(line=layers["parent"]), overall, looks)
    if len(steps := overall[overall["layer"].isna()].dropna(subset="step")):
        steps = steps.sort_values("step")
        yield _chart(
            "step",
            steps.assign(line=steps.groupby("series")["model"].transform("last")),
            overall,
            looks,
        )


def _chart(axis: str, data: pd.DataFrame, overall: pd.DataFrame, looks: dict[str, Look]) -> Chart:
    measured = data.dropna(subset="value")["metric"].unique()
    metrics = [metric for metric in HEADLINES if metric in measured]
    figure, axes = panels(len(metrics), 3, size=(2.6, 2.0))
    for panel, metric in zip(axes, metrics, strict=True):
        for line, rows in data[data["metric"] == metric].sort_values(axis).groupby("line"):
            look, places = looks[str(line)], rows[axis].astype(float)
            panel.plot(places, rows["value"], color=look.colour, marker=look.marker)
            panel.fill_between(
                places, rows["low"], rows["high"], color=look.colour, alpha=0.2, lw=0
            )
            panel.plot(places, rows["chance"], ":", color=look.colour)
            if axis == "layer":
                final = overall.loc[
                    (overall["model"] == line) & (overall["metric"] == metric), "value"
                ]
                panel.axhline(final.iloc[0], color=look.colour, linestyle="--", linewidth=0.8)
        panel.set(title=METRICS[metric].label, ylim=(-0.05, 1.05))
        panel.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    figure.supxlabel(axis, fontsize="medium")
    model_legend(figure, looks, list(data["line"].unique()))
    title, caption = _AXES[axis]
    if axis == "layer":
        named = data.drop_duplicates("model").dropna(subset="module").sort_values("layer")
        for line, rows in named.groupby("line"):
            modules = ", ".join(
                f"{layer:g} is {module}" for layer, module in rows[["layer", "module"]].to_numpy()
            )
            caption += f" In {line}, {modules}."
    return Chart(
        f"by_{axis}",
        title,
        f"{caption} Bands are 95% intervals, and dotted lines are chance.",
        data.drop(columns="line"),
        figure,
        "transfer",
    )
