"""Hugging Face transformers: vision models, and dual encoders such as CLIP and SigLIP."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from composcope.core.arrays import Floats
from composcope.encoders.contract import Facts, Options, Weights, checked_preprocessing, options_of
from composcope.encoders.hub import has_tokenizer, model_files
from composcope.encoders.network import (
    LIBRARIES,
    NetworkEncoder,
    Preprocessing,
    main_stack,
    unsupported,
)
from composcope.registry.settings import ModelSettings
from composcope.util.messages import listing

_SIGLIP_TOKENS = 64
_FOR_TRAINING = "masked_spec_embed"
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
_PREPROCESSING_KEYS = {
    "mean": "image_mean",
    "std": "image_std",
    "size": "size",
    "crop_size": "crop_size",
}
_CLASS_TOKEN = re.compile(r"cls_token|class_embedding|class_token")
_TASK_HEAD = re.compile(r"(^|\.)(\w*classifier|cls|decoder|lm_head|mask_token|proj_out)(\.|$)")


def locate(settings: ModelSettings) -> Weights:
    """Return the files and recipe of a folder or repository, and what that model can read."""
    files = model_files(settings["name"], settings.get("revision"), _lacks_files)
    folder, reads = files[0].parent, _reads(files[0].parent)
    if not reads:
        missing = "config.json" if not (folder / "config.json").exists() else _PROCESSORS[0]
        raise ValueError(
            f"{folder} lacks {missing}. Save the model there, with its processor or tokenizer."
        )
    pooling = settings.get("pooling", "pooler" if "image" in reads else "mean")
    if pooling == "last" and reads != ("text",):
        raise ValueError("`pooling: last` takes a text's last token, and this is no text model.")
    # Text and image vectors share a space only after the image tower's own pooling.
    reads_text, warnings = _is_dual(folder) and pooling == "pooler", []
    if reads_text and not has_tokenizer(folder):
        reads_text = False
        warnings.append(
            "The model has no tokenizer files, so it gets no zero-shot figures. Save its "
            "tokenizer beside it."
        )
    recipe = {"pooling": pooling, **options_of(settings)}
    libraries = (*LIBRARIES, "transformers", *("av", "soxr") * ("sound" in reads))
    return Weights(recipe, files, libraries, reads_text, warnings, reads + ("text",) * reads_text)


def _reads(folder: Path) -> tuple[str, ...]:
    """Return the kind of item that a folder's model reads, or nothing if its files do not tell."""
    if not (folder / "config.json").exists():
        return ()
    if processors := [folder / name for name in _PROCESSORS if (folder / name).exists()]:
        return ("sound",) if b'"sampling_rate"' in processors[0].read_bytes() else ("image",)
    config = json.loads((folder / "config.json").read_bytes())
    for_text = not config.keys() & {"vision_config", "num_mel_bins", "conv_dim"}
    return ("text",) if for_text and has_tokenizer(folder) else ()


def _is_dual(folder: Path) -> bool:
    config = json.loads((folder / "config.json").read_bytes())
    classifies = "ForImageClassification" in str(config.get("architectures"))
    return "text_config" in config and "vision_config" in config and not classifies


def _lacks_files(folder: Path) -> bool:
    if not _reads(folder):
        return True
    return _is_dual(folder) and not (
        has_tokenizer(folder) and (folder / "tokenizer_config.json").exists()
    )


def load(weights: Weights, options: Options) -> "TransformersEncoder":
    """Return the encoder for images."""
    return TransformersEncoder(weights.files[0].parent, weights.recipe, options)


def load_model(folder: Path, pooling: str, arguments: Mapping[str, Any]) -> tuple[Any, Facts]:
    """Return the model in float32 and its facts. Refuse one that lacks weights it needs."""
    # Imported here because it takes seconds, and `locate` does without it.
    import transformers

    transformers.utils.logging.disable_progress_bar()
    transformers.utils.logging.set_verbosity_error()
    config = transformers.AutoConfig.from_pretrained(folder)
    # MAE hides a random share of the patches even in eval mode.
    unmasked: dict[str, Any] = {"mask_ratio": 0.0} if hasattr(config, "mask_ratio") else {}
    # AutoModel may choose a class without the saved one's projection. But a task's head is
    # unwanted.
    saved = (config.architectures or [""])[0]
    dual_classifier = saved.endswith("ForImageClassification") and hasattr(config, "vision_config")
    own_class = (
        getattr(transformers, saved, None)
        if saved and (not re.search("For|Head", saved) or dual_classifier)
        else None
    )
    model, report = (own_class or transformers.AutoModel).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **unmasked | dict(arguments)
    )
    # transformers fills missing weights with random numbers, and only logs it.
    if missing := [
        key
        for key in report["missing_keys"]
        if (pooling == "pooler" or "pooler" not in key) and not key.endswith(_FOR_TRAINING)
    ]:
        hint = " Set `pooling: cls` or `mean`." if all("pooler" in key for key in missing) else ""
        raise ValueError(f"The checkpoint has no weights for {sorted(missing)[:3]}.{hint}")
    unused = sorted(key for key in report["unexpected_keys"] if not _TASK_HEAD.search(key))
    warning = f"{type(model).__name__} does not use the checkpoint's {listing(unused, 3)}."
    return model.vision_model if dual_classifier else model, Facts(
        warnings=[warning] * bool(unused)
    )


