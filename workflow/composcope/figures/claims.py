"""A paper's checked claims at a glance."""

import pandas as pd

from composcope.figures.style import COLOURS, Chart, panels


def claims_chart(data: pd.DataFrame) -> Chart:
    groups = list(data.groupby("claim", sort=False))
    half = -(-len(groups) // 2)
    figure, axes = panels(2, size=(3.6, 0.2 * half))
    for panel, part in zip(axes, (groups[:half], groups[half:]), strict=True):
        for line, (_, group) in enumerate(part):
            for place, holds in enumerate(group["holds"]):
                panel.plot(place, line, "o" if holds else "X", color=COLOURS[0 if holds else 3])
        panel.set_yticks(range(len(part)), [str(name) for name, _ in part])
        panel.set(xticks=[], xlim=(-0.7, data["claim"].value_counts().max()), ylim=(half, -1))
    caption = (
        "One mark for each computed check: a dot holds, and a cross fails. A claim that is wrong "
        "as printed is shown failing, with its correction after it."
    )
    return Chart("claims", "The paper's claims, checked", caption, data, figure)
