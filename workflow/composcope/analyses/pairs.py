"""The verdict: pair transfer and parallelism, for every two concepts of which one is a target.

`measure_pairs` has the steps. `entries` measures one pair, `twins` tests its gap, and `scoreboard`
turns the entries into scores for each concept and for the model. `targets` gives the outcomes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, permutations

import numpy as np

from composcope.analyses.cells import cell_tables
from composcope.analyses.entries import Entry, PairStudy, StudySettings, logistic_entries
from composcope.analyses.geometry import cosine_between_halves
from composcope.analyses.scoreboard import SCORES, Scoreboard
from composcope.analyses.targets import target_tables
from composcope.analyses.twins import twin_entries
from composcope.core.arrays import Integers, in_parallel
from composcope.core.design import Pair, concept_slices
from composcope.core.folds import SHUFFLES, two_halves
from composcope.core.results import Results, combine, rows_used
from composcope.core.sample import CanonicalSample, ScreenedSample
from composcope.core.space import BLANK, ConceptSpace, quantities
from composcope.core.uncertainty import Estimate

# After the largest few gaps, only significant ones are worth the cost of their twins.
_GAPS_ALWAYS_TESTED = 3

PairMeasure = Callable[[CanonicalSample, Pair], list[Entry]]
"""Measures one pair of concepts, on rows that all have both labels."""


def measure_pairs(
    screened: ScreenedSample,
    seed: int,
    targets: Sequence[str] | None = None,
    circular: Mapping[str, float] | None = None,
    quick: bool = False,
) -> Results:
    """Return the verdict's tables.

    If `quick`, there are only the additive probe's scores and parallelism. The user's split, if
    there is one, then says which rows the probe may train on.
    """
    sample = screened.compact.canonical
    by_split = quick and sample.split is not None
    settings = StudySettings(seed, quick, by_split, quantities(sample.space, circular))
    board = Scoreboard(screened.space, screened.space.targets(targets))
    concepts = range(len(sample.space.names))
    pairs = [pair for pair in combinations(concepts, 2) if set(pair) & set(board.targets)]
    board.add(_for_each_pair(sample, pairs, _additive_measure(sample, settings), "Pairs"))
    if quick:
        return board.results(sample.unit_names, by_split)

    _test_against_twins(sample, board, seed)
    # Logistic fits are costly, so they are made only for each concept's weakest pair.
    unordered = sorted({(min(pair), max(pair)) for pair in board.weakest_pairs()})
    board.add(_for_each_pair(sample, unordered, partial(logistic_entries, seed=seed), "Logistic"))
    board.add(_cosines(sample, seed))
    return combine(
        [
            board.results(sample.unit_names),
            cell_tables(screened.space, sample, board.cells, board.named_pair()),
            target_tables(sample, board),
            rows_used("pair_transfer_logistic", min(board.logistic_rows, default=0)),
        ]
    )


def collapsed_results(space: ConceptSpace, targets: Sequence[str] | None) -> Results:
    """Return the quick tables for embeddings that are all the same, and so score 0."""
    board = Scoreboard(space, space.targets(targets))
    metrics = [metric for metric in SCORES if metric != "pair_transfer_logistic"]
    for pair in permutations(range(len(space.names)), 2):
        board.add(Entry(metric, pair, Estimate.unknown(0.0)) for metric in metrics)
    return board.results()


def _additive_measure(sample: CanonicalSample, settings: StudySettings) -> PairMeasure:
    if sample.has_blanks:
        return lambda rows, pair: PairStudy(rows, pair, settings).entries(pair)
    # All pairs have the same rows, and so share their sums and their probes for seen cells.
    study = PairStudy(sample, range(len(sample.space.names)), settings)
    return lambda _, pair: study.entries(pair)


def _for_each_pair(
    sample: CanonicalSample, pairs: list[Pair], measure: PairMeasure, label: str
) -> Iterator[Entry]:
    """Apply the `measure` to each pair, on the rows that have both of its labels."""

    def of_pair(pair: Pair) -> list[Entry]:
        rows = _rows_with_both(sample, pair)
        if len(rows) == sample.count:
            return measure(sample, pair)
        if any(len(np.unique(column)) < 2 for column in sample.codes[rows][:, pair].T):
            return []
        return [_in_whole(entry, sample, rows) for entry in measure(sample.subset(rows), pair)]

    bytes_each = 400 * sample.count + 240 * sample.dimension**2
    return chain.from_iterable(in_parallel(of_pair, pairs, label, bytes_each))


def _rows_with_both(sample: CanonicalSample, pair: Pair) -> Integers:
    return np.flatnonzero((sample.codes[:, pair] != BLANK).all(axis=1))


def _in_whole(entry: Entry, sample: CanonicalSample, rows: Integers) -> Entry:
    """Renumber the deviations and the examples of an entry for some `rows`, as in the sample."""
    # An entry has a deviation for each of its units, and then one for each shuffle.
    places = np.concatenate([np.unique(sample.units[rows]), np.arange(-SHUFFLES, 0)])
    deviations = np.zeros(sample.units.max() + 1 + SHUFFLES)
    deviations[places] = entry.estimate.deviations
    entry = replace(entry, estimate=replace(entry.estimate, deviations=deviations))
    if entry.cells is None:
        return entry
    return replace(entry, cells=replace(entry.cells, rows=rows[entry.cells.rows]))


def _test_against_twins(sample: CanonicalSample, board: Scoreboard, seed: int) -> None:
    """Add the excess over the twins for each gap that could decide an outcome or the repair."""
    gaps = {pair: gap for pair, gap in board.notable_gaps.items() if board.is_encoded(pair[0])}

    def test(pair: Pair) -> None:
        rows = _rows_with_both(sample, pair)
        labelled = sample if len(rows) == sample.count else sample.subset(rows)
        board.add(twin_entries(labelled, pair, seed, gaps[pair], board.comparisons))

    largest_first = sorted(gaps, key=lambda pair: -round(gaps[pair].value, 6))
    for place, pair in enumerate(largest_first):
        excesses = board.clear_excesses()
        could_be_largest = gaps[pair].value > max(excesses.values(), default=0)
        is_undecided = all(broken != pair[0] for broken, _ in excesses)
        is_significant = board.figures["pair_transfer_gap"][pair].low > 0
        is_worth_testing = is_significant or place < _GAPS_ALWAYS_TESTED
        if (could_be_largest and is_worth_testing) or (is_undecided and is_significant):
            test(pair)

    named_pair = board.named_pair()
    if named_pair in gaps and named_pair not in board.figures["pair_transfer_excess"]:
        test(named_pair)


def _cosines(sample: CanonicalSample, seed: int) -> list[Entry]:
    """Return the cosine between each two concepts' factors, if both halves identify them."""
    fits = [sample.fit_factors(np.flatnonzero(fold.test)) for fold in two_halves(sample, seed)]
    if not fits or not all(fit.identified for fit in fits):
        return []
    by_half = [[fit.factors[head] for fit in fits] for head in concept_slices(sample.space.sizes)]
    entries = []
    for first, second in combinations(range(len(by_half)), 2):
        cosine = Estimate.unknown(cosine_between_halves(by_half[first], by_half[second]))
        entries += [
            Entry("cosine", (first, second), cosine),
            Entry("cosine", (second, first), cosine),
        ]
    return entries
