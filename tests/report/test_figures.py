import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from composcope.report.figures import generalization, scores
from composcope.report.figures.factors import draw_concept
from composcope.report.figures.style import Look, keeping_distinct, short

LOOKS = {"one": Look("C0", "o"), "two": Look("C1", "s")}


@given(st.sets(st.text("ab", max_size=40), min_size=2, max_size=8))
def test_names_that_differ_in_the_middle_stay_distinct(middles):
    names = [f"a-long-experiment-{middle}-final-checkpoint" for middle in middles]
    with keeping_distinct(names):
        assert len({*map(short, names)}) == len(names)


def test_a_shortened_name_shows_what_differs():
    names = [f"vit-base-patch16-lr{rate}-warmup-cosine-final" for rate in ("0.01", "0.003")]
    with keeping_distinct(names):
        assert [*map(short, names)] == ["vit-bas…0.01-wa…final", "vit-bas…0.003-wa…final"]


def drawn(labels):
    at = np.random.default_rng(0).normal(size=(2, len(labels)))
    table = pd.DataFrame({"label": labels, "code": range(len(labels)), "pc1": at[0], "pc2": at[1]})
    axes = Figure().subplots()
    draw_concept(axes, pd.concat([table.assign(kind="factor"), table.assign(kind="image")]))
    return axes


@pytest.mark.parametrize(
    ("labels", "joined"),
    [
        (["1", "2", "10"], True),
        (["0 to 1", "1 to 4", "4 to 9"], True),
        (["cat", "cow", "3"], False),
    ],
)
def test_only_ordered_values_are_joined(labels, joined):
    assert bool(drawn(labels).lines) == joined


def test_a_colour_is_drawn_in_itself():
    handles = drawn(["blue", "Sea Green", "red_2"]).get_legend().legend_handles
    colours = [tuple(each.get_facecolor()[0]) for each in handles]
    assert colours == [*map(to_rgba, ["blue", "seagreen", "red"])]


def test_bars_leave_out_what_was_not_measured():
    rows = [
        ("one", "logistic", "accuracy", 0.9),
        ("two", "logistic", "accuracy", 0.8),
        ("one", "text", "accuracy", 0.5),
        ("one", "text", "r2_raw", np.nan),
    ]
    table = pd.DataFrame(rows, columns=["model", "probe", "metric", "value"])
    table = table.assign(scoring="held_out", low=0.1, high=1.0, chance=0.0)
    figure = scores.bars(table, ["accuracy", "r2_raw"], LOOKS)[1]
    shown = [[label.get_text() for label in axes.get_yticklabels()] for axes in figure.axes]
    assert shown == [["one", "two"], ["one"]]


def test_transfer_curves_have_bands_and_no_constant_panel():
    rows = [
        ("one", f"fraction {share}", share, metric, value, value - 0.1, value, True)
        for share in (0.2, 0.8)
        for metric, value in (("transfer_mean", share), ("divisibility", 1.0))
    ]
    columns = ["model", "support", "coverage", "metric", "value", "low", "high", "random"]
    tables = {"desiderata": pd.DataFrame(rows, columns=columns)}
    (chart,) = generalization.desiderata_charts(tables, LOOKS)
    (axes,) = chart.figure.axes
    assert axes.collections[0].get_paths()[0].vertices[:, 1].min() == pytest.approx(0.1)
    assert "1.00 throughout: divisibility" in chart.caption
