"""`composcope fit`."""

import sys
from argparse import Namespace

from composcope.commands.reading import check_outputs, labels_of, opened, selection_of
from composcope.model import ConceptModel, fit_inputs


def main(arguments: Namespace) -> int:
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
