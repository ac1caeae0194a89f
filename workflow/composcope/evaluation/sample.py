"""Embeddings with their labels, checked once and then read block by block."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from composcope.arrays import Floats, Integers, Mask
from composcope.concepts.design import distinct_combinations, one_hot
from composcope.concepts.groups import halves, span_cells
from composcope.concepts.space import ConceptSpace
from composcope.concepts.splits import Split
from composcope.matrices import as_matrix, take_rows
from composcope.messages import listing
from composcope.probes.spread import Spread

MOST_SPAN = 20_000
_BLOCK_ELEMENTS = 2**21


class Sample:
    """(N, d) embeddings and (N, c) codes. The embeddings may stay on disk.

    With `normalise`, every row is scaled to unit length as it is read. All blocks come with the
    overall `mean` removed, so that sums of squares keep their digits. Errors call the rows by
    their `row_numbers`, where these are only some of the user's rows. `groups` numbers each row's
    group, from 0, and `split` has the user's own train, validation and test rows.
    """

    def __init__(
        self,
        embeddings: Any,
        space: ConceptSpace,
        codes: Integers,
        normalise: bool = False,
        row_numbers: Integers | None = None,
        groups: Integers | None = None,
        split: Integers | None = None,
    ) -> None:
        self._embeddings = as_matrix(embeddings)
        self._normalise = normalise
        self.space, self.codes, self.groups = space, codes, groups
        self.split = split
        self._present: Mask | None = None
        # Filled on demand, and shared with the relabelled copies.
        self._all_sums: list[Floats] = []
        self._halves: dict[int, Integers] = {}
        self.count, self.dimension = map(int, self._embeddings.shape)
        if self.count != len(codes):
            raise ValueError(
                f"Unequal lengths: {self.count:,} embeddings but {len(codes):,} rows of labels."
            )
        if min(self.count, self.dimension) > MOST_SPAN:
            raise ValueError(
                f"{self.count:,} images of {self.dimension:,} dimensions are too many: one of the "
                f"two must be {MOST_SPAN:,} at most. Pool the embeddings, or use a sample of the "
                "images."
            )
        self.combinations, self.combination_of = distinct_combinations(codes)
        self.images_each = np.bincount(self.combination_of)
        self._block_rows = max(1, _BLOCK_ELEMENTS // self.dimension)
        self.mean = self._checked_mean(row_numbers)

    @property
    def has_repeats(self) -> bool:
        """Whether some combination has several images."""
        return len(self.combinations) < self.count

    def rows_of(self, chosen: Mask) -> Integers:
        """The rows whose combinations a (K,) mask chooses."""
        of_chosen = chosen[self.combination_of]
        return np.flatnonzero(of_chosen if self._present is None else of_chosen & self._present)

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

    def half(self, half: int, seed: int) -> "Sample":
        """The same combinations, with only one half's images if groups span them."""
        if not self.groups_span_combinations:
            return self
        return self._relabelled(np.arange(self.count), self.halves(seed) == half)

    def tested_in(self, split: Split) -> "Sample":
        """The sample as a split's test sees it."""
        return self.seen_by(split, split.half)

    def trained_in(self, split: Split) -> "Sample":
        return self.seen_by(split, None if split.half is None else 1 - split.half)

    def seen_by(self, split: Split, half: int | None) -> "Sample":
        """With the split's shuffle of the images, if it has one, and only one half's images."""
        if split.image_shuffle is None and half is None:
            return self
        donors = np.arange(self.count)
        if split.image_shuffle is not None:
            rng = np.random.default_rng([split.seed, 9, split.image_shuffle])
            donors[self._canonical_order] = rng.permutation(self._canonical_order)
        present = None if half is None else (self.halves(split.seed) == half)[donors]
        return self._relabelled(donors, present)

    def _relabelled(self, donors: Integers, present: Mask | None) -> "Sample":
        """Row i gets the labels of row `donors[i]`."""
        other = copy(self)
        other.forget_means()
        other.codes, other.combination_of = self.codes[donors], self.combination_of[donors]
        other._present = present
        other.images_each = np.bincount(
            other.combination_of[slice(None) if present is None else present],
            minlength=len(self.combinations),
        )
        return other

    @cached_property
    def _canonical_order(self) -> Integers:
        """By label, then by distance from the mean, so that the rows' own order does not count."""
        squares = np.concatenate(
            [np.einsum("ij,ij->i", block, block) for block, _ in self.blocks()]
        )
        return np.lexsort([squares, self.combination_of])

    def blocks(self, rows: Integers | None = None) -> Iterator[tuple[Floats, Integers]]:
        """Centred float64 blocks of the sorted `rows`, each with its row numbers."""
        for block, numbers in self._read(np.arange(self.count) if rows is None else rows):
            yield np.subtract(block, self.mean, dtype=np.float64), numbers

    def matrix(self, rows: Integers) -> Floats:
        """The sorted `rows`, centred, as one float32 array."""
        result = np.empty((len(rows), self.dimension), dtype=np.float32)
        start = 0
        rounded = self.mean.astype(np.float32)
        for block, _ in self._read(rows):
            own = result[start : start + len(block)]
            if block.dtype == np.float32:
                # In two float32 steps, which is as exact as one in float64, and much faster.
                np.subtract(block, rounded, out=own)
                own -= (self.mean - rounded).astype(np.float32)
            else:
                own[:] = block - self.mean
            start += len(block)
        return result

    def mean_blocks(self, chosen: Mask) -> Iterator[tuple[Floats, Integers]]:
        """Blocks of the chosen combinations' mean embeddings, each with their indices."""
        if not self.has_repeats:
            for block, rows in self.blocks(self.rows_of(chosen)):
                yield block, self.combination_of[rows]
            return
        indices = np.flatnonzero(chosen & (self.images_each > 0))
        for start in range(0, len(indices), self._block_rows):
            some = indices[start : start + self._block_rows]
            yield self._combination_means[some].astype(np.float64), some

    def forget_means(self) -> None:
        """Free the combinations' means, which are kept once they have been asked for."""
        self.__dict__.pop("_combination_means", None)

    def spread(self, rows: Integers) -> Spread:
        """The mean and principal axes of the sorted `rows`, relative to the overall mean."""
        if len(rows) < self.dimension:
            return Spread.from_rows(np.vstack([block for block, _ in self.blocks(rows)]))
        return Spread.from_sums(len(rows), *self.sums(rows))

    @cached_property
    def axes(self) -> Spread:
        """The principal axes of a few thousand rows, which speed up the fit to any of them."""
        drawn = np.random.default_rng(0).permutation(self.count)[: 8 * self.dimension]
        return Spread.from_rows(self.matrix(np.sort(drawn)))

    def sums(self, rows: Integers) -> tuple[Floats, Floats]:
        """Σx and Σxxᵀ of the sorted, centred `rows`. For most rows, by subtracting the others."""
        if 2 * len(rows) <= self.count:
            return self._sums(rows)
        if not self._all_sums:
            self._all_sums.extend(self._sums(np.arange(self.count)))
        others = np.ones(self.count, dtype=bool)
        others[rows] = False
        total, scatter = self._sums(np.flatnonzero(others))
        return self._all_sums[0] - total, self._all_sums[1] - scatter

    def _sums(self, rows: Integers) -> tuple[Floats, Floats]:
        total, scatter = np.zeros(self.dimension), np.zeros((self.dimension, self.dimension))
        for block, _ in self.blocks(rows):
            total += block.sum(axis=0)
            scatter += block.T @ block
        return total, scatter

    @cached_property
    def _combination_means(self) -> Floats:
        means = np.zeros((len(self.combinations), self.dimension), dtype=np.float32)
        for block, rows in self.blocks(self.rows_of(self.images_each > 0)):
            present, local = np.unique(self.combination_of[rows], return_inverse=True)
            sums = one_hot(local[:, None], [len(present)]).T @ block
            means[present] += sums / self.images_each[present, None]
        return means

    def _read(self, rows: Integers) -> Iterator[tuple[Floats, Integers]]:
        for start in range(0, len(rows), self._block_rows):
            numbers = rows[start : start + self._block_rows]
            block = self._take(numbers)
            if self._normalise:
                lengths = np.linalg.norm(block.astype(np.float64), axis=1, keepdims=True)
                block = block / np.where(lengths > 0, lengths, 1)
            yield block, numbers

    def _take(self, rows: Integers) -> Floats:
        if rows[-1] - rows[0] + 1 == len(rows):
            return np.asarray(self._embeddings[rows[0] : rows[-1] + 1])
        return np.asarray(take_rows(self._embeddings, rows))

    def _checked_mean(self, row_numbers: Integers | None) -> Floats:
        total = np.zeros(self.dimension)
        broken: list[int] = []
        first, varies = None, False
        for block, rows in self._read(np.arange(self.count)):
            broken += rows[~np.isfinite(block).all(axis=1)].tolist()
            first = block[0] if first is None else first
            varies = varies or bool((block != first).any())
            if not broken:
                total += block.sum(axis=0, dtype=np.float64)
        if broken:
            broken = broken if row_numbers is None else row_numbers[broken].tolist()
            raise ValueError(
                f"The embeddings hold NaN or infinity in row {listing(broken)} (counting from 0)."
            )
        if not varies:
            raise ValueError("The embeddings are constant: every image has the same vector.")
        return total / self.count
