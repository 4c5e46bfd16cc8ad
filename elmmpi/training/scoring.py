"""Scoring the config's validation and test data, with the hidden layer still spread over the ranks. Collective."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elmmpi.base import paths
from elmmpi.base.spans import Spans
from elmmpi.base.writing import require_apart
from elmmpi.data.entries import DataEntry, open_entry
from elmmpi.data.signature import Signature
from elmmpi.data.summaries import Content
from elmmpi.data.table import Table
from elmmpi.model.calibration import Calibration
from elmmpi.model.feed import Chunk, Encoding, Feed
from elmmpi.model.layer import SharedLayer
from elmmpi.model.metrics import Metrics, Tally
from elmmpi.model.record import residual_bands
from elmmpi.parallel.pacing import paced
from elmmpi.parallel.team import Team
from elmmpi.solvers.sums import Fit
from elmmpi.training.context import Context
from elmmpi.training.files.scanning import require_rows, scan_files, table_of

_SAMPLED_ROWS, _SAMPLED_TARGETS = 5000, 4


@dataclass(frozen=True)
class EvaluationRows:
    """The rows of a data entry, which have been checked."""

    entry: DataEntry
    like: Signature
    table: Table
    content: Content
    stamps: dict[str, str]

    @classmethod
    def of(cls, context: Context, entry: DataEntry, like: Signature) -> "EvaluationRows":
        entry = entry.model_copy(update={"gradient": None})  # only values are scored
        files = open_entry(context.team, entry, context.config.task, like, context.config.data.missing)
        stamps = context.team.on_root(lambda: paths.stamps_of(path for file in files for path in file.paths))
        context.team.on_root(lambda: require_apart(context.model_path, stamps))
        records = scan_files(context, files).records
        require_rows(context, records, "test or validation rows")
        return cls(entry, like, table_of(context, files), sum((one.content for one in records), Content()), stamps)

    def renewed(self, context: Context) -> "EvaluationRows":
        """Hours may have passed, and a file that was replaced may have other columns or another packing."""
        is_current = context.team.on_root(lambda: paths.stamps_of(self.stamps)) == self.stamps
        return self if is_current else self.of(context, self.entry, self.like)


def validation_table(evaluations: dict[str, EvaluationRows]) -> Table | None:
    return evaluations["validation"].table if "validation" in evaluations else None


def open_evaluations(context: Context, training: Signature) -> dict[str, EvaluationRows]:
    """Read the validation and test data once now, so that a fault in them shows before the expensive work."""
    entries = {"validation": context.config.data.validation, "test": context.config.data.test}
    like = replace(training, owner="the training data")
    return {name: EvaluationRows.of(context, entry, like) for name, entry in entries.items() if entry}


def score(
    context: Context, hidden: SharedLayer, encoding: Encoding, fit: Fit, calibration: Calibration, rows: EvaluationRows
) -> tuple[Metrics, dict[str, Any] | None]:
    """The metrics and, for regression, how the errors of some rows lie along the predictions, for the report."""
    team, encoding, table = context.team, replace(encoding, class_weights=()), rows.table
    tally, shards = Tally.empty(encoding), team.size // hidden.team.size
    pairs, step = [], -(-table.rows // _SAMPLED_ROWS)
    with context.console.meter("Score", table.rows, "rows") as report:
        for chunk, scores, _ in scored_chunks(team, hidden, encoding, fit.weights, fit.bias, table, [(0, table.rows)]):
            if not hidden.team.is_root:
                continue
            if context.config.task == "regression" and chunk.context is None:
                taken = np.flatnonzero(chunk.weight > 0)[-tally.rows % step :: step]
                pairs.append(np.stack([chunk.y[taken, :_SAMPLED_TARGETS], scores[taken, :_SAMPLED_TARGETS]]))
            scores, y = (encoding.levelled(values, chunk.context) for values in (scores, chunk.y))
            tally += Tally.of(encoding, scores, y, chunk.weight, calibration, chunk.context)
            report(min(tally.rows * shards, table.rows))
    team.on_root(lambda: paths.require_unchanged(rows.stamps))
    metrics = team.reduce(tally, Tally.__add__).metrics(dict(rows.content.labels)) | {
        "skipped_rows": rows.content.skipped
    }
    if not (pairs := team.collect(pairs)):
        return metrics, None
    return metrics, residual_bands(*np.hstack(pairs))


def scored_chunks(
    team: Team,
    hidden: SharedLayer,
    encoding: Encoding,
    weights: np.ndarray,
    bias: np.ndarray,
    table: Table,
    rows: Spans,
) -> Iterator[tuple[Chunk, np.ndarray, np.ndarray]]:
    """Each chunk of these rows with its scores and its places, on the ranks of one shard.

    `weights` are those of a rank's block. The score of a row with an operator is the operator's result.
    """
    backend, encoding = hidden.backend, replace(encoding, steps=encoding.steps.for_prediction())
    slopes, own = hidden.slopes(), backend.put(weights)
    feed = Feed(team, hidden.team, table, rows, encoding, hidden.chunk_rows)
    for chunk in paced(team, feed.chunks(backend)):
        z = backend.put(chunk.z)
        if operators := encoding.operators(chunk):
            lines = slopes.lines(z, operators, backend.zeros((len(z), len(own))), None, None)
            backend.multiply(lines, own, scores := backend.zeros((len(z), len(bias))))
        else:
            scores = slopes.kernel.scores(z, own)
        scores = hidden.team.sum(backend.get(scores))
        yield (
            chunk,
            np.add(scores, np.outer(operators.value, bias) if operators else bias, out=scores),
            feed.positions(),
        )
