"""Other people's ways to score a pair of values, for the benchmark's table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.design import means_by, one_hot
from composcope.core.probe import NEVER, Probe, Spread
from composcope.repair.gates import TopCells

_CRM_ITERATIONS = 150


@dataclass(frozen=True)
class CellScorer:
    """score(x, cell) = scale[cell]·(head₁ + head₂) + base[cell]·(x·centre) + bias[cell].

    `weights` is (n₁ + n₂, d). `bias` is an (n₁, n₂) table, and so are the first two of `curved`,
    which holds scale, base and centre.
    """

    weights: Floats
    bias: Floats
    curved: tuple[Floats, Floats, Floats] | None = None

    @classmethod
    def of_probe(cls, probe: Probe) -> "CellScorer":
        first, second = np.split(probe.bias, [probe.sizes[0]])
        return cls(probe.weights, first[:, None] + second)

    def heads(self, points: Floats) -> list[Floats]:
        return np.split(points @ self.weights.T, [len(self.bias)], axis=1)

    def top_cells(self, points: Floats, seen: Mask, unseen: Mask) -> TopCells:
        first, second = self.heads(points)
        if self.curved is None:
            return TopCells.of_heads(first, second, seen, unseen, self.bias)
        scale, base, along_centre = *self.curved[:2], points @ self.curved[2]

        def adjust(sums: Floats, rows: slice, value: int, others: Integers) -> Floats:
            shift = np.outer(along_centre[rows], base[value, others]) + self.bias[value, others]
            return np.asarray(sums * scale[value, others] + shift)

        return TopCells.of_heads(first, second, seen, unseen, adjust)

    def marginal_codes(self, points: Floats) -> Integers:
        """Each concept's likeliest value, with the cells' probabilities summed over the other's."""
        first, second = self.heads(points)
        of_first, of_second = np.empty_like(first), np.full_like(second, -np.inf)
        for value, biases in enumerate(self.bias):
            scores = first[:, [value]] + second + biases
            of_first[:, value], of_second = (
                logsumexp(scores, axis=1),
                np.logaddexp(of_second, scores),
            )
        return np.column_stack([of_first.argmax(axis=1), of_second.argmax(axis=1)])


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
    """Trager et al.: the dot product with the mean plus two marginal means. The mean cancels.

    Each pair of values counts once, however many images it has.
    """
    cells, cell_of = np.unique(codes, axis=0, return_inverse=True)
    means = means_by(units, cell_of)
    return CellScorer(*_marginal_means(means - means.mean(axis=0), cells, sizes))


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
    return CellScorer(factors, bias, (np.sinc(angles / np.pi), np.cos(angles), centre))


def _towards(centre: Floats, units: Floats) -> tuple[Floats, Floats]:
    """cos θ and θ / sin θ, which give the logarithmic map: (x − cos θ · centre) · θ / sin θ."""
    cosines = np.clip(units @ centre, -1 + 1e-9, 1)
    return cosines, 1 / np.sinc(np.arccos(cosines) / np.pi)


def crm(
    points: Floats,
    codes: Integers,
    sizes: tuple[int, int],
    dimension: int,
    penalties: Sequence[float],
) -> Iterator[CellScorer]:
    """Compositional risk minimization, by Mahajan et al., for each of the logistic probe's
    `penalties`. Each fit starts from the one before, so give the strongest first.

    A softmax over the seen cells has the logits head₁ + head₂ + a free bias. Then every cell, seen
    or not, gets the bias −log mean over training rows of exp(head₁ + head₂) / the softmax's
    denominator.
    """
    cells, cell_of = np.unique(codes, axis=0, return_inverse=True)
    design, count = one_hot(cells, sizes).astype(np.float32), len(points)
    spread = Spread.from_rows(points)
    unit = np.sqrt(spread.variances.sum() / dimension or 1.0)
    axes, variances = spread.axes / unit, spread.variances / unit**2
    inputs = np.ascontiguousarray(((points - spread.mean) @ axes).T, dtype=np.float32)
    absent = _marginal_means(points[:, :1], codes, sizes)[1]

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
        return float(value), np.r_[errors.mean(axis=1), (slopes * scales).ravel()]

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
        first, second = np.split(heads.astype(np.float64), [sizes[0]])
        shift = first.max(axis=0)
        rest = np.exp(np.minimum(second + shift - logsumexp(logits, axis=0), 600))
        means = np.exp(first - shift) @ rest.T / count
        raw = weights @ axes.T
        linear = CellScorer.of_probe(Probe(raw, -raw @ spread.mean, sizes))
        yield CellScorer(raw, linear.bias - np.log(np.maximum(means, 1e-300)) + absent)


def top_cells_by_prompts(units: Floats, prompts: Floats, seen: Mask, unseen: Mask) -> TopCells:
    """By the cosine with each pair's own prompt, from their (n₁, n₂, d) unit vectors."""

    def cosines(_sums: Floats, rows: slice, value: int, others: Integers) -> Floats:
        return np.asarray(units[rows] @ prompts[value, others].T)

    first, second = (np.zeros((len(units), size)) for size in seen.shape)
    return TopCells.of_heads(first, second, seen, unseen, cosines)
