"""Other people's ways to score a pair of values, for the benchmark's table."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from composcope.arrays import Floats, Integers, Mask
from composcope.concepts.design import means_by, one_hot
from composcope.probes.logistic import PENALTY
from composcope.probes.probe import NEVER
from composcope.probes.spread import Spread
from composcope.readouts.gates import Contest

_BLOCK_ELEMENTS = 2**17
_CRM_ITERATIONS = 150


@dataclass(frozen=True)
class CellScorer:
    """score(x, cell) = scale[cell]·(head₁ + head₂) + base[cell]·(x·centre) + bias[cell].

    `weights` is (n₁ + n₂, d), and the others, where given, are (n₁, n₂) tables.
    """

    weights: Floats
    bias: Floats
    scale: Floats | None = None
    base: Floats | None = None
    centre: Floats | None = None

    def contest(self, points: Floats, seen: Mask, unseen: Mask) -> Contest:
        # Blocks that fit the processor's cache.
        blocks = np.array_split(points, 1 + len(points) * seen.shape[1] // _BLOCK_ELEMENTS)
        parts = [(*self._best(block, seen), *self._best(block, unseen)) for block in blocks]
        return Contest(*map(np.concatenate, zip(*parts, strict=True)))

    def _best(self, points: Floats, allowed: Mask) -> tuple[Integers, Floats]:
        first, second = np.split(points @ self.weights.T, [len(allowed)], axis=1)
        cells, scores = np.zeros(len(points), dtype=np.intp), np.full(len(points), -np.inf)
        along_centre = None if self.centre is None else points @ self.centre
        # One value of the first concept at a time, so that the whole table is never held.
        for value in np.flatnonzero(allowed.any(axis=1)):
            others = np.flatnonzero(allowed[value])
            sums = second.take(others, axis=1)
            sums += first[:, [value]]
            if self.scale is not None and self.base is not None and along_centre is not None:
                sums *= self.scale[value, others]
                sums += np.outer(along_centre, self.base[value, others])
            sums += self.bias[value, others]
            best = sums.argmax(axis=1)
            highest = sums[np.arange(len(points)), best]
            better = highest > scores
            cells[better] = value * allowed.shape[1] + others[best[better]]
            scores[better] = highest[better]
        return cells, scores


def _marginal_means(
    points: Floats, codes: Integers, sizes: tuple[int, int]
) -> tuple[Floats, Floats]:
    """Each value's mean point, and a bias that rules out the values that do not occur."""
    design = one_hot(codes, sizes)
    counts = design.sum(axis=0)
    absent = np.where(counts > 0, 0, NEVER)
    means = design.T @ points / np.maximum(counts, 1)[:, None]
    return means, absent[: sizes[0], None] + absent[sizes[0] :]


def ideal_words(units: Floats, codes: Integers, sizes: tuple[int, int]) -> CellScorer:
    """Trager et al.: the dot product with the mean plus two marginal means. The mean cancels."""
    return CellScorer(*_marginal_means(units - units.mean(axis=0), codes, sizes))


def geodesic(units: Floats, codes: Integers, sizes: tuple[int, int]) -> CellScorer:
    """Berasi et al.: ideal words in the tangent space at the intrinsic mean, mapped to the
    sphere."""
    cells, cell_of = np.unique(codes, axis=0, return_inverse=True)
    weights = 1 / np.bincount(cell_of)[cell_of] / len(cells)
    centre = weights @ units
    for _ in range(50):
        centre = centre / (np.linalg.norm(centre) or 1)
        cosines, stretches = _towards(centre, units)
        step = (weights * stretches) @ units - (weights * stretches) @ cosines * centre
        if (length := np.linalg.norm(step)) < 1e-7:
            break
        centre = np.cos(length) * centre + np.sinc(length / np.pi) * step
    cosines, stretches = _towards(centre, units)
    tangents = means_by(units * stretches[:, None], cell_of) - np.outer(
        means_by((cosines * stretches)[:, None], cell_of), centre
    )
    factors, bias = _marginal_means(tangents, cells, sizes)
    first, second = factors[: sizes[0]], factors[sizes[0] :]
    squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) + 2 * first @ second.T
    angles = np.sqrt(np.maximum(squares, 0))
    return CellScorer(factors, bias, np.sinc(angles / np.pi), np.cos(angles), centre)


def _towards(centre: Floats, units: Floats) -> tuple[Floats, Floats]:
    """cos θ and θ / sin θ, which give the logarithmic map: (x − cos θ · centre) · θ / sin θ."""
    cosines = np.clip(units @ centre, -1 + 1e-9, 1)
    return cosines, 1 / np.sinc(np.arccos(cosines) / np.pi)


def crm(points: Floats, codes: Integers, sizes: tuple[int, int], dimension: int) -> CellScorer:
    """Compositional risk minimization, by Mahajan et al., with the logistic probe's penalty.

    A softmax over the seen cells has the logits head₁ + head₂ + a free bias. Then every cell, seen
    or not, gets the bias −log mean over training rows of exp(head₁ + head₂) / the softmax's
    denominator.
    """
    cells, cell_of = np.unique(codes, axis=0, return_inverse=True)
    design, count = one_hot(cells, sizes).astype(np.float32), len(points)
    spread = Spread.from_rows(points)
    penalty = PENALTY * (spread.variances.sum() / dimension or 1.0)
    # Whitened, so that L-BFGS needs few steps.
    whitening = spread.axes / np.sqrt(spread.variances + 100 * penalty)
    inputs = np.ascontiguousarray(((points - spread.mean) @ whitening).T, dtype=np.float32)
    penalties = penalty / (spread.variances + 100 * penalty)

    def forward(flat: Floats) -> tuple[Floats, Floats, Floats]:
        weights = flat[len(cells) :].reshape(sum(sizes), -1)
        heads = weights.astype(np.float32) @ inputs
        return weights, heads, design @ heads + flat[: len(cells), None].astype(np.float32)

    def loss(flat: Floats) -> tuple[float, Floats]:
        weights, _, logits = forward(flat)
        logits -= logits.max(axis=0)
        right = logits[cell_of, np.arange(count)].mean(dtype=np.float64)
        errors = np.exp(np.maximum(logits, -30, out=logits), out=logits)
        totals = errors.sum(axis=0)
        errors /= totals
        errors[cell_of, np.arange(count)] -= 1
        slopes = (design.T @ errors) @ inputs.T / count + penalties * weights
        value = np.log(totals).mean(dtype=np.float64) - right + (penalties * weights**2).sum() / 2
        return float(value), np.r_[errors.mean(axis=1), slopes.ravel()]

    start = np.r_[np.log(np.bincount(cell_of)), np.zeros(sum(sizes) * len(inputs))]
    best = minimize(
        loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _CRM_ITERATIONS, "ftol": 1e-7}
    )
    weights, heads, logits = forward(best.x)
    top = logits.max(axis=0)
    denominators = top + np.log(np.exp(logits - top).sum(axis=0))
    first, second = (each.astype(np.float64) for each in np.split(heads, [sizes[0]]))
    shift = first.max(axis=0)
    means = np.exp(first - shift) @ np.exp(np.minimum(second + shift - denominators, 600)).T / count
    raw = weights @ whitening.T
    offsets = -raw @ spread.mean
    bias = offsets[: sizes[0], None] + offsets[sizes[0] :] - np.log(np.maximum(means, 1e-300))
    return CellScorer(raw, bias + _marginal_means(points[:, :1], codes, sizes)[1])
