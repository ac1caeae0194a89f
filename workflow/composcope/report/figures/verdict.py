"""The verdict, binding and the repair."""

import base64
import io
import textwrap
from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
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
_PAIRS_LISTED = 10
_MOST_VALUES = 10


def verdict_charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    """Yield the models' ranking, the cells of a weak pair, and every pair's scores."""
    metric_names = [metric.name for metric in _METRICS]
    data = tables["pairs"][tables["pairs"]["metric"].isin(metric_names)]
    if data.empty:
        return
    overall = main_rows(tables, "metrics").query("concept == ''")
    scores = wide(overall, "model", "metric").round(6)
    models = list(scores.sort_values(_RANKED_BY, ascending=False, kind="stable").index)
    ranked = overall.sort_values("model", key=lambda names: names.map(models.index), kind="stable")
    _, figure = bars(ranked, _RANKED_BY, looks, titled=False, width=2.2)
    yield Chart(
        "verdict",
        "Which model generalizes to new pairs of values?",
        "Pair transfer: 0 is chance, and 1 is always right. Parallelism: 1 is a perfect sum. Lines "
        "are 95% intervals, and controls are grey.",
        ranked[ranked["metric"].isin(metric_names)],
        figure,
        "ranking",
    )

    controls = set(tables["models"].loc[tables["models"]["control"].astype(bool), "model"])
    best_model = next((model for model in models if model not in controls), models[0])
    yield from _cells(tables, best_model)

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
    """Yield the cells of the pair that the verdict names. Of many values, those read worst."""
    weakest = tables["weakest_pairs"]
    weakest = weakest[(weakest["model"] == model) & weakest["chosen"].astype(bool)]
    if weakest.empty:
        return
    pair = weakest.iloc[0]
    concept = pair["concept"]
    other = pair["other"]
    data = tables["cells"].merge(pd.DataFrame([pair[["model", "concept", "other"]]]))
    shown = _worst_values(data, pair)
    labels = tables["counts"].groupby("concept")["label"]

    def table_of(column: str) -> pd.DataFrame:
        """In the values' own order, which the first rows do not show where cells are missing."""
        table = shown.pivot(index="concept_value", columns="other_value", values=column)
        rows = [label for label in labels.get_group(concept) if label in table.index]
        columns = [label for label in labels.get_group(other) if label in table.columns]
        return table.loc[rows, columns].astype(float)

    counts = table_of("n")
    to_collect = set(tables["to_collect"]["combination"])
    size = (1.0 + 0.62 * counts.shape[1], 0.9 + 0.36 * len(counts))
    figure, axes = panels(2, 2, size)
    titles = {"recall_seen": "with the cell in training", "recall_unseen": "with it held out"}
    for panel, (column, title) in zip(axes, titles.items(), strict=True):
        _draw_recalls(panel, table_of(column), counts)
        _mark_cells_to_collect(panel, counts, concept, other, to_collect)
        panel.set(title=title, xlabel=short(other), ylabel=short(concept))
    if pair["named"]:
        left = list(counts.columns).index(pair["other_label"])
        top = list(counts.index).index(pair["label"])
        frame = Rectangle((left, top), 1, 1, fill=False, ec="tab:red", lw=2, clip_on=False)
        axes[1].add_patch(frame)
    colour_bar(figure, axes)

    caption = (
        f"How many of each cell's {item_name(tables)} get the right {concept}, "
        "from the additive probe."
    )
    if counts.isna().any(axis=None):
        caption += " Hatched cells have no rows."
    if axes[0].lines:
        caption += " A plus marks one to collect."
    if pair["named"]:
        caption += " The frame marks the cell that falls most clearly."
    if len(shown) < len(data):
        caption += " Only the values that are read worst are drawn."
    title = f"In which pairs with {other} does {model} misread {concept}?"
    yield Chart("cells", title, caption, data, figure, "example")


def _worst_values(cells: pd.DataFrame, pair: pd.Series) -> pd.DataFrame:
    """Return the cells of each concept's worst values, among them those of the weakest cell."""
    cells = cells.sort_values("high", kind="stable")
    for column, label in (("concept_value", "label"), ("other_value", "other_label")):
        worst_first = pd.unique(np.array([pair[label], *cells[column]], dtype=object))
        cells = cells[cells[column].isin(worst_first[:_MOST_VALUES])]
    return cells


def _draw_recalls(axes: Axes, recalls: pd.DataFrame, counts: pd.DataFrame) -> None:
    """Draw each cell's right answers over its rows. An untested cell is grey."""
    right = (recalls * counts).round()
    texts = np.vectorize("{:.0f}/{:.0f}".format)(right, counts)
    heat_map(axes, recalls, text=texts)
    for row, column in np.argwhere(np.isnan(recalls.to_numpy())):
        hatch = "////" if np.isnan(counts.to_numpy()[row, column]) else None
        axes.add_patch(Rectangle((column, row), 1, 1, fc="0.9", ec="w", hatch=hatch))


def _mark_cells_to_collect(
    axes: Axes, counts: pd.DataFrame, concept: str, other: str, to_collect: set[str]
) -> None:
    for row, column in np.ndindex(counts.shape):
        first = f"{concept}={counts.index[row]}"
        second = f"{other}={counts.columns[column]}"
        if f"{first}, {second}" in to_collect or f"{second}, {first}" in to_collect:
            axes.plot(column + 0.87, row + 0.24, "P", color="tab:orange", mew=0, ms=7)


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
    """Yield the models' binding scores, and an example of a scene and its swap."""
    scores = wide(tables["metrics"], "model", "metric").round(6).dropna(subset="binding")
    if scores.empty:
        return
    scores = scores.sort_values(["binding", "binding_text"], ascending=False, kind="stable")
    models = list(scores.index)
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
    model = next((name for name in models if name in captioned), models[0])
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
            png = io.BytesIO(base64.b64decode(row["png"]))
            axes.imshow(np.asarray(Image.open(png)))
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
    """Yield the comparison of readouts, if there was one."""
    if len(tables.get("benchmark", ())):
        yield _benchmark(tables["benchmark"], looks)


def _benchmark(data: pd.DataFrame, looks: dict[str, Look]) -> Chart:
    shown = data[data["world"] == "open"].dropna(subset="value")
    metrics = [metric for metric in _PANELS if metric in set(shown["metric"])]
    methods = list(shown["method"].unique())
    models = list(shown["model"].unique())
    height = len(methods) * min(0.2 + 0.07 * len(models), 0.8)
    figure, axes = panels(len(metrics), 4, (2.1, 0.5 + height), sharey=True)
    for panel, metric in zip(axes, metrics, strict=True):
        for place, model in enumerate(models):
            rows = shown[(shown["metric"] == metric) & (shown["model"] == model)]
            look = looks[model]
            # The models stand side by side within each method's row.
            offset = 0.7 * ((place + 0.5) / len(models) - 0.5)
            heights = rows["method"].map(methods.index) + offset
            panel.hlines(heights, rows["low"], rows["high"], color=look.colour, linewidth=1.2)
            panel.plot(rows["value"], heights, look.marker, color=look.colour, markersize=5)
        panel.set(title=_PANELS[metric], xlim=(-0.04, 1.04), ylim=(len(methods) - 0.5, -0.5))
        panel.set_yticks(
            range(len(methods)), [textwrap.fill(READOUT_LABELS[method], 18) for method in methods]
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
