"""Monomial features, the moment matrix of a set of points, and polynomials as text.

Monomials are listed by degree and then lexically: 1, x, y, x², xy, y².
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from composcope.core.arrays import Floats, Integers

# A moment matrix of this side takes 200 MB.
MAX_FEATURES = 5000


def monomial_count(dimension: int, degree: int) -> int:
    """Return the number of monomials of at most this degree, the constant included."""
    if not isinstance(degree, Integral) or int(degree) < 1:
        raise ValueError(f"The degree must be a whole number from 1, not {degree!r}.")
    return math.comb(dimension + degree, degree)


def feature_count(dimension: int, degree: int) -> int:
    """Return the number of monomials, or refuse it if it is over the limit."""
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
    """Return the column of each monomial, which is given as the sorted variables it multiplies."""
    feature_count(dimension, degree)
    columns: dict[tuple[int, ...], int] = {}
    for power in range(degree + 1):
        for term in combinations_with_replacement(range(dimension), power):
            columns[term] = len(columns)
    return columns


@lru_cache(maxsize=32)
def products(dimension: int, degree: int) -> tuple[Integers, Integers]:
    """Return two tables, with a row for each variable and a column for each lower monomial.

    The first has the column of their product, and the second the variable's exponent in it.
    """
    columns = terms(dimension, degree)
    lower = [term for term in columns if len(term) < degree]
    raised = []
    exponents = []
    for variable in range(dimension):
        raised.append([columns[tuple(sorted((*term, variable)))] for term in lower])
        exponents.append([term.count(variable) + 1 for term in lower])
    return np.array(raised), np.array(exponents)


def monomials(points: ArrayLike, degree: int) -> Floats:
    """Return φ of (N, d) points: (N, C(d + degree, degree)), in float64."""
    checked = as_points(points)
    columns = terms(checked.shape[1], degree)
    variables = np.array(checked.T, dtype=np.float64, order="C")
    features = np.ones((len(columns), len(checked)))
    for term, column in columns.items():
        if term:
            np.multiply(features[columns[term[:-1]]], variables[term[-1]], out=features[column])
    return features.T


def gradients(features: Floats, polynomials: Floats, dimension: int, degree: int) -> Floats:
    """Return the (d, N, k) derivatives of (m, k) polynomials at points with (N, m) features."""
    raised, exponents = products(dimension, degree)
    return np.asarray(features[:, : raised.shape[1]] @ (polynomials[raised] * exponents[..., None]))


def gradient_gram(features: Floats, dimension: int, degree: int) -> Floats:
    """Return the (m, m) G for which wᵀGw is the sum of w's squared gradients over the points."""
    raised, exponents = products(dimension, degree)
    lower = features[:, : raised.shape[1]]
    moments = lower.T @ lower
    gram = np.zeros((features.shape[1], features.shape[1]))
    for columns, powers in zip(raised, exponents, strict=True):
        gram[np.ix_(columns, columns)] += moments * np.outer(powers, powers)
    return gram


def substitution(factor: float, offset: Floats, degree: int) -> Floats:
    """Return the (m, m) matrix B with φ(factor·x + offset) = B·φ(x)."""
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
    """Return a (dimension, target) orthogonal projection, scaled to keep lengths on average."""
    if not 1 <= target <= dimension:
        raise ValueError(f"project_to must lie between 1 and {dimension}, not {target}.")
    basis, _ = np.linalg.qr(np.random.default_rng(seed).normal(size=(dimension, target)))
    return np.asarray(basis * np.sqrt(dimension / target))


# The moment matrix of a set of points, kept as a QR factor in a centred frame.
#
# Forming M itself would square the condition number, and lose a circle's short arc. In raw
# coordinates far from the origin, all curves look alike.

_BLOCK_ELEMENTS = 2**19


@dataclass(frozen=True, eq=False)
class Frame:
    """Coordinates in which a set of points has mean 0 and a mean square distance of 1."""

    centre: Floats
    spread: float

    @property
    def scale(self) -> float:
        """The frame's unit of length: the spread, or 1 if all the points are equal."""
        return self.spread or 1.0

    def apply(self, points: Floats) -> Floats:
        """Return the points in this frame's coordinates."""
        return (points - self.centre) / self.scale

    def substitution(self, other: "Frame", degree: int) -> Floats:
        """Return B with φ(a point in this frame) = B·φ(the point in the other)."""
        return substitution(other.scale / self.scale, self.apply(other.centre), degree)

    @classmethod
    def raw(cls, dimension: int) -> "Frame":
        """Return the frame that leaves coordinates as they are."""
        return cls(np.zeros(dimension), 1.0)

    @classmethod
    def of(cls, points: Floats, weights: Floats | None = None) -> "Frame":
        """Return the frame of these points."""
        centre = np.average(points.astype(np.float64, copy=False), axis=0, weights=weights)
        squares = ((points - centre) ** 2).sum(axis=1)
        return cls(centre, float(np.sqrt(np.average(squares, weights=weights))))

    @classmethod
    def shared(cls, frames: Sequence["Frame"], weights: Sequence[float] | None = None) -> "Frame":
        """Return the frame of all the frames' points together."""
        centres = np.array([frame.centre for frame in frames])
        between = cls.of(centres, None if weights is None else np.array(weights))
        within = np.average([frame.spread**2 for frame in frames], weights=weights)
        return cls(between.centre, float(np.sqrt(between.spread**2 + within)))


