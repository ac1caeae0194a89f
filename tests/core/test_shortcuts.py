"""Each fast path against the slow, plain way, and the limits on size."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from composcope import audit, headline
from composcope.analyses import desiderata as divisibility
from composcope.analyses import entries, retrieval
from composcope.analyses.retrieval import auroc
from composcope.audits import named_results
from composcope.core import blocks, sample, training
from composcope.core.crossval import additive_predictions
from composcope.core.design import (
    PairTable,
    design_gram,
    design_rank,
    full_grid,
    gram_inverse,
    one_hot,
)
from composcope.core.folds import Fold, pair_folds
from composcope.core.space import encode_labels
from composcope.repair import study as repair
from composcope.report.latex import methods_paragraph
from planted import additive, grid

seeds = st.integers(0, 2**16)


@given(seeds, st.lists(st.integers(2, 12), min_size=2, max_size=4), st.integers(1, 40))
def test_the_rank_and_inverse_of_a_sparse_design_are_numpys(seed, sizes, rows):
    codes = np.random.default_rng(seed).integers(sizes, size=(rows, len(sizes)))
    design = one_hot(codes, sizes).toarray()
    inverse, rank = gram_inverse(design_gram(codes, sizes))
    assert rank == design_rank(codes, sizes) == np.linalg.matrix_rank(design)
    np.testing.assert_allclose(inverse, np.linalg.pinv(design.T @ design, 1e-10), atol=1e-6)


@pytest.mark.parametrize("sizes", [(2, 3), (40, 50)])
def test_the_gram_matrix_of_many_rows_counts_each_once(sizes):
    codes = np.random.default_rng(0).integers(sizes, size=(100_001, 2))
    crossed = design_gram(codes, sizes)[: sizes[0], sizes[0] :]
    assert np.array_equal(crossed, pd.crosstab(*codes.T))


@given(seeds)
def test_the_auroc_is_scikit_learns_with_ties(seed):
    rng = np.random.default_rng(seed)
    wanted, scores = rng.permutation(30) < 9, rng.integers(6, size=30)
    assert auroc(wanted, scores) == pytest.approx(roc_auc_score(wanted, scores))


@pytest.mark.parametrize("dimension", [2, 4, 5])
def test_divisibility_is_that_of_linear_programs_alone(dimension, monkeypatch):
    rng = np.random.default_rng(dimension)
    heads, biases = [*rng.normal(size=(3, 3, dimension))], [*rng.normal(size=(3, 3))]
    quick = divisibility.divisibility(heads, biases, rng)
    assert divisibility._easily_reached(np.vstack(heads), [3] * 3, full_grid([3] * 3)).any()
    monkeypatch.setattr(divisibility, "_PERCEPTRON_STEPS", 0)
    assert quick == pytest.approx(divisibility.divisibility(heads, biases, rng))


@pytest.mark.parametrize("groups", [None, np.arange(240) % 4])
def test_the_headline_is_the_audits(groups):
    labels = grid(4, 5, 3, repeats=4)
    points = additive(labels, noise=3)
    full = audit(points, labels, "lda", shuffles=0, groups=groups, experiments=[], repair=False)
    expected = {name: full.value(name) for name in ("pair_transfer", "parallelism")}
    assert 0.2 < expected["pair_transfer"] < 0.95
    assert headline(points, labels, groups=groups) == pytest.approx(expected)


def test_too_many_values_in_all_are_refused():
    labels = pd.DataFrame({f"c{n}": np.roll(np.arange(2000) // 2, n) for n in range(11)})
    with pytest.raises(ValueError, match="11,000 values in all"):
        audit(np.ones((2000, 2)), labels)


@pytest.mark.parametrize(
    ("module", "limit", "advice"),
    [(training, "MOST_LOGITS", "Use the additive probe"), (sample, "MOST_SPAN", "Pool the")],
)
def test_input_past_a_limit_is_refused_before_any_fit(module, limit, advice, monkeypatch):
    monkeypatch.setattr(module, limit, 20)
    monkeypatch.setattr(training, "fit_logistic", None)
    with pytest.raises(ValueError, match=advice):
        audit(additive(grid(4, 5, 3)), grid(4, 5, 3))


def test_the_advice_at_the_limits_works(monkeypatch):
    monkeypatch.setattr(training, "MOST_LOGITS", 20)
    monkeypatch.setattr(repair, "MOST_CELLS", 19)
    with pytest.warns(UserWarning, match="20 pairs of values would compete"):
        result = audit(additive(grid(4, 5, 3)), grid(4, 5, 3), "additive", shuffles=0)
    assert result.value("pair_transfer") == 1


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize(("repeats", "dimension"), [(1, 50), (2, 6), (60, 6), (60, 40)])
def test_each_folds_answers_are_those_of_a_probe_on_its_rows(
    repeats, dimension, on_disk, monkeypatch
):
    """With variances over twelve decades, which float32 could not sum as they are."""
    monkeypatch.setattr(blocks, "_PAGE_ELEMENTS", 100 if on_disk else 10**6)
    labels, rng = grid(3, 4, 2, repeats=repeats), np.random.default_rng(0)
    mixing = (
        np.logspace(0, -6, dimension)[:, None] * np.linalg.qr(rng.normal(size=[dimension] * 2))[0]
    )
    data = sample.Sample(additive(labels, dimension, noise=2) @ mixing, *encode_labels(labels))
    folds = pair_folds(data, PairTable.of(data.codes, (3, 4), (0, 1)), 0)
    folds.append(Fold(data.codes[:, 0] > 0, data.codes[:, 0] == 0))
    for fold, predicted in zip(folds, additive_predictions(data, folds, [1, 0]), strict=True):
        probe = training.train(data, "additive", fold.train, [1, 0])
        assert np.array_equal(predicted, data.reader.predict(probe, np.flatnonzero(fold.test)))


def test_few_combinations_of_many_rows_are_retrieved_and_samples_are_stated(monkeypatch):
    monkeypatch.setattr(retrieval, "MOST_SAMPLED", 100)
    monkeypatch.setattr(entries, "MOST_SAMPLED", 200)
    labels = grid(4, 4, 3, repeats=100)
    result = audit(
        additive(labels, noise=0.2),
        labels,
        "lda",
        shuffles=0,
        experiments=["retrieval"],
        repair=False,
    )
    assert result.tables["retrieval"].query("method == 'linear probe'")["auroc"].min() > 0.99
    used = result.tables["evaluations"].iloc[0]
    assert used["rows"] == 4800
    assert used[["rows_retrieval", "rows_pair_transfer_logistic"]].tolist() == pytest.approx(
        [100, 200], abs=10
    )
    text = methods_paragraph(named_results({"model": result}, "data").tables)
    assert f"{used['rows_retrieval']} for retrieval" in text


def test_an_analysis_that_cannot_run_says_why():
    with pytest.warns(UserWarning):
        result = audit(additive(grid(2, 2)), grid(2, 2), "lda", shuffles=0, experiments="all")
    assert any(
        note.startswith("Retrieval is left out, as") for note in result.tables["notes"]["note"]
    )
