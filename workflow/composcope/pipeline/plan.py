"""What a run consists of: its data sets, models and evaluations, under their names in paths."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ..registry.analyses import PROBES, ProbeKind, chosen
from ..registry.datasets import BACKENDS, KINDS, NEED_NO_GPU, PLURALS, items_of, reads, with_keys
from ..registry.settings import ModelFacts
from ..util.messages import listing, slug
from .config import paths_in


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def usable_gpus(device: str) -> int:
    """How many NVIDIA GPUs the `device` setting may use."""
    if device not in ("auto", "cuda"):
        return int(device.startswith("cuda"))
    installed = len(list(Path("/proc/driver/nvidia/gpus").glob("*")))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return installed
    return len([name for name in visible.split(",") if name.strip() not in ("", "-1")])


@dataclass(frozen=True)
class Model:
    """One set of vectors: a model of the catalogue, at one checkpoint and one layer.

    `encoder` is the slug of the model whose forward pass gives them.
    """

    name: str
    encoder: str
    settings: dict[str, Any]
    series: str
    layer: int | None = None
    step: int | None = None
    parent: str | None = None

    @property
    def may_read_text(self) -> bool:
        """False where it is plain, before any weights are seen, that there is no text tower."""
        trained = self.settings.get("pretrained") != "random"
        dual = self.settings.get("backend") in ("open_clip", "transformers")
        return dual and trained and self.layer is None

    def facts(self) -> ModelFacts:
        return ModelFacts(
            model=self.name,
            control=self.settings.get("control", False),
            series=self.series,
            layer=self.layer,
            step=self.step,
            parent=self.parent,
        )


def expand_models(config: Mapping[str, Any]) -> dict[str, Model]:
    """The run's models by slug, with `name@step9` for checkpoints and `name@layer3` for layers."""
    models = []
    for series in config["run"]["models"]:
        settings = config["models"][series]
        weights_key = "name" if settings["backend"].endswith("transformers") else "pretrained"
        versions: list[tuple[str, dict[str, Any], int | None]] = [
            (f"{series}@step{step}", settings | {weights_key: path}, int(step))
            for step, path in sorted(
                settings.get("checkpoints", {}).items(), key=lambda item: int(item[0])
            )
        ]
        for name, own, step in versions or [(series, settings, None)]:
            models.append(Model(name, slug(name), own, series, None, step))
            models += [
                Model(f"{name}@layer{layer}", slug(name), own, series, layer, step, name)
                for layer in sorted(own.get("layers", []))
            ]
    by_slug = {slug(model.name): model for model in models}
    if len(by_slug) < len(models):
        raise ValueError("A model's name equals that of another's layer or checkpoint. Rename it.")
    return by_slug


def ready_embeddings(settings: Mapping[str, Any]) -> dict[str, Model]:
    """The files of a `kind: embeddings` data set. Each stands in for a model."""
    files = settings["embeddings"]
    if isinstance(files, str):
        files = {Path(files).stem: files}
    keys = settings.get("key")
    return {
        slug(name): Model(name, "", {"file": file, "key": key}, name)
        for name, (file, key) in with_keys(
            files, keys if isinstance(keys, list) else [keys]
        ).items()
    }


Wildcards = Mapping[str, str]
T = TypeVar("T")


