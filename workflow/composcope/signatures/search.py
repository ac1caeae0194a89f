"""The whole search: reduce the space, find thin shapes, then hypersurfaces, then look inside
flats.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from composcope.core.arrays import Floats, Integers, Mask
from composcope.signatures.growing import Cloud
from composcope.signatures.moments import Frame, monomial_count
from composcope.signatures.separating import Separation, pencils
from composcope.signatures.thin import ThinSearch, local_dimension, neighbour_distances, thin_pieces
from composcope.signatures.varieties import BAND, MOST_FEATURES, REACH, Flat, Variety, radius

# A flat stays an entry, beside the shapes within it, if they leave this share of its points.
UNEXPLAINED = 0.2


@dataclass(frozen=True)
class DictionaryEntry:
    """Entries with one `family` object form a family. If a shape's equations also hold far from
    it, the entry is only the `piece` near these points."""

    variety: Variety
    noise: float
    family: object = None
    piece: Floats | None = None

    def offsets(self, points: Floats) -> Floats:
        """Return the points' distances, of which those under 1 are within the entry's reach."""
        if self.piece is None:
            return self.variety.offsets(points, self.noise, REACH)
        reach = neighbour_distances(self.piece, 5).max()
        return np.asarray(KDTree(self.piece).query(points)[0] / reach)


@dataclass(frozen=True)
class Search:
    """One search for shapes, at a known level of noise.

    `unsearched` gets the number and the span of any points that had too many dimensions.
    """

    degree: int
    min_points: int
    rng: np.random.Generator
    unsearched: list[tuple[int, int]] = field(default_factory=list)

    def run(self, points: Floats, noise: float) -> list[DictionaryEntry]:
        """Return the shapes on which the points lie."""
        flat = Flat.around(points, noise)
        if flat.rank == 0:
            return []
        if flat.rank < points.shape[1]:
            return self._flat_or_its_content(flat, points, noise, thorough=True)
        return self._within(flat, points, noise, thorough=True)

    def _flat_or_its_content(
        self, flat: Flat, points: Floats, noise: float, thorough: bool
    ) -> list[DictionaryEntry]:
        inner = self._within(flat, points, noise, thorough) if flat.rank > 1 else []
        left = len(points) - claimed(inner, points).sum()
        if inner and left < max(self.min_points, UNEXPLAINED * len(points)):
            return inner
        # Any r + 1 points lie in a flat of r dimensions.
        if left < 2 * flat.rank + 2:
            return inner
        return [*inner, DictionaryEntry(Variety.whole(flat), noise)]

    def _within(
        self, flat: Flat, points: Floats, noise: float, thorough: bool
    ) -> list[DictionaryEntry]:
        """Return the shapes within a flat, which are searched for in its coordinates."""
        coordinates = flat.coordinates(points)
        noise = noise / flat.scale
        entries: list[DictionaryEntry] = []
        if flat.rank > 2:
            thin_search = ThinSearch(coordinates, self.degree, noise, self.min_points, self.rng)
            for variety, members in thin_search.run():
                entries += self._opened(
                    DictionaryEntry(variety, noise), coordinates[members], noise
                )
        rest = coordinates[~claimed(entries, coordinates)]
        if not entries:
            entries = self._hypersurfaces(rest, noise, thorough)
        elif len(rest) >= self.min_points:
            entries += self.run(rest, noise)
        return [
            DictionaryEntry(entry.variety.inside(flat), noise * flat.scale, entry.family)
            for entry in entries
        ]

    def _hypersurfaces(self, points: Floats, noise: float, thorough: bool) -> list[DictionaryEntry]:
        rank = points.shape[1]
        # The highest degree that has few enough coefficients, or 0 if none has.
        sizes = [monomial_count(rank, degree) for degree in range(1, self.degree + 1)]
        degree = sum(size <= MOST_FEATURES for size in sizes)
        entries: list[DictionaryEntry] = []
        if degree:
            cloud = Cloud(points, degree, noise)
            separation = Separation(cloud, self.min_points, self.rng)
            surfaces = separation.run() if thorough or separation.glimpses_any() else []
            family_of = {}
            for pencil in pencils(cloud, surfaces):
                for index in pencil:
                    family_of[index] = pencil
            space = Flat(np.zeros(rank), np.eye(rank), 1.0)
            for index, surface in enumerate(surfaces):
                variety = Variety(space, surface.degree, surface.coefficients[:, None], rank - 1)
                entry = DictionaryEntry(variety, noise, family_of.get(index))
                entries += self._opened(entry, points[surface.members], noise)
        if degree < self.degree and not entries:
            self.unsearched.append((len(points), rank))
        return entries

    def _opened(
        self, entry: DictionaryEntry, members: Floats, noise: float
    ) -> list[DictionaryEntry]:
        """A plane may only hold other shapes, such as circles. Those are then the entries."""
        variety = entry.variety
        if variety.degree > 1 or variety.dimension == 1:
            return [entry]
        flat = Flat.around(members, noise)
        if not 0 < flat.rank < members.shape[1]:
            return [entry]
        contents = self._flat_or_its_content(flat, members, noise, thorough=False)
        return [
            entry if inner.variety.dimension == variety.dimension else inner for inner in contents
        ]


def owners(entries: list[DictionaryEntry], points: Floats) -> Integers:
    """Return each point's nearest entry within reach, or −1.

    A curve goes before a surface that holds it.
    """
    costs = [np.full(len(points), np.inf)]
    for entry in entries:
        offsets = entry.offsets(points)
        thickness = entry.variety.dimension if entry.piece is None else points.shape[1]
        costs.append(np.where(offsets < 1, thickness + offsets, np.inf))
    return np.asarray(np.argmin(costs, axis=0) - 1)


def claimed(entries: list[DictionaryEntry], points: Floats) -> Mask:
    """Say whether each point is within some entry's reach."""
    return owners(entries, points) >= 0


