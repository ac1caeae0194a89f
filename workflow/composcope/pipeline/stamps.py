"""Two stamps that tell Snakemake when to run jobs again: one for embedding, one for analysis.

A stamp is an empty file that its jobs have as an input. A new one is made when the config, the
code, a library or an outside file has changed. It is then newer than every output, so all its jobs
start, and those that the change does not touch find their results in the store.

Only a job knows which outside files it reads, such as the images that a table lists. So it records
their sizes and times beside its stamp.
"""

import json
import shutil
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .. import __version__
from ..io.disk import Status, data_digest, statuses, write_json
from ..util.loading import versions
from .hashes import SCOPES, code_hash

STAMPS = Path("results", ".state", "stamps")
# The scopes of the stages that have each stamp, or that come before them.
_SCOPES = {"embedding": ["encoder_stages"], "analysis": ["encoder_stages", "report_stages"]}


def fingerprint(kind: str, settings: Mapping[str, Any]) -> str:
    """Return a hash of all that decides a stamp's jobs, except for outside files."""
    scopes = [SCOPES[name] for name in _SCOPES[kind]]
    code = [(code_hash(scope.files()), versions(scope.libraries)) for scope in scopes]
    return data_digest([settings, code, __version__])[:16]


def latest(kind: str, planned: str = "*") -> Path | None:
    """Return the newest stamp, or the newest with the `planned` fingerprint."""
    return max(STAMPS.glob(f"{kind}/*-{planned}/stamp"), default=None)


def current(kind: str, planned: str) -> Path | None:
    """Return the newest stamp, if it has this fingerprint and its jobs' files are unchanged."""
    stamp = latest(kind)
    if stamp is None or stamp != latest(kind, planned):
        return None
    records = stamp.parent.glob("*.json")
    if all(_is_unchanged(record_path) for record_path in records):
        return stamp
    return None


def renew(kind: str, planned: str, folder: Path = STAMPS) -> Path:
    """Make and return a new stamp with the `planned` fingerprint."""
    stamp = folder / kind / f"{time.time_ns()}-{planned}" / "stamp"
    stamp.parent.mkdir(parents=True)
    stamp.touch()
    return stamp


def forget_all_but(stamps: Iterable[Path]) -> None:
    """Delete all other stamps, with the records beside them."""
    for folder in set(STAMPS.glob("*/*")) - {stamp.parent for stamp in stamps}:
        shutil.rmtree(folder, ignore_errors=True)


def record(stamp: Path, job: str, seen: Mapping[str, Status]) -> None:
    """Have the stamp renewed once one of the files that this job has `seen` changes."""
    write_json(stamp.with_name(f"{job}.json"), {"files": list(seen), "state": data_digest(seen)})


def _is_unchanged(record_path: Path) -> bool:
    try:
        seen = json.loads(record_path.read_bytes())
        return bool(data_digest(statuses(seen["files"])) == seen["state"])
    except (OSError, ValueError, KeyError):
        return False
