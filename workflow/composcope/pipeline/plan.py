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
    """Return the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def usable_gpus(device: str) -> int:
    """Return the number of NVIDIA GPUs that the `device` setting may use."""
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
        """Return what the result tables say about this model."""
        return ModelFacts(
            model=self.name,
            control=self.settings.get("control", False),
            series=self.series,
            layer=self.layer,
            step=self.step,
            parent=self.parent,
        )


def expand_models(config: Mapping[str, Any]) -> dict[str, Model]:
    """Return the run's models by slug.

    A checkpoint is named like `name@step9`, and a layer like `name@layer3`.
    """
    models = []
    for series in config["run"]["models"]:
        for name, settings, step in _checkpoints(series, config["models"][series]):
            encoder = slug(name)
            models.append(Model(name, encoder, settings, series, step=step))
            for layer in sorted(settings.get("layers", [])):
                layer_name = f"{name}@layer{layer}"
                models.append(
                    Model(layer_name, encoder, settings, series, layer, step, parent=name)
                )
    by_slug = {slug(model.name): model for model in models}
    if len(by_slug) < len(models):
        raise ValueError("A model's name equals that of another's layer or checkpoint. Rename it.")
    return by_slug


def _checkpoints(
    series: str, settings: dict[str, Any]
) -> list[tuple[str, dict[str, Any], int | None]]:
    """Return the name, settings and step of each checkpoint, or else of the model itself."""
    paths = settings.get("checkpoints", {})
    if not paths:
        return [(series, settings, None)]
    weights_key = "name" if settings["backend"].endswith("transformers") else "pretrained"
    return [
        (f"{series}@step{step}", settings | {weights_key: paths[step]}, int(step))
        for step in sorted(paths, key=int)
    ]


def ready_embeddings(settings: Mapping[str, Any]) -> dict[str, Model]:
    """Return, by slug, a stand-in model for each file of a `kind: embeddings` data set."""
    files = settings["embeddings"]
    if isinstance(files, str):
        files = {Path(files).stem: files}
    keys = settings.get("key")
    if not isinstance(keys, list):
        keys = [keys]
    models = {}
    for name, (file, key) in with_keys(files, keys).items():
        source = {"file": file, "key": key}
        models[slug(name)] = Model(name, encoder="", settings=source, series=name)
    return models


Wildcards = Mapping[str, str]
T = TypeVar("T")


class Plan:
    """Answers the rules' questions about a run. Wildcards name data sets and models by slug.

    `pairs` holds each (data set, model) that is run, and `skipped` the messages about the
    others. `ready` holds the stand-in models of the data sets that bring their own vectors.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        run = config["run"]
        self.config = config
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
        settings_of = {dataset: config["datasets"][name] for dataset, name in self.datasets.items()}
        self.ready = {
            dataset: ready_embeddings(settings)
            for dataset, settings in settings_of.items()
            if "embeddings" in settings
        }
        if not self.models and len(self.ready) < len(self.datasets):
            raise ValueError("run.models is empty, but images, sentences and sounds need a model.")
        self.pairs: list[tuple[str, str]] = []
        self.skipped: list[str] = []
        for dataset, settings in settings_of.items():
            self._add_pairs(dataset, items_of(settings))
        if not self.pairs:
            raise ValueError(f"Nothing is left to run. {' '.join(self.skipped)}")

        # A data set that no model can read leaves the run.
        self.datasets = {dataset: self.datasets[dataset] for dataset, _ in self.pairs}
        run["datasets"] = list(self.datasets.values())
        self.published = [
            dataset for dataset in self.datasets if KINDS[settings_of[dataset]["kind"]].publication
        ]
        encoders = {
            self.models[model].encoder for dataset, model in self.pairs if dataset not in self.ready
        }
        self.encoders = sorted(encoders)
        self.synthetic = chosen(("nothing",), run["experiments"])

    def _add_pairs(self, dataset: str, items: str) -> None:
        """Pair a data set with its own vectors, or with each model that can read its `items`."""
        readers = [name for name, model in self.models.items() if items in reads(model.settings)]
        self.pairs += [(dataset, name) for name in self.ready.get(dataset, readers)]
        others = [model.series for name, model in self.models.items() if name not in readers]
        if others and dataset not in self.ready:
            self.skipped.append(
                f"{self.datasets[dataset]} has {PLURALS[items]}, so it is skipped for the models "
                f"that cannot read them: {listing(dict.fromkeys(others))}."
            )

    def items(self, wildcards: Wildcards) -> str:
        """Return the kind of item that the data set has: image, text or sound."""
        return items_of(self.dataset(wildcards))

    def backend(self, wildcards: Wildcards) -> str:
        """Return the backend that encodes this data set's items with this model."""
        backend_for_items = BACKENDS[self.model(wildcards).settings["backend"]]
        return backend_for_items[self.items(wildcards)]

    def dataset_name(self, wildcards: Wildcards) -> str:
        """Return the data set's name in the config."""
        return str(_look_up(self.datasets, wildcards["dataset"]))

    def dataset(self, wildcards: Wildcards) -> dict[str, Any]:
        """Return a copy of the data set's settings."""
        return dict(self.config["datasets"][self.dataset_name(wildcards)])

    def model(self, wildcards: Wildcards) -> Model:
        """Return the model, or the stand-in for a data set's own vectors."""
        models = self.ready.get(wildcards.get("dataset", ""), self.models)
        return _look_up(models, wildcards["model"])

    def evaluation(self, wildcards: Wildcards) -> dict[str, str]:
        """Return the names of the evaluation's probe and scoring."""
        return dict(_look_up(self.evaluations, wildcards["evaluation"]))

    def probe(self, wildcards: Wildcards) -> ProbeKind:
        """Return the evaluation's kind of probe."""
        return PROBES[self.evaluation(wildcards)["probe"]]

    def needs_gpu(self, wildcards: Wildcards) -> bool:
        """Say whether encoding should ask for a GPU."""
        return (
            self.backend(wildcards) not in NEED_NO_GPU
            and self.config["embedding"]["device"] != "cpu"
        )

    def has_scenes(self, wildcards: Wildcards) -> bool:
        """Say whether the data set's items show several objects."""
        return "objects" in self.dataset(wildcards)

    def wanted_evaluations(self, wildcards: Wildcards) -> list[dict[str, str]]:
        """Return the evaluations that suit the data set. Zero-shot is for images of one object."""
        zero_shot = self.items(wildcards) == "image" and not self.has_scenes(wildcards)
        return [
            evaluation
            for evaluation in self.evaluations.values()
            if PROBES[evaluation["probe"]].fit or zero_shot
        ]

    def evaluations_of(self, wildcards: Wildcards) -> list[str]:
        """Return the names of the evaluations that this model gets on this data set."""
        if self.has_scenes(wildcards):
            return []
        return [
            name
            for name, evaluation in self.evaluations.items()
            if PROBES[evaluation["probe"]].fit or self._may_read_text(wildcards)
        ]

    def needs_download(self, wildcards: Wildcards) -> bool:
        """Say whether the data set comes from its publisher."""
        return wildcards["dataset"] in self.published

    def needs_text(self, wildcards: Wildcards) -> bool:
        """Say whether this evaluation is zero-shot.

        Without an evaluation, say whether the model gets captions or any zero-shot evaluation.
        """
        if self.has_scenes(wildcards):
            return "caption" in self.dataset(wildcards) and self._may_read_text(wildcards)
        name = wildcards.get("evaluation")
        names = [name] if name else self.evaluations_of(wildcards)
        return any(not self.probe({"evaluation": name}).fit for name in names)

    def _may_read_text(self, wildcards: Wildcards) -> bool:
        return self.items(wildcards) == "image" and self.model(wildcards).may_read_text

    def analyses_of(self, wildcards: Wildcards) -> list[str]:
        """Return a model's analyses as paths in its folder. Inner layers get no optional ones."""
        run = self.config["run"]
        experiments = run["experiments"] if self.model(wildcards).layer is None else []
        paths = []
        for evaluation in self.evaluations_of(wildcards):
            for analysis in chosen(("trials", "views"), experiments):
                paths.append(f"{evaluation}/{analysis.name}")
        scenes = self.has_scenes(wildcards)
        batch = "batch" in self.dataset(wildcards)
        for analysis in chosen(("sample",), experiments, run["repair"], scenes, batch):
            paths.append(analysis.name)
        return paths

    def embedding_config(self) -> dict[str, Any]:
        """Return the part of the config that can change the data sets or their embeddings."""
        used = self.used_config() | {"store": self.config["store"]}
        return {key: used[key] for key in ("datasets", "models", "embedding", "store")}

    def input_paths(self) -> list[Path]:
        """Return all the files and folders that the run's data sets and models name."""
        used = self.used_config()
        return [Path(path) for kind in ("datasets", "models") for path in paths_in(used[kind])]

    def used_config(self) -> dict[str, Any]:
        """Return the config without the store, and without the entries that the run leaves
        aside.
        """
        used = {key: value for key, value in self.config.items() if key != "store"}
        for section in ("datasets", "models"):
            names = self.config["run"][section]
            used[section] = {name: self.config[section][name] for name in names}
        return used


def _look_up(known: Mapping[str, T], name: str) -> T:
    if name not in known:
        raise ValueError(f"{name!r} is not in this run. Add it under `run:` in the config.")
    return known[name]
