"""Linear models that predict a scene's embedding from the values of its two objects."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array, hstack

from composcope.core.arrays import Floats, Integers
from composcope.core.design import gram_inverse, one_hot
from composcope.core.discriminants import noise_covariance
from composcope.core.folds import Fold
from composcope.core.sample import Sample
from composcope.core.scenes import Pair, Scenes, swapped
from composcope.core.space import MAX_VALUES_IN_ALL
from composcope.core.uncertainty import Estimate

Design = Callable[[Integers], csr_array]
"""From scenes' codes to the rows of a linear model's design."""


def scene_design(
    scenes: Scenes, pair: Pair, concepts: list[int], objects: bool = False, slots: bool = False
) -> Design:
    """Return a design with one vector for each value of the `concepts`, whichever object has it.

    With `objects`, it also has one for each object that the pair's values make. With `slots`, it
    also has one for each of the pair's values in each of the two slots.
    """
    sizes = np.array(scenes.space.sizes)
    pair_sizes = sizes[list(pair)]

    def object_numbers(codes: Integers) -> Integers:
        return np.asarray(codes[:, :, pair] @ [pair_sizes[1], 1])

    present = np.unique(object_numbers(scenes.codes))
    if objects and len(present) > MAX_VALUES_IN_ALL:
        raise ValueError(
            f"These scenes have {len(present):,} different objects; the limit is "
            f"{MAX_VALUES_IN_ALL:,}. Keep fewer values."
        )
    # An object that only a swap has gets a last column, which is never trained.
    column_of = np.full(pair_sizes.prod(), len(present))
    column_of[present] = np.arange(len(present))

    def design(codes: Integers) -> csr_array:
        parts = []
        if concepts:
            parts.append(_in_either_slot(codes[:, :, concepts], sizes[concepts]))
        if objects:
            columns = column_of[object_numbers(codes), None]
            parts.append(_in_either_slot(columns, [len(present) + 1]))
        if slots:
            parts += [one_hot(codes[:, slot, pair], list(pair_sizes)) for slot in (0, 1)]
        return csr_array(hstack(parts))

    return design


def _in_either_slot(codes: Integers, sizes: Any) -> Any:
    """Return how many of each scene's two objects have each value."""
    return one_hot(codes[:, 0], sizes) + one_hot(codes[:, 1], sizes)


class SceneModel:
    """Least squares on a design, from sums over rows.

    A fold's training sums are those of all rows, less those of the rows that it leaves out.
    """

    def __init__(self, sample: Sample, scenes: Scenes, design: Design) -> None:
        self._sample = sample
        self._codes = scenes.codes
        self._design = design
        self._design_matrix = design(scenes.codes)
        self._total_sums = cache(partial(self._sums, np.arange(sample.count)))

    def margins(self, pair: Pair, fold: Fold) -> Floats:
        """Return how much nearer each tested scene is to its prediction than to its swap's."""
        coefficients, whitened = self._fit(fold)

        def distances(points: Floats, codes: Integers) -> Floats:
            """Squared, less the point's own squared length; in the nearer order of the slots."""
            by_order = []
            for ordered_codes in (codes, codes[:, ::-1]):
                design = self._design(ordered_codes)
                by_order.append(np.vecdot(design @ coefficients - 2 * points, design @ whitened))
            return np.asarray(np.min(by_order, axis=0))

        margins = np.zeros(self._sample.count)
        for points, rows in self._sample.reader.blocks(np.flatnonzero(fold.test)):
            to_scene = distances(points, self._codes[rows])
            to_swap = distances(points, swapped(self._codes[rows], pair))
            tied = np.isclose(to_scene, to_swap, rtol=1e-9, atol=0)
            margins[rows] = np.where(tied, 0, to_swap - to_scene)
        return margins[fold.test]

    def r2(self) -> Estimate:
        """Return R², adjusted for the design's degrees of freedom."""
        gram, cross, _ = self._total_sums()
        inverse, rank = gram_inverse(gram)
        count = self._sample.count
        if count <= rank:
            return Estimate.unknown()
        coefficients = inverse @ cross
        residual = np.zeros(count)
        total = np.zeros(count)
        for points, rows in self._sample.reader.blocks():
            errors = points - self._design_matrix[rows] @ coefficients
            total[rows] = (points**2).sum(axis=1) / (count - 1)
            residual[rows] = (errors**2).sum(axis=1) / (count - rank)
        unexplained = residual.sum() / total.sum()
        # Each row's part in the ratio comes from the delta method.
        parts = 1 - unexplained - (residual - unexplained * total) / total.mean()
        return Estimate.of_mean(parts, self._sample.units, np.zeros(count, int))

    def _fit(self, fold: Fold) -> tuple[Floats, Floats]:
        """Return the coefficients B of the training rows, and B Σ⁻¹ for the noise covariance Σ."""
        left_out = self._sums(np.flatnonzero(~fold.train))
        gram, cross, scatter = map(np.subtract, self._total_sums(), left_out)
        inverse, rank = gram_inverse(gram)
        coefficients = inverse @ cross
        count = int(fold.train.sum())
        noise = noise_covariance(
            scatter - cross.T @ coefficients,
            count - rank,
            np.trace(scatter) / count,
            self._sample.features,
        )
        whitened = cho_solve(cho_factor(noise), coefficients.T).T.copy()
        return coefficients, whitened

    def _sums(self, rows: Integers) -> tuple[Floats, Floats, Floats]:
        """Return AᵀA, AᵀX and XᵀX, for the rows' design A and embeddings X."""
        dimension = self._sample.dimension
        cross = np.zeros((self._design_matrix.shape[1], dimension))
        scatter = np.zeros((dimension, dimension))
        for points, block_rows in self._sample.reader.blocks(rows):
            cross += self._design_matrix[block_rows].T @ points
            scatter += points.T @ points
        design = self._design_matrix[rows]
        return (design.T @ design).toarray(), cross, scatter
