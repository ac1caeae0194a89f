"""The entries of the verdict: its measures for one pair of concepts at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from composcope.analyses.cells import Cells
from composcope.analyses.parallelism import two_way
from composcope.analyses.transfer import Reading, in_new_cells, in_trained_cells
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
    split_folds,
)
from composcope.core.sample import CanonicalSample
from composcope.core.space import Quantity
from composcope.core.training import DECISIONS_ONLY, train
from composcope.core.uncertainty import Estimate, satterthwaite, training_inflation

# With every cell in training, the training rows add less variance than to pair transfer.
_SEEN_INFLATION = training_inflation(variance=1.6)
# An effect under this share of the rows' variance is float64 round-off.
_ROUND_OFF = 1e-10


@dataclass(frozen=True)
class Entry:
    """One metric of the concept `pair[0]`, read across `pair[1]`.

    An entry of pair transfer has its `cells` too, and a numeric concept's has its `errors`.
    A gap `falls_to` the score in new pairs on its own rows, which are those tested both ways. The
    logistic probe's has the number of `rows` that it used. `encoded` is false if the concept is not
    read above chance even in seen cells.
    """

    metric: str
    pair: Pair
    estimate: Estimate
    chance: float = 0.0
    cells: Cells | None = None
    errors: tuple[float, float] = (np.nan, np.nan)
    falls_to: float = np.nan
    encoded: bool = True
    rows: int = 0
    warning: str = ""

    @property
    def concept(self) -> int:
        return self.pair[0]


@dataclass(frozen=True)
class StudySettings:
    """If `quick`, there are no cells and no gaps. `quantities` has the numeric concepts.

    `by_split` trains on the user's training rows alone, and tests the cells that those lack.
    """

    seed: int
    quick: bool = False
    by_split: bool = False
    quantities: Mapping[int, Quantity] = field(default_factory=dict)


class PairStudy:
    """The additive probe's entries for some `concepts`, whose labels every row must have."""

    def __init__(
        self, sample: CanonicalSample, concepts: Sequence[int], settings: StudySettings
    ) -> None:
        self._sample = sample
        self._concepts = concepts
        self._settings = settings
        # One probe per fold serves all pairs of concepts, as no cell is held out.
        if settings.by_split:
            self._seen_folds = split_folds(sample)
        else:
            self._seen_folds = image_folds(sample, settings.seed)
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
        if self._settings.by_split:
            folds = [in_new_cells(fold, table) for fold in self._seen_folds]
            folds = [fold for fold in folds if fold.test.any()]
        else:
            folds = pair_folds(sample, table, self._settings.seed)
        unseen = _readings(sample, table, folds, additive_predictions(sample, folds, pair))
        for side in (0, 1):
            seen = self._seen_reading(table, side)
            if not np.isnan(seen.right).all():
                entries.append(self._entry("pair_transfer_seen", seen))
            if unseen:
                entries += self._transfer(unseen[side], seen)
        return entries

    def _entry(self, metric: str, reading: Reading) -> Entry:
        encoded = self._encoded[reading.pair[0]]
        return Entry(metric, reading.pair, reading.kappa(), reading.chance(), encoded=encoded)

    def _transfer(self, unseen: Reading, seen: Reading) -> Iterator[Entry]:
        entry = self._entry("pair_transfer", unseen)
        if self._settings.quick:
            yield entry
            return
        quantity = self._settings.quantities.get(entry.concept)
        if quantity is not None:
            entry = replace(entry, errors=unseen.errors(quantity))
        yield replace(entry, cells=Cells.of(unseen, seen))
        tested_both_ways = ~np.isnan(seen.right + unseen.right)
        if tested_both_ways.any():
            gap = unseen.gap_below(seen)
            yield Entry("pair_transfer_gap", unseen.pair, gap, falls_to=unseen.kappa_beside(seen))

    def _is_encoded(self, concept: int) -> bool:
        """Say whether the probe beats chance in cells that it was trained on, or might do so."""
        could_have_shown_it = False
        for other in set(self._concepts) - {concept}:
            table = PairTable.of(self._sample.codes, self._sample.space.sizes, (concept, other))
            reading = self._seen_reading(table, 0)
            if np.isnan(reading.right).all():
                continue
            kappa = reading.kappa()
            if kappa.value - max(reading.chance(), 0) > kappa.half_width():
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
