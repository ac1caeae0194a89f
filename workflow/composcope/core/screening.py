"""The one step from checked rows to those that the verdict, binding and the readouts take.

Four things could each decide a score without saying anything about the encoder. Each has a file:

- columns in other units (`scaling`), which are standardised if held-out rows favour that;
- copies of a row (`copies`), which are marked, so that folds keep them together;
- wild rows (`wild`), which are pulled in;
- values with a handful of rows (`rare`), which the verdict leaves out.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from composcope.core.arrays import Integers, Mask
from composcope.core.columns import Columns
from composcope.core.copies import find_copies
from composcope.core.rare import LEAST_ROWS, find_rare_values
from composcope.core.sample import Sample, ScreenedSample
from composcope.core.scaling import choose_scales
from composcope.core.scenes import Objects
from composcope.core.wild import WILD, Winsoriser
from composcope.util.messages import listing


@dataclass(frozen=True)
class Screening:
    """What `screen` made of a sample. Its `rows` are all of the sample's, in the same order."""

    rows: ScreenedSample
    wild_rows: Integers
    has_rare_value: Mask
    rare_values: dict[str, list[str]]

    @cached_property
    def evidence(self) -> ScreenedSample:
        """The rows that a verdict rests on: all but those with a rare value."""
        if not self.has_rare_value.any():
            return self.rows
        return self.rows.alone(np.flatnonzero(~self.has_rare_value))

    def warnings(self) -> list[str]:
        """Tell the user what was done."""
        rows, warnings = self.rows, []
        if len(self.wild_rows):
            warnings.append(
                f"An embedding that lies over {WILD} times as far out as is typical is pulled in "
                f"to the typical distance. Check {rows.describe(self.wild_rows)}."
            )
        copies = np.flatnonzero(~rows.is_original)
        if len(copies):
            example = [rows.original_of[copies[0]], copies[0]]
            warnings.append(
                f"{len(copies):,} of {rows.count:,} rows are copies or near-copies of others, "
                f"such as {rows.describe(example)}. Each set of copies trains as one row, and "
                "counts once in an interval. Pass `groups` if you know which rows belong together."
            )
        for name, values in self.rare_values.items():
            warnings.append(
                f"In {name!r}, {listing(values)} has under {LEAST_ROWS} rows, far fewer than the "
                "other values, so the verdict leaves it out. Readouts still train on it. If it is "
                "a slip, correct it."
            )
        if rows.scales.standardises:
            warnings.append(
                "The columns were standardised: they differ in spread, and held-out rows are read "
                "better when each has one standard deviation."
            )
        return warnings


def screen(sample: Sample, objects: Objects | None = None) -> Screening:
    """Scale the columns, mark the copies, pull in the wild rows, and find the rare values."""
    scales = choose_scales(sample, Columns.of(sample))
    marked = sample.changed(copy_sets=find_copies(sample, scales))
    winsoriser = Winsoriser.fit(marked, scales)
    rows = winsoriser.applied_to(marked)
    if not scales.changes_nothing:
        rows = rows.mapped(lambda block, _: scales.transform(block))
    screened = rows.converted(ScreenedSample, scales=scales)
    has_rare_value, rare_values = find_rare_values(screened, objects)
    return Screening(screened, winsoriser.wild_rows, has_rare_value, rare_values)
