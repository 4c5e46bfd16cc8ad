"""The size of a problem, and all that it costs on any number of ranks. Each way to solve has its own kind."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import ClassVar, Self

from elmmpi.model.activations import Activation
from elmmpi.model.neurons.pilot_search import PilotCost
from elmmpi.model.steps.geometry import Geometry
from elmmpi.solvers.job import FormName, IterativeTarget


@dataclass(frozen=True)
class Problem:
    """In the primal form."""

    form: ClassVar[FormName] = "primal"
    owned: ClassVar[str] = "neuron"
    streamed: ClassVar[str] = "row"
    """What the ranks own, and what streams past them."""
    holds_rows: ClassVar[bool] = False
    """Whether each rank holds its own rows, and the state all of them."""
    stores_factor: ClassVar[bool] = True

    rows: int
    neurons: int
    inputs: int
    """The values in z."""
    outputs: int
    keeps_state: bool = True
    product_bytes: int = 8
    trials: int = 0
    """Ridges to try before the final solve."""
    band_bytes: int = 0
    """What a reader keeps of tall chunks."""
    geometry: Geometry | None = None
    pilots: PilotCost | None = None
    step_bytes: int = 0
    """Of the categories, once they are counted."""
    has_classes: bool = False
    """Whether a row has one label in place of a value for each output."""
    activation_flops: float = Activation.flops
    derivative_width: int = 0
    gradient_share: float = 0.0
    """Of the rows that have one."""
    makes_second_pass: bool = False
    """As far as the config tells."""
    target: IterativeTarget | None = None
    streamed_share: float = 1.0
    """Of the rows. The others are there as sums."""

    @classmethod
    def like(cls, other: "Problem", tolerance: float = 0.0, sample_rows: int | None = None) -> Self:
        """The same sizes in this form. One that solves exactly has no use for the other two."""
        return cls(**{field.name: getattr(other, field.name) for field in fields(other) if field.name != "target"})

    @property
    def size(self) -> int:
        """The order of the matrix."""
        return self.neurons

    @property
    def length(self) -> int:
        """How many items stream past it."""
        return self.rows

    # Flops

    def flops_per_item(self, known: Iterable[int] = ()) -> float:
        """To stream one, if squares of these sizes on the diagonal need no work."""
        return self._product_flops(known) * (1 + self.gradient_share) + self.step_flops

    def _product_flops(self, known: Iterable[int]) -> float:
        return self.size**2 - sum(size**2 for size in known) + 2.0 * self.size * (self.inputs + self.outputs)

    @property
    def step_flops(self) -> float:
        """To take one row through its input steps."""
        return self.geometry.flops if self.geometry else 0.0

    @property
    def stepped_rows(self) -> int:
        return self.rows

    @property
    def activations(self) -> int:
        """The values of H that the stream and the solve make."""
        return round(self.length * self.size * self.streamed_share)

    @property
    def remaking_flops(self) -> float:
        """For one value of H."""
        return 2.0 * self.inputs + self.activation_flops

    @property
    def stream_flops(self) -> float:
        return self.length * self.streamed_share * self.flops_per_item()

    @property
    def second_pass_flops(self) -> float:
        """Each line of H is solved with the factor, and then summed."""
        return self.rows * (1 + self.gradient_share * self.inputs) * (self._product_flops(()) + self.size**2)

    @property
    def solve_flops(self) -> float:
        return self.size**3 / 3

    @property
    def solves(self) -> int:
        """How often sums are saved and go up the tree."""
        return 1

    @property
    def passes(self) -> int:
        """Over all rows, after the stream."""
        return 0

    @property
    def pass_flops(self) -> float:
        return self.passes * self.rows * (self.neurons * (2.0 * self.inputs + 4 * self.outputs) + self.step_flops)

    @property
    def pass_work(self) -> float:
        """Of all passes, in the flops that dgemm does in the same time."""
        return 0.0

    def describe_work(self, direct: str) -> str:
        """Given what there is to say of a direct solve."""
        return direct

    # Bytes and values

    @property
    def raw_inputs(self) -> int:
        return math.prod(self.geometry.shape) if self.geometry else self.inputs

    @property
    def y_width(self) -> int:
        return 1 if self.has_classes else self.outputs

    @property
    def row_bytes(self) -> int:
        """In a chunk."""
        return 8 * (-(-self.inputs * self.product_bytes // 8) + self.y_width + self.derivative_width + 1)

    @property
    def item_bytes(self) -> int:
        """As it travels."""
        return self.row_bytes

    @property
    def widest_product_bytes(self) -> int:
        return self.product_bytes

    @property
    def side_bytes(self) -> int:
        """That a rank holds beside each of its columns of the matrix."""
        return 8 * self.outputs

    def solved_values(self, block_width: int, blocks: int, own_neurons: int) -> int:
        """That a rank holds of the right-hand side and the solution, for each output."""
        return (3 if blocks > 1 else 2) * block_width

    def pass_memory(self, layer_bytes: float, h_values: int, chunk_rows: int) -> float:
        """Of a rank with that much of the layer and of H."""
        return 0.0

    @property
    def progress_values(self) -> int:
        """That a checkpoint's record holds besides the sums."""
        return 0
