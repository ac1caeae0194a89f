"""Recover atomic concepts from concepts that are unions of them."""

from collections.abc import Sequence

from composcope.signatures.features import feature_count
from composcope.signatures.signature import SAME, Signature, shared_frame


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
