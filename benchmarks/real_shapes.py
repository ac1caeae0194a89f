"""The default audit on the shapes that real data has, beside release 0.2.0.

Each measurement runs in a process of its own. The release is taken from git, and is stopped once it
has taken `--patience` seconds.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[1]
RELEASE = "cf545a5"
# The concepts' sizes, the combinations that occur, the rows and the dimension.
SHAPES = {
    "reference": ((4, 3, 3, 4, 4, 4), 2304, 2304, 384),
    "30x70": ((30, 70), 400, 800, 512),
    "300x700": ((300, 700), 4000, 8000, 512),
    "20-binary": ((2,) * 20, 500, 500, 32),
    "40-binary": ((2,) * 40, 6000, 6000, 256),
    "1000x1000": ((1000, 1000), 400_000, 500_000, 16),
    "scenes": ((20, 20, 20, 20), 100_000, 100_000, 768),
    "ordered-scenes": ((20, 20, 20, 20), 100_000, 100_000, 768),
    "50-models": ((4, 3, 3, 4, 3, 3), 1296, 1296, 32),
}
CASES = [*SHAPES, "headline"]


def planted(case: str, like: Path | None) -> tuple[np.ndarray, pd.DataFrame]:
    """Sums of random factors, with noise. The reference is the file `like`, if there is one."""
    if case == "reference" and like:
        with np.load(like) as file:
            return file["embeddings"], pd.DataFrame(file["labels"]).add_prefix("c")
    (sizes, cells, rows, dimension), rng = SHAPES[case], np.random.default_rng(0)
    if case.endswith("binary"):
        codes = rng.integers(2, size=(rows, len(sizes)))
    else:
        chosen = rng.choice(np.prod(sizes), cells, replace=False)
        codes = np.transpose(np.unravel_index(np.resize(chosen, rows), sizes))
    points = 2 * rng.normal(size=(rows, dimension))
    for size, column in zip(sizes, codes.T, strict=True):
        points += rng.normal(size=(size, dimension))[column]
    return points.astype(np.float32), pd.DataFrame(codes).add_prefix("c")


def measure(case: str, like: Path | None) -> None:
    import composcope
    from composcope.api import named_results

    warnings.simplefilter("ignore")
    points, labels = planted("reference" if case == "headline" else case, like)
    if case == "50-models":
        from composcope.report.folder import write_folder

        one = composcope.audit(points, labels)
    start, cpu = time.perf_counter(), time.process_time()
    if case == "headline":
        composcope.headline(points, labels)
    elif case == "50-models":
        with tempfile.TemporaryDirectory() as folder:
            write_folder(Path(folder), named_results({f"m{n}": one for n in range(50)}, "data"))
    elif case.endswith("scenes"):
        objects = {"colour": ["c0", "c2"], "shape": ["c1", "c3"]}
        composcope.audit(points, labels, objects=objects, ordered=case == "ordered-scenes")
    else:
        composcope.audit(points, labels, "additive" if case == "1000x1000" else "logistic")
    peak = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1000
    print(json.dumps([time.perf_counter() - start, time.process_time() - cpu, peak]))


def timed(case: str, like: Path | None, code: Path, limit: float | None = None) -> str:
    command = [sys.executable, __file__, case, "--measure", *(["--like", like] if like else [])]
    environment = os.environ | {"PYTHONPATH": str(code / "workflow"), "TQDM_DISABLE": "1"}
    try:
        printed = subprocess.check_output(command, env=environment, timeout=limit)
    except subprocess.TimeoutExpired:
        return f"stopped after {limit:.0f} s"
    return "{:.2f} s, {:.1f} CPU-s, {:.0f} MB".format(*json.loads(printed))


def unpack_release(folder: Path) -> None:
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--like", type=Path, help="an npz file with embeddings and labels")
    parser.add_argument("--patience", type=float, default=7200)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return measure(arguments.cases[0], arguments.like)
    with tempfile.TemporaryDirectory() as folder:
        unpack_release(release := Path(folder))
        for case in arguments.cases:
            print(f"{case}: {timed(case, arguments.like, ROOT)}", flush=True)
            if arguments.patience and not case.endswith("scenes"):  # The release has no scenes.
                baseline = timed(case, arguments.like, release, arguments.patience)
                print(f"{case}, release 0.2.0: {baseline}", flush=True)


if __name__ == "__main__":
    main()
