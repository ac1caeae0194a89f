"""Multinomial logistic regression, run to convergence."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from tqdm import tqdm

from composcope.core.arrays import Floats, Integers
from composcope.core.design import concept_slices
from composcope.core.probe import Probe, Spread, softmax

# An approximate inverse Hessian of one softmax head, cheap enough to renew at every step.
#
# For rows x (in principal axes, with a 1 appended) and predicted probabilities p, the Hessian is
#
#     H = mean of (diag p − ppᵀ) ⊗ xxᵀ, plus the penalty.
#
# 1. Take the two means apart, as K-FAC does: H₀ = mean(diag p − ppᵀ) ⊗ mean(xxᵀ) + penalty. It is
#    diagonal once the values are rotated to the eigenvectors of the first mean, so easy to invert.
# 2. H₀ is right along directions of x that p does not depend on, and far off along the few that it
#    does depend on: those of the logits. Call the leading ones z, with loadings L = mean(zxᵀ).
# 3. Along those, compute the true curvature. Its excess over H₀ is the small matrix
#    C = mean of (diag p − ppᵀ) ⊗ zzᵀ − mean(diag p − ppᵀ) ⊗ I, so that H ≈ H₀ + LᵀCL.
# 4. Invert by the Woodbury identity: H⁻¹ ≈ H₀⁻¹ − H₀⁻¹Lᵀ (I + C·LH₀⁻¹Lᵀ)⁻¹ C·LH₀⁻¹.

# These, and the constants of the solver below, change its speed and not its optimum.
_ROWS = 2000
_MOST_EXACT = 160
_OWN_ROWS = 32

Preconditioner = Callable[[Floats], Floats]


def _block_diagonal(blocks: Floats) -> Floats:
    """(n, w, w) blocks along a diagonal."""
    count, width, _ = blocks.shape
    result = np.zeros((count, width, count, width))
    result[np.arange(count), :, np.arange(count), :] = blocks
    return result.reshape(count * width, -1)


def preconditioner(
    probabilities: Floats,
    logits: Floats,
    coefficients: Floats,
    variances: Floats,
    penalties: Floats,
    correct: bool,
) -> Preconditioner:
    """For (K, N) probabilities and logits, and (K, r + 1) coefficients whose last is the bias."""
    size = len(coefficients)
    rows, weights = _uncertain_rows(probabilities)
    sampled = probabilities[:, rows].astype(np.float64)
    sampled /= sampled.sum(axis=0)

    # Step 1: H₀ is `diagonal`, in the `rotation` of the values.
    curvatures, rotation = np.linalg.eigh(
        np.diag(sampled @ weights) - sampled * weights @ sampled.T
    )
    curvatures = np.maximum(curvatures, 1e-9)
    diagonal = np.outer(curvatures, variances) + penalties

    # Step 2.
    if not correct or not len(whitening := _logit_whitening(coefficients, variances)):
        return lambda vector: rotation @ (rotation.T @ vector / diagonal)
    z = np.vstack([whitening @ (logits[:, rows] - coefficients[:, -1:]), np.ones(len(rows))])
    width = len(z)
    loadings = np.zeros((width, len(variances)))
    loadings[:-1, :-1], loadings[-1, -1] = whitening @ coefficients[:, :-1] * variances[:-1], 1

    # Step 3. The first eigenvector adds one number to all logits, so it has no curvature.
    rotate_both = np.kron(rotation, np.eye(width))
    excess = (rotate_both.T @ _true_curvature(sampled, z, weights) @ rotate_both)[width:, width:]
    excess -= np.diag(np.repeat(curvatures[1:], width) * (1 - 1e-6))

    # Step 4. LH₀⁻¹Lᵀ has one block for each rotated value.
    blocks = _block_diagonal(loadings / diagonal[1:, None, :] @ loadings.T)
    woodbury = np.linalg.solve(np.eye(len(excess)) + excess @ blocks, excess)

    def apply(vector: Floats) -> Floats:
        result = rotation.T @ vector / diagonal
        amounts = woodbury @ (result[1:] @ loadings.T).ravel()
        result[1:] -= amounts.reshape(size - 1, width) @ loadings / diagonal[1:]
        return np.asarray(rotation @ result)

    return apply


def suits_own_rows(size: int, rows: int) -> bool:
    """If values have few rows each, or are too many for the correction of steps 2 to 4."""
    return rows <= _OWN_ROWS * size or size > _MOST_EXACT / 2


def by_own_rows(
    probabilities: Floats, codes: Integers, inputs: Floats, variances: Floats, penalties: Floats
) -> Preconditioner:
    """For a head of many values. A value's weights are curved most along its own few rows.

    So each value gets a block of its own: its most doubtful rows exactly, and all others as a
    multiple of the inputs' covariance. The Woodbury identity inverts the blocks.
    """
    size, count = probabilities.shape
    right = probabilities[codes, np.arange(count)]
    doubts = right * (1 - right)
    order, counts = np.lexsort([-doubts, codes]), np.bincount(codes, minlength=size)
    places = np.arange(count) - np.repeat(np.cumsum(counts) - counts, counts)
    width = min(counts.max(), _OWN_ROWS)
    rows, places = order[places < width], places[places < width]

    others = np.einsum("ij,ij->i", probabilities, 1 - probabilities)
    others = np.maximum(others - np.bincount(codes[rows], doubts[rows], size), 1e-3 * others)
    scales = ((others[:, None] / count * variances + penalties + 1e-9) ** -0.5).astype(np.float32)
    own = np.zeros((size, width, inputs.shape[1]), dtype=np.float32)
    own[codes[rows], places] = inputs[rows] * np.sqrt(doubts[rows, None] / count)
    own *= scales[:, None]
    inverse = np.linalg.inv(np.eye(width) * 1.001 + own @ own.mT).astype(np.float32)

    def apply(vector: Floats) -> Floats:
        scaled = (vector * scales)[..., None]
        result = (scaled - own.mT @ (inverse @ (own @ scaled)))[..., 0] * scales
        return np.asarray(result - result.mean(axis=0))

    return apply


def newton_step(
    probabilities: Floats, inputs: Floats, penalties: Floats, gradient: Floats
) -> Floats:
    """H⁻¹ · gradient with the exact H, for (K, N) probabilities and (N, r + 1) inputs."""
    size, count = probabilities.shape
    exact = probabilities.astype(np.float64)
    hessian = _true_curvature(exact / exact.sum(axis=0), inputs.T, np.full(count, 1 / count))
    # Adding one number to all biases changes nothing, so H needs a trace of curvature there.
    hessian[np.diag_indices_from(hessian)] += np.tile(penalties + 1e-9, size)
    return np.linalg.solve(hessian, gradient.ravel()).reshape(gradient.shape).astype(gradient.dtype)


def _logit_whitening(coefficients: Floats, variances: Floats) -> Floats:
    """Rows that turn centred logits into their leading components, each of unit variance."""
    covariance = coefficients[:, :-1] * variances[:-1].astype(float) @ coefficients[:, :-1].T
    spreads, components = np.linalg.eigh(covariance)
    most = max(0, _MOST_EXACT // len(coefficients) - 1)
    kept = np.flatnonzero(spreads > 1e-6 * spreads[-1])[::-1][:most]
    return np.asarray(components[:, kept].T / np.sqrt(spreads[kept, None]))


def _true_curvature(probabilities: Floats, z: Floats, weights: Floats) -> Floats:
    """The weighted mean of (diag p − ppᵀ) ⊗ zzᵀ."""
    size, width, weighted = len(probabilities), len(z), z * np.sqrt(weights)
    products = (probabilities[:, None] * weighted).reshape(size * width, -1)
    of_diagonal = (products @ weighted.T).reshape(size, width, width)
    return np.asarray(_block_diagonal(of_diagonal) - products @ products.T)


def _uncertain_rows(probabilities: Floats) -> tuple[Integers, Floats]:
    """Rows and weights for estimating a mean over all rows. Those that the head is sure of add
    no curvature, so rows are taken in proportion to its doubt."""
    count = probabilities.shape[1]
    if count <= _ROWS:
        return np.arange(count), np.full(count, 1 / count)
    doubt = 1 + 1e-6 - probabilities.max(axis=0).astype(np.float64)
    total = doubt.cumsum()
    rows = np.searchsorted(total, (np.arange(_ROWS) + 0.5) / _ROWS * total[-1])
    return rows, total[-1] / (doubt[rows] * _ROWS * count)


# Multinomial logistic regression, run to convergence.
#
# Each head starts from a scaled ridge regression and runs its own L-BFGS. All heads share the two
# products with the features that an iteration costs.

# Just enough to give separable rows one optimum, close to the widest margin.
PENALTY = 1e-4
# On the predicted fall of the objective, relative to the objective. It is tight because whitened
# R² weighs a head's weakest direction like its strongest.
TOLERANCE = 1e-6
# Among few images, a single one that falls on the wrong side of a boundary shows in the accuracy.
FEW_ROWS, TOLERANCE_FOR_FEW_ROWS = 1000, 1e-9
MAX_ITERATIONS = 1000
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


def principal_axes(features: Floats) -> Spread:
    """They only precondition, so a sample does. They are complete whenever it is a sample."""
    sampled = np.random.default_rng(0).permutation(len(features))[: 8 * features.shape[1]]
    return Spread.from_rows(features[np.sort(sampled)])


def fit_logistic(
    centred: Floats,
    codes: Integers,
    sizes: Sequence[int],
    dimension: int | None = None,
    tolerance: float | None = None,
    spread: Spread | None = None,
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
        self, features: Floats, dimension: int | None, spread: Spread | None, penalty: float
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
