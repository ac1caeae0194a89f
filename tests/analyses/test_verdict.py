"""Pair transfer and parallelism, on planted answers and against naive loops."""

import re
from collections import defaultdict
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ortho_group
from scipy.stats.contingency import association
from sklearn.covariance import oas

import composcope
from composcope.analyses.interactions import rotation_p_value
from composcope.audits import named_results
from composcope.core.design import PairTable, design_rank, full_grid, one_hot
from composcope.core.discriminants import shrunk
from composcope.core.folds import cell_folds
from composcope.core.sample import Sample
from composcope.core.space import encode_labels
from composcope.core.training import train
from composcope.report.findings import findings
from composcope.report.wording import count_of
from planted import additive, grid, said, sentences

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")
HEADLINES = ("pair_transfer", "parallelism")
VERDICT = [*HEADLINES, "pair_transfer_seen", "pair_transfer_gap", "cosine"]


def audit(points, labels, probe="additive", **options):
    return composcope.audit(
        points, labels, probe, **{"shuffles": 0, "experiments": [], "repair": False} | options
    )


def headlines(result, concept=None):
    return [result.value(metric, concept) for metric in HEADLINES]


def noise(count, dimension=32, seed=1):
    return np.random.default_rng(seed).normal(size=(count, dimension))


def lookup(labels, dimension=64):
    return noise(100, dimension, seed=2)[labels["a"] * 10 + labels["b"]]


def lopsided():
    """95% of the images lie in two cells."""
    labels = grid(2, 2)
    return labels.loc[labels.index.repeat([1900, 100, 100, 1900])]


def circles(labels):
    angles = [2 * np.pi * column / (column.max() + 1) for _, column in labels.items()]
    return np.column_stack([wave(angle) for angle in angles for wave in (np.cos, np.sin)])


