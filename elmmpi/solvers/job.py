"""What a solver is to do: a network, the rows that it is to be the optimum for, and what its sums still lack.

States store these classes and those that they hold. A new field needs a default, and a renamed one a stored name.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from xxhash import xxh3_64_intdigest

from elmmpi.base import spans
from elmmpi.base.spans import Span, Spans
from elmmpi.data.signature import ColumnInfo, Signature
from elmmpi.data.summaries import Content, Moments, Sample
from elmmpi.model.activations import weights_of_a_neuron
from elmmpi.model.calibration import Calibration
from elmmpi.model.feed import Encoding
from elmmpi.model.neurons.designs import DataSummary
from elmmpi.model.neurons.groups import Group
from elmmpi.solvers.iterative.cg import CGState
from elmmpi.solvers.iterative.row_sample import LeveragePass, RowSample
from elmmpi.solvers.sums import SideSums

FormName = Literal["primal", "dual", "iterative"]
_LEAST_FADE = 1e-100  # as good as 0, and safe to divide by


Judged = Literal["validation", "held-out", "cross-validation", "summed"]


@dataclass(frozen=True)
class Factoring:
    """How far the factorisation of the sums has come, for one ridge."""

    ridge: float
    damping: float
    done: int
    """The rows above it are finished, and have been subtracted from those below."""
    first_column: int
    """The square to the left of it was finished before."""


@dataclass(frozen=True)
class SecondSums:
    """The record of a second pass. Its matrices are the first pass's 'factor' and 'weights', and its own sums."""

    damping: float
    centre: np.ndarray
    level: np.ndarray
    """The first network is level + (H − centre)·weights."""
    squares: np.ndarray
    """(c,): the errors of a network with no neurons."""
    done: Spans
    totals: np.ndarray


@dataclass(frozen=True)
class FileRecord:
    path: str
    y_path: str
    stamp: str
    """Where the file was last seen, and how it looked. Only its content says which file it is."""
    rows: int
    content: Content
    home: str | None = None
    """Where the model was when the file was last seen, if it has moved since."""
    fade: float = 1.0
    """The factor on the weights of its rows."""
    spared: Spans | None = None
    """If neurons were made or learnt from its rows: those that were kept from that, and so may judge."""
    held_out: int | None = None
    """If it holds sums: how many of its rows it keeps apart. They count as its last."""
    sources: tuple[int, ...] = ()
    """And the row sums of the files that they are known to include."""

    @property
    def digest(self) -> int:
        return self.content.digest

    @property
    def row_sum(self) -> int:
        """As in its content, but unlike that of the same rows at another fade."""
        return self.content.row_sum * (1 if self.fade == 1 else xxh3_64_intdigest(self.fade.hex().encode()) | 1)

    def faded(self, factor: float) -> "FileRecord":
        return replace(self, fade=max(self.fade * factor, _LEAST_FADE))


def target_means(files: Sequence[FileRecord]) -> np.ndarray:
    """(c,), or empty for classes."""
    totals = np.array(sum((file.content for file in files), Content()).totals)
    return totals[1:] / np.where(totals[:1], totals[:1], 1)


def rows_of(files: Sequence[FileRecord], digests: set[int]) -> Spans:
    """Where some of the files lie in the table of all."""
    edges = np.cumsum([0, *(file.rows for file in files)]).tolist()
    return spans.union((edges[index], edges[index + 1]) for index, file in enumerate(files) if file.digest in digests)


@dataclass(frozen=True)
class Tuning:
    """What was learnt from rows that the weights had not seen."""

    source: Judged
    rows: int
    held_out: Spans
    """Among the run's rows at that time."""
    calibration: Calibration
    size_curve: list[dict[str, Any]]
    ridge_curve: list[dict[str, Any]]
    stale: tuple[str, ...] = ()
    """The parts that were made for an earlier network."""
    validation: str | None = None
    kept_apart: str | None = None
    """Both as in `Search`."""
    forecast: dict[str, Any] | None = None
    """As the model records it."""

    def outdated(self) -> "Tuning":
        stale = ("calibration", "size_curve", "ridge_curve") if self.ridge_curve else ("calibration", "size_curve")
        return replace(self, calibration=self.calibration.outdated(), stale=stale, forecast=None)


@dataclass(frozen=True)
class IterativeTarget:
    tolerance: float
    sample_rows: int


