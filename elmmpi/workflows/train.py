"""Training from the start."""

from dataclasses import replace

from elmmpi.data.data_file import signature_of
from elmmpi.network.drawing import extended
from elmmpi.parallel.team import Team
from elmmpi.pilots.learning import taught
from elmmpi.planning.sizing import first_problem, with_form
from elmmpi.runs.checkpoints import open_run
from elmmpi.runs.first_run import first_run
from elmmpi.runs.found_files import FoundFiles, training_files
from elmmpi.runs.history import find_checkpoint, is_done, report_new_files
from elmmpi.runs.scanning import scan_files
from elmmpi.settings.schema import Config
from elmmpi.training.flow import Result, carry_out, fitting_layout, report_finished, resume
from elmmpi.tuning.scoring import open_evaluations, validation_table
from elmmpi.tuning.search_plan import Judging


def train(team: Team, config: Config, restart: bool = False) -> Result:
    """Collective."""
    with open_run(team, config, {"command": "train"}, afresh=restart) as (context, checkpointer):
        if not restart:
            find_checkpoint(context, checkpointer)
            if checkpointer.resumed:
                return resume(context, checkpointer, sources=[])
            if not checkpointer.unfinished and is_done(context, checkpointer, if_cheap=False):
                report_new_files(context, checkpointer)
                return report_finished(context, checkpointer)

        # All that can be refused without reading the training rows comes first.
        files, groups = training_files(context), extended([], config.network)
        outputs = 1 if config.task == "classification" else files[0].y_width  # the scan will count the classes
        fitting_layout(context, first_problem(config, files, outputs), files)
        if restart:
            checkpointer.checkpoint()
        if context.model_path.exists():
            context.console.note(f"{context.model_path} will be replaced once the new model is complete.")
        evaluations = open_evaluations(context, signature_of(files))

        scanned = scan_files(context, files, checkpointer, large_sample=config.has_pilots)
        context = replace(context, machine=replace(context.machine, read_seconds=scanned.read_seconds))
        run = first_run(context, scanned, groups)
        found, sample = FoundFiles.of(scanned), scanned.findings.samples.pop()
        if any(group.learns_from_rows for group in groups):
            run = taught(context, Judging(context, run, found).with_spared_rows(), sample, is_first=True)
        del sample
        run = with_form(config, run)
        search = Judging(context, run, found).first_search(validation_table(evaluations))
        return carry_out(context, checkpointer, run, search, [], found, evaluations)
