"""The usual form (eq 4): G = HᵀH is m × m, ranks own blocks of neurons, and rows stream past."""

from collections.abc import Generator, Sequence
from dataclasses import replace

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Span, Spans
from elmmpi.data.summaries import spaced
from elmmpi.data.table import Table
from elmmpi.linalg.backends import blas
from elmmpi.linalg.backends.cpu import RUN_ROWS, Array
from elmmpi.linalg.ridge import Solution
from elmmpi.linalg.schur import System
from elmmpi.linalg.tiles.products import PanelProducts
from elmmpi.linalg.tiles.schedule import Schedule
from elmmpi.linalg.tiles.substitution import substitute
from elmmpi.linalg.tiles.tiled import BlockVector
from elmmpi.model.feed import Chunk, Encoding, Feed
from elmmpi.model.layer import SharedLayer
from elmmpi.solvers.job import Job, Pass, Run, Search, rows_of
from elmmpi.solvers.problem import Problem
from elmmpi.solvers.solver import Earlier, Solver, Steps, shift_of, side_for_outputs, with_fresh_target_shift
from elmmpi.solvers.sums import Equations, Fit, SideSums, Sketch, Sums, pool_shards, random_signs

_TARGETS_AT_ONCE = 1024

_CHECKED_TARGETS = 32


class RowAdder:
    """Adds chunks of rows to the tiles of the schedule, or with sign −1 takes them out. Collective."""

    def __init__(self, sums: Sums, schedule: Schedule, sign: float, hidden: SharedLayer, encoding: Encoding) -> None:
        self._sums, self._sign, self._hidden, self._encoding = sums, sign, hidden, encoding
        backend, tiling = hidden.backend, sums.gram.tiling
        self._products = PanelProducts(
            sums.gram, schedule, hidden.chunk_rows, self._remade if hidden.recomputes else None
        )
        self._kernel, self._shift = hidden.rounded, backend.put(sums.shift, backend.dtype)
        if hidden.recomputes:
            tiles = sorted(schedule.held + schedule.passing)
            copies = hidden.copies([(tiling.edges[tile], tiling.edges[tile + 1]) for tile in tiles])
            self._others = {
                tile: hidden.kernel(layer, backend.dtype) for tile, layer in zip(tiles, copies, strict=True)
            }
        # Beside H stand a column of ones and the targets, all times the root of the row's weight.
        self._side = np.empty((hidden.chunk_rows, 1 + encoding.outputs), order="F")
        shape = len(hidden.own), min(1 + encoding.outputs, _TARGETS_AT_ONCE)
        self._scratch = None if backend.dtype == np.float64 else backend.zeros(shape, backend.dtype)
        self._totals = np.zeros((2, 1 + encoding.outputs))

    def add(self, chunk: Chunk) -> None:
        """The chunk's z is in the precision of the back end's products."""
        backend, side = self._hidden.backend, self._side[: len(chunk)]
        root_weight = np.sqrt(chunk.weight, out=side[:, 0])
        self._encoding.targets(chunk.y, out=side[:, 1:])
        is_weighted = (root_weight != 1).any()
        if is_weighted:
            side[:, 1:] *= root_weight[:, None]
        rounded_side = backend.put(side, backend.dtype)
        self._z, self._row_scale = backend.put(chunk.z), rounded_side[:, 0] if is_weighted else None

        panel = self._products.panel(len(chunk))
        self._kernel.outputs(self._z, panel, self._shift[self._hidden.columns], self._row_scale)
        self._products.add(panel, self._sign)
        self._add_cross(panel, rounded_side)
        if self._hidden.team.is_root:
            with np.errstate(over="ignore"):  # the sums are checked for overflow
                self._totals += [np.einsum("i,ij", root_weight, side), np.einsum("ij,ij->j", side, side)]

    def flush(self) -> None:
        """Make the sums whole."""
        pool_shards(self._sums)
        self._sums.totals = self._sums.totals + self._sign * self._sums.team.sum(self._totals)
        self._totals[:] = 0

    def _remade(self, tile: int, out: Array) -> Array:
        shift = self._shift[self._sums.gram.tiling.of(tile)]
        return self._others[tile].outputs(self._z, out, shift, self._row_scale)

    def _add_cross(self, panel: Array, side: Array) -> None:
        backend, cross = self._hidden.backend, self._sums.cross
        if self._scratch is None:
            backend.add_product(panel, side, cross, self._sign)
            return
        for start, stop in spans.pieces([(0, side.shape[1])], _TARGETS_AT_ONCE):
            product = self._scratch[:, : stop - start]
            backend.product_in_runs(panel, side[:, start:stop], product, self._sign)
            cross[:, start:stop] += product


