"""Snakemake on a private copy of the workflow, counting the images that reach the encoder."""

import os
import shutil
import signal
import subprocess
import time

import h5py
import numpy as np
import pytest
import timm
import torch
from PIL import Image

from composcope import cli
from composcope.io.archive import open_embeddings
from workflows import MUGS, Project, copy_workflow, write_mugs

pytestmark = pytest.mark.workflow

METRICS = ("results/metrics/mugs/pixels.csv",)
MEASURES = {"pairs", "held_out", "accuracy", "factorization", "orthogonality", "rank"}
PIXELS = "encoders/pixels_backend.py"


def preparing(expression):
    """Return code that makes the backend's `prepare` give this. `before` is what it did so far."""
    return (
        "def prepare(self, images, earlier=PixelEncoder.prepare):\n"
        "    images, before = list(images), lambda images: earlier(self, images)\n"
        f"    return {expression}\n"
        "PixelEncoder.prepare = prepare"
    )


# It counts inside the backend itself, and can be slowed down.
COUNTING = """\
def counted(images):
    import os, time
    with open(os.environ["COUNT_FILE"], "a") as file:
        file.write("." * len(images))
    time.sleep(float(os.environ.get("ENCODER_SECONDS", 0)))
    return images
""" + preparing("before(counted(images))")


class Counted(Project):
    def __init__(self, folder, root, **changes):
        super().__init__(
            folder,
            root,
            run={"datasets": ["mugs"]},
            datasets={"mugs": MUGS},
            embedding={"shard_size": 8},
        )
        self.change(**changes)
        self.environment = {"COUNT_FILE": str(root / "count")}

    def count(self):
        path = self.root / "count"
        return path.stat().st_size if path.exists() else 0

    def entries(self):
        return set((self.folder / self.config.get("store", "store")).glob("entries/*/*"))

    def redo(self, *arguments):
        """Run. Returns the images encoded and the stages that computed anything."""
        count, entries = self.count(), self.entries()
        self.last = self.run(*arguments, environment=self.environment)
        return self.count() - count, {path.parent.name for path in self.entries() - entries}

    def start(self, *arguments, seconds):
        environment = os.environ | self.environment | {"ENCODER_SECONDS": str(seconds)}
        return subprocess.Popen(
            self.command(*arguments),
            cwd=self.folder,
            env=environment,
            start_new_session=True,
            stderr=subprocess.DEVNULL,
        )

    def vectors(self):
        with h5py.File(self.folder / "results/embeddings/mugs/pixels.h5") as file:
            return file["embeddings"][()]


def new_project(folder):
    project = Counted(folder / "work", copy_workflow(folder / "code"))
    project.extend(PIXELS, COUNTING)
    write_mugs(project.folder / "mugs")
    return project


@pytest.fixture
def fresh(tmp_path):
    return new_project(tmp_path)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("original"))
    assert project.redo()[0] == 48
    return project


@pytest.fixture
def moved(original, tmp_path):
    """A finished project, in another place. Its files have new ctimes, so jobs start again."""
    shutil.copytree(original.folder.parent, tmp_path / "copy")
    return Counted(tmp_path / "copy" / "work", tmp_path / "copy" / "code")


def test_comments_docstrings_and_runtime_settings_start_no_job(original):
    for module in ("core/discriminants.py", PIXELS):
        original.extend(module, '# A remark.\n"""A docstring."""')
    assert original.redo("--cores", "1") == (0, set())
    assert "Nothing to be done" in original.last.output


def test_moving_touching_and_batch_size_compute_nothing(moved):
    for path in (moved.folder / "mugs").rglob("*"):
        path.touch()
    moved.change(embedding={"batch_size": 5, "shard_size": 7})
    encoded, stages = moved.redo("embeddings", *METRICS)
    assert (encoded, stages) == (0, set())
    assert "encode" in moved.last.rules


def test_deleting_results_and_renaming_compute_only_what_holds_names(moved):
    shutil.rmtree(moved.folder / "results")
    shutil.rmtree(moved.folder / ".snakemake")
    models = {"raw": {"backend": "pixels", "size": 4}}
    moved.change(
        run={"datasets": ["cups"], "models": ["raw"]}, datasets={"cups": MUGS}, models=models
    )
    assert moved.redo("results/metrics/cups/raw.csv") == (0, {"summarise"})


