"""Groups of neurons. Each neuron depends only on its group's design, seed and stream, and on its index there."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.settings import Auto, Count, Name, Positive, Section, Whole, as_list
from elmmpi.base.spans import Span
from elmmpi.base.wording import joined
from elmmpi.data.hdf5.opening import find_dataset, load_filters, open_file
from elmmpi.model.activations import RULE, ActivationName, Layer, Neurons, is_radial
from elmmpi.model.neurons.designs import BATCH, INITS, DataSummary, Design, gaussians, more_rules

Init = Literal["uniform", "normal", "pairs", "patches", "auto"]


class GivenNeurons(Section):
    """An HDF5 file with the (d, k) weights and the (k,) biases of a group."""

    file: Name
    weights: Name = "weights"
    bias: Name = "bias"

    def __str__(self) -> str:
        """Without the folder, which may move with the run."""
        return f"{self.weights} and {self.bias} of {os.path.basename(self.file)}"


class GroupSettings(Section):
    """One group of hidden neurons."""

    neurons: Count
    activation: ActivationName | Auto = "tanh"
    init: Init | GivenNeurons = "normal"
    seed: Whole = 0
    gain: Annotated[Positive, Field(le=1e6)] | Auto = 1.0
    image_shape: Annotated[tuple[Count, ...], BeforeValidator(as_list), Field(min_length=1)] | None = None

    @property
    def is_left_open(self) -> bool:
        """Whether the config names neither an init nor an activation."""
        return not self.model_fields_set & {"init", "activation"}

    def as_before(self) -> "GroupSettings":
        """What it meant until release 0.2.0, whose runs must go on under their configs."""
        plain = {"init": "normal", "activation": "tanh", "gain": 1.0 if self.gain == "auto" else self.gain}
        return self.model_copy(update=plain) if self.is_left_open else self

    @model_validator(mode="wrap")
    @classmethod
    def _auto_leaves_the_rest_open(cls, keys: Any, validate: Callable[[Any], Self]) -> Self:
        if not isinstance(keys, dict):
            return validate(keys)
        init = keys.get("init", "auto" if keys.get("activation", "auto") in ("auto", RULE) else "normal")
        settings = validate({"init": init, "activation": "auto", "gain": "auto"} | keys if init == "auto" else keys)
        settings.model_fields_set.intersection_update(keys)
        return settings

    @model_validator(mode="after")
    def _keys_fit_the_init(self) -> Self:
        if isinstance(self.init, GivenNeurons) and self.gain != 1:
            raise ValueError("neurons from a file are taken as they are, and cannot have a gain")
        if is_radial(self.activation) and self.init in ("pairs", "patches", "auto"):
            raise ValueError(f"gaussian neurons take their centres from the data, and cannot have init: {self.init}")
        if self.activation == RULE and self.init != "auto":
            raise ValueError("rules are learnt from the data, so leave init out")
        if "auto" in (self.activation, self.gain) and self.init != "auto":
            raise ValueError("only init: auto can choose the activation or the gain")
        return self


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
        gain = 1.0 if settings.gain == "auto" else settings.gain
        return Design(settings.activation, str(settings.init), gain, settings.image_shape)

    @property
    def size(self) -> int:
        return self.settings.neurons

    def stretches(self) -> Iterator[tuple[str, Span]]:
        """Of like neurons. Rules or lines end each stretch that doubles the group, so all sizes have their share."""
        design, start = self.design, 0
        name, share, left = design.mixed_in
        while left and start < self.size:
            length = max(start, BATCH) if share < 1 else left
            first = start + round((1 - share) * length)
            stop = min(start + length, first + left)
            if start < first:
                yield design.activation, (start, min(first, self.size))
            if first < self.size:
                yield name, (first, min(stop, self.size))
            start, left = stop, left - (stop - first)
        if start < self.size:
            yield design.activation, (start, self.size)

    def parts(self) -> list["Group"]:
        """A group for each stretch, from which no neurons can be drawn."""
        designs = (
            self.learnt and replace(self.learnt, activation=name, rules=None, lines=None)
            for name, _ in self.stretches()
        )
        sizes = (stop - start for _, (start, stop) in self.stretches())
        return [replace(self.resized(size), learnt=design) for design, size in zip(designs, sizes, strict=True)]

    def random(self, *key: int) -> np.random.Generator:
        seed = np.random.SeedSequence(self.settings.seed, spawn_key=(self.stream, *key))
        return np.random.Generator(np.random.PCG64(seed))

    @property
    def is_made_of_rows(self) -> bool:
        """Whether each of its neurons is one or two sampled rows. Only a config can ask for that."""
        settings = self.settings
        has_centres = is_radial(settings.activation) and not isinstance(settings.init, GivenNeurons)
        return has_centres or settings.init in ("pairs", "patches")

    @property
    def learns_from_rows(self) -> bool:
        return self.is_made_of_rows or self.settings.init == "auto"

    def resized(self, size: int) -> "Group":
        return self.with_settings(neurons=size)

    def with_settings(self, **changes: object) -> "Group":
        return replace(self, settings=self.settings.model_copy(update=changes))

    def __str__(self) -> str:
        return f"{self.size:,} {kind_of(self.settings)}"


def lacks_a_design(group: Group) -> bool:
    """Or has one of release 0.2.0, whose neurons would give rows away."""
    if not (design := group.learnt):
        return group.settings.init == "auto"
    return design.metric.moments is None if design.metric else design.init != "normal"


def kind_of(settings: GroupSettings) -> str:
    """Everything about a group but its size, in words."""
    details = [
        (
            isinstance(settings.init, GivenNeurons)
            or not (is_radial(settings.activation) or settings.activation in ("auto", RULE))
        )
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


def draw(group: Group, start: int, stop: int, summary: DataSummary) -> Layer:
    """Neurons start to stop of a group."""
    if isinstance(group.settings.init, GivenNeurons):
        return Layer((read_neurons(group.settings, slice(start, stop), len(summary.ignored)),))
    parts, before, lines = [], 0, group.design.lines
    for activation, (low, high) in group.stretches():
        is_mixed_in = activation == group.design.mixed_in[0]
        for first, last in spans.within([(start, stop)], low, high):
            if is_mixed_in and lines:
                weights = lines.weights(before + first - low, before + last - low) * ~summary.ignored[:, None]
                parts.append(Neurons(activation, weights, np.zeros(last - first)))
            elif is_mixed_in:
                parts.append(_rules(group, before + first - low, before + last - low))
            else:
                drawn = _of_batches(partial(_batch, group, summary), first, last)
                drawn[:, :-1][:, summary.ignored] = 0
                parts.append(Neurons(activation, drawn[:, :-1].T, drawn[:, -1].copy()))
        before += high - low if is_mixed_in else 0
    return Layer(tuple(parts))


def wake(group: Group, start: int, neurons: Neurons, summary: DataSummary) -> None:
    """Fill in the weights of these neurons, from `start` on, where a woken column has none yet.

    Each is about as large as its neuron's other weights.
    """
    is_fixed = neurons.are_rules or is_radial(neurons.activation) or isinstance(group.settings.init, GivenNeurons)
    if not summary.woken or is_fixed:
        return
    weights = neurons.weights
    others = weights[~summary.ignored]
    size = np.sqrt(np.mean(others**2, axis=0)) if len(others) else np.ones(weights.shape[1])
    for column in summary.woken:
        drawn = group.random(column, 0).standard_normal(start + len(size))[start:]
        weights[column] = np.where(weights[column] == 0, size * drawn, weights[column])


def _of_batches(batch_of: Callable[[int], np.ndarray], start: int, stop: int) -> np.ndarray:
    batches = range(start // BATCH, -(-stop // BATCH))
    return np.vstack([batch_of(at)[max(start - at * BATCH, 0) : stop - at * BATCH] for at in batches])


def _batch(group: Group, summary: DataSummary, batch: int) -> np.ndarray:
    design = group.design
    if not is_radial(design.activation):
        return INITS[design.init](group.random(batch), design, summary)
    # One order for the whole group, so that no centre repeats until the sample is used up.
    order = group.random().permutation(len(summary.sample))
    return gaussians(group.random(batch), design, summary, order[(batch * BATCH + np.arange(BATCH)) % len(order)])


def _rules(group: Group, start: int, stop: int) -> Neurons:
    """By their places among the group's rules."""
    boosted = group.design.rules
    assert boosted is not None
    weights, first = boosted[:, start:stop], max(start, boosted.shape[1])
    if first < stop:
        more = _of_batches(lambda batch: more_rules(group.random(batch), boosted).T, first, stop)
        weights = np.hstack([weights, more.T])
    return Neurons(RULE, weights, np.full(stop - start, group.design.rule_height))


