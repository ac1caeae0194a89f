"""Each job's description and stamp, read off its rule.

A stamp is an empty input file that is named by a hash of the job's settings, code and libraries,
and of the state of the outside files that it read. When one of them changes, the stamp is missing.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, cast

from .. import __version__
from ..common.libraries import versions
from ..declarations.analyses import ANALYSES, BY_NAME
from ..declarations.datasets import KINDS
from ..declarations.entries import backend_module, module_of
from ..declarations.settings import JobDescription
from ..files.digests import data_digest
from .code import CodeHashes
from .watch import fingerprint

STATE = "results/.state"
# The params that are no settings. Those under `runtime` change no result.
_PLUMBING = ("command", "runtime")


class _NotingWildcards(dict[str, str]):
    """Notes which wildcards a rule's params read. Jobs that agree in those share a stamp."""

    def __init__(self, wildcards: Mapping[str, str]) -> None:
        super().__init__(wildcards.items())
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> str:
        self.read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


class Jobs:
    def __init__(self, package: Path, store: str) -> None:
        self._package, self._store, self._code = package, store, CodeHashes(package)
        self._rules: dict[str, Callable[[], Any]] = {}
        self._stamps: dict[str, str] = {}
        self._described: dict[str, dict[str, Any]] = {}
        self._upstream: dict[str, set[str]] = {}

    def stamp(self, stage: str, rule: Callable[[], Any]) -> Callable[[Mapping[str, str]], str]:
        """An input function. `rule()` gives the Snakemake rule, which does not exist yet."""
        self._rules[stage] = rule
        return lambda wildcards: self._stamp(stage, wildcards)

    def description(self, wildcards: Any, inputs: Any, outputs: Any) -> str:
        """The `JobDescription` of a job, as JSON."""
        paths = {
            "output" if name == "main" else name: [files] if isinstance(files, str) else [*files]
            for name, files in (*inputs.items(), *outputs.items())
        }
        described = self._described[inputs.stamp]
        runtime = self._rules[described["stage"]]().params.get("runtime")
        own = {
            "wildcards": dict(sorted(wildcards.items(), key=lambda item: item[0] == "evaluation")),
            "paths": paths,
            "outputs": ["output" if name == "main" else name for name, _ in outputs.items()],
            "runtime": runtime(wildcards) if runtime else {},
        }
        return json.dumps(cast(JobDescription, described | own), ensure_ascii=False)

    def stamps(self, paths: Iterable[str]) -> list[str]:
        """The stamps of all the jobs that these paths come from."""
        return [path for path in self.upstream(paths) if path in self._described]

    def upstream(self, paths: Iterable[str]) -> list[str]:
        """These paths, and all that their rules need to make them, stamps included."""
        return sorted({needed for path in paths for needed in self._upstream_of(str(path))})

    def _upstream_of(self, path: str) -> set[str]:
        if path not in self._upstream:
            self._upstream[path] = {path}
            for rule in (get_rule() for get_rule in self._rules.values()):
                if match := next(
                    filter(None, (output.match(path) for output in rule.output)), None
                ):
                    wildcards = match.groupdict()
                    needed = [file for item in rule.input for file in _expanded(item, wildcards)]
                    self._upstream[path].update(self.upstream(needed))
                    break
        return self._upstream[path]

    def _stamp(self, stage: str, wildcards: Mapping[str, str]) -> str:
        noting = _NotingWildcards(wildcards)
        settings = {
            name: value(noting) if callable(value) else value
            for name, value in self._rules[stage]().params.items()
            if name not in _PLUMBING
        }
        family = "/".join([stage, *(noting[key] for key in sorted(noting.read))])
        if family not in self._stamps:
            run = "stages.analyse:run" if stage in BY_NAME else f"stages.{stage}:run"
            modules = [module_of(run), *_declared_modules(stage, settings)]
            job = {
                "stage": stage,
                "run": run,
                "settings": settings,
                "store": self._store,
                "code": self._code(*modules),
                "modules": modules,
                "files": [
                    path.relative_to(self._package).as_posix()
                    for path in self._code.files(*modules)
                ],
                "libraries": (libraries := self._code.libraries(*modules)),
            }
            planned = data_digest([job, versions(libraries), __version__])[:16]
            name = fingerprint(planned, Path(STATE, "watched", f"{family}.json"))
            stamp = self._stamps[family] = f"{STATE}/stamps/{family}/{name}.stamp"
            self._described[stamp] = job | {"planned": planned, "family": family, "state": STATE}
        return self._stamps[family]


def _declared_modules(stage: str, settings: Mapping[str, Any]) -> list[str]:
    """The modules that a job imports by name. A job that imports any other refuses to finish."""
    modules = [module_of(BY_NAME[stage].run)] if stage in BY_NAME else []
    if stage == "figures":
        modules += [module_of(analysis.charts) for analysis in ANALYSES if analysis.charts]
    for own in (settings, *(value for value in settings.values() if isinstance(value, Mapping))):
        if isinstance(own.get("backend"), str):
            modules.append(backend_module(own["backend"]))
        if isinstance(own.get("kind"), str):
            modules.append(module_of(KINDS[own["kind"]].read))
    return modules


def _expanded(item: Any, wildcards: Mapping[str, str]) -> list[str]:
    """The files of one input, which is a pattern or a function."""
    files = item(wildcards) if callable(item) else str(item).format(**wildcards)
    return [files] if isinstance(files, str) else list(files)
