"""The declarations are all that an analysis needs, and results carry their own facts."""

import ast
import graphlib
import os
import re
import subprocess
import sys
import textwrap
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from composcope import ConceptModel, audit
from composcope.core.sample import Sample
from composcope.core.space import encode_labels
from composcope.core.training import train
from composcope.pipeline.hashes import PACKAGE, SCOPES, encoder_files
from composcope.registry.analyses import ANALYSES
from composcope.registry.datasets import BACKENDS
from planted import additive, grid
from workflows import ROOT, Project, copy_workflow

PLANTED = """
import itertools, numpy as np, composcope
codes = np.array([*itertools.product(range(2), repeat=6)])
print(composcope.audit(6.0 * codes, codes, "lda", supports=[]).value("factor_length"))
"""


@pytest.mark.workflow
def test_the_manuals_new_analysis_reaches_the_tables_the_report_and_audit(tmp_path):
    section = (ROOT / "docs/architecture.md").read_text().partition("## Adding an analysis")[2]
    module, declaration, rule = re.findall(r"```\w+\n(.*?)```", section, re.S)[:3]
    root = copy_workflow(tmp_path / "code")
    (root / module.splitlines()[0].removeprefix("# ")).write_text(module)
    declarations, start = root / "workflow/composcope/registry/analyses.py", "ANALYSES = (\n"
    declarations.write_text(
        declarations.read_text().replace(start, start + textwrap.indent(declaration, "    "))
    )
    with (root / "workflow/rules/3_measure.smk").open("a") as file:
        file.write(f"\n\n{rule}")

    project = Project(tmp_path / "work", root)
    project.run()
    assert project.table("metrics.csv").query("metric == 'factor_length'")["value"].item() > 0
    assert "factor_length" in (project.folder / "results/report.html").read_text()
    environment = os.environ | {"PYTHONPATH": str(root / "workflow")}
    printed = subprocess.check_output([sys.executable, "-c", PLANTED], env=environment)
    assert float(printed) == pytest.approx(3)


def test_every_metric_and_table_is_declared():
    labels = grid(4, 4, 3, repeats=2)
    result = audit(
        additive(labels, noise=1), labels, "lda", shuffles=0, supports=["cross"], experiments="all"
    )
    made = [each for each in ANALYSES if each.needs != "nothing" and not each.scenes]
    made = [each for each in made if not each.needs_batch]
    assert set(result.metrics["metric"]) == {
        metric.name for each in made for metric in each.metrics
    }
    declared = {name for each in made for name in each.tables}
    common = {
        "metrics",
        "splits",
        "deviations",
        "associations",
        "provenance",
        "datasets",
        "counts",
        "to_collect",
        "gaps",
    }
    assert set(result.tables) - {"notes"} == (declared | common) - {"untrained_values", "forecast"}


@cache
def imported_directly(path):
    files = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("composcope."):
            stem = PACKAGE.joinpath(*node.module.split(".")[1:])
            files += [stem.with_suffix(".py"), *(stem / f"{n.name}.py" for n in node.names)]
    return {*filter(Path.exists, files)}


def imported_by(path):
    """The package's files that a file imports, directly or not."""
    found = {path}
    while more := set().union(*map(imported_directly, found)) - found:
        found |= more
    return found


def package_of(path):
    return path.relative_to(PACKAGE).with_suffix("").parts[0]


def test_no_packages_import_each_other():
    imports = {}
    for path in PACKAGE.rglob("*.py"):
        others = {*map(package_of, imported_by(path))} - {package_of(path)}
        imports.setdefault(package_of(path), set()).update(others)
    assert "io" in imports["signatures"]
    graphlib.TopologicalSorter(imports).prepare()


@pytest.mark.parametrize("module", SCOPES)
def test_a_stages_hash_covers_all_the_code_that_it_imports(module):
    entries = [analysis.run.partition(":")[0] for analysis in ANALYSES]
    names = [f"pipeline.{module}", *entries * (module == "analysis_stages")]
    for name in names:
        assert imported_by(PACKAGE / f"{name.replace('.', '/')}.py") <= {*SCOPES[module].files()}


@pytest.mark.parametrize("backend", [name for own in BACKENDS.values() for name in own.values()])
def test_an_encoders_key_covers_its_backend_and_no_other_librarys(backend):
    hashed = {*encoder_files(backend)}
    left_out = imported_by(PACKAGE / f"encoders/{backend}_backend.py") - hashed
    # Types, messages and progress bars.
    assert {path.stem for path in left_out} <= {"arrays", "settings", "messages", "progress"}
    assert len([path for path in hashed if path.stem.endswith("_backend")]) <= 2


def test_an_unknown_probe_is_refused():
    sample = Sample(additive(grid(2, 2)), *encode_labels(grid(2, 2)))
    with pytest.raises(ValueError, match="Unknown trained probe 'ldb'"):
        train(sample, "ldb", np.ones(4, bool))


def test_a_supports_name_does_not_make_it_random():
    labels = grid(4, 5, 3)
    named = {"name": "size cross", "combinations": [{"a": 0}, {"b": 0}]}
    result = audit(additive(labels), labels, "lda", shuffles=0, supports=[named, {"size": 3}])
    flags = result.tables["desiderata"].groupby("support")["random"].all()
    assert flags.to_dict() == {"size 3": True, "size cross": False}
    assert "Training on a random" not in result._repr_html_()


@pytest.mark.workflow
def test_figures_never_fall_back_on_another_scoring(tmp_path):
    labels = grid(5, 4)
    labels.to_csv(tmp_path / "labels.csv", index=False)
    np.save(tmp_path / "x.npy", additive(labels, noise=0.1))
    evaluations = [{"probe": "lda", "scoring": scoring} for scoring in ("held_out", "paper")]
    dataset = {"kind": "embeddings", "labels": "labels.csv", "embeddings": "x.npy"}
    project = Project(
        tmp_path, run={"datasets": ["d"], "evaluations": evaluations}, datasets={"d": dataset}
    )
    project.run()
    assert set(project.table("tables/spectra.csv")["scoring"]) == {"paper"}
    figures = " ".join(path.name for path in (tmp_path / "results/figures").iterdir())
    assert "d--r2.png" in figures
    assert not re.search("spectra|components", figures)


@pytest.mark.workflow
def test_the_workflows_readout_is_the_one_that_fit_gives(tmp_path):
    labels = grid(3, 3, repeats=12)
    points = additive(labels, noise=2)
    labels["a"] = 10 * labels["a"] + np.random.default_rng(0).random(len(labels))
    labels.to_csv(tmp_path / "labels.csv", index=False)
    np.save(tmp_path / "x.npy", points.astype(np.float32))
    options = {"targets": ["a"], "bin": {"a": 3}, "priors": "equal"}
    dataset = {"kind": "embeddings", "labels": "labels.csv", "embeddings": {"m": "x.npy"}}
    run = {"datasets": ["d"], "repair": True}
    Project(tmp_path, run=run, datasets={"d": dataset | options}).run("results/readouts/d/m.h5")
    saved = ConceptModel.load(tmp_path / "results/readouts/d/m.h5")
    direct = ConceptModel().fit(points.astype(np.float32), labels, **options)
    assert np.allclose(saved.predict_proba(points), direct.predict_proba(points))
    assert saved.score(points, labels) == direct.score(points, labels) > 0.5
