"""`composcope fit` and `composcope predict`."""

import sys
import warnings
from argparse import Namespace

from composcope.cli.reading import check_outputs, labels_of, opened, selection_of
from composcope.io.results import csv_text, write_csv
from composcope.io.vectors import open_vectors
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


def run_predict(arguments: Namespace) -> int:
    check_outputs([arguments.out], [arguments.model, arguments.embeddings], arguments.force)
    model = ConceptModel.load(arguments.model)
    with open_vectors(arguments.embeddings, arguments.key, [*map(str, model.factors_)]) as vectors:
        try:
            with warnings.catch_warnings(record=True, action="always") as doubts:
                table = model.predict(vectors)
        except ValueError as error:
            raise ValueError(f"{arguments.embeddings}: {error}") from error
    for doubt in doubts:
        print(f"Warning: {doubt.message}", file=sys.stderr)
    for name, ids in reversed(list(vectors.ids.items())):
        if name not in table:
            table.insert(0, name, list(ids))
    if arguments.out:
        write_csv(arguments.out, table)
    else:
        sys.stdout.write(csv_text(table))
    return 0
