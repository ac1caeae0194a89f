"""An item is an image, a text or a sound. Which of them a data set has, and a model reads."""

from collections.abc import Mapping
from typing import Any

from .datasets import KINDS

PLURALS = {"image": "images", "text": "sentences", "sound": "sounds"}
COLUMN_KEYS = {"image": "image_column", "text": "text_column", "sound": "audio_column"}
SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")

# For each backend of the config, the module that encodes each kind of item.
BACKENDS = {
    "open_clip": {"image": "open_clip", "text": "open_clip_text"},
    "timm": {"image": "timm"},
    "transformers": {
        "image": "transformers",
        "text": "transformers_text",
        "sound": "transformers_sound",
    },
    "sentence_transformers": {"text": "sentence_transformers"},
    "pixels": {"image": "pixels"},
    "bag_of_words": {"text": "bag_of_words"},
    "log_mel": {"sound": "log_mel"},
}
NEED_NO_GPU = ("pixels", "bag_of_words", "log_mel")


def items_of(dataset: Mapping[str, Any]) -> str:
    named = [kind for kind, key in COLUMN_KEYS.items() if key in dataset]
    if len(named) > 1:
        raise ValueError(f"A data set takes only one of {', '.join(COLUMN_KEYS.values())}.")
    if dataset.get("pattern", "").lower().endswith(SOUND_SUFFIXES):
        return "sound"
    return named[0] if named else KINDS[dataset.get("kind", "table")].items


def reads(model: Mapping[str, Any]) -> list[str]:
    """As far as the config tells. Only the weights show what a transformers model is for."""
    return [kind for kind in BACKENDS[model["backend"]] if kind in model.get("reads", PLURALS)]
