"""Applying a model to files of any size. The ranks take turns of rows, and the root writes what they have prepared."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np

from elmmpi.base import paths, spans
from elmmpi.base.errors import ElmError, InputError
from elmmpi.base.wording import counted, listing
from elmmpi.base.writing import replacing, require_apart, require_output
from elmmpi.data.hdf5.opening import open_file
from elmmpi.data.labels import MOST_CLASSES, Label
from elmmpi.data.table import Block, read_ahead, stacked
from elmmpi.linalg.backends.cpu import PLAIN, Array, Backend, ThreadMap
from elmmpi.linalg.backends.devices import open_backend
from elmmpi.model.activations import Layer
from elmmpi.model.calibration import far_warning, split_off_novelty
from elmmpi.model.feed import Encoding
from elmmpi.model.kernels.choice import kernel_for, require_usable_setting
from elmmpi.model.kernels.plain import Kernel
from elmmpi.model.metrics import Metrics, Tally
from elmmpi.model.model import ModelOutline
from elmmpi.model.model_file import outline_of, read_blocks, verify_arrays
from elmmpi.model.serving.inputs import DataChoice, Inputs, KeptColumns, kept_columns, open_inputs
from elmmpi.model.serving.outputs import Extras, Output, holds_predictions, output_for, require_known_format
from elmmpi.model.slopes import Slopes
from elmmpi.parallel.console import Console
from elmmpi.parallel.launcher import stop_requested
from elmmpi.parallel.resources import single_threaded_workers, survey
from elmmpi.parallel.team import Team

_MOST_VALUES_TO_KEEP = 2**24

T = TypeVar("T")
_TURN_VALUES, _TURN_ROWS = 2**22, 4096  # for each thread
_PROBED_ROWS = 256


class Scorer:
    """`blocks` gives a few neurons at a time, with their output weights. They go to the back end once if `keeps`."""

    def __init__(
        self,
        model: ModelOutline,
        backend: Backend,
        blocks: Callable[[], Iterable[tuple[Layer, np.ndarray]]],
        keeps: bool,
    ) -> None:
        self.model, self._backend, self.blocks, self._keeps = model, backend, blocks, keeps
        self._kept: list[tuple[Kernel, Array]] = []

    def _kernels(self, rows: float) -> Iterable[tuple[Kernel, Array]]:
        backend, values = self._backend, rows * self.model.neurons
        kernels = ((kernel_for(layer, values, backend), backend.put(weights)) for layer, weights in self.blocks())
        if self._keeps and not self._kept:
            self._kept = list(kernels)
        return self._kept or kernels

    def outputs(
        self, parts: list[np.ndarray], thread_map: ThreadMap, probed: slice | None, job_rows: float = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The (k, c) scores of raw rows in some parts, and their (k,) novelty.

        If only some rows are to be `probed`, the others cost nothing more, and their novelty is NaN. `job_rows`
        is how many this process will score in all.
        """
        model, backend, count = self.model, self._backend, self.model.outputs
        bias = model.bias if model.novelty_bias is None else np.hstack([model.bias, model.novelty_bias])
        width = count if probed else len(bias)
        thread_map = thread_map if math.isinf(backend.memory) else map  # a GPU has room for one part at a time
        zs = list(thread_map(lambda x: model.steps.apply(x, backend=backend), parts))
        which = np.arange(sum(map(len, zs)))[probed if probed and model.has_novelty else slice(0)]
        few, zs = backend.put(_rows_among(zs, which)), list(map(backend.put, zs))
        result, along = np.tile(bias[:width], (sum(map(len, parts)), 1)), np.tile(bias[count:], (len(which), 1))
        for kernel, weights in self._kernels(job_rows):
            terms = thread_map(partial(kernel.scores, vectors=weights[:, :width]), zs)
            result += np.vstack(list(map(backend.get, terms)))
            if len(which):
                along += backend.get(kernel.scores(few, weights[:, count:]))
        if width > count:
            return split_off_novelty(result)
        novelty = np.full(len(result), np.nan)
        novelty[which] = split_off_novelty(along)[1]
        return result, novelty

    def gradients(self, x: np.ndarray) -> np.ndarray:
        """(k, c, d), for raw rows."""
        backend, steps = self._backend, self.model.steps
        z, kernel_of = backend.put(steps.apply(x)), partial(kernel_for, values=0, backend=backend)
        parts = (
            Slopes(layer, kernel_of).gradients(z, backend.put(own[:, : self.model.outputs]))
            for layer, own in self.blocks()
        )
        return steps.by_raw_inputs(x, sum(map(backend.get, parts), np.zeros(1)))


