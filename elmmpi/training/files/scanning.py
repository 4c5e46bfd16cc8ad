"""Scanning a run's files, and finding which of those at hand it has summed. All of it is collective."""

import os
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from elmmpi.base import paths, spans
from elmmpi.base.errors import InputError
from elmmpi.base.paths import stamp
from elmmpi.base.wording import counted, listing
from elmmpi.base.writing import require_apart
from elmmpi.data.data_file import DataFile, require_complete
from elmmpi.data.entries import FilePair, list_files, open_entry, open_files
from elmmpi.data.scan import Findings, Scan
from elmmpi.data.series.window import Window
from elmmpi.data.series.windowed_file import remarks_on
from elmmpi.data.signature import Signature
from elmmpi.data.summaries import Moments
from elmmpi.data.table import Table
from elmmpi.parallel.pacing import paced
from elmmpi.solvers.job import FileRecord, Run
from elmmpi.solvers.sums_file import SumsFile, holds_sums
from elmmpi.training.context import Context
from elmmpi.training.files.windows import as_the_config_asks
from elmmpi.training.state.checkpoints import Checkpointer
from elmmpi.training.state.folder import ScanRecord


@dataclass(frozen=True)
class Scanned:
    files: list[DataFile]
    records: list[FileRecord]
    """One for each file."""
    findings: Findings
    read_seconds: float = 0.0
    """That a row took, on one rank."""

    @property
    def moments(self) -> Moments:
        """There must be a row."""
        assert self.findings.inputs
        return self.findings.inputs

    def timed(self, context: Context) -> Context:
        return replace(context, machine=replace(context.machine, read_seconds=self.read_seconds))


def table_of(context: Context, files: Sequence[DataFile]) -> Table:
    return Table(files, context.config.data.missing == "skip")


def scan_files(
    context: Context, files: Sequence[DataFile], checkpointer: Checkpointer | None = None, large_sample: bool = False
) -> Scanned:
    """Only a command's main scan has a `checkpointer`. Resumed, it keeps to the files that it began with."""
    if sums := [file for file in files if isinstance(file, SumsFile)]:
        with context.console.phase("scan"):
            context.team.shared(SumsFile.verify, sums)
        rows = scan_files(
            context, [file for file in files if not isinstance(file, SumsFile)], checkpointer, large_sample
        )
        return replace(rows, files=[*rows.files, *sums], records=[*rows.records, *(file.record for file in sums)])
    checkpointer = checkpointer if checkpointer and checkpointer.state and not checkpointer.resumed else None
    files, before = _take_up(context, list(files), checkpointer.resumed_scan if checkpointer else None)
    if not files:
        return Scanned([], [], Findings())
    require_complete(files)
    for remark in remarks_on(files):
        context.console.warn(remark)
    team, table = context.team, table_of(context, files)
    scan, began = Scan(team, table, before, large_sample), time.monotonic()

    def save() -> None:
        assert checkpointer
        record = ScanRecord({file.path: file.stamp for file in files}, scan.findings(), files[0].signature.window)
        checkpointer.checkpoint(scan=checkpointer.write("scan", {}, record))

    with context.console.phase("scan"), context.console.meter("Scan", table.rows, "rows") as report:
        for done in checkpointer.paced(scan.steps(), save) if checkpointer else paced(team, scan.steps()):
            report(done)
        seconds = team.broadcast(time.monotonic() - began)
        findings = scan.findings()
    require_untouched(context, files)
    records = [
        FileRecord(file.path, file.y_path, file.stamp, file.rows, findings.content(index))
        for index, file in enumerate(files)
    ]
    read = table.rows - (spans.total(before.rows) if before else 0)
    return Scanned(files, records, findings, seconds * team.size / max(read, 1))


def require_untouched(context: Context, files: Sequence[DataFile]) -> None:
    if touched := context.team.on_root(lambda: [file.path for file in files if stamp(file.paths) != file.stamp]):
        raise InputError(f"{listing(touched)} changed or vanished during the scan. Run again once it is complete.")


