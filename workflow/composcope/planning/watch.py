"""Notice changes to outside files without reading them.

Only a job knows which files it reads (the images that a table lists, say), so it records them.
Snakemake then compares their size, mtime and ctime each time it starts. No program can set the
ctime back, so new content under an older time stamp is noticed too.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..files.digests import data_digest

Status = tuple[int, int, int] | None


def statuses(paths: Iterable[str | Path]) -> dict[str, Status]:
    return {str(path): _status(path) for path in paths}


def _status(path: str | Path) -> Status:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


def record(planned: str, stamp: str, seen: dict[str, Status]) -> dict[str, Any]:
    """What a job leaves behind: under `stamp`, it did the `planned` work on the files `seen`."""
    return {"files": list(seen), "state": data_digest([planned, seen]), "stamp": stamp}


def fingerprint(planned: str, record_path: Path) -> str:
    """The stamp of the last run if nothing has changed since, and otherwise a new one."""
    try:
        last = json.loads(record_path.read_bytes())
        state = data_digest([planned, statuses(last["files"])])
        return str(last["stamp"]) if state == last["state"] else state[:16]
    except (OSError, ValueError, KeyError):
        return planned
