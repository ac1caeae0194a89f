"""`composcope fit` and `composcope predict`."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from composcope.cli.reading import check_outputs, labels_of, opened, selection_of
from composcope.data.matching import identifies_rows
from composcope.io.features import METADATA, Vectors
from composcope.io.results import csv_text, write_csv
from composcope.io.vectors import holds_labels, open_vectors
from composcope.model import ConceptModel, fit_inputs


def run_fit(arguments: Namespace) -> int:
    inputs = [arguments.embeddings, arguments.labels]
    check_outputs([arguments.out, arguments.heads], inputs, arguments.force)
    selection = selection_of(arguments)
    source = labels_of([arguments.embeddings], selection)
    with opened(arguments.embeddings, arguments.key, source, selection, "fit") as given:
        parts, warnings = fit_inputs(given, selection, arguments.seed)
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    parts.save(arguments.out)
    print(f"Wrote {arguments.out}, which reads {', '.join(parts.names)}.")
    if arguments.heads:
        ConceptModel.load(arguments.out).export_heads(arguments.heads)
    return 0


@contextmanager
def open_for(model: ConceptModel, path: Path, key: str | None) -> Iterator[Vectors]:
    """Of a table, the columns that the model was fitted on."""
    names = [*getattr(model, "feature_names_in_", ())]
    roles = [*map(str, model.factors_)]
    with open_vectors(
        path, key, features=names if holds_labels(path) and not key else (), roles=roles
    ) as vectors:
        yield vectors


def run_predict(arguments: Namespace) -> int:
    check_outputs([arguments.out], [arguments.model, arguments.embeddings], arguments.force)
    model = ConceptModel.load(arguments.model)
    with open_for(model, arguments.embeddings, arguments.key) as vectors:
        try:
            with warnings.catch_warnings(record=True, action="always") as doubts:
                table = model.predict(vectors)
        except ValueError as error:
            raise ValueError(f"{arguments.embeddings}: {error}") from error
    for doubt in doubts:
        print(f"Warning: {doubt.message}", file=sys.stderr)
    others = vectors.keys.drop(columns=[*table.columns, *(vectors.columns or ())], errors="ignore")
    names_rows = [
        str(name).startswith(METADATA) or identifies_rows(cells) for name, cells in others.items()
    ]
    table = pd.concat([others.loc[:, names_rows].rename(columns={"": "index"}), table], axis=1)
    if arguments.out:
        write_csv(arguments.out, table)
    else:
        sys.stdout.write(csv_text(table))
    return 0
