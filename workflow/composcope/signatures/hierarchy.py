"""Signatures of signatures."""

import math
from collections.abc import Sequence

import numpy as np

from composcope.core.arrays import Floats
from composcope.signatures.moments import Frame, feature_count, monomials, random_projection
from composcope.signatures.signature import Signature, shared_frame

# A projector on m features has m(m + 1)/2 entries, so unprojected levels would grow without end.
_MOST_FEATURES = 500


class Family:
    """The concept that some signatures are instances of, or some families are, to any depth.

    Each member's flattened projector is a point, and the family is those points' signature.

    Parameters
    ----------
    members : signatures of one degree and dimension, or families that are built alike
    degree : of the polynomials in the projectors' entries
    rank : how many dimensions the members span once lifted, if it is known. Use it for noisy ones.
    tolerance : otherwise, singular values up to this share of the largest count as zero
    """

    def __init__(
        self,
        members: "Sequence[Signature | Family]",
        degree: int = 1,
        *,
        rank: int | None = None,
        tolerance: float = 1e-9,
    ) -> None:
        if len(members) < 2:
            raise ValueError(f"Too few members: a family needs two or more, not {len(members)}.")
        if rank is not None and not 1 <= rank <= len(members):
            raise ValueError(f"The rank must lie between 1 and {len(members)}, not {rank}.")
        feature_count(1, degree)  # Refuses a bad degree.
        self.members = tuple(members)
        self.degree = degree
        self._rank = rank
        self._tolerance = tolerance
        for member in members:
            self._check_level(member)
        self._leaves: list[Signature] = [leaf for member in members for leaf in _leaves(member)]
        self._frame = shared_frame(self._leaves)
        self._span = self._span_in(self._frame)
        self._misfit = max(map(self.distance, members))

    @property
    def rank(self) -> int:
        """The number of dimensions that the lifted members span."""
        return len(self._span)

    def distance(self, candidate: "Signature | Family") -> float:
        """Return the sine of the angle between its lifted projector and the members' span."""
        self._check_level(candidate)
        shared_frame([self._leaves[0], *_leaves(candidate)])
        (lifted,) = self._lifted([candidate], self._frame)
        return float(np.linalg.norm(lifted - (self._span @ lifted) @ self._span))

    def contains(self, candidate: "Signature | Family", distance: float | None = None) -> bool:
        """Say whether it is within `distance`: by default, 5 times the members', or round-off."""
        limit = max(5 * self._misfit, 1e-6) if distance is None else distance
        return self.distance(candidate) <= limit

    def __repr__(self) -> str:
        return f"<Family of {len(self.members)} members, degree {self.degree}, rank {self.rank}>"

    def _check_level(self, candidate: "Signature | Family") -> None:
        expected = _degrees(self.members[0])
        actual = _degrees(candidate)
        if expected != actual:
            raise ValueError(
                f"Unequal degrees or depths: {expected} and {actual}, from the lowest level up."
            )

    def _span_in(self, frame: Frame) -> Floats:
        _, singular, right = np.linalg.svd(self._lifted(self.members, frame), full_matrices=False)
        rank = self._rank
        if rank is None:
            rank = int((singular > self._tolerance * singular[0]).sum())
        return np.asarray(right[:rank])

    def _lifted(self, members: "Sequence[Signature | Family]", frame: Frame) -> Floats:
        points = np.array([_flattened(member, frame) for member in members])
        width = points.shape[1]
        target = width
        while math.comb(target + self.degree, self.degree) > _MOST_FEATURES and target > 1:
            target -= 1
        if target < width:
            points = points @ random_projection(width, target, seed=0)
        lifted = monomials(points, self.degree)
        return np.asarray(lifted / np.linalg.norm(lifted, axis=1, keepdims=True))


def _flattened(member: Signature | Family, frame: Frame) -> Floats:
    """A projector's upper triangle. A family gives I − T, whose span is the smaller."""
    rows = member._basis_in(frame).T if isinstance(member, Signature) else member._span_in(frame)
    if rows.shape[1] > 100:
        rows = rows @ random_projection(rows.shape[1], 100, seed=0)
    projector = rows.T @ rows
    # An entry off the diagonal stands for two, so √2 keeps distances between projectors.
    weighted = projector * np.sqrt(2 - np.eye(len(projector)))
    return np.asarray(weighted[np.triu_indices(len(projector))])


def _leaves(member: Signature | Family) -> list[Signature]:
    return [member] if isinstance(member, Signature) else member._leaves


def _degrees(member: Signature | Family) -> list[int]:
    """Return the degree at each level, from the lowest up."""
    if isinstance(member, Signature):
        return [member.degree]
    return [*_degrees(member.members[0]), member.degree]
