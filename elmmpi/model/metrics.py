"""Measures of a model on labelled rows, tallied piece by piece and merged over ranks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from elmmpi.base.wording import printable
from elmmpi.data.labels import Label
from elmmpi.data.series.window import Window
from elmmpi.data.summaries import KeyedSums, Moments, merged
from elmmpi.model.calibration import THRESHOLD, Calibration

if TYPE_CHECKING:  # loading a model needs no ranks
    from elmmpi.model.feed import Encoding

_LARGEST_CONFUSION_MATRIX, _MOST_HORIZONS = 200, 12
_MOST_RANKED, _CLASS_SHIFT = 2**18, np.uint64(56)
Metrics = dict[str, Any]
FIGURES = {
    "error": ("error", ".2%"),
    "balanced_accuracy": ("balanced accuracy", ".2%"),
    "auc": ("AUC", ".4f"),
    "log_loss": ("log loss", ".4g"),
    "exact_match": ("all labels right", ".2%"),
    "rmse": ("RMSE", ".6g"),
    "mae": ("MAE", ".6g"),
    "r2": ("R²", ".4f"),
    "last_value_rmse": ("RMSE of repeating the last value", ".6g"),
    "residual": ("relative residual", ".2g"),
}
"""The main metrics, each with its name and its format."""


@dataclass(frozen=True)
class Ranking:
    """The weight of the rows in and out of each class, by their odds for it.

    A key has the class above the bits of those odds. Where they grow too many, the last bits are dropped.
    """

    sums: KeyedSums
    dropped_bits: int = 0

    @classmethod
    def of(cls, chances: np.ndarray, truth: np.ndarray, weight: np.ndarray) -> "Ranking":
        """Of two classes, the second says all."""
        is_pair, classes = chances.shape[1] == 2, np.arange(chances.shape[1])
        classes = classes[1:] if is_pair else classes
        odds = chances[:, classes] / np.maximum(chances[:, :1] if is_pair else 1 - chances, 1e-300)
        keys = (classes.astype(np.uint64) << _CLASS_SHIFT) | (
            np.ascontiguousarray(odds).view(np.uint64) >> np.uint64(7)
        )
        is_in = truth[:, None] == classes
        return cls(KeyedSums.of(keys.ravel(), (np.dstack([~is_in, is_in]) * weight[:, None, None]).reshape(-1, 2)))

    def __add__(self, other: "Ranking") -> "Ranking":
        bits = max(self.dropped_bits, other.dropped_bits)
        both = Ranking(self._coarse(bits).sums + other._coarse(bits).sums, bits)
        while len(both.sums.parts[0][0]) > _MOST_RANKED:
            both = both._coarse(max(both.dropped_bits + 1, 24))
        return both

    def auc(self) -> float | None:
        """Each class against the rest, on average over those that have rows on both sides."""
        keys, weights = self.sums.summed()
        areas = []
        for outside, inside in (own.T for own in np.split(weights, np.flatnonzero(np.diff(keys >> _CLASS_SHIFT)) + 1)):
            pairs = inside.sum() * outside.sum()
            areas.append(float(inside @ (outside.cumsum() - outside / 2) / pairs) if pairs else None)
        return _mean(areas)

    def _coarse(self, bits: int) -> "Ranking":
        if bits == self.dropped_bits:
            return self
        keys, weights = self.sums.summed()
        return Ranking(KeyedSums.of(keys >> np.uint64(bits) << np.uint64(bits), weights), bits)


@dataclass
class Tally:
    """Weighted totals. For classes they are indexed by true class, with one more place for unknown labels."""

    encoding: "Encoding"
    rows: int
    totals: dict[str, np.ndarray]
    targets: Moments | None = None
    ranking: "Ranking | None" = None

    @classmethod
    def of(
        cls,
        encoding: "Encoding",
        scores: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        calibration: Calibration | None = None,
        context: np.ndarray | None = None,
    ) -> "Tally":
        """For (k, c) scores, y as in a chunk, and (k,) weights. With a calibration it judges probabilities too.

        A forecast's scores and y are levelled.
        """
        counts = weight > 0
        scores, y, weight = scores[counts], y[counts], weight[counts]
        if encoding.window and context is not None:
            return cls(encoding, len(y), _by_horizon(encoding.window, scores, y, weight, context[counts]))
        if encoding.multilabel:
            guess = scores > THRESHOLD
            flags = {"true": y, "predicted": guess, "right": y * guess, "all_right": (y == guess).all(axis=1)}
            return cls(encoding, len(y), {name: weight @ flags[name] for name in flags} | {"weight": weight.sum()})
        if (classes := encoding.classes) is None:
            totals = {"squared": weight @ (scores - y) ** 2, "absolute": weight @ abs(scores - y)}
            return cls(encoding, len(y), totals, Moments.of(y, weight) if len(y) else None)
        size = len(classes) + 1
        truth, guess = y[:, 0].astype(int) % size, scores.argmax(axis=1)
        totals = {
            "true": np.bincount(truth, weight, size),
            "predicted": np.bincount(guess, weight, size),
            "right": np.bincount(truth, weight * (truth == guess), size),
            "unknown_rows": np.array(np.count_nonzero(truth == len(classes))),
        }
        if len(classes) <= _LARGEST_CONFUSION_MATRIX:
            totals["confusion"] = np.bincount(truth * size + guess, weight, size * size).reshape(size, size)
        if calibration is None:
            return cls(encoding, len(y), totals)
        known = truth < len(classes)
        chances, truth, weight = calibration.probabilities(scores[known], False), truth[known], weight[known]
        totals["surprise"] = -weight @ np.log(np.maximum(chances[np.arange(len(truth)), truth], np.finfo(float).eps))
        is_ranked = len(classes) <= _LARGEST_CONFUSION_MATRIX
        return cls(encoding, len(y), totals, ranking=Ranking.of(chances, truth, weight) if is_ranked else None)

    @classmethod
    def empty(cls, encoding: "Encoding") -> "Tally":
        none, context = np.empty((0, encoding.outputs)), np.empty((0, encoding.context_width))
        return cls.of(encoding, none, none, np.empty(0), Calibration(), context if encoding.context_width else None)

    def __add__(self, other: "Tally") -> "Tally":
        totals = {name: total + other.totals[name] for name, total in self.totals.items()}
        ranking = self.ranking + other.ranking if self.ranking and other.ranking else None
        return Tally(self.encoding, self.rows + other.rows, totals, merged(self.targets, other.targets), ranking)

    def metrics(self, labels: Iterable[Label] = ()) -> Metrics:
        """Plain numbers and lists, with None for what is undefined. There must be a row.

        Each of the rows' `labels` that the model does not know is one more class, with a recall of 0.
        """
        if (classes := self.encoding.classes) is not None:
            return {"rows": self.rows} | self._of_classes(classes, len(set(labels) - set(classes.tolist())))
        if (window := self.encoding.window) and window.future:
            return {"rows": -(-self.rows // window.lanes)} | self._of_a_forecast()
        return {"rows": self.rows} | (self._of_labels() if self.encoding.multilabel else self._of_targets())

    def _of_labels(self) -> Metrics:
        true, predicted, right, weight = (self.totals[name] for name in ("true", "predicted", "right", "weight"))
        return {
            "error": float((true + predicted - 2 * right).mean() / weight),
            "exact_match": float(self.totals["all_right"] / weight),
            "precision": _ratios(right, predicted),
            "recall": _ratios(right, true),
        }

    def _of_targets(self) -> Metrics:
        assert self.targets is not None
        absolute = self.totals["absolute"] / self.targets.weight
        metrics = squared_error_metrics(self.totals["squared"], self.targets.squares, self.targets.weight)
        metrics["per_target"]["mae"] = absolute.tolist()
        return {"mae": float(absolute.mean())} | metrics

    def _of_a_forecast(self) -> Metrics:
        """Each target over all horizons, and each horizon over all targets."""
        sums = self.totals
        weight = np.maximum(sums["weight"], 1e-300)
        means = {name: sums[name] / weight for name in ("squared", "absolute", "repeated", "y", "y_squared")}
        spread = means["y_squared"].mean(axis=0) - means["y"].mean(axis=0) ** 2
        metrics = squared_error_metrics(means["squared"].mean(axis=0), spread, 1.0)
        metrics["per_target"]["mae"] = means["absolute"].mean(axis=0).tolist()
        metrics["per_target"]["last_value_rmse"] = np.sqrt(means["repeated"].mean(axis=0)).tolist()
        by_horizon = {
            "rmse": np.sqrt(means["squared"].mean(axis=1)).tolist(),
            "mae": means["absolute"].mean(axis=1).tolist(),
            "last_value_rmse": np.sqrt(means["repeated"].mean(axis=1)).tolist(),
        }
        overall = {"mae": float(means["absolute"].mean()), "last_value_rmse": float(np.sqrt(means["repeated"].mean()))}
        return metrics | overall | {"by_horizon": by_horizon}

    def _of_classes(self, classes: np.ndarray, unknown: int) -> Metrics:
        true, predicted, right = (self.totals[name] for name in ("true", "predicted", "right"))
        recall = _ratios(right, true)
        metrics = {
            "error": float((true - right).sum() / true.sum()),
            "accuracy": float(right.sum() / true.sum()),
            "balanced_accuracy": _mean(recall[:-1] + [0.0] * unknown),
            "unknown_label_rows": int(self.totals["unknown_rows"]),
            "classes": classes.tolist(),
            "precision": _ratios(right, predicted)[:-1],
            "recall": recall[:-1],
        }
        if "surprise" in self.totals:
            metrics["log_loss"] = _ratios(np.array([self.totals["surprise"]]), true[:-1].sum(keepdims=True))[0]
            metrics["auc"] = self.ranking.auc() if self.ranking else None
        if (confusion := self.totals.get("confusion")) is not None:
            metrics["confusion"] = (confusion if (confusion % 1).any() else confusion.astype(int))[:-1, :-1].tolist()
        return metrics


def _by_horizon(
    window: Window, scores: np.ndarray, y: np.ndarray, weight: np.ndarray, context: np.ndarray
) -> dict[str, np.ndarray]:
    """(future, c) weighted totals, in the user's units."""
    last = np.tile(context[:, window.row_targets : -1], window.future)
    lanes = (context[:, -1:] == np.arange(window.lanes)) * weight[:, None]
    origins = ((window.origins - window.offsets) / (window.units or 1)).reshape(window.lanes, -1)
    around = y - np.tile(origins[context[:, -1].astype(int)], window.future)
    terms = {"weight": (np.ones(y.shape), 0), "absolute": (abs(scores - y), 1), "squared": ((scores - y) ** 2, 2)}
    terms |= {"repeated": ((last - y) ** 2, 2), "y": (around, 1), "y_squared": (around**2, 2)}
    units = np.array(window.units or 1.0)
    return {name: window.by_steps(lanes.T @ values)[0] * units**power for name, (values, power) in terms.items()}


