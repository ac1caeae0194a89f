"""The findings that the page folds away: accuracy, the probe's shortcuts, and the geometry."""

from collections.abc import Iterator, Sequence

import pandas as pd

from composcope.analyses.outcomes import CARRIES_OVER, Outcome
from composcope.report.comparison_findings import lost_in_noise
from composcope.report.diagnosis import Diagnosis
from composcope.report.scores import Scores
from composcope.report.tables import joined
from composcope.report.wording import Tables, percent, rows_of

# These choose the words of the report, and change no figure. They are conventions.
_READABLE = 0.8
# The additive probe's lead over the logistic one from which the probe shares the blame.
_NOTABLE_LEAD = 0.1
_STRONG_ASSOCIATION = 0.5
# Smaller differences between the values' shares of the combinations are only noise.
_LOPSIDED = 1.3
_MOST_NAMED = 4


def weakest_concept(model: Diagnosis) -> Iterator[str]:
    weakest = model.hardest
    if weakest is None:
        if not model.unreadable:
            yield "Too few rows have every label to measure accuracy in held-out combinations."
        return
    kind = "readable concept" if model.unreadable else "concept"
    baselines = f"guessing gets {weakest.guessing:.0%}"
    if weakest.commonest > _LOPSIDED * weakest.guessing:
        baselines += f", and always giving the commonest value {weakest.commonest:.0%}"
    yield (
        f"In held-out combinations, the weakest {kind} of {model.model} is {weakest.concept}: "
        f"{weakest.accuracy:.1%} right by balanced accuracy, where {baselines}."
    )


def numeric_errors(tables: Tables, scores: Scores, model: Diagnosis) -> Iterator[str]:
    """Accuracy counts a near miss as wrong, so numbers that are often missed get their error."""
    sizes = tables["counts"].groupby("concept", sort=False).size()
    missed = [
        str(concept)
        for concept in sizes.index[sizes > 2]
        if concept not in model.unreadable
        and scores.value(model.model, "accuracy", str(concept)) < _READABLE
        and pd.notna(scores.value(model.model, "error", str(concept)))
    ]
    for concept in missed[:_MOST_NAMED]:
        error = scores.value(model.model, "error", concept)
        chance = scores.chance(model.model, "error", concept)
        against = "" if pd.isna(chance) else f", against {chance:.3g} by chance"
        yield f"Read as a number, {concept} is off by {error:.3g} on average{against}."


def associations(tables: Tables, targets: Sequence[str]) -> Iterator[str]:
    strong = [
        row
        for row in rows_of(tables, "associations")
        if row["cramers_v"] >= _STRONG_ASSOCIATION and {row["concept"], row["other"]} & set(targets)
    ]
    strong.sort(key=lambda row: -row["cramers_v"])
    if strong:
        pairs = [
            f"{row['concept']} with {row['other']} (Cramér's V {row['cramers_v']:.2f})"
            for row in strong
        ]
        yield (
            f"Some concepts are strongly correlated in these data: {joined(pairs)}. A probe can "
            "read one by way of the other, which flatters its accuracy."
        )


def shortcut(tables: Tables, model: Diagnosis) -> Iterator[str]:
    """Say so if an ordinary probe misses what the embedding holds."""
    entries = {
        (row["metric"], row["concept"], row["other"]): row["value"]
        for row in rows_of(tables, "pairs", model.model)
        if row["concept"] not in model.unreadable and pd.notna(row["value"])
    }
    tested = [(one, other) for metric, one, other in entries if metric == "pair_transfer_logistic"]
    if not tested:
        return
    concept, other = min(
        tested, key=lambda pair: entries["pair_transfer_logistic", pair[0], pair[1]]
    )
    logistic = entries["pair_transfer_logistic", concept, other]
    additive = entries["pair_transfer", concept, other]
    if logistic < min(CARRIES_OVER, additive - _NOTABLE_LEAD):
        guessing = 1 / int((tables["counts"]["concept"] == concept).sum())
        plain, ours = (percent(guessing + (1 - guessing) * score) for score in (logistic, additive))
        yield (
            f"In new pairs with {other}, an ordinary logistic probe gets the right {concept} in "
            f"only {plain} of the {model.items}, and the additive probe in {ours}. The ordinary "
            "one learns which values occur together."
        )


def coverage(model: Diagnosis) -> Iterator[str]:
    if model.coverage is None:
        return
    goal = "95% accuracy on the other combinations"
    if model.coverage.reached:
        yield (
            f"Training on a random {100 * model.coverage.share:.2g}% of the combinations gave "
            f"{model.model} {goal}, in every try."
        )
    else:
        yield (
            f"Even training on a random {model.coverage.share:.0%} of the combinations did not "
            f"always give {model.model} {goal}: the worst try had {model.coverage.worst:.1%}."
        )


def parallelism(scores: Scores, model: Diagnosis) -> Iterator[str]:
    readable = [name for name in scores.targets if name not in model.unreadable]
    values = [scores.value(model.model, "parallelism", name) for name in readable]
    value = round(pd.Series(values, dtype=float).mean(), 2)
    if not readable:
        yield f"With no concept that can be read, {model.model} has no geometry to judge."
        return
    if pd.isna(value):
        yield "These labels have too few pairs of values to measure parallelism."
        return
    shown = scores.shown(model.model, "parallelism")
    if model.unreadable:
        shown = f"{value:.2f} for the concepts that can be read"
    yield (
        f"The parallelism of {model.model} is {shown}. That is the share of a concept's effect "
        "that stays the same whatever another concept's value."
    )
    if model.with_outcome(Outcome.BREAKS) and value >= CARRIES_OVER:
        yield "It follows the largest directions, and a probe can break on small ones."


def interaction(model: Diagnosis) -> Iterator[str]:
    largest = model.interaction
    if largest is not None:
        p_value = "p < 0.001" if largest.p < 0.001 else f"p = {largest.p:.2g}"
        yield (
            f"In {model.model}, {largest.concept} and {largest.other} interact most: "
            f"{largest.share:.1%} of the variance ({p_value})."
        )
    elif model.interactions_tested:
        yield f"In {model.model}, no pair of concepts shows a significant interaction."


def zero_parallelism(scores: Scores, models: Sequence[Diagnosis]) -> Iterator[str]:
    cases = [
        f"{concept} in {model.model}"
        for model in models
        for concept in lost_in_noise(scores, model.model)
        if concept not in model.unreadable
    ]
    if cases:
        yield (
            f"Parallelism is 0 for {joined(cases)}, as no overall effect stands out from noise "
            "and interactions. With few rows, that can happen to an additive concept too."
        )


def shapes(tables: Tables, model: str, targets: Sequence[str]) -> Iterator[str]:
    rows = rows_of(tables, "shapes", model)
    found = [row for row in rows if row["shape"] != "none" and row["concept"] in targets]
    for row in found[:_MOST_NAMED]:
        yield (
            f"In {model}, {row['concept']} lies on a {row['shape']} in its two leading components, "
            f"which hold {row['share']:.0%} of its variance."
        )
