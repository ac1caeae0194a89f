"""Multinomial logistic regression, run to convergence.

Each head starts from a scaled ridge regression and runs its own L-BFGS. All heads share the two
products with the features that an iteration costs.
"""

from collections import deque
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from tqdm import tqdm

from composcope.core.arrays import Floats, Integers
from composcope.core.curvature import (
    by_own_rows,
    newton_step,
    preconditioner,
    suits_own_rows,
)
from composcope.core.design import concept_slices
from composcope.core.probe import PrincipalAxes, Probe, softmax

# Just enough to give separable rows one optimum, close to the widest margin.
PENALTY = 1e-4
# On the predicted fall of the objective, relative to the objective. It is tight because whitened
# R² weighs a head's weakest direction like its strongest.
TOLERANCE = 1e-6
# Among few images, a single one that falls on the wrong side of a boundary shows in the accuracy.
FEW_ROWS, TOLERANCE_FOR_FEW_ROWS = 1000, 1e-9
MAX_ITERATIONS = 1000
# The rest change the solver's speed or memory, and not its optimum.
_HISTORY = 6
_STEPS_PER_PRECONDITIONER = 3
_ROWS_PER_DIMENSION = 4
_MANY_VALUES = 16
# Rows × coefficients², the cost of one exact Hessian.
_NEWTON_WORK = 3e6
_RIDGES = (0.01, 0.1, 1.0)
_ROWS_FOR_THE_START = 1000
# Above this many logits, heads are fitted one after another to save memory.
_MOST_LOGITS = 2e7


def principal_axes(features: Floats) -> PrincipalAxes:
    """They only precondition, so a sample does. They are complete whenever it is a sample."""
    sampled = np.random.default_rng(0).permutation(len(features))[: 8 * features.shape[1]]
    return PrincipalAxes.from_rows(features[np.sort(sampled)])


def fit_logistic(
    centred: Floats,
    codes: Integers,
    sizes: Sequence[int],
    dimension: int | None = None,
    tolerance: float | None = None,
    spread: PrincipalAxes | None = None,
    penalty: float = PENALTY,
) -> Probe:
    """Minimise mean cross-entropy + λ·v·‖W‖²/2 for (N, d) features and (N, c) codes.

    The features should be roughly centred, as float32 holds no digits to spare for an offset.
    Every value must occur. If they are given in a subspace, v is over their original `dimension`.
    `spread` may lend the complete axes of similar rows. It changes the path, and not the optimum.
    """
    if tolerance is None:
        tolerance = TOLERANCE if len(centred) > FEW_ROWS else TOLERANCE_FOR_FEW_ROWS
    # Round-off in float32 would keep a tighter fit from ever ending.
    precision = np.float32 if tolerance >= TOLERANCE else np.float64
    inputs = _Inputs(np.ascontiguousarray(centred, dtype=precision), dimension, spread, penalty)
    everything = [*range(len(sizes))]
    together = len(centred) * sum(sizes) <= _MOST_LOGITS
    coefficients, unconverged = [], []
    for batch in [everything] if together else [[concept] for concept in everything]:
        heads = [_Head(codes[:, concept], sizes[concept], inputs, tolerance) for concept in batch]
        _minimise([head for head in heads if not head.converged], inputs)
        coefficients += [head.coefficients for head in heads]
        unconverged += [
            concept for concept, head in zip(batch, heads, strict=True) if not head.converged
        ]
        del heads
    stacked = np.vstack(coefficients).astype(np.float64)
    probe = Probe(stacked[:, :-1] @ inputs.axes.T, stacked[:, -1], tuple(sizes), tuple(unconverged))
    return probe.centred().shifted(inputs.centre)


