"""A model held against its data with NumPy, SciPy and h5py alone, from the documented file layout."""

from collections.abc import Callable
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import scipy  # whose parts load when they are used

ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "sigmoid": lambda a: 1 / (1 + np.exp(-np.clip(a, -700, 700))),
    "tanh": np.tanh,
    "relu": lambda a: a * (a > 0),
    "radbas": lambda a: np.exp(-(a**2)),
    "cos": np.cos,
    "linear": lambda a: a,
}
_EMPTY = 2**52 + (0x2D06800538D394C2 >> 12)
"""The code of the empty word."""
DISTANCES = {"gaussian": "euclidean", "gaussian_l1": "cityblock", "gaussian_linf": "chebyshev"}


def _convolved(x: np.ndarray, step: dict[str, np.ndarray]) -> np.ndarray:
    images = x.reshape(-1, *step["shape"]).transpose(0, *(step["axes"] + 1))
    margins = [(size // 2, (size - 1) // 2) for size in step["filters"].shape[2:]]
    padded, pooled = np.pad(images, [(0, 0), (0, 0), *margins], "edge"), []
    windows = [
        [slice(start, start + pool) for start in range((side - pool) % stride // 2, side - pool + 1, stride)]
        for side, pool, stride in zip(images.shape[2:], step["pool"], step["stride"], strict=True)
    ]
    for kernel, bias in zip(step["filters"], step["bias"], strict=True):
        energy = np.maximum(scipy.signal.correlate(padded, kernel[None], "valid") + bias, 0) ** 2
        pooled += [energy[..., *window].reshape(len(x), -1).mean(axis=1) for window in product(*windows)]
    return np.sqrt(np.column_stack(pooled))


def _dilated(x: np.ndarray, step: dict[str, np.ndarray]) -> np.ndarray:
    signals, shares, sizes = x.reshape(-1, *step["shape"]).transpose(0, *(step["axes"] + 1)), [], []
    for kernel, dilation, bias in zip(step["filters"], step["dilations"], step["bias"], strict=True):
        size = kernel.shape[1]
        spread = np.zeros((1, len(kernel), dilation * (size - 1) + 1))
        spread[..., ::dilation] = kernel
        padded = np.pad(signals, [(0, 0), (0, 0), (dilation * (size // 2), dilation * ((size - 1) // 2))], "edge")
        responses = scipy.signal.correlate(padded, spread, "valid", "direct")[:, 0] + bias
        shares.append(responses.clip(0, 1).mean(axis=1))
        sizes.append((responses - 1).clip(0).mean(axis=1))
    return np.column_stack(shares + sizes)


def _ranked(x: np.ndarray, step: dict[str, np.ndarray]) -> np.ndarray:
    return np.column_stack(list(map(np.interp, x.T, step["knots"], step["values"])))


def _clipped(x: np.ndarray, step: dict[str, np.ndarray]) -> np.ndarray:
    u = (x - step["centre"]) / step["unit"]
    return u / np.hypot(1, u / 3)


def _encoded(x: np.ndarray, step: dict[str, np.ndarray]) -> np.ndarray:
    """As in prediction."""
    results = np.empty((len(x), len(step["fill"])))
    for at, (column, part, argument) in enumerate(step["results"]):
        cells, places = x[:, column], range(step["starts"][column], step["starts"][column + 1])
        if part < 5:
            days, hours = np.divmod(cells / 3600, 24)
            values = [cells, np.isnan(cells), (days + 3) % 7, (days + 0.5) % 365.2425, hours][part]
        else:
            known = {step["codes"][place]: place for place in places}
            entries = np.arange(len(step["codes"])) == argument if part == 5 else step["table"][:, argument]
            found = (
                known.get(step["gap_codes"][column] if np.isnan(cell) or cell == _EMPTY else cell) for cell in cells
            )
            values = np.array([np.nan if place is None else entries[place] for place in found])
        results[:, at] = np.where(np.isnan(values), step["fill"][at], values)
    return results


class Reference:
    def __init__(self, path: Path) -> None:
        with h5py.File(path) as file:
            self.offset, self.scale = file["input/offset"][...], file["input/scale"][...]
            self.steps = [
                (apply, {key: part[...] for key, part in file["input"][name].items()})
                for name, apply in (
                    ("columns", _encoded),
                    ("convolution", _convolved),
                    ("dilated", _dilated),
                    ("quantiles", _ranked),
                    ("clipping", _clipped),
                )
                if name in file["input"]
            ]
            groups = [file[f"hidden/{index}"] for index in range(len(file["hidden"]))]
            names = [np.bytes_(group.attrs["activation"]).decode() for group in groups]
            self.groups = [
                (name, one["weights"][...], one["bias"][...]) for name, one in zip(names, groups, strict=True)
            ]
            self.weights, self.bias = file["output/weights"][...], file["output/bias"][...]
            self.ridge = float(file["output"].attrs["ridge"])
            classes = file.get("output/classes")
            is_text = classes is not None and classes.dtype.kind in "OS"
            self.classes = None if classes is None else classes.asstr()[...].astype(str) if is_text else classes[...]

    def hidden(self, x: np.ndarray) -> np.ndarray:
        x = x.reshape(len(x), -1).astype(float)
        for apply, step in self.steps:
            x = apply(x, step)
        z = (x - self.offset) / self.scale
        parts = []
        for name, weights, bias in self.groups:
            if name == "rule":
                numbers, bounds = np.split(weights, 2)
                parts.append(bias * (np.sign(numbers) * z[:, abs(numbers).astype(int) - 1] > bounds).all(axis=1))
            elif name in DISTANCES:
                parts.append(np.exp(-bias * scipy.spatial.distance.cdist(z, weights.T, DISTANCES[name]) ** 2))
            else:
                parts.append(ACTIVATIONS[name](z @ weights + bias))
        return np.hstack(parts)

    def scores(self, x: np.ndarray) -> np.ndarray:
        return self.hidden(x) @ self.weights + self.bias

    def targets(self, y: np.ndarray) -> np.ndarray:
        y = y.reshape(len(y), -1)
        return (y if self.classes is None or y.shape[1] > 1 else y == self.classes).astype(float)

    def direct(
        self, x: np.ndarray, y: np.ndarray, intercept: bool = True, weight: np.ndarray | None = None
    ) -> np.ndarray:
        """The optimum's weights above its bias, by least squares on H itself, with no Gram matrix."""
        h, targets, weight = self.hidden(x), self.targets(y), np.ones(len(x)) if weight is None else weight
        h_mean, y_mean = (intercept * np.average(values, axis=0, weights=weight) for values in (h, targets))
        root, size = np.sqrt(weight)[:, None], h.shape[1]
        tall = np.vstack([root * (h - h_mean), np.sqrt(self.ridge) * np.eye(size)])
        padded = np.vstack([root * (targets - y_mean), np.zeros((size, targets.shape[1]))])
        weights = np.linalg.lstsq(tall, padded, rcond=1e-11)[0]
        return np.vstack([weights, y_mean - h_mean @ weights])

    def distance(self, x: np.ndarray, y: np.ndarray, intercept: bool = True, weight: np.ndarray | None = None) -> float:
        """Of the model's weights and bias from the optimum's, relative to their size."""
        expected = self.direct(x, y, intercept, weight)
        return float(np.linalg.norm(np.vstack([self.weights, self.bias]) - expected) / np.linalg.norm(expected))
