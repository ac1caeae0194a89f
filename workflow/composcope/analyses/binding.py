"""Binding: do the embeddings of two objects say which of them has which value?

Every score is 2 × accuracy − 1 on telling a scene from its swap. The two weigh alike, so an
embedding that only knows which values are present gets 0.
"""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from composcope.analyses.binding_captions import CaptionMap, Captions
from composcope.analyses.binding_models import SceneModel, scene_design
from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.folds import SHUFFLES, Fold, group_folds
from composcope.core.matrices import rows_view
from composcope.core.metrics import Key, estimate_results
from composcope.core.results import Results, combine, note
from composcope.core.sample import Sample, ScreenedSample, order_by_distance
from composcope.core.scenes import Objects, Pair, Scenes, swapped
from composcope.core.uncertainty import Estimate, mean_of, training_inflation
from composcope.registry.analyses import BY_NAME

# Each fit keeps four fifths of the sets of values, as in ordinary cross-validation.
_BAG_FOLDS = 5

Estimates = dict[str, dict[Pair, Estimate]]
"""For each metric, the estimate of each pair of concepts that has one."""


def measure_binding(
    sample: ScreenedSample,
    objects: Objects,
    ordered: bool = False,
    seed: int = 0,
    caption_embeddings: Any = None,
) -> Results:
    """Return the binding scores of each pair of concepts, and their means over the pairs."""
    scenes = _numbered_by_distance(Scenes.of(sample.space, sample.codes, objects), sample)
    captions = None
    if caption_embeddings is not None:
        captions = Captions(
            sample.in_own_units(), scenes, rows_view(caption_embeddings, sample.places)
        )

    extras = []
    estimates: Estimates = defaultdict(dict)
    for pair in combinations(range(len(scenes.space.names)), 2):
        if warning := scenes.missing_swaps(pair):
            extras.append(Results({}, [warning]))
            continue
        for metric, estimate in _Study(sample, scenes, pair, seed).estimates(ordered, captions):
            if not np.isnan(estimate.value):
                estimates[metric][pair] = estimate
    if ordered and "binding_unseen" not in estimates:
        extras.append(note("No figure for new objects: it takes two concepts of 3 or more values"))
    if captions:
        caption_map = captions.fit_map(sample.is_original)
        extras.append(Results({"caption_maps": _caption_map_table(caption_map)}))

    overall = _means_over_pairs(estimates)
    tables = {"pairs": _pairs_table(scenes, estimates)}
    if estimates["binding"]:
        first_pair = next(iter(estimates["binding"]))
        tables["swap_example"] = _example(scenes, first_pair, captions)
    return combine([estimate_results(overall, sample.unit_names), Results(tables), *extras])


def _means_over_pairs(estimates: Estimates) -> dict[Key, tuple[Estimate, float]]:
    """Return each metric's mean, with its chance level."""
    overall: dict[Key, tuple[Estimate, float]] = {}
    for metric in BY_NAME["binding"].metrics:
        of_pairs = list(estimates[metric.name].values())
        chance = 0 if of_pairs else np.nan
        overall[metric.name, ""] = (mean_of(of_pairs), chance)
    return overall


def _pairs_table(scenes: Scenes, estimates: Estimates) -> pd.DataFrame:
    names = scenes.space.names
    records = []
    for metric in BY_NAME["binding"].metrics:
        for (concept, other), estimate in estimates[metric.name].items():
            figures = estimate.row(metric.bounds)
            records.append((names[concept], names[other], metric.name, *figures))
    return pd.DataFrame(records, columns=["concept", "other", "metric", "value", "low", "high"])


def _caption_map_table(caption_map: CaptionMap) -> pd.DataFrame:
    content = safetensors.numpy.save(asdict(caption_map))
    return pd.DataFrame({"safetensors": [base64.b64encode(content).decode()]})


