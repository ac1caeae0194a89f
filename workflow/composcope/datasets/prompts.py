"""The prompts that describe each concept's values to a text tower."""

from collections.abc import Mapping
from typing import Any

from composcope.concepts.space import ConceptSpace
from composcope.messages import unknown

_TEMPLATES = ["a photo of a {}"]
_COLOUR = {"templates": ["a {} shape"]}
_SHAPE = {"templates": ["a {}"]}
_TURNED = {"templates": ["a shape rotated by {} degrees"]}


def _ordered(template: str, *words: str) -> dict[str, Any]:
    """Words for an ordered concept, spread over however many values it has."""
    return {"templates": [template], "scale": words}


_SIZE = _ordered("a {} shape", "tiny", "small", "medium-sized", "large", "huge")
_X = _ordered(
    "a shape {}",
    "on the far left",
    "on the left",
    "in the middle",
    "on the right",
    "on the far right",
)
_Y = _ordered(
    "a shape {}",
    "at the very top",
    "near the top",
    "in the middle",
    "near the bottom",
    "at the very bottom",
)
_HUES = (
    "red",
    "orange",
    "yellow-green",
    "green",
    "mint green",
    "cyan",
    "blue",
    "indigo",
    "purple",
    "pink",
)

_DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    "sprites": {
        "colour": _COLOUR,
        "shape": _SHAPE,
        "size": _SIZE,
        "orientation": _TURNED,
        "x": _X,
        "y": _Y,
    },
    "dsprites": {
        "colour": _COLOUR,
        "shape": _SHAPE,
        "scale": _SIZE,
        "orientation": _TURNED
        | {"words": {str(step): f"{step * 360 / 39:.0f}" for step in range(40)}},
        "x": _X,
        "y": _Y,
    },
    "digits": {
        "digit": {"templates": ["the handwritten digit {}"]},
        "ink": {"templates": ["a digit in {} ink"]},
        "background": {"templates": ["a digit on a {} background"]},
        "rotation": _ordered(
            "a digit tilted {}", "far right", "a little right", "a little left", "far left"
        ),
    },
    "mpi3d": {
        "colour": {"templates": ["a robot arm holding a {} object"]},
        "shape": {
            "templates": ["a robot arm holding a {}"],
            "words": {"hexagonal": "hexagonal prism"},
        },
        "size": {"templates": ["a robot arm holding a {} object"]},
        "camera": {"templates": ["a robot arm seen from the {}"]},
        "background": {"templates": ["a robot arm with a {} background"]},
        "horizontal": {"templates": ["a robot arm at horizontal position {}"]},
        "vertical": {"templates": ["a robot arm at vertical position {}"]},
    },
    "pug-animals": {
        "world_name": {"templates": ["a photo of an animal in the {}"]},
        "character_scale": _ordered("a photo of a {} animal", "small", "medium-sized", "large"),
        "character_texture": {"templates": ["a photo of an animal with a {} texture"]},
        "camera_yaw": {"templates": ["a photo of an animal turned by {} degrees"]},
    },
    "shapes3d": {
        **{
            f"{part}_hue": {
                "templates": [f"a room with a {{}} {part}"],
                "words": {str(step / 10): hue for step, hue in enumerate(_HUES)},
            }
            for part in ("floor", "wall", "object")
        },
        "shape": {"templates": ["a room with a {}"]},
        "scale": _SIZE,
        "orientation": {"templates": ["a room seen at {} degrees"]},
    },
}


def prompts(kind: str, given: Mapping[str, Any], space: ConceptSpace) -> dict[str, list[list[str]]]:
    """For each concept, for each value, one prompt a template. `given` overrides the defaults."""
    for name in given:
        values = space.values[space.concept_index(name)]
        for value in set(given[name].get("words", {})) - set(values):
            raise unknown(f"value of {name!r} in the prompts:", value, values)
    result = {}
    for name, values in zip(space.names, space.values, strict=True):
        own = _DEFAULTS.get(kind, {}).get(name, {}) | given.get(name, {})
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
    if scale is None:
        return [value.replace("_", " ") for value in values]
    count = len(values)
    words = [scale[int((index + 0.5) * len(scale) / count)] for index in range(count)]
    # With more values than words, equal prompts would make all but one value unreachable.
    return (
        words
        if count <= len(scale)
        else [f"{word} ({index + 1} of {count})" for index, word in enumerate(words)]
    )
