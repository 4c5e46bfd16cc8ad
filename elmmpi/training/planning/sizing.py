"""From a config and the shape of its data to a problem, and that problem and its layout in words."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.wording import amount, counted, joined, listing
from elmmpi.data.data_file import DataFile
from elmmpi.data.signature import ColumnInfo
from elmmpi.data.summaries import Sample, thinned
from elmmpi.model.kernels.choice import activation_flops
from elmmpi.model.neurons.groups import GivenNeurons, Group, extended, read_neurons
from elmmpi.model.neurons.pilot_search import PilotCost
from elmmpi.model.steps.geometry import Convolve, Geometry, image_shape
from elmmpi.model.steps.scaling import fixed_scaling
from elmmpi.solvers.choice import SOLVERS, solver_for
from elmmpi.solvers.job import Job, Run
from elmmpi.solvers.problem import Problem
from elmmpi.solvers.solver import Solver
from elmmpi.solvers.sums_file import SumsFile, refuse_sums
from elmmpi.training.config.schema import Config
from elmmpi.training.planning.layout import Layout

_USUAL_TRIALS = 5
_USUAL_MORE_VALUES = {"category": 12, "date": 3}
_CHEAP_TO_FACTOR = 3000
_TINY_RIDGE = 1e-11
"""For each row. Below it, usual neurons need a second pass."""
_OUTPUT_WORDS = {"classification": "class", "regression": "target", "multilabel": "label"}


def asked_geometry(config: Config, row_shape: tuple[int, ...]) -> Geometry | None:
    """That of `data.convolve`. Rows that do not suit it are refused."""
    if not (settings := config.data.convolution):
        return None
    return Geometry.of(settings, image_shape(config.image_shape, row_shape, "data.convolve"))


def possible_geometry(config: Config, row_shape: tuple[int, ...]) -> Geometry | None:
    """That which is asked for, or else that which `init: auto` may try."""
    data, inits = config.data, {group.init for group in config.network}
    if (
        data.convolve is not None
        or data.scale_is_given
        or "auto" not in inits
        or "patches" in inits
        or data.train.derivatives
        or data.window
    ):
        return asked_geometry(config, row_shape)
    with suppress(InputError):
        return Geometry.of(Convolve(), image_shape(config.image_shape, row_shape, "init: auto"))
    return None


def require_image_shapes(groups: Sequence[Group], row_shape: tuple[int, ...], is_convolved: bool) -> None:
    for settings in (group.settings for group in groups):
        if settings.init == "patches" and is_convolved:
            raise InputError("init: patches cuts its neurons from images, but after a convolution the rows are none.")
        if settings.init == "patches" or settings.image_shape:
            image_shape(settings.image_shape, row_shape, "init: patches")


def solver_of(config: Config, problem: Problem, may_need_all_rows: bool = True) -> type[Solver]:
    form = "primal" if config.data.train.derivatives else config.solver.form
    return solver_for(form, config.solver.method, problem, may_need_all_rows)


def with_form(config: Config, run: Run, old: Run | None = None) -> Run:
    """With the form that suits its size. All rows are at hand if the state holds them, or new neurons need them."""
    if run.summed_files:
        require_settings_for_sums(config, run.summed_files)
        return replace(run, form="primal", target=None)
    has_rows = old is None or SOLVERS[old.form].problem_kind.holds_rows or run.neurons > old.neurons
    problem = solved_by(solver_of(config, _sizes_of(config, run), has_rows), config, _sizes_of(config, run))
    return replace(run, form=problem.form, target=problem.target)


def require_settings_for_sums(config: Config, paths: Sequence[str]) -> None:
    for way in config.solver.other_ways:
        refuse_sums(paths, way)


def solved_by(kind: type[Solver], config: Config, problem: Problem) -> Problem:
    solver, given = config.solver, config.layout.sample_rows
    problem = replace(problem, product_bytes=4 if solver.is_mixed else 8, has_classes=config.task == "classification")
    problem = kind.problem_kind.like(problem, solver.tolerance, None if given == "auto" else given)
    trials = len(solver.listed_ridges or ()) or _USUAL_TRIALS
    if solver.ridge_per_target:  # each is solved once more, and `auto` tries more
        trials *= 2 if solver.listed_ridges else 3
    is_tiny = min(solver.listed_ridges or [np.inf]) < _TINY_RIDGE * problem.rows
    problem = replace(problem, makes_second_pass=is_tiny and not (solver.is_mixed or problem.passes))
    return replace(problem, trials=trials if holds_out(config, problem.size) else 0)


def first_problem(config: Config, files: Sequence[DataFile], outputs: int) -> Problem:
    """From the shapes of the files alone. Settings that do not fit them are refused.

    Where the pilots decide whether to convolve, it has the larger cost of the two.
    """
    if not config.network:
        raise InputError("The config needs the key 'network', unless the layer comes with sums or with --like.")
    first, neurons = files[0], sum(group.neurons for group in config.network)
    fixed_scaling(config.data.scale, first.width)
    require_image_shapes(extended([], config.network), first.row_shape, bool(config.data.convolve))
    rows, geometry = sum(file.rows for file in files), possible_geometry(config, first.row_shape)
    width = max(geometry.width if geometry else 0, 0 if config.data.convolve else first.width)
    width += sum(_USUAL_MORE_VALUES.get(kind, 0) for kind in first.x.kinds if not config.data.window)
    for group in (group for group in config.network if isinstance(group.init, GivenNeurons)):
        read_neurons(group, slice(0, 1), None if geometry and not config.data.convolve else width)
    sample = Sample(np.empty((1, 3)), np.empty((1, first.width)), thinned(np.empty((1, first.y_width))), is_large=True)
    pilots = PilotCost(min(rows, sample.capacity), rows, first.width, width) if config.has_pilots else None
    keeps_state = config.output.state_folder is not None
    flops = activation_flops([(group.activation, group.neurons) for group in config.network], config.layout.device)
    problem = Problem(
        rows, neurons, width, outputs, keeps_state, geometry=geometry, pilots=pilots, activation_flops=flops
    )
    return solved_by(solver_of(config, problem), config, problem)


def reading(problem: Problem, files: Sequence[DataFile]) -> Problem:
    """With what it takes to read these."""
    bands, widths = (
        max((getattr(file, key) for file in files), default=0) for key in ("band_bytes", "derivative_width")
    )
    gradients = sum(file.rows for file in files if file.derivatives.gradient.parts) / max(problem.rows, 1)
    summed = sum(file.rows for file in files if isinstance(file, SumsFile))
    streamed = 1 - summed / max(sum(file.rows for file in files), 1)
    return replace(
        problem, band_bytes=bands, derivative_width=widths, gradient_share=gradients, streamed_share=streamed
    )


def problem_of(config: Config, run: Run) -> Problem:
    problem = solved_by(SOLVERS[run.form], config, _sizes_of(config, run))
    return replace(problem, target=run.target or problem.target)


def _sizes_of(config: Config, run: Run) -> Problem:
    steps, keeps_state = run.encoding.steps, config.output.state_folder is not None
    problem = Problem(run.rows, run.neurons, steps.width, run.encoding.outputs, keeps_state, geometry=steps.geometry)
    step_bytes = sum(part.nbytes for part in steps.columns.arrays.values()) if steps.columns else 0
    return replace(problem, activation_flops=activation_flops(run.shape, config.layout.device), step_bytes=step_bytes)


def holds_out(config: Config, size: int) -> bool:
    """Whether a first run judges trial networks. With a given ridge that is only for the calibration and the curve."""
    solver = config.solver
    is_worth_it = size <= _CHEAP_TO_FACTOR and not config.data.train.operator
    calibrates = is_worth_it if solver.calibrate == "auto" else solver.calibrate
    return solver.ridge_is_open or calibrates


def describe_data(config: Config, problem: Problem, inputs: int, files: int, scale: str, columns: ColumnInfo) -> str:
    outputs = counted(problem.outputs, _OUTPUT_WORDS[config.task])
    shape = f"{counted(problem.rows, 'row')} × {counted(inputs, 'input')} in {counted(files, 'file')}"
    is_open = problem.pilots and not config.data.convolve
    convolved = problem.geometry and f"{'the pilots may convolve' if is_open else 'convolved'} with {problem.geometry}"
    chooser = " (the pilots may change it)" if is_open else " (chosen by auto)"
    scaled = f"scale {scale}{chooser if config.data.scale == 'auto' else ''}"
    return joined("; ", shape, columns.transposed and "stored transposed", outputs, convolved, scaled)


def describe_network(config: Config, groups: Sequence[Group], ridge: object) -> str:
    if isinstance(ridge, tuple):
        ridge = f"from {listing(ridge)}"
    return joined(
        "; ",
        listing(groups, 4),
        f"ridge {ridge:g}" if isinstance(ridge, float) else f"ridge {ridge}",
        config.solver.ridge_per_target and "one for each target",
        not config.solver.intercept and "no intercept",
        config.solver.is_mixed and "mixed precision",
        config.solver.iterates and f"iterative, to {config.solver.tolerance:g}",
    )


def describe_layout(layout: Layout, threads: int) -> str:
    owned, streamed = layout.problem.owned, layout.problem.streamed
    blocks = f"{counted(layout.blocks, 'block')} of {counted(layout.block_width, owned)}"
    return joined(
        "; ",
        f"{counted(layout.ranks, 'rank')} × {counted(threads, 'thread')}",
        layout.device != "cpu" and f"device {layout.device}",
        joined(" × ", blocks, layout.shards > 1 and f"{layout.shards} shards of the rows"),
        f"tiles of {layout.tile:,}",
        f"chunks of {counted(layout.chunk_rows, streamed)}",
        layout.problem.holds_rows and f"{layout.problem.form} form",
        layout.recomputes and "H recomputed",
        layout.lean and "lean",
    )


def on_the_gpu(layout: Layout) -> str:
    return f", and {amount(layout.gpu_memory, 'B')} on each GPU" if layout.gpu_memory else ""


def describe_job(config: Config, layout: Layout, threads: int, job: Job, factored: int) -> list[tuple[str, str]]:
    run, problem, search = job.run, layout.problem, job.search
    owned, streamed = problem.owned, problem.streamed
    work = f"{counted(sum(spans.total(one.spans) for one in job.passes), streamed)} to stream"
    if kept := sum(stop - start for one in job.passes[:1] for start, stop in one.known):
        work += f", keeping the sums of {counted(kept, owned)}"
    flops = sum(spans.total(one.spans) * problem.flops_per_item(b - a for a, b in one.known) for one in job.passes)
    flops *= problem.streamed_share
    flops += problem.solve_flops - (factored**3 / 3 if factored < problem.size else 0)
    work = problem.describe_work(f"{work}; {amount(flops, 'FLOP')}")
    ridge = config.solver.ridge if search and not search.is_single else run.ridge
    return [
        ("Data", describe_data(config, problem, run.encoding.steps.inputs, len(run.files), run.scale, run.column_info)),
        ("Network", describe_network(config, run.groups, ridge)),
        ("Layout", describe_layout(layout, threads)),
        ("Work", f"{work}; about {amount(layout.memory, 'B')} of memory a rank{on_the_gpu(layout)}"),
    ]
