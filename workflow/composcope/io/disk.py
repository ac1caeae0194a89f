"""Write files whole or not at all, hash them, and notice when they change."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

Status = tuple[int, int, int] | None
"""A file's size, mtime and ctime, or None if it is absent. No program can set the ctime back."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def check_writable(folder: Path) -> None:
    """Refuse a folder that cannot be made or written in, without making it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise ValueError(f"{nearest} is a file, where a folder is needed.")
    try:
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise ValueError(f"Cannot write in {nearest}: {error.strerror}.") from None


def write_json(path: Path, data: Mapping[str, Any]) -> None:
    """Write a JSON file whole or not at all."""
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(data), encoding="utf-8")


def status(path: str | Path) -> Status:
    """Return what shows whether a file has changed."""
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def statuses(paths: Iterable[str | Path]) -> dict[str, Status]:
    """Return each file's `status`, for a later `check_unchanged`."""
    return {str(path): status(path) for path in paths}


def changed_while_read(path: object) -> ValueError:
    """Return the error for a file that changed during its use."""
    return ValueError(f"{path} changed while it was being read. Run again once it is complete.")


def check_unchanged(before: Mapping[str, Status]) -> None:
    """Refuse a result if a file that it was made from has changed since `before` was taken."""
    for path, earlier in before.items():
        # A folder changes with every file that is added, which spoils nothing that was read.
        if status(path) != earlier and not os.path.isdir(path):
            raise changed_while_read(path)


_LITTER = (".snakemake_timestamp", ".DS_Store", "Thumbs.db", "desktop.ini")
# A small file can be rewritten within one tick of the clock, and costs little to hash again.
_ALWAYS_HASHED_BYTES = 2**22


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def data_digest(data: object) -> str:
    """Return a hash of anything JSON can hold. The order of a mapping's keys does not matter."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def files_in(path: Path) -> list[Path]:
    """Return a file itself, or a folder's files but those that file managers leave behind."""
    paths = sorted(path.rglob("*")) if path.is_dir() else [path]
    files = [file for file in paths if file.is_file() or file.is_symlink()]
    return [file for file in files if file.name not in _LITTER]


def digests_in(path: Path) -> dict[str, str]:
    """Return the digest of each file in a folder, by its relative path."""
    return {file.relative_to(path).as_posix(): file_digest(file) for file in files_in(path)}


class KnownDigests:
    """Notes in `folder`, so that a large file is hashed again only when its status changes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def of(self, path: Path) -> str:
        """Return a file's digest, from its note if that is still valid."""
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
        """Note a large file's digest, with the status that the file has now."""
        # A read-only folder only costs the time of hashing again.
        with suppress(OSError):
            if path.stat().st_size > _ALWAYS_HASHED_BYTES:
                write_json(self._note(path), {"status": status(path), "digest": digest})

    def _note(self, path: Path) -> Path:
        return self._folder / f"{data_digest(str(path.absolute()))}.json"
