"""One data set's results in plain words. All of it is read off the tables.

The findings answer three questions in order. Can each concept be read? Does it carry over to pairs
of values never seen together? Is the geometry additive beyond noise?
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from composcope.analyses.twins import NOTABLE_GAP
from composcope.core.results import has_scenes
from composcope.registry.analyses import METRICS
from composcope.report.advice import forecast_findings, next_step, worst_batch
from composcope.report.binding_findings import binding_answers
from composcope.report.diagnosis import CARRIES_OVER, Diagnosis, Entry, Scores, diagnose
from composcope.report.repair_findings import repair_answer, repair_details
from composcope.report.tables import joined, number


def layer_findings(tables: Mapping[str, pd.DataFrame], ranking: list[str]) -> Iterator[str]:
    for model in ranking:
        if not (rows := _layers_of(tables, model)):
            continue
        best = next(row for row in rows if row["best"])
        others = [row for row in rows if not row["best"]]
        tied = [f"{_name(row)} ({row['value']:.2f})" for row in others if not row["behind"]]
        rest = "It is clearly ahead of all the others."
        if tied:
            rest = f"It does not differ clearly from {joined(tied, len(tied))}."
        yield (
            f"In {model}, {_name(best)} has the highest {METRICS[best['metric']].label}, "
            f"{best['value']:.2f}. {rest}"
        )


def better_layer(tables: Mapping[str, pd.DataFrame], model: str) -> str:
    """A sentence to end an answer with, if some layer is clearly ahead of the model's output."""
    rows = _layers_of(tables, model)
    if not any(pd.isna(row["layer"]) and row["behind"] for row in rows):
        return ""
    best = next(row for row in rows if row["best"])
    return f" Its {_name(best)} does better, with {best['value']:.2f}."


def _layers_of(tables: Mapping[str, pd.DataFrame], model: str) -> list[dict[Any, Any]]:
    table = tables.get("layers", pd.DataFrame({"model": []}))
    return table[table["model"] == model].to_dict("records")


def _name(row: Mapping[str, Any]) -> str:
    return "the final output" if pd.isna(row["layer"]) else f"layer {row['layer']:g}"


