"""The second paper's section 3 and appendix A: attention, intersection, similarity and atoms."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np

from composcope.core.arrays import Floats
from composcope.papers.circles import circle, ellipse, sphere
from composcope.papers.claims import Check, Claim, above, below, equal, largest_gap
from composcope.signatures import Signature, atoms


def _subspace(basis: Floats, rng: np.random.Generator) -> Signature:
    return Signature.fit(rng.normal(size=(4 * basis.shape[1], len(basis))) @ basis, degree=1)


def _cosine_squared(first: Floats, second: Floats) -> Floats:
    dots = (first * second).sum(axis=-1)
    return np.asarray(dots**2 / (first**2).sum(axis=-1) / (second**2).sum(axis=-1))


def proposition_3_1(rng: np.random.Generator) -> Iterator[Claim]:
    k, epsilon, wanted = 3, 0.2, 5
    count = math.ceil(wanted * (math.log(k) / epsilon) ** k)
    # Points within half the angle of one point are within the whole angle of each other.
    half_angle = math.cos(math.acos(1 - epsilon) / 2)
    flat = sphere(1, count, rng, k) @ np.linalg.qr(rng.normal(size=(100, k)))[0].T
    sizes = [
        (units @ units.T >= half_angle).sum(axis=1).max()
        for units in (flat, sphere(1, count, rng, 100))
    ]
    quantity = f"largest group with cosines over 0.8 among {count} points"
    yield above("Proposition 3.1", f"{quantity} of a 3-dimensional subspace", sizes[0], wanted - 1)
    yield below("Proposition 3.1", f"{quantity} that fill 100 dimensions", sizes[1], wanted)


def proposition_3_2(rng: np.random.Generator) -> Iterator[Claim]:
    name = "Proposition 3.2"
    first, second = (Signature.fit(circle(5, 50, rng) + centre) for centre in ([-3, 0], [3, 0]))
    both = first.intersect(second)
    yield equal(
        name,
        "crossing points of two circles that their intersection accepts",
        both.contains([[0, 4], [0, -4]]).sum(),
        2,
    )
    yield equal(
        name,
        "points of one circle alone that it accepts",
        both.contains([[2, 0], [-8, 0], [1, 3]]).sum(),
        0,
    )
    first, second = (Signature.fit(circle(radius, 50, rng)) for radius in (7, 8))
    product = (np.eye(6) - first.projector) @ (np.eye(6) - second.projector)
    limit = np.eye(6) - first.intersect(second).projector
    yield below(
        name,
        "(F₁F₂)^1,000,000 against the intersection, radii 7 and 8",
        largest_gap(np.linalg.matrix_power(product, 10**6), limit),
        1e-6,
    )

    d, k, shared = 12, 4, 2
    basis = rng.normal(size=(2 * k - shared, d))
    first, second = _subspace(basis[:k], rng), _subspace(basis[-k:], rng)

    def overlap(one: Signature, other: Signature) -> float:
        # Without the constant feature, F is the projector on the subspace itself.
        return float(
            np.vdot(*(np.eye(d) - signature.projector[1:, 1:] for signature in (one, other)))
        )

    yield above(name, "F₁·F₂ of subspaces that share 2 dimensions", overlap(first, second), shared)
    yield equal(
        name,
        "T₁·T₂ − F₁·F₂: d − 2k",
        first.similarity(second) - overlap(first, second),
        d - 2 * k,
        1e-9,
    )
    overlaps = [
        overlap(*(_subspace(rng.normal(size=(k, d)), rng) for _ in range(2))) for _ in range(200)
    ]
    yield equal(
        name,
        "mean F₁·F₂ of random subspaces: k²/d",
        float(np.mean(overlaps)),
        k**2 / d,
        4 * float(np.std(overlaps)) / math.sqrt(200),
    )


def lemma_3_1(rng: np.random.Generator) -> Iterator[Claim]:
    x = rng.normal(size=50)
    lines = [Signature.fit(np.column_stack([x, slope * x + 1])) for slope in (1, 2)]
    expected = float(_cosine_squared(np.array([1.0, 1, -1]), np.array([1.0, 2, -1])))
    yield equal(
        "Lemma 3.1 as printed",
        "T₁·T₂ of two lines at degree 2, nullity 3: (c₁·c₂)²",
        lines[0].similarity(lines[1]),
        expected,
        1e-9,
    )
    similarity = Signature.fit(circle(1, 50, rng)).similarity(Signature.fit(ellipse(2, 1, 50, rng)))
    expected = float(_cosine_squared(np.array([-1.0, 1, 1]), np.array([-4.0, 1, 4])))
    yield equal(
        "Lemma 3.1 corrected",
        "T₁·T₂ of a circle and an ellipse, nullity 1: (c₁·c₂)²",
        similarity,
        expected,
        1e-9,
    )


def lemma_3_2(rng: np.random.Generator) -> Iterator[Claim]:
    planted = rng.normal(size=(5, 2, 14))
    truth = [_subspace(atom, rng) for atom in planted]
    for name, what, unions in (
        (
            "Lemma 3.2 as printed",
            "two of which always occur together",
            [(0, 1, 2), (0, 1, 3), (2, 4), (3, 4), (2, 3)],
        ),
        (
            "Lemma 3.2 corrected",
            "each the intersection of its unions",
            list(combinations(range(5), 2)),
        ),
    ):
        found = atoms(
            [_subspace(np.vstack([planted[atom] for atom in union]), rng) for union in unions]
        )
        recovered = sum(
            any(each.includes(atom) and atom.includes(each) for each in found) for atom in truth
        )
        yield equal(name, f"atoms recovered of 5, {what}", recovered, 5)


def lemma_3_3(rng: np.random.Generator) -> Iterator[Claim]:
    k = 4
    points = rng.normal(size=(k, 2))
    signature = Signature.fit(points, degree=k, nullity=math.comb(k + 2, 2) - k)
    yield equal(
        "Lemma 3.3",
        "of 4 points, those within 10⁻⁶ of their signature at degree 4",
        signature.contains(points, 1e-6).sum(),
        k,
    )
    yield equal(
        "Lemma 3.3",
        "of 10,000 others, those accepted",
        signature.contains(rng.normal(size=(10_000, 2))).sum(),
        0,
    )


def _planes(normals: Floats, rng: np.random.Generator) -> Floats:
    return np.hstack([rng.normal(size=(len(normals), 1)), normals, np.zeros_like(normals)])


def _spheres(centres: Floats, rng: np.random.Generator) -> Floats:
    constant = (centres**2).sum(axis=1, keepdims=True) - rng.normal(size=(len(centres), 1)) ** 2
    return np.hstack([constant, -2 * centres, np.ones_like(centres)])


def _on_plane(coefficients: Floats, rng: np.random.Generator) -> Signature:
    normal = np.split(coefficients[1:], 2)[0]
    points = rng.normal(size=(50, len(normal)))
    heights = (points @ normal + coefficients[0]) / (normal @ normal)
    return Signature.fit(points - np.outer(heights, normal), degree=1)


def _on_sphere(coefficients: Floats, rng: np.random.Generator) -> Signature:
    centre = -np.split(coefficients[1:], 2)[0] / 2
    directions = rng.normal(size=(200, len(centre)))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return Signature.fit(centre + np.sqrt(centre @ centre - coefficients[0]) * directions)


def corollary_a_1(rng: np.random.Generator) -> Iterator[Claim]:
    """Means over many draws, by Lemma 3.1, from coefficients: (constant, linear terms, squares).

    A signature in 200 dimensions would be too large. So the first rows check, in fewer, that
    `Signature.similarity` gives what the coefficients give.
    """

    planes, spheres = partial(_planes, rng=rng), partial(_spheres, rng=rng)

    def means(d: int) -> list[float]:
        one, other = rng.normal(size=(2, 400_000 // d, d))
        pairs = [
            (planes(one), planes(other)),
            (planes(one), planes(one)),
            (spheres(one), spheres(other)),
            (spheres(one), spheres(one)),
            (planes(one), spheres(other)),
        ]
        return [float(_cosine_squared(*pair).mean()) for pair in pairs]

    (own,) = rng.spawn(1)
    for d in (2, 10):
        one, other = own.normal(size=(2, 10, d))
        for kind, draw, fit in (
            ("hyperplanes", _planes, _on_plane),
            ("spheres", _spheres, _on_sphere),
        ):
            gaps = [
                fit(first, own).similarity(fit(second, own)) - _cosine_squared(first, second)
                for centres in (other, one)
                for first, second in zip(draw(one, own), draw(centres, own), strict=True)
            ]
            quantity = f"similarity of fitted {kind} against that of their coefficients, d = {d}"
            yield below("Corollary A.1", quantity, largest_gap(gaps, 0), 1e-6)

    low, high = means(2), means(200)
    name, mean = "Corollary A.1", "mean similarity of"
    yield equal(f"{name} (1) as printed", f"{mean} random lines, d = 2: 1/d", low[0], 1 / 2, 0.01)
    yield equal(
        f"{name} (1) corrected", f"{mean} random lines, d = 2: 1/(d + 1)", low[0], 1 / 3, 0.01
    )
    yield below(
        f"{name} (2)", f"d × (1 − {mean} parallel hyperplanes), d = 200", 200 * (1 - high[1]), 3
    )
    yield equal(f"{name} (3) as printed", f"{mean} random spheres, d = 200", high[2], 0.2, 0.01)
    yield above(
        f"{name} (3) corrected", f"{mean} random spheres, d = 200: it tends to 1", high[2], 0.9
    )
    yield equal(f"{name} (4) as printed", f"{mean} concentric spheres, d = 2", low[3], 1, 0.01)
    yield equal(f"{name} (4) corrected", f"{mean} concentric spheres, d = 200", high[3], 1, 0.01)
    yield below(f"{name} (5)", f"d × {mean} a hyperplane and a sphere, d = 200", 200 * high[4], 3)


CHECKS: list[Check] = [
    proposition_3_1,
    proposition_3_2,
    lemma_3_1,
    lemma_3_2,
    lemma_3_3,
    corollary_a_1,
]
