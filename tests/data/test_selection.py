import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from composcope.data.selection import balanced_sample, sample_groups
from composcope.data.selection import select as _select
from composcope.data.source import Source, numbered
from planted import grid

LABELS = pd.DataFrame(
    {"n": [*map(str, range(12))], "kind": ["007", "1.0", "NA"] * 4, "z": [*"ab"] * 6}
)
TABLE = Source(LABELS, numbered, None)


def select(source, settings):
    return _select(source, settings).table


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
    assert set(balanced_sample(codes, count // 2, np.random.default_rng(seed))) < set(rows)
    assert max(np.ptp(np.bincount(column)) for column in codes[rows].T) <= 2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"keep": {"knd": [1]}}, "Did you mean 'kind'"),
        ({"drop": {"z": ["c"]}}, "Unknown value of 'z'"),
        ({"drop": {"z": ["a", "b"]}}, "leave no images"),
        ({"bin": {"z": 2}}, "'a' is no number"),
        ({"bin": {"n": [1, 5, 9]}}, "past its bins' edges"),
        ({"thin": {"z": 3}}, "it has 2 values"),
        ({"rename": {"z": {"c": "a"}}}, "Unknown value of 'z'"),
        ({"sample_groups": 2}, "needs `groups`"),
        ({"sample_groups": 3, "groups": "z"}, "Cannot sample 3 groups from 2"),
        ({"sample": 13}, "Cannot sample 13 images from 12"),
    ],
)
def test_a_selection_that_cannot_be_made(settings, cause):
    with pytest.raises(ValueError, match=cause):
        select(TABLE, settings)


def test_rename_merges_and_swaps_before_the_other_steps():
    settings = {"rename": {"kind": {"007": "x", "1": "x"}, "z": {"a": "b", "b": "a"}}}
    settings["literal"] = ["NA"]
    table = select(TABLE, settings)
    assert table["kind"].tolist() == ["x", "x", "NA"] * 4
    assert table["z"].tolist() == [*"ba"] * 6
    assert len(select(TABLE, settings | {"keep": {"kind": ["x"]}})) == 8


def test_rename_keeps_a_concepts_own_order():
    sizes = pd.Categorical(["large", "tiny", "small"] * 4, ["tiny", "small", "large"])
    source = Source(LABELS.assign(size=sizes), numbered, None)
    renamed = select(source, {"rename": {"size": {"tiny": "small"}}})["size"]
    assert list(renamed.cat.categories) == ["small", "large"]
    assert renamed.tolist() == ["large", "small", "small"] * 4


@given(st.integers(0, 10**6), st.integers(3, 30))
def test_a_sample_of_groups_is_whole_nested_and_balanced(seed, count):
    # As on the cards, a group has one value of the first concept. One value has most groups.
    first = np.repeat([0] * 60 + [1] * 10 + [2] * 10, 4)
    codes, groups = np.column_stack([first, np.arange(320) % 4]), np.arange(320) // 4
    rows, fewer = (
        sample_groups(codes, groups, each, np.random.default_rng(seed))
        for each in (count, count - 1)
    )
    assert set(fewer) < set(rows)
    assert np.unique(groups[rows], return_counts=True)[1].tolist() == [4] * count
    assert np.ptp(np.bincount(first[rows])) <= 4
