"""Trial networks, scored on rows that they were not fitted to. All of it is collective."""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Spans
from elmmpi.data.copies import by_chance, what_is_copied
from elmmpi.data.holdout import block_length, most_scored_rows, spread_blocks
from elmmpi.data.summaries import hash_numbers
from elmmpi.data.table import Block, Table
from elmmpi.linalg.backends import blas
from elmmpi.linalg.ridge import damping_for
from elmmpi.linalg.tiles.cholesky import Breakdown
from elmmpi.model.calibration import THRESHOLD, Calibration, as_sketched, split_off_novelty, usual_and_far
from elmmpi.model.feed import Chunk, Encoding
from elmmpi.model.layer import SharedLayer
from elmmpi.model.metrics import Tally
from elmmpi.model.neurons.designs import is_taught
from elmmpi.model.record import Forecast, Point
from elmmpi.parallel.team import Team
from elmmpi.solvers.job import Job, Run, Search
from elmmpi.solvers.solver import Optimum, Solver
from elmmpi.solvers.sums import Fit
from elmmpi.training.scoring import scored_chunks
from elmmpi.training.tuning.fitted_windows import FittedWindows

_FRACTIONS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
_MOST_OUTPUTS_FOR_A_CURVE = 100
_LEAST_RIDGE = 1e-11

_NEURONS_AT_ONCE = 512
_SHOWN_COVERAGE, _NEGLIGIBLE = 0.9, 1e-3


