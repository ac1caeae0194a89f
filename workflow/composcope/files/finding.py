"""Find a file whose name differs from the one written in Unicode form or letter case."""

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


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name)
