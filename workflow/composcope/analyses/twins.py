"""Is the fall from seen to new pairs the embedding's doing?

A probe does worse on new pairs even if the embeddings are exact sums plus noise, because it must
extrapolate from noisy means. An additive twin has the data's factors, counts and noise, and no
interaction. So its gap is the part that more rows would close, and the excess is the rest.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from composcope.analyses.entries import Entry
from composcope.analyses.outcomes import NOTABLE_GAP
from composcope.analyses.transfer import Reading, in_trained_cells
from composcope.analyses.twin_rows import Twin, TwinMaker
from composcope.core.crossval import additive_predictions
from composcope.core.design import Pair, PairTable
from composcope.core.folds import Fold, image_folds, pair_folds
from composcope.core.sample import CanonicalSample
from composcope.core.uncertainty import Estimate

# Their mean then adds an eighth to the variance of the embedding's own gap.
TWINS = 8


def twin_entries(
    sample: CanonicalSample, pair: Pair, seed: int, gap: Estimate, comparisons: int
) -> list[Entry]:
    """Return the twins' gap for `pair[0]` read across `pair[1]`, and the excess of `gap` over it.

    Twins are drawn until there are `TWINS`, or until the excess is beyond doubt.
    """
    twin_gaps: list[float] = []
    for twin_gap in _twin_gaps(sample, pair, seed):
        twin_gaps.append(twin_gap)
        count = len(twin_gaps)
        if count < 2:
            continue
        mean = float(np.mean(twin_gaps))
        deviations = np.subtract(twin_gaps, mean) / np.sqrt(count * (count - 1))
        additive_gap = Estimate(mean, deviations, count - 1, gap.resolution)
        # Additive data would be one more twin, so the interval is one of prediction.
        excess = replace(additive_gap.widened(np.sqrt(count + 1)), value=gap.value - mean)
        margin = max(excess.half_width(comparisons), gap.half_width(comparisons))
        if count == TWINS or excess.value - margin > NOTABLE_GAP:
            break
    return [
        Entry("pair_transfer_gap_additive", pair, additive_gap),
        Entry("pair_transfer_excess", pair, excess),
    ]


def _twin_gaps(sample: CanonicalSample, pair: Pair, seed: int) -> Iterator[float]:
    """Yield one twin's gap after another. Each is scored on the data's own folds."""
    table = PairTable.of(sample.codes, sample.space.sizes, (min(pair), max(pair)))
    side = table.pair.index(pair[0])
    new_folds = pair_folds(sample, table, seed)
    seen_folds = [in_trained_cells(fold, table.cell_of) for fold in image_folds(sample, seed)]

    def reading(twin: Twin, folds: list[Fold]) -> Reading:
        answers = [codes[:, 0] for codes in additive_predictions(twin, folds, pair[:1])]
        return Reading(table, side, sample.units, folds, answers, inflation=1)

    for twin in TwinMaker(sample, np.random.default_rng([seed, 34])):
        yield reading(twin, new_folds).gap_below(reading(twin, seen_folds)).value


class Candidate(NamedTuple):
    """`concept`, read across `other`, as a pair that the verdict could name.

    It is not `eligible` if either concept is not encoded, unless it has a clear excess.
    """

    concept: str
    other: str
    eligible: bool


def is_clear(excess: float, low: float) -> bool:
    """Say whether an excess over the twins, with this lower bound, shows a failure to compose."""
    return excess >= NOTABLE_GAP and low > 0


def candidates(pairs: pd.DataFrame, not_encoded: Collection[str]) -> list[Candidate]:
    """Rank the rows of the table `pairs`: by clear excess, and then by the lowest pair transfer."""
    transfer = {}
    clear_excess = {}
    for row in pairs.to_dict("records"):
        names = row["concept"], row["other"]
        if row["metric"] == "pair_transfer":
            transfer[names] = round(row["value"], 6)
        elif row["metric"] == "pair_transfer_excess" and is_clear(row["value"], row["low"]):
            clear_excess[names] = round(row["value"], 6)

    def is_eligible(names: tuple[str, str]) -> bool:
        return names in clear_excess or set(names).isdisjoint(not_encoded)

    def rank(names: tuple[str, str]) -> tuple[bool, float, float]:
        return not is_eligible(names), -clear_excess.get(names, 0), transfer[names]

    return [Candidate(*names, is_eligible(names)) for names in sorted(transfer, key=rank)]
