"""Which files of a results folder composcope wrote. It removes or replaces no others.

Each file has a record under `.state/written/` with the digest that it was written with, so a file
that has been edited since counts as the user's. Snakemake's own process imports this module too.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

from ..util.messages import listing
from .disk import KnownDigests, data_digest, file_digest, files_in, replacing, write_json

SET_ASIDE = "set-aside"


def _read_record(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise ValueError(f"{path} is damaged. Delete it, and run again.") from None


class Ledger:
    """`inputs` are the files and folders that the run reads. Nothing in them is ever moved."""

    def __init__(self, folder: Path, inputs: Iterable[Path] = ()) -> None:
        self.folder = folder
        self._records = folder / ".state" / "written"
        self._earlier = folder / ".state" / "earlier"
        self._digests = KnownDigests(folder / ".state" / "digests")
        # A folder of images may hold the whole of `folder`, whose files are then no inputs.
        resolved = (path.resolve() for path in inputs)
        self._inputs = [path for path in resolved if not folder.resolve().is_relative_to(path)]

    def files(self) -> list[Path]:
        """The files that composcope wrote and that still exist, edited or not."""
        records = map(_read_record, self._records.glob("*.json"))
        paths = (self.folder / record["path"] for record in records)
        return sorted(path for path in paths if path.is_file() and not self._is_input(path))

    def in_the_way(self, paths: Iterable[Path]) -> list[Path]:
        """The user's files among these files, or in these folders."""
        files = sorted({file for path in paths for file in files_in(path)})
        if needed := [str(path) for path in files if self._is_input(path)]:
            raise ValueError(
                f"{listing(needed)} is an input of this run, and a result would replace it. Move "
                "it elsewhere, or give the results another folder."
            )
        return [path for path in files if not self._is_as_written(path)]

    def clear_the_way(self, paths: Iterable[Path]) -> None:
        """Move the files that are `in_the_way` to set-aside/, where nothing is ever replaced."""
        theirs = self.in_the_way(paths)
        for path in theirs:
            plain = self.folder / SET_ASIDE / path.relative_to(self.folder)
            names = (plain.with_stem(f"{plain.stem}-{n}") if n > 1 else plain for n in count(1))
            plain.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, next(name for name in names if not os.path.lexists(name)))
        if theirs:
            print(
                f"composcope: Moved {listing(map(str, theirs), 3)} to {self.folder / SET_ASIDE}, "
                "as composcope did not write it, or it has been edited since.",
                file=sys.stderr,
            )

    def publish(self, source: Path, target: Path) -> None:
        """Copy a file or folder to `target`. A link would let an edit reach the original."""
        if source.is_dir():
            target.mkdir(parents=True, exist_ok=True)
            for child in source.iterdir():
                self.publish(child, target / child.name)
            return
        recorded = not target.is_relative_to(self.folder / ".state")
        if recorded:
            self.clear_the_way([target])
        with replacing(target) as temporary:
            shutil.copyfile(source, temporary)
            if recorded:
                self._record(target, file_digest(temporary))
                self.retired_as(target).unlink(missing_ok=True)

    def retired_as(self, path: Path) -> Path:
        return self._earlier / path.relative_to(self.folder)

    def retire(self, files: Iterable[Path]) -> None:
        """Move outdated results out of sight, where they stay until they are made anew."""
        for path in files:
            self.retired_as(path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, self.retired_as(path))
            for parent in path.relative_to(self.folder).parents[:-1]:
                if not files_in(self.folder / parent):
                    shutil.rmtree(self.folder / parent, ignore_errors=True)

    def _is_input(self, path: Path) -> bool:
        return any(path.resolve().is_relative_to(given) for given in self._inputs)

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
