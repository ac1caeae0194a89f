"""The facts that a result records about how it was made."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd


def provenance_table(facts: Mapping[str, Any]) -> pd.DataFrame:
    """Nested facts as rows of a dotted key and its text."""

    def rows(prefix: str, mapping: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        for key, value in mapping.items():
            if isinstance(value, Mapping):
                yield from rows(f"{prefix}{key}.", value)
            else:
                yield (
                    f"{prefix}{key}",
                    value if isinstance(value, str) else json.dumps(value, default=str),
                )

    return pd.DataFrame(rows("", facts), columns=["key", "value"])
