"""The pilots for rows with derivatives: they choose a smooth layer, and weigh and check the gradients.

Such rows are often few, and free of noise. So a pilot is in float64, and each fifth of the rows judges in turn.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from typing import Any

import numpy as np

from elmmpi.base.errors import Stopped
from elmmpi.model.activations import ACTIVATIONS, Layer, takes
from elmmpi.model.feed import Chunk, Encoding
from elmmpi.model.kernels.choice import kernel_for
from elmmpi.model.neurons.designs import DataSummary, Design
from elmmpi.model.neurons.groups import GroupSettings
from elmmpi.model.neurons.pilot import Gradients, Outcome, PilotRows, downhill, solved
from elmmpi.model.slopes import Slopes
from elmmpi.parallel.launcher import stop_requested

FOLDS, NEURONS, MOST_ROWS = 5, 400, 3000
_RIDGES = 10.0 ** np.arange(-14, 1.5)
_GRADIENT_WEIGHTS = (1.0, 10.0, 0.1, 0.01, 1e-3, 1e-5)
_SMOOTH = tuple(name for name, function in ACTIVATIONS.items() if function.is_tried and takes(name, 2))
_GAINS, _STEPS_OF_A_GAIN = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0), (0.5, 0.7, 1.4, 2.0)
_POWERS = (0.25, 0.375, 0.5)
_ROUNDS, _WORTH_A_ROUND, _MARGIN = 4, 0.05, 2.0
_PLAINLY_WORSE, _PLAINLY_OFF, _STANDARD_ERRORS = 2.0, 1.6, 4.0


@dataclass(frozen=True)
class SlopeRows:
    encoding: Encoding
    summary: DataSummary
    chunk: Chunk
    folds: np.ndarray
    """Of each row, or −1 if it is always fitted. Its error counts all the same, or 0 would solve u″ = −u best."""
    targets: np.ndarray
    """The few that count."""

    @cached_property
    def sides(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The bias's column, the (n, t) targets, the rows with a gradient, and their (k, t, d) slopes.

        All are times the root of the row's share of the weight, and the targets have unit variance.
        """
        chunk, operators, root = self.chunk, self.encoding.operators(self.chunk), self.root
        ones, y = root * (operators.value if operators else 1), root[:, None] * chunk.y[:, self.targets]
        y -= np.outer(ones, ones @ y / (ones @ ones or 1))
        rows, roots, slopes = self.encoding.gradients(chunk)
        unit = np.where(y.any(axis=0), np.linalg.norm(y, axis=0), 1)
        return ones, y / unit, rows, slopes[:, self.targets] * (root[rows] / roots)[:, None, None] / unit[:, None]

    @cached_property
    def root(self) -> np.ndarray:
        return np.sqrt(self.chunk.weight / self.chunk.weight.sum())

    @cached_property
    def plain(self) -> PilotRows:
        """To draw neurons from."""
        count = len(self.chunk)
        return PilotRows(self.summary, self.chunk.z, self.chunk.y, self.chunk.weight, False, NEURONS, count)

    def design(self, activation: str = "tanh", gain: float = 1.0) -> Design:
        return Design(activation, "metric", gain, None, self.plain.even_metric())


