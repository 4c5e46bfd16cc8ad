"""Each part of a model as ONNX nodes, of those that onnxruntime has in float64 too. So there is no Conv and no Cos."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from elmmpi.backend.activations import RADIAL, Neurons
from elmmpi.network.model import ModelOutline
from elmmpi.network.uncertainty import THRESHOLD
from elmmpi.parallel import spans
from elmmpi.prediction.outputs import no_prediction
from elmmpi.serving.graph import Graph, Signature
from elmmpi.steps.convolution import Convolution
from elmmpi.steps.geometry import window_means
from elmmpi.steps.input_steps import InputSteps
from elmmpi.steps.quantiles import Quantiles

_DIFFERENCES_AT_ONCE = 2**15


def _ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def stepped(node: Graph, x: str, steps: InputSteps, dtype: DTypeLike) -> str:
    """z, from raw rows."""
    for name, step in steps.earlier.items():
        x = _STEPS[name](node, x, step, dtype)
    return node("Div", node("Sub", x, steps.offset.astype(dtype)), steps.scale.astype(dtype))


def _convolved(node: Graph, x: str, step: Convolution, dtype: DTypeLike) -> str:
    count, sides, sizes = len(step.filters), step.shape[step.axes[1:]].tolist(), step.filters.shape[2:]
    x, axes = node("Transpose", node.reshaped(x, *step.shape), perm=[0, *(step.axes + 1).tolist()]), len(sides)
    for axis in reversed(range(axes)):  # each axis becomes two: the positions, and the places in a filter
        places = np.arange(sides[axis])[:, None] + np.arange(sizes[axis]) - sizes[axis] // 2
        x = node("Gather", x, places.clip(0, sides[axis] - 1), axis=2 + axis)
    x = node("Transpose", x, perm=[0, *range(2, 2 + 2 * axes, 2), *range(1, 2 + 2 * axes, 2)])
    x = node(
        "MatMul",
        node.reshaped(x, math.prod(sides), step.filters[0].size),
        step.filters.reshape(count, -1).T.astype(dtype),
    )
    x = node("Relu", node("Add", x, step.bias.astype(dtype)))
    x, rest = node("Mul", x, x), count * math.prod(sides)
    for along in zip(sides, step.pool, step.stride, strict=True):  # the first axis goes, and its windows come last
        means, rest = window_means(*along).astype(dtype), rest // along[0]
        x = node("Transpose", node.reshaped(x, along[0], rest), perm=[0, 2, 1])
        # Flat, or onnxruntime would fuse it with the product into a node that older releases lack in float64.
        x, rest = node("MatMul", node("Reshape", x, _ints(-1, along[0])), means), rest * means.shape[1]
        x = node("Reshape", x, _ints(-1, rest))
    return node("Sqrt", x)


def _ranked(node: Graph, x: str, step: Quantiles, dtype: DTypeLike) -> str:
    knots, gaps = np.nan_to_num(step.knots.astype(dtype)), np.diff(step.knots)
    slopes = np.diff(step.values) / np.where(gaps > 0, gaps, 1)
    x = node("Min", node("Max", x, knots[:, 0]), knots[:, -1])
    passed = node.cast(node("GreaterOrEqual", node("Unsqueeze", x, _ints(2)), knots[:, 1:-1]), np.int64)
    at = node("Add", node("ReduceSum", passed, _ints(2), keepdims=0), np.arange(0, slopes.size, slopes.shape[1]))
    start, value, slope = (
        node("Gather", one.astype(dtype).ravel(), at) for one in (knots[:, :-1], step.values[:, :-1], slopes)
    )
    return node("Add", value, node("Mul", node("Sub", x, start), slope))


_STEPS: dict[str, Callable[[Graph, str, Any, DTypeLike], str]] = {"convolution": _convolved, "quantiles": _ranked}


def hidden(node: Graph, z: str, neurons: Neurons, dtype: DTypeLike) -> str:
    if neurons.activation in RADIAL:
        return node("Exp", node("Mul", _squared_distances(node, z, neurons, dtype), -neurons.bias.astype(dtype)))
    bias = neurons.bias + math.pi / 2 * (neurons.activation == "cos")
    a = node("Add", node("MatMul", z, neurons.weights.astype(dtype)), bias.astype(dtype))
    if neurons.activation == "radbas":
        return node("Exp", node("Neg", node("Mul", a, a)))
    operators = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "cos": "Sin", "linear": "Identity"}
    return node(operators[neurons.activation], a)


def _squared_distances(node: Graph, z: str, neurons: Neurons, dtype: DTypeLike) -> str:
    centres, order = neurons.weights, RADIAL[neurons.activation]
    if order == 2:
        squares = node("Add", node("ReduceSumSquare", z, axes=[1]), np.sum(centres**2, axis=0).astype(dtype))
        return node("Add", squares, node("MatMul", z, (-2 * centres).astype(dtype)))
    z, parts = node("Unsqueeze", z, _ints(1)), []
    for start, stop in spans.pieces([(0, len(neurons))], max(_DIFFERENCES_AT_ONCE // len(centres), 1)):
        gaps = node("Abs", node("Sub", z, centres[:, start:stop].T.astype(dtype)))
        if order == 1:
            parts.append(node("ReduceSum", gaps, _ints(2), keepdims=0))
        else:
            parts.append(node("ReduceMax", gaps, axes=[2], keepdims=0))
    return node("Mul", distances := node("Concat", *parts, axis=1), distances)


def decided(node: Graph, x: str, scores: str, model: ModelOutline, dtype: DTypeLike) -> Signature:
    """The graph's outputs. A raw row `x` with a NaN or an infinity gets what a skipped row gets from `predict`."""
    nan_or_zero = node.cast(node("ReduceSum", node("Sub", x, x), _ints(1)), dtype)
    scores = node("Add", scores, nan_or_zero, name="scores")
    is_missing = node("IsNaN", nan_or_zero)
    every, sharpness = (dtype, [model.outputs]), model.calibration.sharpness
    sharpness = np.array(1.0 if sharpness is None else sharpness, dtype)
    if model.classes is not None:
        # Where no value is free to mean none, as beside True and False, the index is out of range and the run fails.
        none = np.array([no_prediction(model.classes.dtype)], model.classes.dtype)
        labels = np.append(model.classes, none[~np.isin(none, model.classes)])
        index = node("Where", is_missing, _ints(model.outputs), node("ArgMax", scores, axis=1))
        node("Gather", labels, node.reshaped(index), name="prediction")
        node("Softmax", node("Mul", scores, sharpness), name="probabilities", axis=1)
        return {"scores": every, "prediction": (model.classes.dtype, []), "probabilities": every}
    if model.task == "multilabel":
        threshold, none = np.array(THRESHOLD, dtype), np.array(no_prediction(np.dtype(np.int8)), np.int64)
        flags = node.cast(node("Greater", scores, threshold), np.int64)
        node.cast(node("Where", is_missing, none, flags), np.int8, "prediction")
        node("Sigmoid", node("Mul", node("Sub", scores, threshold), sharpness), name="probabilities")
        return {"scores": every, "prediction": (np.int8, [model.outputs]), "probabilities": every}
    shape = [model.outputs] * (model.outputs > 1)
    node("Identity", node.reshaped(scores, *shape), name="prediction")
    return {"scores": every, "prediction": (dtype, shape)}
