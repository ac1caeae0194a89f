"""The verdict: pair transfer and parallelism, overall and for each two concepts."""

from collections.abc import Iterator
from itertools import product

from composcope.declarations.analyses import BY_NAME
from composcope.figures.scores import bars
from composcope.figures.style import Chart, Look, Tables, colour_bar, heat_map, panels, short, wide
from composcope.results import main_rows

_METRICS = BY_NAME["pairs"].metrics
_MOST_MODELS = 12


def charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    if tables["pairs"].empty:
        return
    overall = main_rows(tables, "metrics").query("concept == ''")
    yield Chart(
        "verdict",
        "Which model generalizes to new pairs of values?",
        "Pair transfer is how well concepts are read in pairs of values that the probe never "
        "saw: 0 is chance and 1 is always right. Parallelism is the share of a concept's effect "
        "that does not depend on the others. Lines are 95% intervals, and controls are grey.",
        *bars(overall, [metric.name for metric in _METRICS], looks, titled=False),
    )

    data = tables["pairs"][tables["pairs"]["metric"] != "cosine"]
    transfer = overall[overall["metric"] == "pair_transfer"].sort_values("value", ascending=False)
    models, concepts = transfer["model"][:_MOST_MODELS], tables["counts"]["concept"].unique()
    side = min(1.1 + 0.33 * len(concepts), 6.5)
    figure, axes = panels(len(models) * len(_METRICS), len(_METRICS), (side + 0.1, side))
    for panel, (model, metric) in zip(axes, product(models, _METRICS), strict=True):
        rows = data[(data["model"] == model) & (data["metric"] == metric.name)]
        heat_map(panel, wide(rows, "concept", "other").reindex(index=concepts, columns=concepts))
        panel.set_title(f"{short(model)}\n{metric.label}")
    colour_bar(figure, axes)
    cut = f" Only the best {_MOST_MODELS} models are drawn." if len(transfer) > len(models) else ""
    yield Chart(
        "pairs",
        "Which pairs of concepts break?",
        "Each row is a concept, and each column the concept that it is paired with. A light cell "
        "is a pair that breaks; below 0, the concept is read wrongly more often than by "
        "guessing. Where only the logistic probe's cell is light, the probe is at fault, not the "
        f"encoder.{cut}",
        data,
        figure,
    )
