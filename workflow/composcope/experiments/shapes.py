"""Synthetic points on known curves and surfaces."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment

from composcope.common.arrays import Floats, Integers

Shape = Callable[[int, np.random.Generator], Floats]


def arc(angles: Floats, width: float = 1.0, height: float | None = None) -> Floats:
    return np.column_stack([width * np.cos(angles), (height or width) * np.sin(angles)])


def ellipse(width: float, height: float, count: int, rng: np.random.Generator) -> Floats:
    return arc(rng.uniform(0, 2 * np.pi, count), width, height)


def circle(radius: float, count: int, rng: np.random.Generator) -> Floats:
    return ellipse(radius, radius, count, rng)


def parabola(shift: float, count: int, rng: np.random.Generator) -> Floats:
    x = rng.uniform(-1, 1, count)
    return np.column_stack([x, x**2 + shift])


def hyperbola(width: float, height: float, count: int, rng: np.random.Generator) -> Floats:
    t = rng.uniform(-1.3, 1.3, count)
    return np.column_stack([width * np.cosh(t) * rng.choice([-1, 1], count), height * np.sinh(t)])


def sphere(radius: float, count: int, rng: np.random.Generator, dimension: int = 3) -> Floats:
    points = rng.normal(size=(count, dimension))
    return np.asarray(radius * points / np.linalg.norm(points, axis=1, keepdims=True))


def flat(dimension: int, half_width: float, count: int, rng: np.random.Generator) -> Floats:
    """A piece of a line in the plane, or of a plane in space."""
    return np.pad(rng.uniform(-half_width, half_width, (count, dimension - 1)), [(0, 0), (0, 1)])


def placed(shape: Shape, dimension: int, rng: np.random.Generator) -> Shape:
    """The shape, turned and shifted at random."""
    turn, shift = (
        np.linalg.qr(rng.normal(size=(dimension, dimension)))[0],
        rng.uniform(-3, 3, dimension),
    )
    return lambda count, rng: shape(count, rng) @ turn + shift


def circles(n: int) -> list[Shape]:
    return [partial(circle, radius) for radius in range(1, n + 1)]


def circles_and_parabolas(n: int) -> list[Shape]:
    return [*circles(n), *(partial(parabola, shift + 0.5) for shift in range(n))]


def conics(rng: np.random.Generator) -> list[Shape]:
    """Four ellipses, four hyperbolas and four lines, anywhere."""
    shapes: list[Shape] = [partial(ellipse, *rng.uniform(1, 4, 2)) for _ in range(4)]
    shapes += [partial(hyperbola, *rng.uniform(0.8, 2, 2)) for _ in range(4)]
    shapes += [partial(flat, 2, 5)] * 4
    return [placed(shape, 2, rng) for shape in shapes]


def spheres_and_planes(rng: np.random.Generator) -> list[Shape]:
    shapes: list[Shape] = [partial(sphere, radius) for radius in rng.uniform(1, 4, 6)]
    shapes += [partial(flat, 3, 4)] * 6
    return [placed(shape, 3, rng) for shape in shapes]


def mixture(
    shapes: Sequence[Shape],
    count: int,
    rng: np.random.Generator,
    noise: float = 0.0,
    outliers: float = 0.0,
) -> tuple[Floats, Integers]:
    """Shuffled points, equally many from each shape, and each one's shape; −1 for an outlier."""
    truth = rng.permutation(np.arange(count) % len(shapes))
    pieces = [shape(int((truth == index).sum()), rng) for index, shape in enumerate(shapes)]
    points = np.empty((count, pieces[0].shape[1]))
    points[np.argsort(truth, kind="stable")] = np.vstack(pieces)
    points += noise * rng.normal(size=points.shape)
    strays = round(outliers * count)
    points[:strays] = rng.uniform(points.min(axis=0), points.max(axis=0), (strays, points.shape[1]))
    truth[:strays] = -1
    return points, truth


def matched(assigned: Integers, truth: Integers) -> Integers:
    """Rename entries to the shapes that they best match, one to one; −2 for all else."""
    scored = (assigned >= 0) & (truth >= 0)
    counts = np.zeros((assigned.max() + 1, truth.max() + 1))
    np.add.at(counts, (assigned[scored], truth[scored]), 1)
    names = np.full(len(counts) + 1, -2)
    entries, shapes = linear_sum_assignment(counts, maximize=True)
    names[entries] = shapes
    return names[assigned]


def spheres(dimension: int, concentric: bool, rng: np.random.Generator) -> list[Shape]:
    """Four spheres, of radius 1 to 4."""
    shapes: list[Shape] = [partial(sphere, radius, dimension=dimension) for radius in (1, 2, 3, 4)]
    return shapes if concentric else [placed(shape, dimension, rng) for shape in shapes]


def linked_circles(rng: np.random.Generator) -> list[Shape]:
    """A chain of three in space. The outer two lie in one plane."""
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]

    def link(index: int, count: int, rng: np.random.Generator) -> Floats:
        points = circle(1, count, rng) @ np.eye(3)[[0, 1 + index % 2]]
        return np.asarray((points + np.array([1.3 * index, 0, 0])) @ turn)

    return [partial(link, index) for index in range(3)]


def closed_curves(dimension: int, rng: np.random.Generator) -> list[Shape]:
    """Three random sums of sines and cosines, with one, two and three harmonics."""

    def curve(amplitudes: Floats, count: int, rng: np.random.Generator) -> Floats:
        angles = rng.uniform(0, 2 * np.pi, count)
        waves = [arc(k * angles) / k for k in range(1, len(amplitudes) // 2 + 1)]
        return np.asarray(amplitudes[0] / 3 + np.hstack(waves) @ amplitudes[1:])

    scale = 1 / np.sqrt(dimension)
    return [partial(curve, rng.normal(0, scale, (2 * k + 1, dimension))) for k in (1, 2, 3)]
