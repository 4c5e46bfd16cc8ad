"""The activations. Each is one record, from which the config, the kernels, PyTorch and ONNX all follow."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    from elmmpi.model.kernels.simd import Value

RULE, RULE_CONDITIONS = "rule", 6
"""A rule is its bias where z meets all its conditions, and otherwise 0. Its weights are the numbers of their columns,
from 1 and with a sign s, and then their bounds. A condition is s·z > bound, and a rule with fewer repeats one."""
_SATURATED = 39.0
"""Beside the exponential of this, float64 cannot see a 1."""
Twin = Callable[[str, float], Any]
"""Gives the outputs of the same neurons with another activation, and with so much more bias."""


@dataclass(frozen=True)
class Activation:
    """Neurons g(z·weights + bias) or, with a `norm`, g(bias·‖z − weights‖²)."""

    numpy: Callable[[np.ndarray], object]
    torch: Callable[[Any], object]
    """Both overwrite their argument with g of it."""
    simd: Callable[["Value"], "Value"]
    """g of a vector in a compiled kernel, to a few units in the last place."""
    onnx: Callable[[Callable[..., str], str], str]
    """From a function that adds a node, and the name of the argument. onnxruntime must have each node in float64."""
    slope: Callable[[Any, Twin], Any]
    curvature: Callable[[Any, Twin], Any] | None
    """g′ and g″, from the array of g on any back end. None if it is of no use."""
    onnx_shift: float = 0.0
    """Is added to the argument first."""
    norm: float | None = None
    flops: float = 60.0
    """That dgemm does in the time of one compiled value in float64."""
    rise: tuple[float, float] = (math.log(3), 0.5)
    """For `init: pairs`: the change of the argument from one row to the other, and the share of it below 0."""
    reach: float = 0.1
    """For `init: auto`: how far a random phase moves the argument either way."""
    is_scale_free: bool = False
    """Whether a gain would only scale its outputs."""
    is_tried: bool = False
    """By the pilots, where the config leaves the activation open."""

    @property
    def is_of_products(self) -> bool:
        """Whether its outputs follow from z·weights."""
        return self.norm in (None, 2)


def _logistic(z: np.ndarray, height: float) -> None:
    """1 − height / (1 + exp(z)). This form gives no subnormals."""
    np.exp(z, out=z)
    z += 1
    np.divide(-height, z, out=z)
    z += 1


def _sigmoid(z: np.ndarray) -> None:
    """NumPy's tanh is faster than its exp in float32, and slower in float64."""
    if z.dtype == np.float64:
        _logistic(z, 1.0)
    else:
        z *= 0.5
        np.tanh(z, out=z)
        z *= 0.5
        z += 0.5


def _tanh(z: np.ndarray) -> None:
    if z.dtype == np.float64:
        z *= 2
        _logistic(z, 2.0)
    else:
        np.tanh(z, out=z)


def _line(z: np.ndarray, value: float) -> np.ndarray:
    """A bound along the axis on which z is contiguous. Against a scalar, NumPy compares one value at a time."""
    return np.full((len(z), 1) if z.strides[0] < z.strides[-1] else z.shape[-1], value, z.dtype)


def _cut_off(itemsize: int) -> float:
    """Beyond it, the square of exp(−z) would be subnormal, and BLAS crawls on such numbers."""
    return -0.45 * math.log(np.finfo(f"f{itemsize}").tiny)


def _decay(z: np.ndarray) -> None:
    np.minimum(z, _line(z, _cut_off(z.itemsize)), out=z)
    np.negative(z, out=z)
    np.exp(z, out=z)


def _torch_decay(z: Any) -> None:
    z.clamp_(max=_cut_off(z.element_size())).neg_().exp_()


def _simd_decay(z: "Value") -> "Value":
    power, even, odd = (-1 * z.at_least(0).at_most(_cut_off(z.itemsize))).exp_parts()
    return power * (even + odd) / (even - odd)


def _simd_sigmoid(z: "Value") -> "Value":
    power, even, odd = z.at_least(-_cut_off(z.itemsize)).at_most(_SATURATED).exp_parts()
    above = power * (even + odd)
    return above / (above + (even - odd))


def _simd_tanh(z: "Value") -> "Value":
    """(e − 1) / (e + 1) for e = exp(2z), arranged so that nothing cancels near 0."""
    power, even, odd = (z + z).at_least(-_SATURATED).at_most(_SATURATED).exp_parts()
    above = (power - 1) * (even + odd) + 2 * odd
    return above / (above + 2 * (even - odd))


def _gaussian(norm: float) -> Activation:
    return Activation(
        _decay, _torch_decay, _simd_decay, lambda node, a: node("Exp", node("Neg", a)), lambda g, _: -g, None, norm=norm
    )


