"""Run Snakemake, and show its stages and progress in place of a block for each job."""

import re
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterable

from tqdm import tqdm

_STARTED = re.compile(r"(?:local)?rule (\w+):")
_DONE = re.compile(r"(\d+) of (\d+) steps \(.*\) done$")
_STAMPS = re.compile(r"stamp +(\d+)")
_OWN_MESSAGE = re.compile(r"composcope( warning)?: |\[[a-z_]+ .*?\] ")
_JOBS_BAR = re.compile(r"(.+: +\d+%)\|.*\| (\S+)")
_NO_STAGES = ("stamp", "all", "default", "embeddings", "metrics", "fetch")
_TAIL, _WIDEST = 40, 1000


def run_briefly(command: list[str]) -> tuple[int, bool]:
    """The exit status, and whether all that was asked for has been made."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as process:
        assert process.stderr is not None
        # Ctrl-C reaches Snakemake by itself, and it needs time to tidy up.
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        last_lines, complete = follow(process.stderr)
    if process.returncode:
        print(
            why_it_failed(last_lines),
            "For all of the output, add --full-log.",
            sep="\n",
            file=sys.stderr,
        )
    elif not complete:
        # No jobs were to be run, as with --list-rules, so this output is what was asked for.
        print(*last_lines, sep="\n", file=sys.stderr)
    return process.returncode, complete and not process.returncode


def follow(lines: Iterable[str]) -> tuple[list[str], bool]:
    """Name each stage as it begins, above a progress bar. Returns the last lines, and whether the
    run was completed."""
    last_lines: deque[str] = deque(maxlen=10 * _TAIL)
    begun, complete = set(_NO_STAGES), False
    layout = "{n_fmt} of {total_fmt} jobs |{bar:20}| {elapsed}{postfix}"
    with tqdm(total=1, bar_format=layout, disable=None, leave=False) as bar:
        # Stamps take no time, and would make the run look further on than it is.
        share, stamps, stamped = 0.0, 0, 0
        for line in filter(None, map(str.rstrip, lines)):
            if own_bar := _JOBS_BAR.match(line):
                bar.set_postfix_str(" ".join(own_bar.groups()))
            else:
                last_lines.append(line)
            if (started := _STARTED.fullmatch(line)) and started[1] not in begun:
                begun.add(started[1])
                bar.write(f"{share:4.0%}  {started[1].replace('_', ' ')}", sys.stderr)
            elif planned := _STAMPS.fullmatch(line):
                stamps = int(planned[1])
            elif line.startswith("Finished") and line.endswith("(Rule: stamp)"):
                stamped += 1
            elif done := _DONE.search(line):
                bar.n, bar.total = int(done[1]) - stamped, max(int(done[2]) - stamps, 1)
                share, complete = bar.n / bar.total, done[1] == done[2]
                bar.set_postfix_str("")
            elif line.startswith("Nothing to be done"):
                bar.write("Nothing to be done: the results are up to date.", sys.stderr)
                complete = True
            elif _OWN_MESSAGE.match(line):
                bar.write(line if line.startswith("composcope") else f"      {line}", sys.stderr)
    return list(last_lines), complete


def why_it_failed(lines: list[str]) -> str:
    """The workflow repeats its own errors after Snakemake's last word on the jobs."""
    text = "\n".join(line[:_WIDEST] for line in lines)
    ending = text.rpartition("Exiting because a job execution failed")[2]
    _, prefix, cause = ending.partition("composcope error")
    return (
        prefix + cause.partition("\nComplete log")[0].partition("\nWorkflowError")[0]
        if prefix
        else "\n".join(text.splitlines()[-_TAIL:])
    )
