"""The usual form (eq 4): G = HᵀH is m × m, ranks own blocks of neurons, and rows stream past."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Span, Spans
from elmmpi.data.summaries import spaced
from elmmpi.data.table import Table
from elmmpi.linalg.backends.cpu import RUN_ROWS, Array
from elmmpi.linalg.ridge import Solution
from elmmpi.linalg.tiles.products import PanelProducts
from elmmpi.linalg.tiles.schedule import Schedule
from elmmpi.model.layer import SharedLayer
from elmmpi.solvers.gram import PrimalEquations, RowAdder
from elmmpi.solvers.job import Job, Pass, Run, Search, rows_of
from elmmpi.solvers.pooling import SummedRows
from elmmpi.solvers.problem import Problem
from elmmpi.solvers.second_pass import SecondPass
from elmmpi.solvers.solver import Earlier, Optimum, Solver, shift_of, side_for_outputs, with_fresh_target_shift
from elmmpi.solvers.sums import SideSums, Steps, Sums

_CHECKED_TARGETS = 32


class PrimalSolver(Solver):
    problem_kind = Problem
    _second: SecondPass | None = None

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
        """Rows that are there as sums come first."""
        table, encoding = self._summed, self.run.encoding
        summed = SummedRows.among(table, current.spans)
        rows = spans.without(current.spans, [part.span for part in summed])
        streaming, settle = RowAdder(self.sums, schedule, current.sign, self.hidden, encoding).steps(table, rows)

        def steps() -> Generator[int, None, None]:
            while summed:
                summed.pop(0).add_to(self.sums, encoding, current.sign)
                yield spans.total([*rows, *(part.span for part in summed)])
            yield from streaming if rows else ()

        return steps(), lambda: spans.union([*settle(), *(part.span for part in summed)])

    def _after_a_second_pass(self, ridge: float, table: Table, sketched: bool) -> Optimum:
        """The one that was begun serves again, unless its factor does not suit this ridge or the rows that follow."""
        means, equations = self.means, cast(PrimalEquations, self.equations)
        rows = spans.without([(0, self.run.rows)], self.job.held_out)
        self._second = self._second or SecondPass.resumed(means, self.sums, self.hidden, self.run)
        if self._second and self._second.serves(ridge):
            self._second.stream(self.job, table, rows)
        if not (self._second and self._second.serves(ridge)):
            self._second, first = None, self._first_solution(ridge)
            self._second = SecondPass.begun(means, self.sums, self.hidden, self.run, equations, first)
            self._second.stream(self.job, table, rows)
        solution, fit = self._second.solved(ridge, sketched)
        return Optimum(solution, replace(fit, total_squares=equations.total_squares))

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
