"""A shape of any dimension: the flat that holds it, and its equations within that flat."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import betaln, chdtri, ndtr, rel_entr

from composcope.core.arrays import Floats
from composcope.signatures.moments import (
    blocks,
    gradient_gram,
    gradients,
    monomial_count,
    monomials,
)

# Could chance have put so many points on a shape?

BAND = 3.0
"""Points within this many standard deviations of the noise lie on a hypersurface."""

REACH = 4.0
"""A point further than this many standard deviations from every hypersurface belongs to none."""


def radius(deviations: float, equations: int) -> float:
    """Return the radius, in standard deviations, of the band around a shape of several equations.

    It holds as many noisy points as `deviations` holds around a hypersurface.
    """
    return float(np.sqrt(chdtri(max(equations, 1), 2 * ndtr(-deviations))))


def beyond_chance(offsets: Floats, coefficients: int) -> bool:
    """Say whether a shape holds more points than chance would put on it.

    `offsets` are all points' distances to the shape, in units of its band.

    Free coefficients can put as many points on the shape, wherever they are. So there are about
    C(points, coefficients) shapes to try, and each of the other points falls in the band with some
    probability, which the density beside the band gives. The shape is accepted if far fewer than
    one of all those shapes would be as full by chance (the *a contrario* test of Moisan and
    Stival).
    """
    others = len(offsets) - coefficients
    confirming = int((offsets <= 1).sum()) - coefficients
    if confirming <= 0:
        return False
    densities = []
    for width in (4, 16):
        beside = ((offsets > 1) & (offsets <= width)).sum()
        densities.append((beside + 1) / (width - 1))
    probability = max(densities) / others
    share = confirming / others
    if share <= probability:
        return False
    log_shapes = -betaln(coefficients + 1, others + 1) - np.log(len(offsets) + 1)
    # Chernoff's bound on the binomial tail, which does not underflow.
    log_tail = -others * (rel_entr(share, probability) + rel_entr(1 - share, 1 - probability))
    return bool(log_shapes + log_tail < np.log(1e-3))


MOST_FEATURES = 300
"""The most coefficients that a searched polynomial may have."""

# A direction in which the equations change this much less than in the steepest is a tangent.
_TANGENT = 0.2


@dataclass(frozen=True)
class Flat:
    """An affine subspace, with coordinates along its orthonormal (d, r) `axes`."""

    origin: Floats
    axes: Floats
    scale: float

    @classmethod
    def around(cls, points: Floats, noise: float) -> "Flat":
        """Return the smallest flat that holds the points, to within their noise."""
        origin = points.mean(axis=0)
        _, singular, right = np.linalg.svd(points - origin, full_matrices=False)
        rank = int((singular > _noise_ceiling(noise, *points.shape)).sum())
        axes = np.eye(rank) if rank == points.shape[1] else right[:rank].T
        scale = float(np.linalg.norm(singular[:rank]) / np.sqrt(len(points)))
        return cls(origin, axes, scale or 1)

    @property
    def rank(self) -> int:
        """The flat's dimension."""
        return int(self.axes.shape[1])

    def coordinates(self, points: Floats) -> Floats:
        """Return the coordinates of the points' projections on the flat."""
        return (points - self.origin) @ self.axes / self.scale

    def points(self, coordinates: Floats) -> Floats:
        """Return the points of the flat that have these coordinates."""
        return self.origin + self.scale * coordinates @ self.axes.T


