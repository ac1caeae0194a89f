"""From a run of config/survey.yaml to the shipped table, and to docs/survey.md's table and figures.

Argument: that run's results folder.
"""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from composcope.core.results import of_dataset
from composcope.io.results import read_results, write_csv
from composcope.report.figures.style import Look, house_style, model_legend, model_looks, panels
from composcope.report.tables import COLUMNS, PUBLISHED, conditions, headline_rows

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def by_model(rows: pd.DataFrame, order: list[str], looks: dict[str, Look]) -> Figure:
    figure, axes = panels(len(COLUMNS), size=(2.5, 2.3), sharey=True)
    for panel, (metric, label) in zip(axes, COLUMNS.items(), strict=True):
        for row in rows[rows["metric"] == metric].itertuples():
            place, look = order.index(row.model), looks[row.model]
            panel.hlines(place, row.low, row.high, color=look.colour)
            panel.plot(row.value, place, look.marker, color=look.colour)
        panel.set(title=label, xlim=(-0.03, 1.03), ylim=(len(order) - 0.5, -0.5))
        panel.set_yticks(range(len(order)), order)
    return figure


def by_depth(rows: pd.DataFrame, looks: dict[str, Look]) -> Figure:
    layered = rows[rows["series"].isin(rows["parent"])]
    metrics = layered.dropna(subset="layer")["metric"].unique()
    labels = {metric: label for metric, label in COLUMNS.items() if metric in metrics}
    figure, axes = panels(len(labels), size=(2.5, 2.1), sharey=True)
    for panel, (metric, label) in zip(axes, labels.items(), strict=True):
        for model, own in layered[layered["metric"] == metric].groupby("series"):
            own, look = own.sort_values("layer"), looks[model]
            panel.plot(range(4), own["value"], color=look.colour, marker=look.marker, ms=4)
            panel.fill_between(
                range(4), own["low"], own["high"], color=look.colour, alpha=0.12, lw=0
            )
        panel.set_xticks(range(4), ["early", "middle", "late", "output"])
        panel.set(title=label, ylim=(-0.03, 1.03))
    model_legend(figure, looks, list(layered["series"].unique()))
    return figure


def main(folder: Path) -> None:
    tables = of_dataset(read_results(folder / ".state" / "summary.json").tables, "cards")
    rows, looks = headline_rows(tables), model_looks(tables["models"])
    write_csv(PUBLISHED, rows.assign(conditions=conditions(tables)))

    whole = pd.read_csv(PUBLISHED).query("layer.isna()")
    ranked = whole.query("metric == 'pair_transfer'").sort_values("value", ascending=False)
    order = list(ranked["model"])
    with house_style():
        by_model(whole, order, looks).savefig(IMAGES / "survey.png", dpi=110)
        by_depth(rows.merge(tables["models"]), looks).savefig(IMAGES / "depth.png", dpi=110)

    print("| model |", " | ".join(COLUMNS.values()), "|\n" + "|---" * 7 + "|")
    for model in order:
        own = whole[whole["model"] == model].itertuples()
        cells = {row.metric: f"{row.value:.2f} ({row.low:.2f} to {row.high:.2f})" for row in own}
        print(f"| `{model}` |", " | ".join(cells.get(each, "") for each in COLUMNS), "|")
    print(tables["rank_correlations"].round(2).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
