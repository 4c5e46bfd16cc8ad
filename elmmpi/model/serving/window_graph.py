"""A model's `Window` as ONNX nodes, in float64. Each row of the graph's inputs is one window."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from elmmpi.data.kinds import codes_of, spellings
from elmmpi.data.series.window import DAY, Window, fill_shifts
from elmmpi.model.serving.graph import Graph
from elmmpi.model.steps.columns import Part, onnx_of_a_date

_SOME_DATE = 1.7e9


def word_number(node: Graph, texts: str, words: tuple[str, ...]) -> str:
    """The graph has a word's place among those with a flag, where a step has its code."""
    places = {spelt: at for at, word in enumerate(words) for spelt in sorted(spellings(word))} | {"": -1}
    keys: dict[str, Any] = {"keys_strings": list(places), "values_int64s": list(places.values()), "default_int64": -1}
    return node.cast(node("LabelEncoder", texts, domain="ai.onnx.ml", **keys), np.float64)


def window_rows(node: Graph, steps: str, window: Window, fills: bool) -> tuple[str, str]:
    """The network's rows, and the (rows, 1, channels) levels that were taken off, from (rows, past, inputs) steps."""
    seen = window.targets if window.shared else range(len(window.channels))
    values = node("Gather", steps, node.ints(*(window.channels[at] for at in seen)), axis=2)
    if fills:
        for places in fill_shifts(window.past):
            values = node("Where", node("IsNaN", values), node("Gather", values, places, axis=1), values)
        values = node("Where", node("IsNaN", values), np.take(window.usual, seen), values)
    if window.units:
        values = node("Div", node("Sub", values, window.offsets), np.array(window.units))
    level = node("ReduceMean", values, axes=[1])
    if window.centre or window.shapes:
        values = node("Sub", values, level)
    if window.shapes:
        values = node("MatMul", window.legendre.T, values)
        values = values if window.centre else node("Concat", level, values, axis=1)
    if window.shared:
        return node("Reshape", node("Transpose", values, perm=[0, 2, 1]), node.ints(-1, window.width)), level
    last = node("Gather", steps, np.array(window.past - 1, np.int64), axis=1)
    return node("Concat", node("Flatten", values), *_of_the_last_step(node, last, window, fills), axis=1), level


def forecast(node: Graph, scores: str, level: str, window: Window) -> str:
    """(rows, future·c), from the network's scores."""
    by_lanes = node("Reshape", scores, node.ints(-1, window.lanes, window.future, window.row_targets))
    values = node.reshaped(node("Transpose", by_lanes, perm=[0, 2, 1, 3]), window.future, len(window.targets))
    if window.centre:
        own = np.arange(len(window.targets)) if window.shared else np.array(window.targets)
        values = node("Add", values, node("Mul", node("Gather", level, own.clip(0), axis=2), 1.0 * (own >= 0)))
    if window.units:
        values = node("Add", node("Mul", values, np.array(window.units)), window.offsets)
    return node("Flatten", values)


def made_up_windows(window: Window, normal: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """From (k, past, inputs) standard normal values, and the deviations of the values in a row."""
    seen = 1 if window.shared else len(window.channels)
    parts = deviations[: window.channel_width].reshape(-1, seen)
    units = np.array(window.units)[np.argsort(window.targets)] if window.units else 1.0
    steps, own = _SOME_DATE + DAY * normal[:, :1] + np.arange(window.past)[:, None], normal[..., window.channels]
    steps[..., window.channels] = window.usual + units * (parts[0] * own[:, :1] + parts.min(axis=0) * own)
    for at, words in window.categories:
        steps[..., at] = np.append(codes_of(words), 0)[(1e6 * abs(normal[..., at])).astype(int) % (len(words) + 1)]
    return steps


def _of_the_last_step(node: Graph, step: str, window: Window, fills: bool) -> Iterator[str]:
    for seconds in (node("Gather", step, node.ints(at), axis=1) for at in window.dates):
        parts = node("Concat", *(onnx_of_a_date(node, part, seconds) for part in (Part.WEEKDAY, Part.HOUR)), axis=1)
        yield node("Where", node("IsNaN", parts), np.array(0.0), parts) if fills else parts
    for at, words in window.categories:
        number = node.cast(node("Gather", step, node.ints(at), axis=1), np.int64)
        yield node.cast(node("Equal", number, np.arange(len(words))), np.float64)
