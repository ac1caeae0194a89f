"""Find a file whose name is written in another Unicode form or case, or without its folders."""

import os
import unicodedata
from collections import defaultdict
from pathlib import Path

from composcope.common.messages import listing


class Finder:
    """macOS stores `é` as two characters, and macOS and Windows ignore letter case."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def find(self, path: Path) -> Path:
        """The file that is meant. If there is none, `path` itself, to be reported as missing."""
        if os.path.exists(path) or path.parent == path:
            return path
        folder = self.find(path.parent)
        names = self._listing(folder).get(_normal(path.name).casefold(), [])
        names = [name for name in names if _normal(name) == _normal(path.name)] or names
        if len(names) > 1:
            raise ValueError(f"{path} could be any of {listing(sorted(names))}. Name one exactly.")
        return folder / names[0] if names else path

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            self._listings[folder] = defaultdict(list)
            for name in os.listdir(folder) if os.path.isdir(folder) else []:
                self._listings[folder][_normal(name).casefold()].append(name)
        return self._listings[folder]


def whole_paths(root: Path, names: list[str]) -> list[str]:
    """For each name, the one path below `root` that ends in it; or else the name itself."""
    endings = [_normal(Path(name).as_posix()) for name in names]
    ending_in: dict[str, list[str]] = {ending: [] for ending in endings}
    for path in root.rglob("*"):
        parts = path.relative_to(root).parts
        for start in range(len(parts)):
            if (ending := _normal("/".join(parts[start:]))) in ending_in:
                ending_in[ending].append("/".join(parts))
    found = [ending_in[ending] or [name] for name, ending in zip(names, endings, strict=True)]
    for name, paths in zip(names, found, strict=True):
        if len(paths) > 1:
            raise ValueError(
                f"{name} could be any of {listing(sorted(paths))}. Set `path` to the folder that "
                "you mean, or write whole paths in the table."
            )
    return [paths[0] for paths in found]


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name)
