"""Monomial features, listed by degree and then lexically: 1, x, y, x², xy, y², …"""

import math
from functools import lru_cache
from itertools import combinations_with_replacement
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from composcope.common.arrays import Floats, Integers

MAX_FEATURES = 5000


def monomial_count(dimension: int, degree: int) -> int:
    if not isinstance(degree, Integral) or int(degree) < 1:
        raise ValueError(f"The degree must be a whole number from 1, not {degree!r}.")
    return math.comb(dimension + degree, degree)


def feature_count(dimension: int, degree: int) -> int:
    """The number of monomials, refused if it is over the limit."""
    count = monomial_count(dimension, degree)
    if count > MAX_FEATURES:
        raise ValueError(
            f"{dimension} dimensions at degree {degree} make {count:,} features; the limit is "
            f"{MAX_FEATURES:,}. Lower the degree, or use a random projection (project_to=)."
        )
    return count


def as_points(points: ArrayLike, dimension: int | None = None) -> Floats:
    """Check (N, d) points, without copying those that are floats already."""
    array = np.asarray(points)
    if array.ndim != 2 or not array.shape[1] or array.dtype.kind not in "fiub":
        raise ValueError(
            f"Points must be numbers of shape (N, d), not {array.dtype} {array.shape}."
        )
    if dimension is not None and array.shape[1] != dimension:
        raise ValueError(f"Unequal dimensions: the points have {array.shape[1]}, not {dimension}.")
    if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
        row = np.isfinite(array).all(axis=1).argmin()
        raise ValueError(f"The points hold NaN or infinity, first in row {row}.")
    return array if array.dtype.kind == "f" else array.astype(np.float64)


@lru_cache(maxsize=32)
def terms(dimension: int, degree: int) -> dict[tuple[int, ...], int]:
    """Each monomial, as the sorted variables that it multiplies, with its column."""
    feature_count(dimension, degree)
    powers = (combinations_with_replacement(range(dimension), power) for power in range(degree + 1))
    return {term: column for column, term in enumerate(term for power in powers for term in power)}


@lru_cache(maxsize=32)
def products(dimension: int, degree: int) -> tuple[Integers, Integers]:
    """For each variable and each monomial of a lower degree: the column of their product, and
    the variable's exponent in it."""
    columns = terms(dimension, degree)
    lower = [term for term in columns if len(term) < degree]
    raised = [[columns[tuple(sorted((*term, j)))] for term in lower] for j in range(dimension)]
    exponents = [[term.count(j) + 1 for term in lower] for j in range(dimension)]
    return np.array(raised), np.array(exponents)


def monomials(points: ArrayLike, degree: int) -> Floats:
    """φ of (N, d) points: (N, C(d + degree, degree)), in float64."""
    checked = as_points(points)
    columns = terms(checked.shape[1], degree)
    variables = np.array(checked.T, dtype=np.float64, order="C")
    features = np.ones((len(columns), len(checked)))
    for term, column in columns.items():
        if term:
            np.multiply(features[columns[term[:-1]]], variables[term[-1]], out=features[column])
    return features.T


def gradients(features: Floats, polynomials: Floats, dimension: int, degree: int) -> Floats:
    """The (d, N, k) partial derivatives of (m, k) polynomials at points with (N, m) features."""
    raised, exponents = products(dimension, degree)
    return np.asarray(features[:, : raised.shape[1]] @ (polynomials[raised] * exponents[..., None]))


def gradient_gram(features: Floats, dimension: int, degree: int) -> Floats:
    """The (m, m) matrix G for which wᵀGw is the sum of w's squared gradients over the points."""
    raised, exponents = products(dimension, degree)
    lower = features[:, : raised.shape[1]]
    moments, gram = lower.T @ lower, np.zeros((features.shape[1],) * 2)
    for columns, powers in zip(raised, exponents, strict=True):
        gram[np.ix_(columns, columns)] += moments * np.outer(powers, powers)
    return gram


def substitution(factor: float, offset: Floats, degree: int) -> Floats:
    """The (m, m) matrix B with φ(factor·x + offset) = B·φ(x)."""
    columns = terms(len(offset), degree)
    raised, _ = products(len(offset), degree)
    matrix = np.zeros((len(columns), len(columns)))
    matrix[0, 0] = 1
    for term, row in columns.items():
        if term:
            parent = matrix[columns[term[:-1]]]
            matrix[row] = offset[term[-1]] * parent
            matrix[row, raised[term[-1]]] += factor * parent[: raised.shape[1]]
    return matrix


def random_projection(dimension: int, target: int, seed: int) -> Floats:
    """A (dimension, target) orthogonal projection, scaled to keep lengths on average."""
    if not 1 <= target <= dimension:
        raise ValueError(f"project_to must lie between 1 and {dimension}, not {target}.")
    basis, _ = np.linalg.qr(np.random.default_rng(seed).normal(size=(dimension, target)))
    return np.asarray(basis * np.sqrt(dimension / target))
