"""The second paper's section 4 and appendix B: signatures of signatures."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from sklearn.datasets import load_sample_image

from composcope.core.arrays import Floats
from composcope.papers.circles import arc, circle, ellipse, parabola
from composcope.papers.claims import Check, Claim, below, equal, largest_gap
from composcope.signatures import Family, Signature


def lemma_4_1(rng: np.random.Generator) -> Iterator[Claim]:
    """Check the projector of a circle's arc against the circle's equation."""
    projector = Signature.fit(arc(rng.uniform(0, 0.5, 20))).projector
    w = np.array([-1, 0, 0, 1, 0, 1])
    quantity = "T of a unit circle's arc against"
    yield below(
        "Lemma 4.1 as printed",
        f"{quantity} I − wwᵀ",
        largest_gap(projector, np.eye(6) - np.outer(w, w)),
        1e-8,
    )
    yield below(
        "Lemma 4.1 corrected",
        f"{quantity} wwᵀ/‖w‖²",
        largest_gap(projector, np.outer(w, w) / 3),
        1e-8,
    )


def lemma_4_2(rng: np.random.Generator) -> Iterator[Claim]:
    """Check that a few concentric circles give the family of all of them."""
    unseen = [Signature.fit(circle(radius, 30, rng)) for radius in rng.uniform(1, 10, 20)]
    others = [Signature.fit(points) for points in (ellipse(2, 2.1, 30, rng), parabola(1, 30, rng))]
    for degree, radii in ((1, 3), (2, 5)):
        known = [Signature.fit(circle(radius, 30, rng)) for radius in range(1, radii + 1)]
        family = Family(known, degree)
        what = f"at degree {degree} from {radii} radii"
        yield equal(
            "Lemma 4.2",
            f"of 20 unseen radii, those accepted {what}",
            sum(map(family.contains, unseen)),
            20,
        )
        yield equal(
            "Lemma 4.2",
            f"ellipses and parabolas accepted {what}",
            sum(map(family.contains, others)),
            0,
        )


@cache
def _photograph(name: str) -> Floats:
    """The brightness of a photograph that ships with scikit-learn, as a square."""
    return np.asarray(load_sample_image(name)[:424:4, 108:532:4].mean(axis=2))


def _image_moments(
    image: Floats, angle: float = 0.0, shift: tuple[float, float] = (0, 0)
) -> Floats:
    """(Mx, My, Mxx, Myy, Mxy) of the pixels, weighted by brightness, turned and then shifted."""
    pixels = np.indices(image.shape).reshape(2, -1)
    centre = (np.array(image.shape)[:, None] - 1) / 2
    y, x = (pixels - centre) / 50
    cos = np.cos(angle)
    sin = np.sin(angle)
    points = np.column_stack([x * cos + y * sin, y * cos - x * sin]) + shift
    moments = Signature.fit(points, degree=1, weights=image.ravel()).moments
    return moments[[0, 0, 1, 2, 1], [1, 2, 1, 2, 2]]


def lemma_4_3(rng: np.random.Generator) -> Iterator[Claim]:
    """Check that the signature of an image's rotations identifies it, however it is turned."""

    def orbit(image: Floats) -> Signature:
        return Signature.fit(
            [_image_moments(image, angle) for angle in rng.uniform(0, 2 * np.pi, 30)]
        )

    photograph = _photograph("china.jpg")
    upright = orbit(photograph)
    turned = orbit(np.rot90(photograph))
    yield below(
        "Lemma 4.3",
        "T of a photograph's rotations against that of its quarter turn's",
        largest_gap(upright.projector, turned.projector),
        1e-6,
    )
    yield equal(
        "Lemma 4.3",
        "other photographs accepted",
        upright.contains([_image_moments(_photograph("flower.jpg"))]).sum(),
        0,
    )


def lemma_b_1(rng: np.random.Generator) -> Iterator[Claim]:
    """Check the Taylor series of an image's moments under a small rotation."""
    angle = 0.01
    photograph = _photograph("china.jpg")
    start = _image_moments(photograph)
    x, y, xx, yy, xy = start
    for name, first_derivative, second_derivative in (
        (
            "Lemma B.1 as printed",
            [y, -x, xy, -xy, yy - xx],
            [-x, y, 2 * (yy - xx), 2 * (xx - yy), -4 * xy],
        ),
        (
            "Lemma B.1 corrected",
            [y, -x, 2 * xy, -2 * xy, yy - xx],
            [-x, -y, 2 * (yy - xx), 2 * (xx - yy), -4 * xy],
        ),
    ):
        series = (
            start + angle * np.array(first_derivative) + angle**2 / 2 * np.array(second_derivative)
        )
        yield below(
            name,
            "error of the second-order series at θ = 0.01: θ³",
            largest_gap(series, _image_moments(photograph, angle)),
            angle**3,
        )


