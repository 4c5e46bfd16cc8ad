"""How a table's columns become raw rows, whether it is a file or a program's DataFrame.

Converted files and models store a recipe as JSON, so a new field needs a default.
"""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing, suggestion
from elmmpi.data.cells import POINT
from elmmpi.data.kinds import GAP_CODE, ColumnKind, as_category, codes_of, seconds_in

MOST_COLUMNS = 200_000
Role = Literal["input", "target", "dropped"]


@dataclass(frozen=True)
class Column:
    name: str
    role: Role
    is_text: bool = False
    """Whether a CSV has anything but numbers there."""
    categories: tuple[str, ...] = ()
    """Those that are known. For the kind 'category' they may be many, and are stored apart from the recipe."""
    commonest: int = 0
    """The category of most training rows."""
    kind: ColumnKind = "number"
    date_format: str | None = None

    @property
    def is_one_hot(self) -> bool:
        """Until release 0.2.0, each category became a column of 0 and 1."""
        return self.is_text and self.kind == "number"

    @property
    def input_names(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.categories] if self.is_one_hot else [self.name]

    def values(self, words: Sequence[str], place: Callable[[int], str], remedy: str) -> np.ndarray:
        """The raw value of each word. `place` says where one of them is, and the `remedy` is for a date."""
        if self.kind == "category":
            return codes_of(words)
        if self.is_one_hot:
            return np.array([self._places.get(as_category(word), -1) if word.strip() else np.nan for word in words])
        if self.kind == "number":
            values = [POINT.number(word.strip()) for word in words]
        else:
            values = [seconds_in(word, self.kind, self.date_format) for word in words]
        if None in values:
            spelt = f"as {self.date_format}" if self.date_format else "in ISO 8601"
            wanted = "number." if self.kind == "number" else f"{self.kind} {spelt}."
            at, remedy = values.index(None), f" {remedy}" if self.kind == "date" else ""
            raise InputError(f"{place(at)} is '{words[at][:60]}', which is no {wanted}{remedy}")
        return np.array(values, float)

    @cached_property
    def known(self) -> np.ndarray:
        """The raw values of the `categories`."""
        return self.values(self.categories, str, "")

    @cached_property
    def by_number(self) -> dict[float | None, str]:
        """The categories that a program may have read as numbers, as pandas does with 007."""
        return {POINT.number(word): word for word in reversed(self.categories) if word[-1:].isdigit()}

    @cached_property
    def _places(self) -> dict[str, int]:
        """A recipe of 0.1.0 has the quotes of a cell that followed a no-break space."""
        places = {category: at for at, category in enumerate(self.categories)}
        return {category.strip('"'): at for category, at in places.items()} | places


@dataclass(frozen=True)
class Recipe:
    columns: tuple[Column, ...]
    named: bool
    """Otherwise a column's name is its position."""
    text_labels: bool = False
    decimal: str | None = None
    fill: float | None = None
    """Stands for an empty number. With it, empty text is a category."""
    takes_gaps: bool = False
    """Whether they are left for the model to fill. Plain arrays have none."""

    def of(self, role: Role) -> list[Column]:
        return [column for column in self.columns if column.role == role]

    @property
    def input_names(self) -> list[str]:
        return [name for column in self.of("input") for name in column.input_names]

    @property
    def kinds(self) -> tuple[ColumnKind, ...]:
        """Of the values in a raw row."""
        return tuple(column.kind for column in self.of("input") for _ in column.input_names)

    def knowing(self, words: dict[int, list[str]]) -> "Recipe":
        """With the categories of some inputs, by their places, each with the commonest first."""
        inputs = self.of("input")
        by_name = {inputs[at].name: tuple(filter(None, own)) for at, own in words.items()}
        columns = (replace(one, categories=by_name[one.name]) if one.name in by_name else one for one in self.columns)
        return replace(self, columns=tuple(columns))

    def filled(self, x: np.ndarray) -> np.ndarray:
        """(k, input columns) values, with each gap as the `fill` or as NaN."""
        if x.dtype.kind != "f" or np.isfinite(x).all():
            return x
        return np.where(np.isfinite(x), x, np.array(list(map(self._gap, self.of("input"))), x.dtype))

    def raw_rows(self, x: np.ndarray) -> np.ndarray:
        """From `filled` values."""
        inputs = self.of("input")
        if not any(column.is_one_hot for column in inputs):
            return x
        parts = zip(x.T[:, :, None], inputs, strict=True)
        return np.hstack(
            [own == np.arange(len(one.categories)) if one.is_one_hot else own for own, one in parts], dtype=float
        )

    def _gap(self, column: Column) -> float:
        if self.fill is None or column.kind in ("date", "duration"):
            return np.nan
        if column.is_one_hot:
            return column.categories.index("") if "" in column.categories else column.commonest
        return GAP_CODE if column.kind == "category" else self.fill

    def require_inputs(self, found: Collection[str], names: Sequence[str], holder: str) -> None:
        """`found` are the columns that could be matched with the holder's `names`."""
        if absent := [column.name for column in self.of("input") if column.name not in found]:
            quoted = listing((f"'{name}'" for name in absent), 5)
            raise InputError(
                f"{holder} has no column {quoted}, which training had. "
                f"Its columns: {listing(names, 20)}.{suggestion(absent[0], names)}"
            )

    def to_json(self) -> str:
        columns = (replace(one, categories=() if one.kind == "category" else one.categories) for one in self.columns)
        return json.dumps(vars(self) | {"columns": list(map(vars, columns))})

    @classmethod
    def from_json(cls, text: str, origin: object) -> "Recipe":
        try:
            plain = json.loads(text)
            columns = (Column(**column | {"categories": tuple(column["categories"])}) for column in plain["columns"])
            return cls(**plain | {"columns": tuple(columns)})
        except (ValueError, TypeError, KeyError):
            raise InputError(f"The recipe in {origin} is damaged, or from a newer elmmpi.") from None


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
