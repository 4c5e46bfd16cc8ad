"""Scanning a run's files, and checking what they hold. All of it is collective."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from elmmpi.data.data_file import DataFile, require_complete
from elmmpi.data.scan import Findings, Scan
from elmmpi.data.table import Table
from elmmpi.files.paths import stamp
from elmmpi.parallel import spans
from elmmpi.parallel.pacing import paced
from elmmpi.runs.checkpoints import Checkpointer
from elmmpi.runs.context import Context
from elmmpi.settings.errors import InputError
from elmmpi.settings.wording import counted, listing
from elmmpi.state.records import FileRecord, ScanRecord


@dataclass(frozen=True)
class Scanned:
    files: list[DataFile]
    records: list[FileRecord]
    """One for each file."""
    findings: Findings
    read_seconds: float = 0.0
    """That a row took, on one rank."""


def table_of(context: Context, files: Sequence[DataFile]) -> Table:
    return Table(files, context.config.data.missing == "skip")


def scan_files(
    context: Context, files: Sequence[DataFile], checkpointer: Checkpointer | None = None, large_sample: bool = False
) -> Scanned:
    """Only a command's main scan has a `checkpointer`. Resumed, it keeps to the files that it began with."""
    checkpointer = checkpointer if checkpointer and checkpointer.state and not checkpointer.resumed else None
    files, before = _take_up(context, list(files), checkpointer.resumed_scan if checkpointer else None)
    if not files:
        return Scanned([], [], Findings())
    require_complete(files)
    team, table = context.team, table_of(context, files)
    scan, began = Scan(team, table, before, large_sample), time.monotonic()

    def save() -> None:
        assert checkpointer
        record = ScanRecord({file.path: file.stamp for file in files}, scan.findings())
        checkpointer.checkpoint(scan=checkpointer.write("scan", {}, record))

    with context.console.phase("scan"), context.console.meter("Scan", table.rows, "rows") as report:
        for done in checkpointer.paced(scan.steps(), save) if checkpointer else paced(team, scan.steps()):
            report(done)
        seconds = team.broadcast(time.monotonic() - began)
        findings = scan.findings()
    if touched := team.on_root(lambda: [file.path for file in files if stamp(file.paths) != file.stamp]):
        raise InputError(f"{listing(touched)} changed or vanished during the scan. Run again once it is complete.")
    records = [
        FileRecord(file.path, file.y_path, file.stamp, file.rows, findings.content(index))
        for index, file in enumerate(files)
    ]
    read = table.rows - (spans.total(before.rows) if before else 0)
    return Scanned(files, records, findings, seconds * team.size / max(read, 1))


def _take_up(
    context: Context, files: list[DataFile], record: ScanRecord | None
) -> tuple[list[DataFile], Findings | None]:
    if record is None:
        return files, None
    listed = {file.path: file for file in files}
    if changed := [path for path, seen in record.stamps.items() if path not in listed or listed[path].stamp != seen]:
        context.console.note(f"{listing(changed)} changed or moved since the checkpoint, so the scan starts again.")
        return files, None
    note_left_for_update(context, [path for path in listed if path not in record.stamps])
    return [listed[path] for path in record.stamps], record.findings


def note_left_for_update(context: Context, paths: Sequence[str]) -> None:
    if paths:
        context.console.warn(f"Not part of this run, and left for `update` to add: {listing(paths)}.")


def require_distinct(records: Sequence[FileRecord]) -> None:
    seen: dict[int, FileRecord] = {}
    for record in records:
        if (twin := seen.setdefault(record.content.row_sum or record.digest, record)) is not record:
            raise InputError(
                f"{record.path} holds the same rows as {twin.path}. List them once, or they would count twice."
            )


def require_rows(context: Context, records: Sequence[FileRecord]) -> None:
    """Say how many rows were skipped, and refuse if none is left."""
    skipped, names = sum(record.content.skipped for record in records), listing(record.path for record in records)
    if not any(record.content.kept for record in records):
        cause = "missing values" if skipped == sum(record.rows for record in records) else "weight 0"
        raise InputError(f"{names}: no rows are left, because all have {cause}.")
    if skipped:
        context.console.note(f"Skipped {counted(skipped, 'row')} with missing values in {names}.")
