"""Each column through its ranks to a normal distribution, so that no long tail crowds the other rows together."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from elmmpi.base import spans
from elmmpi.data.summaries import Moments
from elmmpi.linalg.backends.cpu import Backend
from elmmpi.model.steps.step import Step, StepRows

_LEVELS = np.array([NormalDist().cdf(z) for z in np.linspace(-3, 3, 31)])
_SPREAD_KNOTS = 17
"""More knots lie evenly among the distinct values, or a column that is nearly always 0 would have none in the rest."""
_TEMPORARIES = 16


@dataclass(frozen=True)
class Quantiles(Step):
    """Linear between the knots of a column, and constant outside them. A knot may repeat, with the same value."""

    name = "quantiles"

    knots: np.ndarray
    values: np.ndarray
    """(d, k) each."""

    @classmethod
    def fit(cls, settings: Any, rows: StepRows) -> "Quantiles | None":
        if settings.scale != "quantile":
            return None
        return cls.fitted(rows.x, rows.weight, rows.moments.low, rows.moments.high)

    @classmethod
    def fitted(cls, x: np.ndarray, weight: np.ndarray, low: np.ndarray, high: np.ndarray) -> "Quantiles":
        """From a sample of the rows with its weights, and the bounds of all rows."""
        columns = [_fitted_column(x[:, at].astype(float), weight, low[at], high[at]) for at in range(x.shape[1])]
        return cls(*map(np.array, zip(*columns, strict=True)))

    @property
    def inputs(self) -> int:
        return len(self.knots)

    @property
    def is_sound(self) -> bool:
        knots, values = self.knots, self.values
        fits = knots.ndim == 2 and knots.shape == values.shape and knots.shape[1] > 1
        return fits and knots.dtype.kind == values.dtype.kind == "f" and bool((knots[:, 1:] >= knots[:, :-1]).all())

    def apply(self, x: np.ndarray, backend: Backend) -> np.ndarray:
        result, knots, values = np.empty(x.shape), backend.put(self.knots), backend.put(self.values)
        step = max(1, backend.piece_values // (_TEMPORARIES * self.inputs))
        for rows in (slice(*span) for span in spans.pieces([(0, len(x))], step)):
            result[rows] = backend.get(backend.interpolated(backend.put(x[rows], float), knots, values))
        return result

    def onnx(self, node: Any, x: str, dtype: DTypeLike) -> str:
        knots, gaps = np.nan_to_num(self.knots.astype(dtype)), np.diff(self.knots)
        slopes = np.diff(self.values) / np.where(gaps > 0, gaps, 1)
        x = node("Min", node("Max", x, knots[:, 0]), knots[:, -1])
        passed = node.cast(node("GreaterOrEqual", node("Unsqueeze", x, node.ints(2)), knots[:, 1:-1]), np.int64)
        firsts = np.arange(0, slopes.size, slopes.shape[1])
        at = node("Add", node("ReduceSum", passed, node.ints(2), keepdims=0), firsts)
        start, value, slope = (
            node("Gather", one.astype(dtype).ravel(), at) for one in (knots[:, :-1], self.values[:, :-1], slopes)
        )
        return node("Add", value, node("Mul", node("Sub", x, start), slope))

    def made_up_rows(self, normal: np.ndarray, moments: np.ndarray | None) -> np.ndarray:
        return np.column_stack(list(map(np.interp, normal.T, self.values, self.knots)))

    def woken(self, columns: np.ndarray, before: Moments, both: Moments) -> "Quantiles":
        """Their map becomes a straight line."""
        reach = 2 * (both.high - both.low)[columns, None] * np.linspace(-1, 1, self.knots.shape[1])
        knots, values = self.knots.copy(), self.values.copy()
        knots[np.flatnonzero(columns)] = before.mean[columns, None] + reach
        values[np.flatnonzero(columns)] = reach / both.spread_about(before.mean)[columns, None]
        return Quantiles(knots, values)

    def __str__(self) -> str:
        return "scaled by quantiles"


def _fitted_column(x: np.ndarray, weight: np.ndarray, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """Tied rows share the middle of their ranks. Bounds that the sample lacks count as one of its lightest rows."""
    distinct, which = np.unique(np.append(x, [low, high]), return_inverse=True)
    shares = np.maximum(np.bincount(which[:-2], weight, len(distinct)), weight.min())
    ends = np.cumsum(shares)
    spread = np.linspace(0, len(distinct) - 1, _SPREAD_KNOTS).round().astype(int)
    chosen = np.sort([*np.searchsorted(ends, _LEVELS * ends[-1]), *spread])
    ranks = np.clip((ends - shares / 2)[chosen] / ends[-1], 1e-5, 1 - 1e-5)
    values = np.array(list(map(NormalDist().inv_cdf, ranks.tolist())))
    # Beyond the training range, z goes on for as far again and one more unit. So it stays in order, and bounded.
    with np.errstate(over="ignore"):
        outer = np.clip([low - (high - low), high + (high - low)], min(low, -1e307), max(high, 1e307))
    knots, step = np.array([outer[0], *distinct[chosen], outer[1]]), float(high > low)
    return knots, np.array([values[0] - step * (outer[0] < low), *values, values[-1] + step * (outer[1] > high)])
