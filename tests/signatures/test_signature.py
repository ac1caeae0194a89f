import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

from composcope.papers.circles import arc, circle, ellipse, parabola, sphere
from composcope.signatures import Family, Signature, atoms, moments, monomials
from composcope.signatures.estimators import SignatureClassifier, SignatureOutlierDetector
from composcope.signatures.moments import gradients, substitution

SEEDS = st.integers(0, 10**6)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@given(st.integers(1, 4), st.integers(1, 4), SEEDS)
def test_features_gradients_and_frames(dimension, degree, seed):
    rng = np.random.default_rng(seed)
    points, offset = rng.normal(size=(7, dimension)), rng.normal(size=dimension)
    lifted = monomials(points, degree)
    assert np.allclose(lifted, PolynomialFeatures(degree).fit_transform(points))
    assert np.allclose(
        monomials(2 * points + offset, degree), lifted @ substitution(2, offset, degree).T
    )
    slopes = gradients(lifted, np.eye(lifted.shape[1]), dimension, degree)
    for axis, step in enumerate(1e-6 * np.eye(dimension)):
        difference = monomials(points + step, degree) - monomials(points - step, degree)
        assert np.allclose(slopes[axis], difference / 2e-6, atol=1e-5)


def test_m_t_and_scores_follow_the_definitions(rng):
    points, queries = circle(2, 40, rng) + np.array([1, 0]), rng.normal(size=(9, 2))
    signature, lifted = Signature.fit(points), monomials(points, 2)
    w = np.array([-3, -2, 0, 1, 0, 1]) / np.sqrt(15)
    assert np.allclose(signature.moments, lifted.T @ lifted / 40)
    assert np.allclose(signature.projector, np.outer(w, w))
    assert np.allclose(signature.score(queries), (monomials(queries, 2) @ w) ** 2)
    strengths, directions = np.linalg.eigh(lifted.T @ lifted / 40)
    weak = directions[:, :3]
    assert np.allclose(signature.approximate_projector(strengths[2:4].mean()), weak @ weak.T)


@given(SEEDS)
def test_six_points_of_a_short_arc_give_the_circle(seed):
    angles = (np.arange(6) + np.random.default_rng(seed).uniform(0, 0.8, 6)) / 60
    signature = Signature.fit(arc(angles))
    assert signature.equations(4) == ["x² + y² − 1 = 0"]
    assert signature.contains(arc(np.arange(7.0))).all()


def test_equations_of_evenly_spread_points_hold_no_round_off():
    ring = arc(np.linspace(0, 2 * np.pi, 36, endpoint=False))
    assert Signature.fit(ring).equations() == ["x² + y² − 1 = 0"]
    assert Signature.fit(ring * [2, 1] + [0, 5]).equations() == ["x² + 4y² − 40y + 96 = 0"]


def test_equations_far_away_and_of_several_polynomials(rng):
    far = Signature.fit(circle(1, 30, rng) + np.array([1000, 0]))
    assert far.equations() == ["x² + y² − 2000x + 999999 = 0"]
    t = rng.normal(size=(9, 1))
    assert Signature.fit(t * [2, 1, 0] + [0, 0, 3], 1).equations() == ["x − 2y = 0", "z − 3 = 0"]


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-4, 0), (1, 1000), (1e5, 0)])
def test_membership_has_the_datas_units(rng, scale, offset):
    signature = Signature.fit(circle(scale, 30, rng) + offset)
    near = circle(1.001 * scale, 5, rng) + offset
    assert signature.distance(near) == pytest.approx(0.001 * scale, rel=1e-3)
    assert signature.contains(near, distance=0.002 * scale).all()
    assert not signature.contains(near).any()
    assert signature.includes(Signature.fit(circle(scale, 9, rng) + offset))
    assert not signature.includes(Signature.fit(circle(1.01 * scale, 9, rng) + offset))


def test_noisy_and_float32_points(rng):
    noisy = Signature.fit(circle(1, 500, rng) + 0.01 * rng.normal(size=(500, 2)), nullity=1)
    assert noisy.contains(circle(1.03, 20, rng)).all()
    assert not noisy.contains(circle(1.08, 20, rng)).any()
    assert Signature.fit(circle(1, 50, rng).astype(np.float32)).nullity == 1


@given(SEEDS)
def test_weights_streams_and_merges_equal_one_fit(seed):
    rng = np.random.default_rng(seed)
    points, counts = rng.normal(size=(40, 2)) + np.arange(40)[:, None] / 9, rng.integers(1, 4, 40)
    whole = Signature.fit(np.repeat(points, counts, axis=0), nullity=2)
    first, rest = (
        Signature.fit(points[rows], nullity=2, weights=counts[rows])
        for rows in (slice(10), slice(10, 40))
    )
    for signature in (
        first.merge(rest),
        first.update(points[10:11], counts[10:11]).update(points[11:], counts[11:]),
    ):
        assert np.allclose(signature.moments, whole.moments)
        assert np.allclose(signature.projector, whole.projector)


