"""From a config and the shape of its data to a layout, and that layout in words."""

from collections.abc import Sequence

from elmmpi.network.drawing import Group
from elmmpi.parallel.layout import Layout, Problem, cheaper_form
from elmmpi.settings.errors import listing
from elmmpi.settings.schema import Config, Form
from elmmpi.workflows.console import counted


def form_for(config: Config, rows: int, neurons: int, inputs: int) -> Form:
    return cheaper_form(rows, neurons, inputs) if config.solver.form == "auto" else config.solver.form


def problem_for(
    config: Config, rows: int, neurons: int, inputs: int, outputs: int, form: Form | None = None
) -> Problem:
    form = form or form_for(config, rows, neurons, inputs)
    product_bytes = 4 if config.solver.precision == "mixed" else 8
    return Problem(rows, neurons, inputs, outputs, form, config.output.state_folder is not None, product_bytes)


def describe_data(config: Config, problem: Problem, files: int) -> str:
    outputs = counted(problem.outputs, "class" if config.task == "classification" else "target")
    scale = config.data.scale if isinstance(config.data.scale, str) else "as given"
    shape = f"{counted(problem.rows, 'row')} × {counted(problem.inputs, 'input')}"
    return f"{shape} in {counted(files, 'file')}; {outputs}; scale {scale}"


def describe_network(config: Config, groups: Sequence[Group]) -> str:
    solver = config.solver
    extras = "; no intercept" * (not solver.intercept) + "; mixed precision" * (solver.precision == "mixed")
    return f"{listing(groups, 4)}; ridge {solver.ridge:g}{extras}"


def describe_layout(layout: Layout, threads: int) -> str:
    owned, streamed = ("neuron", "row") if layout.problem.form == "primal" else ("row", "neuron")
    parts = [
        f"{counted(layout.ranks, 'rank')} × {counted(threads, 'thread')}",
        f"{counted(layout.blocks, 'block')} of {counted(layout.block_width, owned)}"
        + f" × {layout.shards} shards of the rows" * (layout.shards > 1),
        f"tiles of {layout.tile:,}",
        f"chunks of {counted(layout.depth, streamed)}",
    ]
    return "; ".join(parts + ["dual form"] * (layout.problem.form == "dual") + ["lean"] * layout.lean)
