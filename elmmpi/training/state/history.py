"""What the output holds already: a run to resume, to report as done, to protect or to build on. Collective."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from elmmpi.base.errors import InputError
from elmmpi.base.paths import would_match
from elmmpi.base.wording import duration, listing
from elmmpi.base.writing import require_apart
from elmmpi.data.series.window import Window
from elmmpi.data.summaries import Content
from elmmpi.linalg.tiles.bundle import Damaged
from elmmpi.model.model_file import read_outline
from elmmpi.model.record import Request, without_folders
from elmmpi.solvers.job import FileRecord, Run
from elmmpi.training.config.schema import Config, differences
from elmmpi.training.context import Context
from elmmpi.training.files.scanning import FoundFiles, aliases, listed_files, match_files, note_left_for_update
from elmmpi.training.state.checkpoints import Checkpointer, request_for
from elmmpi.training.state.folder import MANIFEST, StateFolder
from elmmpi.training.state.sources import Source, belongs_to, record_if_readable, state_of

EXPENSIVE_SECONDS = 600.0
_FILE_KEYS = ("data.train.file", "data.train.y_file")


@dataclass(frozen=True)
class Previous:
    """The finished run at the output."""

    requests: Sequence[Request]
    seconds: float
    records: Sequence[FileRecord]
    home: str
    """Empty if only the model tells of it."""
    window: Window | None

    @classmethod
    def of(cls, run: Run, requests: Sequence[Request] = (), seconds: float = 0.0) -> "Previous":
        return cls(requests, seconds, run.files, run.home, run.encoding.window)

    def found(self, context: Context) -> FoundFiles:
        """Its files, among those that the config lists."""
        files = listed_files(context, self.records, self.home, window=self.window)
        return match_files(context, self.records, self.home, files)


def find_checkpoint(context: Context, checkpointer: Checkpointer) -> None:
    """Take up the unfinished run at the output, if this command began it."""
    state, unfinished, team = checkpointer.state, checkpointer.manifest.unfinished, context.team
    if not (state and unfinished):
        return
    sums, snapshot = unfinished.sums, None
    changes = _changes(unfinished.request, checkpointer.request)
    if not changes and sums:
        snapshot = team.on_root(lambda: state.snapshot(sums))
        changes = _other_files(context, unfinished.request, checkpointer.request, Previous.of(snapshot.job.run))
    if changes:
        _protect(state.path, "an unfinished", unfinished.seconds, changes)
        context.console.warn(f"The unfinished run in {state.path} is not resumed, because {'; '.join(changes)}.")
        return
    checkpointer.adopt(unfinished, snapshot)
    context.console.note(f"Resuming from the checkpoint in {state.path}, after {duration(unfinished.seconds)} of work.")


def is_done(context: Context, checkpointer: Checkpointer, if_cheap: bool) -> bool:
    """Whether this command made the output's finished run. Another one's is refused, if it was expensive.

    A cheap run counts as done only `if_cheap`, and is otherwise there to be replaced.
    """
    previous = context.team.on_root(lambda: _previous(context, checkpointer, if_cheap))
    if previous is None:
        _protect_sums_without_files(context, checkpointer)
        return False
    now = checkpointer.request if previous.home else without_folders(checkpointer.request)
    request = min(reversed(previous.requests), key=lambda request: len(_changes(request, now)))
    changes = _changes(request, now) or _other_files(context, request, now, previous)
    if changes:
        _protect(context.model_path, "a finished", previous.seconds, changes)
        _protect_sums_without_files(context, checkpointer)
        context.console.note(f"The run in {context.model_path} will be replaced, because {'; '.join(changes)}.")
    return not changes


def outlook(config: Config) -> str | None:
    """What the output would make `train` do, if that is not to train. It reads no data, and is not collective."""
    folder, request = config.output.state_folder, request_for(config, {"command": "train"})
    unfinished = StateFolder(folder).manifest().unfinished if folder else None
    if unfinished and not _changes(unfinished.request, request):
        return f"train will go on with the unfinished run in {folder}, so it needs less time than planned."
    training = record_if_readable(Path(config.output.model))
    held = [([unfinished.request], unfinished.seconds)] if unfinished else []
    for requests, seconds in held + ([(training["requests"], training["seconds"])] if training else []):
        if seconds > EXPENSIVE_SECONDS:
            changes = min(
                (_changes(without_folders(earlier), without_folders(request)) for earlier in requests), key=len
            )
            fate = f"be refused without --restart: {'; '.join(changes)}" if changes else "report it as done"
            return f"The output holds a run that took {duration(seconds)}, so train will {fate}."
    return None


def report_new_files(context: Context, checkpointer: Checkpointer) -> None:
    """For a run that is done: notice files that have changed or appeared since."""
    previous = context.team.on_root(lambda: _previous(context, checkpointer, True))
    assert previous
    note_left_for_update(context, previous.found(context).unknown)


def _previous(context: Context, checkpointer: Checkpointer, if_cheap: bool) -> Previous | None:
    training, finished = record_if_readable(context.model_path), checkpointer.manifest.finished
    least = 0 if if_cheap else EXPENSIVE_SECONDS
    if checkpointer.state and finished and belongs_to(training, finished.run_id):
        if finished.seconds <= least:
            return None
        return Previous.of(checkpointer.state.snapshot(finished.sums).job.run, finished.requests, finished.seconds)
    if checkpointer.state and finished:  # the model is another run's, and would hide this one
        _protect(checkpointer.state.path, "a finished", finished.seconds, ["its model is another"])
    if not training or training["seconds"] <= least:
        return None
    training, patterns = without_folders(training), context.config.data.train.patterns

    def place(name: str) -> str:
        """A model knows only the names of its files."""
        near = ((pattern, os.path.join(os.path.dirname(pattern), name)) for pattern in patterns)
        return next((path for pattern, path in near if would_match(pattern, [os.path.normpath(path)])), name)

    records = [
        FileRecord(place(one["path"]), place(one["y_path"]), one["stamp"], one["rows"], Content(int(one["digest"], 16)))
        for one in training["files"]
    ]
    return Previous(training["requests"], training["seconds"], records, "", read_outline(context.model_path).window)


def _protect_sums_without_files(context: Context, checkpointer: Checkpointer) -> None:
    """However short their run was, they cannot be made again. A file that was written anew is meant to replace."""
    state, finished = checkpointer.state, checkpointer.manifest.finished
    if not (state and finished):
        return

    def vanished() -> Previous | None:
        with suppress(Damaged):
            run = state.snapshot(finished.sums).job.run
            places = ((file, aliases(context, run.home, file)) for file in run.files)
            records = [file for file, pairs in places if not any(os.path.exists(path) for path, _ in pairs)]
            return replace(Previous.of(run), records=records)
        return None

    if not ((previous := context.team.on_root(vanished)) and previous.records):
        return
    moved = previous.found(context).by_digest
    if gone := [record.path for record in previous.records if record.digest not in moved]:
        raise InputError(
            f"{state.path} holds the sums of files that are gone: {listing(gone, 3)}. This command would lose their "
            "rows. Add new files with update, name another output, or discard them with --restart."
        )


def _changes(before: Request, now: Request) -> list[str]:
    if before["command"] != now["command"]:
        return [f"it was begun by {before['command']}"]
    return differences(*({key: request[key] for key in request if key not in _FILE_KEYS} for request in (before, now)))


def _other_files(context: Context, before: Request, now: Request, previous: Previous) -> list[str]:
    """Other paths are no change if they lead to the same rows."""
    changes = differences(*({key: request[key] for key in _FILE_KEYS} for request in (before, now)))
    if not changes:
        return []
    found = previous.found(context)
    return changes if found.unknown or len(found.by_digest) < len(previous.records) else []


def _protect(output: Path, which: str, seconds: float, changes: list[str]) -> None:
    if seconds > EXPENSIVE_SECONDS:
        raise InputError(
            f"{output} holds {which} run that took {duration(seconds)}, and this is another: {'; '.join(changes)}. "
            "Name another output, build on a finished run with grow or update, or discard it with --restart."
        )


def starting_point(context: Context, checkpointer: Checkpointer, origin: Path | None, restart: bool) -> Source:
    """The run that grow or update builds on: the output's own, or that of the model `origin`."""
    branch = context.team.on_root(lambda: _other_state(context, checkpointer, origin)) if origin else None
    checkpointer.request["--from"] = branch.run.id if branch else None
    if not branch:
        base = own_state(context, checkpointer)
    if not restart:
        find_checkpoint(context, checkpointer)
    if branch:
        # A branch that has been made is continued, so that the same command twice does nothing twice.
        made = (
            not (restart or checkpointer.unfinished)
            and is_done(context, checkpointer, if_cheap=True)
            and checkpointer.manifest.finished
        )
        base = own_state(context, checkpointer) if made else branch
    require_same_settings(context, base)
    return base


