"""Output is whole or absent, and a damaged file is named."""

import errno
import io
import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from composcope import ConceptModel, cli
from composcope.io.ledger import Ledger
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
        paths = ["metrics.csv", "report.html", *(f"tables/{n}.csv" for n in range(3))]
        for path in [*paths, *(f"figures/{name}--{n}.png" for n in range(3))]:
            (folder / name / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / name / path).write_text(f"{name} {path}")
    return folder


def content(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and ".state" not in path.parts]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


WRITES = ("os.rename", "os.remove", "os.mkdir", "open")
FAULT = {}


def inject(event, arguments):
    """Fail at the nth write under a folder."""
    writes = FAULT and event in WRITES and (event != "open" or arguments[2] & os.O_CREAT)
    if writes and str(arguments[0]).startswith(FAULT["folder"]):
        FAULT["left"] -= 1
        if FAULT["left"] == -1 and FAULT["kill"]:
            os.kill(os.getpid(), signal.SIGKILL)
        if FAULT["left"] == -1:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def interrupted(work, folder, moment, kill):
    """Whether the work came to its nth write, where it was killed or given an error."""

    def child():
        FAULT.update(folder=str(folder), left=moment, kill=kill)
        sys.addaudithook(inject)
        with suppress(OSError, ValueError):
            work()
        os._exit(int(FAULT["left"] < 0))

    process = FORK.Process(target=child)
    process.start()
    process.join()
    return process.exitcode != 0


def in_processes(*calls):
    processes = [FORK.Process(target=folders.publish, args=arguments) for arguments in calls]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


@forks
@pytest.mark.parametrize("kill", [False, True])
def test_an_audit_that_fails_at_any_write_leaves_one_whole_set(made, tmp_path, kill):
    mine = {Path("tables/mine.csv"): b"mine"}
    old = content(made / "old") | mine | {Path("figures/new--0.png"): b"in the way"}
    new = content(made / "new") | mine | {Path("set-aside/figures/new--0.png"): b"in the way"}
    outcomes = []
    for moment in count():
        folders.publish(made / "old", target := tmp_path / str(moment))
        for name in ("tables/mine.csv", "figures/new--0.png"):
            (target / name).write_bytes(old[Path(name)])
        if not interrupted(partial(folders.publish, made / "new", target), target, moment, kill):
            break
        if (target / "INCOMPLETE.txt").exists():
            folders.check_folder(target)
        elif kill:
            assert content(target) in (old, new)
        outcomes.append([old, new].index(content(target)))
        folders.publish(made / "new", target)
        assert content(target) == new
    assert {*outcomes} == {0, 1} and len(outcomes) > 40


@forks
@pytest.mark.parametrize("kill", [False, True])
def test_a_workflow_that_fails_at_any_write_keeps_the_last_report_whole(made, tmp_path, kill):
    def run(name, results):
        ledger = Ledger(results)
        ledger.retire(ledger.files())
        for part in ("metrics.csv", "tables", "figures", "report.html"):
            ledger.publish(made / name / part, results / part)

    def sets(results):
        found = content(results)
        return {name: data for name, data in found.items() if name.parts[0] != "earlier"}, content(
            results / "earlier"
        )

    old, new = content(made / "old"), content(made / "new")
    for moment in count():
        for name in ("new", "old"):
            run(name, results := tmp_path / str(moment))
        if not interrupted(partial(run, "new", results), results, moment, kill):
            break
        Ledger(results).retire([])
        assert old in sets(results)
    assert sets(results) == (new, old) and moment > 40


def test_a_read_only_subfolder_leaves_the_earlier_audit_whole(made, tmp_path, monkeypatch):
    folders.publish(made / "old", tmp_path)

    # File modes do not stop root, as whom CI may run.
    def guarded(dir):
        if dir.name == "tables" and dir.parent == tmp_path:
            raise PermissionError(errno.EACCES, "Permission denied")
        return io.BytesIO()

    monkeypatch.setattr("composcope.io.disk.TemporaryFile", guarded)
    with pytest.raises(ValueError, match=r"Cannot write in .*tables"):
        folders.publish(made / "new", tmp_path)
    assert content(tmp_path) == content(made / "old")


@forks
def test_audits_at_once_leave_one_of_them(made, tmp_path):
    assert in_processes(*[(made / name, tmp_path) for name in ("old", "new") * 2]) == [0] * 4
    assert content(tmp_path) in (content(made / "old"), content(made / "new"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit e.npy --labels l.csv --out x --export ./x", "named twice"),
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
