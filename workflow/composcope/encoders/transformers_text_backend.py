"""Texts through a plain transformers model, or through the text tower of CLIP or SigLIP."""

from typing import Any

import torch
import transformers

from composcope.encoders.contract import Options, Weights
from composcope.encoders.sequences import (
    Encoded,
    SequenceEncoder,
    cut_short,
    last_real,
    masked_mean,
    token_limit,
)
from composcope.encoders.transformers_backend import load_model, tower_length, tower_tokens


def load(weights: Weights, options: Options) -> SequenceEncoder:
    """Return the encoder for a dual encoder's text tower, or for a plain text model."""
    return (
        TowerEncoder(weights, options) if weights.has_text_tower else TextEncoder(weights, options)
    )


class TextEncoder(SequenceEncoder):
    def __init__(self, weights: Weights, options: Options) -> None:
        folder, self._pooling = weights.files[0].parent, weights.recipe["pooling"]
        model, facts = load_model(folder, self._pooling, weights.recipe.get("arguments", {}))
        self._model = model.get_encoder() if model.config.is_encoder_decoder else model
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
            folder, padding_side="right"
        )
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._limit = token_limit(self._tokenizer, self._model)
        super().__init__(self._model, options, facts, self._pooling)
        if self._pooling == "cls" and self._sees_only_its_start():
            raise ValueError(
                "This model reads from left to right and has no class token, so `pooling: cls` "
                "would embed only the first word. Set `pooling: last` or `mean`."
            )

    def _sees_only_its_start(self) -> bool:
        short, long = self.forward(["a", "a cup on the table"]).vectors
        return bool((short - long).norm() < 1e-5 * long.norm())

    def forward(self, items: list[Any]) -> Encoded:
        tokens = self._tokenizer(
            items, padding=True, truncation=True, max_length=self._limit, return_tensors="pt"
        )
        output, mask = self._model(**tokens.to(self.device)), tokens["attention_mask"]
        states = output.last_hidden_state
        if self._pooling == "pooler":
            if (vectors := output.get("pooler_output")) is None:
                raise ValueError("This model has no pooled output. Set `pooling: mean` or `last`.")
        elif self._pooling == "cls":
            # XLNet puts its class token last. Without one, the first token serves.
            is_class = tokens["input_ids"] == (self._tokenizer.cls_token_id or -1)
            vectors = states[torch.arange(len(items)), is_class.int().argmax(dim=1)]
        else:
            vectors = (last_real if self._pooling == "last" else masked_mean)(states, mask)
        return Encoded(vectors, mask, cut_short(self._tokenizer, items, mask, self._limit))


class TowerEncoder(SequenceEncoder):
    def __init__(self, weights: Weights, options: Options) -> None:
        folder = weights.files[0].parent
        self._model, facts = load_model(folder, "pooler", weights.recipe.get("arguments", {}))
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
        self._model.eval().to(options.device)
        super().__init__(self._model.text_model, options, facts)

    def forward(self, items: list[Any]) -> Encoded:
        tokens = tower_tokens(self._tokenizer, self._model.config, items)
        mask = tokens.get("attention_mask", tokens["input_ids"] != self._tokenizer.pad_token_id)
        cut = cut_short(self._tokenizer, items, mask, tower_length(self._model.config))
        vectors = self._model.get_text_features(**tokens.to(self.device)).pooler_output
        return Encoded(vectors, mask, cut)
