"""Multinomial logistic regression, run to convergence.

Each head runs its own L-BFGS, and all share the two float32 products with the features that an
iteration costs. A small head takes Newton steps instead, which are far fewer.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np

from composcope.arrays import Floats, Integers
from composcope.concepts.design import concept_slices
from composcope.probes.curvature import newton_step, preconditioner
from composcope.probes.probe import Probe
from composcope.probes.spread import Spread

PENALTY = 1e-4
# On the predicted fall of the objective, relative to the objective. It is tight because whitened
# R² weighs a head's weakest direction like its strongest.
TOLERANCE = 1e-6
MAX_ITERATIONS = 1000
# Past steps that L-BFGS keeps. With the corrected preconditioner, old ones only mislead.
_HISTORY, _HISTORY_IF_CORRECTED = 30, 3
_ROWS_A_DIMENSION = 4
# Rows × coefficients², the cost of one exact Hessian.
_NEWTON_WORK = 3e7


def fit_logistic(
    centred: Floats,
    codes: Integers,
    sizes: Sequence[int],
    dimension: int | None = None,
    tolerance: float = TOLERANCE,
) -> Probe:
    """Minimise mean cross-entropy + λ·v·‖W‖²/2 for (N, d) features and (N, c) codes.

    The features should be roughly centred, as float32 holds no digits to spare for an offset.
    Every value must occur. If they are given in a subspace, v is over their original `dimension`.
    """
    features = np.ascontiguousarray(centred, dtype=np.float32)
    # The axes only precondition, so a sample does. They are complete whenever it is a sample.
    sampled = np.random.default_rng(0).permutation(len(features))[: 8 * features.shape[1]]
    spread = Spread.from_rows(features[np.sort(sampled)])
    v = spread.mean_variance if len(sampled) == len(features) else _mean_variance(features)
    v *= features.shape[1] / (dimension or features.shape[1])
    # Coefficients are in principal axes and in units of √v, with the bias in the last column.
    axes = spread.axes / np.sqrt(v)
    mean = spread.mean @ axes
    variances = np.append(spread.variances / v, 1.0)
    inputs = None
    if len(features) * (min(sizes) * len(variances)) ** 2 <= _NEWTON_WORK:
        inputs = np.vstack([(features @ axes - mean).T, np.ones(len(features))])
    heads = [
        _Head(column, size, variances, inputs, tolerance)
        for column, size in zip(codes.T, sizes, strict=True)
    ]

    active = [head for head, size in zip(heads, sizes, strict=True) if size > 1]
    for _ in range(MAX_ITERATIONS):
        if not active:
            break
        residuals = np.vstack([head.residuals() for head in active])
        totals = residuals.sum(axis=1, dtype=np.float64)
        slopes = (residuals @ features) @ axes - np.outer(totals, mean)
        gradients = np.column_stack([slopes, totals]) / len(features)
        for head, rows in zip(active, _rows_of(active), strict=True):
            head.choose_direction(gradients[rows])
        active = [head for head in active if not head.converged]
        if active:
            directions = np.vstack([head.direction for head in active])
            changes = (directions[:, :-1] @ axes.T).astype(np.float32) @ features.T
            changes += (directions[:, -1] - directions[:, :-1] @ mean).astype(np.float32)[:, None]
            for head, rows in zip(active, _rows_of(active), strict=True):
                head.step(changes[rows])

    coefficients = np.vstack([head.coefficients for head in heads])
    unconverged = tuple(index for index, head in enumerate(heads) if head in active)
    probe = Probe(coefficients[:, :-1] @ axes.T, coefficients[:, -1], tuple(sizes), unconverged)
    return probe.centred().shifted(spread.mean)


def _mean_variance(features: Floats) -> float:
    squares = np.einsum("ij,ij->i", features, features).mean(dtype=np.float64)
    mean = np.full(len(features), 1 / len(features), dtype=np.float32) @ features
    return max(float(squares - mean @ mean), 0) / features.shape[1] or 1.0


def _rows_of(heads: Sequence["_Head"]) -> list[slice]:
    return concept_slices([len(head.coefficients) for head in heads])


class _Head:
    """The optimiser's state for one concept. Logits are (values, N), so softmax vectorises."""

    def __init__(
        self, codes: Integers, size: int, variances: Floats, inputs: Floats | None, tolerance: float
    ) -> None:
        small = len(codes) * (size * len(variances)) ** 2 <= _NEWTON_WORK
        self.inputs, self.tolerance = inputs if small else None, tolerance
        self.targets = np.zeros((size, len(codes)), dtype=np.float32)
        self.targets[codes, np.arange(len(codes))] = 1
        self.variances = variances
        self.penalties = np.append(np.full(len(variances) - 1, PENALTY), 0.0)
        self.coefficients: Floats = np.zeros((size, len(variances)))
        self.logits: Floats = np.zeros_like(self.targets)
        self.probabilities = _softmax(self.logits)
        self.gradient: Floats = np.zeros_like(self.coefficients)
        self.direction: Floats = np.zeros_like(self.coefficients)
        self.last_step: Floats | None = None
        # With few rows a dimension the Kronecker product is off everywhere, and memory helps more.
        self.correct = len(codes) >= _ROWS_A_DIMENSION * len(variances)
        self.history: deque[tuple[Floats, Floats, float]] = deque(
            maxlen=_HISTORY_IF_CORRECTED if self.correct else _HISTORY
        )
        self.converged = False

    def residuals(self) -> Floats:
        return self.probabilities - self.targets

    def choose_direction(self, loss_gradient: Floats) -> None:
        gradient = loss_gradient + self.penalties * self.coefficients
        gradient -= gradient.mean(axis=0)
        if self.last_step is not None:
            change = gradient - self.gradient
            curvature = float(np.vdot(self.last_step, change))
            if curvature > 0:
                self.history.append((self.last_step, change, curvature))
        self.gradient = gradient
        self.direction = -self._apply_inverse_hessian(gradient)
        self.converged = -np.vdot(gradient, self.direction) < self.tolerance * self._objective()

    def _objective(self) -> float:
        right = (self.probabilities * self.targets).sum(axis=0)
        loss = -np.log(np.maximum(right, 1e-30)).mean(dtype=np.float64)
        return float(loss + (self.penalties * self.coefficients**2).sum() / 2)

    def _apply_inverse_hessian(self, gradient: Floats) -> Floats:
        if self.inputs is not None:
            return newton_step(self.probabilities, self.inputs, self.penalties, gradient)
        precondition = preconditioner(
            self.probabilities,
            self.logits,
            self.coefficients,
            self.variances,
            self.penalties,
            self.correct,
        )
        result, weights = gradient.copy(), []
        for step, change, curvature in reversed(self.history):
            weights.append(np.vdot(step, result) / curvature)
            result -= weights[-1] * change
        result = precondition(result)
        if self.history:
            _, change, curvature = self.history[-1]
            result *= curvature / np.vdot(change, precondition(change))
        for (step, change, curvature), weight in zip(self.history, reversed(weights), strict=True):
            result += (weight - np.vdot(change, result) / curvature) * step
        return result

    def step(self, logit_change: Floats) -> None:
        """Search along the direction by its slope alone: float32 blurs the value much sooner."""
        first_slope = float(np.vdot(self.gradient, self.direction))
        penalised = self.penalties * self.direction
        before = self.probabilities
        low, low_slope, high, high_slope = 0.0, first_slope, np.inf, 0.0
        trial = 1.0
        for _ in range(30):
            length = trial
            logits = self.logits + np.float32(length) * logit_change
            self.probabilities = _softmax(logits)
            rise = np.vdot(self.probabilities - before, logit_change) / logits.shape[1]
            slope = first_slope + float(rise + length * np.vdot(penalised, self.direction))
            if 0.3 * first_slope <= slope <= -0.1 * first_slope:
                break
            if slope < 0:
                low, low_slope = length, slope
            else:
                high, high_slope = length, slope
            if high == np.inf:
                trial = 2 * length
            else:
                trial = low + (high - low) * min(
                    max(low_slope / (low_slope - high_slope), 0.1), 0.9
                )
        self.logits = logits
        self.last_step = length * self.direction
        self.coefficients = self.coefficients + self.last_step


def _softmax(logits: Floats) -> Floats:
    powers = logits - logits.max(axis=0)
    # Smaller probabilities change nothing, and their products are denormal, which is very slow.
    np.maximum(powers, -30, out=powers)
    np.exp(powers, out=powers)
    powers /= powers.sum(axis=0)
    return np.asarray(powers)
