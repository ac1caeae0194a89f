"""What the training batches teach about a new one.

A row of class k is modelled as aₖ + b + gₖ + e: its class's mean, its batch's shift, the
interaction of the two, and noise. The shift and the interaction are drawn anew for each batch.

A few batches span few directions, so their covariances cannot be estimated apart. They share one
shape: half of it is what the training batches show, and half is spread evenly over all directions.
In coordinates where the noise is white and that shape is diagonal, every dimension is independent.
"""

from dataclasses import dataclass

import numpy as np

from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.design import dense, gram_inverse, one_hot
from composcope.core.discriminants import RIDGE, noise_covariance, shrinkage
from composcope.core.sample import Sample

# A cell's mean errs by its interaction too, so beyond about this many rows, more add little.
_ROWS_AS_NOISY_AS_AN_INTERACTION = 5
# An interaction that noise could explain keeps this share of its measured size, or of the shift's.
_LEAST_OF_MEASURED = 0.05
_LEAST_OF_SHIFT = 1e-3
# In units of the noise. It keeps the formulas defined where one batch is all that training has.
_LEAST_VARIANCE = 1e-9


@dataclass(frozen=True)
class CellSums:
    """Sums over some rows: for each of the (K, 2) `cells` of a class and a batch, and in all."""

    cells: Integers
    counts: Integers
    sums: Floats
    scatter: Floats

    @classmethod
    def of(cls, sample: Sample, cells: Integers, cell_of: Integers, chosen: Mask) -> "CellSums":
        sums = np.zeros((len(cells), sample.dimension))
        scatter = np.zeros((sample.dimension, sample.dimension))
        for block, rows in sample.reader.blocks(np.flatnonzero(chosen)):
            sums += one_hot(cell_of[rows, None], [len(cells)]).T @ block
            scatter += block.T @ block
        return cls(cells, np.bincount(cell_of[chosen], minlength=len(cells)), sums, scatter)

    def __sub__(self, other: "CellSums") -> "CellSums":
        return CellSums(
            self.cells,
            self.counts - other.counts,
            self.sums - other.sums,
            self.scatter - other.scatter,
        )


@dataclass(frozen=True)
class BatchModel:
    """The model for the `classes` that training has, which are codes of the target.

    `points @ basis` has white noise. There the classes have their `means`, and the shift and the
    interaction together have the `variances`, of which the shift has the `shift_share`.

    Few rows in many dimensions span only a part of the space. In each of the `outside_dimensions`
    that are left, the noise has the deviation `outside_noise`, and all classes' means are 0.
    """

    classes: Integers
    basis: Floats
    means: Floats
    variances: Floats
    shift_share: float
    outside_dimensions: int
    outside_noise: float
    outside_variance: float

    @classmethod
    def fit(cls, sums: CellSums, features: int) -> "BatchModel":
        """Fit to sums over centred rows, which may be given in a subspace of the `features`."""
        table = _Table(sums)
        noise, outside_noise = _noise(table, sums.scatter, features)
        noise_variances, axes = np.linalg.eigh(noise)
        whitening = axes / np.sqrt(np.maximum(noise_variances, outside_noise**2))

        shifts = table.shifts @ whitening
        of_shifts = shifts.T @ shifts / max(len(shifts) - 1, 1)
        interactions = (table.residuals * np.sqrt(table.weights)[:, None]) @ whitening
        of_interactions = interactions.T @ interactions / max(table.spare_cells, 1)

        # The cells' means are noisy, so only a part of their residuals is interaction.
        shift_size = max(float(np.trace(of_shifts)), _LEAST_VARIANCE)
        measured = max(float(np.trace(of_interactions)), _LEAST_VARIANCE)
        by_noise = features * float(np.mean(table.weights / table.counts))
        interaction_size = max(
            measured - by_noise, _LEAST_OF_MEASURED * measured, _LEAST_OF_SHIFT * shift_size
        )

        shown = of_shifts + of_interactions * interaction_size / measured
        even = (shift_size + interaction_size) / features
        shown_variances, rotation = np.linalg.eigh(shown)
        basis = whitening @ rotation
        return cls(
            classes=table.classes,
            basis=basis,
            means=table.class_means @ basis,
            variances=(np.maximum(shown_variances, 0) + even) / 2,
            shift_share=shift_size / (shift_size + interaction_size),
            outside_dimensions=features - len(basis),
            outside_noise=outside_noise,
            outside_variance=even / 2,
        )


class _Table:
    """The additive fit to the means of the cells that have rows."""

    def __init__(self, sums: CellSums) -> None:
        filled = sums.counts > 0
        self.counts = sums.counts[filled]
        self.cell_means = sums.sums[filled] / self.counts[:, None]
        self.weights = self.counts / (self.counts + _ROWS_AS_NOISY_AS_AN_INTERACTION)
        self.classes, class_of = np.unique_inverse(sums.cells[filled, 0])
        batches, batch_of = np.unique_inverse(sums.cells[filled, 1])

        design = one_hot(np.column_stack([class_of, batch_of]), [len(self.classes), len(batches)])
        weighted = design.T * self.weights
        inverse, rank = gram_inverse(dense(weighted @ design))
        factors = inverse @ (weighted @ self.cell_means)
        self.residuals = self.cell_means - design @ factors
        self.spare_cells = len(self.counts) - rank

        of_classes, of_batches = np.split(factors, [len(self.classes)])
        self.class_means = of_classes + of_batches.mean(axis=0)
        self.shifts = of_batches - of_batches.mean(axis=0)


def _noise(table: _Table, scatter: Floats, features: int) -> tuple[Floats, float]:
    """Return the shrunk covariance of the noise, and its deviation outside the rows' span."""
    count = int(table.counts.sum())
    residual = scatter - (table.cell_means.T * table.counts) @ table.cell_means
    degrees_of_freedom = count - len(table.counts)
    if degrees_of_freedom < table.spare_cells:
        # With about one row in each cell, as in pseudobulk, the fit's residuals are the noise.
        residual = residual + (table.residuals.T * table.counts) @ table.residuals
        degrees_of_freedom += table.spare_cells

    variance = float(np.trace(scatter)) / count
    covariance = noise_covariance(residual, degrees_of_freedom, variance, features)
    # The shrinkage and the ridge are all that a direction without any residual gets.
    measured = residual / max(degrees_of_freedom, 1)
    trace = max(float(np.trace(measured)), 0)
    share = shrinkage(trace, float(np.vdot(measured, measured)), degrees_of_freedom, features)
    return covariance, float(np.sqrt((share * trace + RIDGE * (variance or 1)) / features))
