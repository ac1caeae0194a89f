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
_DENSE_UP_TO, _MOST_DENSE, _FEW_VALUES = 8, 2**22, 50

Pair = tuple[int, int]
"""Two concepts, by their indices."""


def concept_slices(sizes: Sequence[int]) -> list[slice]:
    """Each concept's columns in the design, which are also its rows in a probe."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def full_rank(sizes: Sequence[int]) -> int:
    """1 + Σ(nᵢ − 1): the rank of a design that identifies the factors."""
    return 1 + sum(sizes) - len(sizes)


def full_grid(sizes: Sequence[int]) -> Integers:
    """Every combination, (Πnᵢ, c), with the last concept varying fastest."""
    return np.indices(tuple(sizes)).reshape(len(sizes), -1).T


def one_hot(codes: Integers, sizes: Sequence[int]) -> csr_array:
    """The sparse (N, Σnᵢ) design of (N, c) codes.

    A label that is not known, whose code is negative, has 1/nᵢ for each value: the mean factor.
    """
    rows, concepts = codes.shape
    known = codes >= 0
    columns = codes * known + np.cumsum([0, *sizes[:-1]])
    starts = np.arange(rows + 1) * concepts
    design = csr_array((1.0 * known.ravel(), columns.ravel(), starts), shape=(rows, sum(sizes)))
    if known.all():
        return design
    evenly = np.repeat(np.eye(concepts) / sizes, sizes, axis=1)
    return csr_array(design + csr_array(1.0 * ~known) @ csr_array(evenly))


def design_matrix(codes: Integers, sizes: Sequence[int]) -> Any:
    """`one_hot`, but as a dense array where products with that are faster."""
    if sum(sizes) > _DENSE_UP_TO * len(sizes) or len(codes) * sum(sizes) > _MOST_DENSE:
        return one_hot(codes, sizes)
    if (codes < 0).any():
        return one_hot(codes, sizes).toarray()
    design = np.zeros((len(codes), sum(sizes)))
    design[np.arange(len(codes))[:, None], codes + np.cumsum([0, *sizes[:-1]])] = 1
    return design


def dense(matrix: Any) -> Floats:
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def sums_by_value(points: Floats, codes: Integers, sizes: Sequence[int]) -> Floats:
    """AᵀX: the sum of each value's points."""
    return np.asarray(design_matrix(codes, sizes).T @ points)


def design_gram(codes: Integers, sizes: Sequence[int]) -> Floats:
    """AᵀA: how often each two values occur together."""
    design = design_matrix(codes, sizes)
    return dense(design.T @ design)


def _pivoted_cholesky(gram: Floats, scale: float | None = None) -> tuple[Floats, Integers, int]:
    """R, an order and the rank, such that the reordered matrix is RᵀR."""
    tolerance = GRAM_TOLERANCE * (gram.max(initial=0) if scale is None else scale)
    if gram.diagonal().max(initial=0) <= tolerance:
        return gram[:0], np.arange(len(gram)), 0
    factor, order, rank, _ = dpstrf(gram, tolerance)
    return np.triu(factor[:rank]), order - 1, int(rank)


def gram_rank(gram: Floats) -> int:
    return _pivoted_cholesky(gram)[2]


def gram_inverse(gram: Floats, scale: float | None = None) -> tuple[Floats, int]:
    """The pseudo-inverse and the rank. For many values, Cholesky is faster than eigenvectors.

    Round-off is judged against `scale`, which is by default the largest entry.
    """
    if len(gram) <= _FEW_VALUES:
        strengths, axes = np.linalg.eigh(gram)
        kept = strengths > GRAM_TOLERANCE * (gram.max(initial=0) if scale is None else scale)
        return axes[:, kept] / strengths[kept] @ axes[:, kept].T, int(kept.sum())
    factor, order, rank = _pivoted_cholesky(gram, scale)
    if not rank:
        return np.zeros_like(gram), 0
    free = np.empty((len(gram), len(gram) - rank))
    free[order[:rank]] = -solve_triangular(factor[:, :rank], factor[:, rank:], check_finite=False)
    free[order[rank:]] = np.eye(len(gram) - rank)
    free = np.linalg.qr(free)[0]
    # Filling the null space makes the matrix invertible, and leaves the rest as it is.
    projector, level = free @ free.T, gram.diagonal().mean()
    return np.linalg.inv(gram + level * projector) - projector / level, rank


def design_rank(codes: Integers, sizes: Sequence[int]) -> int:
    if len(sizes) != 2 or max(sizes) <= _DENSE_UP_TO:
        return gram_rank(design_gram(codes, sizes))
    # Two concepts' values form a graph, and each of its components loses one from the rank.
    edges = (np.ones(len(codes)), (codes[:, 0], sizes[0] + codes[:, 1]))
    graph = csr_array(edges, shape=(sum(sizes), sum(sizes)))
    return sum(sizes) - int(connected_components(graph, directed=False)[0])


def null_space(gram: Floats) -> Floats:
    """Orthonormal columns: the changes to the factors that change no fitted point."""
    strengths, directions = np.linalg.eigh(gram)
    return directions[:, strengths <= GRAM_TOLERANCE * strengths[-1]]


def unidentified_concepts(codes: Integers, sizes: Sequence[int]) -> list[int]:
    """The concepts whose centred factors these combinations leave open."""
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
    """The sorted distinct rows of (N, c) codes, and each row's index among them."""
    order = np.lexsort(codes.T[::-1])
    first = np.r_[True, (np.diff(codes[order], axis=0) != 0).any(axis=1)]
    index = np.empty(len(codes), dtype=np.intp)
    index[order] = np.cumsum(first) - 1
    return codes[order[first]], index