ACTIVATIONS = {
    "sigmoid": Activation(
        _sigmoid,
        lambda z: z.sigmoid_(),
        _simd_sigmoid,
        lambda node, a: node("Sigmoid", a),
        lambda g, _: g * (1 - g),
        lambda g, _: g * (1 - g) * (1 - 2 * g),
        rise=(2 * math.log(3), 0.5),
        reach=1.0,
    ),
    "relu": Activation(
        lambda z: np.maximum(z, _line(z, 0), out=z),
        lambda z: z.relu_(),
        lambda z: z.at_least(0),
        lambda node, a: node("Relu", a),
        lambda g, _: 0 * g + (g > 0),
        None,
        flops=10.0,
        rise=(1.0, 0.0),
        is_scale_free=True,
        is_tried=True,
    ),
    "tanh": Activation(
        _tanh,
        lambda z: z.tanh_(),
        _simd_tanh,
        lambda node, a: node("Tanh", a),
        lambda g, _: 1 - g * g,
        lambda g, _: 2 * g * (g * g - 1),
        reach=0.5,
        is_tried=True,
    ),
    "radbas": Activation(
        lambda z: _decay(np.square(z, out=z)),
        lambda z: _torch_decay(z.square_()),
        lambda z: _simd_decay(z * z),
        lambda node, a: node("Exp", node("Neg", node("Mul", a, a))),
        lambda g, twin: -2 * twin("linear", 0) * g,
        lambda g, twin: (4 * twin("linear", 0) ** 2 - 2) * g,
    ),
    "cos": Activation(
        lambda z: np.cos(z, out=z),
        lambda z: z.cos_(),
        lambda z: z.cos(),
        lambda node, a: node("Sin", a),
        lambda g, twin: twin("cos", math.pi / 2),
        lambda g, _: -g,
        onnx_shift=math.pi / 2,
        reach=math.pi,
        is_tried=True,
    ),
    "linear": Activation(
        lambda z: None,
        lambda z: None,
        lambda z: z,
        lambda node, a: a,
        lambda g, _: 0 * g + 1,
        lambda g, _: 0 * g,
        flops=10.0,
        is_scale_free=True,
    ),
    "gaussian": _gaussian(2.0),
    "gaussian_l1": _gaussian(1.0),
    "gaussian_linf": _gaussian(math.inf),
}

if TYPE_CHECKING:
    ActivationName = str
else:
    ActivationName = Literal[(*ACTIVATIONS, RULE)]


def weights_of_a_neuron(activation: str, inputs: int) -> int:
    return 2 * RULE_CONDITIONS if activation == RULE else inputs


def rescaled_rules(weights: np.ndarray, offset: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The same rules for (z − offset) / scale."""
    numbers, bounds = np.split(weights, 2)
    columns = abs(numbers).astype(int) - 1
    return np.vstack([numbers, (bounds - np.sign(numbers) * offset[columns]) / scale[columns]])


@dataclass(frozen=True)
class Neurons:
    """Neurons with one activation."""

    activation: str
    weights: np.ndarray
    """(d, k), unless they are rules."""
    bias: np.ndarray
    """(k,)"""

    def __len__(self) -> int:
        return len(self.bias)

    def __getitem__(self, which: slice) -> "Neurons":
        return Neurons(self.activation, self.weights[:, which], self.bias[which])

    @property
    def function(self) -> Activation:
        return ACTIVATIONS[self.activation]

    @property
    def are_rules(self) -> bool:
        """They have no `function`."""
        return self.activation == RULE

    @classmethod
    def unpacked(cls, activation: str, values: np.ndarray, inputs: int) -> "Neurons":
        """A view of some columns of a `packed` layer."""
        count = weights_of_a_neuron(activation, inputs)
        return cls(activation, values[:count], values[count])


@dataclass(frozen=True)
class Layer:
    groups: tuple[Neurons, ...]

    def __len__(self) -> int:
        return sum(map(len, self.groups))

    def placed(self) -> Iterator[tuple[slice, Neurons]]:
        """Each group with its columns in the layer."""
        start = 0
        for group in self.groups:
            yield slice(start, start + len(group)), group
            start += len(group)

    def part(self, start: int, stop: int) -> "Layer":
        parts = (group[max(start - at.start, 0) : max(stop - at.start, 0)] for at, group in self.placed())
        return Layer(tuple(part for part in parts if len(part)))

    def packed(self, out: np.ndarray) -> np.ndarray:
        """A column for each neuron: its weights, its bias, and zeros if others have more weights."""
        for at, group in self.placed():
            count = len(group.weights)
            out[:count, at], out[count, at], out[count + 1 :, at] = group.weights, group.bias, 0
        return out


def is_radial(name: str) -> bool:
    return name in ACTIVATIONS and ACTIVATIONS[name].norm is not None


def takes(name: str, order: int) -> bool:
    """Whether such neurons can be trained on derivatives up to that order."""
    return name in ACTIVATIONS and not is_radial(name) and (order < 2 or ACTIVATIONS[name].curvature is not None)
