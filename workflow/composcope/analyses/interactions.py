"""Where additivity fails: which pairs of concepts interact, and which combinations fit worst."""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations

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


class Interactions:
    """The additive fit to some weighted points, and what each pair's interaction would add to it.

    `misfit` has each point's weighted, squared residual. `added` has each pair's sum of squares
    with its degrees of freedom.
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
        self.fit, self.misfit = AdditiveFit(self._moments), np.zeros(len(codes))
        self.freedom = len(codes) - self.fit.rank
        tables = (PairTable.of(codes, sizes, pair) for pair in pairs)
        cells = np.column_stack([table.cell_of.astype(np.int32) for table in tables])
        counts = (cells.max(axis=0) + 1).tolist()
        sums = np.zeros((sum(counts), self._moments.sums.shape[1]))
        for points, index in blocks():
            residuals = points - self.fit.predict(codes[index])
            self.misfit[index] = weights[index] * np.einsum("ij,ij->i", residuals, residuals)
            sums += sums_by_value(residuals * weights[index, None], cells[index], counts)
        design = one_hot(codes, sizes).T * weights
        self.added = [
            self._added(design @ one_hot(cell_of[:, None], [len(cell_sums)]), cell_sums)
            for cell_of, cell_sums in zip(cells.T, np.split(sums, np.cumsum(counts)), strict=False)
        ]

    def _added(self, crossed: csr_array, residual_sums: Floats) -> tuple[float, int]:
        """From each value's weight in each cell. The other concepts are refitted too, as an
        incomplete grid needs."""
        gram, counts = self._moments.gram, crossed.sum(axis=0) / len(self.fit.sizes)
        means = residual_sums / counts[:, None]
        others = gram - (crossed / counts @ crossed.T).toarray()
        inverse, rank = gram_inverse(others, gram.max() * len(others))
        pulled = crossed @ means
        squares = np.vdot(residual_sums, means) + np.vdot(pulled, inverse @ pulled)
        return float(squares), len(counts) + rank - self.fit.rank

    def p_values(self) -> list[float]:
        """For each pair, how often additive data would show so large an interaction.

        The points must be independent, with variances in inverse proportion to their weights. Then,
        without an interaction, every rotation of the residuals is as likely as the one observed.
        """
        if (total := self.misfit.sum()) <= _ROUND_OFF * self._moments.squares:
            return [1.0] * len(self.added)
        scatter = self.fit.residual() / total
        powers = float(np.vdot(scatter, scatter)), float(np.vdot(scatter @ scatter, scatter))
        return [
            rotation_p_value(squares / total, freedom, self.freedom, *powers)
            for squares, freedom in self.added
        ]


def rotation_p_value(share: float, q: int, n: int, squares: float, cubes: float) -> float:
    """How often q random directions of n hold this share of the variance, or more.

    `squares` and `cubes` are Σλ² and Σλ³ of the shares λ in the n principal directions. The share's
    mean, variance and skewness follow from them, and a shifted gamma distribution is fitted to
    those.
    """
    second, third = squares - 1 / n, cubes - 3 * squares / n + 2 / n**2
    if not 0 < q < n or n < 3:
        return np.nan
    if second < 1e-12:
        return 1.0
    variance = 2 * q * (n - q) * second / (n * (n - 1) * (n + 2))
    lean = 8 * q * (n - q) * (n - 2 * q) * third / (n * (n - 1) * (n - 2) * (n + 2) * (n + 4))
    skewness, z = lean / variance**1.5, (share - q / n) / np.sqrt(variance)
    # Without a long upper tail, the normal distribution errs on the safe side.
    if skewness < 0.01:
        return float(ndtr(-z))
    shape = 4 / skewness**2
    return float(gammaincc(shape, max(shape + z * np.sqrt(shape), 0)))


_WORST = 8


def measure_interactions(rows: ScreenedSample) -> Results:
    """On all combinations' mean embeddings, in the whole space. No probe is involved."""
    sample = rows.without_copies().compact
    space = sample.space
    labels = sample.combinations
    pairs = [*combinations(range(len(space.names)), 2)]
    if not is_identified(sample):
        return note("Interactions are left out, as the combinations do not identify the factors")
    found = Interactions(sample.mean_blocks, labels, space.sizes, pairs, np.ones(len(labels)))
    if not found.freedom or (total := found.fit.raw_total) <= 0:
        return note(
            "Interactions are left out, as a sum of factors fits these combinations exactly"
        )

    shares, warnings = [], []
    for squares, freedom in found.added:
        # By chance, each degree of freedom explains as much as one of those that are left.
        if left := found.freedom - freedom:
            by_chance = (found.misfit.sum() - squares) / left
        elif sample.has_repeats:
            by_chance = _variance_of_a_mean(sample)
        else:
            by_chance = 0.0
            warnings = [
                "With these concepts and one row a combination, an interaction cannot be told "
                "from noise, so its share is not corrected for chance. Add repeats."
            ]
        shares.append(max(squares - freedom * by_chance, 0) / total)

    worst = np.argsort(-found.misfit, kind="stable")[:_WORST]
    named = pd.DataFrame(np.take(space.names, pairs).tolist(), columns=["concept", "other"])
    p_values = np.minimum(len(pairs) * np.array(_p_values(sample, pairs, found)), 1)
    tables = {
        "interactions": named.assign(share=shares, p=p_values),
        "worst_combinations": pd.DataFrame(
            {
                "combination": [space.describe(labels[index]) for index in worst],
                "misfit": np.sqrt(found.misfit[worst] * len(labels) / total),
                "row": [int(np.argmax(rows.combination_of == index)) for index in worst],
            }
        ),
    }
    return Results(tables, warnings)


def _p_values(sample: Sample, pairs: list[tuple[int, int]], of_means: Interactions) -> list[float]:
    """Each test needs independent points that outnumber the pair's cells."""
    sizes, counts = sample.space.sizes, sample.images_each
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
        codes, weights = table.cells[visits.cell_of], np.ones(len(visits.cell_of))
        results += Interactions(visits.blocks, codes, table.sizes, [(0, 1)], weights).p_values()
    return results


def _variance_of_a_mean(sample: Sample) -> float:
    """What the scatter within combinations leaves in a combination's mean, on average."""
    of_means = sum(
        float(sample.images_each[indices] @ (means**2).sum(axis=1))
        for means, indices in sample.mean_blocks()
    )
    within = (sample.total.squares - of_means) / (sample.count - len(sample.combinations))
    return within * float((1 / sample.images_each).mean())
