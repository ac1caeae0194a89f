"""The additive probe's answers on many folds at once.

Fitting the probe to each fold's rows would read every row dozens of times. Three things avoid that.

1. The probe needs only sums over its training rows: AᵀA, AᵀR and RᵀR, for the design A and the
   rows' residuals R from the whole sample's additive fit. A fold's own fit is the whole's plus the
   fit to its residuals, which is exactly the fit to its rows alone.
2. Rows that belong to the same folds form a *piece*. Each piece is summed once.
3. Where folds train on most rows, the others are summed, and subtracted from the whole.

Residuals are small and have their own axes (see `Residuals`), so float32 is exact enough for them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import get_blas_funcs
from scipy.linalg.lapack import dpotrf, spotrf

from composcope.core.arrays import Floats, Integers, Mask, block_slices
from composcope.core.design import concept_slices, dense, design_matrix, full_rank, gram_inverse
from composcope.core.discriminants import RIDGE, additive_heads, shrinkage
from composcope.core.folds import Fold
from composcope.core.probe import NEVER, decide
from composcope.core.sample import Sample

# The sums of several folds, or of several pieces, are held at once up to so many numbers, or as
# many as the rows have.
_MOST_SUMS = 2**24
_MOST_LOGITS = 2**22
# Which folds a row belongs to is kept in the bits of one int64.
_MOST_FOLDS_AT_ONCE = 62
# Adding one piece's sums to all folds' costs about as much as summing this many rows.
_ROWS_PER_PIECE = 30
# By the last of these powers of ten, a floor of round-off outweighs the noise in float64 too.
_FLOOR_EXPONENTS = range(1, 20)
# As a share of a head's usual logit: far above round-off, and far below any real difference.
_TIE_BREAK = 1e-4


def additive_predictions(
    sample: Sample, folds: Sequence[Fold], concepts: Sequence[int]
) -> list[Integers]:
    """Return, for each fold, the codes of the `concepts` that its probe gives its test rows."""
    if sample.count < sample.dimension:
        sample = sample.compact
    room = max(_MOST_SUMS, sample.count * sample.dimension)
    at_once = int(np.clip(room // _numbers_in_sums(sample), 1, _MOST_FOLDS_AT_ONCE))
    predictions = []
    for start in range(0, len(folds), at_once):
        some = folds[start : start + at_once]
        probes = [_fold_probe(sample, sums, concepts) for sums in _training_sums(sample, some)]
        predictions += _test_predictions(sample, some, probes, concepts)
    return predictions


def _numbers_in_sums(sample: Sample) -> int:
    return int((sample.dimension + sum(sample.space.sizes)) ** 2)


@dataclass(frozen=True)
class _Pieces:
    """Sets of `rows` that together make up some masks. `in_mask` is a (masks, pieces) table."""

    rows: Sequence[Integers]
    in_mask: Mask

    @classmethod
    def of(cls, sample: Sample, masks: Sequence[Mask]) -> "_Pieces":
        """Put rows that are in the same masks together, unless that makes the pieces too small."""
        patterns = np.zeros(sample.count, dtype=np.int64)
        for index, mask in enumerate(masks):
            patterns += mask * np.int64(1 << index)
        order = np.argsort(patterns, kind="stable")
        # Rows that are in no mask have the pattern 0, and come before the first start.
        starts = np.flatnonzero(np.diff(patterns[order], prepend=0))
        cost_of_a_piece = _ROWS_PER_PIECE * max(
            _numbers_in_sums(sample) / sample.dimension**2 / 2, 1
        )
        if len(starts) * cost_of_a_piece > sample.count:
            return cls([np.flatnonzero(mask) for mask in masks], np.eye(len(masks), dtype=bool))
        in_mask = np.array([mask[order[starts]] for mask in masks])
        return cls(np.split(order, starts)[1:], in_mask)


# Step one: each fold's sums over its training rows.


@dataclass(frozen=True)
class _Sums:
    gram: Floats  # AᵀA
    cross: Floats  # AᵀR
    scatter: Floats  # RᵀR


def _training_sums(sample: Sample, folds: Sequence[Fold]) -> Iterator[_Sums]:
    residuals = sample.residuals
    sizes = sample.space.sizes
    values = sum(sizes)
    dtype = residuals.matrix.dtype
    subtracting = np.mean([fold.train.mean() for fold in folds]) > 0.5
    sign = -1 if subtracting else 1
    pieces = _Pieces.of(sample, [~fold.train if subtracting else fold.train for fold in folds])

    # Counts need float64, as their rank is taken. AᵀR and RᵀR lie one above the other.
    grams = np.zeros((len(folds), values, values))
    totals = np.zeros((len(folds), values + sample.dimension, sample.dimension), dtype)
    if subtracting:
        # The whole's AᵀR is 0, since residuals are orthogonal to the design.
        grams[:] = residuals.gram
        totals[:, values:] = residuals.scatter

    # The pieces' sums wait in a stack, so that one product adds many of them to many folds.
    depth = max(min(_MOST_SUMS // 4 // totals[0].size, len(pieces.rows)), 1)
    stack = np.empty((depth, *totals.shape[1:]), dtype)
    waiting: list[int] = []

    def empty_the_stack() -> None:
        signs = sign * pieces.in_mask[:, np.array(waiting, dtype=int)]
        _add_in_place(totals, signs, stack[: len(waiting)])
        waiting.clear()

    for piece, block, rows in residuals.blocks_of(pieces.rows):
        design = design_matrix(sample.codes[rows], sizes)
        grams[pieces.in_mask[:, piece]] += sign * dense(design.T @ design)
        piece_sums = stack[len(waiting)]
        piece_sums[:values] = design.T.astype(dtype) @ block
        np.matmul(block.T, block, out=piece_sums[values:])
        waiting.append(piece)
        if len(waiting) == depth:
            empty_the_stack()
    empty_the_stack()
    for gram, total in zip(grams, totals, strict=True):
        yield _Sums(gram, total[:values], total[values:])


def _add_in_place(totals: Floats, signs: Integers, parts: Floats) -> None:
    """Compute totals += signs @ parts, where each total and each part is a matrix."""
    if np.count_nonzero(signs) > len(parts):
        gemm = get_blas_funcs("gemm", dtype=totals.dtype)
        flat_parts = parts.reshape(len(parts), -1)
        flat_totals = totals.reshape(len(totals), -1)
        gemm(alpha=1, a=flat_parts.T, b=signs.T, beta=1, c=flat_totals.T, overwrite_c=True)
        return
    # With each part in one total at most, a product would mostly multiply by 0.
    for total, part in np.argwhere(signs):
        if signs[total, part] > 0:
            totals[total] += parts[part]
        else:
            totals[total] -= parts[part]


# Step two: each fold's probe, from its sums.


@dataclass(frozen=True)
class _FoldProbe:
    """A row is its design times the whole's fit, plus its residual. So are its logits:

    logits = design @ value_logits + residual @ weights.
    """

    weights: Floats
    value_logits: Floats


@dataclass(frozen=True)
class _FoldFit:
    """A fold's additive fit, as in `AdditiveFit`, with the scatter of its own residuals.

    `offsets` are the whole fit's vectors for the values, measured from this fit's intercept.
    """

    factors: Floats
    present: Mask
    offsets: Floats
    scatter: Floats
    degrees_of_freedom: int
    variance: float

    @classmethod
    def of(cls, sample: Sample, sums: _Sums) -> "_FoldFit":
        sizes = sample.space.sizes
        concepts = len(sizes)
        counts = sums.gram.sum(axis=1) / concepts
        count = counts[: sizes[0]].sum()
        inverse, rank = gram_inverse(sums.gram)

        # The design has no column for an intercept, so one is shared evenly among the concepts.
        whole = sample.residuals.fit
        whole_solution = whole.factors + whole.intercept / concepts
        correction = inverse @ sums.cross
        mean = (counts @ whole_solution + sums.cross[: sizes[0]].sum(axis=0)) / count
        solution = whole_solution + correction - mean / concepts
        if rank < full_rank(sizes):
            # What its own rows leave open must not come from the whole sample's fit.
            solution = inverse @ (sums.gram @ solution)

        present = counts > 1e-6
        starts = [head.start for head in concept_slices(sizes)]
        centres = np.add.reduceat(solution * present[:, None], starts)
        centres /= np.add.reduceat(1.0 * present, starts)[:, None]
        factors = (solution - np.repeat(centres, sizes, axis=0)) * present[:, None]
        offsets = whole_solution - (mean + centres.sum(axis=0)) / concepts

        scatter = _scatter_about_own_fit(sums, correction)
        variance = (max(np.trace(scatter), 0) + np.vdot(solution, sums.gram @ solution)) / count
        return cls(factors, present, offsets, scatter, max(round(count) - rank, 0), float(variance))


def _scatter_about_own_fit(sums: _Sums, correction: Floats) -> Floats:
    """Return RᵀR − (AᵀR)ᵀ · correction. It overwrites the sums' scatter, to spare a copy."""
    dtype = sums.scatter.dtype
    gemm = get_blas_funcs("gemm", dtype=dtype)
    result: Floats = gemm(
        alpha=-1,
        a=sums.cross.T,
        b=correction.astype(dtype).T,
        trans_b=True,
        beta=1,
        c=sums.scatter.T,
        overwrite_c=True,
    )
    return result


