"""The additive probe's answers on many folds at once.

A fold's fit is the whole sample's plus the fit to its own rows' residuals, so only residuals are
summed. That is the same probe as one fitted to the fold's rows alone: nothing of the others enters.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.design import concept_slices, dense, design_matrix, gram_inverse
from composcope.core.discriminants import RIDGE, additive_heads, shrinkage
from composcope.core.folds import Fold
from composcope.core.probe import decide
from composcope.core.sample import Sample

# The sums of several folds, or of several pieces, are held at once up to so many numbers, or as
# many as the rows have.
_MOST_SUMS = 2**24
# Adding one piece's sums to all folds' costs about as much as summing this many rows.
_ROWS_PER_PIECE = 30

Sums = tuple[Floats, Floats, Floats]
"""AᵀA, AᵀR and RᵀR, for the design A and the residuals R."""


def additive_predictions(
    sample: Sample, folds: Sequence[Fold], concepts: Sequence[int]
) -> list[Integers]:
    """For each fold, the codes that its additive probe gives its test rows."""
    sample = sample.compact
    # A fold's pattern is one bit of an int64.
    step = int(np.clip(max(_MOST_SUMS, sample.count * sample.dimension) // _size(sample), 1, 62))
    chunks = (folds[start : start + step] for start in range(0, len(folds), step))
    return [codes for chunk in chunks for codes in _predictions(sample, chunk, concepts)]


def _size(sample: Sample) -> int:
    return int((sample.dimension + sum(sample.space.sizes)) ** 2)


def _predictions(sample: Sample, folds: Sequence[Fold], concepts: Sequence[int]) -> list[Integers]:
    sizes = [sample.space.sizes[concept] for concept in concepts]
    probes = [_probe(sample, sums, concepts) for sums in _training_sums(sample, folds)]
    predicted = np.zeros((len(folds), sample.count, len(concepts)), dtype=np.int16)
    pieces, users = _pieces(sample, [fold.test for fold in folds])
    for piece, block, rows in sample.residuals.blocks_of(pieces):
        own = np.flatnonzero(users[:, piece])
        weights, of_values = (np.hstack([probes[index][part] for index in own]) for part in (0, 1))
        logits = design_matrix(sample.codes[rows], sample.space.sizes) @ of_values
        logits += block @ weights
        codes = decide(logits.reshape(-1, sum(sizes)), sizes)
        predicted[own[:, None], rows] = codes.reshape(len(rows), len(own), -1).swapaxes(0, 1)
    return [codes[fold.test] for codes, fold in zip(predicted, folds, strict=True)]


def _pieces(sample: Sample, masks: Sequence[Mask]) -> tuple[list[Integers], Mask]:
    """Sets of rows that together make up each mask, with the (masks, sets) table of which do.
    Where they are large enough to be worth a call each, no row is in two of them."""
    patterns = sum(mask * np.int64(1 << index) for index, mask in enumerate(masks))
    order = np.argsort(patterns, kind="stable")
    starts = np.flatnonzero(np.diff(np.take(patterns, order), prepend=0))
    if (
        len(starts) * _ROWS_PER_PIECE * max(_size(sample) / sample.dimension**2 / 2, 1)
        > sample.count
    ):
        return [*map(np.flatnonzero, masks)], np.eye(len(masks), dtype=bool)
    return np.split(order, starts)[1:], np.array([mask[order[starts]] for mask in masks])


def _training_sums(sample: Sample, folds: Sequence[Fold]) -> Iterator[Sums]:
    """Each row is summed once, and one product adds its piece's sums to those of all its folds.
    If the folds train on most rows, the others are summed and taken from the whole."""
    residuals, values, dimension = sample.residuals, sum(sample.space.sizes), sample.dimension
    from_whole = np.mean([fold.train.mean() for fold in folds]) > 0.5
    pieces, users = _pieces(sample, [fold.train ^ from_whole for fold in folds])
    dtype, sign = residuals.matrix.dtype, -1 if from_whole else 1
    grams, sums = (
        np.zeros((len(folds), values, values)),
        np.zeros((len(folds), values + dimension, dimension), dtype),
    )
    if from_whole:
        grams[:], sums[:, values:] = residuals.gram, residuals.scatter
    stack = np.empty(
        (max(min(_MOST_SUMS // 4 // sums[0].size, len(pieces)), 1), *sums.shape[1:]), dtype
    )
    gemm, waiting = get_blas_funcs("gemm", dtype=dtype), []

    def add_waiting() -> None:
        parts, totals = (
            stack[: len(waiting)].reshape(len(waiting), -1),
            sums.reshape(len(folds), -1),
        )
        if (shares := users[:, waiting]).sum() > len(waiting):
            gemm(sign, parts.T, shares.T.astype(dtype), 1, totals.T, overwrite_c=True)
        else:
            for fold, part in np.argwhere(shares):
                (np.subtract if from_whole else np.add)(totals[fold], parts[part], out=totals[fold])
        waiting.clear()

    for piece, block, rows in residuals.blocks_of(pieces):
        design, own = design_matrix(sample.codes[rows], sample.space.sizes), stack[len(waiting)]
        grams[users[:, piece]] += sign * dense(design.T @ design)
        own[:values] = design.T.astype(dtype) @ block
        np.matmul(block.T, block, out=own[values:])
        waiting.append(piece)
        if len(waiting) == len(stack):
            add_waiting()
    if waiting:
        add_waiting()
    return ((gram, both[:values], both[values:]) for gram, both in zip(grams, sums, strict=True))


def _probe(sample: Sample, sums: Sums, concepts: Sequence[int]) -> tuple[Floats, Floats]:
    """Its (d, k) weights for a residual, and the (Σnᵢ, k) logits that each value's factor adds."""
    (gram, cross, scatter), whole, sizes = sums, sample.residuals.fit, sample.space.sizes
    dtype, counts = scatter.dtype, gram.sum(axis=1) / len(sizes)
    count, (inverse, rank) = counts[: sizes[0]].sum(), gram_inverse(gram)
    # The whole sample's fit, with its intercept shared among the concepts.
    given = whole.factors + whole.intercept / len(sizes)
    change, mean = inverse @ cross, (counts @ given + cross[: sizes[0]].sum(axis=0)) / count
    solution = given + change - mean / len(sizes)
    if rank < 1 + sum(sizes) - len(sizes):
        solution = inverse @ (gram @ solution)
    present, starts = counts > 1e-6, [head.start for head in concept_slices(sizes)]
    centres = (
        np.add.reduceat(solution * present[:, None], starts)
        / np.add.reduceat(1.0 * present, starts)[:, None]
    )
    factors = (solution - np.repeat(centres, sizes, axis=0)) * present[:, None]

    gemm, trsm = get_blas_funcs(("gemm", "trsm"), dtype=dtype)
    freedom, floor = (
        max(round(count) - rank, 0),
        10 * np.finfo(dtype).eps * sample.residuals.scatter.diagonal(),
    )
    scale = 1 / max(freedom, 1)
    noise = gemm(
        -scale, cross.T, change.astype(dtype).T, scale, scatter.T, trans_b=True, overwrite_c=True
    )
    trace = max(float(noise.diagonal().sum(dtype=float)), 0)
    variance = (trace / scale + np.vdot(solution, gram @ solution)) / count
    # In units of the trace, so that no square leaves the range of float32.
    unit = trace + RIDGE * variance or 1.0
    noise /= dtype.type(unit)
    share = shrinkage(trace / unit, float(np.vdot(noise.T, noise.T)), freedom, sample.features)
    noise *= dtype.type(1 - share)
    added = share * trace + RIDGE * (variance if variance > 0 else sample.features)
    diagonal = noise.diagonal() + added / sample.features / unit
    potrf, failed = get_lapack_funcs("potrf", dtype=dtype), True
    floor = np.abs(floor) * scale / unit
    while failed and np.isfinite(floor).all():
        # Where the fold's rows are an exact sum, all that is left of the noise is round-off.
        np.fill_diagonal(noise, diagonal + floor)
        root, failed = potrf(noise, lower=True, clean=False)
        floor = 10 * floor + np.finfo(dtype).eps * np.abs(diagonal)
    whitened = trsm(1, root, (factors.T / np.sqrt(unit)).astype(dtype), lower=True)
    heads, bias = additive_heads(whitened.astype(float), present, sizes, concepts)
    weights = trsm(1 / np.sqrt(unit), root, heads.astype(dtype), lower=True, trans_a=True)
    offsets = given - (mean + centres.sum(axis=0)) / len(sizes)
    return weights, offsets @ weights + bias / len(sizes)
