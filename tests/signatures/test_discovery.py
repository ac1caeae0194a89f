import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

from composcope.analyses.retrieval import measure_retrieval
from composcope.core.sample import Sample
from composcope.core.space import encode_labels
from composcope.papers import circles, signature_claims, table1
from composcope.papers.circles import arc, circle, circles_and_parabolas, ellipse, matched, mixture
from composcope.signatures import AttentionStack, Signature, discover, monomials
from composcope.signatures.estimators import SignatureClustering
from manifolds import conics, spheres_and_planes
from planted import additive, grid


def scene(curves, noise=0.0, outliers=0.0, count=4000):
    points, truth = mixture(curves, count, np.random.default_rng(0), noise, outliers)
    return points / 6, truth


def share_right(dictionary, points, truth):
    return (matched(dictionary.assign(points), truth) == truth)[truth >= 0].mean()


@pytest.mark.parametrize(
    ("noise", "offset", "outliers"), [(0, 0, 0), (0, 1000, 0.05), (1e-2, 0, 0), (1e-2, 1000, 0.05)]
)
def test_circles_and_parabolas(noise, offset, outliers):
    points, truth = scene(circles_and_parabolas(6), noise, outliers)
    dictionary = discover(points + offset, degree=2, noise=noise / 6)
    assert len(dictionary.signatures) == 12
    assert share_right(dictionary, points + offset, truth) >= 0.95
    assert dictionary.assign([[offset + 0.01, offset - 0.08]]).tolist() == [-1]


@pytest.mark.parametrize(("make", "flat"), [(conics, 4), (spheres_and_planes, 6)])
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_each_entry_has_its_lowest_degree(make, flat, noise):
    points, truth = scene(make(np.random.default_rng(0)), noise)
    dictionary = discover(points, degree=2, noise=noise / 6)
    assert sorted(entry.degree for entry in dictionary.signatures) == [1] * flat + [2] * (12 - flat)
    assert share_right(dictionary, points, truth) >= 0.95


def test_a_cubic_beside_a_circle_and_a_line():
    x = np.random.default_rng(0).uniform(-1, 1, 150)
    curves = [np.column_stack([x, x**3 - x]), arc(4 * x, 2), np.column_stack([x, x + 1])]
    found = {entry.equations()[0] for entry in discover(np.vstack(curves), degree=3).signatures}
    assert found == {"x³ − x − y = 0", "x² + y² − 4 = 0", "x − y + 1 = 0"}


def test_the_circles_family_generalizes_and_refuses():
    rng = np.random.default_rng(1)
    dictionary = discover(scene(circles_and_parabolas(6))[0])
    assert [len(family.members) for family in dictionary.families] == [6, 6]

    def accepting(points):
        return [family.contains(Signature.fit(points / 6)) for family in dictionary.families]

    of_circles = accepting(circle(1, 20, rng))
    assert sum(of_circles) == 1
    for radius in np.linspace(1, 10, 14):
        assert accepting(circle(radius, 20, rng)) == of_circles
        assert not any(accepting(ellipse(radius, 1.05 * radius, 20, rng)))


def test_structureless_points_give_no_entry():
    points = np.random.default_rng(0).uniform(size=(1000, 2))
    with pytest.warns(UserWarning, match="No concept"):
        dictionary = discover(points, noise=0.003)
    assert dictionary.signatures == []
    assert set(dictionary.assign(points)) == {-1}


@pytest.mark.parametrize(
    ("points", "noise", "cause"),
    [
        (np.eye(2), 0, "Too few"),
        (np.full((50, 2), np.nan), 0, "NaN"),
        (np.ones((50, 2)), -1, "noise"),
    ],
)
def test_bad_input(points, noise, cause):
    with pytest.raises(ValueError, match=cause):
        discover(points, noise=noise)


def test_attention_is_the_same_one_by_one_and_in_batches_and_as_a_naive_loop():
    points, _ = scene(circles_and_parabolas(2), count=300)
    single, batched = AttentionStack(storage=90), AttentionStack(storage=90)
    one_by_one = [single.feed(point[None]) for point in points]
    in_batches = [batched.feed(part) for part in np.split(points, [3, 200])]
    for layer in range(3):
        first, second = (
            np.vstack([each[layer] for each in run]) for run in (one_by_one, in_batches)
        )
        assert np.array_equal(first, second)
        assert np.array_equal(single.stored(layer + 1), batched.stored(layer + 1))
    lifted = monomials(points, 2)
    units = lifted / np.linalg.norm(lifted, axis=1, keepdims=True)
    for index in range(5, 300):
        window = np.arange(max(0, index - 90), index)
        best = window[np.argsort(-units[window] @ units[index])[:5]]
        assert one_by_one[index][0][0].tolist() == best.tolist()
    w = np.linalg.svd(lifted[[299, *best]])[2][-1]
    assert np.allclose(single.stored(2)[-1], np.outer(w, w).ravel())
    assert len(single.stored(3)) == 90


