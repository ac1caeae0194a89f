"""`ConceptModel`, and the benchmark of readouts."""

import json
import tracemalloc
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score

from composcope import ConceptModel, audit, cli
from composcope.concepts.space import encode_labels
from composcope.evaluation.sample import Sample
from composcope.geometry.additive import AdditiveFit
from composcope.probes.additive import noise_root
from composcope.readouts import baselines, tuning
from composcope.readouts import benchmark as benchmark_module
from composcope.readouts.curves import Outcome
from composcope.readouts.gates import Contest, best_cells
from planted import additive, grid
from workflows import Project

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")
REFERENCE = Path(__file__).parents[2] / "shared" / "reference"
STORED = [Path(__file__).parent / f"stored/format-{n}/concept-model.h5" for n in (1, 2)]
CODES = grid(4, 3, 3, repeats=2)
LABELS = CODES.assign(a=np.array(["red", "blue", "NA", "007"])[CODES["a"]], c=CODES["c"] / 2)
POINTS = additive(CODES) + 5
SEEN = ((CODES["a"] - CODES["b"]) % 4 != 0).to_numpy()


@pytest.fixture(scope="module")
def model():
    return ConceptModel().fit(POINTS[SEEN], LABELS[SEEN])


def test_additive_data_is_read_composed_and_edited_exactly(model):
    pd.testing.assert_frame_equal(model.predict(POINTS), LABELS)
    assert np.allclose(model.compose(LABELS), POINTS)
    assert np.allclose(model.compose({"a": "red", "b": 0, "c": 0}), POINTS[0])
    assert np.allclose(model.compose({"b": 2}), POINTS[CODES["b"] == 2].mean(axis=0))
    assert np.allclose(
        model.factors_["a"].loc["NA"], POINTS[CODES["a"] == 2].mean(axis=0) - model.mean_
    )
    assert np.allclose(model.edit(POINTS, {"a": "blue"}), model.compose(LABELS.assign(a="blue")))
    assert np.allclose(model.edit(POINTS, LABELS[::-1]), POINTS[::-1])


def test_forty_concepts_need_no_grid():
    rng = np.random.default_rng(0)
    codes = rng.integers(2, size=(400, 40))
    codes[:300, 1] &= codes[:300, 0]
    points = codes @ rng.normal(size=(40, 64))
    fitted = ConceptModel().fit(points[:300], codes[:300])
    assert np.array_equal(fitted.predict(points[300:]), codes[300:])
    assert list(fitted.factors_) == [*range(40)]


def test_erasing_leaves_chance_and_spares_the_other_concepts():
    labels = grid(3, 4, 3, repeats=150).sample(frac=1, random_state=0)
    points = additive(labels, 48, noise=1.5)
    erased = ConceptModel().fit(points[:3400], labels[:3400]).erase(points, "a")

    def accuracy(features, concept):
        probe = LogisticRegression().fit(features[:3400], labels[concept][:3400])
        return probe.score(features[3400:], labels[concept][3400:])

    assert accuracy(points, "a") > 0.95
    assert accuracy(erased, "a") == pytest.approx(1 / 3, abs=0.03)
    assert all(accuracy(erased, each) > accuracy(points, each) - 0.01 for each in "bc")

    centred = points[:3400] - points[:3400].mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    whitening = axes / np.sqrt(variances) @ axes.T
    crossed = whitening @ centred.T @ np.eye(3)[labels["a"][:3400]]
    removal = np.linalg.inv(whitening) @ crossed @ np.linalg.pinv(crossed, 1e-9) @ whitening
    assert np.allclose(erased[:3400], points[:3400] - centred @ removal.T, atol=1e-5)


def test_it_is_saved_loaded_and_exported(model, tmp_path):
    model.save(tmp_path / "model.h5")
    for loaded in map(ConceptModel.load, (tmp_path / "model.h5", *STORED)):
        pd.testing.assert_frame_equal(loaded.predict(POINTS), LABELS)
        assert np.allclose(loaded.erase(POINTS, "b"), model.erase(POINTS, "b"), atol=1e-5)
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(ValueError, match="newer release"):
        ConceptModel.load(tmp_path / "model.h5")

    model.export_heads(tmp_path / "heads.safetensors")
    heads = torch.nn.ModuleDict(
        {name: torch.nn.Linear(24, len(each)) for name, each in model.factors_.items()}
    )
    heads.load_state_dict(safetensors.torch.load_file(tmp_path / "heads.safetensors"))
    assert heads["b"](torch.tensor(POINTS).float()).argmax(dim=1).tolist() == CODES["b"].tolist()


