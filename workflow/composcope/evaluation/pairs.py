"""The verdict's measures, for each two concepts: pair transfer, parallelism and the cosine."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from composcope.arrays import Integers, Mask
from composcope.concepts.design import concept_slices
from composcope.concepts.groups import halves
from composcope.evaluation.rows import Rows
from composcope.evaluation.sample import Sample
from composcope.evaluation.summary import Key, estimate_results
from composcope.evaluation.transfer import UNTESTED, PairFold, Transfer, pair_folds, score_transfer
from composcope.evaluation.uncertainty import Estimate, mean_of
from composcope.geometry.additive import AdditiveFit, fit_additive
from composcope.geometry.orthogonality import cosine_between_halves
from composcope.geometry.parallelism import Parallelism, TwoWay
from composcope.messages import listing
from composcope.parallel import in_parallel
from composcope.results import Results, combine

MOST_ROWS_FOR_PARALLELISM = 20_000
MOST_ROWS_FOR_TRANSFER = 4_000
MOST_PAIRS = 28
_MOST_CORRELATED = 8
_PROBES = {"pair_transfer": Rows.additive, "pair_transfer_logistic": Rows.logistic}

Pair = tuple[int, int]
Entries = dict[Pair, Estimate]


def measure_pairs(sample: Sample, seed: int) -> Results:
    names = sample.space.names
    pairs = [*combinations(range(len(names)), 2)]
    rows = Rows.drawn(sample, MOST_ROWS_FOR_PARALLELISM, pairs, seed)
    parallelism, encoded, warnings = _parallelism(rows, pairs)
    cosines = _cosines(rows, pairs, seed)

    chosen = choose_pairs(rows, pairs, parallelism)
    rows = Rows.drawn(sample, MOST_ROWS_FOR_TRANSFER, chosen, seed)
    transfers = _transfers(sample, rows, chosen, seed)

    entries = {
        metric: {pair: each.kappa for pair, each in found.items()}
        for metric, found in transfers.items()
    }
    estimates: dict[Key, tuple[Estimate, float]] = {}
    for metric, found in transfers.items():
        chances = {pair: each.chance for pair, each in found.items()}
        estimates |= _scores(metric, names, entries[metric], chances)
    # Noise has no main effect, so its parallelism is 0 by definition.
    estimates |= _scores("parallelism", names, parallelism, dict.fromkeys(parallelism, 0.0))

    records = [
        (names[i], names[j], metric, *estimate.row((-1 / (rows.sizes[i] - 1), 1)))
        for metric, own in entries.items()
        for (i, j), estimate in sorted(own.items())
    ]
    records += [
        (names[i], names[j], "parallelism", *estimate.row((0, 1)))
        for (i, j), estimate in sorted(parallelism.items())
    ]
    records += [
        (names[i], names[j], "cosine", each, np.nan, np.nan) for (i, j), each in cosines.items()
    ]
    tables = {
        "pairs": pd.DataFrame(
            records, columns=["concept", "other", "metric", "value", "low", "high"]
        ),
        "weakest_pairs": _weakest(sample, rows, transfers["pair_transfer"], encoded),
        "pair_examples": _examples(sample, rows, transfers["pair_transfer"], seed),
    }
    tested = {i for i, _ in transfers["pair_transfer"]}
    if untested := [name for i, name in enumerate(names) if i not in tested]:
        warnings.append(
            f"No pair of values of {listing(untested)} can be held out: each is needed to link the "
            "values in training. So pair_transfer leaves that out."
        )
    return combine([estimate_results(estimates), Results(tables, warnings)])


def measure_headline(sample: Sample, seed: int) -> tuple[dict[str, float], list[str]]:
    """Only the overall pair transfer and parallelism of `measure_pairs`, and their warnings."""
    names = sample.space.names
    pairs = [*combinations(range(len(names)), 2)]
    rows = Rows.drawn(sample, MOST_ROWS_FOR_PARALLELISM, pairs, seed)
    parallelism, _, warnings = _parallelism(rows, pairs)
    chosen = choose_pairs(rows, pairs, parallelism)
    rows = Rows.drawn(sample, MOST_ROWS_FOR_TRANSFER, chosen, seed)
    (found,) = _transfers(sample, rows, chosen, seed, ["pair_transfer"]).values()
    entries = {
        "pair_transfer": {pair: each.kappa for pair, each in found.items()},
        "parallelism": parallelism,
    }
    scores = {
        metric: _scores(metric, names, own, dict.fromkeys(own, 0.0))[metric, ""][0].row((0, 1))[0]
        for metric, own in entries.items()
    }
    return scores, warnings


def choose_pairs(rows: Rows, pairs: list[Pair], parallelism: Entries) -> list[Pair]:
    """All of few pairs. Of many: each concept's least parallel pair, and the most correlated."""
    if len(pairs) <= MOST_PAIRS:
        return pairs
    chosen = set(sorted(pairs, key=lambda pair: -rows.table(pair).association())[:_MOST_CORRELATED])
    chosen |= {(min(pair), max(pair)) for pair in _lowest(parallelism).values()}
    return sorted(chosen)


