"""The control for sounds: a log-mel spectrogram, shrunk to a fixed size as `pixels` does."""

from collections.abc import Iterable

import numpy as np
from PIL import Image
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from composcope.core.arrays import Floats
from composcope.encoders.contract import CUT_SHORT, FINAL, Facts, Options, Weights
from composcope.io.sounds import LIBRARIES, RATE, WINDOW, decode_sound
from composcope.registry.settings import ModelSettings

# The usual bands for speech, over enough steps to keep the order within a word.
_BANDS, _STEPS = 40, 8
_FILTERS = mel_filter_bank(WINDOW // 2 + 1, _BANDS, 0, RATE / 2, RATE, "slaney", "slaney")


def locate(settings: ModelSettings) -> Weights:
    """Return the recipe. This control has no files."""
    return Weights({"pooling": "none"}, libraries=(*LIBRARIES, "pillow", "transformers"))


def load(weights: Weights, options: Options) -> "LogMel":
    """Return the encoder, which has no settings."""
    return LogMel()


def _shrunk_spectrogram(samples: Floats) -> Floats:
    window, hop = window_function(WINDOW), RATE // 100
    decibels = spectrogram(
        samples, window, WINDOW, hop, power=2, mel_filters=_FILTERS, log_mel="dB", db_range=80
    )
    shrunk = Image.fromarray(decibels).resize((_STEPS, _BANDS), Image.Resampling.BOX)
    return np.asarray(shrunk).ravel()


class LogMel:
    device_name, facts = "cpu", Facts()

    def prepare(self, sounds: Iterable[bytes]) -> Floats:
        return np.array([_shrunk_spectrogram(decode_sound(data)) for data in sounds], np.float32)

    def encode(self, batches: Iterable[Floats]) -> dict[int, Floats]:
        vectors = np.vstack([*batches])
        return {FINAL: vectors, CUT_SHORT: np.zeros((len(vectors), 1), np.float32)}
