"""One data set's results in plain words. All of it is read off the tables.

The findings answer three questions in order. Can each concept be read? Does it carry over to pairs
of values never seen together? Is the geometry additive beyond noise?
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from composcope.common.results import has_scenes
from composcope.declarations.analyses import METRICS
from composcope.report.answers import answers, control_as_good
from composcope.report.binding_findings import binding_answers
from composcope.report.diagnosis import (
    CARRIES_OVER,
    NOTABLE_GAP,
    Diagnosis,
    Entry,
    Scores,
    diagnose,
)
from composcope.report.repair_findings import repair_findings
from composcope.report.tables import joined, number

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

    @property
    def sentences(self) -> list[str]:
        return [sentence for section in self.sections.values() for sentence in section]


def findings(tables: Mapping[str, pd.DataFrame]) -> Findings:
    scores = Scores(tables)
    if has_scenes(tables):
        return _of_scenes(scores)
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
            *_controls(scores),
            *_breaks(best),
            *_coverage(best),
        ],
        QUESTIONS["additive"]: [
            *_additivity(best, scores),
            *_zero_parallelism(scores),
            *_shapes(tables.get("shapes", pd.DataFrame()), best.model, scores.targets),
            *_disagreements(models, scores),
        ],
    }
    if repair := [*repair_findings(tables, best)]:
        sections[QUESTIONS["repair"]] = repair
    return Findings(answers(tables, scores, best), sections, models, scores.ranking())


def _of_scenes(scores: Scores) -> Findings:
    ranking = scores.ranking()
    controls_last = sorted(ranking, key=scores.is_control)
    sections = binding_answers(scores, controls_last)
    short, first = {key: texts[0] for key, texts in sections.items()}, next(iter(sections))
    short[first] = f"{short[first][:-1]}{control_as_good(scores, controls_last[0])}."
    sections[first].extend(_controls(scores))
    return Findings(short, sections, [], ranking)


def _reading(best: Diagnosis, scores: Scores) -> Iterator[str]:
    if (weakest := best.hardest) is None:
        yield "Too few rows have every label to measure accuracy in held-out combinations."
    else:
        readable = weakest.above_chance >= READABLE
        opening = "Each concept can be read" if readable else "Not every concept can be read well"
        yield (
            f"{opening} from {best.model} in held-out combinations. The weakest concept is "
            f"{weakest.concept}: {weakest.accuracy:.1%} right by balanced accuracy, where guessing "
            f"gets {weakest.guessing:.0%}."
        )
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
        if scores.value(best.model, "accuracy", str(concept)) < READABLE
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
    if (pair := best.breaks) is None:
        return
    model, shortcut = best.model, best.shortcut
    if pair.additive >= CARRIES_OVER:
        yield (
            f"In {model}, every concept that was tested carries over: none is under "
            f"{pair.additive:.2f}."
        )
        yield from _example(best, "Still")
        if shortcut and shortcut.logistic < min(CARRIES_OVER, shortcut.additive - _NOTABLE_LEAD):
            yield (
                f"But the logistic probe scores only {shortcut.logistic:.2f} on "
                f"{shortcut.concept} in new pairs with {shortcut.other}. The probe is at fault, "
                "not the encoder: use the additive one."
            )
        return
    yield (
        f"In {model}, {pair.concept} carries over worst, in new pairs with {pair.other}: "
        f"{number(pair.additive)} with the additive probe and {number(pair.logistic)} with the "
        f"logistic one{' (below 0 is worse than chance)' * (pair.additive < 0)}. {_cause(pair)}"
    )
    if not pair.fails_to_compose and best.failing:
        other = best.failing[0]
        yield (
            f"But {other.concept} does fail to compose with {other.other}: it scores "
            f"{number(other.seen)} on seen pairs and {number(other.additive)} on new ones."
        )
    yield from _example(best, "For example")


def _example(best: Diagnosis, opening: str) -> Iterator[str]:
    if best.example_in_words:
        yield f"{opening}, {best.example_in_words}."


def _cause(pair: Entry) -> str:
    """Composition is blamed only for the gap between seen and new pairs."""
    if pd.isna(pair.gap):
        return (
            "No seen pair has a row to spare for testing, so a concept that is hard to read "
            "cannot be told from one that fails to compose."
        )
    seen = f"On seen pairs it scores {number(pair.seen)}"
    if not pair.fails_to_compose:
        if pair.gap >= NOTABLE_GAP:
            return f"{seen}, but these data are too few to tell whether that gap is real."
        if pair.seen < CARRIES_OVER:
            return (
                f"{seen}, which is hardly better. So {pair.concept} is hard to read even on "
                "seen pairs, and no failure to compose was found for it."
            )
        return f"{seen}, a gap too small to count."
    if pair.logistic >= CARRIES_OVER:
        return f"{seen}. The additive probe is at fault, not the encoder."
    blame = f"{seen}. Both probes fall short on new ones, so the encoder is at fault for that gap"
    if pair.logistic < pair.additive - _NOTABLE_LEAD:
        blame += ", and the logistic probe makes it worse"
    if pair.seen < CARRIES_OVER:
        blame += f". The rest is because {pair.concept} is hard to read even on seen pairs"
    return f"{blame}."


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
    value = round(scores.value(best.model, "parallelism"), 2)  # As the sentence shows it.
    if pd.isna(value):
        yield "These labels have too few pairs of values to measure parallelism."
    else:
        if value >= ADDITIVE:
            degree = "is mostly additive" if best.interaction else "is additive"
        else:
            degree = "is partly additive" if value >= 0.5 else "is far from additive"
        yield (
            f"The geometry of {best.model} {degree}: its parallelism is "
            f"{scores.shown(best.model, 'parallelism')}. That is the share of a concept's effect "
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


def _zero_parallelism(scores: Scores) -> Iterator[str]:
    cases = [
        f"{concept} in {model}"
        for model in scores.ranking()
        for concept in _lost_in_noise(scores, model)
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
