"""From a sample's training rows to a fitted model. `fit_model` has the steps in their order."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from composcope.core.arrays import Mask
from composcope.core.design import unidentified_concepts
from composcope.core.matrices import take_rows
from composcope.core.roles import TRAIN, VALIDATION
from composcope.core.sample import Sample, ScreenedSample
from composcope.core.space import BLANK, ConceptSpace
from composcope.registry.settings import OPTIONS, DatasetSettings
from composcope.repair.erasure import Eraser
from composcope.repair.filling import likeliest_codes
from composcope.repair.fitted import Fitted
from composcope.repair.linking import MOST_COMBINATIONS, Link, links
from composcope.repair.methods import iterated_rows
from composcope.repair.priors import chosen_priors, with_priors
from composcope.repair.readout import Readout
from composcope.repair.trained import TrainedRows, recoded, untrained_values
from composcope.repair.tuning import Tuner, TuningData, fit_without_gaps
from composcope.repair.unlabelled import ROWS_PER_CELL, adapted, as_one
from composcope.util.messages import listing

# Each row of a pool has a weight for every cell, in several arrays of 160 MB at most.
_MOST_WEIGHTS = 20_000_000


def fit_model(
    whole: Sample,
    settings: DatasetSettings,
    seed: int,
    columns: list[str] | None = None,
    pool: Any = None,
) -> tuple[Fitted, list[str]]:
    """Return a model and its warnings. Python, the command and the workflow all fit here.

    The `settings` must have the edges of any bins. `columns` name the dimensions, and the `pool` is
    a matrix of rows without labels. With the user's split, the model is fitted to the training
    rows, and tuned on the validation rows.
    """
    scored = whole.space.targets(settings.get("targets"))
    train, validation = split_rows(whole, scored)
    trained = TrainedRows.of(whole, train)
    labels = trained.screened
    have_real_labels = (labels.codes != BLANK).all(axis=1)
    if not have_real_labels.all():
        trained = replace(trained, screened=_with_blanks_filled(labels, seed))
    sample = trained.screened.compact
    warnings = trained.warnings + _doubts_about_labels(whole.space, sample)
    rows_needed = 0 if pool is None else _rows_for_a_pool(sample)

    data = TuningData(sample, have_real_labels, trained.validation(whole, validation), scored, seed)
    priors = chosen_priors(labels, settings.get("priors", "auto"))
    readout = trained.from_compact(with_priors(fit_readout(data), labels, priors))
    counts = {"summed": sample.count, "iterated": len(iterated_rows(sample, data.all_rows))}
    if pool is not None and len(pool) < rows_needed:
        warnings.append(
            f"The {len(pool):,} unlabelled rows are not used, as so few could do harm: "
            f"{rows_needed // ROWS_PER_CELL:,} combinations need {rows_needed:,}."
        )
    elif pool is not None:
        readout, counts["unlabelled"] = _with_pool(trained, readout, pool)

    mean, factors = trained.mean_and_factors()
    fitted = Fitted(
        names=list(trained.space.names),
        values=[list(texts) for texts in trained.space.values],
        mean=mean,
        factors=factors,
        readout=trained.in_own_units(readout),
        eraser=Eraser.fit(trained.as_given, labels.scales),
        seed=seed,
        columns=columns,
        settings=_remembered(settings, whole.space),
        rows=counts,
        choices={"priors": priors, "standardised": labels.scales.standardises},
    )
    return fitted, warnings


def _remembered(settings: DatasetSettings, space: ConceptSpace) -> dict[str, Any]:
    """Return the settings by which later labels are read. Each tag is a target of its own."""
    kept: dict[str, Any] = {
        name: value
        for name, value in settings.items()
        if name in OPTIONS and OPTIONS[name].remembered
    }
    if "targets" in kept:
        kept["targets"] = [space.names[concept] for concept in space.targets(kept["targets"])]
    return kept


def split_rows(sample: Sample, targets: Sequence[int]) -> tuple[Mask, Mask]:
    """Return the training rows that have a target's label, and the validation rows."""
    split = np.full(sample.count, TRAIN) if sample.split is None else sample.split
    known = sample.codes != BLANK
    if ((split == TRAIN) & known.all(axis=1)).sum() < 2:
        raise ValueError("A readout needs training rows that have every label. Fit fewer concepts.")
    return (split == TRAIN) & known[:, targets].any(axis=1), split == VALIDATION