def test_a_second_directory_and_a_new_model_encode_that_model_alone(moved, tmp_path):
    other = Counted(tmp_path / "other", moved.root, store=str(moved.folder / "store"))
    write_mugs(other.folder / "mugs")
    other.change(run={"models": ["pixels", "finer"]}, models={"finer": {"backend": "pixels"}})
    assert other.redo("embeddings") == (48, {"embed"})


def test_edits_redo_exactly_what_depends_on_them(moved):
    moved.extend("report/figures/style.py")
    assert moved.redo() == (0, {"tables", "figures", "report"})

    moved.extend("analyses/geometry.py", "_POINTS_SHOWN = 3")
    assert moved.redo("metrics") == (0, {"probes", *MEASURES, "summarise", "tables"})
    assert not moved.last.rules & {"prepare", "weights", "encode", "embed"}

    shutil.rmtree(moved.folder / ".snakemake")
    moved.change(evaluation={"seed": 1})
    assert moved.redo("metrics") == (0, {"probes", *MEASURES, "summarise", "tables"})


def test_a_run_that_stops_after_the_new_stamp_leaves_nothing_stale(moved):
    moved.redo("embeddings")
    before = moved.vectors()
    moved.extend(PIXELS, preparing("before(images) / 2"))
    assert moved.redo("embeddings", "--omit-from", "encode") == (0, set())
    shutil.rmtree(moved.folder / ".snakemake")
    assert moved.redo("embeddings") == (48, {"embed"})
    assert np.array_equal(2 * moved.vectors(), before)


def test_changed_images_and_labels_under_old_time_stamps(moved):
    def keeping_times(path, change):
        times = path.stat().st_atime_ns, path.stat().st_mtime_ns
        change(path)
        os.utime(path, ns=times)

    moved.redo("embeddings")
    before, table = moved.vectors(), moved.folder / "mugs/labels.csv"
    keeping_times(moved.folder / "mugs/red/square_20.png", Image.new("RGB", (9, 9), "white").save)
    assert moved.redo("embeddings") == (1, {"prepare", "embed"})
    assert np.flatnonzero((moved.vectors() != before).any(axis=1)).tolist() == [1]

    keeping_times(
        table, lambda path: path.write_text(path.read_text().replace("star,60", "star,61"))
    )
    assert moved.redo("embeddings") == (0, {"prepare", "embed"})

    Image.new("RGB", (9, 9), "grey").save(moved.folder / "mugs/new.png")
    table.write_text(table.read_text().replace("pose\n", "pose\nnew.png,red,star,0\n"))
    assert moved.redo("embeddings")[0] == 1
    assert "Nothing to be done" in moved.run("embeddings").output


def test_checkpoints_precision_layers_and_steps(tmp_path):
    def save(path, seed):
        torch.manual_seed(seed)
        torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / path)
        os.utime(tmp_path / path, (1e9, 1e9))

    save("a.pt", 0)
    model = {"backend": "timm", "name": "test_resnet", "checkpoints": {5: "a.pt"}, "layers": [2]}
    project = Project(tmp_path, run={"models": ["net"]}, models={"net": model})
    assert project.run().encoded == 36
    assert set(project.table("metrics.csv")["model"]) == {"net@step5", "net@step5@layer2"}
    assert all(
        (tmp_path / f"results/figures/small--by_{axis}.png").exists() for axis in ("layer", "step")
    )
    save("a.pt", 1)
    assert project.run("embeddings").encoded == 36
    project.change(embedding={"precision": "bfloat16"})
    assert project.run("embeddings").encoded == 36


def test_a_killed_run_keeps_every_shard_even_through_pruning(fresh, monkeypatch):
    def shards():
        return len([*fresh.folder.glob("store/vectors/*/*.h5")])

    process = fresh.start("embeddings", seconds=1)
    while shards() < 2:
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    encoded, kept = fresh.count(), 8 * shards()
    assert kept < 48
    monkeypatch.chdir(fresh.folder)
    assert cli.main(["store", "prune", "--yes"]) == 0
    fresh.run("--unlock")
    fresh.redo("embeddings")
    assert fresh.count() - encoded == 48 - kept
    assert fresh.vectors().any(axis=1).all()


def test_two_runs_at_once_share_the_work_and_scattering_changes_nothing(fresh, original, tmp_path):
    other = Counted(tmp_path / "other", fresh.root, store=str(fresh.folder / "store"))
    write_mugs(other.folder / "mugs")
    for project in (fresh, other):
        project.change(datasets={"mugs": {"embedding_jobs": 3}})
    processes = [project.start("embeddings", seconds=1.5) for project in (fresh, other)]
    assert [process.wait() for process in processes] == [0, 0]
    assert fresh.count() == 48
    assert np.array_equal(fresh.vectors(), original.vectors())
    assert np.array_equal(other.vectors(), original.vectors())


