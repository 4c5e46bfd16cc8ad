"""From a config and the shape of its data to a layout, and that layout in words."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elmmpi.data.data_file import DataFile
from elmmpi.data.sample import Sample, thinned
from elmmpi.data.signature import ColumnInfo
from elmmpi.network.drawing import Group, extended
from elmmpi.network.given import read_neurons
from elmmpi.parallel import spans
from elmmpi.planning.images import fitted_geometry, possible_geometry, require_image_shapes
from elmmpi.planning.layout import Layout
from elmmpi.planning.pilot_cost import PilotCost
from elmmpi.planning.problem import Problem, cheaper_form
from elmmpi.settings.errors import InputError
from elmmpi.settings.schema import Config, FormName, GivenNeurons
from elmmpi.settings.wording import amount, counted, joined, listing
from elmmpi.state.records import Job, Run
from elmmpi.steps.scaling import fixed_scaling

_USUAL_TRIALS = 5
_CHEAP_TO_FACTOR = 3000
_OUTPUT_WORDS = {"classification": "class", "regression": "target", "multilabel": "label"}
AXIS_WORDS = {"primal": ("neuron", "row"), "iterative": ("neuron", "row"), "dual": ("row", "neuron")}
"""What the ranks own, and what streams past them."""


def form_for(config: Config, rows: int, neurons: int, inputs: int, may_be_dual: bool = True) -> FormName:
    form = config.solver.form
    if form == "dual" and config.solver.method == "iterative":
        raise InputError("form: dual is for more neurons than rows, and method: iterative for fewer. Remove one.")
    if form == "dual" or (form == "auto" and may_be_dual and cheaper_form(rows, neurons, inputs) == "dual"):
        return "dual"
    return "iterative" if config.solver.method == "iterative" else "primal"


def with_form(config: Config, run: Run, old: Run | None = None) -> Run:
    """With the form that suits its size. The dual form needs all rows at hand, which only new neurons demand anyway."""
    may_be_dual = old is None or old.form == "dual" or run.neurons > old.neurons
    run = replace(run, form=form_for(config, run.rows, run.neurons, run.encoding.steps.width, may_be_dual), target=None)
    return replace(run, target=problem_of(config, run).target)


def solved_in(form: FormName, config: Config, problem: Problem) -> Problem:
    solver, given = config.solver, config.layout.sample_rows
    target = (
        problem.pass_costs.target(solver.tolerance, None if given == "auto" else given) if form == "iterative" else None
    )
    problem = replace(problem, form=form, target=target, product_bytes=4 if solver.is_mixed or target else 8)
    problem = replace(problem, has_classes=config.task == "classification")
    trials = len(solver.listed_ridges or ()) or _USUAL_TRIALS
    trials += solver.ridge_per_target * (trials if solver.listed_ridges else 2 * trials)  # each is solved once more
    return replace(problem, trials=trials if holds_out(config, problem.size) else 0)


def first_problem(config: Config, files: Sequence[DataFile], outputs: int) -> Problem:
    """From the shapes of the files alone. Settings that do not fit them are refused.

    Where the pilots decide whether to convolve, it has the larger cost of the two.
    """
    first, neurons = files[0], sum(group.neurons for group in config.network)
    fixed_scaling(config.data.scale, first.width)
    require_image_shapes(extended([], config.network), first.row_shape, bool(config.data.convolve))
    rows, geometry = sum(file.rows for file in files), possible_geometry(config, first.row_shape)
    width = max(geometry.width if geometry else 0, 0 if config.data.convolve else first.width)
    for group in (group for group in config.network if isinstance(group.init, GivenNeurons)):
        read_neurons(group, slice(0, 1), None if geometry and not config.data.convolve else width)
    sample = Sample(np.empty((1, 3)), np.empty((1, first.width)), thinned(np.empty((1, first.y.width))), is_large=True)
    pilots = PilotCost(min(rows, sample.capacity), first.width, width) if config.has_pilots else None
    keeps_state = config.output.state_folder is not None
    problem = Problem(rows, neurons, width, outputs, "primal", keeps_state, geometry=geometry, pilots=pilots)
    return solved_in(form_for(config, rows, neurons, width), config, problem)


def problem_of(config: Config, run: Run) -> Problem:
    steps, keeps_state = run.encoding.steps, config.output.state_folder is not None
    problem = Problem(run.rows, run.neurons, steps.width, run.encoding.outputs, run.form, keeps_state)
    problem = solved_in(run.form, config, replace(problem, geometry=fitted_geometry(steps)))
    return replace(problem, target=run.target or problem.target)


def holds_out(config: Config, size: int) -> bool:
    """Whether a first run judges trial networks. With a given ridge that is only for the calibration and the curve."""
    solver = config.solver
    calibrates = size <= _CHEAP_TO_FACTOR if solver.calibrate == "auto" else solver.calibrate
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
        config.solver.method == "iterative" and f"iterative, to {config.solver.tolerance:g}",
    )


def describe_layout(layout: Layout, threads: int) -> str:
    owned, streamed = AXIS_WORDS[layout.problem.form]
    blocks = f"{counted(layout.blocks, 'block')} of {counted(layout.block_width, owned)}"
    return joined(
        "; ",
        f"{counted(layout.ranks, 'rank')} × {counted(threads, 'thread')}",
        layout.device != "cpu" and f"device {layout.device}",
        joined(" × ", blocks, layout.shards > 1 and f"{layout.shards} shards of the rows"),
        f"tiles of {layout.tile:,}",
        f"chunks of {counted(layout.chunk_rows, streamed)}",
        layout.problem.form == "dual" and "dual form",
        layout.recomputes and "H recomputed",
        layout.lean and "lean",
    )


def on_the_gpu(layout: Layout) -> str:
    return f", and {amount(layout.gpu_memory, 'B')} on each GPU" if layout.gpu_memory else ""


def describe_passes(problem: Problem) -> str:
    assert problem.target
    size = problem.target.sample_rows
    sample = "all rows in float32" if size >= problem.rows else f"a sample of about {counted(size, 'row')}"
    return f"the sums of {sample}, and about {counted(problem.passes, 'pass')} over all rows"


def describe_job(config: Config, layout: Layout, threads: int, job: Job, factored: int) -> list[tuple[str, str]]:
    run, problem, search = job.run, layout.problem, job.search
    owned, streamed = AXIS_WORDS[run.form]
    work = f"{counted(sum(spans.total(one.spans) for one in job.passes), streamed)} to stream"
    if kept := sum(stop - start for one in job.passes[:1] for start, stop in one.known):
        work += f", keeping the sums of {counted(kept, owned)}"
    flops = sum(spans.total(one.spans) * problem.flops_per_item(b - a for a, b in one.known) for one in job.passes)
    flops += problem.solve_flops - factored**3 / 3 * (factored < problem.size)
    work = describe_passes(problem) if problem.target else f"{work}; {amount(flops, 'FLOP')}"
    ridge = config.solver.ridge if search and not search.is_single else run.ridge
    return [
        ("Data", describe_data(config, problem, run.encoding.steps.inputs, len(run.files), run.scale, run.column_info)),
        ("Network", describe_network(config, run.groups, ridge)),
        ("Layout", describe_layout(layout, threads)),
        ("Work", f"{work}; about {amount(layout.memory, 'B')} of memory a rank{on_the_gpu(layout)}"),
    ]
