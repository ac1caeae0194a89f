"""Write and audit one file of each format. install.sh runs it with the oldest libraries."""

import h5py
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse
from safetensors.numpy import save_file

from composcope.cli import main
from h5ad_layout import h5ad_frame
from planted import additive, grid

labels = grid(4, 4, repeats=4)
points = additive(labels, 12, noise=0.1)
table = pd.DataFrame(points).add_prefix("f")
labels.to_csv("labels.csv", index=False)

np.save("x.npy", points)
np.savez("x.npz", x=points)
scipy.sparse.save_npz("sparse.npz", scipy.sparse.csr_array(points))
scipy.io.mmwrite("x.mtx", points)
scipy.io.savemat("x.mat", {"x": points})
save_file({"x": np.ascontiguousarray(points)}, "x.safetensors")
table.to_csv("x.csv", index=False)
table.to_parquet("x.parquet")
table.to_excel("x.xlsx", index=False)
table.to_json("x.jsonl", orient="records", lines=True)
with h5py.File("x.h5", "w") as file:
    file["x"] = points
with h5py.File("x.h5ad", "w") as file:
    file["X"] = points
    h5ad_frame(file.create_group("obs"), {"_index": [f"cell{row}" for row in labels.index]})
    h5ad_frame(file.create_group("var"), {"_index": list(table)})

suffixes = (
    "npy",
    "npz",
    "mtx",
    "mat",
    "safetensors",
    "csv",
    "parquet",
    "xlsx",
    "jsonl",
    "h5",
    "h5ad",
)
files = ["sparse.npz", *(f"x.{suffix}" for suffix in suffixes)]
limit = ["--fail-under", "pair_transfer=0.99"]
assert main(["audit", *files, "--labels", "labels.csv", "--out", "out", *limit]) == 0
assert main(["fit", "x.csv", "--labels", "labels.csv", "--export", "readout.safetensors"]) == 0
assert main(["predict", "model.h5", "x.parquet", "--out", "predicted.csv"]) == 0
assert pd.read_csv("predicted.csv").equals(labels)
