"""Other people's ways to score a pair of values, for the benchmark's table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from composcope.core.arrays import Floats, Integers
from composcope.core.design import (
    design_matrix,
    distinct_combinations,
    full_grid,
    means_by,
    one_hot,
)
from composcope.core.probe import NEVER, Probe, Spread
from composcope.repair.readout import Joint

_CRM_ITERATIONS = 150

CellScores = Callable[[Floats], Floats]
"""From points to a score for each cell of two concepts' table, row by row."""


def _marginal_means(points: Floats, codes: Integers, sizes: Sequence[int]) -> Probe:
    """Each value's mean point, and a bias that rules out the values that do not occur."""
    design = one_hot(codes, sizes)
    counts = design.sum(axis=0)
    means = design.T @ points / np.maximum(counts, 1)[:, None]
    return Probe(means, np.where(counts > 0, 0, NEVER), tuple(sizes))


def sums_of(heads: Probe) -> CellScores:
    return Joint.of((0, 1), full_grid(heads.sizes), heads).scores


def ideal_words(units: Floats, codes: Integers, sizes: Sequence[int]) -> CellScores:
    """Trager et al.: the dot product with the mean plus two marginal means. The mean cancels.

    Each pair of values counts once, however many images it has.
    """
    cells, cell_of = np.unique(codes, axis=0, return_inverse=True)
    means = means_by(units, cell_of)
    return sums_of(_marginal_means(means - means.mean(axis=0), cells, sizes))


def geodesic(units: Floats, codes: Integers, sizes: Sequence[int]) -> CellScores:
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
    factors = _marginal_means(tangents, cells, sizes)
    first, second = factors.heads
    squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) + 2 * first @ second.T
    angles, sums = np.sqrt(np.maximum(squares, 0)).ravel(), sums_of(factors)
    along_sum, along_centre = np.sinc(angles / np.pi), np.cos(angles)
    return lambda points: sums(points) * along_sum + np.outer(points @ centre, along_centre)


def _towards(centre: Floats, units: Floats) -> tuple[Floats, Floats]:
    """cos θ and θ / sin θ, which give the logarithmic map: (x − cos θ · centre) · θ / sin θ."""
    cosines = np.clip(units @ centre, -1 + 1e-9, 1)
    return cosines, 1 / np.sinc(np.arccos(cosines) / np.pi)


def crm(
    points: Floats,
    codes: Integers,
    joint_of: Callable[[Probe], Joint],
    sizes: tuple[int, ...],
    dimension: int,
    spread: Spread,
    penalties: Sequence[float],
) -> Iterator[Joint]:
    """Compositional risk minimization, by Mahajan et al., for each of the logistic probe's
    `penalties`. Each fit starts from the one before, so give the strongest first.
    The `spread` of similar rows only speeds it up.

    A softmax over the seen combinations has the logits: sum of heads + a free bias. Then every
    combination, seen or not, gets the bias −log mean over training rows of exp(sum of heads) / the
    softmax's denominator.
    """
    cells, cell_of = distinct_combinations(codes)
    design, count = design_matrix(cells, sizes).astype(np.float32), len(points)
    mean = points.mean(axis=0, dtype=np.float64)
    centred = (points - mean).astype(np.float32)
    unit = np.sqrt(np.vdot(centred, centred) / count / dimension or 1.0)
    axes, variances = (spread.axes / unit).astype(np.float32), spread.variances / unit**2
    inputs = axes.T @ centred.T
    del centred
    absent = _marginal_means(points[:, :1], codes, sizes).bias

    def forward(free: Floats, weights: Floats) -> tuple[Floats, Floats]:
        heads = weights.astype(np.float32) @ inputs
        return heads, design @ heads + free[:, None].astype(np.float32)

    def loss(flat: Floats, penalty: float, scales: Floats) -> tuple[float, Floats]:
        weights = flat[len(cells) :].reshape(sum(sizes), -1) * scales
        logits = forward(flat[: len(cells)], weights)[1]
        logits -= logits.max(axis=0)
        right = logits[cell_of, np.arange(count)].mean(dtype=np.float64)
        errors = np.exp(np.maximum(logits, -30, out=logits), out=logits)
        totals = errors.sum(axis=0)
        errors /= totals
        errors[cell_of, np.arange(count)] -= 1
        slopes = (design.T @ errors) @ inputs.T / count + penalty * weights
        value = np.log(totals).mean(dtype=np.float64) - right + penalty * (weights**2).sum() / 2
        return float(value), np.concatenate([errors.mean(axis=1), (slopes * scales).ravel()])

    free, weights = np.log(np.bincount(cell_of)), np.zeros((sum(sizes), len(inputs)))
    for penalty in penalties:
        # Whitened, so that L-BFGS needs few steps.
        scales = (variances + 100 * penalty) ** -0.5
        best = minimize(
            partial(loss, penalty=penalty, scales=scales),
            np.r_[free, (weights / scales).ravel()],
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": _CRM_ITERATIONS, "ftol": 1e-6},
        ).x
        free, weights = best[: len(cells)], best[len(cells) :].reshape(sum(sizes), -1) * scales
        heads, logits = forward(free, weights)
        raw = weights @ axes.T
        joint = joint_of(Probe(raw, absent - raw @ mean, sizes))
        # The sum over rows is one product: of the first concept's terms with those of the rest.
        rests, rest_of = np.unique(joint.uses[:, 1:], axis=0, return_inverse=True)
        first = heads[: sizes[0]].astype(np.float64)
        shift = first.max(axis=0)
        rest = heads[rests].sum(axis=1, dtype=np.float64) + shift - logsumexp(logits, axis=0)
        means = np.exp(first - shift) @ np.exp(np.minimum(rest, 600)).T / count
        logs = np.log(np.maximum(means[joint.uses[:, 0], rest_of], 1e-300))
        yield replace(joint, bias=joint.bias - logs)
