"""One command's hold on its output: the locks, the manifest, and when and where to save."""

import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from elmmpi.base.errors import ElmError, InputError, Stopped
from elmmpi.base.lock import Lock
from elmmpi.base.writing import remove_leftovers
from elmmpi.linalg.tiles.bundle import BundleName, Damaged, Rectangle, amend_bundle, write_bundle
from elmmpi.model.record import Request
from elmmpi.parallel.pacing import paced
from elmmpi.parallel.team import Team
from elmmpi.solvers.job import Factoring, Job
from elmmpi.training.config.schema import EARLIER_DEFAULTS, Config
from elmmpi.training.context import Context, open_context
from elmmpi.training.planning.limits import require_writable_outputs
from elmmpi.training.state.folder import Manifest, ScanRecord, Snapshot, StateFolder, Unfinished, to_plain

T = TypeVar("T")
PROGRESS_VARIABLE = "ELMMPI_PROGRESS_FILE"


class Checkpointer:
    """All methods are collective."""

    def __init__(self, context: Context, request: Request) -> None:
        self._team, self._console, self._output = context.team, context.console, context.config.output
        self.request = request
        self.state = StateFolder(folder) if (folder := context.config.output.state_folder) else None
        self.manifest = Manifest()
        self.unfinished: Unfinished | None = None
        """This command's last checkpoint, from this job or an earlier one."""
        self.resumed: Snapshot | None = None
        self.resumed_scan: ScanRecord | None = None
        self._locks: list[Lock] = []
        self._earlier_seconds, self._saved_at = 0.0, time.monotonic()
        self.cost = 0.0
        """The seconds that the last checkpoint took, or that the first is expected to."""

    @property
    def seconds(self) -> float:
        """That this command has taken, over all its jobs."""
        return self._earlier_seconds + self._console.elapsed

    @property
    def factoring(self) -> Factoring | None:
        return self.unfinished.factoring if self.unfinished else None

    def adopt(self, unfinished: Unfinished, sums: Snapshot | None) -> None:
        """Take an earlier job's checkpoint for this command's."""
        state, scan = self.state, unfinished.scan
        self.unfinished, self._earlier_seconds, self.resumed = unfinished, unfinished.seconds, sums
        self.resumed_scan = self._team.on_root(lambda: state.scan(scan)) if state and scan else None

    def paced(self, steps: Generator[T, None, None], save: Callable[[], None]) -> Iterator[T]:
        """The steps, with a pause to `save` whenever a checkpoint is due, and before a stop."""

        def saving() -> None:
            began = time.monotonic()
            save()
            self._saved_at = time.monotonic()
            self.cost = self._saved_at - began

        def is_due() -> bool:
            return time.monotonic() - self._saved_at >= self._output.checkpoint_interval(self.cost)

        return paced(self._team, steps, saving, is_due)

    def write(self, kind: str, matrices: Mapping[str, Iterable[Rectangle]], record: object) -> BundleName | None:
        """A bundle that nothing names yet, if there is a state."""
        if not self.state:
            return None
        with self._console.phase("state"):
            plain = to_plain(record) if record and self._team.is_root else None
            return write_bundle(self._team, self.state.path, kind, matrices, plain)

    def amend(self, job: Job) -> None:
        """Commit a later job with the sums of the last checkpoint, if there is a state."""
        state, name = self.state, self.unfinished.sums if self.unfinished else None
        if state and name:
            with self._console.phase("state"):
                amended = self._team.on_root(lambda: amend_bundle(state.path, name, to_plain(job)))
            self.checkpoint(sums=amended)

    def checkpoint(self, scan: BundleName | None = None, sums: BundleName | None = None) -> None:
        """Commit a bundle, if there is a state.

        With none, the state only remembers the command. A job script drops --restart when it requeues, so that must be
        known before anything can kill us.
        """
        if self.state:
            second = self.unfinished.second if self.unfinished and sums else None  # it says itself which rows it has
            seconds, fitted = (
                self._team.broadcast(self.seconds),
                self.unfinished.fitted if self.unfinished and sums else None,
            )
            self._commit_unfinished(Unfinished(self.request, seconds, scan, sums, second=second, fitted=fitted))

    def keep_as_fitted(self) -> None:
        """The sums of the last checkpoint stay beside those of later ones."""
        assert self.unfinished
        self._commit_unfinished(replace(self.unfinished, fitted=self.unfinished.sums))

    def keep_factor(self, factor: BundleName | None, factoring: Factoring) -> None:
        """Commit a factor beside the last checkpoint's sums. Any later checkpoint drops it."""
        if factor and self.unfinished:
            seconds = self._team.broadcast(self.seconds)
            self._commit_unfinished(replace(self.unfinished, seconds=seconds, factor=factor, factoring=factoring))

    def keep_targets(self, targets: BundleName | None) -> None:
        """Likewise, the weights of the targets that are solved."""
        if targets and self.unfinished:
            self._commit_unfinished(replace(self.unfinished, targets=targets))

    def keep_second(self, second: BundleName | None) -> None:
        """Commit a second pass. It has the factor that it began with."""
        if second and self.unfinished:
            seconds = self._team.broadcast(self.seconds)
            self._commit_unfinished(
                replace(self.unfinished, seconds=seconds, factor=None, factoring=None, second=second)
            )

    def last_sums(self) -> Snapshot | None:
        """Those of this command's last checkpoint."""
        state, name = self.state, self.unfinished and self.unfinished.sums
        return self._team.on_root(lambda: state.snapshot(name)) if state and name else None

    def commit(self, manifest: Manifest) -> None:
        def replace_manifest() -> None:
            assert self.state
            self.confirm_locks()
            self.state.commit(manifest)
            if manifest.unfinished.holds_work if manifest.unfinished else manifest.finished:
                self.state.remove_unused(manifest)

        self._team.on_root(replace_manifest)
        self.manifest, self.unfinished = manifest, manifest.unfinished

    def confirm_locks(self) -> None:
        """Not collective: only the root holds them."""
        for lock in self._locks:
            lock.confirm()

    def _commit_unfinished(self, unfinished: Unfinished) -> None:
        self.commit(replace(self.manifest, unfinished=unfinished))
        if unfinished.holds_work and self._team.is_root and (mark := os.environ.get(PROGRESS_VARIABLE)):
            with suppress(OSError):
                Path(mark).touch()  # tells the job script that a requeue is worth it

    def _take_output(self, stack: ExitStack, afresh: bool) -> Manifest:
        model = Path(self._output.model)
        self._locks = [stack.enter_context(Lock(path)) for path in [model, *([self.state.path] if self.state else [])]]
        remove_leftovers(model)
        if not self.state:
            return Manifest()
        stack.callback(self._tidy, self.state, self.state.bundle_folders())
        try:
            return self.state.manifest()
        except Damaged:
            if not afresh:
                raise
            return Manifest()

    def _tidy(self, state: StateFolder, earlier: set[str]) -> None:
        """Leave no half-written bundle, whatever has ended the run. `earlier` ones may only lack their manifest."""
        with suppress(ElmError, OSError):
            self.confirm_locks()
            manifest = state.manifest()
            state.remove_unused(manifest, spared=earlier if manifest == Manifest() else ())
            state.path.rmdir()  # if it is empty