def test_two_runs_from_nothing_give_identical_tables(fresh, original):
    fresh.redo("metrics")
    tables = [path.relative_to(fresh.folder) for path in (fresh.folder / "results").rglob("*.csv")]
    assert len(tables) > 10
    assert [
        path
        for path in tables
        if (fresh.folder / path).read_bytes() != (original.folder / path).read_bytes()
    ] == []


def test_damage_is_found_and_rebuilt_and_pruning_keeps_what_is_used(moved, monkeypatch, capsys):
    monkeypatch.chdir(moved.folder)
    expected = (moved.folder / METRICS[0]).read_bytes()
    shard, probes = (
        next(moved.folder.glob("store/vectors/*/*.h5")),
        next(moved.folder.glob("store/entries/probes/*/output")),
    )
    shard.write_bytes(shard.read_bytes()[:-100])
    flipped = bytearray(probes.read_bytes())
    flipped[-50] ^= 1
    probes.write_bytes(flipped)
    assert cli.main(["store", "verify"]) == 1
    assert "2 of" in capsys.readouterr().out
    shutil.rmtree(moved.folder / "results")
    assert moved.redo(*METRICS)[0] == 8
    assert (moved.folder / METRICS[0]).read_bytes() == expected
    assert cli.main(["store", "verify"]) == 0

    before = moved.entries()
    assert cli.main(["store", "prune"]) == 0
    assert moved.entries() == before
    assert cli.main(["store", "prune", "--yes"]) == 0
    assert {path.parent.name for path in before - moved.entries()} == {
        "describe",
        "tables",
        "figures",
        "report",
    }
    assert len(list(moved.folder.glob("store/vectors/*/*.h5"))) == 6


@pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode,
    reason="needs a mount namespace",
)
@pytest.mark.parametrize(
    ("options", "cause"), [("size=40k", "No space left"), ("ro", "Read-only file system")]
)
def test_a_store_that_cannot_be_written(fresh, options, cause):
    (fresh.folder / "store").mkdir()
    script = f'mount -t tmpfs -o {options} tmpfs store && "$@" || ! find store -name "*partial"'
    run = fresh.run(
        "embeddings", succeed=False, wrapper=["unshare", "-rm", "sh", "-c", script, "sh"]
    )
    assert f"Cannot write to the store at store: {cause}" in run.output
    assert ".partial" not in run.output
    assert not list(fresh.folder.glob("results/data/*"))


def test_one_failing_model_leaves_the_others_metrics(moved):
    shutil.rmtree(moved.folder / "results")
    moved.change(
        run={"models": ["gone", "pixels"]},
        models={"gone": {"backend": "transformers", "name": "mugs"}},
    )
    assert "holds no weights" in moved.run("--keep-going", succeed=False).output
    assert len(moved.table("metrics/mugs/pixels.csv")) > 10


def test_vectors_outlive_an_edit_that_leaves_them_as_they_are(moved):
    before = moved.vectors()
    moved.extend(PIXELS)
    assert moved.redo("embeddings")[0] == 32
    assert np.array_equal(moved.vectors(), before)
    with open_embeddings(moved.folder / "results/embeddings/mugs/pixels.h5") as file:
        (note,) = file.provenance["adopted"]
    assert (note["sample"], note["largest_gap"]) == (32, 0)


def test_vectors_that_were_wrong_for_one_rare_size_are_not_adopted(fresh):
    Image.new("RGB", (9, 70), "grey").save(fresh.folder / "mugs/blue/star_20.png")
    wrong = "before([image // (1 + (len(image) == 70)) for image in images])"
    fresh.extend(PIXELS, f"right = PixelEncoder.prepare\n{preparing(wrong)}")
    fresh.redo("embeddings")
    fresh.extend(PIXELS, "PixelEncoder.prepare = right")
    assert fresh.redo("embeddings")[0] == 48
    assert (
        "Encoding again: the backend's code has changed, and a sample differs" in fresh.last.output
    )
    assert np.allclose(fresh.vectors()[33], 128 / 255)


def test_an_edit_to_a_backends_locate_is_noticed(moved):
    moved.redo("embeddings")
    moved.extend(PIXELS, "def locate(settings, before=locate): return before({'size': 2})")
    moved.redo("embeddings")
    assert moved.vectors().shape == (48, 2 * 2 * 3)
