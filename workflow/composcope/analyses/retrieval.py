"""Retrieve a pair of values that were never seen together, by signatures and by a linear probe."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from composcope.analyses.geometry import principal_components
from composcope.core.additive import probe_span
from composcope.core.arrays import Floats, Mask
from composcope.core.design import PairTable, concept_slices
from composcope.core.folds import MOST_SAMPLED, image_folds, sampled_rows
from composcope.core.probe import Probe
from composcope.core.results import Results, combine, note, rows_used
from composcope.core.sample import Sample
from composcope.core.training import DECISIONS_ONLY, train
from composcope.signatures import Signature

# Each pair needs its own probes. Six is every pair of four concepts.
_PAIRS = 6
# A signature of degree 2 then has 66 terms, which the rows of one value can settle.
_SHARED_DIMENSIONS = 10


_COLUMNS = ["concept", "label", "other", "other_label", "method", "auroc"]

Scorer = Callable[[Floats], Floats]
"""Scores centred points, higher if they are more likely to have both wanted values."""


def measure_retrieval(sample: Sample, seed: int) -> Results:
    """Return how well each method finds the images of a withheld pair of values.

    For some pairs of concepts, every image of one pair of values is withheld, and is then sought
    among other images that were withheld.
    """
    sample = sample.compact.canonical
    space = sample.space
    rng = np.random.default_rng([seed, 3])
    all_pairs = list(combinations(range(len(space.names)), 2))
    records = []
    row_counts = []
    for first, second in rng.permutation(all_pairs)[:_PAIRS].tolist():
        table = PairTable.of(sample.codes, space.sizes, (first, second))
        cell = rng.integers(len(table.cells))
        wanted = dict(zip(table.pair, table.cells[cell].tolist(), strict=True))
        rows = sampled_rows(sample, table.cell_of, MOST_SAMPLED, seed)
        drawn = sample.subset(rows, share_axes=True)
        is_wanted = table.cell_of[rows] == cell

        fold = image_folds(sample, seed)[0]
        # A group lies on one side only, so only without groups can all the wanted rows be tested.
        trained = fold.train[rows] & ~is_wanted
        tested = ~trained if sample.groups is None else fold.test[rows]
        example_counts = [
            (drawn.codes[trained, concept] == code).sum() for concept, code in wanted.items()
        ]
        if min(example_counts) < 2 or len(np.unique(is_wanted[tested])) < 2:
            continue

        labels = []
        for concept, code in wanted.items():
            labels += [space.names[concept], space.values[concept][code]]
        points = drawn.reader.take(np.flatnonzero(tested))
        for method, score in _scorers(drawn, trained, wanted):
            records.append((*labels, method, auroc(is_wanted[tested], score(points))))
        row_counts.append(len(rows))

    results = Results({"retrieval": pd.DataFrame(records, columns=_COLUMNS)})
    if not records:
        reason = "without the withheld pair, its values had under two training rows each"
        return combine([results, note(f"Retrieval is left out, as {reason}")])
    return combine([results, rows_used("retrieval", min(row_counts))])


def auroc(wanted: Mask, scores: Floats) -> float:
    """Return the area under the ROC curve, from the ranks (Mann and Whitney)."""
    # Importing scikit-learn's would take longer than the job.
    ranks = pd.Series(scores).rank().to_numpy()
    return float((ranks[wanted].mean() - (wanted.sum() + 1) / 2) / (~wanted).sum())


def _scorers(sample: Sample, trained: Mask, wanted: dict[int, int]) -> Iterator[tuple[str, Scorer]]:
    """Yield each method's name and scorer. `wanted` maps two concepts to a value of each."""
    probe = train(sample, "logistic", trained, tolerance=DECISIONS_ONLY)
    probe = probe.shifted(-sample.reader.mean)
    rows = np.flatnonzero(trained)
    points = sample.reader.take(rows)
    examples = {
        concept: points[sample.codes[rows, concept] == code] for concept, code in wanted.items()
    }
    yield "linear probe", _by_probe(probe, wanted)

    spans = {concept: probe_span([probe.heads[concept]]) for concept in wanted}
    if not all(span.size for span in spans.values()):
        return
    yield "signatures in own spans", _by_separate_signatures(examples, spans)
    yield "intersection in a shared span", _by_intersection(examples, _shared_span(probe, points))


def _by_probe(probe: Probe, wanted: dict[int, int]) -> Scorer:
    heads = concept_slices(probe.sizes)

    def score(points: Floats) -> Floats:
        logits = probe.logits(points)
        log_probabilities = [
            log_softmax(logits[:, heads[concept]], axis=1)[:, code]
            for concept, code in wanted.items()
        ]
        return np.asarray(np.sum(log_probabilities, axis=0))

    return score


def _by_separate_signatures(examples: dict[int, Floats], spans: dict[int, Floats]) -> Scorer:
    # In its own probe's span a value is nearly one point, so all but the constant vanishes.
    signatures = {
        concept: Signature.fit(examples[concept] @ span, 1, nullity=span.shape[1])
        for concept, span in spans.items()
    }

    def score(points: Floats) -> Floats:
        squared_distances = [
            signatures[concept].distance(points @ span) ** 2 for concept, span in spans.items()
        ]
        return np.asarray(-np.sum(squared_distances, axis=0))

    return score


def _shared_span(probe: Probe, points: Floats) -> Floats:
    """Return the points' leading principal axes within the span of all the probe's heads."""
    span = probe_span(probe.heads)
    _, axes = principal_components((points - points.mean(axis=0)) @ span)
    return span @ axes[:, :_SHARED_DIMENSIONS]


def _by_intersection(examples: dict[int, Floats], span: Floats) -> Scorer:
    dimension = span.shape[1]
    signatures = []
    for points in examples.values():
        nullity = max(1, dimension // 3, dimension + 1 - len(points))
        signatures.append(Signature.fit(points @ span, 1, nullity=nullity))
    first, second = signatures
    intersection = first.intersect(second)
    return lambda points: -intersection.distance(points @ span)
