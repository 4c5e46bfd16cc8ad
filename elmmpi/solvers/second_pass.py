"""The precision of a QR solve, by shifted CholeskyQR (Fukaya et al. 2020). All of it is collective.

G has the square of H's condition. With R₁ᵀR₁ = G + s·I and W₁ from the first pass, the rows are streamed again as
Q = H·R₁⁻¹, beside their residuals r = Y − H·W₁. Then W = W₁ + R₁⁻¹V, where (QᵀQ + λP)·V = Qᵀr − λR₁⁻ᵀW₁ and
P = R₁⁻ᵀR₁⁻¹. Where it matters, P is nearly I/s. So one factor of QᵀQ + (λ/s)·I and a few rounds give V.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Spans
from elmmpi.data.table import Table
from elmmpi.linalg.backends.cpu import Array
from elmmpi.linalg.ridge import Solution
from elmmpi.linalg.schur import TreeSolver
from elmmpi.linalg.tiles.bundle import Rectangle
from elmmpi.linalg.tiles.cholesky import Breakdown
from elmmpi.linalg.tiles.grid import Upper, factor_grid
from elmmpi.linalg.tiles.schedule import Schedule, build_tree
from elmmpi.linalg.tiles.substitution import substitute
from elmmpi.linalg.tiles.tiled import BlockVector, TiledMatrix
from elmmpi.model.feed import Encoding
from elmmpi.model.layer import SharedLayer
from elmmpi.solvers.factoring import read_tiles, supply_of
from elmmpi.solvers.gram import Fill, PrimalEquations, RowAdder
from elmmpi.solvers.job import Job, Run, SecondSums
from elmmpi.solvers.solver import Means
from elmmpi.solvers.sums import Fit, Sketch, Sums, placed_rows

_LEAST_SHARE, _CAUTIOUS_SHARE = 1e-15, 1e-11
"""Of s: the least ridge that QᵀQ bears, and one that stays well above the rounding of H itself."""
_MOST_ON_THE_DIAGONAL = 4.0
_MOST_ROUNDS, _FILTER_ROUNDS = 60, 16
_ROUNDING = 1e-27
"""Of the targets' squares: errors below this are no reason to fit more closely."""


class _Adder(RowAdder):
    """Adds the lines of Q. Its `factor` and its first `weights` lie within one shard."""

    def __init__(
        self,
        sums: Sums,
        hidden: SharedLayer,
        encoding: Encoding,
        factor: TiledMatrix,
        weights: np.ndarray,
        level: np.ndarray,
    ) -> None:
        schedule = Schedule(sums.gram.tiling, sums.gram.grid, sums.team.rank)
        super().__init__(sums, schedule, 1.0, replace(hidden, recomputes=False), encoding)
        self._factor, self._weights = factor, hidden.backend.put(weights)
        self._level = level - encoding.target_shift

    def _add_panel(self, panel: Array, side: np.ndarray) -> None:
        backend, shard, tiling = self._hidden.backend, self._hidden.team, self._factor.tiling
        backend.multiply(panel, self._weights, scores := backend.zeros((len(side), side.shape[1] - 1)))
        side[:, 1:] -= shard.sum(backend.get(scores)) + np.outer(side[:, 0], self._level)
        lines = BlockVector.from_blocks(shard, tiling, np.asfortranarray(backend.get(panel).T))
        substitute(self._factor, range(tiling.count), lines, transposed=True)
        panel[:] = backend.put(lines.to_blocks(shard.size).T)
        super()._add_panel(panel, side)

    def _add_gradients(self, fill: Fill, slopes: np.ndarray) -> None:
        """Here each of a row's d lines must be made."""
        backend, side = self._hidden.backend, self._side[: len(slopes)]
        of_neurons = fill(self._own, backend.zeros((len(slopes), len(self._hidden.own))), None)
        for column, unit in enumerate(self._encoding.units_of_z[:, 0].tolist()):
            side[:, 0], side[:, 1:], panel = 0, slopes[:, :, column], self._products.panel(len(slopes))
            if len(self._hidden.own):
                panel[:] = of_neurons * (unit * self._own.weights[column])
            self._add_panel(panel, side)


@dataclass(frozen=True)
class _Found:
    weights: BlockVector
    bias: np.ndarray
    errors: np.ndarray
    inner: Solution
    """That of QᵀQ, for its factor."""


