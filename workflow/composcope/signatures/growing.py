"""Find one hypersurface among mixed points: start from a patch, and grow as far as the fit can
be trusted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from composcope.core.arrays import Floats, Integers, Mask
from composcope.signatures.moments import feature_count, gradients, monomials, products
from composcope.signatures.varieties import BAND, closest_polynomials

# A fit may claim a point if its own variance there is at most this many times the noise's,
_MOST_LEVERAGE = 9.0
# and if the point widens the patch by this factor at most. A loose fit has further branches,
# which would otherwise catch on unrelated points.
_STRIDE = 1.4
# It may also claim any point where its standard error is below this share of the data's size.
_SAFE_ERROR = 1e-4
# How hard the search tries. benchmarks/discovery.py shows what a change costs.
_MINIMAL_SETS = 60
_PATIENCE = 3
# From this many dimensions, near neighbours are often on other surfaces, and patches fail.
_MANY_DIMENSIONS = 4
_MOST_FOR_A_PATCH = 25
_KEPT_PER_STEP = 0.8


@dataclass(frozen=True)
class Surface:
    """The zero set of one polynomial, the points that it holds, and all points' distances to it."""

    degree: int
    coefficients: Floats
    members: Mask
    distances: Floats

    @property
    def support(self) -> int:
        return int(self.members.sum())


