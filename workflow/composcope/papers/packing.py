"""The first paper on dimension: Theorem 1, Propositions 2 and 5, and appendices F.1 and G.1."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd

from composcope.analyses.desiderata import divisibility, region_exists
from composcope.core.additive import fit_points
from composcope.core.arrays import Floats, Integers
from composcope.core.design import full_grid
from composcope.core.probe import Probe
from composcope.papers.claims import Claim, above, below, equal


def count_regions(normals: Floats, offsets: Floats) -> int:
    """Return the number of regions into which the hyperplanes cut the space."""
    count = 0
    for sides in product((-1, 1), repeat=len(normals)):
        signs = np.array(sides)
        if region_exists(normals * signs[:, None], offsets * signs):
            count += 1
    return count


def regions(rng: np.random.Generator) -> pd.DataFrame:
    """Return the regions of m random hyperplanes in d dimensions, counted and by Theorem 1."""
    records = []
    for d, m in product((2, 3), range(1, 8)):
        normals = rng.normal(size=(m, d))
        offsets = rng.normal(size=m)
        affine_formula = sum(math.comb(m, k) for k in range(d + 1))
        central_formula = 2 * sum(math.comb(m - 1, k) for k in range(d))
        records.append(("affine", d, m, count_regions(normals, offsets), affine_formula))
        records.append(("central", d, m, count_regions(normals, 0 * offsets), central_formula))
    return pd.DataFrame(records, columns=["kind", "dimension", "hyperplanes", "counted", "formula"])


def lattice_probe(levels: Floats, readers: Floats) -> Probe:
    """F.1: weight 2αⱼ·wᵢ and bias −αⱼ², which picks the level nearest to wᵢ·x."""
    weights = np.vstack([np.outer(2 * levels, reader) for reader in readers])
    return Probe(weights, np.tile(-(levels**2), len(readers)), (len(levels),) * len(readers))


def projective_grid(n: int, tilt: Floats) -> tuple[Floats, Integers, Probe]:
    """An n × n lattice as rays (a, b, 1), and probes with no bias, to which lengths are alike.

    Each ray is scaled by 1/(1 + tilt·(a, b)), which puts all of them in one tilted plane.
    """
    labels = full_grid([n, n])
    levels = np.linspace(-1, 1, n)
    rays = np.column_stack([levels[labels], np.ones(len(labels))])
    flat = lattice_probe(levels, np.eye(2))
    probe = Probe(np.column_stack([flat.weights, flat.bias]), np.zeros(2 * n), flat.sizes)
    return rays / (1 + rays[:, :2] @ tilt)[:, None], labels, probe


def examples() -> dict[str, tuple[Floats, Integers, Probe]]:
    """Figure 6's two geometries, and figure 21's flat grid, which is not additive."""
    rays, labels, probe = projective_grid(20, np.zeros(2))
    cube = full_grid([12] * 3)
    levels = np.linspace(-1, 1, 12)
    return {
        "sphere": (rays / np.linalg.norm(rays, axis=1, keepdims=True), labels, probe),
        "space": (levels[cube], cube, lattice_probe(levels, np.eye(3))),
        "warped": projective_grid(8, np.array([0.35, 0.35])),
    }


def example_points() -> pd.DataFrame:
    """Return the examples' points, and whether their probes read each one rightly."""
    tables = []
    for name, (points, labels, probe) in examples().items():
        shown = {name: points}
        if name == "warped":
            shown["additive fit"] = fit_points(points, labels, probe.sizes).predict(labels)
        for case, case_points in shown.items():
            right = (probe.predict(case_points) == labels).all(axis=1)
            table = pd.DataFrame(case_points, columns=["x", "y", "z"])
            tables.append(
                table.assign(case=case, first=labels[:, 0], second=labels[:, 1], right=right)
            )
    return pd.concat(tables, ignore_index=True)


def claims(
    regions: pd.DataFrame, points: pd.DataFrame, rng: np.random.Generator
) -> Iterator[Claim]:
    """Check the claims on dimension, given the tables of `regions` and `example_points`."""
    right = points.groupby("case")["right"].mean()
    parallel = count_regions(np.array([[1.0, 0], [1, 0], [0, 1]]), np.array([0.0, 1, 0]))
    yield equal(
        "Theorem 1 as printed",
        "regions of 3 lines, no three through a point, two parallel",
        parallel,
        7,
    )
    wrong = (regions["counted"] != regions["formula"]).sum()
    yield equal(
        "Theorem 1 corrected",
        f"of {len(regions)} generic arrangements, those that miss the formula",
        wrong,
        0,
    )

    name = "Propositions 2 and 5"
    for d in (4, 3):
        shares = []
        for _ in range(20):
            weights = list(rng.normal(size=(4, 2, d)))
            biases = list(rng.normal(size=(4, 2)))
            shares.append(divisibility(weights, biases, rng))
        quantity = f"divisibility of 20 random readouts of 4 concepts in {d} dimensions"
        if d == 4:
            yield equal(name, f"least {quantity}", min(shares), 1)
        else:
            yield below(name, f"greatest {quantity}", max(shares), 1)
    yield equal(name, "share of 20² points on a sphere read rightly", right["sphere"], 1)

    cube = full_grid([12] * 3)
    printed = Probe(np.repeat(np.eye(3), 12, axis=0), -np.tile(np.arange(12.0), 3), (12,) * 3)
    quantity = "share of 12³ points in 3 dimensions read rightly"
    yield equal(
        "Equations 15 and 16 as printed",
        quantity,
        (printed.predict(cube * 1.0) == cube).all(axis=1).mean(),
        1,
    )
    yield equal("Equations 15 and 16 corrected", quantity, right["space"], 1)

    basis = rng.normal(size=(3, 5)) + 1
    levels = np.linspace(0.1, 1, 6)
    labels = full_grid([6] * 3)
    for version, readers in (("as printed", basis), ("corrected", np.linalg.pinv(basis).T)):
        share = (lattice_probe(levels, readers).predict(levels[labels] @ basis) == labels).mean()
        yield equal(f"F.1 {version}", "accuracy with directions that are not orthonormal", share, 1)

    warped, labels, probe = examples()["warped"]
    yield equal(
        "G.1", "share of a warped 8 × 8 grid read rightly by linear probes", right["warped"], 1
    )
    yield equal(
        "G.1",
        "dimensions that it lies in",
        np.linalg.matrix_rank(warped - warped.mean(axis=0), 1e-9),
        2,
    )
    yield above(
        "G.1",
        "share of its variance that no sum of factors explains",
        1 - fit_points(warped, labels, probe.sizes).r2_raw(),
        0.01,
    )
    yield below(
        "G.1", "share of its additive fit that those probes read rightly", right["additive fit"], 1
    )