# Keep only the entries that their points fill, and find the noise at which most is explained.

# Levels of noise are tried a step apart, and two estimates this close count as one.
_STEP = 3
_ALIKE = 1.2
_MOST_SPREADING = 1.1 * np.sqrt(2)
# As shares of the points' spread. Noise below the last is measured on what that level finds.
_HIGHEST = _STEP**-3
_LOWEST = _STEP**-8


def filled(entries: list[DictionaryEntry], points: Floats) -> list[DictionaryEntry]:
    """Return the entries that their points fill."""
    owner = owners(entries, points)
    return [entry for index, entry in enumerate(entries) if _fills(entry, points[owner == index])]


def _fills(entry: DictionaryEntry, members: Floats) -> bool:
    """Points along curves fill no hypersurface, however well one fits them. Nor do they fill the
    band of noise around a shape that only runs near them."""
    if len(members) < 3:
        return False
    # A few points in many dimensions always seem to have fewer, so about half will do.
    if entry.variety.dimension > 1 and 2 * local_dimension(members) <= entry.variety.dimension + 1:
        return False
    noise = _measured_noise([entry], members)
    subsample = members[:: len(members) // 200 + 1]
    # Nor do a few clumps, each no larger than the noise makes it.
    if np.quantile(pdist(subsample), 0.2) < BAND * noise * np.sqrt(2 * members.shape[1]):
        return False
    # If the points' offsets are noise, as much again moves neighbours apart by √2 at most.
    added_noise = np.random.default_rng(0).normal(size=members.shape) * noise
    before = np.median(neighbour_distances(members, 1))
    after = np.median(neighbour_distances(members + added_noise, 1))
    return bool(after <= _MOST_SPREADING * before)


def at_best_noise(
    search: Callable[[float], list[DictionaryEntry]], points: Floats, least: float
) -> list[DictionaryEntry]:
    """Return the entries at the level of noise that explains the points best.

    It searches as if there were no noise; and if that leaves most points, at ever lower levels.
    """
    scale = Frame.of(points).scale
    best = search(least)
    if claimed(best, points).mean() > 0.5:
        return best
    best_saving = _saving(best, points, scale)
    misses = 0
    level = _HIGHEST * scale
    while misses < 2 and level > (least if best else _LOWEST * scale):
        entries = search(level)
        # Points that fill their bands evenly are a slice of a cloud, and not a shape with noise.
        if entries and _measured_noise(entries, points) > _ALIKE * level:
            entries = []
        saving = _saving(entries, points, scale)
        if saving > best_saving:
            best = entries
            best_saving = saving
            misses = 0
        elif best:
            misses += 1
        measured = _measured_noise(entries, points) if entries else level
        level = measured if measured < level / _ALIKE else level / _STEP
    return best


def _deviations(entry: DictionaryEntry, points: Floats) -> Floats:
    """Distances, in standard deviations of the entry's noise."""
    return entry.offsets(points) * radius(REACH, entry.variety.codimension)


def _measured_noise(entries: list[DictionaryEntry], points: Floats) -> float:
    owner = owners(entries, points)
    variances = []
    for index, entry in enumerate(entries):
        distances = entry.noise * _deviations(entry, points[owner == index])
        variances.append(distances**2 / entry.variety.codimension)
    return float(np.sqrt(np.concatenate(variances).mean()))


def _saving(entries: list[DictionaryEntry], points: Floats, scale: float) -> float:
    """How much shorter the points' code is with the entries than without, in nats."""
    owner = owners(entries, points)
    saving = 0.0
    for index, entry in enumerate(entries):
        members = points[owner == index]
        per_point = entry.variety.codimension * np.log(scale / entry.noise) - np.log(len(entries))
        saving += float((per_point - _deviations(entry, members) ** 2 / 2).sum())
    return saving


def piece_entries(
    points: Floats, degree: int, noise: float, min_points: int, rng: np.random.Generator
) -> list[DictionaryEntry]:
    """Return an entry for each thin piece that has an equation."""
    entries = []
    for rows in thin_pieces(points, min_points, rng):
        piece = points[rows]
        # Neighbours differ by at least their noise, so that distance bounds it.
        bound = float(np.median(neighbour_distances(piece, 1))) / np.sqrt(2 * points.shape[1])
        piece_noise = max(noise, bound)
        variety = Variety.fit(piece, degree, piece_noise)
        if variety.codimension:
            dimension = int(np.clip(round(local_dimension(piece)), 1, max(variety.dimension, 1)))
            entries.append(
                DictionaryEntry(replace(variety, dimension=dimension), piece_noise, piece=piece)
            )
    return entries
