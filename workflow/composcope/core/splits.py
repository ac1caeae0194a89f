"""Which combinations a probe is trained on: splits, and the first paper's validity rules.

They depend only on the seed and the labels.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from composcope.core.arrays import Integers, Mask
from composcope.core.design import design_rank, full_rank
from composcope.core.space import ConceptSpace
from composcope.util.messages import unknown

# Tries at a random split that keeps every value in training, before one is forced.
_DRAWS = 50


@dataclass(frozen=True)
class Split:
    """The (K, c) labels given to K combinations, and which of the K are held out.

    In a `shuffled` split the labels are permuted between the combinations. Where their numbers of
    images differ, the images are permuted instead, by `image_shuffle` as the seed.

    With groups, only the groups of one `half` are tested, and only the others are trained on.
    `seed` decides the halves.
    """

    labels: Integers
    held_out: Mask
    shuffled: bool = False
    image_shuffle: int | None = None
    half: int | None = None
    seed: int = 0

    def shuffle(self, rng: np.random.Generator) -> "Split":
        """Return the split with its labels permuted between the combinations."""
        order = rng.permutation(len(self.labels))
        return replace(
            self, labels=self.labels[order], held_out=self.held_out[order], shuffled=True
        )


def count_folds(splits: Sequence[Split]) -> int:
    """Return how many different sets of combinations the real splits hold out."""
    return len({split.held_out.tobytes() for split in splits if not split.shuffled})


def testable(combinations: Integers) -> Mask:
    """Mark the combinations that can be held out: each of their values occurs in another too."""
    shared = [np.bincount(column)[column] > 1 for column in combinations.T]
    return np.asarray(np.all(shared, axis=0))


def fold_splits(
    combinations: Integers, sizes: Sequence[int], folds: int, rng: np.random.Generator
) -> list[Split]:
    """Hold out each testable combination once, keeping every value in every training set.

    Among a few draws, prefer one whose training sets, and then whose held-out sets, identify
    the factors. On all but small grids the first draw does.
    """
    candidates = np.flatnonzero(testable(combinations))
    best: list[Split] = []
    best_ranks = (-1, -1)
    for _ in range(_DRAWS):
        fold_of = np.full(len(combinations), -1)
        fold_of[rng.permutation(candidates)] = np.arange(len(candidates)) % folds
        _distribute_values(combinations, fold_of, folds, rng)
        held = [fold_of == fold for fold in range(folds) if (fold_of == fold).any()]
        training_rank = sum(design_rank(combinations[~mask], sizes) for mask in held)
        held_out_rank = sum(design_rank(combinations[mask], sizes) for mask in held)
        ranks = (training_rank, held_out_rank)
        if ranks > best_ranks:
            best = [Split(combinations, mask) for mask in held]
            best_ranks = ranks
        if min(ranks) == folds * full_rank(sizes):
            break
    return best


def _distribute_values(
    combinations: Integers, fold_of: Integers, folds: int, rng: np.random.Generator
) -> None:
    """Move combinations between folds, in place, until no fold holds all of a value."""
    for attempt in range(_DRAWS + 1):
        moved = False
        for column in combinations.T:
            counts = np.zeros((column.max() + 1, folds + 1), dtype=int)
            np.add.at(counts, (column, fold_of), 1)  # Fold -1, never held out, is the last column.
            in_one_fold = counts[:, :folds].max(axis=1) == counts.sum(axis=1)
            for value in np.flatnonzero(in_one_fold):
                chosen = rng.choice(np.flatnonzero(column == value))
                if attempt < _DRAWS:
                    fold_of[chosen] = (fold_of[chosen] + 1) % folds
                else:
                    # Some designs allow no such folds: there, one combination is always trained on.
                    fold_of[chosen] = -1
                moved = True
        if not moved:
            return


def single_split(combinations: Integers, share: float, rng: np.random.Generator) -> Split:
    """Hold out a share of the combinations, at least one, leaving every value in training."""
    wanted = max(1, round(share * len(combinations)))
    # For each concept and value, how many combinations with it are still in training.
    in_training = [np.bincount(column).tolist() for column in combinations.T]
    held_out = np.zeros(len(combinations), dtype=bool)
    for index in rng.permutation(len(combinations)):
        values = combinations[index].tolist()
        if all(in_training[concept][value] > 1 for concept, value in enumerate(values)):
            for concept, value in enumerate(values):
                in_training[concept][value] -= 1
            held_out[index] = True
            wanted -= 1
            if not wanted:
                break
    return Split(combinations, held_out)


DEFAULT_SUPPORTS: tuple[str | dict[str, Any], ...] = (
    "cross",
    "binary",
    {"diagonal": 2},
    *({"fraction": share} for share in (0.05, 0.1, 0.25, 0.5, 0.9)),
)
_FORMS = "'cross', 'binary', {fraction: f}, {size: n}, {diagonal: k} or {combinations: [...]}"


@dataclass(frozen=True)
class Rule:
    """`draw` gives a valid support, as a mask over the combinations that have images.

    A `random` rule draws combinations uniformly, with no structure. A `fixed` one has one support.
    """

    name: str
    draw: Callable[[np.random.Generator], Mask]
    random: bool = False
    fixed: bool = False


def make_rules(
    specs: Sequence[str | Mapping[str, Any]], space: ConceptSpace, combinations: Integers
) -> list[Rule]:
    """Return a rule for each of the user's `supports`."""
    if isinstance(specs, str | Mapping):
        raise ValueError(f"supports must be a list, such as [{specs!r}].")
    rules = [_rule(spec, space, combinations) for spec in specs]
    if len({rule.name for rule in rules}) < len(rules):
        raise ValueError("Two supports have one name. Give named combinations a `name` each.")
    return rules


