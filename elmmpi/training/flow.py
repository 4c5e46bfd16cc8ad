"""The flow that train, grow, merge and update share, once each has said what it wants. Collective."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from elmmpi.data.data_file import DataFile
from elmmpi.data.table import Table
from elmmpi.files import paths
from elmmpi.forms.comparison import FORMS, StoredSums, compare, factored_size
from elmmpi.forms.solving import Solver, SystemSolver
from elmmpi.network.model import ModelOutline
from elmmpi.network.model_file import read_outline, verify_arrays
from elmmpi.parallel.pacing import stop_if_asked
from elmmpi.parallel.spans import Spans
from elmmpi.parallel.team import Team
from elmmpi.planning.costs import checkpoint_cost
from elmmpi.planning.layout import Layout, choose_layout
from elmmpi.planning.limits import require_disk, require_memory
from elmmpi.planning.methods import advice, method_seconds
from elmmpi.planning.problem import Problem
from elmmpi.planning.sizing import describe_job, problem_of
from elmmpi.runs.checkpoints import Checkpointer
from elmmpi.runs.context import Context
from elmmpi.runs.found_files import FoundFiles, match_run
from elmmpi.runs.job_table import FileChanged, MissingRows, job_table, prober
from elmmpi.runs.scanning import note_left_for_update
from elmmpi.runs.sources import Source
from elmmpi.runs.starting_point import own_state
from elmmpi.settings.errors import InputError, Stopped
from elmmpi.settings.wording import listing
from elmmpi.solver.equations import Fit
from elmmpi.solver.ridge import Solution
from elmmpi.state.records import Job, Run, Search
from elmmpi.state.stored_rows import stored_files
from elmmpi.training.assembly import shared_layer, starting_sums
from elmmpi.training.iterating import IterativeSolver
from elmmpi.training.publishing import Trained, publish, save_factor
from elmmpi.training.streaming import Streamer
from elmmpi.tuning.choosing import assessed, tune
from elmmpi.tuning.judges import CrossValidationJudge, HeldOutJudge, WithoutPilotRows
from elmmpi.tuning.scoring import EvaluationRows, open_evaluations
from elmmpi.tuning.search_plan import validation_stamp
from elmmpi.tuning.target_ridges import solve_targets, tune_targets

_MOST_SETBACKS = 3
_MOST_CANCELLATION, _MOST_IN_FLOAT32 = 1e5, 8.0


@dataclass(frozen=True)
class Result:
    path: str
    outline: ModelOutline
    changed: bool = True


def carry_out(
    context: Context,
    checkpointer: Checkpointer,
    run: Run,
    search: Search | None,
    sources: Sequence[Source],
    found: FoundFiles,
    evaluations: dict[str, EvaluationRows] | None = None,
) -> Result:
    """Make the model and the state of `run`, reusing what the sources have."""
    flow = _Flow(context, checkpointer, run, sources, found, evaluations)  # first: it refuses a run that is too large
    if not sources:
        flow.advise()
    return flow.finish(*compare(run, sources, search))


def resume(context: Context, checkpointer: Checkpointer, sources: Sequence[Source]) -> Result:
    """Finish the job in the checkpoint."""
    assert checkpointer.resumed
    job = checkpointer.resumed.job
    found = match_run(context, checkpointer, job.run, also=job.leaving)
    note_left_for_update(context, found.unknown)
    return _Flow(context, checkpointer, job.run, sources, found, None).finish(job, [StoredSums(checkpointer.resumed)])


def report_finished(context: Context, checkpointer: Checkpointer) -> Result:
    """Report the output's finished run. If only its model is lost or ahead of it, make that again from the state."""
    finished = checkpointer.manifest.finished

    def whole_outline() -> ModelOutline | None:
        try:
            outline = read_outline(context.model_path)
            verify_arrays(context.model_path)
        except InputError:
            return None
        made = outline.record.get("training")
        return None if finished and made and made["replaces"] == finished.run_id != made["id"] else outline

    if (outline := context.team.on_root(whole_outline)) is None:
        base = own_state(context, checkpointer)
        context.console.note(f"{context.model_path} is missing, damaged or not the state's, and is made again from it.")
        return carry_out(context, checkpointer, base.run, None, [base], FoundFiles())
    if checkpointer.unfinished:
        checkpointer.commit(replace(checkpointer.manifest, unfinished=None))
    return Result(str(context.model_path), outline, changed=False)


