"""Families of hypersurfaces. A pencil is all blends of two polynomials, such as concentric
circles."""

from itertools import combinations

import numpy as np

from composcope.common.arrays import Floats
from composcope.signatures.features import gradient_gram
from composcope.signatures.growing import Cloud, Surface

PENCIL_RANK = 3
"""Three signatures of a pencil span all of its projectors, so it takes a fourth to confirm one."""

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