class SlopePilot:
    """The sums of one layer, for each fold. The bias comes last."""

    @np.errstate(all="ignore")
    def __init__(self, rows: SlopeRows, layer: Layer) -> None:
        if stop_requested():
            raise Stopped
        self._rows, self._slopes = rows, Slopes(layer, lambda own: kernel_for(own, 0))
        (ones, y, given, slopes), z, size = rows.sides, rows.chunk.z, len(layer)
        self._lines = np.empty((len(z), size + 1))
        self._lines[:, -1] = ones
        self._slopes.lines(z, rows.encoding.operators(rows.chunk), self._lines[:, :-1], None, rows.root)
        d, along = np.zeros((len(given), size + 1)), np.zeros((z.shape[1], size + 1))
        self._slopes.slopes(z[given], d[:, :-1], rows.root[given])
        along[:, :-1] = rows.encoding.units_of_z * self._slopes.weights
        self._sums, factors = np.zeros((2, FOLDS + 1, size + 1, size + 1 + y.shape[1])), along.T @ along
        for fold in np.unique(rows.folds):
            h, own = self._lines[rows.folds == fold], rows.folds[given] == fold
            self._sums[0, fold] = np.hstack([h.T @ h, h.T @ y[rows.folds == fold]])
            if len(of_fold := d[own]):
                cross = [(of_fold.T @ one * along.T).sum(axis=1) for one in slopes[own].swapaxes(0, 1)]
                self._sums[1, fold] = np.column_stack([of_fold.T @ of_fold * factors, *cross])

    @classmethod
    def of(cls, rows: SlopeRows, design: Design) -> "SlopePilot":
        return cls(rows, rows.plain.drawn(design))

    @np.errstate(all="ignore")
    def outcome(self, gradient_weight: float, near: Outcome | None = None) -> Outcome:
        """At the best ridge. The weights are the mean of those of the folds."""
        sums, folds, y = self._sums[0] + gradient_weight * self._sums[1], self._rows.folds, self._rows.sides[1]
        size, total = self._lines.shape[1], sums.sum(axis=0)
        penalties = np.append(np.ones(size - 1), 1e-6) * total[:-1].trace() / size

        @cache
        def trial(at: int) -> Outcome:
            losses, weights = np.zeros(len(y)), []
            for fold in range(FOLDS):
                gram, rhs = np.hsplit(total - sums[fold], [size])
                weights.append(solved(gram, rhs, _RIDGES[at] * penalties))
                losses[folds == fold] = np.square(self._lines[folds == fold] @ weights[-1] - y[folds == fold]).mean(1)
                losses[folds < 0] += np.square(self._lines[folds < 0] @ weights[-1] - y[folds < 0]).mean(1) / FOLDS
            return Outcome(np.nan_to_num(losses, nan=1e30, posinf=1e30), np.mean(weights, axis=0), at)

        return downhill(trial, near.ridge if near else len(_RIDGES) // 2, len(_RIDGES))

    def best_gradient_weight(self) -> float:
        """The first, unless another is clearly better."""
        outcomes = {weight: self.outcome(weight) for weight in _GRADIENT_WEIGHTS}
        best, usual = min(outcomes, key=lambda weight: outcomes[weight].loss), _GRADIENT_WEIGHTS[0]
        return best if outcomes[best].beats(outcomes[usual], _MARGIN) else usual

    def gradients(self, outcome: Outcome) -> np.ndarray:
        """Its own, for all rows, as in `sides`."""
        rows = self._rows
        found = self._slopes.gradients(rows.chunk.z, np.nan_to_num(outcome.weights[:-1]))
        return found.reshape(len(found), len(rows.targets), -1) * rows.encoding.units_of_z.T * rows.root[:, None, None]

    @np.errstate(all="ignore")
    def disagreements(self) -> list[tuple[int, int, float]]:
        """A target, an input, and about how many times its gradient is the slope that the values alone show.

        A rough target has steeper gradients too, but not along that slope. Where the inputs hardly move in some
        direction, the slope means little, but then the gradients do no harm.
        """
        _, _, given, slopes = self._rows.sides
        if self.outcome(1.0).loss < _PLAINLY_WORSE * (of_values := self.outcome(0.0)).loss:
            return []
        shown = self.gradients(of_values)[given]
        squares = np.square(shown).sum(axis=0)
        factors = (shown * slopes).sum(axis=0) / squares
        errors = np.linalg.norm(shown * (slopes - factors * shown), axis=0) / squares
        is_off = (factors < 1 / _PLAINLY_OFF) | (factors > _PLAINLY_OFF)
        is_off &= (abs(factors - 1) > _STANDARD_ERRORS * errors) & (squares > of_values.loss / 2)
        places = sorted(np.argwhere(is_off).tolist(), key=lambda at: -squares[tuple(at)])
        return [(int(self._rows.targets[target]), column, float(factors[target, column])) for target, column in places]


@dataclass(frozen=True)
class Tried:
    design: Design
    outcome: Outcome


class SlopeSearch:
    def __init__(self, rows: SlopeRows, settings: GroupSettings, gradient_weight: float) -> None:
        self._rows, self._settings, self._gradient_weight = rows, settings, gradient_weight
        self.losses: list[float] = []
        self._near: Outcome | None = None

    def best(self) -> Tried:
        """The first that it tries is a plain layer. Then each activation climbs on its own."""
        given = self._settings
        activations = _SMOOTH if given.activation == "auto" else (given.activation,)
        gains = _GAINS if given.gain == "auto" else (given.gain,)
        plain = self._tried(Design(activations[0], "normal", 1.0 if given.gain == "auto" else given.gain))
        starts = (
            min((self._tried(self._rows.design(name, gain)) for gain in gains), key=_loss) for name in activations
        )
        return min(plain, *map(self._climbed, starts), key=_loss)

    def directions(self, tried: Tried) -> Gradients:
        """From the rows' own gradients, or else from the pilot's."""
        slopes, units = self._rows.sides[3], self._rows.encoding.units_of_z.T
        if not len(slopes) or self._gradient_weight <= min(_GRADIENT_WEIGHTS):
            slopes = SlopePilot.of(self._rows, tried.design).gradients(tried.outcome)
        return Gradients.of_slopes(slopes / np.where(units > 0, units, np.inf))

    def _climbed(self, current: Tried) -> Tried:
        for _ in range(_ROUNDS):
            before, gradients = current, self.directions(current)
            metrics = (gradients.metric(self._rows.plain, *one) for one in product(_POWERS, (False, True)))
            current = self._best_of(current, [{"metric": metric, "is_learnt": True} for metric in metrics])
            if self._settings.gain == "auto":
                current = self._best_of(current, [{"gain": current.design.gain * step} for step in _STEPS_OF_A_GAIN])
            current = self._best_of(current, [{"sparse_share": 0.0 if current.design.sparse_share else 0.3}])
            if _loss(current) >= (1 - _WORTH_A_ROUND) * _loss(before):
                break
        return current

    def _best_of(self, current: Tried, changes: list[dict[str, Any]]) -> Tried:
        self._near = current.outcome
        return min(current, *(self._tried(replace(current.design, **change)) for change in changes), key=_loss)

    def _tried(self, design: Design) -> Tried:
        pilot = SlopePilot.of(self._rows, design)
        self._near = outcome = pilot.outcome(self._gradient_weight, self._near)
        self.losses.append(outcome.loss)
        return Tried(design, outcome)


def _loss(tried: Tried) -> float:
    return tried.outcome.loss
