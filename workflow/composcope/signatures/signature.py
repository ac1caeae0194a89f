"""A concept's signature: the polynomials that vanish on its points."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from composcope.core.arrays import Floats, Mask
from composcope.io.formats import create_hdf5, open_hdf5
from composcope.signatures.moments import (
    Frame,
    Moments,
    as_points,
    blocks,
    equations,
    feature_count,
    gradients,
    monomials,
    random_projection,
)

# Two unit polynomials closer than this are one.
SAME = 1e-6


@dataclass(frozen=True)
class _Rule:
    """How the null space is told from the rest of the spectrum."""

    nullity: int | None = None
    tolerance: float | None = None

    def null_space(self, moments: Moments) -> Floats:
        singular, directions = moments.spectrum()
        size = len(singular)
        if self.nullity is None:
            automatic = max(1e-10, 10 * moments.rounding / moments.frame.scale)
            rank = int((singular > (automatic if self.tolerance is None else self.tolerance)).sum())
            # Fewer points do if some of them already lie on what the others define.
            needed = min(rank + 1, size - 1)
        elif 0 <= self.nullity < size:
            rank = needed = size - self.nullity
        else:
            raise ValueError(f"The nullity must lie between 0 and {size - 1}, not {self.nullity}.")
        if moments.count < max(needed, 1):
            raise ValueError(
                f"Too few points: {moments.count}, for {size} features. Give "
                f"{size - (self.nullity or 1)} or more, lower the degree, or raise nullity=."
            )
        return directions[:, rank:]


@dataclass(frozen=True)
class _Anchor:
    """Confines a projected signature to the flat through `origin`, along the projection's axes.

    `misfit` is the fitted points' root mean square distance from that flat.
    """

    origin: Floats
    misfit: float

    @classmethod
    def of(cls, points: Floats, origin: Floats, axes: Floats) -> "_Anchor":
        return cls(origin, float(np.sqrt(cls(origin, 0).squares(points, axes).mean())))

    def squares(self, points: Floats, axes: Floats) -> Floats:
        offsets = points - self.origin
        return np.asarray(((offsets - offsets @ axes @ axes.T) ** 2).sum(axis=1))


@dataclass(frozen=True, eq=False, repr=False)
class Signature:
    """The null space of a set of points' moment matrix. Make one with `fit` or `load`.

    It is immutable. `projector`, `moments`, `score` and `similarity` are in the caller's
    coordinates, as the paper defines them; all else works in centred ones, which is more accurate.
    """

    degree: int
    _frame: Frame
    _basis: Floats
    _projection: Floats | None = None
    _moments: Moments | None = None
    _rule: _Rule = _Rule()
    _anchor: _Anchor | None = None

    @classmethod
    def fit(
        cls,
        points: ArrayLike,
        degree: int = 2,
        *,
        nullity: int | None = None,
        tolerance: float | None = None,
        weights: ArrayLike | None = None,
        project_to: int | None = None,
        seed: int = 0,
    ) -> "Signature":
        """Find the polynomials of at most `degree` that vanish on (N, d) points.

        Parameters
        ----------
        nullity : the number of polynomials, if it is known. Use it for noisy points.
        tolerance : otherwise, singular values up to this share of the largest count as zero.
            The default allows for round-off alone.
        weights : (N,) non-negative weights of the points.
        project_to : first project at random, by `seed`, to this many dimensions. For a
            k-dimensional concept, k + 1 is enough.
        """
        if nullity is not None and tolerance is not None:
            raise ValueError("Give nullity or tolerance, not both.")
        if tolerance is not None and not 0 <= tolerance < 1:
            raise ValueError(f"The tolerance is relative, from 0 to below 1, not {tolerance}.")
        checked, projection = as_points(points), None
        if project_to is not None:
            projection = random_projection(checked.shape[1], project_to, seed)
        moments = _moments_of(checked, degree, weights, projection)
        rule = _Rule(
            None if nullity is None else int(nullity),
            None if tolerance is None else float(tolerance),
        )
        return cls(int(degree), moments.frame, rule.null_space(moments), projection, moments, rule)

    @property
    def dimension(self) -> int:
        """Of the points that it takes."""
        return len(self._frame.centre if self._projection is None else self._projection)

    @property
    def nullity(self) -> int:
        return int(self._basis.shape[1])

    @property
    def projector(self) -> Floats:
        """T, the (m, m) projector on the null space of M."""
        return self._raw_basis @ self._raw_basis.T

    @property
    def moments(self) -> Floats:
        """M, the (m, m) mean of φφᵀ."""
        factor = self._own_moments().factor_in(self._raw)
        return factor.T @ factor / self._own_moments().weight

    def approximate_projector(self, epsilon: float) -> Floats:
        """T_ε, the projector on the eigenvectors of M whose eigenvalues are at most ε."""
        _, singular, right = np.linalg.svd(self._own_moments().factor_in(self._raw))
        kept = right[int((singular**2 / self._own_moments().weight > epsilon).sum()) :]
        return np.asarray(kept.T @ kept)

    def equations(self, digits: int = 6) -> list[str]:
        """The vanishing polynomials, such as `x² + y² − 1 = 0`, in the projected space if any."""
        return equations(self._basis, self._frame, self.degree, digits)

    def score(self, points: ArrayLike) -> Floats:
        """φᵀTφ of (N, d) points: 0 on the concept, and positive off it."""
        return self._each(
            points,
            lambda block: ((monomials(block, self.degree) @ self._raw_basis) ** 2).sum(axis=1),
        )

    def distance(self, points: ArrayLike) -> Floats:
        """The polynomials' norm over their gradients': to first order, the distance to the concept.

        Where r equations meet, as for a curve in space, it is up to about √r times too small.
        """

        def of_block(block: Floats) -> Floats:
            lifted = monomials(self._frame.apply(block), self.degree)
            values, slopes = self._squares(lifted)
            return np.asarray(self._frame.scale**2 * values / np.maximum(slopes, 1e-100))

        return np.sqrt(self._each(points, of_block))

    def contains(self, points: ArrayLike, distance: float | None = None) -> Mask:
        """Whether each point is within `distance`: by default, 5 times the fitted points' own."""
        if distance is None:
            off_flat = 2 * self._anchor.misfit if self._anchor else 0
            distance = max(float(np.hypot(5 * self._misfit(), off_flat)), 1e-5 * self._frame.scale)
        return self.distance(points) <= distance

    def update(self, points: ArrayLike, weights: ArrayLike | None = None) -> "Signature":
        """The signature of the points so far and these. The earlier points are not needed."""
        checked = as_points(points, self.dimension)
        return self._pooled(_moments_of(checked, self.degree, weights, self._projection))

    def merge(self, other: "Signature") -> "Signature":
        """The signature of both concepts' points together, by this one's nullity or tolerance."""
        shared_frame([self, other])
        return self._pooled(other._own_moments())

    def intersect(self, other: "Signature", tolerance: float = SAME) -> "Signature":
        """The signature of the points on both concepts: the projector on the range of T₁ + T₂."""
        frame = shared_frame([self, other])
        both = np.hstack([self._basis_in(frame), other._basis_in(frame)])
        left, singular, _ = np.linalg.svd(both, full_matrices=False)
        basis = left[:, singular > tolerance]
        return Signature(self.degree, frame, basis, self._projection, _anchor=self._anchor)

    def includes(self, other: "Signature", tolerance: float = SAME) -> bool:
        """Whether the other concept lies in this one: it obeys all of this one's polynomials."""
        frame = shared_frame([self, other])
        own, theirs = self._basis_in(frame), other._basis_in(frame)
        return bool(np.linalg.norm(own - theirs @ (theirs.T @ own)) <= tolerance)

    def similarity(self, other: "Signature") -> float:
        """tr(T₁T₂)."""
        shared_frame([self, other])
        return float(((self._raw_basis.T @ other._raw_basis) ** 2).sum())

    def save(self, path: str | PathLike[str]) -> None:
        """Write an HDF5 file. The loaded signature can still be updated."""
        with create_hdf5(Path(path).expanduser(), "signature") as file:
            file.attrs.update(
                degree=self.degree, spread=self._frame.spread, rule=json.dumps(asdict(self._rule))
            )
            file["centre"], file["basis"] = self._frame.centre, self._basis
            if self._projection is not None:
                file["projection"] = self._projection
            if self._anchor:
                file["origin"], file.attrs["misfit"] = self._anchor.origin, self._anchor.misfit
            if moments := self._moments:
                file["factor"] = moments.factor
                file.attrs.update(
                    weight=moments.weight, count=moments.count, rounding=moments.rounding
                )

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Signature":
        with open_hdf5(Path(path).expanduser(), "signature") as file:
            facts, moments = dict(file.attrs), None
            degree, frame = int(facts["degree"]), Frame(file["centre"][()], float(facts["spread"]))
            if "factor" in file:
                totals = float(facts["weight"]), int(facts["count"]), float(facts["rounding"])
                moments = Moments(frame, degree, file["factor"][()], *totals)
            projection = file["projection"][()] if "projection" in file else None
            return cls(
                degree,
                frame,
                file["basis"][()],
                projection,
                moments,
                _Rule(**json.loads(facts["rule"])),
                _Anchor(file["origin"][()], float(facts["misfit"])) if "origin" in file else None,
            )

    def __repr__(self) -> str:
        few = self.nullity and self.nullity * len(self._basis) <= 60
        shown = f": {'; '.join(self.equations(4))}" if few else ""
        return f"<Signature of degree {self.degree}, nullity {self.nullity}{shown}>"

    @property
    def _raw(self) -> Frame:
        return Frame.raw(len(self._frame.centre))

    @cached_property
    def _raw_basis(self) -> Floats:
        return self._basis_in(self._raw)

    def _basis_in(self, frame: Frame) -> Floats:
        return np.linalg.qr(self._frame.substitution(frame, self.degree).T @ self._basis)[0]

    def _own_moments(self) -> Moments:
        if self._moments is None:
            raise ValueError("This signature is an intersection, which has no points or moments.")
        return self._moments

    def _pooled(self, more: Moments) -> "Signature":
        moments = self._own_moments().pooled(more)
        return replace(
            self, _frame=moments.frame, _basis=self._rule.null_space(moments), _moments=moments
        )

    def _squares(self, lifted: Floats) -> tuple[Floats, Floats]:
        slopes = gradients(lifted, self._basis, len(self._frame.centre), self.degree)
        return ((lifted @ self._basis) ** 2).sum(axis=1), (slopes**2).sum(axis=(0, 2))

    def _misfit(self) -> float:
        """The fitted points' root mean square distance. The factor's rows stand in for them."""
        if self._moments is None or not self.nullity:
            return 0.0
        values, slopes = self._squares(self._moments.factor)
        misfit = self._frame.scale * float(np.sqrt(values.sum() / max(slopes.sum(), 1e-100)))
        return max(misfit, self._moments.rounding)

    def _each(self, points: ArrayLike, of_block: Callable[[Floats], Floats]) -> Floats:
        """`of_block` gives squares, to which that of the distance from the flat is added."""
        checked = as_points(points, self.dimension)
        result = np.empty(len(checked))
        for rows in blocks(len(checked), len(self._basis) + self.nullity * len(self._frame.centre)):
            block = checked[rows]
            result[rows] = of_block(block if self._projection is None else block @ self._projection)
            if self._anchor and self._projection is not None:
                result[rows] += self._anchor.squares(block, self._projection)
        return result


