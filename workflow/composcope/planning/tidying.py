"""Keep results/ safe for the user's own files, and free of an earlier config's results."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..files.digests import files_in
from ..files.ledger import Ledger

LEDGER = Ledger(Path("results"))


def set_aside_outdated(results: Mapping[str, Sequence[str]]) -> None:
    """`results` has the stamps that each of the run's paths needs in order to be current.

    This is done before the first job, so it holds after a run that fails or stops early too.
    """
    exists = {stamp: Path(stamp).exists() for stamp in set().union(*results.values())}
    current = {
        file
        for path, stamps in results.items()
        if all(exists[stamp] for stamp in stamps)
        for file in files_in(Path(path))
    }
    outdated = [path for path in LEDGER.files() if path not in current]
    edited = LEDGER.foreign(outdated)
    for path in edited:
        print(
            f"composcope warning: {path} is from an earlier config. It stays, as it was edited.",
            file=sys.stderr,
        )
    if outdated := [path for path in outdated if path not in edited]:
        LEDGER.set_aside(outdated)
        print(
            f"composcope: results/ holds one config's results, so {len(outdated)} files of an "
            "earlier run have moved to results/.state/earlier/. To keep two studies, give each "
            "its own folder.",
            file=sys.stderr,
        )
