"""A guard for Snakemake's Slurm executor, which forgets every job if one poll of Slurm fails.

In the plugin's release 2.8.0, `check_active_jobs` then yields no job, and the run waits for ever.
"""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

_PLUGIN = "snakemake_executor_plugin_slurm"
_SECONDS_BETWEEN_TRIES = 2
# Polls are up to 180 s apart, and squeue forgets a finished job after 300 s. Beyond this, its
# answer could lack a job that the run would then wait for.
_LONGEST_OUTAGE = 100

Query = Callable[[str, Any], Awaitable[tuple[Any, Any]]]


def guard_against_outages() -> None:
    """Make the plugin ask again until Slurm answers, or else stop the run with a message."""
    plugin: Any = sys.modules.get(_PLUGIN)
    query = getattr(plugin, "query_job_status", None)
    if query is not None and query.__module__.startswith(_PLUGIN):
        plugin.query_job_status = _patient(query)


def _patient(query: Query) -> Query:
    async def until_answered(command: str, logger: Any) -> tuple[Any, Any]:
        deadline = time.monotonic() + _LONGEST_OUTAGE
        while True:
            statuses, seconds = await query(command, logger)
            if statuses is not None:
                return statuses, seconds
            if time.monotonic() > deadline:
                raise RuntimeError(
                    f"composcope error: Slurm has not answered for {_LONGEST_OUTAGE} s. Jobs that "
                    "were submitted may still run. Once it is back and they have ended, run again: "
                    "finished work is kept."
                )
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)

    return until_answered
