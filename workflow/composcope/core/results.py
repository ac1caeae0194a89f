"""What every measurement returns: named tables, and warnings for the reader."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import pandas as pd


@dataclass(frozen=True)
class Results:
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def labelled(self, **columns: str) -> "Results":
        """Put constant columns in front of every table."""
        tables = {}
        for name, table in self.tables.items():
            constants = pd.DataFrame(columns, index=table.index)
            tables[name] = pd.concat([constants, table], axis=1)
        return Results(tables, self.warnings)

    def about(self, subject: str) -> "Results":
        """Say in each warning what it is about."""
        return Results(self.tables, [f"{subject}: {warning}" for warning in self.warnings])


def combine(parts: Iterable[Results]) -> Results:
    """Stack the tables of one name, and keep each warning once."""
    tables: dict[str, list[pd.DataFrame]] = defaultdict(list)
    warnings: dict[str, None] = {}
    for part in parts:
        warnings |= dict.fromkeys(part.warnings)
        for name, table in part.tables.items():
            tables[name].append(table)
    stacked = {}
    for name, pieces in tables.items():
        # An empty table has untyped columns, which would turn the others' numbers into objects.
        filled = [table for table in pieces if len(table)]
        stacked[name] = pd.concat(filled or pieces[:1], ignore_index=True)
    return Results(stacked, list(warnings))


def note(text: str) -> Results:
    """Record why an analysis left something out. The report adds the names of the models."""
    return Results({"notes": pd.DataFrame({"note": [text]})})


# The analyses that may use a sample of the rows, and how a report calls them.
MAY_SAMPLE = {
    "pair_transfer_logistic": "pair transfer with the logistic probe",
    "benchmark": "the readouts",
    "desiderata": "scoring the supports",
    "retrieval": "retrieval",
}


def rows_used(analysis: str, count: int) -> Results:
    """Record the rows that one of `MAY_SAMPLE` used, for `rows_{analysis}` in `evaluations`."""
    return Results({"rows_used": pd.DataFrame({"analysis": [analysis], "rows": count})})


def main_rows(tables: Mapping[str, pd.DataFrame], name: str) -> pd.DataFrame:
    """Return a table's rows for the run's main probe and scoring. There may be none."""
    if name not in tables or tables[name].empty:
        return tables.get(name, pd.DataFrame())
    evaluations = tables["evaluations"]
    probe, scoring = evaluations.loc[evaluations["main"], ["probe", "scoring"]].iloc[0]
    table = tables[name]
    main: pd.DataFrame = table[(table["probe"] == probe) & (table["scoring"] == scoring)]
    return main


def has_new_batch(tables: Mapping[str, pd.DataFrame]) -> bool:
    """Say whether one data set's tables have a figure for a batch that training lacks."""
    metrics = tables["metrics"]
    return bool(metrics.loc[metrics["metric"] == "new_batch", "value"].notna().any())


def has_scenes(tables: Mapping[str, pd.DataFrame]) -> bool:
    """Say whether one data set's tables are those of the binding analysis."""
    return bool((tables["metrics"]["metric"] == "binding").any())


def of_dataset(tables: Mapping[str, pd.DataFrame], dataset: str) -> dict[str, pd.DataFrame]:
    """Return one data set's rows of the tables that have any data set's."""
    return {
        name: table[table["dataset"] == dataset]
        for name, table in tables.items()
        if "dataset" in table
    }


def item_name(tables: Mapping[str, pd.DataFrame]) -> str:
    """Return what one data set's rows are: "images", "sentences", "sounds", or else "items"."""
    return str(tables["datasets"]["items"].iloc[0])
