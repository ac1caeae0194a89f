"""The first paper's geometry: are the embeddings sums of low-rank, near-orthogonal factors?"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement

import numpy as np
import pandas as pd

from composcope.core.additive import RANK_TOLERANCE, AdditiveFit, probe_span
from composcope.core.arrays import Floats, Integers, in_parallel
from composcope.core.design import concept_slices, design_rank, full_rank, means_by
from composcope.core.metrics import Score, metric_results, summarise
from composcope.core.probe import Trial
from composcope.core.results import Results, combine, note
from composcope.core.sample import Sample
from composcope.core.splits import Split, testable
from composcope.core.training import as_fold, combinations_needed, geometry_folds


@dataclass(frozen=True)
class View:
    """One trial as the geometry sees it. `fit` is None where the data are too few to measure."""

    split: Split
    heads: list[Floats]
    held_out: bool
    fit: AdditiveFit | None

    @property
    def factors(self) -> list[Floats] | None:
        """Each concept's factors in the span, if the measured combinations identify them."""
        return self.fit.factors_in_span() if self.fit and self.fit.identified else None


def is_identified(sample: Sample) -> bool:
    """Say whether the sample's combinations determine every value's factor."""
    return design_rank(sample.combinations, sample.space.sizes) == full_rank(sample.space.sizes)


def measured_rows(sample: Sample, split: Split, held_out: bool) -> tuple[Sample, Integers]:
    """Return the sample under the split's labels, and the rows whose geometry is measured."""
    labelled, fold = as_fold(sample, split)
    return labelled, np.flatnonzero(fold.test) if held_out else np.arange(sample.count)


def view_trials(sample: Sample, trials: Sequence[Trial], scoring: str) -> list[View]:
    """Return each trial's heads, with the additive fit of its measured rows in their span."""
    held_out = scoring == "held_out"
    too_small = held_out and geometry_folds(sample.space, sample.combinations) < 2
    measurable = is_identified(sample) and not too_small

    def view(trial: Trial) -> View:
        probe = trial.probe.centred() if held_out else trial.probe
        heads = probe.heads
        if not measurable:
            return View(trial.split, heads, held_out, None)
        labelled, rows = measured_rows(sample, trial.split, held_out)
        span = probe_span(heads)
        if held_out:
            fit = labelled.fit_means(rows, span)
        else:
            fit = AdditiveFit(labelled.moments_of(labelled.reader.blocks(), span))
        return View(trial.split, heads, held_out, fit)

    return list(in_parallel(view, trials, "Geometry", 2 * sample.count * sample.dimension))


def measure_factorization(
    sample: Sample, views: Sequence[View], targets: Sequence[str] | None = None
) -> Results:
    """Return the shares of the variance that sums of factors explain."""
    too_small = views[0].fit is None and is_identified(sample)
    scores: list[list[Score]] = []
    for index, view in enumerate(views):
        values = _r2_scores(sample, view, sample.space.targets(targets))
        # Over all combinations every fold would give the same figure, and a false interval.
        if too_small and (index == 0 or view.split.shuffled):
            labelled, _ = as_fold(sample, view.split)
            fit = labelled.fit_means()
            values["r2_raw", ""] = fit.adjust(fit.r2_raw())
        if sample.has_repeats:
            values["variance_within", ""] = _variance_within(sample, view)
        scores.append([(metric, concept, value) for (metric, concept), value in values.items()])
    results = metric_results([view.split for view in views], scores)
    return combine([results, note(_too_small_note(sample))]) if too_small else results


def _r2_scores(sample: Sample, view: View, concepts: list[int]) -> dict[tuple[str, str], float]:
    keys = [(metric, "") for metric in ("r2_whitened", "r2_projected", "r2_raw", "r2_logit")]
    keys += [("r2_logit", sample.space.names[concept]) for concept in concepts]
    fit = view.fit
    if fit is None:
        return dict.fromkeys(keys, np.nan)
    logits = [fit.r2_logit(view.heads[concept]) for concept in concepts]
    values = [fit.r2_whitened(), fit.r2_projected(), fit.r2_raw(), float(np.mean(logits)), *logits]
    if view.held_out:
        values = [fit.adjust(value) for value in values]
    return dict(zip(keys, values, strict=True))


def _variance_within(sample: Sample, view: View) -> float:
    """Return the share of the variance in the span that lies within combinations."""
    if view.fit is None:
        return np.nan
    labelled, rows = measured_rows(sample, view.split, view.held_out)
    points = np.vstack([view.fit.in_span(block) for block, _ in labelled.reader.blocks(rows)])
    combination_of = np.unique_inverse(labelled.combination_of[rows]).inverse_indices
    within = points - means_by(points, combination_of)[combination_of]
    variance = points.var(axis=0).sum()
    return float((within**2).sum() / len(rows) / variance) if variance > 0 else np.nan


