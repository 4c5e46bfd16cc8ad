"""Judging a ridge where rows are there only as sums, which tell the squared error and nothing else. Collective."""

import math
from dataclasses import dataclass, replace

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Spans
from elmmpi.linalg.tiles.cholesky import Breakdown
from elmmpi.model.record import Point
from elmmpi.solvers.pooling import SummedRows
from elmmpi.solvers.solver import Optimum, Solver
from elmmpi.solvers.sums import Fit
from elmmpi.training.scoring import scored_chunks
from elmmpi.training.tuning.judges import Trial


@dataclass(frozen=True, kw_only=True)
class SquaresTrial(Trial):
    """Its scores are the (c,) mean squared errors, and its y tells only the number of rows."""

    variances: np.ndarray

    def point(self, which: int = -1) -> Point:
        loss = float(self.losses().mean())
        return {"loss": loss if math.isfinite(loss) else math.inf, "rmse": math.sqrt(self.scores.mean())}

    def losses(self, which: int = -1) -> np.ndarray:
        return self.scores / self.variances

    def with_scores(self, other: Trial, taken: np.ndarray) -> Trial:
        return replace(self, scores=np.where(taken, other.scores, self.scores))


@dataclass(frozen=True)
class SquaresJudge:
    """By the `rows` that are held out or, if there are none, by generalised cross-validation."""

    solver: Solver
    rows: Spans

    @property
    def mean_diagonal(self) -> float:
        return self.solver.mean_diagonal

    def trial(self, ridge: float) -> Trial | None:
        """None if the factorisation breaks down."""
        try:
            optimum = self.solver.trial(ridge)
        except Breakdown:
            return None
        run, fit, none = self.solver.run, optimum.fit, np.zeros(0)
        errors = np.maximum(self._held_out(optimum) if self.rows else self._left_out(fit), 0)
        is_plain = run.encoding.classes is not None or run.encoding.multilabel
        variances = np.where(is_plain | (fit.total_squares <= 0), 1, fit.total_squares / fit.weight)
        rows = np.zeros((spans.total(self.rows) or run.kept_rows, 0))
        return SquaresTrial(
            self.solver.sums.team, run.encoding, [run.neurons], errors, rows, none, none, variances=variances
        )

    def with_sizes(self, ridge: float, trial: Trial) -> Trial:
        return trial

    def _held_out(self, optimum: Optimum) -> np.ndarray:
        solver, fit = self.solver, optimum.fit
        team, hidden, encoding, table = solver.sums.team, solver.hidden, solver.run.encoding, solver.means.table
        weights, parts = (
            hidden.team.stacked(fit.weights, hidden.span[0], solver.run.neurons),
            SummedRows.among(table, self.rows),
        )
        found = np.zeros(1 + encoding.outputs)
        with team.together():
            for part in parts:
                found += part.errors(team, encoding, solver.sums.shift, weights, fit.bias)
        rows = spans.without(self.rows, [part.span for part in parts])
        for chunk, scores, _ in (
            scored_chunks(team, hidden, encoding, fit.weights, fit.bias, table, rows) if rows else ()
        ):
            squares = np.square(scores - encoding.target_shift - encoding.targets(chunk.y))
            found += hidden.team.is_root * (chunk.weight @ np.column_stack([np.ones(len(chunk)), squares]))
        found = team.sum(found)
        return found[1:] / found[0]

    def _left_out(self, fit: Fit) -> np.ndarray:
        """The training errors, over the square of the share of the rows' freedom that the fit has left."""
        used = fit.freedom / self.solver.run.kept_rows
        return fit.errors / fit.weight / (1 - used) ** 2 if used < 0.9 else np.full(len(fit.errors), np.inf)
