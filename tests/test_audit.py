from functools import partial

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import ortho_group

import composcope
from composcope import AuditWarning
from composcope.core import sample
from composcope.core.probe import Protocol
from composcope.core.space import encode_labels
from composcope.core.training import plan_splits
from planted import additive, grid, summed

# The supports have their own tests, and take most of the time.
audit = partial(composcope.audit, supports=[], experiments=["interactions"], repair=False)
R2 = ["r2_whitened", "r2_projected", "r2_raw", "r2_logit"]
WITHOUT_GEOMETRY = {
    *("accuracy", "accuracy_joint", "accuracy_balanced", "error"),
    *("pair_transfer", "pair_transfer_seen", "pair_transfer_logistic", "parallelism"),
}
FIGURES = ["value", "low", "high", "chance"]
convex_probes = pytest.mark.parametrize("probe", ["logistic", "lda", "additive"])


@convex_probes
@pytest.mark.parametrize("scoring", ["held_out", "paper"])
def test_additive_data_scores_one(probe, scoring):
    labels = grid(4, 5, 6)
    result = audit(additive(labels).astype(np.float32), labels, probe, scoring, shuffles=0)
    for metric in [*R2, "accuracy", "accuracy_joint"]:
        assert result.value(metric) == pytest.approx(1, abs=1e-6)
    assert result.metrics.query("metric in @R2")["low"].isna().all() == (scoring == "paper")


@convex_probes
def test_noise_scores_zero(probe):
    noise = np.random.default_rng(0).normal(size=(300, 512))
    metrics = audit(noise, grid(5, 6, 10), probe).metrics.query("concept == '' and metric in @R2")
    assert len(metrics) == 4
    assert metrics[["value", "chance"]].abs().max(axis=None) < 0.05


@convex_probes
def test_an_unrelated_vector_for_each_combination_scores_zero(probe):
    rng = np.random.default_rng(0)
    points = np.repeat(rng.normal(size=(300, 512)), 5, axis=0) + 0.3 * rng.normal(size=(1500, 512))
    result = audit(points, grid(5, 6, 10, repeats=5), probe, shuffles=0)
    assert max(abs(result.value(metric)) for metric in R2) < 0.05


def test_paper_scoring_flatters_noise_and_its_chance_level_shows_it():
    noise = np.random.default_rng(0).normal(size=(300, 512))
    row = (
        audit(noise, grid(5, 6, 10), scoring="paper").metrics.set_index("metric").loc["r2_whitened"]
    )
    assert row["value"] > 0.4
    assert row["chance"] == pytest.approx(row["value"], abs=0.05)


@pytest.mark.parametrize(("share", "trained"), [(0.9, 270), (0.1, 30), (0.001, 10)])
def test_paper_scoring_trains_on_its_share_but_keeps_every_value(share, trained):
    labels = grid(5, 6, 10)
    data = sample.Sample(additive(labels), *encode_labels(labels))
    (split,) = plan_splits(data, Protocol(scoring="paper", shuffles=0, train_share=share))
    assert trained <= (~split.held_out).sum() <= max(trained, 19)
    assert labels[~split.held_out].nunique().tolist() == [5, 6, 10]


@pytest.mark.parametrize("share", [0, 1, 10, "0.1", np.nan])
def test_a_bad_train_share_is_refused(share):
    with pytest.raises(ValueError, match="train_share must lie between 0 and 1"):
        audit(POINTS, LABELS, train_share=share)


