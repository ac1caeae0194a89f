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
    result = {}
    for name, values in zip(space.names, space.values, strict=True):
        own = KINDS[kind].prompts.get(name, {}) | given.get(name, {})
        words = [
            own.get("words", {}).get(value) or word
            for value, word in zip(values, _plain_words(values, own.get("scale")), strict=True)
        ]
        result[name] = [
            [template.replace("{}", word) for template in own.get("templates", _TEMPLATES)]
            for word in words
        ]
    return result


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
