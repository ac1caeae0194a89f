"""Each public data set through the real download and prepare rules, served on loopback."""

import hashlib
import json
import shutil
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import ImageColor

import publishers
from composcope.data.download import download, local_files
from composcope.data.source import read_source
from composcope.io.archive import open_archive
from composcope.io.disk import data_digest
from composcope.io.store import Store
from composcope.registry.datasets import publication
from workflows import ROOT, Project


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    files = {
        "d.npz": publishers.dsprites(),
        "m.npz": publishers.mpi3d(np.savez_compressed),
        "s.h5": publishers.shapes3d(),
        **publishers.pug_parquet(),
    }
    publishers.pug_unpacked(folder / "PUG_Animal")
    with publishers.serve(files) as (address, _):
        datasets = {
            "dsprites": {
                "url": f"{address}/d.npz",
                "sha256": sha256(files["d.npz"]),
                "thin": {"x": 2, "y": 2},
            },
            "mpi3d": {"url": f"{address}/m.npz"},
            "shapes3d": {"url": f"{address}/s.h5", "sha256": sha256(files["s.h5"])},
            "pug-animals": {"url": address},
            "unpacked": {"kind": "pug-animals", "path": "PUG_Animal"},
        }
        project = Project(folder, run={"datasets": list(datasets)}, datasets=datasets)
        assert "Licence: CC BY-NC 4.0" in project.run("fetch", real=True).output
    # The server is gone: after `fetch`, nothing needs it.
    project.run(*(f"results/data/{name}.h5" for name in datasets))
    return folder / "results" / "data"


def contents(path):
    with open_archive(path) as archive:
        labels = archive.labels
        return labels.space.decode(labels.codes), np.array(
            [*archive.images(range(len(labels.codes)))]
        )


@pytest.mark.workflow
def test_dsprites(prepared):
    labels, images = contents(prepared / "dsprites.h5")
    assert labels.nunique().tolist() == [10, 3, 2, 10, 2, 2]
    for row, image in zip(labels.itertuples(), images, strict=True):
        _, shape, scale, orientation, x, y = image[:6].max(axis=2).argmax(axis=1)
        assert row.shape == ["square", "ellipse", "heart"][shape]
        assert float(row.scale) == 0.5 + scale / 10
        assert (row.orientation, row.x, row.y) == (str(orientation), str(x), str(y))
        assert tuple(image[0, 0]) == ImageColor.getrgb(row.colour)


@pytest.mark.workflow
def test_mpi3d(prepared):
    labels, images = contents(prepared / "mpi3d.h5")
    codes = images.reshape(len(images), -1)
    assert len(labels) == 64_800
    assert set(labels["vertical"].astype(int)) == {0, 4, 9, 13, 17, 22, 26, 30, 35, 39}
    assert np.array_equal(labels[["horizontal", "vertical"]].astype(int), codes[:, 5:7])
    assert np.array_equal(
        np.transpose([labels[name].cat.codes for name in labels][:5]), codes[:, :5]
    )
    assert labels.iloc[-1].tolist()[:5] == ["olive", "sphere", "large", "bottom", "salmon"]


@pytest.mark.workflow
def test_shapes3d(prepared):
    labels, images = contents(prepared / "shapes3d.h5")
    codes = np.transpose([labels[name].cat.codes for name in labels])
    assert np.array_equal(codes, images.reshape(len(images), -1)[:, :6])
    assert list(labels["orientation"].cat.categories) == ["-30.0", "-25.714", "30.0"]


@pytest.mark.workflow
@pytest.mark.parametrize(("name", "count"), [("pug-animals", 2 * 2 * 3 * 3), ("unpacked", 216)])
def test_pug_animals(prepared, name, count):
    labels, images = contents(prepared / f"{name}.h5")
    assert len(labels) == count
    for row, image in zip(labels.to_dict("records"), images, strict=True):
        encoded = {
            key: str(values[code])
            for (key, values), code in zip(publishers.PUG.items(), image.flat, strict=False)
        }
        assert row.items() <= encoded.items()


