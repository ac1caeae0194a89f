"""Multinomial logistic regression, run to convergence.

Each head starts from a scaled ridge regression and runs its own L-BFGS. All heads share the two
products with the features that an iteration costs.
"""

from collections import deque
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from composcope.core.arrays import Floats, Integers
from composcope.core.curvature import (
    Preconditioner,
    by_own_rows,
    newton_step,
    preconditioner,
    suits_own_rows,
)
from composcope.core.design import concept_slices
from composcope.core.probe import PrincipalAxes, Probe, softmax
from composcope.util.progress import progress

# Just enough to give separable rows one optimum, close to the widest margin.
PENALTY = 1e-4
# On the predicted fall of the objective, relative to the objective. It is tight because whitened
# R² weighs a head's weakest direction like its strongest.
TOLERANCE = 1e-6
# Among few images, a single one that falls on the wrong side of a boundary shows in the accuracy.
FEW_ROWS = 1000
TOLERANCE_FOR_FEW_ROWS = 1e-9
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
    """Return the principal axes of a sample of the rows. They only precondition, so that will do.

    They are complete whenever some rows are left out.
    """
    sampled = np.random.default_rng(0).permutation(len(features))[: 8 * features.shape[1]]
    return PrincipalAxes.from_rows(features[np.sort(sampled)])


def fit_logistic(
    centred: Floats,
    codes: Integers,
    sizes: Sequence[int],
    dimension: int | None = None,
    tolerance: float | None = None,
    principal: PrincipalAxes | None = None,
    penalty: float = PENALTY,
) -> Probe:
    """Minimise mean cross-entropy + λ·v·‖W‖²/2 for (N, d) features and (N, c) codes.

    The features should be roughly centred, as float32 holds no digits to spare for an offset.
    Every value must occur. v is the features' mean variance, over the original `dimension` if they
    are given in a subspace.
    `principal` may lend the complete axes of similar rows. It changes the path, not the optimum.
    """
    if tolerance is None:
        tolerance = TOLERANCE if len(centred) > FEW_ROWS else TOLERANCE_FOR_FEW_ROWS
    # Round-off in float32 would keep a tighter fit from ever ending.
    precision = np.float32 if tolerance >= TOLERANCE else np.float64
    inputs = _Inputs(np.ascontiguousarray(centred, dtype=precision), dimension, principal, penalty)
    concepts = list(range(len(sizes)))
    if len(centred) * sum(sizes) <= _MOST_LOGITS:
        batches = [concepts]
    else:
        batches = [[concept] for concept in concepts]
    coefficients = []
    unconverged = []
    for batch in batches:
        heads = [_Head(codes[:, concept], sizes[concept], inputs, tolerance) for concept in batch]
        _minimise([head for head in heads if not head.converged], inputs)
        coefficients += [head.coefficients for head in heads]
        unconverged += [
            concept for concept, head in zip(batch, heads, strict=True) if not head.converged
        ]
        del heads
    stacked = np.vstack(coefficients).astype(np.float64)
    weights = stacked[:, :-1] @ inputs.axes.T
    probe = Probe(weights, stacked[:, -1], tuple(sizes), tuple(unconverged))
    return probe.centred().shifted(inputs.centre)


class _Inputs:
    """The features in principal axes and in units of √v, with a 1 appended for the bias."""

    def __init__(
        self,
        features: Floats,
        dimension: int | None,
        principal: PrincipalAxes | None,
        penalty: float,
    ) -> None:
        self._features = features
        self.count = len(features)
        self.dtype = features.dtype
        if principal is None or self.count < features.shape[1]:
            principal = principal_axes(features)
        self.centre = np.full(self.count, 1 / self.count, dtype=self.dtype) @ features
        squares = np.einsum("ij,ij->i", features, features).mean(dtype=np.float64)
        variance = float(squares - self.centre @ self.centre)
        # Far from the origin, that difference loses its digits.
        if variance < 0.01 * squares:
            variance = float(features.var(axis=0, dtype=np.float64).sum())
        mean_variance = variance / (dimension or features.shape[1]) or 1.0
        self.axes = principal.axes / np.sqrt(mean_variance)
        self._axes = self.axes.astype(self.dtype)
        self._mean = self.centre @ self._axes
        self.variances = np.append(principal.variances / mean_variance, 1).astype(self.dtype)
        self.penalties = np.append(np.full(len(self._mean), penalty), 0).astype(self.dtype)

    @cached_property
    def rows(self) -> Floats:
        """Return the (N, r + 1) inputs themselves, which only some preconditioners need."""
        ones = np.ones(self.count, dtype=self.dtype)
        return np.column_stack([self._features @ self._axes - self._mean, ones])

    def logits(self, coefficients: Floats, step: int = 1) -> Floats:
        """Return the (K, N) logits of every `step`-th row."""
        logits = (coefficients[:, :-1] @ self._axes.T) @ self._features[::step].T
        logits += (coefficients[:, -1] - coefficients[:, :-1] @ self._mean)[:, None]
        return np.asarray(logits)

    def gradient(self, residuals: Floats) -> Floats:
        """Return the (K, r + 1) mean of (K, N) residuals times the inputs."""
        totals = residuals.sum(axis=1, keepdims=True)
        sums = (residuals @ self._features) @ self._axes - totals * self._mean
        return np.asarray(np.hstack([sums, totals]) / self.count)


