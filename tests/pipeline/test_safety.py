"""No file of the user's is lost, no old result passes for a new one, and no key is wrong."""

import shutil

import numpy as np
import pytest

from composcope import audit, cli
from composcope.io.disk import files_in
from composcope.io.ledger import Ledger
from composcope.util.messages import slug
from planted import additive, grid
from workflows import MUGS, Project, copy_workflow, write_mugs

pytestmark = pytest.mark.workflow


def visible(folder):
    names = (path.relative_to(folder).as_posix() for path in files_in(folder))
    return {name for name in names if not name.startswith((".state", "logs", "earlier"))}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("finished"), run={"experiments": ["circles"]})
    project.run()
    return project


@pytest.fixture
def project(finished, tmp_path):
    shutil.copytree(finished.folder, tmp_path / "copy")
    return Project(tmp_path / "copy", run={"experiments": ["circles"]})


def test_the_workflow_sets_the_users_files_aside(project):
    names = ["figures/mine.png", "tables/labels.csv", "metrics.csv", "embeddings/small/pixels.h5"]
    results = project.folder / "results"
    for name in names:
        (results / name).write_text("mine")
    project.run("--dry-run")
    assert not (results / "set-aside").exists()
    assert "to results/set-aside" in project.run().output
    assert {(results / "set-aside" / name).read_text() for name in names} == {"mine"}
    assert len(project.table("metrics.csv")) > 10


def test_an_input_of_the_run_is_never_moved(project):
    write_mugs(project.folder / "results/tables")
    mugs = MUGS | {"labels": "results/tables/labels.csv"}
    project.change(run={"datasets": ["mugs"]}, datasets={"mugs": mugs})
    assert "labels.csv' is an input of this run" in project.run(succeed=False).output
    assert (project.folder / "results/tables/red/star_0.png").exists()


def test_a_file_that_arrives_during_a_run_is_kept(project, tmp_path):
    project.root = copy_workflow(tmp_path / "code")
    project.extend(
        "analyses/comparison.py",
        "import os\nos.makedirs('results/figures', exist_ok=True)\n"
        "open('results/figures/late.png', 'w').close()",
    )
    assert "late.png" in project.run().output
    assert (project.folder / "results/set-aside/figures/late.png").exists()


def test_no_result_of_an_earlier_config_stays(project, monkeypatch):
    results = project.folder / "results"
    (results / "notes.txt").write_text("mine")
    models = {"raw": {"backend": "pixels", "size": 2}}
    project.change(run={"models": ["raw"], "experiments": []}, models=models)
    report = (results / "report.html").read_bytes()
    assert "kept in results/earlier/" in project.run("embeddings").output
    assert visible(results) == {"notes.txt", "data/small.h5", "embeddings/small/raw.h5"}

    monkeypatch.chdir(project.folder)
    assert cli.main(["store", "prune", "--yes"]) == 0
    project.change(run={"models": ["pixels"]})
    assert project.run().encoded == 0
    assert not any("raw" in name or "circles" in name for name in visible(results))
    assert "Nothing to be done" in project.run().output
    assert (results / "earlier/report.html").read_bytes() == report
    assert (results / "earlier/tables/pairs.csv").exists()


def test_a_bare_file_as_the_target_is_current_without_snakemakes_records(project):
    project.run("results/metrics.csv")
    shutil.rmtree(project.folder / ".snakemake")
    project.change(datasets={"small": {"keep": {"colour": ["red", "blue", "green"]}}})
    project.run("results/metrics.csv")
    assert len(project.table("tables/counts.csv").query("concept == 'colour'")) == 3


def test_a_result_is_a_copy_however_large(tmp_path):
    (tmp_path / "stored").write_bytes(bytes(2**24 + 1))
    ledger, target = Ledger(tmp_path / "results"), tmp_path / "results/large.h5"
    ledger.publish(tmp_path / "stored", target)
    assert ledger.in_the_way([target]) == []
    with target.open("r+b") as file:
        file.write(b"edited")
    assert not any((tmp_path / "stored").read_bytes()[:6])
    assert ledger.in_the_way([target]) == [target]


def test_an_audit_replaces_its_own_files_and_no_others(tmp_path):
    labels, out = grid(3, 3), tmp_path / "out"
    with pytest.warns(UserWarning):
        first, second = (
            audit(additive(labels), labels, "lda", shuffles=0, supports=supports, repair=False)
            for supports in (["cross"], [])
        )
    first.save(out, dataset="old")
    (out / "tables/mine.csv").write_text("mine")
    second.save(out)
    second.save(tmp_path / "fresh")
    assert visible(out) == visible(tmp_path / "fresh") | {"tables/mine.csv"}

    for text in ("mine", "mine too"):
        (out / "metrics.csv").write_text(text)
        first.save(out)
    kept = {path.name: path.read_text() for path in files_in(out / "set-aside")}
    assert kept == {"metrics.csv": "mine", "metrics-2.csv": "mine too"}


def test_an_audit_never_moves_its_input(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    grid(3, 3, repeats=2).to_csv("metrics.csv", index=False)
    np.save("x.npy", additive(grid(3, 3, repeats=2), noise=0.1))
    assert cli.main(["audit", "x.npy", "--labels", "metrics.csv", "--out", ".", "--no-repair"]) == 2
    assert "metrics.csv' is an input" in capsys.readouterr().err
    assert (tmp_path / "metrics.csv").read_text().startswith("a,b")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("shutil.copy('mugs/red/star_0.png', 'mugs/blue/star_0.png')", "star_0.png changed while"),
        ("open(__file__, 'a').write('EDITED = True')", "code has changed"),
    ],
)
def test_nothing_is_stored_under_the_key_of_what_has_changed_meanwhile(tmp_path, change, cause):
    write_mugs(tmp_path / "mugs")
    root = copy_workflow(tmp_path / "code")
    project = Project(tmp_path, root, run={"datasets": ["mugs"]}, datasets={"mugs": MUGS})
    project.extend(
        "io/archive.py",
        "def create_hdf5(*arguments, before=create_hdf5):\n"
        f"    import shutil; {change}\n"
        "    return before(*arguments)",
    )
    assert cause in project.run("embeddings", succeed=False).output
    assert not list(tmp_path.glob("store/entries/prepare/*"))


def test_long_names_fit_and_stay_distinct_and_short_ones_do_not_move():
    first, second = slug("模型" * 99 + "a"), slug("模型" * 99 + "b")
    assert first != second
    assert len(first) < 100
    assert slug("a" * 249 + "b") == "a" * 249 + "b"
    assert slug("é 1") == "~C3~A9~201"
