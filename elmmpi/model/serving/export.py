"""Writing a model as ONNX, and holding the file against the model before it is put in place."""

import json
import math
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.wording import Lines, amount, joined, listing
from elmmpi.base.writing import replacing, require_output, writing
from elmmpi.data.kinds import codes_of
from elmmpi.data.table import Rows
from elmmpi.model.activations import Neurons, is_radial, rescaled_rules
from elmmpi.model.model import ModelOutline
from elmmpi.model.serving import window_graph
from elmmpi.model.serving.graph import OUTPUTS, PRODUCER, Graph, Signature, decided, hidden, inside
from elmmpi.model.serving.predict import Scorer, open_scorer
from elmmpi.model.steps.input_steps import InputSteps
from elmmpi.parallel.console import Console
from elmmpi.parallel.team import Team

_MOST_BYTES_INSIDE = 1.9e9
_MOST_INPUT_ERROR = 1e-5
_USUAL_ERROR, _MOST_ERROR = {"float32": 1e-4, "float64": 1e-9}, 1e-3
_SMALL_ERROR = 2e-5
"""Above it, the output layer is summed in float64. Real rows can have a few times the error of the made-up ones."""
_PROBE_ROWS, _PROBE_VALUES, _CHECKED_VALUES = 200, 2**17, 2**22


def export(model_path: Path, out: Path, double: bool) -> Lines:
    require_output(out, "exported model", [model_path], _is_exported)
    out, console, dtype = Path(os.path.realpath(out)), Console(speaks=True), np.float64 if double else np.float32
    with (
        open_scorer(Team(), model_path, "cpu") as scorer,
        writing(out),
        tempfile.TemporaryDirectory(".partial", f".{out.name}.", out.parent) as folder,
    ):
        model, x = scorer.model, _probe_rows(scorer)
        rounded = np.where(np.array(model.column_info.kinds or ["number"]) == "number", x.astype(np.float32), x)
        input_dtype = (
            np.float64
            if double or _needs_double(model.steps, _rows(model, x).x, _rows(model, rounded).x)
            else np.float32
        )
        x = rounded if input_dtype is np.float32 else x
        graph, data = Path(folder, "graph.onnx"), Path(folder, f"{out.name}.data")
        for sum_dtype in dict.fromkeys([dtype, np.float64]):
            data.unlink(missing_ok=True)
            inputs, outputs = _write(scorer, graph, data, x, input_dtype, dtype, sum_dtype)
            if (error := _error(scorer, graph, x, inputs)) <= _SMALL_ERROR:
                break
        kind = np.dtype(dtype).name
        remedy = "Raise the ridge" if double else "Give --precision double"
        if not error <= _MOST_ERROR:
            raise InputError(
                f"In {kind}, the scores would be {error:.0e} of their spread from those of {model_path}, so nothing "
                f"was written. {remedy}."
            )
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        places = {made: place for made, place in ((data, out.with_name(data.name)), (graph, out)) if made.exists()}
        for made, place in places.items():
            with replacing(place) as temporary:
                made.rename(temporary)
    if error > _USUAL_ERROR[kind]:
        console.warn(f"This model loses more digits in {kind} than most. If that matters: {remedy.lower()}.")
    if model.task != "regression" and model.caveat:
        console.warn(model.caveat)
    cause = input_dtype is not dtype and "because float32 would lose digits of a column; the rest is float32"
    return [
        ("Input", joined(", ", _described(inputs), cause)),
        (
            "Outputs",
            joined("; ", listing(outputs), sum_dtype is not dtype and "summed in float64, to keep their digits"),
        ),
        ("Checked", f"on {len(x)} made-up rows, the scores are within {error:.0e} of their spread from the model's"),
        ("Wrote", f"{' and '.join(map(str, reversed(places.values())))}, {amount(size, 'B')}"),
    ]


