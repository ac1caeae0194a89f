"""The content-addressed store: each result is computed once, under a key, and verified on use."""

import errno
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from composcope.io.disk import KnownDigests, data_digest, digests_in, write_json
from composcope.io.formats import check_header, header, read_json

MANIFEST = "manifest.json"
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)

logger = logging.getLogger(__name__)


class Store:
    """A folder that any number of runs and working directories may share."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.digests = KnownDigests(root / "digests")
        if (root / "store.json").exists():
            read_json(root / "store.json", "store")

    @contextmanager
    def writing(self, key: str) -> Iterator[None]:
        """Hold the lock of one key. The system releases it if the process dies."""
        try:
            if not (self.root / "store.json").exists():
                write_json(self.root / "store.json", header("store"))
            (self.root / "locks").mkdir(exist_ok=True)
            lock = FileLock(self.root / "locks" / f"{key}.lock")
            try:
                lock.acquire(timeout=1)
            except Timeout:
                logger.info("Waiting for another job that is computing the same result")
                lock.acquire()
            try:
                yield
            finally:
                lock.release()
        except OSError as error:
            elsewhere = error.filename and not self._holds(Path(error.filename))
            if error.errno not in _UNWRITABLE or elsewhere:
                raise
            raise OSError(
                f"Cannot write to the store at {self.root}: {os.strerror(error.errno)}. Make room "
                "or grant access there, or set `store:` to another folder. Finished work is kept."
            ) from error

    def entry(self, stage: str, key: str, build: Callable[[Path], None]) -> Path:
        """Return the folder of a key, which `build` fills first unless it is there and intact."""
        folder = self.root / "entries" / stage / key
        if is_intact(folder):
            logger.info("Found in the store")
            return folder
        with self.writing(key):
            if is_intact(folder):
                return folder
            if folder.exists():
                logger.warning("Store entry %s is damaged; rebuilding it", folder)
                shutil.rmtree(folder)
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            try:
                build(partial)
                write_json(partial / MANIFEST, header("entry") | {"files": digests_in(partial)})
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        return folder

    def register(self, state: Path) -> None:
        """Note that a working directory's results, whose state is in `state`, use this store."""
        state = state.resolve()
        root = self.root.resolve()
        # A store inside the working directory moves with it, so it gets a relative address.
        inside = root.is_relative_to(Path.cwd().resolve())
        address = os.path.relpath(state, root) if inside else str(state)
        note = self.root / "users" / f"{data_digest(address)}.json"
        if not note.exists():
            write_json(note, {"state": address})

    def _holds(self, path: Path) -> bool:
        path = path.absolute()
        root = self.root.absolute()
        return path.is_relative_to(root) or root.is_relative_to(path)


def is_intact(entry: Path) -> bool:
    """Say whether an entry's files are exactly those in its manifest. Refuse a newer format."""
    try:
        manifest = read_json(entry / MANIFEST)
        digests = digests_in(entry)
        del digests[MANIFEST]
        if manifest["files"] != digests or manifest["format"] != "composcope-entry":
            return False
        # A version that is no number means damage, not a newer release.
        int(manifest["format_version"])
    except (OSError, ValueError, KeyError, TypeError):
        return False
    check_header(manifest, "entry", entry)
    return True
