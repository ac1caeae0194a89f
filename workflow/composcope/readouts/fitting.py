"""From labelled embeddings, perhaps with a split, to the parts of a `ConceptModel`."""

import numpy as np

from composcope.concepts.design import unidentified_concepts
from composcope.concepts.roles import TRAIN, VALIDATION
from composcope.concepts.space import BLANK
from composcope.evaluation.sample import Sample
from composcope.messages import listing
from composcope.readouts.parts import Parts, fit_parts


def fit_sample(sample: Sample, seed: int) -> tuple[Parts, list[str]]:
    """On the rows that have every label. Test rows are not used, and values that no training row
    has are left out."""
    split = np.full(sample.count, TRAIN) if sample.split is None else sample.split
    trained = (split == TRAIN) & (sample.codes != BLANK).all(axis=1)
    if trained.sum() < 2:
        raise ValueError("A readout needs training rows that have every label. Fit fewer concepts.")
    known = np.all([np.isin(column, column[trained]) for column in sample.codes.T], axis=0)
    rows = np.flatnonzero(trained | ((split == VALIDATION) & known))
    space, codes = sample.space.restricted(sample.codes[rows])
    validation, warnings = split[rows] == VALIDATION, []
    for name, every, kept in zip(space.names, sample.space.values, space.values, strict=True):
        if lacking := [value for value in every if value not in kept]:
            warnings.append(
                f"No training row has {listing(lacking)} of {name!r}, so it is never read."
            )
    if tied := unidentified_concepts(codes[~validation], space.sizes):
        warnings.append(
            f"The training combinations cannot tell apart the factors of "
            f"{listing(space.names[i] for i in tied)}, so theirs are one choice among many."
        )
    return fit_parts(sample.subset(rows).relabelled(codes, space=space), seed, validation), warnings
