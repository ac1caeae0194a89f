"""Each job's slice of the config, its code hash and its stamp."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from .. import __version__
from ..files.digests import data_digest
from ..names import slug
from .catalogue import Model, expand_models, ready_embeddings
from .code import CodeHashes
from .watch import fingerprint

STATE = "results/.state"
MEASURES = ("accuracy", "factorization", "orthogonality", "rank")

# The main table of each experiment that needs no embeddings.
SYNTHETIC = {
    "theory": "results/theory/claims.csv",
    "circles": "results/signatures/circles.csv",
    "table1": "results/signatures/table1.csv",
    "signature_claims": "results/signatures/claims.csv",
}

Wildcards = Mapping[str, str]

_ENCODER_LIBRARIES = ("torch", "torchvision", "pillow", "open_clip_torch", "timm", "transformers")
_ANALYSIS_LIBRARIES = (
    "numpy",
    "scipy",
    "pandas",
    "pillow",
    "scikit-learn",
    "matplotlib",
    "seaborn",
)
_PUBLISHED = ("dsprites", "mpi3d", "pug-animals", "shapes3d")
_DOWNLOAD_KEYS = ("kind", "variant", "url", "path", "sha256")
_WEIGHT_KEYS = ("backend", "name", "pretrained", "revision", "seed", "pooling", "size")

# The wildcards that a stage's settings depend on. Jobs that agree in them share a stamp.
_SCOPES = {
    "download": ("dataset",),
    "prepare": ("dataset",),
    "adopt": ("dataset", "model"),
    "weights": ("model",),
    "encode": ("dataset", "model"),
    "embed": ("model",),
    "text": ("dataset", "model"),
    "probes": ("evaluation",),
    "desiderata": ("dataset",),
    "summarise": ("dataset", "model"),
}


class Plan:
    def __init__(self, config: dict[str, Any], package: Path) -> None:
        self.config = config
        self.datasets = {slug(name): name for name in config["run"]["datasets"]}
        self.models = expand_models(config)
        self.evaluations = {
            f"{each['probe']}-{each['scoring']}": each for each in config["run"]["evaluations"]
        }
        self.zero_shot = [
            name for name, each in self.evaluations.items() if each["probe"] == "text"
        ]
        if next(iter(self.evaluations)) in self.zero_shot:
            raise ValueError(
                "run.evaluations must start with a trained probe, which every model has."
            )
        self.ready = {
            name: ready_embeddings(settings)
            for name in self.datasets
            if (settings := self.dataset(name))["kind"] == "embeddings"
        }
        self.published = [
            name for name in self.datasets if self.dataset(name)["kind"] in _PUBLISHED
        ]
        self.pairs = [
            (name, model) for name in self.datasets for model in self.ready.get(name, self.models)
        ]
        if not self.models and len(self.ready) < len(self.datasets):
            raise ValueError("run.models is empty, but images need a model.")
        self.encoders = sorted(
            {self.models[model].encoder for name, model in self.pairs if name not in self.ready}
        )
        chosen = config["run"]["experiments"]
        self.synthetic = {name: SYNTHETIC[name] for name in chosen if name in SYNTHETIC}
        self.analyses = [name for name in chosen if name not in SYNTHETIC]
        self._code = CodeHashes(package)
        self._jobs: dict[str, dict[str, Any]] = {}
        self._stamps: dict[str, str] = {}
        self._encoder_versions = _installed(_ENCODER_LIBRARIES)
        self._analysis_versions = _installed(_ANALYSIS_LIBRARIES)

    def job(self, stage: str) -> Callable[[Wildcards], str]:
        """For a rule's `params`: all that the stage is told, as JSON."""
        return lambda wildcards: json.dumps(self._job(stage, wildcards), ensure_ascii=False)

    def stamp(self, stage: str) -> Callable[[Wildcards], str]:
        """For a rule's `input`: a file that exists only while the job's results are current."""
        return lambda wildcards: self._stamp(stage, wildcards)

    def stamps(self, *stages: str, but: Sequence[str] = ()) -> list[str]:
        """For a target: the stamps of these stages, or of all but some.

        A missing input forces a job only if the target asks for that input too.
        """
        chosen = (job for job in self._all_jobs() if not stages or job[0] in stages)
        return sorted(
            {self._stamp(stage, wildcards) for stage, wildcards in chosen if stage not in but}
        )

    def results(self) -> dict[str, list[str]]:
        """Each path that the run writes for the user, with the stamps of all that it comes from."""

        def stamps(stages: Sequence[str], **wildcards: str) -> list[str]:
            return [
                self._stamp(stage, own)
                for stage, own in jobs
                if stage in stages and all(wildcards.get(key, own[key]) == own[key] for key in own)
            ]

        jobs = list(self._all_jobs())
        paths = {path: stamps([name]) for name, path in self.synthetic.items()}
        for dataset, model in self.pairs:
            own = {"dataset": dataset, "model": model}
            data = stamps(["download", "prepare"], dataset=dataset)
            encoded = stamps(["weights", "encode"], dataset=dataset, model=self.model(own).encoder)
            vectors = data + encoded + stamps(["embed", "adopt"], **own)
            paths[f"results/data/{dataset}.h5"] = data
            paths[f"results/embeddings/{dataset}/{model}.h5"] = vectors
            scored = stamps([*MEASURES, *self.analyses_of(own), "summarise"], **own)
            for name in self.evaluations_of(own):
                stages = ["probes", "text"] if name in self.zero_shot else ["probes"]
                fitted = vectors + stamps(stages, evaluation=name, **own)
                paths[f"results/probes/{dataset}/{model}/{name}.h5"] = fitted
                scored += fitted
            paths[f"results/metrics/{dataset}/{model}.csv"] = scored
        tables = self.stamps(but=("figures", "report"))
        return paths | {
            "results/metrics.csv": tables,
            "results/tables": tables,
            "results/figures": self.stamps(but=("report",)),
            "results/report.html": self.stamps(),
        }

    def config_stamp(self) -> str:
        """For every target: with it, any change to the config starts a run, which tidies up."""
        return f"{STATE}/stamps/config/{data_digest(self._used_config())[:16]}.stamp"

    def dataset(self, name: str) -> dict[str, Any]:
        return dict(_look_up(self.config["datasets"], _look_up(self.datasets, name)))

    def model(self, wildcards: Wildcards) -> Model:
        models = self.ready.get(wildcards.get("dataset", ""), self.models)
        model: Model = _look_up(models, wildcards["model"])
        return model

    def reads_text(self, wildcards: Wildcards) -> bool:
        return bool(self.zero_shot) and self.model(wildcards).may_read_text

    def evaluations_of(self, wildcards: Wildcards) -> list[str]:
        return [
            name
            for name in self.evaluations
            if name not in self.zero_shot or self.reads_text(wildcards)
        ]

    def analyses_of(self, wildcards: Wildcards) -> list[str]:
        return self.analyses if self.model(wildcards).layer is None else []

    def parts(self, dataset: str) -> int:
        return int(self.dataset(dataset).get("embedding_jobs", 1))

    def _all_jobs(self) -> Iterator[tuple[str, Wildcards]]:
        yield from (("download", {"dataset": dataset}) for dataset in self.published)
        for dataset in self.datasets:
            yield from (
                (stage, {"dataset": dataset}) for stage in ("prepare", "describe", *self.analyses)
            )
        for dataset, model in self.pairs:
            own = {"dataset": dataset, "model": model}
            yield "summarise", own
            if dataset in self.ready:
                yield "adopt", own
                continue
            yield "embed", own
            if self.reads_text(own):
                yield "text", own
            encoder = own | {"model": self.models[model].encoder}
            yield from ((stage, encoder) for stage in ("weights", "encode"))
        yield from (("probes", {"evaluation": name}) for name in self.evaluations)
        yield from (
            (stage, {}) for stage in (*MEASURES, *self.synthetic, "tables", "figures", "report")
        )

    def _stamp(self, stage: str, wildcards: Wildcards) -> str:
        job = self._job(stage, wildcards)
        if (family := job["family"]) not in self._stamps:
            name = fingerprint(job["planned"], Path(STATE, "watched", f"{family}.json"))
            self._stamps[family] = f"{STATE}/stamps/{family}/{name}.stamp"
        return self._stamps[family]

    def _job(self, stage: str, wildcards: Wildcards) -> dict[str, Any]:
        scope = {key: wildcards[key] for key in _SCOPES.get(stage, ())}
        family = "/".join([stage, *scope.values()])
        if family not in self._jobs:
            job = {
                "stage": stage,
                "settings": self._settings(stage, scope),
                "code": self._code(f"stages.{stage}"),
                "store": self.config["store"],
            }
            encodes = stage in ("weights", "encode", "text")
            versions = self._encoder_versions if encodes else self._analysis_versions
            job["planned"] = data_digest([job, versions, __version__])[:16]
            # These change no result, so they stay out of the stamp.
            if stage == "encode":
                job["runtime"] = self._embedding(scope, "device", "batch_size", "shard_size")
            job["modules"] = [f"stages.{stage}"]
            if stage in ("encode", "text"):
                job["modules"].append(f"encoders.{self.model(scope).settings['backend']}_backend")
            job["all_code"] = self._code(*job["modules"])
            self._jobs[family] = job | {"family": family, "state": STATE}
        return self._jobs[family]

    def _settings(self, stage: str, scope: Wildcards) -> dict[str, Any]:
        if stage in SYNTHETIC or stage == "retrieval":
            return _only(self.config["evaluation"], "seed")
        match stage:
            case "download":
                return _only(self.dataset(scope["dataset"]), *_DOWNLOAD_KEYS)
            case "prepare":
                return _without(
                    self.dataset(scope["dataset"]),
                    "embedding_jobs",
                    "embeddings",
                    "key",
                    "prompts",
                    "supports",
                )
            case "adopt":
                return self.model(scope).settings
            case "weights":
                return _only(self.model(scope).settings, *_WEIGHT_KEYS)
            case "encode":
                settings = self.model(scope).settings
                return {
                    "backend_code": self._backend_code(scope),
                    "layers": sorted(settings.get("layers", [])),
                    "parts": self.parts(scope["dataset"]),
                    **self._embedding(scope, "precision", "resize", "compile"),
                }
            case "text":
                given = _only(self.dataset(scope["dataset"]), "kind", "prompts")
                return given | {"backend_code": self._backend_code(scope)}
            case "desiderata":
                first = next(iter(self.evaluations.values()))
                settings = (
                    first
                    | self.config["evaluation"]
                    | _only(self.dataset(scope["dataset"]), "supports")
                )
                return _only(settings, "probe", "seed", "supports")
            case "embed":
                return {"layer": self.model(scope).layer or 0}
            case "probes":
                return _without(
                    self.config["evaluation"] | self.evaluations[scope["evaluation"]], "supports"
                )
            case "summarise":
                return {
                    "dataset": self.datasets[scope["dataset"]],
                    "model": self.model(scope).row(),
                    "evaluation": self.config["evaluation"],
                    "parts": [*self.evaluations_of(scope), *self.analyses_of(scope)],
                    "zero_shot": bool(self.zero_shot) and self.model(scope).layer is None,
                }
            case "tables":
                return {"datasets": list(self.datasets.values()), "config": self._used_config()}
        return {}

    def _backend_code(self, scope: Wildcards) -> str:
        return self._code(f"encoders.{self.model(scope).settings['backend']}_backend")

    def _used_config(self) -> dict[str, Any]:
        """The config without the catalogue entries that this run leaves aside."""
        run = self.config["run"]
        used = {
            kind: {name: self.config[kind][name] for name in run[kind]}
            for kind in ("datasets", "models")
        }
        return _without(self.config, "store") | used

    def _embedding(self, scope: Wildcards, *keys: str) -> dict[str, Any]:
        return _only(self.config["embedding"] | self.model(scope).settings, *keys)


def _look_up(known: Mapping[str, Any], name: str) -> Any:
    if name not in known:
        raise ValueError(f"{name!r} is not in this run. Add it under `run:` in the config.")
    return known[name]


def _only(settings: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: settings[key] for key in keys if key in settings}


def _without(settings: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}


def _installed(libraries: Iterable[str]) -> dict[str, str]:
    versions = {}
    for library in libraries:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions
