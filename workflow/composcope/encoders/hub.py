"""Find a model's files: in a local folder, in the Hugging Face cache, or on the hub."""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import snapshot_download

_SUPPORT = ("*.json", "*.model", "*.txt")
_WEIGHT_SUFFIXES = (".safetensors", ".bin")


def model_files(name: str, revision: str | None = None) -> list[Path]:
    """The files at the top of a model folder or hub repository.

    The cache is tried first, so that a fetched model needs no network.
    """
    if Path(name).is_dir():
        if files := _complete(Path(name)):
            return files
        raise ValueError(f"The folder {name} holds no weights (.safetensors or .bin).")
    with suppress(OSError, ValueError):
        patterns = [*_SUPPORT, "*.safetensors"]
        cached = snapshot_download(
            name, revision=revision, allow_patterns=patterns, local_files_only=True
        )
        if files := _complete(Path(cached)):
            return files
    for suffix in _WEIGHT_SUFFIXES:
        patterns = [*_SUPPORT, f"*{suffix}"]
        folder = snapshot_download(
            name, revision=revision, allow_patterns=patterns, ignore_patterns="*/*"
        )
        if files := _complete(Path(folder)):
            return files
    raise ValueError(f"The repository {name} holds no weights (.safetensors or .bin).")


def _complete(folder: Path) -> list[Path]:
    support = [path for pattern in _SUPPORT for path in folder.glob(pattern)]
    for suffix in _WEIGHT_SUFFIXES:
        if weights := list(folder.glob(f"*{suffix}")):
            return sorted(support + weights)
    return []


def checkpoint(path: str) -> Path:
    if not Path(path).is_file():
        raise ValueError(f"The checkpoint {path} does not exist.")
    return Path(path)
