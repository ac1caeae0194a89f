"""Which concepts must be read together, and how familiar each of their combinations is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from composcope.core.arrays import Floats, Integers
from composcope.core.design import MOST_CELLS, Pair, cell_counts, full_grid, nested_pairs
from composcope.core.labels import LabelTable
from composcope.core.probe import Probe
from composcope.data.gaps import SCARCE, THIN, has_scarce_cells, shares_of_expected
from composcope.repair.readout import Joint

# Beyond two concepts, most combinations tend to occur, and fitting takes time for each of those.
MOST_COMBINATIONS = 1_000


@dataclass(frozen=True)
class Link:
    """Concepts that are read together.

    Its `pairs` have scarce cells, the most first. In its `nested` pairs, the first concept
    determines the second.
    """

    labels: LabelTable
    concepts: tuple[int, ...]
    pairs: tuple[Pair, ...] = ()
    nested: tuple[Pair, ...] = ()

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self.labels.space.sizes[concept] for concept in self.concepts)

    @property
    def needs_tuning(self) -> bool:
        return bool(self.pairs or self.nested)

    @property
    def free(self) -> list[int]:
        """The concepts that no other determines."""
        determined = {coarse for _, coarse in self.nested}
        return [concept for concept in self.concepts if concept not in determined]

    @property
    def count(self) -> int:
        """At most so many combinations can occur."""
        return math.prod(self.labels.space.sizes[concept] for concept in self.free)

    @cached_property
    def combinations(self) -> Integers:
        """All that can occur: a breed has only its own species."""
        sizes = self.labels.space.sizes
        grid = full_grid([sizes[concept] for concept in self.free])
        columns = dict(zip(self.free, grid.T, strict=True))
        possible = np.ones(len(grid), dtype=bool)
        for fine, coarse in self.nested:
            if fine in self.free:
                coarse_of = cell_counts(self.labels.codes, sizes, (fine, coarse)).argmax(axis=1)
                implied = coarse_of[columns[fine]]
                # If two concepts determine this one, they must agree on it.
                possible &= columns.setdefault(coarse, implied) == implied
        return np.column_stack([columns[concept] for concept in self.concepts])[possible]

    def joint(self, heads: Probe) -> Joint:
        """Score each of its combinations by the sum of its values' heads."""
        return Joint.of(self.concepts, self.combinations, heads)

    def familiarity(self, trained: Integers, wanted: Integers) -> Floats:
        """Return how well rows with the `trained` codes show each of the `wanted` combinations.

        A combination is as familiar as its least familiar cell. That is 0 for a missing cell, 1/2
        for one that is just thin, and about 1 for one with its expected rows.
        """
        result = np.ones(len(wanted))
        for pair in self.pairs:
            first, second = (wanted[:, self.concepts.index(concept)] for concept in pair)
            shares = shares_of_expected(trained, self.labels.space.sizes, pair)[first, second]
            result = np.minimum(result, shares / (shares + THIN))
        return result

    def joined(self, other: "Link") -> "Link":
        if other is self:
            return self
        concepts = tuple(sorted(self.concepts + other.concepts))
        return Link(self.labels, concepts, self.pairs + other.pairs, self.nested + other.nested)


def links(labels: LabelTable) -> list[Link]:
    """Divide the concepts into links. Those that need tuning come first."""
    sizes = labels.space.sizes
    link_of = {concept: Link(labels, (concept,)) for concept in range(len(sizes))}

    nested = nested_pairs(labels.combinations, sizes)
    for pair in nested:
        link = link_of[pair[0]].joined(link_of[pair[1]])
        link = replace(link, nested=(*link.nested, pair))
        link_of |= dict.fromkeys(link.concepts, link)

    for pair in _pairs_with_scarce_cells(labels, nested):
        link = link_of[pair[0]].joined(link_of[pair[1]])
        link = replace(link, pairs=(*link.pairs, pair))
        if _is_worth_tuning(link, pair):
            link_of |= dict.fromkeys(link.concepts, link)

    found = list({link.concepts: link for link in link_of.values()}.values())
    tuned = [link for link in found if link.needs_tuning]
    return tuned + _joined_in_order([link for link in found if not link.needs_tuning])


def _pairs_with_scarce_cells(labels: LabelTable, nested: Sequence[Pair]) -> list[Pair]:
    """Return the pairs of concepts that have any, starting with the largest share of them."""
    sizes = labels.space.sizes
    scarce_share = {}
    for pair in combinations(range(len(sizes)), 2):
        if pair not in nested and pair[::-1] not in nested:
            scarce = shares_of_expected(labels.codes, sizes, pair) < SCARCE
            if scarce.any():
                scarce_share[pair] = scarce.mean()
    return sorted(scarce_share, key=lambda pair: -scarce_share[pair])


def _is_worth_tuning(link: Link, newest_pair: Pair) -> bool:
    """A third concept makes tuning slow, so a cell that is small by luck does not bring it in."""
    if len(link.free) <= 2:
        return link.count <= MOST_CELLS
    if link.count > MOST_COMBINATIONS:
        return False
    codes, sizes = link.labels.codes, link.labels.space.sizes
    has_missing_cell = not cell_counts(codes, sizes, newest_pair).all()
    return has_missing_cell or has_scarce_cells(codes, sizes, [newest_pair])


def _joined_in_order(separate: Sequence[Link]) -> list[Link]:
    """Join links while their combinations are few: knowing one concept helps to read another."""
    joined: list[Link] = []
    for link in separate:
        if joined and joined[-1].count * link.count <= MOST_COMBINATIONS:
            joined[-1] = joined[-1].joined(link)
        else:
            joined.append(link)
    return joined
