"""Which way to cut windows: each is given a linear pilot and one with more neurons, on the same sample."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elmmpi.data.series.window import Window
from elmmpi.data.summaries import Moments, spaced, uniform_hash
from elmmpi.model.activations import Layer, Neurons
from elmmpi.model.neurons.pilot import Outcome, PilotRows, PilotSums
from elmmpi.model.neurons.window_sample import SampledWindows

_LEAST_WINDOWS, _MOST_ROWS = 10, 12_000
_MOST_HORIZONS, _MOST_CLASSES, _MOST_LINES, _NEURONS = 8, 64, 1500, 300
_FACTORS = (0.0, 0.5, 3.0)
"""On the outputs of the other neurons, beside the linear ones."""
_MARGIN, _LEAST_GAIN, _SURE_GAIN = 2.0, 0.01, 0.1
"""In standard errors, and as shares of the loss."""
_LUCK = 6.0
"""As in `Window.overlap`. It is large, because a drifting series that is not centred may go far wrong."""


def best_window(candidates: Sequence[Window], sample: SampledWindows, fills: bool) -> Window:
    """With too few windows to judge by, it is a safe one, and shared."""
    if len(candidates) == 1:
        return candidates[0]

    def is_safe(window: Window) -> bool:
        """A forecast of a drifting series is centred, and any sees its steps, which hold the linear map."""
        return window.centre == sample.drifts and not window.shapes if window.future else not window.centre

    whole = replace(candidates[0], shared=False, units=(), centre=False, shapes=False)
    rows = whole.rows(sample.steps, sample.y, sample.weight, fills)
    assert rows.y is not None
    counts = np.isfinite(rows.x).all(axis=1) & (rows.weight > 0)
    if rows.y.dtype.kind == "f":
        counts &= np.isfinite(rows.y).reshape(len(counts), -1).all(axis=1)
    parts = [np.flatnonzero(counts & part) for part in (sample.parts < 0, sample.parts >= 0)]
    if min(map(len, parts)) < _LEAST_WINDOWS:
        return max(candidates, key=lambda one: (not one.shapes, one.shared, is_safe(one)))

    found = {one: outcome for one in candidates if (outcome := _outcome(one, sample, parts[0], parts[1], fills))}
    if not found:
        return candidates[0]
    best, safest = (
        min(among, key=lambda one: found[one].loss) for among in (found, [*filter(is_safe, found)] or found)
    )
    gain = 1 - found[best].loss / (found[safest].loss or 1)
    is_clear = gain > _SURE_GAIN or (gain > _LEAST_GAIN and found[best].beats(found[safest], _MARGIN))
    return best if is_clear and 1 - gain < math.exp(-_LUCK * best.overlap(sample.total)) else safest


@np.errstate(all="ignore")
def _outcome(
    window: Window, sample: SampledWindows, fitted: np.ndarray, judged: np.ndarray, fills: bool
) -> Outcome | None:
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
    width = z.shape[1]
    weight = rows.weight / rows.weight.max()
    parts = np.repeat(np.unique(sample.parts[judged], return_inverse=True)[1], lanes)
    z, y = z.astype(np.float32), y.astype(np.float32)
    problem = PilotRows(None, z, y, weight, False, _NEURONS, count, parts)  # type: ignore[arg-type]
    sums = PilotSums(problem, Layer((_other_neurons(width),)), slice(None))
    best = None
    for factor in _FACTORS:
        outcome = sums.outcome(np.concatenate([np.ones(width), np.full(_NEURONS, factor)]), best)
        best = outcome if outcome and (best is None or outcome.loss < best.loss) else best
    return best


def _other_neurons(width: int) -> Neurons:
    """Half of them see only a column or two, mostly of the last steps."""
    random = np.random.Generator(np.random.PCG64(0))
    weights, few = random.standard_normal((width, _NEURONS)) / width**0.5, np.arange(_NEURONS // 2)
    weights[:, few] = 0
    for own in (few, few[::2]):
        weights[-((width + 1) ** random.random(len(own))).astype(int), own] = random.choice([-1, 1], len(own))
    return Neurons("relu", weights, random.standard_normal(_NEURONS))


def _standardised(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    moments = Moments.of(values, weight)
    return (values - moments.mean) / np.where(moments.constant, np.inf, moments.deviation)
