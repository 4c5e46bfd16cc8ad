"""The model's HDF5 file. docs/formats.md describes it for users."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, cast

import h5py
import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.data.hdf5.axes import Axis
from elmmpi.data.hdf5.opening import attribute, is_sums, open_file
from elmmpi.data.kinds import ColumnKind
from elmmpi.data.series.window import Window
from elmmpi.data.signature import ColumnInfo
from elmmpi.model import checked
from elmmpi.model.activations import ACTIVATIONS, RULE, RULE_CONDITIONS, Layer, Neurons, weights_of_a_neuron
from elmmpi.model.calibration import NOVELTY_PROBES, Calibration
from elmmpi.model.model import Model, ModelOutline
from elmmpi.model.record import Record, without_folders
from elmmpi.model.steps.input_steps import STEPS, InputSteps
from elmmpi.model.steps.scaling import Scaling
from elmmpi.model.steps.step import Step

FORMAT, VERSION = "elmmpi-model", 3
_CALIBRATION = ("sharpness", "curve", "residuals", "widening", "scaled_residuals", "leverage", "levels", "lanes")
Shape = Sequence[tuple[str, int]]
"""The activation and the size of each group."""


@dataclass(frozen=True)
class LayerOutline:
    """All that leads from a user's row to the neurons. A model and a file of sums hold it alike."""

    task: str
    steps: InputSteps
    """As for training rows."""
    column_info: ColumnInfo
    window: Window | None
    input_moments: np.ndarray | None
    record: Record


def write_layer(file: h5py.File, layer: LayerOutline, shape: Shape, pieces: Iterable[Layer]) -> None:
    file.attrs["task"] = checked.word(layer.task)
    checked.write(file, "input/offset", layer.steps.scaling.offset)
    checked.write(file, "input/scale", layer.steps.scaling.scale)
    for step in layer.steps.earlier:
        for key, part in step.arrays.items():
            checked.write(file, f"input/{step.name}/{key}", part)
    if layer.input_moments is not None:
        checked.write(file, "input/moments", layer.input_moments)
    if layer.window:
        checked.write(file, "input/window", layer.window.to_json())
    _write_column_info(file, layer.column_info)
    parts = (neurons for piece in pieces for neurons in piece.groups)
    for index, (activation, size) in enumerate(shape):
        group = file.create_group(f"hidden/{index}")
        group.attrs["activation"] = checked.word(activation)
        bias: list[float] = []
        weights = group.create_dataset("weights", (weights_of_a_neuron(activation, layer.steps.width), size), float)
        checked.fill(weights, _weights_of(parts, bias))
        checked.write(group, "bias", np.array(bias))
    write_record(file, layer.record)


def write_model(
    file: h5py.File, outline: ModelOutline, output_weights: Iterable[np.ndarray], shape: Shape, pieces: Iterable[Layer]
) -> None:
    """The output weights arrive a few columns at a time, then those of the novelty, and then the layer in pieces.

    The outline's steps are as for training rows.
    """
    file.attrs.update(format=checked.word(FORMAT), format_version=VERSION)
    width, columns = checked.columns_at_once(outline.neurons), iter(output_weights)
    for name, values in (("output", outline.bias), ("novelty", outline.novelty_bias)):
        if values is not None:
            chunks = (outline.neurons, width) if width < len(values) else None  # a piece is one stretch of the file
            checked.fill(
                file.create_dataset(f"{name}/weights", (outline.neurons, len(values)), float, chunks=chunks), columns
            )
            checked.write(file, f"{name}/bias", values)
    file["output"].attrs.update(ridge=float(outline.ridge), ridge_requested=float(outline.ridge_requested))
    for name, values in (("output/ridges", outline.own_ridges), ("output/classes", outline.classes)):
        if values is not None:
            checked.write(file, name, values)
    calibration = file.create_group("calibration")
    calibration.attrs["status"] = checked.word(outline.calibration.status)
    for name in _CALIBRATION:
        if (values := getattr(outline.calibration, name)) is not None:
            checked.write(calibration, name, values)
    write_layer(file, LayerOutline(*(getattr(outline, field.name) for field in fields(LayerOutline))), shape, pieces)


def _weights_of(parts: Iterator[Neurons], bias: list[float]) -> Iterator[np.ndarray]:
    """Their biases go into the list."""
    for neurons in parts:
        bias.extend(neurons.bias)
        yield neurons.weights


def write_record(file: h5py.File, record: Record) -> None:
    # Datasets, because an attribute holds under 64 KB.
    for name, content in without_folders(record).items():
        file.pop(f"run/{name}", None)
        checked.write(file, f"run/{name}", json.dumps(content, indent=1))


def read_model(path: str | Path) -> Model:
    with open_file(path) as file:
        outline = outline_of(file)
        parts = {field.name: getattr(outline, field.name) for field in fields(outline)}
        hidden = Layer(tuple(_neurons(group) for group in _groups(file)))
        weights, *more = map(checked.read, _output_weights(file))
        return Model(**parts, hidden=hidden, weights=weights, novelty_weights=more[0] if more else None)