@pytest.mark.workflow
def test_a_cut_connection_resumes(tmp_path):
    data = publishers.mpi3d()
    with publishers.serve({"m.npz": data}, cut_at=len(data) - 1000) as (address, requests):
        datasets = {"mpi3d": {"url": f"{address}/m.npz", "sha256": sha256(data)}}
        Project(tmp_path, run={"datasets": ["mpi3d"]}, datasets=datasets).run("fetch")
    assert [offset > 0 for _, offset in requests] == [False, True]


def test_a_later_run_resumes_and_a_damaged_download_is_replaced(tmp_path):
    data, own = publishers.dsprites(), Store(tmp_path)
    with publishers.serve({"d.npz": data}) as (address, requests):
        source = publication(
            {"kind": "dsprites", "url": f"{address}/d.npz", "sha256": sha256(data)}
        )
        name = data_digest(source.url)
        (tmp_path / "downloads" / name).mkdir(parents=True)
        (tmp_path / "downloads" / name / f"{name[:12]}.partial").write_bytes(data[:500])
        (path,) = download(source, own)
        download(source, own)
        path.write_bytes(data[:-1])
        download(source, own)
    assert path.read_bytes() == data
    assert [offset for _, offset in requests] == [500, 0]


@pytest.mark.workflow
@pytest.mark.parametrize(
    ("served", "cause"),
    [
        ({"d.npz": publishers.dsprites()}, "has the wrong checksum"),
        ({"d.npz": b"<!doctype html><p>Quota exceeded"}, "is a web page, not the dSprites data"),
        ({}, "answered with HTTP 404"),
    ],
)
def test_a_bad_download_is_explained_and_not_kept(tmp_path, served, cause):
    with publishers.serve(served) as (address, _):
        datasets = {"dsprites": {"url": f"{address}/d.npz"}}
        project = Project(tmp_path, run={"datasets": ["dsprites"]}, datasets=datasets)
        assert cause in project.run("fetch", succeed=False).output
    assert not any(path.stat().st_size for path in tmp_path.glob("store/downloads/*/*"))


def test_a_failing_server_is_retried_and_finished_files_are_hashed_once(tmp_path, monkeypatch):
    waits, hashed = [], []
    monkeypatch.setattr(time, "sleep", waits.append)
    monkeypatch.setattr("composcope.io.disk._ALWAYS_HASHED_BYTES", 0)
    monkeypatch.setattr(
        "composcope.io.disk.file_digest",
        lambda path: hashed.append(path) or sha256(path.read_bytes()),
    )
    data = publishers.dsprites()
    with publishers.serve({"d.npz": data}, failures=4) as (address, _):
        source = publication(
            {"kind": "dsprites", "url": f"{address}/d.npz", "sha256": sha256(data)}
        )
        assert download(source, Store(tmp_path)) == download(source, Store(tmp_path))
    assert (waits, len(hashed)) == ([1, 2, 4, 8], 1)
    with (
        publishers.serve({"d.npz": data}, failures=99) as (address, _),
        pytest.raises(ValueError, match="HTTP 503"),
    ):
        download(replace(source, url=f"{address}/d.npz"), Store(tmp_path))


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "200"}, 200),
        ({"Retry-After": "Thu, 01 Jan 1970 00:02:30 GMT"}, 150),
        ({"RateLimit": '"resolvers";r=0;t=280'}, 280),
        ({"RateLimit": '"resolvers";r=5;t=280', "Retry-After": "soon"}, 1),
    ],
)
def test_a_download_waits_as_long_as_the_server_asks(tmp_path, monkeypatch, headers, seconds):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    monkeypatch.setattr("composcope.data.download.time", SimpleNamespace(time=lambda: 0))
    files = {"d.npz": publishers.dsprites()}
    with publishers.serve(files, failures=1, asking=headers) as (address, _):
        source = publication({"kind": "dsprites", "url": f"{address}/d.npz", "sha256": None})
        assert download(source, Store(tmp_path))
    assert waits == [seconds]