def _fold_probe(sample: Sample, sums: _Sums, concepts: Sequence[int]) -> _FoldProbe:
    """Take the steps of `discriminants.additive_probe`, in the precision of the sums."""
    sizes = sample.space.sizes
    dtype = sums.scatter.dtype
    solve_triangular = get_blas_funcs("trsm", dtype=dtype)
    fit = _FoldFit.of(sample, sums)
    root, unit = _noise_root(sample, fit)

    whitened = solve_triangular(1, root, (fit.factors.T / unit).astype(dtype), lower=True)
    heads, bias = additive_heads(whitened.astype(float), fit.present, sizes, concepts)
    weights = solve_triangular(1 / unit, root, heads.astype(dtype), lower=True, trans_a=True)
    bias = _with_ties_broken(bias, [sizes[concept] for concept in concepts])
    return _FoldProbe(weights, fit.offsets @ weights + bias / len(sizes))


def _with_ties_broken(bias: Floats, sizes: Sequence[int]) -> Floats:
    """Let the first of equally good values win.

    Otherwise round-off would decide, and that comes from the whole sample's fit, which knows every
    label. Rows that are all equally far apart, such as one-hot ids, would then score perfectly.
    """
    result = bias.copy()
    for head in concept_slices(sizes):
        usual_logit = -np.mean(bias[head], where=bias[head] > NEVER)
        result[head] -= _TIE_BREAK * usual_logit * np.linspace(0, 1, head.stop - head.start)
    return result


