"""The one place where rows are readied for the verdict, binding and the readouts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from composcope.common.arrays import Floats, Integers, Mask
from composcope.common.messages import listing
from composcope.common.results import Results, combine, note
from composcope.concepts.scenes import Objects, Scenes
from composcope.evaluation.sample import Sample
from composcope.evaluation.screening.copies import SKETCH_DIMENSIONS, originals
from composcope.evaluation.screening.rare_values import LEAST_ROWS, rare_codes
from composcope.evaluation.screening.units import (
    centres_and_spreads,
    gains_for,
    noise_shares,
    some_of,
)
from composcope.evaluation.screening.wild_rows import WILD, pulls


@dataclass(frozen=True)
class Screening:
    """`tamed` has every row in the user's units, with the `wild` ones pulled in, and knows its
    columns' gains. `original_of` gives each row's first copy. `rare` marks the rows that have one
    of the `rare_values`, which are listed by concept."""

    tamed: Sample
    wild: Integers
    original_of: Integers
    rare: Mask
    rare_values: dict[str, list[str]]

    @cached_property
    def is_original(self) -> Mask:
        return np.asarray(self.original_of == np.arange(self.tamed.count))

    @cached_property
    def without_copies(self) -> Sample:
        return self._of(self.is_original)

    @cached_property
    def evidence(self) -> Sample:
        """What a verdict rests on: one row for each set of copies, and no rare value."""
        return self._of(self.is_original & ~self.rare)

    def _of(self, kept: Mask) -> Sample:
        return self.tamed if kept.all() else self.tamed.alone(np.flatnonzero(kept))

    def remarks(self) -> Results:
        """What was done, for the user."""
        sample, warnings = self.tamed, []
        if len(self.wild):
            warnings.append(
                f"The embedding of {sample.describe(self.wild)} lies over {WILD} times as far out "
                "as is typical, so it was pulled in to the typical distance. Check that input."
            )
        if len(copies := np.flatnonzero(~self.is_original)):
            example = [self.original_of[copies[0]], copies[0]]
            warnings.append(
                f"{len(copies):,} of {sample.count:,} rows are copies or near-copies of others, "
                f"such as {sample.describe(example)}. Each such group counts as one row. Pass "
                "`groups` if you know which rows belong together."
            )
        warnings += [
            f"In {name!r}, {listing(values)} has under {LEAST_ROWS} rows, far fewer than the other "
            "values, so the verdict leaves it out. Readouts still train on it. If it is a slip, "
            "correct it."
            for name, values in self.rare_values.items()
        ]
        gains = np.ones(0) if sample.gains is None else sample.gains
        if not (rescaled := int(((gains != 1) & (gains != 0)).sum())):
            return Results({}, warnings)
        text = (
            f"{rescaled:,} of {len(gains):,} columns have a scale unlike the others', so the "
            "verdict and the readouts rescale them. The first paper's metrics keep your units"
        )
        return combine([Results({}, warnings), note(text)])


def screen(sample: Sample, objects: Objects | None = None) -> Screening:
    """Scenes need their `objects`, since a value's rows are counted over both slots."""
    centres, spreads = centres_and_spreads(sample)
    rough_gains = gains_for(spreads, sample.count)
    distances, sketch = _distances_and_sketch(sample, centres, rough_gains)
    original_of: Integers = np.arange(sample.count)
    if sample.groups is None:
        original_of = originals(sample, sketch, spreads)
    rows, place_of = np.unique_inverse(original_of)
    kept = pulls(distances[rows], sample.codes[rows], sample.combination_of[rows])[place_of]

    ordinary = (original_of == np.arange(sample.count)) & (kept == 1)
    some = some_of(sample.order[ordinary[sample.order]])
    clipped = np.clip(sample.stored(some) - centres, -spreads, spreads)
    gains = gains_for(spreads * np.sqrt(noise_shares(clipped, sample, some)), len(some))

    def pulled_in(block: Any, numbers: Integers) -> Any:
        shares = kept[numbers, None]
        return np.where(shares < 1, centres + shares * (block - centres), block)

    tamed = sample.mapped(pulled_in) if (kept < 1).any() else sample
    tamed = tamed.with_gains(None if (gains == 1).all() else gains)
    rare, rare_values = _rare(sample, rows, objects)
    return Screening(tamed, np.flatnonzero(kept < 1), original_of, rare, rare_values)


def _distances_and_sketch(sample: Sample, centres: Floats, gains: Floats) -> tuple[Floats, Floats]:
    """Each row's distance from the `centres`, and the rows in a few random directions."""
    directions = np.eye(min(sample.dimension, SKETCH_DIMENSIONS))
    if sample.dimension > SKETCH_DIMENSIONS:
        shape = sample.dimension, SKETCH_DIMENSIONS
        directions = np.linalg.qr(np.random.default_rng(0).normal(size=shape))[0]
    distances, sketch = np.empty(sample.count), np.empty((sample.count, directions.shape[1]))
    for block, rows in sample.stored_blocks():
        points = (block - centres) * gains
        distances[rows], sketch[rows] = np.sqrt(np.vecdot(points, points)), points @ directions
    return distances, sketch


def _rare(
    sample: Sample, counted: Integers, objects: Objects | None
) -> tuple[Mask, dict[str, list[str]]]:
    space, codes = sample.space, sample.codes[:, None]
    if objects:
        scenes = Scenes.of(space, sample.codes, objects)
        space, codes = scenes.space, scenes.codes
    rows, values = np.zeros(sample.count, bool), {}
    for concept, (name, texts) in enumerate(zip(space.names, space.values, strict=True)):
        rare = np.flatnonzero(rare_codes(codes[counted, :, concept].ravel(), len(texts)))
        if len(rare):
            rows |= np.isin(codes[:, :, concept], rare).any(axis=1)
            values[name] = [texts[code] for code in rare]
    if min(sample.space.restricted(sample.codes[~rows])[0].sizes) < 2:
        return np.zeros(sample.count, bool), {}
    return rows, values