@dataclass(frozen=True)
class Run:
    """A network and the rows that it is the optimum for."""

    id: str
    settings: dict[str, Any]
    """As `Config.frozen` gave them."""
    home: str
    """The model's folder, to find the data again if both have been moved."""
    files: tuple[FileRecord, ...]
    forgotten: tuple[FileRecord, ...]
    """Files that have been subtracted."""
    encoding: Encoding
    inputs: Moments
    ignored: np.ndarray
    sample: Sample
    row_shape: tuple[int, ...]
    scale: str
    """The first run fixes these six, but for the classes and the `dormant` columns. `scale` is what it came to."""
    groups: tuple[Group, ...]
    declared: tuple[str, ...]
    """The kinds of group that the config listed. After a merge, they need not be those of the network."""
    form: FormName
    intercept: bool
    ridge: float
    """As asked for or as chosen. It means nothing while the job's search is to come."""
    ridge_setting: Any
    """The config's value that it came from."""
    tuning: Tuning | None = None
    column_info: ColumnInfo = field(default_factory=ColumnInfo)
    pilots: dict[str, Any] | None = None
    """As the model records them."""
    target: IterativeTarget | None = None
    """For the iterative method."""
    ridges: tuple[float, ...] | None = None
    """If each target has its own. The `ridge` is then their median."""
    pruning: dict[str, Any] | None = None
    """As the model records it. Such a run has no state."""
    dormant: np.ndarray | None = None
    """Those of the `ignored` columns whose z has been 0 in all rows so far. None until format 3."""
    woken: tuple[int, ...] = ()
    """Those that have varied since the first run, and have got weights."""
    spared_sum: str | None = None
    """Of the hashes of the spared rows, by which `merge` knows them in other files."""
    tuned_neurons: int | None = None
    """The size for which the ridge was chosen."""

    @property
    def is_per_target(self) -> bool:
        """Whether each target has its own ridge, or is to get one."""
        return isinstance(self.ridge_setting, dict)

    @property
    def summary(self) -> DataSummary:
        steps = self.encoding.steps
        ignored = (
            np.pad(self.ignored, (0, steps.width - steps.inputs)) if steps.keep_columns else np.zeros(steps.width, bool)
        )
        return DataSummary(steps, self.inputs, ignored, self.sample, self.row_shape, self.woken)

    @property
    def shape(self) -> list[tuple[str, int]]:
        """The activation and the size of each stretch of like neurons."""
        return [(name, stop - start) for group in self.groups for name, (start, stop) in group.stretches()]

    @property
    def layer_height(self) -> int:
        """When it is packed."""
        return 1 + max(weights_of_a_neuron(name, self.encoding.steps.width) for name, _ in self.shape)

    @property
    def has_learnt(self) -> bool:
        """Whether rows have shaped its steps or its layer. With very few, the pilots do not run."""
        are_learnt = (group.is_made_of_rows or group.design.rule_share for group in self.groups)
        return self.pilots is not None or self.encoding.steps.have_learnt or any(are_learnt)

    @property
    def keeps_sample(self) -> bool:
        """In its state. Once rows are forgotten, the sample is taken from the remaining files whenever it is needed."""
        return any(group.is_made_of_rows for group in self.groups) and not self.forgotten

    @property
    def untaught(self) -> Spans:
        """The rows that have not shaped the layer."""
        found, origin = [], 0
        for file in self.files:
            own = [(0, file.rows)] if file.spared is None else file.spared
            found += [(origin + start, origin + stop) for start, stop in own]
            origin += file.rows
        return spans.union(found)

    @property
    def taught_up_to(self) -> int:
        return max(group.design.taught_up_to for group in self.groups)

    @property
    def signature(self) -> Signature:
        encoding = self.encoding
        column_info = replace(self.column_info, row_shape=self.column_info.row_shape or self.row_shape)
        sizes = encoding.steps.inputs, encoding.classes, encoding.outputs
        return Signature.of("the trained network", *sizes, column_info, encoding.window)

    @property
    def input_moments(self) -> np.ndarray:
        """As a model has them."""
        return np.nan_to_num([self.inputs.mean, self.inputs.deviation])

    @property
    def summed_files(self) -> list[str]:
        """The paths of those that hold sums."""
        return [file.path for file in self.files if file.held_out is not None]

    @property
    def row_info(self) -> ColumnInfo:
        return self.column_info.of_rows(self.encoding.window)

    @property
    def neurons(self) -> int:
        return sum(group.size for group in self.groups)

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    @property
    def kept_rows(self) -> int:
        """Those that count."""
        return sum(file.content.kept for file in self.files)

    @property
    def digests(self) -> list[int]:
        return [file.digest for file in self.files]

    @property
    def row_sum(self) -> int:
        """Equal for the same rows, in any order and any split into files."""
        return sum(file.row_sum for file in self.files) % 2**64

    def is_finer_than(self, old: "Run") -> bool:
        """Whether it asks for a smaller tolerance."""
        return bool(self.target and old.target and self.target.tolerance < old.target.tolerance)

    def fade_since(self, old: "Run") -> float:
        """By what factor the weights of an earlier run's rows have fallen."""
        before = {file.digest: file.fade for file in old.files}
        now, then = max(
            ((file.fade, before[file.digest]) for file in self.files if file.digest in before), default=(1, 1)
        )
        return now / then


