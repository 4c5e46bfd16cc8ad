"""The size of a problem, and the flops that it takes on any number of ranks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from elmmpi.planning.pilot_cost import PilotCost
from elmmpi.planning.sampling import BLIND_ROWS_A_NEURON, PassCosts
from elmmpi.settings.schema import FormName
from elmmpi.state.records import IterativeTarget
from elmmpi.steps.geometry import Geometry

FLOPS_FOR_AN_ACTIVATION = 120
"""That dgemm does in the same time."""


@dataclass(frozen=True)
class Problem:
    rows: int
    neurons: int
    inputs: int
    """The values in z."""
    outputs: int
    form: FormName
    keeps_state: bool = True
    product_bytes: int = 8
    trials: int = 0
    """Ridges to try before the final solve."""
    band_bytes: int = 0
    """What a reader keeps of tall chunks."""
    geometry: Geometry | None = None
    pilots: PilotCost | None = None
    target: IterativeTarget | None = None
    """For the iterative method."""
    has_classes: bool = False
    """Whether a row has one label in place of a value for each output."""

    @property
    def raw_inputs(self) -> int:
        return math.prod(self.geometry.shape) if self.geometry else self.inputs

    @property
    def size(self) -> int:
        """The order of the matrix."""
        return self.rows if self.form == "dual" else self.neurons

    @property
    def length(self) -> int:
        """How many rows or neurons stream past it."""
        if self.target:
            return self.target.sample_rows + BLIND_ROWS_A_NEURON * self.neurons * (self.target.sample_rows < self.rows)
        return self.neurons if self.form == "dual" else self.rows

    @property
    def y_width(self) -> int:
        return 1 if self.has_classes else self.outputs

    @property
    def row_bytes(self) -> int:
        """In a chunk."""
        return 8 * (-(-self.inputs * self.product_bytes // 8) + self.y_width + 1)

    @property
    def remaking_flops(self) -> float:
        """For one value of H."""
        return 2.0 * self.inputs + FLOPS_FOR_AN_ACTIVATION

    @property
    def pass_costs(self) -> PassCosts:
        return PassCosts(self.rows, self.neurons, self.inputs, self.outputs, self._convolving)

    def flops_per_item(self, known: Iterable[int] = ()) -> float:
        """To stream one row or neuron, if squares of these sizes on the diagonal need no work."""
        products = self.size**2 - sum(size**2 for size in known)
        return products + 2.0 * self.size * (self.inputs + self.outputs) + self._convolving * (self.form != "dual")

    @property
    def _convolving(self) -> float:
        """The flops for one row."""
        return self.geometry.flops if self.geometry else 0.0

    @property
    def stream_flops(self) -> float:
        dual_row = self._convolving + 2.0 * self.neurons * self.inputs  # to make its z, and to find W from β
        return self.length * self.flops_per_item() + self.rows * dual_row * (self.form == "dual")

    @property
    def passes(self) -> int:
        """Over all rows, by the iterative method."""
        return sum(self.pass_costs.passes(self.target, self.trials)) if self.target else 0

    @property
    def pass_flops(self) -> float:
        return self.passes * self.rows * (self.neurons * (2.0 * self.inputs + 4 * self.outputs) + self._convolving)

    @property
    def solve_flops(self) -> float:
        return self.size**3 / 3


def cheaper_form(rows: int, neurons: int, inputs: int) -> FormName:
    primal, dual = Problem(rows, neurons, inputs, 0, "primal"), Problem(rows, neurons, inputs, 0, "dual")
    return min(primal, dual, key=lambda problem: problem.stream_flops + problem.solve_flops).form
