"""Discover concepts in unlabelled, mixed, noisy points."""

import warnings
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from composcope.core.arrays import Floats, Integers
from composcope.signatures.hierarchy import Family
from composcope.signatures.moments import Frame, Moments, as_points, monomial_count, monomials
from composcope.signatures.search import (
    UNEXPLAINED,
    DictionaryEntry,
    Search,
    at_best_noise,
    claimed,
    filled,
    owners,
    piece_entries,
)
from composcope.signatures.separating import PENCIL_RANK
from composcope.signatures.signature import Signature, _Anchor, _Rule
from composcope.signatures.thin import MOST_RANK, local_dimension
from composcope.signatures.varieties import MOST_FEATURES, Variety


@dataclass(frozen=True, eq=False)
class Dictionary:
    """What `discover` found: signatures, largest first, and the families that they form.

    `noise` is as it was given, or else as it was estimated. Without any entry, that is NaN.
    """

    signatures: list[Signature]
    families: list[Family]
    noise: float
    _entries: list[DictionaryEntry] = field(repr=False)
    _dimension: int = field(repr=False)

    @property
    def dimensions(self) -> list[int]:
        """The dimension of each signature's shape: 1 for a curve, 2 for a surface, and so on."""
        return [entry.variety.dimension for entry in self._entries]

    def assign(self, points: ArrayLike) -> Integers:
        """Return, for each of (N, d) points, its signature's index, or −1 where none fits."""
        return owners(self._entries, as_points(points, self._dimension))


def discover(
    points: ArrayLike,
    degree: int = 2,
    noise: float | None = None,
    *,
    min_points: int = 20,
    seed: int = 0,
) -> Dictionary:
    """Find the curves, surfaces and other shapes on which (N, d) points lie.

    Parameters
    ----------
    degree : the highest degree. Each entry gets the lowest that explains its points.
    noise : the standard deviation of a coordinate, in the points' units. By default it is
        estimated, which takes a few times as long.
    min_points : the fewest points that confirm an entry.
    seed : of the random starting points.
    """
    checked = as_points(points)
    dimension = checked.shape[1]
    monomial_count(dimension, degree)  # Refuses a bad degree.
    if noise is not None and not 0 <= noise < np.inf:
        raise ValueError(f"The noise is a standard deviation, and cannot be {noise}.")
    needed = points_needed(dimension, min_points)
    if len(checked) < needed:
        raise ValueError(f"Too few points: {len(checked)}, and an entry needs {needed}.")
    rounding = float(np.finfo(checked.dtype).eps * np.abs(checked).max())
    least_noise = max(noise or 0, rounding, 1e-8 * Frame.of(checked).scale)
    # A repeated point confirms nothing.
    distinct = np.unique(checked, axis=0).astype(np.float64)
    unsearched: list[tuple[int, int]] = []
    candidates: list[DictionaryEntry] = []

    def search(level: float) -> list[DictionaryEntry]:
        unsearched.clear()
        rng = np.random.default_rng(seed)
        shapes = Search(degree, min_points, rng, unsearched).run(distinct, level)
        candidates.extend(shapes)
        return filled(shapes, distinct)

    def pieces(among: Floats) -> list[DictionaryEntry]:
        return piece_entries(among, degree, least_noise, min_points, np.random.default_rng(seed))

    if len(distinct) < min_points:
        entries = []
    elif noise is None:
        entries = at_best_noise(search, distinct, least_noise)
    else:
        entries = search(least_noise)

    further = pieces(distinct[~claimed(entries, distinct)])
    if further:
        guessed = noise is None and any(entry.noise > 2 * least_noise for entry in entries)
        # A level of noise that leaves much structure unexplained fits only scraps of the shapes.
        if guessed and claimed(further, distinct).mean() > UNEXPLAINED:
            entries = pieces(distinct) or further
        else:
            entries += further

    if noise is not None and unsearched:
        if not entries:
            count, rank = unsearched[0]
            raise ValueError(_too_wide(count, rank, degree))
        for count, rank in unsearched:
            if count > len(distinct) / 4 and entries[-1].piece is None:
                warnings.warn(_too_wide(count, rank, degree), stacklevel=2)
    if not entries:
        warnings.warn(_nothing_sound(distinct, bool(candidates), noise is None), stacklevel=2)
    return _dictionary_of(entries, distinct, noise)


