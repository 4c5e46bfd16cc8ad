"""Which pilots to try, and which to believe. It depends on the sample alone, and the ranks only share the work."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

from elmmpi.base.errors import Stopped
from elmmpi.base.wording import counted
from elmmpi.linalg.backends.cpu import ThreadMap
from elmmpi.model.activations import ACTIVATIONS
from elmmpi.model.neurons import rule_pilot
from elmmpi.model.neurons.boosting import LIBRARY_BYTES
from elmmpi.model.neurons.designs import Design
from elmmpi.model.neurons.groups import GroupSettings
from elmmpi.model.neurons.pilot import WORTH_OF_A_SEARCH, Gradients, Outcome, PilotRows, PilotSums, correlated, widened
from elmmpi.parallel.launcher import stop_requested
from elmmpi.parallel.team import Team

_ACTIVATIONS = tuple(name for name, function in ACTIVATIONS.items() if function.is_tried)
_ROUNDS = 6
_LADDERS = {"sparse_share": (0.0, 0.3, 0.7), "sparse_columns": (1, 3, 8)}
_WORTH_A_ROUND, _WORTH_A_QUICK_ROUND = 0.003, 0.03
_MARGIN = 1.0

_USUAL_NEURONS, _MOST_NEURONS, _MANY_ROWS = 400, 800, 30_000
MOST_THREADS = 3
"""Of a rank, since each holds a pilot."""
_TURNS = 24
"""The sets of pilots, and the gradients between them, that must wait for one another."""
_FLOPS_FOR_AN_OUTPUT = 300
"""Besides the products: the activation, and the passes that centre and weight it."""
_FLOPS_FOR_RULES = 1.5e11
"""That a core does while the trees are imported and boosted twice."""


@dataclass(frozen=True)
class Candidate:
    steps: str
    """The key of its problem."""
    design: Design


Fitted = tuple[Candidate, Outcome]


class PilotSearch:
    """All methods are collective."""

    def __init__(
        self, team: Team, thread_map: ThreadMap, problems: Mapping[str, PilotRows], settings: GroupSettings
    ) -> None:
        """The first problem has the usual input steps."""
        self._team, self._thread_map, self._problems, self._settings = team, thread_map, problems, settings
        self._activations = _ACTIVATIONS if settings.activation == "auto" else (settings.activation,)
        self._gain = 1.0 if settings.gain == "auto" else settings.gain
        self.fitted: list[Fitted] = []

    def best(self, is_thorough: bool) -> Fitted | None:
        """The usual layer, unless another clearly does better."""
        usual = self._fit([Candidate(steps, design) for steps in self._problems for design in self._stock_designs()])
        start = self._fit(
            [Candidate(steps, design) for steps in self._problems for design in self._first_designs(steps)]
        )
        if not usual:
            return None
        current, exhausted = min(start, key=_loss, default=None), set()
        for _ in range(_ROUNDS):
            if current is None:
                break
            before, current = current, self._round(current)
            if not is_thorough and _loss(current) > (1 - _WORTH_A_QUICK_ROUND) * _loss(before):
                break
            if _loss(current) > (1 - _WORTH_A_ROUND) * _loss(before):  # another activation may climb higher
                exhausted.add(current[0].design.activation)
                others = (one for one in self.fitted[len(usual) :] if one[0].design.activation not in exhausted)
                current = min(others, key=_loss, default=None)
        chosen = usual[0]
        for challenger in (min(usual, key=_loss), min(self.fitted, key=_loss)):
            chosen = challenger if challenger[1].beats(chosen[1], _MARGIN) else chosen
        return chosen

    def gradients(self, candidate: Candidate, outcome: Outcome) -> Gradients:
        problem = self._problems[candidate.steps]
        return self._team.on_root(lambda: Gradients.of(problem, candidate.design, outcome.weights))

    def _round(self, current: Fitted) -> Fitted:
        """Try each change on its own, and then all that helped together."""
        changes = list(self._changes(*current))
        alone = [self._changed(current[0], change) for change in changes]
        tried = zip(alone, self._outcomes(alone), changes, strict=True)
        helped = [((one, fitted), change) for one, fitted, change in tried if fitted and fitted.loss < _loss(current)]
        helped.sort(key=lambda pair: -_loss(pair[0]))  # so the best has the last word
        together = self._changed(current[0], {key: value for _, change in helped for key, value in change.items()})
        return min([current, *(one for one, _ in helped), *self._fit([together] if len(helped) > 1 else [])], key=_loss)

    def _changed(self, candidate: Candidate, change: dict[str, Any]) -> Candidate:
        steps = change.get("steps", candidate.steps)
        design = replace(candidate.design, **{key: value for key, value in change.items() if key != "steps"})
        metric = design.metric and self._problems[steps].metric(design.metric.columns, design.metric.directions)
        return Candidate(steps, replace(design, metric=metric))

    def _changes(self, candidate: Candidate, outcome: Outcome) -> Iterator[dict[str, Any]]:
        problem, design = self._problems[candidate.steps], candidate.design
        gradients = self.gradients(candidate, outcome)
        for power, has_directions in product((0.25, 0.5), (False, True)):
            yield {"metric": gradients.metric(problem, power, has_directions), "is_learnt": True}
        other_metric = partial(widened, problem, design, outcome.weights) if design.is_learnt else None
        yield {"metric": self._team.on_root(other_metric or partial(correlated, problem)), "is_learnt": True}
        for name, other in self._problems.items():
            if other is not problem and other.summary.steps.keep_columns and problem.summary.steps.keep_columns:
                yield {"steps": name}
        if self._settings.gain == "auto" and not ACTIVATIONS[design.activation].is_scale_free:
            yield from ({"gain": design.gain * factor} for factor in (0.6, 1.6))
        for key, choices in _LADDERS.items():
            at = choices.index(getattr(design, key))
            yield from ({key: choices[near]} for near in (at - 1, at + 1) if 0 <= near < len(choices))
        yield from ({"activation": name, "gain": self._gain} for name in self._activations if name != design.activation)

    def _stock_designs(self) -> Iterator[Design]:
        """Those that a config can name and that hold no rows, with the plainest first."""
        given = self._settings
        activations = ("tanh", "relu") if given.activation == "auto" else (given.activation,)
        return (Design(activation, "normal", self._gain, given.image_shape) for activation in activations)

    def _first_designs(self, steps: str) -> Iterator[Design]:
        even = self._problems[steps].even_metric()
        return (Design(name, "metric", self._gain, None, even, 0.3) for name in self._activations)

    def _fit(self, candidates: Sequence[Candidate]) -> list[Fitted]:
        return [(one, outcome) for one, outcome in zip(candidates, self._outcomes(candidates), strict=True) if outcome]

    def _outcomes(self, candidates: Sequence[Candidate]) -> list[Outcome | None]:
        team, near = self._team, min(self.fitted, key=_loss)[1] if self.fitted else None

        def fitted(candidate: Candidate) -> Outcome | None:
            problem = self._problems[candidate.steps]
            return PilotSums(problem, problem.drawn(candidate.design)).outcome(near=near)

        with team.together():
            if stop_requested():
                raise Stopped
            own = list(enumerate(candidates))[team.rank - team.root :: team.size]
            mine = list(self._thread_map(lambda pair: (pair[0], fitted(pair[1])), own))
        found = dict(team.collect(mine))
        self.fitted += [(one, outcome) for at, one in enumerate(candidates) if (outcome := found[at])]
        return [found[at] for at in range(len(candidates))]


def _loss(fitted: Fitted) -> float:
    return fitted[1].loss


@dataclass(frozen=True)
class Effort:
    """What the pilots may spend. It follows the rows alone, so that networks of any size learn the same."""

    sampled_rows: int
    all_rows: int

    @property
    def neurons(self) -> int:
        return min(self.sampled_rows, _MOST_NEURONS, max(_USUAL_NEURONS, round(3 * self.all_rows**0.5)))

    @property
    def is_thorough(self) -> bool:
        """Whether the search goes on for small gains, and with other activations."""
        return self.all_rows >= _MANY_ROWS

    @property
    def count(self) -> int:
        return 110 if self.is_thorough else 60


@dataclass(frozen=True)
class PilotCost(Effort):
    inputs: int
    width: int
    """Of the widest z that is tried."""

    @property
    def h_values(self) -> int:
        return WORTH_OF_A_SEARCH * self.sampled_rows * self.neurons

    @property
    def library_bytes(self) -> int:
        """They stay with the root for the whole run."""
        return LIBRARY_BYTES if 2 * self.sampled_rows >= 3 * rule_pilot.LEAST_ROWS else 0

    @property
    def memory(self) -> int:
        """Of a rank: the sample, its z after each choice of steps, and the pilots that run at once."""
        neurons = max(MOST_THREADS * self.neurons, min(2 * rule_pilot.NEURONS, self.sampled_rows))
        sample = self.sampled_rows * (28 * self.inputs + 8 * self.width)
        return sample + neurons * (4 * self.sampled_rows + 16 * self.width + 12 * neurons)

    def seconds(self, ranks: int, threads: int, core_flops: float) -> float:
        """Each runs on one thread. Its products over the rows are in float32, and so count half."""
        over_rows = self.sampled_rows * (self.width + self.neurons / 2 + _FLOPS_FOR_AN_OUTPUT)
        flops = self.neurons * (over_rows + 4 * self.neurons * (self.neurons + self.width))
        rules = _FLOPS_FOR_RULES if self.library_bytes else 0
        return (max(self.count / ranks / min(threads, MOST_THREADS), _TURNS) * flops + rules) / core_flops

    def __str__(self) -> str:
        return f"about {self.count} of {counted(self.neurons, 'neuron')} on {counted(self.sampled_rows, 'row')}"