def own_outputs(team: Team, encoding: Encoding) -> slice:
    """Those whose scores a rank judges. The ranks share targets and labels, but classes compete with each other."""
    place, count = (team.rank - team.root, team.size) if encoding.classes is None else (0, 1)
    return slice(encoding.outputs * place // count, encoding.outputs * (place + 1) // count)


@dataclass(frozen=True)
class Trial:
    """The rows with weight, as scored by networks of several sizes. The last is the whole network."""

    team: Team
    encoding: Encoding
    sizes: Sequence[int]
    scores: np.ndarray
    """(k, sizes, own outputs)"""
    y: np.ndarray
    """As in a chunk, but only for those outputs."""
    weight: np.ndarray
    leverage: np.ndarray
    """(k,), in the whole network, as a `Sketch` gives it."""
    fit: Fit | None = None
    """If its errors count too. An equation's few conditions stay fitted, and its other rows may be content with 0."""
    context: np.ndarray | None = None
    """Of a forecast's rows, whose scores and y are then levelled."""
    fitted_windows: FittedWindows | None = None
    """Of a forecast's whole network."""

    def point(self, which: int = -1) -> Point:
        """Its place on a curve. There must be a row."""
        encoding, scores, y, losses = self.encoding, self.scores[:, which], self.y, self.losses(which)
        if encoding.classes is not None:
            figure = {"error": Tally.of(encoding, scores, y, self.weight).metrics()["error"]}
        elif encoding.multilabel:
            figure = {"error": float(self._of_all(self._mean((scores > THRESHOLD) != y)).mean())}
        else:
            figure = {"rmse": math.sqrt(self._squares(which).mean())}
        if encoding.window and self.context is not None:
            losses = _as_one(losses.reshape(encoding.window.future, -1).mean(axis=0))
        return {"loss": float(losses.mean()) if np.isfinite(losses).all() else math.inf} | figure

    def losses(self, which: int = -1) -> np.ndarray:
        """(c,) mean squared errors, which are far steadier than an error rate.

        Each target counts by its own variance. For classes they are those of the probabilities, the Brier score: raw
        scores lose by being too small or too large.
        """
        encoding, scores, y = self.encoding, self.scores[:, which], self.y
        if encoding.classes is not None:
            probabilities = Calibration.fitted(encoding, scores, y, self.weight).probabilities(scores, False)
            return self._mean(np.square(probabilities - encoding.targets(y)))
        errors = self._squares(which)
        if encoding.multilabel:
            return errors
        if self.fitted_windows:
            errors = self.fitted_windows.losses(errors)
        if fit := self.fit:
            return (errors * fit.weight + fit.errors) / np.where(fit.total_squares > 0, fit.total_squares, fit.weight)
        variance = self._of_all(self._mean(np.square(y - self._mean(y))) * (np.ptp(y, axis=0) > 0))
        return errors / np.where(variance > 0, variance, np.inf if variance.any() else 1)

    def with_scores(self, other: "Trial", taken: np.ndarray) -> "Trial":
        """Those of another trial, for the outputs that are `taken`."""
        scores = np.where(taken[own_outputs(self.team, self.encoding)], other.scores, self.scores)
        mine, theirs = self.fitted_windows, other.fitted_windows
        return replace(self, scores=scores, fitted_windows=mine and theirs and mine.with_outputs(theirs, taken))

    def calibration(self, of_far_fewer_rows: bool) -> Calibration:
        usual, far = usual_and_far(leverage := np.nan_to_num(self.leverage, nan=1e100, posinf=1e100))
        window, lanes, powers = self.encoding.window, None, None
        if window and window.powers:
            of_a_row = np.mean(window.powers) if window.shared else window.powers
            powers = np.resize(of_a_row, self.encoding.outputs)[own_outputs(self.team, self.encoding)]
        if window and window.shared and self.context is not None:
            lanes = self.context[:, -1:] == np.arange(window.lanes)
        own = Calibration.fitted(
            self.encoding, self.scores[:, -1], self.y, self.weight, leverage / usual, of_far_fewer_rows, lanes, powers
        )
        if self.encoding.classes is None:
            parts = {name: values for name, values in vars(own).items() if isinstance(values, np.ndarray)}
            own = replace(own, **{name: self._of_all(values.T).T for name, values in parts.items()})  # type: ignore[arg-type]
        if self.fitted_windows:
            own = own.widened(self.fitted_windows.widening(self._squares(-1)))
        return replace(own, leverage=np.array([usual, far])).without_idle_parts()

    def forecast(self, calibration: Calibration) -> Forecast | None:
        """Its errors by horizon, and the last one that was judged."""
        if self.context is None or not (window := self.encoding.window):
            return None
        scores, y = (self._of_all(values.T).T for values in (self.scores[:, -1], self.y))
        by_horizon = Tally.of(self.encoding, scores, y, self.weight, context=self.context).metrics()["by_horizon"]
        lane, coverage = int(self.context[-1, -1]), min(_SHOWN_COVERAGE, len(y) / (len(y) + 1))
        scores, novelty = np.tile(scores[-1], (window.lanes, 1)), np.ones(window.lanes)
        half = calibration.half_widths(coverage, novelty, scores)
        lines = (window.forecast(scores + way * half)[0, :, lane].tolist() for way in (-1, 0, 1))
        return Forecast(by_horizon=by_horizon, target=lane, coverage=coverage, example=list(lines))

    def _squares(self, which: int) -> np.ndarray:
        return self._of_all(self._mean(np.square(self.scores[:, which] - self.y)))

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return self.weight / self.weight.sum() @ values

    def _of_all(self, own: np.ndarray) -> np.ndarray:
        return self.team.stacked(own, own_outputs(self.team, self.encoding).start, self.encoding.outputs)


def _as_one(losses: np.ndarray) -> np.ndarray:
    """About the geometric mean, for the channels of a forecast. Their variances say little about what can be known."""
    with np.errstate(divide="ignore"):
        return np.exp(np.log(losses + _NEGLIGIBLE * losses.mean()).mean(keepdims=True)) / (1 + _NEGLIGIBLE)


def curve_sizes(run: Run) -> list[int]:
    has_curve = run.encoding.outputs <= _MOST_OUTPUTS_FOR_A_CURVE and not run.is_per_target
    return sorted({math.ceil(fraction * run.neurons) for fraction in (_FRACTIONS if has_curve else (1,))})


class HeldOutJudge:
    """Judges by rows that are not in the sums: validation rows, or training rows that are held out."""

    def __init__(self, solver: Solver, table: Table, rows: Spans, counts_the_fit: bool = False) -> None:
        """Of too many rows, it takes some from all over them."""
        self._solver, self._table, self._counts_the_fit = solver, table, counts_the_fit
        self._rows = spread_blocks(rows, most_scored_rows(solver.run.encoding.outputs))

    @property
    def mean_diagonal(self) -> float:
        return self._solver.mean_diagonal

    def trial(self, ridge: float) -> Trial | None:
        """None if the factorisation breaks down."""
        try:
            return self.examine(self._solver.trial(ridge))
        except Breakdown:
            return None

    def with_sizes(self, ridge: float, trial: Trial) -> Trial:
        return trial

    def examine(self, optimum: Optimum) -> Trial:
        solver, fit, sizes = self._solver, optimum.fit, curve_sizes(self._solver.run)
        team, encoding = solver.sums.team, solver.run.encoding
        fits = [*(solver.smaller_fits(optimum.solution, sizes[:-1]) if sizes[:-1] else ()), (fit.weights, fit.bias)]
        sizes = sizes[-len(fits) :]
        assert fit.sketch
        weights, bias = map(np.hstack, zip(*fits, (fit.sketch.weights, fit.sketch.bias), strict=True))
        own, parts = own_outputs(team, encoding), []
        scored = scored_chunks(team, solver.hidden, encoding, weights, bias, self._table, self._rows)
        for chunk, outputs, places in scored:
            scores, leverage = split_off_novelty(outputs)
            scores = scores.reshape(len(chunk), len(sizes), encoding.outputs)
            scores, y = (encoding.levelled(values, chunk.context) for values in (scores, chunk.y))
            found = (
                scores,
                y,
                chunk.weight,
                leverage,
                chunk.y[:, :0] if chunk.context is None else chunk.context,
                places,
            )
            shard = solver.hidden.team
            for scores, y, weight, *others in (
                [found] if shard is team else team.collect([found] if shard.is_root else [])
            ):
                parts.append([values[weight > 0] for values in (scores[:, :, own], y[:, own], weight, *others)])
        *arrays, places = map(np.concatenate, zip(*parts, strict=True))
        scores, y, weight, leverage, context = (values[np.argsort(places)] for values in arrays)
        trial = Trial(team, encoding, sizes, scores, y, weight, leverage, fit if self._counts_the_fit else None)
        if encoding.window and context.size:
            return replace(trial, context=context, fitted_windows=FittedWindows.of(encoding.window, fit, weight))
        return trial


class WithoutPilotRows(Table):
    """A table in which the rows that taught a layer of release 0.2.0 have no weight, since they would flatter it."""

    def __init__(self, table: Table, up_to: int) -> None:
        super().__init__(table.files, table.skip_missing, table.fades)
        self._up_to = up_to

    def blocks(self, wanted: Spans) -> Generator[Block, None, None]:
        for block in super().blocks(wanted):
            weight = block.rows.weight * ~is_taught(hash_numbers(block.rows.x), self._up_to)
            yield replace(block, rows=replace(block.rows, weight=weight))


class NeedsHeldOutRows(Exception):
    """At this ridge, rounding has a say in the errors. So only the solver's own trials can tell them."""

    def __init__(self, job: Job, ridge: float) -> None:
        self.job, self.ridge = job, ridge


class CrossValidationJudge:
    """Judges by every training row, each left out in turn with its neighbours or with its group."""

    def __init__(self, solver: Solver, table: Table, search: Search) -> None:
        run, self._solver = solver.run, solver
        self._team, self._hidden, self._run = solver.sums.team, solver.hidden, run
        self._own = own_outputs(self._team, run.encoding)
        self._rows, self._judging, self._blocks = self._team.on_root(lambda: _rows_to_leave_out(run, table, search))
        self._products = self._products_of(run.neurons)
        self.mean_diagonal = self._team.broadcast(float(np.trace(self._products)) / run.neurons)

    def trial(self, ridge: float) -> Trial | None:
        if len(np.unique(self._blocks)) < 2:
            return None
        if ridge < _LEAST_RIDGE * self.mean_diagonal and isinstance(self._solver.rows_for_a_second_pass(ridge), Table):
            raise NeedsHeldOutRows(self._solver.job, ridge)
        scores, leverage = self._left_out(self._products, ridge)
        if not ridge:  # the model's leverage will come from a damped factor
            leverage = self._left_out(self._products, damping_for(ridge, self.mean_diagonal))[1]
        y, weight = self._rows.y[self._judging, self._own], self._rows.weight[self._judging]
        return Trial(self._team, self._run.encoding, [self._run.neurons], scores[:, None], y, weight, leverage)

    def with_sizes(self, ridge: float, trial: Trial) -> Trial:
        sizes = curve_sizes(self._run)
        smaller = [self._left_out(self._products_of(size), ridge)[0] for size in sizes[:-1]]
        return replace(trial, sizes=sizes, scores=np.stack([*smaller, trial.scores[:, -1]], axis=1))

    def _products_of(self, neurons: int) -> np.ndarray:
        return row_products(self._team, self._hidden, self._rows, neurons, self._run.intercept)

    def _left_out(self, products: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
        """The scores and the leverages of the rows that may judge."""
        encoding, rows, intercept = self._run.encoding, self._rows, self._run.intercept
        shift, ridge = encoding.target_shift * intercept, max(ridge, _LEAST_RIDGE * (self.mean_diagonal or 1))

        def both() -> tuple[np.ndarray, np.ndarray]:
            y = encoding.targets(rows.y) + encoding.target_shift - shift
            scores, leverage = left_out_scores(products, y, rows.weight, ridge, intercept, self._blocks)
            return shift + scores[self._judging], as_sketched(leverage[self._judging])

        scores, leverage = self._team.on_root(both)
        return scores[:, self._own].copy(), leverage


def _rows_to_leave_out(run: Run, table: Table, search: Search) -> tuple[Chunk, np.ndarray, np.ndarray]:
    """Those with weight, which of them may judge, and the number of the block that each is left out with."""
    raw = [block.rows for block in table.blocks(search.rows)]
    values, copied = (
        np.vstack([run.encoding.encode(rows).values for rows in raw]),
        np.vstack(list(map(what_is_copied, raw))),
    )
    may_judge = spans.holds(search.judging or search.rows, np.arange(len(values)))
    may_judge &= ~is_taught(np.concatenate([hash_numbers(rows.x) for rows in raw]), run.taught_up_to)
    groups = np.zeros(len(values)) if search.groups is None else search.groups
    weighs = values[:, -1] > 0
    values, copied, may_judge, groups = values[weighs], copied[weighs], may_judge[weighs], groups[weighs]

    _, first, which, counts = np.unique(
        hash_numbers(copied), return_index=True, return_inverse=True, return_counts=True
    )
    are_copies = len(first) < len(which) and not by_chance(copied, len(which), (counts[which] - 1).mean())
    originals = first[which] if are_copies else np.arange(len(values))
    if search.groups is None:
        distinct, place = np.unique(originals, return_inverse=True)
        groups = place // block_length(len(distinct), run.encoding.class_count)
    may_judge &= ~np.isin(originals, originals[np.logical_not(may_judge)])

    # Equal rows that are left out together become one heavier row.
    keyed = np.column_stack([originals, values[:, :-1]])
    _, first, which = np.unique(keyed, axis=0, return_index=True, return_inverse=True)
    values[first, -1] = np.bincount(which.ravel(), values[:, -1])
    kept = np.sort(first)
    return Chunk(values[kept], run.encoding.steps.width), may_judge[kept], groups[kept]


Judge = HeldOutJudge | CrossValidationJudge


def row_products(team: Team, hidden: SharedLayer, rows: Chunk, neurons: int, intercept: bool) -> np.ndarray:
    """The weighted n × n matrix HHᵀ of the first neurons, centred if there is an intercept. Collective."""
    backend, origin = hidden.backend, hidden.span[0]
    products = backend.zeros((len(rows), len(rows)))
    own = spans.within([hidden.span], 0, neurons) if hidden.team.root == team.root else []
    share = intercept * rows.weight / rows.weight.sum()
    z, share, root = map(backend.put, (rows.z, share[None], np.sqrt(rows.weight)[:, None]))
    for start, stop in spans.pieces(own, _NEURONS_AT_ONCE):
        h = hidden.kernel(hidden.own.part(start - origin, stop - origin)).outputs(z)
        h -= share @ h
        h *= root
        backend.add_product(columns := h.T, columns, products)
    return team.sum(backend.get(backend.symmetric(products)))


def left_out_scores(
    products: np.ndarray, y: np.ndarray, weight: np.ndarray, ridge: float, intercept: bool, blocks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For the rows of each number in `blocks`: their (n, c) scores and (n,) leverages in the optimum on all others.

    With A = (K + λI)⁻¹, the errors of a block B that was left out are (A_BB)⁻¹·(A·y)_B, and its leverages are on the
    diagonal of (A_BB)⁻¹/λ − I. As in a `Sketch`, they are relative to the mean of the rows that were fitted.
    """
    root = np.sqrt(weight)
    inverse = blas.inverse(products + ridge * np.eye(len(y)))
    if intercept:
        pulled = inverse @ root
        inverse -= np.outer(pulled, pulled / (root @ pulled))
    errors, leverage = inverse @ (root[:, None] * y), np.empty(len(y))
    for block in (np.flatnonzero(blocks == number) for number in np.unique(blocks)):
        own = inverse[np.ix_(block, block)]
        errors[block] = np.linalg.solve(own, errors[block])
        of_the_mean = intercept / max(weight.sum() - weight[block].sum(), 1e-300)
        leverage[block] = (np.linalg.inv(own).diagonal() / ridge - 1) / weight[block] - of_the_mean
    mean = (len(y) - intercept - ridge * inverse.trace()) / weight.sum()
    return y - errors / root[:, None], np.maximum(leverage, 0) / (mean if mean > 0 else 1)
