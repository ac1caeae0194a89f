"""Ordered concepts' factors, with the line or conic that predicts them."""

from collections.abc import Iterator

import numpy as np

from composcope.figures.labels import short
from composcope.figures.style import Chart, Look, Tables, panels

_MOST_PANELS = 24


def charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    if not len(tables.get("shapes", ())):
        return
    shapes, points = tables["shapes"], tables["shape_points"].groupby(["model", "concept"])
    shown = shapes.head(_MOST_PANELS).to_dict("records")
    figure, axes = panels(len(shown), min(4, max(2, shapes["concept"].nunique())), (3.1, 3.0))
    for panel, row in zip(axes, shown, strict=True):
        own = points.get_group((row["model"], row["concept"]))
        factors, curve = own[own["kind"] == "factor"], own[own["kind"] == "curve"]
        panel.plot(factors["pc1"], factors["pc2"], color="0.75", linewidth=0.7)
        panel.plot(curve["pc1"], curve["pc2"], "k")
        dots = panel.scatter(
            factors["pc1"], factors["pc2"], 22, range(len(factors)), cmap="viridis", zorder=3
        )
        ticks = np.linspace(0, len(factors) - 1, 3).round().astype(int)
        figure.colorbar(dots, shrink=0.7).set_ticks(
            ticks.tolist(), labels=[*map(short, factors["label"].iloc[ticks])]
        )
        panel.set(
            title=f"{short(row['concept'])} in {short(row['model'])}: {row['shape']}",
            xlabel=f"distance {row['distance']:.2f}, shuffled {row['shuffled']:.2f}\n"
            f"this plane holds {row['share']:.0%} of the variance",
        )
        panel.set_aspect("equal", adjustable="datalim")
    cut = f" Only the first {_MOST_PANELS} are drawn." if len(shapes) > len(shown) else ""
    yield Chart(
        "shapes",
        "What shape does each ordered concept have?",
        "Each point is one value's factor, in the concept's two leading components. The black "
        "curve is the line or conic that predicts held-out values, if one does. The distance is "
        f"that of held-out values, as a share of their spread. The CSV has the equations.{cut}",
        shapes,
        figure,
        "additive",
    )
