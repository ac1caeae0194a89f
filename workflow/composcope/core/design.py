"""The one-hot design of a set of combinations, what it can identify, and two concepts' table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, permutations
from typing import Any

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from composcope.core.arrays import Floats, Integers, Mask

# Gram matrices of counts are exact, so anything this small is round-off.
GRAM_TOLERANCE = 1e-10
# A row is scored against every cell of two concepts, so time and memory grow with their number.
MOST_CELLS = 500_000
# A dense design is the faster one up to so many values a concept, and so many entries.
_DENSE_UP_TO = 8
_MOST_DENSE = 2**22
# Up to so many values, a Gram matrix is inverted by its eigenvectors.
_FEW_VALUES = 50

Pair = tuple[int, int]
"""Two concepts, by their indices."""


def concept_slices(sizes: Sequence[int]) -> list[slice]:
    """Return each concept's columns in the design, which are also its rows in a probe."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def full_rank(sizes: Sequence[int]) -> int:
    """Return 1 + Σ(nᵢ − 1), the rank of a design that identifies the factors."""
    return 1 + sum(sizes) - len(sizes)


def full_grid(sizes: Sequence[int]) -> Integers:
    """Return every combination, (Πnᵢ, c), with the last concept varying fastest."""
    return np.indices(tuple(sizes)).reshape(len(sizes), -1).T


def one_hot(codes: Integers, sizes: Sequence[int]) -> csr_array:
    """Return the sparse (N, Σnᵢ) design of (N, c) codes.

    A label that is not known, whose code is negative, has 1/nᵢ for each value: the mean factor.
    """
    rows, concepts = codes.shape
    known = codes >= 0
    columns = codes * known + np.cumsum([0, *sizes[:-1]])
    row_starts = np.arange(rows + 1) * concepts
    entries = known.ravel().astype(float)
    design = csr_array((entries, columns.ravel(), row_starts), shape=(rows, sum(sizes)))
    if known.all():
        return design
    uniform = np.repeat(np.eye(concepts) / sizes, sizes, axis=1)
    blanks = csr_array((~known).astype(float))
    return csr_array(design + blanks @ csr_array(uniform))


def design_matrix(codes: Integers, sizes: Sequence[int]) -> Any:
    """Return `one_hot`, but as a dense array where products with that are faster."""
    if sum(sizes) > _DENSE_UP_TO * len(sizes) or len(codes) * sum(sizes) > _MOST_DENSE:
        return one_hot(codes, sizes)
    if (codes < 0).any():
        return one_hot(codes, sizes).toarray()
    design = np.zeros((len(codes), sum(sizes)))
    columns = codes + np.cumsum([0, *sizes[:-1]])
    design[np.arange(len(codes))[:, None], columns] = 1
    return design


def dense(matrix: Any) -> Floats:
    """Return a dense or sparse matrix as an array."""
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def sums_by_value(points: Floats, codes: Integers, sizes: Sequence[int]) -> Floats:
    """Return AᵀX, the sum of each value's points."""
    return np.asarray(design_matrix(codes, sizes).T @ points)


def design_gram(codes: Integers, sizes: Sequence[int]) -> Floats:
    """Return AᵀA, which counts how often each two values occur together."""
    design = design_matrix(codes, sizes)
    return dense(design.T @ design)


def _round_off(gram: Floats, scale: float | None) -> float:
    """Return the size up to which an eigenvalue or a pivot counts as zero."""
    if scale is None:
        scale = gram.max(initial=0)
    return GRAM_TOLERANCE * scale


def _pivoted_cholesky(gram: Floats, scale: float | None = None) -> tuple[Floats, Integers, int]:
    """Return R, an order and the rank, such that the reordered matrix is RᵀR."""
    tolerance = _round_off(gram, scale)
    if gram.diagonal().max(initial=0) <= tolerance:
        return gram[:0], np.arange(len(gram)), 0
    factor, order, rank, _ = dpstrf(gram, tolerance)
    return np.triu(factor[:rank]), order - 1, int(rank)


def gram_rank(gram: Floats) -> int:
    """Return the rank of a Gram matrix."""
    return _pivoted_cholesky(gram)[2]


def gram_inverse(gram: Floats, scale: float | None = None) -> tuple[Floats, int]:
    """Return the pseudo-inverse and the rank.

    Round-off is judged against `scale`, which is by default the largest entry.
    """
    # For many values, Cholesky is faster than eigenvectors.
    if len(gram) > _FEW_VALUES:
        return _inverse_by_cholesky(gram, scale)
    eigenvalues, axes = np.linalg.eigh(gram)
    kept = eigenvalues > _round_off(gram, scale)
    inverse = axes[:, kept] / eigenvalues[kept] @ axes[:, kept].T
    return inverse, int(kept.sum())


