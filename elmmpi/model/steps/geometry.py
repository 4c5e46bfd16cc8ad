"""The sizes of a convolution, from the config and the shape of a row."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from elmmpi.base.errors import InputError
from elmmpi.base.settings import Count, Section
from elmmpi.base.wording import counted
from elmmpi.model.steps.step import StepRows

_MOST_CHANNELS, _MOST_CHANNELS_OF_A_SIGNAL = 4, 32
_LEAST_SIDE = 4
_STEPS_ALONG_AN_AXIS = {1: 32, 2: 7, 3: 4}
_LARGEST_SIZE = {1: 15, 2: 7, 3: 5}
_MOST_PATCH_VALUES = 2**28
_USUAL_FILTERS, _DILATED_FILTERS, _DILATED_SIZE = 32, 512, 9
_LEAST_STEPS_FOR_A_CHANNEL = 4


class Convolve(Section):
    """What is None follows from the image's shape."""

    filters: Annotated[Count, Field(le=4096)] | None = None
    size: Count | None = None
    pool: Count | None = None
    stride: Count | None = None


@dataclass(frozen=True)
class Geometry:
    shape: tuple[int, ...]
    """Of one image as its values lie in a row, with an axis for the channels."""
    axes: tuple[int, ...]
    """The order of those axes that has the channels first."""
    filters: int
    size: tuple[int, ...]
    pool: tuple[int, ...]
    stride: tuple[int, ...]
    is_dilated: bool = False
    """Then it is of a signal, which is pooled as a whole."""

    @classmethod
    def of(cls, settings: Convolve, image_shape: tuple[int, ...]) -> "Geometry":
        shape, channels = _with_channels(image_shape)
        axes = (channels, *(axis for axis in range(len(shape)) if axis != channels))
        sides = [shape[axis] for axis in axes[1:]]
        if len(sides) not in _LARGEST_SIZE or max(sides) < _LEAST_SIDE:
            raise InputError(
                f"data.convolve takes signals, images or volumes with a side of at least {_LEAST_SIDE}, with or "
                f"without channels. The rows have the shape {list(image_shape)}."
            )
        for key, given in (("size", settings.size), ("pool", settings.pool)):
            if (given or 0) > max(sides):
                raise InputError(f"data.convolve.{key} is {given}, but the rows have the shape {list(image_shape)}.")
        size = [min(settings.size or min(max(side // 4, 2) | 1, _LARGEST_SIZE[len(sides)]), side) for side in sides]
        usual = [max(round(side / _STEPS_ALONG_AN_AXIS[len(sides)]), 1) for side in sides]
        stride = [settings.stride or (max(settings.pool // 2, 1) if settings.pool else one) for one in usual]
        pool = [min(settings.pool or 2 * step, side) for step, side in zip(stride, sides, strict=True)]
        geometry = cls(shape, axes, settings.filters or _USUAL_FILTERS, tuple(size), tuple(pool), tuple(stride))
        if len(sides) == 1 and not (settings.pool or settings.stride):
            whole, length = tuple(sides), settings.size or min(_DILATED_SIZE, sides[0] // 2 | 1)
            geometry = cls(shape, axes, settings.filters or _DILATED_FILTERS, (length,), whole, whole, is_dilated=True)
        if (values := math.prod(sides) * max(geometry.patch_values, geometry.filters)) > _MOST_PATCH_VALUES:
            raise InputError(
                f"data.convolve would spread one image over {values:,} values, and the limit is "
                f"{_MOST_PATCH_VALUES:,}. Use a smaller size, fewer filters or smaller images."
            )
        return geometry

    @property
    def channels(self) -> int:
        return self.shape[self.axes[0]]

    @property
    def patch_values(self) -> int:
        return self.channels * math.prod(self.size)

    @property
    def width(self) -> int:
        """The values that an image becomes."""
        if self.is_dilated:
            return 2 * self.filters
        along = zip((self.shape[axis] for axis in self.axes[1:]), self.pool, self.stride, strict=True)
        return self.filters * math.prod(len(window_starts(*axis)) for axis in along)

    @property
    def flops(self) -> float:
        """For one image."""
        return 2.0 * math.prod(self.shape) * math.prod(self.size) * self.filters

    def __str__(self) -> str:
        filters = counted(self.filters, "dilated filter" if self.is_dilated else "filter")
        return f"{filters} of {'×'.join(map(str, self.size))}, pooled to {self.width:,} values"


def image_shape(given: tuple[int, ...] | None, of_dataset: tuple[int, ...], use: str) -> tuple[int, ...]:
    """From network.image_shape, or else from the shape of one row in the dataset."""
    inputs = math.prod(of_dataset)
    if given is None and len(of_dataset) < 2:
        raise InputError(f"{use} needs network.image_shape, because the rows are flat, with {inputs} values.")
    shape = given or of_dataset
    if math.prod(shape) != inputs:
        raise InputError(f"network.image_shape {list(shape)} has {math.prod(shape)} values, but a row has {inputs}.")
    return shape


def window_starts(side: int, pool: int, stride: int) -> range:
    """The windows stand in the middle of the axis."""
    return range((side - pool) % stride // 2, side - pool + 1, stride)


def _with_channels(shape: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
    """The shape with an axis of channels, and which that is: a short first or last one, or else a new one."""
    shape = tuple(side for side in shape if side > 1)
    if len(shape) > 1:
        axis = 0 if shape[0] < shape[-1] else len(shape) - 1
        is_of_a_signal = len(shape) == 2 and shape[axis] <= min(
            _MOST_CHANNELS_OF_A_SIGNAL, max(shape) / _LEAST_STEPS_FOR_A_CHANNEL
        )
        if shape[axis] <= _MOST_CHANNELS < max(shape) or is_of_a_signal:
            return shape, axis
    return (1, *shape), 0


def asked_for(settings: Any, rows: StepRows) -> Geometry | None:
    """By the `StepSettings`."""
    if not settings.convolution:
        return None
    return Geometry.of(settings.convolution, image_shape(rows.image_shape, rows.row_shape, "data.convolve"))