DESIGNS = {
    "grid": grid(4, 5, 3, repeats=4),
    "2 × 2": grid(2, 2, repeats=200),
    "sparse": grid(12, 15, repeats=6).query("(a * 7 + b * 3) % 5 < 2 or a == b"),
    "lopsided": lopsided(),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_additive_data_scores_one_and_noise_zero(design):
    labels = DESIGNS[design]
    assert min(headlines(audit(additive(labels, noise=0.3), labels))) > 0.95
    assert max(headlines(audit(noise(len(labels)), labels))) < 0.1


def test_ideal_circles_score_one_where_lda_over_shrinks():
    labels = grid(8, 36, repeats=2)
    points = np.pad(circles(labels), [(0, 0), (0, 60)]) + 0.01 * noise(len(labels), 64)
    result = audit(points, labels)
    assert min(*headlines(result), result.value("accuracy", "b")) > 0.95


def test_twenty_binary_concepts_are_tested_in_every_pair():
    codes = np.random.default_rng(0).integers(2, size=(500, 20))
    result = audit(codes @ noise(20, 64) + 0.1 * noise(500, 64, seed=3), codes, folds=2)
    tested = result.tables["pairs"].query("metric == 'pair_transfer'")
    assert len(tested) == 20 * 19
    assert (
        result.tables["pairs"].query("metric == 'pair_transfer_logistic'")["concept"].nunique()
        == 20
    )
    assert min(headlines(result)) > 0.95


def test_a_lookup_table_fails_and_ranks_below_a_noisy_additive_model():
    labels = grid(5, 5, 4, repeats=3)
    table = lookup(labels) + noise(4, 64)[labels["c"]] + 0.1 * noise(len(labels), 64, seed=3)
    # Whitened R² falls with the images' noise, which says nothing about additivity.
    audits = {"table": audit(table, labels), "sum": audit(additive(labels, 64, noise=4), labels)}
    assert audits["table"].value("accuracy") > 0.95
    assert max(*headlines(audits["table"], "a"), *headlines(audits["table"], "b")) < 0.1
    found = findings(named_results(audits, "data").tables)
    assert found.ranking == ["sum", "table"]
    assert any("disagree: by whitened R², table" in each for each in found.further)
    assert any("The embedding costs" in each for each in audits["table"].findings)


def test_a_concept_that_is_not_encoded_is_named():
    labels = grid(4, 4, 3, repeats=20)
    result = composcope.audit(additive(labels[["a", "b"]], noise=0.5), labels, "additive")
    assert max(headlines(result, "c")) < 0.1
    assert "c cannot be read" in result.findings[0]
    # Only the advice names it again.
    assert not any(re.search(r"\bc\b", each) for each in result.findings[1:-1])
    assert any("parallelism of this model is 1.00 for the" in each for each in sentences(result))
    assert result.value("pair_transfer") == pytest.approx(2 / 3, abs=0.03)
    assert "c" not in result.tables["benchmark"][["concept", "other"]].to_numpy()


def test_a_failing_cell_is_named_even_if_an_unreadable_concept_scores_lower():
    labels = grid(4, 4, 2, repeats=10)
    points = np.hstack([np.eye(4)[labels[name]] for name in "ab"] + [np.zeros((320, 1))])
    points[(labels["a"] == 2) & (labels["b"] == 1)] += [0, 0, -0.7, 0.7, 0, 0, 0, 0, 3]
    result = audit(points + 0.03 * noise(320, 9), labels, "lda", experiments=[], repair=False)
    answer = findings(named_results({"m": result}, "data").tables).answers["Where does it break?"]
    assert "a = 2 with b = 1, 0 of 20 such rows" in answer[0]
    assert result.tables["weakest_pairs"].query("chosen")["concept"].tolist() == ["a"]


def test_the_logistic_probes_shortcut_is_blamed_on_the_probe():
    labels = grid(2, 2, repeats=50)
    points = labels.to_numpy() @ [[1, 0], [0.9, 0.3]] + 0.02 * noise(200, 2)
    result = audit(points, labels)
    assert (result.value("pair_transfer"), result.value("pair_transfer_logistic") < 0.5) == (
        1,
        True,
    )
    assert any("learns which values occur together" in each for each in sentences(result))


def test_parallelism_removes_image_noise_and_is_the_planted_share():
    labels = grid(5, 5, repeats=100)
    assert audit(additive(labels, 64, noise=6), labels).value("parallelism") > 0.9
    labels = grid(8, 8, repeats=3)
    points = additive(labels, 256, noise=1) + lookup(labels, 256)
    assert audit(points, labels).value("parallelism") == pytest.approx(0.5, abs=0.05)


def test_the_cosine_of_noisy_factors_is_the_planted_one():
    labels = grid(2, 2, repeats=1600)
    points = np.pad(labels.to_numpy() @ [[1, 0], [0.6, 0.8]], [(0, 0), (0, 198)])
    pairs = audit(points + noise(6400, 200), labels).tables["pairs"]
    assert pairs.query("metric == 'cosine'")["value"].tolist() == pytest.approx([0.6] * 2, abs=0.05)


def naive_probe(points, codes, sizes, concept):
    design = one_hot(codes, sizes).toarray()
    solution, _, rank, _ = np.linalg.lstsq(design, points)
    residuals, blocks = points - design @ solution, np.split(solution, np.cumsum(sizes)[:-1])
    dimension, freedom = points.shape[1], len(points) - rank
    covariance = shrunk(residuals.T @ residuals / freedom, freedom, dimension)
    for other, block in enumerate(blocks):
        covariance += (other != concept) * np.cov(block.T, bias=True)
    means = (
        blocks[concept] + sum(each.mean(axis=0) for each in blocks) - blocks[concept].mean(axis=0)
    )
    inverse = np.linalg.inv(covariance)
    return lambda x: (
        -np.einsum("nvi,ij,nvj->nv", x[:, None] - means, inverse, x[:, None] - means) / 2
    )


@pytest.mark.parametrize("dimension", [6, 90])
def test_the_probe_and_pair_transfer_agree_with_a_naive_loop(dimension):
    labels = grid(3, 4, 2, repeats=4).sample(80, random_state=0)
    points = additive(labels, dimension, noise=dimension**0.5 / 2) + lookup(labels, dimension) + 7
    codes, sizes = labels.to_numpy(), [3, 4, 2]
    sample = Sample(points, *encode_labels(labels))
    probe = train(sample, "additive", np.ones(80, bool))
    gaps = probe.logits(points)[:, :3] - naive_probe(points, codes, sizes, 0)(points)
    assert np.ptp(gaps, axis=1).max() < 1e-6

    recalls = defaultdict(list)
    for partners in permutations(range(4), 3):
        held = np.take(partners, codes[:, 0]) == codes[:, 1]
        read = naive_probe(points[~held], codes[~held], sizes, 0)
        for a, b in enumerate(partners):
            cell = points[(codes[:, :2] == (a, b)).all(axis=1)]
            recalls[str(a), str(b)].append((read(cell).argmax(axis=1) == a).mean())
    recalls = {cell: np.mean(values) for cell, values in recalls.items()}
    tables = audit(points, labels).tables
    entry = tables["pairs"].set_index(["concept", "other", "metric"])["value"]
    assert entry["a", "b", "pair_transfer"] == pytest.approx(
        (np.mean([*recalls.values()]) - 1 / 3) * 1.5
    )
    cells = tables["cells"].query("concept == 'a' and other == 'b'")
    cells = cells.set_index(["concept_value", "other_value"])
    assert cells["recall_unseen"].to_dict() == pytest.approx(recalls)
    assert cells["n"].tolist() == labels.groupby(["a", "b"]).size().tolist()


@settings(max_examples=8)
@given(
    st.integers(0, 10**6), st.sampled_from([(2, 2), (4, 3, 2), (7, 5), (3, 6, 2)]), st.booleans()
)
def test_the_verdict_ignores_names_row_order_rotation_scale_and_offset(seed, sizes, grouped):
    rng = np.random.default_rng(seed)
    labels = grid(*sizes, repeats=9).sample(frac=0.8, random_state=seed, ignore_index=True)
    points = additive(labels, 12, noise=1.5, seed=seed) + lookup(labels, 12)
    if grouped:
        labels["group"] = rng.permutation(len(labels)) % 8
    order = rng.permutation(len(labels))
    renamed = labels.apply(lambda column: rng.permutation(column.max() + 1)[column]).iloc[order]
    moved = (points @ ortho_group.rvs(12, random_state=seed) * 10 ** rng.uniform(-3, 3))[order]
    before, after = (
        audit(*data, groups="group" if grouped else None)
        for data in ((points, labels), (moved + 20 * moved.std(), renamed))
    )
    for table in ("pairs", "metrics"):
        first, second = (result.tables[table] for result in (before, after))
        for metrics, tolerance in ((VERDICT, 1e-5), (["pair_transfer_logistic"], 0.03)):
            rows = first["metric"].isin(metrics)
            pd.testing.assert_frame_equal(first[rows], second[rows], atol=tolerance, rtol=0)
    first, second = (result.tables["weakest_pairs"] for result in (before, after))
    assert np.allclose(first[["n", "recall"]], second[["n", "recall"]])


def test_the_interval_covers_the_choice_of_folds():
    labels = grid(6, 7, repeats=150)
    points = additive(labels, 8, noise=0.3) + lookup(labels, 8)
    results = [audit(points, labels, seed=seed).metrics.query("concept == ''") for seed in range(8)]
    for metric in ("pair_transfer", "pair_transfer_logistic"):
        rows = pd.concat(results).set_index("metric").loc[metric]
        assert rows["value"].std() > 0.005
        assert (
            (rows["low"] < rows["value"].mean()) & (rows["value"].mean() < rows["high"])
        ).sum() >= 7


def test_a_weak_concept_is_called_hard_to_read_and_not_blamed_on_composition():
    labels = grid(4, 4, repeats=100)
    points = np.hstack([2.2 * np.eye(4)[labels["a"]], 8 * np.eye(4)[labels["b"]]]) + noise(1600, 8)
    bayes = ((points[:, :4].argmax(axis=1) == labels["a"]).mean() - 1 / 4) / (3 / 4)
    result = audit(points, labels)
    scores = [result.value(metric, "a") for metric in ("pair_transfer", "pair_transfer_seen")]
    assert scores == pytest.approx([bayes] * 2, abs=0.02)
    text = said(result)
    assert "a is hard to read in any pair" in text
    assert "The embedding costs" not in text and "If training never shows" not in text


def test_a_count_that_is_a_mean_over_folds_says_about():
    assert [count_of(1.5 / 18, 18), count_of(1, 18)] == ["about 2 of 18", "18 of 18"]


def test_the_named_cell_is_the_planted_one_with_its_counts():
    labels = grid(4, 4, repeats=20)
    points = np.hstack([np.eye(4)[labels[name]] for name in "ab"] + [np.zeros((320, 1))])
    odd = ((labels["a"] == 2) & (labels["b"] == 1)).to_numpy()
    points[odd] += [0, 0, -0.7, 0.7, 0, 0, 0, 0, 0]
    result = audit(points + 0.03 * noise(320, 9), labels)
    row = result.tables["cells"].query("concept == 'a'").sort_values("recall_unseen").iloc[0]
    assert row[["concept_value", "other_value", "n", "mistaken_for"]].tolist() == [
        "2",
        "1",
        20,
        "3",
    ]

    points[odd, -1] = 3  # Now training can learn the cell.
    findings = audit(points + 0.03 * noise(320, 9), labels).findings
    assert any("a = 2 with b = 1, 0 of 20 such rows" in sentence for sentence in findings)


@pytest.mark.parametrize("repeats", [1, 3])
def test_no_cell_is_named_from_a_handful_of_images(repeats):
    labels = grid(4, 8, repeats=repeats)
    text = " ".join(audit(lookup(labels) + 0.1 * noise(len(labels), 64), labels).findings)
    assert "If training never shows" not in text
    assert ("That could not be tested" in text) == (repeats == 1)


@pytest.mark.parametrize(("count", "scale"), [(1, 100), (1, 1e4), (5, 300)])
def test_noisy_dimensions_do_not_hide_parallelism(count, scale):
    labels = grid(4, 4, repeats=40)
    points = additive(labels, 64, noise=1) + 0.5 * lookup(labels)
    noisy = np.hstack([points, scale * noise(640, count, seed=3)])
    clean, result = audit(points, labels), audit(noisy, labels)
    assert result.value("parallelism") == pytest.approx(clean.value("parallelism"), abs=0.07)
    assert "cannot be read" not in said(result)


@pytest.mark.parametrize("sizes", [(2, 2), (2, 3), (3, 3)])
def test_chance_on_a_small_grid_is_no_better_than_guessing(sizes):
    labels = grid(*sizes, repeats=40)
    for seed in range(3):
        metrics = audit(additive(labels, noise=0.3), labels, shuffles=3, seed=seed).metrics
        assert metrics.query("metric == 'accuracy'")["chance"].max() < 0.62


def test_the_shrinkage_agrees_with_scikit_learn():
    rows = noise(20, 12) * np.arange(1, 13)
    assert np.allclose(shrunk(rows.T @ rows / 20, 20, 12), oas(rows, assume_centered=True)[0])


@given(st.integers(0, 10**6), st.integers(4, 30))
def test_pair_folds_keep_the_fewest_cells_that_link_the_values(seed, count):
    cells = np.random.default_rng(seed).permutation(full_grid([5, 6]))[:count]
    table, rank = PairTable.of(cells, [5, 6], (0, 1)), design_rank(cells, [5, 6])
    folds = [fold for fold, draw in cell_folds(table, seed) if draw == 0]
    assert (sum(folds) == 1).all()
    for fold in folds:
        held = table.hold_out(fold, np.ones(count, bool))
        without = design_rank(table.cells[~fold], [5, 6]) if (~fold).any() else 0
        assert design_rank(table.cells[~held], [5, 6]) == rank
        assert (fold & ~held).sum() == rank - without


def test_correlated_concepts_are_named_and_chance_keeps_the_image_counts():
    labels = lopsided()
    result = audit(noise(len(labels), 4), labels)
    expected = association([[1900, 100], [100, 1900]])
    assert result.tables["associations"]["cramers_v"].item() == pytest.approx(expected, abs=0.001)
    assert any("strongly correlated in these data: a with b" in each for each in sentences(result))

    labels = grid(2, 5, 5)
    labels = labels.loc[labels.index.repeat(np.where(labels["a"], 2, 18))]
    of_noise = audit(noise(500, 16), labels, "logistic")
    of_signal = audit(additive(labels), labels, "logistic", shuffles=5).metrics
    chance = of_signal.query("metric == 'accuracy' and concept == 'a'")["chance"].item()
    assert chance == pytest.approx(of_noise.value("accuracy", "a"), abs=0.05)
    assert chance > 0.8 > 0.6 > of_noise.value("accuracy_balanced", "a")


def test_the_weakest_concept_is_chosen_relative_to_chance():
    labels = grid(2, 20, repeats=20)
    points = np.column_stack([0.6 * labels["a"], 2 * np.eye(20)[labels["b"]]]) + noise(800, 21)
    result = audit(points, labels)
    assert result.value("accuracy", "b") < 0.55
    assert "weakest concept of this model is a" in said(result)


def test_paper_scoring_alone_gives_no_verdict():
    labels = grid(4, 5, 3)
    (sentence,) = audit(additive(labels), labels, scoring="paper").findings
    assert sentence.startswith("There is no verdict")


def test_intervals_stay_in_range_and_widen_with_the_number_of_models():
    labels = grid(4, 4, 3, repeats=2)
    audits = {str(seed): audit(additive(labels, noise=2.5, seed=seed), labels) for seed in range(4)}
    metrics = audits["0"].metrics.query("metric not in ('rank95', 'error')")
    assert metrics["high"].max() <= 1
    assert ((metrics["low"] <= metrics["value"]) & (metrics["value"] <= metrics["high"])).all()

    def width(names):
        table = named_results({name: audits[name] for name in names}, "data").tables["differences"]
        row = table.query("metric == 'pair_transfer' and model == '0' and other == '1'")
        return (row["high"] - row["low"]).item()

    # The quantiles of t with 101 degrees of freedom, at 0.05 / 6 and at 0.05.
    assert width("0123") / width("01") == pytest.approx(2.692 / 1.984, abs=0.01)


def test_the_interactions_p_is_that_of_random_rotations():
    shares = 1 / np.arange(1, 31) ** 1.5
    shares /= shares.sum()
    rotations = ortho_group.rvs(30, 4000, random_state=0)
    limit = np.quantile((rotations[:, :4] ** 2).sum(axis=1) @ shares, 0.98)
    p = rotation_p_value(limit, 4, 30, (shares**2).sum(), (shares**3).sum())
    assert p == pytest.approx(0.02, abs=0.006)


def test_only_a_significant_interaction_is_named():
    labels = grid(4, 4, 3, repeats=2)
    named = 0
    for seed in range(12):
        result = audit(additive(labels, noise=2, seed=seed), labels, experiments=["interactions"])
        significant = result.tables["interactions"]["p"].min() < 0.05
        assert ("interact most" in said(result)) == significant
        named += significant
    assert named <= 2
    planted = audit(
        additive(labels, noise=2) + lookup(labels, 24), labels, experiments=["interactions"]
    )
    assert "a and b interact most" in said(planted)


@pytest.mark.parametrize("sizes", [(2, 2), (2, 3)])
def test_a_tiny_additive_grid_without_repeats_is_parallel(sizes):
    labels = grid(*sizes)
    rng = np.random.default_rng(0)
    embeddings = sum(rng.normal(size=(3, 24))[labels[name]] for name in labels)
    embeddings += 0.3 * rng.normal(size=embeddings.shape)
    with pytest.warns(composcope.AuditWarning):
        result = composcope.audit(embeddings, labels, shuffles=1, repair=False, experiments=[])
    # Planted: a variance of 1 for each concept against 0.09 of noise.
    assert result.value("parallelism") > 0.8
    assert "cannot be read" not in said(result)
