"""What the repair did for one model, in plain words. All of it is read off the tables."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import pandas as pd

from composcope.registry.analyses import READOUT_LABELS
from composcope.report.diagnosis import Diagnosis
from composcope.report.tables import joined, number

_MEASURES = {
    "target_harmonic_mean": "the harmonic mean of the target's seen and unseen accuracy",
    "target_unseen": "the target's accuracy on unseen pairs",
    "target_worst_group": "the target's worst-group accuracy",
    "harmonic_mean": "the harmonic mean of seen and unseen accuracy",
    "unseen": "accuracy on unseen pairs",
    "worst_group": "worst-group accuracy",
}
# Unseen pairs count as repaired from this share of the accuracy on seen ones.
_REPAIRED_SHARE = 0.5
_NAMED = 3

Rows = list[dict[Any, Any]]


def _rows(tables: Mapping[str, pd.DataFrame], model: str, name: str) -> Rows:
    table = tables.get(name, pd.DataFrame({"model": []}))
    return table[table["model"] == model].to_dict("records")


def _benchmark(rows: Callable[[str], Rows]) -> tuple[dict[Any, float], dict[Any, Any], str | None]:
    """Each method's figures, our gains over it, and the metric to judge by."""
    figures = {
        (row["method"], row["metric"]): row["value"]
        for row in rows("benchmark")
        if row["world"] == "open"
    }
    gains = {
        (row["over"], row["metric"]): row
        for row in rows("benchmark_gains")
        if pd.notna(row["value"])
    }
    return figures, gains, next((name for name in _MEASURES if ("logistic", name) in gains), None)


def _is_repaired(figures: dict[Any, float]) -> bool:
    seen, unseen = (figures["composcope", side] for side in ("seen", "unseen"))
    return not unseen < _REPAIRED_SHARE * (seen if pd.notna(seen) else 1)


def _better_rivals(figures: dict[Any, float], gains: dict[Any, Any], metric: str) -> list[str]:
    """Those that are significantly better than the repair, from the best down."""
    better = [
        method
        for (method, name), gain in gains.items()
        if name == metric and gain["high"] < 0 and method != "logistic"
    ]
    better.sort(key=lambda method: -figures[method, metric])
    return [f"{READOUT_LABELS[method]} ({figures[method, metric]:.2f})" for method in better]


def repair_answer(tables: Mapping[str, pd.DataFrame], best: Diagnosis) -> str:
    figures, gains, metric = _benchmark(partial(_rows, tables, best.model))
    if metric is None:
        return "The repair was not measured."
    gain = gains["logistic", metric]
    if gain["low"] > 0:
        answer = "Yes" if _is_repaired(figures) else "A little, but the pair is not repaired"
    elif gain["high"] < 0:
        answer = "No, it does harm"
    else:
        answer = (
            "It is not needed"
            if round(figures["logistic", metric], 2) == 1
            else "Not significantly"
        )
    better = _better_rivals(figures, gains, metric)
    ending = f", but is higher with {better[0]}." if better else "."
    return (
        f"{answer}: for {gain['concept']} with {gain['other']}, {_MEASURES[metric]} goes from "
        f"{figures['logistic', metric]:.2f} with a plain probe to "
        f"{figures['composcope', metric]:.2f}{ending}"
    )


def repair_findings(tables: Mapping[str, pd.DataFrame], best: Diagnosis) -> Iterator[str]:
    rows = partial(_rows, tables, best.model)
    yield from _untrained(rows("untrained_values"), rows("held_out_values"))
    figures, gains, metric = _benchmark(rows)
    if metric:
        yield from _before_and_after(best.model, figures, gains, metric)
        yield from _cell(best, rows("benchmark_cells"))
        yield from _rivals(figures, gains, metric)
    editing = {row["metric"]: row["value"] for row in rows("editing") if row["concept"] == ""}
    if editing:
        yield (
            f"When ConceptModel.edit changes one concept, the nearest held-out {best.items[:-1]} "
            f"has the intended labels {editing['edited']:.0%} of the time, against "
            f"{editing['unedited']:.0%} without the edit."
        )
    yield from _erasure(rows("erasure"))


