"""Words that stand for no label."""

import numpy as np
import pandas as pd
import pytest

from composcope import ConceptModel, headline
from composcope.data.columns import blanked
from planted import additive, grid

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")
LABELS = grid(4, 3, repeats=10)
POINTS = additive(LABELS, noise=1)
WORDS = ["unknown", "Unknown", "NA", "N/A", "nan", "null", "?", "-", "-999"]
SOME = np.arange(len(LABELS)) % 7 == 0


@pytest.mark.parametrize(
    ("values", "blanks"),
    [
        *(([word, "a"], [word]) for word in WORDS),
        ([" NA", "a"], [" NA"]),
        ([-999.0, 1.5], ["-999.0"]),
        (["none", "None", "Na"], []),
        (["-", "+", "?"], ["?"]),
        ([-1, 0, 1, 2], ["-1"]),
        ([-1, "cat", "dog"], ["-1"]),
        ([-1, 1], []),
        ([-1, 0, 1], []),
        ([-1, 0, 1, -999], ["-999"]),
        ([-2, -1, 0, 5], []),
    ],
)
def test_which_words_are_blanks(values, blanks):
    column, words = blanked(pd.Series(values), literal=[])
    assert words == blanks
    assert column.isna().tolist() == [str(value) in blanks for value in values]
    assert blanked(pd.Series(values), literal=blanks)[1] == []


@pytest.mark.parametrize("word", ["unknown", -1, -999])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_word_scores_as_an_empty_cell_does(word, dtype):
    worded, empty = (LABELS.assign(a=LABELS["a"].astype(object).mask(SOME, x)) for x in (word, ""))
    found = headline(POINTS, worded.astype(dtype), missing="skip")
    assert found == pytest.approx(headline(POINTS, empty, missing="skip"))
    dropped = headline(POINTS, worded, drop={"a": [word]})
    assert dropped == pytest.approx(headline(POINTS[~SOME], LABELS[~SOME]))


def test_minus_999_is_no_measurement_but_minus_1_is():
    ages = LABELS.assign(a=np.where(SOME, -999, 10 * LABELS["a"] - 1))
    model = ConceptModel().fit(POINTS, ages, bin={"a": 2}, missing="skip")
    assert model.factors_["a"].index[0].startswith("-1 to ")


def test_a_models_own_values_stay_values_when_it_scores():
    labels = LABELS.replace({"a": {0: "NA"}})
    model = ConceptModel().fit(POINTS, labels, literal=["NA"])
    assert model.score(POINTS, labels) > 0.95
    with pytest.raises(ValueError, match=r'literal=\["\?"\]'):
        model.score(POINTS, labels.replace({"NA": "?"}))
