"""Applying a model to files of any size. The ranks take turns of rows, and each holds the whole model."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from elmmpi.data.encoding import Encoding
from elmmpi.data.labels import y_form
from elmmpi.data.shards import FileShard, open_entry, require_alike
from elmmpi.data.table import Block, Table, read_ahead
from elmmpi.network.metrics import Metrics, Tally
from elmmpi.network.model import Model
from elmmpi.network.model_file import read_model
from elmmpi.parallel import spans
from elmmpi.parallel.resources import blas_threads, survey
from elmmpi.parallel.signals import stop_requested
from elmmpi.parallel.team import Team
from elmmpi.settings.errors import ElmError, InputError, WriteFailure
from elmmpi.settings.schema import DataEntry
from elmmpi.state.atomic import require_writable
from elmmpi.workflows.console import Console
from elmmpi.workflows.guards import require_apart
from elmmpi.workflows.prediction_files import Extras, open_predictions, require_known_format, require_replaceable

_TURN_VALUES, _TURN_ROWS = 2**22, 4096  # for each thread


@dataclass(frozen=True)
class DataChoice:
    """The data as the command line gives it. Keys that are None take their values from the model's training."""

    files: Sequence[str]
    keys: dict[str, Any]
    skip_missing: bool = False


def predict(team: Team, model_path: Path, data: DataChoice, out: Path, extras: Extras) -> int:
    """Write the predictions in the order of the rows, and return their number. Collective."""
    require_known_format(out)
    model, shards = _open(team, model_path, data, labelled=False)
    if extras.columns(model, np.zeros((1, model.outputs))) and (caveat := model.calibration.caveat()):
        Console(team.is_root).warn(caveat)
    table = Table(shards, data.skip_missing)
    team.on_root(lambda: require_apart(out, [model_path, *(file for shard in shards for file in shard.files)]))
    team.on_root(lambda: require_writable(out, "predictions"))
    team.on_root(lambda: require_replaceable(out))

    def in_order() -> Iterator[np.ndarray]:
        for turn in _turns(team, model, table, "Predict"):
            mine = [np.where(block.skipped[:, None], np.nan, scores) for block, scores in turn]
            if team.is_root:
                # All are received before any is written, so a failure to write leaves no rank waiting.
                yield from [scores for part in (mine, *map(team.receive_value, team.ranks[1:])) for scores in part]
            else:
                team.send_value(mine, team.root)

    pieces = in_order()
    try:
        if team.is_root:
            with open_predictions(out, model, table.rows, extras) as write:
                for scores in pieces:
                    write(scores)
    except WriteFailure as error:
        team.note(error)
    for _ in pieces:  # all that the other ranks do; a root that has failed tells them at the next turn
        pass
    team.agree()
    return table.rows


def evaluate(team: Team, model_path: Path, data: DataChoice) -> Metrics:
    """Collective."""
    model, shards = _open(team, model_path, data, labelled=True)
    encoding = Encoding(model.scaling, model.classes, np.zeros(model.outputs), model.task == "multilabel")
    tally, skipped = Tally.empty(encoding), 0
    for turn in _turns(team, model, Table(shards, data.skip_missing), "Evaluate"):
        for block, scores in turn:
            tally += Tally.of(encoding, scores, encoding.encode_y(block.rows.y), block.rows.weight)
            skipped += int(block.skipped.sum())
    tally = team.reduce(tally, Tally.__add__)
    if not tally.rows:
        raise InputError("No rows are left to evaluate: all have missing values or weight 0.")
    return tally.metrics() | {"skipped_rows": sum(team.collect([skipped]))}


def _open(team: Team, model_path: Path, data: DataChoice, labelled: bool) -> tuple[Model, list[FileShard]]:
    with team.together():
        model = read_model(model_path)
    trained = model.record.get("config", {}).get("data", {}).get("train", {})
    keys = {key: trained[key] for key in ("x", "y") if key in trained}
    keys |= {key: value for key, value in data.keys.items() if value}
    if "" in (*data.files, *keys.get("x", ()), *keys.get("y", ()), *keys.get("y_file", ())):
        raise InputError("The name of a file or dataset is empty.")
    shards = open_entry(team, DataEntry(file=tuple(data.files), **keys), model.task if labelled else None)  # type: ignore[arg-type]
    require_alike(shards[0], model.inputs, y_form(model.classes, model.outputs), f"the model {model_path}")
    return model, shards


def _turns(team: Team, model: Model, table: Table, label: str) -> Iterator[list[tuple[Block, np.ndarray]]]:
    """Round by round, this rank's blocks with their scores. The ranks' turns in a round are consecutive."""
    threads = survey(team).threads
    longest = min(_TURN_ROWS, max(1, _TURN_VALUES // (model.inputs + model.outputs))) * team.reduce(threads, min)
    length = min(-(-table.rows // team.size), longest)
    rounds = list(spans.pieces([(0, table.rows)], length * team.size))
    turns = [spans.portion([whole], team.rank * length, (team.rank + 1) * length) for whole in rounds]
    blocks = read_ahead(table.blocks([span for turn in turns for span in turn]))
    # Threads that each take their own rows share the activations too, which BLAS's threads would not.
    console = Console(team.is_root)
    with blas_threads(1), ThreadPoolExecutor(threads) as pool, console.meter(label, table.rows, "rows") as report:
        for (_, done), turn in zip(rounds, turns, strict=True):
            with team.together():
                if stop_requested():
                    raise ElmError("Stopped on request. Nothing was written.")
                mine = [next(blocks) for pieces in table.pieces(turn).values() for _ in pieces]
                x = np.vstack([block.rows.x for block in mine] or [np.empty((0, model.inputs))])
                scores = np.vstack(list(pool.map(model.scores, np.array_split(x, threads))))
            ends = np.cumsum([len(block.skipped) for block in mine], dtype=int)
            yield list(zip(mine, np.split(scores, ends), strict=False))
            report(done)
