"""Fitted probes with their splits, in HDF5."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from composcope.concepts.splits import Split
from composcope.files.formats import create_hdf5, open_hdf5
from composcope.probes.probe import Probe
from composcope.probes.trials import Protocol, Trial

_OPTIONAL = ("image_shuffle", "half", "seed")


def write_trials(path: Path, protocol: Protocol, trials: Sequence[Trial]) -> None:
    with create_hdf5(path, "probes") as file:
        file.attrs["protocol"] = json.dumps(asdict(protocol))
        for index, trial in enumerate(trials):
            group = file.create_group(str(index))
            group.attrs["shuffled"] = trial.split.shuffled
            for name in _OPTIONAL:
                if (number := getattr(trial.split, name)) is not None:
                    group.attrs[name] = number
            group.create_dataset("labels", data=trial.split.labels, compression="gzip")
            group["held_out"] = trial.split.held_out
            group["weights"] = trial.probe.weights
            group["bias"] = trial.probe.bias
            group["sizes"] = trial.probe.sizes
            group["unconverged"] = np.array(trial.probe.unconverged, dtype=np.int64)


def read_trials(path: Path) -> tuple[Protocol, list[Trial]]:
    with open_hdf5(path, "probes") as file:
        trials = [
            Trial(
                Split(
                    group["labels"][()],
                    group["held_out"][()],
                    bool(group.attrs["shuffled"]),
                    **{name: int(group.attrs[name]) for name in _OPTIONAL if name in group.attrs},
                ),
                Probe(
                    group["weights"][()],
                    group["bias"][()],
                    tuple(group["sizes"][()].tolist()),
                    tuple(group["unconverged"][()].tolist()),
                ),
            )
            for group in (file[str(index)] for index in range(len(file)))
        ]
        return Protocol(**json.loads(file.attrs["protocol"])), trials
