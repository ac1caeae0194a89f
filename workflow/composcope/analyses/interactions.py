"""Where additivity fails: which pairs of concepts interact, and which combinations fit worst."""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import gammaincc, ndtr

from composcope.analyses.geometry import is_identified
from composcope.analyses.visits import Visits
from composcope.core.additive import AdditiveFit, Moments
from composcope.core.arrays import Floats, Integers
from composcope.core.design import PairTable, gram_inverse, one_hot, sums_by_value
from composcope.core.results import Results, note
from composcope.core.sample import Sample, ScreenedSample

# A share of the variance below this is float64 round-off.
_ROUND_OFF = 1e-10

Blocks = Callable[[], Iterable[tuple[Floats, Integers]]]
"""Gives blocks of points, each with the points' indices, as often as it is called."""


class _PairEffect(NamedTuple):
    """What one pair's interaction would add to the additive fit."""

    sum_of_squares: float
    degrees_of_freedom: int


class Interactions:
    """The additive fit to some weighted points, and what each pair's interaction would add to it.

    `misfit` has each point's weighted, squared residual. `degrees_of_freedom` are the residuals'.
    """

    def __init__(
        self,
        blocks: Blocks,
        codes: Integers,
        sizes: Sequence[int],
        pairs: Sequence[tuple[int, int]],
        weights: Floats,
    ) -> None:
        labelled = ((points, codes[index], weights[index]) for points, index in blocks())
        self._moments = Moments.of(labelled, sizes)
        self.fit = AdditiveFit(self._moments)
        self.degrees_of_freedom = len(codes) - self.fit.rank

        tables = (PairTable.of(codes, sizes, pair) for pair in pairs)
        cells = np.column_stack([table.cell_of.astype(np.int32) for table in tables])
        cell_counts = (cells.max(axis=0) + 1).tolist()
        self.misfit = np.zeros(len(codes))
        sums = np.zeros((sum(cell_counts), self._moments.sums.shape[1]))
        for points, index in blocks():
            residuals = points - self.fit.predict(codes[index])
            self.misfit[index] = weights[index] * np.einsum("ij,ij->i", residuals, residuals)
            sums += sums_by_value(residuals * weights[index, None], cells[index], cell_counts)

        weighted_design = one_hot(codes, sizes).T * weights
        sums_by_pair = np.split(sums, np.cumsum(cell_counts)[:-1])
        self.effects: list[_PairEffect] = []
        for cell_of, residual_sums in zip(cells.T, sums_by_pair, strict=True):
            value_weights = weighted_design @ one_hot(cell_of[:, None], [len(residual_sums)])
            self.effects.append(self._effect(value_weights, residual_sums))

    def _effect(self, value_weights: csr_array, residual_sums: Floats) -> _PairEffect:
        """Return one pair's effect, from each value's weight in each of the pair's cells.

        The other concepts are refitted too, as an incomplete grid needs.
        """
        gram = self._moments.gram
        cell_weights = value_weights.sum(axis=0) / len(self.fit.sizes)
        cell_means = residual_sums / cell_weights[:, None]
        gram_within_cells = gram - (value_weights / cell_weights @ value_weights.T).toarray()
        inverse, rank = gram_inverse(gram_within_cells, gram.max() * len(gram_within_cells))
        value_sums = value_weights @ cell_means
        squares = np.vdot(residual_sums, cell_means) + np.vdot(value_sums, inverse @ value_sums)
        return _PairEffect(float(squares), len(cell_weights) + rank - self.fit.rank)

    def p_values(self) -> list[float]:
        """Return, for each pair, how often additive data would show so large an interaction.

        The points must be independent, with variances in inverse proportion to their weights. Then,
        without an interaction, every rotation of the residuals is as likely as the one observed.
        """
        total = self.misfit.sum()
        if total <= _ROUND_OFF * self._moments.squares:
            return [1.0] * len(self.effects)
        scatter = self.fit.residual() / total
        squares = float(np.vdot(scatter, scatter))
        cubes = float(np.vdot(scatter @ scatter, scatter))
        return [
            rotation_p_value(
                effect.sum_of_squares / total,
                effect.degrees_of_freedom,
                self.degrees_of_freedom,
                squares,
                cubes,
            )
            for effect in self.effects
        ]


