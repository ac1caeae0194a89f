"""The control for texts: the sum of one fixed random vector for each word, in any order."""

import hashlib
import unicodedata
from collections.abc import Iterable
from functools import cache

import numpy as np
import regex

from composcope.core.arrays import Floats
from composcope.encoders.contract import CUT_SHORT, FINAL, Facts, Options, Weights
from composcope.registry.settings import ModelSettings

# As wide as CLIP's vectors, for a fair control.
_DIMENSION = 512
# Chinese, Japanese, Thai and their neighbours put no spaces between words, so characters count.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]"
_WORD = regex.compile(rf"(?={_UNSPACED})\X|[\w--{_UNSPACED}]+", regex.VERSION1)


def locate(settings: ModelSettings) -> Weights:
    """Return the recipe. This control has no files."""
    return Weights({"pooling": "sum"})


def load(weights: Weights, options: Options) -> "BagOfWords":
    """Return the encoder, which has no settings."""
    return BagOfWords()


@cache
def _signs(word: str) -> Floats:
    """Return the word's vector: the bits of its hash, as −1 and 1."""
    bits = np.frombuffer(hashlib.shake_128(word.encode()).digest(_DIMENSION // 8), np.uint8)
    return 2 * np.unpackbits(bits).astype(np.float32) - 1


class BagOfWords:
    device_name, facts = "cpu", Facts()

    def prepare(self, texts: Iterable[str]) -> Floats:
        plain = (unicodedata.normalize("NFC", text) for text in texts)
        words = (_WORD.findall(text.casefold()) or [text] for text in plain)
        return np.array([sum(map(_signs, text)) for text in words], np.float32)

    def encode(self, batches: Iterable[Floats]) -> dict[int, Floats]:
        vectors = np.vstack([*batches])
        return {FINAL: vectors, CUT_SHORT: np.zeros((len(vectors), 1), np.float32)}
