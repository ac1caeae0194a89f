"""Balanced accuracy in a batch that training lacks: the table of docs/new-batch.md.

    python benchmarks/new_batch.py FILE.npz ...

Each file has `embeddings`, and `labels` with two columns: the class and the batch. Harmony gets a
column if the package harmonypy is installed. It corrects 50 principal components of all rows,
without their classes, and logistic regression then reads those. Its best θ of three is reported.
"""

import logging
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from composcope import ConceptModel, audit

THETAS = (0.5, 2, 4)


def by_method(points, labels):
    result = audit(points, labels, "lda", batch="batch", shuffles=0, repair=False, experiments=[])
    return result.tables["new_batch"].set_index("method")["value"]


def after_harmony(points, labels):
    import harmonypy

    logging.getLogger("harmonypy").setLevel(logging.ERROR)
    components = PCA(min(50, *points.shape), random_state=0).fit_transform(points)
    batches = labels[["batch"]].astype(str)
    runs = (harmonypy.run_harmony(components, batches, "batch", theta=theta) for theta in THETAS)
    return max(by_method(run.Z_corr.T, labels)["logistic"] for run in runs)


def confidence_and_accuracy(points, labels):
    """Return their means over all rows, when each batch is new to a model of the others."""
    confidences = []
    right = []
    for _, new in labels.groupby("batch"):
        others = labels.drop(new.index)
        model = ConceptModel().fit(points[others.index], others, batch="batch", priors="equal")
        found = model.predict_proba(points[new.index], batch="new")["class"]
        known = new["class"].isin(others["class"]).to_numpy()
        confidences += found.max(axis=1)[known].tolist()
        right += (found.idxmax(axis=1).to_numpy() == new["class"])[known].tolist()
    return {"confidence": np.mean(confidences), "accuracy": np.mean(right)}


def main(paths):
    warnings.simplefilter("ignore")
    rows = {}
    for path in map(Path, paths):
        with np.load(path) as file:
            points = file["embeddings"].astype(float)
            labels = pd.DataFrame(file["labels"], columns=["class", "batch"])
        harmony = {"harmony": after_harmony(points, labels)} if find_spec("harmonypy") else {}
        ours = by_method(points, labels).to_dict()
        rows[path.stem] = harmony | ours | confidence_and_accuracy(points, labels)
    print(pd.DataFrame(rows).T.round(2).to_string())


if __name__ == "__main__":
    main(sys.argv[1:])
