"""timm models, without their classifier."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from timm.data.config import resolve_model_data_config
from timm.data.transforms_factory import create_transform
from timm.models import get_pretrained_cfg, is_model, load_state_dict

from composcope.encoders.contract import Options, Weights
from composcope.encoders.hub import checkpoint, model_files
from composcope.encoders.network import LIBRARIES, NetworkEncoder, longest_stack
from composcope.encoders.resize import Preprocessing


def locate(settings: Mapping[str, Any]) -> Weights:
    name, pretrained = settings["name"], settings.get("pretrained")
    if not is_model(name):
        raise ValueError(f"timm has no model {name!r}.")
    recipe: dict[str, Any] = {"name": name, "pooling": "timm's own, with num_classes=0"}
    files = []
    if pretrained == "random":
        recipe["seed"] = settings.get("seed", 0)
    elif pretrained:
        recipe["local"] = True
        files = [checkpoint(pretrained)]
    else:
        config = get_pretrained_cfg(name)
        if config is None or not config.hf_hub_id:
            raise ValueError(f"timm publishes no weights for {name!r}. Set `pretrained`.")
        found = model_files(config.hf_hub_id, settings.get("revision"))
        files = [path for path in found if path.suffix in (".safetensors", ".bin")][:1]
    return Weights(recipe, files, (*LIBRARIES, "timm"))


def load(weights: Weights, options: Options) -> "TimmEncoder":
    name = weights.recipe["name"]
    torch.manual_seed(weights.recipe.get("seed", 0))
    if weights.files and not weights.recipe.get("local"):
        overlay = {"file": str(weights.files[0]), "custom_load": False}
        model = timm.create_model(name, True, num_classes=0, pretrained_cfg_overlay=overlay)
    else:
        model = timm.create_model(name, pretrained=False, num_classes=0)
        if weights.files:
            _load_checkpoint(model, weights.files[0])
    return TimmEncoder(model, options)


def _load_checkpoint(model: Any, path: Path) -> None:
    """Load all but the classifier, which may have any number of classes."""
    classifier = model.pretrained_cfg.get("classifier") or ()
    heads = tuple(
        f"{name}." for name in ([classifier] if isinstance(classifier, str) else classifier)
    )
    state = load_state_dict(str(path), weights_only=True)
    model.load_state_dict({key: value for key, value in state.items() if not key.startswith(heads)})


class TimmEncoder(NetworkEncoder):
    def __init__(self, model: torch.nn.Module, options: Options) -> None:
        self._pipeline = create_transform(**resolve_model_data_config(model), is_training=False)
        self.channels_last = getattr(model, "output_fmt", "") == "NHWC"
        super().__init__(model, options)

    def transform(self, images: list[Image.Image]) -> torch.Tensor:
        return torch.stack([self._pipeline(image) for image in images])

    def preprocessing(self) -> Preprocessing:
        return Preprocessing.from_torchvision(self._pipeline)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(self.module(inputs))

    def blocks(self) -> Sequence[torch.nn.Module]:
        stages = getattr(self.module, "feature_info", [])
        named = [self.module.get_submodule(stage["module"]) for stage in stages]
        return named or longest_stack(self.module)