def _fit(rows: Rows, chosen: slice | Mask = slice(None)) -> AdditiveFit:
    no_span = np.empty((rows.points.shape[1], 0))
    return fit_additive([(rows.points[chosen], rows.codes[chosen])], rows.sizes, no_span)


def _parallelism(rows: Rows, pairs: list[Pair]) -> tuple[Entries, set[int], list[str]]:
    fit = _fit(rows)
    fit = replace(fit, factors=np.nan_to_num(fit.factors))
    residuals = (rows.points - fit.predict(rows.codes)).astype(np.float32)
    factors = [fit.factors[own] for own in concept_slices(rows.sizes)]

    def analyse(pair: Pair) -> tuple[list[Parallelism] | None, bool]:
        table = rows.table(pair)
        fitted = factors[pair[0]][table.cells[:, 0]] + factors[pair[1]][table.cells[:, 1]]
        analysis = TwoWay(table, residuals, fitted, rows.units, fit.raw_total / fit.count)
        return analysis.both(), analysis.has_repeats

    entries, encoded, warnings = {}, set(), []
    analysed = in_parallel(analyse, pairs, "Parallelism", 8 * residuals.nbytes)
    for (i, j), (found, has_repeats) in zip(pairs, analysed, strict=True):
        for pair, each in zip([(i, j), (j, i)], found or [], strict=False):
            entries[pair] = Estimate(each.value, each.deviations, rows.unit_count - 1)
            encoded |= {pair[0]} if each.encoded else set()
        if found and not has_repeats:
            warnings = [
                f"No pair of values has two {'groups' if rows.grouped else 'images'}, so image "
                "noise cannot be told from an interaction, and lowers parallelism. Add repeated "
                "images."
            ]
    return entries, encoded, warnings


def _cosines(rows: Rows, pairs: list[Pair], seed: int) -> dict[Pair, float]:
    cell_of = np.unique(rows.codes, axis=0, return_inverse=True)[1]
    codes = np.column_stack([rows.codes, cell_of])
    half_of = halves(rows.units, codes, np.random.default_rng([seed, 7]))
    fits = [_fit(rows, half_of == half) for half in (0, 1)]
    if not all(fit.identified for fit in fits):
        return {}
    factors = [[fit.factors[own] for fit in fits] for own in concept_slices(rows.sizes)]
    cosines = {(i, j): cosine_between_halves(factors[i], factors[j]) for i, j in pairs}
    return dict(sorted((cosines | {(j, i): each for (i, j), each in cosines.items()}).items()))


