"""Find the shapes that have two equations or more, such as a curve in space.

Such shapes seldom meet, so a ball around one of their points holds little else. The ball's own
equations then say which further points belong, and those refine the equations.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from composcope.common.arrays import Floats, Mask
from composcope.signatures.chance import BAND, REACH, beyond_chance, radius
from composcope.signatures.varieties import Variety

MOST_RANK = 30
"""The most dimensions that one such shape may span."""

_SEEDS = 24
_RIVALS = 3
_MOST_FITTED = 3000
_MOST_COMPARED = 500
_MOST_STEPS = 80
_LEAST_ONWARD = 3
_MOST_SINE = 0.7


@dataclass(frozen=True)
class ThinSearch:
    points: Floats
    degree: int
    noise: float
    min_points: int
    rng: np.random.Generator

    def run(self) -> list[tuple[Variety, Mask]]:
        """Each shape, with its points."""
        found: list[tuple[Variety, Mask]] = []
        free = np.ones(len(self.points), dtype=bool)
        while free.sum() >= self.min_points and (rivals := [*self._rivals(free)]):
            # A ball that caught two shapes gives their union, which is larger in dimension or span.
            best = min(rivals, key=lambda variety: (variety.dimension, variety.flat.rank))
            members = free & (best.offsets(self.points, self.noise, REACH) <= 1)
            free = free & ~members
            apart = []
            for other, theirs in found:
                # Pieces of one shape have equations in common: together they need no new form.
                joined = self._fit(members | theirs)
                if other.dimension == best.dimension and _form(joined) in map(_form, (other, best)):
                    best, members = joined, members | theirs
                else:
                    apart.append((other, theirs))
            found = [*apart, (best, members)]
        return found

    def _rivals(self, free: Mask) -> Iterator[Variety]:
        rows, count = np.flatnonzero(free), 0
        for seed in self.rng.permutation(rows)[:_SEEDS]:
            nearest = rows[((self.points[rows] - self.points[seed]) ** 2).sum(axis=1).argsort()]
            size = max(self.min_points, 12)
            while size < 2 * min(len(rows), _MOST_FITTED):
                ball = np.zeros_like(free)
                ball[nearest[:size]] = True
                start, size = self._fit(ball), 2 * size
                if start.flat.rank > MOST_RANK:
                    break
                if 2 * start.flat.rank < ball.sum() and (grown := self._grown(start, free)):
                    yield grown
                    count += 1
                    break
            if count == _RIVALS:
                return

    def _fit(self, members: Mask) -> Variety:
        own = self.points[members]
        return Variety.fit(own[:: len(own) // _MOST_FITTED + 1], self.degree, self.noise)

    def _grown(self, variety: Variety, free: Mask) -> Variety | None:
        """Take in the points that fit, and fit again, until nothing is gained."""
        most, stalled, whole = 0, False, None
        for _ in range(_MOST_STEPS):
            if variety.codimension < 2 or not 1 <= variety.flat.rank <= MOST_RANK:
                break
            offsets = variety.offsets(self.points, self.noise, BAND)
            members = free & (offsets <= 1)
            if (count := int(members.sum())) < 6:
                break
            if count > most:
                most, stalled = count, False
            else:
                onward = self._onward(variety, members, free)
                ends_here = onward.sum() < _LEAST_ONWARD
                # A mere piece of a shape has the rest of that shape just beside it.
                if self._stands_out(variety, offsets[free], 3 if ends_here else 12):
                    whole = variety
                if ends_here or stalled:
                    break
                members, stalled = members | onward, True
            variety = self._fit(members)
        return whole

    def _onward(self, variety: Variety, members: Mask, free: Mask) -> Mask:
        """The points that lie just ahead of a curve's or a surface's edge, along its tangents.

        Equations that were fitted to a piece of a shape often fail just beyond that piece.
        """
        onward = np.zeros_like(free)
        if variety.dimension > 2:
            return onward
        own = self.points[members][:: members.sum() // _MOST_COMPARED + 1]
        among = cdist(own, own)
        spacing = np.median(np.sort(among, axis=1)[:, min(10, len(own) - 1)])
        band = self.noise * radius(BAND, variety.codimension)
        reach, rows = max(4 * band, 2 * spacing), np.flatnonzero(free & ~members)
        if not len(rows):
            return onward
        gaps = cdist(self.points[rows], own)
        for index in np.flatnonzero(gaps.min(axis=1) <= reach)[:_MOST_COMPARED]:
            near = own[among[gaps[index].argmin()] <= reach]
            centre = near.mean(axis=0)
            tangents = np.linalg.svd(near - centre, full_matrices=False)[2][: variety.dimension]
            step = self.points[rows[index]] - centre
            astray = np.linalg.norm(step - tangents.T @ (tangents @ step))
            onward[rows[index]] = astray <= _MOST_SINE * gaps[index].min()
        return onward

    def _stands_out(self, variety: Variety, offsets: Floats, contrast: int) -> bool:
        on, beside = (offsets <= 1).sum(), ((offsets > 1) & (offsets <= 4)).sum()
        size = len(variety.polynomials)
        enough = on >= max(self.min_points, 2 * size, contrast * beside)
        return enough and beyond_chance(offsets, size)


def _form(variety: Variety) -> tuple[int, ...]:
    return variety.dimension, variety.flat.rank, *variety.polynomials.shape
