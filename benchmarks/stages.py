"""The default run without its encoders, beside release 0.1.0, on the same ready embeddings.

Arguments: npz files with `embeddings` and the same `labels`. By default, four planted models.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from real_shapes import ROOT, planted, unpack_release


def main(paths: list[Path]) -> None:
    if paths:
        models = [np.load(path)["embeddings"] for path in paths]
        labels = pd.DataFrame(np.load(paths[0])["labels"]).add_prefix("c")
    else:
        points, labels = planted("reference", None)
        models = [points[:, start:] for start in range(4)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (release := folder / "release").mkdir()
        unpack_release(release)
        labels.to_csv(folder / "labels.csv", index=False)
        files = {f"model{index}": str(folder / f"{index}.npy") for index in range(len(models))}
        for path, points in zip(files.values(), models, strict=True):
            np.save(path, points)
        dataset = {"kind": "embeddings", "labels": str(folder / "labels.csv"), "embeddings": files}
        config = {"run": {"datasets": ["ready"]}, "datasets": {"ready": dataset}}
        (folder / "ready.yaml").write_text(yaml.safe_dump(config))
        for title, code in (("this version", ROOT), ("release 0.1.0", release)):
            options = {
                "--snakefile": code / "Snakefile",
                "--workflow-profile": code / "profiles" / "default",
                "--directory": folder / title,
                "--configfile": folder / "ready.yaml",
                "--cores": "all",
            }
            words = [word for option in options.items() for word in option]
            start = time.perf_counter()
            command = [sys.executable, "-m", "snakemake", *words]
            subprocess.run(command, check=True, capture_output=True)
            print(f"{title}: {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main([Path(each) for each in sys.argv[1:]])
