"""The first step for a table: it fills and marks gaps, and turns categories and dates into numbers.

Its first results stand for the raw columns in their order, and the others follow. So a table of numbers without gaps
passes unchanged.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from elmmpi.data.categories import FOLDS, Categories, folds_of
from elmmpi.data.kinds import GAP_CODE, GAP_WORDS, LEAST_ROWS, codes_of, spellings
from elmmpi.data.summaries import Moments, hash_numbers
from elmmpi.linalg.backends.cpu import Backend
from elmmpi.model.steps.step import SmoothStep, StepRows

_DAY, _YEAR = 86400.0, 365.2425
_MOST_FLAGS, _LEAST_ROWS_OF_A_FLAG = 24, 10
_FEW_CATEGORIES = 8
"""Flags say all about so few."""
_LEAST_SMOOTHING, _MOST_SMOOTHING = 1.0, 1000.0
_MOST_AGREEMENT, _MOST_SHARE_IN_FOLDS = 0.1, 0.35
_GRID = 2.0**-14
"""The last digits of a sum depend on the ranks, and the table must not."""


class Part(IntEnum):
    """What a result says of its column. Model files store these numbers."""

    VALUE = 0
    GAP = 1
    WEEKDAY = 2
    DAY_OF_THE_YEAR = 3
    HOUR = 4
    FLAG = 5
    """Whether it has the category in the row `argument` of the table."""
    LOOKUP = 6
    """Its category's entry in the column `argument` of the table."""


class _Result(NamedTuple):
    source: int
    part: Part
    argument: int = 0
    fill: float = 0.0


