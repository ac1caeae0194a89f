"""`audit`: every metric for embeddings in memory, by the same functions as the workflow's."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from composcope.analyses.pairs import collapsed_results
from composcope.analyses.running import (
    Evaluation,
    measure,
    named,
    of_a_run,
    of_one_model,
    sample_for,
)
from composcope.core.design import MOST_CELLS
from composcope.core.matrices import as_matrix, rows_view
from composcope.core.probe import Protocol, by_value
from composcope.core.results import Results
from composcope.core.splits import DEFAULT_SUPPORTS, make_rules
from composcope.core.training import run_trials
from composcope.data.checks import separating_cells
from composcope.data.describe import describe_labels
from composcope.data.gaps import collection_plan, widest_gaps
from composcope.data.inputs import Inputs, check_inputs, check_labels, in_memory, labels_in_memory
from composcope.data.source import Source
from composcope.registry.analyses import BY_DEFAULT, BY_NAME, ON_REQUEST, Analysis, chosen
from composcope.registry.settings import DatasetSettings, ModelFacts, Support
from composcope.report.findings import findings
from composcope.util.loading import load
from composcope.util.messages import unknown, warn


class NotMade(KeyError, ValueError):
    def __str__(self) -> str:
        return str(self.args[0])


class _Tables(dict[str, pd.DataFrame]):
    def __missing__(self, name: str) -> pd.DataFrame:
        for experiment in (each for each, tables in ON_REQUEST.items() if name in tables):
            raise NotMade(
                f"The table {name!r} was not made. Ask for it with experiments=[{experiment!r}], "
                'or with experiments="all". If you did, the table `notes` says why it is left out.'
            )
        if name in BY_NAME["benchmark"].tables:
            raise NotMade(
                f"The table {name!r} was not made. It comes with `repair`, if the data allow."
            )
        raise NotMade(unknown("table", name, self))


class Audit:
    """The result of `audit`."""

    def __init__(self, data: Results, measured: Results, settings: Mapping[str, Any]) -> None:
        self._data, self._measured, self._settings = data, measured, settings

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
        """The report's answers, in seven sentences at most."""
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
    """Audits of one label table, joined as the workflow joins its models. `layers` gives those
    that are a layer of another one that model's name and their number."""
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


