"""How a table's columns become inputs and targets. Data files and models store it, so a new field needs a default."""

import json
from dataclasses import asdict, dataclass
from typing import Literal

from elmmpi.settings.errors import InputError

MOST_COLUMNS, MOST_CATEGORIES = 200_000, 1000
Role = Literal["input", "target", "dropped"]


@dataclass(frozen=True)
class Column:
    name: str
    role: Role
    is_text: bool = False
    categories: tuple[str, ...] = ()
    """Of an input that is text. Each becomes a column of 0 and 1."""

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
    """Stands for an empty input."""

    def of(self, role: Role) -> list[Column]:
        return [column for column in self.columns if column.role == role]

    @property
    def input_names(self) -> list[str]:
        return [name for column in self.of("input") for name in column.input_names]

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


def require_few_columns(count: int, origin: str) -> None:
    if count > MOST_COLUMNS:
        raise InputError(f"{origin} comes to {count:,} columns, and the limit is {MOST_COLUMNS:,}.")
