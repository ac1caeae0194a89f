"""`composcope predict`."""

import sys
import warnings
from argparse import Namespace

from composcope.commands.reading import check_outputs
from composcope.files.results import csv_text, write_csv
from composcope.files.vectors import open_vectors
from composcope.model import ConceptModel


def main(arguments: Namespace) -> int:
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
