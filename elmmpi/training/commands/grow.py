"""Adding neurons to a trained network (eq 23, 24)."""

from dataclasses import replace
from pathlib import Path

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing
from elmmpi.model.neurons.groups import Group, extended, kind_of
from elmmpi.parallel.team import Team
from elmmpi.solvers.job import Run
from elmmpi.training.commands.revision import listed_groups, match_groups, revise
from elmmpi.training.config.schema import Config
from elmmpi.training.context import Context
from elmmpi.training.files.scanning import match_run, note_left_for_update
from elmmpi.training.flow import Result, resume
from elmmpi.training.state.checkpoints import open_run
from elmmpi.training.state.history import starting_point


def grow(
    team: Team, config: Config, to: int | None = None, origin: Path | None = None, restart: bool = False
) -> Result:
    """Collective."""
    with open_run(team, config, {"command": "grow", "--to": to}) as (context, checkpointer):
        base = starting_point(context, checkpointer, origin, restart)
        if checkpointer.resumed:
            return resume(context, checkpointer, [base])
        wanted = _as_listed(config, base.run) if to is None else _to_size(context, base.run, to)
        found = match_run(context, checkpointer, base.run)
        note_left_for_update(context, found.unknown)
        return revise(context, checkpointer, base, wanted, found)


def _to_size(context: Context, run: Run, size: int) -> Run:
    if size < run.neurons:
        raise InputError(
            f"--to {size} is below the network's {run.neurons} neurons. "
            f"To make it smaller, use update --shrink-to {size}."
        )
    if new := match_groups(context.config, run)[1]:
        context.console.warn(f"Left for a `grow` without --to: the config's new group {listing(map(kind_of, new))}.")
    return replace(run, groups=_last_resized(run, run.groups[-1].size + size - run.neurons))


def _as_listed(config: Config, run: Run) -> Run:
    matched, new = match_groups(config, run)
    last = len(run.groups) - 1
    for index, settings in matched.items():
        if index != last and settings.neurons > run.groups[index].size:
            raise InputError(
                f"The config asks for {settings.neurons} neurons in the group of {run.groups[index]}, but only the "
                "network's last group can grow. List the added neurons as a new group."
            )
    size = max(run.groups[last].size, matched[last].neurons if last in matched else 0)
    return replace(
        run, groups=extended(_last_resized(run, size), new), declared=tuple(map(kind_of, listed_groups(config, run)))
    )


def _last_resized(run: Run, size: int) -> tuple[Group, ...]:
    return (*run.groups[:-1], run.groups[-1].resized(size))
