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
    """Return the checked config, with all defaults filled in.

    `given` is what Snakemake has read from the `files` and from its command line.
    """
    config = _read(defaults)
    update_config(config, _tidied(_with_labels_as_written(given, files)))
    validator = Draft202012Validator(_with_declared_choices(_read(schema)))
    for error in list(validator.iter_errors(config)):
        _parse_number(config, error)
    _check_against_schema(config, validator)
    _check_names_in_run(config)
    for name, settings in config["datasets"].items():
        config["datasets"][name] = KINDS[settings["kind"]].defaults | settings
    return config


def _check_against_schema(config: dict[str, Any], validator: Draft202012Validator) -> None:
    # A misspelt key also makes a required one missing, and is the more useful thing to say.
    relevance = by_relevance(strong=frozenset({"additionalProperties"}))
    error = best_match(validator.iter_errors(config), key=relevance)
    if error:
        raise ValueError(_explain(error))


def _check_names_in_run(config: Mapping[str, Any]) -> None:
    for section, noun in (("datasets", "dataset"), ("models", "model")):
        for name in config["run"][section]:
            if name not in config[section]:
                raise ValueError(f"In run.{section}: {unknown(noun, name, config[section])}")


def _with_labels_as_written(config: Mapping[str, Any], files: Iterable[Path]) -> Mapping[str, Any]:
    """Return a copy in which each label is the text that stands in the `files`.

    YAML would read 010 as 8, 1_2 as 12 and no as False.
    """
    config = deepcopy(config)
    datasets = config.get("datasets")
    all_settings = datasets.values() if isinstance(datasets, Mapping) else ()
    for path in reversed(list(files)):
        with suppress(yaml.YAMLError):  # Snakemake takes JSON too.
            document = yaml.compose(Path(path).read_bytes())
            for key, column, node in _label_nodes(document):
                _restore_text(all_settings, key, column, node)
    return config


def _restore_text(all_settings: Iterable[Any], key: str, column: str, node: yaml.Node) -> None:
    """Put the `node`'s text into the settings of each data set that holds its parsed value."""
    parsed = yaml.SafeLoader("").construct_document(node)
    for settings in all_settings:
        # What has the wrong shape is left to the schema.
        with suppress(LookupError, TypeError):
            if settings[key][column] == parsed:
                settings[key][column] = yaml.BaseLoader("").construct_document(node)


def _label_nodes(node: yaml.Node | None) -> Iterator[tuple[str, str, yaml.Node]]:
    """Yield the key, the column and the node of each place in a document that names labels."""
    if not isinstance(node, yaml.MappingNode):
        return
    for key, inner in node.value:
        if key.value in _LABEL_KEYS and isinstance(inner, yaml.MappingNode):
            for column, labels in inner.value:
                yield key.value, column.value, labels
        yield from _label_nodes(inner)


def _parse_number(config: Any, error: ValidationError) -> None:
    """Replace the text that the `error` is about by the number or boolean that it spells.

    Snakemake's `--config key={...}` hands over nested numbers and booleans as text.
    """
    if error.validator == "type" and isinstance(error.instance, str):
        *parent_keys, key = error.absolute_path
        with suppress(ValueError):
            value = json.loads(error.instance.lower())
            if isinstance(value, int | float):
                parent = reduce(getitem, parent_keys, config)
                parent[key] = value


def _read(path: Path) -> dict[str, Any]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return dict(yaml.load(path.read_text(encoding="utf-8"), loader))


def _tidied(settings: Mapping[str, Any], of_paths: bool = False) -> dict[str, Any]:
    """Return a copy whose keys are text, and whose paths have `~` expanded."""
    result = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            value = _tidied(value, _is_map_of_paths(key, value))
        elif (of_paths or key in _PATH_KEYS) and isinstance(value, str):
            scheme = "local-dir:" if value.startswith("local-dir:") else ""
            value = scheme + os.path.expanduser(value.removeprefix(scheme))
        result[str(key)] = deepcopy(value)
    return result


def paths_in(settings: Mapping[str, Any], of_paths: bool = False) -> Iterator[str]:
    """Yield each setting that may be a path. With `of_paths`, every text at the top is one."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from paths_in(value, _is_map_of_paths(key, value))
        elif (of_paths or key in _PATH_KEYS) and isinstance(value, str):
            yield value.removeprefix("local-dir:")


def _is_map_of_paths(key: str, value: Mapping[str, Any]) -> bool:
    # With a `kind`, it is a data set that happens to have such a name.
    return key in _MAPS_OF_PATHS and "kind" not in value


def _with_declared_choices(schema: dict[str, Any]) -> dict[str, Any]:
    """Add the registry's names to the schema, and the keys that each kind of data set takes."""
    choices = {
        "probe": PROBES,
        "scoring": SCORINGS,
        "experiment": EXPERIMENTS,
        "kind": KINDS,
        "backend": BACKENDS,
    }
    for name, values in choices.items():
        schema["$defs"][name]["enum"] = list(values)
    keys_of_all_kinds = {key for kind in KINDS.values() for key in kind.keys + kind.required}
    conditions = []
    for name, kind in KINDS.items():
        forbidden = keys_of_all_kinds - set(kind.keys + kind.required)
        is_of_kind = {"properties": {"kind": {"const": name}}, "required": ["kind"]}
        demands = {
            "required": list(kind.required),
            "propertyNames": {"not": {"enum": list(forbidden)}},
        }
        conditions.append({"if": is_of_kind, "then": demands})
    schema["$defs"]["dataset"]["allOf"] = conditions
    return schema


def _explain(error: ValidationError) -> str:
    """Return the schema's complaint in the words of the config."""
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