def completing_combinations(codes: Integers, sizes: Sequence[int]) -> Integers:
    """The fewest further combinations after which these identify the factors.

    Each can raise the rank by one at most, and the cross around any combination spans the whole
    design, so some of its members reach that bound.
    """
    if design_rank(codes, sizes) == full_rank(sizes):
        return codes[:0]
    arms = [(concept, value) for concept, size in enumerate(sizes) for value in range(size)]
    cross = np.tile(codes[0], (len(arms), 1))
    cross[np.arange(len(arms)), [concept for concept, _ in arms]] = [value for _, value in arms]
    free = null_space(design_gram(codes, sizes))
    _, pivots = qr((one_hot(cross, sizes) @ free).T, mode="r", pivoting=True)
    return np.asarray(cross[np.sort(pivots[: free.shape[1] - (len(sizes) - 1)])])


def sampled_grid(sizes: Sequence[int], most: int, rng: np.random.Generator) -> Integers:
    """Every combination, or `most` drawn at random where there are more."""
    if math.prod(sizes) <= most:
        return full_grid(sizes)
    return np.asarray(rng.integers(sizes, size=(most, len(sizes))))


def renumbered(codes: Integers) -> tuple[list[Integers], Integers]:
    """Each concept's values that occur, and the codes among those."""
    seen: list[Integers] = []
    result = np.empty_like(codes)
    for concept, column in enumerate(codes.T):
        occurs = np.bincount(column) > 0
        seen.append(np.flatnonzero(occurs))
        result[:, concept] = (np.cumsum(occurs) - 1)[column]
    return seen, result


def means_by(points: Floats, index: Integers) -> Floats:
    """The mean of the points that share each index, from 0. Every index must occur."""
    counts = np.bincount(index)
    members = one_hot(index[:, None], [len(counts)]).T.astype(points.dtype)
    return np.asarray(members @ points / counts[:, None])


def places_within(index: Integers) -> Integers:
    """For each entry, how many earlier ones have the same index."""
    order, counts = np.argsort(index, kind="stable"), np.bincount(index)
    places = np.empty(len(index), dtype=np.intp)
    places[order] = np.arange(len(index)) - np.repeat(np.cumsum(counts) - counts, counts)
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
        first, second = pair
        flat = codes[:, first].astype(np.int64) * sizes[second] + codes[:, second]
        occurs = np.bincount(flat) > 0
        present, cell_of = np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[flat]
        cells = np.column_stack(np.divmod(present, sizes[second]))
        return cls(pair, (sizes[first], sizes[second]), cells, cell_of)

    def hold_out(self, wanted: Mask, available: Mask) -> Mask:
        """Those of the `wanted` cells that can be tested when training has the `available` ones.

        Two values must be linked through training cells, or nothing says how they add up. So the
        fewest wanted cells that link all that can be linked stay in training.
        """
        table = np.zeros(self.sizes, np.float32)
        table[*self.cells[available & ~wanted].T] = 1
        # Most often one value of the first concept reaches all others in a few steps.
        if (table @ (table.T @ (table @ table[0])) > 0).all() and table.any(axis=0).all():
            return wanted
        nodes, count = self.cells + np.array([0, self.sizes[0]]), sum(self.sizes)
        trained = nodes[available & ~wanted]
        graph = csr_array((np.ones(len(trained)), tuple(trained.T)), shape=(count, count))
        component_count, component_of = connected_components(graph, directed=False)
        ends, linked = component_of[nodes], np.arange(component_count)
        held, bridges = wanted.copy(), wanted & (ends[:, 0] != ends[:, 1])
        for cell in np.flatnonzero(bridges & available):
            first, second = linked[ends[cell]]
            held[cell], linked[linked == first] = first == second, second
        for cell in np.flatnonzero(bridges & ~available):
            held[cell] = np.ptp(linked[ends[cell]]) == 0
        return held

    def association(self) -> float:
        """Cramér's V of the image counts, with Bergsma's correction: 0 independent, 1 tied."""
        counts, total = np.bincount(self.cell_of), len(self.cell_of)
        margins = [np.bincount(column, counts)[column] for column in self.cells.T]
        phi_squared = float((counts**2 / margins[0] / margins[1]).sum()) - 1
        rows, columns = (size - 1 for size in self.sizes)
        excess = max(phi_squared - rows * columns / (total - 1), 0)
        most = min(size - size**2 / (total - 1) for size in (rows, columns))
        return min(float(np.sqrt(excess / most)), 1.0) if most > 0 else 0.0


def nested_pairs(combinations: Integers, sizes: Sequence[int]) -> list[tuple[int, int]]:
    """Each (fine, coarse) pair of concepts in which a fine value always has one coarse value."""
    return [
        (fine, coarse)
        for fine, coarse in permutations(range(len(sizes)), 2)
        if (sizes[fine], -fine) > (sizes[coarse], -coarse)
        and len(PairTable.of(combinations, sizes, (fine, coarse)).cells) == sizes[fine]
    ]


def cell_counts(codes: Integers, sizes: Sequence[int], pair: tuple[int, int]) -> Integers:
    """The (n₁, n₂) table of how many rows have each pair of values. Blanks do not count."""
    both, shape = codes[:, pair].astype(np.int64), (sizes[pair[0]], sizes[pair[1]])
    cells = both[(both >= 0).all(axis=1)] @ [shape[1], 1]
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
