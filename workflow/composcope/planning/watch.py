"""Notice changes to outside files without reading them.

Only a job knows which files it reads (the images that a table lists, say), so it records them.
Snakemake then compares their size, mtime and ctime each time it starts. No program can set the
ctime back, so new content under an older time stamp is noticed too.
"""

import json
from pathlib import Path
from typing import Any

from ..files.atomic import Status, statuses
from ..files.digests import data_digest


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