@dataclass(frozen=True)
class Variety:
    """The points of `flat` at which the (m, k) `polynomials` vanish. There may be none of those."""

    flat: Flat
    degree: int
    polynomials: Floats
    dimension: int

    @classmethod
    def whole(cls, flat: Flat) -> "Variety":
        """Return the variety that fills the flat, and so has no polynomials."""
        return cls(flat, 1, np.zeros((flat.rank + 1, 0)), flat.rank)

    @classmethod
    def fit(cls, points: Floats, degree: int, noise: float) -> "Variety":
        """Return the variety of least dimension, and then of least degree, through the points."""
        flat = Flat.around(points, noise)
        best = cls.whole(flat)
        coordinates = flat.coordinates(points)
        for trial_degree in range(2, degree + 1):
            size = monomial_count(flat.rank, trial_degree)
            if best.dimension <= 1 or size > min(len(points) / 2, MOST_FEATURES):
                break
            features = monomials(coordinates, trial_degree)
            distances, polynomials = closest_polynomials(features, flat.rank, trial_degree)
            ceiling = _noise_ceiling(noise / flat.scale, *features.shape) / np.sqrt(len(points))
            polynomials = polynomials[:, distances <= ceiling]
            if not polynomials.size:
                continue
            subsample = features[:: len(points) // 100 + 1]
            normals = _normal_count(gradients(subsample, polynomials, flat.rank, trial_degree))
            dimension = max(flat.rank - normals, 1)
            if dimension < best.dimension:
                best = cls(flat, trial_degree, polynomials, dimension)
        return best

    @property
    def codimension(self) -> int:
        """The number of dimensions that the whole space has beyond the shape's."""
        return len(self.flat.origin) - self.dimension

    def inside(self, outer: Flat) -> "Variety":
        """Return the same shape in the whole space, if its points are coordinates in `outer`."""
        origin = outer.points(self.flat.origin)
        axes = outer.axes @ self.flat.axes
        return replace(self, flat=Flat(origin, axes, outer.scale * self.flat.scale))

    def offsets(self, points: Floats, noise: float, deviations: float) -> Floats:
        """Return distances, in units of the band that `deviations` standard deviations give."""
        squares = np.empty(len(points))
        for rows in blocks(len(points), points.shape[1] + self.polynomials.size):
            coordinates = self.flat.coordinates(points[rows])
            squares[rows] = ((points[rows] - self.flat.points(coordinates)) ** 2).sum(axis=1)
            if self.polynomials.size:
                squares[rows] += self.flat.scale**2 * self._squares_within(coordinates)
        return np.sqrt(squares) / (noise * radius(deviations, self.codimension))

    def _squares_within(self, coordinates: Floats) -> Floats:
        """The squared length of the Gauss-Newton step onto the shape (Sampson's distance)."""
        rank = self.flat.rank
        features = monomials(coordinates, self.degree)
        values = features @ self.polynomials
        slopes = gradients(features, self.polynomials, rank, self.degree).transpose(1, 0, 2)
        steepness, directions = np.linalg.eigh(slopes @ slopes.mT)
        steepness = np.maximum(steepness[:, self.dimension :], 1e-60)
        normals = directions[..., self.dimension :]
        along_normals = np.einsum("nri,nrk,nk->ni", normals, slopes, values)
        reachable = along_normals**2 / steepness
        # What no step along the normals can remove counts too, or far points could pass.
        rest = np.maximum((values**2).sum(axis=1) - reachable.sum(axis=1), 0)
        return np.asarray((reachable / steepness).sum(axis=1) + rest / steepness[:, -1])


def closest_polynomials(features: Floats, dimension: int, degree: int) -> tuple[Floats, Floats]:
    """Return the points' root mean square distances to (m, m − 1) polynomials, and those.

    The closest comes first. Each minimises its values over its gradients (Taubin's fit).
    """
    slopes = gradient_gram(features, dimension, degree)[1:, 1:] / len(features)
    factor = np.linalg.cholesky(slopes + 1e-12 * np.trace(slopes) * np.eye(len(slopes)))
    means = features[:, 1:].mean(axis=0)
    whitened = solve_triangular(factor, (features[:, 1:] - means).T, lower=True).T
    _, singular, right = np.linalg.svd(whitened, full_matrices=False)
    varying = solve_triangular(factor.T, right[::-1].T)
    return singular[::-1] / np.sqrt(len(features)), np.vstack([-means @ varying, varying])


def _normal_count(slopes: Floats) -> int:
    """Return in how many directions (d, N, k) gradients are steep, at a typical point."""
    steepness = np.linalg.svd(slopes.transpose(1, 2, 0), compute_uv=False)
    typical = np.median(steepness / steepness[:, :1], axis=0)
    return int((typical > _TANGENT).sum())


def _noise_ceiling(noise: float, rows: int, columns: int) -> float:
    """Above the largest singular value of a matrix of noise, even if that is a tenth stronger."""
    return float(noise * (1.1 * np.sqrt(rows) + np.sqrt(columns) + 3))
