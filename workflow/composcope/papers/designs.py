"""The first paper on recovering factors (appendix C) and on fixed logit patterns (F.2)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.optimize import brentq, least_squares

from composcope.core.additive import fit_points
from composcope.core.arrays import Floats, Integers
from composcope.core.design import design_rank, full_grid, full_rank, one_hot
from composcope.core.splits import cross
from composcope.papers.claims import Claim, above, below, equal, largest_gap

_SIZES = (3, 3, 3)


def supports() -> dict[str, Integers]:
    """Return figure 17's kinds of design."""
    grid = full_grid(_SIZES)
    return {
        "cross": grid[cross(grid, grid[0])],
        "Latin square": grid[grid.sum(axis=1) % 3 == 0],
        "two concepts tied": grid[grid[:, 0] == grid[:, 1]],
        "one concept fixed": grid[grid[:, 2] == 0],
    }


def design_table() -> pd.DataFrame:
    """Return each design's combinations, with its rank and the rank that recovery needs."""
    records = []
    for name, codes in supports().items():
        rank = design_rank(codes, _SIZES)
        for row, combination in enumerate(codes.tolist()):
            records.append((name, rank, full_rank(_SIZES), row, *combination))
    return pd.DataFrame(
        records, columns=["design", "rank", "needed", "row", "first", "second", "third"]
    )


def shifted_factors(rng: np.random.Generator) -> pd.DataFrame:
    """Return figure 16: two concepts' factors, the same shifted by s and −s, and their sums."""
    factors = rng.normal(size=(6, 2))
    labels = full_grid([3, 3])
    kinds = ["first concept"] * 3 + ["second concept"] * 3 + ["sums"] * 9
    tables = []
    for version, shift in (("original", np.zeros(2)), ("shifted", np.array([2.0, 1.0]))):
        shifted = factors + np.repeat([shift, -shift], 3, axis=0)
        sums = one_hot(labels, [3, 3]) @ shifted
        table = pd.DataFrame(np.vstack([shifted, sums]), columns=["x", "y"])
        tables.append(table.assign(version=version, kind=kinds))
    return pd.concat(tables, ignore_index=True)


def pattern(concepts: int, n: int, alpha: float, beta: float) -> Floats:
    """Return the (cn, nᶜ) logits of equation 49."""
    sizes = [n] * concepts
    return np.asarray(beta + (alpha - beta) * one_hot(full_grid(sizes), sizes).toarray().T)


def pattern_ranks() -> pd.DataFrame:
    """Return the rank of the logits of two concepts of three values, at α = 0.4."""
    betas = np.linspace(-0.5, 0.3, 9)
    ranks = [np.linalg.matrix_rank(pattern(2, 3, 0.4, beta), 1e-9) for beta in betas]
    return pd.DataFrame({"beta": betas, "rank": ranks})


def realise(logits: Floats, dimension: int, rng: np.random.Generator) -> tuple[Floats, float]:
    """Return the unit points that, with unit probes, best give the logits, and the worst error."""

    def units(flat: Floats) -> Floats:
        vectors = flat.reshape(-1, dimension)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))

    def errors(flat: Floats) -> Floats:
        probes, points = np.split(units(flat), [len(logits)])
        return np.asarray((probes @ points.T - logits).ravel())

    start = rng.normal(size=sum(logits.shape) * dimension)
    best = least_squares(errors, start, xtol=1e-12, ftol=1e-12, gtol=1e-12, max_nfev=200).x
    return units(best)[len(logits) :], float(np.abs(errors(best)).max())


def least_error_in(logits: Floats, dimension: int) -> float:
    """No vectors of this dimension have a smaller worst error. Their logits have that rank at most,
    so by the Eckart–Young theorem the further singular values are left over."""
    left_over = np.linalg.svd(logits, compute_uv=False)[dimension:]
    return float(np.sqrt((left_over**2).sum() / logits.size))


def least_error_of_unit_vectors(alpha: float, beta: float) -> float:
    """No unit vectors, of any dimension, give the pattern of two concepts with a smaller error ε.

    Probe a, point (a, b), probe b and point (a′, b) form a chain of three angles, each at most
    arccos(α − ε). So the logit of probe a at point (a′, b), at most β + ε, is at least the cosine
    of three times that angle.
    """

    def slack(error: float) -> float:
        return float(beta + error - np.cos(min(np.pi, 3 * np.arccos(max(alpha - error, -1)))))

    return 0.0 if slack(0) >= 0 else float(brentq(slack, 0, 2))


