"""Which way to cut windows: each is given a linear pilot and one with more neurons, on the same sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from elmmpi.data.series.window import Window
from elmmpi.data.summaries import Moments, spaced, uniform_hash
from elmmpi.model.activations import Layer, Neurons
from elmmpi.model.neurons.pilot import PilotRows, PilotSums

_LEAST_WINDOWS, _MOST_ROWS = 10, 12_000
_MOST_HORIZONS, _MOST_CLASSES, _MOST_LINES, _NEURONS = 8, 64, 1500, 300
_FACTORS = (0.0, 0.5, 3.0)
"""On the outputs of the other neurons, beside the linear ones."""
_MARGIN = 0.02
"""Within it, a forecast is centred, since a drift may yet come. Shapes, which hold no linear map, must gain more."""


@dataclass(frozen=True)
class SampledWindows:
    steps: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    """As `Window.rows` takes them."""
    is_judged: np.ndarray

    @cached_property
    @np.errstate(invalid="ignore")
    def spreads(self) -> np.ndarray:
        """Of each target of a forecast, around its last value."""
        changes = np.ma.masked_invalid(self.y[:, 1:] - self.y[:, :1])
        spreads = np.ma.filled(np.ma.sqrt((changes**2).mean(axis=(0, 1))), 0)
        return np.where(spreads > 0, spreads, spreads.max() or 1)


def best_window(candidates: Sequence[Window], sample: SampledWindows, fills: bool) -> Window:
    """With too few windows to judge by, a forecast is centred and shared, and all else is as plain as may be."""
    if len(candidates) == 1:
        return candidates[0]
    whole = replace(candidates[0], shared=False, units=(), centre=False, shapes=False)
    rows = whole.rows(sample.steps, sample.y, sample.weight, fills)
    assert rows.y is not None
    counts = np.isfinite(rows.x).all(axis=1) & (rows.weight > 0)
    if rows.y.dtype.kind == "f":
        counts &= np.isfinite(rows.y).reshape(len(counts), -1).all(axis=1)
    parts = [np.flatnonzero(counts & part) for part in (~sample.is_judged, sample.is_judged)]
    if min(map(len, parts)) < _LEAST_WINDOWS:
        return max(candidates, key=lambda one: (not one.shapes, one.shared, one.centre == bool(one.future)))

    def handicapped(window: Window) -> float:
        handicap = (window.shapes + (not window.centre)) if window.future else 2 * window.centre
        return _loss(window, sample, parts[0], parts[1], fills) * (1 + _MARGIN * handicap)

    return min(candidates, key=handicapped)


@np.errstate(all="ignore")
def _loss(window: Window, sample: SampledWindows, fitted: np.ndarray, judged: np.ndarray, fills: bool) -> float:
    """All candidates are judged on the same windows, and in the same units."""
    order, lanes = np.concatenate([fitted, judged]), window.lanes
    if window.shared:
        window = replace(window, units=tuple(sample.spreads))
    rows, count = window.rows(sample.steps[order], sample.y[order], sample.weight[order], fills), len(fitted) * lanes
    taken = uniform_hash(np.arange(len(rows.x)), 0) < _MOST_ROWS / count
    taken[count:], count = True, int(taken[:count].sum())
    rows = rows[taken]
    assert rows.y is not None
    if window.future:
        y = rows.y.reshape(len(rows.y), window.future, -1)[:, spaced(window.future, _MOST_HORIZONS)]
        y = (y if window.shared else y / sample.spreads).reshape(len(y), -1)
        y = y - y.mean(axis=0)
    elif rows.y.ndim == 1:
        y = np.unique(rows.y, return_inverse=True)[1][:, None] % _MOST_CLASSES == np.arange(_MOST_CLASSES)
    else:
        y = _standardised(rows.y, rows.weight)
    z = _standardised(rows.x[:, -_MOST_LINES:], rows.weight)
    width, random = z.shape[1], np.random.Generator(np.random.PCG64(0))
    others = Neurons("relu", random.standard_normal((width, _NEURONS)) / width**0.5, random.standard_normal(_NEURONS))
    weight = rows.weight / rows.weight.max()
    problem = PilotRows(None, z.astype(np.float32), y.astype(np.float32), weight, False, _NEURONS, count)  # type: ignore[arg-type]
    sums = PilotSums(problem, Layer((others,)), slice(None))
    best = None
    for factor in _FACTORS:
        outcome = sums.outcome(np.concatenate([np.ones(width), np.full(_NEURONS, factor)]), best)
        best = outcome if outcome and (best is None or outcome.loss < best.loss) else best
    return best.loss if best else np.inf


def _standardised(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    moments = Moments.of(values, weight)
    return (values - moments.mean) / np.where(moments.constant, np.inf, moments.deviation)
