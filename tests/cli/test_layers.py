"""`composcope audit --layers`, and what the findings say of layers."""

import json
import shlex

import numpy as np
import pandas as pd

from composcope import cli
from planted import additive, grid


def test_the_best_layer_is_named_with_those_that_match_it(tmp_path, capsys):
    labels = grid(3, 3, repeats=20)
    layers = [np.ones((180, 24)), *(additive(labels, noise=noise) for noise in (9, 0.1, 0.2, 5))]
    np.save(tmp_path / "net.npy", np.stack(layers, axis=1))
    labels.to_csv(tmp_path / "labels.csv", index=False)
    words = ["audit", str(tmp_path / "net.npy"), "--labels", str(tmp_path / "labels.csv")]
    words += ["--out", str(tmp_path / "out"), "--probe=additive", "--shuffles=0", "--no-repair"]
    assert cli.main(words) != 0
    assert "--layers" in capsys.readouterr().err
    assert cli.main([*words, "--layers", "--no-supports", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (
        "In net, layer 2 has the highest pair transfer, 1.00, and does not differ clearly from "
        "layer 3 (1.00)."
    ) in printed["findings"]
    assert any(each.startswith("net@layer0: It is left out") for each in printed["warnings"])
    assert "Take layer 2 of net, which scores 1.00" in (tmp_path / "out/report.html").read_text()
    assert {*pd.read_csv(tmp_path / "out/figures/labels--by_layer.csv")["layer"]} == {1, 2, 3}


def test_advice_for_a_layer_rests_on_that_layer_and_its_command_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    labels, rng = grid(4, 4, repeats=30), np.random.default_rng(0)
    lookup = rng.normal(size=(4, 4, 24))[labels["a"], labels["b"]]
    layers = [additive(labels, noise=0.7) + size * lookup for size in (2, 0, 1.2)]
    np.save("net.npy", np.stack(layers, axis=1))
    labels.to_csv("labels.csv", index=False)
    assert cli.main(shlex.split("audit net.npy --labels labels.csv --layers --shuffles 0")) == 0
    advice, command = capsys.readouterr().out.split("What next?\n")[1].splitlines()[:2]
    assert advice.strip() == "Take layer 1 of net, which scores 1.00."
    assert cli.main(shlex.split(command)[1:]) == 0
    assert "It composes" in capsys.readouterr().out

    assert cli.main(shlex.split("fit net.npy --labels labels.csv --layer 1")) == 0
    assert cli.main(shlex.split("predict model.h5 net.npy --layer 1 --out p.csv")) == 0
    assert pd.read_csv("p.csv").equals(labels)
    assert cli.main(shlex.split("predict model.h5 net.npy --layer 3")) == 2
    assert "layers 0 to 2, and no layer 3" in capsys.readouterr().err
