"""Discovery above the plane: any dimension, any number of equations, and no false concepts."""

import tracemalloc
from functools import partial

import numpy as np
import pytest

from composcope.papers.circles import (
    circle,
    circles_and_parabolas,
    ellipse,
    matched,
    mixture,
    sphere,
)
from composcope.signatures import AttentionStack, Signature, discover
from manifolds import closed_curves, linked_circles, placed, spheres


def twisted_cubic(count, rng):
    return rng.uniform(-1, 1, (count, 1)) ** [1, 2, 3]


def flat_torus(count, rng):
    return np.hstack([circle(1, count, rng), circle(0.7, count, rng)])


def doughnut(count, rng):
    tube = circle(0.7, count, rng)
    return np.column_stack([(2 + tube[:, :1]) * circle(1, count, rng), tube[:, 1]])


def in_fifty_dimensions(shape, rng):
    def padded(count, rng):
        points = shape(count, rng)
        return np.pad(points, [(0, 0), (0, 50 - points.shape[1])])

    return [placed(padded, 50, rng)]


@pytest.mark.parametrize(
    ("make", "degree", "dimensions"),
    [
        (partial(spheres, 5, True), 2, [4] * 4),
        (partial(spheres, 10, True), 2, [9] * 4),
        (linked_circles, 2, [1] * 3),
        (partial(closed_curves, 50), 2, [1] * 3),
        (lambda _: [twisted_cubic, partial(sphere, 1)], 2, [1, 2]),
        (partial(in_fifty_dimensions, flat_torus), 2, [2]),
        (partial(in_fifty_dimensions, doughnut), 4, [2]),
    ],
)
def test_planted_shapes_are_found_and_hold_new_points(make, degree, dimensions):
    rng = np.random.default_rng(0)
    planted = make(rng)
    dictionary = discover(mixture(planted, 800, rng, 0.01)[0], degree, 0.01)
    assert sorted(dictionary.dimensions) == dimensions
    points, truth = mixture(planted, 400, rng, 0.01)
    owners = dictionary.assign(points)
    assert (matched(owners, truth) == truth).mean() >= 0.95
    for index, signature in enumerate(dictionary.signatures):
        assert signature.contains(points[owners == index]).mean() >= 0.95


def test_exact_curves_in_space_get_their_own_equations():
    rng = np.random.default_rng(0)
    (cubic,) = discover(twisted_cubic(200, rng)).signatures
    assert set(cubic.equations()) == {"x² − y = 0", "xy − z = 0", "xz − y² = 0"}
    ring = np.pad(circle(2, 200, rng), [(0, 0), (0, 1)], constant_values=1)
    (found,) = discover(ring).signatures
    assert found.similarity(Signature.fit(ring)) == pytest.approx(5)
    assert found.contains([[0, 2, 1], [0, 1, 1], [0, 2, 0]]).tolist() == [True, False, False]


def test_close_circles_in_one_plane_beside_a_sphere():
    rng = np.random.default_rng(0)
    rings = [
        lambda count, rng, r=r: np.pad(circle(r, count, rng), [(0, 0), (0, 1)])
        for r in (1, 1.2, 1.4)
    ]
    points, _ = mixture([*rings, partial(sphere, 3)], 800, rng, 0.01)
    assert sorted(discover(points, noise=0.01).dimensions) == [1, 1, 1, 2]


def test_a_signature_in_many_dimensions_knows_its_flat_and_keeps_it(tmp_path):
    rng = np.random.default_rng(0)
    points = np.pad(circle(1, 200, rng), [(0, 0), (0, 298)])
    discover(points).signatures[0].update(points).save(tmp_path / "s.h5")
    loaded, lifted = Signature.load(tmp_path / "s.h5"), points + 0.3 * np.eye(300)[7]
    assert loaded.contains(points).all() and not loaded.contains(lifted).any()
    assert loaded.distance(lifted) == pytest.approx(0.3)


@pytest.mark.parametrize("dimension", [2, 3, 5, 10])
def test_pure_noise_gives_no_entry(dimension):
    points = np.random.default_rng(0).normal(size=(800, dimension))
    assert discover(points, noise=0.01).signatures == []


def test_too_many_dimensions_are_refused_with_advice():
    with pytest.raises(ValueError, match=r"span 50.*1,326 coefficients.*principal components"):
        discover(np.random.default_rng(0).normal(size=(800, 50)), noise=0.01)


def test_families_under_noise():
    rng = np.random.default_rng(0)
    points, _ = mixture(circles_and_parabolas(6), 4000, rng, 0.01)
    families = discover(points, noise=0.01).families
    assert [len(family.members) for family in families] == [6, 6]
    for shape, accepted in ((circle(3.5, 20, rng), 1), (ellipse(3, 3.3, 20, rng), 0)):
        assert sum(family.contains(Signature.fit(shape)) for family in families) == accepted


def test_the_stacks_memory_follows_its_storage():
    points = np.random.default_rng(0).normal(size=(5000, 2))
    tracemalloc.start()
    AttentionStack(storage=50).feed(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The top layer's vectors for all the points would take 52 MB.
    assert peak < 15e6
