"""A readout's training rows, and the way between the user's units and those that it is fitted in.

A readout is fitted to screened rows, centred and compact. Any other points must take the same
steps, and its weights must take them back.
"""

from dataclasses import dataclass, replace

import numpy as np

from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.sample import Sample, ScreenedSample
from composcope.core.screening import screen
from composcope.core.space import BLANK, ConceptSpace
from composcope.repair.readout import Joint, Readout
from composcope.repair.tuning import Validation


@dataclass(frozen=True)
class TrainedRows:
    """The training rows `as_given`, and `screened`, with one row for each set of copies."""

    as_given: Sample
    screened: ScreenedSample
    warnings: list[str]

    @classmethod
    def of(cls, whole: Sample, chosen: Mask) -> "TrainedRows":
        """Screen the chosen rows by themselves, so that no other row decides anything."""
        as_given = whole.alone(np.flatnonzero(chosen))
        screening = screen(as_given)
        return cls(as_given, screening.rows.without_copies(), screening.warnings())

    @property
    def space(self) -> ConceptSpace:
        """The values that training has."""
        return self.screened.space

    def centred(self, points: Floats) -> Floats:
        """Return points in the user's units in the screened columns, about the training mean."""
        return self.screened.scales.transform(points) - self.screened.reader.mean

    def transform(self, points: Floats) -> Floats:
        """Return points in the user's units as a readout is fitted to them."""
        return self.screened.compact.span.transform(self.centred(points))

    def from_compact(self, readout: Readout) -> Readout:
        """Turn a readout of `transform`'s points into one of `centred` points."""
        span = self.screened.compact.span
        return Readout(
            [
                replace(joint, weights=span.inverse_transform(joint.weights))
                for joint in readout.joints
            ]
        )

    def in_own_units(self, readout: Readout) -> Readout:
        """Turn a readout of `centred` points into one of the user's."""

        def converted(joint: Joint) -> Joint:
            offsets = (joint.weights @ self.screened.reader.mean)[joint.uses].sum(axis=1)
            weights = self.screened.scales.weights_for_input(joint.weights)
            return replace(joint, weights=weights, bias=joint.bias - offsets)

        return Readout([converted(joint) for joint in readout.joints])

    def mean_and_factors(self) -> tuple[Floats, Floats]:
        """Return the mean of the full grid and the (Σnᵢ, d) factors, in the user's units."""
        fit = self.screened.fit_factors()
        scales = self.screened.scales
        mean = scales.inverse_transform(fit.intercept + self.screened.reader.mean)
        return mean, scales.inverse_steps(fit.factors)

    def validation(self, whole: Sample, chosen: Mask) -> Validation | None:
        """Return those of the chosen rows that have every label, and only trained values."""
        rows = np.flatnonzero(chosen)
        codes = recoded(whole.codes[rows], whole.space, self.space)
        known = (codes != BLANK).all(axis=1)
        if not known.any():
            return None
        return Validation(self.transform(whole.reader.raw(rows[known])), codes[known])


def recoded(codes: Integers, source: ConceptSpace, target: ConceptSpace) -> Integers:
    """Return codes of the `source` space as codes of the `target`. Other values become `BLANK`."""
    columns = []
    for column, own, wanted in zip(codes.T, source.values, target.values, strict=True):
        code_of = {value: code for code, value in enumerate(wanted)}
        # The last entry is the one that BLANK, which is −1, looks up.
        new_codes = np.array([*(code_of.get(value, BLANK) for value in own), BLANK])
        columns.append(new_codes[column])
    return np.column_stack(columns)


def untrained_values(space: ConceptSpace, trained: ConceptSpace) -> list[tuple[str, str]]:
    """Return each concept's name with each of its values that training lacks."""
    columns = zip(space.names, space.values, map(set, trained.values), strict=True)
    return [
        (name, value) for name, values, kept in columns for value in values if value not in kept
    ]
