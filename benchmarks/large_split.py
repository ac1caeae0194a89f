"""The benchmark's whole table for a simulated MIT-States: time and peak memory."""

import resource
import time

import numpy as np
import pandas as pd

from composcope.analyses.pairs import measure_pairs
from composcope.core.sample import Sample
from composcope.core.screening import screen
from composcope.core.space import encode_labels
from composcope.repair.study import measure_repair

SIZES, DIMENSION = (115, 245), 768
SEEN_PAIRS, UNSEEN_PAIRS = 1262, (300, 400)
ROWS = (30_000, 8_000, 12_000)


def simulate(rng):
    # The first pairs link every value, as the real training pairs do.
    chain = [(b % 115) * 245 + b for b in range(245)] + [
        ((a + 1) % 115) * 245 + a for a in range(115)
    ]
    others = rng.permutation(np.setdiff1d(np.arange(115 * 245), chain))
    cells = np.r_[chain, others[: SEEN_PAIRS + sum(UNSEEN_PAIRS) - len(chain)]]
    seen, of_validation, of_test = np.split(
        np.arange(len(cells)), np.cumsum([SEEN_PAIRS, UNSEEN_PAIRS[0]])
    )
    pools = [
        seen,
        *(
            np.r_[rng.choice(seen, len(own), replace=False), own]
            for own in (of_validation, of_test)
        ),
    ]
    index = np.concatenate(
        [np.resize(pool, count) for pool, count in zip(pools, ROWS, strict=True)]
    )
    codes = np.column_stack(np.divmod(cells[index], 245))
    spectrum = np.arange(1, DIMENSION + 1, dtype=np.float32) ** -0.5

    def draw(count, scale):
        return scale * rng.standard_normal((count, DIMENSION), np.float32) * spectrum

    points = draw(len(index), 1) + draw(len(cells), 0.1)[index]
    points += draw(115, 0.1)[codes[:, 0]] + draw(245, 0.16)[codes[:, 1]]
    return Sample(points, *encode_labels(pd.DataFrame(codes)), split=np.repeat([0, 1, 2], ROWS))


if __name__ == "__main__":
    sample, start = simulate(np.random.default_rng(0)), time.perf_counter()
    screening = screen(sample)
    table = measure_repair(sample, screening, measure_pairs(screening.evidence, 0), 0).tables[
        "benchmark"
    ]
    wide = table.pivot(index=["world", "method"], columns="metric", values="value")
    print(wide[["seen", "unseen", "harmonic_mean", "best_harmonic_mean", "auc"]].round(3))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{time.perf_counter() - start:.0f} s, {peak:.1f} GB at the peak")
