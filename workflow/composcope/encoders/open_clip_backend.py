"""open_clip models: a published tag, a hub repository, a local checkpoint, or random weights."""

import json
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import open_clip
import torch
from huggingface_hub import snapshot_download, try_to_load_from_cache
from open_clip.modified_resnet import ModifiedResNet
from open_clip.transformer import QuickGELU, ResidualAttentionBlock, VisionTransformer
from PIL import Image

from composcope.core.arrays import Floats
from composcope.encoders.checkpoints import find_weights, misfits, read_checkpoint
from composcope.encoders.contract import Facts, Options, Weights, checked_preprocessing, options_of
from composcope.encoders.hub import cached_folder, files_without_weights, has_tokenizer, model_files
from composcope.encoders.network import (
    LIBRARIES,
    NetworkEncoder,
    Preprocessing,
    main_stack,
    timm_blocks,
)
from composcope.registry.settings import ModelSettings
from composcope.util.messages import listing, unknown

_LIBRARIES = (*LIBRARIES, "open_clip_torch", "timm")
_POOLING = "encode_image, not normalised"
_PREPROCESSING_KEYS = ("mean", "std", "interpolation", "resize_mode")
_OPENAI = {
    "mean": open_clip.OPENAI_DATASET_MEAN,
    "std": open_clip.OPENAI_DATASET_STD,
    "interpolation": "bicubic",
    "resize_mode": "shortest",
}
_CONFIG = "open_clip_config.json"


def locate(settings: ModelSettings) -> Weights:
    """Return the weights and recipe of a repository, a tag, a checkpoint or a random model."""
    name, pretrained = settings["name"], settings.get("pretrained")
    recipe: dict[str, Any] = {"pooling": _POOLING, **options_of(settings)}
    if name.startswith(("hf-hub:", "local-dir:")):
        if pretrained:
            raise ValueError(f"{name} brings its own weights, so leave `pretrained` out.")
        files = model_files(name.split(":", 1)[1], settings.get("revision"), _lacks_files)
        config = json.loads((files[0].parent / _CONFIG).read_bytes())["model_cfg"]
        return Weights(recipe, files, _LIBRARIES, True, text_files=_text_files(config, None))

    config = open_clip.get_model_config(name)
    if config is None:
        raise ValueError(f"open_clip has no model {name!r}.")
    recipe["name"] = name
    warnings: list[str] = []
    if isinstance(tag := recipe.get("preprocessing"), str):
        if not open_clip.get_pretrained_cfg(name, tag):
            raise unknown(f"tag of {name}:", tag, open_clip.list_pretrained_tags_by_model(name))
        recipe["preprocessing"] = _preprocessing_of(name, tag)
    given = checked_preprocessing(recipe, _PREPROCESSING_KEYS)
    if pretrained == "random":
        recipe["seed"] = settings.get("seed", 0)
        return Weights(recipe, [], _LIBRARIES, text_files=_text_files(config, None))
    if not pretrained:
        raise ValueError("Set `pretrained` to a tag, to a checkpoint's path, or to `random`.")

    if published := open_clip.get_pretrained_cfg(name, pretrained):
        if bool(published.get("quick_gelu")) != bool(config.get("quick_gelu")):
            raise ValueError(
                f"The weights {pretrained!r} and the model {name!r} disagree about QuickGELU, "
                "which gives wrong embeddings. Add or remove '-quickgelu' in the name."
            )
        recipe["preprocessing"] = _preprocessing_of(name, pretrained) | given
        path = _published_checkpoint(published)
    elif (path := Path(pretrained)).is_file():
        usual, warnings = _usual_preprocessing(name, given)
        # OpenAI's is open_clip's default. Leaving it out keeps the recipe of stored vectors.
        if usual | given != _OPENAI:
            recipe["preprocessing"] = usual | given
    else:
        tags = open_clip.list_pretrained_tags_by_model(name)
        raise ValueError(f"{pretrained!r} is neither a file nor one of {name}'s tags, {tags}.")
    return Weights(recipe, [path], _LIBRARIES, True, warnings, text_files=_text_files(config, name))


def _lacks_files(folder: Path) -> bool:
    text = json.loads((folder / _CONFIG).read_bytes())["model_cfg"].get("text_cfg", {})
    return bool(text.get("hf_tokenizer_name")) and not has_tokenizer(folder)


def _text_files(config: Mapping[str, Any], name: str | None) -> list[Path]:
    """Of a tokenizer and a text tower that are kept in other repositories. They are fetched now, so
    that encoding needs no network, but never replaced."""
    text, files = config.get("text_cfg", {}), []
    if name and (repository := text.get("hf_tokenizer_name")):
        if not ((folder := cached_folder(repository)) and has_tokenizer(folder)):
            open_clip.get_tokenizer(name)
        files += files_without_weights(cached_folder(repository) or Path(repository))
    if tower := text.get("hf_model_name"):
        if not ((folder := cached_folder(tower)) and (folder / "config.json").exists()):
            folder = Path(snapshot_download(tower, allow_patterns="config.json"))
        files.append(folder / "config.json")
    return files