def shared_frame(signatures: Sequence[Signature]) -> Frame:
    """A frame for working with these signatures together, which must be of one kind."""
    first = signatures[0]
    for other in signatures[1:]:
        if other.dimension != first.dimension:
            raise ValueError(f"Unequal dimensions: {first.dimension} and {other.dimension}.")
        if other.degree != first.degree:
            raise ValueError(
                f"Unequal degrees: {first.degree} and {other.degree}. Fit both at one."
            )
        if not np.array_equal(np.asarray(first._projection), np.asarray(other._projection)):
            raise ValueError("Unequal projections. Fit both with one project_to and seed.")
    return Frame.shared([signature._frame for signature in signatures])


def _moments_of(
    points: Floats, degree: int, weights: ArrayLike | None, projection: Floats | None
) -> Moments:
    checked = None if weights is None else np.asarray(weights, dtype=np.float64)
    if checked is not None:
        usable = checked.shape == (len(points),) and (np.isfinite(checked) & (checked >= 0)).all()
        if not usable:
            raise ValueError(f"The weights must be {len(points)} finite, non-negative numbers.")
    if projection is not None:
        # In the points' own precision, so that their round-off is not taken for structure.
        pieces = [points[rows] @ projection for rows in blocks(len(points), points.shape[1])]
        points = np.vstack([projection[:0], *pieces]).astype(points.dtype)
    return Moments.of(points, degree, checked)


# Recover atomic concepts from concepts that are unions of them.


def atoms(concepts: Sequence[Signature], tolerance: float = SAME) -> list[Signature]:
    """The smallest intersections of the concepts that are more than a single point.

    For subspaces, fitted at degree 1, these are the atoms of Lemma 3.2, provided that each atom
    is the intersection of the concepts that contain it.
    """
    if not concepts:
        return []
    size = feature_count(len(shared_frame(concepts).centre), concepts[0].degree)
    found: list[Signature] = []

    def add(candidate: Signature) -> None:
        like = (known for known in found if known.nullity == candidate.nullity)
        if size - candidate.nullity > 1 and not any(
            known.includes(candidate, tolerance) for known in like
        ):
            found.append(candidate)

    for concept in concepts:
        add(concept)
    for known in found:  # The list grows until no intersection is new.
        for concept in concepts:
            add(known.intersect(concept, tolerance))
    return [
        known
        for known in found
        if not any(other is not known and known.includes(other, tolerance) for other in found)
    ]
