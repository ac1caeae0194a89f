"""Softmax regression in which a class's logit is a sum of heads: `crm`, and `reweighted`.

Both have the logistic probe's penalty. Each fit along a path of penalties starts from the one
before, so the strongest must come first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from composcope.core.arrays import Floats, Integers
from composcope.core.design import design_matrix, distinct_combinations, one_hot
from composcope.core.probe import NEVER, PrincipalAxes, Probe
from composcope.repair.linking import Link
from composcope.repair.readout import Joint

_MOST_ITERATIONS = 150


@dataclass(frozen=True)
class Features:
    """Points as (d, N) `inputs`: about their `mean`, along some `axes`, with a mean variance of 1.

    Dividing by the `variances` along those axes lets L-BFGS arrive in few steps.
    """

    inputs: Floats
    mean: Floats
    axes: Floats
    variances: Floats

    @classmethod
    def of(cls, points: Floats, dimension: int, principal: PrincipalAxes) -> "Features":
        """The `principal` axes may be those of similar rows, as they change only the speed."""
        mean = points.mean(axis=0, dtype=np.float64)
        centred = (points - mean).astype(np.float32)
        unit = np.sqrt(np.vdot(centred, centred) / len(points) / dimension or 1.0)
        axes = (principal.axes / unit).astype(np.float32)
        return cls(axes.T @ centred.T, mean, axes, principal.variances / unit**2)

    def probe(self, weights: Floats, bias: Floats, sizes: tuple[int, ...]) -> Probe:
        """Turn heads that read the `inputs` into heads that read the points."""
        raw = weights @ self.axes.T
        return Probe(raw, bias - raw @ self.mean, sizes)


class _Regression:
    """The classes' logits are `design @ heads + free_bias`, with heads = `weights @ inputs`."""

    def __init__(
        self, features: Features, design: Any, class_of: Integers, row_weights: Floats
    ) -> None:
        self._features = features
        self._design = design.astype(np.float32)
        self._truth = class_of, np.arange(len(class_of))
        self._row_shares = row_weights / row_weights.sum()
        self.free_bias = np.log(np.bincount(class_of, row_weights))
        self.weights = np.zeros((design.shape[1], len(features.inputs)))

    def fit(self, penalty: float) -> None:
        scales = (self._features.variances + 100 * penalty) ** -0.5
        start = np.concatenate([self.free_bias, (self.weights / scales).ravel()])
        best = minimize(
            partial(self._objective, penalty=penalty, scales=scales),
            start,
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": _MOST_ITERATIONS, "ftol": 1e-6},
        )
        self.free_bias, self.weights = self._unpacked(best.x, scales)

    def heads(self, weights: Floats) -> Floats:
        """Return the (Σnᵢ, N) logits of the values."""
        return weights.astype(np.float32) @ self._features.inputs

    def logits(self, free_bias: Floats, heads: Floats) -> Floats:
        """Return the (classes, N) logits."""
        return np.asarray(self._design @ heads + free_bias[:, None].astype(np.float32))

    def _unpacked(self, flat: Floats, scales: Floats) -> tuple[Floats, Floats]:
        free_bias, scaled_weights = np.split(flat, [len(self.free_bias)])
        return free_bias, scaled_weights.reshape(self.weights.shape) * scales

    def _objective(self, flat: Floats, penalty: float, scales: Floats) -> tuple[float, Floats]:
        """Return the penalised cross-entropy and its gradient. The large array is reused."""
        free_bias, weights = self._unpacked(flat, scales)
        logits = self.logits(free_bias, self.heads(weights))
        logits -= logits.max(axis=0)
        true_logits = logits[self._truth]
        # Smaller probabilities change nothing, and their products are denormal, which is very slow.
        errors = np.exp(np.maximum(logits, -30, out=logits), out=logits)
        totals = errors.sum(axis=0)
        errors *= (self._row_shares / totals).astype(np.float32)
        errors[self._truth] -= self._row_shares

        loss = self._row_shares @ (np.log(totals) - true_logits)
        slopes = (self._design.T @ errors) @ self._features.inputs.T + penalty * weights
        gradient = np.concatenate([errors.sum(axis=1), (slopes * scales).ravel()])
        return float(loss + penalty * (weights**2).sum() / 2), gradient


def _ruling_out_absent(codes: Integers, sizes: Sequence[int]) -> Floats:
    """Return a bias for each value, which keeps those that do not occur from being predicted."""
    return np.where(one_hot(codes, sizes).sum(axis=0) > 0, 0, NEVER)


def crm_path(
    features: Features, codes: Integers, link: Link, penalties: Sequence[float]
) -> Iterator[Joint]:
    """Fit compositional risk minimization, by Mahajan et al.

    A softmax over the seen combinations has the logits: sum of heads + a free bias. Then every
    combination, seen or not, gets the bias −log mean over training rows of exp(sum of heads) / the
    softmax's denominator.
    """
    seen, seen_of = distinct_combinations(codes)
    design = design_matrix(seen, link.sizes)
    regression = _Regression(features, design, seen_of, np.ones(len(codes)))
    bias = _ruling_out_absent(codes, link.sizes)
    for penalty in penalties:
        regression.fit(penalty)
        heads = regression.heads(regression.weights)
        log_denominators = logsumexp(regression.logits(regression.free_bias, heads), axis=0)
        joint = link.joint(features.probe(regression.weights, bias, link.sizes))
        corrections = _log_mean_ratios(joint, heads, log_denominators, link.sizes[0])
        yield replace(joint, bias=joint.bias - corrections)


def _log_mean_ratios(
    joint: Joint, heads: Floats, log_denominators: Floats, first_size: int
) -> Floats:
    """Return, for each combination, the log of the mean of exp(sum of its heads) / denominator."""
    # The sum over rows is one product: of the first concept's terms with those of the rest.
    rests, rest_of = np.unique(joint.uses[:, 1:], axis=0, return_inverse=True)
    first = heads[:first_size].astype(np.float64)
    shift = first.max(axis=0)
    rest = heads[rests].sum(axis=1, dtype=np.float64) + shift - log_denominators
    means = np.exp(first - shift) @ np.exp(np.minimum(rest, 600)).T / heads.shape[1]
    return np.asarray(np.log(np.maximum(means[joint.uses[:, 0], rest_of], 1e-300)))


def reweighted_path(
    features: Features, codes: Integers, link: Link, penalties: Sequence[float]
) -> Iterator[Joint]:
    """Fit one logistic regression for each concept, in which every combination weighs the same."""
    combination_of = distinct_combinations(codes)[1]
    row_weights = 1 / np.bincount(combination_of)[combination_of]
    regressions, present = [], []
    for column, size in zip(codes.T, link.sizes, strict=True):
        values, value_of = np.unique_inverse(column)
        design = design_matrix(values[:, None], [size])
        regressions.append(_Regression(features, design, value_of, row_weights))
        present.append(np.isin(np.arange(size), values))

    bias = _ruling_out_absent(codes, link.sizes)
    for penalty in penalties:
        for regression in regressions:
            regression.fit(penalty)
        bias[np.concatenate(present)] = np.concatenate([each.free_bias for each in regressions])
        weights = np.vstack([each.weights for each in regressions])
        yield link.joint(features.probe(weights, bias, link.sizes))