def _inverse_by_cholesky(gram: Floats, scale: float | None) -> tuple[Floats, int]:
    factor, order, rank = _pivoted_cholesky(gram, scale)
    if not rank:
        return np.zeros_like(gram), 0
    # With R = [R₁ R₂], the columns of [−R₁⁻¹R₂; I] span the null space.
    nullity = len(gram) - rank
    basis = np.empty((len(gram), nullity))
    basis[order[:rank]] = -solve_triangular(factor[:, :rank], factor[:, rank:], check_finite=False)
    basis[order[rank:]] = np.eye(nullity)
    basis = np.linalg.qr(basis).Q
    # Filling the null space makes the matrix invertible, and leaves the rest as it is.
    projector = basis @ basis.T
    level = gram.diagonal().mean()
    inverse = np.linalg.inv(gram + level * projector) - projector / level
    return inverse, rank


def _linked_values(cells: Integers, sizes: Sequence[int]) -> tuple[int, Integers]:
    """Return the number of connected components of two concepts' values, and each value's.

    Each of the (K, 2) `cells` links two values. The second concept's come after the first's.
    """
    count = sum(sizes)
    ends = (cells[:, 0], sizes[0] + cells[:, 1])
    graph = csr_array((np.ones(len(cells)), ends), shape=(count, count))
    component_count, component_of = connected_components(graph, directed=False)
    return int(component_count), component_of


def design_rank(codes: Integers, sizes: Sequence[int]) -> int:
    """Return the rank of these combinations' design."""
    if len(sizes) != 2 or max(sizes) <= _DENSE_UP_TO:
        return gram_rank(design_gram(codes, sizes))
    # Two concepts' values form a graph, and each of its components loses one from the rank.
    component_count, _ = _linked_values(codes, sizes)
    return sum(sizes) - component_count


def null_space(gram: Floats) -> Floats:
    """Return, as orthonormal columns, the changes to the factors that change no fitted point."""
    eigenvalues, directions = np.linalg.eigh(gram)
    return directions[:, eigenvalues <= GRAM_TOLERANCE * eigenvalues[-1]]


def unidentified_concepts(codes: Integers, sizes: Sequence[int]) -> list[int]:
    """Return the concepts whose centred factors these combinations leave open."""
    if design_rank(codes, sizes) == full_rank(sizes):
        return []
    free = null_space(design_gram(codes, sizes))
    # Shifting all of a concept's factors alike is always free, and centring removes it.
    return [
        concept
        for concept, rows in enumerate(concept_slices(sizes))
        if np.abs(free[rows] - free[rows].mean(axis=0)).max() > 1e-6
    ]


def distinct_combinations(codes: Integers) -> tuple[Integers, Integers]:
    """Return the sorted distinct rows of (N, c) codes, and each row's index among them."""
    order = np.lexsort(codes.T[::-1])
    differs_from_previous = (np.diff(codes[order], axis=0) != 0).any(axis=1)
    is_first = np.concatenate([[True], differs_from_previous])
    index = np.empty(len(codes), dtype=np.intp)
    index[order] = np.cumsum(is_first) - 1
    return codes[order[is_first]], index


def completing_combinations(codes: Integers, sizes: Sequence[int]) -> Integers:
    """Return the fewest further combinations after which these identify the factors.

    Each can raise the rank by one at most, and the cross around any combination spans the whole
    design, so some of its members reach that bound.
    """
    if design_rank(codes, sizes) == full_rank(sizes):
        return codes[:0]
    cross = np.tile(codes[0], (sum(sizes), 1))
    for concept, arm in enumerate(concept_slices(sizes)):
        cross[arm, concept] = np.arange(sizes[concept])
    free = null_space(design_gram(codes, sizes))
    _, pivots = qr((one_hot(cross, sizes) @ free).T, mode="r", pivoting=True)
    # Even the full grid leaves c − 1 directions free.
    missing_rank = free.shape[1] - (len(sizes) - 1)
    return np.asarray(cross[np.sort(pivots[:missing_rank])])


def sampled_grid(sizes: Sequence[int], most: int, rng: np.random.Generator) -> Integers:
    """Return every combination, or `most` drawn at random where there are more."""
    if math.prod(sizes) <= most:
        return full_grid(sizes)
    return np.asarray(rng.integers(sizes, size=(most, len(sizes))))


def renumbered(codes: Integers) -> tuple[list[Integers], Integers]:
    """Return each concept's values that occur, and the codes among those."""
    seen: list[Integers] = []
    result = np.empty_like(codes)
    for concept, column in enumerate(codes.T):
        occurs = np.bincount(column) > 0
        seen.append(np.flatnonzero(occurs))
        result[:, concept] = (np.cumsum(occurs) - 1)[column]
    return seen, result


