"""Which files of a results folder composcope wrote. It removes or replaces no others.

Each file has a record under `.state/written/` with the digest that it was written with, so a file
that has been edited since counts as the user's. Snakemake's own process imports this module too.
"""

import json
import os
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from ..util.messages import listing
from .disk import (
    KnownDigests,
    check_writable,
    data_digest,
    file_digest,
    files_in,
    replacing,
    write_json,
)

SET_ASIDE = "set-aside"
EARLIER = "earlier"
_INCOMPLETE = "INCOMPLETE.txt"
_EXPLANATION = (
    "Results are being put here, or that was stopped half-way, so some files are missing. The next "
    "run puts them in place.\n"
)


def _read_record(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise ValueError(f"{path} is damaged. Delete it, and run again.") from None


def _free_name(path: Path, taken: Collection[Path]) -> Path:
    """Return the path, or else the first of `name-2`, `name-3`, … that is not in use."""
    candidate = path
    number = 1
    while os.path.lexists(candidate) or candidate in taken:
        number += 1
        candidate = path.with_stem(f"{path.stem}-{number}")
    return candidate


class Ledger:
    """The records of one results folder, and the ways to change its files safely.

    `inputs` are the files and folders that the run reads. Nothing in them is ever moved.
    """

    def __init__(self, folder: Path, inputs: Iterable[Path] = ()) -> None:
        self.folder = folder
        self._records = folder / ".state" / "written"
        self._earlier = folder / ".state" / "earlier"
        self._swap = folder / ".state" / "swap"
        self._digests = KnownDigests(folder / ".state" / "digests")
        # A folder of images may hold the whole of `folder`, whose files are then no inputs.
        resolved = (path.resolve() for path in inputs)
        self._inputs = [path for path in resolved if not folder.resolve().is_relative_to(path)]

    def files(self) -> list[Path]:
        """Return the files that composcope wrote and that still exist, edited or not."""
        records = map(_read_record, self._records.glob("*.json"))
        paths = (self.folder / record["path"] for record in records)
        return sorted(path for path in paths if path.is_file() and not self._is_input(path))

    def in_the_way(self, paths: Iterable[Path]) -> list[Path]:
        """Return the user's files among these files, or in these folders."""
        files = sorted({file for path in paths for file in files_in(path)})
        needed = [str(path) for path in files if self._is_input(path)]
        if needed:
            raise ValueError(
                f"{listing(needed)} is an input of this run, and a result would replace it. Move "
                "it elsewhere, or give the results another folder."
            )
        return [path for path in files if not self._is_as_written(path)]

    def clear_the_way(self, paths: Iterable[Path]) -> None:
        """Move the files that are `in_the_way` to set-aside/, where nothing is ever replaced."""
        moves = self._moves_aside(paths)
        for path, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, target)
        self._announce(moves)

    def swap_in(self, files: Mapping[Path, Path]) -> None:
        """Replace all of composcope's files here by these, given by their names within the folder.

        They must lie on the folder's own disk. All that needs room is done first, and the rest is
        renaming. That is undone if it fails, and left to `finish_swap` if the process is killed.
        """
        self.finish_swap()
        targets = {self.folder / name: source for name, source in files.items()}
        aside = self._moves_aside([*targets, *self.files()])
        replaced = sorted(set(self.files()) - {path for path, _ in aside})
        outgoing = [(path, self._swap / str(number)) for number, path in enumerate(replaced)]
        incoming = [(source, target) for target, source in targets.items()]
        moves = aside + outgoing + incoming
        folders = {self._swap}
        folders.update(path.parent for move in moves for path in move)
        for folder in folders:
            check_writable(folder)
            folder.mkdir(parents=True, exist_ok=True)
        for target, source in targets.items():
            self._record(target, file_digest(source))
        self._rename_all_or_none(moves)
        self._announce(aside)
        self._end_swap()

    def _rename_all_or_none(self, moves: list[tuple[Path, Path]]) -> None:
        """Write the plan down for `finish_swap`, and then follow it."""
        done = []
        try:
            (self.folder / _INCOMPLETE).write_text(_EXPLANATION, encoding="utf-8")
            names = [[os.path.relpath(path, self.folder) for path in move] for move in moves]
            write_json(self._swap / "moves.json", {"moves": names})
            for source, target in moves:
                os.rename(source, target)
                done.append((source, target))
        except BaseException:
            for source, target in reversed(done):
                os.rename(target, source)
            self._end_swap()
            raise

    def finish_swap(self) -> None:
        """Make the renamings that a killed `swap_in` has left undone."""
        if (self._swap / "moves.json").exists():
            names = _read_record(self._swap / "moves.json")["moves"]
            moves = [(self.folder / source, self.folder / target) for source, target in names]
            # The user may have edited a file since.
            self.clear_the_way(source for source, target in moves if target.parent == self._swap)
            for source, target in moves:
                if source.exists() and not target.exists():
                    os.rename(source, target)
        if self._swap.exists():
            self._end_swap()

    def _end_swap(self) -> None:
        (self._swap / "moves.json").unlink(missing_ok=True)
        (self.folder / _INCOMPLETE).unlink(missing_ok=True)
        shutil.rmtree(self._swap, ignore_errors=True)

    def _moves_aside(self, paths: Iterable[Path]) -> list[tuple[Path, Path]]:
        """Return each file that is `in_the_way`, with a free place for it in set-aside/."""
        moves = []
        taken: set[Path] = set()
        for path in self.in_the_way(paths):
            target = _free_name(self.folder / SET_ASIDE / path.relative_to(self.folder), taken)
            taken.add(target)
            moves.append((path, target))
        return moves

    def _announce(self, moves: list[tuple[Path, Path]]) -> None:
        if moves:
            print(
                f"composcope: Moved {listing((str(path) for path, _ in moves), 3)} to "
                f"{self.folder / SET_ASIDE}, as composcope did not write it, or it was edited.",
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
        """Return where an outdated file waits until it is made anew."""
        return self._earlier / path.relative_to(self.folder)

    def retire(self, files: Iterable[Path]) -> bool:
        """Take outdated results away, and say whether they held a report.

        That goes to earlier/ with its tables and figures. All else waits out of sight until it is
        made anew.
        """
        earlier = Ledger(self.folder / EARLIER, self._inputs)
        earlier.finish_swap()
        names = {path.relative_to(self.folder): path for path in files if path.exists()}
        has_report = Path("report.html") in names
        if has_report:
            earlier.swap_in({name: path for name, path in names.items() if path.suffix != ".h5"})
        for path in filter(Path.exists, names.values()):
            self.retired_as(path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, self.retired_as(path))
        for parent in {self.folder / parent for name in names for parent in name.parents[:-1]}:
            if not files_in(parent):
                shutil.rmtree(parent, ignore_errors=True)
        return has_report

    def _is_input(self, path: Path) -> bool:
        return any(path.resolve().is_relative_to(input_path) for input_path in self._inputs)

    def _record(self, path: Path, digest: str) -> None:
        # The record is written before the file, so it must fit the one that is still there too.
        digests = [self._digests.of(path), digest] if self._is_as_written(path) else [digest]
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
