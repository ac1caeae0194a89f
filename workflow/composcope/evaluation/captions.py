"""Match scenes with their captions: as the vectors are, and after a linear map of the captions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from composcope.common.arrays import Floats, Integers, Mask
from composcope.concepts.scenes import Pair, Scenes, swapped
from composcope.evaluation.sample import Sample
from composcope.files.matrices import as_matrix, take_rows
from composcope.probes.lda import SHRINKAGES
from composcope.probes.text import unit_rows


@dataclass(frozen=True)
class CaptionMap:
    """As in `torch.nn.Linear`, from a caption's unit vector to its image's."""

    weight: Floats
    bias: Floats


class Captions:
    """One unit vector for each different scene, averaged over that scene's rows."""

    def __init__(self, sample: Sample, scenes: Scenes, embeddings: Any) -> None:
        matrix = as_matrix(embeddings)
        if matrix.shape != (sample.count, sample.dimension):
            raise ValueError(
                f"The captions' embeddings have the shape {matrix.shape}, but must have that of "
                f"the scenes', {(sample.count, sample.dimension)}: one caption for each row."
            )
        self._sample, self._scenes = sample, scenes
        self._index = _as_index(scenes.codes).unique()
        self._own = self._find(scenes.codes)
        self._vectors = np.zeros((len(self._index), sample.dimension), np.float32)
        for _, rows in sample.blocks():
            block = np.asarray(take_rows(matrix, rows), float)
            if not np.isfinite(block).all():
                raise ValueError("The captions' embeddings hold NaN or infinity.")
            np.add.at(self._vectors, self._own[rows], unit_rows(block).astype(np.float32))
        self._vectors /= np.sqrt(np.vecdot(self._vectors, self._vectors))[:, None].clip(1e-30)
        self._total = self._products(np.arange(sample.count))

    def cosines(self, rows: Integers, pair: Pair, fitted: CaptionMap | None = None) -> Floats:
        """(2, rows): with the own caption and with the swap's, each in its better word order.

        It is NaN where no row has the swap's caption.
        """
        codes, result = self._scenes.codes, np.full((2, self._sample.count), np.nan)
        candidates = [
            (side, self._find(scenes[:, ::order]))
            for side, scenes in enumerate([codes, swapped(codes, pair)])
            for order in (1, -1)
        ]
        for block, numbers in self._sample.blocks(rows):
            images = unit_rows(block + self._sample.mean)
            for side, found in candidates:
                vectors = self._vectors[found[numbers]]
                if fitted:
                    vectors = unit_rows(vectors @ fitted.weight.T + fitted.bias)
                cosines = np.where(found[numbers] < 0, np.nan, np.vecdot(images, vectors))
                result[side, numbers] = np.fmax(result[side, numbers], cosines)
        return result[:, rows]

    def fit_map(self, train: Mask | bool = True) -> CaptionMap:
        """A ridge regression, whose penalty has the least generalised cross-validation error."""
        others = np.flatnonzero(~np.broadcast_to(train, self._sample.count))
        products, size = self._total - self._products(others), self._sample.dimension
        count, means = products[0, 0], products[0, 1:] / products[0, 0]
        centred = products[1:, 1:] - count * np.outer(means[:size], means)
        variances, axes = np.linalg.eigh(centred[:, :size])
        variances, along = variances.clip(0), axes.T @ centred[:, size:]
        penalties = SHRINKAGES[:, None] * (variances.mean() or 1.0)
        shrunk = variances + penalties
        explained = ((along**2).sum(axis=1) * (shrunk + penalties) / shrunk**2).sum(axis=1)
        residual = count * (1 - means[size:] @ means[size:]) - explained
        freedom = np.maximum(count - 1 - (variances / shrunk).sum(axis=1), 1e-12)
        weight = (axes @ (along / shrunk[np.argmin(residual / freedom**2), :, None])).T
        bias = means[size:] - weight @ means[:size]
        return CaptionMap(np.ascontiguousarray(weight, np.float32), bias.astype(np.float32))

    def _products(self, rows: Integers) -> Floats:
        """The sums of [1, caption]ᵀ [1, caption, image]."""
        size = self._sample.dimension
        products = np.zeros((1 + size, 1 + 2 * size))
        for block, numbers in self._sample.blocks(rows):
            images = unit_rows(block + self._sample.mean)
            both = np.hstack([np.ones((len(block), 1)), self._vectors[self._own[numbers]], images])
            products += both[:, : 1 + size].T @ both
        return products

    def _find(self, codes: Integers) -> Integers:
        return np.asarray(self._index.get_indexer(_as_index(codes)))


def _as_index(codes: Integers) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([*codes.reshape(len(codes), -1).T])
