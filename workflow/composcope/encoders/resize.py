"""A model's preprocessing as tensor operations, which run on whichever device holds the bytes."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import interpolate
from torchvision import transforms
from torchvision.transforms.functional import center_crop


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
    return ValueError(f"`resize: device` cannot do this model's {what}. Use `resize: reference`.")
