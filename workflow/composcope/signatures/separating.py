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
_MOST_LUCK = 1e-8


class Separation:
    def __init__(self, cloud: Cloud, min_points: int, rng: np.random.Generator) -> None:
        self.cloud, self.min_points, self.rng = cloud, min_points, rng
        self._everything = np.ones(len(cloud.points), dtype=bool)

    def run(self) -> list[Surface]:
        surfaces: list[Surface] = []
        for _ in range(_ROUNDS):
            before = [surface.support for surface in surfaces]
            surfaces = self._settle(
                surfaces + self._extract(self._owners(surfaces) < 0, self.cloud.degree)
            )
            surfaces = self._settle(self._simplify(surfaces))
            surfaces = self._settle(self._merge(self._regrow(surfaces)))
            if len(surfaces) == len(before) or self.cloud.is_exact:
                break
        return surfaces

    def glimpses_any(self) -> bool:
        """A quick look, for points that most likely hold no surface."""
        everything, degree = self._everything, self.cloud.degree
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
            own = surface.members & free
            if own.sum() < self._needed(surface.degree):
                continue
            best = self._best_proposal(own, free, self.cloud.degree)
            better = best is not None and (best.members & free).sum() > 1.1 * own.sum()
            pieces = self._simplest(best) if best is not None and better else []
            for part in [*pieces, surface]:
                if (part.members & free).sum() >= self._needed(part.degree):
                    kept.append(part)
                    free = free & (part.distances > BAND * self.cloud.noise)
        return kept

    def _best_proposal(self, around: Mask, free: Mask, degree: int) -> Surface | None:
        proposals = [
            surface
            for _ in range(1 if self.cloud.is_exact else _SEEDS_A_ROUND)
            for surface in self.cloud.proposals(around, free, degree, self.rng)
            if self._stands_out(surface, free)
        ]
        return max(proposals, key=lambda surface: self.cloud.gain(surface, free), default=None)

    def _owners(self, surfaces: list[Surface]) -> Integers:
        """The index of each point's nearest surface, or −1 where none is within reach."""
        reach = np.full(len(self._everything), REACH * self.cloud.noise)
        return np.asarray(np.argmin([reach, *(other.distances for other in surfaces)], axis=0) - 1)

    def _needed(self, degree: int) -> int:
        """The points that define a surface confirm nothing."""
        return max(self.min_points, 2 * self.cloud.size(degree))

    def _extract(self, free: Mask, degree: int, most: int | None = None) -> list[Surface]:
        found: list[Surface] = []
        failures, patience = 0, _PATIENCE if most is None else 2
        while failures < patience and free.sum() >= self._needed(1) and len(found) != most:
            if (best := self._best_proposal(free, free, degree)) is None:
                failures += 1
                continue
            found.append(best)
            free, failures = free & (best.distances > REACH * self.cloud.noise), 0
        return found

    def _stands_out(self, surface: Surface, free: Mask) -> bool:
        """Whether the free points are far denser on the surface than just beside it."""
        off = surface.distances[free] / self.cloud.noise
        on, beside = (off <= BAND).sum(), ((off > BAND) & (off <= 2 * BAND)).sum()
        enough = (surface.members & free).sum() >= self._needed(surface.degree)
        # With no surface there, a quarter of the points within four bands would lie in the first.
        confirming = on - self.cloud.size(surface.degree)
        luck = bdtrc(confirming - 1, confirming + (off <= 4 * BAND).sum() - on, 0.25)
        dense = enough and on > 3 * beside and luck < _MOST_LUCK
        return bool(dense) and beyond_chance(off / BAND, self.cloud.size(surface.degree) - 1)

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
                if (joined := self._joined(other, surface)) is not None:
                    merged[index] = joined
                    break
            else:
                merged.append(surface)
        return merged

    def _joined(self, first: Surface, second: Surface) -> Surface | None:
        degree, cores = (
            max(first.degree, second.degree),
            [self.cloud.core(first), self.cloud.core(second)],
        )
        both = members = cores[0] | cores[1]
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
        pieces = zip((first, second), cores, strict=True)
        if all(
            self._explains(joined.distances[core], piece.distances[core]) for piece, core in pieces
        ):
            return replace(joined, members=joined.distances <= BAND * self.cloud.noise)
        return None


# Families of hypersurfaces. A pencil is all blends of two polynomials, such as concentric
# circles.

PENCIL_RANK = 3
"""Three signatures of a pencil span all of its projectors, so it takes a fourth to confirm one."""

# A fit may miss by this multiple of the noise, which is itself an estimate.
_WITHIN = 1.2
_REFITS = 3


def pencils(cloud: Cloud, surfaces: list[Surface]) -> list[list[int]]:
    """Sets of four or more surfaces whose polynomials are all blends of the same two."""
    found: list[list[int]] = []
    for degree in sorted({surface.degree for surface in surfaces}):
        own = {index: surface for index, surface in enumerate(surfaces) if surface.degree == degree}
        pencil = _Pencils(cloud, own, degree)
        tried: list[list[int]] = []
        for pair in combinations(own, 2):
            if not any(set(pair) <= set(members) for members in tried):
                tried.append(pencil.grown_from(pair))
        for members in sorted(tried, key=len, reverse=True):
            if len(members) > PENCIL_RANK and not any(
                len({*members} & {*other}) > 1 for other in found
            ):
                found.append(members)
    return found


class _Pencils:
    """Judges by the points, not the coefficients, which noise leaves loose on a short arc."""

    def __init__(self, cloud: Cloud, surfaces: dict[int, Surface], degree: int) -> None:
        self._surfaces, self._noise = surfaces, cloud.noise
        size = cloud.size(degree)
        values, slopes = [], []
        for surface in surfaces.values():
            features = cloud.features[cloud.core(surface), :size]
            values.append(np.linalg.qr(features, mode="r"))
            slopes.append(gradient_gram(features, cloud.dimension, degree))
        self._values, self._slopes = np.array(values), np.array(slopes)

    def grown_from(self, pair: tuple[int, int]) -> list[int]:
        """Add the surfaces that fit best, for as long as one pencil holds all within the noise."""
        names = list(self._surfaces)
        plane = np.linalg.qr(
            np.transpose([self._surfaces[member].coefficients for member in pair])
        )[0]
        members = [names.index(member) for member in pair]
        misfits = self._blends(plane)[1]
        for _ in range(len(names) - 2):
            misfits[members] = np.inf
            trial = [*members, int(misfits.argmin())]
            # Two noisy surfaces fix a pencil only loosely, so it is fitted anew to all.
            for _ in range(_REFITS if misfits.min() > _WITHIN * self._noise else 0):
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
        blends, values = self._blends(plane)[0][members], self._values[members]
        others = np.linalg.qr(plane, mode="complete")[0][:, 2:]
        residuals = values @ plane @ blends[..., None]
        effects = ((values @ others)[..., None] * blends[:, None, None]).reshape(
            *values.shape[:2], -1
        )
        follows = values @ plane @ (blends[:, ::-1] * [1, -1])[..., None]
        effects -= follows @ np.linalg.pinv(follows) @ effects
        tilt = np.linalg.lstsq(np.vstack([*effects]), -residuals.ravel())[0]
        return np.asarray(np.linalg.qr(plane + others @ tilt.reshape(-1, 2))[0])
