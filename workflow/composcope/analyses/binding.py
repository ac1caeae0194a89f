"""Binding: do the embeddings of two objects say which of them has which value?

Every score is 2 × accuracy − 1 on telling a scene from its swap. The two weigh alike, so an
embedding that only knows which values are present gets 0.
"""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array, hstack

from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.design import gram_inverse, one_hot
from composcope.core.discriminants import SHRINKAGES, noise_covariance
from composcope.core.folds import SHUFFLES, Fold, group_folds
from composcope.core.matrices import as_matrix, rows_view, take_rows
from composcope.core.probe import unit_rows
from composcope.core.results import Results, combine, note
from composcope.core.sample import Sample, ScreenedSample, order_by_distance
from composcope.core.scenes import Objects, Pair, Scenes, swapped
from composcope.core.space import MAX_VALUES_IN_ALL
from composcope.core.uncertainty import Estimate, Key, estimate_results, mean_of, training_inflation
from composcope.registry.analyses import BY_NAME


@dataclass(frozen=True)
class CaptionMap:
    """As in `torch.nn.Linear`, from a caption's unit vector to its image's."""

    weight: Floats
    bias: Floats


class Captions:
    """One unit vector for each different scene, averaged over that scene's rows."""

    def __init__(self, sample: Sample, scenes: Scenes, embeddings: Any) -> None:
        matrix = as_matrix(embeddings)
        if matrix.shape != (sample.count, sample.dimension):
            raise ValueError(
                f"The captions' embeddings have the shape {matrix.shape}, but must have that of "
                f"the scenes', {(sample.count, sample.dimension)}: one caption for each row."
            )
        self._sample, self._scenes = sample, scenes
        self._index = _as_index(scenes.codes).unique()
        self._own = self._find(scenes.codes)
        self._vectors = np.zeros((len(self._index), sample.dimension), np.float32)
        for _, rows in sample.reader.blocks():
            block = np.asarray(take_rows(matrix, rows), float)
            if not np.isfinite(block).all():
                raise ValueError("The captions' embeddings hold NaN or infinity.")
            np.add.at(self._vectors, self._own[rows], unit_rows(block).astype(np.float32))
        self._vectors /= np.sqrt(np.vecdot(self._vectors, self._vectors))[:, None].clip(1e-30)
        self._total = self._products(np.arange(sample.count))

    def cosines(self, rows: Integers, pair: Pair, fitted: CaptionMap | None = None) -> Floats:
        """(2, rows): with the own caption and with the swap's, each in its better word order.

        It is NaN where no row has the swap's caption.
        """
        codes, result = self._scenes.codes, np.full((2, self._sample.count), np.nan)
        candidates = [
            (side, self._find(scenes[:, ::order]))
            for side, scenes in enumerate([codes, swapped(codes, pair)])
            for order in (1, -1)
        ]
        for block, numbers in self._sample.reader.blocks(rows):
            images = unit_rows(block + self._sample.reader.mean)
            for side, found in candidates:
                vectors = self._vectors[found[numbers]]
                if fitted:
                    vectors = unit_rows(vectors @ fitted.weight.T + fitted.bias)
                cosines = np.where(found[numbers] < 0, np.nan, np.vecdot(images, vectors))
                result[side, numbers] = np.fmax(result[side, numbers], cosines)
        return result[:, rows]

    def fit_map(self, train: Mask) -> CaptionMap:
        """A ridge regression, whose penalty has the least generalised cross-validation error."""
        others = np.flatnonzero(~train)
        products, size = self._total - self._products(others), self._sample.dimension
        count, means = products[0, 0], products[0, 1:] / products[0, 0]
        centred = products[1:, 1:] - count * np.outer(means[:size], means)
        variances, axes = np.linalg.eigh(centred[:, :size])
        variances, along = variances.clip(0), axes.T @ centred[:, size:]
        penalties = SHRINKAGES[:, None] * (variances.mean() or 1.0)
        shrunk = variances + penalties
        explained = ((along**2).sum(axis=1) * (shrunk + penalties) / shrunk**2).sum(axis=1)
        residual = count * (1 - means[size:] @ means[size:]) - explained
        freedom = np.maximum(count - 1 - (variances / shrunk).sum(axis=1), 1e-12)
        weight = (axes @ (along / shrunk[np.argmin(residual / freedom**2), :, None])).T
        bias = means[size:] - weight @ means[:size]
        return CaptionMap(np.ascontiguousarray(weight, np.float32), bias.astype(np.float32))

    def _products(self, rows: Integers) -> Floats:
        """The sums of [1, caption]ᵀ [1, caption, image]."""
        size = self._sample.dimension
        products = np.zeros((1 + size, 1 + 2 * size))
        for block, numbers in self._sample.reader.blocks(rows):
            images = unit_rows(block + self._sample.reader.mean)
            both = np.hstack([np.ones((len(block), 1)), self._vectors[self._own[numbers]], images])
            products += both[:, : 1 + size].T @ both
        return products

    def _find(self, codes: Integers) -> Integers:
        return np.asarray(self._index.get_indexer(_as_index(codes)))


