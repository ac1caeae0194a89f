"""One data set's results in plain words. All of it is read off the tables.

At most seven sentences answer four questions. The details, which the page folds away, add to those
and repeat none of them. Only the first answer judges whether a model composes.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pandas as pd

from composcope.analyses.twins import NOTABLE_GAP
from composcope.core.results import has_scenes
from composcope.registry.analyses import METRICS
from composcope.report.advice import forecast_findings, next_step, worst_batch
from composcope.report.binding_findings import binding_answers
from composcope.report.diagnosis import CARRIES_OVER, Diagnosis, Entry, Scores, diagnose, rows_of
from composcope.report.repair_findings import repair_answer, repair_details
from composcope.report.tables import joined, number

# These choose the words of the report, and change no figure. They are conventions.
READABLE = 0.8
# The additive probe's lead over the logistic one from which the probe shares the blame.
_NOTABLE_LEAD = 0.1
_STRONG_ASSOCIATION = 0.5
_NAMED, _MOST_SENTENCES = 4, 7

COMPOSES, BREAKS = "Does it compose?", "Where does it break?"
REPAIR, NEXT = "Does the repair help?", "What next?"


@dataclass(frozen=True)
class Findings:
    """`answers` has sentences for each question, and `details` for each folded part of the page.
    `models` is in the order of the ranking, best first, and is empty without a verdict on single
    objects. The `command` carries out the advice."""

    answers: dict[str, list[str]]
    details: dict[str, list[str]]
    models: list[Diagnosis]
    ranking: list[str]
    command: str = ""

    @property
    def sentences(self) -> list[str]:
        return [*chain(*self.answers.values())]

    @property
    def further(self) -> list[str]:
        return [*chain(*self.details.values())]

    def as_text(self) -> str:
        """For a terminal."""
        lines = []
        for question, sentences in self.answers.items():
            lines += ["", question, *(f"  {sentence}" for sentence in sentences)]
        return "\n".join([*lines, *[f"    {self.command}"] * bool(self.command)])


def findings(tables: Mapping[str, pd.DataFrame]) -> Findings:
    scores = Scores(tables)
    if has_scenes(tables):
        return _of_scenes(tables, scores)
    if scores.held_out is None:
        sentence = (
            "There is no verdict under paper scoring alone, where noise can score 0.5: run with "
            "held_out scoring."
        )
        return Findings({"No verdict": [sentence]}, {}, [], [])
    ranking = scores.ranking()
    models = [diagnose(tables, scores, model) for model in ranking]
    best = next((model for model in models if not model.control), models[0])
    answers = {
        COMPOSES: [_composes(scores, best)],
        BREAKS: [_where_it_breaks(best)],
        REPAIR: [repair_answer(tables, best.model)],
        NEXT: [],
    }
    # These join the answers in this order, as long as there is room.
    further = [
        (question, sentence)
        for question, sentences in (
            (NEXT, forecast_findings(tables, best.model)),
            (COMPOSES, layer_findings(tables, [best.model])),
            (BREAKS, worst_batch(tables, best.model, scores.targets)),
            (BREAKS, _not_encoded(best)),
            (COMPOSES, _ranking(models, scores)),
            (BREAKS, _cause(best.breaks)),
        )
        for sentence in sentences
    ]
    room = _MOST_SENTENCES - len(answers)
    for question, sentence in further[:room]:
        answers[question].append(sentence)
    step, command = next_step(tables, scores, best)
    answers[NEXT].append(step)
    details = {
        "read": [
            *_reading(best),
            *_errors(tables, best, scores),
            *_associations(tables["associations"], scores.targets),
        ],
        "transfer": [
            *(sentence for _, sentence in further[room:]),
            *layer_findings(tables, [model for model in ranking if model != best.model]),
            *_controls(scores),
            *_shortcut(best),
            *_coverage(best),
        ],
        "additive": [
            *_additivity(best, scores),
            *_zero_parallelism(models, scores),
            *_shapes(tables.get("shapes", pd.DataFrame()), best.model, scores.targets),
            *_disagreements(models, scores),
        ],
        "repair": [*repair_details(tables, best)],
    }
    return Findings(answers, details, models, ranking, command)


def _of_scenes(tables: Mapping[str, pd.DataFrame], scores: Scores) -> Findings:
    ranking = scores.ranking()
    controls_last = sorted(ranking, key=scores.is_control)
    answers, best = binding_answers(scores, controls_last), controls_last[0]
    first = next(iter(answers.values()))
    first[0] = f"{first[0][:-1]}{control_as_good(scores, best)}."
    first.extend(layer_findings(tables, [best]))
    details = [*layer_findings(tables, controls_last[1:]), *_controls(scores)]
    return Findings(answers, {"transfer": details}, [], ranking)


def layer_findings(tables: Mapping[str, pd.DataFrame], models: list[str]) -> Iterator[str]:
    for model in models:
        if not (rows := rows_of(tables, "layers", model)):
            continue
        best = next(row for row in rows if row["best"])
        others = [row for row in rows if not row["best"]]
        tied = [f"{_name(row)} ({row['value']:.2f})" for row in others if not row["behind"]]
        rest = "is clearly ahead of all the others"
        if tied:
            rest = f"does not differ clearly from {joined(tied, len(tied))}"
        yield (
            f"In {model}, {_name(best)} has the highest {METRICS[best['metric']].label}, "
            f"{best['value']:.2f}, and {rest}."
        )


def _name(row: Mapping[str, Any]) -> str:
    return "the final output" if pd.isna(row["layer"]) else f"layer {row['layer']:g}"


def _composes(scores: Scores, best: Diagnosis) -> str:
    model, metric = best.model, scores.ranked_by
    if metric != "pair_transfer":
        return (
            "These labels cannot tell if it composes, as they leave no pair to hold out; the "
            f"{METRICS[metric].label} of {model} is {scores.shown(model, metric)}."
        )
    value, seen = round(scores.value(model, metric), 2), scores.value(model, "pair_transfer_seen")
    if value >= CARRIES_OVER:
        answer = "It mostly composes" if best.fails_to_compose else "It composes"
    elif best.fails_to_compose:
        answer = "It partly composes" if value >= 0.5 else "It does not compose"
    else:
        answer = "It is unclear whether it composes, as noise could explain its loss on new pairs"
    has_rivals = any(name != model and not scores.is_control(name) for name in scores.ranking())
    subject = f"{model}, the best model," if has_rivals else model
    scope = f" for {joined(scores.targets)}" * (len(scores.targets) < scores.concepts)
    against = "" if pd.isna(seen) else f" and {seen:.2f} on those that it did"
    return (
        f"{answer}: {subject} scores {scores.shown(model, metric)}{scope} on pairs of values that "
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


def _where_it_breaks(best: Diagnosis) -> str:
    if (pair := best.breaks) is None:
        if best.not_encoded:
            return "No pair can be named, as each has a concept that is not encoded."
        return "No pair of values could be held out."
    if pair.fails_to_compose:
        how = best.example_in_words or "no single pair of values stands out"
        return f"It breaks on {pair.concept} with {pair.other}: {how}."
    return (
        f"No break was found: the lowest score is {pair.additive:.2f}, for {pair.concept} with "
        f"{pair.other}, and no concept loses clearly more in new pairs than an exact sum would."
    )


def _reading(best: Diagnosis) -> Iterator[str]:
    if weakest := best.hardest:
        # Small differences between the values' shares of the combinations are only noise.
        lopsided = bool(weakest.commonest > 1.3 * weakest.guessing)
        yield (
            f"In held-out combinations, the weakest {'encoded ' * bool(best.not_encoded)}concept "
            f"of {best.model} is {weakest.concept}: {weakest.accuracy:.1%} right by balanced "
            f"accuracy, where guessing gets {weakest.guessing:.0%}"
            f"{f', and always giving the commonest value {weakest.commonest:.0%}' * lopsided}."
        )
    elif not best.not_encoded:
        yield "Too few rows have every label to measure accuracy in held-out combinations."


def _not_encoded(best: Diagnosis) -> Iterator[str]:
    if best.not_encoded:
        verb = "is" if len(best.not_encoded) == 1 else "are"
        yield (
            f"In {best.model}, {joined(best.not_encoded)} {verb} not encoded, as far as these "
            "data show: even on seen pairs, the probe is not clearly better than chance."
        )


def _errors(tables: Mapping[str, pd.DataFrame], best: Diagnosis, scores: Scores) -> Iterator[str]:
    """Accuracy counts a near miss as wrong, so numbers that are often missed get their error."""
    sizes = tables["counts"].groupby("concept", sort=False).size()
    missed = [
        str(concept)
        for concept in sizes.index[sizes > 2]
        if concept not in best.not_encoded
        and scores.value(best.model, "accuracy", str(concept)) < READABLE
        and pd.notna(scores.value(best.model, "error", str(concept)))
    ]
    for concept in missed[:_NAMED]:
        value, chance = (get(best.model, "error", concept) for get in (scores.value, scores.chance))
        against = "" if pd.isna(chance) else f", against {chance:.3g} by chance"
        yield f"Read as a number, {concept} is off by {value:.3g} on average{against}."


def _shapes(table: pd.DataFrame, model: str, targets: list[str]) -> Iterator[str]:
    found = table[(table["model"] == model) & (table["shape"] != "none")] if len(table) else table
    found = found[found["concept"].isin(targets)] if len(found) else found
    for row in found.head(_NAMED).to_dict("records"):
        yield (
            f"In {model}, {row['concept']} lies on a {row['shape']} in its two leading components, "
            f"which hold {row['share']:.0%} of its variance."
        )


def _associations(table: pd.DataFrame, targets: list[str]) -> Iterator[str]:
    table = table[table[["concept", "other"]].isin(targets).any(axis=1)]
    strong = table[table["cramers_v"] >= _STRONG_ASSOCIATION].sort_values(
        "cramers_v", ascending=False
    )
    if len(strong):
        rows = strong[["concept", "other", "cramers_v"]].to_numpy()
        pairs = joined(
            [f"{one} with {other} (Cramér's V {value:.2f})" for one, other, value in rows]
        )
        yield (
            f"Some concepts are strongly correlated in these data: {pairs}. A probe can read one "
            "by way of the other, which flatters its accuracy."
        )


def _ranking(models: list[Diagnosis], scores: Scores) -> Iterator[str]:
    names, metric = [diagnosis.model for diagnosis in models], scores.ranked_by
    if len(names) == 1:
        return
    first, *rest = (f"{name} ({scores.value(name, metric):.2f})" for name in names)
    doubt = ""
    if not scores.is_ahead(names[0], names[1], metric):
        doubt = "; the gap between the first two is not significant"
        for one, other in (names[:2], names[1::-1]):
            if scores.is_ahead(one, other, "parallelism") and not _lost_in_noise(scores, other):
                doubt += f", but {one} has the higher parallelism"
    yield f"By {METRICS[metric].label}, {first} ranks first, then {joined(rest)}{doubt}."


def _controls(scores: Scores) -> Iterator[str]:
    controls = [*filter(scores.is_control, scores.ranking())]
    others = [name for name in scores.ranking() if name not in controls]
    if not controls:
        yield (
            "No control was measured. A model that has learnt nothing can score well, so compare "
            "with one before you conclude."
        )
        return
    if not others:
        yield "Only controls were measured."
    which = {1: "the control", 2: "both controls"}.get(len(controls), "all controls")
    ahead = [
        model
        for model in others
        if all(scores.is_ahead(model, control, scores.ranked_by) for control in controls)
    ]
    if ahead:
        yield (
            f"{joined(ahead)} {'beats' if len(ahead) == 1 else 'beat'} {which} "
            f"({joined(controls)})."
        )
    if behind := [model for model in others if model not in ahead]:
        verb = "does" if len(behind) == 1 else "do"
        yield f"{joined(behind)} {verb} not clearly beat {which} ({joined(controls)})."


def _shortcut(best: Diagnosis) -> Iterator[str]:
    if (entry := best.shortcut) and entry.logistic < min(
        CARRIES_OVER, entry.additive - _NOTABLE_LEAD
    ):
        yield (
            f"On {entry.concept} in new pairs with {entry.other}, an ordinary logistic probe "
            f"scores only {number(entry.logistic)}, where the additive one has "
            f"{number(entry.additive)}. It learns which values occur together."
        )


def _cause(pair: Entry | None) -> Iterator[str]:
    """Of the gap between seen and new pairs, only the excess is put down to the embedding."""
    if pair is None:
        return
    if pd.isna(pair.gap):
        if pair.additive < CARRIES_OVER:
            yield (
                "No seen pair has a row to spare for testing, so a concept that is hard to read "
                "cannot be told from one that fails to compose."
            )
    elif pair.gap < NOTABLE_GAP:
        if pair.is_hard:
            yield f"{pair.concept} is hard to read even on seen pairs, at {number(pair.seen)}."
    else:
        excess = round(pair.gap, 2) - pair.closable
        share = (
            "none" if pair.closable < 0.005 else f"{pair.closable:.2f}" if excess > 0.005 else "all"
        )
        rest = f"; {excess:.2f} could be chance" * bool(excess > 0.005)
        if pair.fails_to_compose:
            rest = (
                f"; {excess:.2f} is the embedding's, as the effect of {pair.concept} changes with "
                f"{pair.other}"
            )
        yield (
            f"The score for {pair.concept} falls from {number(pair.seen)} in seen pairs to "
            f"{number(pair.additive)} in new ones, and more rows would close {share} of that "
            f"gap{rest}."
        )


def _coverage(best: Diagnosis) -> Iterator[str]:
    if coverage := best.coverage:
        goal = "95% accuracy on the other combinations"
        if coverage.reached:
            yield (
                f"Training on a random {100 * coverage.share:.2g}% of the combinations gave "
                f"{best.model} {goal}, in every try."
            )
        else:
            yield (
                f"Even training on a random {coverage.share:.0%} of the combinations did not "
                f"always give {best.model} {goal}: the worst try had {coverage.worst:.1%}."
            )


def _additivity(best: Diagnosis, scores: Scores) -> Iterator[str]:
    encoded = [name for name in scores.targets if name not in best.not_encoded]
    values = pd.Series([scores.value(best.model, "parallelism", name) for name in encoded])
    value = round(values.astype(float).mean(), 2)  # As the sentence shows it.
    shown = f"{value:.2f} for the concepts that are encoded"
    shown = shown if best.not_encoded else scores.shown(best.model, "parallelism")
    if not encoded:
        yield f"With no concept encoded, {best.model} has no geometry to judge."
    elif pd.isna(value):
        yield "These labels have too few pairs of values to measure parallelism."
    else:
        yield (
            f"The parallelism of {best.model} is {shown}. That is the share of a concept's effect "
            "that stays the same whatever another concept's value."
        )
        if best.fails_to_compose and value >= CARRIES_OVER:
            yield "It follows the largest directions, and a probe can break on small ones."
    if interaction := best.interaction:
        p = "p < 0.001" if interaction.p < 0.001 else f"p = {interaction.p:.2g}"
        yield (
            f"In {best.model}, {interaction.concept} and {interaction.other} interact most: "
            f"{interaction.share:.1%} of the variance ({p})."
        )
    elif best.interactions_tested:
        yield f"In {best.model}, no pair of concepts shows a significant interaction."


def _lost_in_noise(scores: Scores, model: str) -> list[str]:
    return [name for name in scores.targets if scores.value(model, "parallelism", name) == 0]


def _zero_parallelism(models: list[Diagnosis], scores: Scores) -> Iterator[str]:
    cases = [
        f"{concept} in {each.model}"
        for each in models
        for concept in _lost_in_noise(scores, each.model)
        if concept not in each.not_encoded
    ]
    if cases:
        yield (
            f"Parallelism is 0 for {joined(cases)}, as no overall effect stands out from noise "
            "and interactions. With few rows, that can happen to an additive concept too."
        )


def _disagreements(models: list[Diagnosis], scores: Scores) -> Iterator[str]:
    first = models[0].model
    for metric in ("parallelism", "r2_whitened", "accuracy"):
        if ahead := [
            diagnosis.model
            for diagnosis in models[1:]
            if scores.is_ahead(diagnosis.model, first, metric)
        ]:
            yield (
                f"The measures disagree: by {METRICS[metric].label}, {joined(ahead)} would rank "
                f"above {first}. {METRICS[scores.ranked_by].label.capitalize()} decides the "
                "ranking."
            )
