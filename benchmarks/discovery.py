"""How often `discover` finds exactly the planted shapes, with 95% of the points right.

Arguments: the first seed, the number of seeds, and the tables wanted (by default, all). With
--estimate, `discover` is not told the noise.
"""

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from composcope.papers.circles import (
    circle,
    circles_and_parabolas,
    ellipse,
    matched,
    mixture,
    parabola,
)
from composcope.signatures import Signature, discover
from manifolds import closed_curves, conics, linked_circles, spheres, spheres_and_planes

ESTIMATE = "--estimate" in sys.argv
NOISES = (0, 1e-4, 1e-3, 1e-2)
TWELVE_SHAPES = {
    "circles and parabolas": (lambda _: circles_and_parabolas(6), 0, 0),
    "ellipses, hyperbolas, lines": (conics, 0, 0),
    "spheres and planes": (spheres_and_planes, 0, 0),
    "1,000 units from the origin": (lambda _: circles_and_parabolas(6), 1000, 0),
    "5% outliers": (lambda _: circles_and_parabolas(6), 0, 0.05),
}
# Each with the dimension of its shapes.
BEYOND_THE_PLANE = {
    "four concentric spheres in 5 dimensions": (partial(spheres, 5, True), 4),
    "four concentric spheres in 10 dimensions": (partial(spheres, 10, True), 9),
    "four scattered spheres in 5 dimensions": (partial(spheres, 5, False), 4),
    "four scattered spheres in 10 dimensions": (partial(spheres, 10, False), 9),
    "three linked circles in space": (linked_circles, 1),
    "three closed curves in 50 dimensions": (partial(closed_curves, 50), 1),
}


def hypersurfaces(scene: str, noise: float, rng: np.random.Generator) -> tuple[bool, float]:
    make, offset, outliers = TWELVE_SHAPES[scene]
    points, truth = mixture(make(rng), 4000, rng, noise, outliers)
    points = points / 6 + offset
    dictionary = discover(points, degree=2, noise=None if ESTIMATE else noise / 6)
    right = (matched(dictionary.assign(points), truth) == truth)[truth >= 0].mean()
    return len(dictionary.signatures) == 12 and right >= 0.95, right


def beyond(scene: str, rng: np.random.Generator) -> tuple[bool, float]:
    make, dimension = BEYOND_THE_PLANE[scene]
    planted = make(rng)
    points, truth = mixture(planted, 800, rng, 0.01)
    dictionary = discover(points, degree=2, noise=None if ESTIMATE else 0.01)
    right = (matched(dictionary.assign(points), truth) == truth).mean()
    return dictionary.dimensions == [dimension] * len(planted) and right >= 0.95, right


def nothing(dimension: int, rng: np.random.Generator) -> tuple[bool, float]:
    points = rng.normal(size=(800, dimension))
    dictionary = discover(points, degree=2, noise=None if ESTIMATE else 0.01)
    return not dictionary.signatures, (dictionary.assign(points) < 0).mean()


def families(noise: float, rng: np.random.Generator) -> tuple[bool, float]:
    """Whether the circles and the parabolas form one family each. The share is of new shapes that
    both families judge rightly: 10 circles, 10 parabolas, and 10 ellipses with axes 5% apart."""
    points, _ = mixture(circles_and_parabolas(6), 4000, rng, noise)
    found = discover(points / 6, degree=2, noise=None if ESTIMATE else noise / 6).families
    if [len(family.members) for family in found] != [6, 6]:
        return False, 0.0
    found.sort(key=lambda family: family.distance(Signature.fit(circle(0.5, 20, rng))))
    right = []
    for size in rng.uniform(1, 8, 10):
        for shape, expected in (
            (circle(size, 20, rng), [True, False]),
            (parabola(size, 20, rng), [False, True]),
            (ellipse(size, 1.05 * size, 20, rng), [False, False]),
        ):
            right.append([each.contains(Signature.fit(shape / 6)) for each in found] == expected)
    return True, float(np.mean(right))


def main(first_seed: str = "0", seeds: str = "10", *wanted: str) -> None:
    tables: dict[str, dict[str, Callable[..., tuple[bool, float]]]] = {
        "hypersurfaces": {
            f"{scene}, noise {noise:g}": partial(hypersurfaces, scene, noise)
            for scene in TWELVE_SHAPES
            for noise in NOISES
        },
        "beyond": {scene: partial(beyond, scene) for scene in BEYOND_THE_PLANE},
        "noise": {f"pure noise in {d} dimensions": partial(nothing, d) for d in range(2, 11)},
        "families": {f"families, noise {noise:g}": partial(families, noise) for noise in NOISES},
    }
    print("| scene | seeds right | share right | CPU seconds per run |\n|---|---|---|---|")
    for table in wanted or tables:
        count = int(seeds) * (2 if table == "noise" else 1)
        for name, trial in tables[table].items():
            start = time.process_time()
            rngs = (np.random.default_rng(int(first_seed) + n) for n in range(count))
            good, right = np.transpose([*map(trial, rngs)])
            each = (time.process_time() - start) / count
            print(
                f"| {name} | {good.sum():.0f}/{count} | {right.mean():.1%} | {each:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "No concept was found")
    main(*(each for each in sys.argv[1:] if each != "--estimate"))
