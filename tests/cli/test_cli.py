import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats

from composcope import audit, cli
from composcope.pipeline.config import load_config
from planted import additive, grid
from workflows import ROOT

QUICK = ["--labels", "labels.csv", "--no-supports", "--no-repair", "--shuffles", "1"]
LABELS = grid(4, 5, 6)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LABELS.rename_axis("file").to_csv("labels.csv", sep=";")
    np.save("good.npy", additive(LABELS, noise=0.1))
    np.savez("poor.npz", x=additive(LABELS, noise=3))


def test_files_are_compared_on_the_same_splits_and_a_limit_sets_the_status(capsys, without_figures):
    status = cli.main(
        ["audit", "good.npy", "poor.npz", *QUICK, "--json", "--fail-under", "r2_whitened=0.7"]
    )
    printed = json.loads(capsys.readouterr().out)
    assert (status, printed["passed"]) == (1, False)
    assert [failure.split(" is ")[0] for failure in printed["failures"]] == ["r2_whitened of poor"]
    assert printed["ranking"] == ["good", "poor"]

    expected = audit(np.load("good.npy"), LABELS, shuffles=1, supports=[], repair=False)
    assert np.allclose(
        pd.read_csv("audit/metrics.csv").query("model == 'good'")["value"],
        expected.metrics["value"],
    )
    folds = pd.read_csv("audit/tables/splits.csv").query("metric == 'r2_whitened' and not shuffled")
    gaps = np.subtract(*(group["value"].to_numpy() for _, group in folds.groupby("model")))
    k = len(gaps)
    paired = stats.t.interval(
        0.95, k - 1, gaps.mean(), gaps.std(ddof=1) * (1 / k + 1 / (k - 1)) ** 0.5
    )
    row = pd.DataFrame(printed["differences"]).query("metric == 'r2_whitened' and model == 'good'")
    assert row[["low", "high"]].to_numpy()[0] == pytest.approx(paired, abs=1e-6)


@pytest.mark.slow
def test_audit_needs_neither_torch_nor_snakemake_and_help_needs_nothing():
    script = (
        "import sys; from composcope import cli; assert 'numpy' not in sys.modules; "
        "status = cli.main(sys.argv[1:]); assert not {'torch', 'snakemake'} & set(sys.modules); "
        "sys.exit(status)"
    )
    limits = ["--fail-under", "accuracy:a=0.9", "--fail-over", "cosine_across=0.9"]
    printed = subprocess.check_output(
        [sys.executable, "-c", script, "audit", "good.npy", *QUICK, *limits], text=True
    )
    assert "Report: audit/report.html" in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["audit", "none.npy", *QUICK], "none.npy does not exist"),
        (["audit", "good.npy"], "Give --labels"),
        (["audit", "labels.csv", *QUICK], "are numbers. Name its `concepts`"),
        (["audit", "good.npy", *QUICK, "--concepts", "a", "z"], "Unknown column 'z'"),
        (["audit", "good.npy", *QUICK, "--probe", "text"], "go together"),
        (["store"], "not a composcope store"),
    ],
)
def test_an_error_is_one_line(arguments, cause, capsys):
    assert cli.main(arguments) == 2
    # What was read before the error is said first.
    (line,) = [each for each in capsys.readouterr().err.splitlines() if ": Took " not in each]
    assert cause in line


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "snakemake.cli", None)
    assert cli.main(["run"]) == 2
    assert "pip install '.[workflow]'" in capsys.readouterr().err


def test_init_writes_a_valid_config_and_never_overwrites(tmp_path):
    assert cli.main(["init"]) == 0
    written = yaml.safe_load((tmp_path / "composcope.yaml").read_text())
    config = load_config(
        written, ROOT / "config/config.yaml", ROOT / "workflow/schemas/config.schema.yaml"
    )
    assert config["run"]["datasets"] == ["sprites"]
    assert cli.main(["init"]) == 2


@pytest.mark.slow
def test_without_out_no_plotting_library_is_loaded():
    script = (
        "import sys; from composcope.cli import main; "
        "sys.exit(main(sys.argv[1:]) or 'matplotlib' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, "audit", "good.npy", *QUICK])
    assert printed.endswith(b"audit/report.html (add --out for pictures)\n")
