"""Peak memory of preparing generated files of dSprites' and MPI3D's full size."""

import re
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import yaml

ROOT = Path(__file__).parents[1]
# The peak of the largest process under Snakemake, in kB on Linux.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print('peak', resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def write_images(archive: zipfile.ZipFile, name: str, shape: tuple[int, ...], top: int) -> None:
    rng = np.random.default_rng(0)
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, header)
        block = np.zeros((1280, *shape[1:]), np.uint8)
        for _ in range(shape[0] // len(block)):
            block[:, :2] = rng.integers(top + 1, size=block[:, :2].shape)
            member.write(block.tobytes())


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with zipfile.ZipFile(
            folder / "dsprites.npz", "w", zipfile.ZIP_DEFLATED, True, 1
        ) as archive:
            write_images(archive, "imgs", (737_280, 64, 64), top=1)
            with archive.open("latents_classes.npy", "w") as member:
                np.save(member, np.indices((1, 3, 6, 40, 32, 32)).reshape(6, -1).T)
        with zipfile.ZipFile(folder / "mpi3d.npz", "w") as archive:
            write_images(archive, "images", (1_036_800, 64, 64, 3), top=255)
        datasets = {kind: {"path": f"{kind}.npz", "sha256": None} for kind in ("dsprites", "mpi3d")}
        config = {"run": {"datasets": list(datasets)}, "datasets": datasets}
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        for kind in datasets:
            command = [sys.executable, "-m", "snakemake", f"results/data/{kind}.h5", "--cores", "1"]
            command += ["--snakefile", str(ROOT / "Snakefile"), "--configfile", "config.yaml"]
            start = time.perf_counter()
            output = subprocess.check_output(
                [sys.executable, "-c", MEASURE, *command], cwd=folder, text=True
            )
            peak = int(re.findall(r"peak (\d+)", output)[-1]) / 1000
            print(f"{kind}: {peak:.0f} MB at the peak, {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
