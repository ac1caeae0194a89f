"""Sounds through Whisper's encoder or a model like wav2vec2, averaged over their frames."""

import math
from collections.abc import Iterable
from typing import Any

import torch
import transformers

from composcope.encoders.contract import Options, Weights
from composcope.encoders.sequences import Encoded, SequenceEncoder, masked_mean
from composcope.encoders.transformers_backend import load_model
from composcope.io.sounds import RATE, decode_sound

# Whisper's window. The memory that other models need grows with the square of the length.
_MOST_SAMPLES = 30 * RATE


def load(weights: Weights, options: Options) -> "SoundEncoder":
    """Return the encoder for sounds."""
    return SoundEncoder(weights, options)


class SoundEncoder(SequenceEncoder):
    def __init__(self, weights: Weights, options: Options) -> None:
        folder = weights.files[0].parent
        if weights.recipe["pooling"] != "mean":
            raise ValueError("Sounds are averaged over their frames, so leave `pooling` out.")
        self._extractor: Any = transformers.AutoFeatureExtractor.from_pretrained(folder)
        model, facts = load_model(folder, "mean", weights.recipe.get("arguments", {}))
        self._is_whisper = model.config.model_type == "whisper"
        if not self._is_whisper and not hasattr(model.config, "conv_dim"):
            raise ValueError("Of the models for sound, only Whisper and those like wav2vec2 work.")
        self._model = model.get_encoder() if self._is_whisper else model
        super().__init__(self._model, options, facts)
        # wav2vec2-base takes no attention mask, so padding would change its vectors. On a CPU,
        # Whisper is fastest with one sound at a time.
        if not self._is_whisper or options.device == "cpu":
            self.most_at_once = 1

    def prepare(self, items: Iterable[bytes]) -> list[Any]:
        return [decode_sound(data)[: _MOST_SAMPLES + 1].copy() for data in items]

    def forward(self, items: list[Any]) -> Encoded:
        sounds = [sound[:_MOST_SAMPLES] for sound in items]
        with torch.autocast("cpu", enabled=False):  # The spectrogram needs every digit.
            inputs = self._extractor(sounds, sampling_rate=RATE, return_tensors="pt")
        states = self._model(**inputs.to(self.device)).last_hidden_state
        count = states.shape[1]
        padded = _MOST_SAMPLES if self._is_whisper else len(sounds[0])
        frames = torch.tensor([math.ceil(count * len(sound) / padded) for sound in sounds])
        mask = torch.arange(count) < frames[:, None]
        return Encoded(
            masked_mean(states, mask), mask, [len(sound) > _MOST_SAMPLES for sound in items]
        )