def _as_index(codes: Integers) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([*codes.reshape(len(codes), -1).T])


Design = Callable[[Integers], csr_array]
"""From scenes' codes to the rows of a linear model's design."""

# Each fit keeps four fifths of the sets of values, as in ordinary cross-validation.
_BAG_FOLDS = 5


def measure_binding(
    sample: ScreenedSample,
    objects: Objects,
    ordered: bool = False,
    seed: int = 0,
    caption_embeddings: Any = None,
) -> Results:
    scenes = _numbered_by_distance(Scenes.of(sample.space, sample.codes, objects), sample)
    captions = None
    if caption_embeddings is not None:
        captions = Captions(
            sample.in_own_units(), scenes, rows_view(caption_embeddings, sample.places)
        )
    names, parts = scenes.space.names, []
    found: dict[str, dict[Pair, Estimate]] = defaultdict(dict)
    for pair in combinations(range(len(names)), 2):
        if missing := scenes.missing_swaps(pair):
            parts.append(Results({}, [missing]))
            continue
        for metric, estimate in _Study(sample, scenes, pair, seed).estimates(ordered, captions):
            if not np.isnan(estimate.value):
                found[metric][pair] = estimate
    if ordered and "binding_unseen" not in found:
        parts.append(note("No figure for new objects: it takes two concepts of 3 or more values"))
    if captions:
        content = safetensors.numpy.save(asdict(captions.fit_map(sample.is_original)))
        table = pd.DataFrame({"safetensors": [base64.b64encode(content).decode()]})
        parts.append(Results({"caption_maps": table}))

    metrics = BY_NAME["binding"].metrics
    overall: dict[Key, tuple[Estimate, float]] = {
        (metric.name, ""): (
            mean_of([*found[metric.name].values()]),
            0 if found[metric.name] else np.nan,
        )
        for metric in metrics
    }
    records = [
        (names[i], names[j], metric.name, *estimate.row(metric.bounds))
        for metric in metrics
        for (i, j), estimate in found[metric.name].items()
    ]
    tables = {
        "pairs": pd.DataFrame(
            records, columns=["concept", "other", "metric", "value", "low", "high"]
        )
    }
    if found["binding"]:
        tables["swap_example"] = _example(scenes, next(iter(found["binding"])), captions)
    return combine([estimate_results(overall, sample.unit_names), Results(tables), *parts])