def test_planted_angles_and_ranks():
    labels, axes = grid(3, 4, 4, 3), np.eye(12)
    line = np.arange(4)[:, None] - 1.5
    tilted = 0.6 * axes[2] + 0.8 * axes[3]
    triangle = np.array([[np.cos(angle), np.sin(angle)] for angle in np.arange(3) * 2 * np.pi / 3])
    points = summed(
        labels, [triangle @ axes[:2], line * axes[2], line * tilted, triangle @ axes[4:6]]
    )
    result = audit(points, labels, shuffles=0)
    cosines = result.tables["cosines"].set_index(["concept", "other"])["value"]
    assert cosines[[("a", "a"), ("b", "b"), ("b", "c"), ("a", "d")]].tolist() == pytest.approx(
        [0.5, 1, 0.6, 0], abs=1e-4
    )
    assert result.value("cosine_across") == pytest.approx(16 * 0.6 / 73, abs=1e-4)
    assert result.value("cosine_difference") == pytest.approx(36 * 0.6 / 117, abs=1e-4)
    angles = result.tables["angles"].query("quantity == 'smallest_angle'")["value"]
    assert sorted(angles) == pytest.approx([np.degrees(np.arccos(0.6)), *[90] * 5], abs=0.01)
    assert result.value("cosine_within") == pytest.approx((6 * 0.5 + 12) / 18, abs=1e-4)
    assert [result.value("rank95", name) for name in "abcd"] == [2, 1, 1, 2]


def test_variance_within_combinations_is_the_planted_share():
    labels = grid(2, 2, 2, 2, 2, 2, repeats=2)
    points = labels.to_numpy() * 2.0 + np.tile([[0.5], [-0.5]], (64, 1))
    result = audit(points, labels, "lda", "paper", shuffles=0)
    assert result.value("variance_within") == pytest.approx(0.25 / 1.25)


@convex_probes
def test_held_out_figures_are_invariant(probe):
    labels = grid(4, 5, 6, repeats=2).iloc[7:]
    clean = additive(labels, 40, noise=1)
    points = (np.tanh(clean) * np.geomspace(1, 0.01, 40)).astype(np.float32)
    order = np.random.default_rng(0).permutation(len(points))
    changes = {
        "rotate": (points @ ortho_group.rvs(40, random_state=0).astype(np.float32), labels),
        "shrink": (points * 1e-4, labels),
        "grow": (points * 1e4, labels),
        "shift": (points + 50, labels),
        "reorder": (points[order], labels.iloc[order]),
        "rename": (points, labels.map(lambda code: f"value {code * 4}")),
    }
    expected = audit(points, labels, probe, shuffles=2).metrics
    for change, data in changes.items():
        if change == "rename":  # Only numbers have an error.
            expected = expected[expected["metric"] != "error"].reset_index(drop=True)
        found = audit(*data, probe, shuffles=2).metrics
        # The verdict rescales these uneven columns, so a rotation moves it.
        kept = ~found["metric"].str.match("pair_transfer|parallelism") | (change != "rotate")
        pd.testing.assert_frame_equal(found[kept], expected[kept], atol=0.002, rtol=0, obj=change)


@convex_probes
def test_every_container_and_block_size_gives_the_same_figures(probe, tmp_path, monkeypatch):
    labels = grid(4, 5, 6, repeats=2).sample(frac=1, random_state=0)
    points = additive(labels, noise=1).astype(np.float32)
    expected = audit(points, labels, probe, shuffles=1).metrics
    monkeypatch.setattr("composcope.core.blocks._BLOCK_ELEMENTS", 24 * 17)
    monkeypatch.setattr("composcope.core.blocks._PAGE_ELEMENTS", 24 * 101)
    np.save(tmp_path / "x.npy", points)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = points
        mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
        for container in (file["x"], mapped, torch.tensor(points, requires_grad=True)):
            result = audit(container, labels.to_dict("list"), probe, shuffles=1)
            pd.testing.assert_frame_equal(result.metrics, expected, atol=1e-3)


@pytest.mark.parametrize("sizes", [(2, 2), (5, 4)])
@pytest.mark.slow
def test_a_small_grid_gives_accuracy_and_raw_r2_only(sizes, tmp_path):
    labels = grid(*sizes)
    with pytest.warns(AuditWarning):
        result = composcope.audit(additive(labels), labels)
    assert "more than these values can form" in result.tables["notes"]["note"].sum()
    result.save(tmp_path)
    given = result.metrics.dropna(subset="value")
    # With one image in each cell, no seen pair can be tested.
    assert set(given["metric"]) == {*WITHOUT_GEOMETRY, "r2_raw"} - {"pair_transfer_seen"}
    assert result.value("r2_raw") == pytest.approx(1)


