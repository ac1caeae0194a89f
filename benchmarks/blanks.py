"""With 30% of each column blanked, how many intervals hold the full table's figure?

The argument is an npz file of `embeddings` and `labels`.
"""

import sys
import warnings

import numpy as np
import pandas as pd

from composcope import headline

BLANKED, DRAWS = 0.3, 5


def entries(embeddings: np.ndarray, labels: pd.DataFrame) -> pd.DataFrame:
    pairs = headline(embeddings, labels, missing="skip", details=True)["pairs"]
    return pairs.set_index(["metric", "concept", "other"])


def main(path: str) -> None:
    warnings.simplefilter("ignore")
    with np.load(path) as file:
        embeddings, labels = file["embeddings"], pd.DataFrame(file["labels"]).add_prefix("c")
    full, held = entries(embeddings, labels)["value"], {}
    for draw in range(DRAWS):
        blanks = np.random.default_rng(draw).random(labels.shape) < BLANKED
        found = entries(embeddings, labels.mask(blanks))
        held[draw] = full.between(found["low"], found["high"]).groupby("metric").mean()
    print(pd.DataFrame(held).round(2))


if __name__ == "__main__":
    main(sys.argv[1])
