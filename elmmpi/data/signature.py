"""What the files say about their columns, and what all rows that meet in one network must have in common.

Data files and models store these classes, so a new field needs a default.
"""

from dataclasses import dataclass, field, replace
from itertools import accumulate
from operator import mul

import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.data.hdf5.axes import Axes, Axis
from elmmpi.data.hdf5.decoding import Decoding
from elmmpi.data.kinds import ColumnKind
from elmmpi.data.series.window import Window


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
    kinds: tuple[ColumnKind, ...] = ()
    """Of the inputs, unless all are numbers."""
    takes_gaps: bool = False
    """Whether those in the inputs are filled, and not refused."""

    def of_rows(self, window: Window | None) -> "ColumnInfo":
        """Of those that the network is given."""
        return ColumnInfo(window.row_names(self.inputs)) if window else self

    def numbered(self, key: str, decoding: Decoding) -> Decoding:
        return decoding.numbered_like(self.numbering.get(key, {}))


@dataclass(frozen=True)
class Signature:
    owner: str
    """Whose it is, for a message."""
    width: int
    y_form: str
    column_info: ColumnInfo
    window: Window | None = None
    """If the files hold steps, which is then what the rest describes."""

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
        cls,
        owner: str,
        inputs: int,
        classes: np.ndarray | None,
        outputs: int,
        column_info: ColumnInfo,
        window: Window | None = None,
    ) -> "Signature":
        """Of a network."""
        inputs, outputs = (window.inputs, len(window.targets) or outputs) if window else (inputs, outputs)
        form = y_form(None if classes is None else classes.dtype.kind == "U", outputs)
        return cls(owner, inputs, form, column_info, window)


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
