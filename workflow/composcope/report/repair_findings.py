"""What the repair did for one model, in plain words. All of it is read off the tables."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from composcope.registry.analyses import READOUT_LABELS
from composcope.report.diagnosis import Diagnosis, rows_of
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


@dataclass(frozen=True)
class Repair:
    """Each method's `figures`, and our `gains` over it, by (method, metric). They are those of the
    target alone, if the pair has only one. `metric` is the one to judge by."""

    figures: dict[Any, float]
    gains: dict[Any, Any]
    metric: str
    measure: str

    @classmethod
    def of(cls, tables: Mapping[str, pd.DataFrame], model: str) -> "Repair | None":
        gains = [row for row in rows_of(tables, "benchmark_gains", model) if pd.notna(row["value"])]
        figures = [row for row in rows_of(tables, "benchmark", model) if row["world"] == "open"]
        metric = next((name for name in _MEASURES if any(r["metric"] == name for r in gains)), None)
        if metric is None:
            return None

        def by(key: str, rows: Rows) -> dict[Any, Any]:
            # The target's figures come last, and so take the others' place.
            rows = sorted(rows, key=lambda row: row["metric"].startswith("target_"))
            return {(row[key], row["metric"].removeprefix("target_")): row for row in rows}

        values = {key: row["value"] for key, row in by("method", figures).items()}
        return cls(values, by("over", gains), metric.removeprefix("target_"), _MEASURES[metric])

    @property
    def gain(self) -> dict[str, Any]:
        return dict(self.gains["logistic", self.metric])

    @property
    def helps(self) -> bool:
        return bool(self.gain["low"] > 0)

    @property
    def is_repaired(self) -> bool:
        seen, unseen = (self.figures["composcope", side] for side in ("seen", "unseen"))
        return not unseen < _REPAIRED_SHARE * (seen if pd.notna(seen) else 1)

    def better_rivals(self) -> list[str]:
        """Those that are significantly better than the repair, from the best down."""
        better = {
            method: self.figures[method, name]
            for (method, name), gain in self.gains.items()
            if name == self.metric and gain["high"] < 0 and method != "logistic"
        }
        return [
            f"{READOUT_LABELS[m]} ({better[m]:.2f})"
            for m in sorted(better, key=lambda m: -better[m])
        ]


def repair_answer(tables: Mapping[str, pd.DataFrame], model: str) -> str:
    if not (repair := Repair.of(tables, model)):
        return "The repair was not measured."
    gain = repair.gain
    plain, ours = (repair.figures[method, repair.metric] for method in ("logistic", "composcope"))
    if repair.helps:
        verdict = f"gains {gain['value']:.2f}"
    elif gain["high"] < 0:
        verdict = "does harm"
    else:
        verdict = "is not needed" if round(plain, 2) == 1 else "gains nothing significant"
    ending = ", so that pair is not repaired" * (not repair.is_repaired)
    if better := repair.better_rivals():
        ending += f"; it is higher with {joined(better)}"
    return (
        f"For {gain['concept']} with {gain['other']}, the repaired readout {verdict}: "
        f"{repair.measure} goes from {plain:.2f} with a plain probe to {ours:.2f}{ending}."
    )


def repair_details(tables: Mapping[str, pd.DataFrame], best: Diagnosis) -> Iterator[str]:
    untrained, held_out, cells, edits, erasure = (
        rows_of(tables, name, best.model)
        for name in ("untrained_values", "held_out_values", "benchmark_cells", "editing", "erasure")
    )
    yield from _untrained(untrained, held_out)
    if repair := Repair.of(tables, best.model):
        yield from _costs(repair)
        yield from _cell(best, cells)
    if editing := {row["metric"]: row["value"] for row in edits if row["concept"] == ""}:
        yield (
            f"When ConceptModel.edit changes one concept, the nearest held-out {best.items[:-1]} "
            f"has the intended labels {editing['edited']:.0%} of the time, against "
            f"{editing['unedited']:.0%} without the edit."
        )
    yield from _erasure(erasure)


def _costs(repair: Repair) -> Iterator[str]:
    figures, gain = repair.figures, repair.gain
    yield f"The interval of the repair's gain is {number(gain['low'])} to {number(gain['high'])}."
    if (cost := repair.gains.get(("logistic", "seen"))) and round(cost["value"], 2) < 0:
        yield (
            f"The repair lowers accuracy on seen pairs from {figures['logistic', 'seen']:.2f} to "
            f"{figures['composcope', 'seen']:.2f}"
            f"{', which is not significant' * (not cost['high'] < 0)}."
        )
    worst = {method: value for (method, name), value in figures.items() if name == "worst_group"}
    ours = worst.pop("composcope")
    rival = max(worst, key=worst.__getitem__)
    yield (
        f"On its worst pair of values, the repaired readout has {ours:.2f}, and its best rival, "
        f"{READOUT_LABELS[rival]}, {worst[rival]:.2f}."
    )


def _untrained(values: Rows, held_out: Rows) -> Iterator[str]:
    for value in [row for row in values if row["tested"]][:_NAMED]:
        opening = (
            f"The split keeps every row of {value['concept']} = {value['label']} from training, "
            "so no readout can name that value"
        )
        found = [
            row
            for row in held_out
            if (row["other"], row["held_out"]) == (value["concept"], value["label"]) and row["n"]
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
