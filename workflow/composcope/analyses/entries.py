"""The entries of the verdict: its measures for one pair of concepts at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from composcope.analyses.cells import Cells
from composcope.analyses.parallelism import two_way
from composcope.analyses.transfer import Reading, in_trained_cells
from composcope.core.arrays import Integers
from composcope.core.crossval import additive_predictions
from composcope.core.design import Pair, PairTable
from composcope.core.folds import (
    FOLDS,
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
from composcope.core.uncertainty import Estimate, satterthwaite, training_inflation

# With every cell in training, the training rows add less variance than to pair transfer.
_SEEN_INFLATION = training_inflation(variance=1.6)
# An effect under this share of the rows' variance is float64 round-off.
_ROUND_OFF = 1e-10


@dataclass(frozen=True)
class Entry:
    """One metric of the concept `pair[0]`, read across `pair[1]`.

    An entry of pair transfer has its `cells` too, and says whether the concept is `encoded`.
    The logistic probe's has the number of `rows` that it used.
    """

    metric: str
    pair: Pair
    estimate: Estimate
    chance: float = 0.0
    cells: Cells | None = None
    encoded: bool = True
    rows: int = 0
    warning: str = ""

    @property
    def concept(self) -> int:
        return self.pair[0]


class PairStudy:
    """The additive probe's entries for some `concepts`, whose labels every row must have.

    If it is `quick`, there are no cells and no gaps.
    """

    def __init__(
        self, sample: CanonicalSample, concepts: Sequence[int], seed: int, quick: bool
    ) -> None:
        self._sample = sample
        self._concepts = concepts
        self._seed = seed
        self._quick = quick
        # One probe per fold serves all pairs of concepts, as every cell is in training.
        self._seen_folds = image_folds(sample, seed)
        self._seen_answers = np.zeros(sample.codes.shape, dtype=np.int16)
        predictions = additive_predictions(sample, self._seen_folds, concepts)
        for fold, predicted in zip(self._seen_folds, predictions, strict=True):
            self._seen_answers[np.flatnonzero(fold.test)[:, None], list(concepts)] = predicted
        self._encoded = {concept: self._is_encoded(concept) for concept in concepts}

    def entries(self, pair: Pair) -> list[Entry]:
        """Return the entries of each of the two concepts, read across the other."""
        sample = self._sample
        table = PairTable.of(sample.codes, sample.space.sizes, pair)
        entries = list(self._parallelism(table))
        folds = pair_folds(sample, table, self._seed)
        unseen = _readings(sample, table, folds, additive_predictions(sample, folds, pair))
        for side in (0, 1):
            seen = self._seen_reading(table, side)
            if not np.isnan(seen.right).all():
                entries.append(Entry("pair_transfer_seen", seen.pair, seen.kappa(), seen.chance()))
            if unseen:
                entries += self._transfer(unseen[side], seen)
        return entries

    def _transfer(self, unseen: Reading, seen: Reading) -> Iterator[Entry]:
        yield Entry(
            "pair_transfer",
            unseen.pair,
            unseen.kappa(),
            unseen.chance(),
            cells=None if self._quick else Cells.of(unseen, seen),
            encoded=self._encoded[unseen.pair[0]],
        )
        tested_both_ways = ~np.isnan(seen.right + unseen.right)
        if not self._quick and tested_both_ways.any():
            yield Entry("pair_transfer_gap", unseen.pair, unseen.gap_below(seen))

    def _is_encoded(self, concept: int) -> bool:
        """Say whether the probe beats chance in cells that it was trained on, or might do so."""
        could_have_shown_it = False
        for other in set(self._concepts) - {concept}:
            table = PairTable.of(self._sample.codes, self._sample.space.sizes, (concept, other))
            kappa = self._seen_reading(table, 0).kappa()
            if kappa.value > kappa.half_width():
                return True
            # With too few trials, even a perfect score would not be significant.
            could_have_shown_it |= kappa.half_width() < 1
        return not could_have_shown_it

    def _seen_reading(self, table: PairTable, side: int) -> Reading:
        folds = [in_trained_cells(fold, table.cell_of) for fold in self._seen_folds]
        answers = [self._seen_answers[fold.test, table.pair[side]] for fold in folds]
        return Reading(table, side, self._sample.units, folds, answers, _SEEN_INFLATION)

    def _parallelism(self, table: PairTable) -> Iterator[Entry]:
        sample = self._sample
        analysis = two_way(sample, table)
        warning = ""
        if not analysis.has_repeats:
            units = "rows" if sample.groups is None else "groups"
            warning = (
                f"No pair of values has two {units}, so noise cannot be told from an interaction, "
                "and lowers parallelism. Add repeats."
            )
        cell_of = analysis.visits.cell_of
        degrees_of_freedom = satterthwaite(
            1 / np.bincount(cell_of)[cell_of], analysis.visits.unit_of
        )
        negligible = _ROUND_OFF * sample.residuals.fit.raw_total / sample.count
        both_ways = [table.pair, table.pair[::-1]]
        for pair, (value, deviations) in zip(both_ways, analysis.both(negligible), strict=False):
            estimate = Estimate(value, deviations, degrees_of_freedom).with_draws([], SHUFFLES)
            yield Entry("parallelism", pair, estimate, warning=warning)


def logistic_entries(sample: CanonicalSample, pair: Pair, seed: int) -> list[Entry]:
    """Return the logistic probe's pair transfer, from a draw of the rows and with fewer folds."""
    table = PairTable.of(sample.codes, sample.space.sizes, pair)
    rows = sampled_rows(sample, table.cell_of, MOST_SAMPLED, seed)
    drawn = sample.subset(rows, share_axes=True)
    place_in_draw = np.full(sample.count, -1)
    place_in_draw[rows] = np.arange(len(rows))

    folds = []
    predictions = []
    for fold in pair_folds(sample, table, seed, every=False):
        # A set of copies trains with the first of its rows that was drawn.
        trained = fold.train[sample.original_of[rows]] & drawn.is_original
        tested = fold.test & (place_in_draw >= 0)
        if tested.any() and trained.any():
            probe = train(drawn, "logistic", trained, pair, tolerance=DECISIONS_ONLY)
            predictions.append(drawn.reader.predict(probe, place_in_draw[tested]))
            folds.append(replace(fold, test=tested))
    return [
        Entry("pair_transfer_logistic", each.pair, each.kappa(), each.chance(), rows=len(rows))
        for each in _readings(sample, table, folds, predictions)
    ]


def _readings(
    sample: CanonicalSample, table: PairTable, folds: list[Fold], predictions: list[Integers]
) -> list[Reading]:
    """Return a reading of each of the two concepts in held-out cells, or none without folds."""
    if not folds:
        return []
    # All folds are alike in size, so a few stand for all.
    leverages = [leverage(table.cells, table.sizes, table.cell_of, fold) for fold in folds[:FOLDS]]
    inflation = training_inflation(float(np.mean(leverages)))
    readings = []
    for side in (0, 1):
        answers = [codes[:, side] for codes in predictions]
        readings.append(Reading(table, side, sample.units, folds, answers, inflation))
    return readings
