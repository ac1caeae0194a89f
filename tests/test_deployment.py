"""Awkward names and places, the workflow as a module, and Snakemake's own report."""

import subprocess
import sys

import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from composcope.names import slug
from workflows import MUGS, ROOT, SMALL, Project, copy_workflow, write_mugs

DATASET = "a b'$(touch pwned)<script>" + "я" * 30
MODEL = '=cmd|../"{x}", é' + "模型" * 60


def test_names_stay_text_in_a_path_with_spaces(tmp_path):
    work = tmp_path / "my work"
    write_mugs(work / "mugs")
    table = pd.read_csv(work / "mugs/labels.csv").rename(columns={"shape": "a/b $"})
    labels = {
        "red": "=1+1",
        "green": r"$x^{\bad$",
        "blue": "<script>alert(1)</script>",
        "white": "-2",
    }
    table.replace({"colour": labels}).to_csv(work / "mugs/labels.csv", index=False)
    project = Project(
        tmp_path / "elsewhere",
        copy_workflow(tmp_path / "the code"),
        run={
            "datasets": [DATASET],
            "models": [MODEL],
            "experiments": ["interactions", "desiderata"],
        },
        evaluation={"supports": ["cross"]},
        datasets={DATASET: MUGS | {"concepts": ["colour", "a/b $", "pose"]}},
        models={MODEL: {"backend": "pixels", "size": 4}},
    )
    project.run("--directory", work)
    assert not list(tmp_path.rglob("pwned"))
    metrics = pd.read_csv(work / "results/metrics.csv")
    assert set(zip(metrics["dataset"], metrics["model"], strict=True)) == {(DATASET, f"'{MODEL}")}
    assert {"'=1+1", "-2", labels["green"]} <= set(
        pd.read_csv(work / "results/tables/counts.csv")["label"]
    )
    assert (work / "results/report.html").read_text().count("<script>") == 1

    project.run("--directory", work, "--report", tmp_path / "snakemake.html")
    page = (tmp_path / "snakemake.html").read_text()
    assert "with its 95% interval over folds" in page
    assert "says how to read it" in page


@given(st.text(min_size=1), st.text(min_size=1))
def test_slugs_are_safe_and_distinct(first, second):
    assert (slug(first) == slug(second)) == (first == second)
    assert slug(first)[0] not in ".-"
    assert not set(slug(first)) & set("/\\{} ,='\"$%\0")


@pytest.mark.parametrize("source", ["folder", "git"])
def test_as_a_module(tmp_path, source):
    snakefile = repr(str(ROOT / "workflow" / "Snakefile"))
    if source == "git":
        clone = copy_workflow(tmp_path / "remote")
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=t", "-c", "user.email=t@t.test", "commit", "-m", "t"],
            ["tag", "v1"],
        ):
            subprocess.run(["git", *command], cwd=clone, check=True, capture_output=True)
        snakefile = f"gitfile({str(clone)!r}, path='workflow/Snakefile', tag='v1')"
    (tmp_path / "theirs.yaml").write_text(yaml.safe_dump({"audit": SMALL, "unrelated": 1}))
    (tmp_path / "Snakefile").write_text(
        'configfile: "theirs.yaml"\n'
        f'module composcope:\n    snakefile: {snakefile}\n    config: config["audit"]\n'
        "use rule * from composcope as cs_*\n"
        'rule mine:\n    input: rules.cs_embeddings.input\n    output: touch("done")\n'
    )
    run = subprocess.run(
        [sys.executable, "-m", "snakemake", "--cores", "2", "mine"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr[-3000:]
    assert (tmp_path / "results/embeddings/small/pixels.h5").exists()


@pytest.mark.parametrize("gpus", [1, 2])
def test_local_encoders_get_few_enough_threads_for_every_gpu(tmp_path, gpus):
    environment = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus)))}
    output = Project(tmp_path).run("--dry-run", "embeddings", environment=environment).output
    assert f"local_threads={2 // gpus}, local_encoders=1" in output


def test_the_catalogue_finds_what_it_wants():
    assert all((ROOT / name).exists() for name in ("workflow/Snakefile", "config/README.md"))
    assert yaml.safe_load((ROOT / ".snakemake-workflow-catalog.yml").read_text())["usage"]["report"]
    assert all(
        word in (ROOT / "README.md").read_text().lower() for word in ("snakemake", "workflow")
    )
