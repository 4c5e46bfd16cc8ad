"""The distributions that neurons are drawn from, and the ways to draw a batch of them.

Each way gives one neuron a row: its weights, then its bias. None calls BLAS, whose rounding follows the threads.
"""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from elmmpi.base.wording import counted, joined
from elmmpi.data.summaries import Moments, Sample
from elmmpi.model.activations import ACTIVATIONS, RULE, RULE_CONDITIONS
from elmmpi.model.steps.input_steps import InputSteps

# Neurons are drawn in whole batches, so that a group's size and a rank's share of it change no value.
BATCH = 64
_CANDIDATES = 8
_NEIGHBOURS = 16
_MOST_CHANNELS = 4
_GAIN_SPREAD = 0.5
"""The deviation of the logarithm of a neuron's own factor on the gain."""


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
class Lines:
    """Linear neurons: one along each of the (d, r) directions, and then one for each column, from the last back."""

    directions: np.ndarray
    share: float
    height: float
    """Both as for rules."""

    def __len__(self) -> int:
        return sum(self.directions.shape)

    def weights(self, start: int, stop: int) -> np.ndarray:
        (width, count), numbers = self.directions.shape, np.arange(start, stop)
        of_columns = np.arange(width)[:, None] == width + count - 1 - numbers[numbers >= count]
        return self.height * np.hstack([self.directions[:, start:stop], of_columns])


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
    rule_share: float = 0.0
    rule_height: float = 1.0
    """That share of the neurons is rules, until those run out. Their height gives them a ridge of their own."""
    rules: np.ndarray | None = None
    """Their weights. Each group boosts its own, with its seed."""
    lines: Lines | None = None
    """In place of rules, for a forecast."""

    @property
    def mixed_in(self) -> tuple[str, float, int]:
        """The activation of the rules or the lines, their share, and how many there are."""
        if self.lines:
            return "linear", self.lines.share, len(self.lines)
        return RULE, self.rule_share, 0 if self.rules is None or self.activation == RULE else self.rules.shape[1]

    def to_json(self) -> dict[str, Any]:
        parts = vars(self.metric).items() if self.metric else ()
        metric = {key: part.tolist() for key, part in parts if part is not None} or None
        rules = None if self.rules is None else b64encode(zlib.compress(self.rules.astype("<f8").tobytes())).decode()
        lines = self.lines and vars(self.lines) | {"directions": self.lines.directions.tolist()}
        return vars(self) | {"metric": metric, "rules": rules, "lines": lines}

    @classmethod
    def from_json(cls, plain: dict[str, Any]) -> "Design":
        metric = plain["metric"] and Metric(**{key: np.array(part) for key, part in plain["metric"].items()})
        design = replace(cls(**plain), metric=metric, image_shape=plain["image_shape"] and tuple(plain["image_shape"]))
        if lines := plain.get("lines"):
            design = replace(design, lines=Lines(**lines | {"directions": np.array(lines["directions"])}))
        if plain.get("rules") is None:
            return design
        rules = np.frombuffer(zlib.decompress(b64decode(plain["rules"])), "<f8")
        return replace(design, rules=rules.reshape(2 * RULE_CONDITIONS, -1))

    def __str__(self) -> str:
        if self.activation == RULE:
            return "rules"
        kind = self.init
        if self.metric:
            learnt = "learnt directions" if self.metric.directions.size else "weighted columns"
            kind = learnt if self.is_learnt or self.taught_up_to else "even columns"
        sparse = self.sparse_share and f"{self.sparse_share:.0%} on at most {counted(self.sparse_columns, 'column')}"
        rules = f" with {self.rule_share:.0%} rules" if self.rule_share else ""
        if self.lines:
            rules = f" beside {len(self.lines):,} linear neurons" + (", which do most" if self.lines.share == 1 else "")
        return f"{self.activation} ({joined(', ', kind, self.gain != 1 and f'gain {self.gain:.2g}', sparse)}){rules}"


def is_taught(hashes: np.ndarray, up_to: int) -> np.ndarray:
    """Which rows the pilots were fitted to, by the hashes of their x. They were judged on the other third."""
    return (hashes <= np.uint64(up_to)) & (hashes % np.uint64(3) > 0)


def among_the_first_third(numbers: np.ndarray) -> np.ndarray:
    """Of those from 0 to the largest. Where rows are kept apart, the pilots are judged on these."""
    return 3 * numbers <= numbers.max()


