"""Models side by side, and each by its depth and its training step."""

from collections.abc import Iterator, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from composcope.core.results import main_rows
from composcope.registry.analyses import HEADLINES, METRICS, evaluation_label
from composcope.report.figures.style import (
    MOST_PANELS,
    Chart,
    Look,
    Tables,
    colour_bar,
    heat_map,
    model_legend,
    only_the_first,
    panels,
    short,
    wide,
)

_BARS = "Lines are 95% intervals, black ticks are chance, and controls are grey."


def r2_charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    """Yield each model's R² and accuracy, and the one against the other."""
    overall = tables["metrics"].query("concept == ''")
    names = ["r2_whitened", "r2_logit", "accuracy"]
    if overall.loc[overall["metric"] == "r2_whitened", "value"].isna().all():
        names = ["r2_raw", "accuracy"]
    yield Chart(
        "r2",
        "How additive is each model?",
        "R² is the share of the variance that a sum of one vector per concept explains; 1 is a "
        f"perfect sum. Accuracy is on combinations that the probes never saw. {_BARS}",
        *bars(overall, names, looks),
        "file",
    )
    compared = (
        tables["correlations"].groupby(["probe", "scoring"]).filter(lambda rows: len(rows) > 1)
    )
    if len(compared):
        yield _r2_against_accuracy(compared, looks)


def cosine_charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    """Yield the mean cosines, and the cosines and angles of each two concepts."""
    overall = tables["metrics"].query("concept == ''")
    if overall.loc[overall["metric"] == "cosine_across", "value"].notna().any():
        names = ["cosine_within", "cosine_across", "cosine_difference"]
        # The two factors of a two-valued concept are always opposite.
        if not tables["counts"].groupby("concept").size().gt(2).any():
            names.remove("cosine_within")
        yield Chart(
            "cosines",
            "Are the concepts orthogonal?",
            "Mean absolute cosine between factors, and between two concepts' difference vectors, "
            "which Proposition 1 predicts to be 0. "
            f"Noise is nearly orthogonal too, so compare with chance. {_BARS}",
            *bars(overall, names, looks),
            "file",
        )
    cosines = main_rows(tables, "cosines").dropna(subset="value")
    if len(cosines):
        yield _cosine_matrices(cosines)
    angles = (
        main_rows(tables, "angles").query("quantity == 'smallest_angle'").dropna(subset="value")
    )
    if len(angles):
        caption = (
            "The smallest principal angle, in degrees, between the subspaces that hold 95% of two "
            "concepts' factors. 90 is orthogonal; a light cell is a shared direction."
            + only_the_first(angles["model"].nunique(), "models")
        )
        yield Chart(
            "angles",
            "How far apart are the concepts' subspaces?",
            caption,
            angles,
            pair_matrices(angles, "degrees", top=90, fmt=".0f"),
        )


def bars(
    overall: pd.DataFrame,
    names: Sequence[str],
    looks: dict[str, Look],
    titled: bool = True,
    width: float = 3.0,
) -> tuple[pd.DataFrame, Figure]:
    """Return the named metrics' rows, and a figure with a row of panels for each evaluation."""
    data = overall[overall["metric"].isin(names)]
    measured = data.dropna(subset="value")
    groups = list(measured.groupby(["probe", "scoring"], sort=False))
    names = [name for name in names if name in set(measured["metric"])]
    heights = [0.8 + 0.26 * group["model"].nunique() for _, group in groups]
    margin = 0.08 * max(len(short(model)) for model in measured["model"])
    figure = Figure((width * len(names) + margin, sum(heights) + 0.1), layout="constrained")
    grid = figure.subplots(
        len(groups),
        len(names),
        sharey="row",
        squeeze=False,
        height_ratios=[height - 0.7 for height in heights],
    )
    for axes, (protocol, group) in zip(grid, groups, strict=True):
        for panel, name in zip(axes, names, strict=True):
            rows = group[group["metric"] == name].set_index("model")
            _draw_bars(panel, rows.reindex(group["model"].unique()), looks)
            panel.set_xlabel(METRICS[name].label)
        if titled:
            axes[0].set_title(evaluation_label(*protocol), loc="left", fontweight="bold")
    return data, figure


def _draw_bars(axes: Axes, rows: pd.DataFrame, looks: dict[str, Look]) -> None:
    places = list(range(len(rows)))
    axes.barh(places, rows["value"], 0.7, color=[looks[name].colour for name in rows.index])
    axes.hlines(places, rows["low"], rows["high"], color="0.15", linewidth=1)
    axes.plot(rows["chance"], places, "k|", markersize=13, markeredgewidth=1.6)
    for place, value in enumerate(rows["value"]):
        text = "–" if pd.isna(value) else f"{value:.2f}"
        axes.text(1.03, place, text, va="center", transform=axes.get_yaxis_transform())
    axes.set_yticks(places, [short(name) for name in rows.index])
    left = min(0.0, *rows["value"].dropna(), *rows["chance"].dropna(), 0.0) - 0.02
    axes.set(xlim=(left, 1.02), ylim=(len(rows) - 0.5, -0.5), xticks=[0, 0.5, 1])
    axes.grid(axis="y", visible=False)


