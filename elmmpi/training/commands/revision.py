"""Holding a config against a trained network, and carrying out the change. Collective."""

from collections import Counter
from dataclasses import replace

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing
from elmmpi.data.data_file import signature_of
from elmmpi.data.scan import Scan
from elmmpi.data.table import Table
from elmmpi.model.neurons.groups import GivenNeurons, GroupSettings, kind_of, lacks_a_design
from elmmpi.parallel.pacing import paced
from elmmpi.solvers.job import FileRecord, Run, Search
from elmmpi.solvers.sums_file import refuse_sums
from elmmpi.training.config.schema import Config
from elmmpi.training.context import Context
from elmmpi.training.defining import new_id
from elmmpi.training.files.job_table import MissingRows
from elmmpi.training.files.scanning import FoundFiles, require_distinct
from elmmpi.training.flow import Result, carry_out, report_finished
from elmmpi.training.planning.sizing import problem_of, require_image_shapes, with_form
from elmmpi.training.scoring import open_evaluations, validation_table
from elmmpi.training.state.checkpoints import Checkpointer
from elmmpi.training.state.sources import Source
from elmmpi.training.teaching.groups import taught
from elmmpi.training.tuning.grouping import NoJudges, grouping_of
from elmmpi.training.tuning.judging_rows import Judging, validation_stamp

_MUCH_LARGER = 2


def listed_groups(config: Config, run: Run) -> list[GroupSettings]:
    """The config's. One that leaves its layer open stands for the earlier default, if the run has that."""
    kinds = {*run.declared, *(kind_of(group.settings) for group in run.groups)}
    return [
        one.as_before() if kind_of(one.as_before()) in kinds and kind_of(one) not in kinds else one
        for one in config.network
    ]


def match_groups(config: Config, run: Run) -> tuple[dict[int, GroupSettings], list[GroupSettings]]:
    """The config's groups that the network has, by their place in it, and those that are new.

    The config need not list all of the network, since a merge brings groups of its own. But one that has taken the
    place of a listed group is a changed seed, activation or init.
    """
    free = {index: kind_of(group.settings) for index, group in enumerate(run.groups)}
    listed_before = Counter(run.declared)
    matched, new = {}, []
    for settings in listed_groups(config, run):
        kind = kind_of(settings)
        if (index := next((index for index in free if free[index] == kind), None)) is not None:
            matched[index] = settings
            del free[index]
        elif listed_before[kind] <= 0:
            new.append(settings)
        listed_before[kind] -= 1
    if new and (gone := list(+listed_before)):
        raise InputError(
            f"The config's network has changed: it listed {listing(gone)}, and now lists {listing(map(kind_of, new))}. "
            "Trained neurons stay as they are, so put it back and list new groups behind it, or start afresh with "
            "train --restart."
        )
    return matched, new


def revise(
    context: Context, checkpointer: Checkpointer, base: Source, wanted: Run, found: FoundFiles, retune: bool = False
) -> Result:
    """Bring the output to `wanted`, at the config's ridge and in the form that suits its size.

    Where the config leaves the ridge open, the last one stays, unless it is to `retune` or the network is far larger.
    """
    config, old = context.config, base.run
    refuse_sums(wanted.summed_files if wanted.neurons > old.neurons else (), "grow")
    require_distinct(wanted.files if wanted.summed_files else ())  # also of those that are gone
    require_image_shapes(wanted.groups[len(old.groups) - 1 :], wanted.row_shape, not old.encoding.steps.keep_columns)
    wanted = with_form(config, replace(wanted, settings=config.frozen(), intercept=config.solver.intercept), old)
    is_open, setting = config.solver.ridge_is_open, config.solver.ridge_setting
    if retune or not is_open:
        wanted = replace(wanted, ridge=old.ridge if is_open else setting, ridge_setting=setting)
        wanted = replace(wanted, ridges=old.ridges if config.solver.ridge_per_target else None)
    if wanted.ridges and problem_of(config, wanted).passes:
        raise InputError(
            "Each target has its own ridge, which needs method: direct. update --retune chooses one for all."
        )

    same = _essence(wanted) == _essence(old)
    lacks_something = not same or wanted.is_finer_than(old) or _wants_tuning(context, old, wanted, retune)
    if base.finished == checkpointer.manifest.finished and not lacks_something:
        return report_finished(context, checkpointer)

    home = str(context.model_path.parent)
    if home != old.home:
        wanted = replace(
            wanted, files=_seen_from(old.home, wanted.files), forgotten=_seen_from(old.home, wanted.forgotten)
        )
    wanted = replace(wanted, column_info=signature_of(found.by_digest.values(), old.signature).column_info)
    files = tuple(map(found.refreshed, wanted.files))
    tuning = old.tuning.outdated() if old.tuning and not same else old.tuning
    wanted = replace(wanted, id=new_id(context), files=files, home=home, tuning=tuning)
    wanted = replace(wanted, tuned_neurons=old.tuned_neurons or old.neurons)
    if wanted.neurons > old.neurons:
        wanted = _ready_to_draw(context, wanted, base, found)
    evaluations = open_evaluations(context, wanted.signature)
    search = _search(context, wanted, base, found, validation_table(evaluations), retune)
    return carry_out(context, checkpointer, wanted, search, [base], found, evaluations)


