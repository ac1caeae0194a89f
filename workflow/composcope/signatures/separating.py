"""Split mixed points into hypersurfaces: take one at a time, then refit, prune, split and merge."""

from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.special import bdtrc

from composcope.core.arrays import Floats, Integers, Mask
from composcope.signatures.growing import Cloud, Surface
from composcope.signatures.moments import gradient_gram
from composcope.signatures.varieties import BAND, REACH, beyond_chance

# How hard the search tries. benchmarks/discovery.py shows what a change costs.
_SEEDS_A_ROUND = 3
_PATIENCE = 12
_ROUNDS = 3
# Very small, since a search tries very many surfaces.
_MOST_P_VALUE = 1e-8


class Separation:
    """One search for all the hypersurfaces of a cloud."""

    def __init__(self, cloud: Cloud, min_points: int, rng: np.random.Generator) -> None:
        self.cloud = cloud
        self.min_points = min_points
        self.rng = rng
        self._everything = np.ones(len(cloud.points), dtype=bool)

    def run(self) -> list[Surface]:
        """Return the surfaces, after rounds of search that end once their number stays the same."""
        surfaces: list[Surface] = []
        for _ in range(_ROUNDS):
            count_before = len(surfaces)
            free = self._owners(surfaces) < 0
            surfaces = self._settle(surfaces + self._extract(free, self.cloud.degree))
            surfaces = self._settle(self._simplify(surfaces))
            surfaces = self._settle(self._merge(self._regrow(surfaces)))
            if len(surfaces) == count_before or self.cloud.is_exact:
                break
        return surfaces

    def glimpses_any(self) -> bool:
        """Say whether a quick look finds a surface, in points that most likely hold none."""
        everything = self._everything
        degree = self.cloud.degree
        return any(self._best_proposal(everything, everything, degree) for _ in range(2))

    def _simplify(self, surfaces: list[Surface]) -> list[Surface]:
        return [piece for surface in surfaces for piece in self._simplest(surface)]

    def _regrow(self, surfaces: list[Surface]) -> list[Surface]:
        """Start afresh on each surface, largest first, free to take points from the smaller ones.

        A fragment is thus replaced by the whole curve, and its fellow fragments are left empty.
        """
        kept: list[Surface] = []
        free = self._everything
        for surface in sorted(surfaces, key=lambda surface: -surface.support):
            members = surface.members & free
            if members.sum() < self._needed(surface.degree):
                continue
            best = self._best_proposal(members, free, self.cloud.degree)
            pieces = []
            if best is not None and (best.members & free).sum() > 1.1 * members.sum():
                pieces = self._simplest(best)
            for part in [*pieces, surface]:
                if (part.members & free).sum() >= self._needed(part.degree):
                    kept.append(part)
                    free = free & (part.distances > BAND * self.cloud.noise)
        return kept

    def _best_proposal(self, around: Mask, free: Mask, degree: int) -> Surface | None:
        seed_count = 1 if self.cloud.is_exact else _SEEDS_A_ROUND
        proposals = []
        for _ in range(seed_count):
            for surface in self.cloud.proposals(around, free, degree, self.rng):
                if self._stands_out(surface, free):
                    proposals.append(surface)
        return max(proposals, key=lambda surface: self.cloud.gain(surface, free), default=None)

    def _owners(self, surfaces: list[Surface]) -> Integers:
        """The index of each point's nearest surface, or −1 where none is within reach."""
        reach = np.full(len(self._everything), REACH * self.cloud.noise)
        return np.asarray(np.argmin([reach, *(other.distances for other in surfaces)], axis=0) - 1)

    def _needed(self, degree: int) -> int:
        """The points that define a surface confirm nothing."""
        return max(self.min_points, 2 * self.cloud.size(degree))

    def _extract(self, free: Mask, degree: int, most: int | None = None) -> list[Surface]:
        """Take surfaces out of the free points one at a time, until several tries find none."""
        surfaces: list[Surface] = []
        patience = _PATIENCE if most is None else 2
        failures = 0
        while failures < patience and free.sum() >= self._needed(1) and len(surfaces) != most:
            best = self._best_proposal(free, free, degree)
            if best is None:
                failures += 1
                continue
            surfaces.append(best)
            free = free & (best.distances > REACH * self.cloud.noise)
            failures = 0
        return surfaces

    def _stands_out(self, surface: Surface, free: Mask) -> bool:
        """Whether the free points are far denser on the surface than just beside it."""
        deviations = surface.distances[free] / self.cloud.noise
        on = (deviations <= BAND).sum()
        beside = ((deviations > BAND) & (deviations <= 2 * BAND)).sum()
        enough = (surface.members & free).sum() >= self._needed(surface.degree)
        # With no surface there, a quarter of the points within four bands would lie in the first.
        confirming = on - self.cloud.size(surface.degree)
        trials = confirming + (deviations <= 4 * BAND).sum() - on
        p_value = bdtrc(confirming - 1, trials, 0.25)
        dense = enough and on > 3 * beside and p_value < _MOST_P_VALUE
        return bool(dense) and beyond_chance(deviations / BAND, self.cloud.size(surface.degree) - 1)

    def _settle(self, surfaces: list[Surface]) -> list[Surface]:
        """Give each point to its nearest surface and refit; drop those that became needless."""
        surfaces = self._prune(surfaces)
        for _ in range(3):
            owners = self._owners(surfaces)
            surfaces = [
                self.cloud.refit(surface, owners == index, surface.degree)[0]
                for index, surface in enumerate(surfaces)
                if (owners == index).sum() >= self._needed(surface.degree)
            ]
        return self._prune(surfaces)

    def _prune(self, surfaces: list[Surface]) -> list[Surface]:
        """Drop, weakest first, the surfaces that have too few points to themselves."""
        surfaces = list(surfaces)
        while surfaces:
            near = np.array([surface.distances <= BAND * self.cloud.noise for surface in surfaces])
            alone = near & (near.sum(axis=0) == 1)
            spare = alone.sum(axis=1) - [self._needed(surface.degree) for surface in surfaces]
            if spare.min() >= 0:
                break
            del surfaces[int(spare.argmin())]
        return surfaces

    def _explains(self, distances: Floats, before: Floats) -> bool:
        """Whether new distances of the same points are as small as noise or the old ones allow."""
        noise = self.cloud.noise
        kept = distances <= REACH * noise
        allowed = max(float((before**2).mean()), noise**2) * (1 + 4 * np.sqrt(2 / len(before)))
        return bool(kept.mean() >= 0.95 and (distances[kept] ** 2).mean() <= allowed)

    def _simplest(self, surface: Surface) -> list[Surface]:
        """The surface, or those of lower degree that it is made of, as a conic may be two lines."""
        if surface.degree > 1:
            pieces = self._extract(surface.members, surface.degree - 1, most=surface.degree)
            for count in range(1, len(pieces) + 1):
                distances = np.min([piece.distances for piece in pieces[:count]], axis=0)
                if self._explains(distances[surface.members], surface.distances[surface.members]):
                    return [part for piece in pieces[:count] for part in self._simplest(piece)]
        return [surface]

    def _merge(self, surfaces: list[Surface]) -> list[Surface]:
        """Join pieces of one surface, such as a hyperbola's two branches."""
        merged: list[Surface] = []
        for surface in sorted(surfaces, key=lambda surface: -surface.support):
            for index, other in enumerate(merged):
                joined = self._joined(other, surface)
                if joined is not None:
                    merged[index] = joined
                    break
            else:
                merged.append(surface)
        return merged

    def _joined(self, first: Surface, second: Surface) -> Surface | None:
        """Return one surface that explains the points of both, or None if there is none."""
        degree = max(first.degree, second.degree)
        cores = [self.cloud.core(first), self.cloud.core(second)]
        both = cores[0] | cores[1]
        members = both
        # The two pieces' normals need not agree in sign, so the guide is a plain algebraic fit.
        features = self.cloud.features[both, : self.cloud.size(degree)]
        direction = np.linalg.eigh(features.T @ features)[1][:, 0]
        joined = replace(first, degree=degree, coefficients=direction)
        for _ in range(4):
            joined = self.cloud.refit(joined, members, degree)[0]
            typical = float(np.median(joined.distances[both]))
            if typical > 10 * self.cloud.noise:
                return None
            members = both & (joined.distances <= max(4 * typical, BAND * self.cloud.noise))
        for piece, core in zip((first, second), cores, strict=True):
            if not self._explains(joined.distances[core], piece.distances[core]):
                return None
        return replace(joined, members=joined.distances <= BAND * self.cloud.noise)


