"""Hugging Face transformers: vision models, and dual encoders such as CLIP and SigLIP."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from composcope.arrays import Floats
from composcope.encoders.contract import Options, Weights
from composcope.encoders.hub import model_files
from composcope.encoders.network import LIBRARIES, NetworkEncoder, longest_stack
from composcope.encoders.resize import Preprocessing, unsupported

_SIGLIP_TOKENS = 64


def locate(settings: Mapping[str, Any]) -> Weights:
    files = model_files(settings["name"], settings.get("revision"))
    config = json.loads((files[0].parent / "config.json").read_text(encoding="utf-8"))
    dual = "text_config" in config and "vision_config" in config
    pooling = settings.get("pooling", "pooler")
    # Text and image vectors share a space only after the image tower's own pooling.
    has_text_tower = dual and pooling == "pooler"
    return Weights({"pooling": pooling}, files, (*LIBRARIES, "transformers"), has_text_tower)


def load(weights: Weights, options: Options) -> "TransformersEncoder":
    return TransformersEncoder(weights.files[0].parent, weights.recipe["pooling"], options)


class TransformersEncoder(NetworkEncoder):
    def __init__(self, folder: Path, pooling: str, options: Options) -> None:
        # Imported here because it takes seconds, and `locate` does without it.
        import transformers

        transformers.utils.logging.disable_progress_bar()
        transformers.utils.logging.set_verbosity_error()
        self._folder, self._pooling = folder, pooling
        self._processor = transformers.AutoImageProcessor.from_pretrained(folder)
        model, report = transformers.AutoModel.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        # transformers fills missing weights with random numbers, and only logs it.
        missing = [
            key for key in report["missing_keys"] if pooling == "pooler" or "pooler" not in key
        ]
        if missing:
            hint = (
                " Set `pooling: cls` or `mean`." if all("pooler" in key for key in missing) else ""
            )
            raise ValueError(f"The checkpoint has no weights for {sorted(missing)[:3]}.{hint}")
        self._tower = getattr(model, "vision_model", model)
        super().__init__(model, options)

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
            pooled = getattr(run(pixel_values=inputs), "pooler_output", None)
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
        stages = getattr(getattr(self._tower, "encoder", None), "stages", None)
        return list(stages or longest_stack(self._tower))

    @torch.inference_mode()
    def encode_text(self, prompts: Sequence[str]) -> Floats:
        import transformers

        tokenizer = transformers.AutoTokenizer.from_pretrained(self._folder)
        padding: dict[str, Any] = {"padding": True}
        if self.module.config.model_type.startswith("siglip"):
            # SigLIP pools the last position, so it needs the length and case it was trained on.
            padding = {"padding": "max_length", "max_length": _SIGLIP_TOKENS}
            prompts = [prompt.lower() for prompt in prompts]
        tokens = tokenizer(list(prompts), truncation=True, return_tensors="pt", **padding)
        pooled = self.module.get_text_features(**tokens.to(self.device)).pooler_output
        return torch.as_tensor(pooled).cpu().numpy()
