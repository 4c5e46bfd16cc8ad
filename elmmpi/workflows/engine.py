"""The flow that train, grow, merge and update share, once each has said what it wants. Collective."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from elmmpi.network.model import Head
from elmmpi.network.model_file import read_head, verify_hidden
from elmmpi.parallel import spans
from elmmpi.parallel.layout import Layout, Problem, choose_layout
from elmmpi.parallel.team import Team
from elmmpi.settings.errors import InputError
from elmmpi.state.records import Job, Run
from elmmpi.workflows.assembly import assemble, job_table
from elmmpi.workflows.comparison import Carried, compare, factored_size
from elmmpi.workflows.console import amount, counted
from elmmpi.workflows.guards import require_disk, require_memory
from elmmpi.workflows.history import own_state
from elmmpi.workflows.publishing import publish
from elmmpi.workflows.scanning import note_left_for_update
from elmmpi.workflows.scoring import Exam, open_exams
from elmmpi.workflows.session import Session
from elmmpi.workflows.sizing import describe_data, describe_layout, describe_network, problem_for
from elmmpi.workflows.solving import solve
from elmmpi.workflows.sources import Source
from elmmpi.workflows.stock import Stock, take_stock_of
from elmmpi.workflows.streaming import Streamer

# A subtraction that leaves a smaller part of the sums than this has cost too many digits.
_LEAST_REMAINDER = 1e-4


@dataclass(frozen=True)
class Result:
    path: str
    head: Head
    changed: bool = True


def carry_out(
    session: Session, run: Run, sources: Sequence[Source], stock: Stock, exams: dict[str, Exam] | None = None
) -> Result:
    """Make the model and the state of `run`, reusing what the sources have."""
    job, carried = compare(run, sources)
    return _finish(session, job, carried, sources, sources, stock, exams)


def go_on(session: Session, sources: Sequence[Source]) -> Result:
    """Finish the job in the checkpoint."""
    assert session.resumed
    job = session.resumed.job
    stock = take_stock_of(session, job.run, also=job.leaving)
    note_left_for_update(session, stock.strangers)
    holders = [Source.of(session.resumed), *sources]
    return _finish(session, job, [Carried(session.resumed.bundle, 0)], holders, sources, stock, None)


def leave_as_it_is(session: Session) -> Result:
    """Report the output's finished run. If only its model is lost or behind, make that again from the state."""
    finished = session.manifest.finished

    def whole_head() -> Head | None:
        try:
            head = read_head(session.model_path)
            verify_hidden(session.model_path)
        except InputError:
            return None
        behind = finished and head.record.get("training", {}).get("replaces") == finished.run_id
        return None if behind and finished and head.record["training"]["id"] != finished.run_id else head

    if (head := session.team.on_root(whole_head)) is None:
        base = own_state(session)
        session.console.note(f"{session.model_path} is missing, damaged or not the state's, and is made again from it.")
        return carry_out(session, base.run, [base], Stock())
    if session.unfinished:
        session.commit(replace(session.manifest, unfinished=None))
    return Result(str(session.model_path), head, changed=False)


def fitting_layout(session: Session, problem: Problem) -> Layout:
    """The layout for these ranks, or a refusal if it would not fit their memory or the disk."""
    config, resources = session.config, session.resources
    layout = choose_layout(problem, session.team.size, config.layout, resources.memory, resources.hosts)
    require_memory(layout, config, resources.memory, resources.memory_source)
    session.team.on_root(lambda: require_disk(layout, config, bool(session.resumed and not session.resumed.job.passes)))
    return layout


def _finish(
    session: Session,
    job: Job,
    carried: Sequence[Carried],
    holders: Sequence[Source],
    sources: Sequence[Source],
    stock: Stock,
    exams: dict[str, Exam] | None,
) -> Result:
    """`holders` have the neurons and maybe the rows: the sources, behind the checkpoint if there is one."""
    team, run, encoding = session.team, job.run, job.run.encoding
    problem = problem_for(session.config, run.rows, run.neurons, encoding.inputs, encoding.outputs, run.form)
    layout, factored = fitting_layout(session, problem), factored_size(run, sources)
    exams = open_exams(session, encoding.inputs, encoding.y_form) if exams is None else exams
    first = team.rank - team.rank % layout.group_size

    def stream(group: Team, job: Job, carried: Sequence[Carried], holders: Sequence[Source]) -> Streamer:
        table = job_table(session, job, stock, holders)
        _show_plan(session, layout, job, factored)
        with session.console.phase("prepare"):
            streamer = Streamer(
                session, problem, job, assemble(session, group, layout, job, holders, carried, factored), table
            )
        streamer.run()
        return streamer

    with team.subteam(range(first, first + layout.group_size)) as group:
        streamed = stream(group, job, carried, holders)
        if _is_worn(streamed):
            session.console.note(
                "The forgotten rows were most of the sums, so the rest is streamed again to stay exact."
            )
            streamed.sums.gram.tiles.clear()
            streamed = stream(group, compare(run, [])[0], [], sources)
        with session.console.phase("solve"):
            solution, fit = solve(session, layout, streamed, sources, factored)
        base = session.manifest.finished
        base = base if any(source.finished == base for source in sources) else None
        return Result(str(session.model_path), publish(session, layout, run, streamed.sums, solution, fit, exams, base))


def _is_worn(streamed: Streamer) -> bool:
    peaks = streamed.job.peaks
    return bool(peaks) and any(
        size < _LEAST_REMAINDER * peak for size, peak in zip(streamed.sums.sizes(), peaks, strict=True)
    )


def _show_plan(session: Session, layout: Layout, job: Job, factored: int) -> None:
    config, run, problem = session.config, job.run, layout.problem
    items = sum(spans.total(one.spans) for one in job.passes)
    flops = sum(spans.total(one.spans) * problem.flops_per_item(b - a for a, b in one.known) for one in job.passes)
    work = f"{counted(items, 'row' if run.form == 'primal' else 'neuron')} to stream"
    if kept := sum(stop - start for one in job.passes[:1] for start, stop in one.known):
        work += f", keeping the sums of {counted(kept, 'neuron' if run.form == 'primal' else 'row')}"
    flops += problem.solve_flops - factored**3 / 3 * (factored < problem.size)
    for label, text in {
        "Data": describe_data(config, problem, len(run.files)),
        "Network": describe_network(config, run.groups),
        "Layout": describe_layout(layout, session.resources.threads),
        "Work": f"{work}; {amount(flops, 'FLOP')}; about {amount(layout.memory, 'B')} of memory a rank",
    }.items():
        session.console.note(f"{label:8} {text}")
