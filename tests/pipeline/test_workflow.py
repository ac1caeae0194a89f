import re
import tomllib

import numpy as np
import pandas as pd
import pytest
import yaml
from packaging.requirements import Requirement

from composcope import ConceptModel, audit
from composcope.io.archive import open_embeddings
from composcope.pipeline.config import load_config
from composcope.pipeline.plan import Plan
from composcope.registry.analyses import EXPERIMENTS_ON_DATA
from planted import additive, grid
from workflows import ROOT, Project

pytestmark = pytest.mark.workflow


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(
        tmp_path_factory.mktemp("run"),
        run={"experiments": list(EXPERIMENTS_ON_DATA), "repair": True},
    )
    assert project.run(real=True).encoded == 36
    return project


def test_a_run_ends_in_a_report_and_a_second_does_nothing(finished):
    assert "data:image/png" in (finished.folder / "results/report.html").read_text()
    assert "Nothing to be done" in finished.run().output


def test_the_stages_and_audit_give_the_same_tables(finished, tmp_path):
    with open_embeddings(finished.folder / "results/embeddings/small/pixels.h5") as file:
        assert (file.vectors.shape, file.vectors.dtype) == ((36, 48), np.float32)
        assert file.provenance["devices"] == ["cpu"]
        result = audit(
            file.vectors,
            file.labels.space.decode(file.labels.codes),
            "lda",
            shuffles=1,
            experiments="all",
        )
    result.save(tmp_path, dataset="small", model="pixels")
    staged, direct = (
        {
            path.name: pd.read_csv(path)
            for path in [root / "metrics.csv", *root.glob("tables/*")]
            if path.suffix == ".csv"
        }
        for root in (finished.folder / "results", tmp_path)
    )
    assert set(staged) - set(direct) == {"duplicates.csv", "examples.csv"}  # These need images.
    # These three say how each was run.
    for name in set(direct) - {"config.csv", "provenance.csv", "warnings.csv"}:
        ours = staged[name].drop(columns=["image", "digest", "control", "items"], errors="ignore")
        theirs = direct[name].drop(columns=["control", "items"], errors="ignore")
        pd.testing.assert_frame_equal(ours, theirs, atol=1e-5, obj=name)


def test_with_a_batch_the_saved_model_adapts_and_the_figure_is_the_audits(tmp_path):
    labels = grid(3, 6, repeats=12)
    points = (
        additive(labels, 8, noise=1) + 3 * np.random.default_rng(1).normal(size=(6, 8))[labels["b"]]
    )
    pd.DataFrame(points).add_prefix("x").join(labels).to_csv(tmp_path / "raw.csv", index=False)
    raw = {"kind": "embeddings", "embeddings": "raw.csv", "concepts": ["a"], "batch": "b"}
    project = Project(tmp_path, run={"datasets": ["raw"], "repair": True}, datasets={"raw": raw})
    project.run()
    staged = project.table("metrics.csv").query("metric == 'new_batch'")["value"]
    direct = audit(points, labels, "lda", batch="b", shuffles=0, repair=False)
    assert staged.to_numpy() == pytest.approx(direct.value("new_batch"))
    model = ConceptModel.load(next(tmp_path.glob("results/readouts/raw/*.h5")))
    assert model.batch_methods_.loc["a", "method"] != "rows"
    assert "Does it carry over to a new b?" in (tmp_path / "results/report.html").read_text()


def test_results_record_how_they_were_made(finished):
    facts = finished.table("tables/provenance.csv").set_index("key")["value"]
    assert facts["evaluation.seed"] == "0"
    assert facts["embedding.devices"] == '["cpu"]'
    assert facts["analysis_versions.numpy"] == np.__version__
    assert facts["embedding.precision"] == "float32"
    assert {len(facts[f"embedding.{part}_digest"]) for part in ("images", "labels", "weights")} == {
        64
    }
    assert (
        finished.table("tables/config.csv").set_index("key")["value"]["models.pixels.size"] == "4"
    )