@dataclass(frozen=True)
class Pass:
    """Rows, or in the dual form neurons, that are still to be streamed."""

    spans: Spans
    sign: int = 1
    known: tuple[Span, ...] = ()
    """Squares on the matrix's diagonal that have them already."""


@dataclass(frozen=True)
class Search:
    """Tuning that is still to be done."""

    source: Judged
    rows: Spans
    """The training rows that are left out to judge by."""
    ridges: tuple[float, ...] | None
    """None for all."""
    validation: str | None = None
    """A stamp of the validation data, to tell later whether it is still the same."""
    mean_diagonal: float | None = None
    """Against which its ridges were placed, once it has begun."""
    tried: tuple[dict[str, Any], ...] = ()
    """The points of the ridge curve so far. For a ridge for each target, they also have the 'losses' of all."""
    kept_apart: str | None = None
    """As `Data.kept_apart` says it."""
    groups: np.ndarray | None = None
    """For cross-validation: the number of each row's group."""
    judging: Spans | None = None
    """Those of the `rows`, or of the validation rows, that may judge, if not all."""
    calibrates: bool = True
    """Not if some have an operator, whose errors are not those of a prediction."""

    @property
    def is_single(self) -> bool:
        return len(set(self.ridges or ())) == 1

    @property
    def needs_trials(self) -> bool:
        """For one ridge on validation rows, the final solution is the one to judge."""
        return not (self.source == "validation" and self.is_single)


@dataclass(frozen=True)
class Iteration:
    """Where the iterative method stands. Its job's sums are those of the picks, and its job's passes count picks."""

    row_sample: RowSample
    double: bool = False
    """Whether they are summed in float64."""
    leverage_pass: LeveragePass | None = None
    cg: CGState | None = None
    passes: int = 0
    """Over all rows, by this command."""


@dataclass(frozen=True)
class Job:
    """A run, and what its sums still lack."""

    run: Run
    passes: tuple[Pass, ...]
    side_sums: SideSums
    leaving: tuple[FileRecord, ...] = ()
    """Files to subtract. In the passes, their rows follow those of the run's files."""
    subtracted: tuple[float, ...] = ()
    """All that has been subtracted from the sums, as `Sums.sizes` measures it. Its rounding errors are still there."""
    search: Search | None = None
    iteration: Iteration | None = None

    @property
    def held_out(self) -> Spans:
        """The rows that must stay out of the solutions for now."""
        return self.search.rows if self.search and self.search.source in ("held-out", "summed") else []

    @property
    def has_novelty(self) -> bool:
        """Whether its model will, once it is calibrated."""
        return bool(self.search or (self.run.tuning and self.run.tuning.calibration.leverage is not None))

    @property
    def progress(self) -> str | None:
        """Of the passes after the stream, in words."""
        if not (self.iteration and self.iteration.cg and self.iteration.cg.errors):
            return None
        return f"at an error of {self.iteration.cg.errors[-1]:.1e}, in pass {self.iteration.passes + 1}"

    def to_store(self) -> "Job":
        """With no training row that the layer does not need."""
        run = self.run
        sample = run.sample if run.keeps_sample else run.sample[:0]
        forgotten = tuple(replace(file, content=replace(file.content, least_keys=())) for file in run.forgotten)
        return replace(self, run=replace(run, sample=sample, forgotten=forgotten, inputs=run.inputs.centred()))
