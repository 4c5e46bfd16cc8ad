"""Random neurons. Each depends only on its group's seed and stream and on its index in the group."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from elmmpi.network.layer import Neurons
from elmmpi.settings.schema import GroupSettings

# Neurons are drawn in whole batches, so that a group's size and a rank's share of it change no value.
_BATCH = 64


@dataclass(frozen=True)
class Group:
    """The recipe of a group of neurons."""

    settings: GroupSettings
    stream: int
    """Tells apart groups that have the same seed."""

    @property
    def size(self) -> int:
        return self.settings.neurons

    def resized(self, size: int) -> "Group":
        return Group(self.settings.model_copy(update={"neurons": size}), self.stream)

    def __str__(self) -> str:
        return f"{self.size:,} {kind_of(self.settings)}"


def kind_of(settings: GroupSettings) -> str:
    """Everything about a group but its size, in words."""
    return f"{settings.activation} ({settings.init}, seed {settings.seed})"


def extended(groups: Sequence[Group], added: Iterable[GroupSettings]) -> tuple[Group, ...]:
    """The groups with more behind them, each on a stream that no earlier group with its seed uses."""
    result = list(groups)
    for settings in added:
        taken = (group.stream for group in result if group.settings.seed == settings.seed)
        result.append(Group(settings, max(taken, default=-1) + 1))
    return tuple(result)


def draw(group: Group, start: int, stop: int, ignored: np.ndarray) -> Neurons:
    """Neurons start to stop of a group, with weight 0 on the (d,) `ignored` inputs."""
    settings, inputs = group.settings, len(ignored)
    drawn = np.empty((stop - start, inputs + 1))
    for batch in range(start // _BATCH, -(-stop // _BATCH)):
        seed = np.random.SeedSequence(settings.seed, spawn_key=(group.stream, batch))
        first, last = max(start, batch * _BATCH), min(stop, (batch + 1) * _BATCH)
        values = _INITS[settings.init](np.random.Generator(np.random.PCG64(seed)), inputs)
        drawn[first - start : last - start] = values[first - batch * _BATCH : last - batch * _BATCH]
    drawn[:, :-1][:, ignored] = 0
    return Neurons(settings.activation, drawn[:, :-1].T, drawn[:, -1].copy())


def _uniform(random: np.random.Generator, inputs: int) -> np.ndarray:
    return random.uniform(-1, 1, (_BATCH, inputs + 1))


def _normal(random: np.random.Generator, inputs: int) -> np.ndarray:
    values = random.standard_normal((_BATCH, inputs + 1))
    values[:, :-1] /= np.sqrt(inputs)
    return values


# Each gives a batch with one neuron a row: its weights, then its bias.
_INITS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {"uniform": _uniform, "normal": _normal}
