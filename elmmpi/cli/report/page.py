"""One page about a model, with no script and nothing to fetch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from elmmpi.base.wording import amount, duration
from elmmpi.base.writing import replacing, require_output
from elmmpi.cli.info import describe_convergence, describe_origin, judging_rows, training_remark
from elmmpi.cli.report import plots
from elmmpi.cli.report.markup import Markup, section, table, tag
from elmmpi.model.metrics import FIGURES, Metrics, shown_horizons
from elmmpi.model.model import ModelOutline
from elmmpi.model.model_file import read_outline
from elmmpi.model.record import Timings, TuningRecord, leading_columns, residual_bands, without_folders

_START = '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="elmmpi">'
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"

_MOST_PLOTTED_TARGETS, _MOST_PLOTTED_COLUMNS, _MOST_CLASSES_IN_A_MATRIX = 4, 10, 40


def write_report(model: Path, out: Path) -> None:
    outline = read_outline(model)
    outline = replace(outline, record=without_folders(outline.record))  # earlier releases stored them
    require_output(out, "report", [model], _is_a_report)
    top = [
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", content=_POLICY, **{"http-equiv": "Content-Security-Policy"}),
        tag("title", f"{model.name}: elmmpi report"),
        tag("style", Markup(files(__package__).joinpath("report.css").read_text())),
    ]
    page = f"{_START}{''.join(top)}</head>{tag('body', *_body(model, outline))}</html>\n"
    with replacing(out) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def _is_a_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_START)) == _START.encode()


def _body(path: Path, outline: ModelOutline) -> Iterator[Markup]:
    record = outline.record
    yield tag("h1", path.name)
    yield tag("p", f"An Extreme Learning Machine for {outline.task}.")
    yield tag("div", *(tag("div", tag("b", value), name) for name, value in _cards(outline)), class_="cards")
    for warning in record.get("training", {}).get("warnings", ()):
        yield tag("p", warning, class_="warning")
    yield from sections(outline)
    if "timings" in record:
        yield section("Time", *_time(record["timings"]))
    versions = ", ".join(f"{name} {version}" for name, version in record.get("versions", {}).items())
    facts = [
        (label, text.replace(str(path), path.name))
        for label, text in describe_origin(path, outline)
        if label != "Warning"
    ]
    facts += [("Passes", describe_convergence(record["convergence"]))] if "convergence" in record else []
    yield section("The run", table([], [*facts, ("Versions", versions or "not recorded")], "facts"))
    if "config" in record:
        config = yaml.safe_dump(_stated(record["config"]), sort_keys=False, allow_unicode=True, default_flow_style=None)
        yield section("Config", tag("pre", config))


def _cards(outline: ModelOutline) -> Iterator[tuple[str, str]]:
    metrics, key = outline.record.get("metrics", {}), "rmse" if outline.task == "regression" else "error"
    for name in (name for name in ("test", "validation") if name in metrics):
        yield f"{name} {FIGURES[key][0]}", format(metrics[name][key], FIGURES[key][1])
    yield "neurons", f"{outline.neurons:,}"
    yield "ridge", f"{outline.ridge:g}"
    if convergence := outline.record.get("convergence"):
        yield "from the optimum", f"{convergence['error']:.0e}"
    if training := outline.record.get("training"):
        yield "training rows", f"{training['rows']:,}"
        yield "to train", duration(training["seconds"])


def _time(timings: Timings) -> Iterator[Markup]:
    ranks, names = timings["ranks"], list(timings["phases"])
    yield plots.phases([rank["phases"] for rank in ranks])
    rows = (
        [
            f"rank {number}",
            *(duration(rank["phases"].get(name, 0)) for name in names),
            amount(rank["flops"], "FLOP"),
            amount(rank["peak_memory_bytes"], "B"),
        ]
        for number, rank in enumerate(ranks)
    )
    yield table(["", *names, "work", "peak memory"], rows)
    yield tag("p", f"Of the last job, which took {duration(timings['total'])}.")


def _stated(value: Any) -> Any:
    """Without the keys that are not set."""
    if isinstance(value, dict):
        return {key: _stated(item) for key, item in value.items() if item is not None}
    return list(map(_stated, value)) if isinstance(value, list) else value


def sections(outline: ModelOutline) -> Iterator[Markup]:
    metrics, tuning = outline.record.get("metrics", {}), outline.record.get("tuning")
    scored = next((name for name in ("test", "validation") if name in metrics), None)
    if metrics:
        yield section("Metrics", *_metrics(outline, metrics))
    if outline.forecasting:
        yield section("Forecasts", tag("div", *_forecasts(outline, scored), class_="pair"))
    elif outline.task == "regression":
        yield section("Residuals", tag("div", *_residuals(outline, scored), class_="pair"))
    elif scored:
        yield section("Classes", tag("div", *_classes(outline, metrics[scored], scored), class_="pair"))
    else:
        yield section("Classes", tag("p", "Give the config data.test or data.validation to see how each class fares."))
    pilots = outline.record.get("pilots")
    names = outline.column_info.of_rows(outline.window).inputs
    if pilots and (leading := leading_columns(pilots, names, _MOST_PLOTTED_COLUMNS)):
        yield section("Columns that matter most", tag("div", *_columns(leading, outline.steps.inputs), class_="pair"))
    if tuning:
        yield section("Ridge and size", tag("div", *_curves(outline, tuning), class_="pair"))


def _metrics(outline: ModelOutline, metrics: dict[str, Metrics]) -> Iterator[Markup]:
    keys = [key for key in FIGURES if any(found.get(key) is not None for found in metrics.values())]
    rows = (
        [name, f"{found['rows']:,}", *(_shown(found.get(key), FIGURES[key][1]) for key in keys)]
        for name, found in metrics.items()
    )
    yield table(["", "rows", *(FIGURES[key][0] for key in keys)], rows)
    if remark := training_remark(outline):
        yield tag("p", f"The training fit is that {remark}.")


def _classes(outline: ModelOutline, metrics: Metrics, name: str) -> Iterator[Markup]:
    labels = metrics.get("classes") or outline.output_names or range(outline.outputs)
    if "confusion" in metrics and len(labels) <= _MOST_CLASSES_IN_A_MATRIX:
        caption = f"Confusion matrix of the {name} rows: true classes down, predicted ones across."
        if unknown := metrics["unknown_label_rows"]:
            caption += f" {unknown:,} more have a label that training never saw, and count as errors."
        yield _figure(_confusion(labels, np.array(metrics["confusion"])), caption)
    shares = zip(labels, metrics["precision"], metrics["recall"], strict=True)
    rows = ([label, _shown(precision, ".1%"), _shown(recall, ".1%")] for label, precision, recall in shares)
    yield _figure(table(["", "precision", "recall"], rows, "confusion"), f"On the {name} rows.")


def _confusion(labels: Sequence[object], counts: np.ndarray) -> Markup:
    def cell(true: int, predicted: int) -> Markup:
        count = counts[true, predicted]
        strength = 0.12 + 0.4 * np.sqrt(count / counts[true].sum()) if count else 0
        colour = "31,111,178" if true == predicted else "213,94,0"
        text = f"{count:,.{0 if count % 1 == 0 else 1}f}" if count else "·"
        return tag("td", text, style=f"background:rgba({colour},{strength:.2f})")

    rows = ([label, *(cell(true, guess) for guess in range(len(labels)))] for true, label in enumerate(labels))
    return table(["", *labels], rows, "confusion")


def _residuals(outline: ModelOutline, scored: str | None) -> Iterator[Markup]:
    sample, sizes = outline.record.get("residuals", {}).get(scored or ""), outline.calibration.residuals
    if sample and "targets" in sample:  # earlier releases stored the rows themselves
        sample = residual_bands(np.array(sample["targets"]), np.array(sample["predictions"]))
    sizes = sizes if outline.calibration.status == "fresh" else None
    names = outline.output_names or [f"target {index}" for index in range(outline.outputs)]
    if not sample and sizes is None:
        yield tag("p", "Give the config data.test or data.validation, or set solver.calibrate, to see residuals.")
    for index, name in enumerate(names[:_MOST_PLOTTED_TARGETS]):
        if sample:
            bands = (np.array(sample[key])[:, index] for key in ("prediction", "mean", "deviation"))
            caption = f"{name}: the mean error and its deviation, on {sample['rows']:,} of the {scored} rows."
            yield _figure(plots.residuals(*bands), caption)
        if sizes is not None:
            caption = f"{name}: the {len(sizes):,} rows that the intervals come from."
            yield _figure(plots.coverage(sizes[:, index]), caption)
    if scored and outline.outputs > 1:
        columns = outline.record["metrics"][scored]["per_target"]
        yield _figure(_figures("", dict(enumerate(names)), columns), f"On the {scored} rows.")


def _forecasts(outline: ModelOutline, scored: str | None) -> Iterator[Markup]:
    tuning, names = outline.record.get("tuning"), outline.output_names or [f"target {at}" for at in outline.targets]
    judged, metrics = tuning.get("forecast") if tuning else None, outline.record["metrics"].get(scored or "")
    if not (found := metrics or judged):
        yield tag("p", "Give the config data.test or data.validation, or set solver.calibrate, to see forecasts.")
        return
    errors, rows = found["by_horizon"], f"the {scored} rows" if metrics or not tuning else judging_rows(tuning)
    yield _figure(plots.horizons(errors["rmse"], errors["last_value_rmse"]), f"The error at each horizon, on {rows}.")
    horizons = {at: at + 1 for at in shown_horizons(len(errors["rmse"]))}
    yield _figure(_figures("horizon", horizons, errors), f"On {rows}.")
    if judged:
        caption = (
            f"{names[judged['target']]}: the last forecast that was judged, with a usual {judged['coverage']:.0%} "
            "interval. The steps themselves are not shown, since a model holds none."
        )
        yield _figure(plots.forecast(*judged["example"]), caption)
    if metrics and len(names) > 1:
        yield _figure(_figures("", dict(enumerate(names)), metrics["per_target"]), f"On {rows}, over all horizons.")


def _figures(title: str, names: Mapping[int, object], columns: Mapping[str, Sequence[float | None]]) -> Markup:
    rows = ([name, *(_shown(columns[key][at], FIGURES[key][1]) for key in columns)] for at, name in names.items())
    return table([title, *(FIGURES[key][0] for key in columns)], rows)


def _columns(leading: list[tuple[str, float]], inputs: int) -> Iterator[Markup]:
    shares = [share for _, share in leading]
    yield _figure(plots.importance(shares), "Each column's share of the squared gradient of the chosen pilot network.")
    rows = ([f"{place}. {name}", f"{share:.1%}"] for place, (name, share) in enumerate(leading, 1))
    caption = f"{len(leading)} of {inputs:,} columns, with {sum(shares):.0%} between them."
    yield _figure(table(["", "share"], rows, "confusion"), caption)


def _curves(outline: ModelOutline, tuning: TuningRecord) -> Iterator[Markup]:
    def caption(part: str, text: str) -> str:
        staleness = " It is stale: the network has changed since." if part in tuning["stale"] else ""
        return f"{text} on {judging_rows(tuning)}.{staleness}"

    if curve := tuning["ridge_curve"]:
        yield _figure(plots.ridge_curve(curve, outline.ridge), caption("ridge_curve", "The ridges that were tried,"))
    if outline.own_ridges is not None:
        rows = zip(
            range(outline.outputs) if outline.forecasting else outline.targets,
            (f"{one:g}" for one in outline.ridges),
            strict=True,
        )
        yield _figure(table(["target", "ridge"], map(list, rows), "confusion"), "The plot marks the median of these.")
    yield _figure(plots.size_curve(tuning["size_curve"]), caption("size_curve", "The network's first neurons alone,"))


def _figure(content: Markup, caption: str) -> Markup:
    return tag("figure", content, tag("figcaption", caption))


def _shown(value: float | None, style: str) -> str:
    return "–" if value is None else format(value, style)
