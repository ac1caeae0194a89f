"""How long a run with nothing to do takes, for the default config and the paper's.

Tiny files stand in for the results, which Snakemake does not read when all is up to date.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Planning an encoder's job reads a count of images.
STAND_IN = '{"images": 1}'


def main() -> None:
    for config in ("config.yaml", "paper.yaml"):
        with tempfile.TemporaryDirectory() as folder:

            def snakemake(*arguments: str, folder: str = folder, config: str = config) -> str:
                files = [
                    "--snakefile",
                    ROOT / "Snakefile",
                    "--configfile",
                    ROOT / "config" / config,
                ]
                command = [sys.executable, "-m", "snakemake", *files, "--cores", "2", *arguments]
                return subprocess.check_output(
                    command, cwd=folder, text=True, stderr=subprocess.STDOUT
                )

            for line in re.findall(r"^    output: (.*)", snakemake("--dry-run"), re.M):
                for path in (Path(folder, name) for name in line.split(", ")):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(STAND_IN) if path.suffix else path.mkdir(exist_ok=True)
            # Writes the metadata that a real run would have left.
            snakemake("--touch", "--forceall", "--no-hooks")
            start = time.perf_counter()
            assert "Nothing to be done" in snakemake()
            print(f"{config}: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
