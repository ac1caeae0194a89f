"""Awkward names and places, the workflow as a module, and Snakemake's own report."""

import os
import re
import subprocess
import sys
from itertools import product
from urllib.parse import unquote

import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from composcope.util.messages import slug
from workflows import MUGS, ROOT, SMALL, Project, copy_workflow, write_mugs

pytestmark = pytest.mark.workflow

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
    project.run("--directory", work, real=True)
    assert not list(tmp_path.rglob("pwned"))
    metrics = pd.read_csv(work / "results/metrics.csv")
    assert set(zip(metrics["dataset"], metrics["model"], strict=True)) == {(DATASET, f"'{MODEL}")}
    assert {"'=1+1", "-2", labels["green"]} <= set(
        pd.read_csv(work / "results/tables/counts.csv")["label"]
    )
    assert (work / "results/report.html").read_text().count("<script>") == 1

    project.run("--directory", work, "--report", tmp_path / "snakemake.html")
    page = (tmp_path / "snakemake.html").read_text()
    assert "with its 95% interval" in page
    assert "says how to read it" in page


def collisions(make):
    names = ["".join(each) for each in product("a_ /é~2F.-", repeat=3)]
    return len(names) - len({*map(make, names)})


def test_no_two_names_share_a_slug():
    assert collisions(slug) == 0
    assert collisions(lambda name: re.sub(r"\W", "_", name)) > 0


@given(st.text(min_size=1))
def test_slugs_are_safe_and_can_be_read_back(first):
    assert "~~" in slug(first) or unquote(slug(first).replace("~", "%")) == first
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


@pytest.mark.parametrize(
    ("model", "device", "gpus"),
    [("resnet18", "auto", 1), ("resnet18", "cpu", 0), ("pixels", "auto", 0)],
)
def test_only_a_network_on_a_gpu_asks_for_one(tmp_path, model, device, gpus):
    project = Project(tmp_path, run={"models": [model]}, embedding={"device": device})
    assert re.findall(r"\bgpu=(\d)", project.run("--dry-run").output) == [str(gpus)]


@pytest.mark.parametrize(
    ("qstat", "state"),
    [
        ("echo job_state = R", "running"),
        ("echo job_state = F; echo Exit_status = 0", "success"),
        ("echo job_state = F; echo Exit_status = 271", "failed"),
        ("echo job_state = F", "failed"),
        ("echo qstat: Unknown Job Id >&2; exit 153", "failed"),
        ("echo cannot connect to server >&2; exit 1", "running"),
    ],
)
def test_the_generic_profile_notices_a_killed_job(tmp_path, qstat, state):
    (tmp_path / "qstat").write_text(f"#!/bin/sh\n{qstat}\n")
    (tmp_path / "qstat").chmod(0o755)
    profile = ROOT / "profiles/generic"
    script = (
        profile
        / yaml.safe_load((profile / "config.yaml").read_text())["cluster-generic-status-cmd"]
    )
    printed = subprocess.check_output(
        [script, "7"], env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, text=True
    )
    assert printed == f"{state}\n"


def test_make_finds_conda_when_the_variable_names_its_folder(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/conda").touch(0o755)
    command = ["make", "--dry-run", "--always-make", "run-conda"]
    printed = subprocess.check_output(
        command, cwd=ROOT, env=os.environ | {"CONDA": str(tmp_path)}, text=True
    )
    assert f'"{tmp_path}/bin/conda" env create' in printed


def catalogue_checks(root):
    """What the workflow catalogue does: read the usage, then lint and draw workflow/Snakefile."""
    usage = yaml.safe_load((root / ".snakemake-workflow-catalog.yml").read_text())["usage"]
    assert usage["software-stack-deployment"]["conda"]
    assert "config.yaml" in (root / "config/README.md").read_text()
    snakemake = [sys.executable, "-m", "snakemake", "--snakefile", "workflow/Snakefile"]
    subprocess.run([*snakemake, "--lint"], cwd=root, check=True, capture_output=True)
    graph = subprocess.check_output([*snakemake, "--rulegraph"], cwd=root, text=True)
    assert {"encode", "probes", "circles", "figures"} <= set(re.findall(r'label = "(\w+)"', graph))


def test_the_catalogues_checks_pass_and_notice_a_rule_without_an_environment(tmp_path):
    root = copy_workflow(tmp_path / "code")
    (root / ".snakemake-workflow-catalog.yml").symlink_to(ROOT / ".snakemake-workflow-catalog.yml")
    catalogue_checks(root)
    rules = root / "workflow/rules/0_template.smk"
    rules.write_text(re.sub(r"    conda:\n.*\n", "", rules.read_text()))
    with pytest.raises(subprocess.CalledProcessError):
        catalogue_checks(root)
