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
        """The number of points that it holds."""
        return int(self.members.sum())


class Cloud:
    """Centred and scaled points with their features and noise."""

    def __init__(self, points: Floats, degree: int, noise: float) -> None:
        self.points = points
        self.degree = degree
        self.noise = noise
        self.dimension = points.shape[1]
        self.features = monomials(points, degree)
        # Then one good patch gives its whole surface at once, and no second try is needed.
        self.is_exact = noise < 1e-3 * _SAFE_ERROR

    def size(self, degree: int) -> int:
        """Return the number of coefficients of a polynomial of this degree."""
        return feature_count(self.dimension, degree)

    def slopes(self, degree: int, coefficients: Floats, rows: Mask | slice = slice(None)) -> Floats:
        """Return the (d, n) gradient of a polynomial."""
        return gradients(self.features[rows], coefficients[:, None], self.dimension, degree)[..., 0]

    def squared_gaps(self, point: Floats) -> Floats:
        """Return every point's squared distance from this one."""
        offsets = self.points - point
        return np.asarray(np.einsum("ij,ij->i", offsets, offsets))

    def core(self, surface: Surface) -> Mask:
        """Return the members, without far-off points that merely lie where the surface goes on."""
        gaps = self.squared_gaps(np.median(self.points[surface.members], axis=0))
        return surface.members & (gaps <= np.quantile(gaps[surface.members], 0.9))

    def gain(self, surface: Surface, among: Mask) -> float:
        """Return the points held, each counting less the further off, less the parameters."""
        squares = (surface.distances[surface.members & among] / self.noise) ** 2
        return float(np.maximum(1 - squares / BAND**2, 0).sum()) - self.size(surface.degree)

    def refit(self, guide: Surface, members: Mask, degree: int) -> tuple[Surface, Floats]:
        """Return the least-squares fit in distance, to first order about `guide`, and leverages.

        The polynomial's mean slope along the guide's normals is held at 1. The usual constraints
        let a flat strip of noisy points be fitted by a doubled line, which cannot grow.
        """
        features = self.features[:, : self.size(degree)]
        slopes = self.slopes(guide.degree, guide.coefficients, members)
        lengths = np.sqrt((slopes**2).sum(axis=0))
        lengths = np.maximum(lengths, 0.2 * np.median(lengths) + 1e-30)
        raised, exponents = products(self.dimension, degree)
        member_features = features[members]
        lower_features = member_features[:, : raised.shape[1]]
        along_normals = np.zeros(features.shape[1])
        np.add.at(along_normals, raised, (slopes / lengths**2) @ lower_features * exponents)
        along_normals /= len(member_features)

        ridge = 1e-13 * np.eye(features.shape[1]) / lengths.mean()
        system = np.vstack([along_normals, member_features / lengths[:, None], ridge])
        factor = np.linalg.qr(system, mode="r")
        inverse = solve_triangular(factor, np.eye(len(factor)), check_finite=False)
        coefficients = inverse @ (inverse.T @ along_normals)
        coefficients /= along_normals @ coefficients
        steepness = np.maximum((self.slopes(degree, coefficients) ** 2).sum(axis=0), 1e-60)
        distances = np.abs(features @ coefficients) / np.sqrt(steepness)
        whitened = features @ inverse
        leverage = np.einsum("ij,ij->i", whitened, whitened) / steepness
        return Surface(degree, coefficients, members, distances), leverage

    def grow(self, start: Surface, degree: int, free: Mask) -> Surface:
        """Refit and take in the free points that the fit predicts well, until it gains no more."""
        current = start
        best_support = 0
        rounds_without_gain = 0
        while rounds_without_gain < _PATIENCE and current.support >= self.size(degree):
            fitted, leverage = self.refit(current, current.members, degree)
            gaps = self.squared_gaps(self.points[current.members].mean(axis=0))
            within_stride = gaps <= _STRIDE**2 * gaps[current.members].max()
            local = (leverage <= _MOST_LEVERAGE) & within_stride
            trusted = local | (self.noise**2 * leverage <= _SAFE_ERROR**2)
            in_band = fitted.distances <= BAND * self.noise * np.sqrt(1 + leverage)
            members = free & trusted & in_band
            # A member that decides the fit near itself confirms nothing, and may be a stray.
            if current.support > 3 * self.size(degree):
                members &= ~(current.members & (leverage > 0.6))
            settled = np.array_equal(members, current.members)
            current = Surface(degree, fitted.coefficients, members, fitted.distances)
            if settled:
                break
            if current.support > best_support:
                best_support = current.support
                rounds_without_gain = 0
            else:
                rounds_without_gain += 1
        return current

    def patch(self, rows: Integers, degree: int, rng: np.random.Generator) -> Surface:
        """Return the surface through a minimal set of these points that most of them confirm."""
        size = self.size(degree)
        features = self.features[rows, :size]
        picks = rng.random((_MINIMAL_SETS, len(rows))).argsort(axis=1)[:, : size - 1]
        # The last column of Q is orthogonal to the picked points' features, so it vanishes on them.
        bases = np.linalg.qr(features[picks].mT, mode="complete").Q
        candidates = bases[..., -1].T
        steepness = (gradients(features, candidates, self.dimension, degree) ** 2).sum(axis=0)
        local = np.abs(features @ candidates) / np.sqrt(np.maximum(steepness, 1e-60))
        costs = (np.minimum(local / self.noise, BAND) ** 2).sum(axis=0)
        best = costs.argmin()
        distances = np.full(len(self.points), np.inf)
        distances[rows] = local[:, best]
        return Surface(degree, candidates[:, best], distances <= BAND * self.noise, distances)

    def narrowed(self, members: Mask, free: Mask, fit: Callable[[Mask], Surface]) -> Surface:
        """Fit a mixed set, keep fewer of the points nearest to the fit, and so on, until all that
        are kept lie on it."""
        surface = fit(members)
        count = int(members.sum())
        while True:
            distances = np.where(free, surface.distances, np.inf)
            count = int(_KEPT_PER_STEP * count)
            limit = np.partition(distances, count)[count]
            if limit <= BAND * self.noise or count < max(self.size(surface.degree), 12):
                return replace(surface, members=distances <= BAND * self.noise)
            surface = fit(distances <= limit)

    def sphere(self, members: Mask) -> Surface:
        """Return the least-squares sphere. Its few coefficients cannot bend to fit a mixture."""
        linear = self.features[:, : self.dimension + 1]
        squares = (self.points**2).sum(axis=1)
        fitted = np.linalg.lstsq(linear[members], squares[members])[0]
        coefficients = np.zeros(self.size(2))
        coefficients[: len(fitted)] = -fitted
        raised, _ = products(self.dimension, 2)
        columns_of_squares = raised.diagonal(1)
        coefficients[columns_of_squares] = 1
        return self._surface(2, coefficients, members)

    def closest(self, members: Mask, degree: int) -> Surface:
        """Return the surface of this degree that lies closest to the members."""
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
        """Return surfaces of each degree up to this, grown over free points from one `around`."""
        rows = np.flatnonzero(free)
        seed = rng.choice(np.flatnonzero(around))
        gaps = self.squared_gaps(self.points[seed])[rows]
        patch_size = self.size(degree) * rng.choice([3, 6, 15])
        nearest = rows[gaps.argsort()[:patch_size]]
        many_dimensions = self.dimension >= _MANY_DIMENSIONS
        if many_dimensions:
            remoteness = _depths(self.points[rows]) if rng.random() < 0.5 else gaps
            outwards = rows[remoteness.argsort()]

        proposals: list[Surface] = []
        best_of_lower_degree: list[Surface] = []
        for trial_degree in range(1, degree + 1):
            size = self.size(trial_degree)
            if len(nearest) <= size:
                break
            starts = []
            if not many_dimensions or size <= _MOST_FOR_A_PATCH:
                starts.append(self.patch(nearest, trial_degree, rng))
                # A curved surface is best entered from a piece that noise makes look flat.
                starts += best_of_lower_degree
            if many_dimensions:
                ball_size = int(size * rng.choice([2, 2.5, 4, 15]))
                ball = np.zeros_like(free)
                ball[outwards[:ball_size]] = True
                starts.append(self.narrowed(ball, free, partial(self.closest, degree=trial_degree)))
                if trial_degree == 2:
                    starts.append(self.narrowed(ball, free, self.sphere))
            starts = [start for start in starts if start.support > size]
            grown = [self.grow(start, trial_degree, free) for start in starts]
            best_of_lower_degree = sorted(grown, key=lambda surface: surface.support)[-1:]
            proposals += grown
        return proposals


def _depths(points: Floats) -> Floats:
    """Squared Mahalanobis distances from the mean. Of nested shells, the innermost has the
    least."""
    whitened = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[0]
    return np.asarray((whitened**2).sum(axis=1))
