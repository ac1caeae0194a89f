"""One audit of checked inputs, and its result. The workflow runs the same analyses in stages."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from composcope.analyses.joining import named, of_a_run, of_one_model
from composcope.analyses.running import Runner
from composcope.core.matrices import as_matrix, rows_view
from composcope.core.probe import Protocol, by_value
from composcope.core.results import Results
from composcope.core.splits import DEFAULT_SUPPORTS, make_rules
from composcope.data.describe import describe_labels
from composcope.data.inputs import Inputs
from composcope.registry.analyses import BY_NAME, ON_REQUEST, chosen
from composcope.registry.settings import DatasetSettings, ModelFacts, Support
from composcope.report.findings import findings
from composcope.util.messages import unknown
from composcope.util.progress import progress


class NotMade(KeyError, ValueError):
    def __str__(self) -> str:
        return str(self.args[0])


class _Tables(dict[str, pd.DataFrame]):
    def __missing__(self, name: str) -> pd.DataFrame:
        for experiment, tables in ON_REQUEST.items():
            if name in tables:
                raise NotMade(
                    f"The table {name!r} was not made. Ask for it with "
                    f'experiments=[{experiment!r}], or with experiments="all". If you did, the '
                    "table `notes` says why it is left out."
                )
        if name in BY_NAME["benchmark"].tables:
            raise NotMade(
                f"The table {name!r} was not made. It comes with `repair`, if the data allow."
            )
        raise NotMade(unknown("table", name, self))


class Audit:
    """The result of `audit`."""

    def __init__(self, data: Results, measured: Results, settings: Mapping[str, Any]) -> None:
        self._data = data
        self._measured = measured
        self._settings = settings

    @property
    def metrics(self) -> pd.DataFrame:
        """Columns: probe, scoring, metric, concept, value, low, high, chance."""
        return self._measured.tables["metrics"]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table, by the name of its CSV file."""
        tables = self._data.tables | self._measured.tables
        return _Tables({name: table for name, table in tables.items() if name != "caption_maps"})

    @property
    def warnings(self) -> list[str]:
        return self._data.warnings + self._measured.warnings

    @property
    def findings(self) -> list[str]:
        """The report's answers, as seven findings at most."""
        return findings(named_results({"this model": self}, "data").tables).sentences

    def value(self, metric: str, concept: str | None = None) -> float:
        """One metric, over all concepts or for one. NaN where the data cannot give it."""
        rows = self.metrics[self.metrics["metric"] == metric]
        if rows.empty:
            raise unknown("metric", metric, self.metrics["metric"].unique())
        values = dict(zip(rows["concept"], rows["value"], strict=True))
        key = "" if concept is None else str(concept)
        if key in values:
            return float(values[key])
        if not key:
            raise ValueError(f"{metric} is given for each concept: pass concept=.")
        if list(values) == [""]:
            raise ValueError(f"{metric} is given over all concepts only: leave concept out.")
        raise unknown("concept", key, filter(None, values))

    def save(
        self, folder: str | PathLike[str], *, dataset: str = "data", model: str = "embeddings"
    ) -> None:
        """Write metrics.csv, tables/, figures/ and report.html, under these two names."""
        from composcope.report.folder import write_folder

        write_folder(Path(folder).expanduser(), named_results({model: self}, dataset))

    def __repr__(self) -> str:
        names = ["binding"] if "objects" in self._settings else ["pair_transfer", "parallelism"]
        if "batch" in self._settings:
            names.insert(0, "new_batch")
        shown = ", ".join(f"{name}={self.value(name):.3f}" for name in names)
        return f"<Audit: {shown}, {len(self.warnings)} warnings>"

    def _repr_html_(self) -> str:
        from composcope.report.page import render_for_notebook

        return render_for_notebook(named_results({"this model": self}, "data"))


