"""Predictions as HDF5 or as CSV."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from elmmpi.network.model import Head
from elmmpi.settings.errors import InputError
from elmmpi.state.atomic import replacing
from elmmpi.state.hdf5_output import writing_hdf5

Writer = Callable[[np.ndarray], None]
"""Takes the (k, c) scores of the next rows, which are NaN for a row that was skipped."""
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")


def require_known_format(path: Path) -> None:
    if path.suffix.lower() not in (*_DELIMITERS, *_HDF5_SUFFIXES):
        raise InputError(f"--out {path}: the name must end in .h5, .hdf5, .csv or .tsv, which chooses the format.")


@contextmanager
def open_predictions(path: Path, model: Head, rows: int) -> Iterator[Writer]:
    with replacing(path) as temporary:
        if delimiter := _DELIMITERS.get(path.suffix.lower()):
            with temporary.open("w", newline="", encoding="utf-8") as text:
                yield _csv_writer(csv.writer(text, delimiter=delimiter).writerows, model)
        else:
            with writing_hdf5(temporary) as (file, check):
                yield _hdf5_writer(file, check, model, rows)


def _hdf5_writer(file: h5py.File, check: Callable[[], None], model: Head, rows: int) -> Writer:
    example = model.decide(np.zeros((1, model.outputs)))
    is_text = example.dtype.kind == "U"
    dtype = h5py.string_dtype() if is_text else example.dtype
    predictions = file.create_dataset("prediction", (rows, *example.shape[1:]), dtype)
    all_scores = file.create_dataset("scores", (rows, model.outputs), float)
    if model.classes is not None:
        file.create_dataset("classes", data=model.classes.astype(object if is_text else dtype), dtype=dtype)
    done = 0

    def write(scores: np.ndarray) -> None:
        nonlocal done
        here, decided, skipped = slice(done, done := done + len(scores)), model.decide(scores), np.isnan(scores[:, 0])
        if skipped.any():
            file.require_dataset("skipped", (rows,), bool, fillvalue=False)[here] = skipped
            decided[skipped] = _no_prediction(decided.dtype)
        predictions[here], all_scores[here] = decided.astype(object) if is_text else decided, scores
        check()

    return write


def _no_prediction(dtype: np.dtype) -> object:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if dtype.kind == "i" else np.iinfo(dtype).max
    return np.nan if dtype.kind == "f" else ""


def _csv_writer(write_rows: Callable[[list[list[object]]], None], model: Head) -> Writer:
    if model.classes is None:
        labels = None
        write_rows(
            [["prediction"] if model.outputs == 1 else [f"prediction_{index}" for index in range(model.outputs)]]
        )
    else:
        labels = [int(label) if isinstance(label, float) else label for label in model.classes.tolist()]
        write_rows([["prediction", *(f"score_{label}" for label in labels)]])
        labels = list(map(_inert, labels))

    def write(scores: np.ndarray) -> None:
        rows = scores.tolist()
        if labels:
            rows = [[labels[code], *row] for code, row in zip(scores.argmax(axis=1).tolist(), rows, strict=True)]
        write_rows(
            [[""] * len(row) if skipped else row for row, skipped in zip(rows, np.isnan(scores[:, 0]), strict=True)]
        )

    return write


def _inert(label: object) -> object:
    """A label that a spreadsheet would run as a formula gets the apostrophe that marks text."""
    is_formula = (
        isinstance(label, str) and re.match(r"\s*[=+\-@]|[\t\r]", label) and not re.fullmatch(r"[+-][\d.]*", label)
    )
    return f"'{label}" if is_formula else label
