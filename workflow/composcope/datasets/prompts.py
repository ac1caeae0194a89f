"""The prompts that describe each concept's values to a text tower."""

from collections.abc import Mapping

from composcope.concepts.space import ConceptSpace
from composcope.declarations.datasets import KINDS
from composcope.declarations.settings import Prompts
from composcope.messages import unknown

_TEMPLATES = ["a photo of a {}"]


def prompts(
    kind: str, given: Mapping[str, Prompts], space: ConceptSpace
) -> dict[str, list[list[str]]]:
    """For each concept, for each value, one prompt a template. `given` overrides the defaults."""
    for name in given:
        values = space.values[space.concept_index(name)]
        for value in set(given[name].get("words", {})) - set(values):
            raise unknown(f"value of {name!r} in the prompts:", value, values)
    return {
        name: [
            [template.replace("{}", word) for template in settings.get("templates", _TEMPLATES)]
            for word in _words(values, settings)
        ]
        for name, values in zip(space.names, space.values, strict=True)
        for settings in [KINDS[kind].prompts.get(name, {}) | given.get(name, {})]
    }


def pair_prompts(
    kind: str, given: Mapping[str, Prompts], space: ConceptSpace, pair: tuple[int, int]
) -> list[str]:
    """One for each cell, row by row, as published tables have it: "a photo of a red heart"."""
    first, second = (
        _words(
            space.values[i],
            KINDS[kind].prompts.get(space.names[i], {}) | given.get(space.names[i], {}),
        )
        for i in pair
    )
    return [_TEMPLATES[0].format(f"{one} {other}") for one in first for other in second]


def _words(values: tuple[str, ...], settings: Prompts) -> list[str]:
    plain = zip(values, _plain_words(values, settings.get("scale")), strict=True)
    return [settings.get("words", {}).get(value) or word for value, word in plain]


def _plain_words(values: tuple[str, ...], scale: tuple[str, ...] | None) -> list[str]:
    if not scale:
        return [value.replace("_", " ") for value in values]
    count = len(values)
    words = [scale[int((index + 0.5) * len(scale) / count)] for index in range(count)]
    # With more values than words, equal prompts would make all but one value unreachable.
    return (
        words
        if count <= len(scale)
        else [f"{word} ({index + 1} of {count})" for index, word in enumerate(words)]
    )
