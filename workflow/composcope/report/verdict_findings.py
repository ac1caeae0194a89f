"""The first two answers: whether the model composes, and where it breaks.

`analyses.outcomes` has decided each target's outcome already. This file only words it.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from composcope.analyses.outcomes import NOTABLE_GAP, Outcome
from composcope.registry.analyses import METRICS
from composcope.report.diagnosis import Diagnosis, Target
from composcope.report.scores import Scores
from composcope.report.tables import joined
from composcope.report.wording import Tables, count_of, percent, points, rows_of

# A score on seen pairs whose interval reaches this high is unknown, rather than low.
_MAY_BE_READABLE = 0.5
_IN_BRIEF = {
    Outcome.UNREADABLE: "cannot be read",
    Outcome.BREAKS: "breaks in new pairs",
    Outcome.LOSES: "does worse in new pairs",
    Outcome.HARD: "is hard to read in any pair",
    Outcome.UNTESTED: "has a low score too",
    Outcome.UNKNOWN: "could not be tested",
    Outcome.CARRIES_OVER: "carries over",
}


def composes(tables: Tables, scores: Scores, model: Diagnosis) -> str:
    """Word the worst target's outcome, and say how many of the others are fine."""
    worst, *others = model.targets
    answer = _outcome_in_words(worst, model.items, too_few_rows(tables, scores, model, worst))
    fine = [target.concept for target in others if target.outcome == Outcome.CARRIES_OVER]
    if not others or worst.outcome == Outcome.CARRIES_OVER:
        return answer
    if len(others) == 1:
        return f"{answer} The other target, {others[0].concept}, {_IN_BRIEF[others[0].outcome]}."
    count = f"{len(fine)} {'carries' if len(fine) == 1 else 'carry'}" if fine else "none carries"
    return f"{answer} Of the other {len(others)} targets, {count} over."


def _outcome_in_words(target: Target, items: str, has_too_few_rows: bool) -> str:
    concept = target.concept
    in_new_pairs = (
        f"In pairs with {target.other} that training never showed, {percent(target.share_new)} of "
        f"the {items} get the right {concept}"
    )
    seen = percent(target.share_seen)
    match target.outcome:
        case Outcome.UNREADABLE:
            opening = f"No: {concept} cannot be read."
            if has_too_few_rows:
                opening = f"These {items} are too few to tell whether {concept} can be read."
            if np.isnan(target.share_seen):
                return (
                    f"{opening} It is not clearly above chance even in pairs that training showed."
                )
            return (
                f"{opening} Even in pairs that training showed, the {seen} that are right are not "
                f"clearly more than the {percent(target.share_chance)} of guessing."
            )
        case Outcome.BREAKS:
            return f"Not for {concept}. {in_new_pairs}. In pairs that it showed, {seen} do."
        case Outcome.LOSES:
            return (
                f"Not fully, perhaps for want of {items}. {in_new_pairs}. In pairs that it showed, "
                f"{seen} do."
            )
        case Outcome.HARD:
            return (
                f"New pairs cost little, but {concept} is hard to read in any pair. "
                f"{in_new_pairs}. In pairs that it showed, {seen} do."
            )
        case Outcome.UNTESTED:
            return (
                f"These {items} cannot tell. {in_new_pairs}. Too few seen pairs have a row to "
                "spare for a comparison."
            )
        case Outcome.UNKNOWN:
            return f"These labels cannot tell, as no pair of values of {concept} can be held out."
        case Outcome.CARRIES_OVER:
            return f"It composes. {in_new_pairs}, and no target does worse."


def too_few_rows(tables: Tables, scores: Scores, model: Diagnosis, target: Target) -> bool:
    """Say whether an unreadable target may only lack rows: in rare pairs, or in all."""
    if target.outcome != Outcome.UNREADABLE:
        return False
    has_rare_pairs = any(
        gaps["thin"] and target.concept in (gaps["concept"], gaps["other"])
        for gaps in rows_of(tables, "gaps")
    )
    highest = scores.interval(model.model, "pair_transfer_seen", target.concept)[1]
    return has_rare_pairs or highest >= _MAY_BE_READABLE


def figure_to_quote(scores: Scores, model: str) -> str:
    metric = scores.ranked_by
    subject = f"{model}, the best model," if scores.rivals(model) else model
    scope = f" for {joined(scores.targets)}" if len(scores.targets) < scores.concepts else ""
    sentences = [
        f"The figure to quote is {METRICS[metric].label}: {subject} scores "
        f"{scores.shown(model, metric)}{scope}."
    ]
    chance = scores.chance(model, metric)
    if metric == "pair_transfer" and chance < NOTABLE_GAP:
        sentences.append("On that scale 0 is chance, and 1 is always right.")
    elif np.isfinite(chance):
        sentences.append(f"Here guessing scores {chance:.2f}, and 1 is always right.")
    return " ".join([*sentences, *control_as_good(scores, model)])


