"""What the repair did for one model, in plain words. All of it is read off the tables."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from composcope.registry.analyses import READOUT_LABELS
from composcope.report.diagnosis import Diagnosis
from composcope.report.tables import joined, judged_rows, number
from composcope.report.wording import Row, Tables, percent, rows_of

# The first of these that could be measured judges the repair.
_JUDGED_BY = ("harmonic_mean", "unseen", "worst_group")
# Unseen pairs count as repaired from this share of the accuracy on seen ones.
_REPAIRED_SHARE = 0.5
_MOST_NAMED = 3


@dataclass(frozen=True)
class Repair:
    """Each method's `figures`, and our `gains` over it, by (method, metric).

    If the pair has only one target, they count that one alone, and `read` is its name.
    """

    figures: dict[tuple[str, str], float]
    gains: dict[tuple[str, str], Row]
    judged_by: str
    read: str | None

    @classmethod
    def of(cls, tables: Tables, model: str) -> "Repair | None":
        if not rows_of(tables, "benchmark_gains", model):
            return None
        benchmark = tables["benchmark"][tables["benchmark"]["world"] == "open"]
        figures = judged_rows(benchmark[benchmark["model"] == model]).to_dict("records")
        compared = tables["benchmark_gains"][tables["benchmark_gains"]["model"] == model]
        gains = judged_rows(compared).dropna(subset="value").to_dict("records")
        measured = {row["metric"] for row in gains}
        judged_by = next((metric for metric in _JUDGED_BY if metric in measured), None)
        if judged_by is None:
            return None
        read = None
        if figures[0]["one_target"]:
            targets = {row["concept"] for row in rows_of(tables, "outcomes", model)}
            (read,) = targets & {figures[0]["concept"], figures[0]["other"]}
        return cls(
            {(row["method"], row["metric"]): row["value"] for row in figures},
            {(row["over"], row["metric"]): row for row in gains},
            judged_by,
            read,
        )

    @property
    def gain(self) -> Row:
        """Over the plain probe."""
        return self.gains["logistic", self.judged_by]

    @property
    def helps(self) -> bool:
        return bool(self.gain["low"] > 0)

    @property
    def is_repaired(self) -> bool:
        seen = self.figures["composcope", "seen"]
        unseen = self.figures["composcope", "unseen"]
        return not unseen < _REPAIRED_SHARE * (seen if pd.notna(seen) else 1)

    @property
    def is_worth_using(self) -> bool:
        return self.helps and self.is_repaired

    @property
    def has_a_cost(self) -> bool:
        """Whether it is less often right than the plain probe, on rows like the training rows."""
        plain = self.figures["logistic", "mean_weighted"]
        return bool(round(self.figures["composcope", "mean_weighted"], 2) < round(plain, 2))

    def change(self, metric: str) -> str:
        plain = percent(self.figures["logistic", metric])
        return f"from {plain} to {percent(self.figures['composcope', metric])}"

    def better_rivals(self) -> list[str]:
        """Return the methods that are significantly better than the repair, from the best down."""
        better = [
            method
            for (method, metric), gain in self.gains.items()
            if metric == self.judged_by and gain["high"] < 0 and method != "logistic"
        ]
        better.sort(key=lambda method: -self.figures[method, self.judged_by])
        return [READOUT_LABELS[method] for method in better]


def repair_answer(tables: Tables, model: Diagnosis) -> str:
    repair = Repair.of(tables, model.model)
    if repair is None:
        return "The repair was not measured."
    pair = f"{repair.gain['concept']} with {repair.gain['other']}"
    if round(repair.figures["logistic", repair.judged_by], 2) == 1 and not repair.gain["high"] < 0:
        return f"It is not needed for {pair}: a plain probe is right there already."

    if repair.helps:
        verdict = "Yes" if repair.is_repaired else "Not enough"
    else:
        verdict = "No, it does harm" if repair.gain["high"] < 0 else "Not clearly"
    right = "both values right" if repair.read is None else f"the right {repair.read}"
    if repair.judged_by == "worst_group":
        where, metric = f"the worst pair of {pair}", "worst_group"
    else:
        where, metric = f"new pairs of {pair}", "unseen"
    sentences = [
        f"{verdict}. In {where}, it takes the share of {model.items} with {right} "
        f"{repair.change(metric)}."
    ]
    if repair.has_a_cost:
        sentences.append(
            f"On {model.items} like yours, it lowers that share {repair.change('mean_weighted')}."
        )
    if repair.better_rivals():
        sentences.append(f"The table has better results for {joined(repair.better_rivals())}.")
    return " ".join(sentences)


def repair_details(tables: Tables, model: Diagnosis) -> Iterator[str]:
    yield from _untrained(tables, model.model)
    repair = Repair.of(tables, model.model)
    if repair is not None:
        yield from _beside_rivals(repair)
        yield from _named_cell(tables, model)
    edits = rows_of(tables, "editing", model.model)
    editing = {row["metric"]: row["value"] for row in edits if row["concept"] == ""}
    if editing:
        yield (
            f"When ConceptModel.edit changes one concept, the nearest held-out {model.items[:-1]} "
            f"has the intended labels {editing['edited']:.0%} of the time, against "
            f"{editing['unedited']:.0%} without the edit."
        )
    yield from _erasure(rows_of(tables, "erasure", model.model))


def _beside_rivals(repair: Repair) -> Iterator[str]:
    gain = repair.gain
    measure = repair.judged_by.replace("_", " ").replace("unseen", "accuracy in new pairs")
    yield (
        f"The repair is judged by its gain over a plain probe in the {measure}: "
        f"{number(gain['value'])} ({number(gain['low'])} to {number(gain['high'])})."
    )
    worst = {key[0]: value for key, value in repair.figures.items() if key[1] == "worst_group"}
    ours = worst.pop("composcope")
    rival = max(worst, key=lambda method: worst[method])
    yield (
        f"On its worst pair of values, the repaired readout has {ours:.2f}, and its best rival, "
        f"{READOUT_LABELS[rival]}, {worst[rival]:.2f}."
    )


def _untrained(tables: Tables, model: str) -> Iterator[str]:
    """Say how the other concepts are read in a value that the user's split holds out whole."""
    untrained = [row for row in rows_of(tables, "untrained_values", model) if row["tested"]]
    for value in untrained[:_MOST_NAMED]:
        opening = (
            f"The split keeps every row of {value['concept']} = {value['label']} from training, "
            "so no readout can name that value."
        )
        scored = [
            row
            for row in rows_of(tables, "held_out_values", model)
            if (row["other"], row["held_out"]) == (value["concept"], value["label"]) and row["n"]
        ]
        if not scored:
            yield opening
            continue
        row = min(scored, key=lambda row: row["accuracy"])
        yield (
            f"{opening} In its {row['n']:,} test rows, {row['concept']} is read with an accuracy "
            f"of {row['accuracy']:.2f}, against {row['accuracy_seen']:.2f} when training has such "
            "rows."
        )