class Cloud:
    """Centred and scaled points with their features and noise."""

    def __init__(self, points: Floats, degree: int, noise: float) -> None:
        self.points, self.degree, self.noise = points, degree, noise
        self.dimension = points.shape[1]
        self.features = monomials(points, degree)
        # Then one good patch gives its whole surface at once, and no second try is needed.
        self.is_exact = noise < 1e-3 * _SAFE_ERROR

    def size(self, degree: int) -> int:
        return feature_count(self.dimension, degree)

    def slopes(self, degree: int, coefficients: Floats, rows: Mask | slice = slice(None)) -> Floats:
        """The (d, n) gradient of a polynomial."""
        return gradients(self.features[rows], coefficients[:, None], self.dimension, degree)[..., 0]

    def squared_gaps(self, point: Floats) -> Floats:
        offsets = self.points - point
        return np.asarray(np.einsum("ij,ij->i", offsets, offsets))

    def core(self, surface: Surface) -> Mask:
        """The members, without far-off points that merely lie where the surface goes on."""
        gaps = self.squared_gaps(np.median(self.points[surface.members], axis=0))
        return surface.members & (gaps <= np.quantile(gaps[surface.members], 0.9))

    def gain(self, surface: Surface, among: Mask) -> float:
        """Points held, each counting less the further off it is, less the parameters."""
        squares = (surface.distances[surface.members & among] / self.noise) ** 2
        return float(np.maximum(1 - squares / BAND**2, 0).sum()) - self.size(surface.degree)

    def refit(self, guide: Surface, members: Mask, degree: int) -> tuple[Surface, Floats]:
        """Least squares in distance, to first order about `guide`, and every point's leverage.

        The polynomial's mean slope along the guide's normals is held at 1. The usual constraints
        let a flat strip of noisy points be fitted by a doubled line, which cannot grow.
        """
        features = self.features[:, : self.size(degree)]
        slopes = self.slopes(guide.degree, guide.coefficients, members)
        lengths = np.sqrt((slopes**2).sum(axis=0))
        lengths = np.maximum(lengths, 0.2 * np.median(lengths) + 1e-30)
        raised, exponents = products(self.dimension, degree)
        own = features[members]
        along_normals = np.zeros(features.shape[1])
        np.add.at(
            along_normals, raised, (slopes / lengths**2) @ own[:, : raised.shape[1]] * exponents
        )
        along_normals /= len(own)
        ridge = 1e-13 * np.eye(features.shape[1]) / lengths.mean()
        factor = np.linalg.qr(np.vstack([along_normals, own / lengths[:, None], ridge]), mode="r")
        inverse = solve_triangular(factor, np.eye(len(factor)), check_finite=False)
        coefficients = inverse @ (inverse.T @ along_normals)
        coefficients /= along_normals @ coefficients
        steepness = np.maximum((self.slopes(degree, coefficients) ** 2).sum(axis=0), 1e-60)
        distances = np.abs(features @ coefficients) / np.sqrt(steepness)
        spread = features @ inverse
        leverage = np.einsum("ij,ij->i", spread, spread) / steepness
        return Surface(degree, coefficients, members, distances), leverage

    def grow(self, start: Surface, degree: int, free: Mask) -> Surface:
        """Refit and take in the free points that the fit predicts well, until it gains no more."""
        current, most, rounds_without_gain = start, 0, 0
        while rounds_without_gain < _PATIENCE and current.support >= self.size(degree):
            fitted, leverage = self.refit(current, current.members, degree)
            gaps = self.squared_gaps(self.points[current.members].mean(axis=0))
            local = (leverage <= _MOST_LEVERAGE) & (
                gaps <= _STRIDE**2 * gaps[current.members].max()
            )
            trusted = local | (self.noise**2 * leverage <= _SAFE_ERROR**2)
            members = (
                free & trusted & (fitted.distances <= BAND * self.noise * np.sqrt(1 + leverage))
            )
            # A member that decides the fit near itself confirms nothing, and may be a stray.
            if current.support > 3 * self.size(degree):
                members &= ~(current.members & (leverage > 0.6))
            settled = np.array_equal(members, current.members)
            current = Surface(degree, fitted.coefficients, members, fitted.distances)
            if settled:
                break
            if current.support > most:
                most, rounds_without_gain = current.support, 0
            else:
                rounds_without_gain += 1
        return current

    def patch(self, rows: Integers, degree: int, rng: np.random.Generator) -> Surface:
        """The surface through a minimal set of these points that the most of them confirm."""
        size = self.size(degree)
        features = self.features[rows, :size]
        picks = rng.random((_MINIMAL_SETS, len(rows))).argsort(axis=1)[:, : size - 1]
        candidates = np.linalg.qr(features[picks].mT, mode="complete")[0][..., -1].T
        steepness = (gradients(features, candidates, self.dimension, degree) ** 2).sum(axis=0)
        local = np.abs(features @ candidates) / np.sqrt(np.maximum(steepness, 1e-60))
        best = (np.minimum(local / self.noise, BAND) ** 2).sum(axis=0).argmin()
        distances = np.full(len(self.points), np.inf)
        distances[rows] = local[:, best]
        return Surface(degree, candidates[:, best], distances <= BAND * self.noise, distances)

    def narrowed(self, members: Mask, free: Mask, fit: Callable[[Mask], Surface]) -> Surface:
        """Fit a mixed set, keep fewer of the points nearest to the fit, and so on, until all that
        are kept lie on it."""
        surface, count = fit(members), int(members.sum())
        while True:
            distances = np.where(free, surface.distances, np.inf)
            count = int(_KEPT_PER_STEP * count)
            limit = np.partition(distances, count)[count]
            if limit <= BAND * self.noise or count < max(self.size(surface.degree), 12):
                return replace(surface, members=distances <= BAND * self.noise)
            surface = fit(distances <= limit)

    def sphere(self, members: Mask) -> Surface:
        """The least-squares sphere. Its few coefficients cannot bend to fit a mixture."""
        linear, squares = self.features[:, : self.dimension + 1], (self.points**2).sum(axis=1)
        fitted = np.linalg.lstsq(linear[members], squares[members])[0]
        coefficients = np.zeros(self.size(2))
        coefficients[: len(fitted)] = -fitted
        coefficients[products(self.dimension, 2)[0].diagonal(1)] = 1
        return self._surface(2, coefficients, members)

    def closest(self, members: Mask, degree: int) -> Surface:
        features = self.features[members, : self.size(degree)]
        polynomials = closest_polynomials(features, self.dimension, degree)[1]
        return self._surface(degree, polynomials[:, 0], members)

    def _surface(self, degree: int, coefficients: Floats, members: Mask) -> Surface:
        steepness = np.maximum((self.slopes(degree, coefficients) ** 2).sum(axis=0), 1e-60)
        values = self.features[:, : len(coefficients)] @ coefficients
        return Surface(degree, coefficients, members, np.abs(values) / np.sqrt(steepness))

    def proposals(
        self, around: Mask, free: Mask, degree: int, rng: np.random.Generator
    ) -> list[Surface]:
        """Surfaces of each degree up to `degree`, grown over free points from one in `around`."""
        rows = np.flatnonzero(free)
        gaps = self.squared_gaps(self.points[rng.choice(np.flatnonzero(around))])[rows]
        nearest = rows[gaps.argsort()[: self.size(degree) * rng.choice([3, 6, 15])]]
        many = self.dimension >= _MANY_DIMENSIONS
        if many:
            outwards = rows[(_depths(self.points[rows]) if rng.random() < 0.5 else gaps).argsort()]
        found: list[Surface] = []
        lower: list[Surface] = []
        for each in range(1, degree + 1):
            if len(nearest) <= self.size(each):
                break
            # A curved surface is best entered from a flat piece of it, where noise hides the bend.
            hopeless = many and self.size(each) > _MOST_FOR_A_PATCH
            starts = [] if hopeless else [self.patch(nearest, each, rng), *lower]
            if many:
                ball = np.zeros_like(free)
                ball[outwards[: int(self.size(each) * rng.choice([2, 2.5, 4, 15]))]] = True
                starts.append(self.narrowed(ball, free, partial(self.closest, degree=each)))
                if each == 2:
                    starts.append(self.narrowed(ball, free, self.sphere))
            grown = [
                self.grow(start, each, free) for start in starts if start.support > self.size(each)
            ]
            lower = sorted(grown, key=lambda surface: surface.support)[-1:]
            found += grown
        return found


def _depths(points: Floats) -> Floats:
    """Squared Mahalanobis distances from the mean. Of nested shells, the innermost has the
    least."""
    whitened = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[0]
    return np.asarray((whitened**2).sum(axis=1))
