"""A batch that training never saw: the audit's figure, and the model that adapts to it."""

import numpy as np
import pandas as pd
import pytest

from composcope import AuditWarning, ConceptModel, audit, plan
from composcope.cli import main
from planted import said

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")
CLASSES = 4
QUICK = {"probe": "lda", "shuffles": 0, "repair": False, "experiments": []}


class World:
    """Classes with random means, under noise of 1. Each batch has a shift of its own."""

    def __init__(self, shift, signal=0.8, dimension=24, seed=0):
        self.rng = np.random.default_rng(seed)
        self.means = signal * self.rng.normal(size=(CLASSES, dimension))
        self.shift = shift

    def batch(self, counts):
        kinds = np.repeat(np.arange(CLASSES), counts)
        offset = self.shift * self.rng.normal(size=self.means.shape[1])
        points = self.means[kinds] + offset
        return points + self.rng.normal(size=points.shape), kinds

    def table(self, batches=8, rows=25):
        points, kinds = zip(*(self.batch(rows) for _ in range(batches)), strict=True)
        plates = np.repeat([f"p{number}" for number in range(batches)], CLASSES * rows)
        return np.vstack(points), pd.DataFrame({"kind": np.concatenate(kinds), "plate": plates})

    def best_possible(self):
        """The accuracy of the true means, where the shift is known."""
        kinds = np.repeat(np.arange(CLASSES), 2000)
        points = self.means[kinds] + self.rng.normal(size=(len(kinds), self.means.shape[1]))
        distances = np.linalg.norm(points[:, None] - self.means, axis=2)
        return np.mean(distances.argmin(axis=1) == kinds)


def methods(result):
    return result.tables["new_batch"].set_index("method")["value"]


def balanced(predicted, truth):
    return pd.Series(np.asarray(predicted) == truth).groupby(truth).mean().mean()


@pytest.fixture(scope="module")
def shifted():
    world = World(shift=2.5)
    points, labels = world.table()
    return world, points, labels, ConceptModel().fit(points, labels, batch="plate")


@pytest.mark.parametrize("counts", [40, [130, 10, 10, 10]])
def test_a_planted_shift_is_undone_whatever_the_shares(shifted, counts):
    world, _, _, model = shifted
    batches = [world.batch(counts) for _ in range(12)]
    alone = np.mean([balanced(model.predict(x)["kind"], y) for x, y in batches])
    adapted = np.mean([balanced(model.predict(x, batch="new")["kind"], y) for x, y in batches])
    assert alone < 0.8
    assert adapted > world.best_possible() - 0.08


def test_the_model_is_as_sure_as_it_is_right(shifted):
    world, _, _, model = shifted
    batches = [world.batch(30) for _ in range(30)]
    for batch in (None, "new"):
        found = np.vstack([model.predict_proba(x, batch=batch) for x, _ in batches])
        right = found.argmax(axis=1) == np.concatenate([y for _, y in batches])
        assert found.max(axis=1).mean() == pytest.approx(right.mean(), abs=0.1)


def test_the_audit_sees_the_shift_and_the_remedy(shifted):
    world, points, labels, _ = shifted
    result = audit(points, labels, batch="plate", **QUICK)
    found = methods(result)
    assert result.value("new_batch") == found["chosen"]
    assert found["chosen"] == pytest.approx(world.best_possible(), abs=0.04)
    assert found["logistic"] < 0.8
    assert "Yes, by estimating" in said(result)


def test_without_a_shift_adapting_does_no_harm():
    world = World(shift=0, signal=0.4)
    found = methods(audit(*world.table(), batch="plate", **QUICK))
    assert found["chosen"] >= max(found["logistic"], found["rows"]) - 0.02
    assert found["chosen"] == pytest.approx(world.best_possible(), abs=0.06)


