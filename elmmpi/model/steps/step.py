"""What every input step offers, and what it is fitted to."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from elmmpi.data.categories import Categories
from elmmpi.data.kinds import ColumnKind
from elmmpi.data.summaries import Moments
from elmmpi.linalg.backends.cpu import Backend


@dataclass(frozen=True)
class TableFacts:
    """About raw rows that may hold more than finite numbers."""

    kinds: tuple[ColumnKind, ...]
    categories: Mapping[int, Categories]
    """By column, once they have been counted."""
    fill: float | None
    may_widen: bool
    """Not where the config relies on the rows' shape."""


@dataclass(frozen=True)
class StepRows:
    """A sample of the training rows, after the steps so far."""

    x: np.ndarray
    weight: np.ndarray
    row_shape: tuple[int, ...]
    image_shape: tuple[int, ...] | None
    """Of a raw row: as the dataset has it, and as the config gives it."""
    of_all_rows: Moments | None = None
    has_one_unit: bool = False
    table: TableFacts | None = None

    @cached_property
    def moments(self) -> Moments:
        return self.of_all_rows or Moments.of(self.x, self.weight)


class Step(ABC):
    """A frozen dataclass of arrays, which models and states store by their names."""

    name: ClassVar[str]
    keeps_columns: ClassVar[bool] = True
    """Whether each input has a result in its own place, and every further result comes from one input too."""
    gives_one_unit: ClassVar[bool] = False
    """Whether its results are to share a scale."""

    @classmethod
    @abstractmethod
    def fit(cls, settings: Any, rows: StepRows) -> Self | None:
        """None unless the `StepSettings` ask for it."""

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    @property
    @abstractmethod
    def inputs(self) -> int: ...

    @property
    def width(self) -> int:
        """Of its result."""
        return self.inputs

    @property
    @abstractmethod
    def is_sound(self) -> bool:
        """Whether arrays from a file make such a step."""

    @abstractmethod
    def apply(self, x: np.ndarray, backend: Backend) -> np.ndarray:
        """(k, width) in float64, from (k, inputs). Both are the host's."""

    @abstractmethod
    def onnx(self, node: Any, x: str, dtype: DTypeLike) -> str:
        """Add the same to a `Graph`, with nodes that onnxruntime has in float64 too."""

    def moments_after(self, rows: StepRows, result: np.ndarray) -> Moments | None:
        """Those that the next step should go by, unless they are those of its `result` for the sample."""
        return None

    def for_prediction(self) -> Self:
        """Without what only training rows need."""
        return self

    def made_up_rows(self, normal: np.ndarray, moments: np.ndarray | None) -> np.ndarray | None:
        """Inputs like those that it was fitted to, from standard normal values, and any means and deviations."""
        return None if moments is None else moments[0] + moments[1] * normal

    def woken(self, columns: np.ndarray, before: Moments, both: Moments) -> Self:
        """For the flagged columns, which were constant `before` and vary now. It must map their old value as it did.

        They are its first inputs, and it may have more.
        """
        return self

    def __str__(self) -> str:
        return self.name


class SmoothStep(Step):
    """One through which a model has a gradient."""

    @abstractmethod
    def slopes(self, x: np.ndarray) -> np.ndarray:
        """(k, inputs), or what broadcasts to it: that of each input's own result. Any further results have none."""
