"""Choose each method's penalty, our readout's mix and its temperature, on held-out rows.

A *trial* fits a method to some training rows, and scores it on others. Those are the user's
validation rows, or else folds that hold out some rows and some whole cells. The setting with the
best trials is then fitted to all training rows. Our readout and its rivals are tuned alike.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from statistics import harmonic_mean
from typing import NamedTuple

import numpy as np

from composcope.core.additive import AdditiveFit
from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.design import concept_slices, distinct_combinations, one_hot
from composcope.core.folds import Fold, held_out_folds, quarters, two_halves
from composcope.core.probe import Probe
from composcope.core.sample import CompactSample
from composcope.repair.linking import Link
from composcope.repair.methods import (
    ENOUGH_ROWS,
    USUAL_CRM_SHARE,
    USUAL_PENALTY,
    Gaussians,
    Training,
    gaussians_of,
    iterated_rows,
    mixed,
)
from composcope.repair.readout import Joint
from composcope.repair.temperature import HeldOut, calibrating_factor

PENALTIES = (1.0, 1e-1, USUAL_PENALTY, 1e-3, 1e-4)
# The shares of `crm` in the mix. Of equally good ones, the first is taken.
CRM_SHARES = (USUAL_CRM_SHARE, 0.5, 0.15, 0.7)

Method = Callable[[Training, Sequence[float]], Iterator[Joint]]
"""A method of `Training` that yields one fit for each penalty."""


@dataclass(frozen=True)
class Validation:
    """The user's validation rows, in the coordinates of the training rows, with all their codes."""

    points: Floats
    codes: Integers


@dataclass(frozen=True)
class TuningData:
    """The training rows, and what decides how a readout of them is judged.

    Only rows that `have_real_labels` are ever scored. The others had a blank filled in.
    """

    sample: CompactSample
    have_real_labels: Mask
    validation: Validation | None
    targets: Sequence[int]
    seed: int

    @property
    def all_rows(self) -> Mask:
        return np.ones(self.sample.count, dtype=bool)

    def tested_in(self, fold: Fold) -> Validation:
        """Return the rows by which a fit to the fold's training rows is judged."""
        rows = iterated_rows(self.sample, fold.test & self.have_real_labels)
        return Validation(self.sample.reader.take(rows), self.sample.codes[rows])

    def can_use(self, fold: Fold) -> bool:
        return bool(fold.train.sum() > 1 and (fold.test & self.have_real_labels).any())


@dataclass(frozen=True)
class Candidate:
    """One setting of one method: its fit in each trial, and its fit to all training rows."""

    trial_fits: list[Joint]
    final_fit: Joint

    @classmethod
    def from_fits(cls, fits: Sequence[Joint]) -> "Candidate":
        """Take the trials' fits, followed by the final one."""
        return cls(list(fits[:-1]), fits[-1])

    @property
    def fits(self) -> list[Joint]:
        return [*self.trial_fits, self.final_fit]


class Merit(NamedTuple):
    """How good a candidate's trials are, in familiar combinations and in the others.

    `all_right` is the harmonic mean of the two sides' shares of rows with every target right. Where
    that ties, as it does at 0, the mean accuracy of `each_target` decides. On each side, every
    combination weighs the same, since priors are added later.
    """

    all_right: float
    each_target: float


