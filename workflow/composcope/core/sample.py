"""Embeddings with their labels, in the forms that the analyses need."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from composcope.core.additive import AdditiveFit, Moments
from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.blocks import BlockReader
from composcope.core.design import one_hot
from composcope.core.labels import LabelTable, complete_labels
from composcope.core.matrices import as_matrix
from composcope.core.probe import Spread
from composcope.core.residuals import Residuals
from composcope.core.space import BLANK, ConceptSpace

# A covariance matrix of this side takes 3 GB.
MOST_SPAN = 20_000


class Sample(LabelTable):
    """A table of labels with a `reader` of their embeddings, and what is summed from the two.

    Nothing that it holds may refer back to it, not even a cached property. Python frees such cycles
    late, and an audit makes dozens of samples that are each as large as the embeddings.
    So its readers call the methods of a copy, from `_changed()`.
    """

    def __init__(
        self,
        embeddings: Any,
        space: ConceptSpace,
        codes: Integers,
        row_names: Sequence[str] | Integers | None = None,
        groups: Integers | None = None,
        split: Integers | None = None,
    ) -> None:
        super().__init__(space, codes, row_names, groups, split)
        matrix = as_matrix(embeddings)
        if len(matrix) != len(codes):
            raise ValueError(
                f"Unequal lengths: {len(matrix):,} embeddings but {len(codes):,} rows of labels."
            )
        if min(matrix.shape) > MOST_SPAN:
            raise ValueError(
                f"{self.count:,} images of {matrix.shape[1]:,} dimensions are too many: one of the "
                f"two must be {MOST_SPAN:,} at most. Pool the embeddings, or use a sample of the "
                "images."
            )
        self.reader = BlockReader(matrix, self._changed().describe)
        self.gains: Floats | None = None
        # The encoder's own dimension, which stays when the sample is made `compact`.
        self.features = self.dimension
        # What depends on the embeddings alone, shared with relabelled copies.
        self._shared: dict[str, Any] = {}

    @property
    def dimension(self) -> int:
        return self.reader.dimension

    @cached_property
    def order(self) -> Integers:
        """The rows by label, then by distance from the mean. Their own order does not count."""
        return np.lexsort([self.squared_distances(), self.combination_of])

    @cached_property
    def canonical(self) -> "Sample":
        """With values and groups numbered by their images' distance from the mean, not by name.

        That order survives renaming, and rotating, scaling or shifting the embeddings. So does
        every fold that is drawn from it.
        """
        distances = self.squared_distances() / self.squared_distances().mean()

        def by_distance(index: Integers) -> Integers:
            known = index != BLANK
            counts = np.maximum(np.bincount(index[known]), 1)
            means = np.bincount(index[known], distances[known]) / counts
            return np.argsort(means.round(9), kind="stable")

        orders = [by_distance(column) for column in self.codes.T]
        columns = [*zip(self.space.values, orders, self.codes.T, strict=True)]
        values = tuple(tuple(names[code] for code in order) for names, order, _ in columns)
        codes = np.column_stack(
            [np.append(order.argsort(), BLANK)[column] for _, order, column in columns]
        )
        groups = None if self.groups is None else by_distance(self.groups).argsort()[self.groups]
        space = replace(self.space, values=values)
        return self.relabelled(codes.astype(self.codes.dtype), space=space, groups=groups)

    @property
    def compact(self) -> "Sample":
        """With fewer rows than dimensions: the centred rows, in the coordinates of their span.

        That is only a rotation, so a probe that is fitted to some rows learns nothing of others.
        """
        return self if self.count >= self.dimension else self._in_span

    @cached_property
    def _in_span(self) -> "Sample":
        if "basis" not in self._shared:
            basis, coordinates = np.linalg.qr(self.reader.take(np.arange(self.count)).T)
            self._shared |= {"basis": basis, "coordinates": np.ascontiguousarray(coordinates.T)}
        shared = self._shared.setdefault("compact", {"distances": self.squared_distances()})
        describe = self._changed().describe
        reader = BlockReader(self._shared["coordinates"], describe, mean=np.zeros(self.count))
        return self._changed(reader=reader, gains=None, _shared=shared)

    @property
    def complete(self) -> "Sample | None":
        """The rows that have every label, if they are enough to analyse."""
        return self._without_blanks if (self.codes == BLANK).any() else self

    @cached_property
    def _without_blanks(self) -> "Sample | None":
        if (found := complete_labels(self.space, self.codes)) is None:
            return None
        rows, space, codes = found
        return self.subset(rows).relabelled(codes, space=space)

    def normalised(self) -> "Sample":
        """With every row scaled to unit length as it is read, as zero-shot models expect."""
        return self._with_reader(BlockReader(self.reader.matrix, self.describe, normalise=True))

    def mapped(self, change: Callable[[Any, Integers], Any]) -> "Sample":
        """With each block of stored rows changed as it is read, given its row numbers."""
        return self._with_reader(self.reader.mapped(change))

    def with_gains(self, gains: Floats | None) -> "Sample":
        """The same rows, but knowing how to be `balanced`. Their `order` then ignores units."""
        return self if gains is self.gains else self._changed(gains=gains, _shared={})

    @property
    def balanced(self) -> "Sample":
        """With each column multiplied by its gain, and without those whose gain is 0."""
        return self if self.gains is None else self._with_gains_applied

    @cached_property
    def _with_gains_applied(self) -> "Sample":
        to_balanced = self._changed().to_balanced
        return self.mapped(lambda block, _: to_balanced(block))._changed(gains=None)

    def to_balanced(self, points: Floats) -> Floats:
        return points if self.gains is None else (points * self.gains)[:, self.gains > 0]

    def from_balanced(self, weights: Floats) -> Floats:
        """Weights that read `balanced` rows, as weights that read these."""
        if self.gains is None:
            return weights
        result = np.zeros((len(weights), self.dimension))
        result[:, self.gains > 0] = weights
        return result * self.gains

    def _with_reader(self, reader: BlockReader) -> "Sample":
        features = self.features - (self.dimension - reader.dimension)
        return self._changed(reader=reader, _shared={}, features=features)

    def to_compact(self, centred: Floats) -> Floats:
        """Any centred points in the `compact` coordinates, without what lies outside them."""
        return centred if self.compact is self else centred @ self._shared["basis"]

    def from_compact(self, vectors: Floats) -> Floats:
        """Directions in the `compact` coordinates, in the embeddings' own."""
        return vectors if self.compact is self else vectors @ self._shared["basis"].T

    def subset(self, rows: Integers, share_axes: bool = False) -> "Sample":
        """Some rows, in this order. They may borrow the `spread` of all rows."""
        groups = None if self.groups is None else np.unique_inverse(self.groups[rows])[1]
        split = None if self.split is None else self.split[rows]
        shared: dict[str, Any] = {"distances": self.squared_distances()[rows]}
        if share_axes and len(rows) >= self.dimension:
            shared["spread"] = self.spread
        return self.relabelled(
            self.codes[rows],
            reader=self.reader.subset(rows),
            _shared=shared,
            groups=groups,
            split=split,
            places=self.places[rows],
        )

    def alone(self, rows: Integers) -> "Sample":
        """Some rows, as if there were no others: with their own mean and values."""
        part = self.subset(rows)
        space, codes = self.space.restricted(part.codes)
        return part.relabelled(codes, space=space)._with_reader(part.reader.recentred())

    def mean_blocks(self, rows: Integers | None = None) -> Iterator[tuple[Floats, Integers]]:
        """Blocks of the mean of each combination's `rows`, each with the combinations' indices."""
        rows = np.arange(self.count) if rows is None else rows
        present, counts = np.unique_counts(self.combination_of[rows])
        if len(present) == len(rows):
            yield from (
                (block, self.combination_of[found]) for block, found in self.reader.blocks(rows)
            )
            return
        sums = np.zeros((len(present), self.dimension))
        for block, found in self.reader.blocks(rows):
            touched, index = np.unique_inverse(np.searchsorted(present, self.combination_of[found]))
            sums[touched] += one_hot(index[:, None], [len(touched)]).T @ block
        sums /= counts[:, None]
        for places in self.reader.in_blocks(np.arange(len(present))):
            yield sums[places], present[places]

    @cached_property
    def total(self) -> Moments:
        return self.moments_of(self.reader.blocks())

    @cached_property
    def residuals(self) -> Residuals:
        return Residuals(self.reader, self.codes, self.total, not self._shared.get("turned"))

    def turned(self, change: Callable[[Any, Integers], Any]) -> "Sample":
        """`mapped` to rows that lie along the axes of the `residuals` already."""
        return self.mapped(change)._changed(_shared={"turned": True})

    def moments(self, chosen: Mask) -> Moments:
        """Of the chosen rows. If they are most, the others are subtracted from the total."""
        if 2 * chosen.sum() <= self.count:
            return self.moments_of(self.reader.blocks(np.flatnonzero(chosen)))
        moments = deepcopy(self.total)
        if not chosen.all():
            moments -= self.moments(~chosen)
        return moments

    def moments_of(
        self, blocks: Iterator[tuple[Floats, Integers]], span: Floats | None = None
    ) -> Moments:
        labelled = ((block, self.codes[rows]) for block, rows in blocks)
        return Moments.of(labelled, self.space.sizes, span)

    def fit_factors(self, rows: Integers | None = None) -> AdditiveFit:
        """The additive fit to the rows, without its scatter matrices."""
        return AdditiveFit(self.moments_of(self.reader.blocks(rows), np.empty((self.dimension, 0))))

    def fit_means(self, rows: Integers | None = None, span: Floats | None = None) -> AdditiveFit:
        """The additive fit to the combinations' means over the `rows`. Its scatter matrices are
        those within the `span`, which by default is empty."""
        blocks = ((means, self.combinations[index]) for means, index in self.mean_blocks(rows))
        span = np.empty((self.dimension, 0)) if span is None else span
        return AdditiveFit(Moments.of(blocks, self.space.sizes, span))

    @property
    def spread(self) -> Spread:
        """The principal axes of all rows, which speed up a logistic fit to any of them."""
        if "spread" not in self._shared:
            total = self.total
            self._shared["spread"] = Spread.from_sums(
                self.count, self.count * total.mean, total.scatter
            )
        spread: Spread = self._shared["spread"]
        return spread

    def squared_distances(self) -> Floats:
        if "distances" not in self._shared:
            blocks = (self.to_balanced(block) for block, _ in self.reader.blocks())
            squares = [np.einsum("ij,ij->i", block, block) for block in blocks]
            self._shared["distances"] = np.concatenate(squares)
        return np.asarray(self._shared["distances"])
