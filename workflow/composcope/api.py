"""The public functions `audit`, `headline` and `plan`, for embeddings and labels in memory."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from composcope.analyses.pairs import collapsed_results
from composcope.analyses.running import Runner
from composcope.audits import Audit, audit_inputs
from composcope.core.design import MOST_CELLS
from composcope.core.probe import Protocol
from composcope.data.arguments import in_memory, labels_in_memory
from composcope.data.checks import separating_cells
from composcope.data.gaps import collection_plan, next_batch_plan, widest_gaps
from composcope.data.inputs import check_inputs, check_labels
from composcope.data.source import Source
from composcope.registry.analyses import BY_DEFAULT, BY_NAME
from composcope.registry.settings import DatasetSettings, Support
from composcope.util.messages import warn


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
    batch: str | None = None,
    match: str | None = None,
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
        names. False skips the benchmark and the forecast.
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
    batch : a concept's name
        The concept whose values will be new, such as a donor or a plate. Each is held out in turn,
        for the metric `new_batch`. It is a nuisance, and by default all others are targets.
    match : "position"
        Pairs the embeddings with the labels in order. By default, ids pair them if both have some.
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
    vectors, source, settings = in_memory(embeddings, labels, locals())
    inputs = check_inputs(vectors, source, settings)
    result = audit_inputs(
        inputs, settings, protocol, text_embeddings, supports, experiments, caption_embeddings
    )
    warn(inputs.left_out + result.warnings)
    return result


def headline(
    embeddings: Any,
    labels: Any,
    *,
    groups: Any = None,
    split: Any = None,
    seed: int = 0,
    details: bool = False,
    drop: Mapping[str, Any] | None = None,
    bin: Mapping[str, int | Sequence[float]] | None = None,
    tags: Mapping[str, str] | None = None,
    missing: str = "refuse",
    literal: Sequence[Any] | None = None,
    targets: Sequence[str] | None = None,
    match: str | None = None,
) -> dict[str, Any]:
    """Only `pair_transfer` and `parallelism`, quickly enough for a training loop.

    The arguments, and the two values, are those of `audit`. But embeddings that have collapsed to
    one vector get scores of 0 and a warning. With `details`, there are two DataFrames too:
    "concepts" is like metrics.csv, and "pairs" is like tables/pairs.csv.

    An encoder that was trained on every pair of values has no new pair to be tested on. So give a
    `split` in which "train" marks the rows whose pairs it is trained on. The probe then trains on
    those, and `pair_transfer` is scored on the other rows' pairs that they lack.
    """
    seed = Protocol(seed=seed).seed
    vectors, source, settings = in_memory(embeddings, labels, locals())
    inputs = check_inputs(vectors, source, settings, "headline")
    if inputs.sample is None:
        results = collapsed_results(inputs.labels.space, settings.get("targets"))
    else:
        runner = Runner(inputs.sample, {**settings, "seed": seed, "quick": True})
        results = runner.run(BY_NAME["pairs"])
    warn(inputs.left_out + inputs.warnings + results.warnings)

    metrics = results.tables["metrics"].query("metric != 'pair_transfer_logistic'")
    overall = metrics[metrics["concept"] == ""].set_index("metric")["value"]
    scores: dict[str, Any] = {
        metric: float(overall[metric]) for metric in ("pair_transfer", "parallelism")
    }
    if details:
        scores["concepts"] = metrics[metrics["concept"] != ""].reset_index(drop=True)
        scores["pairs"] = results.tables["pairs"]
    return scores


def plan(
    labels: Any,
    budget: int | None = None,
    *,
    groups: Any = None,
    targets: Sequence[str] | None = None,
    batch: str | None = None,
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

    Past batches cannot be filled. So with a `batch`, it lists the targets' values to put together
    in the next one, starting with those that the fewest batches have.
    """
    source, settings = labels_in_memory(labels, locals())
    table, warnings = plan_for(source, settings, budget)
    warn(warnings)
    return table


def plan_for(
    source: Source, settings: DatasetSettings, budget: int | None
) -> tuple[pd.DataFrame, list[str]]:
    """Return the table of `plan`, and its warnings."""
    labels = check_labels(source, settings)
    space = labels.space
    columns: dict[str, Any] = {}
    if "batch" in settings:
        wanted, figures = next_batch_plan(space, labels.codes, settings, budget)
        for concept, name in enumerate(space.names):
            values = np.array([*labels.originals(concept), None], dtype=object)
            columns[name] = values[wanted[:, concept]]
        return _beside(columns, figures), labels.warnings

    count = math.prod(sorted(space.sizes)[-2:])
    if count > MOST_CELLS:
        raise ValueError(
            f"Two concepts have {count:,} pairs of values. The limit is {MOST_CELLS:,}."
        )
    gaps = widest_gaps(space, labels.codes, space.targets(settings.get("targets")))
    cells, figures = collection_plan(gaps, budget)
    columns = dict.fromkeys(space.names, np.full(len(cells), None))
    if gaps is not None:
        for concept, codes in zip(gaps.pair, cells.T, strict=True):
            columns[space.names[concept]] = pd.Series(labels.originals(concept)).to_numpy()[codes]
    table = _beside(columns, figures)
    return table, labels.warnings + separating_cells(space, labels.codes)


def _beside(concepts: Mapping[str, Any], figures: pd.DataFrame) -> pd.DataFrame:
    """Put the concepts' columns before the figures. One with a figure's name gets a suffix."""
    names = []
    for name in concepts:
        while name in figures or name in names:
            name += "_value"
        names.append(name)
    return pd.concat([pd.DataFrame(concepts).set_axis(names, axis=1), figures], axis=1)