def fit_readout(
    data: TuningData,
    needed: Collection[int] | None = None,
    tuners: Mapping[Link, Tuner] | None = None,
) -> Readout:
    """Return a calibrated readout that takes all values to be equally likely.

    It may be limited to what reads the `needed` concepts. Some links may have `tuners` already.
    """
    found = links(data.sample)
    if needed is not None:
        found = [link for link in found if set(link.concepts) & set(needed)]
    joints = []
    for link in found:
        if link.needs_tuning:
            tuner = (tuners or {}).get(link) or Tuner(data, link)
            joints.append(tuner.ours)
    without_gaps = [link for link in found if not link.needs_tuning]
    if without_gaps:
        joints += fit_without_gaps(data, without_gaps)
    return Readout(joints)


def _with_blanks_filled(rows: ScreenedSample, seed: int) -> ScreenedSample:
    """Give each blank its likeliest value, by a readout of the rows that have every label."""
    is_complete = (rows.codes != BLANK).all(axis=1)
    complete = rows.alone(np.flatnonzero(is_complete))
    compact = complete.compact
    every_concept = range(len(rows.space.names))
    readout = fit_readout(
        TuningData(compact, np.ones(compact.count, bool), None, every_concept, seed)
    )

    codes = rows.codes.copy()
    for block, numbers in rows.reader.blocks(np.flatnonzero(~is_complete)):
        points = compact.span.transform(block + rows.reader.mean - complete.reader.mean)
        known = recoded(codes[numbers], rows.space, complete.space)
        likeliest = likeliest_codes(readout, complete, points, known)
        guesses = recoded(likeliest, complete.space, rows.space)
        codes[numbers] = np.where(codes[numbers] == BLANK, guesses, codes[numbers])
    return rows.relabelled(codes)


def _doubts_about_labels(space: ConceptSpace, trained: Sample) -> list[str]:
    warnings = [
        f"No training row has {name} = {value!r}, so the readout never gives it."
        for name, value in untrained_values(space, trained.space)
    ]
    tied = unidentified_concepts(trained.codes, trained.space.sizes)
    if tied:
        names = listing(space.names[concept] for concept in tied)
        warnings.append(
            f"The training combinations cannot tell apart the factors of {names}, so theirs are "
            "one choice among many."
        )
    return warnings


def _rows_for_a_pool(trained: Sample) -> int:
    """Return how many unlabelled rows it takes, or refuse a table with too many combinations."""
    count = math.prod(link.count for link in links(trained))
    if count > MOST_COMBINATIONS:
        raise ValueError(
            f"The concepts have {count:,} combinations, and unlabelled rows can be used for "
            f"{MOST_COMBINATIONS:,} at most. Fit fewer concepts or values, or leave those rows out."
        )
    return ROWS_PER_CELL * count


def _with_pool(trained: TrainedRows, readout: Readout, pool: Any) -> tuple[Readout, int]:
    """Adapt a readout of centred rows. Also return how many of the pool's rows were used."""
    joint = as_one(readout)
    drawn = np.random.default_rng(0).permutation(len(pool))[: _MOST_WEIGHTS // len(joint.bias)]
    unlabelled = take_rows(pool, np.sort(drawn)).astype(float)
    if not np.isfinite(unlabelled).all():
        raise ValueError("The unlabelled embeddings hold NaN or infinity.")
    sample = trained.screened
    rows = iterated_rows(sample, np.ones(sample.count, dtype=bool))
    joint = adapted(
        joint, sample.reader.take(rows), sample.codes[rows], trained.centred(unlabelled)
    )
    return Readout([joint]), len(drawn)
