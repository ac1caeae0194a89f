"""The ways to score the combinations of linked concepts, each fitted to the same training rows.

Our readout mixes two of them. The *Gaussian* is the Mahalanobis distance to the sum of a
combination's factors, lowered where training showed that combination. The other is compositional
risk minimization, `crm`. The rest are rivals, for the benchmark.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from composcope.core.additive import AdditiveFit
from composcope.core.arrays import Floats, Integers, Mask, evenly_spaced
from composcope.core.design import concept_slices, distinct_combinations, renumbered
from composcope.core.discriminants import additive_probe, noise_root
from composcope.core.folds import quarters, sampled_rows
from composcope.core.logistic import fit_logistic
from composcope.core.probe import Probe
from composcope.core.sample import CompactSample, Sample
from composcope.core.training import DECISIONS_ONLY
from composcope.repair.linking import Link
from composcope.repair.readout import Joint
from composcope.repair.softmax import Features, crm_path, reweighted_path

# An iterative fit holds its rows in memory: so many take 600 MB in 768 dimensions.
MOST_ITERATED = 200_000
# An accuracy on so many rows is good to 0.03, and a median or a spread to a few percent.
ENOUGH_ROWS = 1000
USUAL_PENALTY = 1e-2
USUAL_CRM_SHARE = 0.3
# A familiar combination loses this share of the usual margin by which it wins its own rows.
LOWERING = 0.75
# Only the bias of a value that training lacks gives so large a margin.
_ENDLESS = 1e20


def iterated_rows(sample: Sample, chosen: Mask) -> Integers:
    """Return the chosen rows, or a sample of them, in an order that is not the user's."""
    canonical = sample.canonical
    drawn = np.zeros(sample.count, dtype=bool)
    drawn[sampled_rows(canonical, canonical.combination_of, MOST_ITERATED, seed=0)] = True
    return canonical.order[(chosen & drawn)[canonical.order]]


def mixed(gaussian: Joint, other: Joint, other_share: float) -> Joint:
    """Return the weighted sum of two standardised scores."""
    first = gaussian.scaled(1 - other_share)
    second = other.scaled(other_share)
    return replace(first, weights=first.weights + second.weights, bias=first.bias + second.bias)


@dataclass(frozen=True)
class Gaussians:
    """The two scores that need only sums over rows. The `joint` one is not lowered yet."""

    additive: Joint
    joint: Joint


@dataclass(frozen=True)
class Training:
    """Some `rows` of a sample, from which each method makes a `Joint` that reads centred points.

    `points` and `codes` are those rows in memory, with the codes of the link's concepts alone.
    A method with a penalty yields one fit for each of the `penalties`, strongest first.
    """

    sample: CompactSample
    link: Link
    rows: Mask
    points: Floats
    codes: Integers

    @classmethod
    def of(cls, sample: CompactSample, link: Link, rows: Mask) -> "Training":
        ordered = iterated_rows(sample, rows)
        points = sample.reader.take(ordered, np.float32)
        return cls(sample, link, rows, points, sample.codes[ordered][:, link.concepts])

    def crm(self, penalties: Sequence[float]) -> Iterator[Joint]:
        return crm_path(self._features(), self.codes, self.link, penalties)

    def reweighted(self, penalties: Sequence[float]) -> Iterator[Joint]:
        """Fit logistic regression in which every combination weighs the same."""
        return reweighted_path(self._features(), self.codes, self.link, penalties)

    def logistic(self, penalties: Sequence[float]) -> Iterator[Joint]:
        return (self.link.joint(self.logistic_heads(penalty)) for penalty in penalties)

    def logistic_heads(self, penalty: float) -> Probe:
        present, codes = renumbered(self.codes)
        sizes = [len(values) for values in present]
        sample = self.sample
        probe = fit_logistic(
            self.points,
            codes,
            sizes,
            sample.features,
            DECISIONS_ONLY,
            sample.principal_axes,
            penalty,
        )
        return probe.with_unseen_values(present, self.link.sizes)

    def gaussians(self) -> Gaussians:
        return gaussians_of(AdditiveFit(self.sample.moments(self.rows)), self.sample, self.link)

    def lowered(self, gaussian: Joint, margin: float) -> Joint:
        """Take away the advantage that the Gaussian gives to what these rows show."""
        familiarity = self.link.familiarity(self.sample.codes[self.rows], gaussian.combinations)
        return replace(gaussian, bias=gaussian.bias - LOWERING * margin * familiarity)

    def held_out_margin(self, seed: int) -> float:
        """Return by how much the Gaussian's best combination usually leads the next.

        On its own training rows that would be far too large in many dimensions. So a quarter of the
        rows is held out at a time. The result is the median of the combinations' medians.
        """
        if not self.link.pairs or len(self.link.combinations) < 2:
            return 0.0
        margins, codes = [], []
        for fold in quarters(self.sample.canonical, seed):
            trained = fold.train & self.rows
            tested = evenly_spaced(iterated_rows(self.sample, fold.test & self.rows), ENOUGH_ROWS)
            if trained.sum() < 2 or not len(tested):
                continue
            fit = AdditiveFit(self.sample.moments(trained))
            gaussian = gaussians_of(fit, self.sample, self.link).joint
            margins.append(gaussian.margins(self.sample.reader.take(tested)))
            codes.append(self.sample.codes[tested][:, self.link.concepts])
            if sum(map(len, margins)) >= ENOUGH_ROWS / 2:
                break
        if not margins:
            return 0.0
        combination_of = distinct_combinations(np.vstack(codes))[1]
        usual = pd.Series(np.concatenate(margins)).groupby(combination_of).median().median()
        return float(usual) if usual < _ENDLESS else 0.0

    def usual(self, seed: int) -> Joint:
        """Return our readout with nothing tuned."""
        gaussian = self.lowered(self.gaussians().joint, self.held_out_margin(seed))
        crm = next(self.crm([USUAL_PENALTY]))
        return mixed(self.standardised(gaussian), self.standardised(crm), USUAL_CRM_SHARE)

    def standardised(self, joint: Joint) -> Joint:
        """Divide a score by how much it differs between one row's combinations."""
        logits = evenly_spaced(self.points, ENOUGH_ROWS) @ joint.weights.T
        heads = concept_slices(self.link.sizes)
        variance = sum(logits[:, head].var(axis=1).mean() for head in heads)
        return joint.scaled(1 / (float(np.sqrt(variance)) or 1.0))

    def _features(self) -> Features:
        return Features.of(self.points, self.sample.features, self.sample.principal_axes)


def gaussians_of(fit: AdditiveFit, sample: Sample, link: Link) -> Gaussians:
    """Return the link's additive probe, and the log-likelihood of each of its combinations."""
    root = noise_root(fit, sample.features)
    separate = additive_probe(fit, sample.features, link.concepts, jointly=False, root=root)
    together = additive_probe(fit, sample.features, link.concepts, jointly=True, root=root)

    joint = link.joint(together)
    bias = joint.bias.copy()
    factor_rows = concept_slices(fit.sizes)
    # The squared distance to a sum of factors has a term for each two factors' overlap.
    for i, j in combinations(range(len(link.concepts)), 2):
        overlaps = together.heads[i] @ fit.factors[factor_rows[link.concepts[j]]].T
        bias -= overlaps[joint.combinations[:, i], joint.combinations[:, j]]
    return Gaussians(link.joint(separate), replace(joint, bias=bias))
