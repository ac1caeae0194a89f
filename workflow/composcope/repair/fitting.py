"""From a sample's training rows to a fitted model. `fit_model` has the steps in their order."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from composcope.core.additive import AdditiveFit
from composcope.core.arrays import Mask
from composcope.core.design import unidentified_concepts
from composcope.core.matrices import take_rows
from composcope.core.roles import TRAIN, VALIDATION
from composcope.core.sample import Sample, ScreenedSample
from composcope.core.space import BLANK, ConceptSpace
from composcope.registry.settings import OPTIONS, DatasetSettings
from composcope.repair.batches.adapter import Adapter, fit_target
from composcope.repair.erasure import Eraser
from composcope.repair.filling import likeliest_codes
from composcope.repair.fitted import Fitted
from composcope.repair.linking import MOST_COMBINATIONS, Link, links
from composcope.repair.methods import gaussians_of, iterated_rows
from composcope.repair.priors import chosen_priors, with_priors
from composcope.repair.readout import Readout
from composcope.repair.trained import TrainedRows, recoded, untrained_values
from composcope.repair.tuning import Tuner, TuningData, Validation, fit_without_gaps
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
    targets = whole.space.target_names(settings)
    scored = whole.space.targets(targets)
    train, validation = split_rows(whole, scored)
    if "batch" in settings and pool is not None:
        raise ValueError(
            "`batch` cannot go with `unlabelled`: the model adapts to each new batch's rows when "
            "it predicts them. Leave out `unlabelled`."
        )
    trained = TrainedRows.of(whole, train)
    if pool is not None:
        _check_pool(trained.screened)
    priors = chosen_priors(trained.screened, settings.get("priors", "auto"))
    if "batch" in settings:
        fit = _fit_for_new_batches(trained, scored, settings["batch"], priors, seed)
    else:
        fit = _fit_for_new_pairs(
            trained, trained.validation(whole, validation), scored, priors, seed
        )
    if pool is not None:
        fit = _with_pool(fit, pool)

    trained = fit.trained
    mean, factors = trained.mean_and_factors()
    scales = trained.screened.scales
    fitted = Fitted(
        names=list(trained.space.names),
        values=[list(texts) for texts in trained.space.values],
        mean=mean,
        factors=factors,
        readout=trained.in_own_units(fit.readout),
        eraser=Eraser.fit(trained.as_given, scales),
        seed=seed,
        columns=columns,
        settings=_remembered(settings, whole.space, targets),
        rows=fit.rows,
        choices={"priors": priors, "standardised": scales.standardises, **fit.choices},
        adapters=fit.adapters,
    )
    return fitted, trained.warnings + _warnings_about_labels(
        whole.space, trained.screened
    ) + fit.warnings


@dataclass(frozen=True)
class _Fit:
    """A `readout` of the `trained` rows when they are centred, and what `Fitted` records of it."""

    trained: TrainedRows
    readout: Readout
    rows: dict[str, int]
    choices: dict[str, Any] = field(default_factory=dict)
    adapters: dict[int, Adapter] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def _fit_for_new_pairs(
    trained: TrainedRows, validation: Validation | None, targets: list[int], priors: str, seed: int
) -> _Fit:
    labels = trained.screened
    have_real_labels = (labels.codes != BLANK).all(axis=1)
    if not have_real_labels.all():
        trained = replace(trained, screened=_with_blanks_filled(labels, seed))
    sample = trained.screened.compact
    data = TuningData(sample, have_real_labels, validation, targets, seed)
    readout = trained.from_compact(with_priors(fit_readout(data), labels, priors))
    rows = {"summed": sample.count, "iterated": len(iterated_rows(sample, data.all_rows))}
    return _Fit(trained, readout, rows)


def _fit_for_new_batches(
    trained: TrainedRows, targets: list[int], batch: str, priors: str, seed: int
) -> _Fit:
    """Read each target by itself. Only `edit` reads the other concepts, by the additive probe."""
    screened = trained.screened
    space = screened.space
    batch_index = space.concept_index(batch)
    if space.sizes[batch_index] < 2:
        raise ValueError(f"The training rows have only one {batch!r}, so none can be held out.")
    fits = {target: fit_target(screened, target, batch_index, seed) for target in targets}
    joints = [fit.joint for fit in fits.values()]
    additive_fit = AdditiveFit(screened.compact.total)
    for concept in sorted(set(range(len(space.names))) - set(targets)):
        joints.append(gaussians_of(additive_fit, screened, Link(screened, (concept,))).additive)

    methods = {
        space.names[target]: {
            "method": fit.method,
            "accuracy": fit.accuracy,
            "accuracy_of_rows": fit.accuracy_of_rows,
        }
        for target, fit in fits.items()
    }
    return _Fit(
        trained,
        trained.from_compact(with_priors(Readout(joints), screened, priors)),
        rows={"summed": screened.count, "iterated": 0},
        choices={"batch": batch, "methods": methods},
        adapters={target: fit.adapter for target, fit in fits.items() if fit.adapter is not None},
    )


def _remembered(
    settings: DatasetSettings, space: ConceptSpace, targets: list[str] | None
) -> dict[str, Any]:
    """Return the settings by which later labels are read. Each tag is a target of its own."""
    kept: dict[str, Any] = {
        name: value
        for name, value in settings.items()
        if name in OPTIONS and OPTIONS[name].remembered
    }
    if targets is not None:
        kept["targets"] = [space.names[concept] for concept in space.targets(targets)]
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


def _warnings_about_labels(space: ConceptSpace, trained: Sample) -> list[str]:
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


def _check_pool(trained: Sample) -> None:
    """Refuse, before the long work, a table with too many combinations for unlabelled rows."""
    complete = trained.complete or trained
    count = math.prod(link.count for link in links(complete))
    if count > MOST_COMBINATIONS:
        raise ValueError(
            f"The concepts have {count:,} combinations, and unlabelled rows can be used for "
            f"{MOST_COMBINATIONS:,} at most. Fit fewer concepts or values, or leave those rows out."
        )


def _with_pool(fit: _Fit, pool: Any) -> _Fit:
    """Adapt the readout to rows without labels, if they are enough."""
    joint = as_one(fit.readout)
    count = len(joint.combinations)
    if len(pool) < ROWS_PER_CELL * count:
        warning = (
            f"The {len(pool):,} unlabelled rows are not used, as so few could do harm: {count:,} "
            f"combinations need {ROWS_PER_CELL * count:,}."
        )
        return replace(fit, warnings=[warning])
    drawn = np.random.default_rng(0).permutation(len(pool))[: _MOST_WEIGHTS // count]
    unlabelled = take_rows(pool, np.sort(drawn)).astype(float)
    if not np.isfinite(unlabelled).all():
        raise ValueError("The unlabelled embeddings hold NaN or infinity.")
    sample = fit.trained.screened
    rows = iterated_rows(sample, np.ones(sample.count, dtype=bool))
    points = sample.reader.take(rows)
    joint = adapted(joint, points, sample.codes[rows], fit.trained.centred(unlabelled))
    return replace(fit, readout=Readout([joint]), rows=fit.rows | {"unlabelled": len(drawn)})
