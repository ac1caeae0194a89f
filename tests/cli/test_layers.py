"""`composcope audit --layers`, and what the findings say of layers."""

import json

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
