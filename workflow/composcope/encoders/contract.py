"""What a backend provides. A backend is a module of this package with two names:

- `locate(settings) -> Weights` finds or downloads the weights;
- `load(weights, options) -> Encoder` builds the model from local files alone.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from composcope.arrays import Floats
from composcope.files.images import Pixels

FINAL = 0
"""The layer number of a model's own output. Its blocks count from 1."""


@dataclass(frozen=True)
class Weights:
    """A model on disk. The content of `files` and the `recipe` decide its vectors."""

    recipe: dict[str, Any]
    files: list[Path] = field(default_factory=list)
    libraries: tuple[str, ...] = ()
    has_text_tower: bool = False


@dataclass(frozen=True)
class Options:
    device: str = "cpu"
    precision: str = "float32"
    resize: str = "reference"
    compile: bool = False
    layers: tuple[int, ...] = ()


class Encoder(Protocol):
    device_name: str

    def prepare(self, images: Sequence[Pixels]) -> Any:
        """Make one batch ready. Several threads call this while earlier batches are encoded."""

    def encode(self, batches: Iterable[Any]) -> dict[int, Floats]:
        """The (N, d) float32 vectors of all batches, for `FINAL` and each layer asked for."""

    def encode_text(self, prompts: Sequence[str]) -> Floats:
        """The (prompts, d) vectors of a text tower."""
