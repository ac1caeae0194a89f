"""Everything that a `ConceptModel` learns, as arrays, and its file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from composcope.common.arrays import Floats
from composcope.files.formats import create_hdf5, open_hdf5
from composcope.probes.probe import Probe
from composcope.readouts.erasure import Eraser
from composcope.readouts.gates import Gate, Readout


@dataclass(frozen=True)
class Parts:
    """An embedding is about `mean` plus one row of `factors` per concept.

    `columns` name the dimensions, and `settings` say how the labels were binned, tagged and so on.
    """

    names: list[Any]
    values: list[list[Any]]
    mean: Floats
    factors: Floats
    readout: Readout
    eraser: Eraser
    seed: int = 0
    columns: list[str] | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def sizes(self) -> list[int]:
        return [len(values) for values in self.values]

    def save(self, path: Path) -> None:
        with create_hdf5(path, "concept-model") as file:
            file["concepts"] = json.dumps({"names": self.names, "values": self.values}, default=str)
            file["fitted_with"] = json.dumps(
                {name: getattr(self, name) for name in _FITTED_WITH}, default=str
            )
            file.update(mean=self.mean, factors=self.factors, **vars(self.eraser))
            file["weights"], file["bias"] = self.readout.probe.weights, self.readout.probe.bias
            for index, gate in enumerate(self.readout.gates):
                margins = file.create_dataset(
                    f"gates/{index}", data=gate.margins, compression="gzip"
                )
                margins.attrs.update(pair=gate.pair, threshold=gate.threshold)
                if gate.bias is not None:
                    file.attrs["format_version"] = 2  # Release 0.2 would ignore the biases.
                    file[f"gate_biases/{index}"] = gate.bias

    @classmethod
    def load(cls, path: Path) -> "Parts":
        with open_hdf5(path, "concept-model") as file:
            concepts = json.loads(file["concepts"][()])
            concepts |= json.loads(file["fitted_with"][()]) if "fitted_with" in file else {}
            sizes = tuple(map(len, concepts["values"]))
            gates = []
            for index in range(len(file.get("gates", ()))):
                margins, bias = file[f"gates/{index}"], file.get(f"gate_biases/{index}")
                pair, threshold = margins.attrs["pair"].tolist(), float(margins.attrs["threshold"])
                gates.append(Gate(tuple(pair), margins[()], threshold, bias and bias[()]))
            return cls(
                **concepts,
                mean=file["mean"][()],
                factors=file["factors"][()],
                readout=Readout(Probe(file["weights"][()], file["bias"][()], sizes), gates),
                eraser=Eraser(*(file[name][()] for name in ("centre", "readers", "writers"))),
            )


_FITTED_WITH = ("seed", "columns", "settings")
