"""Other rows, another ridge or fewer neurons for a trained network."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from elmmpi.base import paths
from elmmpi.base.errors import InputError
from elmmpi.base.wording import counted, listing
from elmmpi.data.summaries import Moments, merged
from elmmpi.linalg.backends.cpu import PLAIN
from elmmpi.model.activations import RULE, is_radial
from elmmpi.model.neurons.groups import Group, kind_of
from elmmpi.model.steps.scaling import column_scaling
from elmmpi.parallel.team import Team
from elmmpi.solvers.job import FileRecord, Run
from elmmpi.training.commands.revision import match_groups, revise
from elmmpi.training.config.schema import Config
from elmmpi.training.context import Context
from elmmpi.training.defining import with_classes
from elmmpi.training.files.scanning import FoundFiles, aliases, match_files, match_run, open_pairs, require_rows
from elmmpi.training.flow import Result, resume
from elmmpi.training.state.checkpoints import open_run
from elmmpi.training.state.history import starting_point
from elmmpi.training.state.sources import Source
from elmmpi.training.teaching.derivatives import check_gradients

# New rows are far outside the scaling if they reach this many times further from its centre than the first ones.
_FAR = 3.0


def update(
    team: Team,
    config: Config,
    forget: Sequence[str] = (),
    shrink_to: int | None = None,
    origin: Path | None = None,
    restart: bool = False,
    retune: bool = False,
    fade: float | None = None,
) -> Result:
    """Collective."""
    if fade is not None and not 0 < fade <= 1:
        raise InputError(f"--fade is {fade:g}, but must be above 0 and at most 1, as 0.8 is.")
    forget = [os.path.abspath(path) for path in forget]
    request = {"command": "update", "--forget": forget, "--shrink-to": shrink_to, "--retune": retune, "--fade": fade}
    with open_run(team, config, request) as (context, checkpointer):
        base = starting_point(context, checkpointer, origin, restart)
        if checkpointer.resumed:
            return resume(context, checkpointer, [base])
        old = base.run
        groups = _groups(context, old, shrink_to)

        leaving, to_subtract = _to_forget(context, old, forget)
        staying = tuple(file for file in old.files if file.digest not in leaving)
        found = match_run(
            context,
            checkpointer,
            replace(old, files=staying, forgotten=(*old.forgotten, *leaving.values())),
            scan_all=True,
        )
        spared = {file.digest: file.spared for file in old.forgotten}
        new = [replace(file, spared=spared.get(file.digest)) for file in _new_files(context, found, staying, leaving)]
        if new and found.findings.inputs and all(file.held_out is None for file in (*staying, *new)):
            base = _with_woken_columns(context, base, found.findings.inputs)
            old = base.run
            _warn_if_far(context, old, found.findings.inputs)
            check_gradients(context, old, found.findings.samples[0])
        if len(staying) < len(old.files) and any(group.is_made_of_rows for group in groups):
            context.console.warn("Neurons that were made from the forgotten rows stay, and give them away.")
        found.by_digest |= to_subtract.by_digest

        if fade and not new:
            context.console.note("There is no new file, so nothing fades.")
        files = (*(file.faded(fade) if fade and new else file for file in staying), *new)
        if not any(file.content.kept for file in files):
            raise InputError("No training rows would be left. To start from other data, use train --restart.")
        forgotten = tuple(({file.digest: file for file in old.forgotten} | leaving).values())
        encoding = with_classes(context, old.encoding, files)
        declared = Counter(old.declared) - Counter(kind_of(group.settings) for group in old.groups[len(groups) :])
        wanted = replace(
            old, files=files, forgotten=forgotten, encoding=encoding, groups=groups, declared=tuple(declared.elements())
        )
        # To apply the config's ridge is to choose one, if the config has only now left it open in this way.
        newly_open = config.solver.ridge_is_open and config.solver.ridge_setting != old.ridge_setting
        return revise(context, checkpointer, base, wanted, found, retune or newly_open)


def _groups(context: Context, run: Run, shrink_to: int | None) -> tuple[Group, ...]:
    matched, new = match_groups(context.config, run)
    if shrink_to is None:
        if new or any(settings.neurons > run.groups[index].size for index, settings in matched.items()):
            context.console.note("The config lists neurons that the network lacks. `grow` adds them.")
        return run.groups
    if shrink_to > run.neurons:
        raise InputError(
            f"--shrink-to {shrink_to} is above the network's {run.neurons} neurons. Use grow --to {shrink_to}."
        )
    starts = np.cumsum([0, *(group.size for group in run.groups)]).tolist()
    sizes = (min(group.size, shrink_to - start) for group, start in zip(run.groups, starts, strict=False))
    return tuple(group.resized(size) for group, size in zip(run.groups, sizes, strict=True) if size > 0)


def _to_forget(context: Context, run: Run, named: Sequence[str]) -> tuple[dict[int, FileRecord], FoundFiles]:
    """The records of the named files by digest, also of those that are forgotten already, and their files."""
    known = list({file.digest: file for file in (*run.forgotten, *run.files)}.values())
    by_path = {pair[0]: file for file in known for pair in aliases(context, run.home, file)}
    gone = context.team.on_root(lambda: {path for path in named if path in by_path and not os.path.exists(path)})
    there = context.team.on_root(lambda: paths.expand(path for path in named if path not in gone))

    def y_path(path: str) -> str:
        file = by_path.get(path)
        if file is None or file.y_path == file.path:
            return path
        return next(filter(os.path.exists, (pair[1] for pair in aliases(context, run.home, file))), file.y_path)

    files = open_pairs(context, [(path, y_path(path)) for path in there], run.signature)
    found = match_files(context, known, run.home, files)
    if found.unknown:
        raise InputError(
            f"Cannot forget {listing(found.unknown)}: its rows are not in this run, which has "
            f"{listing(file.path for file in run.files)}."
        )
    digests = {*found.by_digest, *(by_path[path].digest for path in gone)}
    return {file.digest: found.refreshed(file) for file in known if file.digest in digests}, found


def _new_files(
    context: Context, found: FoundFiles, staying: Sequence[FileRecord], leaving: dict[int, FileRecord]
) -> list[FileRecord]:
    console = context.console
    if unlisted := [file.path for file in staying if file.digest not in found.by_digest]:
        console.note(
            f"No longer listed or there, but still in the sums: {listing(unlisted)}. --forget subtracts a file."
        )
    if listed := [file.path for file in found.new if file.digest in leaving]:
        console.warn(f"The config still lists {listing(listed)}, so the next update would add it again.")
    new = [file for file in found.new if file.digest not in leaving]
    if new:
        require_rows(context, new)
        console.note(
            f"Adding {counted(sum(file.rows for file in new), 'row')} from {listing(file.path for file in new)}."
        )
    return new


def _with_woken_columns(context: Context, base: Source, new: Moments) -> Source:
    """The same sums, under input steps that give a scale to each dormant column that varies in the new rows."""
    assert base.snapshot and base.run.dormant is not None
    run, both = base.run, merged(base.run.inputs, new)
    if not (both and run.encoding.steps.keep_columns):
        return base
    is_varying, both = ~both.constant, both.without_gaps()

    def named(flags: np.ndarray) -> str:
        names = run.row_info.inputs
        return listing((names[at] if names else f"column {at}" for at in np.flatnonzero(flags)), 5)

    is_lost = run.ignored & ~base.run.dormant & is_varying
    is_lost[list(run.woken)] = False
    if is_lost.any():
        context.console.warn(f"An earlier release's update has left out {named(is_lost)} for good. Train afresh.")
    if not (columns := base.run.dormant & is_varying).any():
        return base
    if run.encoding.balance:  # the old rows' derivatives along them would count, and are not in the sums
        context.console.warn(f"Left out, since the first rows had one value there: {named(columns)}. Train afresh.")
        return base
    context.console.note(f"Constant until now, and learnt from here on: {named(columns)}.")
    if any(is_radial(group.design.activation) or group.design.activation == RULE for group in run.groups):
        context.console.warn("Gaussian neurons and rules suit the old value, so they learn little of it. Train afresh.")
    steps = run.encoding.steps.woken(columns, run.inputs, both, run.scale)
    inputs = run.inputs.with_columns_of(both, columns)
    run = replace(run, encoding=replace(run.encoding, steps=steps), inputs=inputs, dormant=base.run.dormant & ~columns)
    run = replace(run, woken=(*run.woken, *np.flatnonzero(columns).tolist()))
    return replace(base, snapshot=replace(base.snapshot, job=replace(base.snapshot.job, run=run)))


def _warn_if_far(context: Context, run: Run, new: Moments) -> None:
    scaling = column_scaling("standard", run.inputs) if run.encoding.steps.earlier else run.encoding.steps.scaling
    before, now = (abs(scaling.apply(np.array([rows.low, rows.high]), PLAIN)).max(axis=0) for rows in (run.inputs, new))
    now[np.flatnonzero(np.array(run.row_info.kinds, str) == "category")] = 0
    # A column that hardly varied, such as a pixel in a corner, is held to the reach of a usual one.
    if (far := np.flatnonzero(now > _FAR * np.maximum(before, np.median(before)))).size:
        worst = far[np.argmax(now[far])]
        context.console.warn(
            f"The new rows fall far outside the stored scaling in {counted(len(far), 'column')}: column {worst} ranged "
            f"from {run.inputs.low[worst]:g} to {run.inputs.high[worst]:g}, and now from {new.low[worst]:g} to "
            f"{new.high[worst]:g}. The scaling stays fixed, so a fresh train may fit them better."
        )
