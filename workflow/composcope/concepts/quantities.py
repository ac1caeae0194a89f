"""Concepts whose values are numbers, on a line or around a circle."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from composcope.common.arrays import Floats
from composcope.common.messages import listing
from composcope.concepts.space import ConceptSpace


@dataclass(frozen=True)
class Quantity:
    """A concept's values as `numbers`. If it is circular, they repeat after `period`."""

    numbers: Floats
    period: float | None = None

    def gaps(self, first: Floats, second: Floats) -> Floats:
        """Absolute differences, the short way round."""
        gaps = np.abs(first - second)
        if self.period is None:
            return gaps
        return np.minimum(gaps % self.period, -gaps % self.period)


def quantities(space: ConceptSpace, circular: Mapping[str, float] | None) -> dict[int, Quantity]:
    """By the index of each concept whose values are all numbers."""
    if not isinstance(circular := circular or {}, Mapping):
        raise ValueError(
            f"circular maps concepts to periods, as in {{'angle': 360}}, unlike {circular!r}."
        )
    periods = {space.concept_index(name): period for name, period in circular.items()}
    found = {}
    for index, (name, values) in enumerate(zip(space.names, space.values, strict=True)):
        numbers = pd.to_numeric(pd.Series(values), errors="coerce").to_numpy(float)
        period = periods.get(index)
        if index in periods:
            if not (isinstance(period, Real) and 0 < float(period) < np.inf):
                raise ValueError(
                    f"The period of {name!r} must be a positive number, not {period!r}."
                )
            if not np.isfinite(numbers).all():
                raise ValueError(
                    f"{name!r} is circular, but has values that are no numbers: {listing(values)}."
                )
            if np.ptp(numbers) > float(period) * 1.001:
                raise ValueError(
                    f"{name!r} runs from {numbers.min():g} to {numbers.max():g}, which is more "
                    f"than its period of {period:g}. Give the period in the labels' own units."
                )
        if np.isfinite(numbers).all():
            found[index] = Quantity(numbers, period)
    return found