@pytest.mark.parametrize(
    ("headers", "cause", "least"), [(None, "503", 300), ({"Retry-After": "7200"}, "120 minutes", 0)]
)
def test_a_download_outlasts_the_hubs_window_but_not_hours(
    tmp_path, monkeypatch, headers, cause, least
):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    with publishers.serve({"d.npz": b"PK"}, failures=99, asking=headers) as (address, _):
        source = publication({"kind": "dsprites", "url": f"{address}/d.npz"})
        with pytest.raises(ValueError, match=cause):
            download(source, Store(tmp_path))
    assert least <= sum(waits) < 3600


@pytest.mark.parametrize(
    "layout", [{}, {"scale": 1}, {"scale": 1, "dtype": np.float32, "channels_first": True}]
)
def test_the_authors_dsprites_are_read_as_they_are(tmp_path, layout):
    (tmp_path / "clean.npz").write_bytes(publishers.coloured_dsprites(**layout))
    source = read_source({"kind": "dsprites", "sha256": None}, [tmp_path / "clean.npz"])
    assert list(source.labels) == ["colour", "shape", "scale", "orientation", "x", "y"]
    rows = np.arange(0, len(source.labels), 7)
    for codes, image in zip(source.labels.to_numpy()[rows], source.images(rows), strict=True):
        assert image.dtype == np.uint8
        assert image[np.arange(6), codes].tolist() == [[0, 255, 0]] * 6
        assert image.sum() == 6 * 255


def test_mpi3d_is_found_under_the_papers_name(tmp_path):
    (tmp_path / "real.npz").touch()
    assert local_files(publication({"kind": "mpi3d"}), tmp_path) == [tmp_path / "real.npz"]
    with pytest.raises(ValueError, match=r"mpi3d_toy\.npz or toy\.npz"):
        local_files(publication({"kind": "mpi3d", "variant": "toy"}), tmp_path)


def test_a_folder_on_the_hub_is_listed_once_and_not_guessed(tmp_path):
    names = ["data/part-b.parquet", "data/part-a.parquet", "README.md"]
    tree = [{"type": "file", "path": name, "size": 9, "oid": "0"} for name in names]
    files = {f"datasets/a/b/resolve/main/{name}": b"PAR1" + name.encode() for name in names}
    files["api/datasets/a/b/tree/main"] = json.dumps(tree).encode()
    with publishers.serve(files) as (address, _):
        source = publication(
            {"kind": "pug-animals", "url": f"{address}/datasets/a/b/resolve/main/data"}
        )
        found = download(source, Store(tmp_path))
    assert [path.read_bytes()[-9:] for path in found] == [b"a.parquet", b"b.parquet"]
    assert download(source, Store(tmp_path)) == found


def test_a_full_disk_is_noticed_before_downloading(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with (
        publishers.serve({"d": b"x" * 100}) as (address, requests),
        pytest.raises(ValueError, match="GB free"),
    ):
        download(replace(publication({"kind": "dsprites"}), url=f"{address}/d"), Store(tmp_path))
    assert requests == []


def test_the_wrong_structure_and_a_flipped_bit_are_refused(tmp_path):
    path = tmp_path / "m.npz"
    path.write_bytes(publishers.dsprites())
    with pytest.raises(ValueError, match=r"should hold images \(1036800"):
        read_source({"kind": "mpi3d"}, [path])
    data = bytearray(publishers.mpi3d())
    data[9_000_000] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match="damaged"):
        list(read_source({"kind": "mpi3d"}, [path]).images(np.arange(3)))


@pytest.mark.workflow
def test_the_papers_survey_is_planned_offline(tmp_path):
    project = Project(tmp_path)
    project.config = {}
    arguments = ("--dry-run", "--configfile", ROOT / "config" / "paper.yaml")
    output = project.run(*arguments, environment={"HF_HUB_OFFLINE": "1"}, real=True).output
    assert output.count("rule download:") == 3
    assert output.count("rule embed:") == 3 * 7
    assert not (tmp_path / "store").exists()