def _preprocessing_of(name: str, tag: str) -> dict[str, Any]:
    published = open_clip.get_pretrained_cfg(name, tag)
    return {key: published.get(key) for key in _PREPROCESSING_KEYS}


def _usual_preprocessing(name: str, given: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """For a checkpoint, which does not record it: what the architecture's published tags agree
    on."""
    tags = open_clip.list_pretrained_tags_by_model(name)
    published = [_preprocessing_of(name, tag) for tag in tags]
    usual, unknown_keys = dict(_OPENAI), [key for key in _PREPROCESSING_KEYS if key not in given]
    for key in _PREPROCESSING_KEYS:
        choices = {_hashable(each[key] or _OPENAI[key]) for each in published}
        if len(choices) == 1:
            usual[key] = choices.pop()
        elif choices and key not in given:
            raise ValueError(
                f"The checkpoint does not record its preprocessing, and {name}'s published weights "
                f"differ in their {key}. Set `preprocessing` to the tag that it was trained from "
                f"({listing(tags, 3)}), or to its values."
            )
    warning = (
        f"{name} has no published weights, so the checkpoint gets open_clip's default "
        f"{listing(unknown_keys)}. If it was trained with others, set `preprocessing`."
    )
    return usual, [warning] * bool(unknown_keys and not tags)


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _published_checkpoint(published: Mapping[str, Any]) -> Path:
    repository, _, filename = published.get("hf_hub", "").rpartition("/")
    if repository:
        cached = try_to_load_from_cache(repository, filename or "open_clip_model.safetensors")
        if isinstance(cached, str):
            return Path(cached)
    return Path(open_clip.download_pretrained(published))


def load(weights: Weights, options: Options) -> "OpenClipEncoder":
    """Return the encoder for images, which also holds the text tower."""
    recipe, facts = weights.recipe, Facts()
    name = recipe.get("name") or f"local-dir:{weights.files[0].parent}"
    arguments = dict(recipe.get("arguments", {}))
    if "img_size" in arguments:
        arguments["force_image_size"] = arguments.pop("img_size")
    for key, value in checked_preprocessing(recipe, _PREPROCESSING_KEYS).items():
        arguments[f"image_{key}"] = value
    if "seed" in recipe:
        torch.manual_seed(recipe["seed"])
    # It would warn of random weights: they are either meant, or replaced below.
    logging.getLogger("open_clip").setLevel(logging.ERROR)
    model, _, pipeline = open_clip.create_model_and_transforms(
        name, pretrained_text=False, **arguments
    )
    if "name" in recipe and weights.files:
        facts = _load_checkpoint(model, weights.files[0], recipe.get("state_dict"))
    return OpenClipEncoder(name, model, pipeline, options, facts)


def _load_checkpoint(model: Any, path: Path, wanted: str | None) -> Facts:
    # The text tower's keys have changed between releases of open_clip, which converts them.
    own = {key: tensor for key, tensor in model.state_dict().items() if key.startswith("visual.")}
    foreign_format = path.suffix in (".npz", ".npy")
    found = (
        None
        if foreign_format
        else find_weights(read_checkpoint(path), own, ("state_dict", ""), wanted)
    )
    if found is None:
        # open_clip also converts some other projects' formats, and refuses whatever does not fit.
        open_clip.load_checkpoint(model, str(path))
        return Facts()
    warnings = found.warnings
    if resized := misfits(found.state, own):
        warnings.append(
            f"The checkpoint has another image size, so {listing(resized, 2)} was resized. To "
            "keep its own size, set `arguments: {img_size: …}`."
        )
    with TemporaryDirectory() as folder:
        torch.save(found.state, plain := Path(folder, "weights.pt"))
        open_clip.load_checkpoint(model, str(plain))
    return Facts(found.place, warnings=warnings)


class OpenClipEncoder(NetworkEncoder):
    def __init__(
        self, name: str, model: Any, pipeline: Any, options: Options, facts: Facts
    ) -> None:
        self._name, self._pipeline = name, pipeline
        self.channels_last = (
            getattr(getattr(model.visual, "trunk", None), "output_fmt", "") == "NHWC"
        )
        if type(model.visual) is VisionTransformer:
            _skip_needless_work(model.visual, options.layers)
        super().__init__(model, options, facts)

    def transform(self, images: list[Image.Image]) -> torch.Tensor:
        return torch.stack([self._pipeline(image) for image in images])

    def preprocessing(self) -> Preprocessing:
        return Preprocessing.from_torchvision(self._pipeline)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(self.module.encode_image(inputs, normalize=False))

    def blocks(self) -> Sequence[torch.nn.Module]:
        tower = self.module.visual
        if isinstance(tower, ModifiedResNet):
            return [tower.layer1, tower.layer2, tower.layer3, tower.layer4]
        if hasattr(tower, "trunk"):
            return timm_blocks(tower.trunk)
        return (
            list(tower.transformer.resblocks)
            if hasattr(tower, "transformer")
            else main_stack(tower)
        )

    @cached_property
    def tokenizer(self) -> Any:
        return open_clip.get_tokenizer(self._name)

    @torch.inference_mode()
    def encode_text(self, prompts: Sequence[str]) -> Floats:
        tokens = self.tokenizer(list(prompts)).to(self.device)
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
