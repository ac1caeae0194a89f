"""Binding: each model's scores, and a scene beside its swap."""

import base64
import io
import textwrap
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from composcope.figures.scores import bars
from composcope.figures.style import Chart, Look, Tables, wide

_SCORES = ["binding", "binding_unseen", "binding_text", "binding_text_mapped"]


def charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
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
