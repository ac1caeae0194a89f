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
    """Return all warnings about the labels' spelling, their blanks and their design."""
    warnings = spelling_warnings(space) + _pythons_none(space) + _lists_of_tags(space)
    complete = complete_labels(space, codes)
    warnings += _blank_labels(space, codes, enough_complete_rows=bool(complete))
    if complete:
        _, complete_space, complete_codes = complete
        combinations, _ = distinct_combinations(complete_codes)
        warnings += _lone_values(complete_space, combinations)
        warnings += _determined_concepts(complete_space, combinations)
        warnings += _unidentified(complete_space, combinations)
    return warnings


def _blank_labels(space: ConceptSpace, codes: Integers, enough_complete_rows: bool) -> list[str]:
    blank = codes == BLANK
    if not blank.any():
        return []
    blanks_by_concept = zip(space.names, blank.sum(axis=0), strict=True)
    counts = ", ".join(f"{count:,} of {name!r}" for name, count in blanks_by_concept if count)
    complete_rows = (~blank).all(axis=1).sum()
    outcome = "use those" if enough_complete_rows else "cannot run on so few"
    return [
        f"Some labels are blank ({counts}). The verdict uses each row for the pairs of "
        "concepts that it has, and a fitted readout each row that has a target. "
        f"{complete_rows:,} of {len(codes):,} rows "
        f"have every label, and the analyses that need all concepts {outcome}."
    ]


def _lists_of_tags(space: ConceptSpace) -> list[str]:
    warnings = []
    for name, values in zip(space.names, space.values, strict=True):
        for separator in "|;,":
            example = _first_list(values, separator)
            if example:
                warnings.append(
                    f"In {name!r}, {example!r} counts as one value. If it is a list, name the "
                    f"column in `tags`, with the separator {separator!r}."
                )
    return warnings


def _first_list(values: Sequence[str], separator: str) -> str | None:
    """Return a value such as `hat|scarf`, if another is made of some of the same parts."""
    parts = {value: set(map(str.strip, value.split(separator))) for value in values}
    for value in values:
        if len(parts[value]) < 2:
            continue
        if any(other != value and parts[other] <= parts[value] for other in values):
            return value
    return None


def spelling_warnings(space: ConceptSpace) -> list[str]:
    """Return a warning for each set of values that differ only in case, spacing or form."""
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
    """Return the fewest further combinations that identify all factors that can be identified.

    An object cannot change its category, so a concept that another is nested in follows that one.
    """
    # Of several concepts that are nested in one, the finest comes last and so decides.
    pairs = sorted(nested_pairs(combinations, sizes), key=lambda pair: sizes[pair[0]])
    determined_by = {coarse: fine for fine, coarse in pairs if sizes[fine] > sizes[coarse]}
    free = [concept for concept in range(len(sizes)) if concept not in determined_by]
    free_sizes = [sizes[concept] for concept in free]
    further = completing_combinations(combinations[:, free], free_sizes)
    result = np.zeros((len(further), len(sizes)), dtype=combinations.dtype)
    result[:, free] = further
    for coarse, fine in determined_by.items():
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
    further = [space.describe(row) for row in combinations_to_collect(combinations, space.sizes)]
    if further:
        warning += (
            f" Drop one of these concepts, or collect {len(further)} more combinations: "
            f"{listing(further)}."
        )
    return [warning]


def separating_cells(space: ConceptSpace, codes: Integers) -> list[str]:
    """Return a remark on the cells that would undo each nesting, if the design can still change."""
    combinations = codes[(codes != BLANK).all(axis=1)]
    if not len(combinations):
        return []
    remarks = []
    for pair in nested_pairs(combinations, space.sizes):
        fine, coarse = pair
        if space.sizes[fine] <= space.sizes[coarse]:
            continue
        names = (space.names[fine], space.names[coarse])
        pair_space = ConceptSpace(names, (space.values[fine], space.values[coarse]))
        further = completing_combinations(combinations[:, pair], pair_space.sizes)
        cells = [pair_space.describe(cell) for cell in further]
        remarks.append(
            f"{names[0]!r} is nested in {names[1]!r}, so no cell of theirs counts as "
            f"missing. If they can be crossed, these would separate them: {listing(cells)}."
        )
    return remarks
