"""A user's images or sounds, labelled by a pattern of paths, such as `{object}/{colour}.png`."""

import re
import unicodedata
from dataclasses import replace
from pathlib import Path

import pandas as pd
from natsort import natsorted
from PIL import Image

from composcope.common.messages import listing
from composcope.datasets.source import Source, image_files
from composcope.declarations.items import PLURALS, SOUND_SUFFIXES, items_of
from composcope.declarations.settings import DatasetSettings

_FIELD = re.compile(r"(\{[^{}/]+\}|\*)")


def read(settings: DatasetSettings) -> Source:
    root, pattern = Path(settings["path"]), settings["pattern"].replace("\\", "/")
    if not root.is_dir():
        raise ValueError(f"The folder {root} does not exist.")
    concepts = [field[1:-1] for field in _FIELD.findall(pattern) if field != "*"]
    if len(set(concepts)) != len(concepts):
        raise ValueError(f"The pattern {pattern!r} names a concept twice. Write * for the second.")
    shortest, longest = _regex(pattern, "+?"), _regex(pattern, "+")
    items, suffixes = items_of(settings), {*SOUND_SUFFIXES}
    if items == "image":
        suffixes = {end for end, kind in Image.registered_extensions().items() if kind != "HDF5"}
    folders, found = _walk(root, pattern.count("/"), suffixes)
    names, records, unmatched = [], [], []
    for name in found:
        composed = unicodedata.normalize("NFC", name)
        if not (match := shortest.fullmatch(composed)):
            unmatched.append(name)
            continue
        if (other := longest.fullmatch(composed)) and other.groups() != match.groups():
            raise ValueError(
                f"{name} fits {pattern!r} in two ways: {match.groups()} and {other.groups()}. "
                "Use a separator that no label holds, or a label table."
            )
        names.append(name)
        records.append(match.groups())
    if not names:
        raise ValueError(
            f"No {items} under {root} fits {pattern!r}. Found: {listing(found) or 'none'}."
            + " For sounds, the pattern must end in their suffix, such as .wav." * (not found)
        )
    warning = (
        f"{len(unmatched):,} {PLURALS[items]} do not fit {pattern!r} and are left out: "
        f"{listing(unmatched)}."
    )
    source = image_files(pd.DataFrame(records, columns=concepts), root, names)
    return replace(source, watched=folders, warnings=[warning] if unmatched else [])


def _regex(pattern: str, repeat: str) -> re.Pattern[str]:
    pieces = [
        re.escape(piece) if index % 2 == 0 else "[^/]*" if piece == "*" else f"([^/]{repeat})"
        for index, piece in enumerate(_FIELD.split(unicodedata.normalize("NFC", pattern)))
    ]
    return re.compile("".join(pieces), re.IGNORECASE)


def _walk(root: Path, depth: int, suffixes: set[str]) -> tuple[list[Path], list[str]]:
    """The folders down to `depth`, and the files of these kinds in them, relative to `root`."""
    folders, images = [root], []
    for folder in folders:
        for path in folder.iterdir():
            relative = path.relative_to(root)
            if path.name.startswith((".", "__MACOSX")):
                continue
            if not path.is_dir():
                images += [relative.as_posix()] * (path.suffix.lower() in suffixes)
            elif len(relative.parts) <= depth and not _is_ours(path):
                folders.append(path)
    return folders, natsorted(sorted(images))


def _is_ours(folder: Path) -> bool:
    return (folder / ".state").exists() or (folder / "store.json").exists()
