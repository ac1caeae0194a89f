"""The first paper's three desiderata, measured over training supports."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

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
    """Say whether some x has normals·x + offsets > 0 in every row, by linear programming."""
    lengths = np.linalg.norm(normals, axis=1)
    flat = lengths <= 1e-12 * lengths.max(initial=0)
    if (offsets[flat] <= 0).any():
        return False
    if flat.all():
        return True
    units = normals[~flat] / lengths[~flat, None]
    distances = offsets[~flat] / lengths[~flat]
    # Measured from where the planes come closest to meeting, so that no shift or scale matters.
    remaining = distances - units @ np.linalg.lstsq(units, distances)[0]
    size = np.abs(remaining).max()
    planes_miss = size > 1e-9 * np.abs(distances).max()
    remaining = remaining / size if planes_miss else np.zeros_like(remaining)

    # Maximise the radius, up to 1, of a ball inside the region. The unknowns are x and the radius.
    dimension = units.shape[1]
    cost = np.append(np.zeros(dimension), -1)
    constraints = np.column_stack([-units, np.ones(len(units))])
    centre_bounds = [(None, None)] * dimension
    solution = linprog(cost, constraints, remaining, bounds=[*centre_bounds, (None, 1)])
    return bool(solution.fun is not None and -solution.fun > 1e-7)


def divisibility(heads: list[Floats], biases: list[Floats], rng: np.random.Generator) -> float:
    """Return the share of combinations that some point is read as. Large grids are sampled."""
    centred = [head - head.mean(axis=0) for head in heads]
    sizes = [len(head) for head in heads]
    span = probe_span(centred)
    # With independent rows, the logits can be set to anything.
    if span.shape[1] == full_rank(sizes) - 1:
        return 1.0
    reduced = [head @ span for head in centred]

    grid = sampled_grid(sizes, MOST_PROGRAMS, rng)
    undecided = grid[~_easily_reached(np.vstack(reduced), sizes, grid)]
    unreachable = 0
    for combination in undecided:
        if not region_exists(_leads(reduced, combination), _leads(biases, combination)):
            unreachable += 1
    return 1 - unreachable / len(grid)


def _leads(heads: list[Floats], combination: Integers) -> Floats:
    """Return, for all heads in turn, the chosen value's weights or bias less each rival's."""
    leads = [
        np.delete(head[value] - head, value, axis=0)
        for head, value in zip(heads, combination, strict=True)
    ]
    return np.concatenate(leads)


def _easily_reached(weights: Floats, sizes: list[int], grid: Integers) -> Mask:
    """Mark the combinations for which a perceptron soon finds a direction that wins every head.

    Far enough along it the biases no longer count, which proves that the region is not empty.
    """
    basis = np.linalg.svd(weights, full_matrices=False)[0]
    heads = concept_slices(sizes)
    reached = np.zeros(len(grid), dtype=bool)
    wanted = grid + np.cumsum([0, *sizes[:-1]])
    directions = basis[wanted].sum(axis=1)
    for _ in range(_PERCEPTRON_STEPS):
        left = np.flatnonzero(~reached)
        if not len(left):
            break
        logits = directions[left] @ basis.T
        rows = np.arange(len(left))[:, None]
        wanted_logits = logits[rows, wanted[left]]
        logits[rows, wanted[left]] = -np.inf
        rivals = np.column_stack([head.start + logits[:, head].argmax(axis=1) for head in heads])
        loses = wanted_logits - logits[rows, rivals] < 1e-6
        reached[left] = ~loses.any(axis=1)
        steps = basis[wanted[left]] - basis[rivals]
        directions[left] += (steps * loses[..., None]).sum(axis=1)
    return reached


# Small supports vary the most and cost the least, so they are drawn more often.
DRAWS_IF_SMALL = 8
DRAWS_IF_LARGE = 3
SMALL_IMAGES = 500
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


class _Summary(NamedTuple):
    """One metric over the draws of a support."""

    metric: str
    value: float
    low: float = np.nan
    high: float = np.nan


def measure_desiderata(
    sample: Sample, supports: Sequence[Support] | None, probe: str, seed: int
) -> Results:
    """Return the transfer, stability and divisibility of probes trained on each support."""
    if supports is None:
        supports = DEFAULT_SUPPORTS
    rules = make_rules(supports, sample.space, sample.combinations)
    # These need many fits, each run to convergence, so they use one of the convex probes.
    probe = probe if PROBES[probe].streams else "logistic"
    parts = []
    if rules:
        bytes_each = bytes_to_train(sample, probe)
        study = _Study(sample.compact, probe, seed)
        parts = list(in_parallel(study.measure, rules, "Supports", bytes_each))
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
        self.sample = sample
        self.probe = probe
        self.seed = seed
        # With groups, one half of them is trained on and the other is scored.
        fold = group_folds(sample.canonical, sample.combination_of, seed)[-1]
        drawn = sampled_rows(sample.canonical, sample.combination_of, MOST_SCORED, seed)
        self.trainable = fold.train
        self.scored = np.sort(drawn[fold.test[drawn]])
        self._images_each = np.bincount(sample.combination_of, self.trainable)
        self._points = sample.reader.take(self.scored, np.float32)

    def measure(self, rule: Rule) -> Results:
        """Return the desiderata over several supports that the rule draws."""
        rng = np.random.default_rng([self.seed, 5, zlib.crc32(rule.name.encode())])
        supports = self._draws(rule, rng)
        if not supports:
            return note(
                f"The support {rule.name!r} is left out, as no draw of it both holds two "
                "combinations and leaves one unseen"
            )
        probes = [
            train(self.sample, self.probe, self._training_rows(support), tolerance=_TOLERANCE)
            for support in supports
        ]
        decisions, distances = self._compare(probes)

        sizes = self.sample.space.sizes
        accuracies = []
        support_records = []
        synthesisable = []
        for draw, support in enumerate(supports):
            accuracy = self._accuracy(decisions[draw], support)
            count = int(support.sum())
            rank = design_rank(self.sample.combinations[support], sizes)
            identified = rank == full_rank(sizes)
            accuracies.append(accuracy)
            support_records.append(
                (rule.name, draw, count, support.mean(), rank, identified, accuracy)
            )
            if identified and count <= SMALL_IMAGES:
                synthesisable.append((support, accuracy))

        flip_rates = [(one != other).mean() for one, other in combinations(decisions, 2)]
        desiderata = [
            _summary("transfer_mean", accuracies),
            _Summary("transfer_worst", min(accuracies)),
            _summary("stability_tv", distances),
            _summary("flip_rate", flip_rates),
            _summary("divisibility", [_divisibility(probe, rng) for probe in probes]),
        ]
        synthesis = self._synthesis(synthesisable[:DRAWS_IF_LARGE], rng)
        coverage = float(np.mean(supports))

        def records(summaries: list[_Summary]) -> list[Any]:
            return [(rule.name, coverage, *summary, rule.random) for summary in summaries]

        results = _results(records(desiderata), records(synthesis), support_records)
        if any(probe.unconverged for probe in probes):
            results.warnings.append(f"A probe on the support {rule.name!r} did not converge.")
        return results

    def _synthesis(
        self, draws: list[tuple[Mask, float]], rng: np.random.Generator
    ) -> list[_Summary]:
        """Set the accuracy of each drawn support beside that of training on sums of its factors."""
        if not draws:
            return []
        direct = [accuracy for _, accuracy in draws]
        synthesised = [self._synthesised_accuracy(support, rng) for support, _ in draws]
        return [_summary("transfer_direct", direct), _summary("transfer_synthesised", synthesised)]

    def _training_rows(self, support: Mask) -> Mask:
        return support[self.sample.combination_of] & self.trainable

    def _draws(self, rule: Rule, rng: np.random.Generator) -> list[Mask]:
        """Return distinct supports that hold two combinations and leave a scored one unseen."""
        distinct: dict[bytes, Mask] = {}
        for _ in range(1 if rule.fixed else 4 * DRAWS_IF_SMALL):
            support = rule.draw(rng)
            shown = np.count_nonzero(self._images_each[support])
            if shown > 1 and not support[self.sample.combination_of[self.scored]].all():
                distinct[np.packbits(support).tobytes()] = support
            small = self._images_each[support].sum() <= SMALL_IMAGES
            if len(distinct) >= (DRAWS_IF_SMALL if small else DRAWS_IF_LARGE):
                break
        return list(distinct.values())

    def _compare(self, probes: Sequence[Probe]) -> tuple[Integers, list[float]]:
        """Return each probe's decisions, and the mean total variation of each two's posteriors."""
        sizes = self.sample.space.sizes
        heads = concept_slices(sizes)
        parameters = []
        for probe in probes:
            centred = probe.shifted(-self.sample.reader.mean)
            weights = centred.weights.astype(np.float32)
            bias = centred.bias.astype(np.float32)[:, None]
            parameters.append((weights, bias))

        decisions = []
        gaps = np.zeros(math.comb(len(probes), 2))
        block_count = 1 + len(self._points) * sum(sizes) // _BLOCK_LOGITS
        for block in np.array_split(self._points, block_count):
            block_decisions = []
            posteriors = []
            for weights, bias in parameters:
                logits = weights @ block.T + bias
                block_decisions.append(decide(logits.T, sizes))
                posteriors.append(np.vstack([softmax(logits[head]) for head in heads]))
            decisions.append(block_decisions)
            gaps += [np.abs(one - other).sum() for one, other in combinations(posteriors, 2)]
        total_variations = gaps / 2 / len(sizes) / len(self._points)
        return np.concatenate(decisions, axis=1), total_variations.tolist()

    def _accuracy(self, decisions: Integers, support: Mask) -> float:
        unseen = ~support[self.sample.combination_of[self.scored]]
        return float((decisions == self.sample.codes[self.scored])[unseen].mean())

    def _synthesised_accuracy(self, support: Mask, rng: np.random.Generator) -> float:
        """Appendix C: recover the factors, train on their sums, and score on the real images."""
        sample = self.sample
        fit = sample.fit_means(np.flatnonzero(self._training_rows(support)))
        grid = sampled_grid(sample.space.sizes, MOST_SYNTHESISED, rng)
        if not (fit.identified and fit.present.all() and fit.factors.any()):
            return np.nan
        # The sums lie in the factors' span, so the probe is fitted there.
        span = np.linalg.qr(fit.factors.T)[0]
        sums = Sample(one_hot(grid, fit.sizes) @ (fit.factors @ span), sample.space, grid)
        sums.features = sample.features
        probe = train(sums, self.probe, np.ones(len(grid), dtype=bool), tolerance=_TOLERANCE)
        probe = replace(probe, weights=probe.weights @ span.T)
        probe = probe.shifted(fit.intercept + sample.reader.mean)
        decisions, _ = self._compare([probe])
        return self._accuracy(decisions[0], support)


def _summary(metric: str, values: Sequence[float]) -> _Summary:
    """Return the mean, least and greatest. Pairs of supports are too dependent for a t-interval."""
    if len(values) < 2:
        return _Summary(metric, values[0] if values else np.nan)
    return _Summary(metric, float(np.mean(values)), min(values), max(values))


def _divisibility(probe: Probe, rng: np.random.Generator) -> float:
    """Return the probe's divisibility. A value that training never showed has no region at all."""
    heads = []
    biases = []
    seen_share = 1.0
    for head, size in zip(concept_slices(probe.sizes), probe.sizes, strict=True):
        seen = head.start + np.flatnonzero(probe.bias[head] > NEVER / 2)
        heads.append(probe.weights[seen])
        biases.append(probe.bias[seen])
        seen_share *= len(seen) / size
    return seen_share * divisibility(heads, biases, rng)
