"""The iterative method's sample: how large to make it, and how many passes it leaves. docs/method.md derives it.

Work is counted in the flops that dgemm does in the same time.
"""

import math
from dataclasses import dataclass

import numpy as np

from elmmpi.state.records import IterativeTarget

LEVERAGE_PROBES = 16
"""The random ones along which a row's leverage is estimated."""
BLIND_ROWS_A_NEURON = 2
_ACTIVATION = {False: 40.0, True: 150.0}
"""With the traffic that goes with it, by whether it is in float64."""
_THIN_PRODUCTS = 0.7  # the share of dgemm's rate that those of a pass reach
_FIRST_ERROR, _FIRST_ERROR_FROM_ALL_ROWS, _RATE_FROM_ALL_ROWS = 0.1, 1e-4, 1e-3
_FLOAT32_FALL = 1e-6
_PASSES_A_TRIAL = 3


@dataclass(frozen=True)
class PassCosts:
    rows: int
    neurons: int
    inputs: int
    outputs: int
    input_flops: float = 0.0
    """To take one row through its input steps."""

    def one_pass(self, double: bool = False) -> float:
        products = (2 * self.inputs + 4 * self.outputs) / (1 if double else 2) / _THIN_PRODUCTS
        return self.rows * (self.neurons * (products + _ACTIVATION[double]) + self.input_flops)

    def summing(self, rows: int, double: bool = False) -> float:
        products = (self.neurons + 2 * self.inputs + 2 * self.outputs) / (1 if double else 2)
        return rows * (self.neurons * (products + _ACTIVATION[double]) + self.input_flops)

    @property
    def factoring(self) -> float:
        return self.neurons**3 / 2  # at two thirds of the rate

    def passes(self, target: IterativeTarget, trials: int = 0) -> tuple[int, int]:
        """Those in float32, with the one that draws the sample, and those in float64."""
        has_all = target.sample_rows >= self.rows
        fall = target.tolerance / (_FIRST_ERROR_FROM_ALL_ROWS if has_all else _FIRST_ERROR)
        rate = _RATE_FROM_ALL_ROWS if has_all else min(math.sqrt(1.5 * self.neurons / target.sample_rows), 0.95)
        steps, checks = (max(math.ceil(math.log(fall, base)), 0) for base in (rate, _FLOAT32_FALL))
        if has_all:
            return steps + trials, 1 + checks
        return 2 + steps + _PASSES_A_TRIAL * trials, max(checks, 1)

    def sampling(self, target: IterativeTarget) -> float:
        """All but the passes and the last factorisation."""
        if target.sample_rows >= self.rows:
            return self.summing(self.rows)
        return self.summing(BLIND_ROWS_A_NEURON * self.neurons + target.sample_rows) + self.factoring

    def passing(self, target: IterativeTarget, trials: int = 0) -> float:
        single, double = self.passes(target, trials)
        return single * self.one_pass() + double * self.one_pass(double=True)

    def target(self, tolerance: float, sample_rows: int | None = None) -> IterativeTarget:
        """With the cheapest sample, unless its size is given."""
        sizes = [sample_rows] if sample_rows else (self.neurons * np.geomspace(6, 200, 25)).astype(int).tolist()
        targets = [IterativeTarget(tolerance, min(size, self.rows)) for size in sizes + [self.rows] * (not sample_rows)]
        return min(targets, key=lambda target: self.sampling(target) + self.passing(target))
