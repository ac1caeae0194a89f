"""The shape of a config's entries, once the schema has accepted them. See docs/config.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

Support = str | Mapping[str, Any]
MATCHES = ("auto", "position")
PRIORS = ("auto", "data", "equal")


@dataclass(frozen=True)
class Option:
    """A setting of a data set that is also an argument in Python, and a flag of the commands.

    Its `kind` is the shape of its value: a column's name, a list of concepts' names, a list of
    words, a mapping by column, a switch, or anything else. One that is `for_fit` decides a fitted
    readout. One that is `remembered` is also stored with it, so that later labels are read alike.
    """

    name: str
    kind: Literal["column", "names", "words", "by column", "switch", "value"]
    for_fit: bool = True
    remembered: bool = False
    example: str = ""


OPTIONS = {
    option.name: option
    for option in (
        Option("concepts", "names"),
        Option("groups", "column"),
        Option("split", "column"),
        Option("circular", "value", for_fit=False),
        Option("drop", "by column", remembered=True, example="{'colour': ['NA']}"),
        Option("bin", "by column", remembered=True, example="{'age': 4}"),
        Option("tags", "by column", remembered=True, example="{'wears': '|'}"),
        Option("missing", "value", remembered=True),
        Option("literal", "words", remembered=True),
        Option("match", "value", remembered=True),
        Option("targets", "names", remembered=True),
        Option("batch", "column"),
        Option("priors", "value"),
        Option("repair", "value", for_fit=False),
        Option("objects", "value", for_fit=False),
        Option("ordered", "switch", for_fit=False),
    )
}


class Prompts(TypedDict, total=False):
    """`scale` has words for an ordered concept, which are spread over its values."""

    templates: list[str]
    words: dict[str, str]
    scale: tuple[str, ...]


class DatasetSettings(TypedDict, total=False):
    kind: str
    concepts: list[str]
    groups: str | None
    split: str | None
    circular: dict[str, float]
    rename: dict[str, dict[str, Any]]
    keep: dict[str, list[Any]]
    drop: dict[str, list[Any]]
    bin: dict[str, int | list[float]]
    thin: dict[str, int]
    tags: dict[str, str]
    missing: str
    literal: list[Any]
    targets: list[str]
    batch: str
    match: str
    priors: str
    repair: bool | list[str]
    objects: dict[str, list[str]]
    ordered: bool
    caption: str
    sample: int
    sample_groups: int
    seed: int
    url: str
    path: str
    sha256: str | None
    variant: str
    subset: str
    images_each: int
    grid: dict[str, list[Any]]
    resolution: int
    labels: str
    embeddings: str | dict[str, str]
    features: list[str]
    image_column: str
    text_column: str
    audio_column: str
    encoding: str
    pattern: str
    bits: int
    frame: int


class ModelSettings(TypedDict, total=False):
    backend: str
    name: str
    pretrained: str
    revision: str
    seed: int
    pooling: str
    size: int
    arguments: dict[str, Any]
    preprocessing: str | dict[str, Any]
    state_dict: str


class ModelFacts(TypedDict):
    """A row of models.csv. A layer's `parent` is the model that it is a layer of."""

    model: str
    control: bool
    series: str
    layer: int | None
    step: int | None
    parent: str | None


class JobDescription(TypedDict):
    """All that a job is told. `module` is the one in `pipeline` that has the stage, and `code` the
    hash of its scope."""

    stage: str
    module: str
    code: str
    settings: dict[str, Any]
    wildcards: dict[str, str]
    paths: dict[str, list[str]]
    outputs: list[str]
    store: str
