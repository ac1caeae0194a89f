"""From the verdict's entries to its scores. A concept's is its lowest entry, floored at 0."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from composcope.analyses.cells import Cells
from composcope.analyses.entries import Entry
from composcope.analyses.outcomes import NOTABLE_GAP
from composcope.analyses.twins import candidates, is_clear
from composcope.core.arrays import Integers
from composcope.core.design import Pair
from composcope.core.metrics import Key, Measured, estimate_results
from composcope.core.results import Results, combine
from composcope.core.space import ConceptSpace
from composcope.core.uncertainty import Estimate, lowest_of, mean_of
from composcope.util.messages import listing

SCORES = ("pair_transfer", "pair_transfer_seen", "pair_transfer_logistic", "parallelism")
_GAPS = ("pair_transfer_gap", "pair_transfer_gap_additive", "pair_transfer_excess")


class Figure(NamedTuple):
    value: float
    low: float
    high: float


class Scoreboard:
    """Collects the targets' entries.

    An estimate has a deviation for every row, and 40 concepts have 1,560 ordered pairs. So of most
    entries only the `figures` are kept, and whole estimates only for each concept's two lowest.
    """

    def __init__(self, space: ConceptSpace, targets: list[int]) -> None:
        self.targets = targets
        self.figures: dict[str, dict[Pair, Figure]] = defaultdict(dict)
        self.notable_gaps: dict[Pair, Estimate] = {}
        self.cells: dict[Pair, Cells] = {}
        self.errors: dict[Pair, tuple[float, float]] = {}
        self.gap_ends: dict[Pair, tuple[float, float]] = {}
        self.chances: dict[tuple[str, Pair], float] = {}
        self.logistic_rows: list[int] = []
        # The findings look at every gap, so those intervals must hold together.
        self.comparisons = len(targets) * (len(space.names) - 1)
        self._space = space
        self._encoded: dict[int, bool] = {}
        self._two_lowest: dict[str, dict[int, list[Entry]]] = {metric: {} for metric in SCORES}
        self._warnings: list[str] = []

    def add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.concept in self.targets:
                self._add(entry)

    def _add(self, entry: Entry) -> None:
        self.figures[entry.metric][entry.pair] = self._figure(entry)
        if entry.metric in SCORES:
            self._keep_if_low(entry)
        if entry.metric == "pair_transfer_gap":
            self.gap_ends[entry.pair] = entry.falls_to, entry.falls_to + entry.estimate.value
        if entry.metric == "pair_transfer_gap" and entry.estimate.value >= NOTABLE_GAP:
            as_one_part = np.array([entry.estimate.standard_error])
            self.notable_gaps[entry.pair] = replace(entry.estimate, deviations=as_one_part)
        if entry.metric in ("pair_transfer", "pair_transfer_seen"):
            self.chances[entry.metric, entry.pair] = entry.chance
            self._encoded[entry.concept] = self._encoded.get(entry.concept, False) or entry.encoded
        if entry.cells:
            self.cells[entry.pair] = entry.cells
            self.errors[entry.pair] = entry.errors
        if entry.rows:
            self.logistic_rows.append(entry.rows)
        if entry.warning:
            self._warnings.append(entry.warning)

    def _figure(self, entry: Entry) -> Figure:
        if entry.metric in _GAPS:
            return Figure(*entry.estimate.row((-2, 2), self.comparisons))
        if entry.metric == "parallelism":
            return Figure(*entry.estimate.row((0, 1)))
        always_wrong = -1 / (self._space.sizes[entry.concept] - 1)
        return Figure(*entry.estimate.row((always_wrong, 1)))

    def _keep_if_low(self, entry: Entry) -> None:
        smaller = replace(entry.estimate, deviations=entry.estimate.deviations.astype(np.float32))
        lowest = self._two_lowest[entry.metric].setdefault(entry.concept, [])
        lowest.append(replace(entry, estimate=smaller))
        # Of equal entries the first comes first, whatever their round-off.
        lowest.sort(key=lambda each: round(each.estimate.value, 6))
        del lowest[2:]

    def is_encoded(self, concept: int) -> bool:
        """Say whether it is read above chance in seen cells, or could not be tested there."""
        return self._encoded.get(concept, True)

    def clear_excesses(self) -> dict[Pair, float]:
        """Return the excess over the twins of each pair that fails to compose."""
        excesses = self.figures["pair_transfer_excess"].items()
        return {pair: each.value for pair, each in excesses if is_clear(each.value, each.low)}

    def named_pair(self) -> Pair | None:
        """Return the concept, and the one that it is read across, that the verdict names."""
        names = self._space.names
        not_encoded = [names[concept] for concept in self.targets if not self.is_encoded(concept)]
        for candidate in candidates(self._table(), not_encoded):
            if candidate.eligible:
                return names.index(candidate.concept), names.index(candidate.other)
        return None

    def weakest_pairs(self) -> list[Pair]:
        """Return the pair that decides each tested target's outcome.

        That is the named pair, or else its largest clear excess, or else its lowest pair transfer.
        """
        tested = self._two_lowest["pair_transfer"]
        pair_of = {concept: entries[0].pair for concept, entries in tested.items()}
        excesses = self.clear_excesses()
        for pair in sorted(excesses, key=lambda pair: excesses[pair]):
            pair_of[pair[0]] = pair
        named_pair = self.named_pair()
        if named_pair is not None:
            pair_of[named_pair[0]] = named_pair
        return sorted(pair_of.values())

    def results(self, unit_names: Integers | None = None, by_split: bool = False) -> Results:
        """Return each concept's scores, their means over the concepts, and the table of entries."""
        names = self._space.names
        measured: dict[Key, Measured] = {}
        for metric, two_lowest in self._two_lowest.items():
            scores = {concept: _score(entries) for concept, entries in two_lowest.items()}
            overall = mean_of([score.estimate for score in scores.values()])
            chances = [score.chance for score in scores.values()]
            measured[metric, ""] = Measured(overall, float(np.mean(chances)) if chances else np.nan)
            for concept in self.targets:
                unknown = Measured(Estimate.unknown(), np.nan)
                measured[metric, names[concept]] = scores.get(concept, unknown)

        warnings = list(self._warnings)
        untested = [names[i] for i in self.targets if i not in self._two_lowest["pair_transfer"]]
        if untested and by_split:
            warnings.append(
                f"The training rows lack no pair of values of {listing(untested)} that the other "
                "rows have. So pair_transfer leaves that out."
            )
        elif untested:
            warnings.append(
                f"No pair of values of {listing(untested)} can be held out: each is needed to link "
                "the values in training. So pair_transfer leaves that out."
            )
        entries = Results({"pairs": self._table()}, warnings)
        return combine([estimate_results(measured, unit_names), entries])

    def _table(self) -> pd.DataFrame:
        names = self._space.names
        records = [
            (names[concept], names[other], metric, *figure)
            for metric in (*SCORES, *_GAPS, "cosine")
            for (concept, other), figure in sorted(self.figures[metric].items())
        ]
        return pd.DataFrame(records, columns=["concept", "other", "metric", "value", "low", "high"])


def _score(two_lowest: list[Entry]) -> Measured:
    estimate = lowest_of([entry.estimate for entry in two_lowest])
    # Clearly below 0, the floor is all that new data could give.
    if estimate.value + estimate.half_width() < 0:
        estimate = estimate.widened(0)
    floored = replace(estimate, value=max(estimate.value, 0.0))
    return Measured(floored, max(two_lowest[0].chance, 0.0))