def fitting_layout(context: Context, problem: Problem, files: Iterable[DataFile], has_sums: bool = False) -> Layout:
    """The layout for these ranks, or a refusal if it would not fit their memory or the disk."""
    config, resources = context.config, context.resources
    problem = replace(problem, band_bytes=max((file.band_bytes for file in files), default=0))
    layout = choose_layout(problem, context.team.size, config.layout, resources.memory, context.machine)
    require_memory(layout, config, resources.memory, resources.memory_source, context.machine)
    context.team.on_root(lambda: require_disk(layout, config, has_sums))
    return layout


class _Flow:
    """stream → tune → stream the held-out rows → solve → publish"""

    def __init__(
        self,
        context: Context,
        checkpointer: Checkpointer,
        run: Run,
        sources: Sequence[Source],
        found: FoundFiles,
        evaluations: dict[str, EvaluationRows] | None,
    ) -> None:
        self._context, self._saver, self._sources, self._found = context, checkpointer, sources, found
        has_sums = bool(checkpointer.resumed and not checkpointer.resumed.job.passes)
        self._layout = fitting_layout(context, problem_of(context.config, run), found.by_digest.values(), has_sums)
        checkpointer.cost = checkpoint_cost(self._layout, context.machine)
        self._form, self._factored = FORMS[run.form], factored_size(run, sources)
        self._evaluations = open_evaluations(context, run.signature) if evaluations is None else evaluations

    def advise(self) -> None:
        """Say so if the other method would be clearly faster."""
        config, machine, memory = self._context.config, self._context.machine, self._context.resources.memory
        if hint := advice(config, self._layout, method_seconds(config, self._layout, machine, memory)):
            self._context.console.note(hint)

    def finish(self, job: Job, stored: Sequence[StoredSums]) -> Result:
        checkpointer, setbacks = self._saver, Counter[object]()
        while True:
            try:
                return self._attempt(job, stored)
            except FileChanged as touched:
                name = checkpointer.unfinished and checkpointer.unfinished.sums
                setbacks[name] += 1
                if setbacks[name] == _MOST_SETBACKS:
                    raise
                self._found.by_digest |= touched.files
                named = listing(file.path for file in touched.files.values())
            self._context.console.note(
                f"{named} was touched, so the rows since the last checkpoint are streamed again."
            )
            if last := checkpointer.last_sums():
                checkpointer.resumed, job, stored = last, last.job, [StoredSums(last)]

    def _attempt(self, job: Job, stored: Sequence[StoredSums]) -> Result:
        context, checkpointer, layout, search = self._context, self._saver, self._layout, job.search
        first = context.team.rank - context.team.rank % layout.group_size
        with context.team.subteam(range(first, first + layout.group_size)) as group:
            checkpoint = [Source.of(checkpointer.resumed)] if checkpointer.resumed else []
            streamer = self._streamed(group, job, stored, [*checkpoint, *self._sources])
            if afresh := self._job_to_renew(streamer):
                context.console.note("The subtractions have cost too many digits, so the rest is streamed again.")
                streamer.form.sums.gram.tiles.clear()
                self._factored = 0
                streamer = self._streamed(group, afresh, [], self._sources)
            # One ridge on validation rows needs no trial: the final solution is the one to judge.
            judged_last = search is not None and search.source == "validation" and search.is_single
            if search and not judged_last:
                with context.console.phase("tune"):
                    run = self._tuned(streamer, search)
                streamer.job = replace(streamer.job, run=run, search=None)
                streamer.run()
            run = streamer.job.run
            with context.console.phase("solve"):
                sketched = judged_last or bool(run.tuning and run.tuning.calibration.leverage is not None)
                solver, solution, fit = self._solved(streamer, sketched)
            if search and judged_last:
                try:
                    with context.console.phase("tune"), self._validation_judge(solver, search) as judge:
                        run = assessed(run, search, judge.examine(solution, fit), [])
                except Stopped:
                    save_factor(checkpointer, run, solution)
                    raise
            own = checkpointer.manifest.finished
            base = own if any(one.finished == own for one in self._sources) else None
            trained = Trained(run, layout, streamer.form.hidden, solution, fit)
            return Result(str(context.model_path), publish(context, checkpointer, trained, self._evaluations, base))

    def _streamed(self, group: Team, job: Job, stored: Sequence[StoredSums], sources: Sequence[Source]) -> Streamer:
        """Make the passes that come before the search, which is all of them if no rows are held out."""
        context, layout = self._context, self._layout
        table = job_table(context, job, self._found, sources, self._form.reads_all_rows)
        for label, text in describe_job(context.config, layout, context.resources.threads, job, self._factored):
            context.console.note(f"{label:8} {text}")
        with context.console.phase("prepare"):
            breaks = [self._factored, *(edge for one in job.passes for square in one.known for edge in square)]
            breaks += [saved.done, saved.first_column] if (saved := self._saver.factoring) else []
            hidden = shared_layer(context, group, job.run, sources, layout)
            probe = prober(context, job.run, self._found, self._sources)
            sums = starting_sums(context.team, hidden, *layout.tiles(breaks), job, stored, probe)
            streamer = Streamer(context, self._saver, layout.problem, job, self._form(job, sums, hidden, table, probe))
        streamer.run()
        return streamer

    def _job_to_renew(self, streamer: Streamer) -> Job | None:
        """Sums from nothing, if subtractions have cost too many digits.

        Mixed precision states its error, so there the files are welcome early and needed no sooner than in double.
        """
        cancellation, job = streamer.cancellation(), streamer.job
        is_ruined = cancellation.max() > _MOST_CANCELLATION
        if not (is_ruined or (self._context.backend.dtype == np.float32 and cancellation[1] > _MOST_IN_FLOAT32)):
            return None
        afresh = compare(job.run, [], job.search)[0]
        try:
            job_table(self._context, afresh, self._found, self._sources, self._form.reads_all_rows)
        except MissingRows as error:
            if is_ruined:
                raise InputError(f"The subtraction has cost too many digits. {error}") from None
            return None
        return afresh

    def _solved(self, streamer: Streamer, sketched: bool) -> tuple[Solver, Solution, Fit]:
        run, cancellation = streamer.job.run, streamer.cancellation()[1]  # before a lean solver clears the tiles
        solver = self._solver(streamer)
        finish = partial(solver.finish, run.ridge, self._sources, self._factored, cancellation, sketched)
        if not run.ridges:
            return solver, *finish()
        assert isinstance(solver, SystemSolver)
        return solver, *solve_targets(self._saver, solver, run, cancellation, finish)

    def _solver(self, streamer: Streamer, held_out: Spans | None = None) -> Solver:
        def of_the_sums() -> SystemSolver:
            return SystemSolver(self._context.console, self._saver, streamer.form, held_out or [], self._layout.lean)

        if streamer.job.iteration:
            return IterativeSolver(self._context, streamer, self._layout, of_the_sums)
        return of_the_sums()

    def _tuned(self, streamer: Streamer, search: Search) -> Run:
        context, run, form, table = self._context, streamer.job.run, streamer.form, streamer.form.table
        if form.keeps_rows and (last := self._saver.last_sums()):
            table = Table(
                list(stored_files(last).values()), fades=table.fades
            )  # the rows' first checkpoint may be gone

        def remember(begun: Search) -> None:
            streamer.job = replace(streamer.job, search=begun)
            streamer.amend()
            stop_if_asked(context.team)

        has_many_ridges = run.ridges if search.is_single else run.is_per_target  # kept ones, or ones to choose
        choose = tune_targets if has_many_ridges else tune
        if search.source == "cross-validation":
            return choose(context, run, search, CrossValidationJudge(form, table, search), remember)
        solver = self._solver(streamer, search.rows)
        untaught = WithoutPilotRows(table, run.taught_up_to) if run.taught_up_to else table
        with (
            nullcontext(HeldOutJudge(solver, untaught, search.judging or search.rows))
            if search.source == "held-out"
            else self._validation_judge(solver, search) as judge
        ):
            run = choose(context, run, search, judge, remember)
        solver.restore()
        return run

    @contextmanager
    def _validation_judge(self, solver: Solver, search: Search) -> Iterator[HeldOutJudge]:
        rows = self._evaluations["validation"].renewed(self._context)
        is_as_planned = search.judging and search.validation == validation_stamp(self._context)
        yield HeldOutJudge(solver, rows.table, (is_as_planned and search.judging) or [(0, rows.table.rows)])
        self._context.team.on_root(lambda: paths.require_unchanged(rows.stamps))
