"""Retrieve a pair of values that were never seen together, by signatures and by a linear probe."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from composcope.arrays import Floats, Mask
from composcope.concepts.design import concept_slices
from composcope.evaluation.sample import Sample
from composcope.evaluation.training import train
from composcope.geometry.additive import probe_span
from composcope.geometry.rank import principal_components
from composcope.results import Results
from composcope.signatures import Signature

_PAIRS = 6
_TEST_SHARE = 0.3
_MOST_IMAGES = 5000
_SHARED_DIMENSIONS = 10


def measure_retrieval(sample: Sample, seed: int) -> Results:
    """For some pairs of concepts, withhold every image of one pair of values, and find them
    among other images that were withheld at random."""
    rng, space, labels = np.random.default_rng([seed, 3]), sample.space, sample.combinations
    training_side, test_side = sample.half(0, seed), sample.half(1, seed)
    records = []
    for first, second in rng.permutation([*combinations(range(len(space.names)), 2)])[:_PAIRS]:
        pair = [first, second]
        wanted = labels[rng.integers(len(labels))]
        target = (labels[:, pair] == wanted[pair]).all(axis=1)
        draw, share = rng.random(len(labels)), min(1, _MOST_IMAGES / sample.count)
        tested = target | (draw < _TEST_SHARE * share)
        trained = ~tested & (draw < share)
        images = [
            training_side.images_each[trained & (labels[:, i] == wanted[i])].sum() for i in pair
        ]
        scored = [test_side.images_each[each].any() for each in (target, tested & ~target)]
        if min(images) < 2 or not all(scored):
            continue
        rows = test_side.rows_of(tested)
        described = [text for i in pair for text in (space.names[i], space.values[i][wanted[i]])]
        scorers = dict(_scorers(training_side, trained, {i: wanted[i] for i in pair}, rng))
        # One pair of values can hold a quarter of all rows, so they are scored block by block.
        scores = np.hstack(
            [[score(block) for score in scorers.values()] for block, _ in sample.blocks(rows)]
        )
        for method, own in zip(scorers, scores, strict=True):
            records.append((*described, method, auroc(target[sample.combination_of[rows]], own)))
    columns = ["concept", "label", "other", "other_label", "method", "auroc"]
    return Results({"retrieval": pd.DataFrame(records, columns=columns)})


def auroc(wanted: Mask, scores: Floats) -> float:
    """From the ranks (Mann and Whitney). Importing scikit-learn's would take longer than the
    job."""
    ranks = pd.Series(scores).rank().to_numpy()
    return float((ranks[wanted].mean() - (wanted.sum() + 1) / 2) / (~wanted).sum())


def _scorers(
    sample: Sample, trained: Mask, wanted: dict[int, int], rng: np.random.Generator
) -> Iterator[tuple[str, Callable[[Floats], Floats]]]:
    """Each scores centred points, higher if they are more likely to have both wanted values."""
    probe = train(sample, "logistic", sample.combinations, trained, rng).shifted(-sample.mean)
    rows = sample.rows_of(trained)
    known = sample.matrix(rows).astype(np.float64)
    examples = {
        concept: known[sample.codes[rows, concept] == code] for concept, code in wanted.items()
    }

    def by_probe(points: Floats) -> Floats:
        logits, heads = probe.logits(points), concept_slices(probe.sizes)
        chances = [log_softmax(logits[:, heads[i]], axis=1)[:, code] for i, code in wanted.items()]
        return np.asarray(np.sum(chances, axis=0))

    yield "linear probe", by_probe

    spans = {concept: probe_span([probe.heads[concept]]) for concept in wanted}
    if not all(span.size for span in spans.values()):
        return
    # In its own probe's span a value is nearly one point, so all but the constant vanishes.
    own = {
        concept: Signature.fit(examples[concept] @ span, 1, nullity=span.shape[1])
        for concept, span in spans.items()
    }

    def by_own_spans(points: Floats) -> Floats:
        apart = [own[concept].distance(points @ span) ** 2 for concept, span in spans.items()]
        return np.asarray(-np.sum(apart, axis=0))

    yield "signatures in own spans", by_own_spans

    span = probe_span(probe.heads)
    span = (
        span @ principal_components((known - known.mean(axis=0)) @ span)[1][:, :_SHARED_DIMENSIONS]
    )
    first, second = (
        Signature.fit(
            points @ span, 1, nullity=max(1, span.shape[1] // 3, span.shape[1] + 1 - len(points))
        )
        for points in examples.values()
    )
    both = first.intersect(second)
    yield "intersection in a shared span", lambda points: -both.distance(points @ span)