def means_by(points: Floats, index: Integers) -> Floats:
    """Return the mean of the points that share each index, from 0. Every index must occur."""
    counts = np.bincount(index)
    members = one_hot(index[:, None], [len(counts)]).T.astype(points.dtype)
    return np.asarray(members @ points / counts[:, None])


def places_within(index: Integers) -> Integers:
    """Return, for each entry, how many earlier ones have the same index."""
    order = np.argsort(index, kind="stable")
    counts = np.bincount(index)
    starts = np.cumsum(counts) - counts
    places = np.empty(len(index), dtype=np.intp)
    places[order] = np.arange(len(index)) - np.repeat(starts, counts)
    return places


@dataclass(frozen=True)
class PairTable:
    """The (K, 2) `cells` that have images, and each row's cell among them."""

    pair: tuple[int, int]
    sizes: tuple[int, int]
    cells: Integers
    cell_of: Integers

    @classmethod
    def of(cls, codes: Integers, sizes: Sequence[int], pair: tuple[int, int]) -> "PairTable":
        """Return the table of two of the concepts in (N, c) codes."""
        first, second = pair
        flat = codes[:, first].astype(np.int64) * sizes[second] + codes[:, second]
        occurs = np.bincount(flat) > 0
        present = np.flatnonzero(occurs)
        cell_of = (np.cumsum(occurs) - 1)[flat]
        cells = np.column_stack(np.divmod(present, sizes[second]))
        return cls(pair, (sizes[first], sizes[second]), cells, cell_of)

    def hold_out(self, wanted: Mask, available: Mask) -> Mask:
        """Return the `wanted` cells that can be tested when training has the `available` ones.

        Two values must be linked through training cells, or nothing says how they add up. So the
        fewest wanted cells that link all that can be linked stay in training.
        """
        trained = self.cells[available & ~wanted]
        if self._plainly_links_all(trained):
            return wanted
        component_count, component_of = _linked_values(trained, self.sizes)
        ends = component_of[self.cells + np.array([0, self.sizes[0]])]
        bridges = wanted & (ends[:, 0] != ends[:, 1])

        held = wanted.copy()
        merged_into = np.arange(component_count)
        for cell in np.flatnonzero(bridges & available):
            first, second = merged_into[ends[cell]]
            held[cell] = first == second
            merged_into[merged_into == first] = second
        # These cannot be trained on, so they link nothing.
        for cell in np.flatnonzero(bridges & ~available):
            first, second = merged_into[ends[cell]]
            held[cell] = first == second
        return held

    def _plainly_links_all(self, cells: Integers) -> bool:
        """Say whether the first value reaches all others in a few steps, as it most often does."""
        table = np.zeros(self.sizes, np.float32)
        table[cells[:, 0], cells[:, 1]] = 1
        paths_of_two = table @ table[0]
        paths_of_four = table @ (table.T @ paths_of_two)
        return bool((paths_of_four > 0).all() and table.any(axis=0).all())

    def association(self) -> float:
        """Return Cramér's V of the image counts, with Bergsma's correction.

        It is 0 for independent concepts, and 1 for tied ones.
        """
        counts = np.bincount(self.cell_of)
        total = len(self.cell_of)
        margins = [np.bincount(column, counts)[column] for column in self.cells.T]
        phi_squared = float((counts**2 / margins[0] / margins[1]).sum()) - 1
        rows = self.sizes[0] - 1
        columns = self.sizes[1] - 1
        excess = max(phi_squared - rows * columns / (total - 1), 0)
        ceiling = min(size - size**2 / (total - 1) for size in (rows, columns))
        if ceiling <= 0:
            return 0.0
        return min(float(np.sqrt(excess / ceiling)), 1.0)


def nested_pairs(combinations: Integers, sizes: Sequence[int]) -> list[tuple[int, int]]:
    """Return each (fine, coarse) pair of concepts in which a fine value has one coarse value."""
    pairs = []
    for fine, coarse in permutations(range(len(sizes)), 2):
        # Of two concepts of one size, the earlier counts as the finer.
        is_finer = sizes[fine] > sizes[coarse] or (sizes[fine] == sizes[coarse] and fine < coarse)
        if is_finer and len(PairTable.of(combinations, sizes, (fine, coarse)).cells) == sizes[fine]:
            pairs.append((fine, coarse))
    return pairs


def cell_counts(codes: Integers, sizes: Sequence[int], pair: tuple[int, int]) -> Integers:
    """Return the (n₁, n₂) table of how many rows have each pair of values. Blanks do not count."""
    rows = sizes[pair[0]]
    columns = sizes[pair[1]]
    both = codes[:, pair].astype(np.int64)
    known = both[(both >= 0).all(axis=1)]
    cells = known[:, 0] * columns + known[:, 1]
    return np.bincount(cells, minlength=rows * columns).reshape(rows, columns)