def _rule(spec: str | Mapping[str, Any], space: ConceptSpace, combinations: Integers) -> Rule:
    count = len(combinations)

    def of_size(size: int) -> Callable[[np.random.Generator], Mask]:
        return lambda rng: rng.permutation(count) < size

    def random_cross(rng: np.random.Generator) -> Mask:
        centre = combinations[rng.integers(count)]
        return cross(combinations, centre)

    match spec:
        case "cross":
            return Rule("cross", random_cross)
        case "binary":
            return Rule("binary", of_size(2 ** (len(space.names) - 1) + 1), random=True)
        case {"fraction": Real() as share} if 0 < float(share) < 1 and len(spec) == 1:
            trained = min(round(float(share) * count), count - 1)
            return Rule(f"fraction {float(share):g}", of_size(trained), random=True)
        case {"size": Integral() as size} if int(size) > 1 and len(spec) == 1:
            return Rule(f"size {size}", of_size(int(size)), random=True)
        case {"diagonal": Integral() as k} if int(k) > 0 and len(spec) == 1:
            return Rule(
                f"diagonal {k}", lambda rng: diagonal(combinations, space.sizes, int(k), rng)
            )
        case {"combinations": [*patterns], **rest} if patterns and set(rest) <= {"name"}:
            named = _named_support(patterns, space, combinations)
            return Rule(str(rest.get("name", "named")), lambda _: named, fixed=True)
    raise ValueError(f"A support must be {_FORMS}, not {spec!r}.")


def _named_support(patterns: Sequence[object], space: ConceptSpace, combinations: Integers) -> Mask:
    """Mark the combinations that match any of the patterns."""
    count = len(combinations)
    matches = [_matching(pattern, space, combinations) for pattern in patterns]
    named: Mask = np.any(matches, axis=0)
    if not 1 < named.sum() < count:
        raise ValueError(
            f"The named support must leave some of the {count} combinations unseen and "
            f"hold 2 or more, but holds {named.sum()}."
        )
    return named


def cross(combinations: Integers, centre: Integers) -> Mask:
    """Mark the combinations that differ from the centre in one concept at most (Definition 5)."""
    return np.asarray((combinations != centre).sum(axis=1) <= 1)


def diagonal(
    combinations: Integers, sizes: Sequence[int], k: int, rng: np.random.Generator
) -> Mask:
    """Mark a support in which each value of the largest concept meets k values of every other.

    They follow each other in a random cyclic order.
    """
    places = np.column_stack(
        [rng.permutation(size)[column] for size, column in zip(sizes, combinations.T, strict=True)]
    )
    largest = np.argmax(sizes)
    steps_ahead = (places - places[:, [largest]]) % sizes
    return np.asarray((steps_ahead < k).all(axis=1))


def _matching(pattern: object, space: ConceptSpace, combinations: Integers) -> Mask:
    """Mark the combinations with all of the pattern's values. A concept left out may have any."""
    if not isinstance(pattern, Mapping):
        raise ValueError(f"A named combination maps concepts to values, unlike {pattern!r}.")
    matches = np.ones(len(combinations), dtype=bool)
    for name, value in pattern.items():
        concept = space.concept_index(name)
        if str(value) not in space.values[concept]:
            raise unknown(f"value of {name!r}:", str(value), space.values[concept])
        matches &= combinations[:, concept] == space.values[concept].index(str(value))
    return matches