def _take_up(
    context: Context, files: list[DataFile], record: ScanRecord | None
) -> tuple[list[DataFile], Findings | None]:
    if record is None or (files and record.window != files[0].signature.window):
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
    for record, key in ((one, key) for one in records for key in {one.content.row_sum or one.digest, *one.sources}):
        if (twin := seen.setdefault(key, record)) is not record:
            which = "the same rows" if record.content.row_sum == twin.content.row_sum else "some of the same rows"
            raise InputError(f"{record.path} holds {which} as {twin.path}. List them once, or they would count twice.")


def require_rows(context: Context, records: Sequence[FileRecord], kind: str = "rows") -> None:
    """Say how many rows were skipped and how many gaps are filled, and refuse if none is left."""
    skipped, names = sum(record.content.skipped for record in records), listing(record.path for record in records)
    if not any(record.content.kept for record in records):
        cause = "missing values" if skipped == sum(record.rows for record in records) else "weight 0"
        if (window := context.config.data.window) and window.future:
            cause = f"missing values, weight 0 or a series of under {window.past + window.future:,} steps"
            cause += f". A file that goes on from another must begin with its last {window.past + window.future - 1:,}"
        raise InputError(f"{names}: no {kind} are left, because all have {cause}.")
    if skipped:
        context.console.note(f"Skipped {counted(skipped, 'row')} with missing values in {names}.")
    if gaps := sum(record.content.gaps for record in records):
        context.console.note(f"Filling {counted(gaps, 'gap')} in the inputs of {names}.")


@dataclass
class FoundFiles:
    by_digest: dict[int, DataFile] = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)
    """Paths of the files that are none of the recorded ones."""
    new: list[FileRecord] = field(default_factory=list)
    """Those of them that were scanned."""
    findings: Findings = field(default_factory=Findings)

    @classmethod
    def of(cls, scanned: Scanned) -> "FoundFiles":
        return cls({record.digest: file for record, file in zip(scanned.records, scanned.files, strict=True)})

    def refreshed(self, record: FileRecord) -> FileRecord:
        """The record with the place where the file is now."""
        file = self.by_digest.get(record.digest)
        return replace(record, path=file.path, y_path=file.y_path, stamp=file.stamp, home=None) if file else record


def training_files(context: Context, window: Window | None = None) -> list[DataFile]:
    """For a first run: everything that the config lists must be there. It chooses a window, unless one is given."""
    config, team = context.config, context.team
    pairs = team.on_root(lambda: list_files(config.data.train))
    if sums := _sums_among(context, pairs):
        return _opened_beside(context, sums, pairs, sums[0].signature, None)
    files = _usable(context, open_entry(team, config.data.train, config.task, missing=config.data.missing))
    with context.console.phase("pilots") if config.data.window else nullcontext():
        return as_the_config_asks(team, config, files, window)


def listed_files(
    context: Context,
    known: Sequence[FileRecord],
    home: str,
    like: Signature | None = None,
    window: Window | None = None,
) -> list[DataFile]:
    """For a later run: a listed file may be gone, if it is one of the `known`."""
    entry = context.config.data.train
    places = sorted({place for record in known for pair in aliases(context, home, record) for place in pair})

    def present(patterns: Sequence[str]) -> list[str]:
        return [pattern for pattern in patterns if not paths.would_match(pattern, places) or paths.matches(pattern)]

    def pairs() -> list[tuple[str, str]]:
        return list_files(entry.model_copy(update={"file": present(entry.file), "y_file": present(entry.y_file or ())}))

    return open_pairs(context, context.team.on_root(pairs), like, window)


def open_pairs(
    context: Context, pairs: Sequence[tuple[str, str]], like: Signature | None, window: Window | None = None
) -> list[DataFile]:
    return _opened_beside(context, _sums_among(context, pairs), pairs, like, window)


def _opened_beside(
    context: Context, sums: list[SumsFile], pairs: Sequence[FilePair], like: Signature | None, window: Window | None
) -> list[DataFile]:
    """The `sums` are those among the pairs, which are open already."""
    config = context.config
    for file in sums:
        _require_same_columns(file, config.task, like or sums[0].signature)
    others = [pair for pair in pairs if pair[0] not in {file.path for file in sums}] if sums else pairs
    files = open_files(context.team, others, config.data.train, config.task, like, False, config.data.missing, window)
    return _usable(context, [*files, *sums])


def _sums_among(context: Context, pairs: Sequence[FilePair]) -> list[SumsFile]:
    return list(
        filter(None, context.team.shared(lambda pair: SumsFile.of(pair[0]) if holds_sums(pair[0]) else None, pairs))
    )


