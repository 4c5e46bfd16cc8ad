"""The last input step, which every model has: an offset and a scale for each column."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import DTypeLike
from pydantic import BeforeValidator

from elmmpi.base.errors import InputError
from elmmpi.base.settings import Number, Positive, Section, as_list
from elmmpi.data.summaries import Moments
from elmmpi.linalg.backends.cpu import Backend
from elmmpi.model.steps.step import SmoothStep, StepRows

ScaleName = Literal["auto", "standard", "shared", "minmax", "none", "quantile", "robust"]

_LEAST_COLUMNS_TO_SHARE = 16


class ExplicitScale(Section):
    """z = (x − offset) / scale, with one value for all columns or one for each."""

    offset: Annotated[tuple[Number, ...], BeforeValidator(as_list)] = (0.0,)
    scale: Annotated[tuple[Positive, ...], BeforeValidator(as_list)] = (1.0,)


@dataclass(frozen=True)
class Scaling(SmoothStep):
    """z = (x − offset) / scale"""

    name = "scaled"

    offset: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, settings: Any, rows: StepRows) -> "Scaling":
        setting = scale_for(settings.scale, rows)
        return (
            fixed_scaling("none", rows.x.shape[1])
            if setting in ("quantile", "robust")
            else column_scaling(setting, rows.moments)
        )

    @property
    def inputs(self) -> int:
        return len(self.offset)

    @property
    def is_sound(self) -> bool:
        return self.offset.ndim == 1 and self.offset.shape == self.scale.shape

    def apply(
        self, x: np.ndarray, backend: Backend, out: np.ndarray | None = None, work: np.ndarray | None = None
    ) -> np.ndarray:
        """Always in float64, since float32 cannot hold 20200101. So an `out` in float32 needs `work` in float64."""
        z = np.subtract(x, self.offset, out=out if work is None else work, dtype=float)
        return np.divide(z, self.scale, out=z if out is None else out)

    def slopes(self, x: np.ndarray) -> np.ndarray:
        return 1 / self.scale

    def onnx(self, node: Any, x: str, dtype: DTypeLike) -> str:
        return node("Div", node("Sub", x, self.offset.astype(dtype)), self.scale.astype(dtype))

    def with_scales_for(self, columns: np.ndarray, before: Moments, both: Moments, name: str) -> "Scaling":
        """As in `woken`, for a scaling of that name."""
        if name not in ("standard", "minmax"):
            return self
        unit = both.high - both.low if name == "minmax" else both.spread_about(before.mean)
        scale = self.scale.copy()
        scale[np.flatnonzero(columns)] = unit[columns]
        return Scaling(self.offset, scale)


def scale_for(setting: ScaleName | ExplicitScale, rows: StepRows) -> ScaleName | ExplicitScale:
    return "shared" if setting == "auto" and rows.has_one_unit else resolve_scale(setting, rows.moments)


def resolve_scale(setting: ScaleName | ExplicitScale, inputs: Moments) -> ScaleName | ExplicitScale:
    """What `auto` stands for: one shared scale if the columns have one unit, as pixels do.

    They have if most run between the same bounds, and each of the others is wide too or rests on one of the bounds.
    """
    low, high = inputs.low[~inputs.constant], inputs.high[~inputs.constant]
    if setting != "auto":
        return setting
    if len(low) < _LEAST_COLUMNS_TO_SHARE:
        return "standard"
    widths = (high - low) / (high.max() - low.min())
    rests = ((low == low.min()) | (high == high.max())) & (widths >= 1e-3)
    return "shared" if np.mean(widths >= 0.9) >= 0.6 and ((widths >= 0.25) | rests).all() else "standard"


def scale_name(setting: ScaleName | ExplicitScale) -> str:
    return setting if isinstance(setting, str) else "as given"


def column_scaling(setting: ScaleName | ExplicitScale, inputs: Moments) -> Scaling:
    width, varying = len(inputs.origin), ~inputs.constant
    if isinstance(setting, ExplicitScale) or setting == "none":
        return fixed_scaling(setting, width)
    if setting == "minmax":
        return Scaling(inputs.low, np.where(varying, inputs.high - inputs.low, 1.0))
    deviation = np.where(varying, inputs.deviation, 0.0)
    if setting == "shared":
        return Scaling(inputs.mean, np.full(width, np.hypot.reduce(deviation) / np.sqrt(width) or 1.0))
    return Scaling(inputs.mean, np.where(varying, deviation, 1.0))


def fixed_scaling(setting: ScaleName | ExplicitScale, width: int) -> Scaling:
    """The scaling that the config states, or the identity."""
    given = setting if isinstance(setting, ExplicitScale) else ExplicitScale()
    for key, values in (("offset", given.offset), ("scale", given.scale)):
        if len(values) not in (1, width):
            raise InputError(f"data.scale.{key} has {len(values)} values, but the data has {width} columns.")
    return Scaling(np.broadcast_to(given.offset, width).copy(), np.broadcast_to(given.scale, width).copy())


def ignored_columns(setting: ScaleName | ExplicitScale, inputs: Moments) -> np.ndarray:
    """Which columns get hidden weights of 0. A constant column has no scale, so a later value could mean anything."""
    from_data = not isinstance(setting, ExplicitScale) and setting != "none"
    return inputs.constant & from_data
