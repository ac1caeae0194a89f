"""sentence-transformers models, with their own pooling and prompts."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from sentence_transformers import SentenceTransformer

from composcope.common.messages import unknown
from composcope.declarations.settings import ModelSettings
from composcope.encoders.contract import Facts, Options, Weights, options_of
from composcope.encoders.sequences import Encoded, SequenceEncoder, cut_short

_SUPPORT = ("*.json", "*.model", "*.txt")
_OTHER_RUNTIMES = ("onnx/*", "openvino/*")
_ARGUMENTS = ("prompt", "prompt_name")


def locate(settings: ModelSettings) -> Weights:
    for key in settings.get("arguments", {}).keys() - _ARGUMENTS:
        raise unknown("key of `arguments`:", key, _ARGUMENTS)
    name, revision = settings["name"], settings.get("revision")
    files = _files(Path(name)) if Path(name).is_dir() else _fetched(name, revision)
    if not files:
        raise ValueError(
            f"{name} has no modules.json with weights beside it. For a plain model, set "
            "`backend: transformers`."
        )
    recipe = {"pooling": "the model's own", **options_of(settings)}
    return Weights(recipe, files, ("torch", "transformers", "sentence-transformers"))


def _fetched(name: str, revision: str | None) -> list[Path]:
    """The cache is tried first, so that a fetched model needs no network."""
    for offline, weights in ((True, "*.safetensors"), (False, "*.safetensors"), (False, "*.bin")):
        with suppress(*[OSError, ValueError] * offline):
            folder = snapshot_download(
                name,
                revision=revision,
                allow_patterns=[*_SUPPORT, weights],
                ignore_patterns=[*_OTHER_RUNTIMES],
                local_files_only=offline,
            )
            if files := _files(Path(folder)):
                return files
    return []


def _files(folder: Path) -> list[Path]:
    """Those at the top come first. The folders below hold the pooling and any further modules."""
    weights = "*.safetensors" if any(folder.glob("*.safetensors")) else "*.bin"
    if not ((folder / "modules.json").exists() and any(folder.glob(weights))):
        return []
    patterns = (
        f"{place}{pattern}" for place in ("", "[0-9]*/") for pattern in (*_SUPPORT, weights)
    )
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


def load(weights: Weights, options: Options) -> "SentenceEncoder":
    return SentenceEncoder(weights, options)


class SentenceEncoder(SequenceEncoder):
    def __init__(self, weights: Weights, options: Options) -> None:
        model: Any = SentenceTransformer(str(weights.files[0].parent), device=options.device)
        given = weights.recipe.get("arguments", {})
        name = given.get("prompt_name", model.default_prompt_name)
        if name is not None and name not in model.prompts:
            raise unknown("prompt", name, model.prompts)
        self._model, self._prompt = model, given.get("prompt", model.prompts.get(name, ""))
        super().__init__(model, options, Facts())

    def forward(self, items: list[Any]) -> Encoded:
        features = self._model.preprocess(items, prompt=self._prompt or None)
        mask, whole = features["attention_mask"], [self._prompt + text for text in items]
        cut = cut_short(self._model.tokenizer, whole, mask, self._model.max_seq_length)
        moved = {
            key: tensor.to(self.device) if hasattr(tensor, "to") else tensor
            for key, tensor in features.items()
        }
        vectors = self._model(moved)["sentence_embedding"][:, : self._model.truncate_dim]
        return Encoded(vectors, mask, cut)