def _named_cell(tables: Tables, model: Diagnosis) -> Iterator[str]:
    """Give the counts in the cell that the verdict names, if the benchmark held it out."""
    target = model.named
    if target is None or target.worst_cell is None:
        return
    named = {target.concept: target.worst_cell.label, target.other: target.worst_cell.other_label}
    by_method = {
        row["method"]: row
        for row in rows_of(tables, "benchmark_cells", model.model)
        if named == {row["concept"]: row["concept_value"], row["other"]: row["other_value"]}
    }
    if not by_method:
        return
    before = by_method["logistic"]
    after = by_method["composcope"]
    cell = " with ".join(f"{name} = {value}" for name, value in named.items())
    sentence = (
        f"With {cell} held out, both values are right in {before['right']:,} of {before['n']:,} "
        f"{model.items} before the repair (with the logistic probe), and in {after['right']:,} "
        "after it"
    )
    if after["right"] < _REPAIRED_SHARE * after["n"]:
        sentence += ", so that cell is not repaired"
    yield f"{sentence}."


def _erasure(rows: list[Row]) -> Iterator[str]:
    erased = [row for row in rows if row["method"] == "erase" and row["erased"] == row["concept"]]
    still_read = [row for row in erased if row["low"] > row["chance"]]
    if still_read:
        row = max(still_read, key=lambda row: row["low"] - row["chance"])
        yield (
            f"Erasing {row['erased']} does not remove it: after ConceptModel.erase, a new probe "
            f"still reads it at {row['accuracy']:.2f}, where guessing gets {row['chance']:.2f}."
        )
