"""The four answers when the user has named a concept whose values will be new."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from composcope.analyses.outcomes import CARRIES_OVER, NOTABLE_GAP
from composcope.report.advice import Advice, check_the_order, model_to_take, readout_command
from composcope.report.scores import Scores
from composcope.report.wording import Row, Tables, percent, rows_of

_METHODS = {
    "shift": "estimating how the whole {batch} is shifted",
    "classes": "estimating where each {concept} lies in it",
}


@dataclass(frozen=True)
class WeakestTarget:
    """One model's target with the lowest `new_batch`: its `methods` by name, and its `margins`."""

    concept: str
    batch: str
    items: str
    methods: dict[str, Row]
    margins: list[Row]

    @classmethod
    def of(cls, tables: Tables, scores: Scores, model: str) -> "WeakestTarget":
        scored = [
            name for name in scores.targets if pd.notna(scores.value(model, "new_batch", name))
        ]
        concept = min(scored, key=lambda name: scores.value(model, "new_batch", name))
        methods = [row for row in rows_of(tables, "new_batch", model) if row["concept"] == concept]
        margins = rows_of(tables, "new_batch_margins", model)
        margins = [row for row in margins if row["concept"] == concept and pd.notna(row["value"])]
        by_name = {row["method"]: row for row in methods}
        return cls(concept, margins[0]["name"], scores.items, by_name, margins)

    @property
    def taken(self) -> str:
        return next(name for name, row in self.methods.items() if row["taken"])

    def share(self, method: str) -> float:
        return round(float(self.methods[method]["value"]), 2)

    def lowest(self, over: str) -> Row:
        return min(
            (row for row in self.margins if row["over"] == over), key=lambda row: row["value"]
        )


def carries_over(target: WeakestTarget, scores: Scores) -> str:
    sentences = [
        f"In a {target.batch} that training never showed, {percent(target.share('chosen'))} of the "
        f"{target.items} get the right {target.concept}, with every {target.concept} weighing the "
        "same."
    ]
    in_training = target.lowest("all")["in_training"]
    if pd.notna(in_training):
        sentences.append(
            f"With that {target.batch} in training, a probe gets {percent(in_training)}."
        )
    sentences.append(
        f"In a new one, plain logistic regression gets {percent(target.share('logistic'))}."
    )
    if len(scores.targets) > 1:
        sentences.append("No other target does worse.")
    return " ".join(sentences)


def where_it_is_worst(target: WeakestTarget) -> Iterator[str]:
    if round(target.lowest("batch")["value"], 2) == 1:
        yield f"Nowhere: every {target.concept} is read rightly in every new {target.batch}."
        return
    for over, concept in (("batch", target.batch), ("class", target.concept)):
        row = target.lowest(over)
        sentence = f"The lowest {concept} is {row['name']}, with {percent(row['value'])} right."
        if pd.isna(row["in_training"]):
            yield sentence
            continue
        is_new_to_blame = round(row["in_training"], 2) - round(row["value"], 2) >= NOTABLE_GAP
        level = "It does better" if is_new_to_blame else "It is as low"
        in_training = percent(row["in_training"])
        yield f"{sentence} {level} with the {target.batch} in training: {in_training}."


def does_adapting_help(target: WeakestTarget) -> str:
    plain = percent(target.share("rows"))
    if target.taken == "rows":
        return f"Not clearly, so a fitted model reads each row by itself. That gets {plain} right."
    how = _METHODS[target.taken].format(batch=target.batch, concept=target.concept)
    adapted = percent(target.share("chosen"))
    return (
        f"Yes, by {how}, which needs no labels. That takes the share of right {target.items} from "
        f"{plain} to {adapted}."
    )


def next_step(tables: Tables, scores: Scores, model: str) -> Advice:
    """Advise on the best model, or on its best layer by that layer's own figures."""
    advised, steps = model_to_take(tables, scores, model)
    target = WeakestTarget.of(tables, scores, advised)
    command = ""
    if target.methods["chosen"]["low"] > scores.chance(advised, "new_batch", target.concept):
        command = readout_command(tables, advised, target.batch)
        if target.taken == "rows":
            steps.append("Use the fitted model.")
        else:
            steps.append(f"Use the fitted model, and give it each new {target.batch} whole.")
    elif len(scores.targets) == 1:
        steps[:0] = check_the_order(tables, advised)
    if target.share("chosen") < CARRIES_OVER:
        first = rows_of(tables, "to_collect")[0]
        steps.append(
            f"In the next {target.batch}, put the values of tables/to_collect.csv together, "
            f"starting with {first['combination']}, which is in the fewest."
        )
    return Advice(" ".join(steps) or "These data show nothing to mend.", command)