def squared_error_metrics(errors: np.ndarray, total_squares: np.ndarray, weight: float) -> Metrics:
    """RMSE and R² from each target's weighted sums of squared errors and of squared deviations."""
    r2 = _ratios(total_squares - errors, total_squares)
    per_target = {"rmse": np.sqrt(errors / weight).tolist(), "r2": r2}
    return {"rmse": float(np.sqrt(errors.mean() / weight)), "r2": _mean(r2), "per_target": per_target}


def headline(metrics: Metrics) -> str:
    """The main figures on one line."""
    present = (key for key in FIGURES if metrics.get(key) is not None)
    figures = ", ".join(f"{FIGURES[key][0]} {metrics[key]:{FIGURES[key][1]}}" for key in present)
    notes = {
        "unknown_label_rows": "{:,} with a label never seen in training, counted as errors",
        "skipped_rows": "{:,} more skipped for missing values",
    }
    remarks = "".join("; " + text.format(metrics[key]) for key, text in notes.items() if metrics.get(key))
    return f"{figures} on {metrics['rows']:,} rows{remarks}"


def report(metrics: Metrics) -> str:
    """The headline, above a line for each class, or for each target if there are several, and for some horizons."""
    if "precision" in metrics:
        columns = {key: metrics[key] for key in ("precision", "recall")}
        lines = _table("class", dict(enumerate(metrics.get("classes") or metrics["targets"])), columns, ".2%")
    else:
        lines = _table("target", dict(enumerate(metrics["targets"])), metrics["per_target"], ".6g")
    if by_horizon := metrics.get("by_horizon"):
        lines += _table("horizon", {at: at + 1 for at in shown_horizons(len(by_horizon["rmse"]))}, by_horizon, ".6g")
    return "\n".join([headline(metrics), *lines])


def shown_horizons(count: int) -> list[int]:
    """From 0, and closest at the start."""
    return (
        list(range(count))
        if count <= _MOST_HORIZONS
        else sorted({*(2**at - 1 for at in range(count.bit_length())), count - 1})
    )


def _table(title: str, names: dict[int, object], columns: dict[str, list[float | None]], style: str) -> list[str]:
    cells = [[title, *(key.replace("last_value_rmse", "last value") for key in columns)]] + [
        [
            printable(str(name)),
            *("-" if values[at] is None else format(values[at], style) for values in columns.values()),
        ]
        for at, name in names.items()
    ]
    width = max(len(row[0]) for row in cells)
    return [row[0].ljust(width) + "".join(cell.rjust(12) for cell in row[1:]) for row in cells if len(names) > 1]


def _ratios(parts: np.ndarray, wholes: np.ndarray) -> list[float | None]:
    return [float(part / whole) if whole > 0 else None for part, whole in zip(parts, wholes, strict=True)]


def _mean(values: list[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None