def _minimise(heads: list["_Head"], inputs: _Inputs) -> None:
    """Step all heads together, until each has converged or the iterations are spent."""
    if not heads:
        return
    # As an iterator it has no length, so the bar promises no end: most fits stop far sooner.
    iterations = iter(range(MAX_ITERATIONS))
    for iteration in progress(iterations, "Logistic probe", delay=10, leave=False):
        for head, gradient in zip(heads, _loss_gradients(heads, inputs), strict=True):
            if iteration == 0:
                head.choose_start(gradient)
            else:
                head.choose_direction(gradient)
        heads = [head for head in heads if not head.converged]
        if not heads:
            return
        changes = inputs.logits(np.vstack([head.direction for head in heads]))
        for head, change in zip(heads, _by_head(changes, heads), strict=True):
            head.step(change)


def _by_head(stacked: Floats, heads: list["_Head"]) -> list[Floats]:
    """Return a view of each head's rows."""
    sizes = [len(head.logits) for head in heads]
    return [stacked[rows] for rows in concept_slices(sizes)]


def _loss_gradients(heads: list["_Head"], inputs: _Inputs) -> list[Floats]:
    """Return each head's gradient of the cross-entropy, from one product with the features."""
    residuals = np.vstack([head.probabilities for head in heads])
    for head, head_residuals in zip(heads, _by_head(residuals, heads), strict=True):
        head_residuals[head.truth] -= 1
    return _by_head(inputs.gradient(residuals), heads)


def _best_multiple(gaps: Floats, penalty: float) -> float:
    """Return roughly the multiple of a direction with the least objective, by Newton's method.

    `gaps` has the direction's (K, N) logits, less that of each row's true value.
    """
    count = gaps.shape[1]
    length = 4 / max(-float(gaps.mean()), 1e-9)
    for _ in range(4):
        weighted = softmax(length * gaps) * gaps
        means = weighted.sum(axis=0)
        slope = float(means.mean()) + length * penalty
        curvature = float(np.vdot(weighted, gaps) - means @ means) / count + penalty
        proposal = length - 1.3 * slope / max(curvature, 1e-30)
        length = min(max(proposal, length / 3), 3 * length)
    return length


