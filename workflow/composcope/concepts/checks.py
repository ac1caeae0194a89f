"""Warnings about labels that are valid but will not give what their owner expects."""

import unicodedata
from collections import defaultdict
from itertools import permutations

import numpy as np

from composcope.arrays import Integers
from composcope.concepts.design import completing_combinations, unidentified_concepts
from composcope.concepts.space import ConceptSpace
from composcope.concepts.spelling import values_that_look_unlabelled
from composcope.messages import listing


def label_warnings(space: ConceptSpace, combinations: Integers) -> list[str]:
    """All warnings about the distinct (K, c) combinations."""
    return [
        *_lookalike_values(space),
        *_unlabelled_values(space),
        *_lone_values(space, combinations),
        *_determined_concepts(space, combinations),
        *_unidentified(space, combinations),
    ]


def _lookalike_values(space: ConceptSpace) -> list[str]:
    warnings = []
    for name, values in zip(space.names, space.values, strict=True):
        spellings = defaultdict(list)
        for value in values:
            plain = unicodedata.normalize("NFKC", value).casefold().removesuffix(".")
            spellings["".join(plain.split())].append(value)
        warnings += [
            f"Values {listing(alike)} of {name!r} differ only in case, spacing or form, and "
            "count as different values. Spell them alike if they are one."
            for alike in spellings.values()
            if len(alike) > 1
        ]
    return warnings


def _unlabelled_values(space: ConceptSpace) -> list[str]:
    return [
        f"In {name!r}, {listing(found)} counts as a value like any other. If it means that the "
        "image has no label, leave those rows out with `drop`."
        for name, values in zip(space.names, space.values, strict=True)
        if (found := values_that_look_unlabelled(values))
    ]


def _lone_values(space: ConceptSpace, combinations: Integers) -> list[str]:
    warnings = []
    for name, values, column in zip(space.names, space.values, combinations.T, strict=True):
        lone = [values[code] for code in np.flatnonzero(np.bincount(column) == 1)]
        if lone:
            warnings.append(
                f"In {name!r}, {listing(lone)} occurs in one combination only, so it is always "
                "trained on and never tested. Add another combination with it, or drop it."
            )
    return warnings


def _determined_concepts(space: ConceptSpace, combinations: Integers) -> list[str]:
    warnings = []
    for fine, coarse in permutations(range(len(space.names)), 2):
        pairs = np.unique(combinations[:, fine] * space.sizes[coarse] + combinations[:, coarse])
        reported_already = space.sizes[fine] == space.sizes[coarse] and fine > coarse
        if len(pairs) == space.sizes[fine] and not reported_already:
            warnings.append(
                f"{space.names[fine]!r} determines {space.names[coarse]!r}, so their factors "
                "cannot be told apart. Keep only one of the two as a concept."
            )
    return warnings


def _unidentified(space: ConceptSpace, combinations: Integers) -> list[str]:
    names = [space.names[concept] for concept in unidentified_concepts(combinations, space.sizes)]
    if not names:
        return []
    further = [*map(space.describe, completing_combinations(combinations, space.sizes))]
    return [
        f"These combinations cannot identify the factors of {listing(names)}, so the geometry is "
        f"left empty. Drop one of these concepts, or collect {len(further)} more combinations: "
        f"{listing(further, 4)} (see tables/to_collect.csv)."
    ]
