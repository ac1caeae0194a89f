"""From a sample's training rows to the parts of a `ConceptModel`."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from composcope.core.additive import AdditiveFit
from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.design import concept_slices, unidentified_concepts
from composcope.core.probe import Probe
from composcope.core.roles import TRAIN, VALIDATION
from composcope.core.sample import Sample
from composcope.core.screening import rare_codes, screen
from composcope.core.space import BLANK, ConceptSpace
from composcope.core.training import DECISIONS_ONLY, train
from composcope.io.formats import create_hdf5, open_hdf5
from composcope.repair.erasure import Eraser
from composcope.repair.gates import Gate, Readout
from composcope.repair.tuning import (
    TunedPair,
    cell_counts,
    familiar,
    iterated_rows,
    spread_of,
)
from composcope.util.messages import listing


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
    rows: dict[str, int] = field(default_factory=dict)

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


_FITTED_WITH = ("seed", "columns", "settings", "rows")


class Fitter:
    """Fits on the `train` rows of a sample, and tunes on its `validation` rows, if it has any.

    It knows nothing of the other rows. Its own `sample` has only the values that training has, and
    columns of one scale. `own_units` is the same in the user's units, as `readout` and `fit` are.
    """

    def __init__(
        self, whole: Sample, train: Mask, seed: int, validation: Mask | None = None
    ) -> None:
        self._whole, self._seed = whole, seed
        screening = screen(whole.alone(np.flatnonzero(train)))
        self.own_units, self.remarks = screening.without_copies, screening.remarks()
        self.sample = self.own_units.balanced
        rows = np.flatnonzero(validation) if validation is not None else np.zeros(0, dtype=int)
        rows = rows[(self.codes(rows) != BLANK).all(axis=1)]
        self._validation = (self.compact(rows), self.codes(rows)) if len(rows) else None
        self._tuned: dict[tuple[int, int], TunedPair] = {}

    def codes(self, rows: Integers) -> Integers:
        """Of the whole sample's rows, among the trained values. Any other value is `BLANK`."""
        columns = []
        spaces = zip(self._whole.space.values, self.sample.space.values, strict=True)
        for (every, trained), column in zip(spaces, self._whole.codes[rows].T, strict=True):
            code_of = {value: code for code, value in enumerate(trained)}
            columns.append(
                np.array([*(code_of.get(value, BLANK) for value in every), BLANK])[column]
            )
        return np.column_stack(columns)

    def balanced(self, rows: Integers) -> Floats:
        """The whole sample's rows, in the units of `sample`."""
        return self.own_units.to_balanced(self._whole.reader.raw(rows))

    def compact(self, rows: Integers) -> Floats:
        """The whole sample's rows, as the `tuned` readouts read them."""
        return self.sample.to_compact(self.balanced(rows) - self.sample.reader.mean)

    def tuned(self, pair: tuple[int, int]) -> TunedPair:
        if pair not in self._tuned:
            self._tuned[pair] = TunedPair(self.sample.compact, pair, self._seed, self._validation)
        return self._tuned[pair]

    def forget(self) -> None:
        """Free the memory of what was tuned."""
        self._tuned.clear()

    @cached_property
    def readout(self) -> Readout:
        """Concepts with unseen or rare cells are read in pairs, and the others one by one."""
        sample, sizes = self.sample, self.sample.space.sizes
        heads, gates = concept_slices(sizes), []
        weights, bias = np.zeros((sum(sizes), sample.compact.dimension)), np.zeros(sum(sizes))
        alone = [*range(len(sizes))]
        for pair in self._pairs_with_gaps():
            if set(pair) <= set(alone):
                alone = [concept for concept in alone if concept not in pair]
                rows = np.r_[heads[pair[0]], heads[pair[1]]]
                weights[rows], gate = self.tuned(pair).mixed()
                # What the heads can hold of the table of biases goes to them, for exporting.
                assert gate.bias is not None
                first, second = gate.bias.mean(axis=1), gate.bias.mean(axis=0)
                bias[rows], rest = np.r_[first, second], gate.bias - first[:, None] - second
                gates.append(Gate(pair, gate.margins, gate.threshold, rest))
        if alone:
            rows = np.r_[tuple(heads[concept] for concept in alone)]
            weights[rows], bias[rows] = _plain_heads(sample.compact, alone)
        # Every value is taken to be as likely as any other, but a slip must not win others' rows.
        for head, column, size in zip(heads, sample.codes.T, sizes, strict=True):
            counts = np.bincount(column)
            bias[head] += np.where(rare_codes(column, size), np.log(counts / np.median(counts)), 0)
        readers = self.own_units.from_balanced(sample.from_compact(weights))
        return Readout(Probe(readers, bias, sizes).shifted(self.own_units.reader.mean), gates)

    def _pairs_with_gaps(self) -> list[tuple[int, int]]:
        """Those with the greatest share of unseen or rare cells come first."""
        sizes, shares = self.sample.space.sizes, {}
        for i, j in combinations(range(len(sizes)), 2):
            counts = cell_counts(self.sample.codes[:, [i, j]], (sizes[i], sizes[j]))
            shares[i, j] = familiar(counts).mean()
        return sorted((pair for pair in shares if shares[pair] < 1), key=shares.__getitem__)

    @cached_property
    def fit(self) -> AdditiveFit:
        sample = self.own_units
        return AdditiveFit(
            sample.moments_of(sample.reader.blocks(), np.empty((sample.dimension, 0)))
        )


