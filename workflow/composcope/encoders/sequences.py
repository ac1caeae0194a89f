"""What the models for texts and sounds share. Items of like length are batched together, and only
real tokens or frames are averaged, so that no vector depends on its batch."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from composcope.common.arrays import Floats
from composcope.encoders.contract import CUT_SHORT, FINAL, Facts, Options
from composcope.encoders.network import hook_layers, main_stack


class Encoded(NamedTuple):
    """(n, d) vectors; an (n, positions) mask of the real positions; and which items were cut."""

    vectors: torch.Tensor
    mask: torch.Tensor
    cut_short: Sequence[bool]


def masked_mean(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    weights = mask.to(states.device, torch.float32)[:, :, None]
    return (states * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1)


def cut_short(tokenizer: Any, texts: Sequence[str], mask: torch.Tensor, limit: int) -> list[bool]:
    """Only texts that about fill the `limit` are tokenized again."""
    return [
        used >= limit - 1 and len(tokenizer(text, verbose=False)["input_ids"]) > limit
        for text, used in zip(texts, mask.sum(dim=1).tolist(), strict=True)
    ]


class SequenceEncoder(ABC):
    most_at_once = 2**31

    def __init__(self, module: torch.nn.Module, options: Options, facts: Facts) -> None:
        """The `layers` are the blocks of `module`."""
        self.facts, self.device, self._precision = (
            facts,
            torch.device(options.device),
            options.precision,
        )
        on_cuda = self.device.type == "cuda"
        self.device_name = torch.cuda.get_device_name(self.device) if on_cuda else self.device.type
        torch.backends.cudnn.allow_tf32 = False
        module.eval().requires_grad_(False).to(self.device)
        self._states: dict[int, torch.Tensor] = {}
        facts.modules |= hook_layers(module, main_stack(module), options.layers, self._keep)

    @abstractmethod
    def forward(self, items: list[Any]) -> Encoded: ...

    def prepare(self, items: Iterable[Any]) -> list[Any]:
        return [*items]

    @torch.inference_mode()
    def encode(self, batches: Iterable[list[Any]]) -> dict[int, Floats]:
        batches = [*batches]
        items = [item for batch in batches for item in batch]
        order = np.argsort([-len(item) for item in items], kind="stable")
        size, outputs = min(len(batches[0]), self.most_at_once), defaultdict(list)
        reduced = None if self._precision == "float32" else getattr(torch, self._precision)
        for start in range(0, len(items), size):
            try:
                with torch.autocast(self.device.type, reduced, reduced is not None):
                    found = self.forward([items[place] for place in order[start : start + size]])
            except torch.OutOfMemoryError:
                raise ValueError(f"{size} items do not fit at once. Lower `batch_size`.") from None
            outputs[FINAL].append(found.vectors.float())
            outputs[CUT_SHORT].append(torch.tensor(found.cut_short).float()[:, None])
            for layer, states in self._states.items():
                outputs[layer].append(masked_mean(states, found.mask))
        return {
            key: torch.cat(parts).cpu().numpy()[order.argsort()] for key, parts in outputs.items()
        }

    def _keep(self, layer: int, _module: Any, _inputs: Any, output: Any) -> None:
        self._states[layer] = output[0] if isinstance(output, tuple) else output
