"""`composcope audit`."""

import json
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from composcope.api import Audit, AuditWarning, audit, named_results
from composcope.concepts.supports import DEFAULT_SUPPORTS
from composcope.datasets.table import read_labels
from composcope.files.digests import file_digest
from composcope.files.labelled import open_embeddings
from composcope.files.vectors import open_vectors
from composcope.messages import listing, unknown
from composcope.report.findings import findings
from composcope.report.folder import write_folder
from composcope.results import Results

_SUMMARY = ["accuracy", "r2_whitened", "r2_logit", "r2_raw", "cosine_across"]


def main(arguments: Namespace) -> int:
    files = dict(zip(model_names(arguments.embeddings), arguments.embeddings, strict=True))
    for name in set(arguments.control) - set(files):
        raise unknown("control", name, files)
    if arguments.text_embeddings and len(files) > 1:
        raise ValueError("--text-embeddings belong to one model, so give one embeddings file.")
    labels = _labels(arguments)
    arguments.out.mkdir(parents=True, exist_ok=True)
    audits = {name: _audit_file(path, labels, arguments) for name, path in files.items()}
    facts = {
        name: {"file": path.name, "file_sha256": file_digest(path)} for name, path in files.items()
    }
    results = named_results(
        audits, arguments.labels.stem if arguments.labels else "data", arguments.control, facts
    )
    write_folder(arguments.out, results)
    failures = _failures(audits, arguments)
    for warning in results.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    report = arguments.out / "report.html"
    print(_as_json(results, failures, report) if arguments.json else _summary(results, report))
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


def _labels(arguments: Namespace) -> pd.DataFrame:
    if arguments.labels:
        settings = {key: getattr(arguments, key) for key in ("labels", "concepts", "image_column")}
        return read_labels({key: value for key, value in settings.items() if value}).labels
    stored = []
    for path in arguments.embeddings:
        if not (path.is_file() and h5py.is_hdf5(path)):
            raise ValueError(
                f"Give --labels: {path} is not a workflow's HDF5 file, which has its own."
            )
        with open_embeddings(path) as file:
            stored.append(file.labels)
    if len({labels.digest() for labels in stored}) > 1:
        raise ValueError("These files have different labels, so they cannot be compared.")
    space = stored[0].space
    chosen = [space.concept_index(name) for name in arguments.concepts or space.names]
    return space.decode(stored[0].codes).iloc[:, chosen]


def _audit_file(path: Path, labels: pd.DataFrame, arguments: Namespace) -> Audit:
    options = {
        key: getattr(arguments, key) for key in ("probe", "scoring", "folds", "shuffles", "seed")
    }
    options["supports"] = () if arguments.no_supports else DEFAULT_SUPPORTS
    if arguments.text_embeddings:
        options["text_embeddings"] = {}
        for name in labels:
            with open_vectors(arguments.text_embeddings, str(name)) as vectors:
                options["text_embeddings"][name] = np.array(vectors)
    with (
        open_vectors(path, arguments.key) as vectors,
        warnings.catch_warnings(action="ignore", category=AuditWarning),
    ):
        try:
            return audit(vectors, labels, **options)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error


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


def _summary(results: Results, report: Path) -> str:
    metrics = results.tables["metrics"]
    overall = metrics[metrics["concept"] == ""]
    table = overall.pivot(index="model", columns="metric", values="value").loc[
        overall["model"].unique(), _SUMMARY
    ]
    text = table.rename_axis(index=None, columns=None).to_string(
        float_format="{:.3f}".format, na_rep="-"
    )
    concepts = f"Concepts: {listing(results.tables['counts']['concept'].unique(), 12)}"
    return "\n".join(
        [concepts, "", text, "", *findings(results.tables).sentences, "", f"Report: {report}"]
    )


def _as_json(results: Results, failures: list[str], report: Path) -> str:
    def records(name: str) -> Any:
        return json.loads(results.tables[name].to_json(orient="records"))

    return json.dumps(
        {
            "passed": not failures,
            "failures": failures,
            "findings": findings(results.tables).sentences,
            "warnings": results.warnings,
            "metrics": records("metrics"),
            "differences": records("differences"),
            "report": str(report),
        },
        indent=1,
    )
