"""The benchmark of readouts."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from composcope import ConceptModel, audit
from composcope.repair import benchmark as benchmark_module
from composcope.repair import tuning
from planted import additive, entangled, grid, said, sentences

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")


def benchmark(points, labels, **options):
    result = audit(
        points, labels, "additive", shuffles=0, experiments=["editing", "erasure"], **options
    )
    return result, result.tables["benchmark"].set_index(["method", "world", "metric"])["value"]


def test_the_table_is_that_of_the_model_and_the_repair_beats_a_plain_probe():
    points, labels, split = entangled()
    result, values = benchmark(points, labels, split=split)
    fitted = ConceptModel().fit(
        np.where(split[:, None] == "test", np.nan, points), labels, split=split
    )
    right = (fitted.predict(points) == labels).all(axis=1)[split == "test"]
    by_cell = right.groupby([labels["a"], labels["b"]]).mean()
    assert values["composcope", "open", "unseen"] == pytest.approx(
        right[labels["a"] == labels["b"]].mean()
    )
    assert values["composcope", "open", "worst_group"] == pytest.approx(by_cell.min())
    assert values["composcope", "open", "mean_group"] == pytest.approx(by_cell.mean())
    assert (
        values["composcope", "open", "harmonic_mean"]
        > values["logistic", "open", "harmonic_mean"] + 0.1
    )
    assert any(sentence.startswith("Yes. In new pairs of") for sentence in sentences(result))


def test_no_method_sees_a_test_row(monkeypatch):
    """Whatever the other test rows are, each method gives one test row the same scores."""
    points, labels, split = entangled(12)
    changed, kept = points.copy(), np.flatnonzero(split == "test")[::2]
    others = np.setdiff1d(np.flatnonzero(split == "test"), kept)
    changed[others] = np.random.default_rng(0).permutation(points[others], axis=1) + 1

    def margins(points):
        found, outcome = [], benchmark_module.Outcome
        with monkeypatch.context() as patch:
            patch.setattr(
                benchmark_module,
                "Outcome",
                lambda top_cells, *rest: (
                    found.append(top_cells.margin) or outcome(top_cells, *rest)
                ),
            )
            benchmark(points, labels, split=split)
        return found

    for before, after in zip(margins(points), margins(changed), strict=True):
        unchanged = np.isclose(before[:, None], after, rtol=0, atol=1e-4 * before.std()).any(axis=1)
        assert unchanged.sum() >= len(kept)


def test_without_a_split_additive_data_needs_no_repair_and_noise_gets_none():
    labels = grid(3, 3, 2, repeats=8)
    result, values = benchmark(additive(labels, 64, noise=0.05), labels)
    assert values["composcope", "open", "harmonic_mean"] == 1
    assert any("is not needed" in sentence for sentence in sentences(result))
    editing = result.tables["editing"].set_index(["concept", "metric"])["value"]
    assert (editing["", "edited"], editing["", "unedited"]) == (1, 0)

    result, values = benchmark(
        np.random.default_rng(0).normal(size=(144, 64)), labels, repair=("a", "b")
    )
    assert values.xs("harmonic_mean", level="metric").max() < 0.2
    assert result.tables["editing"]["value"].max() < 0.2


def test_the_baselines_penalties_are_tuned(monkeypatch):
    """With many noisy dimensions and few rows, the weakest penalty overfits."""
    labels, rng = grid(2, 2, repeats=500), np.random.default_rng(0)
    points = rng.normal(size=(2000, 200)) * np.r_[np.ones(10), np.full(190, 0.2)]
    points[:, :2] += labels.to_numpy() * [1.8, 2.5]
    points = points @ np.linalg.qr(rng.normal(size=(200, 200)))[0]  # So no column is rescaled.
    split = np.take([0, 0, 1, 2, 2], np.arange(2000) % 5)
    split[:500] = np.maximum(split[:500], 1)
    tuned = benchmark(points, labels, split=split)[1]
    monkeypatch.setattr(tuning, "PENALTIES", (1e-4,))
    fixed = benchmark(points, labels, split=split)[1]
    assert tuned["crm", "open", "worst_group"] > fixed["crm", "open", "worst_group"] + 0.1
    assert tuned["logistic", "open", "seen"] > fixed["logistic", "open", "seen"]


def test_the_repair_is_for_the_broken_pair_and_admits_a_lookup_table():
    labels, rng = grid(3, 3, 3, 3, repeats=5), np.random.default_rng(1)
    points = (
        additive(labels[["a", "c"]], noise=0.4)
        + rng.normal(size=(3, 3, 24))[labels["b"], labels["d"]]
    )
    result = benchmark(points, labels)[0]
    assert {*map(tuple, result.tables["benchmark"][["concept", "other"]].to_numpy())} == {
        ("b", "d")
    }
    text = said(result)
    assert "Yes. In new pairs" not in text and "of 45 rows before the repair" in text
    asked, values = benchmark(points, labels, repair=("c", "a"))
    assert "a with c" in said(asked)
    assert values["composcope", "open", "harmonic_mean"] > 0.95
    with pytest.raises(ValueError, match="true, false or two concepts"):
        audit(points, labels, repair=("a", "a"))


def test_with_a_split_the_row_is_the_saved_model_of_all_concepts():
    labels = grid(3, 4, 3, repeats=12)
    points = additive(labels, 10, noise=2)
    held = (labels["a"] == labels["b"]) | ((labels["a"] == 0) & (labels["c"] == 1))
    split = np.where(held | (labels.index % 3 == 0), "test", "train")
    right = ConceptModel().fit(points, labels, split=split).predict(points) == labels
    for pair in ("ab", "ac"):
        values = benchmark(points, labels, split=split, repair=[*pair])[1]
        by_cell = right[[*pair]].all(axis=1)[split == "test"].groupby([labels[n] for n in pair])
        assert values["composcope", "open", "mean_group"] == pytest.approx(by_cell.mean().mean())


def test_the_repairs_tables_ignore_the_order_of_the_rows():
    points, labels, _ = entangled(10)
    order = np.random.default_rng(0).permutation(160)
    first, second = (benchmark(points[rows], labels.iloc[rows])[0] for rows in (slice(None), order))
    for name in ("benchmark", "editing", "erasure", "held_out_values"):
        pd.testing.assert_frame_equal(first.tables[name], second.tables[name], atol=1e-6)


def test_whole_pair_prompts_are_scored_by_their_cosine():
    points, labels, split = entangled(12)
    means = pd.DataFrame(points).groupby([labels["b"], labels["a"]]).mean().to_numpy()
    text = {name: np.eye(16)[:4] for name in "ab"} | {("b", "a"): means.reshape(4, 4, 16)}
    result = audit(
        points, labels, "text", shuffles=0, experiments=[], split=split, text_embeddings=text
    )
    right = (points @ means.T / np.linalg.norm(means, axis=1)).argmax(axis=1) == labels @ [1, 4]
    row = result.tables["benchmark"].query("method == 'text' and metric == 'unseen'").iloc[-1]
    assert row["value"] == pytest.approx(right[labels["a"] == labels["b"]].mean())


def test_a_domain_that_the_split_holds_out_is_named_and_measured():
    labels = grid(4, 3, repeats=20).set_axis(["style", "kind"], axis=1)
    points = np.hstack([np.eye(4)[labels["style"]], np.eye(3)[labels["kind"]]])
    points += 0.05 * np.random.default_rng(0).normal(size=points.shape)
    split = np.where(labels["style"] == 3, "test", "train")
    result = audit(points, labels, "additive", shuffles=0, experiments=[], split=split)
    table = result.tables["held_out_values"].query("concept == 'kind'")
    assert table[["n", "accuracy"]].to_numpy().tolist() == [[60, 1]] * 4
    assert any("no training row with style = '3'" in warning for warning in result.warnings)
    text = said(result)
    assert "kind is read with an accuracy of 1.00" in text and "0.00 to 0.00" not in text

    points[:60, 4:] = np.roll(points[:60, 4:], 1, axis=1)  # One style shows its kinds differently.
    table = benchmark(points, labels)[0].tables["held_out_values"]
    assert table.query("concept == 'kind' and held_out == '0'")["accuracy"].item() == 0


def test_erasure_is_measured_by_a_new_probe_on_held_out_rows():
    labels = grid(3, 4, repeats=100)
    table = benchmark(additive(labels, 12, noise=0.5), labels)[0].tables["erasure"]
    accuracy = table.query("erased == 'a'").set_index(["method", "concept"])["accuracy"]
    assert accuracy[[("erase", "a"), ("subtract_means", "a")]].tolist() == pytest.approx(
        [1 / 3] * 2, abs=0.08
    )
    assert accuracy[[("none", "a"), ("erase", "b"), ("subtract_means", "b")]].min() > 0.95

    # The first concept also shows in a way that depends on the half of the groups.
    groups = np.arange(1200) % 2
    points = additive(labels, 12, noise=0.5) + groups[:, None] * additive(labels[["a"]], 12, seed=1)
    result = benchmark(points, labels, split=2 * groups)[0]
    assert any(
        sentence.startswith("Erasing a does not remove it") for sentence in sentences(result)
    )


def test_wide_embeddings_need_no_square_matrix():
    labels = grid(4, 4, repeats=4).query("a != b")
    points = additive(labels, 20_000, noise=1)
    tracemalloc.start()
    fitted = ConceptModel().fit(points, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * points.nbytes and fitted.score(points, labels) == 1


def test_a_perfect_score_keeps_an_interval():
    labels = grid(3, 3, repeats=10)
    table = audit(additive(labels, noise=0.01), labels, "lda", shuffles=0, experiments=[]).tables[
        "benchmark"
    ]
    # Over the folds, each of the 90 rows is once in an unseen pair.
    row = table.query("method == 'additive' and world == 'open' and metric == 'unseen'").iloc[0]
    assert (row.value, row.low) == pytest.approx((1, 0.05 ** (1 / 90)), abs=0.001)


def test_a_figure_from_few_of_the_test_rows_has_a_wide_interval():
    labels = grid(3, 3, repeats=100)
    unseen, place = (labels["a"] == 0) & (labels["b"] == 0), np.arange(900)
    split = np.where(unseen | (place % 2), "test", "train")
    kept = ~unseen | (place < 10)
    points = additive(labels, noise=0.05)
    table = audit(points[kept], labels[kept], split=split[kept], experiments=[]).tables["benchmark"]
    own = table.query("method == 'additive' and world == 'open'").set_index("metric")
    for metric, rows in {"seen": 400, "unseen": 10, "harmonic_mean": 10, "worst_group": 10}.items():
        assert [*own.loc[metric, ["value", "low"]]] == pytest.approx([1, 1 + np.log(0.05) / rows])


def test_on_a_skewed_two_by_two_table_the_repair_keeps_up_with_the_additive_probe():
    labels, gaps = grid(2, 2).loc[np.repeat(range(4), [500, 50, 50, 500])], []
    for seed in range(3):
        points = 0.2 * additive(labels[["a"]], 32, seed=seed) + 0.6 * additive(
            labels[["b"]], 32, seed=9
        )
        points += np.random.default_rng([seed, 1]).normal(size=points.shape)
        values = benchmark(points, labels, targets=["a"])[1].xs(
            "target_harmonic_mean", level="metric"
        )
        gaps.append(values["additive", "open"] - values["composcope", "open"])
    assert np.mean(gaps) < 0.05