def _untrained(values: Rows, held_out: Rows) -> Iterator[str]:
    for value in [row for row in values if row["tested"]][:_NAMED]:
        opening = (
            f"The split keeps every row of {value['concept']} = {value['label']} from training, "
            "so no readout can name that value"
        )
        found = [
            row
            for row in held_out
            if (row["other"], row["held_out"]) == (value["concept"], value["label"])
        ]
        if not found:
            yield f"{opening}."
            continue
        row = min(found, key=lambda row: row["accuracy"])
        yield (
            f"{opening}. In its {row['n']:,} test rows, {row['concept']} is read with an "
            "accuracy "
            f"of {row['accuracy']:.2f}, against {row['accuracy_seen']:.2f} when training has such "
            "rows."
        )


def _before_and_after(
    model: str, figures: dict[Any, float], gains: dict[Any, Any], metric: str
) -> Iterator[str]:
    gain = gains["logistic", metric]
    plain, ours = (figures[method, metric] for method in ("logistic", "composcope"))
    if gain["low"] > 0:
        verdict = f"gains {gain['value']:.2f} over"
    else:
        verdict = "is worse than" if gain["high"] < 0 else "gains nothing significant over"
    pair = f"{gain['concept']} with {gain['other']}"
    yield (
        f"For {pair} in {model}, the repaired readout {verdict} a plain logistic probe: "
        f"{_MEASURES[metric]} goes from {plain:.2f} to {ours:.2f}, and the change's interval is "
        f"{number(gain['low'])} to {number(gain['high'])}."
    )
    seen, unseen = (figures["composcope", side] for side in ("seen", "unseen"))
    if not _is_repaired(figures):
        against = f", against {seen:.2f} on seen ones" if pd.notna(seen) else ""
        yield f"So {pair} is not repaired: its accuracy on unseen pairs is {unseen:.2f}{against}."
    if (cost := gains.get(("logistic", "seen"))) and round(cost["value"], 2) < 0:
        yield (
            f"The repair lowers accuracy on seen pairs from {figures['logistic', 'seen']:.2f} to "
            f"{seen:.2f}{', which is not significant' * (not cost['high'] < 0)}."
        )


def _cell(best: Diagnosis, cells: Rows) -> Iterator[str]:
    """The cell that the verdict names, if the benchmark held it out."""
    if not (best.breaks and best.example):
        return
    named = {best.breaks.concept: best.example.label, best.breaks.other: best.example.other_label}
    found = {
        row["method"]: row
        for row in cells
        if named == {row["concept"]: row["concept_value"], row["other"]: row["other_value"]}
    }
    if found:
        before, after = found["logistic"], found["composcope"]
        cell = " with ".join(f"{name} = {value}" for name, value in named.items())
        ending = ", so that cell is not repaired" * (after["right"] < _REPAIRED_SHARE * after["n"])
        yield (
            f"With {cell} held out, both values are right in {before['right']:,} of "
            f"{before['n']:,} {best.items} before the repair (with the logistic probe), and in "
            f"{after['right']:,} after it{ending}."
        )


def _rivals(figures: dict[Any, float], gains: dict[Any, Any], metric: str) -> Iterator[str]:
    if better := _better_rivals(figures, gains, metric):
        ours = figures["composcope", metric]
        yield f"The repaired readout ({ours:.2f}) is worse than {joined(better)}."
    worst = {method: value for (method, name), value in figures.items() if name == "worst_group"}
    ours = worst.pop("composcope")
    rival = max(worst, key=worst.__getitem__)
    other = f"its best rival, {READOUT_LABELS[rival]} ({worst[rival]:.2f})"
    if round(ours, 2) == round(worst[rival], 2):
        yield f"On its worst pair of values, the repaired readout ties with {other}."
    elif ours > worst[rival]:
        yield f"On its worst pair of values, the repaired readout ({ours:.2f}) leads {other}."
    else:
        yield f"On its worst pair of values, the repaired readout ({ours:.2f}) trails {other}."


def _erasure(rows: Rows) -> Iterator[str]:
    left = [
        row
        for row in rows
        if row["method"] == "erase"
        and row["erased"] == row["concept"]
        and row["low"] > row["chance"]
    ]
    if left:
        row = max(left, key=lambda row: row["low"] - row["chance"])
        yield (
            f"Erasing {row['erased']} does not remove it: after ConceptModel.erase, a new probe "
            f"still reads it at {row['accuracy']:.2f}, where guessing gets {row['chance']:.2f}."
        )
