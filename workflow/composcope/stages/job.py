"""What a stage is given: its settings, its files and the store."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from composcope import __version__
from composcope.files.digests import data_digest, file_digest
from composcope.files.formats import write_json
from composcope.files.store import Store, deliver
from composcope.planning import watch
from composcope.provenance import NUMERICAL_LIBRARIES, versions


class Job:
    def __init__(self, description: dict[str, Any], flags: dict[str, list[str]]) -> None:
        self.settings: dict[str, Any] = description["settings"]
        self.runtime: dict[str, Any] = description.get("runtime", {})
        self.threads = int(flags["threads"][0])
        self.store = Store(Path(description["store"]))
        self.flags = flags
        self._description = description
        self._watched: dict[str, watch.Status] = {}
        self._used: list[Path] = []

    def path(self, name: str) -> Path:
        (path,) = self.paths(name)
        return path

    def paths(self, name: str) -> list[Path]:
        return [Path(path) for path in self.flags.get(name, [])]

    def watch(self, paths: Iterable[Path]) -> None:
        """Have this job run again when one of these outside files changes. Call before reading."""
        self._watched = watch.statuses(paths) | self._watched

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
        key = data_digest(
            {
                "code": [self._description["code"], __version__, versions(libraries)],
                "content": self.settings if content is None else content,
                "inputs": {name: [*map(_digest, self.paths(name))] for name in inputs},
            }
        )
        entry = self.store.entry(self._description["stage"], key, build)
        for name in outputs:
            deliver(entry / name, self.path(name))
        self.uses([entry])
        return entry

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
