"""Units, wild rows, copies and rare values: what must not move a verdict, and what stays as is."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from composcope import AuditWarning, ConceptModel, audit, headline
from composcope.core.sample import Sample
from composcope.core.screening import screen
from composcope.core.space import encode_labels
from planted import additive, entangled, grid

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")
QUICK = {"probe": "additive", "shuffles": 0, "experiments": []}
seeds = st.integers(0, 10_000)
few = settings(max_examples=8, deadline=None, derandomize=True)


def noisy(seed=0, repeats=40):
    labels = grid(4, 4, repeats=repeats)
    return additive(labels, 32, noise=2.5, seed=seed), labels


def scores(points, labels):
    return np.array([*headline(points, labels).values()])


def screened(points, labels, **options):
    return screen(Sample(points, *encode_labels(labels), **options))


def untouched(points, labels):
    found = screened(points, labels)
    return found.evidence.is_original.sum() == len(points) and not len(found.wild_rows)


@few
@given(seeds, st.integers(0, 31), st.sampled_from([1e-6, 1e-2, 30, 1e3, 1e8]))
def test_a_columns_units_barely_move_the_verdict(seed, column, factor):
    points, labels = noisy(seed)
    scaled = points * np.where(np.arange(32) == column, factor, 1)
    assert scores(scaled, labels) == pytest.approx(scores(points, labels), abs=0.02)


@few
@given(seeds, st.integers(0, 639), st.sampled_from([-30, 1e3, 1e9]))
def test_a_wild_row_barely_moves_the_verdict_and_is_named(seed, row, factor):
    points, labels = noisy(seed)
    wild = points * np.where(np.arange(640) == row, factor, 1)[:, None]
    assert scores(wild, labels) == pytest.approx(scores(points, labels), abs=0.02)
    assert f"row {row} (counting" in screened(wild, labels).warnings()[0]


@few
@given(seeds, st.integers(2, 5), st.sampled_from([0, 0.05]), st.sampled_from([1, 10]))
def test_repeating_every_row_barely_moves_the_verdict(seed, times, jitter, repeats):
    points, labels = noisy(seed, repeats)
    # With one row in each cell, near-copies cannot be told from a tight class.
    jitter = 2.5 * jitter * (repeats > 1)
    rows = np.tile(np.arange(len(points)), times)
    copies = points[rows] + jitter * np.random.default_rng(seed).normal(size=(len(rows), 32))
    copies[: len(points)] = points
    assert scores(copies, labels.iloc[rows]) == pytest.approx(scores(points, labels), abs=0.02)


def test_constant_columns_change_nothing():
    points, labels = noisy()
    padded = np.c_[points, np.full((len(points), 200), 7.0)]
    assert scores(padded, labels) == pytest.approx(scores(points, labels), abs=1e-9)


def test_repeated_noise_scores_as_noise_and_the_user_is_told():
    labels = grid(4, 4, repeats=40)
    points = np.repeat(np.random.default_rng(0).normal(size=(160, 200)), 4, axis=0)
    result = audit(points, labels, repair=["a", "b"], **QUICK | {"experiments": ["interactions"]})
    assert result.value("pair_transfer_seen") < 0.1
    assert (result.tables["interactions"]["p"] > 0.05).all()
    assert result.tables["benchmark"].query("metric == 'seen'")["value"].max() < 0.25
    assert any("480 of 640 rows are copies" in warning for warning in result.warnings)


def test_the_users_groups_replace_the_search_for_copies():
    points, labels = noisy(repeats=2)
    rows = np.tile(np.arange(len(points)), 2)
    assert screened(points[rows], labels.iloc[rows], groups=rows).rows.copy_sets is None


def test_a_slow_clip_is_one_group_but_a_dense_curve_is_not():
    rng, labels = np.random.default_rng(0), grid(2, 2, repeats=300)
    clips = np.repeat(rng.normal(size=(40, 1, 32)), 30, axis=1)
    frames = clips + np.cumsum(0.03 * rng.normal(size=clips.shape), axis=1)
    assert screened(frames.reshape(-1, 32), labels).rows.is_original.sum() == 40
    angles = np.tile(np.linspace(0, 2 * np.pi, 300, endpoint=False), 4)[:, None] * np.arange(1, 6)
    assert untouched(additive(labels, 10) + np.c_[np.cos(angles), np.sin(angles)], labels)


@pytest.mark.parametrize("dimension", [1, 2, 3, 5, 16])
def test_near_neighbours_in_few_dimensions_are_not_copies(dimension):
    labels = grid(3, 3, repeats=400)
    found = screened(additive(labels, dimension, noise=1), labels)
    assert found.rows.is_original.sum() > 0.98 * len(labels)


def test_one_hot_and_sparse_features_are_left_alone():
    rng, labels = np.random.default_rng(0), grid(4, 4, repeats=30)
    one_hot = np.c_[np.eye(4)[labels["a"]], np.eye(4)[labels["b"]]]
    flipped = np.abs(one_hot - (rng.random(one_hot.shape) < 0.03))
    words = np.c_[one_hot * (rng.random(one_hot.shape) < 0.7), rng.random((480, 500)) < 0.01]
    assert untouched(flipped, labels)
    assert untouched(words, labels)
    assert scores(one_hot, labels) == pytest.approx([1, 1])
    # A concept's word is missing from 30% of the rows, and there the probe can only guess.
    assert scores(words, labels)[0] == pytest.approx(0.7, abs=0.07)


@pytest.mark.parametrize("repeats", [1, 5])
def test_noiseless_sums_stay_perfect(repeats):
    labels = grid(4, 3, 3, repeats=repeats)
    assert scores(additive(labels), labels) == pytest.approx([1, 1])


@pytest.mark.parametrize("repeats", [1, 6])
def test_a_rare_and_distant_class_is_not_wild(repeats):
    labels = grid(12, 4, repeats=repeats)
    points = additive(labels, noise=0.3) + 100 * (labels[["a"]].to_numpy() == 0)
    assert untouched(points, labels)
    assert scores(points, labels)[0] > 0.95


def test_columns_that_carry_a_concept_are_not_taken_for_other_units():
    labels = grid(4, 4, repeats=20)
    points = 0.01 * np.random.default_rng(0).normal(size=(len(labels), 40))
    points[:, :4] += additive(labels, 4)
    assert screened(points, labels).rows.scales.changes_nothing


def test_rescaling_gives_useless_columns_no_score():
    """The labels choose the scales, and that must not let noise score."""
    rng, labels = np.random.default_rng(0), grid(4, 4, repeats=2)
    draws = [rng.normal(size=(32, 300)) * 10 ** rng.uniform(-3, 3, 300) for _ in range(20)]
    found = [headline(points, labels, details=True)["pairs"] for points in draws]
    assert pd.concat(found).query("metric == 'pair_transfer_seen'")["value"].mean() < 0.05


def with_a_slip(rows=3):
    points, labels = noisy(repeats=30)
    slipped = labels.astype(str)
    slipped.loc[np.arange(rows) * 31, "a"] = "slip"
    return points, labels, slipped


def test_a_rare_value_is_named_and_left_out_of_the_verdict_but_trained_on():
    points, labels, slipped = with_a_slip()
    assert scores(points, slipped) == pytest.approx(scores(points, labels), abs=0.02)
    assert screened(points, slipped).rare_values == {"a": ["slip"]}
    assert "slip" in ConceptModel().fit(points, slipped).factors_["a"].index
    assert not screened(points, with_a_slip(5)[2]).rare_values


def test_two_values_always_stay():
    points, labels = noisy()
    labels["c"] = np.arange(len(labels)) < 3
    assert untouched(points, labels)


def test_a_splits_benchmark_scores_every_test_row():
    points, _, slipped = with_a_slip()
    split = np.where(np.arange(480) % 2, "test", "train")
    points[3], points[5] = points[1], 1000 * points[5]
    tasks = audit(points, slipped, split=split, **QUICK).tables["benchmark_tasks"]
    assert tasks["tested"].item() == 240


def test_the_benchmark_ignores_units():
    points, labels, split = entangled()
    units = np.r_[1e4, 1e-4, np.ones(14)]
    plain, scaled = (
        audit(x, labels, split=split, **QUICK | {"experiments": ["editing", "erasure"]}).tables
        for x in (points / points[split == "train"].std(axis=0), points * units)
    )
    for name, value in {"benchmark": "value", "editing": "value", "erasure": "accuracy"}.items():
        assert (scaled[name][value] - plain[name][value]).abs().mean() < 0.02


def test_the_first_papers_metrics_keep_the_users_units():
    points, labels = noisy()
    points = np.c_[points, 1000 * np.random.default_rng(1).normal(size=len(points))]
    assert audit(points, labels, repair=False, **QUICK).value("r2_raw") < 0.1


def test_a_readout_ignores_units_and_answers_in_them():
    points, labels = noisy()
    units, wanted = np.r_[1e3, 1e-3, np.ones(30)], {"a": "1", "b": "2"}
    plain = ConceptModel().fit(points, labels)
    wider = np.c_[points * units, np.full(len(points), 5.0)]
    scaled = ConceptModel().fit(wider, labels)
    assert (scaled.predict(wider) == plain.predict(points)).to_numpy().mean() > 0.98
    assert np.allclose(scaled.compose(wanted), np.r_[plain.compose(wanted) * units, 5])
    erased = scaled.erase(wider, "a")
    assert np.allclose(erased[:, :-1] / units, plain.erase(points, "a"), atol=1e-4)
    assert np.allclose(erased[:, -1], 5)


def test_scales_come_from_the_training_rows():
    points, labels = noisy()
    split = np.where(np.arange(len(points)) % 2, "test", "train")
    changed = points.copy()
    changed[split == "test", 0] *= 1000
    first, second = (ConceptModel().fit(x, labels, split=split) for x in (points, changed))
    assert first.predict(points).equals(second.predict(points))


def test_binding_ignores_units_wild_rows_and_copies():
    rng, labels = np.random.default_rng(0), grid(3, 3, 3, 3, repeats=8)
    vectors, objects = rng.normal(size=(3, 3, 24)), {"colour": ["a", "c"], "shape": ["b", "d"]}
    points = vectors[labels["a"], labels["b"]] + vectors[labels["c"], labels["d"]]
    points += 3 * rng.normal(size=points.shape)
    messy = points * np.r_[1000, np.ones(23)]
    messy[7] *= 1000
    plain = audit(points, labels, objects=objects).value("binding")
    twice = audit(np.r_[messy, messy], pd.concat([labels] * 2), objects=objects).value("binding")
    assert 0.5 < plain < 0.99
    assert twice == pytest.approx(plain, abs=0.03)


def test_a_column_without_noise_is_not_made_to_drown_the_others():
    labels = grid(3, 4, repeats=30)
    points = additive(labels, noise=1)
    assert (scores(np.c_[points, labels["a"]], labels) > scores(points, labels) - 0.02).all()


def test_a_few_faint_entries_are_not_taken_for_other_units():
    labels = grid(3, 4, repeats=10)
    edge_pixels = np.zeros((len(labels), 3))
    edge_pixels[[5, 40, 41, 90], [0, 1, 1, 2]] = 0.01
    assert untouched(np.c_[additive(labels, noise=1), edge_pixels], labels)


def decaying(labels, seed=0, dimension=200):
    """The concepts lie in the directions of most variance, as they do in real embeddings."""
    signal = 0.8 * additive(labels, dimension) * (np.arange(dimension) < 20)
    noise = np.random.default_rng([seed, 1]).normal(size=signal.shape)
    rotation = np.linalg.qr(np.random.default_rng(2).normal(size=(dimension, dimension))).Q
    return (signal + noise) * np.arange(1, dimension + 1) ** -0.75 @ rotation


@pytest.mark.parametrize("components", [160, 120])
def test_principal_components_score_as_their_rotation_does(components):
    labels = grid(4, 4, repeats=10)
    points = decaying(labels)
    found = headline(PCA(components).fit_transform(points), labels)["pair_transfer"]
    assert found > 0.6
    assert found == pytest.approx(headline(points, labels)["pair_transfer"], abs=0.05)


def test_a_readout_after_pca_is_as_good_as_one_without():
    labels = grid(4, 4, repeats=10)
    points, fresh = decaying(labels), decaying(labels, seed=1)
    plain = ConceptModel().fit(points, labels).score(fresh, labels)
    piped = make_pipeline(PCA(), ConceptModel()).fit(points, labels)
    assert plain > 0.6 and not piped[-1].standardised_
    assert piped.score(fresh, labels) == pytest.approx(plain, abs=0.03)


def test_the_user_is_told_of_standardising():
    points, labels = noisy()
    points *= 10 ** np.linspace(-2, 2, 32)
    with pytest.warns(AuditWarning, match="were standardised"):
        assert ConceptModel().fit(points, labels).standardised_
    assert any("were standardised" in each for each in audit(points, labels, **QUICK).warnings)


def test_a_faint_column_is_enlarged_only_if_it_carries_a_concept():
    labels, rng = grid(2, 4, repeats=40), np.random.default_rng(0)
    points = additive(labels[["b"]], noise=1)
    carrying = 1e-9 * (labels["a"] + 0.1 * rng.normal(size=len(labels)))
    assert headline(np.c_[points, carrying], labels)["pair_transfer"] > 0.95
    dead = 1e-9 * rng.normal(size=len(labels))
    assert screened(np.c_[points, dead], labels).rows.scales.changes_nothing


def test_noise_in_groups_and_in_mixed_units_scores_as_noise():
    labels, groups = grid(3, 3, repeats=24), np.arange(216) // 6
    found = []
    for rng in map(np.random.default_rng, range(8)):
        points = rng.normal(size=(36, 300))[groups] + 0.3 * rng.normal(size=(216, 300))
        points *= 10 ** rng.uniform(-1, 1, 300)
        found.append(headline(points, labels, groups=groups, details=True)["pairs"])
    assert pd.concat(found).query("metric == 'pair_transfer_seen'")["value"].mean() < 0.08


def test_rows_that_are_all_equally_far_apart_score_as_chance():
    labels = grid(4, 4, repeats=10)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(160, 160))).Q
    for points in (np.eye(160), rotation, rotation.astype(np.float32)):
        table = headline(points, labels, details=True)["concepts"]
        assert table.query("metric != 'parallelism'")["value"].max() < 1e-9


def test_rows_that_look_like_copies_are_still_scored():
    labels, rng = grid(4, 4, repeats=60), np.random.default_rng(0)
    half_empty = additive(labels, 32, noise=0.3) * (np.arange(960) % 2)[:, None]
    # An empty row is right by chance alone, and every other row is right.
    assert headline(half_empty, labels)["pair_transfer"] == pytest.approx(0.5, abs=0.05)

    logits = [2 * np.eye(4)[labels[name]] + rng.normal(size=(960, 4)) for name in labels]
    chances = np.hstack([softmax(3 * each, axis=1) for each in logits])
    assert screened(chances, labels).rows.copy_sets is not None
    assert scores(chances, labels)[0] == pytest.approx(
        headline(chances, labels, groups=np.arange(960))["pair_transfer"], abs=0.03
    )


def test_the_interval_of_accuracy_counts_a_set_of_copies_once():
    points, labels = noisy(repeats=20)
    rows = np.repeat(np.arange(320), 9)

    def width(points, labels):
        metrics = audit(points, labels, repair=False, **QUICK).metrics
        row = metrics.query("metric == 'accuracy' and concept == ''").iloc[0]
        return row["high"] - row["low"]

    assert width(points[rows], labels.iloc[rows]) == pytest.approx(width(points, labels), rel=0.25)
