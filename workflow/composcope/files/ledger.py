"""Which files of a results folder composcope wrote. It removes or replaces no others.

Each file has a record under `.state/written/` with the digest that it was written with, so a file
that has been edited since counts as the user's. Snakemake's own process imports this module too.
"""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..common.messages import listing
from .atomic import replacing, write_json
from .digests import KnownDigests, data_digest, file_digest, files_in
from .unrecorded import recognised_files


def _read_record(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise ValueError(f"{path} is damaged. Delete it, and run again.") from None


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._records = folder / ".state" / "written"
        self._earlier = folder / ".state" / "earlier"
        self._digests = KnownDigests(folder / ".state" / "digests")
        self._begun = self._records / "begun"

    def files(self) -> list[Path]:
        """The files that composcope wrote and that still exist, edited or not."""
        if not self._begun.exists():
            return recognised_files(self.folder)
        records = map(_read_record, self._records.glob("*.json"))
        paths = (self.folder / record["path"] for record in records)
        return sorted(path for path in paths if path.is_file())

    def check(self, paths: Iterable[Path]) -> None:
        """Refuse to go on if any of these files, or any in these folders, is the user's."""
        if theirs := self.foreign(file for path in paths for file in files_in(path)):
            raise ValueError(
                f"{listing(map(str, theirs))} would be replaced or removed, but composcope did not "
                "write it, or it has been edited since. Move it elsewhere, and run again."
            )

    def foreign(self, files: Iterable[Path]) -> list[Path]:
        if self._begun.exists():
            return [path for path in files if not self._is_as_written(path)]
        recognised = set(self.files())
        return [path for path in files if path not in recognised]

    def publish(self, source: Path, target: Path) -> None:
        """Copy a file or folder to `target`. A link would let an edit reach the original."""
        if source.is_dir():
            target.mkdir(parents=True, exist_ok=True)
            for child in source.iterdir():
                self.publish(child, target / child.name)
            return
        recorded = not target.is_relative_to(self.folder / ".state")
        if recorded:
            self.begin()
            self.check([target])
        with replacing(target) as temporary:
            shutil.copyfile(source, temporary)
            if recorded:
                self._record(target, file_digest(temporary))
                self.set_aside_as(target).unlink(missing_ok=True)

    def set_aside_as(self, path: Path) -> Path:
        return self._earlier / path.relative_to(self.folder)

    def set_aside(self, files: Iterable[Path]) -> None:
        """Move outdated results out of sight, where they stay until they are made anew."""
        self.begin()
        for path in files:
            self.set_aside_as(path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, self.set_aside_as(path))
            for parent in path.relative_to(self.folder).parents[:-1]:
                if not files_in(self.folder / parent):
                    shutil.rmtree(self.folder / parent, ignore_errors=True)

    def begin(self) -> None:
        """Record the files of a release that kept no records."""
        if not self._begun.exists():
            for path in recognised_files(self.folder):
                self._record(path, file_digest(path))
            write_json(self._begun, {})

    def _record(self, path: Path, digest: str) -> None:
        # The record is written before the file, so it must fit the one that is still there too.
        digests = [*self._read(path).get("digests", [])[-1:], digest]
        name = path.relative_to(self.folder).as_posix()
        write_json(self._record_of(path), {"path": name, "digests": digests})

    def _is_as_written(self, path: Path) -> bool:
        written = self._read(path).get("digests")
        return bool(written and path.is_file() and self._digests.of(path) in written)

    def _read(self, path: Path) -> dict[str, Any]:
        record = self._record_of(path)
        return _read_record(record) if record.exists() else {}

    def _record_of(self, path: Path) -> Path:
        return self._records / f"{data_digest(path.relative_to(self.folder).as_posix())}.json"
