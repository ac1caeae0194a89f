"""Write files whole or not at all, and notice files that change while they are read."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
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


def remove_partial_files(folder: Path) -> None:
    """What `replacing` left when it was killed. Nothing else may be writing there."""
    for path in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        path.unlink()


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
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(data), encoding="utf-8")


def status(path: str | Path) -> Status:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


def statuses(paths: Iterable[str | Path]) -> dict[str, Status]:
    return {str(path): status(path) for path in paths}


def changed_while_read(path: object) -> ValueError:
    return ValueError(f"{path} changed while it was being read. Run again once it is complete.")


def check_unchanged(before: Mapping[str, Status]) -> None:
    """Refuse a result if a file that it was made from has changed since `before` was taken."""
    for path, earlier in before.items():
        # A folder changes with every file that is added, which spoils nothing that was read.
        if status(path) != earlier and not os.path.isdir(path):
            raise changed_while_read(path)
