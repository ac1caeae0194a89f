"""The data sets and models of a run, under names that are safe in paths."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..names import slug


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

    def row(self) -> dict[str, Any]:
        control = self.settings.get("control", False)
        facts = {"series": self.series, "layer": self.layer, "step": self.step}
        return {"model": self.name, "control": control, **facts}


def expand_models(config: Mapping[str, Any]) -> dict[str, Model]:
    models = []
    for name in config["run"]["models"]:
        models.append(Model(name, slug(name), dict(config["models"][name]), name))
    return {slug(model.name): model for model in models}


def ready_embeddings(settings: Mapping[str, Any]) -> dict[str, Model]:
    """The files of a `kind: embeddings` data set. Each stands in for a model."""
    files = settings["embeddings"]
    if isinstance(files, str):
        files = {Path(files).stem: files}
    return {
        slug(name): Model(name, "", {"file": file, "key": settings.get("key")}, name)
        for name, file in files.items()
    }
