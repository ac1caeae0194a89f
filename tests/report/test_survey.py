import numpy as np
import pandas as pd
import pytest
from scipy import stats

from composcope import audit
from composcope.analyses.comparison import spearman_interval
from composcope.audits import named_results
from composcope.report.tables import PUBLISHED, main_tables
from planted import additive, grid
from workflows import ROOT


def test_the_rank_correlation_is_scipys_with_ties():
    x, y = np.random.default_rng(0).integers(5, size=(2, 24)).astype(float)
    value, low, high = spearman_interval(x, y, np.arange(24) // 4)
    assert value == pytest.approx(stats.spearmanr(x, y).statistic)
    assert low < value < high
    assert np.isnan(spearman_interval(x, y, np.arange(24) // 8)[1])


def test_layers_that_resemble_each_other_give_no_false_correlation():
    rng, families = np.random.default_rng(0), np.arange(28) // 4
    ours = naive = 0
    for _ in range(150):
        x, y = rng.normal(size=(2, 7))[:, families] + 0.3 * rng.normal(size=(2, 28))
        _, low, high = spearman_interval(x, y, families)
        ours += not low <= 0 <= high
        naive += stats.spearmanr(x, y).pvalue < 0.05
    assert ours <= 0.08 * 150 < 0.2 * 150 <= naive


def test_the_page_shows_the_shipped_table():
    page = (ROOT / "docs/survey.md").read_text()
    rows = pd.read_csv(PUBLISHED).query("layer.isna()")
    assert len(rows) > 30
    for row in rows.itertuples():
        line = next(line for line in page.splitlines() if line.startswith(f"| `{row.model}`"))
        assert f"{row.value:.2f} ({row.low:.2f} to {row.high:.2f})" in line


@pytest.mark.parametrize(
    ("seed", "same_images", "shown"), [(0, True, True), (1, True, False), (0, False, False)]
)
def test_the_report_shows_the_survey_only_for_its_data_and_protocol(seed, same_images, shown):
    digest = pd.read_csv(PUBLISHED)["conditions"][0].split()[0]
    labels = grid(3, 3, 3, 3)
    result = audit(
        additive(labels, noise=1), labels, shuffles=0, seed=seed, experiments=[], repair=False
    )
    tables = named_results({"mine": result}, "cards").tables
    tables["datasets"]["digest"] = digest if same_images else "another"
    found = {each.name: [row.names for row in each.rows] for each in main_tables(tables, [])}
    assert ("survey" in found) == shown
    assert not shown or {("mine", "this run"), ("resnet18", "survey")} <= set(found["survey"])