def _plain_heads(sample: Sample, concepts: list[int]) -> tuple[Floats, Floats]:
    """The mean of the logistic and the additive heads, at the spread of the former."""
    every = np.ones(sample.count, dtype=bool)
    ordered = sample.subset(iterated_rows(sample, every))
    points, rows = (
        ordered.reader.take(np.arange(ordered.count), np.float32),
        np.ones(ordered.count, dtype=bool),
    )
    logistic = train(ordered, "logistic", rows, concepts, tolerance=DECISIONS_ONLY).shifted(
        -sample.reader.mean
    )
    additive = train(sample, "additive", every, concepts).shifted(-sample.reader.mean)
    ratios = [
        spread_of([points @ theirs.T]) / spread_of([points @ ours.T])
        for theirs, ours in zip(logistic.heads, additive.heads, strict=True)
    ]
    scales = np.repeat(ratios, logistic.sizes)
    weights = logistic.weights + scales[:, None] * additive.weights
    return weights / 2, (logistic.bias + scales * additive.bias) / 2


def untrained_values(space: ConceptSpace, trained: ConceptSpace) -> list[tuple[str, str]]:
    """Each concept's name with each of its values that training lacks."""
    columns = zip(space.names, space.values, map(set, trained.values), strict=True)
    return [
        (name, value) for name, values, kept in columns for value in values if value not in kept
    ]


def fitter_for_split(sample: Sample, seed: int) -> Fitter:
    """By the user's split, or else on all rows; but only on those that have every label."""
    split = np.full(sample.count, TRAIN) if sample.split is None else sample.split
    trained = (split == TRAIN) & (sample.codes != BLANK).all(axis=1)
    if trained.sum() < 2:
        raise ValueError("A readout needs training rows that have every label. Fit fewer concepts.")
    return Fitter(sample, trained, seed, split == VALIDATION)


def fit_sample(whole: Sample, seed: int) -> tuple[Parts, list[str]]:
    fitter = fitter_for_split(whole, seed)
    sample, space = fitter.own_units, fitter.sample.space
    warnings = fitter.remarks.warnings + [
        f"No training row has {name} = {value!r}, so the readout never gives it."
        for name, value in untrained_values(whole.space, space)
    ]
    if tied := unidentified_concepts(sample.codes, space.sizes):
        warnings.append(
            "The training combinations cannot tell apart the factors of "
            f"{listing(space.names[concept] for concept in tied)}, so theirs are one choice among "
            "many."
        )
    values, mean = [[*texts] for texts in space.values], fitter.fit.intercept + sample.reader.mean
    eraser = Eraser.fit(sample)
    parts = Parts([*space.names], values, mean, fitter.fit.factors, fitter.readout, eraser, seed)
    iterated = len(iterated_rows(sample, np.ones(sample.count, dtype=bool)))
    return replace(parts, rows={"summed": sample.count, "iterated": iterated}), warnings
