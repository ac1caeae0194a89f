"""What the torch backends share: precision, batches, intermediate layers."""

import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import interpolate
from torchvision import transforms
from torchvision.transforms.functional import center_crop

from composcope.core.arrays import Floats
from composcope.encoders.contract import FINAL, Facts, Options
from composcope.io.images import Pixels

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Preprocessing:
    """`size` is the shorter side, or (height, width). `crop` is (height, width), or None."""

    size: int | tuple[int, int]
    crop: tuple[int, int] | None
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __post_init__(self) -> None:
        if self.interpolation not in ("bilinear", "bicubic"):
            raise unsupported(f"{self.interpolation} interpolation")

    @classmethod
    def from_torchvision(cls, pipeline: Any) -> "Preprocessing":
        """Return the description of a torchvision pipeline that resizes and normalises."""
        steps = {type(step): step for step in pipeline.transforms}
        if transforms.Resize not in steps or transforms.Normalize not in steps:
            raise unsupported("preprocessing")
        resize, normalise = steps[transforms.Resize], steps[transforms.Normalize]
        crop = steps.get(transforms.CenterCrop)
        return cls(
            resize.size if isinstance(resize.size, int) else tuple(resize.size),
            tuple(crop.size) if crop else None,
            resize.interpolation.value,
            tuple(map(float, normalise.mean)),
            tuple(map(float, normalise.std)),
        )

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        """(n, height, width, 3) bytes to the model's (n, 3, H, W) input."""
        values = images.permute(0, 3, 1, 2).contiguous().float()
        height, width = values.shape[2:]
        if isinstance(self.size, int):
            shorter = min(height, width)
            target = (int(self.size * height / shorter), int(self.size * width / shorter))
        else:
            target = self.size
        # Pillow resizes the width first and rounds to bytes after each axis.
        for size in ((height, target[1]), target):
            values = interpolate(values, size, mode=self.interpolation, antialias=True)
            values = values.clamp_(0, 255).add_(0.5).floor_()
        if self.crop:
            values = center_crop(values, list(self.crop))
        # Channel by channel with plain numbers: copying a tensor to a GPU would wait for it.
        for channel, (mean, std) in enumerate(zip(self.mean, self.std, strict=True)):
            values[:, channel].sub_(255 * mean).div_(255 * std)
        return values


def unsupported(what: str) -> ValueError:
    """Return the error for a preprocessing step that cannot run on the device."""
    return ValueError(f"`resize: device` cannot do this model's {what}. Use `resize: reference`.")


LIBRARIES = ("torch", "torchvision", "pillow")


class TorchEncoder(ABC):
    """Holds a model on its device, and runs it in the precision and the batches that fit."""

    def __init__(self, module: torch.nn.Module, options: Options, facts: Facts) -> None:
        self.facts, self.device = facts, torch.device(options.device)
        on_cuda = self.device.type == "cuda"
        self.device_name = torch.cuda.get_device_name(self.device) if on_cuda else self.device.type
        # cuDNN would otherwise run float32 convolutions with a 10-bit mantissa.
        torch.backends.cudnn.allow_tf32 = False
        self.module: Any = module.eval().requires_grad_(False).to(self.device)
        self._reduced = (
            None if options.precision == "float32" else getattr(torch, options.precision)
        )
        self.most_at_once = 2**31

    @abstractmethod
    def _encode_piece(self, piece: Any) -> dict[int, torch.Tensor]: ...

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self._reduced, self._reduced is not None)

    @torch.inference_mode()
    def encode(self, batches: Iterable[Any]) -> dict[int, Floats]:
        """Return the vectors by layer. Batches are halved whenever the memory runs out."""
        # Results stay on the device until the end, so that the host runs ahead of it.
        outputs = defaultdict(list)
        for batch in batches:
            start = 0
            while start < len(batch):
                piece = batch[start : start + self.most_at_once]
                try:
                    for layer, vectors in self._encode_piece(piece).items():
                        outputs[layer].append(vectors)
                    start += len(piece)
                except torch.OutOfMemoryError:
                    if len(piece) == 1:
                        raise ValueError(f"One item does not fit on {self.device_name}.") from None
                    self.most_at_once = len(piece) // 2
                    logger.warning("Out of GPU memory: the batch size is now %d", self.most_at_once)
        return {layer: torch.cat(parts).cpu().numpy() for layer, parts in outputs.items()}


