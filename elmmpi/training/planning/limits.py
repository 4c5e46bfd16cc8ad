"""Refusals that come before the expensive work: a run whose outputs cannot be written, or that does not fit."""

import os
from bisect import bisect_left
from dataclasses import replace
from pathlib import Path

from elmmpi.base.errors import InputError
from elmmpi.base.paths import matches, would_match
from elmmpi.base.wording import amount, counted
from elmmpi.base.writing import free_bytes, require_output, require_writable
from elmmpi.model.model_file import holds_a_model
from elmmpi.solvers.sums_file import holds_sums
from elmmpi.training.config.schema import Config
from elmmpi.training.planning.layout import Layout, choose_layout
from elmmpi.training.planning.machine import Machine


def require_writable_outputs(config: Config, is_of_sums: bool = False) -> None:
    model, data = Path(config.output.model), config.data
    patterns = [pattern for entry in (data.train, data.validation, data.test) if entry for pattern in entry.patterns]
    what, is_ours = ("sums", _may_be_sums) if is_of_sums else ("model", holds_a_model)
    require_output(model, what, (path for pattern in patterns for path in matches(pattern)), is_ours)
    if covering := [pattern for pattern in patterns if _would_match(model, pattern)]:
        raise InputError(f"The output {model} would match the input {covering[0]}. Put the {what} somewhere else.")
    if config.output.state_folder:
        require_writable(config.output.state_folder, "state", folder=True)


def require_memory(layout: Layout, config: Config, memory: float, source: str, machine: Machine) -> None:
    """`memory` is the bytes that one rank may use on its host, and `source` says whose limit that is."""
    kind, need, limit = "memory", layout.memory, memory
    if machine.gpu and layout.gpu_memory > machine.gpu.memory:
        kind, need, limit, source = "GPU memory", layout.gpu_memory, machine.gpu.memory, machine.gpu.memory_source
    if need <= limit:
        return

    def fits(ranks: int, neurons: int) -> bool:
        """With a margin, since the free memory moves and the classes may not be counted yet."""
        settings = config.layout.model_copy(update={"row_shards": 1})
        other = choose_layout(replace(problem, neurons=neurons), ranks, settings, memory, Machine(gpu=machine.gpu))
        return other.memory <= 0.97 * memory and other.gpu_memory <= 0.97 * machine.gpu_memory

    problem, remedies = layout.problem, []
    # Far too many ranks need more memory again, so the search stops at the first power of two that fits.
    if enough := next((ranks for power in range(1, 17) if fits(ranks := layout.ranks << power, problem.neurons)), 0):
        more = range(enough // 2, enough + 1)
        found = bisect_left(more, True, hi=len(more) - 1, key=lambda ranks: fits(ranks, problem.neurons))
        remedies.append(f"{counted(more[found], 'rank')} with that much memory each")
    if fewer := bisect_left(range(1, problem.neurons), True, key=lambda neurons: not fits(layout.ranks, neurons)):
        remedies.append(f"{counted(fewer, 'neuron')} on these ranks")
    raise InputError(
        f"Not enough {kind}: {counted(problem.neurons, 'neuron')} on {counted(layout.ranks, 'rank')} need "
        f"{amount(need, 'B')} a rank, and {source} allows {amount(limit, 'B')}. "
        + (f"What would fit: {', or '.join(remedies)}." if remedies else "No number of ranks or neurons would fit.")
    )


def require_disk(layout: Layout, config: Config, sums_written: bool = False) -> None:
    model, state = Path(config.output.model), config.output.state_folder
    needs = {model.parent: 2 * layout.model_bytes}  # it is copied when the test metrics are added
    if state:
        place = state if state.exists() else state.parent
        place = model.parent if os.stat(place).st_dev == os.stat(model.parent).st_dev else place
        needs[place] = needs.get(place, 0) + layout.peak_state_bytes - (layout.matrix_bytes if sums_written else 0)
    for place, need in needs.items():
        if need > (free := free_bytes(place)):
            raise InputError(
                f"Not enough disk space: the run writes {amount(need, 'B')} to {place}, which has "
                f"{amount(free, 'B')} free. Make room, move output.model or output.state, use fewer neurons, or "
                "keep no state with output.state: false."
            )


def _may_be_sums(path: Path) -> bool:
    """Damaged ones may be replaced."""
    try:
        return holds_sums(path)
    except InputError:
        return path.suffix in (".h5", ".hdf5")


def _would_match(path: Path, pattern: str) -> bool:
    """A model among the files would be read as data by the next run."""
    return would_match(pattern, [os.path.normpath(path)]) and not path.name.startswith(".")