class _Head:
    """The optimiser's state for one concept. Logits are (values, N), so softmax vectorises."""

    def __init__(self, codes: Integers, size: int, inputs: _Inputs, tolerance: float) -> None:
        self._inputs = inputs
        self._tolerance = tolerance
        self._codes = codes.astype(np.intp)
        # Indexes each row's true value in the logits.
        self.truth = (self._codes, np.arange(len(codes)))
        self.coefficients: Floats = np.zeros((size, len(inputs.variances)), dtype=inputs.dtype)
        self.logits: Floats = np.zeros((size, len(codes)), dtype=inputs.dtype)
        self.probabilities: Floats = np.full_like(self.logits, 1 / size)
        self.direction: Floats = self.coefficients
        self._gradient: Floats = self.coefficients
        self._last_step: Floats = self.coefficients
        # For each recent step: the step, the change in the gradient, and their product.
        self._history: deque[tuple[Floats, Floats, float]] = deque(maxlen=_HISTORY)
        self._steps = 0
        self.converged = size == 1

    def choose_start(self, gradient: Floats) -> None:
        """Head for the multiple of a ridge regression with the least objective on a few rows.

        On separable data the optimum has large weights, which L-BFGS alone approaches slowly.
        """
        inputs = self._inputs
        least_objective = np.log(len(gradient))  # That of zero weights.
        self._gradient = gradient - gradient.mean(axis=0)
        self.direction = -self._gradient / (inputs.variances + _RIDGES[-1])
        step = 1 + inputs.count // _ROWS_FOR_THE_START
        codes = self._codes[::step]
        truth = (codes, np.arange(len(codes)))
        for ridge in _RIDGES:
            direction = -self._gradient / (inputs.variances + ridge)
            gaps = inputs.logits(direction, step)
            gaps -= gaps[truth]
            penalty = float(np.vdot(inputs.penalties * direction, direction))
            length = _best_multiple(gaps, penalty)
            likelihoods = softmax(length * gaps)[truth]
            objective = length**2 * penalty / 2 - np.log(likelihoods).mean()
            if objective < least_objective:
                least_objective = objective
                self.direction = length * direction

    def choose_direction(self, loss_gradient: Floats) -> None:
        """Set the quasi-Newton direction, and see whether the fall that it predicts is small."""
        penalised = self._inputs.penalties * self.coefficients
        gradient = loss_gradient + penalised
        gradient -= gradient.mean(axis=0)
        change = gradient - self._gradient
        self._gradient = gradient
        # The leap to the start says nothing of the curvature where it ends.
        if self._steps > 1:
            curvature = float(np.vdot(self._last_step, change))
            if curvature > 0:
                self._history.append((self._last_step, change, curvature))
        self.direction = -self._inverse_hessian_times(gradient)
        loss = -np.log(self.probabilities[self.truth]).mean(dtype=np.float64)
        objective = loss + np.vdot(penalised, self.coefficients) / 2
        predicted_fall = -np.vdot(gradient, self.direction)
        self.converged = bool(predicted_fall < self._tolerance * objective)

    def _inverse_hessian_times(self, gradient: Floats) -> Floats:
        inputs = self._inputs
        if inputs.count * gradient.size**2 <= _NEWTON_WORK:
            return newton_step(self.probabilities, inputs.rows, inputs.penalties, gradient)
        if self._steps < 3 or self._steps % _STEPS_PER_PRECONDITIONER == 0:
            self._precondition = self._new_preconditioner()
        return self._two_loop_recursion(gradient)

    def _new_preconditioner(self) -> Preconditioner:
        inputs = self._inputs
        size, width = self.coefficients.shape
        if size >= _MANY_VALUES and suits_own_rows(size, inputs.count):
            return by_own_rows(
                self.probabilities, self._codes, inputs.rows, inputs.variances, inputs.penalties
            )
        # With few rows per dimension the Kronecker product is off in all directions alike.
        correct = inputs.count >= _ROWS_PER_DIMENSION * width
        return preconditioner(
            self.probabilities,
            self.logits,
            self.coefficients,
            inputs.variances,
            inputs.penalties,
            correct,
        )

    def _two_loop_recursion(self, gradient: Floats) -> Floats:
        """Apply L-BFGS's inverse Hessian, which starts from the preconditioner."""
        result = gradient.copy()
        weights = []
        for step, change, curvature in reversed(self._history):
            weights.append(np.vdot(step, result) / curvature)
            result -= weights[-1] * change
        result = self._precondition(result).astype(self._inputs.dtype, copy=False)
        if self._history:
            _, change, curvature = self._history[-1]
            result *= curvature / np.vdot(change, self._precondition(change))
        for (step, change, curvature), weight in zip(self._history, reversed(weights), strict=True):
            result += (weight - np.vdot(change, result) / curvature) * step
        return result

    def step(self, logit_change: Floats) -> None:
        """Search along the direction by its slope alone: float32 blurs the value much sooner."""
        first_slope = float(np.vdot(self._gradient, self.direction))
        penalty_curvature = float(np.vdot(self._inputs.penalties * self.direction, self.direction))
        before = self.probabilities
        # The minimum lies between the lengths `low` and `high`.
        low = 0.0
        low_slope = first_slope
        high = np.inf
        high_slope = 0.0
        trial = 1.0
        for _ in range(20):
            length = trial
            self.probabilities = softmax(self.logits + length * logit_change)
            rise = float(np.vdot(self.probabilities - before, logit_change)) / self._inputs.count
            slope = first_slope + rise + length * penalty_curvature
            if 0.4 * first_slope <= slope <= -0.2 * first_slope:
                break
            if slope < 0:
                low = length
                low_slope = slope
            else:
                high = length
                high_slope = slope
            if high == np.inf:
                trial = 2 * length
            else:
                # Where the secant crosses zero, but not too near either end.
                share = low_slope / ((low_slope - high_slope) or -1)
                trial = low + (high - low) * min(max(share, 0.1), 0.9)
        self.logits += length * logit_change
        self._last_step = length * self.direction
        self.coefficients = self.coefficients + self._last_step
        self._steps += 1