@np.errstate(over="ignore")  # the check refuses what float32 cannot hold
def _write(
    scorer: Scorer, path: Path, data: Path, x: np.ndarray, input_dtype: type, dtype: type, sum_dtype: type
) -> tuple[Signature, Signature]:
    """A block of neurons at a time, which also bounds the H that a runtime holds. It gives its inputs and outputs.

    The graph measures z from the middle of the rows `x`, so that its products do not cancel if that lies far from 0.
    """
    model, own = scorer.model, scorer.model.steps.scaling
    middle = own.offset + own.scale * np.median(model.steps.apply(_rows(model, x).x), axis=0)
    step_dtype = np.float64 if model.steps.columns or model.window or _has_rules(scorer) else input_dtype
    offset = middle.astype(step_dtype)
    steps, origin = InputSteps((*model.steps.earlier, replace(own, offset=offset))), (offset - own.offset) / own.scale
    values = model.neurons * (steps.width + 1 + model.outputs * (1 if sum_dtype is dtype else 2))
    values += 3 * sum(part.size for step in steps.earlier for part in step.arrays.values())
    node = Graph(data if values * np.dtype(dtype).itemsize > _MOST_BYTES_INSIDE else None)
    raw, inputs = _graph_inputs(node, model, input_dtype)
    if model.window:
        raw, level = window_graph.window_rows(node, raw, model.window, model.column_info.takes_gaps)
    z = node.cast(exact := steps.onnx(node, node.cast(raw, step_dtype), step_dtype), dtype)
    scores: str | np.ndarray = model.bias.astype(sum_dtype)
    for layer, weights in scorer.blocks():
        neurons = _measured_from(origin, *layer.groups)
        h = inside(node, exact, neurons, dtype) if neurons.are_rules else hidden(node, z, neurons, dtype)
        scores = node(
            "Add", node("MatMul", node.cast(h, sum_dtype), weights[:, : model.outputs].astype(sum_dtype)), scores
        )
    checked = exact if model.column_info.takes_gaps else raw
    if window := model.forecasting:
        scores = window_graph.forecast(node, node.cast(str(scores), np.float64), level, window)
        checked = node("Reshape", raw, node.ints(-1, window.lanes * window.width))
    outputs = decided(node, checked, node.cast(str(scores), dtype), model, dtype)
    classes = None if model.classes is None else model.classes.tolist()
    lists = {"input_names": model.input_names, "output_names": model.output_names, "classes": classes}
    lists["row_shape"] = model.column_info.row_shape
    notes = {name: json.dumps(values, ensure_ascii=False) for name, values in lists.items() if values}
    node.save(path, inputs, outputs, notes | {"task": model.task})
    return inputs, outputs


def _graph_inputs(node: Graph, model: ModelOutline, dtype: type) -> tuple[str, Signature]:
    """The graph's inputs, and their (rows, d) or (rows, past, d) values in float64. Numbers come in that type."""
    window, past = model.window, [model.window.past] if model.window else []
    if not model.column_info.kinds:
        return node.cast("X", np.float64), {"X": (dtype, [*past, model.inputs])}
    words = model.steps.columns.categories() if model.steps.columns else {}
    inputs, parts, taken = dict[str, tuple[Any, Sequence[int]]](), [], {*OUTPUTS, *(model.input_names or ())}
    for at, column in enumerate(model.recipe.of("input")):
        name = column.name
        while (name in taken and name != column.name) or name in ("", *OUTPUTS):
            name += "_"
        inputs[name] = {"number": dtype, "category": str}.get(column.kind, np.float64), past or [1]
        if at not in (dict(window.categories) if window else words):
            parts.append(node.cast(name, np.float64))
        elif window:
            parts.append(window_graph.word_number(node, name, dict(window.categories)[at]))
        else:
            assert model.steps.columns
            parts.append(model.steps.columns.onnx_places(node, name, at, words[at]))
    parts = [node("Unsqueeze", part, node.ints(2)) for part in parts] if window else parts
    return node("Concat", *parts, axis=-1), inputs


def _rows(model: ModelOutline, x: np.ndarray) -> Rows:
    """The network's, for those of the graph."""
    x, weight = x.astype(float), np.ones(len(x))
    return model.window.rows(x, None, weight, fills=False) if model.window else Rows(x, None, weight)


def _has_rules(scorer: Scorer) -> bool:
    return any(neurons.are_rules for layer, _ in scorer.blocks() for neurons in layer.groups)


def _measured_from(origin: np.ndarray, neurons: Neurons) -> Neurons:
    if neurons.are_rules:
        return replace(neurons, weights=rescaled_rules(neurons.weights, origin, np.ones(len(origin))))
    if is_radial(neurons.activation):
        return replace(neurons, weights=neurons.weights - origin[:, None])
    return replace(neurons, bias=neurons.bias + origin @ neurons.weights)