def audit(
    embeddings: Any,
    labels: Any,
    probe: str = "logistic",
    scoring: str = "held_out",
    folds: int = 5,
    shuffles: int = 5,
    seed: int = 0,
    *,
    train_share: float = 0.9,
    text_embeddings: Mapping[Any, Any] | None = None,
    groups: Any = None,
    split: Any = None,
    circular: Mapping[str, float] | None = None,
    repair: bool | Sequence[str] = True,
    supports: Sequence[Support] | None = None,
    experiments: str | Sequence[str] = BY_DEFAULT,
    drop: Mapping[str, Any] | None = None,
    bin: Mapping[str, int | Sequence[float]] | None = None,
    tags: Mapping[str, str] | None = None,
    missing: str = "refuse",
    literal: Sequence[Any] | None = None,
    targets: Sequence[str] | None = None,
    priors: str = "auto",
    objects: Mapping[str, Sequence[str]] | None = None,
    ordered: bool = False,
    caption_embeddings: Any = None,
) -> Audit:
    """Measure how nearly embeddings are sums of orthogonal, low-rank concept factors.

    Parameters
    ----------
    embeddings : (N, d) array, CPU tensor, memory map, h5py dataset or DataFrame
        If both this and `labels` are DataFrames with ids, rows are matched by them.
    labels : DataFrame, mapping of columns, or (N, c) array or tensor
        N rows, and one column for each of two or more concepts. A column in which nearly every
        row has its own value, such as a path, is left out.
    probe : "logistic", "additive", "lda", "adam" or "text"
        The linear readout for accuracy and the paper's geometry. `additive` never holds the
        embeddings in memory.
    scoring : "held_out" or "paper"
        `held_out` measures on combinations that the probes never saw, so noise scores 0.
        `paper` measures in-sample, as the first paper does.
    folds : int
        Under `held_out`. Fewer are used when the combinations are few.
    shuffles : int
        Runs with permuted labels, which give the chance levels.
    seed : int
        Decides the splits, shuffles and supports.
    train_share : float
        Under `paper`, the share of the combinations to train on. The published paper uses 0.1.
    text_embeddings : mapping from each concept to a (values, d) array
        The prompts of the `text` probe, in the values' order: numbers by value, text in natural
        order, a categorical in its own. A mapping from value to vector does as well. The
        key (concept, other) may add an (n₁, n₂, d) array of whole-pair prompts, for the benchmark.
    groups : a column's name, or one value per row
        The object, person or scene that each image shows. No split divides a group.
    split : a column's name, or one value per row
        "train", "val" or "test", for the benchmark of readouts. Without it, the benchmark holds out
        pairs of values itself.
    circular : mapping from a concept to its period
        Such as {"angle": 360}. Its `error` is then measured around the circle.
    repair : bool, or two concepts
        The pair of concepts for the benchmark of readouts. True takes the one that the verdict
        names. False skips the benchmark, the forecast and the held-out values.
    supports : list
        The training supports on which transfer, stability and divisibility are measured: "cross",
        "binary", {"diagonal": k}, {"fraction": f}, {"size": n} or {"combinations": [...]}.
        Giving some asks for the "desiderata", which otherwise have supports of their own.
    experiments : list, or "all"
        The optional analyses to run: "interactions", which is the default, "desiderata", "shapes",
        "retrieval", "editing" and "erasure".
    drop : mapping from a concept to a list of values
        Rows with these labels are left out, as with {"colour": ["NA", None], "size": [-1]}.
    bin : mapping from a column to a number of bins of equal counts, or to their edges
    tags : mapping from a column to the separator between its tags
        With {"wears": "|"}, "hat|scarf" gives the yes-or-no concepts wears:hat and wears:scarf.
    missing : "refuse" or "skip"
        With "skip", a blank label is not known, and its row counts for the other concepts.
        Words such as "NA", "unknown" and "?" are blanks too.
    literal : list
        Such words that are real values here, as with ["NA"] for North America.
    targets : list
        The concepts to score. The others are nuisances, across which these must be read.
    priors : "auto", "data" or "equal"
        The repaired readout's, as in `ConceptModel.fit`. The verdict weighs all values alike.
    objects : mapping from each concept to its two columns
        For scenes of two objects, as in {"colour": ["colour_1", "colour_2"], "shape": [...]}. The
        audit then measures binding in place of all else.
    ordered : bool
        Whether the two columns mean something, such as left and right.
    caption_embeddings : (N, d) array
        For each row of `embeddings`, the vector of that scene's own caption.

    Raises
    ------
    ValueError
        For input that cannot be audited. The message names the cause.
    """
    protocol = Protocol(probe, scoring, folds, shuffles, seed, train_share)
    vectors, source, settings = in_memory(
        embeddings,
        labels,
        groups=groups,
        split=split,
        circular=circular,
        drop=drop,
        bin=bin,
        tags=tags,
        missing=missing,
        literal=literal,
        targets=targets,
        priors=priors,
        repair=repair,
        objects=objects,
        ordered=ordered or None,
    )
    given = check_inputs(vectors, source, settings)
    result = audit_inputs(
        given, settings, protocol, text_embeddings, supports, experiments, caption_embeddings
    )
    warn(given.left_out + result.warnings)
    return result