def _r2_against_accuracy(data: pd.DataFrame, looks: dict[str, Look]) -> Chart:
    groups = list(data.groupby(["probe", "scoring"], sort=False))
    figure, axes = panels(len(groups), size=(3.0, 2.8), sharey=True)
    for panel, (protocol, group) in zip(axes, groups, strict=True):
        for model, r2, accuracy in group[["model", "r2_whitened", "accuracy"]].to_numpy():
            panel.plot(
                r2,
                accuracy,
                looks[model].marker,
                color=looks[model].colour,
                markersize=9,
                alpha=0.75,
            )
        pearson = group["pearson"].iloc[0]
        summary = "r undefined" if pd.isna(pearson) else f"r = {pearson:.2f}"
        title = f"{evaluation_label(*protocol)}\n{summary}, {len(group)} models"
        panel.set(
            title=title,
            xlabel="whitened R²",
            xlim=(min(0, group["r2_whitened"].min()) - 0.03, 1.03),
            ylim=(-0.03, 1.05),
        )
    axes[0].set_ylabel("accuracy on unseen combinations")
    model_legend(figure, looks, list(data["model"].unique()))
    return Chart(
        "r2_accuracy",
        "Does additivity go with generalization?",
        "One point per model, with Pearson's r over them. With few models, r is a weak guide.",
        data,
        figure,
    )


def pair_matrices(data: pd.DataFrame, unit: str, top: float = 1, fmt: str = ".2f") -> Figure:
    """Return a figure with one concept × concept heat map for each model."""
    groups = list(data.groupby("model", sort=False))[:MOST_PANELS]
    side = min(1.2 + 0.33 * data["concept"].nunique(), 7)
    if side > 5:
        columns = 1
    elif side > 3.5 or len(groups) == 4:
        columns = 2
    else:
        columns = 3
    figure, axes = panels(len(groups), columns, (side + 0.3, side - 0.3))
    for panel, (model, group) in zip(axes, groups, strict=True):
        heat_map(panel, wide(group, "other", "concept"), top, fmt=fmt)
        panel.set_title(short(model))
    colour_bar(figure, axes, top, unit)
    return figure


def _cosine_matrices(data: pd.DataFrame) -> Chart:
    probe, scoring = data.iloc[0][["probe", "scoring"]]
    return Chart(
        "cosine_matrix",
        "Which concepts share directions?",
        "Mean absolute cosine between the factors of each two concepts; the diagonal is within a "
        f"concept ({evaluation_label(probe, scoring)}). Dark cells off the "
        "diagonal are entangled concepts." + only_the_first(data["model"].nunique(), "models"),
        data,
        pair_matrices(data, "mean absolute cosine"),
    )


_AXES = {
    "layer": (
        "How do the measures change with depth?",
        "Each layer's score. The dashed line is the model's final output.",
    ),
    "step": (
        "How do the measures change in training?",
        "One point per checkpoint, in the colour of the last.",
    ),
}


def series_charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    """Yield the headline metrics by layer and by training step, where models have those."""
    metrics = main_rows(tables, "metrics")
    headlines = metrics[(metrics["concept"] == "") & metrics["metric"].isin(HEADLINES)]
    overall = headlines.merge(tables["models"])
    layers = overall.dropna(subset="layer")
    if len(layers):
        yield _series_chart("layer", layers.assign(line=layers["parent"]), overall, looks)
    steps = overall[overall["layer"].isna()].dropna(subset="step")
    if len(steps):
        steps = steps.sort_values("step")
        last_checkpoints = steps.groupby("series")["model"].transform("last")
        yield _series_chart("step", steps.assign(line=last_checkpoints), overall, looks)


def _series_chart(
    axis: str, data: pd.DataFrame, overall: pd.DataFrame, looks: dict[str, Look]
) -> Chart:
    """Return the headline metrics along the `axis`. The column `line` names each curve's model."""
    measured = data.dropna(subset="value")["metric"].unique()
    metrics = [metric for metric in HEADLINES if metric in measured]
    figure, axes = panels(len(metrics), 3, size=(2.6, 2.0))
    for panel, metric in zip(axes, metrics, strict=True):
        for line, rows in data[data["metric"] == metric].sort_values(axis).groupby("line"):
            look = looks[str(line)]
            places = rows[axis].astype(float)
            panel.plot(places, rows["value"], color=look.colour, marker=look.marker)
            panel.fill_between(
                places, rows["low"], rows["high"], color=look.colour, alpha=0.2, lw=0
            )
            panel.plot(places, rows["chance"], ":", color=look.colour)
            if axis == "layer":
                is_output = (overall["model"] == line) & (overall["metric"] == metric)
                output_score = overall.loc[is_output, "value"].iloc[0]
                panel.axhline(output_score, color=look.colour, linestyle="--", linewidth=0.8)
        panel.set(title=METRICS[metric].label, ylim=(-0.05, 1.05))
        panel.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    figure.supxlabel(axis, fontsize="medium")
    model_legend(figure, looks, list(data["line"].unique()))
    title, caption = _AXES[axis]
    if axis == "layer":
        named = data.drop_duplicates("model").dropna(subset="module").sort_values("layer")
        for line, rows in named.groupby("line"):
            modules = ", ".join(
                f"{layer:g} is {module}" for layer, module in rows[["layer", "module"]].to_numpy()
            )
            caption += f" In {line}, {modules}."
    return Chart(
        f"by_{axis}",
        title,
        f"{caption} Bands are 95% intervals, and dotted lines are chance.",
        data.drop(columns="line"),
        figure,
        "transfer",
    )
