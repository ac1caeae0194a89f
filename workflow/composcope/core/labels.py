"""A table of labels: each row's codes, group and split, without any embeddings."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from composcope.core.arrays import Integers, Mask
from composcope.core.design import distinct_combinations
from composcope.core.roles import halves, span_cells
from composcope.core.space import BLANK, ConceptSpace, by_position
from composcope.core.splits import testable
from composcope.util.messages import listing

Table = TypeVar("Table", bound="LabelTable")


class LabelTable:
    """(N, c) codes in a `space` of concepts. A code is `BLANK` where a label is not known.

    Messages call the rows by their `row_names`: their numbers among the user's, or their files.
    `groups` numbers each row's group, from 0, and `split` has the user's own train, validation and
    test rows. Once copies have been found, `copy_sets` gives rows that are copies of each other the
    same number, from 0. A table that is part of another knows its rows' `places` there.
    """

    def __init__(
        self,
        space: ConceptSpace,
        codes: Integers,
        row_names: Sequence[str] | Integers | None = None,
        groups: Integers | None = None,
        split: Integers | None = None,
    ) -> None:
        self.space = space
        self.codes = codes
        self.groups = groups
        self.split = split
        self.copy_sets: Integers | None = None
        self.places = np.arange(len(codes))
        self._row_names = self.places if row_names is None else row_names
        self.combinations, self.combination_of = distinct_combinations(codes)

    @property
    def count(self) -> int:
        return len(self.codes)

    @cached_property
    def images_each(self) -> Integers:
        """The number of rows in each combination."""
        return np.bincount(self.combination_of)

    @property
    def has_repeats(self) -> bool:
        """Whether some combination has several rows."""
        return len(self.combinations) < self.count

    @property
    def has_blanks(self) -> bool:
        return bool((self.codes == BLANK).any())

    @property
    def rows_are_independent(self) -> bool:
        """Whether every row is a unit of its own."""
        return self.groups is None and self.copy_sets is None

    @cached_property
    def units(self) -> Integers:
        """Each row's unit. Units are independent: the groups, the sets of copies, or the rows."""
        if self.groups is not None:
            return self.groups
        if self.copy_sets is not None:
            return self.copy_sets
        return np.arange(self.count)

    @property
    def unit_names(self) -> Integers:
        """The place of each unit's first row. Unlike its number, that is the same in all models."""
        first_rows = np.unique(self.units, return_index=True)[1]
        return np.asarray(self.places[first_rows])

    @cached_property
    def original_of(self) -> Integers:
        """For each row, the first row of its set of copies. That is the one to train on."""
        if self.copy_sets is None:
            return np.arange(self.count)
        first_rows = np.unique(self.copy_sets, return_index=True)[1]
        return np.asarray(first_rows[self.copy_sets])

    @cached_property
    def is_original(self) -> Mask:
        return np.asarray(self.original_of == np.arange(self.count))

    def describe(self, rows: Sequence[int] | Integers) -> str:
        """Name some rows for a message, as the user knows them."""
        names = np.asarray(self._row_names)[self.places[rows]].tolist()
        if isinstance(names[0], str):
            return listing(names)
        return by_position(names)

    @cached_property
    def groups_span_combinations(self) -> bool:
        """If so, a split by combinations must split the groups too."""
        return self.groups is not None and span_cells(self.groups, self.combination_of)

    def halves(self, seed: int) -> Integers:
        """Return each row's half of the groups, 0 or 1."""
        assert self.groups is not None
        if seed not in self._halves_by_seed:
            codes = np.column_stack([self.codes, self.combination_of])
            rng = np.random.default_rng([seed, 8])
            self._halves_by_seed[seed] = halves(self.groups, codes, rng)
        return self._halves_by_seed[seed]

    @cached_property
    def _halves_by_seed(self) -> dict[int, Integers]:
        return {}

    def relabelled(self, codes: Integers, **attributes: Any) -> Self:
        """Return a copy with other codes, and perhaps other `attributes` to go with them."""
        combinations, combination_of = distinct_combinations(codes)
        return self.changed(
            codes=codes, combinations=combinations, combination_of=combination_of, **attributes
        )

    def changed(self, **attributes: Any) -> Self:
        """Return a copy with other `attributes`."""
        return self.converted(type(self), **attributes)

    def converted(self, form: type[Table], **attributes: Any) -> Table:
        """Return a copy of another class. What was cached may not hold for it, and is left out."""
        other = object.__new__(form)
        for name, value in vars(self).items():
            if not isinstance(getattr(type(self), name, None), cached_property):
                setattr(other, name, value)
        vars(other).update(attributes)
        return other


def complete_labels(
    space: ConceptSpace, codes: Integers
) -> tuple[Integers, ConceptSpace, Integers] | None:
    """Return the rows that have every label, with their own values and codes.

    It is None if too few of them are left to hold any out.
    """
    rows = np.flatnonzero((codes != BLANK).all(axis=1))
    if len(rows) == len(codes):
        return rows, space, codes
    if not len(rows):
        return None
    space, codes = space.restricted(codes[rows])
    combinations = distinct_combinations(codes)[0]
    if min(space.sizes) < 2 or testable(combinations).sum() < 2:
        return None
    return rows, space, codes
