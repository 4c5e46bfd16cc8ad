"""A solver's checkpoints, in the state of the command that runs it."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from elmmpi.data.table import Table
from elmmpi.linalg.tiles.bundle import Bundle, Rectangle
from elmmpi.solvers.job import Factoring, Job, SecondSums
from elmmpi.training.context import Context
from elmmpi.training.files.job_table import require_unchanged_files
from elmmpi.training.state.checkpoints import Checkpointer
from elmmpi.training.state.folder import StateFolder
from elmmpi.training.state.sources import Source

T = TypeVar("T")


@dataclass(frozen=True)
class JobSaver:
    """The `Saver` of one job. Rows count only while their files are unchanged, so it checks those first."""

    context: Context
    checkpointer: Checkpointer
    table: Table
    first_source: Source | None
    factored: int
    """How much of the matrix that source's factor covers."""

    @property
    def resumed(self) -> Job | None:
        return self.checkpointer.resumed.job if self.checkpointer.resumed else None

    @property
    def factoring(self) -> Factoring | None:
        return self.checkpointer.factoring

    def paced(self, steps: Generator[T, None, None], save: Callable[[], None]) -> Iterator[T]:
        return self.checkpointer.paced(steps, save)

    def save_sums(self, job: Job, matrices: Mapping[str, Iterable[Rectangle]]) -> None:
        require_unchanged_files(self.context, job, self.table)
        self.checkpointer.checkpoint(sums=self.checkpointer.write("sums", matrices, job))

    def save_job(self, job: Job) -> None:
        require_unchanged_files(self.context, job, self.table)
        self.checkpointer.amend(job)

    def save_factor(self, factor: Iterable[Rectangle], factoring: Factoring) -> None:
        self.checkpointer.keep_factor(self.checkpointer.write("factor", {"factor": factor}, None), factoring)

    def save_second(
        self, job: Job, table: Table, matrices: Mapping[str, Iterable[Rectangle]], record: SecondSums
    ) -> None:
        require_unchanged_files(self.context, job, table)
        self.checkpointer.keep_second(self.checkpointer.write("second", matrices, record))

    def second(self) -> tuple[Bundle, SecondSums] | None:
        state, name = self.checkpointer.state, self.checkpointer.unfinished and self.checkpointer.unfinished.second
        return self.context.team.on_root(lambda: state.second(name)) if state and name else None

    def sums(self) -> Bundle | None:
        last = self.checkpointer.last_sums()
        return last.bundle if last else None

    def factor(self) -> Bundle:
        state, unfinished = self.checkpointer.state, self.checkpointer.unfinished
        assert state and unfinished and unfinished.factor
        return self.context.team.on_root(partial(state.bundle, unfinished.factor))

    def earlier_factor(self, damping: float) -> tuple[int, Bundle] | None:
        source = self.first_source
        if not (
            self.factored and source and source.snapshot and source.finished and source.finished.damping == damping
        ):
            return None
        state = StateFolder(source.snapshot.bundle.path.parent)
        return self.factored, self.context.team.on_root(partial(state.bundle, source.finished.factor))
