"""What the findings say of several models, of controls, and of one model's layers."""

from collections.abc import Iterator, Sequence

import pandas as pd

from composcope.registry.analyses import METRICS
from composcope.report.scores import Scores
from composcope.report.tables import joined
from composcope.report.wording import Row, Tables, rows_of


def layer_findings(tables: Tables, models: Sequence[str]) -> Iterator[str]:
    for model in models:
        layers = rows_of(tables, "layers", model)
        if not layers:
            continue
        best = next(row for row in layers if row["best"])
        tied = [
            f"{_layer_name(row)} ({row['value']:.2f})"
            for row in layers
            if not row["best"] and not row["behind"]
        ]
        rest = "is clearly ahead of all the others"
        if tied:
            rest = f"does not differ clearly from {joined(tied, len(tied))}"
        yield (
            f"In {model}, {_layer_name(best)} has the highest {METRICS[best['metric']].label}, "
            f"{best['value']:.2f}, and {rest}."
        )


def _layer_name(row: Row) -> str:
    return "the final output" if pd.isna(row["layer"]) else f"layer {row['layer']:g}"


def ranking(scores: Scores) -> Iterator[str]:
    names = scores.ranking()
    metric = scores.ranked_by
    if len(names) == 1:
        return
    first, *rest = (f"{name} ({scores.value(name, metric):.2f})" for name in names)
    sentence = f"By {METRICS[metric].label}, {first} ranks first, then {joined(rest)}."
    if scores.is_ahead(names[0], names[1], metric):
        yield sentence
        return
    tie_break = ""
    orders = () if metric == "new_batch" else ((names[0], names[1]), (names[1], names[0]))
    for one, other in orders:
        if scores.is_ahead(one, other, "parallelism") and not lost_in_noise(scores, other):
            tie_break = f", but {one} has the higher parallelism"
    yield f"{sentence} The first two do not differ clearly{tie_break}."


def lost_in_noise(scores: Scores, model: str) -> list[str]:
    """Return the targets whose parallelism is 0, as no effect stands out from the noise."""
    return [name for name in scores.targets if scores.value(model, "parallelism", name) == 0]


def controls(scores: Scores) -> Iterator[str]:
    names = [name for name in scores.ranking() if scores.is_control(name)]
    others = [name for name in scores.ranking() if name not in names]
    if not names:
        yield (
            "No control was measured. A model that has learnt nothing can score well, so compare "
            "with one before you conclude."
        )
        return
    if not others:
        yield "Only controls were measured."
    which = {1: "the control", 2: "both controls"}.get(len(names), "all controls")
    ahead = [
        model
        for model in others
        if all(scores.is_ahead(model, control, scores.ranked_by) for control in names)
    ]
    behind = [model for model in others if model not in ahead]
    if ahead:
        verb = "beats" if len(ahead) == 1 else "beat"
        yield f"{joined(ahead)} {verb} {which} ({joined(names)})."
    if behind:
        verb = "does" if len(behind) == 1 else "do"
        yield f"{joined(behind)} {verb} not clearly beat {which} ({joined(names)})."


def disagreements(scores: Scores) -> Iterator[str]:
    first, *others = scores.ranking()
    for metric in ("parallelism", "r2_whitened", "accuracy"):
        ahead = [model for model in others if scores.is_ahead(model, first, metric)]
        if ahead:
            yield (
                f"The measures disagree: by {METRICS[metric].label}, {joined(ahead)} would rank "
                f"above {first}. {METRICS[scores.ranked_by].label.capitalize()} decides the "
                "ranking."
            )
