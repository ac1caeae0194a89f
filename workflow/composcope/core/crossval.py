"""The additive probe's answers on many folds at once.

A fold's fit is the whole sample's plus the fit to its own rows' residuals, so only residuals are
summed. That is the same probe as one fitted to the fold's rows alone: nothing of the others enters.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import get_blas_funcs
from scipy.linalg.lapack import dpotrf, spotrf

from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.design import concept_slices, dense, design_matrix, full_rank, gram_inverse
from composcope.core.discriminants import RIDGE, additive_heads, shrinkage
from composcope.core.folds import Fold
from composcope.core.probe import decide
from composcope.core.sample import Sample

# The sums of several folds, or of several pieces, are held at once up to so many numbers, or as
# many as the rows have.
_MOST_SUMS = 2**24
# Adding one piece's sums to all folds' costs about as much as summing this many rows.
_ROWS_PER_PIECE = 30
# By the last of these powers of ten, a floor of round-off outweighs the noise in float64 too.
_FLOORS = 20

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


def _pieces(sample: Sample, masks: Sequence[Mask]) -> tuple[Sequence[Integers], Mask]:
    """Sets of rows that together make up each mask, with the (masks, sets) table of which do.
    Where they are large enough to be worth a call each, no row is in two of them."""
    patterns = sum(mask * np.int64(1 << index) for index, mask in enumerate(masks))
    order = np.argsort(patterns, kind="stable")
    starts = np.flatnonzero(np.diff(np.take(patterns, order), prepend=0))
    least = _ROWS_PER_PIECE * max(_size(sample) / sample.dimension**2 / 2, 1)
    if len(starts) * least > sample.count:
        return [*map(np.flatnonzero, masks)], np.eye(len(masks), dtype=bool)
    return np.split(order, starts)[1:], np.array([mask[order[starts]] for mask in masks])


def _training_sums(sample: Sample, folds: Sequence[Fold]) -> Iterator[Sums]:
    """Each piece is summed once, and waits in a stack until that is added to the folds' sums.
    If the folds train on most rows, the others are summed and taken from the whole."""
    residuals, sizes, dimension = sample.residuals, sample.space.sizes, sample.dimension
    dtype, values = residuals.matrix.dtype, sum(sizes)
    from_whole = np.mean([fold.train.mean() for fold in folds]) > 0.5
    pieces, users = _pieces(sample, [fold.train ^ from_whole for fold in folds])
    signs = users * (-1 if from_whole else 1)
    # Counts need float64, as their rank is taken. AᵀR and RᵀR lie one above the other.
    grams = np.zeros((len(folds), values, values))
    sums = np.zeros((len(folds), values + dimension, dimension), dtype)
    if from_whole:
        grams[:], sums[:, values:] = residuals.gram, residuals.scatter
    depth = max(min(_MOST_SUMS // 4 // sums[0].size, len(pieces)), 1)
    stack = np.empty((depth, *sums.shape[1:]), dtype)
    waiting: list[int] = []
    for piece, block, rows in residuals.blocks_of(pieces):
        design, own = design_matrix(sample.codes[rows], sizes), stack[len(waiting)]
        grams[users[:, piece]] += (-1 if from_whole else 1) * dense(design.T @ design)
        own[:values] = design.T.astype(dtype) @ block
        np.matmul(block.T, block, out=own[values:])
        waiting.append(piece)
        if len(waiting) == depth:
            _add(sums, signs.take(waiting, axis=1), stack)
            waiting.clear()
    _add(sums, signs[:, np.array(waiting, int)], stack[: len(waiting)])
    return ((gram, both[:values], both[values:]) for gram, both in zip(grams, sums, strict=True))


def _add(totals: Floats, signs: Integers, parts: Floats) -> None:
    """totals += signs @ parts, in place. One product does it, if some part goes to several."""
    if np.count_nonzero(signs) > len(parts):
        flat, gemm = totals.reshape(len(totals), -1), get_blas_funcs("gemm", dtype=totals.dtype)
        gemm(1, parts.reshape(len(parts), -1).T, signs.T, 1, flat.T, overwrite_c=True)
        return
    for total, part in np.argwhere(signs):
        (np.add if signs[total, part] > 0 else np.subtract)(
            totals[total], parts[part], totals[total]
        )


def _probe(sample: Sample, sums: Sums, concepts: Sequence[int]) -> tuple[Floats, Floats]:
    """Its (d, k) weights for a residual, and the (Σnᵢ, k) logits that each value's factor adds."""
    (gram, cross, scatter), whole, sizes = sums, sample.residuals.fit, sample.space.sizes
    dtype, counts = scatter.dtype, gram.sum(axis=1) / len(sizes)
    count, (inverse, rank) = counts[: sizes[0]].sum(), gram_inverse(gram)

    # The fold's fit, about its own mean. An intercept is shared evenly among the concepts.
    given, change = whole.factors + whole.intercept / len(sizes), inverse @ cross
    mean = (counts @ given + cross[: sizes[0]].sum(axis=0)) / count
    solution = given + change - mean / len(sizes)
    if rank < full_rank(sizes):
        # What its own rows leave open must not come from the whole sample's fit.
        solution = inverse @ (gram @ solution)
    present, starts = counts > 1e-6, [head.start for head in concept_slices(sizes)]
    centres = np.add.reduceat(solution * present[:, None], starts)
    centres /= np.add.reduceat(1.0 * present, starts)[:, None]
    factors = (solution - np.repeat(centres, sizes, axis=0)) * present[:, None]

    gemm, trsm = get_blas_funcs(("gemm", "trsm"), dtype=dtype)
    residual = gemm(
        -1, cross.T, change.astype(dtype).T, 1, scatter.T, trans_b=True, overwrite_c=True
    )
    variance = (max(np.trace(residual), 0) + np.vdot(solution, gram @ solution)) / count
    root, unit = _noise_root(sample, residual, max(round(count) - rank, 0), float(variance))
    whitened = trsm(1, root, (factors.T / unit).astype(dtype), lower=True)
    heads, bias = additive_heads(whitened.astype(float), present, sizes, concepts)
    weights = trsm(1 / unit, root, heads.astype(dtype), lower=True, trans_a=True)
    offsets = given - (mean + centres.sum(axis=0)) / len(sizes)
    return weights, offsets @ weights + bias / len(sizes)


