"""Embeddings with their labels, checked once and then read block by block."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from composcope.common.arrays import Floats, Integers, Mask
from composcope.common.messages import listing
from composcope.concepts.checks import complete_labels
from composcope.concepts.design import distinct_combinations, one_hot
from composcope.concepts.groups import halves, span_cells
from composcope.concepts.space import BLANK, ConceptSpace, by_position
from composcope.files.matrices import LazyMatrix, as_matrix, rows_view
from composcope.geometry.additive import AdditiveFit, Moments
from composcope.probes.probe import Probe
from composcope.probes.spread import Spread

MOST_SPAN = 20_000
# A page is read from disk at once, and a block is computed with at once.
_PAGE_ELEMENTS, _BLOCK_ELEMENTS = 2**26, 2**20


class CollapsedEmbeddings(ValueError):
    """Every row is the same."""


class Sample:
    """(N, d) embeddings and (N, c) codes. Large embeddings stay on disk.

    All blocks come with the overall `mean` removed, so that sums of squares keep their digits.
    Messages call the rows by their `row_names`: their numbers among the user's, or their files.
    `groups` numbers each row's group, from 0, and `split` has the user's own train, validation and
    test rows. A code may be `BLANK`, which only the verdict allows. A sample that is part of
    another knows its rows' `places` there.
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
        self._embeddings, self._normalise = as_matrix(embeddings), False
        self.space, self.codes, self.groups, self.split = space, codes, groups, split
        self.places = np.arange(len(codes))
        self._row_names = self.places if row_names is None else row_names
        self.gains: Floats | None = None
        # The encoder's own dimension, which stays when the sample is made `compact`.
        self.features = self.dimension
        if len(self._embeddings) != len(codes):
            raise ValueError(
                f"Unequal lengths: {len(self._embeddings):,} embeddings but {len(codes):,} rows of "
                "labels."
            )
        if min(self.count, self.dimension) > MOST_SPAN:
            raise ValueError(
                f"{self.count:,} images of {self.dimension:,} dimensions are too many: one of the "
                f"two must be {MOST_SPAN:,} at most. Pool the embeddings, or use a sample of the "
                "images."
            )
        if self.fits_in_memory:
            self._embeddings = np.asarray(self._embeddings[:])
        self.combinations, self.combination_of = distinct_combinations(codes)
        self.mean = self._checked_mean()
        # What depends on the embeddings alone, shared with relabelled copies.
        self._shared: dict[str, Any] = {}

    @property
    def count(self) -> int:
        return len(self.codes)

    @property
    def dimension(self) -> int:
        return int(self._embeddings.shape[1])

    @property
    def fits_in_memory(self) -> bool:
        return self.count * self.dimension <= _PAGE_ELEMENTS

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

    @cached_property
    def compact(self) -> "Sample":
        """With fewer rows than dimensions: the centred rows, in the coordinates of their span.

        That is only a rotation, so a probe that is fitted to some rows learns nothing of others.
        """
        if self.count >= self.dimension:
            return self
        if "basis" not in self._shared:
            basis, coordinates = np.linalg.qr(self.take(np.arange(self.count)).T)
            self._shared |= {"basis": basis, "coordinates": np.ascontiguousarray(coordinates.T)}
        shared = self._shared.setdefault("compact", {"distances": self.squared_distances()})
        return self._changed(
            _embeddings=self._shared["coordinates"],
            _normalise=False,
            gains=None,
            _shared=shared,
            mean=np.zeros(self.count),
        )

    @cached_property
    def complete(self) -> "Sample | None":
        """The rows that have every label, if they are enough to analyse."""
        if (found := complete_labels(self.space, self.codes)) is None or len(
            found[0]
        ) == self.count:
            return found and self
        rows, space, codes = found
        return self.subset(rows).relabelled(codes, space=space)

    def normalised(self) -> "Sample":
        """With every row scaled to unit length as it is read, as zero-shot models expect."""
        other = self._changed(_normalise=True, _shared={})
        other.mean = other._checked_mean()
        return other

    def mapped(self, change: Callable[[Any, Integers], Any]) -> "Sample":
        """With each block of stored rows changed as it is read, given its row numbers."""
        stored, numbers = self._embeddings, np.arange(self.count)
        dtype = np.result_type(stored.dtype, np.float32)

        width = change(np.asarray(stored[:1], dtype), numbers[:1]).shape[1]

        def read(rows: slice) -> Any:
            page, wanted = np.asarray(stored[rows]), numbers[rows]
            result = np.empty((len(page), width), dtype)
            for some in self.in_blocks(np.arange(len(page))):
                result[some] = change(page[some].astype(dtype, copy=False), wanted[some])
            return result

        matrix = LazyMatrix((self.count, width), dtype, read)
        return self._started_over(matrix[:] if self.fits_in_memory else matrix)

    def with_gains(self, gains: Floats | None) -> "Sample":
        """The same rows, but knowing how to be `balanced`. Their `order` then ignores units."""
        return self if gains is self.gains else self._changed(gains=gains, _shared={})

    @cached_property
    def balanced(self) -> "Sample":
        """With each column multiplied by its gain, and without those whose gain is 0."""
        if self.gains is None:
            return self
        return self.mapped(lambda block, _: self.to_balanced(block))._changed(gains=None)

    def to_balanced(self, points: Floats) -> Floats:
        return points if self.gains is None else (points * self.gains)[:, self.gains > 0]

    def from_balanced(self, weights: Floats) -> Floats:
        """Weights that read `balanced` rows, as weights that read these."""
        if self.gains is None:
            return weights
        result = np.zeros((len(weights), self.dimension))
        result[:, self.gains > 0] = weights
        return result * self.gains

    def _started_over(self, embeddings: Any) -> "Sample":
        features = self.features - (self.dimension - embeddings.shape[1])
        other = self._changed(_embeddings=embeddings, _shared={}, features=features)
        other.mean = other._checked_mean()
        return other

    def to_compact(self, centred: Floats) -> Floats:
        """Any centred points in the `compact` coordinates, without what lies outside them."""
        return centred if self.compact is self else centred @ self._shared["basis"]

    def from_compact(self, vectors: Floats) -> Floats:
        """Directions in the `compact` coordinates, in the embeddings' own."""
        return vectors if self.compact is self else vectors @ self._shared["basis"].T

    def relabelled(self, codes: Integers, **others: Any) -> "Sample":
        combinations, combination_of = distinct_combinations(codes)
        return self._changed(
            codes=codes, combinations=combinations, combination_of=combination_of, **others
        )

    def subset(self, rows: Integers, share_axes: bool = False) -> "Sample":
        """Some rows, in this order. They may borrow the `spread` of all rows."""
        groups = None if self.groups is None else np.unique_inverse(self.groups[rows])[1]
        if len(rows) * self.dimension > _PAGE_ELEMENTS:
            embeddings = rows_view(self._embeddings, rows)
        else:
            embeddings = self.stored(rows)
        split = None if self.split is None else self.split[rows]
        shared: dict[str, Any] = {"distances": self.squared_distances()[rows]}
        if share_axes and len(rows) >= self.dimension:
            shared["spread"] = self.spread
        return self.relabelled(
            self.codes[rows],
            _embeddings=embeddings,
            _shared=shared,
            groups=groups,
            split=split,
            places=self.places[rows],
        )

    def alone(self, rows: Integers) -> "Sample":
        """Some rows, as if there were no others: with their own mean and values."""
        part = self.subset(rows)
        space, codes = self.space.restricted(part.codes)
        return part.relabelled(codes, space=space)._started_over(part._embeddings)

    def stored(self, rows: Integers) -> Any:
        """The `rows` exactly as the user gave them."""
        result = np.empty((len(rows), self.dimension), self._embeddings.dtype)
        for _, block, places in self._read([rows]):
            result[places] = block
        return result

    def stored_blocks(self) -> Iterator[tuple[Any, Integers]]:
        return ((block, rows) for _, block, rows in self._read([np.arange(self.count)]))

    def raw(self, rows: Integers) -> Floats:
        """The `rows` as a probe reads them: not centred."""
        return self.take(rows) + self.mean

    def _changed(self, **attributes: Any) -> "Sample":
        """A copy without what was cached, which may not hold for it."""
        other = copy(self)
        for name, member in vars(Sample).items():
            if isinstance(member, cached_property):
                vars(other).pop(name, None)
        vars(other).update(attributes)
        return other

    def blocks(self, rows: Integers | None = None) -> Iterator[tuple[Floats, Integers]]:
        """Centred float64 blocks of the `rows`, each with its row numbers."""
        rows = np.arange(self.count) if rows is None else rows
        return ((block, numbers) for _, block, numbers in self.blocks_of([rows]))

    def blocks_of(self, row_sets: Sequence[Integers]) -> Iterator[tuple[int, Floats, Integers]]:
        """The `blocks` of several sets of rows, each after its set's index, in one pass on disk."""
        for index, block, places in self._read(row_sets):
            centred = self._scaled(block)
            centred -= self.mean
            yield index, centred, row_sets[index][places]

    def take(self, rows: Integers, dtype: type = np.float64) -> Floats:
        """The centred `rows` as one array."""
        result: Floats = np.empty((len(rows), self.dimension), dtype)
        for _, block, places in self._read([rows]):
            result[places] = self._scaled(block) - self.mean
        return result

    def mean_blocks(self, rows: Integers | None = None) -> Iterator[tuple[Floats, Integers]]:
        """Blocks of the mean of each combination's `rows`, each with the combinations' indices."""
        rows = np.arange(self.count) if rows is None else rows
        present, counts = np.unique_counts(self.combination_of[rows])
        if len(present) == len(rows):
            yield from ((block, self.combination_of[found]) for block, found in self.blocks(rows))
            return
        sums = np.zeros((len(present), self.dimension))
        for block, found in self.blocks(rows):
            touched, index = np.unique_inverse(np.searchsorted(present, self.combination_of[found]))
            sums[touched] += one_hot(index[:, None], [len(touched)]).T @ block
        sums /= counts[:, None]
        for places in self.in_blocks(np.arange(len(present))):
            yield sums[places], present[places]

    def predict(self, probe: Probe, rows: Integers) -> Integers:
        """The codes that a probe for these embeddings gives the `rows`."""
        codes, centred = np.empty((len(rows), len(probe.sizes)), int), probe.shifted(-self.mean)
        for _, block, places in self._read([rows]):
            codes[places] = centred.predict(self._scaled(block) - self.mean)
        return codes

    @cached_property
    def total(self) -> Moments:
        return self.moments_of(self.blocks())

    def moments(self, chosen: Mask) -> Moments:
        """Of the chosen rows. If they are most, the others are subtracted from the total."""
        if 2 * chosen.sum() <= self.count:
            return self.moments_of(self.blocks(np.flatnonzero(chosen)))
        moments = deepcopy(self.total)
        if not chosen.all():
            moments -= self.moments(~chosen)
        return moments

    def moments_of(
        self, blocks: Iterator[tuple[Floats, Integers]], span: Floats | None = None
    ) -> Moments:
        labelled = ((block, self.codes[rows]) for block, rows in blocks)
        return Moments.of(labelled, self.space.sizes, span)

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
            blocks = (self.to_balanced(block) for block, _ in self.blocks())
            squares = [np.einsum("ij,ij->i", block, block) for block in blocks]
            self._shared["distances"] = np.concatenate(squares)
        return np.asarray(self._shared["distances"])

    def _scaled(self, block: Floats) -> Floats:
        """A new float64 array."""
        points = block.astype(np.float64)
        if self._normalise:
            lengths = np.linalg.norm(points, axis=1, keepdims=True)
            points /= np.where(lengths > 0, lengths, 1)
        return points

    def in_blocks(self, places: Integers) -> Iterator[Integers]:
        step = max(1, _BLOCK_ELEMENTS // self.dimension)
        return (places[start : start + step] for start in range(0, len(places), step))

    def _read(self, row_sets: Sequence[Integers]) -> Iterator[tuple[int, Floats, Integers]]:
        """Blocks as they are stored, each with its set's index and its places in that set.

        HDF5 reads a range far faster than a list of rows, so ranges of up to a page are read.
        """
        step = max(1, _PAGE_ELEMENTS // self.dimension)
        for start in range(0, self.count, step):
            places = [np.flatnonzero((rows >= start) & (rows < start + step)) for rows in row_sets]
            wanted = [rows[in_page] for rows, in_page in zip(row_sets, places, strict=True)]
            if len(every := np.concatenate(wanted)):
                first = int(every.min())
                page = np.asarray(self._embeddings[first : every.max() + 1])
                for index, (rows, in_page) in enumerate(zip(row_sets, places, strict=True)):
                    for some in self.in_blocks(in_page):
                        yield index, page[rows[some] - first], some
                del page

    def _checked_mean(self) -> Floats:
        total = np.zeros(self.dimension)
        broken: list[int] = []
        first, varies = None, False
        for block, rows in self.stored_blocks():
            broken += rows[~np.isfinite(block).all(axis=1)].tolist()
            if not broken:
                points = self._scaled(block)
                first = points[0] if first is None else first
                varies = varies or bool((points != first).any())
                total += points.sum(axis=0)
        if broken:
            raise ValueError(f"The embeddings hold NaN or infinity in {self.describe(broken)}.")
        if not varies:
            raise CollapsedEmbeddings(
                "The embeddings are constant: every image has the same vector."
            )
        return total / self.count
