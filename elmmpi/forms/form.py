"""What every way to solve must say."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from elmmpi.data.labels import class_codes
from elmmpi.data.table import Table
from elmmpi.parallel.schedule import Schedule
from elmmpi.parallel.spans import Span, Spans
from elmmpi.runs.job_table import Probe
from elmmpi.runs.sources import Source
from elmmpi.solver.equations import Equations
from elmmpi.solver.ridge import Solution
from elmmpi.solver.shared_layer import SharedLayer
from elmmpi.solver.sums import Sums
from elmmpi.state.bundle import Rectangle
from elmmpi.state.records import Job, Pass, Run, Search, target_means

Reused = Sequence[tuple[Span, Source]]
"""Sources whose sums are kept, each with the place of its neurons in the wanted network."""
Steps = tuple[Generator[int, None, None], Callable[[], Spans]]
"""Steps that yield how much of a pass is left, and a function that makes the sums whole and says what is left."""


class Form(ABC):
    """The static methods plan a job from records alone. An instance is one rank's work on it, and is collective."""

    reads_all_rows: ClassVar[bool] = False
    """Whether every solve needs all rows, whatever the sums hold."""
    keeps_rows: ClassVar[bool] = False
    """Whether the ranks hold all rows, and the state with them."""

    @staticmethod
    @abstractmethod
    def can_reuse(run: Run, span: Span, source: Source) -> bool:
        """Whether the sums of a source with the same form, input steps and weights serve for these neurons."""

    @staticmethod
    @abstractmethod
    def missing_work(run: Run, reused: Reused, shift: np.ndarray) -> Job:
        """The passes that the reused sums lack. `shift` is theirs, and NaN for the other neurons."""

    @staticmethod
    @abstractmethod
    def corner(span: Span) -> int:
        """Where on the matrix's diagonal the stored sums of these neurons belong."""

    @staticmethod
    @abstractmethod
    def factored_size(run: Run, span: Span, source: Source) -> int:
        """How much of the matrix the factor of a first, reused source covers."""

    @staticmethod
    def fade(run: Run, source: Source) -> float:
        """The factor on a source's sums."""
        return run.fade_since(source.run)

    @staticmethod
    def with_start(job: Job, placed: Reused) -> Job:
        """With what all sources offer besides their sums."""
        return job

    @staticmethod
    def with_search(job: Job, search: Search | None) -> Job:
        return replace(job, search=search)

    @staticmethod
    def waiting_passes(job: Job) -> int:
        """How many of its last passes wait for its search."""
        return 0

    @staticmethod
    def may_shift(run: Run) -> bool:
        """Whether the equations can undo a shift of H."""
        return True

    def __init__(self, job: Job, sums: Sums, hidden: SharedLayer, table: Table, probe: Probe) -> None:
        self.run, self.sums, self.hidden, self.table, self.probe = job.run, sums, hidden, table, probe

    @abstractmethod
    def steps(self, current: Pass, schedule: Schedule) -> Steps:
        """Stream a pass into the tiles."""

    @abstractmethod
    def equations(self, held_out: Spans) -> Equations:
        """Of the sums as they stand. The `held_out` rows must not count."""

    def rounding_error(self, solution: Solution, cancellation: float) -> float | None:
        """What float32 products have cost the scores, unless the fit measures that itself."""
        return None

    def kept_rows(self) -> Iterator[Rectangle]:
        """This rank's part of the state's matrix 'rows'."""
        return iter(())


def with_fresh_target_shift(run: Run) -> Run:
    """Where no sums of the targets are kept, their shift is free to leave forgotten rows behind."""
    if run.encoding.classes is not None:
        return run
    return replace(run, encoding=replace(run.encoding, target_shift=target_means(run.files)))


def for_outputs(run: Run, old: Run, values: np.ndarray) -> np.ndarray:
    """The `old` run's columns, for the outputs of `run`. A new class gets zeros, and one that has left is dropped."""
    if old.encoding.classes is None or run.encoding.classes is None:
        return values
    codes = class_codes(run.encoding.classes, old.encoding.classes)
    return values[:, codes] * (codes >= 0)


def side_for_outputs(run: Run, old: Run, sums: np.ndarray) -> np.ndarray:
    """Likewise for side sums, whose first column is that of the ones."""
    if old.encoding.classes is None:
        return sums
    return np.column_stack([sums[:, 0], for_outputs(run, old, sums[:, 1:])])
