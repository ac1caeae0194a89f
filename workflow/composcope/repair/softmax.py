"""Softmax regression in which a class's logit is a sum of heads: `crm`, and `reweighted`.

Both have the logistic probe's penalty. Each fit along a path of penalties starts from the one
before, so the strongest must come first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import minimize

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
    """Each of the `classes` is a combination of values. Its logit is their heads plus a free bias.

    A class is the first concept's value with a *rest*. So the softmax's denominator is a product of
    matrices, and no logit of a class is ever formed. With many classes, that is most of the work.
    """

    def __init__(
        self,
        features: Features,
        classes: Integers,
        sizes: Sequence[int],
        class_of: Integers,
        row_weights: Floats,
    ) -> None:
        self._features = features
        self._first_size = sizes[0]
        rests, rest_of = distinct_combinations(classes * (np.arange(len(sizes)) > 0))
        self._rest_design = design_matrix(rests, sizes)[:, sizes[0] :]
        # Where each class stands in the table of first values × rests.
        self._places = classes[:, 0], rest_of
        self._class_of = class_of
        self._row_shares = row_weights / row_weights.sum()
        self.free_bias = np.log(np.bincount(class_of, row_weights))
        self.weights: Floats = np.zeros((sum(sizes), len(features.inputs)))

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

    def log_denominators(self, heads: Floats) -> Floats:
        """Return the log of each row's sum of exp(logit) over the classes."""
        (first, first_top), (rest, rest_top) = map(_exp_below_top, self._parts(heads))
        table, bias_top = self._bias_table(self.free_bias)
        totals = (first * (table @ rest)).sum(axis=0)
        return np.asarray(np.log(totals) + first_top + rest_top + bias_top)

    def _parts(self, heads: Floats) -> tuple[Floats, Floats]:
        """Return the logits of the first concept's values, and those of the rests."""
        first, others = np.split(heads.astype(np.float64), [self._first_size])
        return first, self._rest_design @ others

    def _bias_table(self, free_bias: Floats) -> tuple[Floats, float]:
        """Return exp(bias − its greatest) by first value and rest, and that greatest."""
        table = np.zeros((self._first_size, self._rest_design.shape[0]))
        table[self._places], top = _exp_below_top(free_bias)
        return table, float(top)

    def _unpacked(self, flat: Floats, scales: Floats) -> tuple[Floats, Floats]:
        free_bias, scaled_weights = np.split(flat, [len(self.free_bias)])
        return free_bias, scaled_weights.reshape(self.weights.shape) * scales

    def _objective(self, flat: Floats, penalty: float, scales: Floats) -> tuple[float, Floats]:
        """Return the penalised cross-entropy and its gradient."""
        free_bias, weights = self._unpacked(flat, scales)
        first_logits, rest_logits = self._parts(self.heads(weights))
        first, first_top = _exp_below_top(first_logits)
        rest, rest_top = _exp_below_top(rest_logits)
        table, bias_top = self._bias_table(free_bias)
        by_first = first * (table @ rest)
        totals = by_first.sum(axis=0)

        rows = np.arange(len(totals))
        true_first, true_rest = (place[self._class_of] for place in self._places)
        true_logits = first_logits[true_first, rows] + rest_logits[true_rest, rows]
        true_logits += free_bias[self._class_of] - first_top - rest_top - bias_top
        loss = self._row_shares @ (np.log(totals) - true_logits)

        # Each error is a probability, less 1 for the truth, times the row's share.
        per_row = self._row_shares / totals
        first *= per_row
        first_errors = by_first * per_row
        first_errors[true_first, rows] -= self._row_shares
        rest_errors = rest * (table.T @ first)
        rest_errors[true_rest, rows] -= self._row_shares
        bias_errors = (table * (first @ rest.T))[self._places]
        bias_errors -= np.bincount(self._class_of, self._row_shares)

        errors = np.vstack([first_errors, self._rest_design.T @ rest_errors])
        # Smaller errors change nothing, and are denormal in float32, which is very slow.
        errors[np.abs(errors) < 1e-25] = 0
        slopes = errors.astype(np.float32) @ self._features.inputs.T + penalty * weights
        gradient = np.concatenate([bias_errors, (slopes * scales).ravel()])
        return float(loss + penalty * (weights**2).sum() / 2), gradient


def _exp_below_top(logits: Floats) -> tuple[Floats, Floats]:
    """Return exp(logits − their greatest) along the first axis, and that greatest."""
    top = logits.max(axis=0)
    # A product of three such terms must not vanish in float64.
    return np.exp(np.maximum(logits - top, -200)), top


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
    regression = _Regression(features, seen, link.sizes, seen_of, np.ones(len(codes)))
    bias = _ruling_out_absent(codes, link.sizes)
    for penalty in penalties:
        regression.fit(penalty)
        heads = regression.heads(regression.weights)
        log_denominators = regression.log_denominators(heads)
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
        regressions.append(_Regression(features, values[:, None], [size], value_of, row_weights))
        present.append(np.isin(np.arange(size), values))

    bias = _ruling_out_absent(codes, link.sizes)
    for penalty in penalties:
        for regression in regressions:
            regression.fit(penalty)
        bias[np.concatenate(present)] = np.concatenate([each.free_bias for each in regressions])
        weights = np.vstack([each.weights for each in regressions])
        yield link.joint(features.probe(weights, bias, link.sizes))