def blocks(count: int, width: int) -> Iterator[slice]:
    """Return slices that cut `count` rows of this width into blocks of a few megabytes."""
    step = max(256, _BLOCK_ELEMENTS // width)
    return (slice(start, start + step) for start in range(0, count, step))


@dataclass(frozen=True, eq=False)
class Moments:
    """In `frame`, M = factorᵀ·factor / weight. `rounding` is a coordinate's round-off."""

    frame: Frame
    degree: int
    factor: Floats
    weight: float
    count: int
    rounding: float

    @classmethod
    def of(cls, points: Floats, degree: int, weights: Floats | None = None) -> "Moments":
        """Return the points' moments. It works in blocks, so memory does not grow with them."""
        size = feature_count(points.shape[1], degree)
        weights = np.broadcast_to(1.0, len(points)) if weights is None else weights
        pieces = [rows for rows in blocks(len(points), min(size, 128)) if weights[rows].any()]
        if not pieces:
            raise ValueError("Too few points: there are none, or none has any weight.")
        frames = [Frame.of(points[rows], weights[rows]) for rows in pieces]
        frame = Frame.shared(frames, [weights[rows].sum() for rows in pieces])
        factor: Floats = np.empty((0, size))
        for rows in pieces:
            features = monomials(frame.apply(points[rows]), degree) * np.sqrt(weights[rows, None])
            factor = _triangular(factor, features)
        largest = float(max(points.max(), -points.min()))
        return cls(
            frame,
            degree,
            factor,
            weight=float(weights.sum()),
            count=int(np.count_nonzero(weights)),
            rounding=float(np.finfo(points.dtype).eps) * largest,
        )

    def factor_in(self, frame: Frame) -> Floats:
        """Return the factor of the same points in another frame."""
        return self.factor @ frame.substitution(self.frame, self.degree).T

    def pooled(self, other: "Moments") -> "Moments":
        """Return the moments of both sets of points together."""
        frame = Frame.shared([self.frame, other.frame], [self.weight, other.weight])
        factor = _triangular(self.factor_in(frame), other.factor_in(frame))
        return Moments(
            frame,
            self.degree,
            factor,
            weight=self.weight + other.weight,
            count=self.count + other.count,
            rounding=max(self.rounding, other.rounding),
        )

    def spectrum(self) -> tuple[Floats, Floats]:
        """Return the m singular values over the largest, falling, and their (m, m) columns."""
        _, singular, right = np.linalg.svd(self.factor)
        return np.pad(singular / singular[0], (0, len(right) - len(singular))), right.T


def _triangular(*pieces: Floats) -> Floats:
    return np.asarray(np.linalg.qr(np.vstack(pieces), mode="r"))


# Polynomials as text.

_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def equations(basis: Floats, frame: Frame, degree: int, digits: int) -> list[str]:
    """Return (m, k) polynomials in reduced echelon form and raw coordinates, leading terms first.

    Pivots and negligible terms are chosen in the centred frame, where sizes can be compared.
    """
    dimension = len(frame.centre)
    negligible = 10.0 ** -(digits + 1)
    column_of = terms(dimension, degree)
    ordered_terms = sorted(column_of, key=len, reverse=True)
    columns = [column_of[term] for term in ordered_terms]
    rows, pivots = _echelon_form(basis.T, columns, negligible)

    # A centre that is 0 but for round-off would add terms such as 2e-16x.
    centre = np.where(np.abs(frame.centre) < negligible * frame.spread, 0, frame.centre)
    to_raw = Frame(centre, frame.spread).substitution(Frame.raw(dimension), degree)
    raw = rows @ to_raw
    # What cancels to round-off on the way to raw coordinates is zero.
    before_cancelling = np.abs(rows) @ np.abs(to_raw)
    raw[np.abs(raw) < 1e-8 * before_cancelling] = 0
    for row, column in reversed(list(enumerate(pivots))):
        _eliminate(raw, row, column)

    names = [_monomial_name(term, dimension) for term in ordered_terms]
    return [_text(row[columns], names, digits) for row in raw]


def _echelon_form(
    polynomials: Floats, columns: list[int], negligible: float
) -> tuple[Floats, list[int]]:
    """Return the rows' reduced echelon form and its pivots, taking the columns in this order."""
    rows = polynomials.copy()
    pivots: list[int] = []
    for column in columns:
        done = len(pivots)
        if done == len(rows) or np.abs(rows[done:, column]).max() < negligible:
            continue
        best = done + int(np.abs(rows[done:, column]).argmax())
        rows[[done, best]] = rows[[best, done]]
        _eliminate(rows, done, column)
        pivots.append(column)
    rows[np.abs(rows) < negligible * np.abs(rows).max(axis=1, keepdims=True)] = 0
    return rows, pivots


def _monomial_name(term: tuple[int, ...], dimension: int) -> str:
    """Return a name such as x²y, or x₁²x₂ in more than three dimensions."""
    name = ""
    for variable, exponent in Counter(term).items():
        if dimension <= 3:
            name += "xyz"[variable]
        else:
            name += f"x{variable + 1}".translate(_SUBSCRIPTS)
        if exponent > 1:
            name += str(exponent).translate(_SUPERSCRIPTS)
    return name


def _eliminate(rows: Floats, pivot: int, column: int) -> None:
    rows[pivot] /= rows[pivot, column]
    multiples = np.outer(rows[:, column], rows[pivot])
    multiples[pivot] = 0
    rows[:] = np.where(np.isclose(rows, multiples, rtol=1e-8, atol=0), 0, rows - multiples)


def _text(coefficients: Floats, names: list[str], digits: int) -> str:
    text = ""
    for coefficient, name in zip(coefficients, names, strict=True):
        if coefficient:
            sign = "−" if coefficient < 0 else "+"
            size = f"{abs(coefficient):.{digits}g}"
            if size == "1" and name:
                size = ""
            text += f" {sign} {size}{name}"
    return f"{text.removeprefix(' + ').strip()} = 0"
