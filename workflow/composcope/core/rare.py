"""Rare values: those with so few rows that they are probably slips, such as a misspelling."""

import numpy as np

from composcope.core.arrays import Integers, Mask
from composcope.core.labels import LabelTable
from composcope.core.scenes import Objects, Scenes
from composcope.core.space import BLANK

# With fewer, a value cannot have a test row in each fold and still be trained on.
LEAST_ROWS = 5


def rare_codes(column: Integers, size: int) -> Mask:
    """Mark the values that have under `LEAST_ROWS` rows, and under a tenth of the median value's.

    The two commonest values are never rare.
    """
    counts = np.bincount(column[column != BLANK], minlength=size)
    few = counts < min(LEAST_ROWS, np.median(counts[counts > 0]) / 10)
    second_commonest = np.sort(counts)[-2:][0]
    return np.asarray(few & (counts > 0) & (counts < second_commonest))


def find_rare_values(
    labels: LabelTable, objects: Objects | None = None
) -> tuple[Mask, dict[str, list[str]]]:
    """Return the rows that have a rare value, and those values by concept.

    A set of copies counts once. Scenes need their `objects`, as both slots count for a value.
    """
    space = labels.space
    codes = labels.codes[:, None]  # (rows, slots, concepts)
    if objects:
        scenes = Scenes.of(space, labels.codes, objects)
        space = scenes.space
        codes = scenes.codes

    has_rare_value = np.zeros(labels.count, dtype=bool)
    rare_values = {}
    for concept, (name, texts) in enumerate(zip(space.names, space.values, strict=True)):
        counted = codes[labels.is_original, :, concept].ravel()
        rare = np.flatnonzero(rare_codes(counted, len(texts)))
        if len(rare):
            has_rare_value |= np.isin(codes[:, :, concept], rare).any(axis=1)
            rare_values[name] = [texts[code] for code in rare]

    remaining_space = labels.space.restricted(labels.codes[~has_rare_value])[0]
    if min(remaining_space.sizes) < 2:
        return np.zeros(labels.count, dtype=bool), {}
    return has_rare_value, rare_values
