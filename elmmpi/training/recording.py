"""Making the record that a model keeps of its run. Collective."""

import os
import platform
import sys
from copy import deepcopy
from datetime import UTC, datetime
from typing import cast

from elmmpi import __version__
from elmmpi.network.metrics import squared_error_metrics
from elmmpi.network.record import Pilots, Pruning, RankTimings, Record, Timings, Training, TrainingFile, TuningRecord
from elmmpi.parallel.resources import blas_kernel, peak_memory
from elmmpi.planning.layout import Layout
from elmmpi.runs.checkpoints import Checkpointer
from elmmpi.runs.context import Context
from elmmpi.solver.equations import Fit
from elmmpi.state.folder import Finished
from elmmpi.state.records import Run


def new_record(
    context: Context, checkpointer: Checkpointer, layout: Layout, run: Run, fit: Fit, base: Finished | None
) -> Record:
    metrics = {"rows": run.kept_rows} | squared_error_metrics(fit.errors, fit.total_squares, fit.weight)
    libraries = {name: sys.modules[name].__version__ for name in ("numpy", "scipy", "h5py")}
    libraries |= {} if layout.device == "cpu" else {"torch": str(sys.modules["torch"].__version__)}
    record = Record(
        config=context.config.model_dump(mode="json"),
        versions={"elmmpi": __version__, "python": platform.python_version(), **libraries, "blas": blas_kernel()},
        training=_training(context, checkpointer, layout, run, base),
        metrics={"train": metrics | ({} if fit.rounding_error is None else {"rounding_error": fit.rounding_error})},
        timings=timings(context),
    )
    if tuning := run.tuning:
        record["tuning"] = cast(TuningRecord, {key: getattr(tuning, key) for key in TuningRecord.__annotations__})
    if run.pilots:
        record["pilots"] = cast(Pilots, run.pilots)
    if run.pruning:
        record["pruning"] = cast(Pruning, run.pruning)
    if fit.convergence:
        record["convergence"] = fit.convergence
    return record


def timings(context: Context) -> Timings:
    own = RankTimings(
        phases=dict(context.console.timings),
        flops=context.backend.flops,
        peak_memory_bytes=peak_memory(),
        received=deepcopy(context.team.received),
    )
    ranks = context.team.collect([own])
    return Timings(total=context.console.elapsed, phases=ranks[0]["phases"], ranks=ranks)


def _training(
    context: Context, checkpointer: Checkpointer, layout: Layout, run: Run, base: Finished | None
) -> Training:
    finished, folder = checkpointer.manifest.finished, os.path.dirname(os.path.realpath(context.model_path))
    earlier = [request for request in base.requests if request != checkpointer.request] if base else []
    return Training(
        id=run.id,
        replaces=finished.run_id if finished else None,
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        seconds=context.team.broadcast(checkpointer.seconds + (base.seconds if base else 0)),
        requests=[*earlier, checkpointer.request],
        settings=run.settings,
        groups=[group.settings.model_dump(mode="json") | {"stream": group.stream} for group in run.groups],
        designs=[group.learnt.to_json() if group.learnt else None for group in run.groups],
        intercept=run.intercept,
        scale=run.scale,
        class_weights=run.encoding.class_weights,
        form=run.form,
        rows=run.kept_rows,
        skipped_rows=sum(file.content.skipped for file in run.files),
        row_sum=f"{run.row_sum:016x}",
        spared_sum=run.spared_sum,
        home=run.home,
        files=[
            TrainingFile(
                path=f.path,
                y_path=f.y_path,
                rows=f.rows,
                digest=f"{f.digest:016x}",
                stamp=f.stamp,
                home=f.home,
                fade=f.fade,
                spared=f.spared,
            )
            for f in run.files
        ],
        state=os.path.relpath(os.path.realpath(checkpointer.state.path), folder) if checkpointer.state else None,
        layout={
            "ranks": layout.ranks,
            "device": context.backend.name,
            "threads": context.resources.threads,
            "row_shards": layout.shards,
            "tile_size": layout.tile,
            "chunk_rows": layout.chunk_rows,
            "lean": layout.lean,
            "recompute": layout.recomputes,
        },
        warnings=context.console.warnings,
    )
