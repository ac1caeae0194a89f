"""`composcope fit` and `composcope predict`."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from composcope.cli.reading import check_outputs, labels_of, opened, selection_of
from composcope.data.matching import identifies_rows
from composcope.io.features import METADATA, Vectors
from composcope.io.results import csv_text, write_csv
from composcope.io.vectors import holds_labels, open_vectors
from composcope.model import ConceptModel, fit_inputs
from composcope.util.messages import unknown


def run_fit(arguments: Namespace) -> int:
    read = [arguments.embeddings, arguments.labels, arguments.unlabelled]
    check_outputs([arguments.out, arguments.export], read, arguments.force)
    selection = selection_of(arguments)
    source = labels_of([arguments.embeddings], selection)
    path = arguments.embeddings
    with ExitStack() as stack:
        inputs = stack.enter_context(
            opened(path, arguments.key, source, selection, "fit", arguments.layer)
        )
        pool = None
        if arguments.unlabelled:
            features = inputs.vectors.columns or []
            concepts = inputs.labels.space.names
            pool = stack.enter_context(
                _open_new(arguments.unlabelled, arguments, features, concepts)
            )
        fitted, doubts = fit_inputs(inputs, selection, arguments.seed, pool)
    for doubt in doubts:
        print(f"Warning: {doubt}", file=sys.stderr)

    fitted.save(arguments.out)
    targets = ", ".join(fitted.names[target] for target in fitted.targets)
    print(f"Wrote {arguments.out}, which reads {targets}.")
    print(*fitted.choices_in_words(), sep="\n")
    if arguments.export:
        with warnings.catch_warnings(record=True, action="always") as said:
            ConceptModel.load(arguments.out).export(arguments.export)
        for warning in said:
            print(f"Warning: {warning.message}", file=sys.stderr)
    return 0


def _open_new(
    path: Path, arguments: Namespace, features: Sequence[str], concepts: Sequence[str]
) -> AbstractContextManager[Vectors]:
    """Open further rows for a model. Of a table, take the columns that it is fitted on."""
    by_name = holds_labels(path) and not arguments.key and not all(map(str.isdigit, features))
    features = features if by_name else ()
    return open_vectors(
        path, arguments.key, features=features, roles=concepts, layer=arguments.layer
    )


def run_predict(arguments: Namespace) -> int:
    check_outputs([arguments.out], [arguments.model, arguments.embeddings], arguments.force)
    model = ConceptModel.load(arguments.model)
    features = list(getattr(model, "feature_names_in_", ()))
    concepts = [str(name) for name in model.factors_]
    with _open_new(arguments.embeddings, arguments, features, concepts) as vectors:
        print(f"{arguments.embeddings}: {vectors.account()}", file=sys.stderr)
        try:
            with warnings.catch_warnings(record=True, action="always") as doubts:
                table = _predictions(model, vectors, arguments)
        except ValueError as error:
            raise ValueError(f"{arguments.embeddings}: {error}") from error
    for message in dict.fromkeys(str(doubt.message) for doubt in doubts):
        print(f"Warning: {message}", file=sys.stderr)

    table = pd.concat([_row_names(vectors, list(table.columns)), table], axis=1)
    if arguments.out:
        write_csv(arguments.out, table)
    else:
        sys.stdout.write(csv_text(table))
    return 0


def _predictions(model: ConceptModel, vectors: Vectors, arguments: Namespace) -> pd.DataFrame:
    batch: Any = "one batch" if arguments.one_batch else None
    if arguments.batch:
        if arguments.batch not in vectors.keys:
            others = [name for name in vectors.keys if name not in (vectors.columns or ())]
            hint = "If all rows are from one batch, give --one-batch."
            raise ValueError(
                f"For --batch: {unknown('column', arguments.batch, map(str, others))} {hint}"
            )
        batch = vectors.keys[arguments.batch].to_numpy()
    elif batch is None and (model.batch_methods_.get("method", pd.Series()) != "rows").any():
        print("Without --batch or --one-batch, each row is read by itself.", file=sys.stderr)
    table = model.predict(vectors, batch)
    if not arguments.probabilities:
        return table
    probabilities = model.predict_proba(vectors, batch)
    names = ["=".join(map(str, concept_and_value)) for concept_and_value in probabilities.columns]
    return pd.concat([table, probabilities.set_axis(names, axis=1)], axis=1)


def _row_names(vectors: Vectors, predicted: Sequence[str]) -> pd.DataFrame:
    """Return the file's columns that say which row is which: ids, and CellProfiler's metadata."""
    others = vectors.keys.drop(columns=[*predicted, *(vectors.columns or ())], errors="ignore")
    names_rows = [METADATA in str(name) or identifies_rows(cells) for name, cells in others.items()]
    return others.loc[:, names_rows].rename(columns={"": "index"})
