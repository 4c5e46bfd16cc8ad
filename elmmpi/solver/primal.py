"""The usual form (eq 4): G = HᵀH is m × m, ranks own blocks of neurons, and rows stream past."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elmmpi.backend import blas
from elmmpi.backend.cpu import Array
from elmmpi.data.encoding import Chunk, Encoding
from elmmpi.parallel import spans
from elmmpi.parallel.schedule import Schedule
from elmmpi.solver.equations import Equations, Fit, Sketch, random_signs
from elmmpi.solver.products import PanelProducts, pool_shards
from elmmpi.solver.ridge import Solution
from elmmpi.solver.shared_layer import SharedLayer
from elmmpi.solver.sums import Sums
from elmmpi.solver.system import System
from elmmpi.tiles.block_vector import BlockVector
from elmmpi.tiles.substitution import substitute

_TARGETS_AT_ONCE = 1024


class RowAdder:
    """Adds chunks of rows to the tiles of the schedule, or with sign −1 takes them out. Collective."""

    def __init__(self, sums: Sums, schedule: Schedule, sign: float, hidden: SharedLayer, encoding: Encoding) -> None:
        self._sums, self._sign, self._hidden, self._encoding = sums, sign, hidden, encoding
        backend, tiling = hidden.backend, sums.gram.tiling
        self._products = PanelProducts(
            sums.gram, schedule, hidden.chunk_rows, self._remade if hidden.recomputes else None
        )
        self._layer, self._shift = hidden.rounded, backend.put(sums.shift, backend.dtype)
        if hidden.recomputes:
            tiles = sorted(schedule.held + schedule.passing)
            copies = hidden.copies([(tiling.edges[tile], tiling.edges[tile + 1]) for tile in tiles])
            self._others = {tile: layer.on(backend, backend.dtype) for tile, layer in zip(tiles, copies, strict=True)}
        # Beside H stand a column of ones and the targets, all times the root of the row's weight.
        self._side = np.empty((hidden.chunk_rows, 1 + encoding.outputs), order="F")
        shape = len(self._layer), min(1 + encoding.outputs, _TARGETS_AT_ONCE)
        self._scratch = None if backend.dtype == np.float64 else backend.zeros(shape, backend.dtype)
        self._totals = np.zeros((2, 1 + encoding.outputs))

    def add(self, chunk: Chunk) -> None:
        """The chunk's z is in the precision of the back end's products."""
        backend, side = self._hidden.backend, self._side[: len(chunk)]
        root_weight = np.sqrt(chunk.weight, out=side[:, 0])
        self._encoding.targets(chunk.y, out=side[:, 1:])
        if is_weighted := (root_weight != 1).any():
            side[:, 1:] *= root_weight[:, None]
        rounded_side = backend.put(side, backend.dtype)
        self._z, self._row_scale = backend.put(chunk.z), rounded_side[:, 0] if is_weighted else None

        panel = self._products.panel(len(chunk))
        self._layer.outputs(self._z, panel, backend, self._shift[self._hidden.columns], self._row_scale)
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
        return self._others[tile].outputs(self._z, out, self._hidden.backend, shift, self._row_scale)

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
