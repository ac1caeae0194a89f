"""Write AnnData's layout as its specification gives it, without anndata."""

import h5py
import numpy as np


def h5ad_frame(group, columns):
    """The first of the `columns` is the index."""
    text = h5py.string_dtype()
    group.attrs.update({"encoding-type": "dataframe", "encoding-version": "0.2.0"})
    group.attrs.update({"_index": "_index", "column-order": np.array([*columns][1:], text)})
    for name, values in columns.items():
        is_text = isinstance(values[0], str)
        stored = group.create_dataset(name, data=list(values), dtype=text if is_text else None)
        kind = "string-array" if is_text else "array"
        stored.attrs.update({"encoding-type": kind, "encoding-version": "0.2.0"})