def rotation_p_value(share: float, q: int, n: int, squares: float, cubes: float) -> float:
    """Return how often q random directions of n hold this share of the variance, or more.

    `squares` and `cubes` are Σλ² and Σλ³ of the shares λ in the n principal directions. The share's
    mean, variance and skewness follow from them, and a shifted gamma distribution is fitted to
    those.
    """
    # Σ(λ − 1/n)² and Σ(λ − 1/n)³.
    second = squares - 1 / n
    third = cubes - 3 * squares / n + 2 / n**2
    if not 0 < q < n or n < 3:
        return np.nan
    if second < 1e-12:
        return 1.0
    variance = 2 * q * (n - q) * second / (n * (n - 1) * (n + 2))
    third_moment = (
        8 * q * (n - q) * (n - 2 * q) * third / (n * (n - 1) * (n - 2) * (n + 2) * (n + 4))
    )
    skewness = third_moment / variance**1.5
    z = (share - q / n) / np.sqrt(variance)
    # Without a long upper tail, the normal distribution errs on the safe side.
    if skewness < 0.01:
        return float(ndtr(-z))
    shape = 4 / skewness**2
    return float(gammaincc(shape, max(shape + z * np.sqrt(shape), 0)))


_WORST = 8


def measure_interactions(rows: ScreenedSample) -> Results:
    """Return each pair's share of the variance, and the combinations that a sum fits worst.

    Both are measured on all combinations' mean embeddings, in the whole space, without a probe.
    """
    sample = rows.without_copies().compact
    space = sample.space
    labels = sample.combinations
    pairs = list(combinations(range(len(space.names)), 2))
    if not is_identified(sample):
        return note("Interactions are left out, as the combinations do not identify the factors")
    of_means = Interactions(sample.mean_blocks, labels, space.sizes, pairs, np.ones(len(labels)))
    if not of_means.degrees_of_freedom or of_means.fit.raw_total <= 0:
        return note(
            "Interactions are left out, as a sum of factors fits these combinations exactly"
        )

    shares, warnings = _shares_beyond_chance(sample, of_means)
    # Bonferroni's correction for the number of pairs.
    p_values = np.minimum(len(pairs) * np.array(_p_values(sample, pairs, of_means)), 1)
    names = pd.DataFrame(np.take(space.names, pairs).tolist(), columns=["concept", "other"])
    worst = np.argsort(-of_means.misfit, kind="stable")[:_WORST]
    tables = {
        "interactions": names.assign(share=shares, p=p_values),
        "worst_combinations": pd.DataFrame(
            {
                "combination": [space.describe(labels[index]) for index in worst],
                "misfit": np.sqrt(of_means.misfit[worst] * len(labels) / of_means.fit.raw_total),
                "row": [int(np.argmax(rows.combination_of == index)) for index in worst],
            }
        ),
    }
    return Results(tables, warnings)


def _shares_beyond_chance(sample: Sample, of_means: Interactions) -> tuple[list[float], list[str]]:
    """Return each pair's share of the variance, and a warning if chance could not be taken off."""
    shares = []
    warnings = []
    for squares, degrees_of_freedom in of_means.effects:
        # By chance, each degree of freedom explains as much as one of those that are left.
        degrees_left = of_means.degrees_of_freedom - degrees_of_freedom
        if degrees_left:
            by_chance = (of_means.misfit.sum() - squares) / degrees_left
        elif sample.has_repeats:
            by_chance = _variance_of_a_mean(sample)
        else:
            by_chance = 0.0
            warnings = [
                "With these concepts and one row a combination, an interaction cannot be told "
                "from noise, so its share is not corrected for chance. Add repeats."
            ]
        shares.append(max(squares - degrees_of_freedom * by_chance, 0) / of_means.fit.raw_total)
    return shares, warnings


def _p_values(sample: Sample, pairs: list[tuple[int, int]], of_means: Interactions) -> list[float]:
    """Return each pair's p-value. A test needs independent points that outnumber its cells."""
    sizes = sample.space.sizes
    counts = sample.images_each
    if sample.groups is None and len(sizes) > 2:
        if np.ptp(counts):
            of_means = Interactions(
                sample.mean_blocks, sample.combinations, sizes, pairs, 1.0 * counts
            )
        return of_means.p_values()

    # Otherwise the points are the visits, which with two concepts and no groups are the images.
    results = []
    for pair in pairs:
        table = PairTable.of(sample.codes, sizes, pair)
        visits = Visits.of(sample, table.cell_of)
        codes = table.cells[visits.cell_of]
        weights = np.ones(len(visits.cell_of))
        results += Interactions(visits.blocks, codes, table.sizes, [(0, 1)], weights).p_values()
    return results


def _variance_of_a_mean(sample: Sample) -> float:
    """Return what the scatter within combinations leaves in a combination's mean, on average."""
    of_means = sum(
        float(sample.images_each[indices] @ (means**2).sum(axis=1))
        for means, indices in sample.mean_blocks()
    )
    within = (sample.total.squares - of_means) / (sample.count - len(sample.combinations))
    return within * float((1 / sample.images_each).mean())
