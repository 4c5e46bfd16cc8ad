"""Scoring the config's validation and test data, with the hidden layer still spread over the ranks. Collective."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from elmmpi.data.encoding import Chunk, Encoding
from elmmpi.data.feed import Feed
from elmmpi.data.shards import FileShard, open_entry, require_alike
from elmmpi.data.table import Table
from elmmpi.network.metrics import Metrics, Tally
from elmmpi.parallel.spans import Spans
from elmmpi.solver.sums import Fit, Sums
from elmmpi.workflows.guards import require_apart
from elmmpi.workflows.scanning import require_rows, scan_files, table_of
from elmmpi.workflows.session import Session


@dataclass(frozen=True)
class Exam:
    """Rows to score, which have been checked."""

    table: Table
    skipped: int


def open_exams(session: Session, inputs: int, y_form: str) -> dict[str, Exam]:
    """Read the validation and test data once now, so that a fault in them shows before the expensive work."""
    config = session.config
    entries = {"validation": config.data.validation, "test": config.data.test}
    shards = {name: open_entry(session.team, entry, config.task) for name, entry in entries.items() if entry}
    return {name: _checked(session, shards[name], inputs, y_form) for name in shards}


def score(session: Session, sums: Sums, fit: Fit, exam: Exam) -> Metrics:
    encoding, table = replace(sums.encoding, class_weights=()), exam.table
    tally, shards = Tally.empty(encoding), session.team.size // sums.hidden.team.size
    with session.console.meter("Score", table.rows, "rows") as report:
        for chunk, scores in scored_chunks(session, sums, encoding, fit.weights, fit.bias, table, [(0, table.rows)]):
            tally += Tally.of(encoding, scores, chunk.y, chunk.weight)
            report(min(tally.rows * shards, table.rows))
    return session.team.reduce(tally, Tally.__add__).metrics() | {"skipped_rows": exam.skipped}


def scored_chunks(
    session: Session, sums: Sums, encoding: Encoding, weights: np.ndarray, bias: np.ndarray, table: Table, rows: Spans
) -> Iterator[tuple[Chunk, np.ndarray]]:
    """Each chunk of these rows with its scores, on one rank only."""
    hidden, own = sums.hidden, weights[slice(*sums.hidden.span)]
    for chunk in session.paced(Feed(session.team, hidden.team, table, rows, encoding, sums.depth).chunks()):
        scores = hidden.team.sum(hidden.own.combined(chunk.z, own, sums.engine))
        if hidden.team.is_root:
            yield chunk, scores + bias


def _checked(session: Session, shards: list[FileShard], inputs: int, y_form: str) -> Exam:
    require_alike(shards[0], inputs, y_form, "the training data")
    session.team.on_root(lambda: require_apart(session.model_path, (file for shard in shards for file in shard.files)))
    files = scan_files(session, shards).files
    require_rows(session, files)
    return Exam(table_of(session, shards), sum(file.content.skipped for file in files))
