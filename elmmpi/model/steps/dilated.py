"""Random filters of many reaches over a recording, and how often and how far each responds.

It follows ROCKET (Dempster, Petitjean and Webb 2020), with thresholds from the responses as in their MiniRocket (2021).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from elmmpi.base import spans
from elmmpi.linalg.backends.cpu import Backend
from elmmpi.model.activations import Neurons
from elmmpi.model.kernels.plain import activate
from elmmpi.model.steps.geometry import Geometry, asked_for
from elmmpi.model.steps.step import Step, StepRows

_MOST_DILATIONS, _MOST_MIXED_CHANNELS, _FILTERS_FOR_A_LEVEL = 12, 3, 16
_STEEPNESS = 4.0
"""A response counts in full within a quarter of its deviation. A jump would let rounding change the share."""
_SAMPLED_VALUES = 2**17


@dataclass(frozen=True)
class Dilated(Step):
    """F filters over recordings with C channels. docs/formats.md gives the formula."""

    name, keeps_columns = "dilated", False

    shape: np.ndarray
    axes: np.ndarray
    """(2,) each, as for a convolution."""
    filters: np.ndarray
    """(F, C, size)"""
    dilations: np.ndarray
    """(F,) ascending: the steps from one of a filter's values to the next."""
    bias: np.ndarray

    @classmethod
    def fit(cls, settings: Any, rows: StepRows) -> "Dilated | None":
        """Most filters add up to 0 in each channel, so that no baseline moves them. A few measure a channel's level."""
        if not ((geometry := asked_for(settings, rows)) and geometry.is_dilated):
            return None
        random, count, (size,) = np.random.Generator(np.random.PCG64(0)), geometry.filters, geometry.size
        x = rows.x[: max(_SAMPLED_VALUES // rows.x.shape[1], 8)].astype(float)
        x = x.reshape(len(x), *geometry.shape).transpose(0, *np.add(geometry.axes, 1))
        (channels, length), numbers = x.shape[1:], np.arange(count)
        ladder = np.geomspace(1, max((length - 1) // max(size - 1, 1), 1), _MOST_DILATIONS)
        dilations = np.round(ladder[numbers * _MOST_DILATIONS // count]).astype(np.int64)

        filters, keys = random.standard_normal((count, channels, size)), random.random((count, channels))
        mixed = random.integers(min(channels, _MOST_MIXED_CHANNELS), size=count)
        filters -= filters.mean(axis=2, keepdims=True)
        filters *= (keys <= np.sort(keys)[numbers, mixed, None])[..., None]
        levels = numbers[_FILTERS_FOR_A_LEVEL - 1 :: _FILTERS_FOR_A_LEVEL] if size > 1 else numbers
        filters[levels] = np.eye(channels)[np.arange(len(levels)) % channels, :, None]
        swings = (x - x.mean(axis=2, keepdims=True)).std(axis=(0, 2))
        filters /= np.where(swings > 1e-14 * abs(x).max(axis=(0, 2)), swings, np.maximum(x.std(axis=(0, 2)), 1))[
            :, None
        ]

        bias, shares = np.empty(count), random.uniform(0.05, 0.95, count)
        for own, places in _by_dilations(dilations, size, length):
            responses = np.einsum("ictj,fcj->fit", x[:, :, places], filters[own], optimize=True)
            spreads, sizes = responses.std(axis=(1, 2)), abs(filters[own]).sum(axis=2) @ abs(x).max(axis=(0, 2))
            gains = _STEEPNESS / np.where(spreads > 1e-12 * sizes, spreads, np.inf)
            thresholds = [
                np.quantile(one[random.integers(len(x))], q) for one, q in zip(responses, shares[own], strict=True)
            ]
            filters[own], bias[own] = filters[own] * gains[:, None, None], 0.5 - gains * thresholds
        return cls(np.array(geometry.shape), np.array(geometry.axes), filters, dilations, bias)

    @property
    def inputs(self) -> int:
        return int(self.shape.prod())

    @property
    def width(self) -> int:
        return 2 * len(self.filters)

    @property
    def geometry(self) -> Geometry:
        shape, axes, whole = tuple(self.shape.tolist()), tuple(self.axes.tolist()), (self._length,)
        return Geometry(shape, axes, len(self.filters), self.filters.shape[2:], whole, whole, is_dilated=True)

    @property
    def is_sound(self) -> bool:
        parts = self.shape, self.axes, self.dilations, self.bias, self.filters
        return (
            [(part.ndim, part.dtype.kind) for part in parts] == [*[(1, "i")] * 3, (1, "f"), (3, "f")]
            and (len(self.shape), sorted(self.axes)) == (2, [0, 1])
            and self.filters.shape[:2] == (len(self.bias), self.shape[self.axes[0]])
            and len(self.dilations) == len(self.bias) > 0
            and bool((np.diff(self.dilations, prepend=1) >= 0).all())
        )

    def apply(self, x: np.ndarray, backend: Backend) -> np.ndarray:
        """(k, 2·F): each filter's share of positive responses, and then their mean size beyond that."""
        length, result = self._length, np.empty((len(x), 2, len(self.filters)))
        signals = x.reshape(len(x), *self.shape).transpose(0, *(self.axes + 1))
        for own, places in _by_dilations(self.dilations, self.filters.shape[2], length):
            weights = self.filters[own].reshape(own.stop - own.start, -1).T
            neurons = Neurons("relu", backend.put(weights), backend.put(self.bias[own]))
            for rows in spans.pieces([(0, len(x))], max(1, backend.piece_values // (length * max(weights.shape)))):
                patches = signals[slice(*rows)].astype(float)[:, :, places].swapaxes(1, 2).reshape(-1, len(weights))
                responses = backend.zeros((len(patches), len(neurons)))
                activate(backend.put(patches), neurons, responses, backend)
                responses = responses.T.reshape((len(neurons), -1, length))
                share = backend.get(responses.clip(max=1).sum(2)).T / length
                result[slice(*rows), :, own] = np.stack([share, backend.get(responses.sum(2)).T / length - share], 1)
        return result.reshape(len(x), self.width)

    def onnx(self, node: Any, x: str, dtype: DTypeLike) -> str:
        x, shares, sizes = node("Transpose", node.reshaped(x, *self.shape), perm=[0, *(self.axes + 1).tolist()]), [], []
        for own, places in _by_dilations(self.dilations, self.filters.shape[2], self._length):
            weights = self.filters[own].reshape(own.stop - own.start, -1).T.astype(dtype)
            patches = node("Transpose", node("Gather", x, places, axis=2), perm=[0, 2, 1, 3])
            responses = node("MatMul", node.reshaped(patches, self._length, len(weights)), weights)
            responses = node("Relu", node("Add", responses, self.bias[own].astype(dtype)))
            counted = node("Min", responses, np.array(1, dtype))
            shares.append(node("ReduceMean", counted, axes=[1], keepdims=0))
            sizes.append(node("ReduceMean", node("Sub", responses, counted), axes=[1], keepdims=0))
        return node("Concat", *shares, *sizes, axis=1)

    def __str__(self) -> str:
        return f"convolved with {self.geometry}"

    @property
    def _length(self) -> int:
        return int(self.shape[self.axes[1]])


def looks_like_signals(x: np.ndarray) -> bool:
    """Whether flat rows run smoothly from column to column, and not as the lines of a square image do."""
    z, side = x - x.mean(axis=0), round(x.shape[1] ** 0.5)
    z = z / np.where(z.std(axis=0) > 0, z.std(axis=0), np.inf)
    near, between, below = (np.median((z[:, lag:] * z[:, :-lag]).mean(axis=0)) for lag in (1, side // 2, side))
    return bool(near > 0.8 and (side**2 != x.shape[1] or below < between + 0.05))


def _by_dilations(dilations: np.ndarray, size: int, length: int) -> Iterator[tuple[slice, np.ndarray]]:
    """The filters of each, and the (length, size) steps that they take at each place. The ends are repeated."""
    for dilation, first, count in zip(*np.unique(dilations, return_index=True, return_counts=True), strict=True):
        places = np.arange(length)[:, None] + dilation * (np.arange(size) - size // 2)
        yield slice(int(first), int(first + count)), places.clip(0, length - 1)
