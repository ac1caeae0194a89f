"""Drive Snakemake in a private folder, and perhaps on a private copy of the workflow."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import pandas as pd
import yaml
from PIL import Image

from composcope.data.generated import draw
from forked import run_snakemake

ROOT = Path(__file__).parents[1]
SMALL_GRID = {"size": [0.4], "orientation": [0], "y": [0.5]}
SMALL = {
    "run": {
        "datasets": ["small"],
        "models": ["pixels"],
        "evaluations": [{"probe": "lda", "scoring": "held_out"}],
        "experiments": [],
        "repair": False,
    },
    "evaluation": {"shuffles": 1},
    "datasets": {"small": {"kind": "sprites", "resolution": 32, "grid": SMALL_GRID}},
    "models": {"pixels": {"size": 4}},
}


MUGS = {"kind": "table", "labels": "mugs/labels.csv", "concepts": ["colour", "shape", "pose"]}


def write_mugs(folder):
    """48 images of mixed sizes, with their label table."""
    lines = ["file,colour,shape,pose"]
    for colour, shape, pose in product(
        ["red", "green", "blue", "white"], ["square", "heart", "star"], [0, 20, 40, 60]
    ):
        name = f"{colour}/{shape}_{pose}.png"
        (folder / colour).mkdir(parents=True, exist_ok=True)
        Image.fromarray(draw(colour, shape, 0.8, pose, 0.5, 0.5, 32 + pose)).save(folder / name)
        lines.append(f"{name},{colour},{shape},{pose}")
    (folder / "labels.csv").write_text("\n".join(lines))


@dataclass
class Run:
    status: int
    output: str

    @property
    def encoded(self):
        return sum(map(int, re.findall(r"Encoded (\d+) images", self.output)))

    @property
    def rules(self):
        return set(re.findall(r"^(?:local)?rule (\w+):", self.output, re.M))


def merged(base, changes):
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both else value
    return result


def copy_workflow(target):
    target.mkdir(parents=True)
    shutil.copy(ROOT / "Snakefile", target)
    for name in ("workflow", "config", "envs", "profiles"):
        shutil.copytree(ROOT / name, target / name)
    return target


class Project:
    def __init__(self, folder, root=ROOT, **changes):
        self.folder, self.root = folder, root
        self.config = merged(SMALL, changes)
        folder.mkdir(parents=True, exist_ok=True)

    def change(self, **changes):
        self.config = merged(self.config, changes)

    def command(self, *arguments):
        (self.folder / "my.yaml").write_text(yaml.safe_dump(self.config, sort_keys=False))
        snakefile = [
            "--snakefile",
            self.root / "Snakefile",
            "--configfile",
            self.folder / "my.yaml",
        ]
        return [sys.executable, "-m", "snakemake", *snakefile, "--cores", "2", *arguments]

    def run(self, *arguments, succeed=True, environment=None, wrapper=(), real=False):
        """A `real` run starts Python anew, and its jobs in a shell. Others fork: see forked.py."""
        command = self.command(*arguments)
        environment = os.environ | (environment or {})
        if real or wrapper:
            process = subprocess.run(
                [*wrapper, *command],
                cwd=self.folder,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            run = Run(process.returncode, process.stdout)
        else:
            run = Run(*run_snakemake(command[3:], self.folder, environment))
        assert (run.status == 0) == succeed, run.output[-6000:]
        return run

    def extend(self, module, code="REVISED = True"):
        """Add code to a module of this project's own copy. By default, only its hash changes."""
        assert self.root != ROOT
        with (self.root / "workflow" / "composcope" / module).open("a") as file:
            file.write(f"\n{code}\n")

    def table(self, path):
        table = pd.read_csv(self.folder / "results" / path, keep_default_na=False, na_values="")
        return table.fillna({"concept": ""}) if "concept" in table else table
