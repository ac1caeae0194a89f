import re
import shutil
import subprocess

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from composcope import audit
from composcope.audits import named_results
from composcope.report.findings import findings
from composcope.report.folder import write_folder
from composcope.report.latex import escaped, methods_paragraph, write_latex
from planted import additive, grid, random_factors, said, summed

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
    (weakest, *_), (*rest, coverage), (_, pair, *_), _ = found.details.values()
    assert "weakest concept of best is c" in weakest and len(found.sentences) <= 7
    assert found.sentences[2].startswith(f"By pair transfer, {found.ranking[0]} (")
    assert found.ranking[2:] == ["weak control", SCRIPT]
    assert any(f"{SCRIPT} do" in each and "not clearly beat both controls" in each for each in rest)
    assert "the right c" in found.answers["Does it compose?"][0]
    assert "a and b interact most" in pair
    assert coverage.startswith("Even training on a random 90% of the combinations did not")


def test_the_first_screen_tells_a_sum_from_a_lookup_table_and_from_noise():
    labels, rng = grid(4, 4, repeats=12), np.random.default_rng(0)
    noise = 0.3 * rng.normal(size=(len(labels), 24))
    lookup = rng.normal(size=(4, 4, 24))[labels["a"], labels["b"]]
    for points, expected in (
        (additive(labels), ["It composes", "No break", "is not needed", "nothing to mend"]),
        (lookup, ["Not for", "It breaks on", "Not ", "Train on every pair"]),
        (0, ["cannot be read", "No pair", "was not measured", "try another model"]),
    ):
        result = audit(points + noise, labels, "lda", shuffles=0, experiments=[])
        answers = findings(named_results({"m": result}, "d").tables).answers.values()
        assert [
            part for part, each in zip(expected, answers, strict=True) if part not in each[0]
        ] == []


def test_the_first_screen_says_if_a_control_does_as_well(audits):
    def first_answer(model, control):
        tables = named_results({"m": audits[model], "c": audits[control]}, "d", ["c"]).tables
        return findings(tables).answers["Does it compose?"][1]

    assert "does not clearly beat the control c (" in first_answer("control", "control")
    assert "control" not in first_answer("control", SCRIPT)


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
@pytest.mark.slow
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
            return page.locator(".geometry tbody td:first-child").all_inner_texts()

        assert page.locator(".answers p").count() == 4
        assert page.locator("img:visible").count() == 2
        assert page.evaluate("document.body.scrollHeight") < 900
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        page.locator("#data-1 .facts").wait_for()
        heading = page.locator(".geometry").get_by_role("button", name="whitened R²")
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


def test_the_latex_table_has_the_ranked_models_with_their_intervals(audits, results, tmp_path):
    write_latex(tmp_path, results.tables)
    text = (tmp_path / "planted--verdict.tex").read_text()
    names = re.findall(r"^(.+?) & .*\[-2pt\]$", text, re.M)
    assert names == [*map(escaped, findings(results.tables).ranking)]
    row = audits["weak control"].metrics.query("metric == 'pair_transfer'").iloc[0]
    assert re.search(
        rf"^weak control & {row.value:.2f} .*\n & \S+ \[{row.low:.2f}, {row.high:.2f}\]", text, re.M
    )


@pytest.mark.skipif(
    not all(map(shutil.which, ["pdflatex", "pdftotext"])), reason="needs pdflatex and pdftotext"
)
def test_the_latex_compiles_and_names_stay_text(audits, tmp_path):
    names = [r"\input{x}&50%#", "[a]<b>|c--d", "*$x$^~"]
    write_latex(tmp_path, named_results(dict.fromkeys(names, audits["best"]), "é_1").tables)
    body = "\\clearpage\n".join(path.read_text() for path in sorted(tmp_path.glob("*.tex")))
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{body}\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, text=True)
    assert printed.count("Table ") == body.count(r"\label{tab:") == printed.count(": On ") > 4
    assert "multiply defined" not in (tmp_path / "paper.log").read_text(errors="replace")
    assert "How often c is read" in printed and (tmp_path / "~C3~A9_1--cells.tex").exists()
    assert names[0] in printed and names[1] in printed and "*$x$" in printed


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_wide_table_shrinks_to_the_page_with_graphicx(audits, tmp_path):
    write_latex(tmp_path, named_results({"long name " * 8: audits["best"]}, "d").tables)
    for packages, overflows in (("booktabs", True), ("booktabs,graphicx", False)):
        start = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
        (tmp_path / "paper.tex").write_text(start + r"\input{d--verdict}\end{document}")
        log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path)
        assert (b"Overfull" in log) == overflows


def test_the_methods_paragraph_has_the_runs_own_settings():
    labels = grid(4, 5, 5, repeats=2)
    result = audit(
        additive(labels, noise=1),
        labels,
        "lda",
        folds=3,
        shuffles=2,
        seed=7,
        groups=np.arange(200) % 6,
        experiments=[],
        repair=False,
    )
    text = methods_paragraph(named_results({"mine": result}, "toy").tables)
    expected = [
        "mine",
        "200 items of toy",
        "b (5 values)",
        "6 groups",
        "3 folds",
        "2 runs",
        "was 7",
        "or 0 if that was negative",
    ]
    assert [each for each in expected if each not in text] == []
    assert "Readouts" not in text


def test_the_examples_show_the_pair_that_breaks():
    labels, rng = grid(3, 4, 3, repeats=3), np.random.default_rng(0)
    lookup = rng.normal(size=(3, 4, 24))[labels["a"], labels["b"]]
    points = lookup + rng.normal(size=(3, 24))[labels["c"]] + 0.1 * rng.normal(size=lookup.shape)
    examples = audit(points, labels, "lda", shuffles=0, experiments=[], repair=False).tables[
        "pair_examples"
    ]
    assert {*examples["concept"], *examples["other"]} == {"a", "b"}
    shown = labels.loc[examples["row"], examples[["concept", "other"]].iloc[0]].to_numpy()
    assert (shown.astype(str) == examples[["label", "other_label"]].to_numpy()).all()
    held = (examples["role"] == "held out").to_numpy()
    assert ((shown == shown[held][0]).sum(axis=1) == np.where(held, 2, 1)).all()


def test_guessing_is_the_commonest_value_where_the_grid_is_lopsided():
    labels = grid(2, 6, 6)
    labels = labels[(labels["a"] == 0) | ((labels["b"] + labels["c"]) % 3 == 0)]
    faint = 3 * labels["a"] + np.random.default_rng(0).normal(size=len(labels))
    points = np.c_[additive(labels[["b", "c"]], noise=0.1), faint / 10]
    result = audit(points, labels, "lda", shuffles=0, experiments=[], repair=False)
    assert re.search("is a: .* guessing gets 50%, and .* commonest value 75%", said(result))