def _rows_among(parts: list[np.ndarray], rows: np.ndarray) -> np.ndarray:
    starts = np.cumsum([0, *map(len, parts)])
    return np.vstack(
        [part[rows[(at <= rows) & (rows < at + len(part))] - at] for part, at in zip(parts, starts, strict=False)]
    )


@contextmanager
def open_scorer(team: Team, path: Path, device: str) -> Iterator[Scorer]:
    """A small model stays in memory. A large one is read again, a block at a time, for each call. Collective."""

    with open_backend(team, device, 1, PLAIN) as backend, ExitStack() as stack:
        with team.together():
            model = outline_of(file := stack.enter_context(open_file(path)))
            if team.is_root:
                verify_arrays(path)
            most = max(_MOST_VALUES_TO_KEEP, backend.memory / 16 if device == "gpu" else 0)
            require_usable_setting()
        yield Scorer(
            model, backend, partial(read_blocks, file), model.neurons * (model.steps.width + model.outputs) <= most
        )


def predict(team: Team, model_path: Path, data: DataChoice, out: Path, extras: Extras, device: str) -> int:
    """Write the predictions in the order of the rows, and return their number. Collective."""
    require_known_format(out)
    with open_scorer(team, model_path, device) as scorer:
        model = scorer.model
        columns = extras.columns(model, np.zeros((model.lanes, model.outputs)), np.ones(model.lanes))
        if columns and (caveat := model.caveat):
            Console(team.is_root).warn(caveat)
        if extras.gradient:
            model.require_gradient(neurons.activation for layer, _ in scorer.blocks() for neurons in layer.groups)
        named = team.on_root(lambda: paths.table_files(data.tables.files))
        is_ours = partial(holds_predictions, data.tables.choices.keep)
        team.on_root(lambda: require_output(out, "predictions", [model_path, *named], is_ours))
        with open_inputs(team, model, model_path, data, labelled=False, scratch=out.parent) as inputs:
            team.on_root(lambda: require_apart(out, (path for file in inputs.files for path in file.paths)))
            _write(team, scorer, inputs, output_for(out, model, extras, inputs.kept), out, extras)
    return spans.total(inputs.rows) // model.lanes


def evaluate(team: Team, model_path: Path, data: DataChoice, device: str) -> Metrics:
    """Collective."""
    with open_scorer(team, model_path, device) as scorer:
        model, resources = scorer.model, survey(team)
        encoding = Encoding(
            model.steps, model.classes, np.zeros(model.outputs), model.task == "multilabel", window=model.window
        )
        tally, skipped, labels = Tally.empty(encoding), 0, set[Label]()
        scratch = Path(tempfile.gettempdir()) if resources.hosts == 1 else Path.cwd()
        with open_inputs(team, model, model_path, data, labelled=True, scratch=scratch) as inputs:
            for turn in _turns(team, scorer, inputs, resources.threads, "Evaluate", all_novelty=False):
                for block, scores, _ in turn:
                    rows = block.rows
                    y = encoding.levelled(encoding.encode_y(rows.y), rows.context)
                    tally += Tally.of(encoding, scores, y, rows.weight, model.calibration, rows.context)
                    skipped += int(block.skipped.reshape(-1, model.lanes).any(axis=1).sum())
                    if model.classes is not None and len(labels) <= 2 * MOST_CLASSES:
                        labels.update(np.unique(np.asarray(block.rows.y)[block.rows.weight > 0]).tolist())
            tally = team.reduce(tally, Tally.__add__)
    if not tally.rows:
        window = model.forecasting
        short = f", or lack the {window.past:,} steps up to them or the {window.future:,} after them" if window else ""
        raise InputError(f"No rows are left to evaluate: all have missing values or weight 0{short}.")
    targets = {"targets": model.targets} if model.classes is None else {}
    return tally.metrics(team.collect(labels)) | targets | {"skipped_rows": sum(team.collect([skipped]))}


