"""Which files of a Hugging Face data set belong to which split, as its own library has it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import datasets
from datasets.data_files import SPLIT_KEYWORDS
from huggingface_hub import metadata_load

from composcope.common.messages import listing, unknown

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_TABLES = (".parquet", ".csv", ".tsv", ".jsonl")


@dataclass(frozen=True)
class Layout:
    """All paths are relative to `root`. `split_of` has the tables and the images beside them."""

    root: Path
    tables: list[Path]
    split_of: dict[Path, str]
    features: dict[str, Any]


def find_layout(root: Path, subset: str | None) -> Layout:
    if not root.exists():
        raise ValueError(f"The path {root} does not exist.")
    if root.is_file():
        return Layout(root.parent, [Path(root.name)], {}, {})
    nothing = ValueError(f"{root} holds no Parquet files, and no {' or '.join(_METADATA)}.")
    try:
        builder = _builder(root, subset)
    except FileNotFoundError as error:
        raise ValueError(f"{nothing} {error}") from None
    split_of = {
        Path(os.path.relpath(file, root.resolve())): str(split)
        for split, files in builder.config.data_files.items()
        for file in files
    }
    card = metadata_load(root / "README.md") if (root / "README.md").is_file() else None
    configs = {config["config_name"]: config for config in (card or {}).get("configs", [])}
    tables = [place for place in split_of if place.suffix in _TABLES]
    if "data_files" not in configs.get(builder.config.name, {}):
        split_of = _unfolded(split_of)
        # The library passes over files that it can give no split, where others have one.
        folder = root / configs.get(builder.config.name, {}).get("data_dir", "")
        found = [path for name in _METADATA for path in folder.rglob(name)]
        for path in found or folder.rglob("*.parquet"):
            place = path.relative_to(root)
            if place not in split_of and not any(part[0] == "." for part in place.parts):
                tables.append(place)
                split_of[place] = _stem(place.parent.name if found else place.name) or "other"
    if not tables:
        raise nothing
    return Layout(root, tables, split_of, dict(builder.info.features or {}))


def features_of(schema: Any) -> dict[str, Any]:
    return dict(datasets.Features.from_arrow_schema(schema))


def _builder(root: Path, subset: str | None) -> Any:
    path = str(root.resolve())
    names = datasets.get_dataset_config_names(path)
    if subset is None and len(names) > 1:
        raise ValueError(
            f"{root} has several configurations: {listing(names, 50)}. Choose one with `subset`."
        )
    if subset is not None and subset not in names:
        raise unknown("subset", subset, names)
    with TemporaryDirectory() as cache:
        return datasets.load_dataset_builder(path, subset, cache_dir=cache)


def _unfolded(split_of: dict[Path, str]) -> dict[Path, str]:
    """The library puts both id_test/ and ood_test/ into `test`. Here each keeps its own name."""
    own = {}
    for place, split in split_of.items():
        words = "|".join(SPLIT_KEYWORDS.get(split, [split]))
        named = (part for part in place.parts if re.search(rf"(?<![a-z])({words})(?![a-z])", part))
        own[place] = _stem(next(named, split))
    names = {split: set[str]() for split in split_of.values()}
    for place, split in split_of.items():
        names[split].add(own[place])
    # Where all files are in one split, the library has found no split in their names.
    return {
        place: own[place] if len(names) > 1 and len(names[split]) > 1 else split
        for place, split in split_of.items()
    }


def _stem(name: str) -> str:
    """Without a suffix, and without the numbers of a shard."""
    return re.sub(r"[-_ ]*[.\d].*", "", name)
