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
from composcope.core.results import Results, combine, note, rows_used
from composcope.core.sample import Sample
from composcope.core.training import DECISIONS_ONLY, train
from composcope.signatures import Signature

# Each pair needs its own probes. Six is every pair of four concepts.
_PAIRS = 6
# A signature of degree 2 then has 66 terms, which the rows of one value can settle.
_SHARED_DIMENSIONS = 10


def measure_retrieval(sample: Sample, seed: int) -> Results:
    """For some pairs of concepts, withhold every image of one pair of values, and find them
    among other images that were withheld."""
    sample, rng = sample.compact.canonical, np.random.default_rng([seed, 3])
    space, records, counts = sample.space, [], []
    pairs = rng.permutation([*combinations(range(len(space.names)), 2)])[:_PAIRS]
    for first, second in pairs.tolist():
        table = PairTable.of(sample.codes, space.sizes, (first, second))
        cell = rng.integers(len(table.cells))
        wanted = dict(zip(table.pair, table.cells[cell].tolist(), strict=True))
        rows = sampled_rows(sample, table.cell_of, MOST_SAMPLED, seed)
        drawn, target = sample.subset(rows, share_axes=True), table.cell_of[rows] == cell
        fold = image_folds(sample, seed)[0]
        # A group lies on one side only, so only without groups can all the wanted rows be tested.
        trained = fold.train[rows] & ~target
        tested = ~trained if sample.groups is None else fold.test[rows]
        examples = [(drawn.codes[trained, i] == code).sum() for i, code in wanted.items()]
        if min(examples) < 2 or len(np.unique(target[tested])) < 2:
            continue
        described = [text for i in wanted for text in (space.names[i], space.values[i][wanted[i]])]
        points = drawn.reader.take(np.flatnonzero(tested))
        for method, score in _scorers(drawn, trained, wanted):
            records.append((*described, method, auroc(target[tested], score(points))))
        counts.append(len(rows))
    columns = ["concept", "label", "other", "other_label", "method", "auroc"]
    found = Results({"retrieval": pd.DataFrame(records, columns=columns)})
    if not records:
        reason = "without the withheld pair, its values had under two training rows each"
        return combine([found, note(f"Retrieval is left out, as {reason}")])
    return combine([found, rows_used("retrieval", min(counts))])


def auroc(wanted: Mask, scores: Floats) -> float:
    """From the ranks (Mann and Whitney). Importing scikit-learn's would take longer than the
    job."""
    ranks = pd.Series(scores).rank().to_numpy()
    return float((ranks[wanted].mean() - (wanted.sum() + 1) / 2) / (~wanted).sum())


def _scorers(
    sample: Sample, trained: Mask, wanted: dict[int, int]
) -> Iterator[tuple[str, Callable[[Floats], Floats]]]:
    """Each scores centred points, higher if they are more likely to have both wanted values."""
    probe = train(sample, "logistic", trained, tolerance=DECISIONS_ONLY).shifted(
        -sample.reader.mean
    )
    rows = np.flatnonzero(trained)
    known = sample.reader.take(rows)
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
