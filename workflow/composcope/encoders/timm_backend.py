"""timm models, without their classifier."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from timm.data.config import resolve_model_data_config
from timm.data.transforms_factory import create_transform
from timm.layers.helpers import to_2tuple
from timm.models import get_pretrained_cfg, is_model

from composcope.encoders.checkpoints import find_weights, misfits, read_checkpoint
from composcope.encoders.contract import Facts, Options, Weights, checked_preprocessing, options_of
from composcope.encoders.hub import checkpoint, model_files
from composcope.encoders.network import LIBRARIES, NetworkEncoder, Preprocessing, timm_blocks
from composcope.registry.settings import ModelSettings
from composcope.util.messages import listing

# Where timm's own loader looks, in its order.
_USUAL_PLACES = ("state_dict_ema", "model_ema", "state_dict", "model", "")
_TRAINING_PARTS = re.compile(r"(decoder|mask_token|head|fc\.|projector|predictor|criterion|loss)")
_PREPROCESSING_KEYS = ("mean", "std", "interpolation", "crop_pct", "crop_mode", "input_size")


def locate(settings: ModelSettings) -> Weights:
    """Return the weights and recipe of a published model, a checkpoint or a random model."""
    name, pretrained = settings["name"], settings.get("pretrained")
    if not is_model(name):
        raise ValueError(f"timm has no model {name!r}.")
    recipe: dict[str, Any] = {"name": name, "pooling": "timm's own, with num_classes=0"}
    recipe |= options_of(settings)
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
    """Return the encoder, with timm's preprocessing for this model."""
    recipe, facts = weights.recipe, Facts()
    arguments = {"num_classes": 0} | recipe.get("arguments", {})
    torch.manual_seed(recipe.get("seed", 0))
    if weights.files and not recipe.get("local"):
        overlay = {"file": str(weights.files[0]), "custom_load": False}
        model = timm.create_model(recipe["name"], True, pretrained_cfg_overlay=overlay, **arguments)
    else:
        model = timm.create_model(recipe["name"], pretrained=False, **arguments)
        if weights.files:
            facts = _load_checkpoint(model, weights.files[0], recipe.get("state_dict"))

    config = resolve_model_data_config(model)
    if size := arguments.get("img_size"):
        config["input_size"] = (3, *to_2tuple(size))
    config |= checked_preprocessing(recipe, _PREPROCESSING_KEYS)
    return TimmEncoder(model, create_transform(**config, is_training=False), options, facts)


def _load_checkpoint(model: Any, path: Path, wanted: str | None) -> Facts:
    """Load all but the classifier, which may have any number of classes."""
    own = model.state_dict()
    found = find_weights(read_checkpoint(path), own, _USUAL_PLACES, wanted)
    if found is None:
        raise ValueError(
            f"{path} holds no set of weights with this model's keys, such as {listing(own, 2)}."
        )
    if keys := misfits(found.state, own):
        raise ValueError(
            f"In {path}, {keys[0]} has the shape {tuple(found.state[keys[0]].shape)}, but the "
            f"model's has {tuple(own[keys[0]].shape)}. Pass what it was built with, as in "
            "`arguments: {img_size: 384}`."
        )
    classifier = model.pretrained_cfg.get("classifier") or ()
    heads = tuple(
        f"{name}." for name in ([classifier] if isinstance(classifier, str) else classifier)
    )
    extra = [key for key in found.state if key not in own and not key.startswith(heads)]
    # A deeper model of the same family has all of this one's keys too.
    if foreign := [key for key in extra if not _TRAINING_PARTS.match(key)]:
        raise ValueError(
            f"{path} has weights that this model lacks: {listing(foreign, 3)}. Check `name` and "
            "`arguments`."
        )
    model.load_state_dict({key: found.state.get(key, own[key]) for key in own})
    unused = (
        [f"These weights of the checkpoint are not used: {listing(extra, 3)}."] if extra else []
    )
    return Facts(found.place, warnings=found.warnings + unused)


class TimmEncoder(NetworkEncoder):
    def __init__(
        self, model: torch.nn.Module, pipeline: Any, options: Options, facts: Facts
    ) -> None:
        self._pipeline = pipeline
        self.channels_last = getattr(model, "output_fmt", "") == "NHWC"
        super().__init__(model, options, facts)

    def transform(self, images: list[Image.Image]) -> torch.Tensor:
        return torch.stack([self._pipeline(image) for image in images])

    def preprocessing(self) -> Preprocessing:
        return Preprocessing.from_torchvision(self._pipeline)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(self.module(inputs))

    def blocks(self) -> Sequence[torch.nn.Module]:
        return timm_blocks(self.module)