def _require_same_columns(file: SumsFile, task: str, like: Signature) -> None:
    own, theirs = file.signature, like.column_info
    parts = {
        "the task": (file.task, task),
        "inputs": (own.width, like.width),
        "the inputs": (own.column_info.inputs, theirs.inputs),
        "the targets": (own.column_info.outputs, theirs.outputs),
        "y as": (own.y_form, like.y_form),
    }
    for name, pair in parts.items():
        if None not in pair and pair[0] != pair[1]:
            found, wanted = (listing(one, 6) if isinstance(one, tuple) else one for one in pair)
            found = f"{found} {name}" if name == "inputs" else f"{name} {found}"
            raise InputError(
                f"{file.path} has {found}, but {'the config' if name == 'the task' else like.owner} has {wanted}."
            )


def aliases(context: Context, home: str, record: FileRecord) -> list[FilePair]:
    """Where a recorded file and its targets may be: where they were, or as near the model as they were."""

    def place(path: str, old_home: str | None) -> str:
        return os.path.normpath(context.model_path.parent / os.path.relpath(path, old_home) if old_home else path)

    return list(
        dict.fromkeys((place(record.path, old), place(record.y_path, old)) for old in (None, home, record.home))
    )


def match_files(
    context: Context,
    known: Sequence[FileRecord],
    home: str,
    files: Sequence[DataFile],
    scan_all: bool = False,
    checkpointer: Checkpointer | None = None,
) -> FoundFiles:
    """Match files with records: by their stamps or, failing that, by reading them.

    Without `scan_all`, only those are read that could be one of the records. The scan is checkpointed as in
    `scan_files`. A file that stands in the place of a record that is found nowhere has changed, and is refused.
    """
    by_stamp = {record.stamp: record for record in known}
    found = FoundFiles({by_stamp[file.stamp].digest: file for file in files if file.stamp in by_stamp})
    lengths = {record.rows for record in known if record.digest not in found.by_digest}
    unsure = [file for file in files if file.stamp not in by_stamp]
    scanned = scan_files(context, [file for file in unsure if scan_all or file.rows in lengths], checkpointer)
    require_distinct(
        [*(found.refreshed(record) for record in known if record.digest in found.by_digest), *scanned.records]
    )

    digests = {record.digest for record in known}
    found.by_digest |= FoundFiles.of(scanned).by_digest
    found.new, found.findings = [record for record in scanned.records if record.digest not in digests], scanned.findings
    recognised = {file.path for digest, file in found.by_digest.items() if digest in digests}
    found.unknown = [file.path for file in unsure if file.path not in recognised]

    vacated = {
        pair[0] for record in known if record.digest not in found.by_digest for pair in aliases(context, home, record)
    }
    if changed := [path for path in found.unknown if os.path.normpath(path) in vacated]:
        raise InputError(
            f"{listing(changed)} has changed since its rows were added to this run. Put the earlier file back, and "
            "give new rows a file of their own; or start afresh with train --restart."
        )
    return found


def match_run(
    context: Context, checkpointer: Checkpointer, run: Run, also: Sequence[FileRecord] = (), scan_all: bool = False
) -> FoundFiles:
    """Match the config's files with a run's, and with `also`."""
    known = [*run.files, *also]
    files = listed_files(context, [*known, *run.forgotten], run.home, run.signature)
    return match_files(context, known, run.home, files, scan_all, checkpointer)


def look_where_last_seen(context: Context, found: FoundFiles, records: Sequence[FileRecord], run: Run) -> None:
    """Add to `found` those of these files that the config no longer lists, but that are still there."""
    home = run.home

    def still_there() -> list[tuple[str, str]]:
        places = (aliases(context, home, record) for record in records)
        pairs = (next((pair for pair in options if all(map(os.path.exists, pair))), None) for options in places)
        return [pair for pair in pairs if pair]

    files = open_pairs(context, context.team.on_root(still_there), run.signature)
    found.by_digest |= match_files(context, records, home, files).by_digest


def _usable(context: Context, files: list[DataFile]) -> list[DataFile]:
    context.team.on_root(lambda: require_apart(context.model_path, (path for file in files for path in file.paths)))
    return [file for file in files if file.rows]
