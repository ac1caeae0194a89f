"""Embeddings with their labels, and the forms that the analyses need them in.

| form | what it adds | made by |
|---|---|---|
| `Sample` | checked rows, in the user's units | `data.inputs` |
| `ScreenedSample` | wild rows pulled in, copies marked, columns scaled | `screening.screen` |
| `CompactSample` | no more columns than rows | `sample.compact` |
| `CanonicalSample` | values and groups numbered without their names | `sample.canonical` |

Each step keeps what the steps before it did to the rows.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from composcope.core.additive import AdditiveFit, Moments
from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.blocks import BlockReader, RowChange
from composcope.core.design import one_hot
from composcope.core.labels import LabelTable, complete_labels
from composcope.core.matrices import as_matrix
from composcope.core.probe import PrincipalAxes
from composcope.core.residuals import Residuals
from composcope.core.space import BLANK, ConceptSpace
from composcope.core.transforms import ColumnScales, Span

# A covariance matrix of this side takes 3 GB.
MOST_SPAN = 20_000


class Sample(LabelTable):
    """A table of labels with a `reader` of their embeddings, and what is summed from the two.

    Nothing that it holds may refer back to it, not even a cached property. Python frees such cycles
    late, and an audit makes dozens of samples that are each as large as the embeddings.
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
        # The reader names rows through a copy of the labels, so that it does not refer back here.
        self.reader = BlockReader(matrix, self.converted(LabelTable).describe)
        # The encoder's own dimension, which stays when the sample is made `compact`.
        self.features = self.dimension

    @property
    def dimension(self) -> int:
        return self.reader.dimension

    @cached_property
    def order(self) -> Integers:
        """The rows by label, then by distance from the mean. Their own order does not count."""
        return np.lexsort([self.reader.squared_distances, self.combination_of])

    # Other forms of the same rows.

    @cached_property
    def canonical(self) -> "CanonicalSample":
        """The rows, with values and groups numbered by their distance from the mean."""
        distances = self.reader.squared_distances / self.reader.squared_distances.mean()
        values, columns = [], []
        for texts, column in zip(self.space.values, self.codes.T, strict=True):
            order = order_by_distance(column, distances)
            values.append(tuple(texts[code] for code in order))
            # The appended entry is the one that BLANK, which is −1, looks up.
            columns.append(np.append(order.argsort(), BLANK)[column])
        groups = self.groups
        if groups is not None:
            groups = order_by_distance(groups, distances).argsort()[groups]
        codes = np.column_stack(columns).astype(self.codes.dtype)
        space = replace(self.space, values=tuple(values))
        return self.converted(CanonicalSample).relabelled(codes, space=space, groups=groups)

    @cached_property
    def compact(self) -> "CompactSample":
        """The rows, in the coordinates of their own span if they are fewer than the dimensions."""
        if self.count >= self.dimension:
            return self.converted(CompactSample, span=Span(None))
        basis, reader = self.reader.in_span
        return self.converted(CompactSample, reader=reader, span=Span(basis))

    def normalised(self) -> "Sample":
        """Return the rows at unit length, as zero-shot models expect them."""
        return self.converted(Sample, reader=self.reader.normalised())

    def mapped(self, change: RowChange) -> "Sample":
        """Return the rows as `change` leaves them. It may drop columns."""
        reader = self.reader.mapped(change)
        dropped = self.dimension - reader.dimension
        return self.converted(Sample, reader=reader, features=self.features - dropped)

    # Some of the rows, in the same form.

    def subset(self, rows: Integers, share_axes: bool = False) -> Self:
        """Return some rows, in this order. They may borrow the principal axes of all rows."""
        reader = self.reader.subset(rows)
        if share_axes and len(rows) >= self.dimension:
            reader.principal_axes = self.principal_axes
        return self.relabelled(
            self.codes[rows],
            reader=reader,
            groups=_renumbered(self.groups, rows),
            copy_sets=_renumbered(self.copy_sets, rows),
            split=None if self.split is None else self.split[rows],
            places=self.places[rows],
        )

    def alone(self, rows: Integers) -> Self:
        """Return some rows as if there were no others: with their own mean and values."""
        part = self.subset(rows)
        space, codes = self.space.restricted(part.codes)
        return part.relabelled(codes, space=space, reader=part.reader.recentred())

    def without_copies(self) -> Self:
        """Return the first row of each set of copies."""
        if self.copy_sets is None:
            return self
        return self.alone(np.flatnonzero(self.is_original)).changed(copy_sets=None)

    @property
    def complete(self) -> Self | None:
        """The rows that have every label, if they are enough to analyse."""
        return self._without_blanks if self.has_blanks else self

    @cached_property
    def _without_blanks(self) -> Self | None:
        found = complete_labels(self.space, self.codes)
        if found is None:
            return None
        rows, space, codes = found
        return self.subset(rows).relabelled(codes, space=space)

    # Sums over the rows, and fits to those.

    def mean_blocks(self, rows: Integers | None = None) -> Iterator[tuple[Floats, Integers]]:
        """Yield blocks of the mean of each combination's `rows`, with the combinations' indices."""
        rows = np.arange(self.count) if rows is None else rows
        present, counts = np.unique_counts(self.combination_of[rows])
        if len(present) == len(rows):
            for block, found in self.reader.blocks(rows):
                yield block, self.combination_of[found]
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
        """The moments of all rows."""
        return self.moments_of(self.reader.blocks())

    @cached_property
    def residuals(self) -> Residuals:
        """The rows minus their additive fit."""
        return Residuals(self.reader, self.codes, self.total)

    def moments(self, chosen: Mask) -> Moments:
        """Sum the chosen rows. If they are most, the others are subtracted from the total."""
        if 2 * chosen.sum() <= self.count:
            return self.moments_of(self.reader.blocks(np.flatnonzero(chosen)))
        moments = deepcopy(self.total)
        if not chosen.all():
            moments -= self.moments(~chosen)
        return moments

    def moments_of(
        self, blocks: Iterator[tuple[Floats, Integers]], span: Floats | None = None
    ) -> Moments:
        """Sum blocks of points, each of which comes with its row numbers in this sample."""
        labelled = ((block, self.codes[rows]) for block, rows in blocks)
        return Moments.of(labelled, self.space.sizes, span)

    def fit_factors(self, rows: Integers | None = None) -> AdditiveFit:
        """Return the additive fit to the rows, without its scatter matrices."""
        no_span = np.empty((self.dimension, 0))
        return AdditiveFit(self.moments_of(self.reader.blocks(rows), no_span))

    def fit_means(self, rows: Integers | None = None, span: Floats | None = None) -> AdditiveFit:
        """Return the additive fit to the combinations' means over the `rows`.

        Its scatter matrices are those within the `span`, which by default is empty.
        """
        blocks = ((means, self.combinations[index]) for means, index in self.mean_blocks(rows))
        span = np.empty((self.dimension, 0)) if span is None else span
        return AdditiveFit(Moments.of(blocks, self.space.sizes, span))

    @property
    def principal_axes(self) -> PrincipalAxes:
        """The principal axes of all rows, which speed up a logistic fit to any of them."""
        # They are kept with the reader, which relabelled copies share.
        if self.reader.principal_axes is None:
            total = self.total
            self.reader.principal_axes = PrincipalAxes.from_sums(
                self.count, self.count * total.mean, total.scatter
            )
        return self.reader.principal_axes