def _ready_to_draw(context: Context, run: Run, base: Source, found: FoundFiles) -> Run:
    """With what its new neurons are drawn from. Where the state lacks that, the rows are scanned again."""
    matched = match_groups(context.config, run)[0].items()
    listed = {at: one.init for at, one in matched if isinstance(one.init, GivenNeurons)}  # the file may have moved
    groups = [group.with_settings(init=listed.get(at, group.settings.init)) for at, group in enumerate(run.groups)]
    run, before = replace(run, groups=tuple(groups)), [group.size for group in base.run.groups]
    growing = [group for at, group in enumerate(run.groups) if at >= len(before) or group.size > before[at]]
    has_sample = base.run.keeps_sample and len(run.sample)
    if not any(lacks_a_design(group) or (group.is_made_of_rows and not has_sample) for group in growing):
        return run
    judging = Judging(context, run, found, [base])
    if missing := [
        file.path for at, file in enumerate(run.files) if not spans.within(judging.rows, *judging.table.span(at))
    ]:
        raise MissingRows(missing)
    scan = Scan(context.team, judging.table, large_sample=any(map(lacks_a_design, growing)))
    with context.console.phase("scan"):
        for _ in paced(context.team, scan.steps()):
            pass
        sample = scan.findings().samples[0]
    if context.config.data.is_grouped:
        sample = grouping_of(context, run.files, found.by_digest).of_sample(sample)
    return taught(context, judging.with_spared_rows(), sample)


def _search(
    context: Context, run: Run, base: Source, found: FoundFiles, validation: Table | None, retune: bool
) -> Search | None:
    """A calibration that the change has outdated is renewed, if the rows at hand allow it."""
    solver = context.config.solver
    is_outgrown = run.ridge_setting == solver.ridge_setting and run.neurons >= _MUCH_LARGER * (run.tuned_neurons or 0)
    # The ridge of an exact fit, or of one class, says nothing about other rows.
    was_blind = (base.finished is not None and not base.finished.damping) or base.run.encoding.has_one_class
    choose = solver.ridge_is_open and (retune or is_outgrown or (was_blind and run.digests != base.run.digests))
    is_asked = retune or solver.calibrate is True
    is_outdated = run.tuning is not None and run.tuning.calibration.status == "stale"
    if not (is_asked or choose or validation or (is_outdated and solver.calibrate)):
        return None
    judging = Judging(context, run, found, [base])
    try:
        if run.summed_files and not (validation or choose):
            raise NoJudges("Sums do not tell the errors of single rows. Give data.validation.")
        if is_asked or validation or judging.is_representative or run.summed_files or base.run.encoding.has_one_class:
            return judging.search(choose, True, validation)
        cause = "Some training files are not at hand, and update --retune would judge by the others alone."
    except NoJudges as error:
        if retune or (is_asked and not is_outdated):  # new rows or neurons are worth more than their calibration
            raise
        cause = str(error)
    loss = "has no intervals" if context.config.task == "regression" else "has stale probabilities"
    context.console.note(f"The model is not calibrated again, so it {loss}. {cause}")
    return None


def _seen_from(home: str, files: tuple[FileRecord, ...]) -> tuple[FileRecord, ...]:
    return tuple(replace(file, home=file.home or home) for file in files)


def _wants_tuning(context: Context, old: Run, wanted: Run, retune: bool) -> bool:
    """Whether an unchanged network lacks what the command or the config asks for."""
    config, tuning = context.config, old.tuning
    if not (retune or config.solver.calibrate is True or (config.data.validation and config.solver.calibrate)):
        return False
    if tuning is None or tuning.validation != validation_stamp(context):
        return True
    if retune:
        is_alike = tuning.source == "validation" or config.data.window or tuning.kept_apart == config.data.kept_apart
        is_current = is_alike and not tuning.stale and tuning.calibration.leverage is not None
        return not is_current or wanted.ridge_setting != old.ridge_setting
    return "calibration" in tuning.stale


def _essence(run: Run) -> tuple[object, ...]:
    return run.groups, run.digests, run.form, run.ridge, run.ridges, run.intercept
