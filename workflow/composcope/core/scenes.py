"""Scenes of two objects. Each concept has two label columns, one for each object's *slot*."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from composcope.core.arrays import Integers, Mask
from composcope.core.design import distinct_combinations
from composcope.core.space import ConceptSpace, ordered_values
from composcope.util.messages import listing, unknown

Objects = Mapping[str, Sequence[str]]
Pair = tuple[int, int]
_FIELD = re.compile(r"\{([^{}]+)\}")


def slot_columns(objects: object) -> list[str]:
    example = {"colour": ["colour_1", "colour_2"], "shape": ["shape_1", "shape_2"]}
    if not isinstance(objects, Mapping) or len(objects) < 2:
        raise ValueError(f"`objects` must give the columns of two or more concepts: {example}.")
    for name, columns in objects.items():
        if isinstance(columns, str) or not isinstance(columns, Sequence) or len(columns) != 2:
            raise ValueError(
                f"Scenes must have two objects, so {name!r} needs two columns in `objects`, not "
                f"{columns!r}. More than two objects are not supported."
            )
    columns = [str(column) for both in objects.values() for column in both]
    if len(set(columns)) < len(columns):
        raise ValueError(f"`objects` names a column twice: {listing(columns)}.")
    return columns


@dataclass(frozen=True)
class Scenes:
    """`codes[row, slot, concept]` numbers the values of `space`, which both slots share."""

    space: ConceptSpace
    codes: Integers

    @classmethod
    def of(cls, columns: ConceptSpace, codes: Integers, objects: Objects) -> "Scenes":
        values, shared = [], np.empty((len(codes), 2, len(objects)), int)
        for concept, both in enumerate(objects.values()):
            places = [*map(columns.concept_index, both)]
            texts = ordered_values({text for place in places for text in columns.values[place]})
            for slot, place in enumerate(places):
                new_codes = np.array([*map(texts.index, columns.values[place])])
                shared[:, slot, concept] = new_codes[codes[:, place]]
            values.append(tuple(texts))
        return cls(ConceptSpace(tuple(map(str, objects)), tuple(values)), shared)

    def bags(self, pair: Pair) -> Integers:
        """Numbers the scenes that have the same values of these concepts, in any arrangement."""
        bags = np.sort(self.codes[:, :, pair], axis=1)
        return distinct_combinations(bags.reshape(len(bags), -1))[1]

    def bindings(self, pair: Pair) -> Integers:
        """Two numbers for each bag: one for each way to join its values into two objects."""
        first, second = (self.codes[:, 0, column] < self.codes[:, 1, column] for column in pair)
        return np.asarray(2 * self.bags(pair) + (first == second))

    def testable(self, pair: Pair, among: Mask | bool = True) -> Mask:
        """The scenes whose objects differ in both concepts, and whose swap is there too."""
        bindings = self.bindings(pair)
        differ = among & (self.codes[:, 0, pair] != self.codes[:, 1, pair]).all(axis=1)
        return np.asarray(differ & np.isin(bindings ^ 1, bindings[differ]))

    def describe(self, scene: Integers) -> str:
        """One scene's codes as `red square and blue heart`."""
        words = ([*map(tuple.__getitem__, self.space.values, codes)] for codes in scene)
        return " and ".join(map(" ".join, words))

    def missing_swaps(self, pair: Pair) -> str:
        """Says which scenes to add, if none can be tested."""
        if self.testable(pair).any():
            return ""
        names = " and ".join(self.space.names[column] for column in pair)
        differ = (self.codes[:, 0, pair] != self.codes[:, 1, pair]).all(axis=1)
        if not differ.any():
            return f"No scene's two objects differ in both {names}. Add some, each with its swap."
        wanted = dict.fromkeys(map(self.describe, swapped(self.codes[differ][:100], pair)))
        return (
            f"Binding {names} is tested on a scene and its swap, in which the objects have "
            f"exchanged their {self.space.names[pair[0]]}. No scene here has its swap. Add "
            f"scenes such as {listing([*wanted][:3])}."
        )


def swapped(codes: Integers, pair: Pair) -> Integers:
    """The objects exchange their values of the pair's first concept."""
    result = codes.copy()
    result[:, :, pair[0]] = codes[:, ::-1, pair[0]]
    return result


def captions_of(template: str, columns: ConceptSpace, codes: Integers) -> list[str]:
    """One for each row, from a template such as `a {colour_1} {shape_1} and ...`."""
    fields = _FIELD.findall(template)
    for name in set(fields) - set(columns.names):
        raise unknown("column in `caption`:", name, columns.names)
    if left_out := [name for name in columns.names if name not in fields]:
        raise ValueError(
            f"`caption` must name each column of `objects`, but lacks {listing(left_out)}."
        )

    def caption(row: Integers) -> str:
        labels = dict(zip(columns.names, map(tuple.__getitem__, columns.values, row), strict=True))
        return _FIELD.sub(lambda field: labels[field[1]].replace("_", " "), template)

    return [*map(caption, codes)]
