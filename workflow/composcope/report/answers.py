"""The report's first screen: three questions, each answered in one sentence."""

from collections.abc import Mapping

import pandas as pd

from composcope.declarations.analyses import METRICS
from composcope.report.diagnosis import CARRIES_OVER, Diagnosis, Scores
from composcope.report.repair_findings import repair_answer


def answers(tables: Mapping[str, pd.DataFrame], scores: Scores, best: Diagnosis) -> dict[str, str]:
    return {
        "Does it compose?": _composes(scores, best),
        "Where does it break?": _breaks(best),
        "Does the repair help?": repair_answer(tables, best),
    }


def _composes(scores: Scores, best: Diagnosis) -> str:
    model, metric = best.model, scores.ranked_by
    if metric != "pair_transfer":
        return (
            "These labels cannot tell, as they leave no pair of values to hold out; the "
            f"{METRICS[metric].label} of {model} is {scores.shown(model, metric)}."
        )
    value, seen = round(scores.value(model, metric), 2), scores.value(model, "pair_transfer_seen")
    if value >= CARRIES_OVER:
        answer = "Mostly" if best.failing else "Yes"
    elif best.failing:
        answer = "Partly" if value >= 0.5 else "No"
    else:
        answer = "Unclear, as new pairs are not clearly harder than seen ones"
    has_rivals = any(name != model and not scores.is_control(name) for name in scores.ranking())
    subject = f"{model}, the best model," if has_rivals else model
    against = "" if pd.isna(seen) else f" and {seen:.2f} on those that it did"
    return (
        f"{answer}: {subject} scores {scores.shown(model, metric)} on pairs of values that "
        f"training never showed{against}, where 0 is chance and 1 is always right"
        f"{control_as_good(scores, model)}."
    )


def control_as_good(scores: Scores, model: str) -> str:
    """A clause to end an answer with, if some control is not clearly behind."""
    metric = scores.ranked_by
    for name in filter(scores.is_control, scores.ranking()):
        if not (scores.is_control(model) or scores.is_ahead(model, name, metric)):
            return (
                f"; it does not clearly beat the control {name} ({scores.value(name, metric):.2f})"
            )
    return ""


def _breaks(best: Diagnosis) -> str:
    if (pair := best.breaks) is None:
        return "No pair of values could be held out."
    if best.failing:
        first = best.failing[0]
        how = best.example_in_words or (
            f"{first.concept} scores {first.additive:.2f} in new pairs, against "
            f"{first.seen:.2f} in seen ones"
        )
        # The repair is measured on the lowest entry, so the reader must have met it.
        lower = (
            f"; {pair.concept} with {pair.other} scores lower, but not clearly because its pairs "
            "are new"
        )
        return f"On {first.concept} with {first.other}: {how}{lower * (first is not pair)}."
    return (
        f"No break was found: the lowest score is {pair.additive:.2f}, for {pair.concept} with "
        f"{pair.other}, and no concept is clearly worse in new pairs than in seen ones."
    )
