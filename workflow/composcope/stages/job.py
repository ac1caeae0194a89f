"""What a stage is given: its settings, its files and the store."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from composcope import __version__
from composcope.files.atomic import Status, check_unchanged, statuses, write_json
from composcope.files.digests import data_digest, file_digest
from composcope.files.ledger import Ledger
from composcope.files.store import Store
from composcope.planning import watch
from composcope.planning.code import CodeHashes
from composcope.provenance import NUMERICAL_LIBRARIES, versions


class Job:
    def __init__(self, description: dict[str, Any], flags: dict[str, list[str]]) -> None:
        self.settings: dict[str, Any] = description["settings"]
        self.runtime: dict[str, Any] = description.get("runtime", {})
        self.threads = int(flags["threads"][0])
        self.store = Store(Path(description["store"]))
        self.flags = flags
        self._description = description
        self._watched: dict[str, Status] = {}
        self._used: list[Path] = []
        self._ledger = Ledger(Path(description["state"]).parent)

    def path(self, name: str) -> Path:
        (path,) = self.paths(name)
        return path

    def paths(self, name: str) -> list[Path]:
        return [Path(path) for path in self.flags.get(name, [])]

    def watch(self, paths: Iterable[Path]) -> None:
        """Have this job run again when one of these outside files changes. Call before reading."""
        self._watched = statuses(paths) | self._watched

    def uses(self, paths: Iterable[Path]) -> None:
        """Keep these store paths from being pruned while this job's output exists."""
        self._used += paths

    def cached(
        self,
        build: Callable[[Path], None],
        inputs: Sequence[str] = (),
        outputs: Sequence[str] = ("output",),
        content: object = None,
        libraries: Sequence[str] = NUMERICAL_LIBRARIES,
    ) -> Path:
        """Deliver the outputs from the store, where `build(folder)` first puts them if need be.

        Each file in the folder is named after its flag. The key covers the code, the libraries,
        the content of the `inputs`, and `content`, which by default is the job's settings.
        """
        before = self._watched | statuses(path for name in inputs for path in self.paths(name))

        def build_from_what_was_hashed(folder: Path) -> None:
            build(folder)
            check_unchanged(before)
            self.check_code()

        key = data_digest(
            {
                "code": [self._description["code"], __version__, versions(libraries)],
                "content": self.settings if content is None else content,
                "inputs": {name: [*map(_digest, self.paths(name))] for name in inputs},
            }
        )
        entry = self.store.entry(self._description["stage"], key, build_from_what_was_hashed)
        for name in outputs:
            self._ledger.publish(entry / name, self.path(name))
        self.uses([entry])
        return entry

    def check_code(self) -> None:
        """Refuse to store anything if the code is no longer that which the run's plan hashed."""
        package, begun = Path(__file__).parents[1], self.path("stamp").stat().st_mtime_ns
        if all(path.stat().st_ctime_ns < begun for path in package.rglob("*.py")):
            return
        if CodeHashes(package)(*self._description["modules"]) != self._description["all_code"]:
            raise ValueError("composcope's code has changed since this run began. Run it again.")

    def finish(self) -> None:
        state = Path(self._description["state"])
        if self._watched:
            seen = watch.record(
                self._description["planned"], self.path("stamp").stem, self._watched
            )
            write_json(state / "watched" / f"{self._description['family']}.json", seen)
        if self._used:
            output = self.flags["output"][0]
            used = sorted({path.relative_to(self.store.root).as_posix() for path in self._used})
            receipt = {"output": os.path.relpath(output, state), "uses": used}
            write_json(state / "receipts" / f"{data_digest(output)}.json", receipt)
            # A read-only store can still serve what it holds.
            with suppress(OSError):
                self.store.register(state)


def _digest(path: Path) -> object:
    if path.is_dir():
        return {child.name: _digest(child) for child in path.iterdir() if child.name[0] != "."}
    return file_digest(path)