@pytest.mark.slow
def test_exactly_the_misprinted_claims_fail():
    claims = signature_claims.run(seed=0).tables["signatures/claims"]
    assert list(claims) == ["claim", "quantity", "expected", "measured", "holds"]
    printed = claims["claim"].str.endswith("as printed")
    assert claims["holds"].tolist() == (~printed).tolist()
    assert set(claims["claim"][printed].str.replace("as printed", "corrected")) <= set(
        claims["claim"]
    )


def test_the_circle_concept_accepts_circles_alone():
    table = circles.run(seed=0).tables["signatures/circles"]
    assert table["accepted"].tolist() == (table["shape"] == "circle").tolist()


def test_one_cell_of_table_1():
    scores = {
        key[:3]: key[3]
        for key in table1.trial("circles+parabolas", 4, 4000, 0, np.random.default_rng(0))
    }
    for layer, chance in ((2, 1 / 8), (3, 1 / 2)):
        assert scores["same", "chance", layer] == pytest.approx(chance, abs=0.01)
        assert scores["same", "discover", layer] == 1
        assert scores["same", "attention", layer] > 0.9


def test_retrieval_is_perfect_on_additive_data_and_chance_on_noise():
    labels = grid(4, 4, 5, 6)
    noise = np.random.default_rng(0).normal(size=(len(labels), 24))
    planted, unrelated = (
        measure_retrieval(Sample(points, *encode_labels(labels)), 0)
        .tables["retrieval"]
        .groupby("method")["auroc"]
        .mean()
        for points in (additive(labels, noise=0.05), noise)
    )
    assert planted[["linear probe", "signatures in own spans"]].min() > 0.99
    assert unrelated.max() < 0.6


def loops(rng, count=5, steps=72):
    """Closed curves of many harmonics, which no quadric pins down, as a turning object's views."""
    angles = np.outer(np.linspace(0, 2 * np.pi, steps, endpoint=False), np.arange(1, 7))
    waves = np.c_[np.cos(angles), np.sin(angles)] / np.tile(np.arange(1, 7), 2)
    curves = [waves @ rng.normal(size=(12, 100)) + rng.normal(size=100) for _ in range(count)]
    return np.vstack(curves), np.repeat(np.arange(count), steps)


@pytest.mark.parametrize("noise", [None, 0.05, 0.3])
@pytest.mark.slow
def test_curves_in_few_components_make_no_hypersurface(noise):
    points, truth = loops(np.random.default_rng(0))
    reduced = PCA(5, random_state=0).fit_transform(points)
    dictionary = discover(reduced, noise=noise)
    assert dictionary.dimensions == [1] * 5
    assert all(each.equations() for each in dictionary.signatures)
    assert adjusted_rand_score(truth, dictionary.assign(reduced)) > 0.95


def test_the_clusterer_reduces_wide_points_and_predicts_new_ones():
    points, truth = loops(np.random.default_rng(1), 3, 144)
    clusterer = SignatureClustering().fit(points[::2])
    assert adjusted_rand_score(truth[::2], clusterer.labels_) == 1
    assert (clusterer.predict(points[1::2]) == clusterer.labels_).all()
    assert set(clusterer.predict(3 * points)) == {-1}


@pytest.mark.filterwarnings("ignore:No concept was found")
def test_the_clusterer_passes_scikit_learns_checks():
    check_estimator(
        SignatureClustering(noise=0.01),
        expected_failed_checks={"check_clustering": "Shapeless blobs are no concepts."},
        on_skip=None,
    )


@pytest.mark.parametrize("noise", [1e-3, 1e-2])
def test_the_noise_is_estimated(noise):
    points, truth = scene(circles_and_parabolas(2), noise, count=800)
    dictionary = discover(points)
    assert dictionary.noise == pytest.approx(noise / 6, rel=0.25)
    assert len(dictionary.signatures) == 4 and share_right(dictionary, points, truth) > 0.95


@pytest.mark.parametrize("dimension", [2, 5])
def test_shapeless_points_get_a_warning_and_no_entry(dimension):
    rng = np.random.default_rng(0)
    blobs = rng.normal(size=(300, dimension)) + 8 * rng.integers(3, size=(300, 1))
    with pytest.warns(UserWarning, match="No concept was found.*Try"):
        assert discover(blobs).signatures == []


@pytest.mark.slow
def test_shells_that_only_slice_a_gaussian_cloud_are_no_entries():
    with pytest.warns(UserWarning, match="No concept was found"):
        assert discover(np.random.default_rng(104).normal(size=(800, 8))).signatures == []