@contextmanager
def open_run(
    team: Team, config: Config, arguments: Request, afresh: bool = False
) -> Iterator[tuple[Context, Checkpointer]]:
    """`arguments` name the command too. With `afresh`, a damaged state is no obstacle. Collective."""
    with open_context(team, config) as context, ExitStack() as stack:
        checkpointer = Checkpointer(context, request_for(config, arguments))
        team.on_root(lambda: require_writable_outputs(config, arguments["command"] == "sums"))
        found = checkpointer.manifest = team.on_root(lambda: checkpointer._take_output(stack, afresh))
        try:
            yield context, checkpointer
        except InputError:
            if checkpointer.manifest != found and checkpointer.unfinished and not checkpointer.unfinished.holds_work:
                checkpointer.commit(found)  # a restart that is refused drops nothing
            raise
        except Stopped:
            if not checkpointer.state:
                raise ElmError("Stopped on request. There is no checkpoint, because output.state is false.") from None
            if not checkpointer.unfinished:
                checkpointer.checkpoint()
            raise Stopped(f"Stopped on request. The same command goes on from {checkpointer.state.path}.") from None


def request_for(config: Config, arguments: Request) -> Request:
    files = config.data.train.model_dump(mode="json", include={"file", "y_file"})
    files = {f"data.train.{key}": files[key] for key in files}
    return arguments | config.deciding() | files | {EARLIER_DEFAULTS: config.earlier_defaults()}