class ScreenedSample(Sample):
    """Rows that are ready for the verdict and the readouts. See `screening.screen`.

    Its `scales` turn any points in the user's units into its own columns, and back.
    """

    scales: ColumnScales

    def in_own_units(self) -> Sample:
        """Return the same rows, with the columns as the user gave them."""
        if self.scales.changes_nothing:
            return self
        scales = self.scales
        return self.mapped(lambda block, _: scales.inverse_transform(block))


class CompactSample(Sample):
    """Rows with no more columns than rows, so that wide embeddings need no huge covariance.

    Its `span` is only a rotation, so a probe that is fitted to some rows learns nothing of others.
    """

    span: Span


class CanonicalSample(Sample):
    """Rows whose values and groups are numbered by their distance from the mean, not by name.

    That order survives renaming, and rotating, scaling or shifting the embeddings. So does every
    fold that is drawn from it.
    """

    @cached_property
    def unit_ranks(self) -> Integers:
        """Each row's unit, in a numbering that does not depend on the order of the rows."""
        if self.groups is not None:
            return self.groups
        originals = self.order[self.is_original[self.order]]
        ranks = np.empty(self.count, dtype=np.intp)
        ranks[originals] = np.arange(len(originals))
        return ranks[self.original_of]


def order_by_distance(index: Integers, distances: Floats) -> Integers:
    """Sort the numbers in `index` by the mean distance of their rows. Blanks do not count."""
    known = index != BLANK
    counts = np.maximum(np.bincount(index[known]), 1)
    means = np.bincount(index[known], distances[known]) / counts
    return np.argsort(means.round(9), kind="stable")


def _renumbered(numbers: Integers | None, rows: Integers) -> Integers | None:
    return None if numbers is None else np.unique_inverse(numbers[rows]).inverse_indices
