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
            tolerance = self.tolerance
            if tolerance is None:
                tolerance = max(1e-10, 10 * moments.rounding / moments.frame.scale)
            rank = int((singular > tolerance).sum())
            # Fewer points do if some of them already lie on what the others define.
            needed = min(rank + 1, size - 1)
        elif 0 <= self.nullity < size:
            rank = size - self.nullity
            needed = rank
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
        """Return the anchor at `origin`, with the misfit of these points."""
        squares = cls(origin, misfit=0).squares(points, axes)
        return cls(origin, misfit=float(np.sqrt(squares.mean())))

    def squares(self, points: Floats, axes: Floats) -> Floats:
        """Return each point's squared distance from the flat."""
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
        checked = as_points(points)
        projection = None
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
        """The dimension of the points that it takes."""
        return len(self._frame.centre if self._projection is None else self._projection)

    @property
    def nullity(self) -> int:
        """The number of independent polynomials that vanish on the concept."""
        return int(self._basis.shape[1])

    @property
    def projector(self) -> Floats:
        """T, the (m, m) projector on the null space of M."""
        return self._raw_basis @ self._raw_basis.T

    @property
    def moments(self) -> Floats:
        """M, the (m, m) mean of φφᵀ."""
        moments = self._required_moments()
        factor = moments.factor_in(self._raw)
        return factor.T @ factor / moments.weight

    def approximate_projector(self, epsilon: float) -> Floats:
        """Return T_ε, the projector on the eigenvectors of M whose eigenvalues are at most ε."""
        moments = self._required_moments()
        _, singular, right = np.linalg.svd(moments.factor_in(self._raw))
        eigenvalues = singular**2 / moments.weight
        rank = int((eigenvalues > epsilon).sum())
        kept = right[rank:]
        return np.asarray(kept.T @ kept)

    def equations(self, digits: int = 6) -> list[str]:
        """Return the vanishing polynomials as text, such as `x² + y² − 1 = 0`.

        If the points were projected, the variables are those of the projected space.
        """
        return equations(self._basis, self._frame, self.degree, digits)

    def score(self, points: ArrayLike) -> Floats:
        """Return φᵀTφ of (N, d) points: 0 on the concept, and positive off it."""

        def of_block(block: Floats) -> Floats:
            values = monomials(block, self.degree) @ self._raw_basis
            return np.asarray((values**2).sum(axis=1))

        return self._squares_by_block(points, of_block)

    def distance(self, points: ArrayLike) -> Floats:
        """Return each point's distance to the concept, to first order.

        That is the polynomials' norm over their gradients'. Where r equations meet, as for a curve
        in space, it is up to about √r times too small.
        """

        def of_block(block: Floats) -> Floats:
            lifted = monomials(self._frame.apply(block), self.degree)
            values, slopes = self._squares(lifted)
            return np.asarray(self._frame.scale**2 * values / np.maximum(slopes, 1e-100))

        return np.sqrt(self._squares_by_block(points, of_block))

    def contains(self, points: ArrayLike, distance: float | None = None) -> Mask:
        """Say whether each point is within `distance`: by default, 5 times the fitted points'."""
        if distance is None:
            off_flat = 2 * self._anchor.misfit if self._anchor else 0
            limit = float(np.hypot(5 * self._misfit(), off_flat))
            distance = max(limit, 1e-5 * self._frame.scale)
        return self.distance(points) <= distance

    def update(self, points: ArrayLike, weights: ArrayLike | None = None) -> "Signature":
        """Return the signature of the points so far and these. The earlier ones are not needed."""
        checked = as_points(points, self.dimension)
        return self._pooled(_moments_of(checked, self.degree, weights, self._projection))

    def merge(self, other: "Signature") -> "Signature":
        """Return the signature of both concepts' points, by this one's nullity or tolerance."""
        shared_frame([self, other])
        return self._pooled(other._required_moments())

    def intersect(self, other: "Signature", tolerance: float = SAME) -> "Signature":
        """Return the signature of the points on both concepts: it projects on T₁ + T₂'s range."""
        frame = shared_frame([self, other])
        both = np.hstack([self._basis_in(frame), other._basis_in(frame)])
        left, singular, _ = np.linalg.svd(both, full_matrices=False)
        basis = left[:, singular > tolerance]
        return Signature(self.degree, frame, basis, self._projection, _anchor=self._anchor)

    def includes(self, other: "Signature", tolerance: float = SAME) -> bool:
        """Say whether the other concept lies in this one: it obeys all of this one's equations."""
        frame = shared_frame([self, other])
        basis = self._basis_in(frame)
        other_basis = other._basis_in(frame)
        residual = basis - other_basis @ (other_basis.T @ basis)
        return bool(np.linalg.norm(residual) <= tolerance)

    def similarity(self, other: "Signature") -> float:
        """Return tr(T₁T₂), the overlap of the two null spaces."""
        shared_frame([self, other])
        return float(((self._raw_basis.T @ other._raw_basis) ** 2).sum())

    def save(self, path: str | PathLike[str]) -> None:
        """Write an HDF5 file. The loaded signature can still be updated."""
        with create_hdf5(Path(path).expanduser(), "signature") as file:
            file.attrs.update(
                degree=self.degree, spread=self._frame.spread, rule=json.dumps(asdict(self._rule))
            )
            file["centre"] = self._frame.centre
            file["basis"] = self._basis
            if self._projection is not None:
                file["projection"] = self._projection
            if self._anchor:
                file["origin"] = self._anchor.origin
                file.attrs["misfit"] = self._anchor.misfit
            moments = self._moments
            if moments is not None:
                file["factor"] = moments.factor
                file.attrs.update(
                    weight=moments.weight, count=moments.count, rounding=moments.rounding
                )

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Signature":
        """Read a signature that `save` wrote."""
        with open_hdf5(Path(path).expanduser(), "signature") as file:
            attributes = dict(file.attrs)
            degree = int(attributes["degree"])
            frame = Frame(file["centre"][()], float(attributes["spread"]))
            moments = None
            if "factor" in file:
                moments = Moments(
                    frame,
                    degree,
                    factor=file["factor"][()],
                    weight=float(attributes["weight"]),
                    count=int(attributes["count"]),
                    rounding=float(attributes["rounding"]),
                )
            projection = file["projection"][()] if "projection" in file else None
            basis = file["basis"][()]
            rule = _Rule(**json.loads(attributes["rule"]))
            anchor = None
            if "origin" in file:
                anchor = _Anchor(file["origin"][()], float(attributes["misfit"]))
            return cls(degree, frame, basis, projection, moments, rule, anchor)

    def __repr__(self) -> str:
        is_short = self.nullity and self.nullity * len(self._basis) <= 60
        shown = f": {'; '.join(self.equations(4))}" if is_short else ""
        return f"<Signature of degree {self.degree}, nullity {self.nullity}{shown}>"

    @property
    def _raw(self) -> Frame:
        return Frame.raw(len(self._frame.centre))

    @cached_property
    def _raw_basis(self) -> Floats:
        return self._basis_in(self._raw)

    def _basis_in(self, frame: Frame) -> Floats:
        """Return an orthonormal basis of the polynomials, in another frame's coordinates."""
        substitution = self._frame.substitution(frame, self.degree)
        return np.linalg.qr(substitution.T @ self._basis).Q

    def _required_moments(self) -> Moments:
        if self._moments is None:
            raise ValueError("This signature is an intersection, which has no points or moments.")
        return self._moments

    def _pooled(self, more: Moments) -> "Signature":
        moments = self._required_moments().pooled(more)
        return replace(
            self, _frame=moments.frame, _basis=self._rule.null_space(moments), _moments=moments
        )

    def _squares(self, lifted: Floats) -> tuple[Floats, Floats]:
        """Return the polynomials' squared values and squared gradients, summed for each row."""
        slopes = gradients(lifted, self._basis, len(self._frame.centre), self.degree)
        return ((lifted @ self._basis) ** 2).sum(axis=1), (slopes**2).sum(axis=(0, 2))

    def _misfit(self) -> float:
        """The fitted points' root mean square distance. The factor's rows stand in for them."""
        if self._moments is None or not self.nullity:
            return 0.0
        values, slopes = self._squares(self._moments.factor)
        misfit = self._frame.scale * float(np.sqrt(values.sum() / max(slopes.sum(), 1e-100)))
        return max(misfit, self._moments.rounding)

    def _squares_by_block(self, points: ArrayLike, of_block: Callable[[Floats], Floats]) -> Floats:
        """Return the squares that `of_block` gives, plus the squared distances from the flat."""
        checked = as_points(points, self.dimension)
        result = np.empty(len(checked))
        width = len(self._basis) + self.nullity * len(self._frame.centre)
        for rows in blocks(len(checked), width):
            block = checked[rows]
            projected = block if self._projection is None else block @ self._projection
            result[rows] = of_block(projected)
            if self._anchor and self._projection is not None:
                result[rows] += self._anchor.squares(block, self._projection)
        return result


