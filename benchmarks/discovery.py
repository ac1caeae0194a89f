"""How often `discover` finds exactly the 12 planted shapes, with 95% of the points right."""

import sys
import time

import numpy as np

from composcope.experiments import shapes
from composcope.signatures import discover

SCENES = {
    "circles and parabolas": (lambda _: shapes.circles_and_parabolas(6), 0, 0),
    "ellipses, hyperbolas, lines": (shapes.conics, 0, 0),
    "spheres and planes": (shapes.spheres_and_planes, 0, 0),
    "1,000 units from the origin": (lambda _: shapes.circles_and_parabolas(6), 1000, 0),
    "5% outliers": (lambda _: shapes.circles_and_parabolas(6), 0, 0.05),
}


def trial(scene: str, noise: float, seed: int) -> tuple[int, float]:
    make, offset, outliers = SCENES[scene]
    rng = np.random.default_rng(seed)
    points, truth = shapes.mixture(make(rng), 4000, rng, noise, outliers)
    points = points / 6 + offset
    dictionary = discover(points, degree=2, noise=noise / 6)
    right = shapes.matched(dictionary.assign(points), truth) == truth
    return len(dictionary.signatures), float(right[truth >= 0].mean())


def main(first_seed: int = 0, seeds: int = 10) -> None:
    print("| scene | noise | seeds right | points right | s a run |\n|---|---|---|---|---|")
    for scene in SCENES:
        for noise in (0, 1e-4, 1e-3, 1e-2):
            start = time.perf_counter()
            entries, right = np.transpose(
                [trial(scene, noise, first_seed + n) for n in range(seeds)]
            )
            good, each = (
                ((entries == 12) & (right >= 0.95)).sum(),
                (time.perf_counter() - start) / seeds,
            )
            print(
                f"| {scene} | {noise:g} | {good}/{seeds} | {right.mean():.1%} | {each:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
