"""SHA-256 of files, of folders and of plain data."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from .atomic import check_unchanged, status, write_json

_LITTER = (".snakemake_timestamp", ".DS_Store", "Thumbs.db", "desktop.ini")
# A small file can be rewritten within one tick of the clock, and costs little to hash again.
_ALWAYS_HASHED_BYTES = 2**22


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def data_digest(data: object) -> str:
    """Of anything JSON can hold. The order of a mapping's keys does not matter."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def files_in(path: Path) -> list[Path]:
    """A file itself, or all the files in a folder but those that file managers leave behind."""
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [
        file for file in found if (file.is_file() or file.is_symlink()) and file.name not in _LITTER
    ]


def digests_in(path: Path) -> dict[str, str]:
    return {file.relative_to(path).as_posix(): file_digest(file) for file in files_in(path)}


class KnownDigests:
    """Notes in `folder`, so that a large file is hashed again only when its status changes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def of(self, path: Path) -> str:
        before = status(path)
        with suppress(OSError, ValueError, KeyError, TypeError):
            note = json.loads(self._note(path).read_bytes())
            if tuple(note["status"]) == before:
                return str(note["digest"])
        digest = file_digest(path)
        check_unchanged({str(path): before})
        self.remember(path, digest)
        return digest

    def remember(self, path: Path, digest: str) -> None:
        # A read-only folder only costs the time of hashing again.
        with suppress(OSError):
            if path.stat().st_size > _ALWAYS_HASHED_BYTES:
                write_json(self._note(path), {"status": status(path), "digest": digest})

    def _note(self, path: Path) -> Path:
        return self._folder / f"{data_digest(str(path.absolute()))}.json"
