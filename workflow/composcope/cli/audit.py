"""`composcope audit`."""

import json
import shlex
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from composcope.audits import Audit, audit_inputs, named_results
from composcope.cli.reading import FILE_FLAGS, labels_of, opened, selection_of
from composcope.core.blocks import CollapsedEmbeddings
from composcope.core.probe import Protocol
from composcope.core.results import Results
from composcope.data.source import Source
from composcope.io.disk import file_digest
from composcope.io.vectors import count_layers, open_arrays, open_vectors
from composcope.registry.analyses import HEADLINES
from composcope.registry.datasets import with_keys
from composcope.registry.settings import OPTIONS, DatasetSettings
from composcope.report.findings import findings
from composcope.report.folder import check_folder, write_folder
from composcope.util.messages import listing, once_each, unknown


def run_audit(arguments: Namespace) -> int:
    paths = dict(zip(model_names(arguments.embeddings), arguments.embeddings, strict=True))
    files = with_keys(paths, arguments.key or [None])
    _check_flags(arguments, list(files))
    folder = arguments.out or Path("audit")
    check_folder(folder)

    selection = selection_of(arguments)
    selection["repair"] = not arguments.no_repair and (arguments.repair or True)
    auditor = _Auditor(labels_of(arguments.embeddings, selection), selection, arguments)
    for name, (path, key) in files.items():
        auditor.add(name, path, key)
    dataset = arguments.labels.stem if arguments.labels else "data"
    results = auditor.results(dataset)
    failures = _failures(auditor.models, arguments)

    for warning in once_each(results.warnings):
        print(f"Warning: {warning}", file=sys.stderr)
    if not arguments.json:
        print(_summary(results), flush=True)
    others = arguments.labels, arguments.text_embeddings, arguments.caption_embeddings
    inputs = [*paths.values(), *filter(None, others)]
    write_folder(folder, results, inputs, draw=bool(arguments.out))
    report = folder / "report.html"
    if arguments.json:
        print(_as_json(results, failures, report))
    else:
        hint = "" if arguments.out else " (add --out for pictures)"
        print(f"\nReport: {report}{hint}")
    for failure in failures:
        print(f"Failed: {failure}", file=sys.stderr)
    return 1 if failures else 0


def _check_flags(arguments: Namespace, models: Sequence[str]) -> None:
    if arguments.layers and arguments.layer is not None:
        raise ValueError("Give --layers to score each layer, or --layer to take one, but not both.")
    for name in arguments.control:
        if name not in models:
            raise unknown("control", name, models)
    for kind in ("text", "caption"):
        if getattr(arguments, f"{kind}_embeddings") and len(models) > 1:
            raise ValueError(
                f"--{kind}-embeddings belong to one model, so give one embeddings file."
            )


def model_names(paths: Sequence[Path]) -> list[str]:
    """The files' stems, with as many of their folders as it takes to tell them apart."""
    for suffix in (False, True):
        parts = [(path if suffix else path.with_suffix("")).parts for path in paths]
        for depth in range(1, max(map(len, parts)) + 1):
            names = ["/".join(own[-depth:]) for own in parts]
            if len(set(names)) == len(names):
                return names
    raise ValueError("An embeddings file is named twice.")


class _Auditor:
    """Audits one file after another, with one table of labels."""

    def __init__(self, source: Source, selection: DatasetSettings, arguments: Namespace) -> None:
        self._source = source
        self._selection = selection
        self._arguments = arguments
        self.models: dict[str, Audit] = {}
        self._inner_layers: dict[str, Audit] = {}
        self._layer_of: dict[str, tuple[str, int]] = {}
        self._warnings: list[str] = []

    def add(self, name: str, path: Path, key: str | None) -> None:
        """Audit a file. If it has layers, the last one is the model itself."""
        if not self._arguments.layers:
            self.models[name] = self._audit(path, key, self._arguments.layer, is_inner=False)
            return
        last = count_layers(path, key) - 1
        self.models[name] = self._audit(path, key, last, is_inner=False)
        for layer in range(last):
            layer_name = f"{name}@layer{layer}"
            try:
                self._inner_layers[layer_name] = self._audit(path, key, layer, is_inner=True)
                self._layer_of[layer_name] = name, layer
            except CollapsedEmbeddings:
                reason = "It is left out, as every row has the same vector."
                self._warnings.append(f"{layer_name}: {reason}")

    def results(self, dataset: str) -> Results:
        audits = self.models | self._inner_layers
        results = named_results(audits, dataset, self._arguments.control, self._layer_of)
        return Results(results.tables, results.warnings + self._warnings)

    def _audit(self, path: Path, key: str | None, layer: int | None, is_inner: bool) -> Audit:
        """An inner layer gets neither the repair nor the optional analyses."""
        arguments = self._arguments
        selection = self._selection | {"repair": False} if is_inner else self._selection
        experiments = () if is_inner else arguments.experiments
        supports = () if arguments.no_supports else None
        protocol = Protocol(
            **{each.name: getattr(arguments, each.name) for each in fields(Protocol)}
        )
        with (
            opened(path, key, self._source, selection, layer=layer, quiet=is_inner) as inputs,
            ExitStack() as stack,
        ):
            captions = None
            if arguments.caption_embeddings:
                captions = stack.enter_context(open_vectors(arguments.caption_embeddings)).matrix
            inputs.facts.update(file=path.name, file_sha256=file_digest(path))
            for command in ("fit", "audit"):
                inputs.facts[f"{command}_command"] = _command(command, path, key, layer, arguments)
            text = _text_embeddings(arguments.text_embeddings, inputs.labels.space.names)
            return audit_inputs(inputs, selection, protocol, text, supports, experiments, captions)


