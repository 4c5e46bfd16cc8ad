"""The iterative method's sample: how large to make it, and how many passes it leaves. docs/method.md derives it.

Work is counted in the flops that dgemm does in the same time.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from elmmpi.base.wording import counted
from elmmpi.solvers.job import IterativeTarget
from elmmpi.solvers.problem import Problem

LEVERAGE_PROBES = 16
"""The random ones along which a row's leverage is estimated."""
BLIND_ROWS_A_NEURON = 2
_PRODUCTS, _FACTORING = 0.85, 2 / 3  # the shares of dgemm's rate that they reach
_FIRST_ERROR, _FIRST_ERROR_FROM_ALL_ROWS, _RATE_FROM_ALL_ROWS = 0.1, 1e-4, 1e-3
_FLOAT32_FALL = 1e-6
_PASSES_A_TRIAL = 3


@dataclass(frozen=True)
class IterativeProblem(Problem):
    form = "iterative"
    stores_factor = False  # that of a sample is soon made again, and the next command changes it

    @classmethod
    def like(cls, other: Problem, tolerance: float = 0.0, sample_rows: int | None = None) -> Self:
        """With the cheapest sample, unless its size is given."""
        problem = replace(super().like(other), product_bytes=4, trials=0)
        usual = [*(other.neurons * np.geomspace(6, 1000, 36)).astype(int).tolist(), other.rows]
        sizes = (min(size, other.rows) for size in ([sample_rows] if sample_rows else usual))
        choices = (replace(problem, target=IterativeTarget(tolerance, size)) for size in sizes)
        return replace(min(choices, key=lambda choice: choice._sampling + choice.pass_work), trials=other.trials)

    @property
    def _sample_rows(self) -> int:
        assert self.target
        return self.target.sample_rows

    @property
    def _has_all_rows(self) -> bool:
        return self._sample_rows >= self.rows

    @property
    def length(self) -> int:
        """A blind sample comes first."""
        return self._sample_rows + (0 if self._has_all_rows else BLIND_ROWS_A_NEURON * self.neurons)

    @property
    def solves(self) -> int:
        return 1 if self._has_all_rows else 2

    @property
    def stepped_rows(self) -> int:
        return self.length + self.passes * self.rows

    @property
    def passes(self) -> int:
        return sum(self._passes)

    @property
    def pass_work(self) -> float:
        single, double = self._passes
        return single * self.one_pass() + double * self.one_pass(double=True)

    def one_pass(self, double: bool = False) -> float:
        return self._work(self.rows, self.neurons * (2 * self.inputs + 4 * self.outputs), double)

    def summing(self, rows: int, double: bool = False) -> float:
        return self._work(rows, self._product_flops(()), double)

    def _work(self, rows: int, products: float, double: bool) -> float:
        """With so many flops of products for each row."""
        return rows * (
            (products / _PRODUCTS + self.neurons * self.activation_flops) / (1 if double else 2) + self.step_flops
        )

    @property
    def factoring(self) -> float:
        return self.solve_flops / _FACTORING

    @property
    def _sampling(self) -> float:
        """All but the passes and the last factorisation."""
        return self.summing(self.length) + (self.solves - 1) * self.factoring

    @property
    def _passes(self) -> tuple[int, int]:
        """Those in float32, with the one that draws the sample, and those in float64."""
        assert self.target
        has_all = self._has_all_rows
        fall = self.target.tolerance / (_FIRST_ERROR_FROM_ALL_ROWS if has_all else _FIRST_ERROR)
        variance = 1.2 * self.neurons * (1 / self._sample_rows - 1 / self.rows)
        rate = _RATE_FROM_ALL_ROWS if has_all else min(math.sqrt(variance), 0.95)
        steps, checks = (max(math.ceil(math.log(fall, base)), 0) for base in (rate, _FLOAT32_FALL))
        if has_all:
            return steps + self.trials, 1 + checks
        return 2 + steps + _PASSES_A_TRIAL * self.trials, max(checks, 1)

    def describe_work(self, direct: str) -> str:
        sample = (
            "all rows in float32" if self._has_all_rows else f"a sample of about {counted(self._sample_rows, 'row')}"
        )
        return f"the sums of {sample}, and about {counted(self.passes, 'pass')} over all rows"

    @property
    def widest_product_bytes(self) -> int:
        return 8  # a sample may come to be summed in float64

    def pass_memory(self, layer_bytes: float, h_values: int, chunk_rows: int) -> float:
        """Those two, the vectors of conjugate gradients, the chunks, and the sample's positions."""
        vectors = 8 * self.neurons * (12 * self.outputs + 3 * LEVERAGE_PROBES)
        return (
            layer_bytes
            + 8 * h_values
            + vectors
            + chunk_rows * (32 * self.inputs + 64 * self.outputs)
            + 32 * self.length
        )

    @property
    def progress_values(self) -> int:
        return self.neurons * (8 * self.outputs + LEVERAGE_PROBES) + 4 * self.length
