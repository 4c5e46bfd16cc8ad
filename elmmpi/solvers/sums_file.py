"""The file of sums, which stands where a file of rows would. docs/formats.md describes it for users."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Never, cast

import h5py
import numpy as np
import xxhash

from elmmpi.base import paths
from elmmpi.base.errors import InputError
from elmmpi.base.settings import Task
from elmmpi.base.wording import listing
from elmmpi.data.data_file import DataFile
from elmmpi.data.hdf5.columns import Frame
from elmmpi.data.hdf5.opening import SUMS_FORMAT, is_sums, open_file
from elmmpi.data.labels import Label, class_array
from elmmpi.data.signature import Signature
from elmmpi.data.summaries import Content
from elmmpi.model import blocks, checked
from elmmpi.model.model_file import LayerOutline, layer_of, outline_of, reading, verify_arrays
from elmmpi.solvers.job import FileRecord

VERSION = 1
PARTS = ("fitted", "held_out")
Reader = Callable[[slice, slice], np.ndarray]


@dataclass(frozen=True)
class Part:
    """The sums of some rows as in `SideSums`, with matrices that are read a rectangle at a time."""

    shift: np.ndarray
    target_shift: np.ndarray
    gram: Reader
    """Only what lies on or above the diagonal has a meaning."""
    cross: Reader
    totals: np.ndarray

    def about(self, shift: np.ndarray, target_shift: np.ndarray) -> "Part":
        """The same rows under other shifts, for as many of the first neurons as there are."""
        d, e = self.shift[: len(shift)] - shift, np.append(0, self.target_shift - target_shift)
        ones, (sums, squares) = self.cross(slice(0, len(shift)), slice(0, 1))[:, 0], self.totals
        moved = ones + sums[0] * d

        def gram(rows: slice, columns: slice) -> np.ndarray:
            return self.gram(rows, columns) + np.outer(d[rows], moved[columns]) + np.outer(ones[rows], d[columns])

        def cross(rows: slice, columns: slice) -> np.ndarray:
            return self.cross(rows, columns) + np.outer(d[rows], sums[columns]) + np.outer(moved[rows], e[columns])

        return Part(
            shift, target_shift, gram, cross, np.array([sums + sums[0] * e, squares + (2 * sums + sums[0] * e) * e])
        )

    def with_outputs(self, places: np.ndarray) -> "Part":
        """With its classes in those places, and zeros for −1."""
        taken = np.append(0, np.where(places < 0, -1, places + 1))

        def cross(rows: slice, columns: slice) -> np.ndarray:
            own = self.cross(rows, slice(0, max(taken[columns].max(), 0) + 1))
            return own[:, taken[columns]] * (taken[columns] >= 0)

        return Part(self.shift, np.zeros(len(places)), self.gram, cross, self.totals[:, taken] * (taken >= 0))


@dataclass(frozen=True)
class Counts:
    """What the sums are of. The file stores it as JSON, so a new field needs a default."""

    rows: int
    held_out: int
    row_sum: str
    labels: Sequence[tuple[Label, float]]
    class_weights: Sequence[tuple[Label, float]]
    totals: Sequence[float]
    """As in a `Content`, and an `Encoding`."""
    sources: Sequence[str] = ()
    """The row sums of the files that went into it, but for small ones."""

    @property
    def classes(self) -> np.ndarray | None:
        return class_array(label for label, _ in self.labels) if self.labels else None


@dataclass(frozen=True, eq=False, kw_only=True)
class SumsFile(DataFile):
    counts: Counts
    own_signature: Signature
    layer_width: int

    @classmethod
    def of(cls, path: str) -> "SumsFile":
        with _opened(path) as file:
            counts, layer = Counts(**json.loads(checked.read_text(file["sums/counts"])[0])), layer_of(file)
            sizes = layer.steps.inputs, counts.classes, len(file["sums/target_shift"])
        signature, none = Signature.of(path, *sizes, layer.column_info, layer.window), Frame()
        task, stamp = cast(Task, layer.task), paths.stamp([path])
        return cls(
            path, path, task, none, none, none, stamp, counts=counts, own_signature=signature, layer_width=sizes[0]
        )

    @property
    def rows(self) -> int:
        return self.counts.rows

    @property
    def width(self) -> int:
        return self.layer_width

    @property
    def y_width(self) -> int:
        return max(len(self.counts.totals) - 1, 1)

    @property
    def signature(self) -> Signature:
        return self.own_signature

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (self.width,)

    @property
    def paths(self) -> list[str]:
        return [self.path]

    @property
    def record(self) -> FileRecord:
        """The same rows are the same file, on whatever ranks they were summed."""
        own = self.counts
        digest, labels = (
            xxhash.xxh3_64_intdigest(f"{own.row_sum} {own.held_out}".encode()),
            tuple(map(tuple, own.labels)),
        )
        content = Content(digest, int(own.row_sum, 16), own.rows, labels=labels, totals=tuple(own.totals))  # type: ignore[arg-type]
        return FileRecord(
            self.path,
            self.path,
            self.stamp,
            own.rows,
            content,
            held_out=own.held_out,
            sources=tuple(int(one, 16) for one in own.sources),
        )

    def open(self, opened: h5py.File | None = None) -> Never:
        raise AssertionError(f"{self.path} has no rows to read")

    def shift(self) -> np.ndarray:
        with self.part(PARTS[0]) as part:
            return part.shift

    def verify(self) -> None:
        verify_arrays(self.path)
        with _opened(self.path) as file:
            for name in ("gram", *(f"{part}/cross" for part in PARTS)):
                blocks.Matrix(file["sums"], name).verify()
        for name in PARTS:
            with self.part(name):
                pass

    @contextmanager
    def part(self, name: str) -> Iterator[Part]:
        with _opened(self.path) as file:
            sums = file["sums"]
            both, diagonal = blocks.Matrix(sums, "gram"), checked.read(sums["held_out/diagonal"])

            def lower(rows: slice, columns: slice) -> np.ndarray:
                values, on = (
                    both.read(columns, rows).T,
                    np.arange(max(rows.start, columns.start), min(rows.stop, columns.stop)),
                )
                values[on - rows.start, on - columns.start] = diagonal[on]
                return values

            shifts = checked.read(sums["shift"]), checked.read(sums["target_shift"])
            cross, totals = blocks.Matrix(sums, f"{name}/cross").read, checked.read(sums[f"{name}/totals"])
            yield Part(*shifts, both.read if name == PARTS[0] else lower, cross, totals)


def write_sums(file: h5py.File, counts: Counts, fitted: Part, held_out: Part) -> None:
    """Beside the layer. The parts have the same shifts, and share one square."""
    file.attrs.update(format=checked.word(SUMS_FORMAT), format_version=VERSION)
    sums, size, diagonal = file.create_group("sums"), len(fitted.shift), np.empty(len(fitted.shift))

    def both(rows: slice, columns: slice) -> np.ndarray:
        if rows != columns:
            return fitted.gram(rows, columns) if rows.start < columns.start else held_out.gram(columns, rows).T
        diagonal[rows] = (own := held_out.gram(rows, rows)).diagonal()
        return np.triu(fitted.gram(rows, rows)) + np.triu(own, 1).T

    blocks.write(sums, "gram", (size, size), both)
    for name, part in zip(PARTS, (fitted, held_out), strict=True):
        blocks.write(sums, f"{name}/cross", (size, part.totals.shape[1]), part.cross)
        checked.write(sums, f"{name}/totals", part.totals)
    for name, values in (
        ("held_out/diagonal", diagonal),
        ("shift", fitted.shift),
        ("target_shift", fitted.target_shift),
    ):
        checked.write(sums, name, values)
    checked.write(sums, "counts", json.dumps(vars(counts)))


def holds_sums(path: str | Path) -> bool:
    with open_file(path) as file:
        return is_sums(file)


def read_layer(path: str | Path) -> LayerOutline:
    """Of a model, or of sums."""
    with open_file(path) as file:
        if not is_sums(file):
            outline_of(file)  # which refuses any other file
            return layer_of(file)
        with reading(file, "sums", VERSION):
            return layer_of(file)


def refuse_sums(files: Iterable[str], purpose: str) -> None:
    if named := list(files):
        raise InputError(f"{purpose} needs the training rows, but {listing(named, 3)} has only their sums.")


@contextmanager
def _opened(path: str) -> Iterator[h5py.File]:
    with open_file(path) as file, reading(file, "sums", VERSION):
        yield file