class SecondPass:
    """R₁ need not come from all rows, so rows that were held out can usually follow."""

    def __init__(
        self, means: Means, like: Sums, hidden: SharedLayer, run: Run, record: SecondSums, first: Solution
    ) -> None:
        self._means, self._hidden, self._run, self._record, self._first = means, hidden, run, record, first
        gram = replace(like.gram, tiles={})
        gram.tiles.update({tile: gram.blank(tile) for tile in gram.mine(Upper(range(gram.tiling.count)))})
        self._sums = Sums(like.team, gram, record.centre, gram.backend.zeros(like.cross.shape), record.totals)

    @classmethod
    def begun(
        cls, means: Means, sums: Sums, hidden: SharedLayer, run: Run, equations: PrimalEquations, first: Solution
    ) -> "SecondPass":
        centre = equations.h_mean * run.intercept
        level = equations.bias(first.weights) + first.weights.weighted_sum(centre)
        record = SecondSums(first.damping, centre, level, equations.squares, [], np.zeros(sums.totals.shape))
        return cls(means, sums, hidden, run, record, first)

    @classmethod
    def resumed(cls, means: Means, sums: Sums, hidden: SharedLayer, run: Run) -> "SecondPass | None":
        if (saved := means.saver.second()) is None:
            return None
        (bundle, record), team, tiling = saved, sums.team, sums.gram.tiling
        every, outputs = Upper(range(tiling.count)), run.encoding.outputs
        factor = TiledMatrix(team, hidden.backend, tiling, factor_grid(team.ranks, every.tiles))
        weights = BlockVector(team, tiling, np.empty(0))
        read_tiles(bundle, "factor", factor, [(factor.grid, every)])
        with team.together():
            weights = weights.holding(bundle.read("weights", slice(*weights.span), slice(0, outputs)))
        first = Solution(weights, np.zeros(outputs), record.damping, record.damping, factor)
        second = cls(means, sums, hidden, run, record, first)
        gram, cross = second._sums.gram, second._sums.cross
        read_tiles(bundle, "gram", replace(gram, team=team), [(replace(gram.grid, first_rank=team.root), every)])
        with team.together():
            if hidden.team.root == team.root:
                cross[:] = hidden.backend.put(bundle.read("cross", hidden.columns, slice(0, 1 + outputs)))
        return second

    def serves(self, ridge: float) -> bool:
        """The rows that gave R₁ leave no more than about 1 on the diagonal of QᵀQ."""
        is_tame = self._sums.diagonal().max() <= _MOST_ON_THE_DIAGONAL
        return self._sums.team.broadcast(bool(is_tame and 4 * ridge <= self._record.damping))

    def stream(self, job: Job, table: Table, rows: Spans) -> None:
        """Those of the rows that it lacks."""
        if not (left := spans.without(rows, self._record.done)):
            return
        console, hidden, total = self._means.console, self._hidden, spans.total(left)
        if spans.total(self._record.done) < total:
            console.note("Second   pass over the rows, since the ridge is too small for the sums of one")
        weights = self._first.weights.to_blocks(hidden.team.size)
        adder = _Adder(self._sums, hidden, self._run.encoding, self._factor_of_the_shard(), weights, self._record.level)
        steps, settle = adder.steps(table, left)

        def save() -> None:
            done = spans.without(rows, settle())
            self._record = replace(self._record, done=done, totals=self._sums.totals)
            self._means.saver.save_second(job, table, self._matrices(), self._record)

        with console.phase("second pass"), console.meter("Second", total, "rows") as report:
            for remaining in self._means.saver.paced(steps, save):
                report(total - remaining)
            save()

    def solved(self, ridge: float, sketched: bool) -> tuple[Solution, Fit]:
        """Ridge 0 leaves out what H has only by rounding, as a pseudo-inverse does.

        But near that limit, a target without noise still gains digits. It takes them if they halve its error.
        """
        sums, outputs, damping = self._sums, self._run.encoding.outputs, self._record.damping
        plain = replace(self._run.encoding, target_shift=np.zeros(outputs))
        equations = PrimalEquations(replace(sums, shift=0 * sums.shift), plain, self._run.intercept)
        if ridge > _LEAST_SHARE * damping:
            found = self._found(equations, ridge / damping)
        else:
            cautious = self._found(equations, _CAUTIOUS_SHARE, _FILTER_ROUNDS)
            cautious.inner.factor.tiles.clear()
            bold = self._found(equations, _LEAST_SHARE)
            gains = sums.team.broadcast(cautious.errors > np.maximum(4 * bold.errors, _ROUNDING * self._record.squares))
            found = _Found(
                bold.weights.holding(np.where(gains, bold.weights.values, cautious.weights.values)),
                np.where(gains, bold.bias, cautious.bias),
                np.where(gains, bold.errors, cautious.errors),
                bold.inner if gains.any() or not sketched else self._inner(equations, _CAUTIOUS_SHARE),
            )
        weights = found.weights.to_blocks(self._hidden.team.size)
        sketch = self._sketch(equations, found.inner) if sketched else None
        fit = Fit(weights, found.bias, found.errors, equations.total_squares, equations.weight, sketch=sketch)
        return Solution(found.weights, np.zeros(outputs), ridge, 0.0, replace(self._first.factor, tiles={})), fit

    def _found(self, equations: PrimalEquations, share: float, filter_rounds: int = 0) -> _Found:
        """At the ridge share·s. Each filter round takes off the part of W that only the ridge holds in place."""
        inner, rhs = self._inner(equations, share), equations.system.rhs
        weights, v, left = self._first.weights.copy(), rhs.holding(0 * rhs.values), rhs.copy()  # left = Qᵀr − QᵀQ·V

        def take_a_step(fits: bool) -> float:
            pull = self._through_the_factor(weights.copy(), transposed=True).values
            wanted = fits * left.values - inner.damping * self._record.damping * pull
            step = inner.resolve(rhs.holding(wanted.copy()))
            v.values[:] += step.values
            left.values[:] -= wanted - inner.damping * step.values
            size = step.dots(step) / np.where(self._record.squares > 0, self._record.squares, 1)
            weights.values[:] += self._through_the_factor(step, transposed=False).values
            return rhs.team.broadcast(float(size.max()))

        last = np.inf
        for rounds in count():
            if (size := take_a_step(fits=True)) >= last / 2 or rounds == _MOST_ROUNDS:
                break
            last = size
        for _ in range(filter_rounds):
            take_a_step(fits=False)
        bias = self._record.level + equations.bias(v) - weights.weighted_sum(self._record.centre)
        return _Found(weights, bias, np.maximum(equations.squares - v.dots(rhs) - v.dots(left), 0), inner)

    def _inner(self, equations: PrimalEquations, share: float) -> Solution:
        team, gram = self._sums.team, self._sums.gram
        while True:
            try:
                tree = TreeSolver(gram.backend, equations.system, share, supply_of(self._sums))
                solved = tree.solve(team, build_tree(gram.tiling, team.size, flat=True))
                return Solution(solved.weights, np.zeros(0), share, share, solved.factor)
            except Breakdown:
                share *= 10

    def _sketch(self, equations: PrimalEquations, inner: Solution) -> Sketch:
        columns, bias, mean = equations.novelty_columns(inner)
        self._through_the_factor(columns, transposed=False)
        bias -= columns.weighted_sum(self._record.centre)
        return Sketch(columns.to_blocks(self._hidden.team.size), bias).over(mean)

    def _through_the_factor(self, vectors: BlockVector, transposed: bool) -> BlockVector:
        substitute(self._first.factor, range(vectors.tiling.count), vectors, transposed)
        return vectors

    def _factor_of_the_shard(self) -> TiledMatrix:
        factor, team, shard = self._first.factor, self._sums.team, self._hidden.team
        if shard.size == team.size:
            return factor
        every = Upper(range(factor.tiling.count))
        grids = [factor_grid(team.ranks[at : at + shard.size], every.tiles) for at in range(0, team.size, shard.size)]
        own = TiledMatrix(shard, factor.backend, factor.tiling, grids[(shard.root - team.root) // shard.size])
        for grid in grids:
            own.fetch(factor, [(grid, every)])
        return own

    def _matrices(self) -> dict[str, Iterator[Rectangle]]:
        sums, weights, is_first = self._sums, self._first.weights, self._hidden.team.root == self._sums.team.root
        return {
            "factor": self._first.factor.placed(),
            "weights": placed_rows(weights.values, weights.span[0]),
            "gram": sums.gram.placed() if is_first else iter(()),
            "cross": sums.placed_cross() if is_first else iter(()),
        }
