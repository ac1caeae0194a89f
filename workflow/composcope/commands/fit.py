"""`composcope fit`."""

import sys
from argparse import Namespace

from composcope.commands.reading import labels_of, opened, refuse_existing, selection_of
from composcope.model import ConceptModel
from composcope.readouts.fitting import fit_inputs


def main(arguments: Namespace) -> int:
    refuse_existing([arguments.out, arguments.heads], arguments.force)
    selection = selection_of(arguments)
    source = labels_of([arguments.embeddings], selection)
    with opened(arguments.embeddings, arguments.key, source, selection) as given:
        parts, warnings = fit_inputs(
            given.matrix, given.space, given.codes, given.roles, arguments.seed
        )
    for warning in given.label_warnings + given.matching_warnings + warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    parts.save(arguments.out)
    print(f"Wrote {arguments.out}, which reads {', '.join(parts.names)}.")
    if arguments.heads:
        ConceptModel.load(arguments.out).export_heads(arguments.heads)
    return 0
