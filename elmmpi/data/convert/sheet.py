"""What every format is read as."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa

from elmmpi.data.cells import Notation
from elmmpi.data.kinds import ColumnKind

Kind = Literal["number", "whole", "text", "date", "category", "timestamp", "duration", "other"]
"""A 'date' is text that looks like one. The next three are types that a file declares."""
NUMBERS = ("number", "whole")
TIMES: dict[Kind, ColumnKind] = {"timestamp": "date", "duration": "duration"}
"""As numbers, they are read in seconds."""
BATCH_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Batch:
    numbers: np.ndarray
    """(k, numeric columns), with NaN for an empty cell."""
    texts: dict[int, pa.Array]
    """By column, with '' for an empty cell."""
    line: Callable[[int], str]
    """Where a row is in the file, for a message."""
    unseen: np.ndarray | bool = False
    """(k,) flags of the rows that had an input which training never had, and are given without it."""


@dataclass(frozen=True)
class Sheet:
    path: str
    names: tuple[str, ...] | None
    kinds: tuple[Kind, ...]
    """Of each column, as far as the start of the file shows."""
    batches: Callable[[Sequence[int], Sequence[int]], Iterator[Batch]]
    """Reads from the start: the first list of columns as numbers, and the second as text. They may overlap."""
    notation: Notation = field(default_factory=Notation)
    targets: tuple[int, ...] = ()
    indexes: tuple[int, ...] = ()
    """The columns that the format itself marks as targets, and as mere row labels."""
    row_shape: tuple[int, ...] = ()
    """Of the inputs, if they are images."""
    note: str = ""
    """How it is read."""
    skipped_lines: tuple[int, ...] = ()
    is_table: bool = True
    """And no plain array, in which a gap is more likely a fault."""

    def name(self, column: int) -> str:
        return self.names[column] if self.names else str(column)


def place(path: str, line: str, names: Sequence[str] | None, column: int) -> str:
    """A cell, as in 'a.csv, line 3, column 2 (age)'."""
    return f"{path}, {line}, {column_label(names, column)}"


def column_label(names: Sequence[str] | None, column: int) -> str:
    """Columns count from 0, as the options do."""
    return f"column {column} ({names[column] if names else 'counted from 0'})"


def rows_from(first: int) -> Callable[[int], str]:
    return lambda row: f"row {first + row} (counted from 0)"
