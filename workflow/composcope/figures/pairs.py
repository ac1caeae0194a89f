"""The verdict: pair transfer and parallelism, overall and for each two concepts."""

from collections.abc import Iterator
from itertools import product

import pandas as pd
from matplotlib.figure import Figure

from composcope.declarations.analyses import BY_NAME
from composcope.figures.labels import short
from composcope.figures.scores import bars
from composcope.figures.style import (
    MOST_PANELS,
    Chart,
    Look,
    Tables,
    colour_bar,
    heat_map,
    only_the_first,
    panels,
    wide,
)
from composcope.results import main_rows

_METRICS = BY_NAME["pairs"].metrics
_RANKED_BY = ["pair_transfer", "parallelism"]
_MOST_CONCEPTS_IN_A_MATRIX = 8
_PAIRS_LISTED = 10


def charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    data = tables["pairs"][tables["pairs"]["metric"] != "cosine"]
    if data.empty:
        return
    overall = main_rows(tables, "metrics").query("concept == ''")
    scores = wide(overall, "model", "metric").round(6)
    models = list(scores.sort_values(_RANKED_BY, ascending=False, kind="stable").index)
    ranked = overall.sort_values("model", key=lambda names: names.map(models.index), kind="stable")
    yield Chart(
        "verdict",
        "Which model generalizes to new pairs of values?",
        "Pair transfer: 0 is chance, and 1 is always right. Parallelism: 1 is a perfect sum. Lines "
        "are 95% intervals, and controls are grey.",
        ranked[ranked["metric"].isin([metric.name for metric in _METRICS])],
        bars(ranked, _RANKED_BY, looks, titled=False, width=2.2)[1],
        "verdict",
    )

    concepts = list(tables["counts"]["concept"].unique())
    if 2 < len(concepts) <= _MOST_CONCEPTS_IN_A_MATRIX:
        figure = _matrices(data, models[:MOST_PANELS], concepts)
        layout = "Each row is a concept, and each column the concept that it is paired with."
    else:
        figure = _lists(data, models[:MOST_PANELS])
        layout = "Each row is a concept with the one that it is paired with, the worst first."
    yield Chart(
        "pairs",
        "Which pairs of concepts break?",
        f"{layout} A light cell is a pair that breaks; below 0, the concept is read wrongly more "
        "often than by guessing. Where only the logistic probe's cell is light, the probe is at "
        f"fault, not the encoder.{only_the_first(len(models), 'models')}",
        data,
        figure,
        "transfer",
    )


def _matrices(data: pd.DataFrame, models: list[str], concepts: list[str]) -> Figure:
    side = 1.1 + 0.33 * len(concepts)
    figure, axes = panels(len(models) * len(_METRICS), len(_METRICS), (side + 0.1, side - 0.3))
    for panel, (model, metric) in zip(axes, product(models, _METRICS), strict=True):
        rows = data[(data["model"] == model) & (data["metric"] == metric.name)]
        heat_map(panel, wide(rows, "concept", "other").reindex(index=concepts, columns=concepts))
        panel.set_title(f"{short(model)}\n{metric.label}")
    colour_bar(figure, axes)
    return figure


def _lists(data: pd.DataFrame, models: list[str]) -> Figure:
    pairs = data["concept"].map(short) + " with " + data["other"].map(short)
    height = 1.2 + 0.22 * min(pairs.nunique(), _PAIRS_LISTED)
    figure, axes = panels(len(models), 2, (3.6, height))
    labels = {metric.name: metric.label.replace(", ", ",\n") for metric in _METRICS}
    for panel, model in zip(axes, models, strict=True):
        rows = data.assign(pair=pairs)[data["model"] == model]
        table = wide(rows, "pair", "metric").reindex(columns=list(labels)).sort_values(_RANKED_BY)
        worst = table.head(_PAIRS_LISTED)
        heat_map(panel, worst)
        panel.set_xticks(panel.get_xticks(), labels.values(), rotation=35, ha="right")
        panel.set_yticks(panel.get_yticks(), worst.index)
        panel.set_title(short(model))
    colour_bar(figure, axes)
    return figure
