"""What tests/slurm.sh expects of its run."""

import re
import sys
from pathlib import Path

import pandas as pd

work = Path(sys.argv[1])
jobs = [
    dict(re.findall(r"(\w+)=(\S+)", line)) | {"line": line}
    for line in (work / "jobs.txt").read_text().splitlines()
]
encoding = [job for job in jobs if job["Comment"].startswith("rule_encode")]
failed = [job for job in jobs if job["JobState"] == "FAILED"]

assert all(("gpu" in job["line"].split("TresPer", 1)[-1][:30]) == (job in encoding) for job in jobs)
assert sum(job["JobState"] == "COMPLETED" for job in encoding) == 2
assert {job["NumCPUs"] for job in encoding} == {"8"}
assert all("broken" in job["Comment"] for job in failed)
assert sorted(job["MinMemoryNode"] for job in failed) == ["12000M"] * 2 + ["24000M"] * 2
assert sum("measure" in job["Comment"] for job in jobs) == 1
assert "composcope error in encode tiny broken: Cannot load" in (work / "run.log").read_text()
scattered, single = (
    pd.read_csv(work / place / "results/metrics/tiny/resnet18.csv")
    for place in ("cluster", "local")
)
pd.testing.assert_frame_equal(scattered, single, atol=1e-3)
print(
    f"Slurm: {len(jobs)} jobs, of which {len(encoding)} had the GPU and {len(failed)} failed as "
    "meant."
)
