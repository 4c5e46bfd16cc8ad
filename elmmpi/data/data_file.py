"""One HDF5 file's rows."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import accumulate, chain

import h5py
import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.settings import Task
from elmmpi.data.derivatives import DerivativeColumns
from elmmpi.data.hdf5.columns import Columns, Frame
from elmmpi.data.hdf5.datasets import read_words
from elmmpi.data.hdf5.opening import UNSIEVED, open_file
from elmmpi.data.hdf5.stored import Stored
from elmmpi.data.labels import LONGEST_LABEL, too_long
from elmmpi.data.marks import Marks
from elmmpi.data.signature import ColumnInfo, Signature, y_form
from elmmpi.data.table import Reader, Rows, concatenated

_MOST_BAND_BYTES = 256 * 2**20


@dataclass(frozen=True)
class DataFile:
    path: str
    y_path: str
    task: Task | None
    """None reads x alone."""
    x: Frame
    y: Frame
    weight: Frame
    stamp: str = ""
    recipe: str | None = None
    group: Frame = field(default_factory=Frame)
    """Read apart from the rows, by data/groups.py."""
    marks: Marks = field(default_factory=Marks)
    takes_gaps: bool = False
    derivatives: DerivativeColumns = field(default_factory=DerivativeColumns)
    has_checked_itself: bool = False

    @property
    def rows(self) -> int:
        return self.x.parts[0].stored.rows

    @property
    def width(self) -> int:
        return self.x.width

    @property
    def y_width(self) -> int:
        return self.y.width

    @property
    def derivative_width(self) -> int:
        return self.derivatives.width(self.width)

    @property
    def row_shape(self) -> tuple[int, ...]:
        """Of one row of x before it is flattened."""
        first = self.x.parts[0]
        is_whole = len(self.x.parts) == 1 and not first.taken
        return first.stored.row_shape if is_whole and first.stored.row_shape else (self.width,)

    @property
    def signature(self) -> Signature:
        first = self.x.parts[0]
        has_classes = self.task == "classification"
        is_turned = first.can_turn and first.stored.transposed
        axes = {key: one.axes[1:] for part in "xy" for key, one in self.keyed(part) if one.axes and not one.taken}
        names = self.x.names, self.y.names
        column_info = ColumnInfo(
            *names, self.recipe, is_turned, self.row_shape, self._numbering, axes, self.x.kinds, self.takes_gaps
        )
        form = y_form(self.y.parts[0].decoding.is_text if has_classes else None, self.y.width)
        return Signature(self.path, self.width, form, column_info)

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(file for stored in self._stored for file in stored.files))

    @property
    def holes(self) -> list[str]:
        return [stored.hole for stored in (*self._stored, *self.group.stored) if stored.hole]

    @property
    def band_bytes(self) -> int:
        """What a reader holds beyond the rows that it is asked for."""
        return min(sum(min(one.band, one.rows) * one.row_bytes for one in self._stored), _MOST_BAND_BYTES)

    def numbered_like(self, column_info: ColumnInfo) -> "DataFile":
        """With each word of its enums read as the number that it has there."""

        def renumbered(part: str) -> Frame:
            parts = (replace(one, decoding=column_info.numbered(key, one.decoding)) for key, one in self.keyed(part))
            return replace(getattr(self, part), parts=tuple(parts))

        return replace(self, x=renumbered("x"), y=renumbered("y")) if self._numbering else self

    def alone(self, column: Frame) -> "DataFile":
        """With nothing but this as its x."""
        return replace(
            self, task=None, x=column, y=Frame(), weight=Frame(), group=Frame(), derivatives=DerivativeColumns()
        )

    def words(self, column: int) -> Iterator[list[str]]:
        """Of an input that holds categories, some at a time. The commonest come first."""
        (own,) = self.x.at([column]).parts
        with open_file(own.stored.path) as file:
            yield from read_words(file, own)

    def place(self, part: str, row: int, column: int) -> str:
        if part == "derivatives":
            return self.derivatives.place(row, column, self.width)
        return getattr(self, part).place(column, row)

    @contextmanager
    def open(self, opened: h5py.File | None = None) -> Iterator[Reader]:
        """A program may have `opened` the file itself."""
        most_rows = max(_MOST_BAND_BYTES // max(sum(stored.row_bytes for stored in self._stored), 1), 1)
        driver = UNSIEVED if any(stored.transposed for stored in self._stored) else None
        with ExitStack() as stack:
            paths = {stored.path for stored in self._stored}
            files = {
                path: opened or stack.enter_context(open_file(path, driver=driver, rdcc_nbytes=0)) for path in paths
            }
            readers = {stored: stored.reader(files[stored.path], most_rows) for stored in self._stored}

            def values(start: int, stop: int) -> list[np.ndarray]:
                rows = {stored: reader(start, stop) for stored, reader in readers.items()}
                frames = self.x, self.y, self.weight, *(frame for frame in self.derivatives.frames if frame.parts)
                return [frame.values(rows) if frame.parts else np.ones((stop - start, 1)) for frame in frames]

            def read(start: int, stop: int) -> Rows:
                if stop - start <= most_rows:
                    x, targets, weight, *others = values(start, stop)
                else:  # the stored rows hold far more than the columns that are taken
                    parts = [[one.copy() for one in values(*span)] for span in spans.pieces([(start, stop)], most_rows)]
                    x, targets, weight, *others = map(concatenated, zip(*parts, strict=True))
                y = self._as_y(targets, start) if self.task else None
                return Rows(x, y, weight[:, 0].astype(float), self.derivatives.packed(others, self.width))

            yield read

    def keyed(self, part: str) -> Iterator[tuple[str, Columns]]:
        """The datasets of 'x' or 'y', each by the column where it begins."""
        parts = getattr(self, part).parts
        return zip(
            (f"{part}{first}" for first in accumulate((one.width for one in parts), initial=0)), parts, strict=False
        )

    @property
    def _numbering(self) -> dict[str, dict[str, int]]:
        found = ((key, one.decoding.numbering) for part in "xy" for key, one in self.keyed(part))
        return {key: {word: number for number, word in numbering} for key, numbering in found if numbering}

    @property
    def _stored(self) -> list[Stored]:
        frames = self.x, self.y, self.weight, *self.derivatives.frames
        return Frame(tuple(one for frame in frames for one in frame.parts)).stored

    def _as_y(self, values: np.ndarray, start: int) -> np.ndarray:
        if self.task == "multilabel" and (odd := np.argwhere(np.isfinite(values) & (values != 0) & (values != 1))).size:
            row, column = odd[0]
            raise InputError(
                f"{self.place('y', start + row, column)} is {values[row, column]}, but multilabel takes 0 and 1."
            )
        if self.task != "classification":
            return values.astype(float)
        if values.shape[1] == 1:
            return self._as_labels(values[:, 0], start) if values.dtype.kind == "O" else values[:, 0]
        missing, values = np.ma.getmaskarray(np.ma.masked_invalid(values)).any(axis=1), np.asarray(values)
        is_one_hot = ((values == 0) | (values == 1)).all(axis=1) & (values.sum(axis=1) == 1) | missing
        if not is_one_hot.all():
            raise InputError(
                f"{self.y_path}: {self.y.title} has {values.shape[1]} columns, but its row "
                f"{start + is_one_hot.argmin()} is not one-hot. Classes need one label a row; for several targets, "
                "set task: regression or multilabel."
            )
        return np.ma.masked_array(values.argmax(axis=1), missing) if missing.any() else values.argmax(axis=1)

    def _as_labels(self, texts: np.ndarray, start: int) -> np.ndarray:
        labels = np.asarray(texts).tolist()
        if len(longest := max(labels, key=len)) > LONGEST_LABEL:
            raise too_long(longest, self.place("y", start + labels.index(longest), 0))
        return texts.astype(f"U{max(len(longest), 1)}")


def first_hole(files: Iterable[DataFile]) -> str | None:
    """A message about something that was never written."""
    return next((hole for file in files for hole in file.holes), None)


def require_complete(files: Iterable[DataFile]) -> None:
    """Not a part of opening them, since a job may be planned while its data is still being written."""
    if hole := first_hole(files):
        raise InputError(hole)


def signature_of(files: Iterable[DataFile], first: Signature | None = None) -> Signature:
    """That of the first, with what the others add to it."""
    signatures = chain([first] if first else [], (file.signature for file in files))
    return reduce(Signature.refined, signatures)
