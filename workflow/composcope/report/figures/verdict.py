"""The verdict, binding and the repair."""

import base64
import io
import textwrap
from collections.abc import Iterator
from itertools import product
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from composcope.core.results import item_name, main_rows
from composcope.registry.analyses import BY_NAME, READOUT_LABELS
from composcope.report.figures.scores import bars
from composcope.report.figures.style import (
    MOST_PANELS,
    Chart,
    Look,
    Tables,
    colour_bar,
    heat_map,
    model_legend,
    only_the_first,
    panels,
    short,
    wide,
)

_METRICS = BY_NAME["pairs"].metrics
_RANKED_BY = ["pair_transfer", "parallelism"]
_MOST_CONCEPTS_IN_A_MATRIX = 8
_PAIRS_LISTED = _MOST_VALUES = 10


def verdict_charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    data = tables["pairs"][tables["pairs"]["metric"].isin([metric.name for metric in _METRICS])]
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
        "ranking",
    )

    controls = set(tables["models"].loc[tables["models"]["control"].astype(bool), "model"])
    yield from _cells(tables, min(models, key=controls.__contains__))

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
        f"{layout} A light cell is a pair that breaks; in an orange one, guessing would do "
        "better. Where only the logistic probe's cell is light, the embedding "
        f"holds the pair, and that probe misses it.{only_the_first(len(models), 'models')}",
        data,
        figure,
        "transfer",
    )


def _cells(tables: Tables, model: str) -> Iterator[Chart]:
    """The pair of concepts that the verdict names. Of many values, those read worst."""
    weakest = tables["weakest_pairs"]
    weakest = weakest[(weakest["model"] == model) & weakest["chosen"].astype(bool)]
    if weakest.empty:
        return
    named = weakest.iloc[0]
    concept, other = named["concept"], named["other"]
    data = tables["cells"].merge(pd.DataFrame([named[["model", "concept", "other"]]]))
    shown = data.sort_values("high", kind="stable")
    for column, label in (("concept_value", "label"), ("other_value", "other_label")):
        worst = pd.unique(np.array([named[label], *shown[column]], dtype=object))
        shown = shown[shown[column].isin(worst[:_MOST_VALUES])]

    def table_of(column: str) -> pd.DataFrame:
        """In the values' own order, which the first rows do not show where cells are missing."""
        labels = tables["counts"].groupby("concept")["label"]
        table = shown.pivot(index="concept_value", columns="other_value", values=column)
        rows, columns = (
            [label for label in labels.get_group(name) if label in axis]
            for name, axis in zip((concept, other), table.axes, strict=True)
        )
        return table.loc[rows, columns].astype(float)

    counts, wanted = table_of("n"), {*tables["to_collect"]["combination"]}
    size = 1.0 + 0.62 * counts.shape[1], 0.9 + 0.36 * len(counts)
    figure, axes = panels(2, 2, size)
    titles = {"recall_seen": "with the cell in training", "recall_unseen": "with it held out"}
    for panel, (column, title) in zip(axes, titles.items(), strict=True):
        recalls = table_of(column)
        texts = np.vectorize("{:.0f}/{:.0f}".format)((recalls * counts).round(), counts)
        heat_map(panel, recalls, text=texts)
        for row, place in np.ndindex(counts.shape):
            parts = f"{concept}={counts.index[row]}", f"{other}={counts.columns[place]}"
            if np.isnan(recalls.to_numpy()[row, place]):
                hatch = "////" if np.isnan(counts.to_numpy()[row, place]) else None
                panel.add_patch(Rectangle((place, row), 1, 1, fc="0.9", ec="w", hatch=hatch))
            if wanted & {", ".join(parts), ", ".join(parts[::-1])}:
                panel.plot(place + 0.87, row + 0.24, "P", color="tab:orange", mew=0, ms=7)
        panel.set(title=title, xlabel=short(other), ylabel=short(concept))
    if named["named"]:
        corner = (
            [*counts.columns].index(named["other_label"]),
            [*counts.index].index(named["label"]),
        )
        axes[1].add_patch(Rectangle(corner, 1, 1, fill=False, ec="tab:red", lw=2, clip_on=False))
    colour_bar(figure, axes)
    yield Chart(
        "cells",
        f"In which pairs with {other} does {model} misread {concept}?",
        f"How many of each cell's {item_name(tables)} get the right {concept}, "
        "from the additive probe."
        + " Hatched cells have no rows." * bool(counts.isna().any(axis=None))
        + " A plus marks one to collect." * bool(axes[0].lines)
        + (" The frame marks the cell that falls most clearly." if named["named"] else "")
        + (" Only the values that are read worst are drawn." if len(shown) < len(data) else ""),
        data,
        figure,
        "example",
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
    height = 1.5 + 0.22 * min(pairs.nunique(), _PAIRS_LISTED)
    figure, axes = panels(len(models), 2, (4.0, height))
    labels = {metric.name: metric.label for metric in _METRICS}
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


_SCORES = ["binding", "binding_unseen", "binding_text", "binding_text_mapped"]


def binding_charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    scores = wide(tables["metrics"], "model", "metric").round(6).dropna(subset="binding")
    if scores.empty:
        return
    models = [
        *scores.sort_values(["binding", "binding_text"], ascending=False, kind="stable").index
    ]
    ranked = pd.concat([tables["metrics"][tables["metrics"]["model"] == name] for name in models])
    yield Chart(
        "binding",
        "Which model tells a scene from its swap?",
        "0 is chance, and 1 is always right. Lines are 95% intervals, and controls are grey.",
        *bars(ranked, _SCORES, looks, titled=False, width=1.9),
        "ranking",
    )
    examples = tables["swap_example"]
    captioned = set(examples.dropna(subset="cosine_other")["model"])
    model = min(models, key=lambda name: name not in captioned)
    example = examples[examples["model"] == model]
    caption = "Both have the same values. Only their binding into objects differs."
    if model in captioned:
        caption += (
            f" Under each are its cosines with the two captions in {model}, the higher in bold. "
            "This scene's margin is the median of all."
        )
    yield Chart("swap", "A scene and its swap", caption, example, _swap(example), "example")


def _swap(example: pd.DataFrame) -> Figure:
    rows = example.to_dict("records")
    pictured = all(isinstance(row.get("png"), str) and row["png"] for row in rows)
    figure = Figure((8.0, 2.1 if pictured else 1.0), layout="constrained")
    for axes, row, other in zip(figure.subplots(1, 2), rows, rows[::-1], strict=True):
        if pictured:
            axes.imshow(np.asarray(Image.open(io.BytesIO(base64.b64decode(row["png"])))))
        axes.set_title(textwrap.fill(row["objects"], 40))
        axes.set_axis_off()
        cosines = {row["objects"]: row["cosine_own"], other["objects"]: row["cosine_other"]}
        for line, (text, cosine) in enumerate(sorted(cosines.items())):
            if pd.notna(row["cosine_other"]):
                axes.annotate(
                    f"{cosine:.4f}  “{textwrap.shorten(text, 42, placeholder='…')}”",
                    (0.5, 0 if pictured else 1),
                    (0, -14 * (line + 1)),
                    xycoords="axes fraction",
                    textcoords="offset points",
                    ha="center",
                    weight="bold" if cosine == max(cosines.values()) else "normal",
                )
    return figure


_PANELS = {
    "seen": "seen pairs",
    "unseen": "unseen pairs",
    "harmonic_mean": "their harmonic mean",
    "worst_group": "worst group",
}


def repair_charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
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