def _dictionary_of(
    entries: list[DictionaryEntry], points: Floats, noise: float | None
) -> Dictionary:
    """Return the dictionary of the entries that own some of the points, largest first."""
    owner = owners(entries, points)
    counts = np.bincount(owner + 1, minlength=len(entries) + 1)[1:]
    kept = [index for index in np.argsort(-counts, kind="stable") if counts[index]]
    signatures = [_signature(entries[index].variety, points[owner == index]) for index in kept]
    entries = [entries[index] for index in kept]
    families = _families(entries, signatures)
    if noise is None:
        noise = float(np.median([entry.noise for entry in entries])) if entries else np.nan
    return Dictionary(signatures, families, noise, entries, points.shape[1])


def _families(entries: list[DictionaryEntry], signatures: list[Signature]) -> list[Family]:
    """Return a family for each pencil that enough of the entries still confirm."""
    members: dict[int, list[Signature]] = {}
    for entry, signature in zip(entries, signatures, strict=True):
        if entry.family is not None:
            members.setdefault(id(entry.family), []).append(signature)
    confirmed = [group for group in members.values() if len(group) > PENCIL_RANK]
    return [Family(group, rank=PENCIL_RANK) for group in confirmed]


def points_needed(dimension: int, min_points: int) -> int:
    """Return the fewest points in which `discover` looks for an entry."""
    return max(min_points, min(2 * dimension + 2, MOST_RANK))


def _too_wide(count: int, rank: int, degree: int) -> str:
    return (
        f"{count:,} points lie on no shape that spans {MOST_RANK} dimensions or fewer. They span "
        f"{rank}, where a hypersurface of degree {degree} has {monomial_count(rank, degree):,} "
        f"coefficients, and the limit is {MOST_FEATURES}. Raise `noise` if it is too low, lower "
        "the degree, or keep only the points' leading principal components."
    )


def _nothing_sound(points: Floats, some_fit: bool, estimated: bool) -> str:
    if some_fit:
        reason = "Some shapes fit, but their points do not fill them."
    else:
        reason = "No shape holds more points than chance would."
    if len(points) > 2:
        reason += f" Locally, the points spread in about {local_dimension(points):.1f} dimensions."
    advice = "" if estimated else "leaving `noise` out, "
    return (
        f"No concept was found. {reason} Try {advice}more points, a higher `degree`, or another "
        "number of principal components."
    )


def _signature(variety: Variety, members: Floats) -> Signature:
    """Return the variety's signature.

    It has the polynomials that minimise distances, which beat the SVD's on noisy points.
    """
    flat = variety.flat
    degree = variety.degree
    projection = None
    anchor = None
    if monomial_count(members.shape[1], degree) > MOST_FEATURES:
        projection = flat.axes
        anchor = _Anchor.of(members, flat.origin, flat.axes)

    def projected(points: Floats) -> Floats:
        return points if projection is None else points @ projection

    moments = Moments.of(projected(members), degree)
    # A polynomial belongs if, on the flat, it equals a blend of the variety's own. Points that are
    # spread over the flat show what each monomial equals there.
    size, count = variety.polynomials.shape
    probes = np.random.default_rng(0).normal(size=(3 * size, flat.rank))
    on_flat = monomials(moments.frame.apply(projected(flat.points(probes))), degree)
    restricted = np.linalg.lstsq(monomials(probes, degree), on_flat)[0]
    others = np.linalg.qr(variety.polynomials, mode="complete")[0][:, count:]
    basis = np.linalg.svd(others.T @ restricted)[2][size - count :].T
    rule = _Rule(nullity=basis.shape[1])
    return Signature(degree, moments.frame, basis, projection, moments, rule, anchor)
