"""How a raw row becomes z. The first run fits the steps, and they are the same in training and in prediction."""

from dataclasses import dataclass, make_dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike
from pydantic import model_validator
from pydantic_core import core_schema

from elmmpi.base.settings import Section
from elmmpi.data.summaries import Moments
from elmmpi.linalg.backends.cpu import PLAIN, Backend
from elmmpi.model.steps.clipping import Clipping
from elmmpi.model.steps.columns import ColumnEncoding
from elmmpi.model.steps.convolution import Convolution
from elmmpi.model.steps.dilated import Dilated
from elmmpi.model.steps.geometry import Convolve, Geometry
from elmmpi.model.steps.quantiles import Quantiles
from elmmpi.model.steps.scaling import ExplicitScale, ScaleName, Scaling, scale_for, scale_name
from elmmpi.model.steps.step import SmoothStep, Step, StepRows

STEPS: tuple[type[Step], ...] = (ColumnEncoding, Convolution, Dilated, Quantiles, Clipping)
"""Those that may come before the scaling, in their order."""


class StepSettings(Section):
    """The keys under `data` that ask for steps. No later command may change them."""

    scale: ScaleName | ExplicitScale = "auto"
    convolve: bool | Convolve | None = None
    """None leaves it to `init: auto`."""

    @property
    def convolution(self) -> Convolve | None:
        return Convolve() if self.convolve is True else self.convolve or None

    @property
    def scale_is_given(self) -> bool:
        """Whether it owes nothing to the data."""
        return isinstance(self.scale, ExplicitScale) or self.scale == "none"

    @model_validator(mode="after")
    def _convolved_rows_are_scaled_from_the_data(self) -> Self:
        if self.convolve and self.scale_is_given:
            raise ValueError("convolve scales the images itself, and scale then applies to its results. Remove scale")
        return self


def fit_steps(settings: StepSettings, rows: StepRows) -> tuple["InputSteps", str]:
    """The steps, and what `scale` has come to."""
    steps = []
    for kind in STEPS:
        if step := kind.fit(settings, rows):
            steps.append(step)
            has_one_unit = rows.has_one_unit or step.gives_one_unit
            x = step.apply(rows.x, PLAIN)
            rows = replace(rows, x=x, of_all_rows=step.moments_after(rows, x), has_one_unit=has_one_unit)
    return InputSteps((*steps, Scaling.fit(settings, rows))), scale_name(scale_for(settings.scale, rows))


@dataclass(frozen=True)
class InputSteps:
    steps: tuple[Step, ...]
    """Some of the `STEPS`, and then the scaling."""

    @property
    def earlier(self) -> tuple[Step, ...]:
        return self.steps[:-1]

    @property
    def scaling(self) -> Scaling:
        assert isinstance(self.steps[-1], Scaling)
        return self.steps[-1]

    @property
    def inputs(self) -> int:
        """The values in a raw row."""
        return self.steps[0].inputs

    @property
    def width(self) -> int:
        """The values in z."""
        return self.scaling.width

    @property
    def keep_columns(self) -> bool:
        return all(step.keeps_columns for step in self.steps)

    @property
    def columns(self) -> ColumnEncoding | None:
        return self.steps[0] if isinstance(self.steps[0], ColumnEncoding) else None

    @property
    def sources(self) -> np.ndarray:
        """The raw column of each value in z, if they `keep_columns`."""
        return self.columns.sources if self.columns else np.arange(self.width)

    @property
    def have_learnt(self) -> bool:
        """From the targets, so that the rows which taught them may not judge."""
        return bool(self.columns and self.columns.has_learnt)

    def for_prediction(self) -> "InputSteps":
        return InputSteps(tuple(step.for_prediction() for step in self.steps))

    @property
    def geometry(self) -> Geometry | None:
        return next((step.geometry for step in self.steps if isinstance(step, Convolution | Dilated)), None)

    def apply(
        self, x: np.ndarray, out: np.ndarray | None = None, work: np.ndarray | None = None, backend: Backend = PLAIN
    ) -> np.ndarray:
        """`out` and `work` are as for the scaling."""
        for step in self.earlier:
            x = step.apply(x, backend)
        return self.scaling.apply(x, backend, out, work)

    def by_raw_inputs(self, x: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """(k, c, inputs) gradients at the raw rows, from (k, c·width) gradients by z."""
        factors = np.ones((len(x), self.inputs))
        for step in self.earlier:
            assert isinstance(step, SmoothStep)
            factors, x = factors * step.slopes(x)[..., : self.inputs], step.apply(x, PLAIN)
        factors *= self.scaling.slopes(x)[: self.inputs]
        by_z = gradients.reshape(len(x), gradients.shape[1] // self.width, self.width)
        return by_z[..., : self.inputs] * factors[:, None]

    def onnx(self, node: Any, x: str, dtype: DTypeLike) -> str:
        for step in self.steps:
            x = step.onnx(node, x, dtype)
        return x

    def woken(self, columns: np.ndarray, before: Moments, both: Moments, scale: str) -> "InputSteps":
        """With a scale for each flagged column, which was constant `before` and varies now.

        Its z was 0, and stays 0 for the old value. So the sums of the old rows stay exact.
        """
        earlier = (step.woken(columns, before, both) for step in self.earlier)
        return InputSteps((*earlier, self.scaling.with_scales_for(columns, before, both, scale)))

    def distance(self, other: "InputSteps") -> float:
        """About the largest change of a z near 1 that taking the other steps would make."""
        own, theirs = ([part for step in one.steps for part in step.arrays.values()] for one in (self, other))
        if [part.shape for part in own] != [part.shape for part in theirs]:
            return np.inf
        earlier = [
            abs(a - b).max(initial=0) / (abs(a).max(initial=0) or 1) for a, b in zip(own[:-2], theirs, strict=False)
        ]
        return float(max([*earlier, *(abs(own[-2] - theirs[-2]) + abs(own[-1] - theirs[-1])) / self.scaling.scale]))

    def equals_to_rounding(self, other: "InputSteps") -> bool:
        return self.distance(other) <= 1e-9 + 4 * np.max(np.spacing(abs(self.scaling.offset)) / self.scaling.scale)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        """A state stores the arrays of the scaling, and beside them each of the `STEPS` by its name."""
        stored = make_dataclass(
            "Stored", [(kind.name, kind | None, None) for kind in STEPS], bases=(Scaling,), frozen=True
        )

        def read(found: Any) -> InputSteps:
            earlier = filter(None, (getattr(found, kind.name) for kind in STEPS))
            return cls((*earlier, Scaling(found.offset, found.scale)))

        def written(steps: InputSteps) -> Any:
            return stored(**vars(steps.scaling), **{step.name: step for step in steps.earlier})

        schema = handler.generate_schema(stored)
        writer = core_schema.plain_serializer_function_ser_schema(written, return_schema=schema)
        return core_schema.no_info_after_validator_function(read, schema, serialization=writer)
