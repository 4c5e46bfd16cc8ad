"""Probabilities, intervals and novelty from scores, calibrated on rows that the weights were not fitted to."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.model import widths

if TYPE_CHECKING:  # loading a model needs no ranks
    from elmmpi.model.feed import Encoding

NOVELTY_PROBES = 32
"""The further outputs from which a row's leverage is estimated, to about a quarter of its size."""
_LEAST_FAR, _MANY = 10.0, 0.05
_KNOTS, _STIFFNESS, _NEWTON_STEPS = (0.1, 0.35, 0.65, 0.9), 2.0, 12

THRESHOLD = 0.5
"""A multilabel score above this is a yes."""


def split_off_novelty(outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (k, c) scores and the (k,) novelty, from outputs that end in the `NOVELTY_PROBES`."""
    along = outputs[:, -NOVELTY_PROBES:]
    return outputs[:, :-NOVELTY_PROBES], np.einsum("ij,ij->i", along, along)


def usual_and_far(leverage: np.ndarray) -> tuple[float, float]:
    """The median of the judging rows' leverages, and a novelty that hardly any row like them reaches."""
    usual = float(np.median(leverage)) or 1.0
    return usual, max(3 * float(np.quantile(leverage, 0.99)) / usual, _LEAST_FAR)


def far_warning(far: int, rows: int, bound: float) -> str | None:
    if not rows or far < _MANY * rows:
        return None
    return (
        f"About {far / rows:.0%} of the rows are far beyond what training saw, with a novelty above {bound:.3g}, so "
        "their predictions may be wild. Check their columns and units. predict --novelty shows which they are."
    )


def as_sketched(leverage: np.ndarray) -> np.ndarray:
    """Exact leverages, with the noise that the `NOVELTY_PROBES` will give those of new rows."""
    return leverage * np.random.default_rng(0).chisquare(NOVELTY_PROBES, len(leverage)) / NOVELTY_PROBES


@dataclass(frozen=True)
class Calibration:
    status: Literal["fresh", "stale", "none"] = "none"
    sharpness: np.ndarray | None = None
    """(1,) for classes and (c,) for multilabel: what the scores are multiplied by before the softmax or sigmoid."""
    residuals: np.ndarray | None = None
    """(k, c) for regression: the sizes of the errors, as `_ranked` gives them."""
    widening: np.ndarray | None = None
    scaled_residuals: np.ndarray | None = None
    """(2, c) as for `stretch`, and the errors over those factors, likewise sorted."""
    leverage: np.ndarray | None = None
    """(2,), from `usual_and_far`. Release 0.1.0 kept none of these three."""
    curve: np.ndarray | None = None
    """(2, k) for two classes, in place of the sharpness: some leads of the second's score, above its log odds."""
    levels: np.ndarray | None = None
    lanes: np.ndarray | None = None
    """For the further factors of model/widths.py, which the scaled residuals are divided by too."""

    @classmethod
    def fitted(
        cls,
        encoding: "Encoding",
        scores: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        novelty: np.ndarray | None = None,
        of_far_fewer_rows: bool = False,
        lanes: np.ndarray | None = None,
        powers: np.ndarray | None = None,
    ) -> "Calibration":
        """For (k, c) scores, y as in a chunk, and (k,) positive weights. Regression needs the novelty too.

        If the scores are those of a network `of_far_fewer_rows`, new rows will be less novel than these. Their errors
        need not fall as much, so then only rows beyond the usual novelty get another width.
        """
        if encoding.multilabel:
            both = (np.column_stack([np.full(len(y), THRESHOLD), column]) for column in scores.T)
            return cls("fresh", np.array([_sharpness(*pair, weight) for pair in zip(both, y.T, strict=True)]))
        if encoding.classes is None:
            assert novelty is not None
            scaled = errors = abs(scores - y)
            of_lanes = None
            if lanes is not None:
                of_lanes = widths.lane_factors(errors, lanes)
                scaled = errors / (lanes @ of_lanes)
            powers, growth = widths.kept_powers(scaled, scores, np.zeros(1) if powers is None else powers)
            widening = widths.fitted_widening(scaled := scaled / growth, novelty)
            if of_far_fewer_rows:
                widening[0] = np.maximum(widening[0], np.quantile(novelty, widths.COVERAGE))
                scaled = scaled / widths.stretch(widening, novelty)
            else:
                scaled = widths.scaled_errors(scaled, novelty, widening)
            levels, scaled = widths.fitted_levels(scaled * growth, scores, powers)
            residuals = _ranked(errors, weight), widening, _ranked(scaled, weight)
            return cls("fresh", None, *residuals, levels=levels, lanes=of_lanes)
        if not (known := y[:, 0] >= 0).any():
            return cls()
        scores, codes, weight = scores[known], y[known, 0], weight[known]
        sharpness = _sharpness(scores, codes, weight)
        curve = _fitted_curve(scores[:, 1] - scores[:, 0], codes, weight, sharpness) if encoding.outputs == 2 else None
        return cls("fresh", np.array([sharpness]), curve=curve)

    @classmethod
    def guessed(cls, encoding: "Encoding", mean_squared_errors: np.ndarray) -> "Calibration":
        """From the training fit alone: as if the scores were the labels plus Gaussian noise."""
        if encoding.classes is None and not encoding.multilabel:
            return cls()
        noise = mean_squared_errors if encoding.multilabel else mean_squared_errors.sum(keepdims=True)
        return cls("none", 1 / np.maximum(noise, 0.05))

    def widened(self, factors: np.ndarray) -> "Calibration":
        """With (c,) factors on its intervals."""
        assert self.residuals is not None and self.scaled_residuals is not None
        return replace(self, residuals=self.residuals * factors, scaled_residuals=self.scaled_residuals * factors)

    def without_idle_parts(self) -> "Calibration":
        return self if self.levels is None or np.split(self.levels, 2)[1].any() else replace(self, levels=None)

    def outdated(self) -> "Calibration":
        """For a network that has changed. Its errors may now have any size."""
        if self.status == "none":
            return self
        return Calibration("stale", self.sharpness, leverage=self.leverage, curve=self.curve)

    def caveat(self) -> str | None:
        """What a user of the probabilities or intervals must be told."""
        if self.status == "fresh" and self.residuals is not None and self.widening is None:
            return "This model's intervals have one width for all rows. update --retune makes them widen with novelty."
        return {
            "stale": "The calibration is stale: the network has changed since. update --retune makes it afresh.",
            "none": "The model is not calibrated, so its probabilities are a rough guess. update --retune does it.",
        }.get(self.status)

    def probabilities(self, scores: np.ndarray, multilabel: bool) -> np.ndarray:
        """All maps keep the order of the scores, so the probabilities never contradict the prediction."""
        if self.curve is not None:
            odds = _along(self.curve[0], scores[:, 1] - scores[:, 0]) @ self.slopes
            return _softmax(np.column_stack([np.zeros(len(odds)), odds]))
        sharpness = 1.0 if self.sharpness is None else self.sharpness
        return 0.5 + 0.5 * np.tanh(sharpness * (scores - THRESHOLD) / 2) if multilabel else _softmax(sharpness * scores)

    @property
    def slopes(self) -> np.ndarray:
        """Of the curve, which goes straight on beyond its ends."""
        assert self.curve is not None
        return np.diff(self.curve[1]) / np.diff(self.curve[0])

    def half_widths(
        self, coverage: float, novelty: np.ndarray | None = None, scores: np.ndarray | None = None
    ) -> np.ndarray:
        """By split conformal prediction: (k, c) for rows of that novelty and with those scores, or else (c,)."""
        if not 0 < coverage < 1:
            raise InputError(f"The coverage is {coverage}, but must lie between 0 and 1, as 0.9 does.")
        if self.status == "stale":
            raise InputError(
                "This model has no intervals, because it has changed since they were measured. update --retune "
                "measures them again, on training files that are still there or on data.validation."
            )
        if self.residuals is None:
            raise InputError("This model has no intervals, because no rows were held out. update --retune adds them.")
        count = len(self.residuals)
        if (place := math.ceil((count + 1) * coverage - 1e-9)) > count:
            raise InputError(f"{count} held-out rows can vouch for a coverage of {count / (count + 1):.4g} at most.")
        if novelty is None or scores is None or self.widening is None or self.scaled_residuals is None:
            return self.residuals[max(place, 1) - 1]
        half = self.scaled_residuals[max(place, 1) - 1] * widths.stretch(self.widening, novelty)
        if self.lanes is not None:
            half *= self.lanes[np.arange(len(half)) % len(self.lanes)]
        return half if self.levels is None else half * widths.level_factors(self.levels, scores)


def calibrated(scores: np.ndarray, codes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """(k, c) probabilities of classes, at the sharpness that suits these very rows."""
    return _softmax(_sharpness(scores, codes, weight) * scores)


def stretch_bounds(knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the stretches between a curve's knots, of which the first and the last have no end."""
    return np.array([-np.inf, *knots[1:-1]]), np.array([*knots[1:-1], np.inf])


def _along(knots: np.ndarray, leads: np.ndarray) -> np.ndarray:
    """(n, k − 1): how far the way from 0 to each lead runs in each stretch."""
    bounds = stretch_bounds(knots)
    return np.clip(leads[:, None], *bounds) - np.clip(0, *bounds)


def _fitted_curve(leads: np.ndarray, codes: np.ndarray, weight: np.ndarray, sharpness: float) -> np.ndarray | None:
    """With the least log loss, by Newton's method in the logarithms of the slopes. So it rises, and it goes through 0.

    The slopes are drawn to the sharpness, so few rows give nearly a straight line.
    """
    if not np.isfinite(leads).all():
        return None
    inner = np.unique(np.round([0, *np.quantile(leads, _KNOTS)], 3))
    knots, weight = np.array([inner[0] - 1, *inner, inner[-1] + 1]), weight * weight.sum() / (weight @ weight)
    along, doubt = sharpness * _along(knots, leads), 1 / (len(leads) + 2)
    wanted, logs = (1 - doubt) * codes + doubt / 2, np.zeros(len(knots) - 1)
    for _ in range(_NEWTON_STEPS):
        terms = along * np.exp(logs)
        chance = 0.5 + 0.5 * np.tanh(terms.sum(axis=1) / 2)
        curvature = terms.T * (weight * chance * (1 - chance)) @ terms + _STIFFNESS * np.eye(len(logs))
        logs -= np.clip(np.linalg.solve(curvature, weight * (chance - wanted) @ terms + _STIFFNESS * logs), -0.5, 0.5)
    return np.array([knots, _along(knots, knots) @ (sharpness * np.exp(logs))])


def _ranked(sizes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each column in order, as so many rows of equal weight as would be worth these."""
    if np.ptp(weight) == 0:
        return np.sort(sizes, axis=0)
    share = weight / weight.sum()
    count = max(round(1 / (share @ share)), 1)
    levels, ranked = np.arange(1, count + 1) / count - 1e-12, np.empty((count, sizes.shape[1]))
    for target, order in enumerate(map(np.argsort, sizes.T)):
        ranked[:, target] = sizes[order[np.searchsorted(share[order].cumsum()[:-1], levels)], target]
    return ranked


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def _sharpness(scores: np.ndarray, codes: np.ndarray, weight: np.ndarray) -> float:
    """The factor with the least log loss, which is convex in it.

    The labels are softened by one row's worth, or a few rows that are all right would ask for an infinite factor.
    """
    doubt, gaps = 1 / (len(scores) + 2), (scores - scores.max(axis=1, keepdims=True)).T.copy()
    wanted = weight @ ((1 - doubt) * gaps[codes.astype(int), np.arange(len(scores))] + doubt * gaps.mean(axis=0))
    low, high = 1e-3, 1e3
    for _ in range(16):
        powers = np.exp((middle := math.sqrt(low * high)) * gaps)
        expected = weight @ (np.einsum("ij,ij->j", powers, gaps) / powers.sum(axis=0))
        low, high = (middle, high) if expected < wanted else (low, middle)
    return math.sqrt(low * high)