def test_a_dry_run_writes_no_result(tmp_path):
    assert "encode" in Project(tmp_path).run("--dry-run").rules
    assert {path.name for path in tmp_path.iterdir()} <= {"my.yaml", ".snakemake"}


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_config_is_valid_and_has_work(path):
    defaults, schema = ROOT / "config/config.yaml", ROOT / "workflow/schemas/config.schema.yaml"
    assert Plan(load_config(yaml.safe_load(path.read_text()), defaults, schema)).pairs


@pytest.mark.workflow
def test_a_config_error_reaches_the_terminal(tmp_path):
    output = Project(tmp_path, run={"models": ["dinov2"]}).run(succeed=False).output
    assert "Unknown model 'dinov2'. Did you mean 'dinov2-s'?" in output
    assert "Traceback" not in output


def test_a_failed_stage_says_why_at_the_end_of_the_output(tmp_path):
    gone = {"backend": "transformers", "name": "nobody/nothing"}
    project = Project(tmp_path, run={"models": ["gone"]}, models={"gone": gone})
    output = project.run(
        "embeddings", succeed=False, environment={"HF_HUB_OFFLINE": "1"}, real=True
    ).output
    assert "Cannot get the weights of 'nobody/nothing'" in "".join(output.splitlines()[-6:])
    assert "Traceback" not in output


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"stroe": "x"}, "Unknown key 'stroe'. Did you mean 'store'"),
        ({"models": {"m": {"backend": "timm", "nmae": "x"}}}, "models.m: Unknown key 'nmae'"),
        ({"models": {"m": {"backend": "timm"}}}, "models.m: 'name' is missing"),
        ({"models": {"resnet18": {"pooling": "cls"}}}, "'pooling' does not apply"),
        ({"run": {"models": "pixels"}}, "must be a list, such as [pixels]"),
        ({"run": {"datasets": ["mugs"]}}, "Unknown dataset 'mugs'"),
        ({"evaluation": {"folds": 1}}, "evaluation.folds: 1 is less than"),
    ],
)
def test_the_schema_refuses(config, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        load_config(
            config, ROOT / "config/config.yaml", ROOT / "workflow/schemas/config.schema.yaml"
        )


def test_a_tilde_is_expanded_in_every_path(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    given = {
        "datasets": {"d": {"kind": "embeddings", "labels": "~/a", "embeddings": {"x": "~/b"}}},
        "models": {
            "m": {"backend": "open_clip", "name": "local-dir:~/c", "checkpoints": {1: "~/d"}}
        },
    }
    config = load_config(
        given, ROOT / "config/config.yaml", ROOT / "workflow/schemas/config.schema.yaml"
    )
    assert str([config["datasets"]["d"], config["models"]["m"]]).count("/home/me/") == 4


def test_numbers_from_the_command_line_are_numbers(tmp_path):
    output = (
        Project(tmp_path)
        .run("--dry-run", "--config", "datasets={small: {embedding_jobs: 3}}")
        .output
    )
    assert output.count("rule encode:") == 3


def test_the_environments_pin_what_pyproject_asks_for():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    base = [*map(Requirement, project["dependencies"])]
    extras = {
        name: [*map(Requirement, each)] for name, each in project["optional-dependencies"].items()
    }
    pins = {}
    for name, needed in (("analysis", base), ("encoders", extras["encoders"])):
        listed = yaml.safe_load((ROOT / "envs" / f"{name}.yaml").read_text())["dependencies"][-1]
        own = dict(pin.split("==") for pin in listed["pip"])
        assert {requirement.name for requirement in needed} <= set(own)
        assert all(pins.setdefault(library, pin) == pin for library, pin in own.items())
    for requirement in base + extras["encoders"] + extras["workflow"]:
        assert requirement.name not in pins or pins[requirement.name] in requirement.specifier
