"""The readouts of linked concepts, each tuned in the same way on training rows alone.

Ours mixes two scores of a combination, each divided by its spread. The *Gaussian* is the
Mahalanobis distance to the sum of its factors, lowered where training showed it. The other is
compositional risk minimization, `crm`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import softmax

from composcope.core.additive import AdditiveFit
from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.design import concept_slices, distinct_combinations, renumbered
from composcope.core.discriminants import additive_probe, noise_root
from composcope.core.folds import held_out_folds, image_folds, sampled_rows, two_halves
from composcope.core.logistic import fit_logistic
from composcope.core.probe import Probe
from composcope.core.sample import Sample
from composcope.core.training import DECISIONS_ONLY
from composcope.repair.baselines import crm
from composcope.repair.linking import Link
from composcope.repair.readout import Joint

PENALTIES = (1.0, 1e-1, 1e-2, 1e-3, 1e-4)
_USUAL_PENALTY = 1e-2
WEIGHTS = (0.3, 0.5, 0.15, 0.7)
"""The shares of `crm` in the mix. Of equally good ones, the first is taken."""
LOWERING = 0.75
"""A familiar combination loses this share of the usual margin by which it wins its own rows. From
0.55 to 0.85, the mean score on the cards, digits and sprites moves by under 0.01."""
CLEAR_LEAD = 0.02
"""`crm` or `additive` alone must lead the mix by this. The tuning folds have fewer cells than the
final fit, which favours them a little."""
# An accuracy on so many rows is good to 0.03.
_ENOUGH_ROWS, _CALIBRATION_ELEMENTS = 1000, 2**20
# An iterative fit holds its rows in memory: so many take 600 MB in 768 dimensions.
MOST_ITERATED = 200_000


def iterated_rows(sample: Sample, chosen: Mask) -> Integers:
    """The chosen rows, or a sample of them, in an order that does not depend on the user's."""
    canonical = sample.canonical
    drawn = np.zeros(sample.count, dtype=bool)
    drawn[sampled_rows(canonical, canonical.combination_of, MOST_ITERATED, 0)] = True
    return canonical.order[(chosen & drawn)[canonical.order]]


def mixed(gaussian: Joint, other: Joint, weight: float) -> Joint:
    """Of two standardised scores."""
    first, second = gaussian.scaled(1 - weight), other.scaled(weight)
    return replace(first, weights=first.weights + second.weights, bias=first.bias + second.bias)


