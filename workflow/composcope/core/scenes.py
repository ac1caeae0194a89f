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
    """Check the user's `objects`, and return the label columns that it names."""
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
        """Return the scenes of rows whose `codes` have a column for each concept and slot."""
        values = []
        shared = np.empty((len(codes), 2, len(objects)), int)
        for concept, both in enumerate(objects.values()):
            places = [columns.concept_index(name) for name in both]
            texts = ordered_values({text for place in places for text in columns.values[place]})
            for slot, place in enumerate(places):
                new_codes = np.array([texts.index(text) for text in columns.values[place]])
                shared[:, slot, concept] = new_codes[codes[:, place]]
            values.append(tuple(texts))
        return cls(ConceptSpace(tuple(map(str, objects)), tuple(values)), shared)

    def bags(self, pair: Pair) -> Integers:
        """Number the scenes alike that have the same values of the pair, in any arrangement."""
        bags = np.sort(self.codes[:, :, pair], axis=1)
        return distinct_combinations(bags.reshape(len(bags), -1))[1]

    def bindings(self, pair: Pair) -> Integers:
        """Number the scenes: each bag has two numbers, one for each way to form two objects."""
        first_ascends = self.codes[:, 0, pair[0]] < self.codes[:, 1, pair[0]]
        second_ascends = self.codes[:, 0, pair[1]] < self.codes[:, 1, pair[1]]
        return np.asarray(2 * self.bags(pair) + (first_ascends == second_ascends))

    def _differ_in_both(self, pair: Pair) -> Mask:
        return np.asarray((self.codes[:, 0, pair] != self.codes[:, 1, pair]).all(axis=1))

    def testable(self, pair: Pair, among: Mask | bool = True) -> Mask:
        """Mark the scenes whose objects differ in both concepts, and whose swap is there too."""
        bindings = self.bindings(pair)
        differ = among & self._differ_in_both(pair)
        swaps = bindings ^ 1  # The other number of the same bag.
        return np.asarray(differ & np.isin(swaps, bindings[differ]))

    def describe(self, scene: Integers) -> str:
        """Return one scene's codes as `red square and blue heart`."""
        phrases = []
        for codes in scene:
            words = [values[code] for values, code in zip(self.space.values, codes, strict=False)]
            phrases.append(" ".join(words))
        return " and ".join(phrases)

    def missing_swaps(self, pair: Pair) -> str:
        """Return advice on which scenes to add if none can be tested, and otherwise no text."""
        if self.testable(pair).any():
            return ""
        names = " and ".join(self.space.names[column] for column in pair)
        differ = self._differ_in_both(pair)
        if not differ.any():
            return f"No scene's two objects differ in both {names}. Add some, each with its swap."
        swaps = swapped(self.codes[differ][:100], pair)
        wanted = list(dict.fromkeys(self.describe(scene) for scene in swaps))
        return (
            f"Binding {names} is tested on a scene and its swap, in which the objects have "
            f"exchanged their {self.space.names[pair[0]]}. No scene here has its swap. Add "
            f"scenes such as {listing(wanted[:3])}."
        )


def swapped(codes: Integers, pair: Pair) -> Integers:
    """Return the scenes after the objects exchange their values of the pair's first concept."""
    result = codes.copy()
    result[:, :, pair[0]] = codes[:, ::-1, pair[0]]
    return result


def captions_of(template: str, columns: ConceptSpace, codes: Integers) -> list[str]:
    """Return a caption for each row, from a template such as `a {colour_1} {shape_1} and ...`."""
    fields = _FIELD.findall(template)
    if unknown_fields := set(fields) - set(columns.names):
        raise unknown("column in `caption`:", next(iter(unknown_fields)), columns.names)
    if left_out := [name for name in columns.names if name not in fields]:
        raise ValueError(
            f"`caption` must name each column of `objects`, but lacks {listing(left_out)}."
        )

    def caption(row: Integers) -> str:
        parts = zip(columns.names, columns.values, row, strict=True)
        labels = {name: values[code] for name, values, code in parts}
        return _FIELD.sub(lambda field: labels[field[1]].replace("_", " "), template)

    return [caption(row) for row in codes]