def test_it_is_a_scikit_learn_estimator(model):
    with pytest.raises(NotFittedError):
        clone(model).predict(POINTS)
    folds = KFold(3, shuffle=True, random_state=0)
    assert cross_val_score(ConceptModel(), POINTS, LABELS, cv=folds).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.compose({"a": "rde"}), "Did you mean 'red'"),
        (lambda model: model.erase(POINTS, "z"), "Unknown concept 'z'"),
        (
            lambda model: model.predict(POINTS[:, :5]),
            "5 dimensions, but the model was fitted on 24",
        ),
        (lambda model: model.predict(POINTS * np.nan), "NaN"),
        (lambda model: model.edit(POINTS, {"b": [0, 1]}), "2 values for 72"),
        (lambda model: clone(model).fit(POINTS, LABELS, split=["trian"] * 72), "not 'trian'"),
        (lambda _: audit(POINTS, LABELS, split=[0, 1] * 36), "no test rows"),
        (
            lambda _: audit(POINTS, LABELS, split=[0, 2] * 36, groups=np.arange(72) // 2),
            "groups '0'",
        ),
    ],
)
def test_bad_input_names_its_cause(model, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(model)


def entangled(repeats=40):
    """Each pair of values has a vector of its own, as large as half a concept's."""
    labels, rng = grid(4, 4, repeats=repeats), np.random.default_rng(5)
    points = (
        additive(labels, 16, noise=0.5)
        + 0.8 * rng.normal(size=(4, 4, 16))[labels["a"], labels["b"]]
    )
    split = np.where((labels["a"] == labels["b"]) | (np.arange(len(labels)) % 2), "test", "train")
    return points, labels, split


def benchmark(points, labels, **options):
    result = audit(points, labels, "additive", shuffles=0, experiments=[], **options)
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
    assert any("the repaired readout gains 0." in sentence for sentence in result.findings)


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
                lambda contest, *rest: found.append(contest.margin) or outcome(contest, *rest),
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
    assert any("gains nothing" in sentence for sentence in result.findings)
    editing = result.tables["editing"].set_index(["concept", "metric"])["value"]
    assert (editing["", "edited"], editing["", "unedited"]) == (1, 0)

    result, values = benchmark(np.random.default_rng(0).normal(size=(144, 64)), labels)
    assert values.xs("harmonic_mean", level="metric").max() < 0.2
    assert result.tables["editing"]["value"].max() < 0.2


def outcome_of(scores, truth, seen, candidates):
    sides = [np.where(allowed & candidates, scores, -np.inf) for allowed in (seen, ~seen)]
    contest = Contest(*(each for side in sides for each in (side.argmax(axis=1), side.max(axis=1))))
    return Outcome(contest, truth, seen[truth])


@pytest.mark.skipif(not REFERENCE.is_dir(), reason="no reference scores beside the clone")
@pytest.mark.parametrize("world", ["closed", "open"])
def test_the_sweep_matches_the_fields_evaluator(world):
    stored = np.load(REFERENCE / "seen-unseen.npz")
    candidates = stored["seen"] | np.isin(np.arange(48), stored["truth"]) | (world == "open")
    outcome = outcome_of(stored["scores"], stored["truth"], stored["seen"], candidates)
    figures = outcome.figures(np.ones((1, 500)), stored["seen"].astype(int))
    expected = json.loads((REFERENCE / "seen-unseen.json").read_text())[world]
    assert {name: figures[name].item() for name in expected} == pytest.approx(expected, abs=1e-4)


@given(st.integers(0, 10**6))
def test_the_exact_curve_agrees_with_a_naive_loop(seed):
    rng, seen, truth = np.random.default_rng(seed), np.arange(6) < 4, np.arange(36) % 6
    scores = rng.normal(size=(36, 6)) + np.eye(6)[truth]
    outcome, curve = outcome_of(scores, truth, seen, True), []
    for bias in np.sort(np.r_[-99, outcome.contest.margin + 1e-9]):
        right = (scores + bias * ~seen).argmax(axis=1) == truth
        curve.append((right[seen[truth]].mean(), right[~seen[truth]].mean()))
    assert outcome.exact_area(np.ones((1, 36))).item() == pytest.approx(
        np.trapezoid(*np.array(curve).T)
    )


@given(st.integers(0, 10**6))
def test_the_search_for_the_best_cell_is_exact(seed):
    rng = np.random.default_rng(seed)
    first, second, allowed = (
        rng.normal(size=(20, 70)),
        rng.normal(size=(20, 90)),
        np.ones((70, 90), bool),
    )
    allowed[np.ix_(first[0] > -0.3, second[0] > -0.3)] = False
    sums = np.where(allowed, first[:, :, None] + second[:, None], -np.inf).reshape(20, -1)
    assert np.array_equal(best_cells(first, second, allowed)[0], sums.argmax(axis=1))


def all_scores(scorer, points):
    return np.column_stack(
        [
            scorer.contest(points, cell, cell).seen_score
            for cell in np.eye(16, dtype=bool).reshape(16, 4, 4)
        ]
    )


def test_the_geodesic_method_recovers_a_planted_decomposition():
    labels = grid(4, 4)
    tangents = np.pad(0.1 * additive(labels, 9), [(0, 0), (1, 0)])
    angles = np.linalg.norm(tangents, axis=1, keepdims=True)
    units = np.cos(angles) * np.eye(10)[0] + np.sin(angles) * tangents / angles
    scorer = baselines.geodesic(units, labels.to_numpy(), (4, 4))
    assert np.allclose(all_scores(scorer, units), units @ units.T, atol=0.01)
    words = all_scores(baselines.ideal_words(units, labels.to_numpy(), (4, 4)), units)
    means = [pd.DataFrame(units).groupby(labels[name]).transform("mean") for name in "ab"]
    assert np.ptp(words - units @ sum(means).T.to_numpy(), axis=1).max() < 1e-12


def test_crm_agrees_with_its_definition_in_torch():
    points, labels, split = entangled(12)
    points, codes = (
        0.3 * points[split == "train"] + np.random.default_rng(0).normal(size=(72, 16)),
        labels.to_numpy()[split == "train"],
    )
    cells, cell_of = np.unique(codes @ [4, 1], return_inverse=True)
    heads, free = (torch.zeros(shape, dtype=float, requires_grad=True) for shape in ((8, 16), 12))
    pairs = torch.tensor([*product(range(4), range(4, 8))])
    optimiser = torch.optim.LBFGS([heads, free], max_iter=2000, line_search_fn="strong_wolfe")

    def energies():
        return torch.tensor(points) @ heads[pairs].sum(dim=1).T

    def loss():
        optimiser.zero_grad()
        value = torch.nn.functional.cross_entropy(
            energies()[:, cells] + free, torch.tensor(cell_of)
        )
        value = value + 1e-4 * points.var(axis=0).mean() * (heads**2).sum() / 2
        value.backward()
        return value

    optimiser.step(loss)
    scores = energies().detach().numpy()
    denominators = logsumexp(scores[:, cells] + free.detach().numpy(), axis=1, keepdims=True)
    expected = scores - logsumexp(scores - denominators, axis=0)
    ours = all_scores(next(baselines.crm(points, codes, (4, 4), 16, [1e-4])), points)
    assert (ours.argmax(axis=1) == expected.argmax(axis=1)).mean() > 0.95


def test_ideal_words_counts_each_pair_once():
    points, labels, _ = entangled(3)
    again = np.r_[np.arange(48), np.tile(np.arange(3), 30)]
    plain, repeated = (
        baselines.ideal_words(points[rows], labels.to_numpy()[rows], (4, 4)).weights
        for rows in (slice(None), again)
    )
    assert np.allclose(plain, repeated)


def test_crms_answer_for_one_concept_sums_over_the_other():
    rng = np.random.default_rng(0)
    scorer = baselines.CellScorer(rng.normal(size=(8, 5)), rng.normal(size=(4, 4)))
    points = 0.3 * rng.normal(size=(200, 5))
    chances = np.exp(all_scores(scorer, points)).reshape(-1, 4, 4)
    expected = np.column_stack([chances.sum(axis=axis).argmax(axis=1) for axis in (2, 1)])
    assert np.array_equal(scorer.marginal_codes(points), expected)
    assert (expected @ [4, 1] != chances.reshape(-1, 16).argmax(axis=1)).any()


def test_the_gaussian_scores_a_pair_by_its_mahalanobis_distance():
    points, labels, split = entangled(12)
    sample = Sample(points[split == "train"], *encode_labels(labels[split == "train"]))
    candidates = tuning.Candidates(sample, np.ones(72, bool), (0, 1))
    fit = AdditiveFit(sample.total)
    gaps = (points - sample.mean)[:, None] - fit.predict(grid(4, 4).to_numpy())
    distances = (np.linalg.solve(noise_root(fit, 16), gaps[..., None]) ** 2).sum(axis=(2, 3))
    scores = all_scores(candidates._gaussian[0], points - sample.mean)
    assert np.ptp(scores + distances / 2, axis=1).max() < 1e-6


def test_the_baselines_penalties_are_tuned(monkeypatch):
    """With many noisy dimensions and few rows, the weakest penalty overfits."""
    labels, rng = grid(2, 2, repeats=500), np.random.default_rng(0)
    points = rng.normal(size=(2000, 200)) * np.r_[np.ones(10), np.full(190, 0.2)]
    points[:, :2] += labels.to_numpy() * [1.8, 2.5]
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
    text = " ".join(result.findings)
    assert "So b with d is not repaired" in text and "of 45 items before the repair" in text
    asked, values = benchmark(points, labels, repair=("c", "a"))
    assert "For a with c in" in " ".join(asked.findings)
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
    text = " ".join(result.findings)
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
    assert any(sentence.startswith("Erasing a does not remove it") for sentence in result.findings)


def test_wide_embeddings_need_no_square_matrix():
    labels = grid(4, 4, repeats=4).query("a != b")
    points = additive(labels, 20_000, noise=1)
    tracemalloc.start()
    fitted = ConceptModel().fit(points, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * points.nbytes and fitted.score(points, labels) == 1


@pytest.mark.workflow
def test_the_commands_and_the_workflow_fit_one_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    points, labels, split = entangled(12)
    labels.assign(part=split).to_csv("labels.csv", index=False)
    np.savez(
        "x.npz", x=(points := points.astype(np.float32)), names=[f"{row}.png" for row in range(192)]
    )
    expected = ConceptModel().fit(points, labels, split=split).predict(points)

    fit = ["fit", "x.npz", "--labels", "labels.csv", "--split", "part"]
    assert [cli.main(fit), cli.main(fit)] == [0, 2]
    assert "model.h5 exists already" in capsys.readouterr().err
    dataset = {"kind": "embeddings", "labels": "labels.csv", "embeddings": "x.npz", "split": "part"}
    project = Project(tmp_path, run={"datasets": ["d"], "repair": True}, datasets={"d": dataset})
    project.run()
    for path in ("model.h5", "results/readouts/d/x.h5"):
        assert cli.main(["predict", path, "x.npz", "--out", "read.csv", "--force"]) == 0
        pd.testing.assert_frame_equal(pd.read_csv("read.csv").drop(columns="names"), expected)
    assert np.allclose(
        project.table("tables/benchmark.csv")["value"], benchmark(points, labels, split=split)[1]
    )
    assert (tmp_path / "results/figures/d--benchmark.png").exists()


def test_a_perfect_score_keeps_an_interval():
    labels = grid(3, 3, repeats=10)
    table = audit(additive(labels, noise=0.01), labels, "lda", shuffles=0, experiments=[]).tables[
        "benchmark"
    ]
    row = table.query("method == 'additive' and world == 'open' and metric == 'seen'").iloc[0]
    assert (row.value, row.low) == pytest.approx((1, 0.05 ** (1 / 90)), abs=0.001)
