"""Curves and surfaces on which discovery is measured and tested."""

from functools import partial

import numpy as np

from composcope.core.arrays import Floats
from composcope.papers.circles import Shape, arc, circle, ellipse, sphere


def hyperbola(width: float, height: float, count: int, rng: np.random.Generator) -> Floats:
    t = rng.uniform(-1.3, 1.3, count)
    return np.column_stack([width * np.cosh(t) * rng.choice([-1, 1], count), height * np.sinh(t)])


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
