"""Each target's outcome: the one decision that the first answer puts into words."""

from enum import StrEnum
from math import isnan

# From this pair transfer on, a score is high. It is a convention.
CARRIES_OVER = 0.9
# A smaller gap between seen and new pairs is not worth a repair, however certain it is.
NOTABLE_GAP = 0.05


class Outcome(StrEnum):
    """From the worst to the best."""

    UNREADABLE = "unreadable"  # Not clearly above chance, even in seen pairs.
    BREAKS = "breaks"  # A clear excess over the twin.
    LOSES = "loses"  # A notable gap, perhaps for want of rows.
    HARD = "hard"  # A low score, in seen and new pairs alike.
    UNTESTED = "untested"  # A low score, and no seen pair could be tested.
    UNKNOWN = "unknown"  # No pair can be held out.
    CARRIES_OVER = "carries_over"  # A high score.

    @property
    def rank(self) -> int:
        """0 for the worst."""
        return list(Outcome).index(self)


def outcome_of(*, encoded: bool, has_clear_excess: bool, new: float, seen: float) -> Outcome:
    """Decide from a target's scores in `new` and in `seen` pairs. NaN is one that is not known."""
    # The scores count as they are printed, so that no answer contradicts its own figures.
    new = round(new, 2)
    gap = round(round(seen, 2) - new, 2)
    if not encoded:
        return Outcome.UNREADABLE
    if has_clear_excess:
        return Outcome.BREAKS
    if isnan(new):
        return Outcome.UNKNOWN
    if gap >= NOTABLE_GAP:
        return Outcome.LOSES
    if new >= CARRIES_OVER:
        return Outcome.CARRIES_OVER
    return Outcome.UNTESTED if isnan(seen) else Outcome.HARD
