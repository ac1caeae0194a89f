"""What to expect in the gaps, what to collect, which batch is worst, and what to do next."""

import shlex

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from composcope import AuditWarning, ConceptModel, audit, cli, plan
from composcope.data.gaps import Gaps
from planted import additive, entangled, grid

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")
LABELS = grid(5, 6, repeats=12)
GAPS = ((LABELS["a"] - LABELS["b"]) % 3 == 0).to_numpy()


def quick(points, labels, **options):
    return audit(points, labels, "additive", shuffles=0, experiments=[], **options)


@given(st.integers(0, 10**6))
def test_the_plan_agrees_with_the_hat_matrix(seed):
    seen = np.random.default_rng(seed).random((4, 5)) < 0.4
    design = np.array([np.r_[np.eye(4)[a], np.eye(5)[b]] for a, b in np.ndindex(4, 5)])
    for (a, b), gain in zip(*Gaps((0, 1), 1.0 * seen).ranked(), strict=True):
        rows, cell = design[seen.ravel()], 5 * a + b
        hat = design @ np.linalg.solve(rows.T @ rows + 1e-6 * np.eye(9), design.T)
        removed = np.where(seen.ravel(), 0, (hat**2).sum(axis=0) / (1 + hat.diagonal()))
        assert removed[cell] == pytest.approx(removed.max(), rel=1e-3)
        assert gain == pytest.approx(removed[cell] if removed[cell] < 1e4 else np.inf, rel=1e-3)
        seen[a, b] = True
    assert seen.all()


def test_thin_cells_follow_missing_ones_and_the_budget_is_spread():
    labels = pd.concat([LABELS[~GAPS], LABELS[:1]]).assign(c=lambda t: np.arange(len(t)) % 2)
    table = plan(labels, budget=63)
    assert [*table] == ["a", "b", "c", "rank", "rows", "variance_removed"]
    assert table["rows"].tolist() == [7] * 3 + [6] * 7 and table["c"].isna().all()
    assert (
        table.iloc[-1][["a", "b"]].tolist() == [0, 0] and ((table["a"] - table["b"]) % 3 == 0).all()
    )
    assert plan(LABELS).empty and plan(labels)["rows"].eq(5).all()
    with pytest.raises(ValueError, match="whole number from 1"):
        plan(labels, budget=0)


def test_nested_concepts_have_no_gaps_and_confounded_ones_no_forecast():
    nested = LABELS.assign(a=LABELS["b"] // 2, c=LABELS["a"])
    with pytest.warns(AuditWarning, match="'b' is nested in 'a'.* would separate them: 'b="):
        assert plan(nested).empty
    assert "forecast" not in quick(additive(nested, noise=1), nested).tables
    apart = grid(4, 4, repeats=10).query("a // 2 == b // 2")
    result = quick(additive(apart, noise=1), apart)
    assert result.tables["forecast"]["value"].isna().all()
    assert any("They cannot be predicted at all" in sentence for sentence in result.findings)
    assert np.isinf(plan(apart)["variance_removed"]).tolist() == [True] + [False] * 7


def test_the_forecast_is_what_then_happens_and_noise_is_promised_chance():
    labels = grid(6, 6, repeats=20)
    gaps = np.random.default_rng(0).permutation(36).repeat(20) < 10
    points = additive(labels, noise=3)
    result = quick(points[~gaps], labels[~gaps])
    right = ConceptModel().fit(points[~gaps], labels[~gaps]).predict(points) == labels
    table = result.tables["forecast"].set_index(["method", "concept"])
    for concept, row in table.loc["composcope"].iterrows():
        assert row["cells"] == 10 and row["low"] < right[concept][gaps].mean() < row["high"]
        assert row["value"] > table.loc["logistic", concept]["value"]
    planned = [f"a={a}, b={b}" for a, b in plan(labels[~gaps])[["a", "b"]].to_numpy()]
    assert result.tables["to_collect"]["combination"].tolist() == planned
    noise = np.random.default_rng(1).normal(size=points.shape)
    assert quick(noise[~gaps], labels[~gaps]).tables["forecast"]["value"].max() < 0.25


def test_the_worst_batch_is_named_and_not_blamed_for_its_own_class():
    labels = (
        grid(4, 4, repeats=15).set_axis(["kind", "batch"], axis=1).query("kind < 3 or batch == 0")
    )
    points = np.eye(6)[labels["kind"]] + 0.1 * np.random.default_rng(0).normal(
        size=(len(labels), 6)
    )
    points[(labels["batch"] == 2) & (labels["kind"] == 0)] += [-1, 1, 0, 0, 0, 1]
    result = quick(points, labels, targets=["kind"])
    own = result.tables["held_out_values"].set_index("held_out").loc["0"]
    assert own[["n", "accuracy", "untrained"]].tolist() == [45, 1, "'3'"]
    assert any(sentence.startswith("batch = 2 transfers worst") for sentence in result.findings)


def test_the_advised_command_runs_and_plan_prints_its_table(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    points, labels, _ = entangled()
    kept = (labels["a"] + labels["b"] > 0).to_numpy()
    np.save("my x.npy", points[kept])
    labels[kept].assign(note="x").to_csv("it's.csv", index=False)
    flags = ["--concepts", "a", "b"]
    assert cli.main(["audit", "my x.npy", "--labels", "it's.csv", "--shuffles", "0", *flags]) == 0
    printed = capsys.readouterr().out
    assert "Collect 5 rows with a=0, b=0" in printed
    command = next(line for line in printed.splitlines() if "composcope fit" in line)
    assert cli.main(shlex.split(command)[1:]) == 0 and (tmp_path / "model.h5").exists()
    assert cli.main(["plan", "it's.csv", "--budget", "9", *flags]) == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("0,0,1,9,")
