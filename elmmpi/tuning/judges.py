"""Scores of trial networks on rows that they were not fitted to. All of it is collective."""

import math
from collections.abc import Generator
from dataclasses import replace

import numpy as np

from elmmpi.data.content import hash_numbers
from elmmpi.data.encoding import Chunk
from elmmpi.data.holdout import block_length, most_scored_rows, spread_blocks
from elmmpi.data.table import Block, Table
from elmmpi.forms.form import Form
from elmmpi.forms.solving import Solver
from elmmpi.network.design import is_taught
from elmmpi.network.novelty import as_sketched, split_off_novelty
from elmmpi.parallel import spans
from elmmpi.parallel.spans import Spans
from elmmpi.solver.equations import Fit
from elmmpi.solver.left_out import left_out_scores, row_products
from elmmpi.solver.ridge import Solution, damping_for
from elmmpi.state.records import Run, Search
from elmmpi.tiles.cholesky import Breakdown
from elmmpi.tuning.copies import by_chance, what_is_copied
from elmmpi.tuning.scoring import scored_chunks
from elmmpi.tuning.trial import Trial, own_outputs

_FRACTIONS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
_MOST_OUTPUTS_FOR_A_CURVE = 100
_LEAST_RIDGE = 1e-11


def curve_sizes(run: Run) -> list[int]:
    has_curve = run.encoding.outputs <= _MOST_OUTPUTS_FOR_A_CURVE and not run.is_per_target
    return sorted({math.ceil(fraction * run.neurons) for fraction in (_FRACTIONS if has_curve else (1,))})


class HeldOutJudge:
    """Judges by rows that are not in the sums: validation rows, or training rows that are held out."""

    def __init__(self, solver: Solver, table: Table, rows: Spans) -> None:
        """Of too many rows, it takes some from all over them."""
        self._solver, self._table = solver, table
        self._rows = spread_blocks(rows, most_scored_rows(solver.form.run.encoding.outputs))
        self.mean_diagonal = solver.mean_diagonal

    def trial(self, ridge: float) -> Trial | None:
        """None if the factorisation breaks down."""
        try:
            return self.examine(*self._solver.attempt(ridge))
        except Breakdown:
            return None

    def with_sizes(self, ridge: float, trial: Trial) -> Trial:
        return trial

    def examine(self, solution: Solution, fit: Fit) -> Trial:
        form, sizes = self._solver.form, curve_sizes(self._solver.form.run)
        team, encoding = form.sums.team, form.run.encoding
        fits = [
            *(self._solver.smaller_fits(solution, sizes[:-1]) if sizes[:-1] else ()),
            (fit.weights, fit.bias),
        ]
        sizes = sizes[-len(fits) :]
        assert fit.sketch
        weights, bias = map(np.hstack, zip(*fits, (fit.sketch.weights, fit.sketch.bias), strict=True))
        own, parts = own_outputs(team, encoding), []
        for chunk, outputs in scored_chunks(team, form.hidden, encoding, weights, bias, self._table, self._rows):
            scores, leverage = split_off_novelty(outputs)
            found = scores.reshape(len(chunk), len(sizes), encoding.outputs), chunk.y, chunk.weight, leverage
            shards = [found] if form.hidden.team is team else team.collect([found] * form.hidden.team.is_root)
            for scored, y, weight, leverage in shards:
                counts = weight > 0
                parts.append((scored[counts, :, own], y[counts, own], weight[counts], leverage[counts]))
        return Trial(team, encoding, sizes, *map(np.concatenate, zip(*parts, strict=True)))


class WithoutPilotRows(Table):
    """A table in which the rows that taught a layer of release 0.2.0 have no weight, since they would flatter it."""

    def __init__(self, table: Table, up_to: int) -> None:
        super().__init__(table.files, table.skip_missing, table.fades)
        self._up_to = up_to

    def blocks(self, wanted: Spans) -> Generator[Block, None, None]:
        for block in super().blocks(wanted):
            weight = block.rows.weight * ~is_taught(hash_numbers(block.rows.x), self._up_to)
            yield replace(block, rows=replace(block.rows, weight=weight))


class CrossValidationJudge:
    """Judges by every training row, each left out in turn with its neighbours or with its group."""

    def __init__(self, form: Form, table: Table, search: Search) -> None:
        run = form.run
        self._team, self._hidden, self._run = form.sums.team, form.hidden, run
        self._own = own_outputs(self._team, run.encoding)
        self._rows, self._judging, self._blocks = self._team.on_root(lambda: _rows_to_leave_out(run, table, search))
        self._products = self._products_of(run.neurons)
        self.mean_diagonal = self._team.broadcast(float(np.trace(self._products)) / run.neurons)

    def trial(self, ridge: float) -> Trial | None:
        if len(np.unique(self._blocks)) < 2:
            return None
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
    are_copies = len(first) < len(which) and not by_chance(copied, (counts[which] - 1).mean() / len(which))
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