def read_neurons(settings: GroupSettings, which: slice, inputs: int | None) -> Neurons:
    """Some of a group's. The file may hold more than the group, for it to grow. `inputs` may not be known yet."""
    given = settings.init
    assert isinstance(given, GivenNeurons)
    with open_file(given.file) as file:
        weights, bias = find_dataset(file, given.weights), find_dataset(file, given.bias)
        fits = bias.ndim == 1 and weights.shape[1:] == bias.shape and inputs in (None, len(weights))
        if not fits or len(bias) < settings.neurons or {weights.dtype.kind, bias.dtype.kind} - set("biuf"):
            raise InputError(
                f"{given.file}: {given.weights} has the shape {weights.shape} and {given.bias} {bias.shape}. They must "
                f"be numbers of the shapes ({inputs or 'inputs'}, k) and (k,), for k of at least {settings.neurons}."
            )
        for dataset in (weights, bias):
            load_filters(dataset)
        neurons = Neurons(settings.activation, weights[:, which].astype(float), bias[which].astype(float))
    if not (np.isfinite(neurons.weights).all() and np.isfinite(neurons.bias).all()):
        raise InputError(f"{given.file}: {given.weights} or {given.bias} holds NaN or infinity.")
    if is_radial(settings.activation) and (neurons.bias <= 0).any():
        raise InputError(f"{given.file}: {given.bias} must be above 0 for {settings.activation} neurons.")
    return neurons


def require_same_neurons(settings: GroupSettings, start: int, stored: Neurons) -> None:
    """Before more are taken from the file. Those from `start` on were `stored`."""
    found = read_neurons(settings, slice(start, start + len(stored)), len(stored.weights))
    if not (np.array_equal(found.weights, stored.weights) and np.array_equal(found.bias, stored.bias)):
        assert isinstance(settings.init, GivenNeurons)
        raise InputError(
            f"{settings.init.file} has changed: it no longer begins with the network's neurons. Put the earlier file "
            "back, or list this one under another name as a new group."
        )


def recorded(groups: Sequence[Group]) -> dict[str, Any]:
    """Their part of a model's record of its training."""
    return {
        "groups": [group.settings.model_dump(mode="json") | {"stream": group.stream} for group in groups],
        "designs": [group.learnt.to_json() if group.learnt else None for group in groups],
    }


def groups_in(training: Mapping[str, Any]) -> list[Group]:
    """The way back from `recorded`."""
    groups = []
    for stored, design in zip_longest(training["groups"], training.get("designs") or ()):
        settings = GroupSettings(**{key: value for key, value in stored.items() if key != "stream"})
        groups.append(Group(settings, stored["stream"], Design.from_json(design) if design else None))
    return groups