def require_same_settings(context: Context, base: Source) -> None:
    settings = context.config.frozen()
    if _suits(settings["data.missing"], base.run):
        del settings["data.missing"]
    for key in ("data.train.x", "data.train.transposed"):
        if base.run.settings.get(key) is None:
            del settings[key]  # what was found from the files may be spelt out, and the files are held against it
    if len(base.run.summed_files) == len(base.run.files):  # no rows were read under those keys
        settings = {key: value for key, value in settings.items() if not key.startswith("data.")}
    if changes := differences(base.run.settings, settings):
        raise InputError(
            f"The config does not fit the trained network: {'; '.join(changes)}. Its sums depend on that, so put it "
            "back, or start afresh with train --restart."
        )


def _suits(missing: str, run: Run) -> bool:
    """Whether the run's files give the same rows under that setting."""
    if run.encoding.window or (missing == "fill" and not run.column_info.takes_gaps):
        return False
    if any(file.content.gaps for file in run.files):
        return missing in ("auto", "fill")
    return missing == "skip" or run.settings["data.missing"] != "skip"


def own_state(context: Context, checkpointer: Checkpointer) -> Source:
    """The finished state at the output."""
    state, finished, model = checkpointer.state, checkpointer.manifest.finished, context.model_path
    if not state:
        raise InputError("This command builds on the state of a finished run, but output.state is false.")
    if not finished:
        if unfinished := checkpointer.manifest.unfinished:
            raise InputError(
                f"The run in {state.path} is unfinished. Run its `{unfinished.request['command']}` again first."
            )
        if context.team.on_root(state.bundle_folders):
            raise InputError(f"{state.path / MANIFEST} is missing. Restore it from a copy, or run train again.")
        raise InputError(
            f"There is no state at {state.path}, and {model.name} alone does not hold the sums. Run train first, or "
            "name another run's model with --from."
        )

    def load() -> Source:
        if not belongs_to(record_if_readable(model), finished.run_id):
            raise InputError(
                f"{model} and {state.path} come from different runs. Point output.state at the model's own state, "
                "or move the model away to go on from this state."
            )
        owner = Path(os.path.normpath(state.path.resolve() / finished.model))
        if not model.exists() and (made := record_if_readable(owner)) and made["id"] == finished.run_id:
            raise InputError(
                f"{state.path} belongs to {owner}. To branch from it, use --from and another output.state."
            )
        return Source.of(state.result(finished), finished)

    return context.team.on_root(load)


def require_other_state(checkpointer: Checkpointer, source: Source) -> None:
    if checkpointer.state and source.snapshot:
        require_apart(checkpointer.state.path, [source.snapshot.bundle.path.parent])


def _other_state(context: Context, checkpointer: Checkpointer, model: Path) -> Source:
    require_apart(context.model_path, [model])
    if "pruning" in (outline := read_outline(model)).record:
        raise InputError(f"{model} is pruned, and only for prediction. Start from the whole network, and prune again.")
    source = state_of(model, outline)
    if source is None:
        raise InputError(
            f"The state of {model} is missing, and the model alone does not hold the sums. Train it again."
        )
    require_other_state(checkpointer, source)
    return source
