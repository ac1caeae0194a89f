import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC

from composcope import AuditWarning, audit
from composcope.analyses.desiderata import divisibility, measure_desiderata
from composcope.analyses.interactions import measure_interactions
from composcope.core.design import (
    completing_combinations,
    design_rank,
    full_grid,
    full_rank,
    one_hot,
)
from composcope.core.sample import Sample
from composcope.core.space import encode_labels
from composcope.core.splits import make_rules
from composcope.data.prompts import prompts
from composcope.papers import theory
from composcope.papers.theory import binary_grid, hard_margin
from planted import additive, grid, random_factors, summed


def sample_of(points, labels):
    return Sample(points, *encode_labels(labels))


def desiderata(points, labels, support, table="desiderata"):
    tables = measure_desiderata(sample_of(points, labels), [support], "logistic", 0).tables
    return tables[table].set_index("metric")["value"]


@pytest.mark.parametrize(
    ("spec", "size", "identified"),
    [
        ("cross", 1 + 5 + 4 + 3, True),
        ("binary", 5, False),
        ({"fraction": 0.5}, 60, True),
        ({"size": 7}, 7, False),
        ({"diagonal": 1}, 6, False),
        ({"diagonal": 2}, 6 * 2 * 2, True),
        ({"combinations": [{"a": 0}, {"b": 1, "c": 2}]}, 20 + 5, True),
    ],
)
def test_each_rule_draws_its_size_and_rank(spec, size, identified):
    space, codes = encode_labels(grid(6, 5, 4))
    (rule,) = make_rules([spec], space, codes)
    support = codes[rule.draw(np.random.default_rng(0))]
    assert len(support) == size
    assert (design_rank(support, space.sizes) == 13) == identified


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("corss", "must be 'cross'"),
        ({"fraction": 1}, "must be"),
        ({"combinations": [{"a": 9}]}, "Unknown value of 'a'"),
    ],
)
def test_a_bad_support_is_refused(spec, cause):
    with pytest.raises(ValueError, match=cause):
        audit(additive(grid(3, 3)), grid(3, 3), supports=[spec])


def test_orthogonal_factors_are_stable_and_skewed_ones_are_not():
    orthogonal, skewed = (
        desiderata(binary_grid(4, cosine)[0], grid(2, 2, 2, 2), "cross") for cosine in (0, 0.5)
    )
    assert orthogonal[["transfer_mean", "transfer_worst", "divisibility"]].tolist() == [1, 1, 1]
    assert orthogonal["flip_rate"] == 0
    assert orthogonal["stability_tv"] < 0.03
    assert skewed["stability_tv"] > 0.1


def test_xor_does_not_transfer():
    labels = grid(2, 2)
    points = np.column_stack([labels["a"], labels["a"] ^ labels["b"]])
    assert desiderata(points, labels, "cross")["transfer_mean"] <= 0.5


def test_synthesis_rescues_skewed_additive_factors():
    scores = desiderata(binary_grid(4, 0.7)[0], grid(2, 2, 2, 2), "cross", "synthesis")
    assert scores["transfer_direct"] < scores["transfer_synthesised"] == 1


@given(st.integers(0, 10**6), st.sampled_from([1e-4, 1, 1e4]))
def test_divisibility_in_too_few_dimensions_is_the_count_of_regions(seed, scale):
    rng = np.random.default_rng(seed)
    heads, biases = list(scale * rng.normal(size=(3, 2, 2))), list(rng.normal(size=(3, 2)))
    assert divisibility(heads, biases, rng) == 7 / 8


def test_divisibility_of_low_rank_heads_and_of_unseen_values():
    labels = grid(4, 4)
    assert desiderata(labels.to_numpy(), labels, {"fraction": 0.9})["divisibility"] == 1
    assert (
        desiderata(additive(labels), labels, {"combinations": [{"a": 0}, {"a": 1}]})["divisibility"]
        == 0.5
    )
    assert (
        desiderata(additive(grid(2, 2, 2), 2), grid(2, 2, 2), {"fraction": 0.9})["divisibility"] < 1
    )


