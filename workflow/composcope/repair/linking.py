"""Which concepts must be read together, and how familiar each of their combinations is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import chdtrc

from composcope.core.arrays import Floats, Integers
from composcope.core.design import MOST_CELLS, cell_counts, full_grid, nested_pairs
from composcope.core.labels import LabelTable
from composcope.data.gaps import Gaps

# Beyond two concepts, most combinations tend to occur, and fitting takes time for each of those.
MOST_COMBINATIONS = 1_000


@dataclass(frozen=True)
class Link:
    """Concepts that are read together. Its `pairs` have gaps, the most first. In its `nested`
    pairs, the first concept determines the second."""

    labels: LabelTable
    concepts: tuple[int, ...]
    pairs: tuple[tuple[int, int], ...] = ()
    nested: tuple[tuple[int, int], ...] = ()

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self.labels.space.sizes[concept] for concept in self.concepts)

    @property
    def needs_tuning(self) -> bool:
        return bool(self.pairs or self.nested)

    @property
    def free(self) -> list[int]:
        return [i for i in self.concepts if all(i != coarse for _, coarse in self.nested)]

    @property
    def count(self) -> int:
        """At most so many combinations."""
        return math.prod(self.labels.space.sizes[concept] for concept in self.free)

    @cached_property
    def combinations(self) -> Integers:
        """All that can occur: a breed has only its own species."""
        sizes = self.labels.space.sizes
        columns = dict(zip(self.free, full_grid([sizes[i] for i in self.free]).T, strict=True))
        possible = np.ones(self.count, dtype=bool)
        for fine, coarse in (pair for pair in self.nested if pair[0] in self.free):
            implied = cell_counts(self.labels.codes, sizes, (fine, coarse)).argmax(axis=1)
            possible &= columns.setdefault(coarse, implied[columns[fine]]) == implied[columns[fine]]
        return np.asarray(np.column_stack([columns[i] for i in self.concepts])[possible])

    def familiarity(self, trained: Integers, wanted: Integers) -> Floats:
        """Of the `wanted` combinations, to a readout with the `trained` codes: that of their least
        familiar cell. A cell of m rows has m / (m + typical / 10), from 0 to about 1."""
        result = np.ones(len(wanted))
        for pair in self.pairs:
            cells = tuple(wanted[:, self.concepts.index(concept)] for concept in pair)
            shares = Gaps.of(trained, self.labels.space.sizes, pair).shares[cells]
            result = np.minimum(result, shares / (shares + 0.1))
        return result

    def joined(self, other: "Link", pairs: Sequence[tuple[int, int]] = ()) -> "Link":
        both = [self] if other is self else [self, other]
        return Link(
            self.labels,
            tuple(sorted({*self.concepts, *other.concepts})),
            (*(pair for link in both for pair in link.pairs), *pairs),
            tuple(pair for link in both for pair in link.nested),
        )


def _beyond_chance(labels: LabelTable, pair: tuple[int, int]) -> bool:
    """A third concept makes tuning slow, so a cell that is small by luck does not bring it in."""
    counts = cell_counts(labels.codes, labels.space.sizes, pair)
    return bool(
        not counts.all()
        or chdtrc(counts.size - 1, counts.size * counts.var() / counts.mean()) < 0.01
    )


def links(labels: LabelTable) -> list[Link]:
    """Two concepts are linked if they are nested, or if a cell has under half the typical rows.
    The others are joined in their order, since knowing one concept helps to read another."""
    sizes = labels.space.sizes
    nested = nested_pairs(labels.combinations, sizes)
    gaps = {
        pair: float((Gaps.of(labels.codes, sizes, pair).shares < 0.5).mean())
        for pair in combinations(range(len(sizes)), 2)
        if pair not in nested and pair[::-1] not in nested
    }
    link_of = {concept: Link(labels, (concept,)) for concept in range(len(sizes))}
    for pair in [*nested, *sorted(filter(gaps.get, gaps), key=lambda pair: -gaps[pair])]:
        first, second = (link_of[concept] for concept in pair)
        if pair in nested:
            link = first.joined(second)
            link = Link(labels, link.concepts, link.pairs, (*link.nested, pair))
        else:
            link = first.joined(second, [pair])
        if len(link.free) > 2:
            wanted = link.count <= MOST_COMBINATIONS and _beyond_chance(labels, pair)
        else:
            wanted = link.count <= MOST_CELLS
        if wanted or pair in nested:
            link_of |= dict.fromkeys(link.concepts, link)
    found = [*{link.concepts: link for link in link_of.values()}.values()]
    rest: list[Link] = []
    for link in (link for link in found if not link.needs_tuning):
        if rest and rest[-1].count * link.count <= MOST_COMBINATIONS:
            link = rest.pop().joined(link)
        rest.append(link)
    return [link for link in found if link.needs_tuning] + rest
