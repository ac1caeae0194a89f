"""Which of a model's layers holds the concepts best."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from composcope.declarations.analyses import METRICS
from composcope.report.tables import joined


def layer_findings(tables: Mapping[str, pd.DataFrame], ranking: list[str]) -> Iterator[str]:
    for model in ranking:
        if not (rows := _layers_of(tables, model)):
            continue
        best = next(row for row in rows if row["best"])
        others = [row for row in rows if not row["best"]]
        tied = [f"{_name(row)} ({row['value']:.2f})" for row in others if not row["behind"]]
        rest = "It is clearly ahead of all the others."
        if tied:
            rest = f"It does not differ clearly from {joined(tied, len(tied))}."
        yield (
            f"In {model}, {_name(best)} has the highest {METRICS[best['metric']].label}, "
            f"{best['value']:.2f}. {rest}"
        )


def better_layer(tables: Mapping[str, pd.DataFrame], model: str) -> str:
    """A sentence to end an answer with, if some layer is clearly ahead of the model's output."""
    rows = _layers_of(tables, model)
    if not any(pd.isna(row["layer"]) and row["behind"] for row in rows):
        return ""
    best = next(row for row in rows if row["best"])
    return f" Its {_name(best)} does better, with {best['value']:.2f}."


def _layers_of(tables: Mapping[str, pd.DataFrame], model: str) -> list[dict[Any, Any]]:
    table = tables.get("layers", pd.DataFrame({"model": []}))
    return table[table["model"] == model].to_dict("records")


def _name(row: Mapping[str, Any]) -> str:
    return "the final output" if pd.isna(row["layer"]) else f"layer {row['layer']:g}"