def test_noise_gets_chance():
    result = audit(*World(shift=1, signal=0).table(), batch="plate", **QUICK)
    row = result.metrics.query("metric == 'new_batch' and concept == ''").iloc[0]
    assert row["chance"] == 1 / CLASSES
    assert row["low"] < row["chance"] < row["high"]
    assert methods(result).to_numpy() == pytest.approx(1 / CLASSES, abs=0.05)
    assert "Use the fitted model" not in said(result)


def test_the_metric_is_the_mean_over_classes_of_their_mean_over_batches():
    points, labels = World(shift=1, signal=0.4).table(batches=5)
    kept = (np.random.default_rng(1).random(len(labels)) < 0.3) | (labels["kind"] == 0)
    kept &= (labels["kind"] != 1) | (labels["plate"] > "p2")
    result = audit(points[kept], labels[kept], batch="plate", **QUICK)
    cells = result.tables["new_batch_cells"]
    assert cells["n"].sum() == kept.sum()
    by_class = cells.groupby("concept_value")["recall"].mean()
    assert result.value("new_batch") == pytest.approx(by_class.mean())


@pytest.mark.parametrize("batches", [5, 30])
def test_names_and_the_order_of_rows_change_no_figure(batches):
    points, labels = World(shift=1.5, signal=0.5).table(batches, rows=5)
    order = np.random.default_rng(2).permutation(len(labels))
    renamed = pd.DataFrame({"z": 9 - labels["kind"], "a": labels["plate"].str[::-1]})
    first = audit(points, labels, batch="plate", **QUICK)
    second = audit(points[order], renamed.iloc[order].to_dict("list"), batch="a", **QUICK)
    columns = ["value", "low", "high"]
    pd.testing.assert_frame_equal(
        first.tables["new_batch"][columns], second.tables["new_batch"][columns], atol=1e-6
    )


def test_a_group_in_two_batches_does_not_give_its_class_away():
    """Only a person's own offset tells the class, and each person is on every plate."""
    rng = np.random.default_rng(0)
    person, plate = np.repeat([*np.ndindex(60, 4)], 2, axis=0).T
    points = rng.normal(size=(60, 100))[person] + 0.3 * rng.normal(size=(len(person), 100))
    labels = pd.DataFrame({"kind": person % 2, "plate": plate})
    assert audit(points, labels, batch="plate", **QUICK).value("new_batch") > 0.95
    assert audit(points, labels, batch="plate", groups=person, **QUICK).value("new_batch") < 0.7


def test_one_row_for_each_class_and_batch_is_enough():
    points, labels = World(shift=0.5, signal=1.5).table(batches=12, rows=1)
    assert audit(points, labels, batch="plate", **QUICK).value("new_batch") > 0.95
    model = ConceptModel().fit(points[8:], labels[8:], batch="plate")
    assert model.score(points[:8], labels[:8], batch="plate") == 1


def test_a_class_of_one_batch_is_named_and_not_scored():
    points, labels = World(shift=0.2, signal=2).table(batches=4)
    kept = (labels["kind"] != 3) | (labels["plate"] == "p0")
    result = audit(points[kept], labels[kept], batch="plate", **QUICK)
    assert result.value("new_batch") == 1
    assert any("'3' cannot be scored" in warning for warning in result.warnings)
    assert result.tables["to_collect"]["combination"][0] == "kind=3"
    wanted = plan(labels[kept], batch="plate", budget=10)
    assert wanted.iloc[0][["kind", "plate", "rows", "batches"]].tolist() == [3, None, 3, 1]


def test_the_second_answer_names_the_failed_batch_behind_its_controls():
    world = World(shift=0.1, signal=1.5)
    points, labels = world.table(batches=5, rows=10)
    controls, kinds = world.batch([300, 0, 0, 0])
    points[labels["plate"] == "p3"] = world.batch([40, 0, 0, 0])[0]
    points = np.vstack([points, controls])
    labels = pd.concat([labels, pd.DataFrame({"kind": kinds, "plate": "p3"})], ignore_index=True)
    assert "The lowest plate is p3" in said(audit(points, labels, batch="plate", **QUICK))
    assert "plate = p3 transfers worst" in said(audit(points, labels, targets=["kind"], **QUICK))


