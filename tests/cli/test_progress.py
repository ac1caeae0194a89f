"""`composcope run`, as a user sees it."""

import subprocess
import sys

import pytest
import yaml

from workflows import SMALL, merged

pytestmark = pytest.mark.workflow


def run(folder, *words, **changes):
    (folder / "composcope.yaml").write_text(yaml.safe_dump(merged(SMALL, changes)))
    command = [sys.executable, "-m", "composcope", "run", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_a_run_shows_its_stages_and_ends_with_the_findings(tmp_path):
    first = run(tmp_path)
    stages = [line.split()[-1] for line in first.stderr.splitlines() if line[3:4] == "%"]
    assert stages.index("encode") < stages.index("pairs") < stages.index("report")
    assert "\n  0%  " in first.stderr
    assert "jobid" not in first.stderr and len(first.stderr.splitlines()) < 30
    assert "What next?" in first.stdout
    assert first.stdout.endswith(f"Report: {tmp_path / 'results/report.html'}\n")
    assert run(tmp_path).stdout == first.stdout
    assert run(tmp_path, "embeddings").stdout == ""
    assert "jobid" in run(tmp_path, "--full-log", "--forcerun", "html_report").stderr


def test_an_option_that_runs_no_job_keeps_its_output(tmp_path):
    listed = run(tmp_path, "--list-rules")
    assert "orthogonality" in listed.stdout + listed.stderr


def test_a_failure_says_why(tmp_path):
    failed = run(tmp_path, "fetch", "--config", "stroe=x")
    assert failed.returncode == 1 and "Did you mean 'store'" in failed.stderr
    missing = {"small": {"keep": {"colour": ["mauve"]}}}
    failed = run(tmp_path, "embeddings", datasets=missing)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "mauve" in "".join(failed.stderr.splitlines()[-4:])
    assert "jobid" not in failed.stderr
