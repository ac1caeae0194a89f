"""All that a `ConceptModel` has learnt, and its files."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from composcope.core.arrays import Floats
from composcope.core.probe import Probe
from composcope.core.transforms import ColumnScales, Span
from composcope.io.formats import create_hdf5, open_hdf5
from composcope.repair.batches.adapter import Adapter
from composcope.repair.batches.model import BatchModel
from composcope.repair.erasure import Eraser
from composcope.repair.gates import Gate, GatedReadout
from composcope.repair.readout import Joint, Readout

_FITTED_WITH = ("seed", "columns", "settings", "rows", "choices")


@dataclass(frozen=True)
class Fitted:
    """An embedding is about `mean` plus one row of `factors` per concept.

    `columns` name the dimensions, and `settings` say how the labels were binned, tagged and so on.
    `rows` counts the rows that were used, and `choices` has what the fit decided for itself.
    A target that is read better after adapting to its batch has one of the `adapters`.
    """

    names: list[Any]
    values: list[list[Any]]
    mean: Floats
    factors: Floats
    readout: Readout | GatedReadout
    eraser: Eraser
    seed: int = 0
    columns: list[str] | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)
    choices: dict[str, Any] = field(default_factory=dict)
    adapters: dict[int, Adapter] = field(default_factory=dict)

    @property
    def sizes(self) -> list[int]:
        return [len(values) for values in self.values]

    @property
    def targets(self) -> list[int]:
        names = [str(name) for name in self.names]
        return [names.index(target) for target in self.settings.get("targets", names)]

    def choices_in_words(self) -> list[str]:
        """Say what the fit decided for itself."""
        lines = []
        for target, found in self.choices.get("methods", {}).items():
            batch = self.choices["batch"]
            if found["method"] == "rows":
                lines.append(
                    f"For {target}, adapting to a held-out {batch} did not clearly help, so it "
                    f"reads each row by itself (rows). Its balanced accuracy there was "
                    f"{found['accuracy_of_rows']:.0%}."
                )
            else:
                lines.append(
                    f"For {target}, it adapts to each new {batch} ({found['method']}). In held-out "
                    f"ones, that took balanced accuracy from {found['accuracy_of_rows']:.0%} to "
                    f"{found['accuracy']:.0%}."
                )
        if self.choices["priors"] == "data":
            lines.append(
                "It expects each value as often as training had it (priors: data). Ask for equal "
                "priors if the worst group matters most."
            )
        else:
            lines.append("It takes all values to be equally likely (priors: equal).")
        return lines

    def save(self, path: Path) -> None:
        with create_hdf5(path, "concept-model") as file:
            file["concepts"] = json.dumps({"names": self.names, "values": self.values}, default=str)
            file["fitted_with"] = json.dumps(
                {name: getattr(self, name) for name in _FITTED_WITH}, default=str
            )
            file.update(mean=self.mean, factors=self.factors, **vars(self.eraser))
            _write_readout(file, self.readout)
            for target, adapter in self.adapters.items():
                _write_adapter(file.create_group(f"adapters/{target}"), adapter)

    @classmethod
    def load(cls, path: Path) -> "Fitted":
        with open_hdf5(path, "concept-model") as file:
            concepts = json.loads(file["concepts"][()])
            concepts |= json.loads(file["fitted_with"][()]) if "fitted_with" in file else {}
            return cls(
                **concepts,
                mean=file["mean"][()],
                factors=file["factors"][()],
                readout=_read_readout(file, tuple(map(len, concepts["values"]))),
                eraser=Eraser(*(file[name][()] for name in ("centre", "readers", "writers"))),
                adapters={
                    int(target): _read_adapter(group)
                    for target, group in file.get("adapters", {}).items()
                },
            )


def _write_readout(file: h5py.File, readout: Readout | GatedReadout) -> None:
    if isinstance(readout, Readout):
        for index, joint in enumerate(readout.joints):
            file.create_group(f"joints/{index}").update(vars(joint))
        return
    file["weights"] = readout.probe.weights
    file["bias"] = readout.probe.bias
    for index, gate in enumerate(readout.gates):
        file[f"gates/{index}"] = gate.margins
        file[f"gate_biases/{index}"] = gate.bias
        file[f"gates/{index}"].attrs.update(pair=gate.pair, threshold=gate.threshold)


def _read_readout(file: h5py.File, sizes: tuple[int, ...]) -> Readout | GatedReadout:
    """Formats 1 and 2 have gates, and later ones have joints."""
    if "joints" in file:
        return Readout([_read_joint(file[f"joints/{i}"]) for i in range(len(file["joints"]))])
    gates = []
    for index in range(len(file.get("gates", ()))):
        margins = file[f"gates/{index}"]
        bias = file.get(f"gate_biases/{index}", np.zeros(margins.shape))[()]
        pair = tuple(margins.attrs["pair"].tolist())
        gates.append(Gate(pair, margins[()], float(margins.attrs["threshold"]), bias))
    return GatedReadout(Probe(file["weights"][()], file["bias"][()], sizes), gates)


def _read_joint(group: h5py.Group) -> Joint:
    arrays = _arrays(group)
    return Joint(tuple(arrays.pop("concepts").tolist()), **arrays)


def _write_adapter(group: h5py.Group, adapter: Adapter) -> None:
    group.attrs.update(method=adapter.method, factor=adapter.factor)
    group.create_group("model").update(vars(adapter.model))
    group.create_group("scales").update(vars(adapter.scales))
    group["centre"] = adapter.centre
    if adapter.span.basis is not None:
        group["span"] = adapter.span.basis


def _read_adapter(group: h5py.Group) -> Adapter:
    return Adapter(
        method=group.attrs["method"],
        factor=float(group.attrs["factor"]),
        model=BatchModel(**_arrays(group["model"])),
        scales=ColumnScales(**_arrays(group["scales"])),
        centre=group["centre"][()],
        span=Span(group["span"][()] if "span" in group else None),
    )


def _arrays(group: h5py.Group) -> dict[str, Any]:
    return {name: array[()] for name, array in group.items()}
