"""Which figures does a sample give rightly? Arguments: npz files of `embeddings` and `labels`."""

import sys
import warnings

import numpy as np
import pandas as pd

from composcope import audit
from composcope.data.selection import balanced_sample

SHARES, SEEDS = (1 / 20, 1 / 4, 1 / 2), 3
HELD_OUT = [
    "pair_transfer",
    "parallelism",
    "accuracy",
    "r2_whitened",
    "r2_logit",
    "r2_raw",
    "cosine_across",
]


def figures(embeddings: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    brief = {"shuffles": 0, "experiments": [], "repair": False}
    result, in_sample = (
        audit(embeddings, labels, scoring=each, **brief) for each in ("held_out", "paper")
    )
    found = {name: result.value(name) for name in HELD_OUT}
    return found | {"r2_whitened, paper": in_sample.value("r2_whitened")}


def main(paths: list[str]) -> None:
    warnings.simplefilter("ignore")
    for path in paths:
        with np.load(path) as file:
            embeddings, labels = file["embeddings"], file["labels"].astype(int)
        table = {}
        for count in (round(share * len(labels)) for share in SHARES):
            draws = (balanced_sample(labels, count, np.random.default_rng(n)) for n in range(SEEDS))
            table[count] = pd.DataFrame([figures(embeddings[r], labels[r]) for r in draws]).mean()
        table[len(labels)] = pd.Series(figures(embeddings, labels))
        print(path, pd.DataFrame(table).round(2), sep="\n", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