def _noise_root(sample: Sample, fit: _FoldFit) -> tuple[Floats, float]:
    """Return the Cholesky factor of `discriminants.noise_covariance`, and its unit of length.

    The unit keeps every square within the range of float32. The fit's scatter is overwritten.
    """
    dimension = sample.features
    covariance = fit.scatter
    rows = max(fit.degrees_of_freedom, 1)
    trace = max(float(np.trace(covariance, dtype=float)), 0) / rows
    squared_unit = trace + RIDGE * fit.variance or 1.0
    scale = 1 / rows / squared_unit
    covariance *= covariance.dtype.type(scale)

    squares = float(np.vdot(covariance.T, covariance.T))
    share = shrinkage(trace / squared_unit, squares, fit.degrees_of_freedom, dimension)
    covariance *= covariance.dtype.type(1 - share)
    added = share * trace + RIDGE * (fit.variance if fit.variance > 0 else dimension)
    diagonal = covariance.diagonal() + added / dimension / squared_unit

    # Where a fold's rows are an exact sum, all that is left is the round-off of the whole's noise.
    # So the diagonal gets a floor of that size, which is raised until the factorisation succeeds.
    whole_diagonal = scale * np.abs(sample.residuals.scatter.diagonal())
    floor = np.finfo(covariance.dtype).eps * (whole_diagonal + np.abs(diagonal))
    cholesky = spotrf if covariance.dtype == np.float32 else dpotrf
    for exponent in _FLOOR_EXPONENTS:
        np.fill_diagonal(covariance, diagonal + floor * 10.0**exponent)
        root, failed = cholesky(covariance, lower=True, clean=False)
        if not failed:
            return root, squared_unit**0.5
    raise np.linalg.LinAlgError("The covariance of the noise is not positive definite.")


# Step three: the probes' answers.


def _test_predictions(
    sample: Sample, folds: Sequence[Fold], probes: Sequence[_FoldProbe], concepts: Sequence[int]
) -> list[Integers]:
    """Read each piece of test rows once, with the probes of all folds that test it side by side."""
    sizes = [sample.space.sizes[concept] for concept in concepts]
    predicted = np.zeros((len(folds), sample.count, len(concepts)), dtype=np.int16)
    pieces = _Pieces.of(sample, [fold.test for fold in folds])
    for piece, block, rows in sample.residuals.blocks_of(pieces.rows):
        testing = np.flatnonzero(pieces.in_mask[:, piece])
        weights = np.hstack([probes[fold].weights for fold in testing.tolist()])
        value_logits = np.hstack([probes[fold].value_logits for fold in testing.tolist()])
        # With few dimensions and many values, a block's logits would be far larger than the block.
        for part in block_slices(len(rows), weights.shape[1], _MOST_LOGITS):
            logits = design_matrix(sample.codes[rows[part]], sample.space.sizes) @ value_logits
            logits += block[part] @ weights
            codes = decide(logits.reshape(-1, sum(sizes)), sizes)
            by_fold = codes.reshape(-1, len(testing), len(concepts)).swapaxes(0, 1)
            predicted[testing[:, None], rows[part]] = by_fold
    return [codes[fold.test] for codes, fold in zip(predicted, folds, strict=True)]