def read_outline(path: str | Path) -> ModelOutline:
    with open_file(path) as file:
        return outline_of(file)


def read_blocks(file: h5py.File) -> Iterator[tuple[Layer, np.ndarray]]:
    """A few neurons at a time, with their output weights and any of the novelty. Only `verify_arrays` checks them."""
    first, outputs = 0, _output_weights(file)
    for group in _groups(file):
        activation, weights, bias = attribute(group, "activation"), group["weights"], group["bias"][...]
        longest = 2 * checked.columns_at_once(len(weights) + sum(one.shape[1] for one in outputs))
        for start, stop in spans.pieces([(0, len(bias))], longest):
            neurons = Neurons(activation, *(np.asarray(part[..., start:stop], float) for part in (weights, bias)))
            yield Layer((neurons,)), np.hstack([one[first + start : first + stop] for one in outputs], dtype=float)
        first += len(bias)


def read_shape(path: str | Path) -> Shape:
    with open_file(path) as file:
        return [(attribute(group, "activation"), len(group["bias"])) for group in _groups(file)]


def read_hidden(path: str | Path, start: int, stop: int) -> Layer:
    """Some neurons. Only `verify_arrays` checks them."""
    with open_file(path) as file:
        parts, first = [], 0
        for group in _groups(file):
            which = slice(max(start - first, 0), max(stop - first, 0))
            parts.append(Neurons(attribute(group, "activation"), group["weights"][:, which], group["bias"][which]))
            first += len(group["bias"])
        return Layer(tuple(part for part in parts if len(part)))


def verify_arrays(path: str | Path) -> None:
    """Check all that is not in the outline, holding only a piece of it at a time."""
    with open_file(path) as file:
        for group in _groups(file):
            checked.read(group["bias"])
        for dataset in (
            *(_output_weights(file) if is_model(file) else ()),
            *(group["weights"] for group in _groups(file)),
        ):
            checked.verify(dataset)


def is_model(file: h5py.File) -> bool:
    return attribute(file, "format") == FORMAT


def holds_a_model(path: Path) -> bool:
    try:
        with open_file(path) as file:
            return not len(file) or is_model(file)
    except InputError:
        return path.suffix in (".h5", ".hdf5") or h5py.is_hdf5(path)  # a damaged model may be replaced


def outline_of(file: h5py.File) -> ModelOutline:
    if is_sums(file):
        raise InputError(f"{file.filename} holds sums, and no model. List it under data.train to make one.")
    if not is_model(file):
        raise InputError(f"{file.filename} is not an elmmpi model: it lacks the attribute format = '{FORMAT}'.")
    with reading(file, "model", VERSION):
        layer, ridges = layer_of(file), file["output"].attrs
        outline = ModelOutline(
            **vars(replace(layer, steps=layer.steps.for_prediction())),
            neurons=len(file["output/weights"]),
            bias=checked.read(file["output/bias"]),
            ridge=float(ridges["ridge"]),
            ridge_requested=float(ridges.get("ridge_requested", ridges["ridge"])),
            classes=checked.read(file["output/classes"]) if layer.task == "classification" else None,
            calibration=_calibration(file["calibration"]) if "calibration" in file else Calibration(),
            own_ridges=_if_there(file, "output/ridges"),
            novelty_bias=_if_there(file, "novelty/bias"),
        )
        _require_fitting(outline, [one.shape for one in _output_weights(file)], _groups(file))
    return outline


@contextmanager
def reading(file: h5py.File, kind: str, newest: int) -> Iterator[None]:
    """Refuses a later format, and whatever shows that the file is damaged."""
    try:
        if (version := int(file.attrs["format_version"])) > newest:
            raise InputError(
                f"{file.filename} has {kind} format {version}, which is newer than the {newest} that this elmmpi "
                "reads. Upgrade elmmpi."
            )
        file.visit(lambda name: None)  # meets any damaged part now, which would later pass for an absent one
        yield
    except InputError:
        raise
    except (ValueError, TypeError, IndexError, AttributeError, MemoryError) as error:
        raise InputError(f"{file.filename} is damaged: {error}.") from None


def layer_of(file: h5py.File) -> LayerOutline:
    """While `reading`."""
    layer = LayerOutline(
        attribute(file, "task"),
        _steps(file["input"]),
        _column_info(file),
        Window.from_json(checked.read_text(file["input/window"])[0]) if "input/window" in file else None,
        _if_there(file, "input/moments"),
        cast(Record, {name: json.loads(checked.read_text(text)[0]) for name, text in file.get("run", {}).items()}),
    )
    _require_fitting_steps(layer.steps)
    return layer


def _if_there(file: h5py.File, name: str) -> np.ndarray | None:
    return checked.read(file[name]) if name in file else None


