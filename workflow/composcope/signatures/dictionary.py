"""Discover concepts in unlabelled, mixed, noisy points."""

from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from composcope.arrays import Floats, Integers
from composcope.signatures.features import as_points, feature_count, gradients
from composcope.signatures.growing import Cloud, Surface
from composcope.signatures.hierarchy import Family
from composcope.signatures.moments import Frame, Moments
from composcope.signatures.separating import REACH, Separation, nearest
from composcope.signatures.signature import Signature, _Rule

# Three signatures of a pencil span all of its projectors, so it takes a fourth to confirm one.
_PENCIL_RANK = 3


@dataclass(frozen=True, eq=False)
class Dictionary:
    """What `discover` found: signatures, largest first, and the families that they form."""

    signatures: list[Signature]
    families: list[Family]
    _dimension: int = field(repr=False)
    _reach: float = field(repr=False)

    def assign(self, points: ArrayLike) -> Integers:
        """For each of (N, d) points, its signature's index, or −1 where none fits."""
        checked = as_points(points, self._dimension)
        distances = [signature.distance(checked) for signature in self.signatures]
        return nearest(distances, len(checked), self._reach)


def discover(
    points: ArrayLike, degree: int = 2, noise: float = 0.0, *, min_points: int = 20, seed: int = 0
) -> Dictionary:
    """Find the curves (in the plane) or hypersurfaces on which (N, d) points lie.

    Parameters
    ----------
    degree : the highest degree. Each entry gets the lowest that explains its points.
    noise : the standard deviation of a coordinate, in the points' units. Err on the high side.
    min_points : the fewest points that confirm an entry.
    seed : of the random starting points.
    """
    checked = as_points(points)
    feature_count(checked.shape[1], degree)
    if not 0 <= noise < np.inf:
        raise ValueError(f"The noise is a standard deviation, and cannot be {noise}.")
    if len(checked) < (needed := max(min_points, 2 * checked.shape[1] + 2)):
        raise ValueError(f"Too few points: {len(checked)}, and an entry needs {needed}.")
    frame = Frame.of(checked)
    rounding = float(np.finfo(checked.dtype).eps * np.abs(checked).max())
    noise = max(noise, rounding, 1e-8 * frame.scale)
    # A repeated point confirms nothing.
    distinct = np.unique(checked, axis=0)
    cloud = Cloud(frame.apply(distinct), degree, noise / frame.scale)
    surfaces = Separation(cloud, min_points, np.random.default_rng(seed)).run()
    surfaces.sort(key=lambda surface: -surface.support)
    signatures = [_signature(surface, distinct, frame) for surface in surfaces]
    families = [
        Family([signatures[index] for index in pencil], rank=_PENCIL_RANK)
        for pencil in _pencils(cloud, surfaces)
    ]
    return Dictionary(signatures, families, checked.shape[1], REACH * noise)


def _signature(surface: Surface, points: Floats, frame: Frame) -> Signature:
    """With the polynomial that minimises distances, which beats the SVD's on noisy points."""
    moments = Moments.of(points[surface.members], surface.degree)
    polynomial = frame.substitution(moments.frame, surface.degree).T @ surface.coefficients
    basis = polynomial[:, None] / np.linalg.norm(polynomial)
    return Signature(surface.degree, moments.frame, basis, None, moments, _Rule(nullity=1))


def _pencils(cloud: Cloud, surfaces: list[Surface]) -> list[list[int]]:
    """Sets of four or more surfaces whose polynomials are all blends of the same two."""
    found: list[list[int]] = []
    for degree in sorted({surface.degree for surface in surfaces}):
        own = {index: each for index, each in enumerate(surfaces) if each.degree == degree}
        pencil = _Pencils(cloud, own, degree)
        tried: list[list[int]] = []
        for pair in combinations(own, 2):
            if not any(set(pair) <= set(members) for members in tried):
                members = pencil.members(list(pair))
                tried.append(pencil.members(members) if len(members) > 2 else members)
        for members in sorted(tried, key=len, reverse=True):
            if len(members) > _PENCIL_RANK and not any(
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
            features = cloud.features[surface.members, :size]
            steep = gradients(features, np.eye(size), cloud.dimension, degree).reshape(-1, size)
            values.append(np.linalg.qr(features, mode="r"))
            slopes.append(steep.T @ steep)
        self._values, self._slopes = np.array(values), np.array(slopes)

    def members(self, seeds: list[int]) -> list[int]:
        """The surfaces that some blend of the seeds' best plane fits to within the noise."""
        polynomials = np.array([self._surfaces[index].coefficients for index in seeds])
        polynomials /= np.linalg.norm(polynomials, axis=1, keepdims=True)
        plane = np.linalg.svd(polynomials, full_matrices=False)[2][:2].T
        whitening = np.linalg.inv(
            np.linalg.cholesky(plane.T @ self._slopes @ plane + 1e-12 * np.eye(2))
        )
        misfits = np.linalg.svd(self._values @ plane @ whitening.mT, compute_uv=False)[:, -1]
        return [
            index
            for index, misfit in zip(self._surfaces, misfits, strict=True)
            if misfit <= 1.5 * self._noise
        ]
