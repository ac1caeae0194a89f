"""The readouts that have something to tune, each tuned in the same way on training rows alone.

Ours mixes two scores of a pair of values, each divided by its spread. The *gated Gaussian* is the
Mahalanobis distance to the pair's additive mean, with a gate. The other is `crm`.
"""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from composcope.core.additive import AdditiveFit
from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.design import concept_slices, renumbered
from composcope.core.discriminants import additive_probe
from composcope.core.folds import held_out_folds, sampled_rows
from composcope.core.logistic import fit_logistic, principal_axes
from composcope.core.probe import NEVER, Spread
from composcope.core.sample import Sample
from composcope.core.training import DECISIONS_ONLY
from composcope.repair.baselines import CellScorer, crm
from composcope.repair.gates import Gate, TopCells

PENALTIES = (1.0, 1e-1, 1e-2, 1e-3, 1e-4)
WEIGHTS = (0.3, 0.5, 0.15, 0.7)
"""The shares of `crm` in the mix. Of equally good ones, the first is taken.

`crm` alone is no candidate. It would help on raw pixels, but the validation folds have fewer cells
than the final fit, which favours it: on pretrained encoders it is chosen too often, and costs more.
"""
MARGIN_SHARE = 0.5
"""A seen cell wins only with this share of its training images' median margin."""
RARE_SHARE = 0.1
"""A cell with under this share of the images of a typical image's cell is treated as unseen."""

_USUAL_PENALTY = 1e-2
_ENOUGH_ROWS = 1000


# An iterative fit holds its rows in memory: so many take 600 MB in 768 dimensions.
MOST_ITERATED = 200_000


def iterated_rows(sample: Sample, chosen: Mask) -> Integers:
    """The chosen rows, or a sample of them, in an order that does not depend on the user's."""
    canonical = sample.canonical
    drawn = np.zeros(sample.count, dtype=bool)
    drawn[sampled_rows(canonical, canonical.combination_of, MOST_ITERATED, 0)] = True
    return canonical.order[(chosen & drawn)[canonical.order]]


def cell_counts(codes: Integers, sizes: Sequence[int]) -> Integers:
    """The (n₁, n₂) table for (N, 2) codes."""
    return np.bincount(codes @ [sizes[1], 1], minlength=sizes[0] * sizes[1]).reshape(sizes)


def familiar(counts: Integers) -> Mask:
    return np.asarray(counts >= RARE_SHARE * (counts**2).sum() / counts.sum())


def spread_of(heads: Sequence[Floats]) -> float:
    """How much an image's scores differ between the cells."""
    return float(np.sqrt(sum(logits.var(axis=1).mean() for logits in heads))) or 1.0


class Candidates:
    """The readouts of one pair of concepts from some training rows, for centred points."""

    def __init__(self, sample: Sample, rows: Mask, pair: tuple[int, int]) -> None:
        self._sample, self._rows, self._pair = sample, rows, pair
        self.sizes = sample.space.sizes[pair[0]], sample.space.sizes[pair[1]]
        ordered = iterated_rows(sample, rows)
        self._points, self._codes = (
            sample.reader.take(ordered, np.float32),
            sample.codes[ordered][:, pair],
        )
        self.counts = cell_counts(self._codes, self.sizes)
        self._path = crm(self._points, self._codes, self.sizes, sample.features, PENALTIES)
        self._crms: dict[float, CellScorer] = {}

    def crm(self, penalty: float) -> CellScorer:
        for weaker in PENALTIES[len(self._crms) : PENALTIES.index(penalty) + 1]:
            self._crms[weaker] = next(self._path)
        return self._crms[penalty]

    def logistic(self, penalty: float) -> CellScorer:
        present, codes = renumbered(self._codes)
        sizes, features = [*map(len, present)], self._sample.features
        probe = fit_logistic(
            self._points, codes, sizes, features, DECISIONS_ONLY, self._axes, penalty
        )
        return CellScorer.of_probe(probe.with_unseen_values(present, self.sizes))

    def additive(self) -> CellScorer:
        return CellScorer.of_probe(additive_probe(self._fit, self._sample.features, self._pair))

    def mixed(self, penalty: float, weight: float) -> tuple[Floats, Gate]:
        """The two heads' weights, and their gate."""
        gaussian, margins = self._gaussian
        parts = [(gaussian, 1 - weight), (self.crm(penalty), weight)]
        scaled = [(part, share / spread_of(part.heads(self._points))) for part, share in parts]
        weights = np.sum([part.weights * scale for part, scale in scaled], axis=0)
        bias = np.sum([part.bias * scale for part, scale in scaled], axis=0)
        return weights, Gate(self._pair, margins, MARGIN_SHARE * scaled[0][1], bias)

    @cached_property
    def _axes(self) -> Spread:
        return principal_axes(self._points)

    @cached_property
    def _fit(self) -> AdditiveFit:
        return AdditiveFit(self._sample.moments(self._rows))

    @cached_property
    def _gaussian(self) -> tuple[CellScorer, Floats]:
        """With each familiar cell's median margin."""
        probe = additive_probe(self._fit, self._sample.features, self._pair, jointly=True)
        second = self._fit.factors[concept_slices(self._fit.sizes)[self._pair[1]]]
        # The squared distance to a sum of two factors has a term for their overlap.
        bias = CellScorer.of_probe(probe).bias - probe.heads[0] @ second.T
        scorer, seen = CellScorer(probe.weights, bias), familiar(self.counts)
        margins = np.zeros(seen.size)
        if not seen.all():
            top_cells = scorer.top_cells(self._points, seen, ~seen)
            medians = pd.Series(top_cells.margin).groupby(self._codes @ [self.sizes[1], 1]).median()
            # A margin over values that training lacks is endless, and then no gate is needed.
            margins[medians.index] = medians.where(medians < -NEVER / 2, 0)
        return scorer, np.where(seen, np.maximum(margins.reshape(seen.shape), 1e-12), 0)