class _Study:
    """The scores of one pair of concepts."""

    def __init__(self, sample: ScreenedSample, scenes: Scenes, pair: Pair, seed: int) -> None:
        self._scenes, self._pair, self._seed = scenes, pair, seed
        # Folds of groups come from labels that know neither the values' names nor the slots.
        bags = scenes.bags(pair)
        unnamed = sample.canonical.relabelled(bags[:, None])
        self._sides = group_folds(unnamed, bags, seed)
        self._bags, self._bindings = bags, scenes.bindings(pair)
        # A share of the variance is about the embedding's own geometry, so R² keeps the units.
        self._own_units = sample.in_own_units().without_copies().compact
        self._original_scenes = replace(scenes, codes=scenes.codes[sample.is_original])
        self._sample = sample.compact
        self._testable = scenes.testable(pair)

    def estimates(self, ordered: bool, captions: Captions | None) -> Iterator[tuple[str, Estimate]]:
        pair = self._pair
        others = [
            concept for concept in range(len(self._scenes.space.names)) if concept not in pair
        ]
        design = partial(_design, self._scenes, pair)
        of_originals = partial(_Model, self._own_units, self._original_scenes)
        yield "r2_concepts", of_originals(design([*pair, *others])).r2()
        yield "r2_objects", of_originals(design(others, objects=True)).r2()
        model = _Model(self._sample, self._scenes, design(others, objects=True, slots=ordered))
        yield (
            "binding",
            self._estimate(self._scores(partial(model.margins, pair), self._bag_folds())),
        )
        if ordered:
            yield (
                "binding_unseen",
                self._unseen(_Model(self._sample, self._scenes, design(others, slots=True))),
            )
        if captions:

            def margins(fold: Fold, mapped: bool) -> Floats:
                fitted = captions.fit_map(fold.train) if mapped else None
                own, swap = captions.cosines(np.flatnonzero(fold.test), pair, fitted)
                return np.asarray((own - swap).round(6))

            plain = self._scores(
                partial(margins, mapped=False), [Fold(self._testable, self._testable)]
            )
            yield "binding_text", self._estimate(plain, fitted=False)
            mapped = self._scores(partial(margins, mapped=True), self._bag_folds())
            yield "binding_text_mapped", self._estimate(mapped)

    def _bag_folds(self) -> list[Fold]:
        """Scenes that cannot be tested always train."""
        tested = np.random.default_rng([self._seed, 21]).permutation(
            np.unique(self._bags[self._testable])
        )
        held = (np.isin(self._bags, tested[fold::_BAG_FOLDS]) for fold in range(_BAG_FOLDS))
        return [
            Fold(side.train & ~bags, side.test & bags) for bags, side in product(held, self._sides)
        ]

    def _unseen(self, model: "_Model") -> Estimate:
        """Each draw halves both concepts' values, and hides each block of objects in turn."""
        rng, draws = np.random.default_rng([self._seed, 22]), []
        for _ in range(SHUFFLES):
            first, second = (
                rng.permutation(self._scenes.space.sizes[concept])[
                    self._scenes.codes[:, :, concept]
                ]
                % 2
                for concept in self._pair
            )
            hidden = (2 * first + second == block for block in range(4))
            folds = [
                Fold(side.train & ~objects.any(axis=1), side.test & objects.all(axis=1))
                for objects, side in product(hidden, self._sides)
            ]
            draws.append(self._estimate(self._scores(partial(model.margins, self._pair), folds)))
        known = [draw for draw in draws if not np.isnan(draw.value)]
        return mean_of(known).with_draws([draw.value for draw in known], SHUFFLES)

    def _scores(self, margins: Callable[[Fold], Floats], folds: list[Fold]) -> Floats:
        """For each row: 1 if it is right, −1 if wrong, 0 for a tie, and NaN if it is not tested."""
        scores = np.full(self._sample.count, np.nan)
        for fold in folds:
            if (test := fold.test & self._testable).any() and fold.train.sum() > 1:
                scores[test] = np.sign(margins(replace(fold, test=test)))
        return np.where(self._scenes.testable(self._pair, ~np.isnan(scores)), scores, np.nan)

    def _estimate(self, scores: Floats, fitted: bool = True) -> Estimate:
        estimate = Estimate.of_mean(scores, self._sample.units, self._bindings)
        # One wrong answer costs twice its share on this scale.
        estimate = replace(estimate, resolution=2 * estimate.resolution)
        return estimate.widened(training_inflation(variance=1.6) if fitted else 1)


class _Model:
    """Least squares on a design, from sums over rows: a fold's are the whole's less the others'."""

    def __init__(self, sample: Sample, scenes: Scenes, design: Design) -> None:
        self._sample, self._codes, self._design = sample, scenes.codes, design
        self._rows = design(scenes.codes)
        self._total = cache(partial(self._sums, np.arange(sample.count)))

    def margins(self, pair: Pair, fold: Fold) -> Floats:
        """How much nearer each tested scene is to its own prediction than to its swap's."""
        others = self._sums(np.flatnonzero(~fold.train))
        gram, sums, scatter = map(np.subtract, self._total(), others)
        inverse, rank = gram_inverse(gram)
        solution, count = inverse @ sums, int(fold.train.sum())
        noise = noise_covariance(
            scatter - sums.T @ solution,
            count - rank,
            np.trace(scatter) / count,
            self._sample.features,
        )
        whitened = cho_solve(cho_factor(noise), solution.T).T.copy()

        def distances(points: Floats, codes: Integers) -> Floats:
            """Squared, less the point's own squared length; in the nearer order of the slots."""
            designs = (self._design(codes[:, ::order]) for order in (1, -1))
            both = [np.vecdot(rows @ solution - 2 * points, rows @ whitened) for rows in designs]
            return np.asarray(np.min(both, axis=0))

        margins = np.zeros(self._sample.count)
        for points, rows in self._sample.reader.blocks(np.flatnonzero(fold.test)):
            own = distances(points, self._codes[rows])
            swap = distances(points, swapped(self._codes[rows], pair))
            margins[rows] = np.where(np.isclose(own, swap, rtol=1e-9, atol=0), 0, swap - own)
        return margins[fold.test]

    def r2(self) -> Estimate:
        """Adjusted for the design's freedom. Each row's part in it comes from the delta method."""
        gram, sums, _ = self._total()
        (inverse, rank), count = gram_inverse(gram), self._sample.count
        if count <= rank:
            return Estimate.unknown()
        solution, (residual, total) = inverse @ sums, np.zeros((2, count))
        for points, rows in self._sample.reader.blocks():
            total[rows] = (points**2).sum(axis=1) / (count - 1)
            residual[rows] = ((points - self._rows[rows] @ solution) ** 2).sum(axis=1) / (
                count - rank
            )
        unexplained = residual.sum() / total.sum()
        parts = 1 - unexplained - (residual - unexplained * total) / total.mean()
        return Estimate.of_mean(parts, self._sample.units, np.zeros(count, int))

    def _sums(self, rows: Integers) -> tuple[Floats, Floats, Floats]:
        """AᵀA, AᵀX and XᵀX."""
        dimension = self._sample.dimension
        sums, scatter = np.zeros((self._rows.shape[1], dimension)), np.zeros((dimension, dimension))
        for points, numbers in self._sample.reader.blocks(rows):
            sums += self._rows[numbers].T @ points
            scatter += points.T @ points
        return (self._rows[rows].T @ self._rows[rows]).toarray(), sums, scatter


