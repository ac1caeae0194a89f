"""Every checkable claim of the first paper. Proposition 1, on maximum margins, is checked here."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.optimize import lsq_linear, nnls
from scipy.special import expit

from composcope.core.arrays import Floats, Integers
from composcope.core.design import full_grid
from composcope.core.results import Results
from composcope.core.splits import cross
from composcope.papers import designs, packing
from composcope.papers.claims import Claim, above, below

# Proposition 1 of the first paper: maximum margins on binary grids.


def shortest_solution(rows: Floats) -> Floats:
    """Return the shortest w with rows·w ≥ 1, by least-distance programming, or NaN if none is."""
    system = np.vstack([rows.T, np.ones(len(rows))])
    target = np.eye(len(system))[-1]
    solution = nnls(system, target)[0]
    slopes = (system @ solution - target) @ system
    # SciPy's quick solver can stop short where many constraints tie, as they do on a grid.
    if slopes.min() < -1e-10 or np.abs(slopes * solution).max() > 1e-10:
        solution = lsq_linear(system, target, (0, np.inf), "bvls").x
    residual = system @ solution - target
    if residual[-1] < -1e-12:
        return np.asarray(-residual[:-1] / residual[-1])
    return np.full(rows.shape[1], np.nan)


def hard_margin(points: Floats, labels: Integers) -> Floats:
    """Return the weights and then the bias of the hard-margin SVM, whose bias is free."""
    positives = points[labels == 1]
    negatives = points[labels == 0]
    differences = (positives[:, None] - negatives).reshape(-1, points.shape[1])
    weights = shortest_solution(differences / 2)
    bias = -((positives @ weights).min() + (negatives @ weights).max()) / 2
    return np.append(weights, bias)


def binary_grid(
    concepts: int, cosine: float = 0.0, interaction: float = 0.0
) -> tuple[Floats, Integers]:
    """Return the points and labels of a binary grid, with factors of one length and cosine.

    The interaction is of the first two concepts.
    """
    labels = full_grid([2] * concepts)
    signs = 2.0 * labels - 1
    points = signs @ np.linalg.cholesky((1 - cosine) * np.eye(concepts) + cosine)
    points[:, 0] += interaction * signs[:, 0] * signs[:, 1]
    return points, labels


def readouts(points: Floats, labels: Integers, supports: list[Integers]) -> Floats:
    """Return each support's hard-margin readout of each concept: (supports, concepts, d + 1)."""
    fitted = []
    for rows in supports:
        fitted.append([hard_margin(points[rows], column[rows]) for column in labels.T])
    return np.array(fitted)


def crosses(labels: Integers) -> list[Integers]:
    """Return the rows of the cross around each combination."""
    return [np.flatnonzero(cross(labels, centre)) for centre in labels]


def descent(rng: np.random.Generator) -> pd.DataFrame:
    """Gradient descent on the logistic loss, against the maximum margin. The bias is a feature."""
    points, labels = binary_grid(3, cosine=0.5)
    points += 0.2 * rng.normal(size=points.shape)
    signed = np.column_stack([points, np.ones(len(points))]) * (2.0 * labels[:, :1] - 1)
    best = shortest_solution(signed)
    weights = np.zeros(signed.shape[1])
    records = []
    for step in range(1, 10**5 + 1):
        weights += expit(-signed @ weights) @ signed / len(signed)
        if np.log10(step).is_integer():
            share = (signed @ weights).min() * np.linalg.norm(best) / np.linalg.norm(weights)
            records.append((step, share))
    return pd.DataFrame(records, columns=["step", "share_of_margin"])


def instability() -> pd.DataFrame:
    """Mean total variation between the hard-margin posteriors of a 2⁴ grid's crosses."""
    records = []
    for change in ("cosine", "interaction"):
        for amount in np.linspace(0, 0.8, 9):
            points, labels = binary_grid(4, **{change: amount})
            fitted = readouts(points, labels, crosses(labels))
            posteriors = expit(fitted[..., :-1] @ points.T + fitted[..., -1:])
            variations = [np.abs(one - other).mean() for one, other in combinations(posteriors, 2)]
            records.append((change, amount, np.mean(variations)))
    return pd.DataFrame(records, columns=["change", "amount", "total_variation"])


def boundaries() -> pd.DataFrame:
    """Figure 5: a 2 × 2 grid's points, and each support's boundary for each concept."""
    records: list[tuple[object, ...]] = []
    for case, settings in (
        ("orthogonal", {}),
        ("skewed", {"cosine": 0.6}),
        ("interacting", {"interaction": 0.5}),
    ):
        points, labels = binary_grid(2, **settings)
        records += [(case, "point", -1, x, y, np.nan) for x, y in points]
        for fitted in readouts(points, labels, crosses(labels)):
            records += [(case, "boundary", concept, *row) for concept, row in enumerate(fitted)]
    return pd.DataFrame(records, columns=["case", "kind", "concept", "x", "y", "bias"])


def claims(descent: pd.DataFrame, instability: pd.DataFrame) -> Iterator[Claim]:
    """Check Proposition 1, given the tables of `descent` and `instability`."""
    name = "Proposition 1"
    shares = descent["share_of_margin"].to_numpy()
    yield above(
        name, "share of the maximum margin after 100,000 steps of gradient descent", shares[-1], 0.9
    )
    yield above(name, "its rise since step 100", shares[-1] - shares[2], 0)
    for concepts in (3, 4):
        points, labels = binary_grid(concepts)
        spread = np.ptp(readouts(points, labels, crosses(labels)), axis=0).max()
        yield below(
            name, f"spread of the readouts of all cross supports, c = {concepts}", spread, 1e-8
        )
    for change, group in instability.groupby("change"):
        yield above(
            name,
            f"least rise of instability with each step of the {change}",
            np.diff(group["total_variation"]).min(),
            0,
        )
    for version, concepts, size in (("as printed", 3, 3), ("corrected", 3, 5), ("corrected", 4, 9)):
        points, labels = binary_grid(concepts)
        supports = [np.array(rows) for rows in combinations(range(len(labels)), size)]
        # A support that shows one value of a concept only gives no readout to compare.
        supports = [rows for rows in supports if np.ptp(labels[rows], axis=0).all()]
        spread = np.ptp(readouts(points, labels, supports), axis=0).max()
        formula = "2^(n−1) + 1" if version == "as printed" else "2^(c−1) + 1"
        yield below(
            f"{name} {version}",
            f"spread over all {len(supports):,} supports of {formula} = {size} points, c = "
            f"{concepts}",
            spread,
            1e-8,
        )


# Every checkable claim of the first paper, with the tables behind its figures.


def run(seed: int) -> Results:
    """Return the table of all the first paper's claims, and the tables behind its figures."""
    rng = np.random.default_rng(seed)
    tables = {
        "descent": descent(rng),
        "instability": instability(),
        "boundaries": boundaries(),
        "regions": packing.regions(rng),
        "packings": packing.example_points(),
        "designs": designs.design_table(),
        "shifted_factors": designs.shifted_factors(rng),
        "pattern_ranks": designs.pattern_ranks(),
    }
    checked = [
        *claims(tables["descent"], tables["instability"]),
        *packing.claims(tables["regions"], tables["packings"], rng),
        *designs.recovery_claims(rng),
        *designs.pattern_claims(rng),
    ]
    return Results({"theory/claims": pd.DataFrame(checked), **tables})
