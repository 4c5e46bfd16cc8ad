"""The form for more neurons than rows (eq 5): K = HHᵀ is n × n, ranks own blocks of rows, and neurons stream past."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Span, Spans
from elmmpi.linalg.backends.cpu import Array
from elmmpi.linalg.ridge import Solution
from elmmpi.linalg.schur import System
from elmmpi.linalg.tiles.bundle import Rectangle
from elmmpi.linalg.tiles.products import PanelProducts
from elmmpi.linalg.tiles.schedule import Schedule
from elmmpi.linalg.tiles.tiled import BlockVector
from elmmpi.model.activations import Layer
from elmmpi.model.calibration import NOVELTY_PROBES
from elmmpi.model.feed import Chunk, Encoding
from elmmpi.model.layer import SharedLayer
from elmmpi.solvers.job import Job, Pass, Run, Search
from elmmpi.solvers.problem import Problem
from elmmpi.solvers.solver import Earlier, Means, Solver, shift_of, with_fresh_target_shift
from elmmpi.solvers.sums import Equations, Fit, SideSums, Sketch, Steps, Sums, random_signs

_MOST_REFINEMENTS = 2


@dataclass(frozen=True)
class OwnRows:
    """This rank's block of the rows."""

    span: Span
    chunk: Chunk
    along_signs: list[np.ndarray] = field(default_factory=list)
    """(H − shift)·η for the sketch's random signs η, once it is known."""


class NeuronAdder:
    """Adds pieces of the hidden layer to the tiles of the schedule. Collective.

    K holds neither the rows' weights nor the centring, so its tiles stay right when other rows join.
    """

    def __init__(self, sums: Sums, schedule: Schedule, hidden: SharedLayer, rows: OwnRows) -> None:
        self._hidden, backend = hidden, hidden.backend
        self._z, self._shift = (backend.put(values, backend.dtype) for values in (rows.chunk.z, sums.shift))
        self._products = PanelProducts(sums.gram, schedule, hidden.chunk_rows)

    def add(self, span: Span, neurons: Layer) -> None:
        hidden, panel = self._hidden, self._products.panel(len(neurons))
        hidden.kernel(neurons, hidden.backend.dtype).outputs(self._z, panel.T, self._shift[slice(*span)])
        self._products.add(panel, 1.0)


