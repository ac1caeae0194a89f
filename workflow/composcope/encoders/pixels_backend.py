"""The raw-pixel control: each image shrunk and flattened."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

from composcope.core.arrays import Floats
from composcope.encoders.contract import FINAL, Facts, Options, Weights
from composcope.io.images import Pixels
from composcope.registry.settings import ModelSettings


def locate(settings: ModelSettings) -> Weights:
    """Return the recipe. This control has no files."""
    return Weights({"size": settings.get("size", 16), "pooling": "none"}, libraries=("pillow",))


def load(weights: Weights, options: Options) -> "PixelEncoder":
    """Return the encoder for the recipe's size."""
    return PixelEncoder(weights.recipe["size"])


class PixelEncoder:
    device_name = "cpu"

    def __init__(self, size: int) -> None:
        self._size, self.facts = (size, size), Facts()

    def prepare(self, images: Iterable[Pixels]) -> Floats:
        small = [
            Image.fromarray(image).resize(self._size, Image.Resampling.BOX) for image in images
        ]
        return np.array(small, dtype=np.float32).reshape(len(small), -1) / 255

    def encode(self, batches: Iterable[Floats]) -> dict[int, Floats]:
        return {FINAL: np.vstack(list(batches))}