class TransformersEncoder(NetworkEncoder):
    def __init__(self, folder: Path, recipe: Mapping[str, Any], options: Options) -> None:
        import transformers

        self._folder, self._pooling = folder, recipe["pooling"]
        given = checked_preprocessing(recipe, list(_PREPROCESSING_KEYS))
        self._processor = transformers.AutoImageProcessor.from_pretrained(
            folder, **{_PREPROCESSING_KEYS[key]: value for key, value in given.items()}
        )
        model, facts = load_model(folder, self._pooling, recipe.get("arguments", {}))
        self._tower = getattr(model, "vision_model", model)
        if self._pooling == "cls" and not any(map(_CLASS_TOKEN.search, self._tower.state_dict())):
            raise ValueError("This model has no class token. Set `pooling: pooler` or `mean`.")
        super().__init__(model, options, facts)

    def transform(self, images: list[Image.Image]) -> torch.Tensor:
        inputs = self._processor(images=images, return_tensors="pt")
        if set(inputs) != {"pixel_values"}:
            raise ValueError(f"Only models whose one input is pixel_values work, not {[*inputs]}.")
        return torch.as_tensor(inputs["pixel_values"])

    def preprocessing(self) -> Preprocessing:
        config = json.loads(self._processor.to_json_string())
        size, crop = config.get("size", {}), config.get("do_center_crop") and config["crop_size"]
        plain = all(config.get(step) for step in ("do_resize", "do_rescale", "do_normalize"))
        if not plain or "crop_pct" in config or set(size) - {"shortest_edge", "height", "width"}:
            raise unsupported("preprocessing")
        return Preprocessing(
            size.get("shortest_edge") or (size["height"], size["width"]),
            (crop["height"], crop["width"]) if crop else None,
            Image.Resampling(config["resample"]).name.lower(),
            tuple(config["image_mean"]),
            tuple(config["image_std"]),
        )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self._pooling == "pooler":
            run = getattr(self.module, "get_image_features", self.module)
            output = run(pixel_values=inputs)
            pooled = getattr(output, "image_embeds", getattr(output, "pooler_output", None))
            if pooled is None:
                raise ValueError("This model has no pooled output. Set `pooling: cls` or `mean`.")
            return torch.as_tensor(pooled).flatten(1)
        hidden = torch.as_tensor(self._tower(pixel_values=inputs).last_hidden_state)
        if self._pooling == "mean":
            return hidden.mean(dim=1 if hidden.ndim == 3 else (2, 3))
        if hidden.ndim != 3:
            raise ValueError("This model has no class token. Set `pooling: mean`.")
        return hidden[:, 0]

    def blocks(self) -> Sequence[torch.nn.Module]:
        return main_stack(self._tower)

    @cached_property
    def _tokenizer(self) -> Any:
        import transformers

        return transformers.AutoTokenizer.from_pretrained(self._folder)

    @torch.inference_mode()
    def encode_text(self, prompts: Sequence[str]) -> Floats:
        tokens = tower_tokens(self._tokenizer, self.module.config, prompts)
        pooled = self.module.get_text_features(**tokens.to(self.device)).pooler_output
        return torch.as_tensor(pooled).cpu().numpy()


def tower_length(config: Any) -> int:
    """Return the most tokens that a dual encoder's text tower reads."""
    siglip = config.model_type.startswith("siglip")
    return _SIGLIP_TOKENS if siglip else int(config.text_config.max_position_embeddings)


def tower_tokens(tokenizer: Any, config: Any, texts: Sequence[str]) -> Any:
    """Return the texts' tokens as a dual encoder's text tower takes them."""
    # SigLIP pools the last position, so it needs the length and case it was trained on.
    siglip = config.model_type.startswith("siglip")
    return tokenizer(
        [text.lower() if siglip else text for text in texts],
        padding="max_length" if siglip else True,
        max_length=tower_length(config),
        truncation=True,
        return_tensors="pt",
    )
