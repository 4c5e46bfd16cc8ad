"""How a table's columns become inputs and targets. Data files and models store it, so a new field needs a default."""

import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from elmmpi.settings.errors import InputError
from elmmpi.settings.wording import listing, suggestion

MOST_COLUMNS, MOST_CATEGORIES = 200_000, 1000
Role = Literal["input", "target", "dropped"]


@dataclass(frozen=True)
class Column:
    name: str
    role: Role
    is_text: bool = False
    categories: tuple[str, ...] = ()
    """Of an input that is text. Each becomes a column of 0 and 1."""
    commonest: int = 0
    """The category of most training rows."""

    @property
    def input_names(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.categories] if self.is_text else [self.name]


@dataclass(frozen=True)
class Recipe:
    columns: tuple[Column, ...]
    named: bool
    """Otherwise a column's name is its position."""
    text_labels: bool = False
    decimal: str | None = None
    fill: float | None = None
    """Stands for an empty number. With it, empty text is a category."""

    def of(self, role: Role) -> list[Column]:
        return [column for column in self.columns if column.role == role]

    @property
    def input_names(self) -> list[str]:
        return [name for column in self.of("input") for name in column.input_names]

    def require_inputs(self, found: Collection[str], names: Sequence[str], holder: str) -> None:
        """`found` are the columns that could be matched with the holder's `names`."""
        if absent := [column.name for column in self.of("input") if column.name not in found]:
            raise InputError(
                f"{holder} has no column '{absent[0]}', which training had. Its columns: {listing(names, 20)}."
                f"{suggestion(absent[0], names)}"
            )

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str, origin: object) -> "Recipe":
        try:
            plain = json.loads(text)
            columns = (Column(**column | {"categories": tuple(column["categories"])}) for column in plain["columns"])
            return cls(**plain | {"columns": tuple(columns)})
        except (ValueError, TypeError, KeyError):
            raise InputError(f"The recipe in {origin} is damaged, or from a newer elmmpi.") from None


def as_category(cell: str) -> str:
    """With accents composed, as most systems write them."""
    return unicodedata.normalize("NFC", cell.strip())


def match_names(wanted: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """The places of those that are there: spelt the same, or but for case, spacing or a .0. None is taken twice."""
    exact = {name: at for at, name in enumerate(names)}
    found = {name: exact[name] for name in wanted if name in exact}
    free = {_folded(name): at for name, at in exact.items() if name not in found}
    return found | {name: free.pop(_folded(name)) for name in wanted if name not in found and _folded(name) in free}


def _folded(name: str) -> str:
    return re.sub(r"(?<![\w.])(\d+)\.0+$", r"\1", " ".join(as_category(name).casefold().split()))


def require_few_columns(count: int, origin: str) -> None:
    if count > MOST_COLUMNS:
        raise InputError(f"{origin} comes to {count:,} columns, and the limit is {MOST_COLUMNS:,}.")
