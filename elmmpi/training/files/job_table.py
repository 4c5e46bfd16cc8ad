"""The files of a job as one table. Collective."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Never

import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.paths import stamp
from elmmpi.base.spans import Spans
from elmmpi.base.wording import listing
from elmmpi.data.data_file import DataFile
from elmmpi.data.summaries import thinned
from elmmpi.data.table import Rows, RowSource, Table
from elmmpi.solvers.choice import SOLVERS
from elmmpi.solvers.job import Job, Run, rows_of
from elmmpi.solvers.solver import Probe
from elmmpi.solvers.sums_file import SumsFile
from elmmpi.training.context import Context
from elmmpi.training.files.scanning import FoundFiles, look_where_last_seen, open_pairs, scan_files
from elmmpi.training.state.sources import Source, StoredFile, stored_files

_PROBED_STRETCHES, _PROBED_ROWS, _PROBED_VALUES = 32, 4096, 2**22


class MissingRows(InputError):
    def __init__(self, paths: Sequence[str], why: str = "") -> None:
        super().__init__(paths, why)

    def __str__(self) -> str:
        return (
            f"This command must read rows that are missing: {listing(self.args[0])}.{self.args[1]} Put each file back, "
            "or list it under data.train where it is now; or start afresh with train --restart."
        )


class FileChanged(InputError):
    """Files hold the right rows, but may not have done so while they were read."""

    def __init__(self, files: dict[int, DataFile]) -> None:
        super().__init__(
            f"{listing(file.path for file in files.values())} keeps being written or touched during the run."
        )
        self.files = files


@dataclass(frozen=True)
class _Unread:
    """Holds the place of a file that the job does not read."""

    path: str
    rows: int
    width: int
    y_width: int = 1
    takes_gaps: bool = False
    derivative_width: int = 0
    has_checked_itself: bool = False

    def open(self) -> Never:
        raise AssertionError(f"{self.path} was not to be read")

    def place(self, part: str, row: int, column: int) -> str:
        return self.path


def job_table(context: Context, job: Job, found: FoundFiles, sources: Sequence[Source]) -> Table:
    """The files that it reads must be at hand, or kept in a source's state."""
    run, records = job.run, [*job.run.files, *job.leaving]
    table = Table([_Unread(record.path, record.rows, run.encoding.steps.inputs) for record in records])
    why = SOLVERS[run.form].why_all_rows
    wanted = [span for one in job.passes for span in one.spans] if why is None else [(0, run.rows)]
    wanted = spans.union(wanted + (job.search.rows if job.search else []))
    needed = [record for index, record in enumerate(records) if spans.within(wanted, *table.span(index))]

    kept = _kept(sources)
    if unlisted := [record for record in needed if record.digest not in kept and record.digest not in found.by_digest]:
        look_where_last_seen(context, found, unlisted, run)
    at_hand: dict[int, RowSource] = {**found.by_digest, **kept}
    if missing := [record.path for record in needed if record.digest not in at_hand]:
        raise MissingRows(missing, why or "")
    read = {record.digest: at_hand[record.digest] for record in needed}
    files = [read.get(record.digest, unread) for record, unread in zip(records, table.files, strict=True)]
    return Table(files, context.config.data.missing == "skip", [record.fade for record in records])


def table_at_hand(context: Context, run: Run, found: FoundFiles, sources: Sequence[Source]) -> tuple[Table, Spans]:
    """The run's files as a table, and the rows of it that can be read."""
    kept = _kept(sources)
    for record in run.files:
        if record.digest not in kept and record.digest not in found.by_digest:
            with suppress(InputError):  # another file has taken its place
                look_where_last_seen(context, found, [record], run)
    of_rows = {digest: file for digest, file in found.by_digest.items() if not isinstance(file, SumsFile)}
    at_hand: dict[int, RowSource] = {**of_rows, **kept}
    files = [at_hand.get(one.digest, _Unread(one.path, one.rows, run.encoding.steps.inputs)) for one in run.files]
    return Table(files, context.config.data.missing == "skip"), rows_of(run.files, set(at_hand))


def prober(context: Context, run: Run, found: FoundFiles, sources: Sequence[Source]) -> Probe:
    """From the sample, which most states lack, or else from the files. If they are gone, rows are made up."""
    count, random = min(max(_PROBED_VALUES // len(run.ignored), 64), _PROBED_ROWS), np.random.default_rng(0)

    def read(table: Table, among: Spans) -> Rows:
        starts = np.linspace(0, spans.total(among), _PROBED_STRETCHES, endpoint=False).astype(int).tolist()
        stretches = spans.portions(among, ((start, start + count // _PROBED_STRETCHES) for start in starts))
        parts = [block.rows[block.rows.weight > 0] for block in table.blocks(spans.union(chain(*stretches)))]
        if not any(len(part.x) for part in parts):
            return made_up()
        x, y, weight = (
            [part.x for part in parts],
            [thinned(np.asarray(part.y)) for part in parts],
            [part.weight for part in parts],
        )
        rows = Rows(np.concatenate(x), np.concatenate(y), np.concatenate(weight))
        return rows[random.permutation(len(rows.x))]

    def made_up() -> Rows:
        inputs, encoding = run.inputs, run.encoding
        x = inputs.mean + inputs.deviation * random.standard_normal((count, len(run.ignored)))
        y = np.tile(thinned(encoding.target_shift[None]), (count, 1))
        return Rows(
            x.clip(inputs.low, inputs.high),
            y if encoding.classes is None else np.resize(encoding.classes, count),
            np.ones(count),
        )

    @cache
    def probe() -> Rows:
        if len(run.sample) and not run.forgotten:
            return run.sample.rows
        table, among = table_at_hand(context, run, found, sources)
        return context.team.on_root(lambda: read(table, among))

    return probe


def _kept(sources: Sequence[Source]) -> dict[int, StoredFile]:
    return {key: one for source in sources if source.snapshot for key, one in stored_files(source.snapshot).items()}


def require_unchanged_files(context: Context, job: Job, table: Table) -> None:
    """Rows count only if nothing has happened to their file since it was last known to be the scanned one."""
    records, touched = [*job.run.files, *job.leaving], {}
    files = {index: file for index, file in enumerate(table.files) if isinstance(file, DataFile)}
    stamps = context.team.on_root(lambda: {index: stamp(file.paths) for index, file in files.items()})
    for index, file in ((index, file) for index, file in files.items() if stamps[index] != file.stamp):
        again = [] if stamps[index] == "missing" else open_pairs(context, [(file.path, file.y_path)], job.run.signature)
        if [record.digest for record in scan_files(context, again).records] != [records[index].digest]:
            raise InputError(
                f"{listing(file.paths, 3)} {'changed' if again else 'vanished'} during the run. Put it back and "
                "run the same command, or start afresh with --restart."
            )
        touched[records[index].digest] = again[0]
    if touched:
        raise FileChanged(touched)