class NetworkEncoder(TorchEncoder):
    """For images. A backend gives its module, `transform`, `preprocessing` and `forward`."""

    channels_last = False
    """Whether 4-D block outputs are (n, height, width, channels)."""

    def __init__(self, module: torch.nn.Module, options: Options, facts: Facts) -> None:
        super().__init__(module, options, facts)
        # Only CUDA copies from pinned memory in the background. Elsewhere such a copy can race.
        self._non_blocking = self.device.type == "cuda"
        self._on_device = self.preprocessing() if options.resize == "device" else None
        self._forward: Callable[[torch.Tensor], torch.Tensor] = (
            torch.compile(self.forward) if options.compile else self.forward
        )
        self._captured: dict[int, torch.Tensor] = {}
        blocks = self.blocks() if options.layers else []
        facts.modules |= hook_layers(self.module, blocks, options.layers, self._capture)
        with torch.inference_mode():
            noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
            inputs = self.transform([Image.fromarray(noise)]).to(self.device)
            check_repeatable(self.forward(inputs), self.forward(inputs))
        # Larger images would fill the memory on their way to the device.
        self._most_bytes_sent = 16 * inputs.numel()

    @abstractmethod
    def transform(self, images: list[Image.Image]) -> torch.Tensor:
        """The library's own preprocessing."""

    @abstractmethod
    def preprocessing(self) -> Preprocessing:
        """The same, described so that it can run on the device."""

    @abstractmethod
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """(n, 3, H, W) to (n, d)."""

    @abstractmethod
    def blocks(self) -> Sequence[torch.nn.Module]:
        """The image tower's blocks, in order."""

    def encode_text(self, prompts: Sequence[str]) -> Floats:
        raise ValueError("This model has no text tower.")

    def prepare(self, images: Iterable[Pixels]) -> torch.Tensor | list[torch.Tensor]:
        """Each image is either bytes for the device to resize, or the model's own input."""
        ready = [
            torch.from_numpy(np.require(image, requirements="W"))
            if self._on_device and image.size <= self._most_bytes_sent
            else self.transform([Image.fromarray(image)])[0]
            for image in images
        ]
        if len({(image.shape, image.dtype) for image in ready}) > 1:
            return ready
        pinned = self.device.type == "cuda"
        batch = torch.empty((len(ready), *ready[0].shape), dtype=ready[0].dtype, pin_memory=pinned)
        return torch.stack(ready, out=batch)

    def _encode_piece(self, piece: Any) -> dict[int, torch.Tensor]:
        parts = [image[None] for image in piece] if isinstance(piece, list) else [piece]
        moved = (part.to(self.device, non_blocking=self._non_blocking) for part in parts)
        resized = [
            self._on_device(part) if self._on_device and part.dtype == torch.uint8 else part
            for part in moved
        ]
        inputs = torch.cat(resized) if len(resized) > 1 else resized[0]
        with self._autocast():
            final = self._forward(inputs)
        # A copy: a class token is a view that would keep all the other tokens in memory.
        return self._captured | {FINAL: final.to(torch.float32, copy=True)}

    def _capture(self, layer: int, _module: Any, _inputs: Any, output: Any) -> None:
        """Keep a block's output, averaged over its tokens or positions."""
        values = (output[0] if isinstance(output, tuple) else output).float()
        if values.ndim == 4:
            values = values.flatten(1, 2) if self.channels_last else values.flatten(2).mT
        self._captured[layer] = values.mean(dim=1)


def hook_layers(
    module: torch.nn.Module,
    blocks: Sequence[torch.nn.Module],
    layers: Sequence[int],
    hook: Callable[..., None],
) -> dict[int, str]:
    """Have `hook(layer, block, inputs, output)` called for these blocks, and give their names."""
    if layers and max(layers) > len(blocks):
        raise ValueError(f"`layers` asks for block {max(layers)}, but the model has {len(blocks)}.")
    for layer in layers:
        blocks[layer - 1].register_forward_hook(partial(hook, layer))
    names = {part: name for name, part in module.named_modules()}
    return {layer: names[blocks[layer - 1]] for layer in layers}


def check_repeatable(first: torch.Tensor, second: torch.Tensor) -> None:
    """Refuse a model whose two outputs for the same input differ."""
    if (first - second).norm() > 1e-3 * first.norm():
        raise ValueError(
            "The model gives one image two different vectors, even in eval mode. Turn off its "
            "random masking, dropout or augmentation."
        )


def main_stack(module: torch.nn.Module) -> list[torch.nn.Module]:
    """Return a network's blocks: the outermost list of like modules with the most parameters."""

    def stacks(parent: torch.nn.Module) -> Iterator[torch.nn.Module]:
        for child in parent.children():
            is_list = isinstance(child, torch.nn.ModuleList | torch.nn.Sequential)
            if is_list and len({type(block) for block in child.children()}) == 1:
                yield child
            else:
                yield from stacks(child)

    largest = max(
        stacks(module), key=lambda stack: sum(map(torch.numel, stack.parameters())), default=None
    )
    return list(largest.children()) if largest else []


def timm_blocks(model: Any) -> list[torch.nn.Module]:
    """Return the modules that timm's own `features_only` would read."""
    named = [model.get_submodule(stage["module"]) for stage in getattr(model, "feature_info", [])]
    return named or main_stack(model)
