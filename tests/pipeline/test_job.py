"""What decides a job's key, and when a stamp is renewed: in one process, without Snakemake."""

import json
import os
from pathlib import Path

import pytest

from composcope.io.ledger import Ledger
from composcope.io.store import Store
from composcope.pipeline import stamps
from composcope.pipeline.hashes import code_hash
from composcope.pipeline.job import STATE, Job

OUTPUT = Path("results/out.txt")


@pytest.fixture(autouse=True)
def stamp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("one")
    return stamps.renew("analysis", "planned")


def job_of(stamp, code="first", **settings):
    paths = {"stamp": [str(stamp)], "input": ["in.txt"], "output": [str(OUTPUT)]}
    description = {
        "stage": "copy",
        "module": "data_stages",
        "code": code,
        "settings": settings,
        "wildcards": {},
        "paths": paths,
        "outputs": ["output"],
        "store": "store",
    }
    return Job(description, 1, "")


def computes(job, meanwhile=lambda: None):
    """Run a stage that copies its input, and say whether it had to."""
    built = []

    def build(folder):
        built.append((folder / "output").write_text(Path("in.txt").read_text()))
        meanwhile()

    job.cached(build, inputs=["input"])
    assert OUTPUT.read_text() == Path("in.txt").read_text()
    return bool(built)


def test_the_key_covers_code_settings_and_content_but_no_time(stamp):
    assert computes(job_of(stamp))
    os.utime("in.txt", (1e9, 1e9))
    OUTPUT.unlink()
    assert not computes(job_of(stamp))
    assert computes(job_of(stamp, code="second"))
    assert computes(job_of(stamp, seed=1))
    Path("in.txt").write_text("two")
    os.utime("in.txt", (1e9, 1e9))
    assert computes(job_of(stamp))
    Path("in.txt").write_text("one")
    assert not computes(job_of(stamp))


def test_nothing_is_stored_if_an_input_changes_meanwhile(stamp):
    with pytest.raises(ValueError, match="changed while"):
        computes(job_of(stamp), meanwhile=lambda: Path("in.txt").write_text("other"))
    assert not list(Store(Path("store")).root.glob("entries/copy/*"))


def test_nothing_is_stored_if_the_code_is_newer_than_its_hash(stamp):
    os.utime(stamp, (0, 0))
    with pytest.raises(ValueError, match="code has changed"):
        computes(job_of(stamp, code="not the hash of this code"))


def test_a_result_is_the_ledgers_until_the_user_edits_it(stamp):
    computes(job_of(stamp))
    assert Ledger(STATE.parent).in_the_way([OUTPUT]) == []
    OUTPUT.write_text("mine")
    assert Ledger(STATE.parent).in_the_way([OUTPUT]) == [OUTPUT]


def test_a_stamp_lasts_until_the_plan_or_a_watched_file_changes(stamp, monkeypatch):
    def stage(job):
        job.watch([Path("in.txt")])
        computes(job)

    monkeypatch.setattr("composcope.pipeline.job.load", lambda _: stage)
    job_of(stamp).run()
    (receipt,) = STATE.glob("receipts/*.json")
    assert json.loads(receipt.read_text())["uses"][0].startswith("entries/copy/")
    assert stamps.current("analysis", "planned") == stamp
    assert stamps.current("analysis", "another plan") is None
    Path("in.txt").write_text("longer")
    assert stamps.current("analysis", "planned") is None


def test_going_back_to_an_earlier_plan_needs_a_new_stamp():
    stamps.renew("analysis", "another plan")
    assert stamps.current("analysis", "planned") is None


def test_a_code_hash_ignores_comments_docstrings_and_layout():
    def hash_of(text):
        Path("module.py").write_text(text)
        return code_hash([Path("module.py").resolve()])

    plain = hash_of("def f(x):\n    return x + 1\n")
    assert hash_of('"""Words."""\ndef f( x ):\n    "More."\n    return (x+1)  # Why.\n') == plain
    assert hash_of("def f(x):\n    return x + 10\n") != plain
