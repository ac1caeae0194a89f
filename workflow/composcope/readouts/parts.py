"""Everything that a `ConceptModel` learns, as arrays, and its file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from composcope.arrays import Floats, Integers, Mask
from composcope.concepts.design import concept_slices
from composcope.evaluation.folds import sampled_rows
from composcope.evaluation.sample import Sample
from composcope.files.formats import create_hdf5, open_hdf5
from composcope.geometry.additive import AdditiveFit
from composcope.probes.additive import shrunk
from composcope.probes.probe import Probe
from composcope.readouts.calibration import Calibrator
from composcope.readouts.gates import Gate, Readout

MOST_ROWS = 50_000
# With fewer rows per dimension, the covariance that erasing whitens by is shrunk.
_ROWS_FOR_EXACT_ERASING = 4


@dataclass(frozen=True)
class Parts:
    """An embedding is about `mean` plus one row of `factors` per concept.

    Concept i is erased by x − (x − centre)·readersᵢᵀ·writersᵢ, with its own rows of those two.
    `columns` name the dimensions, and `settings` say how the labels were binned, tagged and so on.
    """

    names: list[Any]
    values: list[list[Any]]
    mean: Floats
    factors: Floats
    readout: Readout
    centre: Floats
    readers: Floats
    writers: Floats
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
            for name in _ARRAYS:
                file[name] = getattr(self, name)
            file["weights"], file["bias"] = self.readout.probe.weights, self.readout.probe.bias
            for index, gate in enumerate(self.readout.gates):
                leads = file.create_dataset(f"gates/{index}", data=gate.leads, compression="gzip")
                leads.attrs.update(pair=gate.pair, threshold=gate.threshold)

    @classmethod
    def load(cls, path: Path) -> "Parts":
        with open_hdf5(path, "concept-model") as file:
            concepts = json.loads(file["concepts"][()])
            concepts |= json.loads(file["fitted_with"][()]) if "fitted_with" in file else {}
            sizes = tuple(map(len, concepts["values"]))
            stored = (file[f"gates/{index}"] for index in range(len(file.get("gates", ()))))
            gates = [
                Gate(tuple(each.attrs["pair"].tolist()), each[()], float(each.attrs["threshold"]))
                for each in stored
            ]
            readout = Readout(Probe(file["weights"][()], file["bias"][()], sizes), gates)
            return cls(**concepts, readout=readout, **{name: file[name][()] for name in _ARRAYS})


_ARRAYS = ("mean", "factors", "centre", "readers", "writers")
_FITTED_WITH = ("seed", "columns", "settings")


def fit_parts(sample: Sample, seed: int, validation: Mask | None = None) -> Parts:
    """From all rows but the `validation` ones, which only calibrate. Values are named by their
    text."""
    sizes = sample.space.sizes
    trained = np.ones(sample.count, dtype=bool) if validation is None else ~validation
    numbers = np.flatnonzero(trained)
    no_span = np.empty((sample.dimension, 0))
    fit = AdditiveFit(sample.moments_of(sample.blocks(numbers), no_span))
    rows = np.sort(sampled_rows(sample, sample.combination_of, MOST_ROWS, seed))
    fitted, validated = np.flatnonzero(trained[rows]), np.flatnonzero(~trained[rows])
    readout = Calibrator(sample.subset(rows), fitted, range(len(sizes)), seed, validated).readout()
    centre, readers, writers = _erasers(sample, numbers)
    return Parts(
        list(sample.space.names),
        [list(values) for values in sample.space.values],
        fit.intercept + sample.mean,
        fit.factors,
        readout,
        centre + sample.mean,
        readers,
        writers,
        int(seed),
    )


def _erasers(sample: Sample, numbers: Integers) -> tuple[Floats, Floats, Floats]:
    """LEACE, by Belrose et al. With C the values' mean offsets and Σ the covariance, it removes
    Cᵀ(CΣ⁻¹Cᵀ)⁺CΣ⁻¹(x − μ). Then all values have one mean, so no linear probe can tell them
    apart."""
    sizes, count = sample.space.sizes, len(numbers)
    moments = sample.moments_of(sample.blocks(numbers))
    centre, scatter = moments.mean, moments.scatter
    covariance: Floats = scatter / count - np.outer(centre, centre)
    if count < _ROWS_FOR_EXACT_ERASING * sample.dimension:
        covariance = shrunk(covariance, count - 1, sample.dimension)
    covariance += 1e-9 * np.trace(covariance) / sample.dimension * np.eye(sample.dimension)
    offsets = moments.sums / moments.gram.diagonal()[:, None] - centre
    solved = np.linalg.solve(covariance, offsets.T).T
    readers = [
        np.linalg.pinv(solved[own] @ offsets[own].T, rtol=1e-9, hermitian=True) @ solved[own]
        for own in concept_slices(sizes)
    ]
    return centre, np.vstack(readers), offsets
