"""The verdict's measures, for each two concepts: pair transfer, parallelism and the cosine."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, permutations, product

import numpy as np
import pandas as pd

from composcope.analyses.entries import Entry, Pair, PairStudy, logistic_entries
from composcope.analyses.geometry import cosine_between_halves
from composcope.analyses.transfer import Cells, cell_tables
from composcope.analyses.twins import NOTABLE_GAP, candidates, is_clear, twin_entries
from composcope.core.arrays import Integers, in_parallel
from composcope.core.design import concept_slices
from composcope.core.folds import SHUFFLES, two_halves
from composcope.core.results import Results, combine, rows_used
from composcope.core.sample import CanonicalSample, ScreenedSample
from composcope.core.space import BLANK, ConceptSpace
from composcope.core.uncertainty import Estimate, Key, estimate_results, lowest_of, mean_of
from composcope.util.messages import listing

_GAPS_ALWAYS_TESTED = 3
_GAPS = ("pair_transfer_gap", "pair_transfer_gap_additive", "pair_transfer_excess")
_METRICS = ("pair_transfer", "pair_transfer_seen", "pair_transfer_logistic", "parallelism")


def measure_pairs(
    screened: ScreenedSample, seed: int, targets: Sequence[str] | None = None, quick: bool = False
) -> Results:
    """If `quick`, without the logistic probe, the cosines and the cells."""
    space, sample = screened.space, screened.compact.canonical
    concepts, scores = range(len(space.names)), _Scores(space, space.targets(targets))
    pairs = [pair for pair in combinations(concepts, 2) if set(pair) & set(scores.targets)]
    # Without blanks all pairs have the same rows, and so share their sums and their seen probes.
    shared = None if (sample.codes == BLANK).any() else PairStudy(sample, concepts, seed, quick)

    def entries(rows: CanonicalSample, pair: Pair) -> list[Entry]:
        return (shared or PairStudy(rows, pair, seed, quick)).entries(pair)

    scores.add(_for_pairs(sample, pairs, entries, "Pairs"))
    if quick:
        return scores.results(sample.unit_names)
    chosen = _test_against_twins(sample, scores, seed)
    weakest = {i: lowest[0].pair for i, lowest in scores.lowest["pair_transfer"].items()}
    weakest |= {chosen[0]: chosen} if chosen else {}
    pairs = sorted({(min(pair), max(pair)) for pair in weakest.values()})
    scores.add(_for_pairs(sample, pairs, partial(logistic_entries, seed=seed), "Logistic"))
    scores.add(_cosines(sample, seed))
    transfer = {pair: scores.rows["pair_transfer"][pair][0] for pair in weakest.values()}
    cells = cell_tables(space, sample, scores.cells, transfer, scores.encoded, chosen)
    used = rows_used("pair_transfer_logistic", min(scores.logistic_rows, default=0))
    return combine([scores.results(sample.unit_names), cells, used])


def _test_against_twins(sample: CanonicalSample, scores: "_Scores", seed: int) -> Pair | None:
    """Add the excess of every gap that could decide which pair is named, and return that pair."""
    gaps = {pair: gap for pair, gap in scores.gaps.items() if scores.encoded[pair[0]]}
    excesses = scores.rows["pair_transfer_excess"]

    def test(pair: Pair) -> None:
        rows = _rows_with(sample, pair)
        own = sample if len(rows) == sample.count else sample.subset(rows)
        scores.add(twin_entries(own, pair, seed, gaps[pair], scores.comparisons))

    for place, pair in enumerate(sorted(gaps, key=lambda pair: -round(gaps[pair].value, 6))):
        largest = max((row[0] for row in excesses.values() if is_clear(*row[:2])), default=0)
        is_significant = scores.rows["pair_transfer_gap"][pair][1] > 0
        if gaps[pair].value > largest and (place < _GAPS_ALWAYS_TESTED or is_significant):
            test(pair)
    chosen = scores.chosen()
    if chosen in gaps and chosen not in excesses:
        test(chosen)
    return chosen


def _rows_with(sample: CanonicalSample, pair: Pair) -> Integers:
    return np.flatnonzero((sample.codes[:, pair] != BLANK).all(axis=1))


def collapsed_results(space: ConceptSpace, targets: Sequence[str] | None) -> Results:
    """The quick tables for embeddings that are all the same, from which nothing can be read."""
    scores, zero = _Scores(space, space.targets(targets)), Estimate.unknown(0.0)
    metrics = [metric for metric in _METRICS if metric != "pair_transfer_logistic"]
    pairs = permutations(range(len(space.names)), 2)
    scores.add(Entry(metric, pair, zero) for pair, metric in product(pairs, metrics))
    return scores.results()


def _for_pairs(
    sample: CanonicalSample,
    pairs: list[Pair],
    work: Callable[[CanonicalSample, Pair], list[Entry]],
    label: str,
) -> Iterator[Entry]:
    """Each pair is given the rows that have both of its labels."""

    def of_pair(pair: Pair) -> list[Entry]:
        rows = _rows_with(sample, pair)
        if len(rows) == sample.count:
            return work(sample, pair)
        if any(len(np.unique(column)) < 2 for column in sample.codes[rows][:, pair].T):
            return []
        # The parts of its intervals and its examples are numbered as in the whole sample.
        parts = np.r_[np.unique(sample.units[rows]), -SHUFFLES:0]

        def in_whole(entry: Entry) -> Entry:
            deviations = np.zeros(sample.units.max() + 1 + SHUFFLES)
            deviations[parts] = entry.estimate.deviations
            cells = entry.cells and replace(entry.cells, rows=rows[entry.cells.rows])
            return replace(
                entry, estimate=replace(entry.estimate, deviations=deviations), cells=cells
            )

        return [*map(in_whole, work(sample.subset(rows), pair))]

    size = 400 * sample.count + 240 * sample.dimension**2
    return chain.from_iterable(in_parallel(of_pair, pairs, label, size))


def _cosines(sample: CanonicalSample, seed: int) -> list[Entry]:
    halves = [np.flatnonzero(fold.test) for fold in two_halves(sample, seed)]
    fits = [*map(sample.fit_factors, halves)]
    if not fits or not all(fit.identified for fit in fits):
        return []
    factors = [[fit.factors[head] for fit in fits] for head in concept_slices(fits[0].sizes)]
    return [
        Entry("cosine", pair, Estimate.unknown(cosine_between_halves(factors[i], factors[j])))
        for i, j in combinations(range(len(factors)), 2)
        for pair in ((i, j), (j, i))
    ]


class _Scores:
    """Collects the targets' entries. An estimate has a number for every row, so it keeps only each
    concept's two lowest."""

    def __init__(self, space: ConceptSpace, targets: list[int]) -> None:
        self._space, self.targets = space, targets
        self._warnings: list[str] = []
        self.encoded = [False] * len(space.names)
        self.logistic_rows: list[int] = []
        self.rows: dict[str, dict[Pair, tuple[float, ...]]] = defaultdict(dict)
        self.lowest: dict[str, dict[int, list[Entry]]] = {metric: {} for metric in _METRICS}
        self.cells: dict[Pair, Cells] = {}
        self.gaps: dict[Pair, Estimate] = {}
        # The findings look at every gap, so those intervals must hold together.
        self.comparisons = len(targets) * (len(space.names) - 1)

    def add(self, entries: Iterable[Entry]) -> None:
        sizes = self._space.sizes
        for entry in entries:
            concept, estimate = entry.pair[0], entry.estimate
            if concept not in self.targets:
                continue
            self._warnings += filter(None, [entry.warning])
            self.logistic_rows += filter(None, [entry.rows])
            bounds, comparisons = (-1 / (sizes[concept] - 1), 1), 1
            if entry.metric in _GAPS:
                bounds, comparisons = (-2, 2), self.comparisons
            if entry.metric == "pair_transfer_gap" and estimate.value >= NOTABLE_GAP:
                error = np.array([np.linalg.norm(estimate.deviations)])
                self.gaps[entry.pair] = replace(estimate, deviations=error)
            bounds = (0, 1) if entry.metric == "parallelism" else bounds
            self.rows[entry.metric][entry.pair] = estimate.row(bounds, comparisons)
            if entry.cells:
                self.cells[entry.pair] = entry.cells
                self.encoded[concept] |= entry.encoded
            # Of equal entries the first comes first, whatever their round-off.
            lowest = self.lowest.get(entry.metric, {})
            smaller = replace(estimate, deviations=estimate.deviations.astype(np.float32))
            both = [*lowest.get(concept, []), replace(entry, estimate=smaller)]
            lowest[concept] = sorted(both, key=lambda entry: round(entry.estimate.value, 6))[:2]

    def table(self) -> pd.DataFrame:
        records = [
            (self._space.names[i], self._space.names[j], metric, *row)
            for metric in (*_METRICS, *_GAPS, "cosine")
            for (i, j), row in sorted(self.rows[metric].items())
        ]
        return pd.DataFrame(records, columns=["concept", "other", "metric", "value", "low", "high"])

    def chosen(self) -> Pair | None:
        names = self._space.names
        not_encoded = [names[i] for i in self.lowest["pair_transfer"] if not self.encoded[i]]
        for concept, other, eligible in candidates(self.table(), not_encoded):
            if eligible:
                return names.index(concept), names.index(other)
        return None

    def results(self, unit_names: Integers | None = None) -> Results:
        """A concept's score is its lowest entry, floored at 0. The overall score is their mean."""
        names = self._space.names
        estimates: dict[Key, tuple[Estimate, float]] = {}
        for metric, lowest in self.lowest.items():
            scores = {names[concept]: _floored(entries) for concept, entries in lowest.items()}
            chances = [chance for _, chance in scores.values()]
            overall = mean_of([estimate for estimate, _ in scores.values()])
            estimates[metric, ""] = overall, float(np.mean(chances)) if chances else np.nan
            for name in (names[concept] for concept in self.targets):
                estimates[metric, name] = scores.get(name, (Estimate.unknown(), np.nan))
        warnings = [*self._warnings]
        if untested := [names[i] for i in self.targets if i not in self.lowest["pair_transfer"]]:
            warnings.append(
                f"No pair of values of {listing(untested)} can be held out: each is needed to link "
                "the values in training. So pair_transfer leaves that out."
            )
        return combine(
            [estimate_results(estimates, unit_names), Results({"pairs": self.table()}, warnings)]
        )


def _floored(entries: list[Entry]) -> tuple[Estimate, float]:
    estimate = lowest_of([entry.estimate for entry in entries])
    if estimate.value + estimate.half_width() < 0:
        estimate = estimate.widened(0)
    return replace(estimate, value=max(estimate.value, 0.0)), max(entries[0].chance, 0.0)
