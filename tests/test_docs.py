"""Run every block of the manual, page by page, in a folder that holds the files that it names."""

import inspect
import os
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import yaml

import composcope
import layouts
from composcope import signatures
from composcope.io.store import Store
from composcope.pipeline.config import load_config
from composcope.registry.analyses import METRICS
from planted import additive, grid
from workflows import ROOT, write_mugs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- dry run -->\n)?```(\w*)\n(.*?)^```", re.M | re.S)


@pytest.fixture(scope="module")
def furnished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("furnished")
    write_mugs(folder / "mugs")
    labels = grid(4, 3, 5).set_axis(["colour", "shape", "pose"], axis=1)
    labels.to_csv(folder / "labels.csv", index=False)
    np.save(folder / "embeddings.npy", additive(labels, noise=0.05))
    np.save(folder / "older.npy", additive(labels, noise=2))
    for write, name in (
        (layouts.czsl, "mit-states"),
        (layouts.waterbirds, "waterbirds"),
        (layouts.celeba, "celeba"),
        (layouts.huggingface, "from-the-hub"),
    ):
        write(folder / "data" / name)
    lines = pd.DataFrame(product(["tea", "rain", "work"], ["Oh, {}!", "{}?", "No {}."], range(4)))
    lines[3] = [f"{tone.format(topic)} {number}" for topic, tone, number in lines.to_numpy()]
    lines.to_csv(folder / "lines.csv", header=["topic", "tone", "take", "line"], index=False)
    (folder / "checkpoints").mkdir()
    torch.save(timm.create_model("resnet18").state_dict(), folder / "checkpoints/epoch_9.pt")
    Store(folder / "store").entry("stage", "key", lambda entry: (entry / "output").touch())
    for name in ("Snakefile", "workflow", "config", "envs", "profiles"):
        (folder / name).symlink_to(ROOT / name)
    return folder


def execute(words):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run = subprocess.run(words, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert run.returncode == 0, f"{words}\n{run.stderr[-3000:]}"


def plan(words):
    if words[0] == "make":
        execute(["make", "--dry-run", "-C", str(ROOT), *words[1:]])
    elif words[0] == "pip":
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
            "optional-dependencies"
        ]
        assert words[:2] == ["pip", "install"]
        assert set(re.findall(r"\w+", words[2])) <= set(extras)
    elif words[0] == "python":
        execute(["python", "-m", "py_compile", str(ROOT / words[1])])
    else:
        # Even a dry run needs conda for this flag. The CI script makes a real conda run.
        execute([*(word for word in words if word != "--use-conda"), "--dry-run"])


@pytest.mark.workflow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.stem
)
def test_every_block_runs(page, furnished, tmp_path, monkeypatch):
    shutil.copytree(furnished, tmp_path, symlinks=True, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    names = {}
    for dry, language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(text, names)
        elif language == "yaml":
            load_config(
                yaml.safe_load(text),
                ROOT / "config/config.yaml",
                ROOT / "workflow/schemas/config.schema.yaml",
            )
            if named := re.match(r"# (\S+\.yaml)\n", text):
                Path(named[1]).write_text(text)
        elif language == "sh":
            for line in text.splitlines():
                (plan if dry else execute)(shlex.split(line, comments=True))
        elif language == "snakemake":
            Path("composcope").symlink_to(ROOT)
            Path("theirs.smk").write_text(text)
            plan(["snakemake", "composcope_all", "--snakefile", "theirs.smk", "--cores", "1"])
        else:
            assert language == "text"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]


def undocumented_keys(text):
    """A key counts only as code of its own, or as a key of YAML: not as a word in a sentence."""

    def keys(schema):
        for name, inner in schema.get("properties", {}).items():
            yield name
            yield from keys(inner)
        for inner in (schema.get(key) for key in ("items", "else", "additionalProperties")):
            yield from keys(inner) if isinstance(inner, dict) else ()

    schema = yaml.safe_load((ROOT / "workflow/schemas/config.schema.yaml").read_text())
    blocks = " ".join(block for _, _, block in BLOCK.findall(text))
    named = re.findall(r"(\w+):", blocks)
    named += [key for path in re.findall(r"`([\w.]+)`", text) for key in path.split(".")]
    return {key for part in (schema, *schema["$defs"].values()) for key in keys(part)} - {*named}


def test_every_config_key_is_documented():
    text = (ROOT / "docs/config.md").read_text()
    assert undocumented_keys(text) == set()
    assert undocumented_keys(text.replace("`control`", "control")) == {"control"}


def test_the_reference_has_every_public_name():
    text = "".join((ROOT / "docs" / page).read_text() for page in ("api.md", "signatures.md"))
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", text))))
    for module in (composcope, signatures):
        for name in {*module.__all__, *dir(composcope)} & {*dir(module)} - {"__version__"}:
            public = getattr(module, name)
            own = vars(public) if inspect.isclass(public) else inspect.signature(public).parameters
            # scikit-learn adds its set_*_request methods to every estimator.
            members = {each for each in own if not each.startswith(("_", "set_"))}
            assert {name, *members} <= words


def test_the_report_and_the_manual_cite_the_same_published_figures():
    figures = [metric.published for metric in METRICS.values() if metric.published]
    row = " | ".join(f"*{figure}*" for figure in figures)
    assert f"pretrained models* | {row}" in (ROOT / "docs/paper.md").read_text()


def test_every_name_in_the_reference_imports():
    tables = (ROOT / "docs/api.md").read_text().split("## The rest of the library")[1]
    homes = ["composcope", "composcope:ConceptModel", "composcope.signatures"]
    rows = [re.findall(r"^\| (`.*?) \|", part, re.M) for part in tables.split("\n|---")[1:]]
    fitted = composcope.ConceptModel().fit(
        pd.DataFrame(additive(grid(3, 3))).add_prefix("x"), grid(3, 3)
    )
    for home, cells in zip(homes, rows, strict=True):
        assert cells
        for name in re.findall(r"`([\w.]+)[(`]", " ".join(cells)):
            if home.endswith("ConceptModel"):
                assert hasattr(fitted, name)
            else:
                assert pkgutil.resolve_name(f"{home}.{name}")
    for page in PAGES:
        for name in re.findall(r"`(composcope\.(?!yaml)[\w.]+)`", page.read_text()):
            assert pkgutil.resolve_name(name)


def test_the_way_of_a_number_names_real_functions():
    text = (ROOT / "docs/architecture.md").read_text().split("## One number")[1].split("\n## ")[0]
    names = re.findall(r"`(\w+(?:\.\w+)+)`", text)
    assert len(names) > 12
    for name in names:
        if not name.endswith((".csv", ".py")):
            assert pkgutil.resolve_name(f"composcope.{name}")
