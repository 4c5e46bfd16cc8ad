"""Filters that slide over an image or a signal, and the strength of their response in each of some windows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from elmmpi.base import spans
from elmmpi.linalg.backends.cpu import Backend
from elmmpi.model.activations import Neurons
from elmmpi.model.kernels.plain import activate
from elmmpi.model.steps.geometry import Geometry, asked_for, window_starts
from elmmpi.model.steps.step import Step, StepRows

_SAMPLED_PATCHES, _SAMPLED_VALUES = 20_000, 2**22
_WHITENING_FLOOR, _ROUNDS = 0.1, 10


def window_means(side: int, pool: int, stride: int) -> np.ndarray:
    """(side, windows): the matrix that averages each window."""
    offsets = np.arange(side)[:, None] - window_starts(side, pool, stride)
    return ((offsets >= 0) & (offsets < pool)) / pool


@dataclass(frozen=True)
class Convolution(Step):
    """F filters over images with C channels and n other axes. docs/formats.md gives the formula."""

    name, keeps_columns, gives_one_unit = "convolution", False, True

    shape: np.ndarray
    """Of one image as its values lie in a row, with an axis for the channels."""
    axes: np.ndarray
    """(n + 1,): the order of those axes that has the channels first."""
    filters: np.ndarray
    """(F, C, size, …)"""
    bias: np.ndarray
    """(F,)"""
    pool: np.ndarray
    stride: np.ndarray
    """(n,) each."""

    @classmethod
    def fit(cls, settings: Any, rows: StepRows) -> "Convolution | None":
        geometry = asked_for(settings, rows)
        return cls.fitted(geometry, rows.x) if geometry and not geometry.is_dilated else None

    @classmethod
    def fitted(cls, geometry: Geometry, x: np.ndarray) -> "Convolution":
        """Filters are the typical patterns in patches of these rows.

        Such filters are blind to brightness, so the first of them measure that of each channel.
        """
        random, channels = np.random.Generator(np.random.PCG64(0)), geometry.channels
        images = x.reshape(len(x), *geometry.shape).transpose(0, *np.add(geometry.axes, 1))
        views = sliding_window_view(images, geometry.size, tuple(range(2, images.ndim)))
        count = min(_SAMPLED_PATCHES, _SAMPLED_VALUES // max(geometry.patch_values, geometry.filters))
        count = max(count, 2 * geometry.filters)
        places = tuple(random.integers(length, size=count) for length in (len(x), *views.shape[2 : images.ndim]))
        patches = np.moveaxis(views, 1, images.ndim - 1)[places].reshape(count, channels, -1).astype(float)

        low, high = patches.min(axis=(0, 2)), patches.max(axis=(0, 2))
        unit = np.where(high > low, patches.std(axis=(0, 2)), 1)[:, None]
        patches = ((patches - patches.mean(axis=2, keepdims=True)) / unit).reshape(count, -1)
        edges = _typical(patches, geometry.filters).reshape(geometry.filters, channels, -1) / unit
        levels = np.eye(channels)[:, :, None] / unit * np.full(edges.shape[2], 1 / edges.shape[2])
        levels = levels[: channels * (geometry.filters >= 4 * channels or edges.shape[2] == 1)][: geometry.filters]
        filters, bias = np.vstack([levels, edges])[: geometry.filters], np.zeros(geometry.filters)
        bias[: len(levels)] = -(low / unit[:, 0])[: len(levels)]
        shape, axes, pool, stride = map(np.array, (geometry.shape, geometry.axes, geometry.pool, geometry.stride))
        return cls(shape, axes, filters.reshape(len(filters), channels, *geometry.size), bias, pool, stride)

    @property
    def inputs(self) -> int:
        return int(self.shape.prod())

    @property
    def width(self) -> int:
        return self.geometry.width

    @property
    def geometry(self) -> Geometry:
        shape, axes, pool, stride = (tuple(part.tolist()) for part in (self.shape, self.axes, self.pool, self.stride))
        return Geometry(shape, axes, len(self.filters), self.filters.shape[2:], pool, stride)

    @property
    def is_sound(self) -> bool:
        count, wholes = self.filters.ndim - 2, (self.shape, self.axes, self.pool, self.stride)
        if (
            count < 1
            or [part.shape for part in wholes] != [(count + 1,), (count + 1,), (count,), (count,)]
            or [part.dtype.kind for part in (*wholes, self.filters, self.bias)] != list("iiiiff")
            or sorted(self.axes) != list(range(count + 1))
        ):
            return False
        channels, *sides = self.shape[self.axes]
        fits = self.filters.shape[:2] == (*self.bias.shape, channels) and (self.pool <= sides).all()
        return bool(fits and min(*self.filters.shape, *self.pool, *self.stride) > 0)

    def apply(self, x: np.ndarray, backend: Backend) -> np.ndarray:
        """(k, F·windows) from (k, inputs), a few rows at a time so that they stay in the cache."""
        count, sides, size = len(self.filters), self.shape[self.axes[1:]].tolist(), self.filters.shape[2:]
        neurons = Neurons("relu", backend.put(self.filters.reshape(count, -1).T), backend.put(self.bias))
        means = [backend.put(window_means(*axis)) for axis in zip(sides, self.pool, self.stride, strict=True)]
        result = np.empty((len(x), count, math.prod(one.shape[1] for one in means)))
        step = max(1, backend.piece_values // (math.prod(sides) * max(count, len(neurons.weights))))
        for rows in (slice(*span) for span in spans.pieces([(0, len(x))], step)):
            images = x[rows].astype(float).reshape(-1, *self.shape).transpose(0, *(self.axes + 1))
            padded = np.pad(images, [(0, 0), (0, 0), *((one // 2, (one - 1) // 2) for one in size)], "edge")
            patches = backend.patches(backend.put(padded), size)
            responses = backend.zeros((len(patches), count))
            activate(patches, neurons, responses, backend)
            responses *= responses
            pooled = responses.T
            for mean in reversed(means):  # each product takes the last axis and puts its windows first
                pooled = pooled.reshape((-1, len(mean)))
                windows = backend.zeros((len(pooled), mean.shape[1]))
                backend.multiply(pooled, mean, windows)
                pooled = windows.T
            result[rows] = backend.get(pooled).reshape(-1, count, len(images)).T
        return np.sqrt(result, out=result).reshape(len(x), result.shape[1] * result.shape[2])

    def onnx(self, node: Any, x: str, dtype: DTypeLike) -> str:
        """onnxruntime has no Conv in float64."""
        count, sides, sizes = len(self.filters), self.shape[self.axes[1:]].tolist(), self.filters.shape[2:]
        x, axes = node("Transpose", node.reshaped(x, *self.shape), perm=[0, *(self.axes + 1).tolist()]), len(sides)
        for axis in reversed(range(axes)):  # each axis becomes two: the positions, and the places in a filter
            places = np.arange(sides[axis])[:, None] + np.arange(sizes[axis]) - sizes[axis] // 2
            x = node("Gather", x, places.clip(0, sides[axis] - 1), axis=2 + axis)
        x = node("Transpose", x, perm=[0, *range(2, 2 + 2 * axes, 2), *range(1, 2 + 2 * axes, 2)])
        x = node.reshaped(x, math.prod(sides), self.filters[0].size)
        x = node("MatMul", x, self.filters.reshape(count, -1).T.astype(dtype))
        x = node("Relu", node("Add", x, self.bias.astype(dtype)))
        x, rest = node("Mul", x, x), count * math.prod(sides)
        for along in zip(sides, self.pool, self.stride, strict=True):  # the first axis goes, and its windows come last
            means, rest = window_means(*along).astype(dtype), rest // along[0]
            x = node("Transpose", node.reshaped(x, along[0], rest), perm=[0, 2, 1])
            # Flat, or onnxruntime would fuse it with the product into a node that older releases lack in float64.
            x, rest = node("MatMul", node("Reshape", x, node.ints(-1, along[0])), means), rest * means.shape[1]
            x = node("Reshape", x, node.ints(-1, rest))
        return node("Sqrt", x)

    def made_up_rows(self, normal: np.ndarray, moments: np.ndarray | None) -> np.ndarray:
        darkest = -self.bias[0] / self.filters[0].sum() if self.bias[0] else 0.0
        return darkest + abs(normal) / (np.linalg.norm(self.filters[-1]) or 1)

    def __str__(self) -> str:
        return f"convolved with {self.geometry}"


def _typical(patches: np.ndarray, count: int) -> np.ndarray:
    """Spherical k-means on the patches with contrast, after smooth patterns are toned down (Coates and Ng 2012)."""
    contrast = np.linalg.norm(patches, axis=1)
    if not contrast.any():
        return patches[:count]
    patches = patches[contrast >= np.median(contrast[contrast > 0])]
    left, singular, directions = np.linalg.svd(patches, full_matrices=False)
    floor = _WHITENING_FLOOR * (singular**2).sum() / patches.shape[1]
    patches = _unit_rows(left * (singular / np.sqrt(singular**2 + floor)) @ directions)
    filters = patches[np.arange(count) % len(patches)]
    for _ in range(_ROUNDS):
        likeness = patches @ filters.T
        np.add.at(filters, likeness.argmax(axis=1), likeness.max(axis=1).clip(0)[:, None] * patches)
        filters = _unit_rows(filters)
    return filters


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
