"""What a row may say besides a value: the gradient there, or the linear operator whose result its y is.

Each row carries one run of numbers: its kind, and then ∂y/∂x or the coefficients. A file stores no more than it has,
and zeros may follow, so the rows of all files fit into one array and keep their hashes.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from pydantic import model_validator

from elmmpi.base.errors import InputError
from elmmpi.base.settings import Name, Section
from elmmpi.data.hdf5.columns import Frame

_GRADIENT, _OPERATOR = 1.0, 2.0
PARTS = ("gradient", "value", "first", "second")


class OperatorEntry(Section):
    """The datasets of A, B and C in A·f + Σ Bₖ·∂ₖf + Σ Cₖₗ·∂ₖ∂ₗf = y."""

    value: Name | None = None
    first: Name | None = None
    second: Name | None = None

    @model_validator(mode="after")
    def _has_a_term(self) -> Self:
        if not (self.value or self.first or self.second):
            raise ValueError("name the dataset of at least one of value, first and second")
        return self


@dataclass(frozen=True)
class DerivativeColumns:
    """Those of one file. A part that it lacks is an empty frame."""

    gradient: Frame = field(default_factory=Frame)
    value: Frame = field(default_factory=Frame)
    first: Frame = field(default_factory=Frame)
    second: Frame = field(default_factory=Frame)

    @property
    def frames(self) -> list[Frame]:
        return [getattr(self, part) for part in PARTS]

    def width(self, inputs: int) -> int:
        return max((start + frame.width for start, frame in self._placed(inputs)), default=0)

    def packed(self, values: Sequence[np.ndarray], inputs: int) -> np.ndarray | None:
        """From the (k, width) values of those frames that it has."""
        if not values:
            return None
        packed = np.zeros((len(values[0]), self.width(inputs)))
        packed[:, 0] = _GRADIENT if self.gradient.parts else _OPERATOR
        for (start, frame), own in zip(self._placed(inputs), values, strict=True):
            packed[:, start : start + frame.width] = np.ma.filled(own.astype(float), np.nan)
        return packed

    def place(self, row: int, column: int, inputs: int) -> str:
        start, frame = [pair for pair in self._placed(inputs) if pair[0] <= column][-1]
        return frame.place(column - start, row)

    def require_fit(self, row_shape: tuple[int, ...], targets: int) -> None:
        """For rows of x with that shape."""
        inputs = math.prod(row_shape)
        if self.gradient.parts and (others := [frame.title for frame in self.frames[1:] if frame.parts]):
            raise InputError(
                f"{self.gradient.parts[0].origin} is a gradient, and {others[0]} makes the same rows an operator's. "
                "Give each kind of row a file of its own."
            )
        shapes: tuple[list[tuple[int, ...]], ...] = (
            [(targets, inputs)],
            [()],
            [(inputs,)],
            [(inputs,), (inputs, inputs)],
        )
        for part, frame, wanted in zip(PARTS, self.frames, shapes, strict=True):
            fitting = set(map(_squeezed, [*wanted, (targets, *row_shape)] if part == "gradient" else wanted))
            for stored in (one.stored for one in frame.parts if _squeezed(one.stored.row_shape) not in fitting):
                shown = (str((stored.rows, *_squeezed(shape))) for shape in wanted)
                raise InputError(
                    f"{frame.parts[0].origin} has the shape {stored.shape}, but with {inputs} inputs and {targets} "
                    f"target{'s' * (targets > 1)}, {'' if part == 'gradient' else 'operator.'}{part} must have "
                    f"{' or '.join(shown)}{', or the reverse' if stored.transposed else ''}."
                )

    def _placed(self, inputs: int) -> Iterator[tuple[int, Frame]]:
        starts = 1, 1, 2, 2 + inputs * (1 if self.second.width == inputs else 2)
        return ((start, frame) for start, frame in zip(starts, self.frames, strict=True) if frame.parts)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def padded(packed: np.ndarray | None, rows: int, width: int) -> np.ndarray:
    packed = np.zeros((rows, 0)) if packed is None else packed
    return packed if packed.shape[1] >= width else np.pad(packed, ((0, 0), (0, width - packed.shape[1])))


def gradients_in(packed: np.ndarray | None, targets: int, inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """The places of the k rows that have one, and their (k, c, d) gradients."""
    if packed is None or not len(rows := np.flatnonzero(packed[:, 0] == _GRADIENT)):
        return np.zeros(0, int), np.zeros((0, targets, inputs))
    return rows, packed[rows, 1 : 1 + targets * inputs].reshape(len(rows), targets, inputs)


@dataclass(frozen=True)
class Operators:
    """The coefficients of k rows. A row without an operator asks for the value."""

    value: np.ndarray
    """(k,)"""
    first: np.ndarray
    diagonal: np.ndarray
    """(k, d) each."""
    square: np.ndarray
    """(k, d²) and symmetric, or (k, 0). It adds to the diagonal."""

    @classmethod
    def of(cls, packed: np.ndarray | None, units: np.ndarray) -> "Operators | None":
        """For the inputs in these (d,) units. None if no row has an operator."""
        if packed is None or not (is_own := packed[:, 0] == _OPERATOR).any():
            return None
        inputs, count = len(units), len(packed)
        has_square = bool(packed[is_own, 2 + 2 * inputs :].any())
        own = padded(packed * is_own[:, None], count, 2 + inputs * (2 + inputs * has_square))
        first, diagonal, square = np.split(own[:, 2 : 2 + inputs * (2 + inputs * has_square)], [inputs, 2 * inputs], 1)
        if has_square:
            square = square.reshape(count, inputs, inputs) / np.outer(units, units)
            square = ((square + square.transpose(0, 2, 1)) / 2).reshape(count, -1)
        return cls(own[:, 1] + ~is_own, first / units, diagonal / units**2, square)

    @property
    def sizes(self) -> np.ndarray:
        """(k,): the sums of their squares."""
        return np.square(np.column_stack(list(vars(self).values()))).sum(axis=1)

    @property
    def terms(self) -> np.ndarray:
        """(k,): 1 for a value, plus 2 for a first derivative, plus 4 for a second."""
        has_second = self.diagonal.any(axis=1) | self.square.any(axis=1)
        return (self.value != 0) + 2 * self.first.any(axis=1) + 4 * has_second


def terms_of(packed: np.ndarray | None, rows: int, inputs: int) -> np.ndarray:
    """As in `Operators`. They tell an equation's rows from those of its conditions."""
    operators = Operators.of(packed, np.ones(inputs))
    return operators.terms if operators else np.ones(rows, int)


def are_rare(terms: np.ndarray, least: int) -> np.ndarray:
    """Flags of the rows with too few of their kind to judge. Without its two conditions, an ODE would be another."""
    counts = np.bincount(terms, minlength=1)
    return counts[terms] < min(least, counts.max())