def test_blocks_change_nothing(rng, monkeypatch):
    points = rng.normal(size=(1000, 3)).cumsum(axis=0)
    monkeypatch.setattr(moments, "_BLOCK_ELEMENTS", 1)
    lifted = monomials(points, 2)
    assert np.allclose(Signature.fit(points).moments, lifted.T @ lifted / 1000)


def test_projection_and_saving(rng, tmp_path):
    embed = np.linalg.qr(rng.normal(size=(300, 2)))[0].T
    with pytest.raises(ValueError, match=r"45,451 features.*project_to"):
        Signature.fit(circle(1, 30, rng) @ embed)
    signature = Signature.fit(circle(1, 30, rng) @ embed, project_to=2)
    for each in (signature.intersect(signature), signature):
        each.save(tmp_path / "s.h5")
        loaded = Signature.load(tmp_path / "s.h5")
        assert np.array_equal(loaded.projector, each.projector)
        assert loaded.contains(circle(1, 9, rng) @ embed).all()
        assert not loaded.contains(circle(1.1, 9, rng) @ embed).any()
    assert loaded.update(circle(2, 9, rng) @ embed).nullity == 0


@pytest.mark.parametrize("offset", [0, 1000])
def test_two_spheres_meet_in_a_circle(rng, offset):
    first, second = (
        Signature.fit(sphere(5, 50, rng) + np.array([0, 0, z]) + offset) for z in (-3, 3)
    )
    both, ring = first.intersect(second), np.pad(circle(4, 20, rng), [(0, 0), (0, 1)]) + offset
    assert both.contains(ring).all()
    assert not both.contains(sphere(5, 50, rng) + np.array([0, 0, 3]) + offset).any()
    assert first.includes(both)
    assert not both.includes(first)
    assert first.similarity(second) == pytest.approx(np.trace(first.projector @ second.projector))


def test_atoms_of_coordinate_planes_are_the_axes(rng):
    planes = [Signature.fit(rng.normal(size=(9, 3)) * mask, 1) for mask in 1 - np.eye(3)]
    found = sorted(atom.equations() for atom in atoms(planes))
    assert found == [["x = 0", "y = 0"], ["x = 0", "z = 0"], ["y = 0", "z = 0"]]


def test_families_stack_to_any_depth(rng):
    def lines(point, count=3):
        """Lines through a point: a family that stands for the point."""
        return Family(
            [
                Signature.fit(point + np.outer([0, 1, 2], way), 1)
                for way in rng.normal(size=(count, 2))
            ]
        )

    def row(height):
        """Points on a horizontal line: a family of families."""
        return Family([lines(np.array([x, height])) for x in rng.normal(size=8)])

    assert row(1).contains(lines(np.array([0.3, 1])))
    assert not row(1).contains(lines(np.array([0.3, 2])))
    two_rows = Family([row(1), row(2)])
    assert two_rows.contains(row(2))
    assert not two_rows.contains(row(3))
    with pytest.raises(ValueError, match="depths"):
        two_rows.contains(lines(np.zeros(2)))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda rng: Signature.fit(circle(1, 4, rng)), "Too few points: 4"),
        (lambda rng: Signature.fit(np.empty((0, 2))), "Too few points"),
        (lambda rng: Signature.fit([[0, 1], [np.nan, 2]]), "NaN or infinity, first in row 1"),
        (lambda rng: Signature.fit(circle(1, 9, rng), 0), "degree must be"),
        (lambda rng: Signature.fit(circle(1, 9, rng), weights=[1, 2]), "weights must be"),
        (lambda rng: Signature.fit(circle(1, 9, rng)).score(np.eye(3)), "Unequal dimensions"),
        (
            lambda rng: Signature.fit(circle(1, 9, rng)).intersect(
                Signature.fit(sphere(1, 20, rng))
            ),
            "Unequal dimensions",
        ),
        (
            lambda rng: Signature.fit(circle(1, 9, rng)).similarity(
                Signature.fit(circle(1, 20, rng), 3)
            ),
            "Unequal degrees",
        ),
    ],
)
def test_errors_name_their_cause(rng, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(rng)


@parametrize_with_checks([SignatureClassifier(), SignatureOutlierDetector()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_estimators_tell_curves_apart(rng):
    def draw():
        return np.vstack([circle(1, 50, rng), ellipse(1.2, 0.8, 50, rng), parabola(0, 50, rng)])

    labels = np.repeat(["circle", "ellipse", "parabola"], 50)
    assert SignatureClassifier().fit(draw(), labels).score(draw(), labels) > 0.98
    detector = SignatureOutlierDetector().fit(circle(1, 500, rng))
    assert (detector.predict(circle(1.01, 50, rng)) == -1).all()
    assert detector.predict(circle(1, 500, rng)).mean() > 0.8
