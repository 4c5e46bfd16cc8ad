"""Earlier networks that a run builds on, and the rows and the sums that their states hold."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise, product
from pathlib import Path

import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.data.table import Reader, Rows
from elmmpi.linalg.tiles.bundle import Bundle
from elmmpi.model.model import ModelOutline
from elmmpi.model.model_file import read_hidden, read_outline
from elmmpi.model.record import Training
from elmmpi.solvers.job import Run
from elmmpi.solvers.sums import SideSums
from elmmpi.training.config.schema import default_state_folder
from elmmpi.training.state.folder import Finished, Snapshot, StateFolder

_OF_NEURONS = {"gram": (True, True), "hidden": (False, True), "cross": (True, False)}
"""Whether a matrix has a row, and a column, for each neuron."""
_LONGEST_READ = 4096


@dataclass(frozen=True)
class Source:
    """Neurons to keep, and the work on them that can be kept too."""

    neurons: int
    model: Path | None = None
    snapshot: Snapshot | None = None
    finished: Finished | None = None
    """Names the factor, which is in the snapshot's state."""

    @classmethod
    def of(cls, snapshot: Snapshot, finished: Finished | None = None) -> "Source":
        return cls(snapshot.job.run.neurons, None, snapshot, finished)

    @property
    def run(self) -> Run:
        assert self.snapshot
        return self.snapshot.job.run

    def hidden(self, start: int, stop: int, height: int) -> np.ndarray:
        """Some of its neurons, packed."""
        if self.snapshot:
            return self.snapshot.bundle.read("hidden", slice(0, height), slice(start, stop))
        assert self.model
        return read_hidden(self.model, start, stop).packed(np.empty((height, stop - start)))


def training_record(path: Path, outline: ModelOutline) -> Training:
    if "training" not in outline.record:
        raise InputError(f"{path} does not say how it was trained: it lacks /run/training.")
    return outline.record["training"]


def record_if_readable(model: Path) -> Training | None:
    """The training record of the model at an output, unless there is none or it is damaged."""
    try:
        return read_outline(model).record.get("training")
    except InputError:
        return None


def state_of(model: Path, outline: ModelOutline) -> Source | None:
    """The finished state that belongs to a model, if it is where the model says or where it would be by default."""
    training = training_record(model, outline)
    stated = [Path(os.path.realpath(model)).parent / training["state"]] if training["state"] else []
    for state in map(StateFolder, [*stated, default_state_folder(model)]):
        if (finished := state.manifest().finished) and finished.run_id == training["id"]:
            return Source.of(state.result(finished), finished)
    return None


def belongs_to(training: Training | None, run_id: str) -> bool:
    """A model is written just before its state is committed, so it may be one step ahead."""
    return training is None or run_id in (training["id"], training["replaces"])


@dataclass(frozen=True)
class StoredFile:
    """Rows in a state of the dual form, where any new W needs them all again while their files may be purged."""

    snapshot: Snapshot
    first: int
    rows: int
    path: str
    takes_gaps: bool = True
    """They were checked before they were stored."""
    derivative_width: int = 0
    has_checked_itself: bool = False

    @property
    def width(self) -> int:
        return self.snapshot.job.run.encoding.steps.inputs

    @property
    def y_width(self) -> int:
        return self.snapshot.job.run.encoding.y_width

    def place(self, part: str, row: int, column: int) -> str:
        return f"{self.path}, as kept in the state: {part}[{row}, {column}]"

    @contextmanager
    def open(self) -> Iterator[Reader]:
        yield self._read

    def _read(self, start: int, stop: int) -> Rows:
        encoding, rows = self.snapshot.job.run.encoding, slice(self.first + start, self.first + stop)
        end = self.width + self.y_width + 1
        values, context = np.hsplit(
            self.snapshot.bundle.read("rows", rows, slice(0, end + encoding.context_width)), [end]
        )
        y = values[:, self.width : -1]
        if encoding.classes is not None:
            y = encoding.classes[y[:, 0].astype(int)]  # only rows with weight 0 have an unknown label
        return Rows(values[:, : self.width], y, values[:, -1], context=context if encoding.context_width else None)


def stored_files(snapshot: Snapshot) -> dict[int, StoredFile]:
    """By the digests of the files that they came from."""
    run, first, files = snapshot.job.run, 0, {}
    for record in run.files if len(snapshot.bundle.index["rows"]) else ():
        files[record.digest] = StoredFile(snapshot, first, record.rows, record.path)
        first += record.rows
    return files


@dataclass(frozen=True)
class _Kept(Bundle):
    """Stored sums, seen as those of a network with only some of the neurons."""

    whole: Bundle
    neurons: np.ndarray
    """They ascend, so the upper triangle stays the upper one."""

    def add_to(self, out: np.ndarray, matrix: str, top: int, left: int) -> None:
        axes = zip((top, left), out.shape, _OF_NEURONS[matrix], strict=True)
        wanted = (self.neurons[at : at + size] if is_cut else np.arange(at, at + size) for at, size, is_cut in axes)
        for (down, rows), (across, columns) in product(*map(_runs, wanted)):
            values = self.whole.read(matrix, slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1))
            out[down, across] += values[np.ix_(rows - rows[0], columns - columns[0])]


def pruned(snapshot: Snapshot, neurons: np.ndarray) -> Snapshot:
    """Its run is the same in all but the sizes of its groups, so only a solve may be made from it."""
    job, run, side = snapshot.job, snapshot.job.run, snapshot.job.side_sums
    parts = [part for group in run.groups for part in group.parts()]
    sizes = np.diff(np.searchsorted(neurons, np.cumsum([0, *(part.size for part in parts)]))).tolist()
    groups = tuple(part.resized(size) for part, size in zip(parts, sizes, strict=True) if size)
    side = SideSums(side.shift[neurons], side.cross[neurons] if len(side.cross) else side.cross, side.totals)
    lost = job.subtracted and (job.subtracted[0], job.subtracted[1] * len(neurons) / run.neurons, *job.subtracted[2:])
    job = replace(job, run=replace(run, groups=groups), side_sums=side, subtracted=lost)
    return Snapshot(job, _Kept(snapshot.bundle.path, snapshot.bundle.index, snapshot.bundle, neurons))


def _runs(indices: np.ndarray) -> list[tuple[slice, np.ndarray]]:
    """Those that are near enough to be read at once, with their places."""
    edges = [*np.unique(indices // _LONGEST_READ, return_index=True)[1].tolist(), len(indices)]
    return [(slice(start, stop), indices[start:stop]) for start, stop in pairwise(edges)]