def headline(
    embeddings: Any,
    labels: Any,
    *,
    groups: Any = None,
    seed: int = 0,
    details: bool = False,
    drop: Mapping[str, Any] | None = None,
    bin: Mapping[str, int | Sequence[float]] | None = None,
    tags: Mapping[str, str] | None = None,
    missing: str = "refuse",
    literal: Sequence[Any] | None = None,
    targets: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Only `pair_transfer` and `parallelism`, quickly enough for a training loop.

    The arguments, and the two values, are those of `audit`. But embeddings that have collapsed to
    one vector get scores of 0 and a warning. With `details`, there are two DataFrames too:
    "concepts" is like metrics.csv, and "pairs" is like tables/pairs.csv.
    """
    seed = Protocol(seed=seed).seed
    vectors, source, settings = in_memory(
        embeddings,
        labels,
        groups=groups,
        drop=drop,
        bin=bin,
        tags=tags,
        missing=missing,
        literal=literal,
        targets=targets,
    )
    given, targets = check_inputs(vectors, source, settings, "headline"), settings.get("targets")
    if given.sample is None:
        results = collapsed_results(given.labels.space, targets)
    else:
        results = measure(BY_NAME["pairs"], given.sample, seed=seed, targets=targets, quick=True)
    warn(given.left_out + given.warnings + results.warnings)
    metrics = results.tables["metrics"].query("metric != 'pair_transfer_logistic'")
    overall = metrics[metrics["concept"] == ""].set_index("metric")["value"]
    scores = {metric: float(overall[metric]) for metric in ("pair_transfer", "parallelism")}
    concepts = metrics[metrics["concept"] != ""].reset_index(drop=True)
    return scores | ({"concepts": concepts, "pairs": results.tables["pairs"]} if details else {})


def plan(
    labels: Any,
    budget: int | None = None,
    *,
    groups: Any = None,
    targets: Sequence[str] | None = None,
    drop: Mapping[str, Any] | None = None,
    bin: Mapping[str, int | Sequence[float]] | None = None,
    tags: Mapping[str, str] | None = None,
    missing: str = "refuse",
    literal: Sequence[Any] | None = None,
) -> pd.DataFrame:
    """Which pairs of values to collect next, from the labels alone.

    It has a row for each missing or thin cell of the two concepts with the most gaps, best first.
    Any other concept may have any value, and is left empty. The `budget` of rows is spread evenly,
    and is by default 5 a cell. Warnings name the concepts that are confounded or nested.
    """
    source, settings = labels_in_memory(
        labels,
        groups=groups,
        targets=targets,
        drop=drop,
        bin=bin,
        tags=tags,
        missing=missing,
        literal=literal,
    )
    table, remarks = plan_for(source, settings, budget)
    warn(remarks)
    return table


def plan_for(
    source: Source, settings: DatasetSettings, budget: int | None
) -> tuple[pd.DataFrame, list[str]]:
    given = check_labels(source, settings)
    space, codes = given.space, given.codes
    if (count := math.prod(sorted(space.sizes)[-2:])) > MOST_CELLS:
        raise ValueError(
            f"Two concepts have {count:,} pairs of values. The limit is {MOST_CELLS:,}."
        )
    gaps = widest_gaps(space, codes, space.targets(settings.get("targets")))
    cells, table = collection_plan(gaps, budget)
    columns: dict[str, Any] = dict.fromkeys(space.names, np.full(len(cells), None))
    for concept, wanted in zip(gaps.pair if gaps else (), cells.T, strict=False):
        columns[space.names[concept]] = pd.Series(given.originals(concept)).to_numpy()[wanted]
    table = pd.concat([pd.DataFrame(columns), table], axis=1)
    return table, given.warnings + separating_cells(space, codes)


def audit_inputs(
    given: Inputs,
    data: DatasetSettings,
    protocol: Protocol,
    text_embeddings: Mapping[Any, Any] | None,
    supports: Sequence[Support] | None,
    experiments: str | Sequence[str],
    caption_embeddings: Any = None,
) -> Audit:
    asked = [experiments] if isinstance(experiments, str) else [*experiments]
    for name in {*asked} - {*ON_REQUEST, "all"}:
        raise unknown("experiment", name, [*ON_REQUEST, "all"])
    experiments = [*ON_REQUEST] if "all" in asked else asked + ["desiderata"] * bool(supports)
    supports = DEFAULT_SUPPORTS if supports is None else supports
    sample = given.sample
    assert sample
    scenes = "objects" in data
    if caption_embeddings is not None:
        caption_embeddings = _captions(as_matrix(caption_embeddings), given, scenes)
    # This refuses a bad support before the long work.
    if not scenes and "desiderata" in experiments and (complete := sample.complete):
        make_rules(supports, complete.space, complete.combinations)
    if text_embeddings is not None:
        text_embeddings = by_value(text_embeddings, sample.space, sample.dimension)
    described = describe_labels(sample.space, sample.codes, sample.groups, data.get("targets"))
    facts = {**given.facts, "evaluation": asdict(protocol)}
    settings = asdict(protocol) | {"supports": supports, "circular": None, "targets": None, **data}
    inputs: dict[str, Any] = {
        "experiments": experiments,
        "text_embeddings": text_embeddings,
        "caption_embeddings": caption_embeddings,
    }

    def settings_of(analysis: Analysis) -> dict[str, Any]:
        wanted = inspect.signature(load(analysis.run)).parameters
        return {name: value for name, value in (settings | inputs).items() if name in wanted}

    per_trial = chosen(("trials", "views"), [*experiments], scenes=scenes)
    analyses = per_trial + chosen(("sample",), [*experiments], bool(data.get("repair")), scenes)
    parts = [Results({}, given.embedding_warnings)]
    with tqdm(None, "Audit", 1 + len(analyses), unit="step", delay=10, leave=False) as progress:
        probed = sample_for(protocol, sample) if per_trial else None
        evaluation = Evaluation(probed, protocol, run_trials(probed, protocol, text_embeddings))
        for analysis in analyses:
            progress.set_postfix_str(analysis.name, refresh=False)
            progress.update()
            if analysis in per_trial:
                parts.append(evaluation.measure(analysis, **settings_of(analysis)))
            else:
                parts.append(measure(analysis, sample, **settings_of(analysis)))
            if analysis.name == "pairs":
                inputs["verdict"] = parts[-1]

    main = {"probe": protocol.probe, "scoring": protocol.scoring}
    return Audit(
        Results(described.tables, given.labels.warnings),
        of_one_model(parts, main, facts),
        settings,
    )


def _captions(matrix: Any, given: Inputs, scenes: bool) -> Any:
    if not scenes:
        raise ValueError("Captions' embeddings are for scenes of two objects: give `objects` too.")
    if len(matrix) != (count := len(given.vectors.matrix)):
        raise ValueError(f"Unequal lengths: {count:,} embeddings but {len(matrix):,} captions.")
    return rows_view(matrix, given.embedding_rows)
