"""Train and test splits over combinations. They depend only on the seed and the sorted labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from composcope.common.arrays import Integers, Mask
from composcope.concepts.design import design_rank, full_rank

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
        order = rng.permutation(len(self.labels))
        return replace(
            self, labels=self.labels[order], held_out=self.held_out[order], shuffled=True
        )


def count_folds(splits: Sequence[Split]) -> int:
    return len({split.held_out.tobytes() for split in splits if not split.shuffled})


def testable(combinations: Integers) -> Mask:
    """The combinations that can be held out: each of their values occurs in another one too."""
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
        _spread_values(combinations, fold_of, folds, rng)
        held = [fold_of == fold for fold in range(folds) if (fold_of == fold).any()]
        ranks = (
            sum(design_rank(combinations[~mask], sizes) for mask in held),
            sum(design_rank(combinations[mask], sizes) for mask in held),
        )
        if ranks > best_ranks:
            best, best_ranks = [Split(combinations, mask) for mask in held], ranks
        if min(ranks) == folds * full_rank(sizes):
            break
    return best


def _spread_values(
    combinations: Integers, fold_of: Integers, folds: int, rng: np.random.Generator
) -> None:
    """Move combinations between folds, in place, until no fold holds all of a value."""
    for attempt in range(_DRAWS + 1):
        moved = False
        for column in combinations.T:
            counts = np.zeros((column.max() + 1, folds + 1), dtype=int)
            np.add.at(counts, (column, fold_of), 1)  # Fold -1, never held out, is the last column.
            for value in np.flatnonzero(counts[:, :folds].max(axis=1) == counts.sum(axis=1)):
                chosen = rng.choice(np.flatnonzero(column == value))
                # Some designs allow no such spread: there, one combination is always trained on.
                fold_of[chosen] = -1 if attempt == _DRAWS else (fold_of[chosen] + 1) % folds
                moved = True
        if not moved:
            return


def single_split(combinations: Integers, share: float, rng: np.random.Generator) -> Split:
    """Hold out a share of the combinations, at least one, leaving every value in training."""
    wanted = max(1, round(share * len(combinations)))
    left = [np.bincount(column).tolist() for column in combinations.T]
    held_out = np.zeros(len(combinations), dtype=bool)
    for index in rng.permutation(len(combinations)):
        cells = list(zip(left, combinations[index].tolist(), strict=True))
        if all(counts[value] > 1 for counts, value in cells):
            for counts, value in cells:
                counts[value] -= 1
            held_out[index] = True
            wanted -= 1
            if not wanted:
                break
    return Split(combinations, held_out)