def _design(
    scenes: Scenes, pair: Pair, concepts: list[int], objects: bool = False, slots: bool = False
) -> Design:
    """One vector for each value of the `concepts`, whichever object has it. Then perhaps one for
    each of the pair's `objects`, and one for each of the pair's values in each of the `slots`."""
    sizes = np.array(scenes.space.sizes)
    numbering = [sizes[pair[1]], 1]
    present = np.unique(scenes.codes[:, :, pair] @ numbering)
    if objects and len(present) > MAX_VALUES_IN_ALL:
        raise ValueError(
            f"These scenes have {len(present):,} different objects; the limit is "
            f"{MAX_VALUES_IN_ALL:,}. Keep fewer values."
        )
    # An object that only a swap has gets a last column, which is never trained.
    place_of = np.full(sizes[[*pair]].prod(), len(present))
    place_of[present] = np.arange(len(present))

    def design(codes: Integers) -> csr_array:
        def shared(columns: Integers, counts: Any) -> Any:
            return one_hot(columns[:, 0], counts) + one_hot(columns[:, 1], counts)

        parts = [shared(codes[:, :, concepts], sizes[concepts])] if concepts else []
        if objects:
            parts.append(shared(place_of[codes[:, :, pair] @ numbering, None], [len(present) + 1]))
        if slots:
            parts += [one_hot(codes[:, slot, pair], [*sizes[[*pair]]]) for slot in (0, 1)]
        return csr_array(hstack(parts))

    return design


def _numbered_by_distance(scenes: Scenes, sample: Sample) -> Scenes:
    """As in `Sample.canonical`, but over both slots, so that no fold depends on names."""
    distances = np.repeat(
        sample.reader.squared_distances / sample.reader.squared_distances.mean(), 2
    )
    codes, values = scenes.codes.copy(), []
    for concept, texts in enumerate(scenes.space.values):
        order = order_by_distance(codes[:, :, concept].ravel(), distances)
        codes[:, :, concept] = order.argsort()[codes[:, :, concept]]
        values.append(tuple(texts[code] for code in order))
    return Scenes(replace(scenes.space, values=tuple(values)), codes)


def _example(scenes: Scenes, pair: Pair, captions: Captions | None) -> pd.DataFrame:
    """A scene and its swap. With captions, the one whose own caption leads by the median margin."""
    rows, bindings = np.flatnonzero(scenes.testable(pair)), scenes.bindings(pair)
    cosines = captions.cosines(rows, pair) if captions else np.full((2, len(rows)), np.nan)
    margins = cosines[0] - cosines[1]
    first = np.argsort(margins, kind="stable")[np.isfinite(margins).sum() // 2]
    partners: Mask = bindings[rows] == bindings[rows[first]] ^ 1
    alike = (scenes.codes[rows] == swapped(scenes.codes[rows[[first]]], pair)).sum(axis=(1, 2))
    chosen = [first, np.argmax(partners * (1 + alike))]
    return pd.DataFrame(
        {
            "role": ["scene", "swap"],
            "row": rows[chosen],
            "objects": [*map(scenes.describe, scenes.codes[rows[chosen]])],
            "cosine_own": cosines[0, chosen],
            "cosine_other": cosines[1, chosen],
        }
    )
