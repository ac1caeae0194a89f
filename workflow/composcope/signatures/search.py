"""The whole search: reduce the space, find thin shapes, then hypersurfaces, then look inside
flats."""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from composcope.common.arrays import Floats, Integers, Mask
from composcope.signatures.chance import REACH
from composcope.signatures.features import monomial_count
from composcope.signatures.growing import Cloud
from composcope.signatures.pencils import pencils
from composcope.signatures.pieces import neighbour_distances
from composcope.signatures.separating import Separation
from composcope.signatures.thin import ThinSearch
from composcope.signatures.varieties import MOST_FEATURES, Flat, Variety

# A flat stays an entry, beside the shapes within it, if they leave this share of its points.
UNEXPLAINED = 0.2


@dataclass(frozen=True)
class Entry:
    """Entries with one `family` object form a family. If a shape's equations also hold far from
    it, the entry is only the `piece` near these points."""

    variety: Variety
    noise: float
    family: object = None
    piece: Floats | None = None

    def offsets(self, points: Floats) -> Floats:
        """Distances, of which those under 1 are within the entry's reach."""
        if self.piece is None:
            return self.variety.offsets(points, self.noise, REACH)
        reach = neighbour_distances(self.piece, 5).max()
        return np.asarray(KDTree(self.piece).query(points)[0] / reach)


@dataclass(frozen=True)
class Search:
    """`unsearched` gets the number and the span of any points that had too many dimensions."""

    degree: int
    min_points: int
    rng: np.random.Generator
    unsearched: list[tuple[int, int]] = field(default_factory=list)

    def run(self, points: Floats, noise: float) -> list[Entry]:
        flat = Flat.around(points, noise)
        if flat.rank == 0:
            return []
        if flat.rank < points.shape[1]:
            return self._flat_or_its_content(flat, points, noise, thorough=True)
        return self._within(flat, points, noise, thorough=True)

    def _flat_or_its_content(
        self, flat: Flat, points: Floats, noise: float, thorough: bool
    ) -> list[Entry]:
        inner = self._within(flat, points, noise, thorough) if flat.rank > 1 else []
        left = len(points) - claimed(inner, points).sum()
        if inner and left < max(self.min_points, UNEXPLAINED * len(points)):
            return inner
        # Any r + 1 points lie in a flat of r dimensions.
        return [*inner, Entry(Variety.whole(flat), noise)] if left >= 2 * flat.rank + 2 else inner

    def _within(self, flat: Flat, points: Floats, noise: float, thorough: bool) -> list[Entry]:
        own, noise = flat.coordinates(points), noise / flat.scale
        entries: list[Entry] = []
        if flat.rank > 2:
            for variety, members in ThinSearch(
                own, self.degree, noise, self.min_points, self.rng
            ).run():
                entries += self._opened(Entry(variety, noise), own[members], noise)
        rest = own[~claimed(entries, own)]
        if not entries:
            entries = self._hypersurfaces(rest, noise, thorough)
        elif len(rest) >= self.min_points:
            entries += self.run(rest, noise)
        return [
            Entry(entry.variety.inside(flat), noise * flat.scale, entry.family) for entry in entries
        ]

    def _hypersurfaces(self, points: Floats, noise: float, thorough: bool) -> list[Entry]:
        rank = points.shape[1]
        degree = sum(
            monomial_count(rank, lower + 1) <= MOST_FEATURES for lower in range(self.degree)
        )
        entries: list[Entry] = []
        if degree:
            cloud = Cloud(points, degree, noise)
            separation = Separation(cloud, self.min_points, self.rng)
            surfaces = separation.run() if thorough or separation.glimpses_any() else []
            family_of = {index: pencil for pencil in pencils(cloud, surfaces) for index in pencil}
            space = Flat(np.zeros(rank), np.eye(rank), 1.0)
            for index, surface in enumerate(surfaces):
                variety = Variety(space, surface.degree, surface.coefficients[:, None], rank - 1)
                entry = Entry(variety, noise, family_of.get(index))
                entries += self._opened(entry, points[surface.members], noise)
        if degree < self.degree and not entries:
            self.unsearched.append((len(points), rank))
        return entries

    def _opened(self, entry: Entry, members: Floats, noise: float) -> list[Entry]:
        """A plane may only hold other shapes, such as circles. Those are then the entries."""
        variety = entry.variety
        if variety.degree > 1 or variety.dimension == 1:
            return [entry]
        flat = Flat.around(members, noise)
        if not 0 < flat.rank < members.shape[1]:
            return [entry]
        found = self._flat_or_its_content(flat, members, noise, thorough=False)
        return [entry if each.variety.dimension == variety.dimension else each for each in found]


def owners(entries: list[Entry], points: Floats) -> Integers:
    """The nearest shape within reach, or −1. A curve goes before a surface that holds it."""
    costs = [np.full(len(points), np.inf)]
    for entry in entries:
        offsets = entry.offsets(points)
        thickness = entry.variety.dimension if entry.piece is None else points.shape[1]
        costs.append(np.where(offsets < 1, thickness + offsets, np.inf))
    return np.asarray(np.argmin(costs, axis=0) - 1)


def claimed(entries: list[Entry], points: Floats) -> Mask:
    return owners(entries, points) >= 0
