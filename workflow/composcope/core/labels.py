"""A table of labels: each row's codes, group and split, without any embeddings."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from composcope.core.arrays import Integers
from composcope.core.design import distinct_combinations
from composcope.core.roles import halves, span_cells
from composcope.core.space import BLANK, ConceptSpace, by_position
from composcope.core.splits import testable
from composcope.util.messages import listing


class LabelTable:
    """(N, c) codes in a `space` of concepts. A code may be `BLANK`, which only the verdict allows.

    Messages call the rows by their `row_names`: their numbers among the user's, or their files.
    `groups` numbers each row's group, from 0, and `split` has the user's own train, validation and
    test rows. A table that is part of another knows its rows' `places` there.
    """

    def __init__(
        self,
        space: ConceptSpace,
        codes: Integers,
        row_names: Sequence[str] | Integers | None = None,
        groups: Integers | None = None,
        split: Integers | None = None,
    ) -> None:
        self.space, self.codes, self.groups, self.split = space, codes, groups, split
        self.places = np.arange(len(codes))
        self._row_names = self.places if row_names is None else row_names
        self.combinations, self.combination_of = distinct_combinations(codes)

    @property
    def count(self) -> int:
        return len(self.codes)

    @cached_property
    def images_each(self) -> Integers:
        return np.bincount(self.combination_of)

    @property
    def has_repeats(self) -> bool:
        """Whether some combination has several images."""
        return len(self.combinations) < self.count

    @cached_property
    def units(self) -> Integers:
        """Numbers the parts that are independent of each other: the groups, or else the rows."""
        return np.arange(self.count) if self.groups is None else self.groups

    @property
    def unit_names(self) -> Integers:
        """The place of each unit's first row. Unlike its number, that is the same in all models."""
        return np.asarray(self.places[np.unique(self.units, return_index=True)[1]])

    def describe(self, rows: Sequence[int] | Integers) -> str:
        names = np.asarray(self._row_names)[self.places[rows]].tolist()
        return listing(names) if isinstance(names[0], str) else by_position(names)

    @cached_property
    def groups_span_combinations(self) -> bool:
        """If so, a split by combinations must split the groups too."""
        return self.groups is not None and span_cells(self.groups, self.combination_of)

    def halves(self, seed: int) -> Integers:
        """Each row's half of the groups."""
        assert self.groups is not None
        if seed not in self._halves:
            codes = np.column_stack([self.codes, self.combination_of])
            self._halves[seed] = halves(self.groups, codes, np.random.default_rng([seed, 8]))
        return self._halves[seed]

    @cached_property
    def _halves(self) -> dict[int, Integers]:
        return {}

    def relabelled(self, codes: Integers, **others: Any) -> Self:
        combinations, combination_of = distinct_combinations(codes)
        return self._changed(
            codes=codes, combinations=combinations, combination_of=combination_of, **others
        )

    def _changed(self, **attributes: Any) -> Self:
        """A copy without what was cached, which may not hold for it."""
        other = copy(self)
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                del vars(other)[name]
        vars(other).update(attributes)
        return other


def complete_labels(
    space: ConceptSpace, codes: Integers
) -> tuple[Integers, ConceptSpace, Integers] | None:
    """The rows that have every label, with their own values and codes; or None if too few of them
    are left to hold any out."""
    rows = np.flatnonzero((codes != BLANK).all(axis=1))
    if len(rows) == len(codes):
        return rows, space, codes
    if not len(rows):
        return None
    space, codes = space.restricted(codes[rows])
    enough = min(space.sizes) > 1 and testable(distinct_combinations(codes)[0]).sum() > 1
    return (rows, space, codes) if enough else None
