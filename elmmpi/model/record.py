"""What a model says about its making: the group /run of its file. docs/formats.md describes it for users.

Users read it as dicts, so the keys are a format: a new one is `NotRequired`, and none may change.
"""

import os
import re
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict, TypeVar

import numpy as np

from elmmpi.base.spans import Spans
from elmmpi.base.wording import joined, listing
from elmmpi.data.labels import Label
from elmmpi.model.metrics import Metrics

T = TypeVar("T")

_PATH_KEYS = {"file", "y_file", "path", "y_path", "home", "model", "state", "--forget"}
_FOLDERS = re.compile(r"""(?<![^\s'"(\[])/(?:[^/]*[^/\s'"(\[]/)+""")
_ROWS_OF_A_BAND, _MOST_BANDS = 10, 25

Request = dict[str, Any]
"""A command with its arguments and the settings that decide its result, by key."""
Point = dict[str, float]
"""Of a curve: 'ridge' or 'neurons', the 'loss', and the 'error' or the 'rmse'."""


class TrainingFile(TypedDict):
    path: str
    y_path: str
    rows: int
    digest: str
    stamp: str
    home: NotRequired[str | None]
    fade: NotRequired[float]
    spared: NotRequired[Spans | None]
    held_out: NotRequired[int | None]


class Training(TypedDict):
    id: str
    replaces: str | None
    """The run that the state held before."""
    finished: str
    seconds: float
    requests: Sequence[Request]
    settings: dict[str, Any]
    groups: list[dict[str, Any]]
    designs: NotRequired[list[dict[str, Any] | None]]
    """What each group has learnt."""
    intercept: bool
    scale: str
    class_weights: Sequence[tuple[Label, float]]
    gradient_weight: NotRequired[float | None]
    """None unless it takes derivatives."""
    form: str
    rows: int
    skipped_rows: int
    row_sum: str
    spared_sum: NotRequired[str | None]
    home: str
    files: list[TrainingFile]
    state: str | None
    layout: dict[str, Any]
    warnings: list[str]


class Forecast(TypedDict):
    """On the judging rows."""

    by_horizon: dict[str, list[float]]
    target: int
    coverage: float
    example: list[list[float]]
    """The lower bounds, a forecast of that target, and the upper bounds."""


class TuningRecord(TypedDict):
    source: str
    rows: int
    held_out: Spans
    size_curve: list[Point]
    ridge_curve: list[Point]
    stale: Sequence[str]
    validation: str | None
    kept_apart: NotRequired[str | None]
    forecast: NotRequired[Forecast | None]


class Pilots(TypedDict):
    """What `init: auto` found."""

    count: int
    rows: int
    choice: str
    loss: float
    usual_loss: float
    """That of the plain layer, on the same rows."""
    importance: list[float] | None
    """Each input's share of the squared gradient. None after a convolution, or if the pilots found no pattern."""


class Convergence(TypedDict):
    """Where the iterative method ended."""

    error: float
    """Of the training rows' scores, relative to their spread, as measured by a last pass in float64."""
    tolerance: float
    passes: int
    sample_rows: int
    sample_precision: str


class Pruning(TypedDict):
    run: str
    neurons: int
    """The id and the size of the network that it was taken from."""
    order: list[int]
    """The kept neurons' places in that network, in the order in which they were chosen."""
    curve: list[Point]
    """The training 'rmse' of the first of them."""


class RankTimings(TypedDict):
    phases: dict[str, float]
    flops: float
    peak_memory_bytes: int
    received: NotRequired[dict[str, dict[str, int]]]
    """As `Team.received`."""


class Timings(TypedDict):
    total: float
    phases: dict[str, float]
    ranks: list[RankTimings]


class Record(TypedDict, total=False):
    config: dict[str, Any]
    versions: dict[str, str]
    training: Training
    tuning: TuningRecord
    pilots: Pilots
    convergence: Convergence
    pruning: Pruning
    metrics: dict[str, Metrics]
    residuals: dict[str, dict[str, Any]]
    timings: Timings


def without_folders(value: T, key: str = "") -> T:
    """A record or a part of one, with each file known only by its name. Models are passed on to other people."""
    plain: Any = value
    if isinstance(value, dict):
        plain = {name: without_folders(item, name) for name, item in value.items()}
    elif isinstance(value, list | tuple):
        plain = [without_folders(item, key) for item in value]
    elif isinstance(value, str) and key == "warnings":
        plain = _FOLDERS.sub("", value)
    elif isinstance(value, str) and key.rpartition(".")[2] in _PATH_KEYS and os.path.isabs(value):
        plain = "" if key == "home" else os.path.basename(value)
    return plain


def residual_bands(targets: np.ndarray, predictions: np.ndarray) -> dict[str, Any] | None:
    """For (k, c) of each. The rows are pooled into bands by their prediction, so that no one's target shows."""
    if not (count := min(len(targets) // _ROWS_OF_A_BAND, _MOST_BANDS)):
        return None
    order = np.argsort(predictions, axis=0, kind="stable")
    levels, errors = (
        np.array_split(np.take_along_axis(values, order, axis=0), count)
        for values in (predictions, targets - predictions)
    )
    return {
        "rows": len(targets),
        "prediction": [band.mean(axis=0).tolist() for band in levels],
        "mean": [band.mean(axis=0).tolist() for band in errors],
        "deviation": [band.std(axis=0).tolist() for band in errors],
    }


def leading_columns(pilots: Pilots, names: Sequence[str] | None, count: int) -> list[tuple[str, float]]:
    """The inputs that matter most, each with its share."""
    shares = pilots["importance"] or []
    order = sorted(range(len(shares)), key=lambda column: -shares[column])[:count]
    return [(names[column] if names else f"column {column}", shares[column]) for column in order if shares[column]]


def describe_pilots(pilots: Pilots, names: Sequence[str] | None) -> str:
    columns = listing(f"{name} ({share:.0%})" for name, share in leading_columns(pilots, names, 5) if share >= 0.01)
    saved = 1 - pilots["loss"] / pilots["usual_loss"] if pilots["usual_loss"] else 0
    gain = f"{min(saved, 0.99):.0%} less loss than" if saved > 0.005 else "no clear gain over"
    found = f"{pilots['count']} tried on {pilots['rows']:,} rows, {gain} a plain layer"
    return joined("; ", f"chose {pilots['choice']}", found, columns and f"what matters most: {columns}")