def test_each_batch_is_read_by_itself_and_a_small_one_row_by_row(shifted):
    world, _, _, model = shifted
    first, second, small = (world.batch(rows)[0] for rows in (20, 20, 2))
    points = np.vstack([first, second, small])
    ids = np.repeat(["x", "y", "z"], [80, 80, 8])
    order = np.random.default_rng(0).permutation(len(ids))
    expected = np.vstack(
        [
            model.predict_proba(first, batch="x"),
            model.predict_proba(second, batch="y"),
            model.predict_proba(small),
        ]
    )
    found = model.predict_proba(points[order], batch=ids[order])
    assert found.to_numpy() == pytest.approx(expected[order])


def test_a_saved_model_adapts_and_its_export_says_that_it_does_not(shifted, tmp_path):
    world, _, _, model = shifted
    points, _ = world.batch(20)
    model.save(tmp_path / "model.h5")
    loaded = ConceptModel.load(tmp_path / "model.h5")
    pd.testing.assert_frame_equal(loaded.batch_methods_, model.batch_methods_)
    pd.testing.assert_frame_equal(
        loaded.predict_proba(points, batch="new"), model.predict_proba(points, batch="new")
    )
    with pytest.warns(AuditWarning, match="rows"):
        loaded.export(tmp_path / "readout.npz")


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda labels: labels.assign(plate="p0"), {}, "only one 'plate'"),
        (lambda labels: labels.assign(plate=labels["kind"] * 2), {}, "only one value of 'kind'"),
        (lambda labels: labels.replace({"p1": None}), {"missing": "skip"}, "needs its batch"),
        (lambda labels: labels, {"targets": ["plate"]}, "no target"),
        (lambda labels: labels, {"groups": "plate"}, "cannot be `groups`"),
        (lambda labels: labels, {"unlabelled": np.ones((20, 24))}, "cannot go with `unlabelled`"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(shifted, change, options, cause):
    _, points, labels, _ = shifted
    with pytest.raises(ValueError, match=cause):
        ConceptModel().fit(points, change(labels), batch="plate", **options)


def test_predicting_refuses_ids_that_it_cannot_use(shifted):
    _, points, labels, model = shifted
    with pytest.raises(ValueError, match="blank"):
        model.predict(points[:3], batch=["a", None, "a"])
    with pytest.raises(ValueError, match="2 ids for 3"):
        model.predict(points[:3], batch=["a", "b"])
    with pytest.raises(ValueError, match="fitted without `batch`"):
        ConceptModel().fit(points, labels).predict(points, batch="new")


def test_the_commands_rank_two_files_and_predict_a_new_batch(
    shifted, tmp_path, monkeypatch, capsys, without_figures
):
    world, points, labels, model = shifted
    monkeypatch.chdir(tmp_path)
    noisy = points + 3 * np.random.default_rng(0).normal(size=points.shape)
    for name, values in (("noisy", noisy), ("clean", points)):
        pd.DataFrame(values).add_prefix("f").join(labels).to_csv(f"{name}.csv", index=False)
    options = ["--concepts", "kind", "--batch", "plate"]
    audit_both = ["audit", "noisy.csv", "clean.csv", *options, "--no-repair", "--out", "out"]
    assert main([*audit_both, "--fail-under", "new_batch=0.9"]) == 1
    printed = capsys.readouterr()
    assert "Take clean, which is clearly ahead of noisy." in printed.out
    assert "new_batch of noisy" in printed.err

    new, _ = world.batch(20)
    pd.DataFrame(new).add_prefix("f").assign(plate="p9").to_csv("new.csv", index=False)
    assert main(["fit", "clean.csv", *options, "--out", "model.h5"]) == 0
    assert "it adapts to each new plate" in capsys.readouterr().out
    assert main(["predict", "model.h5", "new.csv", "--batch", "plate", "--out", "said.csv"]) == 0
    assert pd.read_csv("said.csv")["kind"].tolist() == model.predict(new, "p9")["kind"].tolist()
