"""One page about a model, with no script and nothing to fetch."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from elmmpi.describe import plots, quality
from elmmpi.describe.info import describe_convergence, describe_origin
from elmmpi.describe.markup import Markup, section, table, tag
from elmmpi.files.atomic import replacing
from elmmpi.files.outputs import require_output
from elmmpi.network.metrics import FIGURES
from elmmpi.network.model import ModelOutline
from elmmpi.network.model_file import read_outline
from elmmpi.network.record import Timings, without_folders
from elmmpi.settings.wording import amount, duration

_START = '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="elmmpi">'
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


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
    yield from quality.sections(outline)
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