def _steps(group: h5py.Group) -> InputSteps:
    def read(kind: Any, folder: h5py.Group) -> Step:
        return kind(*(checked.read(folder[field.name]) for field in fields(kind)))

    return InputSteps((*(read(kind, group[kind.name]) for kind in STEPS if kind.name in group), read(Scaling, group)))


def _write_column_info(file: h5py.File, column_info: ColumnInfo) -> None:
    file["input"].attrs.update(transposed=int(column_info.transposed), takes_gaps=int(column_info.takes_gaps))
    lists = {"input/names": column_info.inputs, "output/names": column_info.outputs, "input/kinds": column_info.kinds}
    for name, names in lists.items():
        if names:
            checked.write(file, name, list(names))
    if column_info.recipe:
        checked.write(file, "input/recipe", [column_info.recipe])
    if column_info.numbering:
        checked.write(file, "input/numbering", json.dumps(column_info.numbering))
    if column_info.axes:
        plain = {key: [vars(axis) for axis in axes] for key, axes in column_info.axes.items()}
        checked.write(file, "input/axes", json.dumps(plain))
    if column_info.row_shape:
        file["input"].attrs["row_shape"] = column_info.row_shape


def _column_info(file: h5py.File) -> ColumnInfo:
    def text(path: str) -> tuple[str, ...] | None:
        return tuple(checked.read_text(file[path])) if path in file else None

    def mapping(path: str) -> dict[str, Any]:
        return json.loads(checked.read_text(file[path])[0]) if path in file else {}

    attributes, recipe = file["input"].attrs, text("input/recipe")
    return ColumnInfo(
        text("input/names"),
        text("output/names"),
        recipe[0] if recipe else None,
        bool(attributes.get("transposed")),
        tuple(attributes["row_shape"].tolist()) if "row_shape" in attributes else None,
        mapping("input/numbering"),
        {
            key: tuple(Axis(axis["name"], tuple(axis["coordinate"])) for axis in axes)
            for key, axes in mapping("input/axes").items()
        },
        cast(tuple[ColumnKind, ...], text("input/kinds") or ()),
        bool(attributes.get("takes_gaps")),
    )


def _calibration(group: h5py.Group) -> Calibration:
    arrays = {name: checked.read(group[name]) for name in _CALIBRATION if name in group}
    return Calibration(attribute(group, "status"), **arrays)  # type: ignore[arg-type]


def _require_fitting(outline: ModelOutline, weights_shapes: list[tuple[int, ...]], groups: list[h5py.Group]) -> None:
    if outline.task not in ("classification", "regression", "multilabel"):
        raise ValueError(f"its task '{outline.task}' is unknown")
    if unknown := {attribute(group, "activation") for group in groups} - {*ACTIVATIONS, RULE}:
        raise ValueError(f"its activation '{unknown.pop()}' is unknown")
    neurons, biases = sum(len(group["bias"]) for group in groups), [outline.bias, outline.novelty_bias]
    widths = [outline.outputs, NOVELTY_PROBES][: 1 + outline.has_novelty]
    found = [
        outline.ridges.shape,
        *weights_shapes,
        *(b.shape for b in biases if b is not None),
    ]
    wanted = [(outline.outputs,), *((neurons, n) for n in widths), *((n,) for n in widths)]
    found += [group["weights"].shape for group in groups]
    wanted += [
        (weights_of_a_neuron(attribute(group, "activation"), outline.steps.width), len(group["bias"]))
        for group in groups
    ]
    for group in (group for group in groups if attribute(group, "activation") == RULE):
        if not np.isin(abs(group["weights"][:RULE_CONDITIONS]) - 1, np.arange(outline.steps.width)).all():
            raise ValueError("a rule tests a column that is not there")
    optional = (outline.classes, (outline.outputs,)), (outline.input_moments, (2, outline.steps.inputs))
    if window := outline.window:
        found.append((window.width, window.future * window.row_targets))
        wanted.append((outline.steps.inputs, outline.outputs if window.future else 0))
    if found != wanted or any(values is not None and values.shape != shape for values, shape in optional):
        raise ValueError("the shapes of its arrays do not fit together")


def _require_fitting_steps(steps: InputSteps) -> None:
    for step, following in zip_longest(steps.steps, steps.steps[1:]):
        if not step.is_sound or (following and step.width != following.inputs):
            raise ValueError(f"the arrays of its step '{step.name}' do not fit each other or the next step")


def _output_weights(file: h5py.File) -> list[h5py.Dataset]:
    return [file["output/weights"], *([file["novelty/weights"]] if "novelty" in file else [])]


def _groups(file: h5py.File) -> list[h5py.Group]:
    return [file[f"hidden/{index}"] for index in range(len(file["hidden"]))]


def _neurons(group: h5py.Group) -> Neurons:
    return Neurons(attribute(group, "activation"), checked.read(group["weights"]), checked.read(group["bias"]))
