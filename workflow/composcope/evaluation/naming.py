"""Which pair of concepts the verdict names. The findings, figures and repair all follow it."""

from collections.abc import Collection
from typing import NamedTuple

import pandas as pd

from composcope.evaluation.twins import NOTABLE_GAP


class Candidate(NamedTuple):
    """`concept`, read across `other`. It is not `eligible` if either is not encoded, unless it has
    a clear excess."""

    concept: str
    other: str
    eligible: bool


def is_clear(excess: float, low: float) -> bool:
    return excess >= NOTABLE_GAP and low > 0


def candidates(pairs: pd.DataFrame, not_encoded: Collection[str]) -> list[Candidate]:
    """From the table `pairs`: by their clear excess, largest first, and then by pair transfer."""
    excess, transfer = {}, {}
    for row in pairs.to_dict("records"):
        names = row["concept"], row["other"]
        if row["metric"] == "pair_transfer":
            transfer[names] = round(row["value"], 6)
        elif row["metric"] == "pair_transfer_excess" and is_clear(row["value"], row["low"]):
            excess[names] = round(row["value"], 6)
    found = [
        Candidate(*names, names in excess or not set(names) & set(not_encoded))
        for names in transfer
    ]
    return sorted(
        found, key=lambda each: (not each.eligible, -excess.get(each[:2], 0), transfer[each[:2]])
    )
