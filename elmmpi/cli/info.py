"""Descriptions of a model, a state or a data file, as labelled lines."""

from pathlib import Path

import h5py
import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.base.wording import Lines, amount, counted, duration, joined, listing, printable, render
from elmmpi.data.hdf5.opening import datasets, is_sums, links, open_file
from elmmpi.data.hdf5.tables import open_table, tables
from elmmpi.model.metrics import headline
from elmmpi.model.model import ModelOutline
from elmmpi.model.model_file import is_model, read_outline, read_shape, verify_arrays
from elmmpi.model.record import Convergence, Point, TuningRecord, describe_pilots


def describe(path: Path) -> str:
    if path.is_dir():
        return render(_describe_state(path))
    with open_file(path) as file:
        if is_sums(file):
            return render(_describe_sums(path))
        if not is_model(file):
            from elmmpi.cli.starter import starter_config

            # As comments, so that all of it can be saved as the config.
            listed = [f"{path}, {amount(path.stat().st_size, 'B')}", *_describe_datasets(file), ""]
            comments = (f"# {part}".rstrip() for line in listed for part in printable(line).splitlines() or [""])
            return "\n".join([*comments, "# A config to start from:", starter_config(path, file)])
    outline = read_outline(path)
    verify_arrays(path)
    return render(describe_origin(path, outline) + describe_results(outline))


def describe_results(outline: ModelOutline) -> Lines:
    """The fit, the metrics and the time that a model records."""
    lines = _describe_tuning(outline, outline.record["tuning"]) if "tuning" in outline.record else []
    if pruning := outline.record.get("pruning"):
        points = ", ".join(f"{point['neurons']:,} → {point['rmse']:.5g}" for point in pruning["curve"])
        lines.append(("Pruned", f"from {pruning['neurons']:,}; the best neurons → training RMSE: {points}"))
    for name, metrics in outline.record.get("metrics", {}).items():
        remark = training_remark(outline) if name == "train" else None
        lines.append((name.capitalize(), headline(metrics) + (f" ({remark})" if remark else "")))
        if (error := metrics.get("rounding_error")) is not None:
            lines.append(("Mixed", f"precision moves the scores by about {error:.0e} of their spread, against float64"))
    if convergence := outline.record.get("convergence"):
        lines.append(("Passes", describe_convergence(convergence)))
    if timings := outline.record.get("timings"):
        phases = ", ".join(f"{name} {duration(seconds)}" for name, seconds in timings["phases"].items())
        lines.append(("Time", f"{duration(timings['total'])}: {phases}"))
    return lines


def training_remark(outline: ModelOutline) -> str | None:
    """What the training fit is of, if not simply of the targets."""
    if outline.task != "regression":
        return "of the scores against labels of 0 and 1"
    window = outline.forecasting
    parts = (
        [
            window.centre and max(window.targets) >= 0 and "less the mean of their window",
            window.units and "each in its own unit",
        ]
        if window
        else []
    )
    return f"of the targets {joined(', and ', *parts)}" if any(parts) else None


def describe_ridge(outline: ModelOutline) -> str:
    if outline.own_ridges is None:
        return f"{outline.ridge:g}"
    ridges, counts = np.unique(outline.own_ridges, return_counts=True)
    return listing(
        (f"{ridge:g} for {counted(count, 'target')}" for ridge, count in zip(ridges, counts, strict=True)), 20
    )


def judging_rows(tuning: TuningRecord) -> str:
    return f"{tuning['rows']:,} {tuning['source']} rows" + (
        f" ({apart})" if (apart := tuning.get("kept_apart")) else ""
    )


def describe_convergence(found: Convergence) -> str:
    sample = f"the sums of {counted(found['sample_rows'], 'row')} in {found['sample_precision']}"
    verdict = "within" if found["error"] <= found["tolerance"] else "ABOVE"
    error = f"the scores are {found['error']:.1e} of their spread from the optimum's"
    return f"{found['passes']}, with {sample}; {error}, {verdict} the tolerance of {found['tolerance']:g}"


def _describe_tuning(outline: ModelOutline, tuning: TuningRecord) -> Lines:
    def figure(point: Point) -> str:
        return f"{point['error']:.2%}" if "error" in point else f"{point['rmse']:.5g}"

    def staleness(part: str) -> str:
        if part not in tuning["stale"]:
            return ""
        return "; stale" if "pruning" in outline.record else "; stale, until update --retune"

    lines, rows = [], judging_rows(tuning)
    if curve := tuning["ridge_curve"]:
        tried = f"{len(curve)} tried, from {curve[0]['ridge']:g} to {curve[-1]['ridge']:g}"
        lines.append(("Ridge", f"{describe_ridge(outline)}; {tried}{staleness('ridge_curve')}"))
    points = ", ".join(f"{point['neurons']:,} → {figure(point)}" for point in tuning["size_curve"])
    measure = "error" if "error" in tuning["size_curve"][0] else "RMSE"
    return [*lines, ("Size", f"neurons → {measure} on {rows}: {points}{staleness('size_curve')}")]