class _Study:
    """The scores of one pair of concepts."""

    def __init__(self, sample: ScreenedSample, scenes: Scenes, pair: Pair, seed: int) -> None:
        self._scenes = scenes
        self._pair = pair
        self._seed = seed
        self._bags = scenes.bags(pair)
        # Folds of groups come from labels that know neither the values' names nor the slots.
        unnamed = sample.canonical.relabelled(self._bags[:, None])
        self._group_folds = group_folds(unnamed, self._bags, seed)
        self._bindings = scenes.bindings(pair)
        # A share of the variance is about the embedding's own geometry, so R² keeps the units.
        self._originals = sample.in_own_units().without_copies().compact
        self._original_scenes = replace(scenes, codes=scenes.codes[sample.is_original])
        self._sample = sample.compact
        self._testable = scenes.testable(pair)

    def estimates(self, ordered: bool, captions: Captions | None) -> Iterator[tuple[str, Estimate]]:
        """Yield the name and the estimate of each metric that applies."""
        concepts = range(len(self._scenes.space.names))
        others = [concept for concept in concepts if concept not in self._pair]
        yield "r2_concepts", self._r2([*self._pair, *others], objects=False)
        yield "r2_objects", self._r2(others, objects=True)
        yield "binding", self._binding(others, ordered)
        if ordered:
            yield "binding_unseen", self._binding_unseen(others)
        if captions:
            yield "binding_text", self._binding_text(captions)
            yield "binding_text_mapped", self._binding_text_mapped(captions)

    def _r2(self, concepts: list[int], objects: bool) -> Estimate:
        design = scene_design(self._scenes, self._pair, concepts, objects=objects)
        return SceneModel(self._originals, self._original_scenes, design).r2()

    def _binding(self, others: list[int], ordered: bool) -> Estimate:
        design = scene_design(self._scenes, self._pair, others, objects=True, slots=ordered)
        model = SceneModel(self._sample, self._scenes, design)
        scores = self._scores(partial(model.margins, self._pair), self._bag_folds())
        return self._estimate(scores)

    def _binding_unseen(self, others: list[int]) -> Estimate:
        """Return the score on objects that training never showed, over several draws of them."""
        design = scene_design(self._scenes, self._pair, others, slots=True)
        model = SceneModel(self._sample, self._scenes, design)
        rng = np.random.default_rng([self._seed, 22])
        draws = []
        for _ in range(SHUFFLES):
            scores = self._scores(partial(model.margins, self._pair), self._object_folds(rng))
            draws.append(self._estimate(scores))
        known = [draw for draw in draws if not np.isnan(draw.value)]
        return mean_of(known).with_draws([draw.value for draw in known], SHUFFLES)

    def _binding_text(self, captions: Captions) -> Estimate:
        def margins(fold: Fold) -> Floats:
            return self._caption_margins(captions, fold, None)

        scores = self._scores(margins, [Fold(self._testable, self._testable)])
        return self._estimate(scores, fitted=False)

    def _binding_text_mapped(self, captions: Captions) -> Estimate:
        def margins(fold: Fold) -> Floats:
            return self._caption_margins(captions, fold, captions.fit_map(fold.train))

        return self._estimate(self._scores(margins, self._bag_folds()))

    def _caption_margins(
        self, captions: Captions, fold: Fold, caption_map: CaptionMap | None
    ) -> Floats:
        with_scene, with_swap = captions.cosines(np.flatnonzero(fold.test), self._pair, caption_map)
        return np.asarray((with_scene - with_swap).round(6))

    def _bag_folds(self) -> list[Fold]:
        """Return folds that hold out whole bags. Scenes that cannot be tested always train."""
        rng = np.random.default_rng([self._seed, 21])
        tested_bags = rng.permutation(np.unique(self._bags[self._testable]))
        folds = []
        for start in range(_BAG_FOLDS):
            held_out = np.isin(self._bags, tested_bags[start::_BAG_FOLDS])
            for groups in self._group_folds:
                folds.append(Fold(groups.train & ~held_out, groups.test & held_out))
        return folds

    def _object_folds(self, rng: np.random.Generator) -> list[Fold]:
        """Halve both concepts' values, and return folds that hide each block of objects in turn."""
        concept, other = self._pair
        concept_half = self._random_halves(concept, rng)
        other_half = self._random_halves(other, rng)
        block_of = 2 * concept_half + other_half
        folds = []
        for block in range(4):
            hidden = block_of == block
            for groups in self._group_folds:
                train = groups.train & ~hidden.any(axis=1)
                test = groups.test & hidden.all(axis=1)
                folds.append(Fold(train, test))
        return folds

    def _random_halves(self, concept: int, rng: np.random.Generator) -> Integers:
        """Return, for each object of each scene, which half of the concept's values it has."""
        half_of = rng.permutation(self._scenes.space.sizes[concept]) % 2
        return half_of[self._scenes.codes[:, :, concept]]

    def _scores(self, margins: Callable[[Fold], Floats], folds: list[Fold]) -> Floats:
        """Return 1 for a right row, −1 for a wrong one, 0 for a tie, and NaN if it is untested."""
        scores = np.full(self._sample.count, np.nan)
        for fold in folds:
            test = fold.test & self._testable
            if test.any() and fold.train.sum() > 1:
                scores[test] = np.sign(margins(replace(fold, test=test)))
        scored_with_swap = self._scenes.testable(self._pair, ~np.isnan(scores))
        return np.where(scored_with_swap, scores, np.nan)

    def _estimate(self, scores: Floats, fitted: bool = True) -> Estimate:
        estimate = Estimate.of_mean(scores, self._sample.units, self._bindings)
        # One wrong answer costs twice its share on this scale.
        estimate = replace(estimate, resolution=2 * estimate.resolution)
        return estimate.widened(training_inflation(variance=1.6) if fitted else 1)


