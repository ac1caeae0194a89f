"""The data sets and models of a run, under names that are safe in paths."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..common.names import slug
from ..declarations.settings import ModelFacts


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
    return {
        slug(name): Model(name, "", {"file": file, "key": settings.get("key")}, name)
        for name, file in files.items()
    }
