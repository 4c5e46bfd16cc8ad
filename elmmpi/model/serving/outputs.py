"""Predictions as HDF5 or as CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Protocol, TypeVar

import h5py
import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.base.hdf5_output import writing_hdf5
from elmmpi.data.hdf5.datasets import column_path
from elmmpi.data.hdf5.opening import open_file
from elmmpi.model.model import ModelOutline
from elmmpi.parallel.console import Console

Kept = dict[str, np.ndarray]
T = TypeVar("T")
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_OUR_COLUMN = re.compile(r"(prediction|score|probability|lower|upper|novelty|gradient)(_.*)?", re.S)
_LONGEST_HEADER = 2**27
_SINGULAR = {"probabilities": "probability"}
_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")

_FORMULA = re.compile(r"(?![+-][\d.,]*(\d[eE][+-]?\d+|\d%)?\Z)(\s*[=+\-@]|[\t\r])")
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sept?(ember)?|(oct|nov|dec)(ober|ember)?)"
)
_CODES = (
    r"0\d+|\+\d+|-?\d{16,}|\d+e\d+",  # would lose zeros, a sign or digits
    r"\d{1,4}[-/]\d\d?|\d\d?[-/]\d{4}",  # would become a date, as these would too:
    rf"{_MONTH}[-/ ]?\d+|\d+[-/ ]?{_MONTH}",
)
_CODE = re.compile("|".join(_CODES), re.I)
_FIGURE = re.compile(rf"(?=.*\d)([\d\s.,:/%()$€£¥+-]|{_MONTH})+(e[+-]?\d+|[ap]m|t[\d:.]+)?", re.I)
_AS_SHOWN = re.compile(r"(?!-0$|.{12})-?(0|[1-9]\d*)(\.\d*[1-9])?")


@dataclass(frozen=True)
class Extras:
    """What to write besides the predictions and the scores, and whether a CSV has its text unmarked."""

    probabilities: bool = False
    coverage: float | None = None
    verbatim: bool = False
    novelty: bool = False
    gradient: bool = False

    @property
    def need_novelty(self) -> bool:
        return self.novelty or self.coverage is not None

    def columns(self, model: ModelOutline, scores: np.ndarray, novelty: np.ndarray) -> dict[str, np.ndarray]:
        found = {"probabilities": model.probabilities(scores)} if self.probabilities else {}
        if self.coverage is not None:
            found["lower"], found["upper"] = model.interval(
                scores, self.coverage, novelty if model.has_novelty else None
            )
        if self.novelty:
            model.require_novelty()
            found["novelty"] = model.own_novelty(novelty)
        return found


def holds_predictions(kept: Sequence[str], path: Path) -> bool:
    """Other columns may stand before ours if scores follow, or if they are those that are `kept` now."""
    if delimiter := _DELIMITERS.get(path.suffix.lower()):
        with path.open(encoding="utf-8", errors="replace", newline="") as text:
            lines = iter(partial(text.readline, _LONGEST_HEADER), "")
            try:
                header = next(csv.reader(lines, delimiter=delimiter), [])
            except csv.Error:
                return False
        ours = list(takewhile(_OUR_COLUMN.fullmatch, reversed(header)))
        is_safe = any(name.startswith("score_") for name in ours) or len(header) - len(ours) in (0, len(kept))
        return is_safe and any(name.startswith("prediction") for name in ours)
    with open_file(path) as file:
        return not len(file) or {"prediction", "scores"} <= file.keys()


def require_known_format(path: Path) -> None:
    if path.suffix.lower() not in (*_DELIMITERS, *_HDF5_SUFFIXES):
        raise InputError(f"--out {path}: the name must end in .h5, .hdf5, .csv or .tsv, which chooses the format.")


class Output(Protocol[T]):
    """A format. Any rank may prepare rows, so that the one that writes them has little left to do."""

    def prepare(self, scores: np.ndarray, novelty: np.ndarray, gradient: np.ndarray | None, kept: Kept) -> T:
        """From (k, c) scores, (k,) novelty and any (k, c, d) gradient, all NaN for a skipped row, and kept columns."""

    def writer(self, path: Path, rows: int) -> AbstractContextManager[Callable[[T], None]]:
        """Takes what was prepared, in the order of the rows."""


def output_for(path: Path, model: ModelOutline, extras: Extras, kept: Sequence[str]) -> Output[Any]:
    delimiter = _DELIMITERS.get(path.suffix.lower())
    return _Csv(model, extras, kept, delimiter) if delimiter else _Hdf5(model, extras)


@dataclass(frozen=True)
class _Hdf5:
    model: ModelOutline
    extras: Extras

    def prepare(
        self, scores: np.ndarray, novelty: np.ndarray, gradient: np.ndarray | None, kept: Kept
    ) -> dict[str, np.ndarray]:
        """The rows of each dataset."""
        decided, own = self.model.decide(scores), self.model.own_scores(scores)
        skipped = np.isnan(own).any(axis=1)
        found = {"prediction": decided, "scores": own} | self.extras.columns(self.model, scores, novelty)
        if gradient is not None:
            found["gradient"] = gradient[:, 0] if self.model.outputs == 1 else gradient
        if skipped.any():
            found["skipped"], decided[skipped] = skipped, no_prediction(decided.dtype)
        return found | {column_path("kept", name): np.asarray(values) for name, values in kept.items()}

    @contextmanager
    def writer(self, path: Path, rows: int) -> Iterator[Callable[[dict[str, np.ndarray]], None]]:
        done = 0

        def write(prepared: dict[str, np.ndarray]) -> None:
            nonlocal done
            here = slice(done, done := done + len(prepared["scores"]))
            for name, values in zip(prepared, map(_storable, prepared.values()), strict=True):
                if name not in file:
                    zero = {"fillvalue": False} if name == "skipped" else {}
                    file.create_dataset(name, (rows, *values.shape[1:]), values.dtype, **zero)
                file[name][here] = values
            check()

        with writing_hdf5(path) as (file, check):
            if self.model.classes is not None:
                file["classes"] = _storable(self.model.classes)
            yield write


def _storable(values: np.ndarray) -> np.ndarray:
    return values.astype(h5py.string_dtype()) if values.dtype.kind == "U" else values


def no_prediction(dtype: np.dtype) -> object:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if dtype.kind == "i" else np.iinfo(dtype).max
    return np.nan if dtype.kind == "f" else ""


def _outputs_named(model: ModelOutline) -> list[str | int]:
    if not (window := model.forecasting):
        return model.targets
    starts = [f"{name}_" for name in model.targets] if len(window.targets) > 1 else [""]
    return [f"{start}{ahead}" for ahead in range(1, window.future + 1) for start in starts]


class _Csv:
    """What it prepares is the lines, and the first text that it has marked so far."""

    def __init__(self, model: ModelOutline, extras: Extras, kept: Sequence[str], delimiter: str) -> None:
        self._model, self._extras, self._delimiter = model, extras, delimiter
        self._first_marked: str | None = None
        classes = _outputs_named(model) if model.classes is None else model.classes.tolist()
        labels = [int(label) if isinstance(label, float) else label for label in classes]
        self._labels = self._marked(() if model.classes is None else labels, would_change)
        self._header = list(self._marked(dict.fromkeys(kept), would_lose))
        for name, values in self._columns(np.zeros((model.lanes, model.outputs)), np.ones(model.lanes)).items():
            self._header += [f"{name}_{label}" for label in labels] if values.ndim > 1 else [name]
        starts = [f"gradient_{label}" for label in labels] if model.outputs > 1 else ["gradient"]
        if extras.gradient:
            self._header += [f"{start}_{name}" for start in starts for name in model.input_names or range(model.inputs)]

    def prepare(
        self, scores: np.ndarray, novelty: np.ndarray, gradient: np.ndarray | None, kept: Kept
    ) -> tuple[str, str | None]:
        slopes = () if gradient is None else tuple(gradient.swapaxes(0, 1))
        cells = np.column_stack([part.astype(object) for part in (*self._columns(scores, novelty).values(), *slopes)])
        cells[np.isnan(self._model.own_scores(scores)).any(axis=1)] = ""
        passed_on = [self._marked(values.tolist(), would_lose) for values in kept.values()]
        return self._lines(np.column_stack([*passed_on, cells]).tolist()), self._first_marked

    @contextmanager
    def writer(self, path: Path, rows: int) -> Iterator[Callable[[tuple[str, str | None]], None]]:
        has_spoken = False

        def write(prepared: tuple[str, str | None]) -> None:
            nonlocal has_spoken
            lines, marked = prepared
            text.write(lines)
            if marked is not None and not has_spoken:
                has_spoken = True
                Console(speaks=True).note(
                    f"Text     such as {marked[:30]!r} gets a leading apostrophe, so that a spreadsheet leaves it as "
                    "it is. For a program, give --verbatim."
                )

        with path.open("w", newline="", encoding="utf-8") as text:
            text.write(self._lines([self._header]))
            yield write

    def _columns(self, scores: np.ndarray, novelty: np.ndarray) -> dict[str, np.ndarray]:
        model, extras = self._model, self._extras.columns(self._model, scores, novelty)
        found = {"prediction": model.decide(scores) if model.classes is None else self._labels[scores.argmax(axis=1)]}
        found |= {} if model.task == "regression" else {"score": scores}
        found |= {_SINGULAR.get(name, name): values for name, values in extras.items()}
        return {name: values.reshape(len(values), -1) if values.ndim > 2 else values for name, values in found.items()}

    def _lines(self, rows: list[list[object]]) -> str:
        csv.writer(text := io.StringIO(), delimiter=self._delimiter).writerows(rows)
        return text.getvalue()

    def _marked(self, cells: Iterable[object], is_at_risk: Callable[[str], bool]) -> np.ndarray:
        """With the apostrophe that keeps a spreadsheet from running or changing a text."""
        marked = np.array(list(cells), object)
        for at, cell in enumerate(() if self._extras.verbatim else marked):
            if isinstance(cell, str) and is_at_risk(cell):
                marked[at], self._first_marked = f"'{cell}", self._first_marked or cell
        return marked


def would_lose(text: str) -> bool:
    """Whether it would be run as a formula, or be taken for a number or a date that says something else."""
    return bool(_FORMULA.match(text) or _CODE.fullmatch(text))


def would_change(text: str) -> bool:
    """Or would only be spelt otherwise, as 1.10 and 5% are, which may make two labels one."""
    return would_lose(text) or bool(_FIGURE.fullmatch(text) and not _AS_SHOWN.fullmatch(text))
