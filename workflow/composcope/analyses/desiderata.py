"""The first paper's three desiderata, measured over training supports."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linprog

from composcope.core.additive import probe_span
from composcope.core.arrays import Floats, Integers, Mask, in_parallel
from composcope.core.design import concept_slices, design_rank, full_rank, one_hot, sampled_grid
from composcope.core.folds import group_folds, sampled_rows
from composcope.core.probe import NEVER, Probe, decide, softmax
from composcope.core.results import Results, combine, note, rows_used
from composcope.core.sample import Sample
from composcope.core.splits import DEFAULT_SUPPORTS, Rule, make_rules
from composcope.core.training import bytes_to_train, train
from composcope.registry.analyses import PROBES
from composcope.registry.settings import Support

# Each tested combination may need a linear program. A share among so many is good to 0.04.
MOST_PROGRAMS = 200
# Only a shortcut: what these steps leave open goes to the linear program.
_PERCEPTRON_STEPS = 40


def region_exists(normals: Floats, offsets: Floats) -> bool:
    """Whether some x has normals·x + offsets > 0 in every row, by linear programming."""
    lengths = np.linalg.norm(normals, axis=1)
    flat = lengths <= 1e-12 * lengths.max(initial=0)
    if (offsets[flat] <= 0).any():
        return False
    if flat.all():
        return True
    units, distances = normals[~flat] / lengths[~flat, None], offsets[~flat] / lengths[~flat]
    # Measured from where the planes come closest to meeting, so that no shift or scale matters.
    remaining = distances - units @ np.linalg.lstsq(units, distances)[0]
    size = np.abs(remaining).max()
    remaining = (
        remaining / size if size > 1e-9 * np.abs(distances).max() else np.zeros_like(remaining)
    )
    # Maximise the radius, up to 1, of a ball inside the region.
    cost, bounds = np.r_[np.zeros(units.shape[1]), -1], [(None, None)] * units.shape[1]
    solution = linprog(
        cost, np.column_stack([-units, np.ones(len(units))]), remaining, bounds=[*bounds, (None, 1)]
    )
    return bool(solution.fun is not None and -solution.fun > 1e-7)


def divisibility(heads: list[Floats], biases: list[Floats], rng: np.random.Generator) -> float:
    """The share of combinations that some point is classified as. Large grids are sampled."""
    centred = [head - head.mean(axis=0) for head in heads]
    sizes, span = [len(head) for head in heads], probe_span(centred)
    # With independent rows, the logits can be set to anything.
    if span.shape[1] == full_rank(sizes) - 1:
        return 1.0
    reduced = [head @ span for head in centred]

    def exists(combination: Integers) -> bool:
        normals, offsets = (
            np.concatenate(
                [
                    np.delete(part[value] - part, value, axis=0)
                    for part, value in zip(parts, combination, strict=True)
                ]
            )
            for parts in (reduced, biases)
        )
        return region_exists(normals, offsets)

    grid = sampled_grid(sizes, MOST_PROGRAMS, rng)
    doubtful = grid[~_easily_reached(np.vstack(reduced), sizes, grid)]
    return 1 - sum(not exists(combination) for combination in doubtful) / len(grid)


def _easily_reached(weights: Floats, sizes: list[int], grid: Integers) -> Mask:
    """The combinations for which a few steps of a perceptron find a direction that wins every head.

    Far enough along it the biases no longer count, which proves that the region is not empty.
    """
    basis = np.linalg.svd(weights, full_matrices=False)[0]
    heads, reached = concept_slices(sizes), np.zeros(len(grid), dtype=bool)
    wanted = grid + np.cumsum([0, *sizes[:-1]])
    directions = basis[wanted].sum(axis=1)
    for _ in range(_PERCEPTRON_STEPS):
        if not len(left := np.flatnonzero(~reached)):
            break
        logits, rows = directions[left] @ basis.T, np.arange(len(left))[:, None]
        own = logits[rows, wanted[left]]
        logits[rows, wanted[left]] = -np.inf
        rivals = np.column_stack([head.start + logits[:, head].argmax(axis=1) for head in heads])
        loses = own - logits[rows, rivals] < 1e-6
        reached[left] = ~loses.any(axis=1)
        directions[left] += ((basis[wanted[left]] - basis[rivals]) * loses[..., None]).sum(axis=1)
    return reached


# Small supports vary the most and cost the least, so they are drawn more often.
DRAWS_IF_SMALL, DRAWS_IF_LARGE, SMALL_IMAGES = 8, 3, 500
# Dozens of probes are scored. An accuracy on so many rows is good to 0.004.
MOST_SCORED = 20_000
# A full grid can be vast. A share among so many combinations is good to 0.01.
MOST_SYNTHESISED = 2_000
_BLOCK_LOGITS = 2**19
# Looser than the geometry needs, but the posteriors are compared too.
_TOLERANCE = 1e-5
_COLUMNS = ["support", "coverage", "metric", "value", "low", "high", "random"]
_SUPPORT_COLUMNS = [
    "support",
    "draw",
    "combinations",
    "coverage",
    "design_rank",
    "identified",
    "accuracy",
]

Estimate = tuple[str, float, float, float]


def measure_desiderata(
    sample: Sample, supports: Sequence[Support] | None, probe: str, seed: int
) -> Results:
    rules = make_rules(
        DEFAULT_SUPPORTS if supports is None else supports, sample.space, sample.combinations
    )
    # These need many fits, each run to convergence, so they use one of the convex probes.
    probe = probe if PROBES[probe].streams else "logistic"
    parts = []
    if rules:
        size, study = bytes_to_train(sample, probe), _Study(sample.compact, probe, seed)
        parts = [*in_parallel(study.measure, rules, "Supports", size)]
        parts.append(rows_used("desiderata", len(study.scored)))
    sizes = sample.space.sizes
    headroom = {
        "dimension": sample.dimension,
        "concepts": len(sizes),
        "rank_needed": full_rank(sizes),
    }
    return combine([_results([], [], []), *parts, Results({"headroom": pd.DataFrame([headroom])})])


def _results(estimates: list[Any], synthesis: list[Any], supports: list[Any]) -> Results:
    tables = {
        "desiderata": pd.DataFrame(estimates, columns=_COLUMNS),
        "synthesis": pd.DataFrame(synthesis, columns=_COLUMNS),
        "supports": pd.DataFrame(supports, columns=_SUPPORT_COLUMNS),
    }
    return Results(tables)


class _Study:
    def __init__(self, sample: Sample, probe: str, seed: int) -> None:
        self.sample, self.probe, self.seed = sample, probe, seed
        # With groups, one half of them is trained on and the other is scored.
        sides = group_folds(sample.canonical, sample.combination_of, seed)[-1]
        drawn = sampled_rows(sample.canonical, sample.combination_of, MOST_SCORED, seed)
        self.trainable, self.scored = sides.train, np.sort(drawn[sides.test[drawn]])
        self._images_each = np.bincount(sample.combination_of, self.trainable)
        self._points = sample.reader.take(self.scored, np.float32)

    def measure(self, rule: Rule) -> Results:
        sample, sizes = self.sample, self.sample.space.sizes
        rng = np.random.default_rng([self.seed, 5, zlib.crc32(rule.name.encode())])
        if not (masks := self._draws(rule, rng)):
            return note(
                f"The support {rule.name!r} is left out, as no draw of it both holds two "
                "combinations and leaves one unseen"
            )
        probes = [
            train(sample, self.probe, rows, tolerance=_TOLERANCE)
            for rows in (mask[sample.combination_of] & self.trainable for mask in masks)
        ]
        decisions, distances = self._compare(probes)
        accuracies = [
            self._accuracy(decided, mask) for decided, mask in zip(decisions, masks, strict=True)
        ]
        ranks = [design_rank(sample.combinations[mask], sizes) for mask in masks]
        identified = [rank == full_rank(sizes) for rank in ranks]
        supports = [
            (
                rule.name,
                draw,
                int(mask.sum()),
                mask.mean(),
                ranks[draw],
                identified[draw],
                accuracies[draw],
            )
            for draw, mask in enumerate(masks)
        ]
        estimates = [
            _spread("transfer_mean", accuracies),
            ("transfer_worst", min(accuracies), np.nan, np.nan),
            _spread("stability_tv", distances),
            _spread(
                "flip_rate", [(one != other).mean() for one, other in combinations(decisions, 2)]
            ),
            _spread("divisibility", [_divisibility(probe, rng) for probe in probes]),
        ]
        small = [
            draw
            for draw, mask in enumerate(masks)
            if identified[draw] and mask.sum() <= SMALL_IMAGES
        ]
        synthesis = []
        if usable := small[:DRAWS_IF_LARGE]:
            synthesised = [self._synthesised_accuracy(masks[draw], rng) for draw in usable]
            synthesis = [
                _spread("transfer_direct", [accuracies[draw] for draw in usable]),
                _spread("transfer_synthesised", synthesised),
            ]

        def named(rows: list[Estimate]) -> list[Any]:
            return [(rule.name, float(np.mean(masks)), *row, rule.random) for row in rows]

        results = _results(named(estimates), named(synthesis), supports)
        if any(probe.unconverged for probe in probes):
            results.warnings.append(f"A probe on the support {rule.name!r} did not converge.")
        return results

    def _draws(self, rule: Rule, rng: np.random.Generator) -> list[Mask]:
        """Distinct supports that hold two combinations and leave a scored one unseen."""
        found: dict[bytes, Mask] = {}
        for _ in range(1 if rule.fixed else 4 * DRAWS_IF_SMALL):
            mask = rule.draw(rng)
            shown = np.count_nonzero(self._images_each[mask])
            if shown > 1 and not mask[self.sample.combination_of[self.scored]].all():
                found[np.packbits(mask).tobytes()] = mask
            small = self._images_each[mask].sum() <= SMALL_IMAGES
            if len(found) >= (DRAWS_IF_SMALL if small else DRAWS_IF_LARGE):
                break
        return list(found.values())

    def _compare(self, probes: Sequence[Probe]) -> tuple[Integers, list[float]]:
        """Each probe's decisions, and the mean total variation between each two's posteriors."""
        sizes, centred = (
            self.sample.space.sizes,
            [probe.shifted(-self.sample.reader.mean) for probe in probes],
        )
        readers = [
            (head.weights.astype(np.float32), head.bias.astype(np.float32)[:, None])
            for head in centred
        ]
        decisions, gaps = [], np.zeros(math.comb(len(probes), 2))
        for block in np.array_split(
            self._points, 1 + len(self._points) * sum(sizes) // _BLOCK_LOGITS
        ):
            logits = [weights @ block.T + bias for weights, bias in readers]
            decisions.append([decide(head_logits.T, sizes) for head_logits in logits])
            posteriors = [
                np.vstack([softmax(head_logits[head]) for head in concept_slices(sizes)])
                for head_logits in logits
            ]
            gaps += [np.abs(one - other).sum() for one, other in combinations(posteriors, 2)]
        return np.concatenate(decisions, axis=1), (
            gaps / 2 / len(sizes) / len(self._points)
        ).tolist()

    def _accuracy(self, decisions: Integers, support: Mask) -> float:
        unseen = ~support[self.sample.combination_of[self.scored]]
        return float((decisions == self.sample.codes[self.scored])[unseen].mean())

    def _synthesised_accuracy(self, support: Mask, rng: np.random.Generator) -> float:
        """Appendix C: recover the factors, train on their sums, and score on the real images."""
        sample = self.sample
        fit = sample.fit_means(np.flatnonzero(support[sample.combination_of] & self.trainable))
        grid = sampled_grid(sample.space.sizes, MOST_SYNTHESISED, rng)
        if not (fit.identified and fit.present.all() and fit.factors.any()):
            return np.nan
        # The sums lie in the factors' span, so the probe is fitted there.
        span = np.linalg.qr(fit.factors.T)[0]
        made = Sample(one_hot(grid, fit.sizes) @ (fit.factors @ span), sample.space, grid)
        made.features = sample.features
        probe = train(made, self.probe, np.ones(len(grid), dtype=bool), tolerance=_TOLERANCE)
        probe = replace(probe, weights=probe.weights @ span.T).shifted(
            fit.intercept + sample.reader.mean
        )
        return self._accuracy(self._compare([probe])[0][0], support)


def _spread(metric: str, values: Sequence[float]) -> Estimate:
    """The mean, least and greatest. Pairs of supports are too dependent for a t-interval."""
    if len(values) < 2:
        return metric, values[0] if values else np.nan, np.nan, np.nan
    return metric, float(np.mean(values)), min(values), max(values)


def _divisibility(probe: Probe, rng: np.random.Generator) -> float:
    """A value that training never showed has no region at all."""
    rows = [
        np.arange(len(probe.bias))[head][probe.bias[head] > NEVER / 2]
        for head in concept_slices(probe.sizes)
    ]
    seen = math.prod(len(own) / size for own, size in zip(rows, probe.sizes, strict=True))
    return seen * divisibility(
        [probe.weights[own] for own in rows], [probe.bias[own] for own in rows], rng
    )
