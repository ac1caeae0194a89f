"""Warnings about labels that are valid but will not give what their owner expects."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from composcope.core.arrays import Integers
from composcope.core.design import (
    completing_combinations,
    distinct_combinations,
    nested_pairs,
    unidentified_concepts,
)
from composcope.core.labels import complete_labels
from composcope.core.space import BLANK, ConceptSpace
from composcope.util.messages import listing


def label_warnings(space: ConceptSpace, codes: Integers) -> list[str]:
    warnings = [*spelling_warnings(space), *_pythons_none(space), *_lists_of_tags(space)]
    complete = complete_labels(space, codes)
    if blanks := {
        name: count
        for name, count in zip(space.names, (codes == BLANK).sum(axis=0), strict=True)
        if count
    }:
        counts = ", ".join(f"{count:,} of {name!r}" for name, count in blanks.items())
        rest = "use those" if complete else "cannot run on so few"
        warnings.append(
            f"Some labels are blank ({counts}). The verdict uses each row for the pairs of "
            "concepts that it has, and a fitted readout each row that has a target. "
            f"{(codes != BLANK).all(axis=1).sum():,} of {len(codes):,} rows "
            f"have every label, and the analyses that need all concepts {rest}."
        )
    if complete:
        space, combinations = complete[1], distinct_combinations(complete[2])[0]
        for check in (_lone_values, _determined_concepts, _unidentified):
            warnings += check(space, combinations)
    return warnings


def _lists_of_tags(space: ConceptSpace) -> list[str]:
    """A value such as `hat|scarf`, beside another that is made of some of the same parts."""
    warnings = []
    for name, values in zip(space.names, space.values, strict=True):
        for separator in "|;,":
            parts = {value: {*map(str.strip, value.split(separator))} for value in values}
            lists = [value for value in values if len(parts[value]) > 1]
            if found := next(
                (a for a in lists for b in values if a != b and parts[b] <= parts[a]), None
            ):
                warnings.append(
                    f"In {name!r}, {found!r} counts as one value. If it is a list, name the column "
                    f"in `tags`, with the separator {separator!r}."
                )
    return warnings


def spelling_warnings(space: ConceptSpace) -> list[str]:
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


def _pythons_none(space: ConceptSpace) -> list[str]:
    return [
        f"In {name!r}, 'None' counts as a value like any other. If it means that a row has no "
        "label, `drop` it, or make it blank and set `missing`."
        for name, values in zip(space.names, space.values, strict=True)
        if "None" in values
    ]


def _lone_values(space: ConceptSpace, combinations: Integers) -> list[str]:
    warnings = []
    for name, values, column in zip(space.names, space.values, combinations.T, strict=True):
        lone = [values[code] for code in np.flatnonzero(np.bincount(column) == 1)]
        if lone:
            warnings.append(
                f"In {name!r}, {listing(lone)} occurs in one combination only, so it is always "
                "trained on and never tested. Drop it, unless it can occur in another."
            )
    return warnings


def _determined_concepts(space: ConceptSpace, combinations: Integers) -> list[str]:
    warnings = []
    for fine, coarse in nested_pairs(combinations, space.sizes):
        name = space.names[fine]
        remedy = (
            f"If {name!r} names the objects, people or scenes shown, pass it as `groups`. "
            "Otherwise keep only one of the two."
            if space.sizes[fine] > space.sizes[coarse]
            else "Keep only one of the two as a concept."
        )
        warnings.append(
            f"{name!r} determines {space.names[coarse]!r}, so their factors cannot be told apart. "
            f"{remedy}"
        )
    return warnings


def combinations_to_collect(combinations: Integers, sizes: Sequence[int]) -> Integers:
    """The fewest further combinations that identify all factors that can be identified.

    An object cannot change its category, so a concept that another is nested in follows that one.
    """
    nested_in = {
        coarse: fine
        for fine, coarse in sorted(
            nested_pairs(combinations, sizes), key=lambda pair: sizes[pair[0]]
        )
        if sizes[fine] > sizes[coarse]
    }
    free = [concept for concept in range(len(sizes)) if concept not in nested_in]
    found = completing_combinations(combinations[:, free], [sizes[concept] for concept in free])
    result = np.zeros((len(found), len(sizes)), dtype=combinations.dtype)
    result[:, free] = found
    for coarse, fine in nested_in.items():
        coarse_of = np.zeros(sizes[fine], dtype=combinations.dtype)
        coarse_of[combinations[:, fine]] = combinations[:, coarse]
        result[:, coarse] = coarse_of[result[:, fine]]
    return result


def _unidentified(space: ConceptSpace, combinations: Integers) -> list[str]:
    names = [space.names[concept] for concept in unidentified_concepts(combinations, space.sizes)]
    if not names:
        return []
    warning = (
        f"These combinations cannot identify the factors of {listing(names)}, so the paper's "
        "geometry is left empty."
    )
    if further := [*map(space.describe, combinations_to_collect(combinations, space.sizes))]:
        warning += (
            f" Drop one of these concepts, or collect {len(further)} more combinations: "
            f"{listing(further)}."
        )
    return [warning]


def separating_cells(space: ConceptSpace, codes: Integers) -> list[str]:
    """For a design that can still change: what would undo each nesting."""
    combinations, remarks = codes[(codes != BLANK).all(axis=1)], []
    for pair in nested_pairs(combinations, space.sizes) if len(combinations) else ():
        own = ConceptSpace(
            tuple(space.names[i] for i in pair), tuple(space.values[i] for i in pair)
        )
        if own.sizes[0] > own.sizes[1]:
            cells = map(own.describe, completing_combinations(combinations[:, pair], own.sizes))
            remarks.append(
                f"{own.names[0]!r} is nested in {own.names[1]!r}, so no cell of theirs counts as "
                f"missing. If they can be crossed, these would separate them: {listing(cells)}."
            )
    return remarks