class DualEquations(Equations):
    """With q = √w and H̃ = diag(q)·(H − mean), it solves (H̃H̃ᵀ + λI)β = diag(q)·(Y − mean), and W = H̃ᵀβ.
    Without an intercept nothing is centred, and the sums must have been made with a shift of 0.
    The `masked` rows get no weight.
    """

    @np.errstate(over="ignore", invalid="ignore")  # the system refuses sums that have overflowed
    def __init__(
        self, sums: Sums, encoding: Encoding, intercept: bool, hidden: SharedLayer, rows: OwnRows, masked: Spans
    ) -> None:
        self._sums, self._intercept, self._hidden, self._rows = sums, intercept, hidden, rows
        team, diagonal, own = sums.team, sums.diagonal(), slice(*rows.span)
        weight = team.stacked(rows.chunk.weight, own.start, len(diagonal))
        for start, stop in masked:
            weight[start:stop] = 0
        self._weight, q = float(weight.sum()), np.sqrt(weight)
        share = weight / self._weight
        self._share, self._q = share[own], q[own, None]
        self._rhs = y = encoding.targets(rows.chunk.y, np.empty((len(rows.chunk), encoding.outputs), order="F"))
        y_excess = team.sum(self._share @ y)
        y -= y_excess
        y *= self._q
        self._y_mean, self._total_squares = encoding.target_shift + y_excess, self._squares(y)
        if not intercept:
            y += self._q * self._y_mean

        # Centring makes K into K − 1aᵀ − a1ᵀ + (share·a)11ᵀ, with a = K·share. That has q in its null space, where
        # the right-hand side has nothing; so `lift` may fill it, and a small ridge need not hold it up alone.
        a, ones = sums.gram.times(share[:, None])[:, 0], np.ones(len(diagonal))
        trace = max(self._weight * float(share @ (diagonal - a)), 0.0)
        lift = trace / self._weight / len(diagonal)
        u, v = np.column_stack([ones, a]), np.column_stack([share @ a + lift - a, -ones])
        rhs, mean_diagonal = BlockVector.from_blocks(team, sums.gram.tiling, y), trace / len(sums.shift)
        self.system = System(u, v * intercept, q, rhs, diagonal, mean_diagonal, hidden.backend.dtype)

    def fit(self, solution: Solution, sketched: bool = False) -> Fit:
        """One pass over the neurons gives W and the fitted values. Their residual shows what K's rounding has cost.

        Each rank has its own rows of all of these. The columns of the sketch share that pass.
        """
        team, sizes, outputs = self._sums.team, self._squares(self._rhs), self._rhs.shape[1]
        beta = solution.weights.to_blocks(team.size)
        step = np.hstack([beta, self._sketch_beta(solution)]) if sketched else beta
        all_weights = np.zeros((len(self._hidden.own), step.shape[1]), order="F")
        all_fitted = np.zeros(step.shape, order="F")
        weights, fitted = all_weights[:, :outputs], all_fitted[:, :outputs]
        for refinements in range(_MOST_REFINEMENTS + 1):
            self._expand(step, all_weights[:, : step.shape[1]], all_fitted[:, : step.shape[1]])
            residual = self._rhs - self._centred(fitted)
            errors = self._squares(residual)
            residual -= solution.ridge * beta
            error = team.broadcast(float(np.sqrt(np.max(self._squares(residual) / np.where(sizes, sizes, 1)))))
            if error <= 1e-10 or refinements == _MOST_REFINEMENTS:
                break
            step = self._resolved(solution, residual)
            beta = beta + step
        bias = (self._y_mean - self._mean_scores(weights, fitted)) * self._intercept
        sketch = self._sketch(solution, all_weights[:, outputs:], all_fitted[:, outputs:]) if sketched else None
        return Fit(
            weights, bias, errors, self._total_squares, self._weight, error if solution.ridge else None, sketch=sketch
        )

    def _sketch_beta(self, solution: Solution) -> np.ndarray:
        """For random signs ξ and η, S = (G + λI)⁻¹(H̃ᵀξ + √λ·η) is H̃ᵀβ + η/√λ, with β = (K + λI)⁻¹(ξ − H̃η/√λ)."""
        if not self._rows.along_signs:
            backend, total = self._hidden.backend, self._hidden.backend.zeros((len(self._q), NOVELTY_PROBES))
            for span, h in self._pieces_of_h():
                backend.multiply(h, backend.put(random_signs(span, 0)), total, keep=1.0)
            self._rows.along_signs.append(backend.get(total))
        pulled = self._centred(self._rows.along_signs[0]) / np.sqrt(solution.damping)
        return self._resolved(solution, random_signs(self._rows.span, 1) - pulled)

    def _sketch(self, solution: Solution, weights: np.ndarray, fitted: np.ndarray) -> Sketch:
        weights = weights + random_signs(self._hidden.span, 0) / np.sqrt(solution.damping)
        fitted = fitted + self._rows.along_signs[0] / np.sqrt(solution.damping)
        total = self._squares(self._centred(fitted)).sum()
        return Sketch(weights, -self._mean_scores(weights, fitted) * self._intercept).over(total / self._weight)

    def _resolved(self, solution: Solution, own: np.ndarray) -> np.ndarray:
        rhs = BlockVector.from_blocks(self._sums.team, solution.weights.tiling, np.asfortranarray(own))
        return solution.resolve(rhs).to_blocks(self._sums.team.size)

    def _centred(self, fitted: np.ndarray) -> np.ndarray:
        """H̃·W, from (H − shift)·W."""
        centred = fitted - self._sums.team.sum(self._share @ fitted) * self._intercept
        return np.multiply(centred, self._q, out=centred)

    def _mean_scores(self, weights: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return self._sums.team.sum(self._sums.shift[self._hidden.columns] @ weights + self._share @ fitted)

    def _pieces_of_h(self) -> Iterator[tuple[Span, Array]]:
        """This rank's rows of H − shift, a few neurons at a time."""
        hidden, backend = self._hidden, self._hidden.backend
        z, shift = backend.put(self._rows.chunk.z), backend.put(self._sums.shift)
        buffer = backend.zeros((len(z), hidden.chunk_rows))
        for (start, stop), neurons in hidden.pieces([(0, len(shift))], hidden.chunk_rows):
            yield (start, stop), hidden.kernel(neurons).outputs(z, buffer[:, : stop - start], shift[start:stop])

    def _squares(self, values: np.ndarray) -> np.ndarray:
        return self._sums.team.sum(np.einsum("ij,ij->j", values, values))

    def _expand(self, beta: np.ndarray, weights: np.ndarray, fitted: np.ndarray) -> None:
        """Add W = H̃ᵀβ to the weights, and (H − shift)·W to the fitted values."""
        team, hidden, backend, origin = self._sums.team, self._hidden, self._hidden.backend, self._hidden.span[0]
        alpha = self._q * beta
        if self._intercept:
            alpha -= np.outer(self._share, team.sum(alpha.sum(axis=0)))
        alpha, total = backend.put(alpha), backend.put(fitted)
        for (start, stop), h in self._pieces_of_h():
            part = backend.zeros((stop - start, beta.shape[1]))
            backend.multiply(h.T, alpha, part)
            summed = team.sum(backend.get(part))
            backend.multiply(h, backend.put(summed), total, keep=1.0)
            if spans.within([hidden.span], start, stop):  # a piece lies in one block
                weights[start - origin : stop - origin] += summed
        fitted[:] = backend.get(total)


@dataclass(frozen=True)
class DualProblem(Problem):
    form, owned, streamed, holds_rows = "dual", "row", "neuron", True

    @property
    def size(self) -> int:
        return self.rows

    @property
    def length(self) -> int:
        return self.neurons

    def flops_per_item(self, known: Iterable[int] = ()) -> float:
        return self._product_flops(known)

    @property
    def stream_flops(self) -> float:
        """With those that make each row's z, and that find W from β."""
        return super().stream_flops + self.rows * (self.step_flops + 2.0 * self.neurons * self.inputs)

    @property
    def activations(self) -> int:
        return 3 * super().activations

    @property
    def item_bytes(self) -> int:
        return self.product_bytes * (self.inputs + 1)

    @property
    def side_bytes(self) -> int:
        return 16 * (self.inputs + self.y_width)

    def solved_values(self, block_width: int, blocks: int, own_neurons: int) -> int:
        return 6 * block_width + own_neurons


class DualSolver(Solver):
    problem_kind, why_all_rows, sums_of_neurons_by = DualProblem, "", "solver.form=primal"

    @classmethod
    def can_reuse(cls, run: Run, span: Span, old: Job) -> bool:
        digests, is_whole = old.run.digests, span[1] - span[0] == old.run.neurons
        return is_whole and old.run.intercept == run.intercept and digests == run.digests[: len(digests)]

    @classmethod
    def plan(cls, run: Run, search: Search | None, reused: Earlier, others: Earlier) -> Job:
        """K is a sum over neurons. Those that are in it lack only the new rows; the others lack all."""
        passes = [Pass([span], known=((0, old.run.rows),)) for span, old in reused if old.run.rows < run.rows]
        if new := spans.without([(0, run.neurons)], [span for span, _ in reused]):
            passes.append(Pass(new))
        side_sums = SideSums.empty(shift_of(run, reused), run.encoding.outputs)
        return Job(with_fresh_target_shift(run), tuple(passes), side_sums, search=search)

    @classmethod
    def placement(cls, run: Run, span: Span, old: Run) -> tuple[int, float]:
        return 0, 1.0  # K holds no weights, so it does not fade

    @classmethod
    def factored_size(cls, run: Run, span: Span, old: Run) -> int:
        return run.rows if (old.neurons, old.rows) == (run.neurons, run.rows) else 0

    @classmethod
    def may_shift(cls, run: Run) -> bool:
        return run.intercept

    def __init__(self, job: Job, sums: Sums, hidden: SharedLayer, means: Means) -> None:
        super().__init__(job, sums, hidden, means)
        table = means.table
        run, span, self._packed = job.run, sums.gram.tiling.block(sums.team.rank), []
        self._rows, done = OwnRows(span, run.encoding.blank(span[1] - span[0])), 0
        with sums.team.together():
            for block in table.blocks(spans.union([span])):
                run.encoding.encode(
                    block.rows, self._rows.chunk[done : done + len(block.skipped)], backend=hidden.backend
                )
                unfaded = replace(block.rows, weight=block.rows.weight / table.fades[block.file])
                context = () if unfaded.context is None else (unfaded.context,)
                packed = np.column_stack([unfaded.x, run.encoding.encode_y(unfaded.y), unfaded.weight, *context])
                self._packed.append((span[0] + done, packed))
                done += len(block.skipped)

    def _steps(self, current: Pass, schedule: Schedule) -> Steps:
        hidden = self.hidden
        adder, left = NeuronAdder(self.sums, schedule, hidden, self._rows), list(current.spans)

        def steps() -> Generator[int, None, None]:
            for span, neurons in hidden.pieces(current.spans, hidden.chunk_rows, hidden.backend.dtype):
                adder.add(span, neurons)
                left[:] = spans.without(left, [span])
                yield spans.total(left)

        return steps(), lambda: list(left)

    def _new_equations(self) -> Equations:
        return DualEquations(
            self.sums, self.run.encoding, self.run.intercept, self.hidden, self._rows, self.job.held_out
        )

    def _kept_rows(self) -> Iterator[Rectangle]:
        return ((slice(top, top + len(rows)), slice(0, rows.shape[1]), rows) for top, rows in self._packed)
