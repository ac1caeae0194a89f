import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from composcope.datasets.selection import balanced_sample, select
from planted import grid

TABLE = pd.DataFrame(
    {"n": [*map(str, range(12))], "kind": ["007", "1.0", "NA"] * 4, "z": [*"ab"] * 6}
)


def test_keep_drop_and_thin():
    assert select(TABLE, {"keep": {"kind": [7, 1]}, "drop": {"n": [0]}}).index.tolist() == [
        1,
        3,
        4,
        6,
        7,
        9,
        10,
    ]
    assert select(TABLE, {"thin": {"n": 4}})["n"].tolist() == ["0", "4", "7", "11"]
    assert list(select(TABLE, {"keep": {"z": ["a"]}})) == ["n", "kind"]


def test_bins_by_count_and_by_edges():
    assert select(TABLE, {"bin": {"n": 3}})["n"].cat.codes.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    binned = select(TABLE, {"bin": {"n": [0, 2, 11]}})["n"]
    assert binned.tolist() == ["0 to 2"] * 2 + ["2 to 11"] * 10


@given(st.integers(0, 10**6), st.integers(20, 300))
def test_a_sample_is_seeded_distinct_and_balanced(seed, count):
    codes = grid(3, 5, 4, repeats=20).to_numpy()
    codes = np.vstack([codes, np.zeros((1000, 3), int)])
    rows = balanced_sample(codes, count, np.random.default_rng(seed))
    assert np.array_equal(rows, balanced_sample(codes, count, np.random.default_rng(seed)))
    assert len(set(rows)) == count
    assert max(np.ptp(np.bincount(column)) for column in codes[rows].T) <= 2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"keep": {"knd": [1]}}, "Did you mean 'kind'"),
        ({"drop": {"z": ["c"]}}, "Unknown value of 'z'"),
        ({"drop": {"z": ["a", "b"]}}, "leave no images"),
        ({"bin": {"kind": 2}}, "'NA' is no number"),
        ({"bin": {"n": [1, 5, 9]}}, "past its bins' edges"),
        ({"thin": {"z": 3}}, "it has 2 values"),
        ({"sample": 13}, "Cannot sample 13 images from 12"),
    ],
)
def test_a_selection_that_cannot_be_made(settings, cause):
    with pytest.raises(ValueError, match=cause):
        select(TABLE, settings)
