"""`composcope plan`."""

import sys
from argparse import Namespace

import h5py

from composcope.api import plan_for
from composcope.cli.reading import check_outputs, labels_of, selection_of
from composcope.io.results import csv_text, write_csv


def run_plan(arguments: Namespace) -> int:
    path = arguments.labels
    check_outputs([arguments.out], [path], arguments.force)
    # An HDF5 file is one of embeddings with their labels, and anything else a table of labels.
    files = [path] if h5py.is_hdf5(path) else []
    given = vars(arguments) | {"embeddings": files, "labels": None if files else path}
    selection = selection_of(Namespace(**given))
    table, remarks = plan_for(labels_of(files, selection), selection, arguments.budget)
    for remark in remarks:
        print(f"Warning: {remark}", file=sys.stderr)
    if table.empty:
        print("No pair of values is missing or thin.", file=sys.stderr)
    if arguments.out:
        write_csv(arguments.out, table)
    else:
        sys.stdout.write(csv_text(table))
    return 0
