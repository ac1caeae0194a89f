"""Merge a user's config over the defaults, and refuse what the schema does not know."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import yaml
from jsonschema import Draft202012Validator, ValidationError
from jsonschema.exceptions import best_match, by_relevance
from snakemake.utils import update_config

from ..registry.analyses import EXPERIMENTS, PROBES, SCORINGS
from ..registry.datasets import BACKENDS, KINDS
from ..util.messages import listing, unknown

_PATH_KEYS = ("store", "labels", "path", "embeddings", "pretrained", "name")
_MAPS_OF_PATHS = ("checkpoints", "embeddings")
_LABEL_KEYS = ("keep", "drop", "rename", "prompts")


def load_config(
    given: Mapping[str, Any], defaults: Path, schema: Path, files: Iterable[Path] = ()
) -> dict[str, Any]:
    """`given` is what Snakemake has read from the `files` and from its command line."""
    config = _read(defaults)
    update_config(config, _tidied(_with_labels_as_written(given, files)))
    validator = Draft202012Validator(_with_declared_choices(_read(schema)))
    for error in list(validator.iter_errors(config)):
        _parse_number(config, error)
    # A misspelt key also makes a required one missing, and is the more useful thing to say.
    relevance = by_relevance(strong=frozenset({"additionalProperties"}))
    if first := best_match(validator.iter_errors(config), key=relevance):
        raise ValueError(_explain(first))
    for kind in ("datasets", "models"):
        for name in config["run"][kind]:
            if name not in config[kind]:
                raise ValueError(f"In run.{kind}: {unknown(kind[:-1], name, config[kind])}")
    for name, own in config["datasets"].items():
        config["datasets"][name] = KINDS[own["kind"]].defaults | own
    return config


def _with_labels_as_written(given: Mapping[str, Any], files: Iterable[Path]) -> Mapping[str, Any]:
    """YAML reads 010 as 8, 1_2 as 12 and no as False. As labels, they are the text as it stands."""
    given = deepcopy(given)
    datasets = given.get("datasets")
    for path in reversed([*files]):
        with suppress(yaml.YAMLError):  # Snakemake takes JSON too.
            for key, column, node in _label_nodes(yaml.compose(Path(path).read_bytes())):
                parsed = yaml.SafeLoader("").construct_document(node)
                for settings in datasets.values() if isinstance(datasets, Mapping) else ():
                    # What has the wrong shape is left to the schema.
                    with suppress(LookupError, TypeError):
                        if settings[key][column] == parsed:
                            settings[key][column] = yaml.BaseLoader("").construct_document(node)
    return given


def _label_nodes(node: yaml.Node | None) -> Iterator[tuple[str, str, yaml.Node]]:
    for key, inner in node.value if isinstance(node, yaml.MappingNode) else ():
        if key.value in _LABEL_KEYS and isinstance(inner, yaml.MappingNode):
            yield from ((key.value, column.value, labels) for column, labels in inner.value)
        yield from _label_nodes(inner)


def _parse_number(config: Any, error: ValidationError) -> None:
    """Snakemake's `--config key={...}` hands over nested numbers and booleans as text."""
    if error.validator == "type" and isinstance(error.instance, str):
        *parents, last = error.absolute_path
        with suppress(ValueError):
            value = json.loads(error.instance.lower())
            if isinstance(value, int | float):
                reduce(getitem, parents, config)[last] = value


def _read(path: Path) -> dict[str, Any]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return dict(yaml.load(path.read_text(encoding="utf-8"), loader))


def _tidied(given: Mapping[str, Any], of_paths: bool = False) -> dict[str, Any]:
    """A copy whose keys are text, and whose paths have `~` expanded."""
    result = {}
    for key, value in given.items():
        if isinstance(value, Mapping):
            value = _tidied(value, key in _MAPS_OF_PATHS and "kind" not in value)
        elif (of_paths or key in _PATH_KEYS) and isinstance(value, str):
            scheme = "local-dir:" if value.startswith("local-dir:") else ""
            value = scheme + os.path.expanduser(value.removeprefix(scheme))
        result[str(key)] = deepcopy(value)
    return result


def paths_in(settings: Mapping[str, Any], of_paths: bool = False) -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from paths_in(value, key in _MAPS_OF_PATHS and "kind" not in value)
        elif (of_paths or key in _PATH_KEYS) and isinstance(value, str):
            yield value.removeprefix("local-dir:")


def _with_declared_choices(schema: dict[str, Any]) -> dict[str, Any]:
    choices = {
        "probe": PROBES,
        "scoring": SCORINGS,
        "experiment": EXPERIMENTS,
        "kind": KINDS,
        "backend": BACKENDS,
    }
    for name, values in choices.items():
        schema["$defs"][name]["enum"] = list(values)
    particular = {key for kind in KINDS.values() for key in kind.keys + kind.required}
    schema["$defs"]["dataset"]["allOf"] = [
        {
            "if": {"properties": {"kind": {"const": name}}, "required": ["kind"]},
            "then": {
                "required": list(kind.required),
                "propertyNames": {"not": {"enum": list(particular - {*kind.keys, *kind.required})}},
            },
        }
        for name, kind in KINDS.items()
    ]
    return schema


def _explain(error: ValidationError) -> str:
    place = ".".join(map(str, error.absolute_path)) or "the config"
    schema: Any = error.schema
    instance: Any = error.instance
    if error.validator == "additionalProperties":
        if "patternProperties" in schema:
            return f"In {place}: the keys must be training steps, not {listing(instance)}."
        key = next(key for key in instance if key not in schema["properties"])
        return f"In {place}: {unknown('key', key, schema['properties'])}"
    if "propertyNames" in error.absolute_schema_path:
        return f"In {place}: the key {instance!r} does not apply to this backend or kind."
    if error.validator == "enum":
        return f"In {place}: {unknown('value', instance, map(str, schema['enum']))}"
    if error.validator == "required":
        missing = [key for key in schema["required"] if key not in instance]
        return f"In {place}: {listing(missing)} is missing."
    if error.validator == "type" and schema["type"] == "array" and isinstance(instance, str):
        return f"In {place}: this must be a list, such as [{instance}]."
    if (
        error.validator == "type"
        and "string" in schema["type"]
        and isinstance(instance, int | float)
    ):
        return f"In {place}: this must be text, but YAML read it as {instance!r}. Put it in quotes."
    return f"In {place}: {error.message}."