def _noise_root(
    sample: Sample, noise: Floats, freedom: int, variance: float
) -> tuple[Floats, float]:
    """As `discriminants.noise_root`, but in place of the residuals' scatter, and in a unit of
    length that keeps every square within the range of float32."""
    dimension, round_off = sample.features, np.finfo(noise.dtype).eps
    trace = max(float(np.trace(noise, dtype=float)), 0) / max(freedom, 1)
    square = trace + RIDGE * variance or 1.0
    scale = 1 / max(freedom, 1) / square
    noise *= noise.dtype.type(scale)
    share = shrinkage(trace / square, float(np.vdot(noise.T, noise.T)), freedom, dimension)
    noise *= noise.dtype.type(1 - share)
    added = share * trace + RIDGE * (variance if variance > 0 else dimension)
    diagonal = noise.diagonal() + added / dimension / square
    # Where a fold's rows are an exact sum, all that is left is the round-off of the whole's noise.
    floor = round_off * (scale * np.abs(sample.residuals.scatter.diagonal()) + np.abs(diagonal))
    potrf = spotrf if noise.dtype == np.float32 else dpotrf
    for exponent in range(1, _FLOORS):
        np.fill_diagonal(noise, diagonal + floor * 10.0**exponent)
        root, failed = potrf(noise, lower=True, clean=False)
        if not failed:
            return root, square**0.5
    raise np.linalg.LinAlgError("The covariance of the noise is not positive definite.")
