"""An ONNX graph, built a node at a time, and the nodes of a hidden layer and of its decision."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from elmmpi import __version__
from elmmpi.base import spans
from elmmpi.model.activations import Neurons
from elmmpi.model.calibration import THRESHOLD, Calibration, stretch_bounds
from elmmpi.model.model import ModelOutline
from elmmpi.model.serving.outputs import no_prediction

PRODUCER = "elmmpi"
_OPSETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 3}, 8
OUTPUTS = ("scores", "prediction", "probabilities")
_LEAST_BYTES_OUTSIDE, _PAGE_BYTES = 1024, 2**16
Signature = Mapping[str, tuple[Any, Sequence[int]]]
"""By name: the dtype, and the shape without the axis of the rows."""

_DIFFERENCES_AT_ONCE = 2**15


class Graph:
    """With a `data_file`, large arrays go there as they come, since the graph's own file cannot pass 2 GB."""

    def __init__(self, data_file: Path | None) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._data_file = data_file

    def __call__(self, operator: str, *inputs: str | np.ndarray, name: str = "", **attributes: Any) -> str:
        """Add a node, and give the name of its result. An array becomes a constant."""
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        name = name or f"{PRODUCER}/{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def ints(self, *values: int) -> np.ndarray:
        return np.array(values, np.int64)

    def cast(self, value: str, dtype: Any, name: str = "") -> str:
        return self("Cast", value, name=name, to=_type_of(dtype))

    def reshaped(self, value: str, *shape: int) -> str:
        """With the axis of the rows first, however many they are."""
        return self("Reshape", value, np.array([0, *shape], np.int64))

    def save(self, path: Path, inputs: Signature, outputs: Signature, notes: Mapping[str, str]) -> None:
        ends = (
            [
                helper.make_tensor_value_info(name, _type_of(dtype), ["rows", *shape])
                for name, (dtype, shape) in end.items()
            ]
            for end in (inputs, outputs)
        )
        model = helper.make_model(
            helper.make_graph(self._nodes, "elm", next(ends), next(ends), self._constants),
            opset_imports=[
                helper.make_opsetid(domain, _OPSETS[domain]) for domain in sorted({node.domain for node in self._nodes})
            ],
            ir_version=_IR_VERSION,
            producer_name=PRODUCER,
            producer_version=__version__,
        )
        helper.set_model_props(model, dict(notes))
        path.write_bytes(model.SerializeToString())

    def _constant(self, values: np.ndarray) -> str:
        name, is_text = f"{PRODUCER}/constant_{len(self._constants)}", values.dtype.kind == "U"
        if self._data_file and not is_text and values.nbytes >= _LEAST_BYTES_OUTSIDE:
            tensor = onnx.TensorProto(name=name, data_type=_type_of(values.dtype), dims=values.shape)
            with self._data_file.open("ab") as file:
                file.write(bytes(-file.tell() % _PAGE_BYTES))  # so that a runtime can map it
                place = {"location": self._data_file.name, "offset": file.tell(), "length": values.nbytes}
                file.write(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.extend(onnx.StringStringEntryProto(key=key, value=str(place[key])) for key in place)
        else:
            tensor = numpy_helper.from_array(values.astype(object) if is_text else values, name)
        self._constants.append(tensor)
        return name


def _type_of(dtype: Any) -> int:
    return onnx.TensorProto.STRING if np.dtype(dtype).kind == "U" else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def inside(node: Graph, z: str, rules: Neurons, dtype: DTypeLike) -> str:
    """The outputs of rules. z is in float64, so that a row falls on the same side of a bound as in the model."""
    tests = (
        node(
            "Greater",
            node("Mul", node("Gather", z, abs(numbers).astype(np.int64) - 1, axis=1), np.sign(numbers)),
            bounds,
        )
        for numbers, bounds in zip(*np.split(rules.weights, 2), strict=True)
    )
    return node("Mul", node.cast(reduce(partial(node, "And"), tests), dtype), rules.bias.astype(dtype))


def hidden(node: Graph, z: str, neurons: Neurons, dtype: DTypeLike) -> str:
    function = neurons.function
    if function.norm is not None:
        return function.onnx(node, node("Mul", _squared_distances(node, z, neurons, dtype), neurons.bias.astype(dtype)))
    bias = (neurons.bias + function.onnx_shift).astype(dtype)
    return function.onnx(node, node("Add", node("MatMul", z, neurons.weights.astype(dtype)), bias))


def _squared_distances(node: Graph, z: str, neurons: Neurons, dtype: DTypeLike) -> str:
    centres, order = neurons.weights, neurons.function.norm
    if order == 2:
        squares = node("Add", node("ReduceSumSquare", z, axes=[1]), np.sum(centres**2, axis=0).astype(dtype))
        return node("Add", squares, node("MatMul", z, (-2 * centres).astype(dtype)))
    z, parts = node("Unsqueeze", z, node.ints(1)), []
    for start, stop in spans.pieces([(0, len(neurons))], max(_DIFFERENCES_AT_ONCE // len(centres), 1)):
        gaps = node("Abs", node("Sub", z, centres[:, start:stop].T.astype(dtype)))
        if order == 1:
            parts.append(node("ReduceSum", gaps, node.ints(2), keepdims=0))
        else:
            parts.append(node("ReduceMax", gaps, axes=[2], keepdims=0))
    return node("Mul", distances := node("Concat", *parts, axis=1), distances)


def decided(node: Graph, x: str, scores: str, model: ModelOutline, dtype: DTypeLike) -> Signature:
    """The graph's outputs. A row `x` with a NaN or an infinity gets what a skipped row gets from `predict`."""
    nan_or_zero = node.cast(node("ReduceSum", node("Sub", x, x), node.ints(1)), dtype)
    scores = node("Add", scores, nan_or_zero, name="scores")
    is_missing = node("IsNaN", nan_or_zero)
    every, sharpness = (dtype, [model.outputs]), model.calibration.sharpness
    sharpness = np.array(1.0 if sharpness is None else sharpness, dtype)
    if model.classes is not None:
        # Where no value is free to mean none, as beside True and False, the index is out of range and the run fails.
        none = np.array([no_prediction(model.classes.dtype)], model.classes.dtype)
        labels = np.append(model.classes, none[~np.isin(none, model.classes)])
        index = node("Where", is_missing, node.ints(model.outputs), node("ArgMax", scores, axis=1))
        node("Gather", labels, node.reshaped(index), name="prediction")
        is_curved = model.calibration.curve is not None
        logits = _curved(node, scores, model.calibration, dtype) if is_curved else node("Mul", scores, sharpness)
        node("Softmax", logits, name="probabilities", axis=1)
        return {"scores": every, "prediction": (model.classes.dtype, []), "probabilities": every}
    if model.task == "multilabel":
        threshold, none = np.array(THRESHOLD, dtype), np.array(no_prediction(np.dtype(np.int8)), np.int64)
        flags = node.cast(node("Greater", scores, threshold), np.int64)
        node.cast(node("Where", is_missing, none, flags), np.int8, "prediction")
        node("Sigmoid", node("Mul", node("Sub", scores, threshold), sharpness), name="probabilities")
        return {"scores": every, "prediction": (np.int8, [model.outputs]), "probabilities": every}
    shape = [model.outputs] if model.outputs > 1 else []
    if window := model.forecasting:
        shape = [window.future, len(window.targets)][: 1 + (len(window.targets) > 1)]
        every = dtype, [model.outputs * model.lanes]
    node("Identity", node.reshaped(scores, *shape), name="prediction")
    return {"scores": every, "prediction": (dtype, shape)}


def _curved(node: Graph, scores: str, calibration: Calibration, dtype: DTypeLike) -> str:
    """(rows, 2): 0, and the log odds of the second class."""
    assert calibration.curve is not None
    low, high = stretch_bounds(calibration.curve[0])
    lead = node("MatMul", scores, np.array([[-1], [1]], dtype))
    along = node(
        "Sub",
        node("Min", node("Max", lead, low.astype(dtype)), high.astype(dtype)),
        np.clip(0, low, high).astype(dtype),
    )
    odds = node("MatMul", along, np.outer(calibration.slopes, [0, 1]).astype(dtype))
    return node("Add", odds, node("Sub", lead, lead))  # NaN stays NaN, which Max does not promise