def _probe_rows(scorer: Scorer) -> np.ndarray:
    """A model holds no rows. These have about the range of each column, as far as the model knows it."""
    random, model = np.random.default_rng(0), scorer.model
    shape = (model.window.past, model.inputs) if model.window else (model.inputs,)
    normal = random.standard_normal((min(max(_PROBE_VALUES // math.prod(shape), 2), _PROBE_ROWS), *shape))
    if model.window and model.input_moments is not None:
        return window_graph.made_up_windows(model.window, normal, model.input_moments[1])
    if (rows := model.steps.steps[0].made_up_rows(normal, model.input_moments)) is not None:
        return rows
    groups = (neurons for layer, _ in scorer.blocks() for neurons in layer.groups)
    centres = next((neurons.weights.T[: len(normal)] for neurons in groups if is_radial(neurons.activation)), normal)
    return model.steps.scaling.offset + model.steps.scaling.scale * centres


@np.errstate(all="ignore")
def _needs_double(steps: InputSteps, x: np.ndarray, rounded: np.ndarray) -> bool:
    """Whether rounding the raw values would move z, as in a column that lies far from 0 for its spread."""
    z, rounded = steps.apply(x), steps.apply(rounded)
    return not abs(rounded - z).max() <= _MOST_INPUT_ERROR * z.std(axis=0).max()


@np.errstate(all="ignore")
def _error(scorer: Scorer, path: Path, x: np.ndarray, inputs: Signature) -> float:
    """The largest, relative to the training targets' spread. A made-up row's wild score is held to its own size."""
    onnx.checker.check_model(path)
    evaluator = ReferenceEvaluator(onnx.load(path))
    fed, pieces = _as_inputs(scorer.model, x, inputs), spans.pieces([(0, len(x))], _rows_at_once(scorer))
    parts = ({name: values[start:stop] for name, values in fed.items()} for start, stop in pieces)
    found = np.vstack([np.asarray(evaluator.run(["scores"], part))[0] for part in parts])
    rows = _rows(scorer.model, x)
    wanted = scorer.outputs([rows.x], map, probed=slice(0))[0]
    size = np.maximum(abs(wanted - np.median(wanted, axis=0)), _spread(scorer.model, wanted))
    if window := scorer.model.forecasting:
        size = (window.by_steps(size) * (window.units or 1)).reshape(len(x), -1)
        wanted = scorer.model.own_scores(window.levelled(wanted, rows.context))
    return float((abs(found - wanted) / np.where(size > 0, size, 1)).max())


def _as_inputs(model: ModelOutline, x: np.ndarray, inputs: Signature) -> dict[str, np.ndarray]:
    if not model.column_info.kinds:
        return {"X": x.astype(inputs["X"][0])}
    if model.window:
        known = {at: dict(zip(codes_of(own).tolist(), own, strict=True)) for at, own in model.window.categories}
        cells = {at: np.vectorize(own.get, [object])(x[..., at], "never seen") for at, own in known.items()}
        columns = enumerate(inputs.items())
        return {name: cells[at] if at in cells else x[..., at].astype(dtype) for at, (name, (dtype, _)) in columns}
    step = model.steps.columns
    assert step
    words, places = np.array([*chain(*step.categories().values()), "never seen"], object), dict(step.places(x))
    return {
        name: (words[places[at]] if at in places else x[:, at].astype(dtype))[:, None]
        for at, (name, (dtype, _)) in enumerate(inputs.items())
    }


def _described(inputs: Signature) -> str:
    shape = " × ".join(f"{size:,}" for size in next(iter(inputs.values()))[1])
    if len(inputs) == 1 and "X" in inputs and inputs["X"][0] is not str:
        return f"X: rows × {shape} raw values in {np.dtype(inputs['X'][0])}"
    types = {name: "string" if dtype is str else np.dtype(dtype) for name, (dtype, _) in inputs.items()}
    return f"rows × {shape} for each of {listing((f'{name} ({dtype})' for name, dtype in types.items()), 100)}"


def _rows_at_once(scorer: Scorer) -> int:
    """The evaluator keeps the result of every node, and a distance has a value for each input of each neuron."""
    groups = (neurons for layer, _ in scorer.blocks() for neurons in layer.groups)
    values = sum(
        len(neurons) if not neurons.are_rules and neurons.function.is_of_products else neurons.weights.size
        for neurons in groups
    )
    return max(_CHECKED_VALUES // (values * scorer.model.lanes), 1)


def _spread(model: ModelOutline, scores: np.ndarray) -> np.ndarray:
    """(c,). Where the record does not tell it, that of these scores stands in."""
    if model.task != "regression":
        return np.ones(model.outputs)
    fit = model.record.get("metrics", {}).get("train", {}).get("per_target", {"rmse": np.nan, "r2": np.nan})
    spread = np.array(fit["rmse"]) / np.sqrt(1 - np.array(fit["r2"], float))
    return np.where(
        np.isfinite(spread) & (spread > 0), spread, np.maximum(scores.std(axis=0), 1e-3 * abs(scores).max(axis=0))
    )


def _is_exported(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16)[4:].startswith(PRODUCER.encode())  # after the version, and the tag and length of the name
