"""Each column from its median, in units of its usual spread, and bent so that no wild cell leaves ±3.

The curve is that of RealMLP (Holzmüller, Grinsztajn and Steinwart 2024).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from elmmpi.data.summaries import Moments
from elmmpi.linalg.backends.cpu import Backend
from elmmpi.model.steps.step import SmoothStep, StepRows

_BOUND, _FAR = 3.0, 1e9
_USUAL_SHARE = 0.98


@dataclass(frozen=True)
class Clipping(SmoothStep):
    """u / √(1 + (u/3)²), for u = (x − centre) / unit."""

    name = "clipping"

    centre: np.ndarray
    unit: np.ndarray

    @classmethod
    def fit(cls, settings: Any, rows: StepRows) -> "Clipping | None":
        if settings.scale != "robust":
            return None
        ranges = np.where(rows.moments.constant, 2, rows.moments.high - rows.moments.low)
        fitted = (_fitted_column(x.astype(float), rows.weight, size) for x, size in zip(rows.x.T, ranges, strict=True))
        return cls(*map(np.array, zip(*fitted, strict=True)))

    @property
    def inputs(self) -> int:
        return len(self.centre)

    @property
    def is_sound(self) -> bool:
        return self.centre.ndim == 1 and self.centre.shape == self.unit.shape and bool((self.unit > 0).all())

    @np.errstate(over="ignore")
    def apply(self, x: np.ndarray, backend: Backend) -> np.ndarray:
        u = np.clip((x - self.centre) / self.unit, -_FAR, _FAR)
        return u / np.sqrt(1 + u * u / _BOUND**2)

    def slopes(self, x: np.ndarray) -> np.ndarray:
        return (1 + np.square((x - self.centre) / self.unit / _BOUND)) ** -1.5 / self.unit

    def onnx(self, node: Any, x: str, dtype: DTypeLike) -> str:
        u = node("Div", node("Sub", x, self.centre.astype(dtype)), self.unit.astype(dtype))
        u = node("Min", node("Max", u, np.array(-_FAR, dtype)), np.array(_FAR, dtype))
        squares = node("Div", node("Mul", u, u), np.array(_BOUND**2, dtype))
        return node("Div", u, node("Sqrt", node("Add", squares, np.array(1, dtype))))

    def made_up_rows(self, normal: np.ndarray, moments: np.ndarray | None) -> np.ndarray:
        return self.centre + self.unit * normal

    def woken(self, columns: np.ndarray, before: Moments, both: Moments) -> "Clipping":
        unit = self.unit.copy()
        unit[np.flatnonzero(columns)] = both.spread_about(before.mean)[columns]
        return Clipping(self.centre, unit)

    def __str__(self) -> str:
        return "scaled robustly"


@np.errstate(over="ignore")
def _fitted_column(x: np.ndarray, weight: np.ndarray, size: float) -> tuple[float, float]:
    """The unit is the deviation with the far cells drawn in. Where most cells are equal, it suits the others."""
    centre = float(np.quantile(x, 0.5, weights=weight, method="inverted_cdf"))
    gaps = abs(x - centre)
    if not (differs := gaps > 16 * np.spacing(abs(centre))).any():
        return centre, float(min(size / 2, 1e300))
    usual, far = np.quantile(gaps[differs], [0.5, _USUAL_SHARE], weights=weight[differs], method="inverted_cdf")
    far = min(far, 100 * usual)
    spread = far * np.sqrt(np.average(np.minimum(gaps / far, 1) ** 2, weights=weight))
    return centre, float(min(max(spread, usual / 2), 1e300))