def _too_small_note(sample: Sample) -> str:
    needed = combinations_needed(sample.space)
    remedy = "" if needed <= sample.space.grid_size else ": more than these values can form"
    text = (
        f"{testable(sample.combinations).sum()} combinations are too few for the paper's R² and "
        f"cosines, which need {needed}{remedy}. Held-out scoring gives only r2_raw, over all "
        "combinations. Accuracy, pair transfer and parallelism do not need a large grid"
    )
    if not sample.has_repeats:
        text += ". With so few rows, the chance levels are rough"
    return text


def principal_components(centred: Floats) -> tuple[Floats, Floats]:
    """Return each component's share of the variance, and (k, r) axes, for (n, k) centred rows."""
    _, singular, right = np.linalg.svd(centred, full_matrices=False)
    # A component's sign is arbitrary: fix it, so that pictures do not flip between machines.
    scores = centred @ right.T
    signs = np.where(np.arange(len(centred)) @ scores < 0, -1.0, 1.0)
    return singular**2 / ((singular**2).sum() or 1.0), right.T * signs


def rank95(shares: Floats) -> int:
    """Return the fewest components that reach 95% of the variance."""
    return int(np.searchsorted(np.cumsum(shares), 0.95 - 1e-12)) + 1 if shares.any() else 0


_POINTS_SHOWN = 300


def measure_rank(sample: Sample, views: Sequence[View]) -> Results:
    """Return how many principal components each concept's factors need."""
    names = sample.space.names
    splits = [view.split for view in views]
    scores = []
    spectra = []
    for view in views:
        ranks = dict.fromkeys(names, np.nan)
        spectrum = []
        for name, factors in zip(names, view.factors or [], strict=False):
            shares, _ = principal_components(factors)
            ranks[name] = rank95(shares)
            reached = np.cumsum(shares)[: len(factors) - 1]
            spectrum += [(name, index + 1, share) for index, share in enumerate(reached)]
        scores.append([("rank95", name, rank) for name, rank in ranks.items()])
        spectra.append(spectrum)
    keys = ["concept", "component"]
    tables = metric_results(splits, scores).tables
    tables["spectra"] = summarise(splits, spectra, keys, (0, 1))
    if views[0].fit and views[0].fit.identified:
        tables["components"] = _components(sample, views[0], views[0].fit)
    return Results(tables)


def _components(sample: Sample, view: View, fit: AdditiveFit) -> pd.DataFrame:
    """Return factors and some measured images, in each concept's first three components."""
    _, rows = measured_rows(sample, view.split, view.held_out)
    # Not evenly spaced: a stride would alias with the grid and show only some values.
    shown = np.sort(np.random.default_rng(0).permutation(rows)[:_POINTS_SHOWN])
    points = fit.in_span(sample.reader.take(shown) - fit.intercept)
    space = sample.space
    records = []
    blocks = zip(fit.factors_in_span(), concept_slices(space.sizes), strict=True)
    for concept, (factors, head) in enumerate(blocks):
        _, axes = principal_components(factors)
        present = np.flatnonzero(fit.present[head])
        for kind, codes, vectors in (
            ("factor", present, factors),
            ("image", sample.codes[shown, concept], points),
        ):
            coordinates = _first_three(vectors @ axes[:, : len(factors) - 1])
            records += [
                (space.names[concept], kind, space.values[concept][code], code, *position)
                for code, position in zip(codes, coordinates, strict=True)
            ]
    return pd.DataFrame(records, columns=["concept", "kind", "label", "code", "pc1", "pc2", "pc3"])


def _first_three(coordinates: Floats) -> Floats:
    return np.pad(coordinates, [(0, 0), (0, 3)])[:, :3]


def directions(vectors: Floats, negligible: float) -> Floats:
    """Return unit rows, leaving out those no longer than `negligible`: they have no direction."""
    lengths = np.linalg.norm(vectors, axis=1)
    kept = lengths > negligible
    return np.asarray(vectors[kept] / lengths[kept, None])


def cosines_within(units: Floats) -> Floats:
    """Return |cos| of every two distinct unit rows."""
    return np.asarray(np.abs(units @ units.T)[np.triu_indices(len(units), k=1)])


def cosines_across(first: Floats, second: Floats) -> Floats:
    """Return |cos| of every unit row of one set with every one of the other."""
    return np.abs(first @ second.T).ravel()


