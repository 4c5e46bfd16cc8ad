"""The way from a config to a published model. All of it is collective.

`train` is the whole way. `grow`, `update`, `merge` and `prune` say which run they want, and join at `carry_out`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from elmmpi.base import paths
from elmmpi.base.errors import InputError, Stopped
from elmmpi.base.wording import listing
from elmmpi.data.data_file import DataFile, signature_of
from elmmpi.data.table import Table
from elmmpi.model.model import ModelOutline
from elmmpi.model.model_file import read_outline, verify_arrays
from elmmpi.parallel.team import Team
from elmmpi.solvers.choice import SOLVERS
from elmmpi.solvers.job import Job, Run, Search
from elmmpi.solvers.problem import Problem
from elmmpi.solvers.solver import Means, NeedsPrimal, Optimum, Solver
from elmmpi.solvers.sums_file import SumsFile
from elmmpi.training.borrowing import lent_layer, require_one_layer, run_like, source_at
from elmmpi.training.config.schema import Config
from elmmpi.training.context import Context
from elmmpi.training.defining import defined
from elmmpi.training.files.job_table import FileChanged, MissingRows, job_table, prober
from elmmpi.training.files.scanning import FoundFiles, match_run, note_left_for_update, scan_files, training_files
from elmmpi.training.planning.costs import advice, checkpoint_cost, method_seconds
from elmmpi.training.planning.layout import Layout, choose_layout
from elmmpi.training.planning.limits import require_disk, require_memory
from elmmpi.training.planning.sizing import describe_job, first_problem, problem_of, reading, require_settings_for_sums
from elmmpi.training.publishing import Trained, publish, save_factor
from elmmpi.training.reuse import StoredSums, compare, factored_size, shared_layer, starting_sums
from elmmpi.training.scoring import EvaluationRows, open_evaluations, validation_table
from elmmpi.training.state.checkpoints import Checkpointer, open_run
from elmmpi.training.state.history import find_checkpoint, is_done, own_state, report_new_files
from elmmpi.training.state.saver import JobSaver
from elmmpi.training.state.sources import Source, stored_files
from elmmpi.training.tuning.choosing import assessed, choose_ridge, solve_for_each_target
from elmmpi.training.tuning.grouping import NoJudges
from elmmpi.training.tuning.judges import CrossValidationJudge, HeldOutJudge, Judge, NeedsHeldOutRows, WithoutPilotRows
from elmmpi.training.tuning.judging_rows import Judging, validation_stamp
from elmmpi.training.tuning.squares import SquaresJudge

T = TypeVar("T")
_MOST_RESIDUAL = 0.1
_MOST_SETBACKS = 3
_MOST_CANCELLATION, _MOST_IN_FLOAT32 = 1e5, 8.0
"""How many times what is left of a sum may have been subtracted, since the rounding of all of it stays."""
_MOST_NEURONS_TO_TURN_PRIMAL = 10_000


@dataclass(frozen=True)
class Result:
    path: str
    outline: ModelOutline
    changed: bool = True


def train(team: Team, config: Config, restart: bool = False) -> Result:
    with open_run(team, config, {"command": "train"}, afresh=restart) as (context, checkpointer):
        result = None if restart else resumed_or_done(context, checkpointer, sources=[], if_cheap=False)
        if result:
            return result
        if (
            (begun := checkpointer.unfinished)
            and begun.request.get("network.init") == "normal"
            and config.network[0].is_left_open
        ):
            context = replace(context, config=config.as_before())
        files, evaluations = _open_data(context, checkpointer, restart)
        scanned = scan_files(context, files, checkpointer, large_sample=context.config.samples_many_rows)
        if lender := next((file for file in files if isinstance(file, SumsFile)), None):
            run = run_like(context, lent_layer(context, Path(lender.path)), lender.signature, scanned)
            found, sources = FoundFiles.of(scanned), [context.team.on_root(lambda: source_at(Path(lender.path)))]
        else:
            (run, found), sources = defined(context, scanned), []
        search = Judging(context, run, found).first_search(validation_table(evaluations))
        return carry_out(scanned.timed(context), checkpointer, run, search, sources, found, evaluations)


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
    stages = Stages(context, checkpointer, run, sources, found, evaluations)  # refuses a run that is too large
    if not sources:
        stages.advise()
    if run.encoding.has_one_class:
        context.console.warn("The training rows have only one class, which the model gives until `update` adds more.")
    return stages.finish(*compare(run, sources, search))


def resumed_or_done(
    context: Context, checkpointer: Checkpointer, sources: Sequence[Source], if_cheap: bool
) -> Result | None:
    """The result, if this command has begun or finished the run at the output. None if it is to start afresh."""
    find_checkpoint(context, checkpointer)
    if checkpointer.resumed:
        return resume(context, checkpointer, sources)
    if checkpointer.unfinished or not is_done(context, checkpointer, if_cheap):
        return None
    report_new_files(context, checkpointer)
    return report_finished(context, checkpointer)


def resume(context: Context, checkpointer: Checkpointer, sources: Sequence[Source]) -> Result:
    """Finish the job in the checkpoint."""
    assert checkpointer.resumed
    job = checkpointer.resumed.job
    found = match_run(context, checkpointer, job.run, also=job.leaving)
    note_left_for_update(context, found.unknown)
    return Stages(context, checkpointer, job.run, sources, found, None).finish(job, [StoredSums(checkpointer.resumed)])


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


def _fitting_layout(context: Context, problem: Problem, files: Iterable[DataFile], has_sums: bool = False) -> Layout:
    """The layout for these ranks, or a refusal if it would not fit their memory or the disk."""
    config, resources = context.config, context.resources
    problem = reading(problem, list(files))
    layout = choose_layout(problem, context.team.size, config.layout, resources.memory, context.machine)
    require_memory(layout, config, resources.memory, resources.memory_source, context.machine)
    context.team.on_root(lambda: require_disk(layout, config, has_sums))
    return layout


def _open_data(
    context: Context, checkpointer: Checkpointer, restart: bool
) -> tuple[list[DataFile], dict[str, EvaluationRows]]:
    """All that can be refused without reading the training rows is refused here."""
    files = training_files(context)
    if sums := [file.path for file in files if isinstance(file, SumsFile)]:
        require_settings_for_sums(context.config, sums)
    else:
        outputs = 1 if context.config.task == "classification" else files[0].y_width  # the scan will count the classes
        _fitting_layout(context, first_problem(context.config, files, outputs), files)
    if restart:
        checkpointer.checkpoint()
    if context.model_path.exists():
        context.console.note(f"{context.model_path} will be replaced once the new model is complete.")
    return files, open_evaluations(context, signature_of(sorted(files, key=lambda file: file.path not in sums)))


def _shifted(team: Team, job: Job, table: Table) -> Job:
    """A first run of sums has no rows to take its shift from, so it takes theirs."""
    sums = next((file for file in table.files if isinstance(file, SumsFile)), None)
    if not (sums and np.isnan(job.side_sums.shift).all()):
        return job
    return replace(job, side_sums=replace(job.side_sums, shift=team.on_root(sums.shift)[: job.run.neurons]))


class Stages:
    """Those that follow the planning of a job."""

    def __init__(
        self,
        context: Context,
        checkpointer: Checkpointer,
        run: Run,
        sources: Sequence[Source],
        found: FoundFiles,
        evaluations: dict[str, EvaluationRows] | None,
    ) -> None:
        self._context, self._checkpointer, self._sources, self._found = context, checkpointer, sources, found
        has_sums = bool(checkpointer.resumed and not checkpointer.resumed.job.passes)
        self._layout = self._layout_of(run, has_sums)
        checkpointer.cost = checkpoint_cost(self._layout, context.machine)
        self._evaluations = open_evaluations(context, run.signature) if evaluations is None else evaluations

    def advise(self) -> None:
        """Say so if the other method would be clearly faster."""
        config, machine, memory = self._context.config, self._context.machine, self._context.resources.memory
        if hint := advice(config, self._layout, method_seconds(config, self._layout, machine, memory)):
            self._context.console.note(hint)

    def finish(self, job: Job, stored: Sequence[StoredSums]) -> Result:
        return self._until_done(self._in_order, job, stored)

    def only_sum(self, job: Job, stored: Sequence[StoredSums]) -> None:
        """The checkpoint then has the sums of all rows, beside those from before the held-out ones."""

        def in_two_parts(job: Job, stored: Sequence[StoredSums]) -> None:
            with self._shard() as shard:
                if (solver := self._sum(shard, job, stored)).job.search:
                    self._checkpointer.keep_as_fitted()
                    solver.job = replace(solver.job, search=None)
                    solver.stream()

        self._until_done(in_two_parts, job, stored)

    def _until_done(
        self, stages: Callable[[Job, Sequence[StoredSums]], T], job: Job, stored: Sequence[StoredSums]
    ) -> T:
        """If a file is touched on the way, they start again from the last checkpoint."""
        checkpointer, setbacks = self._checkpointer, Counter[object]()
        while True:
            try:
                return stages(job, stored)
            except NeedsPrimal as turning:
                self._context.console.note("The ridge is too small for the dual form, so the primal one takes over.")
                job, stored = self._afresh(self._as_primal(turning.job)), []
                continue
            except NeedsHeldOutRows as turning:
                self._context.console.note("The ridge is too small for cross-validation, so rows are held out instead.")
                job, stored = self._afresh(self._with_held_out_rows(turning.job, turning.ridge)), []
                continue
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

    def _afresh(self, job: Job) -> Job:
        """Leave the checkpoint and the layout of the job that this one replaces."""
        self._checkpointer.resumed, self._layout = None, self._layout_of(job.run)
        return job

    def _layout_of(self, run: Run, has_sums: bool = False) -> Layout:
        problem = problem_of(self._context.config, run)
        return _fitting_layout(self._context, problem, self._found.by_digest.values(), has_sums)

    def _as_primal(self, job: Job) -> Job:
        return compare(replace(job.run, form="primal"), [], job.search)[0]

    def _with_held_out_rows(self, job: Job, ridge: float) -> Job:
        assert job.search
        try:
            judging = Judging(self._context, job.run, self._found, self._sources)
            search = judging.search(not job.search.is_single, True, None, may_cross_validate=False)
        except NoJudges as error:
            self._context.console.warn(f"The ridge is {ridge:g}, and the model is not calibrated. {error}")
            return self._as_primal(replace(job, run=replace(job.run, ridge=ridge), search=None))
        return self._as_primal(replace(job, search=search))

    def _rows_for_a_second_pass(self, job: Job) -> Table | str:
        """Or what it would need."""
        context, settings, layout = self._context, self._context.config.solver, self._layout
        if settings.is_mixed:
            return "solver.precision: double"
        if summed := job.run.summed_files:
            return f"the rows of {listing((Path(path).name for path in summed), 3)}"
        if job.run.form == "iterative":
            return "solver.method: direct"
        if job.run.form == "dual" and (settings.form == "dual" or job.run.neurons > _MOST_NEURONS_TO_TURN_PRIMAL):
            return "solver.form: primal"
        afresh = self._as_primal(job)
        try:
            layout = layout if job.run.form == "primal" else self._layout_of(afresh.run)
            table = job_table(context, afresh, self._found, self._sources)
        except MissingRows as error:
            return f"the rows of {listing((Path(path).name for path in error.args[0]), 3)}"
        except InputError:
            if job.run.form == "primal":
                raise
            return "solver.form: primal"
        is_too_large = layout.second_pass_memory > context.resources.memory
        return (
            "more ranks or memory"
            if is_too_large or layout.second_pass_gpu_memory > context.machine.gpu_memory
            else table
        )

    def _in_order(self, job: Job, stored: Sequence[StoredSums]) -> Result:
        with self._shard() as shard:
            solver = self._sum(shard, job, stored)
            self._tune(solver)
            optimum = self._solve(solver)
            run = self._calibrate(solver, optimum)
            return self._publish(run, solver, optimum)

    def _shard(self) -> AbstractContextManager[Team]:
        team, size = self._context.team, self._layout.group_size
        return team.subteam(range(team.rank - team.rank % size, team.rank - team.rank % size + size))

    def _sum(self, shard: Team, job: Job, stored: Sequence[StoredSums]) -> Solver:
        """Rows → z → H → tiles, but for the rows that are held out."""
        checkpoint = [Source.of(self._checkpointer.resumed)] if self._checkpointer.resumed else []
        solver = self._solver(shard, job, stored, checkpoint, factored_size(job.run, self._sources))
        solver.stream()
        if afresh := self._job_to_renew(solver):
            self._context.console.note("The subtractions have cost too many digits, so the rest is streamed again.")
            solver.sums.gram.tiles.clear()
            solver = self._solver(shard, afresh, [], [], factored=0)
            solver.stream()
        return solver

    def _tune(self, solver: Solver) -> None:
        """Trials → the ridge, with the best trial's calibration. Then the held-out rows are summed too."""
        search = solver.job.search
        if search and search.needs_trials:
            with self._context.console.phase("tune"), self._judge(solver, search) as judge:
                run = choose_ridge(self._context, solver, search, judge)
            solver.job = replace(solver.job, run=run, search=None)
            solver.stream()

    def _solve(self, solver: Solver) -> Optimum:
        """Tiles → the factor → W."""
        with self._context.console.phase("solve"):
            if solver.run.ridges:
                optimum = solve_for_each_target(self._checkpointer, solver)
            else:
                optimum = solver.solve(solver.run.ridge)
        if self._context.config.data.train.operator and optimum.fit.relative_error > _MOST_RESIDUAL:
            self._context.console.warn(
                f"The rows are met only to a residual of {optimum.fit.relative_error:.2g}. Unless they are noisy, "
                "the solution is wrong: check the operator, or give more neurons or rows."
            )
        return optimum

    def _calibrate(self, solver: Solver, optimum: Optimum) -> Run:
        """Scores of unseen rows → probabilities or intervals, unless a trial has given them."""
        if (search := solver.job.search) is None:
            return solver.run
        try:
            with self._context.console.phase("tune"), self._validation_judge(solver, search) as judge:
                return assessed(solver.run, search, judge.examine(optimum), [])
        except Stopped:
            save_factor(self._checkpointer, self._layout.problem, solver.run, optimum.solution)
            raise

    def _publish(self, run: Run, solver: Solver, optimum: Optimum) -> Result:
        """The model, the test scores and the state."""
        own = self._checkpointer.manifest.finished
        base = own if any(source.finished == own for source in self._sources) else None
        trained = Trained(run, self._layout, solver.hidden, optimum.solution, optimum.fit)
        outline = publish(self._context, self._checkpointer, trained, self._evaluations, base)
        return Result(str(self._context.model_path), outline)

    def _solver(
        self, shard: Team, job: Job, stored: Sequence[StoredSums], checkpoint: Sequence[Source], factored: int
    ) -> Solver:
        context, layout, sources = self._context, self._layout, [*checkpoint, *self._sources]
        console, threads, table = (
            context.console,
            context.resources.threads,
            job_table(context, job, self._found, sources),
        )
        if sources:
            require_one_layer(
                context, job.run, sources[0], [file for file in table.files if isinstance(file, DataFile)]
            )
        for label, text in describe_job(context.config, layout, threads, job, factored):
            console.note(f"{label:8} {text}")
        saver = JobSaver(context, self._checkpointer, table, next(iter(self._sources), None), factored)
        probe = prober(context, job.run, self._found, self._sources)
        breaks = [factored, *(edge for one in job.passes for square in one.known for edge in square)]
        if saver.factoring:
            breaks += [saver.factoring.done, saver.factoring.first_column]
        with console.phase("prepare"):
            hidden = shared_layer(context, shard, job.run, sources, layout)
            sums = starting_sums(
                context.team, hidden, *layout.tiles(breaks), _shifted(context.team, job, table), stored, probe
            )
            all_rows = cache(partial(self._rows_for_a_second_pass, job))
            means = Means(console, saver, layout.problem, table, probe, layout.lean, layout.rows_alone, all_rows)
            return SOLVERS[job.run.form](job, sums, hidden, means)

    def _job_to_renew(self, solver: Solver) -> Job | None:
        """Sums from nothing, if subtractions have cost too many digits.

        Mixed precision states its error, so there the files are welcome early and needed no sooner than in double.
        """
        cancellation = solver.cancellation()
        is_ruined = cancellation.max() > _MOST_CANCELLATION
        if not (is_ruined or (self._context.backend.dtype == np.float32 and cancellation[1] > _MOST_IN_FLOAT32)):
            return None
        afresh = compare(solver.run, [], solver.job.search)[0]
        try:
            job_table(self._context, afresh, self._found, self._sources)
        except MissingRows as error:
            if is_ruined:
                raise InputError(f"The subtraction has cost too many digits. {error}") from None
            return None
        return afresh

    def _judge(self, solver: Solver, search: Search) -> AbstractContextManager[Judge | SquaresJudge]:
        if search.source == "validation":
            return self._validation_judge(solver, search)
        if search.source == "summed":
            return nullcontext(SquaresJudge(solver, search.rows))
        table, taught_up_to = solver.means.table, solver.run.taught_up_to
        if self._layout.problem.holds_rows and (last := self._checkpointer.last_sums()):
            table = Table(list(stored_files(last).values()), fades=table.fades)  # their first checkpoint may be gone
        if search.source == "cross-validation":
            return nullcontext(CrossValidationJudge(solver, table, search))
        table = WithoutPilotRows(table, taught_up_to) if taught_up_to else table
        return nullcontext(HeldOutJudge(solver, table, search.judging or search.rows, not search.calibrates))

    @contextmanager
    def _validation_judge(self, solver: Solver, search: Search) -> Iterator[HeldOutJudge]:
        rows = self._evaluations["validation"].renewed(self._context)
        planned = search.judging if search.validation == validation_stamp(self._context) else None
        yield HeldOutJudge(solver, rows.table, planned or [(0, rows.table.rows)])
        self._context.team.on_root(lambda: paths.require_unchanged(rows.stamps))