# Families of hypersurfaces. A pencil is all blends of two polynomials, such as concentric
# circles.

PENCIL_RANK = 3
"""Three signatures of a pencil span all of its projectors, so it takes a fourth to confirm one."""

# A fit may miss by this multiple of the noise, which is itself an estimate.
_WITHIN = 1.2
_REFITS = 3


def pencils(cloud: Cloud, surfaces: list[Surface]) -> list[list[int]]:
    """Return the sets of four or more surfaces whose polynomials are all blends of the same two."""
    families: list[list[int]] = []
    for degree in sorted({surface.degree for surface in surfaces}):
        of_degree = {
            index: surface for index, surface in enumerate(surfaces) if surface.degree == degree
        }
        pencil = _Pencils(cloud, of_degree, degree)
        tried: list[list[int]] = []
        for pair in combinations(of_degree, 2):
            if not any(set(pair) <= set(members) for members in tried):
                tried.append(pencil.grown_from(pair))
        for members in sorted(tried, key=len, reverse=True):
            # Two pencils share one surface at most.
            is_known = any(len(set(members) & set(other)) > 1 for other in families)
            if len(members) > PENCIL_RANK and not is_known:
                families.append(members)
    return families


class _Pencils:
    """Judges by the points, not the coefficients, which noise leaves loose on a short arc."""

    def __init__(self, cloud: Cloud, surfaces: dict[int, Surface], degree: int) -> None:
        self._surfaces = surfaces
        self._noise = cloud.noise
        size = cloud.size(degree)
        values = []
        slopes = []
        for surface in surfaces.values():
            features = cloud.features[cloud.core(surface), :size]
            values.append(np.linalg.qr(features, mode="r"))
            slopes.append(gradient_gram(features, cloud.dimension, degree))
        self._values = np.array(values)
        self._slopes = np.array(slopes)

    def grown_from(self, pair: tuple[int, int]) -> list[int]:
        """Add the surfaces that fit best, for as long as one pencil holds all within the noise."""
        names = list(self._surfaces)
        polynomials = [self._surfaces[member].coefficients for member in pair]
        plane = np.linalg.qr(np.transpose(polynomials))[0]
        members = [names.index(member) for member in pair]
        misfits = self._blends(plane)[1]
        for _ in range(len(names) - 2):
            misfits[members] = np.inf
            trial = [*members, int(misfits.argmin())]
            # Two noisy surfaces fix a pencil only loosely, so it is fitted anew to all.
            if misfits.min() > _WITHIN * self._noise:
                for _ in range(_REFITS):
                    plane = self._refitted(plane, trial)
            misfits = self._blends(plane)[1]
            if misfits[trial].max() > _WITHIN * self._noise:
                break
            members = trial
        return sorted(names[member] for member in members)

    def _blends(self, plane: Floats) -> tuple[Floats, Floats]:
        """Each surface's best blend of the plane's two columns, and its points' distance to
        that."""
        slopes = plane.T @ self._slopes @ plane + 1e-12 * np.eye(2)
        whitening = np.linalg.inv(np.linalg.cholesky(slopes)).mT
        _, singular, right = np.linalg.svd(self._values @ plane @ whitening, full_matrices=False)
        return (whitening @ right[:, -1, :, None])[..., 0], singular[:, -1]

    def _refitted(self, plane: Floats, members: list[int]) -> Floats:
        """One Gauss-Newton step that tilts the plane, with each surface's blend free to follow."""
        blends = self._blends(plane)[0][members]
        values = self._values[members]
        others = np.linalg.qr(plane, mode="complete")[0][:, 2:]
        residuals = values @ plane @ blends[..., None]
        jacobian = (values @ others)[..., None] * blends[:, None, None]
        jacobian = jacobian.reshape(*values.shape[:2], -1)
        # What a surface can undo by turning its blend within the plane does not count.
        turned_blends = blends[:, ::-1] * [1, -1]
        turning = values @ plane @ turned_blends[..., None]
        jacobian -= turning @ np.linalg.pinv(turning) @ jacobian
        tilt = np.linalg.lstsq(np.vstack(list(jacobian)), -residuals.ravel())[0]
        return np.asarray(np.linalg.qr(plane + others @ tilt.reshape(-1, 2))[0])
