"""The columns of a program's DataFrame or Arrow table as raw rows, just as `convert` makes them of a file.

It imports neither pandas nor pyarrow, and asks of a column only what NumPy can.
"""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing
from elmmpi.data.kinds import LEAST_CODE, ColumnKind, Vocabulary, codes_of, kind_of_text, seconds_of
from elmmpi.data.recipe import Column, Recipe, match_names

_HOW_TO_SPELL = "Give it as a column of dates, as pandas.to_datetime makes it, or of categories."
_TYPES: dict[str, ColumnKind] = {"M": "date", "m": "duration"}


@dataclass(frozen=True)
class Cells:
    """One column."""

    name: str
    values: np.ndarray
    """Numbers, times, text as objects, or (n, k) for a column of vectors."""
    is_category: bool = False

    @classmethod
    def of(cls, name: str, column: Any) -> "Cells":
        dtype = getattr(column, "dtype", getattr(column, "type", None))
        is_category = bool(re.match("categor|dictionary|enum", str(dtype), re.IGNORECASE))
        if hasattr(dtype, "index_type") and hasattr(column, "cast"):  # Arrow would give NumPy a category for a gap
            column = column.cast(column.type.value_type)
        is_zoned = getattr(dtype, "tz", None) is not None  # pandas would make an object of each time
        values = np.asarray(column, "M8[us]" if is_zoned else None)
        if np.ma.is_masked(column):
            values = np.where(column.mask, np.array(None if values.dtype.kind in "OUS" else np.nan), values)
        if values.dtype.kind == "c" or (values.ndim > 1 and hasattr(column, "columns")):
            problem = "complex numbers" if values.dtype.kind == "c" else "more than one column of that name"
            raise InputError(f"X has {problem} under '{name}'.")
        return cls(name, _typed(values, name) if values.dtype == object else values, is_category)

    @property
    def kind(self) -> ColumnKind | None:
        """None for dates that are not in ISO 8601."""
        if self.is_category:
            return "category"
        if self.values.dtype.kind in "OUS":
            return kind_of_text(self.words()[0])
        return _TYPES.get(self.values.dtype.kind, "number")

    def words(self) -> tuple[list[str], np.ndarray]:
        """The distinct cells as text, with '' for a gap, and each row's place among them."""
        if self.values.dtype != object:
            distinct, which = np.unique(self.values, return_inverse=True)
            texts = np.char.decode(distinct, errors="replace") if distinct.dtype.kind == "S" else distinct.astype(str)
            return np.where(distinct == distinct, texts, "").tolist(), which
        places: dict[str, int] = {}
        which = np.fromiter((places.setdefault(cell, len(places)) for cell in self.values.tolist()), int)
        return list(places), which

    def raw(self, column: Column) -> np.ndarray:
        """(n,), as the column of a recipe wants them."""
        is_text, is_wanted_as_text = self.values.dtype.kind in "OUS", column.kind == "category" or column.is_one_hot
        if not is_text and not is_wanted_as_text:
            own = _TYPES.get(self.values.dtype.kind, "number")
            if own == column.kind:
                return self.values if own == "number" else seconds_of(self.values)
            if not (own == "number" and column.date_format) and not np.isnan(self.values).all():
                raise InputError(f"X has {own}s in its column '{self.name}', where training had {column.kind}s.")
        words, which = self.words()
        if not is_text and self.values.dtype.kind not in _TYPES:
            words = [word and _as_spelt(word, column) for word in words]

        def where(word: int) -> str:
            return f"Row {(which == word).argmax()} of X's column '{self.name}'"

        values = column.values(words, where, _HOW_TO_SPELL)
        if column.is_one_hot and (unseen := np.flatnonzero(values < 0)).size:
            raise InputError(
                f"{where(unseen[0])} is '{words[unseen[0]]}', which training never saw. It knows "
                f"{listing(column.categories)}."
            )
        return values[which]


def is_gap(cell: Any) -> bool:
    """None, and all that differs from itself or cannot say: NaN, and pandas' NaT and NA."""
    is_itself = cell == cell
    return cell is None or not (isinstance(is_itself, bool | np.bool_) and is_itself)


