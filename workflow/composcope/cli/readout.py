"""`composcope fit` and `composcope predict`."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import pandas as pd

from composcope.cli.reading import check_outputs, labels_of, opened, selection_of
from composcope.data.matching import identifies_rows
from composcope.io.features import METADATA, Vectors
from composcope.io.results import csv_text, write_csv
from composcope.io.vectors import holds_labels, open_vectors
from composcope.model import ConceptModel, fit_inputs


def run_fit(arguments: Namespace) -> int:
    inputs = [arguments.embeddings, arguments.labels, arguments.unlabelled]
    check_outputs([arguments.out, arguments.export], inputs, arguments.force)
    selection, key, pool = selection_of(arguments), arguments.key, None
    source = labels_of([arguments.embeddings], selection)
    with opened(arguments.embeddings, key, source, selection, "fit") as given, ExitStack() as stack:
        if path := arguments.unlabelled:
            features, concepts = given.vectors.columns or [], given.labels.space.names
            pool = stack.enter_context(_open_new(path, key, features, concepts))
        fitted, warnings = fit_inputs(given, selection, arguments.seed, pool)
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    fitted.save(arguments.out)
    print(
        f"Wrote {arguments.out}, which reads {', '.join(fitted.names[i] for i in fitted.targets)}."
    )
    print(*fitted.choices_in_words(), sep="\n")
    if arguments.export:
        ConceptModel.load(arguments.out).export(arguments.export)
    return 0


def _open_new(
    path: Path, key: str | None, features: Sequence[str], concepts: Sequence[str]
) -> AbstractContextManager[Vectors]:
    """Of a table, the columns that the model is fitted on."""
    by_name = holds_labels(path) and not key and not all(map(str.isdigit, features))
    return open_vectors(path, key, features=features if by_name else (), roles=concepts)


def run_predict(arguments: Namespace) -> int:
    check_outputs([arguments.out], [arguments.model, arguments.embeddings], arguments.force)
    model = ConceptModel.load(arguments.model)
    features, concepts = [*getattr(model, "feature_names_in_", ())], [*map(str, model.factors_)]
    with _open_new(arguments.embeddings, arguments.key, features, concepts) as vectors:
        try:
            with warnings.catch_warnings(record=True, action="always") as doubts:
                table = model.predict(vectors)
            if arguments.probabilities:
                with warnings.catch_warnings(action="ignore"):
                    chances = model.predict_proba(vectors)
                names = ["=".join(map(str, pair)) for pair in chances.columns]
                table = pd.concat([table, chances.set_axis(names, axis=1)], axis=1)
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
