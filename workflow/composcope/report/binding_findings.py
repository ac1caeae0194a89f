"""The findings on scenes of two objects."""

from collections.abc import Iterator

import pandas as pd

from composcope.report.scores import Scores

QUESTIONS = {
    "binding": "Does it know which object has which value?",
    "unseen": "Does that carry over to new objects?",
    "text": "Can the text tower reach it?",
}
# From here on, three scenes in four are right.
_BINDS = 0.5


def binding_answers(scores: Scores, ranking: list[str]) -> dict[str, list[str]]:
    """Return each question's answer, about the first model of the `ranking` with a figure."""

    def first(metric: str) -> str:
        measured = (name for name in ranking if pd.notna(scores.value(name, metric)))
        return next(measured, ranking[0])

    return {
        QUESTIONS["binding"]: list(_binding(scores, ranking[0])),
        QUESTIONS["unseen"]: list(_unseen(scores, ranking[0])),
        QUESTIONS["text"]: list(_text(scores, first("binding_text"))),
    }


def _above_chance(scores: Scores, model: str, metric: str) -> bool:
    low, _ = scores.interval(model, metric)
    return low > 0


def _clearly_weak(scores: Scores, model: str, metric: str) -> bool:
    """Say whether the metric's whole interval lies below the score that counts as binding."""
    _, high = scores.interval(model, metric)
    return high < _BINDS


def _clearly_better(scores: Scores, model: str, metric: str, than: str) -> bool:
    low, _ = scores.interval(model, metric)
    _, other_high = scores.interval(model, than)
    return low > other_high


def _binding(scores: Scores, model: str) -> Iterator[str]:
    shown = scores.shown(model, "binding")
    above_chance = _above_chance(scores, model, "binding")
    if not above_chance and not _clearly_weak(scores, model, "binding"):
        yield f"Too few scenes have their swap to tell whether {model} binds: it scores {shown}."
    elif not above_chance:
        if _above_chance(scores, model, "r2_concepts"):
            what = "is a bag of concepts, which cannot bind"
        else:
            what = "does not even show the values"
        yield f"No: {model} {what}, and tells a scene from its swap at {shown}, where 0 is chance."
    else:
        answer = "Yes" if scores.value(model, "binding") >= _BINDS else "Only weakly"
        yield f"{answer}: {model} tells a scene from its swap at {shown}, where 0 is chance."
    concepts = scores.value(model, "r2_concepts")
    objects = scores.value(model, "r2_objects")
    if pd.notna(objects):
        yield (
            f"One vector for each value explains {concepts:.2f} of its variance, and one for each "
            f"object {objects:.2f}."
        )


def _unseen(scores: Scores, model: str) -> Iterator[str]:
    value = scores.value(model, "binding_unseen")
    shown = scores.shown(model, "binding_unseen")
    if pd.isna(value):
        yield (
            "New objects are untested: it takes ordered scenes, as with a left and a right object, "
            "and two concepts of three or more values."
        )
    elif not _above_chance(scores, model, "binding"):
        yield f"No binding was found that could carry over: on new objects it scores {shown}."
    elif _above_chance(scores, model, "binding_unseen") and value >= _BINDS:
        yield f"Yes: the binding of {model} carries over to new objects, at {shown}."
    elif not _clearly_weak(scores, model, "binding_unseen"):
        yield f"It is unclear: on new objects, {model} scores {shown}."
    else:
        yield f"No: {model} is mostly a bag of memorised objects, and scores {shown} on new ones."
        yield "The test on new objects finds codes that add, and misses those that multiply."


def _text(scores: Scores, model: str) -> Iterator[str]:
    plain = "binding_text"
    mapped = "binding_text_mapped"
    if pd.isna(scores.value(model, plain)):
        yield "Captions were not tested: that takes a text tower, and the scenes' captions."
        return
    matching = f"its captions tell a scene from its swap at {scores.shown(model, plain)}"
    if _above_chance(scores, model, plain) and scores.value(model, plain) >= _BINDS:
        yield f"Yes: in {model}, {matching}."
    elif _clearly_better(scores, model, "binding", than=plain):
        yield f"No: the images of {model} bind, but its text tower cannot reach that: {matching}."
    else:
        yield f"In {model}, {matching}, and the images themselves do not clearly bind better."
    helps = _clearly_better(scores, model, mapped, than=plain)
    verb = "raises their score to" if helps else "does not clearly help, at"
    yield f"One linear map of the captions {verb} {scores.shown(model, mapped)}."