def _transfers(
    sample: Sample, rows: Rows, pairs: list[Pair], seed: int, metrics: Sequence[str] = (*_PROBES,)
) -> dict[str, dict[Pair, Transfer]]:
    half_of = sample.halves(seed)[rows.numbers] if rows.grouped else None
    tables = {pair: rows.table(pair) for pair in pairs}
    folds = {pair: [*pair_folds(rows, table, half_of)] for pair, table in tables.items()}
    tasks = [(metric, pair, fold) for metric in metrics for pair in pairs for fold in folds[pair]]

    def predict(task: tuple[str, Pair, PairFold]) -> Integers:
        metric, pair, fold = task
        return _PROBES[metric](rows, fold.trained, pair).predict(rows.reduced[fold.tested])

    # Each row is predicted by the probe that never saw its cell.
    predicted: dict[tuple[str, Pair], Integers] = defaultdict(
        lambda: np.full((len(rows.codes), 2), UNTESTED)
    )
    outcomes = in_parallel(predict, tasks, "Pair transfer", max(map(rows.bytes_for, pairs)))
    for (metric, pair, fold), codes in zip(tasks, outcomes, strict=True):
        predicted[metric, pair][fold.tested] = codes
    found: dict[str, dict[Pair, Transfer]] = {metric: {} for metric in metrics}
    for (metric, pair), codes in predicted.items():
        for side, key in enumerate([pair, (pair[1], pair[0])]):
            found[metric][key] = score_transfer(
                rows, tables[pair], folds[pair], side, codes[:, side]
            )
    return found


def _lowest(entries: Entries) -> dict[int, Pair]:
    """Each concept's lowest entry. Of equal ones, the first is taken, whatever their round-off."""
    ordered = sorted(entries, key=lambda pair: (-round(entries[pair].value, 5), -pair[1]))
    return dict(sorted({pair[0]: pair for pair in ordered}.items()))


def _scores(
    metric: str, names: tuple[str, ...], entries: Entries, chances: Mapping[Pair, float]
) -> dict[Key, tuple[Estimate, float]]:
    """A concept's score is its lowest entry, floored at 0. The overall score is their mean."""
    scores = {}
    for concept, pair in _lowest(entries).items():
        entry = entries[pair]
        if entry.value + entry.half_width() < 0:
            entry = replace(entry, deviations=0 * entry.deviations)
        scores[names[concept]] = (
            replace(entry, value=max(entry.value, 0.0)),
            max(chances[pair], 0.0),
        )
    overall = mean_of([estimate for estimate, _ in scores.values()])
    chance = float(np.mean([each for _, each in scores.values()])) if scores else np.nan
    unknown = (mean_of([]), np.nan)
    return {(metric, ""): (overall, chance)} | {
        (metric, name): scores.get(name, unknown) for name in names
    }


def _weakest(
    sample: Sample, rows: Rows, transfers: dict[Pair, Transfer], encoded: set[int]
) -> pd.DataFrame:
    """For each concept, the held-out pair of values in which it is read worst."""
    space, records = sample.space, []
    for i, j in _lowest({pair: each.kappa for pair, each in transfers.items()}).values():
        found = transfers[i, j]
        codes, row = rows.codes[found.worst_row], int(rows.numbers[found.worst_row])
        labels = [
            text for each in (i, j) for text in (space.names[each], space.values[each][codes[each]])
        ]
        records.append((*labels, found.worst_recall, i in encoded, row))
    columns = ["concept", "label", "other", "other_label", "recall", "encoded", "row"]
    return pd.DataFrame(records, columns=columns)


def _examples(
    sample: Sample, rows: Rows, transfers: dict[Pair, Transfer], seed: int
) -> pd.DataFrame:
    """Images of the worst held-out pair of values, and of each value as training showed it."""
    space, records = sample.space, []
    if transfers:
        pair = min(sorted(transfers), key=lambda each: round(transfers[each].kappa.value, 5))
        worst, codes = transfers[pair].worst_row, rows.codes[:, pair]
        half_of = sample.halves(seed)[rows.numbers] if rows.grouped else None
        folds = pair_folds(rows, rows.table((min(pair), max(pair))), half_of)
        fold = next(each for each in folds if worst in each.tested)
        alike = codes == codes[worst]
        for role, candidates in (
            ("trained", fold.trained[alike[fold.trained, 0]]),
            ("trained", fold.trained[alike[fold.trained, 1]]),
            ("held out", fold.tested[alike[fold.tested].all(axis=1)]),
        ):
            for row in np.unique([*candidates[:1], *candidates[-1:]]):
                labels = [
                    text
                    for each, code in zip(pair, codes[row], strict=True)
                    for text in (space.names[each], space.values[each][code])
                ]
                records.append((role, *labels, int(rows.numbers[row])))
    return pd.DataFrame(
        records, columns=["role", "concept", "label", "other", "other_label", "row"]
    )