def control_as_good(scores: Scores, model: str) -> Iterator[str]:
    """Name the best control that is not clearly behind the model, if there is one."""
    if scores.is_control(model):
        return
    for name in filter(scores.is_control, scores.ranking()):
        if not scores.is_ahead(model, name, scores.ranked_by):
            value = scores.value(name, scores.ranked_by)
            yield f"It does not clearly beat the control {name} ({value:.2f})."
            return


def where_it_breaks(model: Diagnosis) -> str:
    falling = model.with_outcome(Outcome.BREAKS, Outcome.LOSES)
    if falling and falling[0].outcome == Outcome.BREAKS:
        target = falling[0]
        where = f"It breaks on {target.concept} with {target.other}."
        return f"{where} {_worst_cell(target, model.items)}"
    if falling:
        target = falling[0]
        return (
            f"No break is proven. The share of {model.items} with the right {target.concept} falls "
            f"by {points(target.fall)} in new pairs with {target.other}."
        )
    untested = model.with_outcome(Outcome.UNTESTED)
    if untested:
        return (
            f"That could not be tested. Where a pair has only one row, {untested[0].concept} may "
            "be hard to read anywhere, or only in new pairs."
        )
    compared = [
        target
        for target in model.with_outcome(Outcome.HARD, Outcome.CARRIES_OVER)
        if np.isfinite(target.share_seen)
    ]
    if compared:
        return "No break was found: nothing that can be read is notably worse in new pairs."
    if model.with_outcome(Outcome.CARRIES_OVER):
        return "New pairs are read so well that there is little room for a break."
    if model.unreadable:
        return "No pair can be named while no target is read."
    return "No pair of values could be held out."


def _worst_cell(target: Target, items: str) -> str:
    cell = target.worst_cell
    if cell is None:
        return "No single pair of values stands out."
    return (
        f"If training never shows {target.concept} = {cell.label} with {target.other} = "
        f"{cell.other_label}, {count_of(cell.recall, cell.n)} such {items} are read rightly, "
        f"against {count_of(cell.recall_seen, cell.n)} if it does."
    )


def cause_of_the_fall(model: Diagnosis) -> Iterator[str]:
    """Divide the fall from seen to new pairs into its two parts, where twins have measured them."""
    for target in model.with_outcome(Outcome.BREAKS, Outcome.LOSES)[:1]:
        if not target.fall > 0 or np.isnan(target.fall_by_noise):
            return
        opening = f"Of the {points(target.fall)} that {target.concept} loses in new pairs"
        if target.fall_by_embedding == 0:
            yield f"{opening}, more {model.items} would win back all."
            return
        closable = points(target.fall_by_noise) if target.fall_by_noise else "none"
        if target.outcome == Outcome.BREAKS:
            rest = f"The embedding costs {points(target.fall_by_embedding)}, as {target.concept} "
            rest += f"looks different with each {target.other}."
        else:
            rest = f"Luck could explain {points(target.fall_by_embedding)}."
        yield f"{opening}, more {model.items} would win back {closable}. {rest}"


def narrow_misses(model: Diagnosis) -> Iterator[str]:
    for target in model.targets:
        if target.is_missed_narrowly:
            yield (
                f"{target.concept} is a number, and a near miss counts as wrong. In new pairs it "
                f"is off by only {target.error:.3g} on average, where guessing is off by "
                f"{target.error_chance:.3g}."
            )


def values_never_read(tables: Tables, model: Diagnosis) -> Iterator[str]:
    """Name the values of readable targets of which no row is read rightly in new pairs."""
    skipped = [target.concept for target in model.targets if target.is_missed_narrowly]
    cells = tables["cells"]
    cells = cells[
        (cells["model"] == model.model) & ~cells["concept"].isin(skipped + model.unreadable)
    ]
    cells = cells.dropna(subset="recall_unseen")
    right = (cells["recall_unseen"] * cells["n"]).astype(float)
    totals = cells.assign(right=right).groupby(["concept", "concept_value", "other"], sort=False)
    never: pd.DataFrame = totals[["right", "n"]].sum().query("right < 0.5").reset_index()
    if never.empty:
        return
    worst = never.sort_values("n", ascending=False, kind="stable").iloc[0]
    sentence = (
        f"{worst['concept']} = {worst['concept_value']} is never read rightly in new pairs with "
        f"{worst['other']}."
    )
    if len(never.drop_duplicates(["concept", "concept_value"])) > 1:
        sentence += " tables/cells.csv has more such values."
    yield sentence


def other_unreadable(model: Diagnosis) -> Iterator[str]:
    """The first answer has named one already."""
    if len(model.unreadable) > 1:
        names = joined(model.unreadable[1:])
        yield f"Nor can {names} be read clearly above chance, even in seen pairs."
