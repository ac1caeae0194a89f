"""Texts through the text tower of an open_clip model."""

from typing import Any

from composcope.encoders import open_clip_backend
from composcope.encoders.contract import Options, Weights
from composcope.encoders.sequences import Encoded, SequenceEncoder


def load(weights: Weights, options: Options) -> "TowerEncoder":
    """Return the encoder for texts."""
    return TowerEncoder(open_clip_backend.load(weights, Options(options.device)), options)


class TowerEncoder(SequenceEncoder):
    def __init__(self, whole: open_clip_backend.OpenClipEncoder, options: Options) -> None:
        self._model, self._tokenizer = whole.module, whole.tokenizer
        tower = self._model.text if hasattr(self._model, "text") else self._model.transformer
        super().__init__(tower, options, whole.facts)

    def forward(self, items: list[Any]) -> Encoded:
        length = self._tokenizer.context_length
        padding = self._tokenizer([""])[0, -1]
        # Given more room, a text that fits has only padding there.
        longer = self._tokenizer(items, context_length=length + 2)
        tokens = self._tokenizer(items)
        vectors = self._model.encode_text(tokens.to(self.device))
        return Encoded(vectors, tokens != padding, (longer[:, length] != padding).tolist())