def describe_origin(path: Path, outline: ModelOutline) -> Lines:
    """What a model is, and how it was made."""
    groups = listing(f"{size:,} {activation}" for activation, size in read_shape(path))
    raised = f", raised from {outline.ridge_requested:g}" if outline.ridge != outline.ridge_requested else ""
    lines = [
        ("Model", f"{path}: {outline.task}, {counted(outline.inputs, 'input')}, {counted(outline.outputs, 'output')}"),
        ("Network", f"{counted(outline.neurons, 'neuron')}: {groups}; ridge {describe_ridge(outline)}{raised}"),
    ]
    lines += [("Window", str(outline.window))] if outline.window else []
    if outline.steps.earlier:
        described = [str(step) for step in outline.steps.steps]
        lines.append(("Steps", "; then ".join(described[:-1] if described[-2].startswith("scaled") else described)))
    if pilots := outline.record.get("pilots"):
        lines.append(("Pilots", describe_pilots(pilots, outline.column_info.of_rows(outline.window).inputs)))
    if outline.classes is not None:
        lines.append(("Classes", listing(outline.classes.tolist(), most=20)))
    lines += [("Inputs", listing(outline.input_names))] if outline.input_names else []
    lines += [("Target", listing(outline.output_names))] if outline.output_names else []
    if training := outline.record.get("training"):
        commands = listing(request["command"] for request in training["requests"])
        files = listing((file["path"] for file in training["files"]), 3)
        least = min(file.get("fade", 1) for file in training["files"])
        faded = f"; the oldest have faded to {least:.3g} of their weight" if least < 1 else ""
        lines += [
            ("Data", f"{counted(training['rows'], 'row')} from {files}{faded}"),
            ("Made", f"{training['finished']} by {commands}, on {counted(training['layout']['ranks'], 'rank')}"),
            *(("Warning", warning) for warning in training["warnings"]),
        ]
    return lines


def _describe_sums(path: Path) -> Lines:
    from elmmpi.solvers.sums_file import SumsFile

    (sums := SumsFile.of(str(path))).verify()
    own, shape = sums.signature, read_shape(path)
    lines = [
        ("Sums", f"{path}: {sums.task}, of {counted(sums.rows, 'row')}, with {sums.counts.held_out:,} held out"),
        (
            "Network",
            f"{counted(sum(size for _, size in shape), 'neuron')} on {counted(own.width, 'input')}; {own.y_form}",
        ),
    ]
    lines += [("Window", str(own.window))] if own.window else []
    lines += [("Classes", listing(sums.counts.classes.tolist(), 20))] if sums.counts.classes is not None else []
    return lines + ([("Inputs", listing(own.column_info.inputs))] if own.column_info.inputs else [])


def _describe_state(path: Path) -> Lines:
    from elmmpi.base import spans
    from elmmpi.solvers.choice import SOLVERS
    from elmmpi.training.state.folder import StateFolder

    state = StateFolder(path)
    manifest = state.manifest()
    finished, unfinished = manifest.finished, manifest.unfinished
    if not (finished or unfinished):
        raise InputError(f"{path} is a folder, but holds no elmmpi state.")
    lines = [
        ("State", f"{path}, {amount(sum(file.stat().st_size for file in path.rglob('*') if file.is_file()), 'B')}")
    ]
    if finished:
        run = state.snapshot(finished.sums).job.run
        state.bundle(finished.factor)
        commands = listing(request["command"] for request in finished.requests)
        lines += [
            ("Finished", f"{commands}, in {duration(finished.seconds)}"),
            (
                "Network",
                f"{counted(run.neurons, 'neuron')}: {listing(run.groups)}; ridge {run.ridge:g}; {run.form} form",
            ),
            ("Data", f"{counted(run.rows, 'row')} × {counted(run.encoding.steps.inputs, 'input')}"),
            *(
                (
                    "File",
                    joined(", ", file.path, counted(file.rows, "row"), file.fade < 1 and f"faded to {file.fade:.3g}"),
                )
                for file in run.files
            ),
        ]
    if unfinished:
        stage = "in the scan"
        if unfinished.sums:
            job = state.snapshot(unfinished.sums).job
            left = counted(
                sum(spans.total(one.spans) for one in job.passes), SOLVERS[job.run.form].problem_kind.streamed
            )
            stage = job.progress or f"for {counted(job.run.neurons, 'neuron')}, with {left} left to stream"
        lines.append(("Unfinished", f"{unfinished.request['command']} {stage}, after {duration(unfinished.seconds)}"))
    return lines


def _describe_datasets(file: h5py.File) -> list[str]:
    """A table stands for the datasets inside it."""
    found = {name: _describe_table(file, name) for name in tables(file)}
    inside = tuple(f"{name}/" for name in found)
    for name, dataset in datasets(file).items():
        if name not in found and not name.startswith(inside):
            kind = "text" if h5py.check_string_dtype(dataset.dtype) else str(dataset.dtype)
            extras = [f"chunks {dataset.chunks}" if dataset.chunks else None, dataset.compression]
            extras = ["a filter plugin" if extra == "unknown" else extra for extra in extras]
            extras += ["virtual" if dataset.is_virtual else None, "packed" if "scale_factor" in dataset.attrs else None]
            found[name] = ", ".join([str(dataset.shape), kind, *filter(None, extras)])
    for name, link in links(file).items():
        target = f"a link to {link.path} in {link.filename}"
        found[name] = joined(", ", found.get(name), target, file.get(name) is None and "which is missing")
    width = max(map(len, found), default=0)
    return [f"  {name:{width}}  {text}" for name, text in found.items()]


def _describe_table(file: h5py.File, name: str) -> str:
    try:
        frame = open_table(file, name)
    except InputError as error:
        return f"a table that cannot be read: {error}"
    return f"a table of {counted(frame.parts[0].stored.rows, 'row')}, with the columns {listing(frame.names or (), 40)}"
