"""Find a model's files: in a local folder, in the Hugging Face cache, or on the hub."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from huggingface_hub import snapshot_download

_WEIGHT_SUFFIXES = (".safetensors", ".bin")
# All other files count towards a model's key. To list those that are loaded would miss some.
_NEVER_LOADED = [
    *(".*", "*/.*", "*.md", "LICENSE*", "NOTICE*", "*.py", "*.ipynb", "*.log", "*.pdf"),
    *("*.png", "*.jpg", "*.jpeg", "*.gif", "*.svg", "*.wav", "*.mp3", "*.mp4"),
    # Weights for other runtimes, and what training leaves behind.
    *("*.h5", "*.msgpack", "*.ot", "*.tflite", "*.gguf", "*.onnx*", "onnx/*", "openvino/*"),
    *("coreml/*", "*.pt", "*.pth", "*.ckpt", "*tfevents*", "checkpoint*/*", "eval/*", "runs/*"),
]
_PICKLED_TWINS = ["pytorch_model*.bin", "open_clip_pytorch_model*.bin", "training_args.bin"]


def model_files(
    name: str,
    revision: str | None = None,
    lacks: Callable[[Path], object] = lambda _: None,
    nested: bool = False,
    weighted: Callable[[Path], Collection[Path]] = lambda _: (),
) -> list[Path]:
    """Return the files of a model folder or hub repository, from the top down.

    Only a `nested` model has any in subfolders. A model that is in the cache stays at that
    revision, and needs no network. But other programs leave only some of its files there, so it
    is completed if it `lacks` anything. `weighted` lists the folders that each need weights.
    """
    ignored = _NEVER_LOADED + ["*/*"] * (not nested)
    if Path(name).is_dir():
        if files := _complete(Path(name), ignored, weighted):
            return files
        raise ValueError(
            f"The folder {name} holds no weights (.safetensors or .bin), or not all of them."
        )
    if cached := cached_folder(name, revision):
        revision = cached.name
        with suppress(OSError, ValueError):
            # This fails if the cache knows of files that it does not hold.
            wanted = ignored + _PICKLED_TWINS
            snapshot_download(
                name, revision=revision, ignore_patterns=wanted, local_files_only=True
            )
            if (files := _complete(cached, ignored, weighted)) and not lacks(cached):
                return files
    for patterns in (ignored + _PICKLED_TWINS, ignored):
        folder = snapshot_download(name, revision=revision, ignore_patterns=patterns)
        if files := _complete(Path(folder), ignored, weighted):
            return files
    raise ValueError(
        f"The repository {name} holds no weights (.safetensors or .bin), or not all of them."
    )


def cached_folder(name: str, revision: str | None = None) -> Path | None:
    """Return the model's local folder, however few files it holds, or None."""
    if Path(name).is_dir():
        return Path(name)
    with suppress(OSError, ValueError):
        return Path(
            snapshot_download(name, revision=revision, ignore_patterns="*", local_files_only=True)
        )
    return None


def files_without_weights(folder: Path) -> list[Path]:
    """Return the files at the top of a folder that may be loaded, other than weights."""
    return _files(folder, [*_NEVER_LOADED, "*/*", *(f"*{end}" for end in _WEIGHT_SUFFIXES)])


def _files(folder: Path, ignored: list[str]) -> list[Path]:
    found = folder.glob("*") if "*/*" in ignored else folder.rglob("*")
    names = {path: path.relative_to(folder).as_posix() for path in found if path.is_file()}
    kept = [
        path for path, name in names.items() if not any(fnmatch(name, each) for each in ignored)
    ]
    return sorted(kept, key=lambda path: (len(path.parts), path))


def _complete(
    folder: Path, ignored: list[str], weighted: Callable[[Path], Collection[Path]]
) -> list[Path]:
    """Return the folder's files, or none if any weights or shards are missing."""
    files = _files(folder, ignored)
    # The libraries prefer safetensors to the pickled weights beside them.
    safe = {path.parent for path in files if path.suffix == ".safetensors"}
    files = [path for path in files if path.suffix != ".bin" or path.parent not in safe]
    weights = {path for path in files if path.suffix in _WEIGHT_SUFFIXES}
    kinds = {(path.parent, path.suffix) for path in weights}
    indexes = [index for place, suffix in kinds for index in place.glob(f"*{suffix}.index.json")]
    shards = {
        index.parent / name
        for index in indexes
        for name in json.loads(index.read_bytes())["weight_map"].values()
    }
    unlisted = not indexes and any("-of-0" in path.name for path in weights)
    has_all = shards <= weights and set(weighted(folder)) <= {path.parent for path in weights}
    return files if weights and has_all and not unlisted else []


def has_tokenizer(folder: Path) -> bool:
    """Say whether a folder has a tokenizer's files.

    Without them, transformers builds an empty tokenizer, which makes all prompts equal.
    """
    names = {path.name for path in folder.iterdir()}
    whole = {"tokenizer.json", "vocab.txt"} & names or {"vocab.json", "merges.txt"} <= names
    return bool(whole) or any(name.endswith(".model") for name in names)


def checkpoint(path: str) -> Path:
    """Return the path of a checkpoint, which must exist."""
    if not Path(path).is_file():
        raise ValueError(f"The checkpoint {path} does not exist.")
    return Path(path)
