"""What a user may say about tables. Importing it does not need pyarrow."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # a command starts sooner without
    from elmmpi.base.settings import Missing
    from elmmpi.data.recipe import Recipe


@dataclass(frozen=True)
class TextOptions:
    """What is None is found from the file. The numbers count lines: the first, those below the header, and the last."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    units: int | None = None
    footer: int | None = None


@dataclass(frozen=True)
class Choices:
    """Columns by name or position."""

    y: Sequence[str] = ()
    drop: Sequence[str] = ()
    text: Sequence[str] = ()
    keep: Sequence[str] = ()
    group: str | None = None
    """It is among those to drop."""
    dates: Sequence[tuple[str, str]] = ()
    """Each with its format."""


@dataclass(frozen=True)
class Policy:
    missing: "Missing" = "auto"
    fill: float | None = None
    unseen: Literal["auto", "error", "skip", "commonest"] = "auto"
    series: bool = False
    """Whether a row with no target stays, since the windows of later steps hold it."""


@dataclass(frozen=True)
class Conversion:
    files: Sequence[str]
    y_files: Sequence[str]
    text: TextOptions
    choices: Choices
    policy: Policy


@dataclass(frozen=True)
class Like:
    """A file whose columns are to be made again."""

    path: Path
    recipe: "Recipe"
    group: str
    series: bool