class PrimalEquations(Equations):
    @np.errstate(over="ignore", invalid="ignore")  # the system refuses sums that have overflowed
    def __init__(self, sums: Sums, encoding: Encoding, intercept: bool) -> None:
        diagonal, totals, self._group_size = sums.diagonal(), sums.totals, sums.gram.team.size
        self._intercept, self._target_shift = intercept, encoding.target_shift
        self.weight = weight = float(totals[0, 0])
        h_excess, y_excess = sums.whole_cross(slice(1))[:, 0] / weight, totals[0, 1:] / weight
        self._h_mean, self._y_mean = sums.shift + h_excess, encoding.target_shift + y_excess
        self.total_squares = np.maximum(totals[1, 1:] - weight * y_excess**2, 0)
        self.squares = self.total_squares + (0 if intercept else weight * self._y_mean**2)
        """(c,): the squared errors of a network with no neurons."""

        # Centre G and T. Without an intercept, put the true means back in.
        u, v, y = [h_excess], [-weight * h_excess], [y_excess]
        if not intercept:
            u, v, y = [*u, self._h_mean], [*v, weight * self._h_mean], [*y, self._y_mean]
        own = np.array(sums.gram.backend.get(sums.cross[:, 1:]), order="F")
        rhs = BlockVector.from_blocks(sums.team, sums.gram.tiling, own)
        blas.multiply(np.column_stack(v)[slice(*rhs.span)], np.array(y), rhs.values, keep=1.0)
        mean_diagonal = max(float(np.mean(diagonal - weight * h_excess**2)), 0.0)
        self.system = System(
            np.column_stack(u), np.column_stack(v), None, rhs, diagonal, mean_diagonal, sums.gram.backend.dtype
        )

    def fit(self, solution: Solution, sketched: bool = False) -> Fit:
        """The training error follows from the sums: ‖Y − HW‖² = YᵀY − WᵀT − Wᵀ(T − GW)."""
        weights = solution.weights
        errors = np.maximum(self.squares - weights.dots(self.system.rhs) - solution.penalty, 0)
        fit = Fit(weights.to_blocks(self._group_size), self._bias(weights), errors, self.total_squares, self.weight)
        return replace(fit, sketch=self.novelty_sketch(solution)) if sketched else fit

    def novelty_sketch(self, solution: Solution) -> Sketch:
        """S = R⁻¹Ω. The training rows' leverages add up to tr(SᵀGS), which is m − λ‖S‖²."""
        factor = solution.factor
        columns = solution.weights.holding(random_signs(solution.weights.span, 0))
        substitute(factor, range(factor.tiling.count), columns, transposed=False)
        total = factor.tiling.size - solution.damping * columns.dots(columns).sum()
        bias = -columns.weighted_sum(self._h_mean) * self._intercept
        return Sketch(columns.to_blocks(self._group_size), bias).over(total / self.weight)

    def smaller_fits(self, solution: Solution, sizes: Sequence[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """A leading corner of R is their factor, so each needs only the start of R⁻ᵀT."""
        factor, tiles, forward = solution.factor, range(solution.factor.tiling.count), self.system.rhs.copy()
        substitute(factor, tiles, forward, transposed=True)
        cut = forward.holding(np.hstack([forward.values * (np.arange(*forward.span) < n)[:, None] for n in sizes]))
        substitute(factor, tiles, cut, transposed=False)
        parts = (cut.holding(part) for part in np.hsplit(cut.values, len(sizes)))
        return [(part.to_blocks(self._group_size), self._bias(part)) for part in parts]

    def with_bias(self, solution: Solution) -> np.ndarray:
        """(m + 1, c): the weights above the bias for the shifted targets, as the iterative method has them."""
        return np.vstack([solution.weights.whole(), self._bias(solution.weights) - self._target_shift])

    def precondition(self, solution: Solution, gradient: np.ndarray) -> np.ndarray:
        """M⁻¹·gradient, for M the matrix of [H, 1] with the ridge. Centring has eliminated its last row."""
        of_bias = gradient[-1] * self._intercept
        step = solution.resolve_whole(gradient[:-1] - np.outer(self._h_mean, of_bias))
        return self._uncentred(step, of_bias / self.weight)

    def sketch(self, solution: Solution, directions: int) -> np.ndarray:
        """(m + 1, directions) random columns S, with S·Sᵀ = M⁻¹ on average."""
        factor = solution.factor
        random = np.random.default_rng(0).standard_normal((factor.tiling.size + 1, directions)) / np.sqrt(directions)
        columns = BlockVector.of(factor.team, factor.tiling, random[:-1])
        substitute(factor, range(factor.tiling.count), columns, transposed=False)
        return self._uncentred(columns.whole(), random[-1] / np.sqrt(self.weight))

    def _uncentred(self, weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
        return np.vstack([weights, (bias - self._h_mean @ weights) * self._intercept])

    def _bias(self, weights: BlockVector) -> np.ndarray:
        return self._y_mean - weights.weighted_sum(self._h_mean) if self._intercept else np.zeros_like(self._y_mean)


class PrimalSolver(Solver):
    problem_kind = Problem

    @classmethod
    def can_reuse(cls, run: Run, span: Span, old: Job) -> bool:
        return span == (0, run.neurons) or old.run.row_sum == run.row_sum

    @classmethod
    def plan(cls, run: Run, search: Search | None, reused: Earlier, others: Earlier) -> Job:
        job = replace(missing_work(run, reused), search=search)
        return replace(job, passes=with_rows_last(job.passes, job.held_out))

    @classmethod
    def placement(cls, run: Run, span: Span, old: Run) -> tuple[int, float]:
        return span[0], run.fade_since(old)

    @classmethod
    def factored_size(cls, run: Run, span: Span, old: Run) -> int:
        return span[1] if old.row_sum == run.row_sum else 0

    def _waiting_passes(self) -> int:
        return 1 if self.job.held_out else 0

    @property
    def _summed(self) -> Table:
        """The rows that the job's passes count."""
        return self.means.table

    def _steps(self, current: Pass, schedule: Schedule) -> Steps:
        hidden, encoding = self.hidden, self.run.encoding
        feed = Feed(self.sums.team, hidden.team, self._summed, current.spans, encoding, hidden.chunk_rows)
        adder = RowAdder(self.sums, schedule, current.sign, hidden, encoding)

        def steps() -> Generator[int, None, None]:
            for chunk in feed.chunks(hidden.backend, hidden.backend.dtype):
                adder.add(chunk)
                yield feed.rows_left

        def settle() -> Spans:
            adder.flush()
            return feed.remaining()

        return steps(), settle

    def _new_equations(self) -> PrimalEquations:
        return PrimalEquations(self.sums, self.run.encoding, self.run.intercept)

    def _rounding_error(self, solution: Solution, cancellation: float) -> float:
        encoding, sample = self.run.encoding, self.means.probe()[:RUN_ROWS]
        assert sample.y is not None
        if encoding.classes is None:
            checked = spaced(sample.y.shape[1], _CHECKED_TARGETS)
            outputs = spaced(encoding.outputs, sample.y.shape[1])[checked]
            y = sample.y[:, checked] - encoding.target_shift[outputs]
        else:
            outputs = spaced(encoding.outputs, _CHECKED_TARGETS)
            y = 1.0 * (encoding.encode_y(sample.y) == outputs)
        weights = solution.weights.holding(solution.weights.values[:, outputs]).whole()
        z = encoding.steps.apply(sample.x, backend=self.hidden.backend)
        error = rounding_error(self.sums, self.hidden, solution, weights, z, y, self.run.rows)
        # Subtracted rows were rounded twice. Wild ones count in full, which overstates many ordinary ones.
        return error * (1 + cancellation)


def missing_work(run: Run, reused: Earlier) -> Job:
    covered, shift = tuple(span for span, _ in reused), shift_of(run, reused)
    if covered == ((0, run.neurons),):
        return _other_rows(run, reused[0][1], shift)
    # All neurons see all rows again, so the side sums come anew at no cost worth saving.
    lost = max((_lost_trace(run, old) for _, old in reused), default=0.0)
    targets = run.encoding.outputs if run.encoding.classes is None else 0
    subtracted = (0.0, lost, *[0.0] * targets) if lost else ()
    passes, side_sums = (Pass([(0, run.rows)], known=covered),), SideSums.empty(shift, run.encoding.outputs)
    return Job(with_fresh_target_shift(run), passes, side_sums, subtracted=subtracted)


def with_rows_last(passes: Sequence[Pass], held_out: Spans) -> tuple[Pass, ...]:
    """These rows stay out of the sums until the last pass. Where they are in already, they are subtracted."""
    first, in_sums = [], held_out
    for one in passes:
        if one.sign > 0 and not one.known:
            in_sums = spans.without(in_sums, one.spans)
            one = replace(one, spans=spans.without(one.spans, held_out))
        first.append(one)
    return tuple(one for one in (*first, Pass(in_sums, sign=-1), Pass(held_out)) if one.spans)


def _other_rows(run: Run, before: Job, shift: np.ndarray) -> Job:
    """The same neurons, with files to add and to subtract."""
    old = before.run
    had, has, fade = set(old.digests), set(run.digests), run.fade_since(old)
    leaving = tuple(file.faded(fade) for file in old.files if file.digest not in has)
    added = rows_of(run.files, has - had)
    passes = Pass(added), Pass(spans.union([(run.rows, run.rows + sum(file.rows for file in leaving))]), sign=-1)

    cross, totals = (
        fade * side_for_outputs(run, old, sums)
        for sums in (before.side_sums.cross[: run.neurons], before.side_sums.totals)
    )
    lost = before.subtracted and (before.subtracted[0], _lost_trace(run, before), *before.subtracted[2:])
    return Job(run, passes, SideSums(shift, cross, totals), leaving, tuple(fade * size for size in lost))


def _lost_trace(run: Run, old: Job) -> float:
    """What has been subtracted from the trace of an earlier G, as if it had the neurons of `run`."""
    return sum(old.subtracted[1:2]) * run.neurons / old.run.neurons


class _Applied(PanelProducts):
    """Multiplies each tile of the product with W, in place of adding it to the sums."""

    def start(self, weights: np.ndarray) -> Array:
        self._weights, self._result = self._gram.backend.put(weights), self._gram.backend.zeros(weights.shape)
        return self._result

    def _take(self, i: int, j: int, product: Array) -> None:
        self._gram.add_tile_times((i, j), self._gram.blank((i, j)) + product, self._weights, self._result)


def rounding_error(
    sums: Sums, hidden: SharedLayer, solution: Solution, weights: np.ndarray, z: np.ndarray, y: np.ndarray, rows: int
) -> float:
    """The RMS error of the scores, relative to their spread, from a sample of rows and of shifted targets. Collective.

    The sample's share of the gradient G·W − T is computed both ways. Rounding errors of different rows are
    independent, so the difference grows with the root of the rows. The factor turns it into an error of W.
    """
    group, own, backend, gram = hidden.team, hidden.columns, hidden.backend, sums.gram
    shift, dtype = sums.shift[own], backend.dtype
    products = _Applied(gram, Schedule(gram.tiling, gram.grid, group.rank), len(z))
    applied, rounded = products.start(weights), products.panel(len(z))
    hidden.rounded.outputs(backend.put(z, dtype), rounded, backend.put(shift, dtype))
    products.add(rounded, 1.0)

    put, get = backend.put, backend.get
    h, difference = hidden.exact.outputs(put(z), shift=put(shift)), get(applied)
    scores = group.sum(get(h @ put(weights[own])))
    difference[own] -= get(rounded.T @ put(y, dtype) + h.T @ put(scores - y))
    difference = sums.team.broadcast_array(group.sum(difference), sums.team.root)
    difference *= sums.totals[0, 0] / rows * np.sqrt(rows / len(z))
    moved = group.sum(get(h @ put(solution.resolve_whole(difference)[own])))
    spread = scores.std(axis=0)
    return sums.team.broadcast(float(np.sqrt(np.mean((moved / np.where(spread > 0, spread, 1)) ** 2))))