def _command(
    name: str, path: Path, key: str | None, layer: int | None, arguments: Namespace
) -> str:
    """Return the command that fits or audits the same rows and columns."""
    values: dict[str, Any] = vars(arguments) | {"key": key}
    options = [option.name for option in OPTIONS.values() if option.for_fit]
    words = ["composcope", name, str(path)]
    if layer is not None:
        words.append(f"--layer={layer}")
    for flag in ("key", *FILE_FLAGS, *options):
        if values[flag]:
            words += _as_flags(flag, values[flag])
    return shlex.join(words)


def _as_flags(name: str, value: Any) -> list[str]:
    flag = f"--{name.replace('_', '-')}"
    if not isinstance(value, list):
        return [f"{flag}={value}"]
    kind = OPTIONS[name].kind if name in OPTIONS else "names"
    if kind == "names":
        return [flag, *value]
    if kind == "words":
        return [f"{flag}={word}" for word in value]
    flags = []
    for column, setting in value:
        text = ",".join(map(str, setting)) if isinstance(setting, list) else setting
        flags.append(f"{flag}={column}={text}")
    return flags


def _text_embeddings(path: Path | None, concepts: Sequence[str]) -> dict[str, Any] | None:
    if path is None:
        return None
    with open_arrays(path) as arrays:
        for name in concepts:
            if name not in arrays:
                raise ValueError(f"In {path}: {unknown('array', name, arrays)}")
        return {name: np.array(arrays[name][:]) for name in concepts}


def _failures(audits: dict[str, Audit], arguments: Namespace) -> list[str]:
    """A metric that the data cannot give fails too. Controls are not expected to pass."""
    limits = [("under", name, limit) for name, limit in arguments.fail_under]
    limits += [("over", name, limit) for name, limit in arguments.fail_over]
    failures = []
    for side, name, limit in limits:
        metric, _, concept = name.partition(":")
        for model, result in audits.items():
            value = result.value(metric, concept or None)
            passes = value >= limit if side == "under" else value <= limit
            if passes or model in arguments.control:
                continue
            if np.isnan(value):
                failures.append(f"{name} of {model} could not be measured.")
            else:
                failures.append(f"{name} of {model} is {value:.4f}, {side} {limit:g}.")
    return failures


def _summary(results: Results) -> str:
    metrics = results.tables["metrics"]
    overall = metrics[metrics["concept"] == ""].dropna(subset="value")
    table = overall.pivot(index="model", columns="metric", values="value").reindex(
        index=overall["model"].unique(),
        columns=[name for name in HEADLINES if name in set(overall["metric"])],
    )
    text = table.rename_axis(index=None, columns=None).to_string(
        float_format="{:.3f}".format, na_rep="-"
    )
    concepts = f"Concepts: {listing(results.tables['counts']['concept'].unique(), 12)}"
    return "\n".join([concepts, "", text, findings(results.tables).as_text()])


def _as_json(results: Results, failures: list[str], report: Path) -> str:
    def records(name: str) -> Any:
        return json.loads(results.tables[name].to_json(orient="records"))

    found = findings(results.tables)
    return json.dumps(
        {
            "passed": not failures,
            "failures": failures,
            "ranking": found.ranking,
            "findings": found.sentences,
            "details": found.further,
            "warnings": results.warnings,
            "metrics": records("metrics"),
            "differences": records("differences"),
            "report": str(report),
        },
        indent=1,
    )
