"""From labelled embeddings, perhaps with a split, to the parts of a `ConceptModel`."""

from typing import Any

import numpy as np

from composcope.arrays import Integers
from composcope.concepts.design import renumbered, unidentified_concepts
from composcope.concepts.roles import TRAIN, VALIDATION, Roles, group_codes, split_codes
from composcope.concepts.space import ConceptSpace
from composcope.evaluation.sample import Sample
from composcope.matrices import as_matrix, rows_view
from composcope.messages import listing
from composcope.readouts.parts import Parts, fit_parts


def fit_inputs(
    matrix: Any, space: ConceptSpace, codes: Integers, roles: Roles, seed: int
) -> tuple[Parts, list[str]]:
    """Test rows are never read, and values that no training row has are left out."""
    split = split_codes(roles)
    split = np.full(len(codes), TRAIN) if split is None else split
    seen, _ = renumbered(codes[split == TRAIN])
    known = np.all(
        [np.isin(column, own) for column, own in zip(codes.T, seen, strict=True)], axis=0
    )
    rows = np.flatnonzero((split == TRAIN) | ((split == VALIDATION) & known))
    values = tuple(
        tuple(texts[code] for code in own) for texts, own in zip(space.values, seen, strict=True)
    )
    groups = group_codes(roles)
    sample = Sample(
        rows_view(as_matrix(matrix), rows),
        ConceptSpace(space.names, values),
        renumbered(codes[rows])[1],
        row_numbers=rows,
        groups=None if groups is None else np.unique(groups[rows], return_inverse=True)[1],
    )
    validation, warnings = split[rows] == VALIDATION, []
    if tied := unidentified_concepts(sample.codes[~validation], sample.space.sizes):
        warnings.append(
            f"The training combinations cannot tell apart the factors of "
            f"{listing(space.names[each] for each in tied)}, so theirs are one choice among many."
        )
    return fit_parts(sample, seed, validation), warnings