def lemma_b_2(rng: np.random.Generator) -> Iterator[Claim]:
    """Check that the signature of an image's shifts identifies it, wherever it is."""
    photograph = _photograph("china.jpg")
    orbit = [_image_moments(photograph, shift=(u, v)) for u, v in rng.uniform(-1, 1, (40, 2))]
    moved = [_image_moments(np.pad(photograph, [(17, 0), (0, 30)]))]
    other = [_image_moments(_photograph("flower.jpg"))]
    signature = Signature.fit(orbit, degree=2)
    yield equal(
        "Lemma B.2",
        "a photograph moved on its canvas is accepted by its shifts",
        signature.contains(moved).sum(),
        1,
    )
    yield equal(
        "Lemma B.2", "other photographs accepted at degree 2", signature.contains(other).sum(), 0
    )
    yield equal(
        "Lemma B.2",
        "polynomials at degree 1, too low to refuse anything",
        Signature.fit(orbit, degree=1).nullity,
        0,
    )


def lemma_4_4(rng: np.random.Generator) -> Iterator[Claim]:
    """Check that the intersection of two objects' tracks is their common motion."""
    t = np.linspace(0, 1, 20)[:, None]

    def track(
        speed: float, clock: int, acceleration: float = 0, heading: tuple[int, int] = (2, 1)
    ) -> Signature:
        """Return a track's signature, with the powers of t up to `clock` as further columns."""
        positions = rng.normal(size=2) + speed * t * heading + acceleration * t**2 * [0, 1]
        return Signature.fit(np.hstack([positions, t ** np.arange(1, clock + 1)]), degree=1)

    heading = track(1, 0).intersect(track(1, 0))
    velocity = track(1, 1).intersect(track(1, 1))
    yield equal(
        "Lemma 4.4 as printed",
        "an object twice as fast matches the motion",
        track(2, 0).includes(heading),
        0,
    )
    name = "Lemma 4.4 corrected"
    yield equal(
        name,
        "an object in another direction matches",
        track(1, 0, heading=(1, 2)).includes(heading),
        0,
    )
    yield equal(
        name, "with t appended, a third object as fast matches", track(1, 1).includes(velocity), 1
    )
    yield equal(
        name, "with t appended, one twice as fast matches", track(2, 1).includes(velocity), 0
    )
    falling = track(1, 2, -1).intersect(track(1, 2, -1))
    yield equal(
        name,
        "with t and t², one that accelerates alike matches",
        track(1, 2, -1).includes(falling),
        1,
    )
    yield equal(
        name,
        "with t and t², one that accelerates more matches",
        track(1, 2, -2).includes(falling),
        0,
    )


def _segment(start: Floats, end: Floats) -> Signature:
    return Signature.fit(np.linspace(start, end, 4), degree=1)


def rectangles(rng: np.random.Generator) -> Iterator[Claim]:
    """Check that a family of rectangles accepts new ones, and refuses parallelograms."""

    def outline(turned: bool, shear: float = 0.0) -> Family:
        """Four lines make one rectangle, about the origin."""
        # Drawn in either case, so that the later draws do not depend on `turned`.
        angle = rng.uniform(0, np.pi)
        if not turned:
            angle = 0.0
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        corners = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) * rng.uniform(0.5, 2, 2)
        corners = corners @ [[1, 0], [shear, 1]] @ turn
        return Family([_segment(corners[side - 1], corners[side]) for side in range(4)])

    for turned, degree, count in ((False, 1, 30), (True, 2, 160)):
        family = Family([outline(turned) for _ in range(count)], degree)
        what = f"{'turned' if turned else 'upright'}, top degree {degree}"
        yield equal(
            "Rectangles",
            f"of 10 new rectangles, those accepted ({what})",
            sum(family.contains(outline(turned)) for _ in range(10)),
            10,
        )
        yield equal(
            "Rectangles",
            f"of 10 parallelograms, those accepted ({what})",
            sum(family.contains(outline(turned, 0.5)) for _ in range(10)),
            0,
        )


def stick_figure(rng: np.random.Generator) -> Iterator[Claim]:
    """Check that the intersection of two poses holds the limbs that did not move."""
    hip, shoulder, neck = np.array([[0.0, 0], [0, 1], [0, 1.3]])
    fixed = [
        (hip, neck),
        (hip, hip + np.array([-0.4, -1])),
        (hip, hip + np.array([0.4, -1])),
        (neck - [0.2, 0], neck + np.array([0.2, 0])),
    ]

    def pose() -> tuple[Floats, Signature]:
        arms = [(shoulder, shoulder + reach) for reach in rng.normal(size=(2, 2))]
        limbs = np.array([_segment(*ends).projector[np.triu_indices(3)] for ends in fixed + arms])
        return limbs, Signature.fit(limbs, degree=2, nullity=28 - len(limbs))

    limbs, first = pose()
    other_limbs, second = pose()
    common = first.intersect(second)
    yield equal(
        "Stick figure",
        "of 4 fixed limbs, those in two poses' intersection",
        common.contains(limbs[:4]).sum(),
        4,
    )
    moved = np.vstack([limbs[4:], other_limbs[4:]])
    yield equal("Stick figure", "of 4 moved arms, those in it", common.contains(moved).sum(), 0)


CHECKS: list[Check] = [
    lemma_4_1,
    lemma_4_2,
    lemma_4_3,
    lemma_4_4,
    lemma_b_1,
    lemma_b_2,
    rectangles,
    stick_figure,
]