def answers(tables: Mapping[str, pd.DataFrame], scores: Scores, best: Diagnosis) -> dict[str, str]:
    return {
        "Does it compose?": _composes(scores, best) + better_layer(tables, best.model),
        "Where does it break?": _where_it_breaks(best),
        "Does the repair help?": repair_answer(tables, best.model),
        "What next?": next_step(tables, scores, best)[0],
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


def _where_it_breaks(best: Diagnosis) -> str:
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


# These choose the words of the report, and change no figure. They are conventions.
READABLE = 0.8
ADDITIVE = 0.9
# The additive probe's lead over the logistic one from which the probe shares the blame.
_NOTABLE_LEAD = 0.1
_STRONG_ASSOCIATION = 0.5
_NAMED = 4


QUESTIONS = {
    "read": "Can each concept be read?",
    "transfer": "Does it carry over to pairs of values never seen together?",
    "additive": "Is the geometry additive beyond noise?",
    "repair": "Can it be repaired?",
}


@dataclass(frozen=True)
class Findings:
    """The `answers` are the short form of the `sections`. `models` is in the order of the
    ranking, best first. Without a verdict on single objects it is empty."""

    answers: dict[str, str]
    sections: dict[str, list[str]]
    models: list[Diagnosis]
    ranking: list[str]
    command: str = ""

    @property
    def sentences(self) -> list[str]:
        return [sentence for section in self.sections.values() for sentence in section]


def findings(tables: Mapping[str, pd.DataFrame]) -> Findings:
    scores = Scores(tables)
    if has_scenes(tables):
        return _of_scenes(tables, scores)
    if scores.held_out is None:
        sentence = (
            "There is no verdict under paper scoring alone: it measures the geometry on the "
            "probes' own training rows, where noise can score 0.5. Run with held_out scoring."
        )
        return Findings({"No verdict": sentence}, {"No verdict": [sentence]}, [], [])
    models = [diagnose(tables, scores, model) for model in scores.ranking()]
    best = next((model for model in models if not model.control), models[0])
    sections = {
        QUESTIONS["read"]: [
            *_reading(best, scores),
            *_targets(tables, scores),
            *_errors(tables, best, scores),
            *_associations(tables["associations"], scores.targets),
        ],
        QUESTIONS["transfer"]: [
            *_ranking(models, scores),
            *layer_findings(tables, scores.ranking()),
            *_controls(scores),
            *_breaks(best),
            *_coverage(best),
        ],
        QUESTIONS["additive"]: [
            *_additivity(best, scores),
            *_zero_parallelism(models, scores),
            *_shapes(tables.get("shapes", pd.DataFrame()), best.model, scores.targets),
            *_disagreements(models, scores),
        ],
    }
    sections[QUESTIONS["repair"]] = [
        repair_answer(tables, best.model),
        *repair_details(tables, best),
    ]
    step, command = next_step(tables, scores, best)
    sections["What next?"] = [
        *worst_batch(tables, best.model, scores.targets),
        *forecast_findings(tables, best.model),
        step,
    ]
    return Findings(answers(tables, scores, best), sections, models, scores.ranking(), command)


def _of_scenes(tables: Mapping[str, pd.DataFrame], scores: Scores) -> Findings:
    ranking = scores.ranking()
    controls_last = sorted(ranking, key=scores.is_control)
    sections = binding_answers(scores, controls_last)
    short, first = {key: texts[0] for key, texts in sections.items()}, next(iter(sections))
    short[first] = f"{short[first][:-1]}{control_as_good(scores, controls_last[0])}."
    short[first] += better_layer(tables, controls_last[0])
    sections[first].extend([*layer_findings(tables, ranking), *_controls(scores)])
    return Findings(short, sections, [], ranking)


def _reading(best: Diagnosis, scores: Scores) -> Iterator[str]:
    if weakest := best.hardest:
        readable = weakest.above_chance >= READABLE and not best.not_encoded
        opening = "Each concept can be read" if readable else "Not every concept can be read well"
        yield (
            f"{opening} from {best.model} in held-out combinations. The weakest "
            f"{'encoded ' * bool(best.not_encoded)}concept is "
            f"{weakest.concept}: {weakest.accuracy:.1%} right by balanced accuracy, where guessing "
            f"gets {weakest.guessing:.0%}."
        )
    elif not best.not_encoded:
        yield "Too few rows have every label to measure accuracy in held-out combinations."
    if best.not_encoded:
        verb = "is" if len(best.not_encoded) == 1 else "are"
        yield (
            f"In {best.model}, {joined(best.not_encoded)} {verb} not encoded, as far as these "
            "data show: even on seen pairs, the probe is not clearly better than chance."
        )


def _targets(tables: Mapping[str, pd.DataFrame], scores: Scores) -> Iterator[str]:
    if len(scores.targets) < tables["counts"]["concept"].nunique():
        yield f"These findings and the overall figures are for {joined(scores.targets)} alone."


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
    if metric != "pair_transfer":
        yield "These labels leave no pair of values to hold out, so pair transfer was not measured."
    label, top = METRICS[metric].label, scores.shown(names[0], metric)
    if len(names) == 1:
        scale = ", where 0 is chance and 1 is always right" if metric == "pair_transfer" else ""
        yield f"The {label} of {names[0]} is {top}{scale}."
        return
    rest = joined([f"{name} ({scores.value(name, metric):.2f})" for name in names[1:]])
    yield f"By {label}, {names[0]} ranks first with {top}, then {rest}."
    if not scores.is_ahead(names[0], names[1], metric):
        gap = f"The gap between {names[0]} and {names[1]} is not significant"
        leaders = [
            one
            for one, other in (names[:2], names[1::-1])
            if scores.is_ahead(one, other, "parallelism") and not _lost_in_noise(scores, other)
        ]
        yield f"{gap}, but {leaders[0]} has the higher parallelism." if leaders else f"{gap}."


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


def _breaks(best: Diagnosis) -> Iterator[str]:
    model, lowest, shortcut = best.model, best.lowest, best.shortcut
    if lowest and lowest.additive >= CARRIES_OVER:
        which = "concept that is encoded" if best.not_encoded else "concept that was tested"
        yield f"In {model}, every {which} carries over: none is under {lowest.additive:.2f}."
        yield from _example(best, "Still")
        if shortcut and shortcut.logistic < min(CARRIES_OVER, shortcut.additive - _NOTABLE_LEAD):
            yield (
                f"But the logistic probe scores only {shortcut.logistic:.2f} on "
                f"{shortcut.concept} in new pairs with {shortcut.other}. It learns which values "
                "occur together, so use the additive one."
            )
    elif pair := best.breaks:
        how = "breaks most" if pair.fails_to_compose else "carries over worst"
        yield (
            f"In {model}, {pair.concept} {how}, in new pairs with {pair.other}: "
            f"{number(pair.additive)} with the additive probe and {number(pair.logistic)} with the "
            f"logistic one{' (below 0 is worse than chance)' * (pair.additive < 0)}. {_cause(pair)}"
        )
        yield from _example(best, "For example")


def _example(best: Diagnosis, opening: str) -> Iterator[str]:
    if best.example_in_words:
        yield f"{opening}, {best.example_in_words}."


def _cause(pair: Entry) -> str:
    """Of the gap between seen and new pairs, only the excess is put down to the embedding."""
    if pd.isna(pair.gap):
        return (
            "No seen pair has a row to spare for testing, so a concept that is hard to read "
            "cannot be told from one that fails to compose."
        )
    seen = f"On seen pairs it scores {number(pair.seen)}"
    hard = f" {pair.concept} is hard to read even on seen pairs" * (pair.seen < CARRIES_OVER)
    if pair.gap < NOTABLE_GAP:
        if hard:
            return f"{seen}, which is hardly better. So{hard}, and no failure to compose was found."
        return f"{seen}, a gap too small to count."
    excess = round(min(max(pair.excess, 0), pair.gap), 2)
    closable, twin = round(pair.gap, 2) - excess, "an exact sum with the same noise and counts"
    if closable < 0.005:
        cause, rest = f"{seen}. More rows would not close that gap, as {twin} has none.", "It"
    else:
        share = f"{closable:.2f}" if excess else "all"
        cause = (
            f"{seen}. More rows would close {share} of that gap of {pair.gap:.2f}, as {twin} "
            "loses as much."
        )
        rest = f"The other {excess:.2f}"
    if pair.fails_to_compose:
        cause += (
            f" {rest} is the embedding's: the effect of {pair.concept} changes with {pair.other}. "
            "A better readout may still recover it."
        )
    else:
        doubt = f"{rest} could be chance, so" if excess else "So"
        cause += f" {doubt} no failure to compose was found."
    return f"{cause} Besides,{hard}." if hard else cause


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
        if value >= ADDITIVE:
            degree = "is mostly additive" if best.interaction else "is additive"
        else:
            degree = "is partly additive" if value >= 0.5 else "is far from additive"
        yield (
            f"The geometry of {best.model} {degree}: its parallelism is "
            f"{shown}. That is the share of a concept's effect "
            "that stays the same whatever another concept's value."
        )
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
