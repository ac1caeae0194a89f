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

from composcope.api import Audit, audit_inputs, named_results
from composcope.cli.reading import labels_of, opened, selection_of
from composcope.core.blocks import CollapsedEmbeddings
from composcope.core.probe import Protocol
from composcope.core.results import Results
from composcope.data.source import Source
from composcope.io.disk import file_digest
from composcope.io.vectors import count_layers, open_arrays, open_vectors
from composcope.registry.analyses import HEADLINES
from composcope.registry.datasets import with_keys
from composcope.registry.settings import DatasetSettings
from composcope.report.findings import findings
from composcope.report.folder import check_folder, write_folder
from composcope.util.messages import listing, once_each, unknown


def run_audit(arguments: Namespace) -> int:
    paths = dict(zip(model_names(arguments.embeddings), arguments.embeddings, strict=True))
    files = with_keys(paths, arguments.key or [None])
    for name in set(arguments.control) - set(files):
        raise unknown("control", name, files)
    for kind in ("text", "caption"):
        if getattr(arguments, f"{kind}_embeddings") and len(files) > 1:
            raise ValueError(
                f"--{kind}-embeddings belong to one model, so give one embeddings file."
            )
    dataset = arguments.labels.stem if arguments.labels else "data"
    check_folder(folder := arguments.out or Path("audit"))
    selection = selection_of(arguments)
    selection["repair"] = not arguments.no_repair and (arguments.repair or True)
    source = labels_of(arguments.embeddings, selection)
    audits, inner, layers, warnings = {}, {}, {}, []
    for name, (path, key) in files.items():
        last = count_layers(path, key) - 1 if arguments.layers else None
        audits[name] = _audit_file(path, key, source, selection, arguments, last)
        for layer in range(last or 0):
            own_name = f"{name}@layer{layer}"
            try:
                inner[own_name] = _audit_file(
                    path, key, source, selection, arguments, layer, inner=True
                )
                layers[own_name] = name, layer
            except CollapsedEmbeddings:
                warnings.append(f"{own_name}: It is left out, as every row has the same vector.")
    results = named_results(audits | inner, dataset, arguments.control, layers)
    results.warnings.extend(warnings)
    failures = _failures(audits, arguments)
    for warning in once_each(results.warnings):
        print(f"Warning: {warning}", file=sys.stderr)
    if not arguments.json:
        print(_summary(results), flush=True)
    others = arguments.labels, arguments.text_embeddings, arguments.caption_embeddings
    write_folder(folder, results, [*paths.values(), *filter(None, others)], bool(arguments.out))
    report, hint = folder / "report.html", "" if arguments.out else " (add --out for pictures)"
    print(_as_json(results, failures, report) if arguments.json else f"\nReport: {report}{hint}")
    for failure in failures:
        print(f"Failed: {failure}", file=sys.stderr)
    return int(bool(failures))


def model_names(paths: Sequence[Path]) -> list[str]:
    """The files' stems, with as many of their folders as it takes to tell them apart."""
    for suffix in (False, True):
        parts = [(path if suffix else path.with_suffix("")).parts for path in paths]
        for depth in range(1, max(map(len, parts)) + 1):
            names = ["/".join(own[-depth:]) for own in parts]
            if len(set(names)) == len(names):
                return names
    raise ValueError("An embeddings file is named twice.")


def _audit_file(
    path: Path,
    key: str | None,
    source: Source,
    selection: DatasetSettings,
    arguments: Namespace,
    layer: int | None,
    inner: bool = False,
) -> Audit:
    """An `inner` layer gets neither the repair nor the optional analyses."""
    selection = selection | {"repair": False} if inner else selection
    protocol = Protocol(
        **{field.name: getattr(arguments, field.name) for field in fields(Protocol)}
    )
    supports = () if arguments.no_supports else None
    with opened(path, key, source, selection, layer=layer) as given, ExitStack() as stack:
        captions = arguments.caption_embeddings
        captions = captions and stack.enter_context(open_vectors(captions, None)).matrix
        given.facts.update(file=path.name, file_sha256=file_digest(path))
        if layer is None:
            given.facts["fit_command"] = _fit_command(path, key, arguments)
        text = _text_embeddings(arguments.text_embeddings, given.labels.space.names)
        return audit_inputs(
            given,
            selection,
            protocol,
            text,
            supports,
            () if inner else arguments.experiments,
            captions,
        )


def _fit_command(path: Path, key: str | None, arguments: Namespace) -> str:
    """The command that fits a readout to the same rows and columns."""
    given: dict[str, Any] = vars(arguments) | {"key": key}
    words = ["composcope", "fit", str(path)]
    for name in (
        "labels",
        "key",
        "encoding",
        "image_column",
        "groups",
        "split",
        "missing",
        "priors",
    ):
        words += [f"--{name.replace('_', '-')}={given[name]}"] * bool(given[name])
    words += [f"--literal={word}" for word in arguments.literal or ()]
    for name in ("drop", "bin", "tags"):
        for column, value in given[name]:
            text = ",".join(map(str, value)) if isinstance(value, list) else value
            words.append(f"--{name}={column}={text}")
    for name in ("concepts", "targets", "features"):
        words += [f"--{name}", *given[name]] if given[name] else []
    return shlex.join(words)


def _text_embeddings(path: Path | None, concepts: Sequence[str]) -> dict[str, Any] | None:
    if path is None:
        return None
    with open_arrays(path) as arrays:
        for name in set(concepts) - set(arrays):
            raise ValueError(f"In {path}: {unknown('array', name, arrays)}")
        return {name: np.array(arrays[name][:]) for name in concepts}


def _failures(audits: dict[str, Audit], arguments: Namespace) -> list[str]:
    """A metric that the data cannot give fails too. Controls are not expected to pass."""
    failures = []
    for sign, side, limits in (
        (1, "under", arguments.fail_under),
        (-1, "over", arguments.fail_over),
    ):
        for name, limit in limits:
            metric, _, concept = name.partition(":")
            for model, result in audits.items():
                value = result.value(metric, concept or None)
                if model not in arguments.control and not sign * value >= sign * limit:
                    found = (
                        "could not be measured"
                        if np.isnan(value)
                        else f"is {value:.4f}, {side} {limit:g}"
                    )
                    failures.append(f"{name} of {model} {found}.")
    return failures


def _summary(results: Results) -> str:
    metrics = results.tables["metrics"]
    overall = metrics[metrics["concept"] == ""].dropna(subset="value")
    table = overall.pivot(index="model", columns="metric", values="value").reindex(
        index=overall["model"].unique(),
        columns=[name for name in HEADLINES if name in {*overall["metric"]}],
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
