"""Desideratum 1: does a readout leave room for every combination?"""

import math

import numpy as np
from scipy.optimize import linprog

from composcope.arrays import Floats, Integers
from composcope.concepts.design import full_rank, sampled_grid
from composcope.geometry.additive import probe_span

MOST_PROGRAMS = 200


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
    return math.fsum(map(exists, grid)) / len(grid)
