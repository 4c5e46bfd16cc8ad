"""What the files say about their columns, and what all rows that meet in one network must have in common.

Data files and models store these classes, so a new field needs a default.
"""

import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import accumulate
from operator import mul
from typing import Literal

import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing, suggestion
from elmmpi.data.hdf5.axes import Axes, Axis
from elmmpi.data.hdf5.decoding import Decoding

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


@dataclass(frozen=True)
class ColumnInfo:
    """What the training files said about their columns."""

    inputs: tuple[str, ...] | None = None
    outputs: tuple[str, ...] | None = None
    """Of the targets, or of the labels' one column or one-hot columns."""
    recipe: str | None = None
    """How `convert` made the inputs from a table, as JSON."""
    transposed: bool = False
    row_shape: tuple[int, ...] | None = None
    """Of one row before it is flattened, such as an image's height and width."""
    numbering: dict[str, dict[str, int]] = field(default_factory=dict)
    """The number of each word of each enum, by the column where it begins: 'x0', 'x7', 'y0'."""
    axes: dict[str, Axes] = field(default_factory=dict)
    """Of one row of each dataset that names them, by the same keys."""

    def numbered(self, key: str, decoding: Decoding) -> Decoding:
        return decoding.numbered_like(self.numbering.get(key, {}))


@dataclass(frozen=True)
class Signature:
    owner: str
    """Whose it is, for a message."""
    width: int
    y_form: str
    column_info: ColumnInfo

    def refined(self, other: "Signature") -> "Signature":
        """With the other's shape and axes if this has none, and with its new words."""
        own, theirs = self.column_info, other.column_info
        shape = theirs.row_shape if _cuts(own.row_shape) < _cuts(theirs.row_shape) else own.row_shape
        numbering = own.numbering | {key: new | own.numbering.get(key, {}) for key, new in theirs.numbering.items()}
        axes = own.axes | {key: _shared(own.axes.get(key, new), new) for key, new in theirs.axes.items()}
        return replace(self, column_info=replace(own, row_shape=shape, numbering=numbering, axes=axes))

    def with_names_of(self, other: "Signature") -> "Signature":
        """Where this has none, so that the files that follow are held against each other."""
        own, theirs = self.refined(other).column_info, other.column_info
        named = replace(own, inputs=own.inputs or theirs.inputs, outputs=own.outputs or theirs.outputs)
        return self if named == self.column_info else replace(self, owner=other.owner, column_info=named)

    @classmethod
    def of(
        cls, owner: str, inputs: int, classes: np.ndarray | None, outputs: int, column_info: ColumnInfo
    ) -> "Signature":
        """Of a network."""
        return cls(owner, inputs, y_form(None if classes is None else classes.dtype.kind == "U", outputs), column_info)


def y_form(text_labels: bool | None, targets: int) -> str:
    """What y holds, in words. `text_labels` is None where there are no classes."""
    if text_labels is None:
        return "1 target" if targets == 1 else f"{targets} targets"
    return "text labels" if text_labels else "numeric labels"


def require_same_axes(shape: tuple[int, ...] | None, like: tuple[int, ...] | None, what: str, owner: str) -> None:
    """Images with other axes flatten to the same width in another order. Axes that are only joined keep the order."""
    if not (_cuts(shape) <= _cuts(like) or _cuts(like) <= _cuts(shape)):
        raise InputError(
            f"{what} has rows of the shape {shape}, but {owner} has {like}. Put its axes in that order or, if the "
            "values are in the right order already, flatten the rows."
        )


def _shared(own: Axes, theirs: Axes) -> Axes:
    """A coordinate that moves from file to file does not say which column is which."""

    def has_moved(axis: Axis) -> bool:
        same = (other for other in theirs if other.name == axis.name and axis.coordinate and axis.is_shifted(other))
        return any(not np.allclose(np.array(axis.coordinate), np.array(other.coordinate), rtol=1e-6) for other in same)

    return tuple(Axis(axis.name) if has_moved(axis) else axis for axis in own)


def _cuts(shape: tuple[int, ...] | None) -> set[int]:
    """Into how many runs the axes cut a flat row."""
    return set(accumulate([size for size in shape or () if size != 1][:-1], mul))
