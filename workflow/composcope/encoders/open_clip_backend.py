"""open_clip models: a published tag, a hub repository, a local checkpoint, or random weights."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import open_clip
import torch
from huggingface_hub import try_to_load_from_cache
from open_clip.transformer import QuickGELU, ResidualAttentionBlock, VisionTransformer
from PIL import Image

from composcope.arrays import Floats
from composcope.encoders.contract import Options, Weights
from composcope.encoders.hub import model_files
from composcope.encoders.network import LIBRARIES, NetworkEncoder, longest_stack
from composcope.encoders.resize import Preprocessing

_LIBRARIES = (*LIBRARIES, "open_clip_torch", "timm")
_POOLING = "encode_image, not normalised"
_PREPROCESSING_KEYS = ("mean", "std", "interpolation", "resize_mode")


def locate(settings: Mapping[str, Any]) -> Weights:
    name, pretrained = settings["name"], settings.get("pretrained")
    if name.startswith(("hf-hub:", "local-dir:")):
        if pretrained:
            raise ValueError(f"{name} brings its own weights, so leave `pretrained` out.")
        files = model_files(name.split(":", 1)[1], settings.get("revision"))
        return Weights({"pooling": _POOLING}, files, _LIBRARIES, has_text_tower=True)
    config = open_clip.get_model_config(name)
    if config is None:
        raise ValueError(f"open_clip has no model {name!r}.")
    recipe: dict[str, Any] = {"name": name, "pooling": _POOLING}
    if pretrained == "random":
        return Weights(recipe | {"seed": settings.get("seed", 0)}, [], _LIBRARIES)
    if not pretrained:
        raise ValueError("Set `pretrained` to a tag, to a checkpoint's path, or to `random`.")
    if published := open_clip.get_pretrained_cfg(name, pretrained):
        if bool(published.get("quick_gelu")) != bool(config.get("quick_gelu")):
            raise ValueError(
                f"The weights {pretrained!r} and the model {name!r} disagree about QuickGELU, "
                "which gives wrong embeddings. Add or remove '-quickgelu' in the name."
            )
        recipe["preprocessing"] = {key: published.get(key) for key in _PREPROCESSING_KEYS}
        path = _published_checkpoint(published)
    elif not (path := Path(pretrained)).is_file():
        tags = open_clip.list_pretrained_tags_by_model(name)
        raise ValueError(f"{pretrained!r} is neither a file nor one of {name}'s tags, {tags}.")
    if config.get("text_cfg", {}).get("hf_tokenizer_name"):
        open_clip.get_tokenizer(name)  # Fetched now, so that encoding needs no network.
    return Weights(recipe, [path], _LIBRARIES, has_text_tower=True)


def _published_checkpoint(published: Mapping[str, Any]) -> Path:
    repository, _, filename = published.get("hf_hub", "").rpartition("/")
    if repository:
        cached = try_to_load_from_cache(repository, filename or "open_clip_model.safetensors")
        if isinstance(cached, str):
            return Path(cached)
    return Path(open_clip.download_pretrained(published))


def load(weights: Weights, options: Options) -> "OpenClipEncoder":
    recipe, arguments = weights.recipe, {}
    if "name" not in recipe:
        name = f"local-dir:{weights.files[0].parent}"
    else:
        name = recipe["name"]
        arguments = {
            f"image_{key}": value for key, value in recipe.get("preprocessing", {}).items()
        }
        arguments["pretrained"] = str(weights.files[0].absolute()) if weights.files else None
    if "seed" in recipe:
        torch.manual_seed(recipe["seed"])
        logging.getLogger("open_clip").setLevel(logging.ERROR)
    model, _, pipeline = open_clip.create_model_and_transforms(
        name, pretrained_text=False, **arguments
    )
    return OpenClipEncoder(name, model, pipeline, options)


class OpenClipEncoder(NetworkEncoder):
    def __init__(self, name: str, model: Any, pipeline: Any, options: Options) -> None:
        self._name, self._pipeline = name, pipeline
        if type(model.visual) is VisionTransformer:
            _skip_needless_work(model.visual, options.layers)
        super().__init__(model, options)

    def transform(self, images: list[Image.Image]) -> torch.Tensor:
        return torch.stack([self._pipeline(image) for image in images])

    def preprocessing(self) -> Preprocessing:
        return Preprocessing.from_torchvision(self._pipeline)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(self.module.encode_image(inputs, normalize=False))

    def blocks(self) -> Sequence[torch.nn.Module]:
        transformer = getattr(self.module.visual, "transformer", None)
        return list(transformer.resblocks) if transformer else longest_stack(self.module.visual)

    @torch.inference_mode()
    def encode_text(self, prompts: Sequence[str]) -> Floats:
        tokens = open_clip.get_tokenizer(self._name)(list(prompts)).to(self.device)
        return torch.as_tensor(self.module.encode_text(tokens)).cpu().numpy()


@torch.no_grad()
def _skip_needless_work(tower: Any, layers: Sequence[int]) -> None:
    """Rewrite a plain ViT, in place, into one that gives the same output with less work."""
    blocks = tower.transformer.resblocks
    if any(type(block) is not ResidualAttentionBlock for block in blocks):
        return
    for block in blocks:
        if isinstance(getattr(block.mlp, "gelu", None), QuickGELU):
            # x·σ(kx) = silu(kx)/k: with k in the weights, three passes over memory become one.
            block.mlp.c_fc.weight *= 1.702
            block.mlp.c_fc.bias *= 1.702
            block.mlp.c_proj.weight /= 1.702
            block.mlp.gelu = torch.nn.SiLU(inplace=True)
    if tower.attn_pool is None and tower.pool_type == "tok" and len(blocks) not in layers:
        blocks[-1] = _ClassTokenBlock(blocks[-1])


class _ClassTokenBlock(torch.nn.Module):
    """A last block that computes only the class token, the one that is read afterwards."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, tokens: torch.Tensor, attn_mask: None = None) -> torch.Tensor:
        block = self.block
        normed = block.ln_1(tokens)
        first = tokens[:, :1] + block.ls_1(block.attn(normed[:, :1], k_x=normed, v_x=normed))
        return torch.as_tensor(first + block.ls_2(block.mlp(block.ln_2(first))))
