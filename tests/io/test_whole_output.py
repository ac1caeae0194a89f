"""Output is whole or absent, and a damaged file is named."""

import multiprocessing
import os
import signal
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from composcope import ConceptModel, cli
from composcope.io.disk import files_in
from composcope.pipeline.config import load_config
from composcope.report import folder as folders
from composcope.signatures import Signature
from planted import additive, grid
from workflows import ROOT

LABELS = grid(4, 4, 3, repeats=2)
FORK = multiprocessing.get_context("fork")
forks = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Stand-ins for the files of two audits, which share some names but no content."""
    folder = tmp_path_factory.mktemp("made")
    for name in ("old", "new"):
        paths = ["metrics.csv", "report.html", *(f"tables/{n}.csv" for n in range(12))]
        for path in [*paths, *(f"figures/{name}--{n}.png" for n in range(12))]:
            (folder / name / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / name / path).write_text(f"{name} {path}")
    return folder


def content(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and ".state" not in path.parts]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def publish(source, target, killed_at=None):
    """Killed just before its nth change of a folder's entries."""
    steps = count()

    def counted(function):
        def step(*arguments, **options):
            if next(steps) == killed_at:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)

        return step

    os.replace, os.unlink = counted(os.replace), counted(os.unlink)
    folders.publish(source, target)


def in_processes(*calls):
    processes = [FORK.Process(target=publish, args=arguments) for arguments in calls]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


@forks
def test_an_audit_that_is_killed_leaves_no_unmarked_mixture(made, tmp_path):
    old, new = content(made / "old"), content(made / "new")
    marked = 0
    for moment in np.linspace(0, 5 * len(files_in(made / "new")), 20).astype(int):
        target = tmp_path / str(moment)
        folders.publish(made / "old", target)
        assert in_processes((made / "new", target, moment))[0] in (0, -signal.SIGKILL)
        incomplete = (target / "INCOMPLETE.txt").exists()
        assert incomplete or content(target) in (old, new)
        marked += incomplete
        folders.publish(made / "new", target)
        assert content(target) == new and not [*target.rglob("*.partial")]
    assert marked >= 15


@forks
def test_audits_at_once_leave_one_of_them(made, tmp_path):
    assert in_processes(*[(made / name, tmp_path) for name in ("old", "new") * 2]) == [0] * 4
    assert content(tmp_path) in (content(made / "old"), content(made / "new"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit e.npy --labels l.csv --out x --heads ./x", "named twice"),
        ("fit e.npy --labels l.csv --out l.csv --force", "named twice"),
        ("fit e.npy --labels l.csv --out file/x", "is a file"),
        ("audit e.npy --labels l.csv --out file/x", "is a file"),
        ("audit e.npy --labels l.csv --out /proc/x", "Cannot write"),
    ],
)
def test_bad_outputs_are_refused_before_any_reading(
    tmp_path, monkeypatch, capsys, arguments, cause
):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    if "/proc" in arguments and not Path("/proc").is_dir():
        pytest.skip("It needs a folder that nobody can write in.")
    assert cli.main(arguments.split()) != 0
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["model", "signature"])
def test_a_damaged_file_is_named_or_unharmed(tmp_path, kind):
    points, path = additive(LABELS, 6, noise=0.3), tmp_path / "stored.h5"
    if kind == "model":
        ConceptModel().fit(points, LABELS).save(path)
        read = lambda: pd.DataFrame(ConceptModel.load(path).predict(points)).to_numpy()  # noqa: E731
    else:
        Signature.fit(points[:, :2], degree=1).save(path)
        read = lambda: Signature.load(path).score(points[:, :2])  # noqa: E731
    whole, expected, refused = path.read_bytes(), read(), 0
    for place in np.linspace(0, len(whole) - 1, 30).astype(int):
        for data in (whole[:place], whole[:place] + bytes(256) + whole[place + 256 :]):
            path.write_bytes(data)
            try:
                assert (read() == expected).all()
            except ValueError as error:
                assert "stored.h5" in str(error)
                refused += 1
    assert refused > 30


def test_labels_in_a_config_are_read_as_they_are_written(tmp_path):
    text = "datasets: {sprites: {keep: {a: [010, 1_2, no, 1.50]}, rename: {b: {0x1F: 1e3}}}}"
    (path := tmp_path / "config.yaml").write_text(text)
    schema = ROOT / "workflow/schemas/config.schema.yaml"
    config = load_config(yaml.safe_load(text), ROOT / "config/config.yaml", schema, [path])
    assert config["datasets"]["sprites"]["keep"] == {"a": ["010", "1_2", "no", "1.50"]}
    assert config["datasets"]["sprites"]["rename"] == {"b": {"0x1F": "1e3"}}