@pytest.mark.parametrize("kept", [1, 0.5])
def test_a_planted_interaction_tops_the_table(kept):
    rng = np.random.default_rng(0)
    labels = grid(4, 5, 3, 6).sample(frac=kept, random_state=0)
    points = additive(labels, noise=1) + rng.normal(size=(5, 6, 24))[labels["b"], labels["d"]]
    shares = (
        measure_interactions(sample_of(points, labels))
        .tables["interactions"]
        .set_index(["concept", "other"])["share"]
    )
    assert shares.drop(("b", "d")).max() < 0.01

    def residual(design):
        return (
            (points - design @ np.linalg.lstsq(design, points)[0]) ** 2
        ).sum(), np.linalg.matrix_rank(design)

    design = one_hot(labels.to_numpy(), [4, 5, 3, 6]).toarray()
    before, rank = residual(design)
    after, larger = residual(np.hstack([design, pd.get_dummies(labels["b"] * 6 + labels["d"])]))
    corrected = before - after - (larger - rank) * after / (len(labels) - larger)
    assert shares["b", "d"] == pytest.approx(corrected / points.var(axis=0).sum() / len(labels))
    assert shares["b", "d"] > 0.1


def test_with_two_concepts_repeats_give_the_chance_level_and_the_odd_one_out_is_worst():
    labels = grid(6, 6, repeats=4)
    points = additive(labels, noise=2)
    assert (
        measure_interactions(sample_of(points, labels)).tables["interactions"]["share"].item()
        < 0.03
    )
    points[(labels["a"] == 2) & (labels["b"] == 5)] += 5
    worst = measure_interactions(sample_of(points, labels)).tables["worst_combinations"]
    assert worst["combination"][0] == "a=2, b=5"


@given(st.integers(0, 10**6), st.integers(1, 12))
def test_the_suggested_combinations_are_the_fewest_that_identify(seed, count):
    sizes = [4, 3, 5]
    codes = np.random.default_rng(seed).permutation(full_grid(sizes))[:count]
    further = completing_combinations(codes, sizes)
    assert len(further) == full_rank(sizes) - design_rank(codes, sizes)
    assert design_rank(np.vstack([codes, further]), sizes) == full_rank(sizes)


def test_the_text_probe_is_the_largest_cosine():
    labels, rng = grid(4, 5, 6), np.random.default_rng(0)
    factors = random_factors(labels, 24, rng)
    points = (summed(labels, factors) + rng.normal(size=(120, 24))) * rng.uniform(1, 9, (120, 1))
    text = {
        name: block * rng.uniform(1, 9, (len(block), 1))
        for name, block in zip(labels, factors, strict=True)
    }
    result = audit(points, labels, "text", text_embeddings=text, supports=[], repair=False)
    for name, block in text.items():
        chosen = (points @ block.T / np.linalg.norm(block, axis=1)).argmax(axis=1)
        assert result.value("accuracy", name) == pytest.approx((chosen == labels[name]).mean())
    with pytest.raises(ValueError, match=r"must have shape \(4, 24\)"):
        audit(points, labels, "text", text_embeddings=text | {"a": text["b"]})
    with pytest.raises(ValueError, match="go together"):
        audit(points, labels, "text")


def test_prompts_have_defaults_that_the_config_overrides():
    space, _ = encode_labels({"shape": ["heart", "big_star"] * 3, "size": [0.3, 0.4, 0.5] * 2})
    given = {"shape": {"templates": ["one {}", "a {} {x}"], "words": {"heart": "love heart"}}}
    assert prompts("sprites", given, space) == {
        "shape": [["one big star", "a big star {x}"], ["one love heart", "a love heart {x}"]],
        "size": [["a tiny shape"], ["a medium-sized shape"], ["a huge shape"]],
    }
    with pytest.raises(ValueError, match="Did you mean 'heart'"):
        prompts("sprites", {"shape": {"words": {"haert": "x"}}}, space)


def test_an_unidentified_design_says_what_to_collect():
    labels = grid(3, 4).assign(c=lambda table: table["a"])
    with pytest.warns(AuditWarning) as caught:
        result = audit(additive(labels), labels, shuffles=0, supports=[], repair=False)
    assert np.isinf(result.tables["to_collect"]["variance_removed"]).sum() == 2
    assert any("collect 2 more" in str(warning.message) for warning in caught)


def test_the_hard_margin_agrees_with_libsvm():
    points, labels = binary_grid(3, 0.5, 0.3)
    theirs = SVC(kernel="linear", C=1e8, tol=1e-9).fit(points[1:], labels[1:, 0])
    assert np.allclose(
        hard_margin(points[1:], labels[1:, 0]),
        [*theirs.coef_[0], *theirs.intercept_],
        atol=1e-4,
    )


@pytest.mark.slow
def test_exactly_the_misprinted_claims_fail():
    claims = theory.run(seed=0).tables["theory/claims"]
    assert (
        claims[claims["holds"] == claims["claim"].str.endswith("as printed")].to_dict("records")
        == []
    )