def named_results(
    audits: Mapping[str, Audit],
    dataset: str,
    controls: Sequence[str] = (),
    layers: Mapping[str, tuple[str, int]] | None = None,
) -> Results:
    """Join audits of one label table, as the workflow joins its models.

    For each that is a layer of another, `layers` has that model's name and the layer's number.
    """
    models = []
    for name, result in audits.items():
        parent, layer = (layers or {}).get(name, (None, None))
        whole = parent or name
        facts = ModelFacts(
            model=name,
            control=whole in controls,
            series=whole,
            layer=layer,
            step=None,
            parent=parent,
        )
        results = named(result._measured, dataset, facts)
        results.tables["models"]["module"] = None
        models.append(results.about(name) if len(audits) > 1 else results)
    first = next(iter(audits.values()))
    return of_a_run({dataset: first._data}, models, first._settings)


def audit_inputs(
    inputs: Inputs,
    options: DatasetSettings,
    protocol: Protocol,
    text_embeddings: Mapping[Any, Any] | None,
    supports: Sequence[Support] | None,
    experiments: str | Sequence[str],
    caption_embeddings: Any = None,
) -> Audit:
    """Run every analysis that the `options` and the `experiments` ask for."""
    sample = inputs.sample
    assert sample
    scenes = "objects" in options
    experiments = _experiments(experiments, has_supports=bool(supports))
    supports = DEFAULT_SUPPORTS if supports is None else supports
    if caption_embeddings is not None:
        caption_embeddings = _captions(as_matrix(caption_embeddings), inputs, scenes)
    if not scenes and "desiderata" in experiments and sample.complete:
        # This refuses a bad support before the long work.
        make_rules(supports, sample.complete.space, sample.complete.combinations)
    if text_embeddings is not None:
        text_embeddings = by_value(text_embeddings, sample.space, sample.dimension)

    recorded = asdict(protocol) | {"supports": supports, "circular": None, "targets": None}
    recorded.update(options)
    further = {
        "experiments": experiments,
        "text_embeddings": text_embeddings,
        "caption_embeddings": caption_embeddings,
    }
    runner = Runner(sample, recorded | further)
    analyses = chosen(("trials", "views"), experiments, scenes=scenes)
    repair = bool(options.get("repair"))
    analyses += chosen(("sample",), experiments, repair, scenes, "batch" in options)

    measured: dict[str, Results] = {}
    with progress(None, "Audit", 1 + len(analyses), unit="step", delay=10, leave=False) as bar:
        probes = None if scenes else runner.fit_probes(protocol)
        for analysis in analyses:
            bar.set_postfix_str(analysis.name, refresh=False)
            bar.update()
            measured[analysis.name] = runner.run(analysis, probes, verdict=measured.get("pairs"))

    described = describe_labels(sample.space, sample.codes, sample.groups, options)
    parts = [Results({}, inputs.embedding_warnings), *measured.values()]
    main = {"probe": protocol.probe, "scoring": protocol.scoring}
    facts = {**inputs.facts, "evaluation": asdict(protocol)}
    data = Results(described.tables, inputs.labels.warnings)
    return Audit(data, of_one_model(parts, main, facts), recorded)


def _experiments(asked: str | Sequence[str], has_supports: bool) -> list[str]:
    names = [asked] if isinstance(asked, str) else list(asked)
    for name in names:
        if name != "all" and name not in ON_REQUEST:
            raise unknown("experiment", name, [*ON_REQUEST, "all"])
    if "all" in names:
        return list(ON_REQUEST)
    return [*names, "desiderata"] if has_supports else names


def _captions(matrix: Any, inputs: Inputs, scenes: bool) -> Any:
    if not scenes:
        raise ValueError("Captions' embeddings are for scenes of two objects: give `objects` too.")
    count = len(inputs.vectors.matrix)
    if len(matrix) != count:
        raise ValueError(f"Unequal lengths: {count:,} embeddings but {len(matrix):,} captions.")
    return rows_view(matrix, inputs.embedding_rows)