class Plan:
    def __init__(self, config: dict[str, Any]) -> None:
        self.config, run = config, config["run"]
        self.datasets = {slug(name): name for name in run["datasets"]}
        self.models = expand_models(config)
        self.evaluations = {
            f"{evaluation['probe']}-{evaluation['scoring']}": evaluation
            for evaluation in run["evaluations"]
        }
        if not PROBES[run["evaluations"][0]["probe"]].fit:
            raise ValueError(
                "run.evaluations must start with a trained probe, which every model has."
            )
        settings = {key: config["datasets"][name] for key, name in self.datasets.items()}
        self.ready = {
            name: ready_embeddings(own) for name, own in settings.items() if "embeddings" in own
        }
        if not self.models and len(self.ready) < len(self.datasets):
            raise ValueError("run.models is empty, but images, sentences and sounds need a model.")
        self.pairs: list[tuple[str, str]] = []
        self.skipped: list[str] = []
        for name, own in settings.items():
            self._add_pairs(name, items_of(own))
        if not self.pairs:
            raise ValueError(f"Nothing is left to run. {' '.join(self.skipped)}")
        self.datasets = {name: self.datasets[name] for name, _ in self.pairs}
        run["datasets"] = [*self.datasets.values()]
        self.published = [
            name for name in self.datasets if KINDS[settings[name]["kind"]].publication
        ]
        self.encoders = sorted(
            {self.models[model].encoder for name, model in self.pairs if name not in self.ready}
        )
        self.synthetic = chosen(("nothing",), run["experiments"])

    def _add_pairs(self, dataset: str, items: str) -> None:
        able = [name for name, model in self.models.items() if items in reads(model.settings)]
        self.pairs += [(dataset, name) for name in self.ready.get(dataset, able)]
        others = {model.series: None for name, model in self.models.items() if name not in able}
        if others and dataset not in self.ready:
            self.skipped.append(
                f"{self.datasets[dataset]} has {PLURALS[items]}, so it is skipped for the models "
                f"that cannot read them: {listing(others)}."
            )

    def items(self, wildcards: Wildcards) -> str:
        return items_of(self.dataset(wildcards))

    def backend(self, wildcards: Wildcards) -> str:
        """The one that encodes this data set's items with this model."""
        return BACKENDS[self.model(wildcards).settings["backend"]][self.items(wildcards)]

    def dataset_name(self, wildcards: Wildcards) -> str:
        return str(_look_up(self.datasets, wildcards["dataset"]))

    def dataset(self, wildcards: Wildcards) -> dict[str, Any]:
        return dict(self.config["datasets"][self.dataset_name(wildcards)])

    def model(self, wildcards: Wildcards) -> Model:
        return _look_up(
            self.ready.get(wildcards.get("dataset", ""), self.models), wildcards["model"]
        )

    def evaluation(self, wildcards: Wildcards) -> dict[str, str]:
        return dict(_look_up(self.evaluations, wildcards["evaluation"]))

    def probe(self, wildcards: Wildcards) -> ProbeKind:
        return PROBES[self.evaluation(wildcards)["probe"]]

    def needs_gpu(self, wildcards: Wildcards) -> bool:
        return (
            self.backend(wildcards) not in NEED_NO_GPU
            and self.config["embedding"]["device"] != "cpu"
        )

    def has_scenes(self, wildcards: Wildcards) -> bool:
        return "objects" in self.dataset(wildcards)

    def wanted_evaluations(self, wildcards: Wildcards) -> list[dict[str, str]]:
        """Zero-shot ones are for images of one object."""
        zero_shot = self.items(wildcards) == "image" and not self.has_scenes(wildcards)
        return [
            evaluation
            for evaluation in self.evaluations.values()
            if PROBES[evaluation["probe"]].fit or zero_shot
        ]

    def evaluations_of(self, wildcards: Wildcards) -> list[str]:
        if self.has_scenes(wildcards):
            return []
        return [
            name
            for name, evaluation in self.evaluations.items()
            if PROBES[evaluation["probe"]].fit or self._may_read_text(wildcards)
        ]

    def needs_download(self, wildcards: Wildcards) -> bool:
        return wildcards["dataset"] in self.published

    def needs_text(self, wildcards: Wildcards) -> bool:
        """Whether this evaluation is zero-shot; or, without one, whether the model gets captions
        or any zero-shot evaluation."""
        if self.has_scenes(wildcards):
            return "caption" in self.dataset(wildcards) and self._may_read_text(wildcards)
        name = wildcards.get("evaluation")
        names = [name] if name else self.evaluations_of(wildcards)
        return any(not self.probe({"evaluation": name}).fit for name in names)

    def _may_read_text(self, wildcards: Wildcards) -> bool:
        return self.items(wildcards) == "image" and self.model(wildcards).may_read_text

    def analyses_of(self, wildcards: Wildcards) -> list[str]:
        """A model's analyses, as paths within its folder. Inner layers get no optional ones."""
        wanted = self.config["run"]["experiments"] if self.model(wildcards).layer is None else []
        return [
            f"{evaluation}/{analysis.name}"
            for evaluation in self.evaluations_of(wildcards)
            for analysis in chosen(("trials", "views"), wanted)
        ] + [
            analysis.name
            for analysis in chosen(
                ("sample",), wanted, self.config["run"]["repair"], self.has_scenes(wildcards)
            )
        ]

    def embedding_config(self) -> dict[str, Any]:
        """The part of the config that can change the data sets or their embeddings."""
        used = self.used_config() | {"store": self.config["store"]}
        return {key: used[key] for key in ("datasets", "models", "embedding", "store")}

    def input_paths(self) -> list[Path]:
        """All the files and folders that the run's data sets and models name."""
        used = self.used_config()
        return [Path(path) for kind in ("datasets", "models") for path in paths_in(used[kind])]

    def used_config(self) -> dict[str, Any]:
        """The config without the store, and without the entries that this run leaves aside."""
        used = {
            kind: {name: self.config[kind][name] for name in self.config["run"][kind]}
            for kind in ("datasets", "models")
        }
        return {key: value for key, value in self.config.items() if key != "store"} | used


def _look_up(known: Mapping[str, T], name: str) -> T:
    if name not in known:
        raise ValueError(f"{name!r} is not in this run. Add it under `run:` in the config.")
    return known[name]