@dataclass(frozen=True)
class _Trial:
    """Candidates, with the centred points and the cells of rows that they were not fitted on."""

    candidates: Candidates
    points: Floats
    cells: Integers


class TunedPair:
    """For a `compact` training sample. `validation` has centred points and their codes.

    Without those, folds each hold out some images, and some of the seen cells as well.
    """

    def __init__(
        self,
        sample: Sample,
        pair: tuple[int, int],
        seed: int,
        validation: tuple[Floats, Integers] | None,
    ) -> None:
        self.final = Candidates(sample, np.ones(sample.count, dtype=bool), pair)
        self._trials: list[_Trial] = []
        self._penalty: float | None = None
        place = [self.final.sizes[1], 1]
        if validation is not None:
            self._trials.append(_Trial(self.final, validation[0], validation[1][:, pair] @ place))
        else:
            folds = held_out_folds(sample.canonical, pair, seed)
            for fold in (fold for fold in folds if fold.train.sum() > 1):
                rows, candidates = (
                    iterated_rows(sample, fold.test),
                    Candidates(sample, fold.train, pair),
                )
                cells = sample.codes[rows][:, pair] @ place
                self._trials.append(_Trial(candidates, sample.reader.take(rows), cells))
                if sum(len(trial.cells) for trial in self._trials) >= _ENOUGH_ROWS:
                    break

    def _score(self, top_cells_of: Callable[[Candidates, Floats, Mask], TopCells]) -> float:
        """The harmonic mean of the accuracies on familiar cells and on the others."""
        rights, familiars = [np.zeros(0)], [np.zeros(0, dtype=bool)]
        for trial in self._trials:
            top_cells = top_cells_of(trial.candidates, trial.points, trial.candidates.counts > 0)
            rights.append(top_cells.winner == trial.cells)
            familiars.append(familiar(trial.candidates.counts).ravel()[trial.cells])
        right, usual = np.concatenate(rights), np.concatenate(familiars)
        # The trace keeps the other side in play where one is never right.
        shares = [right[side].mean() + 1e-3 for side in (usual, ~usual) if side.any()]
        return float(statistics.harmonic_mean(shares or [0]))

    def _best_penalty(self, fit: Callable[[Candidates, float], CellScorer]) -> float:
        """From the strongest on, past the usual one only while that helps: weak ones are slow."""

        def score(penalty: float) -> float:
            return self._score(lambda found, x, seen: fit(found, penalty).top_cells(x, seen, ~seen))

        best, highest = PENALTIES[0], -np.inf
        for penalty in PENALTIES:
            found = score(penalty)
            # Of equally good ones, the nearest to the usual is taken.
            if found > highest or (found == highest and penalty >= _USUAL_PENALTY):
                best, highest = penalty, found
            elif penalty <= _USUAL_PENALTY:
                break
        return best

    @property
    def _crm_penalty(self) -> float:
        # Not a cached_property, whose lock in Python 3.11 would make all threads take turns.
        if self._penalty is None:
            self._penalty = self._best_penalty(Candidates.crm)
        return self._penalty

    def logistic(self) -> CellScorer:
        return self.final.logistic(self._best_penalty(Candidates.logistic))

    def crm(self) -> CellScorer:
        return self.final.crm(self._crm_penalty)

    def mixed(self) -> tuple[Floats, Gate]:
        def top_cells(weight: float, found: Candidates, points: Floats, seen: Mask) -> TopCells:
            weights, gate = found.mixed(self._crm_penalty, weight)
            first, second = np.split(points @ weights.T, [found.sizes[0]], axis=1)
            return gate.top_cells(first, second, seen, ~seen)

        best = max(WEIGHTS, key=lambda weight: self._score(partial(top_cells, weight)))
        return self.final.mixed(self._crm_penalty, best)
