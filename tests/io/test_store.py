import json
import shutil

import h5py
import numpy as np
import pytest

from composcope import cli
from composcope.cli.store import items_in, open_store
from composcope.io.archive import open_embeddings
from composcope.io.disk import write_json
from composcope.io.results import read_trials
from composcope.io.shards import Shards
from composcope.io.store import Store
from composcope.signatures import Signature
from workflows import ROOT

FORMAT_1 = ROOT / "tests" / "stored" / "format-1"


def test_what_format_1_stored_still_opens():
    """These files are frozen. A later format adds a folder of its own, and a migration."""
    with open_embeddings(FORMAT_1 / "embeddings.h5") as file:
        assert file.labels.space.values == (("red", "green"), ("square", "heart"))
        assert (file.vectors.shape, file.provenance["backend"]) == ((4, 12), "pixels")
        vectors, codes = file.vectors[()], file.labels.codes
    protocol, trials = read_trials(FORMAT_1 / "probes.h5")
    trained = ~trials[0].split.held_out
    assert protocol.probe == "lda"
    assert np.array_equal(trials[0].split.labels, codes)
    assert np.array_equal(trials[0].probe.predict(vectors)[trained, 0], codes[trained, 0])
    assert Signature.load(FORMAT_1 / "signature.h5").equations() == ["x² + y² − 4 = 0"]
    store = open_store(FORMAT_1 / "store")
    assert [(item.kind, item.is_damaged()) for item in items_in(store)] == [
        ("prepare", False),
        ("vectors", False),
    ]
    with h5py.File(next(FORMAT_1.glob("store/entries/prepare/*/output"))) as file:
        digests = [row.tobytes() for row in file["digests"]]
    assert Shards(store, next(FORMAT_1.glob("store/vectors/*")).name).missing(digests) == []


def test_a_signature_of_format_2_still_opens():
    """Frozen too: a unit circle around (0, 0, 5, 0, …), in the first two of 300 dimensions."""
    signature, axes = Signature.load(FORMAT_1.with_name("format-2") / "signature.h5"), np.eye(300)
    points = 5 * axes[2] + [axes[0], -axes[1], axes[0] + 0.3 * axes[7]]
    assert signature.distance(points) == pytest.approx([0, 0, 0.3], abs=1e-6)


def test_embeddings_of_format_2_still_open_with_their_blanks():
    with open_embeddings(FORMAT_1.with_name("format-2") / "embeddings.h5") as file:
        assert file.vectors.file.attrs["format_version"] == 2
        assert file.labels.codes.tolist() == [[0, 1], [1, -1], [-1, 0]]
        assert np.array_equal(file.vectors, np.eye(3))


def test_files_from_a_newer_release_are_refused(tmp_path):
    for name, read in (
        ("probes.h5", read_trials),
        ("signature.h5", Signature.load),
        ("embeddings.h5", lambda path: open_embeddings(path).__enter__()),
    ):
        shutil.copy(FORMAT_1 / name, tmp_path / name)
        with h5py.File(tmp_path / name, "r+") as file:
            file.attrs["format_version"] = 99
        with pytest.raises(ValueError, match="newer release"):
            read(tmp_path / name)
    (tmp_path / "store.json").write_text(
        json.dumps({"format": "composcope-store", "format_version": 99})
    )
    with pytest.raises(ValueError, match="newer release"):
        Store(tmp_path)


def test_a_failed_build_leaves_nothing(tmp_path):
    def build(folder):
        (folder / "output").write_text("half")
        raise RuntimeError

    with pytest.raises(RuntimeError):
        Store(tmp_path).entry("stage", "key", build)
    assert items_in(Store(tmp_path)) == []


def test_pruning_respects_other_directories_and_running_jobs(tmp_path, monkeypatch, capsys):
    store, state = Store(tmp_path / "store"), tmp_path / "theirs" / "results" / ".state"
    entry = store.entry("stage", "key", lambda folder: (folder / "output").touch())
    write_json(state / "receipts" / "a.json", {"output": "receipts", "uses": ["entries/stage/key"]})
    store.register(state)
    monkeypatch.chdir(tmp_path)
    assert cli.main(["store", "prune", "--yes"]) == 0
    with store.writing("other"):
        assert cli.main(["store", "prune", "--yes"]) == 2
    (tmp_path / "theirs").rename(tmp_path / "unmounted")
    assert cli.main(["store", "prune", "--yes"]) == 2
    assert "--forget-missing" in capsys.readouterr().err
    assert entry.exists()
    assert cli.main(["store", "prune", "--yes", "--forget-missing"]) == 0
    assert not entry.exists()
