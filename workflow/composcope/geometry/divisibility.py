"""Desideratum 1: does a readout leave room for every combination?"""

import numpy as np
from scipy.optimize import linprog

from composcope.common.arrays import Floats, Integers, Mask
from composcope.concepts.design import concept_slices, full_rank, sampled_grid
from composcope.geometry.additive import probe_span

MOST_PROGRAMS = 200
_PERCEPTRON_STEPS = 40


def region_exists(normals: Floats, offsets: Floats) -> bool:
    """Whether some x has normals·x + offsets > 0 in every row, by linear programming."""
    lengths = np.linalg.norm(normals, axis=1)
    flat = lengths <= 1e-12 * lengths.max(initial=0)
    if (offsets[flat] <= 0).any():
        return False
    if flat.all():
        return True
    units, distances = normals[~flat] / lengths[~flat, None], offsets[~flat] / lengths[~flat]
    # Measured from where the planes come closest to meeting, so that no shift or scale matters.
    remaining = distances - units @ np.linalg.lstsq(units, distances)[0]
    size = np.abs(remaining).max()
    remaining = (
        remaining / size if size > 1e-9 * np.abs(distances).max() else np.zeros_like(remaining)
    )
    # Maximise the radius, up to 1, of a ball inside the region.
    cost, bounds = np.r_[np.zeros(units.shape[1]), -1], [(None, None)] * units.shape[1]
    solution = linprog(
        cost, np.column_stack([-units, np.ones(len(units))]), remaining, bounds=[*bounds, (None, 1)]
    )
    return bool(solution.fun is not None and -solution.fun > 1e-7)


def divisibility(heads: list[Floats], biases: list[Floats], rng: np.random.Generator) -> float:
    """The share of combinations that some point is classified as. Large grids are sampled."""
    centred = [head - head.mean(axis=0) for head in heads]
    sizes, span = [len(head) for head in heads], probe_span(centred)
    # With independent rows, the logits can be set to anything.
    if span.shape[1] == full_rank(sizes) - 1:
        return 1.0
    reduced = [head @ span for head in centred]

    def exists(combination: Integers) -> bool:
        normals, offsets = (
            np.concatenate(
                [
                    np.delete(part[value] - part, value, axis=0)
                    for part, value in zip(parts, combination, strict=True)
                ]
            )
            for parts in (reduced, biases)
        )
        return region_exists(normals, offsets)

    grid = sampled_grid(sizes, MOST_PROGRAMS, rng)
    doubtful = grid[~_easily_reached(np.vstack(reduced), sizes, grid)]
    return 1 - sum(not exists(combination) for combination in doubtful) / len(grid)


def _easily_reached(weights: Floats, sizes: list[int], grid: Integers) -> Mask:
    """The combinations for which a few steps of a perceptron find a direction that wins every head.

    Far enough along it the biases no longer count, which proves that the region is not empty.
    """
    basis = np.linalg.svd(weights, full_matrices=False)[0]
    heads, reached = concept_slices(sizes), np.zeros(len(grid), dtype=bool)
    wanted = grid + np.cumsum([0, *sizes[:-1]])
    directions = basis[wanted].sum(axis=1)
    for _ in range(_PERCEPTRON_STEPS):
        if not len(left := np.flatnonzero(~reached)):
            break
        logits, rows = directions[left] @ basis.T, np.arange(len(left))[:, None]
        own = logits[rows, wanted[left]]
        logits[rows, wanted[left]] = -np.inf
        rivals = np.column_stack([head.start + logits[:, head].argmax(axis=1) for head in heads])
        loses = own - logits[rows, rivals] < 1e-6
        reached[left] = ~loses.any(axis=1)
        directions[left] += ((basis[wanted[left]] - basis[rivals]) * loses[..., None]).sum(axis=1)
    return reached
