"""Joining networks that were trained apart on the same rows (Theorem 1)."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.spans import Spans
from elmmpi.base.wording import listing
from elmmpi.base.writing import require_apart
from elmmpi.data.series.window import Window
from elmmpi.model.model_file import read_outline, verify_arrays
from elmmpi.model.neurons.groups import Group, groups_in, kind_of
from elmmpi.model.record import Training
from elmmpi.model.slopes import Balance
from elmmpi.model.steps.input_steps import InputSteps, StepSettings
from elmmpi.parallel.team import Team
from elmmpi.solvers.job import FileRecord, Run
from elmmpi.solvers.sums_file import SumsFile, read_layer, refuse_sums
from elmmpi.training.commands.revision import listed_groups
from elmmpi.training.config.schema import Config, differences
from elmmpi.training.context import Context
from elmmpi.training.defining import first_run, fitted_steps, with_categories
from elmmpi.training.files.scanning import FoundFiles, Scanned, scan_files, training_files
from elmmpi.training.flow import Result, carry_out, resumed_or_done
from elmmpi.training.scoring import open_evaluations, validation_table
from elmmpi.training.state.checkpoints import Checkpointer, open_run
from elmmpi.training.state.history import require_other_state
from elmmpi.training.state.sources import Source, state_of, training_record
from elmmpi.training.tuning.grouping import NoJudges
from elmmpi.training.tuning.judging_rows import Judging

# The rows themselves are compared, so the other settings of the data need not be.
_MUST_AGREE = ("task", "solver.class_weight", "data.window")


@dataclass(frozen=True)
class _Part:
    path: Path
    training: Training
    steps: InputSteps
    groups: list[Group]
    source: Source
    pilots: dict[str, Any] | None
    ridge: float
    window: Window | None


def merge(team: Team, config: Config, models: Sequence[Path], restart: bool = False) -> Result:
    """Collective."""
    if len(models) < 2:
        raise InputError("merge needs at least two models.")
    with open_run(team, config, {"command": "merge"}, afresh=restart) as (context, checkpointer):
        parts = team.on_root(lambda: [_open_part(context, checkpointer, path) for path in models])
        _require_mergeable(config, parts)
        checkpointer.request["models"] = [part.training["id"] for part in parts]
        sources = [part.source for part in parts]
        result = None if restart else resumed_or_done(context, checkpointer, sources, if_cheap=True)
        if result:
            return result
        files = training_files(context, parts[0].window)
        refuse_sums([file.path for file in files if isinstance(file, SumsFile)], "merge")
        if restart:
            checkpointer.checkpoint()
        scanned = scan_files(
            context, files, checkpointer, config.samples_many_rows or parts[0].training["scale"] == "quantile"
        )
        groups = tuple(group for part in parts for group in part.groups)
        run = first_run(context, scanned, groups, (parts[0].steps, parts[0].training["scale"]))
        fades = {int(file["digest"], 16): file.get("fade", 1.0) for file in parts[0].training["files"]}
        run = replace(run, files=tuple(file.faded(fades.get(file.digest, 1.0)) for file in run.files))
        if int(parts[0].training["row_sum"], 16) != run.row_sum:
            raise InputError(
                f"The networks were trained on other data than the config lists: on {_data_of(parts[0])}, not on "
                f"{listing(file.path for file in run.files)}. List their files, or bring them up to date with update."
            )
        run = replace(run, declared=tuple(map(kind_of, listed_groups(config, replace(run, declared=())))))
        found = FoundFiles.of(scanned)
        run = _with_spared_rows(context, run, found, parts)
        _require_fitting_steps(context, run, scanned, parts)
        if stateless := [part.path for part in parts if part.source.snapshot is None]:
            context.console.note(f"No state was found for {listing(stateless)}, so its own tiles are computed too.")
        weights = tuple((label, factor) for label, factor in parts[0].training["class_weights"])
        pilots = next((part.pilots for part in parts if part.pilots), None)
        encoding = replace(run.encoding, class_weights=weights, balance=_balance(config, run, parts[0]))
        run = replace(run, encoding=encoding, pilots=pilots)
        evaluations = open_evaluations(context, run.signature)
        try:
            search = Judging(context, run, found).first_search(validation_table(evaluations))
        except NoJudges as error:
            search = None
            run = replace(run, ridge=parts[0].ridge) if config.solver.ridge_is_open else run
            context.console.warn(f"The ridge is {run.ridge:g}, and the model is not calibrated. {error}")
        return carry_out(context, checkpointer, run, search, sources, found, evaluations)


def _balance(config: Config, run: Run, first: _Part) -> Balance | None:
    """That of the first part. The tiles of a part with another are computed again."""
    if not (balance := run.encoding.balance):
        return None
    if config.solver.gradient_weight == "auto" and (weight := first.training.get("gradient_weight")) is not None:
        balance = replace(balance, gradient_weight=weight)
    own = first.source.run.encoding.balance if first.source.snapshot else None
    return replace(balance, units=own.units) if own else balance


def _require_fitting_steps(context: Context, run: Run, scanned: Scanned, parts: Sequence[_Part]) -> None:
    """The config must ask for those of the parts."""

    def afresh() -> InputSteps:
        return fitted_steps(context, scanned, with_categories(context, run, scanned)[1])[0]

    for part in parts:
        before = {
            key: part.training["settings"].get(key) for key in (f"data.{key}" for key in StepSettings.model_fields)
        }
        changes = differences(before, context.config.frozen())
        if changes and not part.steps.equals_to_rounding(afresh()):
            raise InputError(f"The config does not fit {part.path}: {changes[0]}. Merge networks that share it.")


def _with_spared_rows(context: Context, run: Run, found: FoundFiles, parts: Sequence[_Part]) -> Run:
    """Those that taught none of the layers. Mostly they are those that this run would spare itself."""

    def has_learnt(part: _Part) -> bool:
        are_learnt = (group.is_made_of_rows or group.design.rule_share for group in part.groups)
        return bool(part.pilots) or part.steps.have_learnt or any(are_learnt)

    if not (learnt := list(filter(has_learnt, parts))):
        return run
    with suppress(NoJudges):
        run = Judging(context, run, found).with_spared_rows()
    if not run.spared_sum or any(part.training.get("spared_sum") != run.spared_sum for part in learnt):
        files = tuple(replace(file, spared=_spared(file, learnt)) for file in run.files)
        run = replace(run, files=files, spared_sum=None)
    return replace(run, sample=run.sample.without(run.untaught))


def _spared(file: FileRecord, parts: Sequence[_Part]) -> Spans | None:
    """If a part had the file's rows in other files, they are not known."""
    spared: Spans | None = None
    for part in parts:
        own: Spans | None = []
        for record in (one for one in part.training["files"] if int(one["digest"], 16) == file.digest):
            is_of_pairs = any(group.design.init in ("pairs", "patches") for group in part.groups)
            own = record.get("spared", [] if is_of_pairs else None)  # as in `migrated`
        if own is not None:
            spared = spans.shared([(0, file.rows)] if spared is None else spared, own)
    return spared