def _numbered_by_distance(scenes: Scenes, sample: Sample) -> Scenes:
    """Renumber as `Sample.canonical` does, but over both slots, so no fold depends on names."""
    squared_distances = sample.reader.squared_distances
    distances = np.repeat(squared_distances / squared_distances.mean(), 2)
    codes = scenes.codes.copy()
    values = []
    for concept, texts in enumerate(scenes.space.values):
        order = order_by_distance(codes[:, :, concept].ravel(), distances)
        codes[:, :, concept] = order.argsort()[codes[:, :, concept]]
        values.append(tuple(texts[code] for code in order))
    return Scenes(replace(scenes.space, values=tuple(values)), codes)


def _example(scenes: Scenes, pair: Pair, captions: Captions | None) -> pd.DataFrame:
    """Return a scene and its swap.

    With captions, it is the scene whose own caption leads by the median margin.
    """
    rows = np.flatnonzero(scenes.testable(pair))
    codes = scenes.codes[rows]
    bindings = scenes.bindings(pair)[rows]
    cosines = captions.cosines(rows, pair) if captions else np.full((2, len(rows)), np.nan)
    margins = cosines[0] - cosines[1]
    # NaN sorts last, so this is the median of the known margins.
    scene = np.argsort(margins, kind="stable")[np.isfinite(margins).sum() // 2]

    # The numbers of a binding and of its swap differ in the last bit alone.
    is_swap: Mask = bindings == (bindings[scene] ^ 1)
    shared_values = (codes == swapped(codes[[scene]], pair)).sum(axis=(1, 2))
    swap = np.argmax(is_swap * (1 + shared_values))
    chosen = [scene, swap]
    return pd.DataFrame(
        {
            "role": ["scene", "swap"],
            "row": rows[chosen],
            "objects": [scenes.describe(objects) for objects in codes[chosen]],
            "cosine_own": cosines[0, chosen],
            "cosine_other": cosines[1, chosen],
        }
    )
