"""What the models for texts and sounds share. Items of like length are batched together, and only
real tokens or frames are averaged, so that no vector depends on its batch."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from composcope.core.arrays import Floats
from composcope.encoders.contract import CUT_SHORT, FINAL, Facts, Options
from composcope.encoders.network import TorchEncoder, hook_layers, main_stack


class Encoded(NamedTuple):
    """(n, d) vectors; an (n, positions) mask of the real positions; and which items were cut."""

    vectors: torch.Tensor
    mask: torch.Tensor
    cut_short: Sequence[bool]


def masked_mean(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Return each item's mean state over its real positions."""
    weights = mask.to(states.device, torch.float32)[:, :, None]
    return (states * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1)


def last_real(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Return each item's state at its last real position, whichever side is padded."""
    places = mask.to(states.device).long().cumsum(dim=1).argmax(dim=1)
    return states[torch.arange(len(states)), places].float()


def cut_short(tokenizer: Any, texts: Sequence[str], mask: torch.Tensor, limit: int) -> list[bool]:
    """Say which texts exceed the `limit`. Only those that about fill it are tokenized again."""
    return [
        used >= limit - 1 and len(tokenizer(text, verbose=False)["input_ids"]) > limit
        for text, used in zip(texts, mask.sum(dim=1).tolist(), strict=True)
    ]


def token_limit(tokenizer: Any, model: Any) -> int:
    """Return the most tokens that a model can read.

    XLNet's config says −1 for no limit, and RoBERTa's positions start after its padding's.
    """
    positions = getattr(model.config, "max_position_embeddings", -1)
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    if (padding := getattr(table, "padding_idx", None)) is not None:
        positions -= padding + 1
    return int(min(tokenizer.model_max_length, positions if positions > 0 else 2**31))


@contextmanager
def padded_on_the_right(sentence_model: Any) -> Iterator[bool]:
    """Padding on the left shifts a text's positions, and so ties its vector to its batch. This
    also keeps the tokenizers within the models' positions, and says if any padded on the left."""
    parts = [part for part in sentence_model.modules() if hasattr(part, "auto_model")]
    models = {part.tokenizer: part.auto_model for part in parts if part.tokenizer is not None}
    before = {each: (each.padding_side, each.model_max_length) for each in models}
    try:
        for tokenizer, model in models.items():
            tokenizer.padding_side = "right"
            tokenizer.model_max_length = token_limit(tokenizer, model)
        yield any(side == "left" for side, _ in before.values())
    finally:
        for tokenizer, settings in before.items():
            tokenizer.padding_side, tokenizer.model_max_length = settings


class SequenceEncoder(TorchEncoder):
    """The base for texts and sounds. A backend gives its module and `forward`."""

    def __init__(
        self, module: torch.nn.Module, options: Options, facts: Facts, pooling: str = "mean"
    ) -> None:
        """The `layers` are the blocks of `module`. They are averaged, unless `pooling` is last."""
        super().__init__(module, options, facts)
        self._pool_layer = last_real if pooling == "last" else masked_mean
        self._states: dict[int, torch.Tensor] = {}
        facts.modules |= hook_layers(module, main_stack(module), options.layers, self._keep)

    @abstractmethod
    def forward(self, items: list[Any]) -> Encoded: ...

    def prepare(self, items: Iterable[Any]) -> list[Any]:
        return [*items]

    def encode(self, batches: Iterable[list[Any]]) -> dict[int, Floats]:
        """Encode the items from the longest to the shortest, and return them in their order."""
        batches = [*batches]
        items, size = [item for batch in batches for item in batch], len(batches[0])
        order = np.argsort([-len(item) for item in items], kind="stable")
        by_length = [items[place] for place in order]
        found = super().encode(
            by_length[start : start + size] for start in range(0, len(items), size)
        )
        return {key: vectors[order.argsort()] for key, vectors in found.items()}

    def _encode_piece(self, piece: Any) -> dict[int, torch.Tensor]:
        with self._autocast():
            vectors, mask, cut = self.forward(piece)
        # Longformer and its like add padding of their own.
        layers = {
            layer: self._pool_layer(states[:, : mask.shape[1]], mask)
            for layer, states in self._states.items()
        }
        return layers | {FINAL: vectors.float(), CUT_SHORT: torch.tensor(cut).float()[:, None]}

    def _keep(self, layer: int, block: Any, _inputs: Any, output: Any) -> None:
        states = output[0] if isinstance(output, tuple) else output
        # Inside XLNet, positions come before items.
        self._states[layer] = states.transpose(0, 1) if "XLNet" in type(block).__name__ else states
