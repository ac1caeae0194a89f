"""No file of the user's is lost, no old result passes for a new one, and no key is wrong."""

import shutil

import pytest

from composcope import audit, cli
from composcope.common.names import slug
from composcope.files.digests import files_in
from composcope.files.ledger import Ledger
from composcope.files.unrecorded import DATA_TABLES
from planted import additive, grid
from workflows import MUGS, Project, copy_workflow, write_mugs

pytestmark = pytest.mark.workflow


def visible(folder):
    names = (path.relative_to(folder).as_posix() for path in files_in(folder))
    return {name for name in names if not name.startswith((".state", "logs"))}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("finished"), run={"experiments": ["circles"]})
    project.run()
    return project


@pytest.fixture
def project(finished, tmp_path):
    shutil.copytree(finished.folder, tmp_path / "copy")
    return Project(tmp_path / "copy", run={"experiments": ["circles"]})


@pytest.mark.parametrize(
    "name", ["figures/mine.png", "tables/labels.csv", "metrics.csv", "embeddings/small/pixels.h5"]
)
def test_the_workflow_stops_at_a_file_of_the_users(project, name):
    (project.folder / "results" / name).write_text("mine")
    project.change(evaluation={"seed": 1})
    run = project.run(succeed=False)
    assert f"'results/{name}' would be replaced" in run.output
    assert not run.rules
    assert (project.folder / "results" / name).read_text() == "mine"


def test_a_file_that_arrives_during_a_run_is_kept(project, tmp_path):
    project.root = copy_workflow(tmp_path / "code")
    with (project.root / "workflow/composcope/report/page.py").open("a") as file:
        file.write("\nEDITED = True\n")
    with (project.root / "workflow/composcope/evaluation/comparison.py").open("a") as file:
        file.write(
            "\nimport os\nos.makedirs('results/figures', exist_ok=True)\n"
            "open('results/figures/late.png', 'w').close()\n"
        )
    assert "late.png" in project.run(succeed=False).output
    assert (project.folder / "results/figures/late.png").exists()


def make_like_first_release(results):
    """0.1.0 kept no record of its files, and wrote fewer tables."""
    shutil.rmtree(results / ".state/written")
    for path in (results / "tables").iterdir():
        if path.name.removesuffix(".csv") not in DATA_TABLES:
            path.unlink()


@pytest.mark.parametrize("recorded", [True, False])
def test_no_result_of_an_earlier_config_stays(project, recorded, monkeypatch):
    results = project.folder / "results"
    if not recorded:
        make_like_first_release(results)
    (results / "notes.txt").write_text("mine")
    models = {"raw": {"backend": "pixels", "size": 2}}
    project.change(run={"models": ["raw"], "experiments": []}, models=models)
    project.run("embeddings")
    assert visible(results) == {"notes.txt", "data/small.h5", "embeddings/small/raw.h5"}

    monkeypatch.chdir(project.folder)
    assert cli.main(["store", "prune", "--yes"]) == 0
    project.change(run={"models": ["pixels"]})
    assert project.run().encoded == 0
    assert not any("raw" in name or "circles" in name for name in visible(results))
    assert "Nothing to be done" in project.run().output


def test_a_result_is_a_copy_however_large(tmp_path):
    (tmp_path / "stored").write_bytes(bytes(2**24 + 1))
    ledger, target = Ledger(tmp_path / "results"), tmp_path / "results/large.h5"
    ledger.publish(tmp_path / "stored", target)
    assert ledger.foreign([target]) == []
    with target.open("r+b") as file:
        file.write(b"edited")
    assert not any((tmp_path / "stored").read_bytes()[:6])
    assert ledger.foreign([target]) == [target]


@pytest.mark.parametrize("recorded", [True, False])
def test_an_audit_replaces_its_own_files_and_no_others(tmp_path, recorded):
    labels, out = grid(3, 3), tmp_path / "out"
    with pytest.warns(UserWarning):
        first, second = (
            audit(additive(labels), labels, "lda", shuffles=0, supports=supports, repair=False)
            for supports in (["cross"], [])
        )
    first.save(out, dataset="old")
    if not recorded:
        make_like_first_release(out)
    (out / "tables/mine.csv").write_text("mine")
    second.save(out)
    second.save(tmp_path / "fresh")
    assert visible(out) == visible(tmp_path / "fresh") | {"tables/mine.csv"}

    (out / "metrics.csv").write_text("mine")
    with pytest.raises(ValueError, match=r"metrics\.csv' would be replaced"):
        first.save(out)
    assert (out / "metrics.csv").read_text() == "mine"


def test_the_command_checks_its_folder_before_reading_anything(tmp_path, capsys):
    (tmp_path / "metrics.csv").write_text("mine")
    assert cli.main(["audit", "absent.npy", "--out", str(tmp_path)]) == 2
    assert "metrics.csv' would be replaced" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("shutil.copy('mugs/red/star_0.png', 'mugs/blue/star_0.png')", "star_0.png changed while"),
        ("open(__file__, 'a').write('EDITED = True')", "code has changed"),
    ],
)
def test_nothing_is_stored_under_the_key_of_what_has_changed_meanwhile(tmp_path, change, cause):
    root, start = copy_workflow(tmp_path / "code"), '    with create_hdf5(path, "dataset")'
    module = root / "workflow/composcope/files/archive.py"
    module.write_text(module.read_text().replace(start, f"    import shutil; {change}\n{start}"))
    write_mugs(tmp_path / "mugs")
    project = Project(tmp_path, root, run={"datasets": ["mugs"]}, datasets={"mugs": MUGS})
    assert cause in project.run("embeddings", succeed=False).output
    assert not list(tmp_path.glob("store/entries/prepare/*"))


def test_long_names_fit_and_stay_distinct_and_short_ones_do_not_move():
    first, second = slug("模型" * 99 + "a"), slug("模型" * 99 + "b")
    assert first != second
    assert len(first) < 100
    assert slug("a" * 249 + "b") == "a" * 249 + "b"
    assert slug("é 1") == "~C3~A9~201"