def _write(team: Team, scorer: Scorer, inputs: Inputs, output: Output[T], out: Path, extras: Extras) -> None:
    pieces = _in_order(team, scorer, inputs, output, extras)
    try:
        if team.is_root:
            with (
                replacing(out) as temporary,
                output.writer(temporary, spans.total(inputs.rows) // scorer.model.lanes) as write,
            ):
                for piece in pieces:
                    write(piece)
    except ElmError as error:
        team.defer_error(error)
    for _ in pieces:  # all that the other ranks do; a root that has failed tells them at the next turn
        pass
    team.raise_if_any_failed()


def _in_order(team: Team, scorer: Scorer, inputs: Inputs, output: Output[T], extras: Extras) -> Iterator[T]:
    """On the root, what was prepared for each block. The other ranks get nothing."""
    lanes = scorer.model.lanes
    with KeptColumns(team.on_root(lambda: kept_columns(inputs))) as kept:
        for turn in _turns(team, scorer, inputs, survey(team).threads, "Predict", extras.need_novelty):
            mine = []
            with team.together():
                for block, scores, novelty in turn:
                    scores[block.skipped] = np.nan
                    passed_on = kept.read(block.file, block.start // lanes, (block.start + len(scores)) // lanes)
                    if (gradient := scorer.gradients(block.rows.x) if extras.gradient else None) is not None:
                        gradient[block.skipped] = np.nan
                    mine.append(output.prepare(scores, novelty, gradient, passed_on))
            if team.is_root:
                yield from chain(mine, chain.from_iterable(map(team.receive_value, team.ranks[1:])))
            else:
                team.send_value(mine, team.root)


def _turns(
    team: Team, scorer: Scorer, inputs: Inputs, threads: int, label: str, all_novelty: bool
) -> Iterator[list[tuple[Block, np.ndarray, np.ndarray]]]:
    """Round by round, this rank's blocks with their scores and novelty. The ranks' turns in a round are consecutive.

    Without `all_novelty`, a few rows from all over the table are enough to warn by.
    """
    table, model = inputs.table, scorer.model
    row_values, wanted = max(model.steps.inputs, model.steps.width) + model.outputs, spans.total(inputs.rows)
    longest = min(_TURN_ROWS, max(1, _TURN_VALUES // row_values)) * team.reduce(threads, min)
    length = -(-min(-(-wanted // team.size), longest) // model.lanes) * model.lanes
    rounds = list(spans.pieces([(0, wanted)], length * team.size))
    turns = spans.portions(inputs.rows, ((at + team.rank * length, at + (team.rank + 1) * length) for at, _ in rounds))
    blocks = read_ahead(table.blocks([span for turn in turns for span in turn]))
    # Threads that each take their own rows share the activations too, which BLAS's threads would not.
    console, step, counts = Console(team.is_root), -(-wanted // _PROBED_ROWS), np.zeros(2, np.int64)
    oddities = np.zeros((2, model.inputs), np.int64)
    bound = np.inf if model.calibration.leverage is None else model.calibration.leverage[1]
    with single_threaded_workers(threads) as pool, console.meter(label, wanted, "rows") as report:
        for (_, done), turn in zip(rounds, turns, strict=True):
            with team.together():
                if stop_requested():
                    raise ElmError("Stopped on request. Nothing was written.")
                mine = [next(blocks) for pieces in table.pieces(turn).values() for _ in pieces]
                x = np.vstack([block.rows.x for block in mine] or [np.empty((0, model.steps.inputs))])
                probed = None if all_novelty else slice(-(turn[0][0] if turn else 0) % step, None, step)
                scores, novelty = scorer.outputs(np.array_split(x, threads), pool.map, probed, wanted / team.size)
            novelty[is_skipped := np.concatenate([np.zeros(0, bool), *(block.skipped for block in mine)])] = np.nan
            if model.forecasting and mine:
                scores = model.forecasting.levelled(scores, stacked([block.rows for block in mine]).context)
                novelty[np.concatenate([block.rows.weight for block in mine]) == 0] = np.nan
            counts += [np.count_nonzero(novelty > bound), np.count_nonzero(~np.isnan(novelty))]
            oddities += _oddities(model, x[~is_skipped])
            ends = np.cumsum([len(block.skipped) for block in mine], dtype=int)
            yield list(zip(mine, np.split(scores, ends), np.split(novelty, ends), strict=False))
            report(done)
    team.on_root(lambda: paths.require_unchanged(inputs.stamps))
    for remark in _remarks(model, team.sum(oddities)):
        console.note(remark)
    far, rows = team.sum(counts).tolist()
    if warning := far_warning(far, rows, bound):
        console.warn(warning)


def _oddities(model: ModelOutline, x: np.ndarray) -> np.ndarray:
    """(2, inputs): the gaps in each column, and the cells whose category the model does not know."""
    counts = np.zeros((2, model.inputs), np.int64)
    if step := model.steps.columns:
        counts[0] = np.isnan(x).sum(axis=0)
        for column, places in step.places(x):
            counts[1, column] = np.count_nonzero((places < 0) & ~np.isnan(x[:, column]))
    return counts


def _remarks(model: ModelOutline, oddities: np.ndarray) -> Iterator[str]:
    names = model.input_names or range(model.inputs)
    remarks = "Gaps     {} filled: {}", "Unseen   {} with a new or rare category, pooled: {}"
    for remark, counts in zip(remarks, oddities, strict=True):
        if counts.any():
            columns = (f"{names[at]} ({counts[at]:,})" for at in np.argsort(-counts, kind="stable") if counts[at])
            yield remark.format(counted(counts.sum(), "cell"), listing(columns, 5))
