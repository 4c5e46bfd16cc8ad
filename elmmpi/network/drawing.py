"""Random neurons. Each depends only on its group's seed and stream, its index there, and the frozen sample."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from elmmpi.backend.activations import RADIAL, Neurons
from elmmpi.network.design import Design
from elmmpi.network.given import read_neurons
from elmmpi.network.inits import BATCH, INITS, DataSummary, gaussians
from elmmpi.settings.schema import GivenNeurons, GroupSettings
from elmmpi.settings.wording import joined


@dataclass(frozen=True)
class Group:
    """The recipe of a group of neurons."""

    settings: GroupSettings
    stream: int
    """Tells apart groups that have the same seed."""
    learnt: Design | None = field(default=None, compare=False)
    """For `init: auto`, once the pilots have run."""

    @property
    def design(self) -> Design:
        if self.learnt:
            return self.learnt
        settings = self.settings
        return Design(settings.activation, str(settings.init), float(settings.gain), settings.image_shape)

    @property
    def size(self) -> int:
        return self.settings.neurons

    @property
    def is_made_of_rows(self) -> bool:
        """Whether each of its neurons is one or two sampled rows. Only a config can ask for that."""
        settings = self.settings
        is_radial = settings.activation in RADIAL and not isinstance(settings.init, GivenNeurons)
        return is_radial or settings.init in ("pairs", "patches")

    @property
    def learns_from_rows(self) -> bool:
        return self.is_made_of_rows or self.settings.init == "auto"

    def resized(self, size: int) -> "Group":
        return self.with_settings(neurons=size)

    def with_settings(self, **changes: object) -> "Group":
        return replace(self, settings=self.settings.model_copy(update=changes))

    def __str__(self) -> str:
        return f"{self.size:,} {kind_of(self.settings)}"


def kind_of(settings: GroupSettings) -> str:
    """Everything about a group but its size, in words."""
    details = [
        (isinstance(settings.init, GivenNeurons) or settings.activation not in (*RADIAL, "auto"))
        and str(settings.init),
        f"seed {settings.seed}",
        settings.gain != ("auto" if settings.init == "auto" else 1) and f"gain {settings.gain!r}",
        settings.image_shape and "×".join(map(str, settings.image_shape)),
    ]
    return f"{settings.activation} ({joined(', ', *details)})"


def extended(groups: Sequence[Group], added: Iterable[GroupSettings]) -> tuple[Group, ...]:
    """The groups with more behind them, each on a stream that no earlier group with its seed uses."""
    result = list(groups)
    for settings in added:
        taken = (group.stream for group in result if group.settings.seed == settings.seed)
        result.append(Group(settings, max(taken, default=-1) + 1))
    return tuple(result)


def draw(group: Group, start: int, stop: int, summary: DataSummary) -> Neurons:
    """Neurons start to stop of a group."""
    if isinstance(group.settings.init, GivenNeurons):
        return read_neurons(group.settings, slice(start, stop), len(summary.ignored))
    drawn = np.empty((stop - start, len(summary.ignored) + 1))
    for batch in range(start // BATCH, -(-stop // BATCH)):
        first, last = max(start, batch * BATCH), min(stop, (batch + 1) * BATCH)
        whole, origin = _batch(group, batch, summary), batch * BATCH
        drawn[first - start : last - start] = whole[first - origin : last - origin]
    drawn[:, :-1][:, summary.ignored] = 0
    return Neurons(group.design.activation, drawn[:, :-1].T, drawn[:, -1].copy())


def wake(group: Group, start: int, weights: np.ndarray, summary: DataSummary) -> None:
    """Fill in the (d, k) weights of the neurons from `start` on, where a woken column has none yet.

    Each is about as large as its neuron's other weights.
    """
    if not summary.woken or group.design.activation in RADIAL or isinstance(group.settings.init, GivenNeurons):
        return
    others = weights[~summary.ignored]
    size = np.sqrt(np.mean(others**2, axis=0)) if len(others) else np.ones(weights.shape[1])
    for column in summary.woken:
        seed = np.random.SeedSequence(group.settings.seed, spawn_key=(group.stream, column, 0))
        drawn = np.random.Generator(np.random.PCG64(seed)).standard_normal(start + len(size))[start:]
        weights[column] = np.where(weights[column] == 0, size * drawn, weights[column])


def _batch(group: Group, batch: int, summary: DataSummary) -> np.ndarray:
    def random(*key: int) -> np.random.Generator:
        seed = np.random.SeedSequence(group.settings.seed, spawn_key=(group.stream, *key))
        return np.random.Generator(np.random.PCG64(seed))

    design = group.design
    if design.activation not in RADIAL:
        return INITS[design.init](random(batch), design, summary)
    # One order for the whole group, so that no centre repeats until the sample is used up.
    order = random().permutation(len(summary.sample))
    return gaussians(random(batch), design, summary, order[(batch * BATCH + np.arange(BATCH)) % len(order)])
