"""A stand-in for a part of a user's file that composcope has no parser for."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Unread:
    """It is a `kind` of thing, such as "a MATLAB struct", with at most `size` entries, if known.

    Rows are not paired by position while such a part could hold their ids. Nor is a table's other
    column scored while one that `has_vectors` cannot be read.
    """

    kind: str
    size: int | None = None
    has_vectors: bool = False
    # Among a file's arrays, it is one without axes, and so never a candidate.
    shape: ClassVar[tuple[int, ...]] = ()

    def could_name(self, rows: int) -> bool:
        """Say whether it is large enough to hold an id for each of so many rows."""
        return self.size is None or self.size >= rows
