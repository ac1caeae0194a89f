"""The guard around the real plugin's query, with a stand-in for squeue."""

import asyncio
import logging

import pytest
import snakemake_executor_plugin_slurm as plugin

from composcope.pipeline import slurm


@pytest.fixture
def ask(tmp_path, monkeypatch):
    """Ask for the jobs' states, from a command that fails the first six times."""
    script = tmp_path / "squeue"
    script.write_text(
        f'echo >> {tmp_path}/calls; [ "$(wc -l < {tmp_path}/calls)" -gt 6 ] && echo "101|RUNNING"'
    )
    monkeypatch.setattr(plugin, "query_job_status", plugin.job_status_query.query_job_status)
    monkeypatch.setattr(slurm, "_SECONDS_BETWEEN_TRIES", 0)
    return lambda: asyncio.run(plugin.query_job_status(f"sh {script}", logging.getLogger()))[0]


def test_slurm_is_asked_until_it_answers(ask):
    assert ask() is None
    slurm.guard_against_outages()
    assert ask() == {"101": "RUNNING"}


def test_a_long_outage_stops_the_run_with_a_message(ask, monkeypatch):
    monkeypatch.setattr(slurm, "_LONGEST_OUTAGE", 0)
    slurm.guard_against_outages()
    with pytest.raises(RuntimeError, match="Slurm has not answered"):
        ask()
