import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from composcope import audit
from composcope.api import named_results
from composcope.report.findings import findings
from composcope.report.folder import write_folder
from planted import additive, grid, random_factors, summed

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
SCRIPT = "<script>window.pwned = 1</script>"


@pytest.fixture(scope="module")
def audits():
    labels, rng = grid(4, 5, 3, 4), np.random.default_rng(0)
    factors = random_factors(labels, 24, rng)
    factors[2] *= 0.15
    best = summed(labels, factors) + 0.3 * rng.normal(size=(4, 5, 24))[labels["a"], labels["b"]]
    points = {
        SCRIPT: additive(labels, noise=6),
        "best": best + 0.3 * rng.normal(size=best.shape),
        "weak control": additive(labels, noise=4),
        "control": additive(labels, noise=2),
    }
    named = labels.assign(d=labels["d"].replace(0, SCRIPT))
    supports = [{"fraction": 0.03}, {"fraction": 0.9}]
    return {
        name: audit(each, named, "lda", shuffles=1, supports=supports, repair=False)
        for name, each in points.items()
    }


@pytest.fixture(scope="module")
def results(audits):
    return named_results(audits, "planted", ["control", "weak control"])


def test_the_findings_say_what_was_planted(results):
    found = findings(results.tables)
    (weakest,), (ranking, *rest, coverage), (_, pair, *_) = found.sections.values()
    assert "weakest concept is c" in weakest
    assert ranking.startswith(f"By pair transfer, {found.ranking[0]} ranks first")
    assert found.ranking[2:] == ["weak control", SCRIPT]
    assert any(f"{SCRIPT} do" in each and "not clearly beat both controls" in each for each in rest)
    assert any("In best, c carries over worst" in each for each in rest)
    assert "a and b interact most" in pair
    assert coverage.startswith("Even 90% of the combinations did not")


def test_the_least_coverage_that_transfers_is_named():
    labels = grid(4, 5, 5)
    supports = [{"size": 4}, {"fraction": 0.6}, {"fraction": 0.9}]
    result = audit(additive(labels), labels, "lda", shuffles=0, supports=supports, repair=False)
    assert "a random 60% of the combinations gave this model 95%" in result._repr_html_()


def test_an_audit_shows_itself_in_a_notebook(audits):
    html = audits["best"]._repr_html_()
    assert f"{audits['best'].value('r2_whitened'):.3f}" in html
    assert "No control was measured" in html


@pytest.mark.skipif(not BROWSER, reason="needs Chromium on the PATH")
def test_the_page_in_a_browser(results, tmp_path):
    write_folder(tmp_path, results)
    problems, requests = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())

        def models():
            return page.locator(".sortable tbody td:first-child").all_inner_texts()

        heading = page.get_by_role("button", name="r2_whitened")
        heading.click()
        assert models() == ["best", "control", "weak control", SCRIPT]
        heading.click()
        assert models() == [SCRIPT, "weak control", "control", "best"]
        assert SCRIPT in page.locator(".facts").first.inner_text()
        assert page.evaluate("window.pwned") is None
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [
        (tmp_path / "report.html").as_uri()
    ]
