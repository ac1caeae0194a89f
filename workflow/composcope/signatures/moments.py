"""The moment matrix of a set of points, kept as a QR factor in a centred frame.

Forming M itself would square the condition number, and lose a circle's short arc. In raw
coordinates far from the origin, all curves look alike.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from composcope.common.arrays import Floats
from composcope.signatures.features import feature_count, monomials, substitution

_BLOCK_ELEMENTS = 2**19


@dataclass(frozen=True, eq=False)
class Frame:
    """Coordinates in which a set of points has mean 0 and a mean square distance of 1."""

    centre: Floats
    spread: float

    @property
    def scale(self) -> float:
        return self.spread or 1.0

    def apply(self, points: Floats) -> Floats:
        return (points - self.centre) / self.scale

    def substitution(self, other: "Frame", degree: int) -> Floats:
        """B with φ(a point in this frame) = B·φ(the point in the other)."""
        return substitution(other.scale / self.scale, self.apply(other.centre), degree)

    @classmethod
    def raw(cls, dimension: int) -> "Frame":
        return cls(np.zeros(dimension), 1.0)

    @classmethod
    def of(cls, points: Floats, weights: Floats | None = None) -> "Frame":
        centre = np.average(points.astype(np.float64, copy=False), axis=0, weights=weights)
        squares = ((points - centre) ** 2).sum(axis=1)
        return cls(centre, float(np.sqrt(np.average(squares, weights=weights))))

    @classmethod
    def shared(cls, frames: Sequence["Frame"], weights: Sequence[float] | None = None) -> "Frame":
        """The frame of all the frames' points together."""
        centres = np.array([frame.centre for frame in frames])
        between = cls.of(centres, None if weights is None else np.array(weights))
        within = np.average([frame.spread**2 for frame in frames], weights=weights)
        return cls(between.centre, float(np.sqrt(between.spread**2 + within)))


def blocks(count: int, width: int) -> Iterator[slice]:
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
        """In blocks, so that memory does not grow with the points."""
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
        rounding = float(np.finfo(points.dtype).eps) * float(max(points.max(), -points.min()))
        return cls(
            frame, degree, factor, float(weights.sum()), int(np.count_nonzero(weights)), rounding
        )

    def factor_in(self, frame: Frame) -> Floats:
        return self.factor @ frame.substitution(self.frame, self.degree).T

    def pooled(self, other: "Moments") -> "Moments":
        frame = Frame.shared([self.frame, other.frame], [self.weight, other.weight])
        factor = _triangular(self.factor_in(frame), other.factor_in(frame))
        totals = self.weight + other.weight, self.count + other.count
        return Moments(frame, self.degree, factor, *totals, max(self.rounding, other.rounding))

    def spectrum(self) -> tuple[Floats, Floats]:
        """The m singular values relative to the largest, falling, and their (m, m) columns."""
        _, singular, right = np.linalg.svd(self.factor)
        return np.pad(singular / singular[0], (0, len(right) - len(singular))), right.T


def _triangular(*pieces: Floats) -> Floats:
    return np.asarray(np.linalg.qr(np.vstack(pieces), mode="r"))
