"""The entries of the verdict: its measures for one pair of concepts at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from composcope.analyses.parallelism import two_way
from composcope.analyses.transfer import Cells, Reading, in_trained_cells
from composcope.core.arrays import Integers
from composcope.core.crossval import additive_predictions
from composcope.core.design import PairTable
from composcope.core.folds import (
    MOST_SAMPLED,
    SHUFFLES,
    Fold,
    image_folds,
    leverage,
    pair_folds,
    sampled_rows,
)
from composcope.core.sample import CanonicalSample
from composcope.core.training import DECISIONS_ONLY, train
from composcope.core.uncertainty import Estimate, freedom_of, training_inflation

# With every cell in training, the training rows add less variance than to pair transfer.
_SEEN_INFLATION = training_inflation(variance=1.6)

Pair = tuple[int, int]


@dataclass(frozen=True)
class Entry:
    """One metric of the concept `pair[0]`, read across `pair[1]`. Where the metric is pair
    transfer, it has its `cells` too, and says if the concept is `encoded`. The logistic probe's has
    the number of `rows` that it used."""

    metric: str
    pair: Pair
    estimate: Estimate
    chance: float = 0.0
    cells: Cells | None = None
    encoded: bool = True
    rows: int = 0
    warning: str = ""


class PairStudy:
    """For some `concepts`, whose labels every row of the sample must have."""

    def __init__(
        self, sample: CanonicalSample, concepts: Sequence[int], seed: int, quick: bool
    ) -> None:
        self.sample, self._seed, self._quick = sample, seed, quick
        self._concepts = concepts
        # One probe per fold serves all pairs of concepts, as every cell is in training.
        self._folds = image_folds(sample, seed)
        self._seen = np.zeros(sample.codes.shape, dtype=np.int16)
        predictions = additive_predictions(sample, self._folds, concepts) if self._folds else []
        for fold, predicted in zip(self._folds, predictions, strict=True):
            self._seen[np.flatnonzero(fold.test)[:, None], [*concepts]] = predicted
        self.encoded = {concept: self._is_encoded(concept) for concept in concepts}

    def _is_encoded(self, concept: int) -> bool:
        """False if the probe reads it no better than chance, in cells that it was trained on."""
        sizes, kappas = self.sample.space.sizes, []
        for other in set(self._concepts) - {concept}:
            table = PairTable.of(self.sample.codes, sizes, (concept, other))
            if (kappa := self._seen_reading(table, 0).kappa()).value > kappa.half_width():
                return True
            kappas.append(kappa)
        # With too few trials even a perfect score would not be significant.
        return not any(kappa.half_width() < 1 for kappa in kappas)

    def _seen_reading(self, table: PairTable, side: int) -> Reading:
        folds = [replace(fold, test=in_trained_cells(fold, table.cell_of)) for fold in self._folds]
        predicted = [self._seen[fold.test, table.pair[side]] for fold in folds]
        return Reading(table, side, self.sample.units, folds, predicted, _SEEN_INFLATION)

    def entries(self, pair: Pair) -> list[Entry]:
        table = PairTable.of(self.sample.codes, self.sample.space.sizes, pair)
        found, folds = [*self._parallelism(table)], pair_folds(self.sample, table, self._seed)
        predictions = additive_predictions(self.sample, folds, pair) if folds else []
        unseen = _readings(self.sample, table, folds, predictions)
        for side, ordered in enumerate([pair, (pair[1], pair[0])]):
            seen = self._seen_reading(table, side)
            if not np.isnan(seen.right).all():
                found.append(Entry("pair_transfer_seen", ordered, seen.kappa(), seen.chance()))
            if unseen:
                reading = unseen[side]
                cells = None if self._quick else Cells.of(reading, seen)
                found.append(
                    Entry(
                        "pair_transfer",
                        ordered,
                        reading.kappa(),
                        reading.chance(),
                        cells,
                        self.encoded[ordered[0]],
                    )
                )
                if not (self._quick or np.isnan(seen.right + reading.right).all()):
                    found.append(Entry("pair_transfer_gap", ordered, reading.gap_below(seen)))
        return found

    def _parallelism(self, table: PairTable) -> Iterator[Entry]:
        analysis, grouped = two_way(self.sample, table), self.sample.groups is not None
        visits, negligible = (
            analysis.visits,
            1e-10 * self.sample.residuals.fit.raw_total / self.sample.count,
        )
        found = analysis.both(negligible)
        warning = (
            f"No pair of values has two {'groups' if grouped else 'rows'}, so noise "
            "cannot be told from an interaction, and lowers parallelism. Add repeats."
        ) * (not analysis.has_repeats)
        freedom = freedom_of(1 / np.bincount(visits.cell_of)[visits.cell_of], visits.unit_of)
        for pair, (value, deviations) in zip([table.pair, table.pair[::-1]], found, strict=False):
            estimate = Estimate(value, deviations, freedom).with_draws([], SHUFFLES)
            yield Entry("parallelism", pair, estimate, warning=warning)


def logistic_entries(sample: CanonicalSample, pair: Pair, seed: int) -> list[Entry]:
    """On a sample of the rows, and with fewer folds."""
    table = PairTable.of(sample.codes, sample.space.sizes, pair)
    rows = sampled_rows(sample, table.cell_of, MOST_SAMPLED, seed)
    drawn, chosen = sample.subset(rows, share_axes=True), np.isin(np.arange(sample.count), rows)
    folds, predictions = [], []
    for fold in pair_folds(sample, table, seed, every=False):
        trained = fold.train[sample.original_of[rows]] & drawn.is_original
        if (test := fold.test & chosen).any() and trained.any():
            probe = train(drawn, "logistic", trained, pair, tolerance=DECISIONS_ONLY)
            places = np.flatnonzero(test[rows])
            predictions.append(drawn.reader.predict(probe, places[np.argsort(rows[places])]))
            folds.append(replace(fold, test=test))
    readings = _readings(sample, table, folds, predictions)
    return [
        Entry("pair_transfer_logistic", ordered, reading.kappa(), reading.chance(), rows=len(rows))
        for ordered, reading in zip([pair, (pair[1], pair[0])], readings, strict=False)
    ]


def _readings(
    sample: CanonicalSample, table: PairTable, folds: list[Fold], predictions: list[Integers]
) -> list[Reading]:
    """For each of the two concepts, or none if there are no folds."""
    if not folds:
        return []
    # All folds are alike in size, so a few stand for all.
    leverages = [leverage(table.cells, table.sizes, table.cell_of, fold) for fold in folds[:4]]
    inflation, units = training_inflation(float(np.mean(leverages))), sample.units
    return [
        Reading(table, side, units, folds, [codes[:, side] for codes in predictions], inflation)
        for side in (0, 1)
    ]
