"""The prompts that describe each concept's values to a text tower."""

import re
from collections.abc import Mapping

from composcope.core.space import ConceptSpace
from composcope.registry.datasets import KINDS
from composcope.registry.settings import Prompts
from composcope.util.messages import unknown

_TEMPLATES = ["a photo of a {}"]
# CelebA's other attributes are things that a person has.
_CELEBA_STATES = ("attractive", "bald", "blurry", "chubby", "male", "smiling", "wearing", "young")


def prompts(
    kind: str, given: Mapping[str, Prompts], space: ConceptSpace
) -> dict[str, list[list[str]]]:
    """Return one prompt a template, for each value of each concept.

    `given` overrides the defaults.
    """
    for name in given:
        values = space.values[space.concept_index(name)]
        unknown_values = set(given[name].get("words", {})) - set(values)
        if unknown_values:
            raise unknown(f"value of {name!r} in the prompts:", next(iter(unknown_values)), values)
    prompts_of = {}
    for name, values in zip(space.names, space.values, strict=True):
        settings = _defaults(kind, name, values) | given.get(name, {})
        templates = settings.get("templates", _TEMPLATES)
        prompts_of[name] = [
            [template.replace("{}", word) for template in templates]
            for word in _words(values, settings)
        ]
    return prompts_of


def pair_prompts(
    kind: str, given: Mapping[str, Prompts], space: ConceptSpace, pair: tuple[int, int]
) -> list[str]:
    """Return a prompt for each cell, row by row.

    They are as published tables have them: "a photo of a red heart".
    """

    def words_of(concept: int) -> list[str]:
        name = space.names[concept]
        values = space.values[concept]
        return _words(values, _defaults(kind, name, values) | given.get(name, {}))

    first = words_of(pair[0])
    second = words_of(pair[1])
    return [_TEMPLATES[0].format(f"{one} {other}") for one in first for other in second]


def _defaults(kind: str, name: str, values: tuple[str, ...]) -> Prompts:
    declared = KINDS[kind].prompts.get(name, {})
    if set(values) == {"no", "yes"}:
        # The values say nothing without the concept's name. A tag is named as in wears:hat.
        what = name.rpartition(":")[2].replace("_", " ").lower()
        subject = "person" if kind == "celeba" else "scene"
        if kind == "celeba" and what.startswith(_CELEBA_STATES):
            return {"words": {"yes": f"person who is {what}", "no": f"person who is not {what}"}}
        return {"words": {"yes": f"{subject} with {what}", "no": f"{subject} without {what}"}}
    if kind == "czsl":
        words = {value: re.sub(r"[._]", " ", value).lower() for value in values}
        return declared | {"words": words}
    return declared


def _words(values: tuple[str, ...], settings: Prompts) -> list[str]:
    plain = zip(values, _plain_words(values, settings.get("scale")), strict=True)
    return [settings.get("words", {}).get(value) or word for value, word in plain]


def _plain_words(values: tuple[str, ...], scale: tuple[str, ...] | None) -> list[str]:
    if not scale:
        return [value.replace("_", " ") for value in values]
    count = len(values)
    words = [scale[int((index + 0.5) * len(scale) / count)] for index in range(count)]
    if count <= len(scale):
        return words
    # With more values than words, equal prompts would make all but one value unreachable.
    return [f"{word} ({index + 1} of {count})" for index, word in enumerate(words)]
