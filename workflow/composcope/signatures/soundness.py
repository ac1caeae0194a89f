"""Keep only the entries that their points fill, and find the noise at which most is explained."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import pdist

from composcope.common.arrays import Floats
from composcope.signatures.chance import BAND, REACH, radius
from composcope.signatures.moments import Frame
from composcope.signatures.pieces import local_dimension, neighbour_distances, thin_pieces
from composcope.signatures.search import Entry, owners
from composcope.signatures.varieties import Variety

_STEP, _ALIKE = 3, 1.2
_MOST_SPREADING = 1.1 * np.sqrt(2)
# As shares of the points' spread. Noise below the last is measured on what that level finds.
_HIGHEST, _LOWEST = _STEP**-3, _STEP**-8


def filled(entries: list[Entry], points: Floats) -> list[Entry]:
    owner = owners(entries, points)
    return [entry for index, entry in enumerate(entries) if _fills(entry, points[owner == index])]


def _fills(entry: Entry, own: Floats) -> bool:
    """Points along curves fill no hypersurface, however well one fits them. Nor do they fill the
    band of noise around a shape that only runs near them."""
    if len(own) < 3:
        return False
    # A few points in many dimensions always seem to have fewer, so about half will do.
    if entry.variety.dimension > 1 and 2 * local_dimension(own) <= entry.variety.dimension + 1:
        return False
    noise, few = _measured_noise([entry], own), own[:: len(own) // 200 + 1]
    # Nor do a few clumps, each no larger than the noise makes it.
    if np.quantile(pdist(few), 0.2) < BAND * noise * np.sqrt(2 * own.shape[1]):
        return False
    # If the points' offsets are noise, as much again moves neighbours apart by √2 at most.
    more = np.random.default_rng(0).normal(size=own.shape) * noise
    before, after = (np.median(neighbour_distances(cloud, 1)) for cloud in (own, own + more))
    return bool(after <= _MOST_SPREADING * before)


def at_best_noise(
    search: Callable[[float], list[Entry]], points: Floats, least: float
) -> list[Entry]:
    """Search as if there were no noise; and if that leaves most points, at ever lower levels."""
    scale, best = Frame.of(points).scale, search(least)
    if (owners(best, points) >= 0).mean() > 0.5:
        return best
    most, misses, level = _saving(best, points, scale), 0, _HIGHEST * scale
    while misses < 2 and level > (least if best else _LOWEST * scale):
        entries = search(level)
        # Points that fill their bands evenly are a slice of a cloud, and not a shape with noise.
        if entries and _measured_noise(entries, points) > _ALIKE * level:
            entries = []
        if (saving := _saving(entries, points, scale)) > most:
            best, most, misses = entries, saving, 0
        else:
            misses += bool(best)
        measured = _measured_noise(entries, points) if entries else level
        level = measured if measured < level / _ALIKE else level / _STEP
    return best


def _deviations(entry: Entry, points: Floats) -> Floats:
    """Distances, in standard deviations of the entry's noise."""
    return entry.offsets(points) * radius(REACH, entry.variety.codimension)


def _measured_noise(entries: list[Entry], points: Floats) -> float:
    owner = owners(entries, points)
    variances = [
        (entry.noise * _deviations(entry, points[owner == index])) ** 2 / entry.variety.codimension
        for index, entry in enumerate(entries)
    ]
    return float(np.sqrt(np.concatenate(variances).mean()))


def _saving(entries: list[Entry], points: Floats, scale: float) -> float:
    """How much shorter the points' code is with the entries than without, in nats."""
    owner, saving = owners(entries, points), 0.0
    for index, entry in enumerate(entries):
        own = points[owner == index]
        each = entry.variety.codimension * np.log(scale / entry.noise) - np.log(len(entries))
        saving += float((each - _deviations(entry, own) ** 2 / 2).sum())
    return saving


def piece_entries(
    points: Floats, degree: int, noise: float, min_points: int, rng: np.random.Generator
) -> list[Entry]:
    """Each thin piece that has an equation. Neighbours differ by at least their noise, so that
    distance bounds it."""
    entries = []
    for rows in thin_pieces(points, min_points, rng):
        own = points[rows]
        bound = float(np.median(neighbour_distances(own, 1))) / np.sqrt(2 * points.shape[1])
        variety = Variety.fit(own, degree, max(noise, bound))
        if variety.codimension:
            dimension = int(np.clip(round(local_dimension(own)), 1, max(variety.dimension, 1)))
            entries.append(
                Entry(replace(variety, dimension=dimension), max(noise, bound), piece=own)
            )
    return entries