def recovery_claims(rng: np.random.Generator) -> Iterator[Claim]:
    """Check what the sums determine of the factors, and which designs suffice."""
    sizes = [4] * 3
    grid = full_grid(sizes)
    design = one_hot(grid, sizes).toarray()
    factors = rng.normal(size=(12, 5))
    other = np.linalg.lstsq(design, design @ factors)[0]
    shifts = (other - factors).reshape(3, 4, 5)
    yield below(
        "Proposition 3",
        "how far two solutions are from differing by one shift a concept",
        np.ptp(shifts, axis=1).max(),
        1e-9,
    )
    yield below(
        "Proposition 3",
        "size of the sum of those shifts",
        np.abs(shifts[:, 0].sum(axis=0)).max(),
        1e-9,
    )
    yield equal("Proposition 3", "free shifts: c − 1", 12 - np.linalg.matrix_rank(design), 2)
    arms = grid[cross(grid, grid[21])]
    by_concept = factors.reshape(3, 4, 5)
    centred = (by_concept - by_concept.mean(axis=1, keepdims=True)).reshape(12, 5)
    recovered = fit_points(one_hot(arms, sizes) @ factors, arms, sizes).factors
    yield below(
        "Corollary 1",
        "error of the centred factors recovered from a cross",
        largest_gap(recovered, centred),
        1e-9,
    )
    for concepts, n in ((2, 5), (3, 4), (5, 3)):
        grid_sizes = [n] * concepts
        rank = np.linalg.matrix_rank(one_hot(full_grid(grid_sizes), grid_sizes).toarray())
        yield equal(
            "Proposition 4",
            f"rank of the full design, c = {concepts} and n = {n}",
            rank,
            1 + concepts * (n - 1),
        )
    yield equal("Proposition 4", "rank of a cross, c = 3 and n = 4", design_rank(arms, sizes), 10)


def pattern_claims(rng: np.random.Generator) -> Iterator[Claim]:
    """Check fixed logit patterns for two concepts of three values, where 1 + c(n − 1) = 5."""
    usual = pattern(2, 3, 0.4, 0.1)
    balanced = pattern(2, 3, 0.4, -0.2)
    example = pattern(2, 3, 1, 0.2)
    quantity = "rank of the logits when α + (n − 1)β = 0"
    rank = np.linalg.matrix_rank(balanced, 1e-9)
    yield equal("Proposition 6 as printed", quantity, rank, 5)
    name = "Proposition 6 corrected"
    yield equal(name, quantity, rank, 4)
    yield equal(name, "their rank otherwise", np.linalg.matrix_rank(usual), 5)
    points, error = realise(usual, 5, rng)
    yield below(name, "error of unit vectors for (α, β) = (0.4, 0.1) in 5 dimensions", error, 1e-6)
    yield above(name, "a lower bound on that error in 4 dimensions", least_error_in(usual, 4), 1e-3)
    yield below(
        "Example 1 as printed",
        "a lower bound on the error of unit vectors for α = 1, in any dimension",
        least_error_of_unit_vectors(1, 0.2),
        1e-6,
    )
    yield equal(
        "Example 1 corrected",
        "rank of its matrix, which unit vectors cannot give",
        np.linalg.matrix_rank(example),
        5,
    )

    grid = full_grid([3, 3])
    # Spare dimensions, which the probes ignore, make the points themselves not additive.
    padded = np.hstack([points, rng.normal(size=(9, 3))])
    probes = np.pad(usual @ np.linalg.pinv(points).T, [(0, 0), (0, 3)])
    rebuilt = fit_points(padded, grid, [3, 3]).predict(grid)
    yield below(
        "Proposition 7.1",
        "error of the additive fit's logits",
        largest_gap(probes @ rebuilt.T, usual),
        1e-5,
    )
    affine = np.linalg.matrix_rank(rebuilt - rebuilt.mean(axis=0), 1e-6)
    yield equal(
        "Proposition 7.2 as printed", "affine dimension of the fit: 1 + c(n − 1)", affine, 5
    )
    yield equal("Proposition 7.2 corrected", "affine dimension of the fit: c(n − 1)", affine, 4)
    yield equal(
        "Proposition 7.2 corrected",
        "dimension of its linear span",
        np.linalg.matrix_rank(rebuilt, 1e-6),
        5,
    )