@dataclass(frozen=True)
class ColumnEncoding(SmoothStep):
    name = "columns"

    results: np.ndarray
    """(width, 3): the raw column, the `Part` and its argument."""
    fill: np.ndarray
    """(width,): the result for a gap among numbers, or for a category that is not known."""
    starts: np.ndarray
    """(inputs + 1,): where each column's categories begin. They are ordered by their rows, from most to fewest."""
    codes: np.ndarray
    gap_codes: np.ndarray
    """(inputs,): the category that a gap stands for. If training had none, it is a word such as NA, as in pandas."""
    words: np.ndarray
    """The bytes of a JSON list."""
    table: np.ndarray
    """(categories, 1 + t): the logarithm of each one's rows, and its smoothed mean of some targets."""
    folds: np.ndarray
    """For training: for each fold of the rows, the table from the other folds.

    A row's own target would otherwise be in its inputs, and the solve would trust them too much.
    """

    @classmethod
    def fit(cls, settings: Any, rows: StepRows) -> "ColumnEncoding | None":
        if (facts := rows.table) is None:
            return None
        inputs, results, known = rows.x.shape[1], list[list[_Result]](), list[Categories]()
        tables, starts = list[np.ndarray](), [0]
        for at, kind in enumerate(facts.kinds or ("number",) * inputs):
            own = facts.categories.get(at)
            if own and len(own.codes):
                known.append(own := _by_rows(own))
                tables.append(_tables(own, _folds_divide(own, np.delete(rows.x, at, axis=1))))
                results.append(_of_categories(at, own, starts[-1]))
            elif kind == "category":
                results.append([_Result(at, Part.FLAG, -1)])
            else:
                fill = facts.fill if kind == "number" else None
                results.append(_of_numbers(at, rows, kind == "date", fill))
            starts.append(starts[-1] + (len(own.codes) if own else 0))
        ordered = [own[0] for own in results] + [one for own in results for one in own[1:]]
        is_used = any(one.part == Part.LOOKUP for one in ordered)
        table = np.concatenate(tables, axis=1) if is_used else np.zeros((1, starts[-1], 0))
        codes = np.concatenate([np.zeros(0), *(own.codes for own in known)])
        return cls(
            np.array([one[:3] for one in ordered], np.int64),
            np.array([one.fill for one in ordered]),
            np.array(starts),
            codes,
            np.array([_gap_code(codes[start:stop]) for start, stop in pairwise(starts)]),
            np.frombuffer(json.dumps([word for own in known for word in own.words]).encode(), np.uint8),
            table[0],
            table[1:].astype(np.float32),
        )

    @property
    def inputs(self) -> int:
        return len(self.starts) - 1

    @property
    def width(self) -> int:
        return len(self.results)

    @property
    def is_sound(self) -> bool:
        if (
            self.results.shape != (len(self.fill), 3)
            or self.table.ndim != 2
            or self.width < self.inputs
            or self.gap_codes.shape != (self.inputs,)
            or (self.folds.size and self.folds.shape != (FOLDS, *self.table.shape))
        ):
            return False
        sources, parts, arguments = self.results.T
        ends = np.select([parts == Part.FLAG, parts == Part.LOOKUP], self.table.shape, 1)
        are_inside = ((sources >= 0) & (sources < self.inputs) & np.isin(parts, list(Part)) & (arguments < ends)).all()
        return bool(are_inside) and self.starts[-1] == len(self.codes) == len(self.table)

    @property
    def sources(self) -> np.ndarray:
        return self.results[:, 0]

    @property
    def has_learnt(self) -> bool:
        return bool(self.table.size)

    def for_prediction(self) -> "ColumnEncoding":
        return replace(self, folds=self.folds[:0])

    def apply(self, x: np.ndarray, backend: Backend) -> np.ndarray:
        if self.width == self.inputs and not self._categorical and np.isfinite(x).all():
            return x
        sources, parts, arguments = self.results.T
        out = np.take(x, sources, axis=1).astype(float, copy=False)
        is_gap = ~np.isfinite(out)
        with np.errstate(invalid="ignore"):
            for at in np.flatnonzero((parts >= Part.WEEKDAY) & (parts <= Part.HOUR)):
                out[:, at] = _of_a_date(parts[at], out[:, at])
        out[:, parts == Part.GAP], is_gap[:, parts == Part.GAP] = is_gap[:, parts == Part.GAP], False
        folds = folds_of(x) if self.folds.size else None
        for column, places in self.places(x):
            flags, lookups = (np.flatnonzero((sources == column) & (parts == one)) for one in (Part.FLAG, Part.LOOKUP))
            out[:, flags], is_gap[:, sources == column] = places[:, None] == arguments[flags], places[:, None] < 0
            if len(lookups) and folds is None:
                out[:, lookups] = self.table[places][:, arguments[lookups]]
            elif len(lookups):
                out[:, lookups] = self.folds[folds, places][:, arguments[lookups]]
        np.copyto(out, self.fill, where=is_gap)
        return out

    @property
    def has_only_numbers(self) -> bool:
        """Its `slopes` hold only then."""
        return bool((self.results[:, 1] <= Part.GAP).all())

    def slopes(self, x: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(x), 1, np.nan)

    def places(self, x: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each column of categories, with each row's place in the table, or −1."""
        for column, (codes, places) in self._categorical.items():
            own = np.where(np.isfinite(x[:, column]) & (x[:, column] != GAP_CODE), x[:, column], self.gap_codes[column])
            at = np.searchsorted(codes[:-1], own)
            yield column, np.where(codes[at] == own, places[at], -1)

    def categories(self) -> dict[int, list[str]]:
        """By column. A gap has the empty word."""
        words = json.loads(self.words.tobytes())
        return {at: words[self.starts[at] : self.starts[at + 1]] for at in self._categorical}

    def moments_after(self, rows: StepRows, result: np.ndarray) -> Moments:
        """A rare flag would be huge beside its own deviation, so each gets that of an even one."""
        parts = self.results[:, 1]
        moments = Moments.of(result, rows.weight)
        moments = replace(
            moments, squares=np.where(np.isin(parts, (Part.GAP, Part.FLAG)), moments.weight / 4, moments.squares)
        )
        return moments.with_columns_of(rows.moments.without_gaps(), parts[: self.inputs] == Part.VALUE)

    def made_up_rows(self, normal: np.ndarray, moments: np.ndarray | None) -> np.ndarray:
        assert moments is not None
        rows = moments[0] + moments[1] * normal
        for column, (codes, _) in self._categorical.items():  # with their end, which is unknown
            rows[:, column] = codes[(1e6 * abs(normal[:, column])).astype(int) % len(codes)]
        return rows

    def onnx_places(self, node: Any, words: str, column: int, own: list[str]) -> str:
        """The graph has each category's place where a raw row has its code."""
        places = {word: at for at, cell in enumerate(own, int(self.starts[column])) for word in sorted(spellings(cell))}
        places[""] = int(dict(self.places(np.full((1, self.inputs), np.nan)))[column][0])
        keys = {"keys_strings": list(places), "values_int64s": list(places.values()), "default_int64": -1}
        return node.cast(node("LabelEncoder", words, domain="ai.onnx.ml", **keys), np.float64)

    def onnx(self, node: Any, x: str, dtype: DTypeLike) -> str:
        """In float64, since a date needs it."""
        x, results, (sources, parts, arguments) = node.cast(x, np.float64), [], self.results.T
        zero, order = np.array(0.0), np.argsort(parts, kind="stable")
        for part in np.unique(parts):
            values = node("Gather", x, sources[own := parts == part], axis=1)
            is_gap = node("Less", values, zero) if part >= Part.FLAG else node("IsNaN", node("Sub", values, values))
            if part == Part.GAP:
                results.append(node.cast(is_gap, np.float64))
                continue
            if part == Part.FLAG:
                values = node.cast(node("Equal", node.cast(values, np.int64), arguments[own]), np.float64)
            elif part == Part.LOOKUP:
                first = node("Mul", node.cast(node("Max", values, zero), np.int64), node.ints(self.table.shape[1]))
                values = node("Gather", self.table.ravel(), node("Add", first, arguments[own]))
            elif part != Part.VALUE:
                values = onnx_of_a_date(node, part, values)
            results.append(node("Where", is_gap, self.fill[own], values))
        return node.cast(node("Gather", node("Concat", *results, axis=1), np.argsort(order), axis=1), dtype)

    @cached_property
    def _categorical(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """For each such column, its codes in order with their places, and an end that is no code."""
        found = {}
        for column in np.unique(self.sources[self.results[:, 1] >= Part.FLAG]).tolist():
            places = np.arange(self.starts[column], self.starts[column + 1])
            codes = self.codes[places]
            found[column] = np.append(np.sort(codes), 0), np.append(places[np.argsort(codes)], -1)
        return found

    def __str__(self) -> str:
        return f"encoded as {self.width:,} values" if self.width > self.inputs else "filled where there are gaps"


def _of_numbers(at: int, rows: StepRows, is_date: bool, fill: float | None) -> list[_Result]:
    """A gap is the median, unless the user gave a `fill`."""
    assert rows.table
    values, moments = rows.x[:, at].astype(float), rows.moments
    is_there = ~np.isnan(values)
    values, weight = values[is_there], rows.weight[is_there]

    def median(own: np.ndarray) -> float:
        return float(np.quantile(own, 0.5, weights=weight, method="inverted_cdf"))

    usual = median(values) if len(values) else float(np.nan_to_num(moments.low[at]))
    results = [_Result(at, Part.VALUE, 0, usual if fill is None else fill)]
    for part in (Part.WEEKDAY, Part.DAY_OF_THE_YEAR, Part.HOUR) if is_date and len(values) else ():
        if np.ptp(own := _of_a_date(part, values)):
            results.append(_Result(at, part, 0, median(own)))
    has_gaps = moments.weights[at] < (1 - 1e-12) * moments.weight
    return results + ([_Result(at, Part.GAP)] if has_gaps and rows.table.may_widen else [])


def _of_a_date(part: int, seconds: np.ndarray) -> np.ndarray:
    days = np.floor(seconds / _DAY)
    if part == Part.HOUR:
        return (seconds - days * _DAY) / 3600
    days, period = (days + 3, 7.0) if part == Part.WEEKDAY else (days + 0.5, _YEAR)
    return days - np.floor(days / period) * period


def onnx_of_a_date(node: Any, part: int, seconds: str) -> str:
    def rest(values: str, period: float) -> str:
        return node("Sub", values, node("Mul", node("Floor", node("Div", values, np.array(period))), np.array(period)))

    if part == Part.HOUR:
        return node("Div", rest(seconds, _DAY), np.array(3600.0))
    shift, period = (3.0, 7.0) if part == Part.WEEKDAY else (0.5, _YEAR)
    return rest(node("Add", node("Floor", node("Div", seconds, np.array(_DAY))), np.array(shift)), period)


def _gap_code(codes: np.ndarray) -> float:
    if not len(codes) or GAP_CODE in codes:
        return GAP_CODE
    return float(next(iter(codes[np.isin(codes, codes_of(GAP_WORDS))]), GAP_CODE))


def _by_rows(own: Categories) -> Categories:
    order = np.argsort(-own.sums[:, :, 0].sum(axis=1), kind="stable")
    return Categories(own.codes[order], [own.words[at] for at in order.tolist()], own.sums[order], own.total)


def _of_categories(at: int, own: Categories, start: int) -> list[_Result]:
    """An unknown one has no flag, like the rare ones. Where those are too few to have taught that, it is their mix."""
    rows, total = own.sums[:, :, 0].sum(axis=1), own.total[:, 0].sum()
    count = len(rows) if len(rows) <= _FEW_CATEGORIES else int((rows[:_MOST_FLAGS] >= _LEAST_ROWS_OF_A_FLAG).sum())
    shares = (
        rows[:count] / rows[:count].sum() if total - rows[:count].sum() < _LEAST_ROWS_OF_A_FLAG else np.zeros(count)
    )
    results = [_Result(at, Part.FLAG, start + place, share) for place, share in enumerate(shares.tolist())]
    if len(rows) > _FEW_CATEGORIES:
        results += [_Result(at, Part.LOOKUP, place) for place in range(1, own.sums.shape[2] - 2)]
    if len(rows) > _MOST_FLAGS:
        results.append(_Result(at, Part.LOOKUP, 0))
    return results


def _folds_divide(own: Categories, other_columns: np.ndarray) -> bool:
    """Rows with the same inputs share a fold. So where a category's rows hardly differ, the other folds know little.

    That shows in the other columns, or else in the targets: folds that divide them hold a fifth of their differences.
    """
    _, counts = np.unique(hash_numbers(np.nan_to_num(other_columns)), return_counts=True)
    cells = np.concatenate([own.sums.sum(axis=1, keepdims=True), own.sums], axis=1)
    differences = cells[..., 1] * cells[..., 2] - np.square(cells[..., 3:]).sum(axis=2)
    whole, *of_folds = (differences / np.maximum(cells[:, :1, 1], 1e-300)).sum(axis=0)
    are_apart = sum(of_folds) <= _MOST_SHARE_IN_FOLDS * whole + 1e-9 * own.total[:, 2].sum()
    return bool(are_apart and counts @ counts < _MOST_AGREEMENT * counts.sum() ** 2)


def _tables(own: Categories, by_folds: bool) -> np.ndarray:
    """(1 + FOLDS, k, 1 + t): from all rows, and from all but each fold. An unknown category would have zeros.

    A mean is measured from that of all rows, and drawn to it as far as the spread between the categories warrants.
    """
    sums, total = own.sums.sum(axis=1), own.total.sum(axis=0)
    weight, mean, of_a_row = sums[:, 1], total[3:] / total[1], total[1] / total[0]
    variance = total[2] / total[1] - mean @ mean
    explained = np.square(sums[:, 3:] - np.outer(weight, mean)).sum(axis=1) @ (1 / np.maximum(weight, 1e-300))
    between = (explained - len(sums) * variance * of_a_row) / max(weight.sum() - len(sums) * of_a_row, of_a_row)
    smoothing = np.clip(variance / between - 1 if between > 0 else np.inf, _LEAST_SMOOTHING, _MOST_SMOOTHING) * of_a_row
    tables = np.empty((1 + FOLDS, len(sums), len(mean) + 1))
    parts = _parts_of_enough_rows(np.minimum(own.sums[:, :, 0], own.sums[:, :, 1] / of_a_row))
    for fold, table in enumerate(tables, -1):
        counted = weight if fold < 0 else (weight - own.sums[:, fold, 1]) / (1 - 1 / FOLDS)
        rest = sums if fold < 0 else np.einsum("kf,kfv->kv", parts != parts[:, [fold]], own.sums)
        table[:, 0] = np.log(np.maximum(counted / of_a_row / 2, 1))
        table[:, 1:] = (rest[:, 3:] - np.outer(rest[:, 1], mean)) / (rest[:, 1:2] + smoothing)
    return np.round((tables if by_folds else tables[[0] * len(tables)]) / _GRID) * _GRID


def _parts_of_enough_rows(rows: np.ndarray) -> np.ndarray:
    """(k, FOLDS) numbers of the parts that are left out together, so that the tables give no single target away."""
    parts, closed, gathered = np.empty(rows.shape, int), np.zeros(len(rows), int), np.zeros(len(rows))
    for fold in range(FOLDS):
        parts[:, fold], gathered = closed, gathered + rows[:, fold]
        closed, gathered = closed + (gathered >= LEAST_ROWS), np.where(gathered >= LEAST_ROWS, 0, gathered)
    return np.minimum(parts, np.maximum(closed - 1, 0)[:, None])
