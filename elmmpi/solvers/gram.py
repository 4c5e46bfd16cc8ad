"""The sums of the usual form: adding rows to G and T, and the equations that they make."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace

import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.spans import Spans
from elmmpi.data.table import Table
from elmmpi.linalg.backends import blas
from elmmpi.linalg.backends.cpu import Array
from elmmpi.linalg.ridge import Solution
from elmmpi.linalg.schur import System
from elmmpi.linalg.tiles.products import PanelProducts
from elmmpi.linalg.tiles.schedule import Schedule
from elmmpi.linalg.tiles.substitution import substitute
from elmmpi.linalg.tiles.tiled import BlockVector
from elmmpi.model.feed import Chunk, Encoding, Feed
from elmmpi.model.layer import SharedLayer
from elmmpi.model.slopes import Slopes
from elmmpi.solvers.sums import Equations, Fit, Sketch, Steps, Sums, pool_shards, random_signs

_TARGETS_AT_ONCE = 1024

Fill = Callable[[Slopes, Array, Array], Array]
"""Writes some neurons' part of a panel into an array, given their shift."""


class RowAdder:
    """Adds chunks of rows to the tiles of the schedule, or with sign −1 takes them out. Collective.

    Each row makes one line of H, and its gradient d more.
    """

    def __init__(self, sums: Sums, schedule: Schedule, sign: float, hidden: SharedLayer, encoding: Encoding) -> None:
        self._sums, self._sign, self._hidden, self._encoding = sums, sign, hidden, encoding
        backend, tiling = hidden.backend, sums.gram.tiling
        self._products = PanelProducts(
            sums.gram, schedule, hidden.chunk_rows, self._remade if hidden.recomputes else None
        )
        self._own, self._shift = hidden.slopes(dtype=backend.dtype), backend.put(sums.shift, backend.dtype)
        if hidden.recomputes or encoding.balance:
            tiles = sorted([*schedule.held, *schedule.passing, *(schedule.own if encoding.balance else ())])
            copies = hidden.copies([(tiling.edges[tile], tiling.edges[tile + 1]) for tile in tiles])
            self._tiles = {tile: hidden.slopes(layer, backend.dtype) for tile, layer in zip(tiles, copies, strict=True)}
        # Beside H stand a column of ones and the targets, all times the root of the row's weight.
        self._side = np.empty((hidden.chunk_rows, 1 + encoding.outputs), order="F")
        shape = len(hidden.own), min(1 + encoding.outputs, _TARGETS_AT_ONCE)
        self._scratch = None if backend.dtype == np.float64 else backend.zeros(shape, backend.dtype)
        self._totals = np.zeros((2, 1 + encoding.outputs))

    def steps(self, table: Table, rows: Spans) -> Steps:
        hidden = self._hidden
        feed = Feed(self._sums.team, hidden.team, table, rows, self._encoding, hidden.chunk_rows)

        def steps() -> Generator[int, None, None]:
            for chunk in feed.chunks(hidden.backend, hidden.backend.dtype):
                self.add(chunk)
                yield feed.rows_left

        def settle() -> Spans:
            self._flush()
            return feed.remaining()

        return steps(), settle

    def add(self, chunk: Chunk) -> None:
        """The chunk's z is in the precision of the back end's products."""
        backend, encoding, side = self._hidden.backend, self._encoding, self._side[: len(chunk)]
        root_weight, operators, z = np.sqrt(chunk.weight), encoding.operators(chunk), backend.put(chunk.z)
        if operators:
            side[:, 0], side[:, 1:] = operators.value, chunk.y - np.outer(operators.value, encoding.target_shift)
        else:
            side[:, 0] = 1
            encoding.targets(chunk.y, out=side[:, 1:])
        row_scale = backend.put(root_weight, backend.dtype) if (root_weight != 1).any() else None
        if row_scale is not None:
            side *= root_weight[:, None]
        self._add_lines(lambda neurons, out, shift: neurons.lines(z, operators, out, shift, row_scale), side)
        if encoding.balance and len((gradients := encoding.gradients(chunk))[0]):
            rows, root, slopes = gradients
            z, root = backend.put(chunk.z[rows]), backend.put(root)
            self._add_gradients(lambda neurons, out, _: neurons.slopes(z, out, root), slopes)

    def _flush(self) -> None:
        """Make the sums whole."""
        pool_shards(self._sums)
        self._sums.totals = self._sums.totals + self._sign * self._sums.team.sum(self._totals)
        self._totals[:] = 0

    def _add_lines(self, fill: Fill, side: np.ndarray) -> None:
        self._add_panel(self._panel(fill, len(side)), side)

    def _add_gradients(self, fill: Fill, slopes: np.ndarray) -> None:
        """With D = g′(a) and the weights U, the d lines of all rows add (DᵀD) ∘ (UᵀU) to G. So they cost one."""
        backend, cross, panel = self._hidden.backend, self._sums.cross, self._panel(fill, len(slopes))
        units = backend.put(self._encoding.units_of_z)

        def factor(i: int, j: int) -> Array:
            left, right = (self._tiles[tile].weights for tile in (i, j))
            backend.multiply((units * units * left).T, right, out := self._sums.gram.blank((i, j)))
            return out

        self._products.add(panel, self._sign, factor)
        along = backend.zeros((len(cross), len(units)))
        for target in range(slopes.shape[1] if len(cross) else 0):
            backend.add_product(panel, backend.put(slopes[:, target]), along, self._sign, keep=0.0)
            cross[:, 1 + target] += (along * (units * self._own.weights).T).sum(1)
        if self._hidden.team.is_root:
            self._totals[1, 1:] += np.square(slopes).sum(axis=(0, 2))

    def _panel(self, fill: Fill, rows: int) -> Array:
        self._fill = fill
        return fill(self._own, self._products.panel(rows), self._shift[self._hidden.columns])

    def _add_panel(self, panel: Array, side: np.ndarray) -> None:
        backend = self._hidden.backend
        self._products.add(panel, self._sign)
        self._add_cross(panel, backend.put(side, backend.dtype))
        if self._hidden.team.is_root:
            with np.errstate(over="ignore"):  # the sums are checked for overflow
                self._totals += [np.einsum("i,ij", side[:, 0], side), np.einsum("ij,ij->j", side, side)]

    def _remade(self, tile: int, out: Array) -> Array:
        return self._fill(self._tiles[tile], out, self._shift[self._sums.gram.tiling.of(tile)])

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
        if encoding.balance and not weight > 0:
            raise InputError(
                "No row has a value term, so the solution is open by a constant. Add a row that fixes one value."
            )
        h_excess, y_excess = sums.whole_cross(slice(1))[:, 0] / weight, totals[0, 1:] / weight
        self.h_mean, self._y_mean = sums.shift + h_excess, encoding.target_shift + y_excess
        self.total_squares = np.maximum(totals[1, 1:] - weight * y_excess**2, 0)
        self.squares = self.total_squares + (0 if intercept else weight * self._y_mean**2)
        """(c,): the squared errors of a network with no neurons."""

        # Centre G and T. Without an intercept, put the true means back in.
        u, v, y = [h_excess], [-weight * h_excess], [y_excess]
        if not intercept:
            u, v, y = [*u, self.h_mean], [*v, weight * self.h_mean], [*y, self._y_mean]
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
        fit = Fit(weights.to_blocks(self._group_size), self.bias(weights), errors, self.total_squares, self.weight)
        return replace(fit, sketch=self.novelty_sketch(solution)) if sketched else fit

    def novelty_sketch(self, solution: Solution) -> Sketch:
        columns, bias, mean = self.novelty_columns(solution)
        return Sketch(columns.to_blocks(self._group_size), bias).over(mean)

    def novelty_columns(self, solution: Solution) -> tuple[BlockVector, np.ndarray, float]:
        """S = R⁻¹Ω, its bias, and the training rows' mean leverage. They add up to tr(SᵀGS), which is m − λ‖S‖²."""
        factor = solution.factor
        columns = solution.weights.holding(random_signs(solution.weights.span, 0))
        substitute(factor, range(factor.tiling.count), columns, transposed=False)
        total = factor.tiling.size - solution.damping * columns.dots(columns).sum()
        return columns, -columns.weighted_sum(self.h_mean) * self._intercept, total / self.weight

    def smaller_fits(self, solution: Solution, sizes: Sequence[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """A leading corner of R is their factor, so each needs only the start of R⁻ᵀT."""
        factor, tiles, forward = solution.factor, range(solution.factor.tiling.count), self.system.rhs.copy()
        substitute(factor, tiles, forward, transposed=True)
        cut = forward.holding(np.hstack([forward.values * (np.arange(*forward.span) < n)[:, None] for n in sizes]))
        substitute(factor, tiles, cut, transposed=False)
        parts = (cut.holding(part) for part in np.hsplit(cut.values, len(sizes)))
        return [(part.to_blocks(self._group_size), self.bias(part)) for part in parts]

    def with_bias(self, solution: Solution) -> np.ndarray:
        """(m + 1, c): the weights above the bias for the shifted targets, as the iterative method has them."""
        return np.vstack([solution.weights.whole(), self.bias(solution.weights) - self._target_shift])

    def precondition(self, solution: Solution, gradient: np.ndarray) -> np.ndarray:
        """M⁻¹·gradient, for M the matrix of [H, 1] with the ridge. Centring has eliminated its last row."""
        of_bias = gradient[-1] * self._intercept
        step = solution.resolve_whole(gradient[:-1] - np.outer(self.h_mean, of_bias))
        return self._uncentred(step, of_bias / self.weight)

    def sketch(self, solution: Solution, directions: int) -> np.ndarray:
        """(m + 1, directions) random columns S, with S·Sᵀ = M⁻¹ on average."""
        factor = solution.factor
        random = np.random.default_rng(0).standard_normal((factor.tiling.size + 1, directions)) / np.sqrt(directions)
        columns = BlockVector.of(factor.team, factor.tiling, random[:-1])
        substitute(factor, range(factor.tiling.count), columns, transposed=False)
        return self._uncentred(columns.whole(), random[-1] / np.sqrt(self.weight))

    def _uncentred(self, weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
        return np.vstack([weights, (bias - self.h_mean @ weights) * self._intercept])

    def bias(self, weights: BlockVector) -> np.ndarray:
        return self._y_mean - weights.weighted_sum(self.h_mean) if self._intercept else np.zeros_like(self._y_mean)
