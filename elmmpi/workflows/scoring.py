"""Scoring the config's validation and test data, with the hidden layer still spread over the ranks. Collective."""

from dataclasses import dataclass

import numpy as np

from elmmpi.data.feed import Feed
from elmmpi.data.shards import FileShard, open_entry, require_alike
from elmmpi.data.table import Table
from elmmpi.network.metrics import Metrics, Tally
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
    hidden, encoding, table = sums.hidden, sums.encoding, exam.table
    tally, weights = Tally.empty(encoding.classes, encoding.outputs), fit.weights[slice(*hidden.span)]
    feed = Feed(session.team, hidden.team, table, [(0, table.rows)], encoding, sums.depth)
    with session.console.meter("Score", table.rows, "rows") as report:
        for chunk in session.paced(feed.chunks()):
            scores = hidden.team.sum(np.ascontiguousarray(hidden.own.combined(chunk.z, weights, sums.engine)))
            if hidden.team.is_root:
                tally += Tally.of(encoding.classes, scores + fit.bias, chunk.y, chunk.weight)
            report(table.rows - feed.rows_left)
    return session.team.reduce(tally, Tally.__add__).metrics() | {"skipped_rows": exam.skipped}


def _checked(session: Session, shards: list[FileShard], inputs: int, y_form: str) -> Exam:
    require_alike(shards[0], inputs, y_form, "the training data")
    session.team.on_root(lambda: require_apart(session.model_path, (file for shard in shards for file in shard.files)))
    files = scan_files(session, shards).files
    require_rows(session, files)
    return Exam(table_of(session, shards), sum(file.content.skipped for file in files))