def _typed(values: np.ndarray, name: str) -> np.ndarray:
    """Objects as the one type that they have, or else as text."""
    cells = values.tolist()
    if (types := set(map(type, cells))) <= {str}:
        return values
    if any(issubclass(kind, list | tuple | np.ndarray) for kind in types):
        return _vectors(cells, name)
    cells = [None if is_gap(cell) else cell for cell in cells]
    types = set(map(type, cells)) - {type(None)}
    if all(issubclass(kind, Real | Decimal | np.bool_) for kind in types):
        return np.array(cells, float)
    if all(issubclass(kind, timedelta) for kind in types):
        return np.array(cells, "m8[us]")
    if odd := [kind for kind in types if not issubclass(kind, Hashable)]:
        raise TypeError(f"Each argument must be a string or a number, but X has a {odd[0].__name__} under '{name}'.")
    words = (
        "" if cell is None else cell.decode(errors="replace") if type(cell) is bytes else str(cell) for cell in cells
    )
    return np.fromiter(words, object)


def _vectors(cells: list[Any], name: str) -> np.ndarray:
    width = next(len(cell) for cell in cells if np.ndim(cell))
    try:
        return np.array([cell if np.ndim(cell) else np.full(width, np.nan) for cell in cells], float).reshape(-1, width)
    except (TypeError, ValueError):
        raise InputError(f"X has lists under '{name}' that are not all of {width} numbers.") from None


def _as_spelt(number: str, column: Column) -> str:
    if column.date_format:
        return number.removesuffix(".0")
    if number in ("True", "False") or abs(float(number)) >= LEAST_CODE:
        return number
    return column.by_number.get(float(number), number)


def cells_of(table: Any, labels: Sequence[Any], wanted: Sequence[str] | None = None) -> list[Cells]:
    """Its columns, or those that may be `wanted`. A column of vectors gives one for each element."""
    names, found = list(map(str, labels)), []
    stems = dict.fromkeys(stem for name in wanted or () for stem in (name, re.sub(r"\[\d+]$", "", name)))
    for at in range(len(labels)) if wanted is None else match_names(list(stems), names).values():
        cells = Cells.of(names[at], table[labels[at]])
        if cells.values.ndim == 1:
            found.append(cells)
        else:
            elements = enumerate(cells.values.reshape(len(cells.values), -1).T)
            found += [Cells(f"{cells.name}[{index}]", values) for index, values in elements]
    return found


def raw_rows(columns: Sequence[Cells], recipe: Recipe) -> np.ndarray:
    """(n, d), from one column for each input of the recipe."""
    pairs = zip(columns, recipe.of("input"), strict=True)
    return recipe.raw_rows(recipe.filled(np.column_stack([cells.raw(column) for cells, column in pairs])))


def first_recipe(columns: Sequence[Cells], named: bool) -> Recipe:
    """As `convert` would make it. Identifiers are dropped."""
    kinds = [cells.kind for cells in columns]
    if odd := [cells.name for cells, kind in zip(columns, kinds, strict=True) if kind is None]:
        raise InputError(f"X has dates that are not in ISO 8601 under {listing(odd, 50)}. {_HOW_TO_SPELL}")

    def column(cells: Cells, kind: ColumnKind) -> Column:
        if kind == "category" and not cells.is_category and _vocabulary(cells).is_of_identifiers:
            return Column(cells.name, "dropped", is_text=True)
        return Column(cells.name, "input", kind != "number", kind=kind)

    recipe = Recipe(tuple(map(column, columns, filter(None, kinds))), named, takes_gaps=True)
    if not recipe.of("input"):
        raise InputError("X has no input, or only columns whose cells hardly recur, like identifiers or free text.")
    return recipe


def words_in(columns: Sequence[Cells], recipe: Recipe) -> Mapping[int, list[str]]:
    """Of each input that holds categories, by its place."""
    return {at: _vocabulary(columns[at]).words for at, kind in enumerate(recipe.kinds) if kind == "category"}


def _vocabulary(cells: Cells) -> Vocabulary:
    (words, which), vocabulary = cells.words(), Vocabulary()
    vocabulary.add(words, codes_of(words), np.bincount(which, minlength=len(words)))
    return vocabulary


def from_an_array(values: np.ndarray, recipe: Recipe) -> np.ndarray:
    """(n, d) raw rows, from cells that are words, or that are raw values already."""
    parts = []
    for cells, column in zip(values.T, recipe.of("input"), strict=True):
        own = Cells.of(column.name, cells)
        is_raw = own.values.dtype.kind in "fiu" and (column.kind != "category" or not (own.values < LEAST_CODE).any())
        parts.append(own.values if is_raw else own.raw(column))
    return recipe.filled(np.column_stack(parts))
