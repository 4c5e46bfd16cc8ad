"""The activations. Each is one record, from which the config, the kernels, PyTorch and ONNX all follow."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np


@dataclass(frozen=True)
class Activation:
    """Neurons g(z·weights + bias) or, with a `norm`, g(bias·‖z − weights‖²)."""

    numpy: Callable[[np.ndarray], object]
    torch: Callable[[Any], object]
    """Both overwrite their argument with g of it."""
    onnx: Callable[[Callable[..., str], str], str]
    """From a function that adds a node, and the name of the argument. onnxruntime must have each node in float64."""
    onnx_shift: float = 0.0
    """Is added to the argument first."""
    norm: float | None = None
    rise: tuple[float, float] = (math.log(3), 0.5)
    """For `init: pairs`: the change of the argument from one row to the other, and the share of it below 0."""
    reach: float = 0.1
    """For `init: auto`: how far a random phase moves the argument either way."""
    is_scale_free: bool = False
    """Whether a gain would only scale its outputs."""
    is_tried: bool = False
    """By the pilots, where the config leaves the activation open."""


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


def _gaussian(norm: float) -> Activation:
    return Activation(_decay, _torch_decay, lambda node, a: node("Exp", node("Neg", a)), norm=norm)


ACTIVATIONS = {
    "sigmoid": Activation(
        _sigmoid, lambda z: z.sigmoid_(), lambda node, a: node("Sigmoid", a), rise=(2 * math.log(3), 0.5), reach=1.0
    ),
    "relu": Activation(
        lambda z: np.maximum(z, _line(z, 0), out=z),
        lambda z: z.relu_(),
        lambda node, a: node("Relu", a),
        rise=(1.0, 0.0),
        is_scale_free=True,
        is_tried=True,
    ),
    "tanh": Activation(_tanh, lambda z: z.tanh_(), lambda node, a: node("Tanh", a), reach=0.5, is_tried=True),
    "radbas": Activation(
        lambda z: _decay(np.square(z, out=z)),
        lambda z: _torch_decay(z.square_()),
        lambda node, a: node("Exp", node("Neg", node("Mul", a, a))),
    ),
    "cos": Activation(
        lambda z: np.cos(z, out=z),
        lambda z: z.cos_(),
        lambda node, a: node("Sin", a),
        onnx_shift=math.pi / 2,
        reach=math.pi,
        is_tried=True,
    ),
    "linear": Activation(lambda z: None, lambda z: None, lambda node, a: a, is_scale_free=True),
    "gaussian": _gaussian(2.0),
    "gaussian_l1": _gaussian(1.0),
    "gaussian_linf": _gaussian(math.inf),
}

if TYPE_CHECKING:
    ActivationName = str
else:
    ActivationName = Literal[tuple(ACTIVATIONS)]


@dataclass(frozen=True)
class Neurons:
    """Neurons with one activation."""

    activation: str
    weights: np.ndarray
    """(d, k)"""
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
    def are_products(self) -> bool:
        """Whether their outputs follow from z·weights."""
        return self.function.norm in (None, 2)


def is_radial(name: str) -> bool:
    return name in ACTIVATIONS and ACTIVATIONS[name].norm is not None