def _open_part(context: Context, checkpointer: Checkpointer, path: Path) -> _Part:
    require_apart(context.model_path, [path])
    outline = read_outline(path)
    training = training_record(path, outline)
    if "pruning" in outline.record:
        raise InputError(f"{path} is pruned, and only for prediction. Merge the whole networks, and prune the result.")
    groups = groups_in(training)
    if source := state_of(path, outline):
        require_other_state(checkpointer, source)
        groups = list(source.run.groups)  # these know where a file of neurons is
    else:
        verify_arrays(path)
    return _Part(
        path,
        training,
        read_layer(path).steps,
        groups,
        source or Source(outline.neurons, path),
        dict(outline.record.get("pilots", {})) or None,
        outline.ridge,
        outline.window,
    )


def _require_mergeable(config: Config, parts: Sequence[_Part]) -> None:
    first, owners = parts[0], dict[tuple[str, int], _Part]()
    for part in parts:
        settings = (
            {key: held.get(key) for key in _MUST_AGREE} for held in (part.training["settings"], config.frozen())
        )
        if changes := differences(*settings):
            raise InputError(
                f"The config does not fit {part.path}: {'; '.join(changes)}. Merge networks that share these."
            )
        if part.training["row_sum"] != first.training["row_sum"]:
            raise InputError(
                f"{first.path} and {part.path} were trained on different data: on {_data_of(first)}, and on "
                f"{_data_of(part)}. Only networks of the same rows can be merged; update adds rows to one."
            )
        if not first.steps.equals_to_rounding(part.steps):
            own, theirs = first.training["scale"], part.training["scale"]
            how = f"though both as {own}" if own == theirs else f"as {own} and {theirs}"
            raise InputError(
                f"{first.path} and {part.path} scale their inputs differently, {how}. Train both with one data.scale "
                "and data.convolve, on the same files from the start."
            )
        for group in part.groups:
            if (owner := owners.setdefault((kind_of(group.settings), group.stream), part)) is not part:
                raise InputError(
                    f"{owner.path} and {part.path} have the same neurons: {kind_of(group.settings)}. "
                    "Train one of them with another seed."
                )


def _data_of(part: _Part) -> str:
    faded = "faded " if any(file.get("fade", 1) != 1 for file in part.training["files"]) else ""
    return f"{part.training['rows']:,} {faded}rows of {listing((file['path'] for file in part.training['files']), 3)}"