def test_fewer_folds_are_used_when_five_would_be_too_small():
    labels = grid(4, 4, 4)
    assert audit(additive(labels), labels, shuffles=0).tables["evaluations"]["folds"].item() == 3


def test_an_unidentified_design_leaves_the_geometry_empty(tmp_path):
    labels = grid(6, 6, 4).assign(d=lambda table: table["a"] // 2)
    with pytest.warns(AuditWarning) as caught:
        result = audit(additive(labels), labels, shuffles=1)
    assert any("factors of 'a', 'd'" in str(warning.message) for warning in caught)
    assert set(result.metrics.dropna(subset="value")["metric"]) == WITHOUT_GEOMETRY
    result.save(tmp_path)
    assert "cannot identify the factors" in (tmp_path / "report.html").read_text()


LABELS = grid(3, 4)
POINTS = additive(LABELS)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((np.where(np.arange(12)[:, None] == 5, np.nan, POINTS), LABELS), "NaN .* row 5"),
        ((np.full((12, 3), 0.1), LABELS), "constant"),
        ((POINTS[:-1], LABELS), "11 embeddings but 12 rows"),
        ((POINTS, {"a": [0, 1] * 6, "b": [0, 1] * 5}), "unequal lengths"),
        ((POINTS, LABELS.assign(c="same")), "'c' has only one value"),
        ((POINTS[:3], LABELS[:3]), "Too few images"),
        ((POINTS[:4], {"a": [0, 1, 2, 3], "b": [0, 1, 0, 1]}), "Too few images.* 'a' has 4"),
        ((POINTS, LABELS[["a"]]), "at least two concepts"),
        ((POINTS, LABELS.mask(LABELS == 3)), "'b' has no label in row 3, 7, 11"),
        ((POINTS, LABELS["a"]), r"concepts\) array, not one of shape \(12,\)"),
        ((POINTS.T, LABELS), "transposed"),
        ((np.stack([POINTS, POINTS], axis=1), LABELS), "tokens"),
        ((POINTS[:, 0], LABELS), "shape"),
        ((POINTS.astype(str), LABELS), "real numbers"),
        ((POINTS, LABELS, "logistc"), "Did you mean 'logistic'"),
        ((POINTS, LABELS, "lda", "held_out", 1), "folds must be"),
        ((np.eye(2002, 2), {"id": np.arange(2002), "b": [0, 1] * 1001}), "limit is 1,000"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        audit(*arguments)


@pytest.mark.slow
def test_save_writes_each_figure_with_its_table(tmp_path):
    labels = grid(4, 5, 6)
    result = composcope.audit(additive(labels, noise=1), labels, shuffles=1)
    result.save(tmp_path)
    saved = pd.read_csv(tmp_path / "metrics.csv")
    assert list(saved) == ["dataset", "model", "probe", "scoring", "metric", "concept", *FIGURES]
    assert np.allclose(saved[FIGURES], result.metrics[FIGURES])
    pictures = list((tmp_path / "figures").glob("*.png"))
    assert len(pictures) >= 7
    assert all(path.with_suffix(kind).exists() for path in pictures for kind in (".pdf", ".csv"))
    with pytest.raises(ValueError, match="pass concept="):
        result.value("rank95")


def test_a_table_that_was_not_made_names_its_step():
    labels = grid(4, 4, repeats=5)
    tables = composcope.audit(additive(labels, noise=1), labels, "additive", shuffles=0).tables
    assert {"benchmark", "interactions", "to_collect"} <= {*tables} and tables.get("shapes") is None
    assert tables["evaluations"][["rows_desiderata", "rows_retrieval"]].isna().all(axis=None)
    for name, step in {"supports": "desiderata", "edit_examples": "editing"}.items():
        with pytest.raises(KeyError, match=rf"experiments=\['{step}'\]"):
            tables[name]
    assert (
        "desiderata" in composcope.audit(additive(labels), labels, "lda", supports=["cross"]).tables
    )
