"""Neurons stream into the n × n sums K. The mathematics is in solver/dual.py."""

from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from elmmpi.data.table import Table
from elmmpi.forms.form import Form, Reused, Steps, with_fresh_target_shift
from elmmpi.parallel import spans
from elmmpi.parallel.schedule import Schedule
from elmmpi.parallel.spans import Span, Spans
from elmmpi.runs.job_table import Probe
from elmmpi.runs.sources import Source
from elmmpi.solver.dual import DualEquations, NeuronAdder, OwnRows
from elmmpi.solver.equations import Equations
from elmmpi.solver.shared_layer import SharedLayer
from elmmpi.solver.sums import SideSums, Sums
from elmmpi.state.bundle import Rectangle
from elmmpi.state.records import Job, Pass, Run
from elmmpi.state.stored_rows import pack_rows


class Dual(Form):
    reads_all_rows = keeps_rows = True

    @staticmethod
    def can_reuse(run: Run, span: Span, source: Source) -> bool:
        old, is_whole = source.run, span[1] - span[0] == source.neurons
        return is_whole and old.intercept == run.intercept and old.digests == run.digests[: len(old.digests)]

    @staticmethod
    def missing_work(run: Run, reused: Reused, shift: np.ndarray) -> Job:
        """K is a sum over neurons. Those that are in it lack only the new rows; the others lack all."""
        passes = [Pass([span], known=((0, source.run.rows),)) for span, source in reused if source.run.rows < run.rows]
        passes.append(Pass(spans.without([(0, run.neurons)], [span for span, _ in reused])))
        return Job(with_fresh_target_shift(run), tuple(passes), SideSums.empty(shift, run.encoding.outputs))

    @staticmethod
    def corner(span: Span) -> int:
        return 0

    @staticmethod
    def factored_size(run: Run, span: Span, source: Source) -> int:
        return run.rows if (source.neurons, source.run.rows) == (run.neurons, run.rows) else 0

    @staticmethod
    def fade(run: Run, source: Source) -> float:
        return 1.0  # K holds no weights

    @staticmethod
    def may_shift(run: Run) -> bool:
        return run.intercept

    def __init__(self, job: Job, sums: Sums, hidden: SharedLayer, table: Table, probe: Probe) -> None:
        super().__init__(job, sums, hidden, table, probe)
        run, span, self._packed = job.run, sums.gram.tiling.block(sums.team.rank), []
        self._rows, done = OwnRows(span, run.encoding.blank(span[1] - span[0])), 0
        with sums.team.together():
            for block in table.blocks(spans.union([span])):
                run.encoding.encode(
                    block.rows, self._rows.chunk[done : done + len(block.skipped)], backend=hidden.backend
                )
                unfaded = replace(block.rows, weight=block.rows.weight / table.fades[block.file])
                self._packed.append((span[0] + done, pack_rows(unfaded, run.encoding)))
                done += len(block.skipped)

    def steps(self, current: Pass, schedule: Schedule) -> Steps:
        hidden = self.hidden
        adder, left = NeuronAdder(self.sums, schedule, hidden, self._rows), list(current.spans)

        def steps() -> Generator[int, None, None]:
            for span, neurons in hidden.pieces(current.spans, hidden.chunk_rows, hidden.backend.dtype):
                adder.add(span, neurons)
                left[:] = spans.without(left, [span])
                yield spans.total(left)

        return steps(), lambda: list(left)

    def equations(self, held_out: Spans) -> Equations:
        return DualEquations(self.sums, self.run.encoding, self.run.intercept, self.hidden, self._rows, held_out)

    def kept_rows(self) -> Iterator[Rectangle]:
        return ((slice(top, top + len(rows)), slice(0, rows.shape[1]), rows) for top, rows in self._packed)
