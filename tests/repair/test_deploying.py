"""What it takes to ship a `ConceptModel`: probabilities, targets, an export, and a pool."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from composcope import AuditWarning, ConceptModel, audit, cli, plan
from planted import additive, grid
from workflows import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")


def planted(seed=0, interaction=0.4, noise=1.5):
    """A 6 × 6 table of 90 rows a cell, with each row's place in its cell, and a third of gaps."""
    rng, labels = np.random.default_rng(seed), grid(6, 6, repeats=90)
    a, b = labels.to_numpy().T
    points = 0.5 * (rng.normal(size=(6, 64))[a] + rng.normal(size=(6, 64))[b])
    points += interaction * rng.normal(size=(6, 6, 64))[a, b] + noise * rng.normal(
        size=points.shape
    )
    return points, labels, labels.groupby(["a", "b"]).cumcount().to_numpy(), (a - b) % 6 < 2


def nested(count=600):
    rng = np.random.default_rng(0)
    breed, colour = rng.integers(12, size=count), rng.integers(3, size=count)
    points = sum(rng.normal(size=(12, 16))[codes] for codes in (breed // 4, breed, colour))
    labels = pd.DataFrame({"species": breed // 4, "colour": colour, "breed": breed})
    return points + 2 * rng.normal(size=points.shape), labels, (breed % 3 != colour)


def test_more_rows_in_rare_cells_do_not_hurt():
    scores = []
    for points, labels, place, rare in map(planted, range(3)):
        test = rare & (place >= 30)
        trains = (place < np.where(rare, count, 30) for count in (0, 2, 3, 4, 8, 14, 16))
        fits = (ConceptModel().fit(points[train], labels[train]) for train in trains)
        scores.append([model.score(points[test], labels[test]) for model in fits])
    assert np.diff(np.mean(scores, axis=0)).min() > -0.03


def test_confidence_is_near_accuracy_on_seen_and_on_unseen_cells():
    points, labels, place, gaps = planted()
    train = (place < 30) & ~gaps
    model = ConceptModel().fit(points[train], labels[train])
    chances, right = model.predict_proba(points), model.predict(points) == labels
    for name in labels:
        assert np.allclose(chances[name].sum(axis=1), 1) and [*chances[name]] == [*range(6)]
        for side in (gaps, ~gaps & ~train):
            sure = chances[name].max(axis=1)[side].mean()
            assert sure == pytest.approx(right[name][side].mean(), abs=0.08)


def test_noise_gets_no_confidence():
    labels, rng = grid(4, 4, repeats=40), np.random.default_rng(0)
    for rows in (labels, labels.query("a != b")):
        model = ConceptModel().fit(rng.normal(size=(len(rows), 64)), rows)
        assert model.predict_proba(rng.normal(size=(500, 64)))["a"].max(axis=1).mean() < 0.35


def test_a_breed_never_gets_another_species_and_keeps_its_repair():
    points, labels, train = nested()
    predicted = ConceptModel().fit(points[train], labels[train]).predict(3 * points)
    assert (predicted["species"] == predicted["breed"] // 4).all()
    both = ["colour", "breed"]
    scores = [
        (ConceptModel().fit(points[train], given[train]).predict(points)[both] == labels[both])[
            ~train
        ].mean(axis=None)
        for given in (labels, labels[both])
    ]
    assert scores[0] > scores[1] - 0.03


def test_targets_are_all_that_is_predicted_and_scored(tmp_path):
    labels = grid(3, 4, repeats=20).query("a != b")
    points = additive(labels[["a"]], noise=0.3)  # b cannot be read.
    ConceptModel().fit(points, labels, targets=["a"]).save(tmp_path / "model.h5")
    model = ConceptModel.load(tmp_path / "model.h5")
    assert [*model.predict(points)] == [*model.predict_proba(points).columns.unique(0)] == ["a"]
    assert model.score(points, labels) == model.score(points, labels[["a"]]) == 1
    table = audit(points, labels, shuffles=0, targets=["a"], repair=("a", "b")).tables["benchmark"]
    ours = table.query("method == 'composcope' and world == 'open'").set_index("metric")["value"]
    assert ours["target_harmonic_mean"] > 0.95 > 0.5 > ours["harmonic_mean"]


@pytest.mark.parametrize("options", [{}, {"targets": ["breed"]}, {"unlabelled": nested(900)[0]}])
def test_the_documented_lines_equal_predict(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    points, labels, train = nested()
    points[:, 0] = 1000 * points[:, 0] + 1e4
    labels["coat"] = np.take(["long", "short"], np.arange(len(labels)) % 2)
    model = ConceptModel().fit(points[train], labels[train], **options)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/repair.md").read_text(), re.S)
    names = {"model": model, "embeddings": points, "np": np}
    exec(next(block for block in blocks if "safe_open" in block), names)
    expected = model.predict(points)
    assert {name: [*names["predicted"][name]] for name in expected} == expected.to_dict("list")


def test_a_pool_helps_and_a_small_one_is_not_used():
    points, labels, place, gaps = planted(interaction=0.5)
    train, pool, test = (place < 30) & ~gaps, (place >= 30) & (place < 60), gaps & (place >= 60)
    alone, helped = (
        ConceptModel().fit(points[train], labels[train], unlabelled=given)
        for given in (None, points[pool])
    )
    assert helped.score(points[test], labels[test]) > alone.score(points[test], labels[test]) + 0.05
    with pytest.warns(AuditWarning, match="179 unlabelled rows are not used"):
        same = ConceptModel().fit(points[train], labels[train], unlabelled=points[:179])
    assert same.predict_proba(points).equals(alone.predict_proba(points))
    many = grid(40, 30)
    with pytest.raises(ValueError, match="1,200 combinations"):
        ConceptModel().fit(additive(many), many, unlabelled=additive(many))


def test_a_value_that_only_test_rows_have_is_named():
    labels = grid(3, 3, repeats=4)
    with pytest.warns(AuditWarning, match="Only test rows have a = '2'"):
        ConceptModel().fit(additive(labels, noise=1), labels, split=2 * (labels["a"] == 2))


def test_the_commands_take_a_pool_and_give_probabilities(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    points, labels, train = nested()
    np.save("x.npy", points[train]), np.save("pool.npy", points)
    labels[train].to_csv("labels.csv", index=False)
    fit = "fit x.npy --labels labels.csv --targets colour --unlabelled pool.npy --export e.st"
    assert cli.main(fit.split()) == 0 and (tmp_path / "e.st").exists()
    assert "(priors: equal)" in capsys.readouterr().out
    assert cli.main(["predict", "model.h5", "pool.npy", "--probabilities", "--out", "p.csv"]) == 0
    model = ConceptModel().fit(points[train], labels[train], targets="colour", unlabelled=points)
    table = pd.read_csv("p.csv")
    assert [*table] == ["colour", "colour=0", "colour=1", "colour=2"]
    assert np.allclose(table.iloc[:, 1:], model.predict_proba(points), atol=1e-5)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_gate_predicts_as_it_did_and_has_no_probabilities(version, tmp_path):
    folder = ROOT / f"tests/stored/format-{version}"
    said = np.load(folder / "predictions.npz")
    ConceptModel.load(folder / "concept-model.h5").save(tmp_path / "again.h5")
    model = ConceptModel.load(tmp_path / "again.h5")
    assert np.array_equal(model.predict(said["points"]).to_numpy(str), said["labels"])
    with pytest.raises(ValueError, match="Fit it again"):
        model.predict_proba(said["points"])


@pytest.mark.parametrize(("version", "batch"), [(3, None), (4, "new")])
def test_a_stored_model_gives_the_probabilities_that_it_gave(version, batch, tmp_path):
    folder = ROOT / f"tests/stored/format-{version}"
    said = np.load(folder / "predictions.npz")
    ConceptModel.load(folder / "concept-model.h5").save(tmp_path / "again.h5")
    model = ConceptModel.load(tmp_path / "again.h5")
    assert np.array_equal(model.predict(said["points"], batch).to_numpy(str), said["labels"])
    assert np.allclose(model.predict_proba(said["points"], batch), said["probabilities"])


def drawn(cells, counts, dimension, size, seed):
    """Rows of one fixed encoder, whose factors have this `size` beside noise of 1."""
    labels = pd.DataFrame(np.repeat(cells, counts, axis=0), columns=["a", "b"])
    noise = np.random.default_rng([seed, 1]).normal(size=(len(labels), dimension))
    return size * additive(labels, dimension) + noise, labels


def test_trained_pairs_are_still_predicted_with_few_rows_in_many_dimensions():
    cells = [cell for cell in np.ndindex(3, 3) if cell[0] != cell[1]]
    (points, labels), (fresh, truth) = (drawn(cells, n, 2000, 0.16, n) for n in (5, 60))
    plain = [LogisticRegression().fit(points, labels[k]).predict(fresh) == truth[k] for k in "ab"]
    assert np.all(plain, axis=0).mean() > 0.8
    assert (
        ConceptModel().fit(points, labels).score(fresh, truth) > np.all(plain, axis=0).mean() - 0.1
    )


def test_a_pool_leaves_the_confidence_on_fresh_rows_as_it_was():
    cells = [*np.ndindex(4, 4)]
    train, (pool, _), (fresh, _) = (drawn(cells, 20, 768, 0.1, seed) for seed in range(3))
    alone, pooled = (
        ConceptModel().fit(*train, unlabelled=given).predict_proba(fresh)["a"].max(axis=1).mean()
        for given in (None, pool)
    )
    assert 0.5 < alone < 0.9 and pooled == pytest.approx(alone, abs=0.04)


def test_a_table_in_which_most_pairs_are_rare_is_repaired_and_planned():
    cells = [*np.ndindex(4, 4)]
    points, labels = drawn(cells, [114 if a == b else 2 for a, b in cells], 64, 0.35, 0)
    fresh, truth = drawn(cells, 60, 64, 0.35, 1)
    model = ConceptModel().fit(points, labels, targets=["a"])
    evenly = len(labels) / 16 / labels.groupby(["a", "b"])["a"].transform("size")
    rivals = [LogisticRegression().fit(points, labels["a"], weights) for weights in (None, evenly)]
    assert model.priors_ == "equal"
    assert model.score(fresh, truth) > max(rival.score(fresh, truth["a"]) for rival in rivals)
    assert len(plan(labels)) == 12


def test_a_fair_sample_gets_its_base_rates_unless_equal_priors_are_asked_for(tmp_path):
    cells, counts = [*np.ndindex(2, 3)], np.repeat([570, 30], 3)
    train, (fresh, truth) = (drawn(cells, counts, 32, 0.2, seed) for seed in range(2))
    ConceptModel().fit(*train).save(tmp_path / "model.h5")
    model, equal = (
        ConceptModel.load(tmp_path / "model.h5"),
        ConceptModel().fit(*train, priors="equal"),
    )
    assert (model.priors_, equal.priors_) == ("data", "equal")
    assert model.predict_proba(fresh)["a"][1].mean() == pytest.approx(0.05, abs=0.02)
    recalls = (equal.predict(fresh)["a"] == truth["a"]).groupby(truth["a"]).mean()
    assert recalls.min() > 0.65
    with pytest.raises(ValueError, match="`priors` must be one of 'auto', 'data', 'equal'"):
        ConceptModel().fit(*train, priors="uniform")


def test_a_missing_pair_makes_the_priors_equal_but_nested_concepts_do_not():
    points, labels = drawn([(0, 0), (0, 1), (1, 0)], [900, 100, 100], 16, 0.5, 0)
    assert ConceptModel().fit(points, labels).priors_ == "equal"
    points, labels, _ = nested()
    assert ConceptModel().fit(points, labels).priors_ == "data"


def test_a_species_share_is_not_counted_on_top_of_its_breeds():
    labels = pd.DataFrame({"breed": np.arange(800) % 4}).assign(species=lambda t: t["breed"] // 3)
    rng = np.random.default_rng(0)
    model = ConceptModel().fit(rng.normal(size=(800, 4)), labels, priors="data")
    chances = model.predict_proba(rng.normal(size=(500, 4)))["species"].mean()
    assert chances.tolist() == pytest.approx([0.75, 0.25], abs=0.03)


def test_rows_with_a_blank_nuisance_teach_their_target():
    cells = [*np.ndindex(2, 2)]
    (points, labels), (fresh, truth) = (drawn(cells, 150, 128, 0.15, seed) for seed in range(2))
    known = np.arange(600) % 15 == 0

    def fitted(points, labels):
        return ConceptModel().fit(points, labels, targets=["a"], missing="skip")

    model = fitted(points, labels.assign(b=labels["b"].where(known)))
    assert model.rows_["summed"] == 600
    assert model.score(fresh, truth) > fitted(points, labels).score(fresh, truth) - 0.03
    assert (
        model.score(fresh, truth) > fitted(points[known], labels[known]).score(fresh, truth) + 0.05
    )


def test_a_class_whose_nuisance_is_never_known_is_still_learnt():
    labels = grid(3, 2, repeats=20)
    points = additive(labels, noise=0.3)
    blanked = labels.assign(b=labels["b"].where(labels["a"] < 2))
    assert (
        ConceptModel().fit(points, blanked, targets=["a"], missing="skip").score(points, labels)
        == 1
    )


@pytest.mark.parametrize("flaw", ["a wild row", "copies", "blanks"])
def test_erasing_gives_all_values_one_mean_on_the_rows_as_they_are(flaw):
    labels = grid(4, 4, repeats=20)
    points = additive(labels, 12, noise=0.5)
    if flaw == "a wild row":
        points[0] *= 1000
    elif flaw == "copies":
        rows = np.r_[:320, np.repeat(np.arange(10), 6)]
        points, labels = points[rows], labels.iloc[rows].reset_index(drop=True)
    else:
        labels["a"] = labels["a"].where(np.arange(320) % 7 > 0)
    erased = ConceptModel().fit(points, labels, missing="skip").erase(points, "a")
    assert np.ptp(pd.DataFrame(erased).groupby(labels["a"]).mean(), axis=0).max() < 1e-6
