"""The report's first screen: three questions, each answered in one sentence."""

from collections.abc import Mapping

import pandas as pd

from composcope.declarations.analyses import METRICS
from composcope.report.diagnosis import CARRIES_OVER, Diagnosis, Scores
from composcope.report.layer_findings import better_layer
from composcope.report.repair_findings import repair_answer


def answers(tables: Mapping[str, pd.DataFrame], scores: Scores, best: Diagnosis) -> dict[str, str]:
    return {
        "Does it compose?": _composes(scores, best) + better_layer(tables, best.model),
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
        answer = "Mostly" if best.fails_to_compose else "Yes"
    elif best.fails_to_compose:
        answer = "Partly" if value >= 0.5 else "No"
    else:
        answer = "Unclear, as the loss on new pairs is no more than noise explains"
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
        if best.not_encoded:
            return "No pair can be named, as each has a concept that is not encoded."
        return "No pair of values could be held out."
    if pair.fails_to_compose:
        how = best.example_in_words or (
            f"{pair.concept} scores {pair.additive:.2f} in new pairs, against "
            f"{pair.seen:.2f} in seen ones"
        )
        return f"On {pair.concept} with {pair.other}: {how}."
    return (
        f"No break was found: the lowest score is {pair.additive:.2f}, for {pair.concept} with "
        f"{pair.other}, and no concept loses clearly more in new pairs than an exact sum would."
    )
