"""Embeddings of MPI3D's concepts, as ill-conditioned as real ones."""

from itertools import combinations
from pathlib import Path

import numpy as np

from composcope.core.design import full_grid

SIZES = (6, 6, 2, 3, 3, 10, 10)
DIMENSION = 768


def spectrum(like: Path | None) -> np.ndarray:
    """Standard deviations by component: those of an npz file, stretched, or a power law."""
    if like is None:
        return 1 / np.arange(1, DIMENSION + 1)
    real = np.load(like)["embeddings"].astype(float)
    spread = np.linalg.svd(real - real.mean(axis=0), compute_uv=False)[:-1] / np.sqrt(len(real))
    return np.exp(
        np.interp(np.linspace(0, len(spread) - 1, DIMENSION), range(len(spread)), np.log(spread))
    )


class Generator:
    """Additive factors, pairwise interactions and noise, scaled to a spectrum. Positions are low
    in rank, so that neighbouring values are confused, as they are in real embeddings."""

    def __init__(self, sizes: tuple[int, ...], like: Path | None) -> None:
        self.rng = rng = np.random.default_rng(0)
        self.factors = [0.3 * rng.normal(size=(size, DIMENSION)) for size in sizes[:-2]]
        for size in sizes[-2:]:
            curve = np.polynomial.legendre.legvander(np.linspace(-1, 1, size), 3)[:, 1:]
            self.factors.append(curve * [0.6, 0.15, 0.05] @ rng.normal(size=(3, DIMENSION)))
        pairs = combinations(range(len(sizes)), 2)
        self.pairs = {
            (i, j): 0.03 * rng.normal(size=(sizes[i], sizes[j], DIMENSION)) for i, j in pairs
        }
        pilot = self._raw(rng.integers(sizes, size=(20_000, len(sizes))))
        variances, axes = np.linalg.eigh(np.cov(pilot.T))
        turn = np.linalg.qr(rng.normal(size=(DIMENSION, DIMENSION)))[0]
        self.mixing = axes * (spectrum(like)[::-1] / np.sqrt(variances)) @ turn
        self.mean = rng.normal(size=DIMENSION) * np.sqrt((spectrum(like) ** 2).mean())

    def _raw(self, codes: np.ndarray) -> np.ndarray:
        points = self.rng.normal(size=(len(codes), DIMENSION))
        for factors, column in zip(self.factors, codes.T, strict=True):
            points += factors[column]
        for (i, j), table in self.pairs.items():
            points += table[codes[:, i], codes[:, j]]
        return points

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        return (self._raw(codes) @ self.mixing + self.mean).astype(np.float32)


def survey_sized(like: Path | None) -> tuple[np.ndarray, np.ndarray]:
    codes = full_grid(SIZES)
    return Generator(SIZES, like)(codes), codes
