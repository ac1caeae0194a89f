"""Discover concepts in unlabelled, mixed, noisy points."""

import warnings
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from composcope.arrays import Floats, Integers
from composcope.signatures.chance import REACH
from composcope.signatures.features import as_points, monomial_count, monomials
from composcope.signatures.hierarchy import Family
from composcope.signatures.moments import Frame, Moments
from composcope.signatures.pencils import PENCIL_RANK
from composcope.signatures.search import Search
from composcope.signatures.signature import Signature, _Anchor, _Rule
from composcope.signatures.thin import MOST_RANK
from composcope.signatures.varieties import MOST_FEATURES, Variety


@dataclass(frozen=True, eq=False)
class Dictionary:
    """What `discover` found: signatures, largest first, and the families that they form."""

    signatures: list[Signature]
    families: list[Family]
    _varieties: list[Variety] = field(repr=False)
    _dimension: int = field(repr=False)
    _noise: float = field(repr=False)

    @property
    def dimensions(self) -> list[int]:
        """Of each signature's shape: 1 for a curve, 2 for a surface, and so on."""
        return [variety.dimension for variety in self._varieties]

    def assign(self, points: ArrayLike) -> Integers:
        """For each of (N, d) points, its signature's index, or −1 where none fits."""
        return _owners(self._varieties, as_points(points, self._dimension), self._noise)


def discover(
    points: ArrayLike, degree: int = 2, noise: float = 0.0, *, min_points: int = 20, seed: int = 0
) -> Dictionary:
    """Find the curves, surfaces and other shapes on which (N, d) points lie.

    Parameters
    ----------
    degree : the highest degree. Each entry gets the lowest that explains its points.
    noise : the standard deviation of a coordinate, in the points' units. Err on the high side.
    min_points : the fewest points that confirm an entry.
    seed : of the random starting points.
    """
    checked = as_points(points)
    monomial_count(checked.shape[1], degree)
    if not 0 <= noise < np.inf:
        raise ValueError(f"The noise is a standard deviation, and cannot be {noise}.")
    if len(checked) < (needed := max(min_points, min(2 * checked.shape[1] + 2, MOST_RANK))):
        raise ValueError(f"Too few points: {len(checked)}, and an entry needs {needed}.")
    rounding = float(np.finfo(checked.dtype).eps * np.abs(checked).max())
    noise = max(noise, rounding, 1e-8 * Frame.of(checked).scale)
    # A repeated point confirms nothing.
    distinct = np.unique(checked, axis=0)
    search = Search(degree, min_points, np.random.default_rng(seed))
    enough = len(distinct) >= min_points
    entries = search.run(distinct.astype(np.float64), noise) if enough else []
    for count, rank in search.unsearched:
        limit = (
            f"{count:,} points lie on no shape that spans {MOST_RANK} dimensions or fewer. They "
            f"span {rank}, where a hypersurface of degree {degree} has "
            f"{monomial_count(rank, degree):,} coefficients, and the limit is {MOST_FEATURES}. "
            "Raise `noise` if it is too low, lower the degree, or keep only the points' leading "
            "principal components."
        )
        if not entries:
            raise ValueError(limit)
        if count > len(distinct) / 4:
            warnings.warn(limit, stacklevel=2)

    owners = _owners([entry.variety for entry in entries], distinct, noise)
    counts = np.bincount(owners + 1, minlength=len(entries) + 1)[1:]
    kept = [index for index in np.argsort(-counts, kind="stable") if counts[index]]
    signatures = [_signature(entries[index].variety, distinct[owners == index]) for index in kept]
    members: dict[int, list[Signature]] = {}
    for index, signature in zip(kept, signatures, strict=True):
        if (family := entries[index].family) is not None:
            members.setdefault(id(family), []).append(signature)
    families = [
        Family(each, rank=PENCIL_RANK) for each in members.values() if len(each) > PENCIL_RANK
    ]
    varieties = [entries[index].variety for index in kept]
    return Dictionary(signatures, families, varieties, checked.shape[1], noise)


def _owners(varieties: list[Variety], points: Floats, noise: float) -> Integers:
    """The nearest shape within reach. A curve goes before a surface that holds it."""
    costs = [np.full(len(points), np.inf)]
    for variety in varieties:
        offsets = variety.offsets(points, noise, REACH)
        costs.append(np.where(offsets < 1, variety.dimension + offsets, np.inf))
    return np.asarray(np.argmin(costs, axis=0) - 1)


def _signature(variety: Variety, members: Floats) -> Signature:
    """With the polynomials that minimise distances, which beat the SVD's on noisy points."""
    flat, degree = variety.flat, variety.degree
    projection = anchor = None
    if monomial_count(members.shape[1], degree) > MOST_FEATURES:
        projection, anchor = flat.axes, _Anchor.of(members, flat.origin, flat.axes)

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
