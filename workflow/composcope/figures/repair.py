"""The repair: each method on seen and unseen pairs, and edited embeddings."""

from collections.abc import Iterator
from textwrap import fill

import pandas as pd

from composcope.declarations.probes import READOUT_LABELS
from composcope.figures.style import Chart, Look, Tables, model_legend, panels

_PANELS = {
    "seen": "seen pairs",
    "unseen": "unseen pairs",
    "harmonic_mean": "their harmonic mean",
    "worst_group": "worst group",
}


def charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    if len(tables.get("benchmark", ())):
        yield _benchmark(tables["benchmark"], looks)


def _benchmark(data: pd.DataFrame, looks: dict[str, Look]) -> Chart:
    shown = data[data["world"] == "open"].dropna(subset="value")
    metrics = [metric for metric in _PANELS if metric in set(shown["metric"])]
    methods, models = list(shown["method"].unique()), list(shown["model"].unique())
    height = len(methods) * min(0.2 + 0.07 * len(models), 0.8)
    figure, axes = panels(len(metrics), 4, (2.1, 0.5 + height), sharey=True)
    for panel, metric in zip(axes, metrics, strict=True):
        for place, model in enumerate(models):
            rows, look = (
                shown[(shown["metric"] == metric) & (shown["model"] == model)],
                looks[model],
            )
            heights = rows["method"].map(methods.index) + 0.7 * ((place + 0.5) / len(models) - 0.5)
            panel.hlines(heights, rows["low"], rows["high"], color=look.colour, linewidth=1.2)
            panel.plot(rows["value"], heights, look.marker, color=look.colour, markersize=5)
        panel.set(title=_PANELS[metric], xlim=(-0.04, 1.04), ylim=(len(methods) - 0.5, -0.5))
        panel.set_yticks(
            range(len(methods)), [fill(READOUT_LABELS[method], 18) for method in methods]
        )
    model_legend(figure, looks, models)
    return Chart(
        "benchmark",
        "Which readout gets both seen and unseen pairs right?",
        "For each model's own pair of concepts: the share of test rows with both values right, "
        "when every pair of values competes "
        "(the open world). Lines are 95% intervals. A bias can buy unseen pairs at the cost of "
        "seen ones, so judge by the harmonic mean. The CSV has the closed world and the areas "
        "under the curves.",
        data,
        figure,
        "file",
    )