@dataclass(frozen=True)
class Training:
    """Some `rows` of a compact sample, from which each method makes a `Joint` for centred points.
    Those with a penalty make one for each, from the strongest on."""

    sample: Sample
    link: Link
    rows: Mask
    points: Floats
    codes: Integers

    @classmethod
    def of(cls, sample: Sample, link: Link, rows: Mask) -> "Training":
        ordered = iterated_rows(sample, rows)
        points = sample.reader.take(ordered, np.float32)
        return cls(sample, link, rows, points, sample.codes[ordered][:, link.concepts])

    def joint(self, heads: Probe) -> Joint:
        return Joint.of(self.link.concepts, self.link.combinations, heads)

    def crm(self, penalties: Sequence[float]) -> Iterator[Joint]:
        sizes, features = self.link.sizes, self.sample.features
        return crm(
            self.points, self.codes, self.joint, sizes, features, self.sample.spread, penalties
        )

    def logistic(self, penalties: Sequence[float]) -> Iterator[Joint]:
        return map(self.joint, self.logistic_heads(penalties))

    def logistic_heads(self, penalties: Sequence[float]) -> Iterator[Probe]:
        (present, codes), axes = renumbered(self.codes), self.sample.spread
        fit = partial(fit_logistic, self.points, codes, [*map(len, present)], self.sample.features)
        for penalty in penalties:
            probe = fit(DECISIONS_ONLY, axes, penalty)
            yield probe.with_unseen_values(present, self.link.sizes)

    def from_sums(self, fit: AdditiveFit | None = None) -> tuple[Joint, Joint]:
        """The additive probe, and the Gaussian. The `fit` to these rows may be known already."""
        fit, concepts = fit or AdditiveFit(self.sample.moments(self.rows)), self.link.concepts
        root = noise_root(fit, self.sample.features)
        additive, heads = (
            additive_probe(fit, self.sample.features, concepts, jointly, root)
            for jointly in (False, True)
        )
        joint, slices = self.joint(heads), concept_slices(fit.sizes)
        bias, codes = joint.bias.copy(), joint.combinations
        # The squared distance to a sum of factors has a term for each two factors' overlap.
        for i, j in combinations(range(len(concepts)), 2):
            bias -= (heads.heads[i] @ fit.factors[slices[concepts[j]]].T)[codes[:, i], codes[:, j]]
        if self.link.pairs:
            familiarity = self.link.familiarity(self.sample.codes[self.rows], codes)
            bias -= LOWERING * self._usual_margin(replace(joint, bias=bias)) * familiarity
        return self.joint(additive), replace(joint, bias=bias)

    def _usual_margin(self, joint: Joint) -> float:
        """By how much a row's best combination leads the next: the median of the cells' medians."""

        def margin(scores: Floats) -> Floats:
            return np.diff(np.partition(scores, -2, axis=1)[:, -2:], axis=1)[:, 0]

        if len(joint.bias) < 2:
            return 0.0
        step = -(-len(self.points) // (4 * _ENOUGH_ROWS))
        margins = pd.Series(joint.each_block(self.points[::step], margin))
        usual = margins.groupby(distinct_combinations(self.codes[::step])[1]).median().median()
        # A margin over values that training lacks is endless.
        return float(usual) if usual < 1e20 else 0.0

    def usual(self) -> Joint:
        """Our readout, with nothing tuned."""
        of_crm = self.standardised(next(self.crm([_USUAL_PENALTY])))
        return mixed(self.standardised(self.from_sums()[1]), of_crm, WEIGHTS[0])

    def standardised(self, joint: Joint) -> Joint:
        """Divided by how much a row's scores differ between the combinations."""
        logits = self.points[:: -(-len(self.points) // _ENOUGH_ROWS)] @ joint.weights.T
        spread = sum(logits[:, head].var(axis=1).mean() for head in concept_slices(self.link.sizes))
        return joint.scaled(1 / (float(np.sqrt(spread)) or 1.0))


@dataclass(frozen=True)
class HeldOut:
    """Centred points that a fit has not seen, with their codes of its concepts."""

    points: Floats
    codes: Integers
    familiar: Mask


def tuning_trials(
    final: Training, seed: int, validation: tuple[Floats, Integers] | None
) -> list[tuple[Training, HeldOut]]:
    """Without `validation` points and codes, each fold holds out some rows and some seen cells."""
    sample, link = final.sample, final.link

    def trial(training: Training, points: Floats, codes: Integers) -> tuple[Training, HeldOut]:
        own = codes[:, link.concepts]
        familiar = link.familiarity(sample.codes[training.rows], own) >= 0.5
        return training, HeldOut(points, own, familiar)

    if validation is not None:
        return [trial(final, *validation)]
    canonical, trials = sample.canonical, []
    folds = held_out_folds(canonical, link.pairs[0], seed) if link.pairs else []
    for fold in folds or image_folds(canonical, seed):
        if fold.train.sum() > 1:
            rows, training = iterated_rows(sample, fold.test), Training.of(sample, link, fold.train)
            trials.append(trial(training, sample.reader.take(rows), sample.codes[rows]))
        if sum(len(held.codes) for _, held in trials) >= _ENOUGH_ROWS:
            break
    return trials


def merit(joints: Sequence[Joint], held: Sequence[HeldOut], scored: Sequence[int]) -> float:
    """The concepts' mean accuracy, with familiar combinations weighing as much as the others.
    Unlike the share with every value right, it still tells readouts apart where that is 0."""
    if not held:
        return 0.0
    right = np.vstack(
        [j.predict(each.points) == each.codes for j, each in zip(joints, held, strict=True)]
    )
    weights = _evenly(np.concatenate([each.familiar for each in held]))
    return round(float(np.average(right[:, scored].mean(axis=1), weights=weights)), 9)


def _evenly(familiar: Mask) -> Floats:
    return np.asarray(1 / np.bincount(familiar)[familiar.astype(int)])


def best_penalty(
    paths: Sequence[Iterator[Joint]], judge: Callable[[Sequence[Joint]], float]
) -> tuple[float, list[Joint]]:
    """With its fits. It goes past the usual penalty only while that helps: weak ones are slow."""
    best: tuple[float, list[Joint]] = PENALTIES[0], []
    highest = -np.inf
    for penalty in PENALTIES:
        found = judge(joints := [*map(next, paths)])
        # Of equally good ones, the nearest to the usual is taken.
        if found > highest or (found == highest and penalty >= _USUAL_PENALTY):
            best, highest = (penalty, joints), found
        elif penalty <= _USUAL_PENALTY:
            break
    return best


def tune(
    sample: Sample,
    seed: int,
    validation: tuple[Floats, Integers] | None,
    targets: Sequence[int],
    link: Link,
    with_logistic: bool = False,
) -> dict[str, Joint]:
    """Our readout of a compact sample, and its rivals, by their names in the benchmark."""
    final = Training.of(sample, link, np.ones(sample.count, dtype=bool))
    trials = tuning_trials(final, seed, validation)
    trainings, held = [trial[0] for trial in trials], [trial[1] for trial in trials]
    every = [*range(len(link.concepts))]
    scored = [place for place in every if link.concepts[place] in targets] or every
    judge = partial(merit, held=held, scored=scored)

    def tuned(method: Callable[[Training, Sequence[float]], Iterator[Joint]]) -> list[Joint]:
        """The trials' fits, and then the final one."""
        penalty, joints = best_penalty([method(each, PENALTIES) for each in trainings], judge)
        if validation is not None:
            return joints * 2
        return [*joints, [*method(final, [each for each in PENALTIES if each >= penalty])][-1]]

    crms, from_sums = tuned(Training.crm), [each.from_sums() for each in (*trainings, final)]
    additives, gaussians = ([both[side] for both in from_sums] for side in (0, 1))
    parts = [
        (each.standardised(gaussian), each.standardised(of_crm))
        for each, gaussian, of_crm in zip((*trainings, final), gaussians, crms, strict=True)
    ]
    candidates = [
        *(([mixed(*each, weight) for each in parts], 0.0) for weight in WEIGHTS),
        (crms, CLEAR_LEAD),
        (additives, CLEAR_LEAD),
    ]
    *tried, ours = max(candidates, key=lambda each: judge(each[0][:-1]) - each[1])[0]
    ours = ours.scaled(calibration(tried, held, scored))
    rivals = {"logistic": tuned(Training.logistic)[-1]} if with_logistic else {}
    return rivals | {"additive": additives[-1], "crm": crms[-1], "composcope": ours}


def untuned(
    sample: Sample, seed: int, validation: tuple[Floats, Integers] | None, links: Sequence[Link]
) -> list[Joint]:
    """Without gaps, one logistic fit at the usual penalty stands for every link's `crm`.
    Without validation rows, a fit to half of the rows sets the temperatures."""
    concepts = tuple(concept for link in links for concept in link.concepts)

    def fitted(rows: Mask) -> Iterator[Joint]:
        whole = Training.of(sample, Link(sample, concepts), rows)
        fit, probe = AdditiveFit(sample.moments(rows)), next(whole.logistic_heads([_USUAL_PENALTY]))
        heads = dict(zip(concepts, concept_slices(probe.sizes), strict=True))
        for link in links:
            own, training = np.r_[*map(heads.get, link.concepts)], replace(whole, link=link)
            logistic = training.joint(Probe(probe.weights[own], probe.bias[own], link.sizes))
            gaussian = training.standardised(training.from_sums(fit)[1])
            yield mixed(gaussian, training.standardised(logistic), WEIGHTS[0])

    final = tried = [*fitted(np.ones(sample.count, dtype=bool))]
    if validation is None:
        halves = [fold for fold in two_halves(sample.canonical, seed) if fold.train.sum() > 1]
        if not halves:
            return final
        rows, tried = iterated_rows(sample, halves[0].test), [*fitted(halves[0].train)]
        validation = sample.reader.take(rows, np.float32), sample.codes[rows]
    (points, codes), joints = validation, []
    for joint, trial in zip(final, tried, strict=True):
        held = HeldOut(points, codes[:, joint.concepts], np.ones(len(codes), dtype=bool))
        joints.append(joint.scaled(calibration([trial], [held], range(len(joint.concepts)))))
    return joints


def calibration(joints: Sequence[Joint], held: Sequence[HeldOut], scored: Sequence[int]) -> float:
    """The factor on the scores, 1 / temperature, at which the mean confidence equals the accuracy.
    Familiar combinations weigh as much as the others."""
    if not held:
        return 1.0
    most = max(min(_CALIBRATION_ELEMENTS // len(joints[0].bias), 4 * _ENOUGH_ROWS), 200) // len(
        held
    )
    rows = [slice(None, None, -(-len(each.codes) // most)) for each in held]
    trials = [*zip(joints, held, rows, strict=True)]
    scores = np.vstack([joint.scores(each.points[some]) for joint, each, some in trials])
    codes = np.vstack([each.codes[some] for _, each, some in trials])
    weights = _evenly(np.concatenate([each.familiar[some] for _, each, some in trials]))
    right = (joints[0].combinations[scores.argmax(axis=1)] == codes)[:, scored].mean(axis=1)
    # Half a mistake is added, so that a perfect score does not give certainty.
    accuracy = np.average(right, weights=weights) * (1 - 0.5 / len(right))
    return factor_for(accuracy, scores, joints[0].combinations[:, scored], weights)


def confidence(scores: Floats, values: Integers, weights: Floats | None = None) -> float:
    """The mean probability of the predicted values, given each combination's (K, c) `values`."""
    chances, best = softmax(scores, axis=1), values[scores.argmax(axis=1)]
    each = [
        (chances * (own == chosen[:, None])).sum(axis=1)
        for own, chosen in zip(values.T, best.T, strict=True)
    ]
    return float(np.average(np.mean(each, axis=0), weights=weights))


def factor_for(wanted: float, scores: Floats, values: Integers, weights: Floats | None) -> float:
    """The factor on the scores that gives this mean `confidence`, or comes nearest to it."""

    def excess(exponent: float) -> float:
        return confidence(scores * 10**exponent, values, weights) - wanted

    # Scores without noise can be larger than ordinary logits by the inverse of the ridge.
    low, high = -12.0, 4.0
    if excess(low) >= 0 or excess(high) <= 0:
        return float(10 ** (low if excess(low) >= 0 else high))
    return float(10 ** brentq(excess, low, high, xtol=0.02))