class _Inputs:
    """The features in principal axes and in units of √v, with a 1 appended for the bias."""

    def __init__(
        self, features: Floats, dimension: int | None, spread: PrincipalAxes | None, penalty: float
    ) -> None:
        self._features, self.count, self.dtype = features, len(features), features.dtype
        if spread is None or self.count < features.shape[1]:
            spread = principal_axes(features)
        self.centre = np.full(self.count, 1 / self.count, dtype=self.dtype) @ features
        squares = np.einsum("ij,ij->i", features, features).mean(dtype=np.float64)
        variance = float(squares - self.centre @ self.centre)
        # Far from the origin, that difference loses its digits.
        if variance < 0.01 * squares:
            variance = float(features.var(axis=0, dtype=np.float64).sum())
        v = variance / (dimension or features.shape[1]) or 1.0
        self.axes = spread.axes / np.sqrt(v)
        self._axes = self.axes.astype(self.dtype)
        self._mean = self.centre @ self._axes
        self.variances = np.append(spread.variances / v, 1).astype(self.dtype)
        self.penalties = np.append(np.full(len(self._mean), penalty), 0).astype(self.dtype)

    @cached_property
    def rows(self) -> Floats:
        """The (N, r + 1) inputs themselves, which only some preconditioners need."""
        ones = np.ones(self.count, dtype=self.dtype)
        return np.column_stack([self._features @ self._axes - self._mean, ones])

    def logits(self, coefficients: Floats, step: int = 1) -> Floats:
        """(K, N), for every `step`-th row."""
        logits = (coefficients[:, :-1] @ self._axes.T) @ self._features[::step].T
        logits += (coefficients[:, -1] - coefficients[:, :-1] @ self._mean)[:, None]
        return np.asarray(logits)

    def slopes(self, residuals: Floats) -> Floats:
        """The (K, r + 1) mean of (K, N) residuals times the inputs."""
        totals = residuals.sum(axis=1, keepdims=True)
        sums = (residuals @ self._features) @ self._axes - totals * self._mean
        return np.asarray(np.hstack([sums, totals]) / self.count)


def _minimise(heads: list["_Head"], inputs: _Inputs) -> None:
    def parts(stacked: Floats) -> list[Floats]:
        return [stacked[rows] for rows in concept_slices([len(head.logits) for head in heads])]

    def slopes() -> list[Floats]:
        residuals = np.vstack([head.probabilities for head in heads])
        for head, own in zip(heads, parts(residuals), strict=True):
            own[head.truth] -= 1
        return parts(inputs.slopes(residuals))

    for iteration in tqdm(
        iter(range(MAX_ITERATIONS if heads else 0)), "Logistic probe", delay=10, leave=False
    ):
        for head, gradient in zip(heads, slopes(), strict=True):
            if iteration:
                head.choose_direction(gradient)
            else:
                head.choose_start(gradient)
        if not (heads := [head for head in heads if not head.converged]):
            return
        changes = inputs.logits(np.vstack([head.direction for head in heads]))
        for head, change in zip(heads, parts(changes), strict=True):
            head.step(change)


