"""Built-in sentences. No word starts with a vowel, so the article gives none of them away."""

from itertools import combinations

import numpy as np
import pandas as pd

from composcope.datasets.source import Source, grid_labels, texts_of
from composcope.declarations.settings import DatasetSettings

ADJECTIVES = [
    "red",
    "small",
    "wooden",
    "heavy",
    "broken",
    "blue",
    "large",
    "shiny",
    "wet",
    "dirty",
    "green",
    "tall",
    "soft",
    "cold",
    "new",
    "black",
    "round",
    "striped",
    "cheap",
    "rusty",
]
NOUNS = [
    "cube",
    "cat",
    "chair",
    "car",
    "cup",
    "hat",
    "boat",
    "book",
    "lamp",
    "shoe",
    "dog",
    "table",
    "ball",
    "bottle",
    "clock",
    "door",
    "bag",
    "bird",
    "bicycle",
    "key",
]
FRAMES = {
    "photo": "a photo of a {}",
    "statement": "There is a {} in the garden.",
    "question": "Have you seen a {} anywhere?",
    "wish": "I would like to buy a {}.",
    "story": "Yesterday my sister found a {} behind the house.",
    "subject": "A {} was all that they had left.",
}
_BAGS = 1000


def read_phrases(settings: DatasetSettings) -> Source:
    labels = grid_labels({"adjective": ADJECTIVES[:10], "noun": NOUNS[:10], "frame": [*FRAMES]})
    texts = [FRAMES[frame].format(f"{one} {other}") for one, other, frame in labels.to_numpy()]
    return texts_of(labels, texts)


def read_captions(settings: DatasetSettings) -> Source:
    """Two adjectives and two nouns at a time, in all four arrangements."""
    adjectives, nouns = [*combinations(ADJECTIVES, 2)], [*combinations(NOUNS, 2)]
    # Not NumPy's generator, whose numbers may change with its version. The step is a prime.
    bags = np.arange(_BAGS) * 7919 % (len(adjectives) * len(nouns))
    rows = [
        (first[0], second[0], first[1], second[1])
        for one, other in zip(*np.divmod(bags, len(nouns)), strict=True)
        for first in (adjectives[one], adjectives[one][::-1])
        for second in (nouns[other], nouns[other][::-1])
    ]
    labels = pd.DataFrame(rows, columns=["adjective_1", "noun_1", "adjective_2", "noun_2"])
    return texts_of(labels, ["a {} {} and a {} {}".format(*row) for row in rows])
