"""Columns that were constant in all earlier rows, and vary in new ones.

Their z was 0, and stays 0 for the old value. So they can get a scale and weights now, and the old sums stay exact.
"""

from dataclasses import replace

import numpy as np

from elmmpi.steps.input_steps import InputSteps
from elmmpi.steps.moments import Moments, merged


def varying(before: Moments, new: Moments) -> np.ndarray:
    """Flags of the columns that are not constant over both."""
    both = merged(before, new)
    assert both
    return ~both.constant


def woken(
    steps: InputSteps, scale: str, before: Moments, new: Moments, columns: np.ndarray
) -> tuple[InputSteps, Moments]:
    """The steps and the statistics of the inputs, renewed for the flagged columns. `scale` is the scaling's name."""
    both = merged(before, new)
    assert both
    squares = both.squares * (before.weight / both.weight)
    parts = {name: getattr(both, name) for name in ("origin", "distance", "low", "high")} | {"squares": squares}
    inputs = replace(before, **{name: np.where(columns, part, getattr(before, name)) for name, part in parts.items()})
    unit = both.high - both.low if scale == "minmax" else np.hypot(both.deviation, both.mean - before.mean)
    if quantiles := steps.quantiles:
        reach = 2 * (both.high - both.low)[columns, None] * np.linspace(-1, 1, quantiles.knots.shape[1])
        knots, values = quantiles.knots.copy(), quantiles.values.copy()
        knots[columns], values[columns] = before.mean[columns, None] + reach, reach / unit[columns, None]
        return replace(steps, quantiles=replace(quantiles, knots=knots, values=values)), inputs
    return steps if scale == "shared" else replace(steps, scale=np.where(columns, unit, steps.scale)), inputs