class _Head:
    """The optimiser's state for one concept. Logits are (values, N), so softmax vectorises."""

    def __init__(self, codes: Integers, size: int, inputs: _Inputs, tolerance: float) -> None:
        self._inputs, self._tolerance = inputs, tolerance
        self.truth = codes.astype(np.intp), np.arange(len(codes))
        self.coefficients: Floats = np.zeros((size, len(inputs.variances)), dtype=inputs.dtype)
        self.logits: Floats = np.zeros((size, len(codes)), dtype=inputs.dtype)
        self.probabilities: Floats = np.full_like(self.logits, 1 / size)
        self.direction: Floats = self.coefficients
        self._gradient: Floats = self.coefficients
        self._last_step: Floats = self.coefficients
        self._history: deque[tuple[Floats, Floats, float]] = deque(maxlen=_HISTORY)
        self._steps, self.converged = 0, size == 1

    def choose_start(self, gradient: Floats) -> None:
        """The ridge regression, and the multiple of it, with the least objective on a few rows.

        On separable data the optimum has large weights, which L-BFGS alone approaches slowly.
        """
        inputs, least = self._inputs, np.log(len(gradient))
        self._gradient = gradient - gradient.mean(axis=0)
        self.direction = -self._gradient / (inputs.variances + _RIDGES[-1])
        step = 1 + inputs.count // _ROWS_FOR_THE_START
        codes = self.truth[0][::step]
        for ridge in _RIDGES:
            direction = -self._gradient / (inputs.variances + ridge)
            gaps = inputs.logits(direction, step)
            gaps -= gaps[codes, np.arange(len(codes))]
            penalty = float(np.vdot(inputs.penalties * direction, direction))
            length = 4 / max(-float(gaps.mean()), 1e-9)
            for _ in range(4):
                weighted = softmax(length * gaps) * gaps
                means = weighted.sum(axis=0)
                slope = float(means.mean()) + length * penalty
                bend = float(np.vdot(weighted, gaps) - means @ means) / len(codes) + penalty
                length = min(max(length - 1.3 * slope / max(bend, 1e-30), length / 3), 3 * length)
            right = softmax(length * gaps)[codes, np.arange(len(codes))]
            if (objective := length**2 * penalty / 2 - np.log(right).mean()) < least:
                least, self.direction = objective, length * direction

    def choose_direction(self, loss_gradient: Floats) -> None:
        penalised = self._inputs.penalties * self.coefficients
        gradient = loss_gradient + penalised
        gradient -= gradient.mean(axis=0)
        change, self._gradient = gradient - self._gradient, gradient
        # The leap to the start says nothing of the curvature where it ends.
        if self._steps > 1 and (bend := float(np.vdot(self._last_step, change))) > 0:
            self._history.append((self._last_step, change, bend))
        self.direction = -self._inverse_hessian_times(gradient)
        loss = -np.log(self.probabilities[self.truth]).mean(dtype=np.float64)
        objective = loss + np.vdot(penalised, self.coefficients) / 2
        self.converged = bool(-np.vdot(gradient, self.direction) < self._tolerance * objective)

    def _inverse_hessian_times(self, gradient: Floats) -> Floats:
        inputs, size = self._inputs, len(gradient)
        if inputs.count * gradient.size**2 <= _NEWTON_WORK:
            return newton_step(self.probabilities, inputs.rows, inputs.penalties, gradient)
        if self._steps < 3 or self._steps % _STEPS_PER_PRECONDITIONER == 0:
            scales = inputs.variances, inputs.penalties
            if size >= _MANY_VALUES and suits_own_rows(*self.logits.shape):
                self._precondition = by_own_rows(
                    self.probabilities, self.truth[0], inputs.rows, *scales
                )
            else:
                # With few rows per dimension the Kronecker product is off in all directions alike.
                correct = inputs.count >= _ROWS_PER_DIMENSION * gradient.shape[1]
                self._precondition = preconditioner(
                    self.probabilities, self.logits, self.coefficients, *scales, correct
                )

        result, weights = gradient.copy(), []
        for step, change, bend in reversed(self._history):
            weights.append(np.vdot(step, result) / bend)
            result -= weights[-1] * change
        result = self._precondition(result).astype(inputs.dtype, copy=False)
        if self._history:
            _, change, bend = self._history[-1]
            result *= bend / np.vdot(change, self._precondition(change))
        for (step, change, bend), weight in zip(self._history, reversed(weights), strict=True):
            result += (weight - np.vdot(change, result) / bend) * step
        return result

    def step(self, logit_change: Floats) -> None:
        """Search along the direction by its slope alone: float32 blurs the value much sooner."""
        first_slope = float(np.vdot(self._gradient, self.direction))
        bend = float(np.vdot(self._inputs.penalties * self.direction, self.direction))
        before = self.probabilities
        low, low_slope, high, high_slope = 0.0, first_slope, np.inf, 0.0
        trial = 1.0
        for _ in range(20):
            length = trial
            self.probabilities = softmax(self.logits + length * logit_change)
            rise = float(np.vdot(self.probabilities - before, logit_change)) / self._inputs.count
            slope = first_slope + rise + length * bend
            if 0.4 * first_slope <= slope <= -0.2 * first_slope:
                break
            if slope < 0:
                low, low_slope = length, slope
            else:
                high, high_slope = length, slope
            if high == np.inf:
                trial = 2 * length
            else:
                share = low_slope / ((low_slope - high_slope) or -1)
                trial = low + (high - low) * min(max(share, 0.1), 0.9)
        self.logits += length * logit_change
        self._last_step = length * self.direction
        self.coefficients = self.coefficients + self._last_step
        self._steps += 1
