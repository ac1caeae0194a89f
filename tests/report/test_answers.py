"""Each outcome is the planted one, and the answers say only what the tables do."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from composcope import audit, headline
from composcope.analyses.outcomes import Outcome, outcome_of
from composcope.audits import named_results
from composcope.report.tables import main_tables
from planted import additive, grid

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")


def audited(points, labels, **options):
    return audit(points, labels, "additive", shuffles=0, experiments=[], **options)


def planted(outcome, seed):
    """Rows in which the target `a` has this outcome."""
    rng = np.random.default_rng([seed, 47])
    labels = {
        "loses": grid(3, 3, repeats=6),
        "hard": grid(4, 4, repeats=150),
        "untested": grid(6, 6),
        # A chain of pairs, in which each is needed to link the values.
        "unknown": pd.DataFrame(np.repeat([(0, 0), (0, 1), (1, 1), (1, 2), (2, 2)], 20, axis=0)),
    }.get(outcome, grid(4, 4, repeats=30))
    labels = labels.set_axis(["a", "b"], axis=1)
    dimension, noise = {"loses": (2000, 8), "hard": (8, 2.2), "untested": (12, 2)}.get(
        outcome, (24, 0.5)
    )
    points = additive(labels[["b"]] if outcome == "unreadable" else labels, dimension, noise, seed)
    if outcome == "breaks":
        points += 2 * rng.normal(size=(4, 4, dimension))[labels["a"], labels["b"]]
    return points, labels


OPENINGS = {
    "unreadable": "No: a cannot be read.",
    "breaks": "Not for a.",
    "loses": "Not fully",
    "hard": "New pairs cost little, but a is hard to read in any pair.",
    "untested": "These rows cannot tell.",
    "unknown": "These labels cannot tell",
    "carries_over": "It composes.",
}


def assert_figures_are_in_tables(result, model="this model"):
    """Each figure must be that of the column which its wording names."""
    tables = named_results({model: result}, "data").tables
    tables = {name: table for name, table in tables.items() if name not in ("splits", "deviations")}
    text = " ".join(result.findings)

    def held(*sources):
        columns = [
            tables[name][column] for name, names in sources if name in tables for column in names
        ]
        return {round(value, 2) for column in columns for value in column.dropna()}

    shares = held(
        ("weakest_pairs", ["share_new", "share_seen", "share_chance"]),
        ("forecast", ["value", "low", "high"]),
        ("held_out_values", ["balanced", "balanced_seen"]),
    )
    for table in main_tables(tables, [model]):
        if table.name == "repair":
            shares |= set(table.frame()["value"].map(lambda value: round(value, 2)))
    assert {int(each) / 100 for each in re.findall(r"(\d+)%", text)} <= shares
    falls = held(("weakest_pairs", ["fall", "fall_by_noise", "fall_by_embedding"]))
    assert {int(each) / 100 for each in re.findall(r"(\d+) points?", text)} <= falls
    overall = result.metrics.query(
        "concept == '' and metric in ('pair_transfer', 'accuracy_balanced')"
    )
    scores = {f"{value:.2f}" for value in overall[["value", "low", "high", "chance"]].stack()}
    assert set(re.findall(r"\d\.\d\d\b", text)) <= scores
    for right, count in re.findall(r"(\d+) of (\d+) (?:such|if)", text):
        (cell,) = tables["weakest_pairs"].query("chosen").itertuples()
        assert int(count) == cell.n
        assert int(right) in (round(cell.recall * cell.n), round(cell.recall_seen * cell.n))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("outcome", [each.value for each in Outcome])
def test_the_planted_outcome_is_found_and_its_figures_are_in_the_tables(outcome, seed):
    result = audited(*planted(outcome, seed), targets=["a"])
    assert result.tables["outcomes"].to_numpy().tolist() == [["a", outcome]]
    assert result.findings[0].startswith(OPENINGS[outcome]) and len(result.findings) <= 7
    assert_figures_are_in_tables(result)
    assert "nothing to mend" not in result.findings[-1] or outcome == "carries_over"
    text = " ".join(result.findings)
    assert ("No break was found" in text) == (outcome in ("hard", "carries_over"))
    assert max(len(sentence.split()) for sentence in re.split(r"(?<=\.) ", text)) <= 30

    for row in result.tables["weakest_pairs"].dropna(subset="fall").itertuples():
        assert row.fall == pytest.approx(row.share_seen - row.share_new)
        if pd.notna(row.fall_by_noise):
            assert row.fall == pytest.approx(row.fall_by_noise + row.fall_by_embedding)


@given(st.floats(-1, 1), st.floats(-1, 1))
def test_a_printed_fall_of_five_hundredths_is_never_called_fine_or_even(new, seen):
    outcome = outcome_of(encoded=True, has_clear_excess=False, new=new, seen=seen)
    printed_fall = round(100 * float(f"{seen:.2f}")) - round(100 * float(f"{new:.2f}"))
    assert (outcome == Outcome.LOSES) == (printed_fall >= 5)


def test_the_first_answer_follows_the_worst_target_and_counts_the_others():
    labels = pd.DataFrame(np.random.default_rng(0).integers(2, size=(600, 5)), columns=[*"abcde"])
    first = audited(additive(labels[[*"abcd"]], noise=0.5), labels, repair=False).findings[0]
    assert first.startswith("No: e cannot be read.") and first.endswith("4 targets, 4 carry over.")


def test_every_target_that_breaks_is_tested():
    labels, rng = grid(3, 3, 3, 3, repeats=6), np.random.default_rng(0)
    points = additive(labels, 48, noise=0.5)
    points += 4 * rng.normal(size=(3, 3, 48))[labels["a"], labels["b"]]
    points += 1.5 * rng.normal(size=(3, 3, 48))[labels["c"], labels["d"]]
    assert set(audited(points, labels, repair=False).tables["outcomes"]["outcome"]) == {"breaks"}


def test_rare_pairs_are_blamed_before_the_model():
    labels = grid(4, 4).loc[np.repeat(range(16), np.where(np.eye(4).ravel(), 114, 2))]
    points = 0.1 * additive(labels, 512) + np.random.default_rng(1).normal(size=(480, 512))
    points += 0.3 * additive(labels[["b"]], 512, seed=2)
    text = " ".join(audited(points, labels, targets=["a"], repair=False).findings)
    assert "Collect 5 rows in each of the 12" in text and "another model" not in text


def test_a_number_that_is_missed_narrowly_gets_its_error_and_bins_are_suggested():
    labels, rng = grid(4, 40, repeats=8), np.random.default_rng(0)
    points = np.c_[additive(labels[["a"]], 8, noise=0.3), labels["b"] + 2 * rng.normal(size=1280)]
    result = audited(points, labels, targets=["b"], repair=False)
    (row,) = result.tables["weakest_pairs"].itertuples()
    # Normal errors of 2 are 1.6 on average, and two random values of 40 differ by 13.3.
    assert (row.error, row.error_chance) == pytest.approx((1.6, 13.3), abs=0.35)
    text = " ".join(result.findings)
    assert (
        f"off by only {row.error:.3g}" in text and "`bin`" in text and "another model" not in text
    )

    shuffled = labels.assign(b=rng.permutation(40)[labels["b"]])
    assert "`bin`" not in " ".join(audited(points, shuffled, targets=["b"], repair=False).findings)


def test_a_binned_angle_has_its_error_in_degrees_the_short_way_round():
    rng = np.random.default_rng(0)
    labels = pd.DataFrame({"kind": rng.integers(4, size=800), "angle": rng.uniform(0, 360, 800)})
    measured = np.radians(labels["angle"] + 10 * rng.normal(size=800))
    points = np.c_[additive(labels[["kind"]], 4, noise=0.1), np.cos(measured), np.sin(measured)]
    options = {"bin": {"angle": [*range(0, 361, 45)]}, "circular": {"angle": 360}, "repair": False}
    result = audited(points, labels, **options)
    # Every mistake is one of a neighbouring bin.
    expected = 45 * (1 - result.value("accuracy", "angle"))
    assert result.value("error", "angle") == pytest.approx(expected, rel=0.05)


def test_a_value_that_is_never_read_rightly_is_named():
    labels, rng = grid(8, 4, repeats=1), np.random.default_rng(0)
    points = np.c_[np.eye(8)[labels["a"]], np.eye(4)[labels["b"]]] + 0.01 * rng.normal(
        size=(32, 12)
    )
    odd = (labels["a"] == 7).to_numpy()
    points[odd, :8] = np.eye(8)[labels["b"][odd]]
    text = " ".join(audited(points, labels, targets=["a"], repair=False).findings)
    assert "a = 7 is never read rightly in new pairs with b." in text and "It breaks" not in text


def test_chance_is_quoted_where_it_is_not_near_zero():
    result = audited(*planted("carries_over", 0), repair=False)
    assert "0 is chance" in result.findings[1]
    result.metrics.loc[result.metrics["metric"] == "pair_transfer", "chance"] = 0.14
    assert "guessing scores 0.14" in result.findings[1] and "0 is chance" not in result.findings[1]


def test_the_repairs_cost_on_rows_like_the_users_is_given():
    labels = grid(2, 2).loc[np.repeat(range(4), [500, 50, 50, 500])]
    points = 0.2 * additive(labels[["a"]], 32) + 0.6 * additive(labels[["b"]], 32, seed=1)
    result = audited(
        points + np.random.default_rng(2).normal(size=(1100, 32)), labels, targets=["a"]
    )
    before, after = re.search(
        r"lowers that share from (\d+)% to (\d+)%", " ".join(result.findings)
    ).groups()
    assert int(before) > int(after) + 3
    assert_figures_are_in_tables(result)


def memorised():
    """An encoder that is right on its training pairs, and says nothing of `a` on the others."""
    labels, rng = grid(6, 6, repeats=20), np.random.default_rng(0)
    new = (labels["a"] == labels["b"]).to_numpy()
    seen_as = labels.assign(a=np.where(new, rng.integers(6, size=720), labels["a"]))
    return additive(seen_as, noise=0.2), labels, np.where(new, "test", "train")


def test_headline_with_a_split_scores_the_pairs_that_training_lacks():
    points, labels, split = memorised()
    trained = split == "train"
    assert headline(points[trained], labels[trained], targets=["a"])["pair_transfer"] > 0.95
    found = headline(points, labels, split=split, details=True)["concepts"]
    transfer = found.query("metric == 'pair_transfer'").set_index("concept")["value"]
    assert transfer["a"] < 0.15 and transfer["b"] == 1
    as_validation = np.where(trained, "train", "val")
    assert headline(additive(labels), labels, split=as_validation)["pair_transfer"] == 1


def test_headline_refuses_a_split_that_holds_out_no_pair():
    points, labels, _ = memorised()
    for split in (np.where(np.arange(720) % 2, "test", "train"), 2 * (labels["a"] == 0)):
        with pytest.raises(ValueError, match="lack no pair of values"):
            headline(points, labels, split=split)


def test_a_fall_is_measured_on_rows_that_were_tested_both_ways():
    """Half of the cells have one row, which is noise. They can be tested only as new pairs."""
    cells = grid(6, 6)
    labels = cells.loc[cells.index.repeat(np.where((cells["a"] + cells["b"]) % 3, 20, 1))]
    lone = ~labels.duplicated(keep=False).to_numpy()
    points = additive(labels, noise=0.2)
    points[lone] = np.random.default_rng(1).normal(size=(lone.sum(), 24))
    result = audited(points, labels, targets=["a"], repair=False)
    assert result.value("pair_transfer_seen") - result.value("pair_transfer") > 0.2
    assert result.tables["outcomes"]["outcome"].item() == "untested"
