"""What a run consists of: its data sets, models and evaluations, under their names in paths."""

from collections.abc import Mapping
from typing import Any, TypeVar

from ..common.messages import listing
from ..common.names import slug
from ..declarations.analyses import chosen
from ..declarations.datasets import KINDS
from ..declarations.items import BACKENDS, NEED_NO_GPU, PLURALS, items_of, reads
from ..declarations.probes import PROBES, ProbeKind
from ..files.digests import data_digest
from .catalogue import Model, expand_models, ready_embeddings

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

    def needs_captions(self, wildcards: Wildcards) -> bool:
        return "caption" in self.dataset(wildcards) and self._may_read_text(wildcards)

    def needs_prompts(self, wildcards: Wildcards) -> bool:
        """Whether this evaluation is zero-shot; or, without one, whether any of the model's is."""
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

    def config_stamp(self) -> str:
        """For every target: with it, any change to the config starts a run, which tidies up."""
        return f"results/.state/stamps/config/{data_digest(self.used_config())[:16]}.stamp"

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
