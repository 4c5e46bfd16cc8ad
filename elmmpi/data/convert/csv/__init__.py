"""CSV and its kin. `guess` describes a file as a `Dialect`, and `reading` follows that description."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from elmmpi.data.cells import Notation
from elmmpi.data.convert.options import TextOptions
from elmmpi.data.convert.sheet import Batch, Kind


@dataclass(frozen=True)
class Dialect:
    """How one file is to be read. The fields from `names` to `skipped_lines` become those of its `Sheet`."""

    path: str
    options: TextOptions
    separator: str
    first_line: int
    width: int
    """The cells in a line."""
    used: tuple[int, ...]
    """Which of them are the sheet's columns."""
    repeated_header: tuple[str, ...]
    flags: frozenset[int]
    """The columns of True and False."""
    names: tuple[str, ...] | None
    kinds: tuple[Kind, ...]
    indexes: tuple[int, ...]
    notation: Notation = field(default_factory=Notation)
    note: str = ""
    skipped_lines: tuple[int, ...] = ()
    footer_check: Callable[[Iterator[Batch], int], Iterator[Batch]] | None = None
    """Passes on batches with so many columns of numbers, unless the last rows are a footer."""
