"""The distribution that a group's neurons are drawn from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elmmpi.settings.wording import counted, joined


@dataclass(frozen=True)
class Metric:
    """Weights are columns·g + directions·g′ for standard normal g and g′, scaled so that z·w has a spread of 1."""

    columns: np.ndarray
    """(d,)"""
    directions: np.ndarray
    """(d, r)"""
    moments: np.ndarray | None = None
    """(2 + q, d): a normal distribution like that of z. Release 0.2.0 placed its neurons at rows instead.

    Its mean, each column's own deviation, and q directions in which the columns vary together.
    """

    @property
    def variances(self) -> np.ndarray:
        """(d,): of each weight."""
        return self.columns**2 + np.einsum("ij,ij->i", self.directions, self.directions)


@dataclass(frozen=True)
class Design:
    """As the config states it, or as `init: auto` has learnt it."""

    activation: str
    init: str
    """One of the config's, or 'metric'."""
    gain: float = 1.0
    image_shape: tuple[int, ...] | None = None
    metric: Metric | None = None
    sparse_share: float = 0.0
    sparse_columns: int = 3
    """That share of the neurons sees at most so many columns."""
    is_learnt: bool = False
    """Whether the metric owes anything to the targets."""
    taught_up_to: int = 0
    """Only from release 0.2.0, which spared no rows: the largest hash of one that the metric was learnt from."""

    def to_json(self) -> dict[str, Any]:
        parts = vars(self.metric).items() if self.metric else ()
        return vars(self) | {"metric": {key: part.tolist() for key, part in parts if part is not None} or None}

    @classmethod
    def from_json(cls, plain: dict[str, Any]) -> "Design":
        metric = plain["metric"] and Metric(**{key: np.array(part) for key, part in plain["metric"].items()})
        return replace(cls(**plain), metric=metric, image_shape=plain["image_shape"] and tuple(plain["image_shape"]))

    def __str__(self) -> str:
        kind = self.init
        if self.metric:
            learnt = "learnt directions" if self.metric.directions.size else "weighted columns"
            kind = learnt if self.is_learnt or self.taught_up_to else "even columns"
        sparse = self.sparse_share and f"{self.sparse_share:.0%} on at most {counted(self.sparse_columns, 'column')}"
        return f"{self.activation} ({joined(', ', kind, self.gain != 1 and f'gain {self.gain:.2g}', sparse)})"


def is_taught(hashes: np.ndarray, up_to: int) -> np.ndarray:
    """Which rows the pilots were fitted to, by the hashes of their x. They were judged on the other third."""
    return (hashes <= np.uint64(up_to)) & (hashes % np.uint64(3) > 0)


def among_the_first_third(numbers: np.ndarray) -> np.ndarray:
    """Of those from 0 to the largest. Where rows are kept apart, the pilots are judged on these."""
    return 3 * numbers <= numbers.max()
