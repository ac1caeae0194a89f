"""The verdict's measures, for each two concepts: pair transfer, parallelism and the cosine."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from composcope.arrays import Integers
from composcope.concepts.design import concept_slices
from composcope.concepts.pairs import PairTable
from composcope.evaluation.cells import Cells, cell_tables
from composcope.evaluation.folds import (
    SHUFFLES,
    Fold,
    image_folds,
    leverage,
    pair_folds,
    sampled_rows,
)
from composcope.evaluation.residuals import Residuals
from composcope.evaluation.sample import Sample
from composcope.evaluation.summary import Key, estimate_results
from composcope.evaluation.training import DECISIONS_ONLY, additive_predictions, train
from composcope.evaluation.transfer import Reading, in_trained_cells
from composcope.evaluation.uncertainty import Estimate, lowest_of, mean_of, training_inflation
from composcope.geometry.additive import AdditiveFit
from composcope.geometry.orthogonality import cosine_between_halves
from composcope.geometry.parallelism import TwoWay, damping
from composcope.messages import listing
from composcope.parallel import in_parallel
from composcope.results import Results, combine, rows_used

ROWS_FOR_LOGISTIC = 4_000
MOST_PAIRS_FOR_LOGISTIC = 28
_METRICS = ("pair_transfer", "pair_transfer_seen", "pair_transfer_logistic", "parallelism")

Pair = tuple[int, int]


@dataclass(frozen=True)
class Entry:
    """One metric of the concept `pair[0]`, read across `pair[1]`. Where the metric is pair
    transfer, it has its `cells` too."""

    metric: str
    pair: Pair
    estimate: Estimate
    chance: float = 0.0
    cells: Cells | None = None


def measure_pairs(sample: Sample, seed: int, quick: bool = False) -> Results:
    """If `quick`, only the overall figures that need no logistic probe."""
    study = _Study(sample.canonical.compact, seed, quick)
    names = sample.space.names
    pairs = [*combinations(range(len(names)), 2)]
    scores = _Scores(sample)
    for entries in in_parallel(study.entries, pairs, "Pairs", study.bytes_for_a_pair):
        scores.add(entries)
    parts = [Results({}, study.warnings)]
    if untested := [
        name for i, name in enumerate(names) if i not in scores.lowest["pair_transfer"]
    ]:
        parts[0].warnings.append(
            f"No pair of values of {listing(untested)} can be held out: each is needed to link the "
            "values in training. So pair_transfer leaves that out."
        )
    if not quick:
        lowest = scores.lowest["pair_transfer"].values()
        weakest = {entry.pair: entry.estimate.value for entry, *_ in lowest}
        if len(pairs) > MOST_PAIRS_FOR_LOGISTIC:
            pairs = sorted({(min(pair), max(pair)) for pair in weakest})
        for entries in in_parallel(study.logistic, pairs, "Logistic", study.bytes_for_a_pair):
            scores.add(entries)
        scores.add(study.cosines())
        cells = cell_tables(sample.space, study.sample, scores.cells, weakest, study.encoded)
        parts += [cells, rows_used("pair_transfer_logistic", min(study.logistic_rows, default=0))]
    return combine([scores.results(), *parts])


class _Study:
    """Computes the entries of one pair of concepts at a time."""

    def __init__(self, sample: Sample, seed: int, quick: bool) -> None:
        self.sample, self._seed, self._quick = sample, seed, quick
        self.warnings: list[str] = []
        self.logistic_rows: list[int] = []
        self.bytes_for_a_pair = 400 * sample.count + 240 * sample.dimension**2
        self._residuals, concepts = Residuals(sample), range(len(sample.space.names))
        # One probe per fold serves all pairs of concepts, as every cell is in training.
        self._folds = image_folds(sample, seed)
        self._seen = np.zeros(sample.codes.shape, dtype=np.int16)
        predictions = additive_predictions(sample, self._folds, concepts) if self._folds else []
        for fold, predicted in zip(self._folds, predictions, strict=True):
            self._seen[fold.test] = predicted
        self.encoded = [self._is_encoded(concept) for concept in concepts]

    def _is_encoded(self, concept: int) -> bool:
        """False if the probe reads it no better than chance, in cells that it was trained on."""
        sizes, kappas = self.sample.space.sizes, []
        for other in set(range(len(sizes))) - {concept}:
            table = PairTable.of(self.sample.codes, sizes, (concept, other))
            if (kappa := self._seen_reading(table, 0).kappa()).value > kappa.half_width():
                return True
            kappas.append(kappa)
        # With too few trials even a perfect score would not be significant.
        return not any(kappa.half_width() < 1 for kappa in kappas)

    def _seen_reading(self, table: PairTable, side: int) -> Reading:
        folds = [replace(fold, test=in_trained_cells(fold, table.cell_of)) for fold in self._folds]
        predicted = [self._seen[fold.test, table.pair[side]] for fold in folds]
        return Reading(table, side, self.sample.units, folds, predicted, training_inflation())

    def _readings(
        self, table: PairTable, folds: list[Fold], predictions: list[Integers]
    ) -> list[Reading]:
        # All folds are alike in size, so one draw's leverage stands for all.
        leverages = [leverage(table.cells, table.sizes, table.cell_of, fold) for fold in folds[:4]]
        inflation, units = training_inflation(float(np.mean(leverages))), self.sample.units
        return [
            Reading(table, side, units, folds, [codes[:, side] for codes in predictions], inflation)
            for side in (0, 1)
        ]

    def entries(self, pair: Pair) -> list[Entry]:
        table = PairTable.of(self.sample.codes, self.sample.space.sizes, pair)
        found, folds = [*self._parallelism(table)], pair_folds(self.sample, table, self._seed)
        unseen = folds and self._readings(
            table, folds, additive_predictions(self.sample, folds, pair)
        )
        for side, ordered in enumerate([pair, (pair[1], pair[0])]):
            seen = self._seen_reading(table, side)
            if not np.isnan(seen.right).all():
                found.append(Entry("pair_transfer_seen", ordered, seen.kappa(), seen.chance()))
            if unseen:
                reading = unseen[side]
                cells = None if self._quick else Cells.of(reading, seen)
                found.append(
                    Entry("pair_transfer", ordered, reading.kappa(), reading.chance(), cells)
                )
                if not (self._quick or np.isnan(seen.right + reading.right).all()):
                    found.append(Entry("pair_transfer_gap", ordered, reading.gap_below(seen)))
        return found

    def _parallelism(self, table: PairTable) -> Iterator[Entry]:
        residuals, grouped = self._residuals, self.sample.groups is not None
        visits, (means, within) = residuals.visits(table), residuals.within_cells(table.cell_of)
        means = visits.means_by(visits.cell_of) if grouped else means
        damp = damping(within, residuals.fit.total)
        analysis = TwoWay(table, visits, means, residuals.fitted(table), damp)
        negligible = 1e-10 * residuals.fit.raw_total / self.sample.count
        found = analysis.both(negligible, [self.encoded[concept] for concept in table.pair])
        for pair, (value, deviations) in zip([table.pair, table.pair[::-1]], found, strict=False):
            estimate = Estimate(value, deviations, len(deviations) - 1)
            yield Entry("parallelism", pair, estimate.with_draws([], SHUFFLES))
        if found and not analysis.has_repeats:
            self.warnings = [
                f"No pair of values has two {'groups' if grouped else 'images'}, so image noise "
                "cannot be told from an interaction, and lowers parallelism. Add repeated images."
            ]

    def logistic(self, pair: Pair) -> list[Entry]:
        """On a sample of the rows, and with fewer folds."""
        table = PairTable.of(self.sample.codes, self.sample.space.sizes, pair)
        rows = sampled_rows(self.sample, table.cell_of, ROWS_FOR_LOGISTIC, self._seed)
        drawn, chosen = self.sample.subset(rows), np.isin(np.arange(self.sample.count), rows)
        folds, predictions = [], []
        for fold in pair_folds(self.sample, table, self._seed, every=False):
            if (test := fold.test & chosen).any() and fold.train[rows].any():
                probe = train(drawn, "logistic", fold.train[rows], pair, tolerance=DECISIONS_ONLY)
                places = np.flatnonzero(test[rows])
                predictions.append(drawn.predict(probe, places[np.argsort(rows[places])]))
                folds.append(replace(fold, test=test))
        self.logistic_rows.append(len(rows))
        readings = self._readings(table, folds, predictions) if folds else []
        return [
            Entry("pair_transfer_logistic", ordered, reading.kappa(), reading.chance())
            for ordered, reading in zip([pair, (pair[1], pair[0])], readings, strict=False)
        ]

    def cosines(self) -> list[Entry]:
        sample, no_span = self.sample, np.empty((self.sample.dimension, 0))
        half = np.any([fold.test for fold in self._folds[::2]], axis=0)
        halves = [np.flatnonzero(rows) for rows in (half, ~half) if rows.any()]
        fits = [AdditiveFit(sample.moments_of(sample.blocks(rows), no_span)) for rows in halves]
        if len(fits) < 2 or not all(fit.identified for fit in fits):
            return []
        factors = [[fit.factors[head] for fit in fits] for head in concept_slices(fits[0].sizes)]
        return [
            Entry("cosine", pair, Estimate.unknown(cosine_between_halves(factors[i], factors[j])))
            for i, j in combinations(range(len(factors)), 2)
            for pair in ((i, j), (j, i))
        ]


class _Scores:
    """Collects the entries. An estimate has a number for every row, so it keeps only each concept's
    two lowest."""

    def __init__(self, sample: Sample) -> None:
        self._space = sample.space
        self._rows: dict[str, dict[Pair, tuple[float, ...]]] = defaultdict(dict)
        self.lowest: dict[str, dict[int, list[Entry]]] = {metric: {} for metric in _METRICS}
        self.cells: dict[Pair, Cells] = {}

    def add(self, entries: list[Entry]) -> None:
        sizes = self._space.sizes
        for entry in entries:
            concept, estimate = entry.pair[0], entry.estimate
            bounds, comparisons = (-1 / (sizes[concept] - 1), 1), 1
            if entry.metric == "pair_transfer_gap":
                # The findings look at every gap, so the intervals must hold together.
                bounds, comparisons = (-2, 2), len(sizes) * (len(sizes) - 1)
            bounds = (0, 1) if entry.metric == "parallelism" else bounds
            self._rows[entry.metric][entry.pair] = estimate.row(bounds, comparisons)
            if entry.cells:
                self.cells[entry.pair] = entry.cells
            # Of equal entries the first comes first, whatever their round-off.
            lowest = self.lowest.get(entry.metric, {})
            both = [*lowest.get(concept, []), entry]
            lowest[concept] = sorted(both, key=lambda entry: round(entry.estimate.value, 6))[:2]

    def results(self) -> Results:
        """A concept's score is its lowest entry, floored at 0. The overall score is their mean."""
        names = self._space.names
        estimates: dict[Key, tuple[Estimate, float]] = {}
        for metric, lowest in self.lowest.items():
            scores = {names[concept]: _floored(entries) for concept, entries in lowest.items()}
            chances = [chance for _, chance in scores.values()]
            overall = mean_of([estimate for estimate, _ in scores.values()])
            estimates[metric, ""] = overall, float(np.mean(chances)) if chances else np.nan
            for name in names:
                estimates[metric, name] = scores.get(name, (Estimate.unknown(), np.nan))
        records = [
            (names[i], names[j], metric, *row)
            for metric in (*_METRICS, "pair_transfer_gap", "cosine")
            for (i, j), row in sorted(self._rows[metric].items())
        ]
        columns = ["concept", "other", "metric", "value", "low", "high"]
        table = pd.DataFrame(records, columns=columns)
        return combine([estimate_results(estimates), Results({"pairs": table})])


def _floored(entries: list[Entry]) -> tuple[Estimate, float]:
    estimate = lowest_of([entry.estimate for entry in entries])
    if estimate.value + estimate.half_width() < 0:
        estimate = estimate.widened(0)
    return replace(estimate, value=max(estimate.value, 0.0)), max(entries[0].chance, 0.0)
