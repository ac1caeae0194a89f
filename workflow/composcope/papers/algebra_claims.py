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
    """Check that points of a low-dimensional subspace have groups of high cosine."""
    k = 3
    epsilon = 0.2
    wanted = 5
    count = math.ceil(wanted * (math.log(k) / epsilon) ** k)
    # Points within half the angle of one point are within the whole angle of each other.
    half_angle = math.cos(math.acos(1 - epsilon) / 2)

    def largest_group(units: Floats) -> int:
        return int((units @ units.T >= half_angle).sum(axis=1).max())

    coordinates = sphere(1, count, rng, k)
    axes = np.linalg.qr(rng.normal(size=(100, k))).Q
    in_subspace = largest_group(coordinates @ axes.T)
    in_full_space = largest_group(sphere(1, count, rng, 100))
    name = "Proposition 3.1"
    quantity = f"largest group with cosines over 0.8 among {count} points"
    yield above(name, f"{quantity} of a 3-dimensional subspace", in_subspace, wanted - 1)
    yield below(name, f"{quantity} that fill 100 dimensions", in_full_space, wanted)


def proposition_3_2(rng: np.random.Generator) -> Iterator[Claim]:
    """Check the intersection and the similarity of two signatures."""
    yield from _intersection_claims("Proposition 3.2", rng)
    yield from _overlap_claims("Proposition 3.2", rng)


def _intersection_claims(name: str, rng: np.random.Generator) -> Iterator[Claim]:
    first = Signature.fit(circle(5, 50, rng) + np.array([-3, 0]))
    second = Signature.fit(circle(5, 50, rng) + np.array([3, 0]))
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
    first = Signature.fit(circle(7, 50, rng))
    second = Signature.fit(circle(8, 50, rng))
    product = (np.eye(6) - first.projector) @ (np.eye(6) - second.projector)
    limit = np.eye(6) - first.intersect(second).projector
    yield below(
        name,
        "(F₁F₂)^1,000,000 against the intersection, radii 7 and 8",
        largest_gap(np.linalg.matrix_power(product, 10**6), limit),
        1e-6,
    )


def _overlap_claims(name: str, rng: np.random.Generator) -> Iterator[Claim]:
    d = 12
    k = 4
    shared = 2
    basis = rng.normal(size=(2 * k - shared, d))
    first = _subspace(basis[:k], rng)
    second = _subspace(basis[-k:], rng)

    def overlap(one: Signature, other: Signature) -> float:
        # Without the constant feature, F is the projector on the subspace itself.
        projector = np.eye(d) - one.projector[1:, 1:]
        other_projector = np.eye(d) - other.projector[1:, 1:]
        return float(np.vdot(projector, other_projector))

    yield above(name, "F₁·F₂ of subspaces that share 2 dimensions", overlap(first, second), shared)
    yield equal(
        name,
        "T₁·T₂ − F₁·F₂: d − 2k",
        first.similarity(second) - overlap(first, second),
        d - 2 * k,
        1e-9,
    )
    overlaps = []
    for _ in range(200):
        first = _subspace(rng.normal(size=(k, d)), rng)
        second = _subspace(rng.normal(size=(k, d)), rng)
        overlaps.append(overlap(first, second))
    yield equal(
        name,
        "mean F₁·F₂ of random subspaces: k²/d",
        float(np.mean(overlaps)),
        k**2 / d,
        4 * float(np.std(overlaps)) / math.sqrt(200),
    )


def lemma_3_1(rng: np.random.Generator) -> Iterator[Claim]:
    """Check that the similarity of two curves is the squared cosine of their coefficients."""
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
    """Check that atoms can be recovered from their unions."""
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
        concepts = [
            _subspace(np.vstack([planted[atom] for atom in union]), rng) for union in unions
        ]
        candidates = atoms(concepts)
        recovered = 0
        for atom in truth:
            if any(other.includes(atom) and atom.includes(other) for other in candidates):
                recovered += 1
        yield equal(name, f"atoms recovered of 5, {what}", recovered, 5)


def lemma_3_3(rng: np.random.Generator) -> Iterator[Claim]:
    """Check that a signature of degree k holds k points and nothing else."""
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
    """Check mean similarities, by Lemma 3.1, from coefficients: (constant, linear terms, squares).

    A signature in 200 dimensions would be too large. So the first rows check, in fewer, that
    `Signature.similarity` gives what the coefficients give.
    """

    planes = partial(_planes, rng=rng)
    spheres = partial(_spheres, rng=rng)

    def means(d: int) -> dict[str, float]:
        one, other = rng.normal(size=(2, 400_000 // d, d))
        pairs = {
            "random planes": (planes(one), planes(other)),
            "parallel planes": (planes(one), planes(one)),
            "random spheres": (spheres(one), spheres(other)),
            "concentric spheres": (spheres(one), spheres(one)),
            "plane and sphere": (planes(one), spheres(other)),
        }
        return {kind: float(_cosine_squared(*pair).mean()) for kind, pair in pairs.items()}

    yield from _fits_agree_with_coefficients(rng.spawn(1)[0])

    low = means(2)
    high = means(200)
    name = "Corollary A.1"

    quantity = "mean similarity of random lines, d = 2"
    yield equal(f"{name} (1) as printed", f"{quantity}: 1/d", low["random planes"], 1 / 2, 0.01)
    yield equal(
        f"{name} (1) corrected", f"{quantity}: 1/(d + 1)", low["random planes"], 1 / 3, 0.01
    )

    quantity = "d × (1 − mean similarity of parallel hyperplanes), d = 200"
    yield below(f"{name} (2)", quantity, 200 * (1 - high["parallel planes"]), 3)

    quantity = "mean similarity of random spheres, d = 200"
    yield equal(f"{name} (3) as printed", quantity, high["random spheres"], 0.2, 0.01)
    yield above(f"{name} (3) corrected", f"{quantity}: it tends to 1", high["random spheres"], 0.9)

    quantity = "mean similarity of concentric spheres"
    yield equal(f"{name} (4) as printed", f"{quantity}, d = 2", low["concentric spheres"], 1, 0.01)
    yield equal(
        f"{name} (4) corrected", f"{quantity}, d = 200", high["concentric spheres"], 1, 0.01
    )

    quantity = "d × mean similarity of a hyperplane and a sphere, d = 200"
    yield below(f"{name} (5)", quantity, 200 * high["plane and sphere"], 3)


def _fits_agree_with_coefficients(rng: np.random.Generator) -> Iterator[Claim]:
    for d in (2, 10):
        one, other = rng.normal(size=(2, 10, d))
        for kind, draw, fit in (
            ("hyperplanes", _planes, _on_plane),
            ("spheres", _spheres, _on_sphere),
        ):
            gaps = []
            for centres in (other, one):
                for first, second in zip(draw(one, rng), draw(centres, rng), strict=True):
                    similarity = fit(first, rng).similarity(fit(second, rng))
                    gaps.append(similarity - _cosine_squared(first, second))
            quantity = f"similarity of fitted {kind} against that of their coefficients, d = {d}"
            yield below("Corollary A.1", quantity, largest_gap(gaps, 0), 1e-6)


CHECKS: list[Check] = [
    proposition_3_1,
    proposition_3_2,
    lemma_3_1,
    lemma_3_2,
    lemma_3_3,
    corollary_a_1,
]
