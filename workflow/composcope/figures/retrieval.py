"""Signatures on real embeddings."""

from collections.abc import Iterator

import seaborn as sns

from composcope.figures.labels import short
from composcope.figures.style import Chart, Look, Tables, panels


def charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    if not len(tables.get("retrieval", ())):
        return
    data = tables["retrieval"]
    groups, models = list(data.groupby("method", sort=False)), list(data["model"].unique())
    figure, axes = panels(len(groups), size=(2.8, 0.6 + 0.26 * len(models)), sharey=True)
    palette = {model: looks[model].colour for model in models}
    for panel, (method, group) in zip(axes, groups, strict=True):
        sns.stripplot(
            group,
            x="auroc",
            y="model",
            hue="model",
            palette=palette,
            order=models,
            jitter=False,
            alpha=0.7,
            legend=False,
            ax=panel,
        )
        panel.axvline(0.5, color="k", linestyle=":")
        panel.set(title=method, xlim=(0, 1.04), xlabel="AUROC", ylabel="")
        panel.set_yticks(range(len(models)), map(short, models))
    yield Chart(
        "retrieval",
        "Can signatures retrieve a pair of values never seen together?",
        "One point for each withheld pair; the dotted line is chance. In a shared span, a "
        "signature learnt without a value also learns its absence, which works against the "
        "intersection. Signatures fitted in each concept's own probe span avoid that.",
        data,
        figure,
    )
