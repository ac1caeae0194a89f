"""A new batch: which class is misread in which batch, and which model does best."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.patches import Rectangle

from composcope.core.results import main_rows
from composcope.report.batch_findings import WeakestTarget
from composcope.report.figures.scores import bars
from composcope.report.figures.style import Chart, Look, Tables, colour_bar, heat_map, panels, short
from composcope.report.scores import Scores

# More names than this cannot be read on the first screen.
_MOST_CLASSES = 20
_MOST_BATCHES = 40


def batch_charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    """Yield the best model's classes in each new batch, and the models' ranking."""
    scores = Scores(tables)
    if scores.ranked_by != "new_batch":
        return
    ranking = scores.ranking()
    best = min(ranking, key=scores.is_control)
    yield _classes_by_batch(tables, best, WeakestTarget.of(tables, scores, best))

    overall = main_rows(tables, "metrics").query("concept == ''")
    ranked = pd.concat([overall[overall["model"] == model] for model in ranking])
    yield Chart(
        "new-batch-ranking",
        "Which model does best in a new batch?",
        "Lines are 95% intervals over batches, black ticks are chance, and controls are grey.",
        *bars(ranked, ["new_batch"], looks, titled=False, width=4.4),
        "ranking",
    )


def _classes_by_batch(tables: Tables, model: str, target: WeakestTarget) -> Chart:
    cells = tables["new_batch_cells"]
    cells = cells[(cells["model"] == model) & (cells["concept"] == target.concept)]
    classes = _lowest(tables, target, "class", target.concept, _MOST_CLASSES)
    batches = _lowest(tables, target, "batch", target.batch, _MOST_BATCHES)
    recalls = cells.pivot(index="concept_value", columns="batch", values="recall")
    shown = recalls.loc[classes, batches].astype(float)

    size = (min(1.6 + 0.5 * len(batches), 6.5), 1.0 + min(0.28 * len(classes), 2.8))
    figure, (axes,) = panels(1, 1, size)
    heat_map(axes, shown)
    for row, column in np.argwhere(np.isnan(shown.to_numpy())):
        axes.add_patch(Rectangle((column, row), 1, 1, fc="0.9", ec="w", hatch="////"))
    axes.set(xlabel=f"new {short(target.batch)}", ylabel=short(target.concept))
    colour_bar(figure, [axes])

    caption = f"The share of {target.items} that are right, when training lacks their whole column."
    if shown.isna().any(axis=None):
        caption += " Hatched cells have no rows that can be scored."
    if shown.count().sum() < recalls.count().sum():
        caption += " Only the values that are read worst are drawn."
    title = f"Which {target.concept} does {model} misread in which new {target.batch}?"
    return Chart("new-batch", title, caption, cells, figure, "example")


def _lowest(tables: Tables, target: WeakestTarget, over: str, concept: str, most: int) -> list[str]:
    """Return the classes or the batches with the lowest figures, in their own order."""
    margins = [row for row in target.margins if row["over"] == over]
    lowest = {row["name"] for row in sorted(margins, key=lambda row: row["value"])[:most]}
    labels = tables["counts"].loc[tables["counts"]["concept"] == concept, "label"]
    return [label for label in labels if label in lowest]
