"""sentence-transformers models, with their own pooling and prompts."""

import json
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.util import batch_to_device

from composcope.encoders.contract import Facts, Options, Weights, options_of
from composcope.encoders.hub import model_files
from composcope.encoders.sequences import Encoded, SequenceEncoder, cut_short, padded_on_the_right
from composcope.registry.settings import ModelSettings
from composcope.util.messages import unknown

_ARGUMENTS = ("prompt", "prompt_name")
_WITH_WEIGHTS = (".Transformer", ".Dense", ".StaticEmbedding")


def locate(settings: ModelSettings) -> Weights:
    """Return the files and recipe of a folder or repository that has a modules.json."""
    for key in settings.get("arguments", {}).keys() - _ARGUMENTS:
        raise unknown("key of `arguments`:", key, _ARGUMENTS)
    name = settings["name"]
    files = model_files(
        name, settings.get("revision"), _lacks_modules, nested=True, weighted=_with_weights
    )
    if not (files[0].parent / "modules.json").exists():
        raise ValueError(
            f"{name} has no modules.json. For a plain model, set `backend: transformers`."
        )
    recipe = {"pooling": "the model's own", **options_of(settings)}
    return Weights(recipe, files, ("torch", "transformers", "sentence-transformers"))


def _with_weights(folder: Path) -> list[Path]:
    """Return the folders of the modules that have weights. Each names its file alike."""
    listing = folder / "modules.json"
    modules = json.loads(listing.read_bytes()) if listing.exists() else []
    return [folder / each["path"] for each in modules if each["type"].endswith(_WITH_WEIGHTS)]


def _lacks_modules(folder: Path) -> bool:
    modules = json.loads((folder / "modules.json").read_bytes())
    with_files = (each["path"] for each in modules if not each["type"].endswith("Normalize"))
    return not all((folder / path).is_dir() for path in with_files)


def load(weights: Weights, options: Options) -> "SentenceEncoder":
    """Return the encoder for sentences."""
    return SentenceEncoder(weights, options)


class SentenceEncoder(SequenceEncoder):
    def __init__(self, weights: Weights, options: Options) -> None:
        folder, in_float32 = str(weights.files[0].parent), {"dtype": torch.float32}
        model: Any = SentenceTransformer(folder, device=options.device, model_kwargs=in_float32)
        given = weights.recipe.get("arguments", {})
        name = given.get("prompt_name", model.default_prompt_name)
        if name is not None and name not in model.prompts:
            raise unknown("prompt", name, model.prompts)
        self._prompt = given.get("prompt", model.prompts.get(name, ""))
        with padded_on_the_right(model) as padded_left:
            facts = Facts(once_wrong=padded_left or _saved_in_half(weights))
        super().__init__(model.float(), options, facts)

    def forward(self, items: list[Any]) -> Encoded:
        model = self.module
        with padded_on_the_right(model):
            features = model.preprocess(items, prompt=self._prompt or None)
            # A static model looks its tokens up in a table, so it has no mask and no limit.
            mask, cut = features.get("attention_mask"), [False] * len(items)
            if mask is not None:
                whole = [self._prompt + text for text in items]
                cut = cut_short(model.tokenizer, whole, mask, model.max_seq_length)
        moved = batch_to_device(features, self.device)
        return Encoded(model(moved)["sentence_embedding"][:, : model.truncate_dim], mask, cut)


def _saved_in_half(weights: Weights) -> bool:
    return any(
        b"float16" in path.read_bytes() for path in weights.files if path.name == "config.json"
    )