def shared_frame(signatures: Sequence[Signature]) -> Frame:
    """Return a frame for working with these signatures together, which must be of one kind."""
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


def atoms(concepts: Sequence[Signature], tolerance: float = SAME) -> list[Signature]:
    """Return the smallest intersections of the concepts that are more than a single point.

    For subspaces, fitted at degree 1, these are the atoms of Lemma 3.2, provided that each atom
    is the intersection of the concepts that contain it.
    """
    if not concepts:
        return []
    size = feature_count(len(shared_frame(concepts).centre), concepts[0].degree)
    intersections: list[Signature] = []

    def add_if_new(candidate: Signature) -> None:
        is_at_most_a_point = size - candidate.nullity <= 1
        if is_at_most_a_point:
            return
        for known in intersections:
            if known.nullity == candidate.nullity and known.includes(candidate, tolerance):
                return
        intersections.append(candidate)

    def includes_another(candidate: Signature) -> bool:
        others = (other for other in intersections if other is not candidate)
        return any(candidate.includes(other, tolerance) for other in others)

    for concept in concepts:
        add_if_new(concept)
    for known in intersections:  # The list grows until no intersection is new.
        for concept in concepts:
            add_if_new(known.intersect(concept, tolerance))
    return [known for known in intersections if not includes_another(known)]
