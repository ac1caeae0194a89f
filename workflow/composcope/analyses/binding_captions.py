"""The captions of scenes, and a linear map that brings them nearer to their images."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.discriminants import SHRINKAGES
from composcope.core.matrices import as_matrix, take_rows
from composcope.core.probe import unit_rows
from composcope.core.sample import Sample
from composcope.core.scenes import Pair, Scenes, swapped


@dataclass(frozen=True)
class CaptionMap:
    """A map from a caption's unit vector to its image's, laid out as in `torch.nn.Linear`."""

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
        self._sample = sample
        self._scenes = scenes
        self._index = _as_index(scenes.codes).unique()
        self._caption_of = self._find(scenes.codes)
        self._vectors = self._mean_directions(matrix)
        self._total_products = self._products(np.arange(sample.count))

    def cosines(self, rows: Integers, pair: Pair, caption_map: CaptionMap | None = None) -> Floats:
        """Return each image's cosine with its caption and with its swap's, as (2, rows).

        Each caption is taken in its better word order. It is NaN where no row has the swap's.
        """
        codes = self._scenes.codes
        candidates = []
        for side, scenes in enumerate([codes, swapped(codes, pair)]):
            candidates.append((side, self._find(scenes)))
            candidates.append((side, self._find(scenes[:, ::-1])))

        best = np.full((2, self._sample.count), np.nan)
        for block, block_rows in self._sample.reader.blocks(rows):
            images = unit_rows(block + self._sample.reader.mean)
            for side, caption_of in candidates:
                captions = caption_of[block_rows]
                vectors = self._vectors[captions]
                if caption_map:
                    vectors = unit_rows(vectors @ caption_map.weight.T + caption_map.bias)
                cosines = np.where(captions < 0, np.nan, np.vecdot(images, vectors))
                best[side, block_rows] = np.fmax(best[side, block_rows], cosines)
        return best[:, rows]

    def fit_map(self, train: Mask) -> CaptionMap:
        """Return the ridge regression of the training images on their captions.

        Its penalty is the one with the least generalised cross-validation error.
        """
        dimension = self._sample.dimension
        products = self._total_products - self._products(np.flatnonzero(~train))
        count = products[0, 0]
        means = products[0, 1:] / count
        caption_mean = means[:dimension]
        image_mean = means[dimension:]
        centred = products[1:, 1:] - count * np.outer(caption_mean, means)

        # Along the captions' principal axes, one division solves the regression for any penalty.
        variances, axes = np.linalg.eigh(centred[:, :dimension])
        variances = variances.clip(0)
        cross = axes.T @ centred[:, dimension:]
        penalties = SHRINKAGES[:, None] * (variances.mean() or 1.0)
        penalised = variances + penalties

        explained = ((cross**2).sum(axis=1) * (penalised + penalties) / penalised**2).sum(axis=1)
        # The images are unit vectors, so their squares sum to their count.
        residual = count * (1 - image_mean @ image_mean) - explained
        degrees_of_freedom = np.maximum(count - 1 - (variances / penalised).sum(axis=1), 1e-12)
        best = np.argmin(residual / degrees_of_freedom**2)

        weight = (axes @ (cross / penalised[best, :, None])).T
        bias = image_mean - weight @ caption_mean
        return CaptionMap(np.ascontiguousarray(weight, np.float32), bias.astype(np.float32))

    def _mean_directions(self, matrix: Any) -> Floats:
        """Return, for each different scene, the direction of its captions' mean unit vector."""
        vectors = np.zeros((len(self._index), self._sample.dimension), np.float32)
        for _, rows in self._sample.reader.blocks():
            block = np.asarray(take_rows(matrix, rows), float)
            if not np.isfinite(block).all():
                raise ValueError("The captions' embeddings hold NaN or infinity.")
            np.add.at(vectors, self._caption_of[rows], unit_rows(block).astype(np.float32))
        lengths = np.sqrt(np.vecdot(vectors, vectors))
        vectors /= lengths[:, None].clip(1e-30)
        return vectors

    def _products(self, rows: Integers) -> Floats:
        """Return the sum over the rows of [1, caption]ᵀ [1, caption, image]."""
        dimension = self._sample.dimension
        products = np.zeros((1 + dimension, 1 + 2 * dimension))
        for block, block_rows in self._sample.reader.blocks(rows):
            images = unit_rows(block + self._sample.reader.mean)
            captions = self._vectors[self._caption_of[block_rows]]
            stacked = np.hstack([np.ones((len(block), 1)), captions, images])
            products += stacked[:, : 1 + dimension].T @ stacked
        return products

    def _find(self, codes: Integers) -> Integers:
        """Return the number of each scene's caption, or −1 if no row has that scene."""
        return np.asarray(self._index.get_indexer(_as_index(codes)))


def _as_index(codes: Integers) -> pd.MultiIndex:
    columns = codes.reshape(len(codes), -1).T
    return pd.MultiIndex.from_arrays(list(columns))