def differences(factors: Floats, most: int = 2000) -> Floats:
    """Return uₐ − u_b for every two values, or for a fixed sample where there are very many."""
    first, second = np.triu_indices(len(factors), k=1)
    kept = np.random.default_rng(0).permutation(len(first))[:most]
    return np.asarray(factors[first[kept]] - factors[second[kept]])


def principal_angles(first: Floats, second: Floats) -> Floats:
    """Return the rising angles, in degrees, between the subspaces that hold 95% of each."""
    bases = []
    for factors in (first, second):
        shares, axes = principal_components(factors)
        bases.append(axes[:, : rank95(shares)])
    cosines = np.linalg.svd(bases[0].T @ bases[1], compute_uv=False)
    return np.asarray(np.degrees(np.arccos(np.clip(cosines, 0, 1))))


def cosine_between_halves(first: Sequence[Floats], second: Sequence[Floats]) -> float:
    """Return the mean |cos| between two concepts' factors, each fitted on two independent halves.

    Every inner product is taken across the halves, so that noise adds nothing to a length.
    """
    lengths = [np.einsum("ij,ij->i", *halves) for halves in (first, second)]
    dots = (first[0] @ second[1].T + first[1] @ second[0].T) / 2
    usable = np.outer(lengths[0] > 0, lengths[1] > 0)
    if not usable.any():
        return np.nan
    cosines = np.abs(dots[usable]) / np.sqrt(np.outer(*lengths)[usable])
    return float(np.minimum(cosines, 1).mean())


Pair = tuple[int, int]


def measure_orthogonality(sample: Sample, views: Sequence[View]) -> Results:
    """Return the cosines and the principal angles between the concepts' factors."""
    names = sample.space.names
    scores = []
    cosine_records = []
    angle_records = []
    for view in views:
        # Factors of zero have no direction, so every figure is then NaN.
        factors = view.factors or [np.zeros((2, 1))] * len(names)
        of_factors, of_differences = _cosines(factors)
        scores.append(_cosine_scores(of_factors, of_differences))
        cosine_records.append(
            [(names[i], names[j], _mean(cosines)) for (i, j), cosines in of_factors.items()]
        )
        angle_records.append(_angle_records(names, factors, of_differences))

    splits = [view.split for view in views]
    tables = metric_results(splits, scores).tables
    tables["cosines"] = summarise(splits, cosine_records, ["concept", "other"], (0, 1))
    angles = summarise(splits, angle_records, ["concept", "other", "quantity"], (0, 90))
    is_cosine = angles["quantity"] == "cosine_difference"
    angles.loc[is_cosine, "high"] = angles.loc[is_cosine, "high"].clip(upper=1)
    tables["angles"] = angles
    return Results(tables)


def _cosine_scores(
    of_factors: dict[Pair, Floats], of_differences: dict[Pair, Floats]
) -> list[Score]:
    within = [cosines for (i, j), cosines in of_factors.items() if i == j]
    across = [cosines for (i, j), cosines in of_factors.items() if i != j]
    return [
        ("cosine_within", "", _mean(*within)),
        ("cosine_across", "", _mean(*across)),
        ("cosine_difference", "", _mean(*of_differences.values())),
    ]


def _angle_records(
    names: Sequence[str], factors: list[Floats], of_differences: dict[Pair, Floats]
) -> list[tuple[str, str, str, float]]:
    records = []
    for (i, j), cosines in of_differences.items():
        angles = principal_angles(factors[i], factors[j])
        records.append((names[i], names[j], "cosine_difference", _mean(cosines)))
        records.append((names[i], names[j], "smallest_angle", _mean(angles[:1])))
        records.append((names[i], names[j], "mean_angle", _mean(angles)))
    return records


def _cosines(factors: list[Floats]) -> tuple[dict[Pair, Floats], dict[Pair, Floats]]:
    """Return |cos| between each two concepts' factors, and between their difference vectors."""
    longest = max(float(np.linalg.norm(block, axis=1).max()) for block in factors)
    negligible = RANK_TOLERANCE * longest
    units = [directions(block, negligible) for block in factors]
    steps = [directions(differences(block), negligible) for block in factors]
    of_factors = {
        (i, j): cosines_within(units[i]) if i == j else cosines_across(units[i], units[j])
        for i, j in combinations_with_replacement(range(len(factors)), 2)
    }
    of_differences = {
        (i, j): cosines_across(steps[i], steps[j]) for i, j in combinations(range(len(factors)), 2)
    }
    return of_factors, of_differences


def _mean(*groups: Floats) -> float:
    count = sum(map(len, groups))
    return float(sum(group.sum() for group in groups) / count) if count else np.nan
