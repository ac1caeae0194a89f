"""What a stage is given: its settings, its files and the store."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from composcope import __version__
from composcope.io.disk import (
    Status,
    check_unchanged,
    data_digest,
    digests_in,
    statuses,
    write_json,
)
from composcope.io.ledger import Ledger
from composcope.io.store import Store
from composcope.pipeline.hashes import SCOPES, code_hash
from composcope.pipeline.stamps import record
from composcope.registry.analyses import BY_NAME
from composcope.registry.settings import JobDescription
from composcope.util.loading import load, versions

STATE = Path("results", ".state")


class Job:
    """One run of a stage, as a Snakemake rule has described it."""

    def __init__(self, description: JobDescription, threads: int, subject: str) -> None:
        self.stage = description["stage"]
        self.subject = subject
        self.threads = threads
        self.wildcards = description["wildcards"]
        self._scope = SCOPES[description["module"]]
        self.store = Store(Path(description["store"]))
        self._description = description
        self._watched: dict[str, Status] = {}
        self._used: list[Path] = []

    def run(self) -> None:
        """Call the stage's `run_…` function, then record what it read and what it used."""
        name = "analysis" if self.stage in BY_NAME else self.stage
        stage = load(f"pipeline.{self._description['module']}:run_{name}")
        stage(self, **self._description["settings"])
        self.check_code()
        self._leave_records()

    def path(self, name: str) -> Path:
        """Return the one path that the rule has under this name."""
        (path,) = self.paths(name)
        return path

    def paths(self, name: str) -> list[Path]:
        """Return the paths of an input or output of the rule, by its name there."""
        return [Path(path) for path in self._description["paths"].get(name, [])]

    def watch(self, paths: Iterable[Path]) -> None:
        """Have this job run again when one of these outside files changes. Call before reading."""
        self._watched = statuses(paths) | self._watched

    def uses(self, paths: Iterable[Path]) -> None:
        """Keep these store paths from being pruned while this job's output exists."""
        self._used += paths

    def reserve(self, folders: Iterable[Path]) -> None:
        """Keep all in these store folders from being pruned, even if this job is killed, until a
        job on this data set `uses` what it needs of them."""
        for folder in folders:
            name = folder.relative_to(self.store.root).as_posix()
            write_json(self._reservation(folder), {"folder": name})
        self._register()

    def cached(
        self,
        build: Callable[[Path], None],
        inputs: Sequence[str] = (),
        content: object = None,
        extra: str = "",
    ) -> None:
        """Deliver the outputs from the store, where `build(folder)` first puts them if need be.

        Each file in the folder is named after its output. The key covers the code, its libraries,
        the content of the `inputs`, and `content`, which by default is the job's settings. An
        `extra` folder, if `build` makes it, goes into the results as it is.
        """
        input_paths = [path for name in inputs for path in self.paths(name)]
        before = self._watched | statuses(input_paths)

        def build_from_what_was_hashed(folder: Path) -> None:
            build(folder)
            check_unchanged(before)
            self.check_code()

        key = self._key(inputs, content)
        entry = self.store.entry(self.stage, key, build_from_what_was_hashed)
        ledger = Ledger(STATE.parent)
        for name in self._description["outputs"]:
            ledger.publish(entry / name, self.path(name))
        if extra and (entry / extra).exists():
            ledger.publish(entry / extra, ledger.folder / extra)
        self.uses([entry])

    def _key(self, inputs: Sequence[str], content: object) -> str:
        code = [self._description["code"], __version__, versions(self._scope.libraries)]
        if content is None:
            content = self._description["settings"]
        input_digests = {}
        for name in inputs:
            input_digests[name] = [digests_in(path) for path in self.paths(name)]
        return data_digest({"code": code, "content": content, "inputs": input_digests})

    def check_code(self) -> None:
        """Refuse to store anything if the code has changed since its hash was taken."""
        files = self._scope.files()
        begun = self.path("stamp").stat().st_mtime_ns
        touched = any(path.stat().st_ctime_ns >= begun for path in files)
        if touched and code_hash(files) != self._description["code"]:
            raise ValueError("composcope's code has changed since this run began. Run it again.")

    def _leave_records(self) -> None:
        """Tell the stamp which outside files were read, and pruning which store paths are used."""
        output = str(self.path("output"))
        if self._watched:
            record(self.path("stamp"), data_digest(output), self._watched)
        if self._used:
            used = sorted({path.relative_to(self.store.root).as_posix() for path in self._used})
            receipt = {"output": os.path.relpath(output, STATE), "uses": used}
            write_json(STATE / "receipts" / f"{data_digest(output)}.json", receipt)
            self._register()
            for folder in {path.parent for path in self._used}:
                self._reservation(folder).unlink(missing_ok=True)

    def _reservation(self, folder: Path) -> Path:
        name = data_digest([self.wildcards.get("dataset"), folder.name])
        return STATE / "reserved" / f"{name}.json"

    def _register(self) -> None:
        # A read-only store can still serve what it holds.
        with suppress(OSError):
            self.store.register(STATE)
