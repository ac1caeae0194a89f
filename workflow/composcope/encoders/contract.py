"""What a backend provides. A backend is a module of this package with two names:

- `locate(settings) -> Weights` finds or downloads the weights;
- `load(weights, options) -> Encoder` builds the model from local files alone.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from composcope.core.arrays import Floats
from composcope.registry.settings import ModelSettings
from composcope.util.messages import listing, unknown

FINAL = 0
"""The layer number of a model's own output. Its blocks count from 1."""
CUT_SHORT = -1
"""For texts and sounds, this comes like a layer: 1 if the model saw only the item's start, or 0."""


@dataclass(frozen=True)
class Weights:
    """A model on disk. The content of `files` and the `recipe` decide its vectors."""

    recipe: dict[str, Any]
    files: list[Path] = field(default_factory=list)
    libraries: tuple[str, ...] = ()
    has_text_tower: bool = False
    warnings: list[str] = field(default_factory=list)
    reads: tuple[str, ...] = ()
    """The kinds of item, where only the weights tell."""
    text_files: list[Path] = field(default_factory=list)
    """Further files, which decide only the vectors of texts."""


@dataclass(frozen=True)
class Options:
    """How a model is run, and which inner layers it gives beside its own output."""

    device: str = "cpu"
    precision: str = "float32"
    resize: str = "reference"
    compile: bool = False
    layers: tuple[int, ...] = ()


@dataclass
class Facts:
    """What loading a model showed, for the provenance: where its weights lay in the checkpoint, the
    name of each layer's module, and anything that the user should know."""

    state_dict: str = ""
    modules: dict[int, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    once_wrong: bool = False
    """Releases up to 0.3.0 could give this model wrong vectors, so theirs are not adopted."""

    def of_layer(self, layer: int) -> dict[str, Any]:
        """Return the facts for one layer's provenance, without the empty ones."""
        found = {
            "state_dict": self.state_dict,
            "module": self.modules.get(layer),
            "warnings": self.warnings,
        }
        return {name: value for name, value in found.items() if value}


def options_of(settings: ModelSettings) -> dict[str, Any]:
    """Return the settings that go into a recipe only when set, so that other recipes stay."""
    return {
        key: value
        for key, value in settings.items()
        if key in ("arguments", "preprocessing", "state_dict")
    }


def checked_preprocessing(recipe: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """Return the recipe's `preprocessing`, which may have only these keys."""
    given = recipe.get("preprocessing", {})
    if not isinstance(given, Mapping):
        raise ValueError(f"`preprocessing` must be a mapping with some of {listing(keys)}.")
    for key in set(given) - set(keys):
        raise unknown("key of `preprocessing`:", key, keys)
    return dict(given)


class Encoder(Protocol):
    """A loaded model, as `load` returns it."""

    device_name: str
    facts: Facts

    def prepare(self, items: Iterable[Any], /) -> Any:
        """Make one batch ready, as an array or a list of them. Several threads call this while
        earlier batches are encoded. Each image is decoded when it is reached, so shrink it then.

        An item is an image's pixels, a text, or a sound file's bytes."""

    def encode(self, batches: Iterable[Any]) -> dict[int, Floats]:
        """The (N, d) float32 vectors of all batches, for `FINAL` and each layer asked for."""


@runtime_checkable
class TextTower(Protocol):
    def encode_text(self, prompts: Sequence[str]) -> Floats:
        """The (prompts, d) vectors of a text tower."""
