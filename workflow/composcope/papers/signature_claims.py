"""Every checkable claim of the second paper. Those on single manifolds are checked here."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial.distance import pdist

from composcope.core.arrays import Floats
from composcope.core.results import Results
from composcope.papers import algebra_claims, hierarchy_claims
from composcope.papers.circles import arc, circle
from composcope.papers.claims import Check, Claim, above, below, equal, largest_gap, run_checks
from composcope.signatures import Signature, monomials
from composcope.signatures.moments import random_projection
from composcope.signatures.network import first_layer, null_projector, read_out, recover_moments

# The second paper's sections 2, 5 and 6: single manifolds, and random networks.


def _polynomial_map(
    k: int, degree: int, dimension: int, rng: np.random.Generator
) -> Callable[[int], Floats]:
    """Draws points of a random k-dimensional manifold with a generator of this degree."""
    coefficients = rng.normal(size=(math.comb(k + degree, degree), dimension))
    return lambda count: monomials(rng.uniform(-1, 1, (count, k)), degree) @ coefficients


def proposition_2_1(rng: np.random.Generator) -> Iterator[Claim]:
    """Check which points a signature of half a parabola accepts."""
    x = rng.uniform(0, 1, 100)
    half = Signature.fit(np.column_stack([x, x**2]), 2)
    other_half = half.contains(np.column_stack([-x, x**2])).mean()
    quantity = "share of the other half accepted by half a parabola"
    yield equal("Proposition 2.1 as printed", quantity, other_half, 0)
    name = "Proposition 2.1 corrected"
    yield equal(name, f"{quantity}, which identifies the whole variety", other_half, 1)
    yield above(
        name,
        "least score 0.1 above the parabola",
        half.score(np.column_stack([x, x**2 + 0.1])).min(),
        1e-6,
    )


def proposition_2_2(rng: np.random.Generator) -> Iterator[Claim]:
    """Check the span of a polynomial curve, and how many points fix its signature."""
    k = 1  # The manifold's dimension.
    r = 3  # Its generator's degree.
    s = 2  # The signature's degree.
    draw = _polynomial_map(k, r, 10, rng)
    span = np.linalg.matrix_rank(draw(200))
    quantity = "dimension of a cubic curve's span in 10 dimensions"
    yield equal("Proposition 2.2 as printed", f"{quantity}: k^r", span, k**r)
    name = "Proposition 2.2 corrected"
    yield equal(name, f"{quantity}: C(k+r, r)", span, math.comb(k + r, r))
    many = Signature.fit(draw(200), s)
    needed = math.comb(k + r * s, k)
    yield equal(
        name, "rank of M at degree 2: C(k+rs, k)", len(many.projector) - many.nullity, needed
    )
    few = Signature.fit(draw(needed), s, nullity=many.nullity)
    yield below(
        name,
        "T from that many points against T from 200",
        largest_gap(few.projector, many.projector),
        1e-6,
    )


def lemma_2_1(rng: np.random.Generator) -> Iterator[Claim]:
    """Check that a random projection keeps the distances along a curve."""
    points = _polynomial_map(1, 3, 1000, rng)(200)
    for target in (50, 200):
        projection = random_projection(1000, target, seed=int(rng.integers(2**31)))
        ratios = pdist(points @ projection) / pdist(points)
        # ε = √((k + log(1/δ))/m), with the constant taken as 1 and δ = 0.001.
        bound = math.sqrt((1 + math.log(1000)) / target)
        yield below(
            "Lemma 2.1",
            f"worst distortion of a curve, 1,000 to {target} dimensions",
            largest_gap(ratios, 1),
            bound,
        )


def theorem_2_1(rng: np.random.Generator) -> Iterator[Claim]:
    """Check that a projection to k + 1 dimensions still tests for membership."""
    k = 1  # The manifold's dimension.
    r = 3  # Its generator's degree.
    draw = _polynomial_map(k, r, 200, rng)
    quantity = (
        "polynomials that vanish on a cubic curve, projected from 200 dimensions to 2, at degree"
    )
    misprinted = Signature.fit(draw(100), k**r, project_to=k + 1)
    yield equal("Theorem 2.1 as printed", f"{quantity} k^r", misprinted.nullity, 1)
    name = "Theorem 2.1 corrected"
    signature = Signature.fit(draw(100), r**k, project_to=k + 1)
    yield equal(name, f"{quantity} r^k", signature.nullity, 1)
    yield equal(name, "share of new points on it accepted", signature.contains(draw(500)).mean(), 1)
    points = draw(500)
    steps = rng.normal(size=(500, 200)) / math.sqrt(200)
    scores = np.array(
        [np.median(signature.score(points + gap * steps)) for gap in (1e-4, 1e-3, 1e-2)]
    )
    growths = scores[1:] / scores[:-1]
    # The score is a squared polynomial, so it grows with the square of a small Δ.
    quantity = "growth of the median score when Δ grows tenfold"
    yield equal(name, quantity, growths[np.abs(growths - 100).argmax()], 100, 10)


def theorem_5_1(rng: np.random.Generator) -> Iterator[Claim]:
    """Check the lowest degree at which a polynomial manifold has an equation."""
    for k, r in ((1, 4), (2, 2)):
        points = _polynomial_map(k, r, k + 1, rng)(400)
        lowest = next(degree for degree in range(1, 9) if Signature.fit(points, degree).nullity)
        yield equal(
            "Theorem 5.1", f"lowest degree of an equation, k = {k} and r = {r}: r^k", lowest, r**k
        )


def theorem_5_2(rng: np.random.Generator) -> Iterator[Claim]:
    """Check how fast polynomials approach an analytic curve as their degree grows."""
    z = rng.uniform(-1, 1, 400)
    points = np.column_stack([np.sin(z), np.exp(z - 1)]) / math.sqrt(2)
    worst = [
        math.sqrt(Signature.fit(points, degree, nullity=1).score(points).max())
        for degree in (1, 2, 3, 4)
    ]
    yield below("Theorem 5.2", "largest |H| on the curve (sin z, e^z) at degree 4", worst[-1], 1e-6)
    yield below(
        "Theorem 5.2",
        "largest second difference of log |H| by degree (below 0: faster than geometric)",
        np.diff(np.log(worst), 2).max(),
        0,
    )


def theorem_6_1(rng: np.random.Generator) -> Iterator[Claim]:
    """Check that random square-activation layers give M and M²."""
    size = 6
    features = monomials(circle(1, 20, rng), 2)
    weights = rng.normal(size=(400_000, size))
    exact = features.T @ features / len(features)

    def error(estimate: Floats, truth: Floats) -> float:
        return float(np.linalg.norm(estimate - truth) / np.linalg.norm(truth))

    first = first_layer(features, weights)
    identity = np.eye(size)
    printed = read_out(weights, first) - (size + 1) * identity
    second = first - (2 * size + 2) * first**2
    printed_square = read_out(weights, second) + (size**2 + 1) * identity
    for name, (moments, squared) in (
        ("Theorem 6.1 as printed", (printed, printed_square)),
        ("Theorem 6.1 corrected", recover_moments(features, weights)),
    ):
        yield below(
            name, "relative error of M from 400,000 random units", error(moments, exact), 0.1
        )
        yield below(name, "relative error of M²", error(squared, exact @ exact), 0.1)


def powers(rng: np.random.Generator) -> Iterator[Claim]:
    """Check that high powers of I − M tend to T."""
    wide = Signature.fit(circle(2, 200, rng), 2)
    printed = np.linalg.matrix_power(np.eye(6) - wide.moments, 64)
    quantity = "error of T for a circle of radius 2"
    yield below(
        "Section 6 as printed",
        f"{quantity}, from (I − M)^64",
        largest_gap(printed, wide.projector),
        1e-4,
    )
    for what, signature, squarings in (
        (quantity, wide, 12),
        ("error of T for an arc of 1 rad", Signature.fit(arc(np.linspace(0, 1, 200)), 2), 30),
    ):
        gap = largest_gap(null_projector(signature.moments, squarings), signature.projector)
        yield below(
            "Section 6 corrected", f"{what}, squaring I − M/tr M {squarings} times", gap, 1e-4
        )


CHECKS: list[Check] = [
    proposition_2_1,
    proposition_2_2,
    lemma_2_1,
    theorem_2_1,
    theorem_5_1,
    theorem_5_2,
    theorem_6_1,
    powers,
]


def run(seed: int) -> Results:
    """Return the table of all the second paper's claims."""
    checks = [*CHECKS, *algebra_claims.CHECKS, *hierarchy_claims.CHECKS]
    return Results({"signatures/claims": run_checks(checks, seed)})
