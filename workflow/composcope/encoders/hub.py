"""Find a model's files: in a local folder, in the Hugging Face cache, or on the hub."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from huggingface_hub import snapshot_download

_SUPPORT = ("*.json", "*.model", "*.txt")
_WEIGHT_SUFFIXES = (".safetensors", ".bin")


def model_files(
    name: str, revision: str | None = None, lacks: Callable[[Path], object] = lambda _: None
) -> list[Path]:
    """The files at the top of a model folder or hub repository.

    The cache is tried first, so that a fetched model needs no network. But other programs leave
    only some of a model's files there, so it is passed over if it `lacks` anything that loading
    needs.
    """
    if Path(name).is_dir():
        if files := _complete(Path(name)):
            return files
        raise ValueError(
            f"The folder {name} holds no weights (.safetensors or .bin), or not all of them."
        )
    with suppress(OSError, ValueError):
        patterns = [*_SUPPORT, "*.safetensors"]
        cached = Path(
            snapshot_download(
                name, revision=revision, allow_patterns=patterns, local_files_only=True
            )
        )
        if (files := _complete(cached)) and not lacks(cached):
            return files
    for suffix in _WEIGHT_SUFFIXES:
        patterns = [*_SUPPORT, f"*{suffix}"]
        folder = snapshot_download(
            name, revision=revision, allow_patterns=patterns, ignore_patterns="*/*"
        )
        if files := _complete(Path(folder)):
            return files
    raise ValueError(
        f"The repository {name} holds no weights (.safetensors or .bin), or not all of them."
    )


def _complete(folder: Path) -> list[Path]:
    support = [path for pattern in _SUPPORT for path in folder.glob(pattern)]
    for suffix in _WEIGHT_SUFFIXES:
        weights = list(folder.glob(f"*{suffix}"))
        indexes = [json.loads(path.read_bytes()) for path in folder.glob(f"*{suffix}.index.json")]
        shards = {folder / name for index in indexes for name in index["weight_map"].values()}
        unlisted = not indexes and any("-of-0" in path.name for path in weights)
        if weights and shards <= set(weights) and not unlisted:
            return sorted(support + weights)
    return []


def has_tokenizer(folder: Path) -> bool:
    """Without these, transformers builds an empty tokenizer, which makes all prompts equal."""
    names = {path.name for path in folder.iterdir()}
    whole = {"tokenizer.json", "vocab.txt"} & names or {"vocab.json", "merges.txt"} <= names
    return bool(whole) or any(name.endswith(".model") for name in names)


def checkpoint(path: str) -> Path:
    if not Path(path).is_file():
        raise ValueError(f"The checkpoint {path} does not exist.")
    return Path(path)