@dataclass(frozen=True)
class DataSummary:
    """What the first run has frozen, and neurons may be made of."""

    steps: InputSteps
    inputs: Moments
    ignored: np.ndarray
    """Which columns of z get weights of 0."""
    sample: Sample
    image_shape: tuple[int, ...]
    woken: tuple[int, ...] = ()
    """Those of the `ignored` columns that get weights after all."""

    def z(self, rows: np.ndarray) -> np.ndarray:
        """Of these rows of the sample."""
        z = self._all_z[rows] if self.steps.earlier else self.steps.apply(self.sample.x[rows])
        z[..., self.ignored] = 0
        return z

    @cached_property
    def _all_z(self) -> np.ndarray:
        return self.steps.apply(self.sample.x)

    def unlike_pairs(self, random: Generator, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Two lists of rows, and the largest difference of their targets. Classes differ wherever the sample allows."""
        y, first = self._targets, random.integers(len(self.sample), size=count)
        if y.ndim == 2:
            second = random.integers(len(y), size=count)
            return first, second, abs(y[first] - y[second]).max(axis=1)
        # In the order of their classes, step from the end of the row's own class over the others.
        order, sizes = np.argsort(y, kind="stable"), np.bincount(y)
        step = random.integers(np.where(len(sizes) > 1, len(y) - sizes[y[first]], len(y)))
        return first, order[(np.cumsum(sizes)[y[first]] + step) % len(y)], np.ones(count)

    @cached_property
    def _targets(self) -> np.ndarray:
        y = self.sample.y
        if y.ndim == 1:
            return np.unique(y, return_inverse=True)[1]
        return y / np.where(np.ptp(y, axis=0) > 0, y.std(axis=0), 1)


def _uniform(random: Generator, design: Design, summary: DataSummary) -> np.ndarray:
    values = random.uniform(-1, 1, (BATCH, len(summary.ignored) + 1))
    values[:, :-1] *= design.gain
    return values


def _normal(random: Generator, design: Design, summary: DataSummary) -> np.ndarray:
    values = random.standard_normal((BATCH, len(summary.ignored) + 1))
    values[:, :-1] *= design.gain / np.sqrt(len(summary.ignored))
    return values


def _pairs(random: Generator, design: Design, summary: DataSummary) -> np.ndarray:
    """SWIM (Bolager et al. 2023): the activation rises from one row to another, where the target rises steeply."""
    first, second, contrast = summary.unlike_pairs(random, _CANDIDATES * BATCH)
    start = summary.z(first)
    step = summary.z(second) - start
    squared = np.einsum("ij,ij->i", step, step)
    squared[squared == 0] = np.inf
    # The largest of these keys are a draw without replacement, in proportion to the slopes.
    keys = (contrast + 1e-9) / np.sqrt(squared) / random.exponential(size=len(step))
    chosen = random.permutation(np.argsort(-keys, kind="stable")[:BATCH])
    rise, below = ACTIVATIONS[design.activation].rise
    rise *= design.gain
    weights = rise * step[chosen] / squared[chosen, None]
    bias = -np.einsum("ij,ij->i", weights, start[chosen]) - below * rise
    return np.column_stack([weights, bias])


def _patches(random: Generator, design: Design, summary: DataSummary) -> np.ndarray:
    """After McDonnell et al. 2015: the difference of two unlike images, cut to a random box and centred in it."""
    shape = design.image_shape or summary.image_shape
    # Twice as many as needed, because a box may hold nothing but background.
    first, second, _ = summary.unlike_pairs(random, 2 * BATCH)
    box = _boxes(random, shape, len(first)) & ~summary.ignored
    weights = box * (summary.z(first) - summary.z(second))
    weights -= box * (weights.sum(axis=1) / np.maximum(box.sum(axis=1), 1))[:, None]
    norms = np.sqrt(np.einsum("ij,ij->i", weights, weights))
    # The recipe's norm is 2, for pixels that run from 0 to 1.
    low, high = summary.inputs.low, summary.inputs.high
    darkest, brightest, background = summary.steps.apply(np.array([low, high, np.full(len(low), low.min())]))
    reach = np.max(brightest - darkest) or 1.0
    blank = norms <= 1e-9 * reach
    weights *= (design.gain * 2 / reach / np.where(blank, np.inf, norms))[:, None]
    weights = weights[np.argsort(blank, kind="stable")[:BATCH]]
    # The recipe has no bias, on pixels that are not centred. So a blank image gives 0, whatever the scaling.
    return np.column_stack([weights, -np.einsum("ij,j->i", weights, background)])


def _boxes(random: Generator, shape: tuple[int, ...], count: int) -> np.ndarray:
    """(count, d) flags. Short axes beside longer ones are channels, of which a box takes all."""
    inside = np.ones((count, *shape), bool)
    for axis, size in enumerate(shape):
        if size <= _MOST_CHANNELS < max(shape):
            continue
        margin = size // 14
        room = size - 2 * margin
        length = random.integers(max(min(3, room - 1), room // 6, 1), max(room * 2 // 3, min(3, room)) + 1, count)[
            :, None
        ]
        start = margin + random.integers(room - length + 1)
        along = (start <= np.arange(size)) & (np.arange(size) < start + length)
        inside &= along.reshape(count, *(size if other == axis else 1 for other in range(len(shape))))
    return inside.reshape(count, -1)


def _metric(random: Generator, design: Design, summary: DataSummary) -> np.ndarray:
    """Each neuron bends or rises at a made-up row, so the neurons are dense where the rows are, but hold none.

    All designs take the same random numbers, so that pilots differ by their designs and not by luck.
    """
    assert design.metric and design.metric.moments is not None
    (mean, deviation), shared = design.metric.moments[:2], design.metric.moments[2:]
    columns, directions = design.metric.columns, design.metric.directions
    (kind, width, phase), places = random.random((3, BATCH)), random.standard_normal(BATCH)
    gains = design.gain * np.exp(_GAIN_SPREAD * random.standard_normal((BATCH, 1)))
    normal = random.standard_normal((BATCH, len(columns)))
    # The largest of these keys are a draw without replacement, in proportion to the columns' variances.
    keys = design.metric.variances / random.exponential(size=normal.shape)
    weights = normal * columns + np.einsum(
        "ki,jk->ij", random.standard_normal((directions.shape[1], BATCH)), directions
    )
    sparse = np.flatnonzero(kind < design.sparse_share)
    counts = np.minimum(1 + (width[sparse] * design.sparse_columns).astype(int), len(columns))
    keys, normal = keys[sparse], normal[sparse]
    least = np.sort(keys)[np.arange(len(keys)), -counts]
    few = ((keys >= least[:, None]) & (keys > 0)) * (normal + np.sign(normal))  # so that each column has a say
    weights[sparse] = few / np.maximum(np.sqrt(np.sum(few**2, axis=1, keepdims=True)), 1)
    weights *= gains
    along = np.hstack([weights * deviation, np.einsum("ij,kj->ik", weights, shared)])
    bias = places * np.sqrt(np.einsum("ij,ij->i", along, along)) - np.einsum("ij,j->i", weights, mean)
    return np.column_stack([weights, bias + (2 * phase - 1) * ACTIVATIONS[design.activation].reach])


def gaussians(random: Generator, design: Design, summary: DataSummary, centres: np.ndarray) -> np.ndarray:
    """Centres at these sampled rows. Each falls to 1/e at the distance of one of its nearer neighbours."""
    z = summary.z(centres)
    gaps = summary.z(random.integers(len(summary.sample), size=(BATCH, _NEIGHBOURS))) - z[:, None]
    order = ACTIVATIONS[design.activation].norm
    squared = np.einsum("ijk,ijk->ij", gaps, gaps) if order == 2 else np.linalg.norm(gaps, order, axis=2) ** 2
    squared = np.sort(np.where(squared > 0, squared, np.inf), axis=1)
    reach = squared[np.arange(BATCH), random.integers(_NEIGHBOURS // 2, size=BATCH)]
    reach = np.where(np.isfinite(reach), reach, np.where(np.isfinite(squared[:, 0]), squared[:, 0], 1.0))
    # A centre may come up again in a large group, and then must not be the same neuron.
    return np.column_stack([z, design.gain**2 / reach * random.uniform(0.8, 1.25, BATCH)])


def more_rules(random: Generator, rules: np.ndarray) -> np.ndarray:
    """The weights of a batch beyond those that were boosted: one of them each, with a condition of another."""
    own, other = (rules[:, random.integers(rules.shape[1], size=BATCH)].reshape(2, -1, BATCH) for _ in range(2))
    (replaced, taken), batch = random.integers(RULE_CONDITIONS, size=(2, BATCH)), np.arange(BATCH)
    own[:, replaced, batch] = other[:, taken, batch]
    return own.reshape(-1, BATCH)


INITS: dict[str, Callable[[Generator, Design, DataSummary], np.ndarray]] = {
    "uniform": _uniform,
    "normal": _normal,
    "pairs": _pairs,
    "patches": _patches,
    "metric": _metric,
}
