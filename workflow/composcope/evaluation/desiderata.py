"""The first paper's three desiderata, measured over training supports."""

import math
import zlib
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from tqdm import tqdm

from composcope.arrays import Floats, Mask
from composcope.concepts.design import concept_slices, design_rank, full_rank, sampled_grid
from composcope.concepts.supports import DEFAULT_SUPPORTS, Rule, make_rules
from composcope.declarations.probes import PROBES
from composcope.declarations.settings import Support
from composcope.evaluation.sample import Sample
from composcope.evaluation.training import train
from composcope.evaluation.views import fit_means
from composcope.geometry.divisibility import divisibility
from composcope.probes.probe import NEVER, Probe, decide
from composcope.results import Results

# Small supports vary the most and cost the least, so they are drawn more often.
DRAWS_IF_SMALL, DRAWS_IF_LARGE, SMALL_IMAGES = 8, 3, 500
MOST_SCORED = 20_000
MOST_SYNTHESISED = 2_000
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
    study = _Study(sample, probe if PROBES[probe].streams else "logistic", seed)
    for rule in tqdm(rules, "Supports", unit="rule", delay=10):
        study.add(rule)
    sizes = sample.space.sizes
    headroom = {
        "dimension": sample.dimension,
        "concepts": len(sizes),
        "rank_needed": full_rank(sizes),
    }
    tables = {
        "desiderata": pd.DataFrame(study.estimates, columns=_COLUMNS),
        "synthesis": pd.DataFrame(study.synthesis, columns=_COLUMNS),
        "supports": pd.DataFrame(study.supports, columns=_SUPPORT_COLUMNS),
        "headroom": pd.DataFrame([headroom]),
    }
    return Results(tables, study.warnings)


class _Study:
    def __init__(self, sample: Sample, probe: str, seed: int) -> None:
        # With groups, one half of them is trained on and the other is scored.
        self.sample, self.probe, self.seed = sample.half(0, seed), probe, seed
        self.estimates: list[tuple[Any, ...]] = []
        self.synthesis: list[tuple[Any, ...]] = []
        self.supports: list[tuple[Any, ...]] = []
        self.warnings: list[str] = []
        # Drawn in the order of the labels, so that the order of the rows does not matter.
        scored = sample.half(1, seed).rows_of(sample.images_each > 0)
        by_label = scored[np.argsort(sample.combination_of[scored], kind="stable")]
        self._rows = np.sort(np.random.default_rng([seed, 4]).permutation(by_label)[:MOST_SCORED])
        self._points = sample.matrix(self._rows)

    def add(self, rule: Rule) -> None:
        sample, sizes = self.sample, self.sample.space.sizes
        rng = np.random.default_rng([self.seed, 5, zlib.crc32(rule.name.encode())])
        masks = self._draws(rule, rng)
        if not masks:
            return
        probes = [train(sample, self.probe, sample.combinations, mask, rng) for mask in masks]
        if any(probe.unconverged for probe in probes):
            self.warnings.append(f"A probe on the support {rule.name!r} did not converge.")
        logits = [self._logits(probe) for probe in probes]
        accuracies = [self._accuracy(each, mask) for each, mask in zip(logits, masks, strict=True)]
        ranks = [design_rank(sample.combinations[mask], sizes) for mask in masks]
        for draw, (mask, rank, accuracy) in enumerate(zip(masks, ranks, accuracies, strict=True)):
            self.supports.append(
                (
                    rule.name,
                    draw,
                    int(mask.sum()),
                    mask.mean(),
                    rank,
                    rank == full_rank(sizes),
                    accuracy,
                )
            )
        key = (rule.name, float(np.mean(masks)))
        estimates = [
            _spread("transfer_mean", accuracies),
            ("transfer_worst", min(accuracies), np.nan, np.nan),
            *_stability(logits, sizes),
            _spread("divisibility", [_divisibility(probe, rng) for probe in probes]),
        ]
        self.estimates += [(*key, *each, rule.random) for each in estimates]
        usable = [
            draw
            for draw, mask in enumerate(masks)
            if ranks[draw] == full_rank(sizes) and mask.sum() <= SMALL_IMAGES
        ][:DRAWS_IF_LARGE]
        if usable:
            synthesised = [self._synthesised_accuracy(masks[draw], rng) for draw in usable]
            self.synthesis.append(
                (
                    *key,
                    *_spread("transfer_direct", [accuracies[draw] for draw in usable]),
                    rule.random,
                )
            )
            self.synthesis.append(
                (*key, *_spread("transfer_synthesised", synthesised), rule.random)
            )

    def _draws(self, rule: Rule, rng: np.random.Generator) -> list[Mask]:
        """Distinct supports that hold two combinations and leave a scored one unseen."""
        found: dict[bytes, Mask] = {}
        for _ in range(1 if rule.fixed else 4 * DRAWS_IF_SMALL):
            mask = rule.draw(rng)
            shown = np.count_nonzero(self.sample.images_each[mask])
            if shown > 1 and not mask[self.sample.combination_of[self._rows]].all():
                found[np.packbits(mask).tobytes()] = mask
            small = self.sample.images_each[mask].sum() <= SMALL_IMAGES
            if len(found) >= (DRAWS_IF_SMALL if small else DRAWS_IF_LARGE):
                break
        return list(found.values())

    def _logits(self, probe: Probe) -> Floats:
        centred = probe.shifted(-self.sample.mean)
        return self._points @ centred.weights.T.astype(np.float32) + centred.bias.astype(np.float32)

    def _accuracy(self, logits: Floats, support: Mask) -> float:
        unseen = ~support[self.sample.combination_of[self._rows]]
        decided = decide(logits[unseen], self.sample.space.sizes)
        return float((decided == self.sample.codes[self._rows[unseen]]).mean())

    def _synthesised_accuracy(self, support: Mask, rng: np.random.Generator) -> float:
        """Appendix C: recover the factors, train on their sums, and score on the real images."""
        sample = self.sample
        fit = fit_means(sample, sample.combinations, support, np.empty((sample.dimension, 0)))
        grid = sampled_grid(sample.space.sizes, MOST_SYNTHESISED, rng)
        if not (fit.identified and np.isfinite(fit.factors).all() and fit.factors.any()):
            return np.nan
        made = Sample(fit.predict(grid) + sample.mean, sample.space, grid)
        probe = train(
            made, self.probe, made.combinations, np.ones(len(made.combinations), dtype=bool), rng
        )
        return self._accuracy(self._logits(probe), support)


def _spread(metric: str, values: Sequence[float]) -> Estimate:
    """The mean, least and greatest. Pairs of supports are too dependent for a t-interval."""
    if len(values) < 2:
        return metric, values[0] if values else np.nan, np.nan, np.nan
    return metric, float(np.mean(values)), min(values), max(values)


def _stability(logits: Sequence[Floats], sizes: Sequence[int]) -> Iterator[Estimate]:
    heads = concept_slices(sizes)
    posteriors = [np.hstack([softmax(each[:, head], axis=1) for head in heads]) for each in logits]
    gaps = (np.abs(one - other).sum(axis=1).mean() for one, other in combinations(posteriors, 2))
    yield _spread("stability_tv", [float(gap) / 2 / len(sizes) for gap in gaps])
    decisions = [decide(each, sizes) for each in logits]
    yield _spread(
        "flip_rate", [float((one != other).mean()) for one, other in combinations(decisions, 2)]
    )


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