class Tuner:
    """Tunes the methods for one link of concepts. Each is fitted when it is first asked for."""

    def __init__(self, data: TuningData, link: Link) -> None:
        self._data = data
        self._link = link
        self._final = Training.of(data.sample, link, data.all_rows)
        self._trials: list[Training] = []
        self._held: list[HeldOut] = []
        for training, tested in self._planned_trials():
            codes = tested.codes[:, link.concepts]
            familiar = link.familiarity(data.sample.codes[training.rows], codes) >= 0.5
            self._trials.append(training)
            self._held.append(HeldOut(tested.points, codes, familiar))
        # The places, among the link's concepts, of those that a trial is judged by.
        places = list(range(len(link.concepts)))
        self._scored = [place for place in places if link.concepts[place] in data.targets] or places

    @cached_property
    def crm(self) -> Candidate:
        return self.with_best_penalty(Training.crm)

    @cached_property
    def additive(self) -> Candidate:
        return Candidate.from_fits([each.additive for each in self._gaussians])

    @cached_property
    def ours(self) -> Joint:
        """The best of the mixes, `crm` alone and `additive` alone, with its temperature."""
        margin = self._final.held_out_margin(self._data.seed)
        parts = []
        for training, gaussians, crm in zip(
            self._trainings, self._gaussians, self.crm.fits, strict=True
        ):
            gaussian = training.lowered(gaussians.joint, margin)
            parts.append((training.standardised(gaussian), training.standardised(crm)))
        mixes = [
            Candidate.from_fits([mixed(gaussian, crm, share) for gaussian, crm in parts])
            for share in CRM_SHARES
        ]

        # `crm` alone tends to win on seen pairs, so it competes only if unseen ones are tested too.
        tests_unfamiliar = any(not held.familiar.all() for held in self._held)
        candidates = [*mixes, self.crm, self.additive] if tests_unfamiliar else mixes
        best = max(candidates, key=lambda candidate: self._merit(candidate.trial_fits))
        return best.final_fit.scaled(calibrating_factor(best.trial_fits, self._held, self._scored))

    def with_best_penalty(self, method: Method) -> Candidate:
        """Weaken the penalty step by step. Past the usual one, stop once that does not help."""
        paths = [method(training, PENALTIES) for training in self._trials]
        best_penalty = PENALTIES[0]
        best_fits: list[Joint] = []
        best_merit = Merit(-np.inf, -np.inf)
        for penalty in PENALTIES:
            fits = [next(path) for path in paths]
            merit = self._merit(fits)
            # Of equally good ones, the nearest to the usual is taken.
            if merit > best_merit or (merit == best_merit and penalty >= USUAL_PENALTY):
                best_penalty = penalty
                best_fits = fits
                best_merit = merit
            elif penalty <= USUAL_PENALTY:
                break
        if self._data.validation is not None:
            # The one trial was fitted to all training rows already.
            return Candidate(best_fits, best_fits[0])
        path = method(self._final, [penalty for penalty in PENALTIES if penalty >= best_penalty])
        return Candidate(best_fits, list(path)[-1])

    @property
    def _trainings(self) -> list[Training]:
        """The rows behind each of a candidate's `fits`."""
        return [*self._trials, self._final]

    @cached_property
    def _gaussians(self) -> list[Gaussians]:
        return [training.gaussians() for training in self._trainings]

    def _merit(self, trial_fits: Sequence[Joint]) -> Merit:
        if not self._held:
            return Merit(0, 0)
        trials = zip(trial_fits, self._held, strict=True)
        right = np.vstack([fit.predict(held.points) == held.codes for fit, held in trials])
        right = right[:, self._scored]
        familiar = np.concatenate([held.familiar for held in self._held])
        combination_of = distinct_combinations(np.vstack([held.codes for held in self._held]))[1]
        all_right, each_target = [], []
        for side in (familiar, ~familiar):
            if side.any():
                weights = 1 / np.bincount(combination_of[side])[combination_of[side]]
                all_right.append(float(np.average(right[side].all(axis=1), weights=weights)))
                each_target.append(np.average(right[side].mean(axis=1), weights=weights))
        return Merit(round(harmonic_mean(all_right), 9), round(float(np.mean(each_target)), 9))

    def _planned_trials(self) -> Iterator[tuple[Training, Validation]]:
        """Yield each trial's training rows and test rows, until enough rows have been tested."""
        data = self._data
        if data.validation is not None:
            yield self._final, data.validation
            return
        tested_rows = 0
        for fold in filter(data.can_use, self._folds()):
            tested = data.tested_in(fold)
            yield Training.of(data.sample, self._link, fold.train), tested
            tested_rows += len(tested.codes)
            if tested_rows >= ENOUGH_ROWS:
                return

    def _folds(self) -> list[Fold]:
        """Return folds that hide cells of each linked pair in turn, if there are any to hide."""
        sample = self._data.sample.canonical
        seed = self._data.seed
        sides = quarters(sample, seed)
        by_pair = [held_out_folds(sample, pair, sides, seed) for pair in self._link.pairs]
        in_turn = [fold for folds in zip_longest(*by_pair) for fold in folds if fold is not None]
        return in_turn or sides


def fit_without_gaps(data: TuningData, links: Sequence[Link]) -> list[Joint]:
    """Fit links whose tables have no gaps. Only their temperatures are tuned.

    Those come from the validation rows, or else from a fit to half of the rows.
    """
    final_fits = _usual_mixes(data.sample, links, data.all_rows)
    if data.validation is not None:
        trial_fits, tested = final_fits, data.validation
    else:
        halves = two_halves(data.sample.canonical, data.seed)
        fold = next(filter(data.can_use, halves), None)
        if fold is None:
            return final_fits
        trial_fits, tested = _usual_mixes(data.sample, links, fold.train), data.tested_in(fold)

    joints = []
    for final_fit, trial_fit in zip(final_fits, trial_fits, strict=True):
        codes = tested.codes[:, final_fit.concepts]
        held = HeldOut(tested.points, codes, familiar=np.ones(len(codes), dtype=bool))
        scored = range(len(final_fit.concepts))
        joints.append(final_fit.scaled(calibrating_factor([trial_fit], [held], scored)))
    return joints


def _usual_mixes(sample: CompactSample, links: Sequence[Link], rows: Mask) -> list[Joint]:
    """Mix each link's Gaussian with logistic heads. Without gaps, those stand in for `crm`."""
    concepts = tuple(concept for link in links for concept in link.concepts)
    training = Training.of(sample, Link(sample, concepts), rows)
    additive_fit = AdditiveFit(sample.moments(rows))
    probe = training.logistic_heads(USUAL_PENALTY)
    # Like the Gaussian and `crm`, the heads must take all values to be equally likely.
    counts = one_hot(training.codes, probe.sizes).sum(axis=0)
    bias = probe.bias - np.log(np.maximum(counts, 1))
    head_of = dict(zip(concepts, concept_slices(probe.sizes), strict=True))

    mixes = []
    for link in links:
        values = np.r_[tuple(head_of[concept] for concept in link.concepts)]
        logistic = link.joint(Probe(probe.weights[values], bias[values], link.sizes))
        gaussian = gaussians_of(additive_fit, sample, link).joint
        standardised = replace(training, link=link).standardised
        mixes.append(mixed(standardised(gaussian), standardised(logistic), USUAL_CRM_SHARE))
    return mixes
