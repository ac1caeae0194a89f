import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from composcope.core import splits
from composcope.core.design import (
    design_rank,
    distinct_combinations,
    full_grid,
    one_hot,
    unidentified_concepts,
)
from composcope.core.space import encode_labels, ordered_values
from composcope.data.checks import label_warnings

SIZES = st.lists(st.integers(2, 5), min_size=2, max_size=4)
SEEDS = st.integers(0, 10**6)


def some_combinations(sizes, seed):
    rng = np.random.default_rng(seed)
    everything = full_grid(sizes)
    kept = everything[rng.permutation(len(everything))[: rng.integers(4, len(everything) + 1)]]
    dense = np.column_stack([np.unique(column, return_inverse=True)[1] for column in kept.T])
    return distinct_combinations(dense)[0], (dense.max(axis=0) + 1).tolist()


def test_values_sort_as_people_expect():
    assert ordered_values(["10", "2", "-1.5", "007"]) == ["-1.5", "2", "007", "10"]
    assert ordered_values(["s10", "s2", "NA"]) == ["NA", "s2", "s10"]


def test_categoricals_keep_their_order_and_lose_unused_values():
    size = pd.Categorical(["big", "small", "big", "small"], ["small", "medium", "big"])
    space, codes = encode_labels({"size": size, "n": [10, 10, 2, 2]})
    assert space.values == (("small", "big"), ("2", "10"))
    assert codes.tolist() == [[1, 1], [0, 1], [1, 0], [0, 0]]


@given(SIZES, SEEDS)
def test_design_rank_and_distinct_rows_agree_with_numpy(sizes, seed):
    combinations, sizes = some_combinations(sizes, seed)
    dense = one_hot(combinations, sizes).toarray()
    assert design_rank(combinations, sizes) == np.linalg.matrix_rank(dense)
    rows = combinations[np.random.default_rng(seed).integers(len(combinations), size=30)]
    distinct, index = distinct_combinations(rows)
    assert np.array_equal(distinct, np.unique(rows, axis=0))
    assert np.array_equal(distinct[index], rows)


@given(SIZES, SEEDS, st.integers(2, 5))
def test_every_value_is_in_every_training_set(sizes, seed, folds):
    combinations, sizes = some_combinations(sizes, seed)
    rng = np.random.default_rng(seed)
    parts = splits.fold_splits(combinations, sizes, folds, rng)
    assert np.max(sum(part.held_out.astype(int) for part in parts)) <= 1
    for part in [*parts, splits.single_split(combinations, 0.1, rng)]:
        for each in (part, part.shuffle(rng)):
            assert [len(set(column)) for column in each.labels[~each.held_out].T] == sizes


def test_folds_partition_a_full_grid_evenly():
    parts = splits.fold_splits(full_grid([4, 5, 6]), [4, 5, 6], 5, np.random.default_rng(0))
    assert [part.held_out.sum() for part in parts] == [24] * 5
    assert np.all(sum(part.held_out for part in parts) == 1)


def test_only_the_confounded_concepts_are_named():
    codes = np.array([(a, a, c) for a in range(3) for c in range(2)])
    assert unidentified_concepts(codes, [3, 3, 2]) == [0, 1]
    assert unidentified_concepts(full_grid([3, 3, 2]), [3, 3, 2]) == []


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"kind": "aabb", "item": "pqrs"}, "'item' determines 'kind'"),
        ({"c": ["Red", "Red", "red", "red"], "s": "abab"}, "'Red', 'red' of 'c' differ only in"),
        ({"c": "aabbz", "s": "xyxyx"}, "In 'c', 'z' occurs in one combination only"),
    ],
)
def test_doubtful_labels_are_named(labels, expected):
    space, codes = encode_labels({name: list(column) for name, column in labels.items()})
    assert expected in " ".join(label_warnings(space, distinct_combinations(codes)[0]))
