"""Factors on the width of an interval: by a row's novelty, by its predicted level, and by a forecast's lane."""

import numpy as np

from elmmpi.base import spans

# Pairs of a and p. The first is about what least squares implies for noisy targets, and stays unless another is better.
_SHAPES = np.array([(100, 0.5), *((a, p / 8) for a in (0.1, 0.3, 0.6, 1, 2, 4, 10) for p in range(2, 9))])
_LEAST_GAIN, _ROWS_OF_LUCK = 0.01, 15
COVERAGE = 0.9
_MOST_JUDGED_ROWS, _FEW_ROWS, _FOLDS = 4096, 500, 3
_ROWS_OF_A_LEVEL, _MOST_LEVELS, _WIDEST_RANGE = 75, 12, 30.0
_BEYOND, _CLEARLY = 2 ** np.array([[0.5], [1], [2], [3], [4], [5]]), 2.0
_ROWS_TO_TRUST_A_LANE = 10


def stretch(widening: np.ndarray, novelty: np.ndarray) -> np.ndarray:
    """(k, c) factors ((a + novelty) / (a + 1))ᵖ, for each target's a above its p."""
    return ((widening[0] + novelty[:, None]) / (widening[0] + 1)) ** widening[1]


def scaled_errors(errors: np.ndarray, novelty: np.ndarray, widening: np.ndarray) -> np.ndarray:
    """Over their factors. The widening suits few rows better than new ones, so those take the one of other rows."""
    scaled = errors / stretch(widening, novelty)
    if _ROWS_OF_LUCK < len(errors) < _FEW_ROWS:
        for own in np.arange(len(errors)) % _FOLDS == np.arange(_FOLDS)[:, None]:
            scaled[own] = errors[own] / stretch(fitted_widening(errors[~own], novelty[~own]), novelty[own])
    return scaled


def fitted_widening(errors: np.ndarray, novelty: np.ndarray) -> np.ndarray:
    """(2, c) for the (k, c) sizes of the errors: the shape that follows their 90% quantile best.

    It is a quantile regression on their logarithms, so that rows with small errors count as much as those with large.
    """
    step = -(-len(errors) // _MOST_JUDGED_ROWS)
    errors, factors = errors[::step], np.log(stretch(_SHAPES.T, novelty[::step]).T).astype(np.float32, order="C")
    place, losses = int(COVERAGE * len(errors)), np.empty((len(_SHAPES), errors.shape[1]))
    slopes = (COVERAGE - (np.arange(len(errors)) < place)).astype(np.float32)
    for targets in (slice(*span) for span in spans.pieces([(0, errors.shape[1])], 64)):
        sizes = np.log(np.maximum(errors[:, targets].T, 1e-300)).astype(np.float32, order="C")
        for shape, factor in enumerate(factors):
            ranked = np.partition(sizes - factor, place)
            losses[shape, targets] = (ranked - ranked[:, place, None]) @ slopes
    losses[0] *= 1 - max(_LEAST_GAIN, _ROWS_OF_LUCK / len(errors))
    return _SHAPES[losses.argmin(axis=0)].T


def lane_factors(errors: np.ndarray, lanes: np.ndarray) -> np.ndarray:
    """(lanes, c), from the (k, c) sizes of the errors and the (k, lanes) flags of the rows."""
    usual = errors.mean(axis=0)
    means = (lanes.T @ errors + _ROWS_TO_TRUST_A_LANE * usual) / (lanes.sum(axis=0)[:, None] + _ROWS_TO_TRUST_A_LANE)
    return np.where(usual > 0, means / np.where(usual > 0, usual, 1), 1)


def level_factors(levels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(k, c). The `levels` are some scores of each target, above the logarithms of their factors."""
    knots, logs = np.split(levels, 2)
    factors = np.ones(scores.shape)
    for target in np.flatnonzero(logs.any(axis=0)):
        factors[:, target] = np.exp(np.interp(scores[:, target], knots[:, target], logs[:, target]))
    return factors


def fitted_levels(errors: np.ndarray, scores: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The levels, and the errors over the factors that the other rows give them.

    A target has a factor for each band of its scores if that suits each third of the rows, which are in order, better
    than none does. Otherwise, and above the bands, the factors may follow a power of the score, as for a series that
    grows. It is at least the one that is `known`.
    """
    if len(errors) < 3 * _FOLDS or not np.isfinite(scores).all():
        return np.zeros((2, errors.shape[1])), errors
    logs, count = _logs(errors), min(len(errors) // _ROWS_OF_A_LEVEL, _MOST_LEVELS)
    factors, has_gained = np.ones(errors.shape), np.full(errors.shape[1], count >= _FOLDS)
    for own in np.arange(len(errors)) * _FOLDS // len(errors) == np.arange(_FOLDS * (count >= _FOLDS))[:, None]:
        factors[own] = level_factors(_levels(logs[~own], scores[~own], count), scores[own])
        has_gained &= _quantile_loss(logs[own] - np.log(factors[own])) < _quantile_loss(logs[own])
    luck = max(_LEAST_GAIN, _ROWS_OF_LUCK / len(errors))
    has_gained &= _quantile_loss(logs - np.log(factors)) < (1 - luck) * _quantile_loss(logs)

    knots, sizes = np.split(_levels(logs, scores, max(count, _FOLDS)), 2)
    is_positive = knots[0] > 0
    least = np.where(is_positive, knots[0], 1)
    slope, doubt = clear_slope(logs, np.log(np.maximum(scores, least)))
    power = is_positive * np.maximum(known, np.where(slope > doubt, slope, 0)).clip(max=1)
    sizes = np.where(
        has_gained, sizes, power * np.log(np.maximum(knots, least) / np.maximum(knots[len(knots) // 2], least))
    )
    above = knots[-1] + abs(knots[-1]) * (_BEYOND - 1), sizes[-1] + power * np.log(_BEYOND)
    levels = np.vstack([knots, above[0], sizes, above[1]])
    return levels, errors / np.where(has_gained, factors, level_factors(levels, scores))


def clear_slope(logs: np.ndarray, along: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of the (k, c) logarithms of sizes: its slope, and how far that may be off."""
    along = along - along.mean(axis=0)
    squares = np.maximum(np.square(along).sum(axis=0), 1e-300)
    slope = (along * (logs - logs.mean(axis=0))).sum(axis=0) / squares
    return slope, _CLEARLY * (logs - slope * along).std(axis=0) / np.sqrt(squares)


def kept_powers(errors: np.ndarray, scores: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of the (c,) expected powers of the level that the rows do not speak against, and their (k, c) factors.

    They are about slow changes of the level, so a season within the rows has no say.
    """
    least = np.quantile(scores, 0.05, axis=0)
    if len(errors) < 3 * _FOLDS or not (expected * (least > 0)).any():
        return np.zeros(len(least)), np.ones(scores.shape)
    along = np.log(np.maximum(scores, np.where(least > 0, least, 1)))
    slow = np.vstack([np.broadcast_to(part.mean(axis=0), part.shape) for part in np.array_split(along, 3 * _FOLDS)])
    powers = np.where((least > 0) & (2 * np.sum(clear_slope(_logs(errors), slow), axis=0) > expected), expected, 0)
    return powers, np.exp(powers * along)


def _logs(errors: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(errors, np.maximum(1e-3 * errors.mean(axis=0), 1e-300)))


def _levels(logs: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """For so many bands of equally many rows. The first and the last are halved, since errors change most there.

    A dip that is narrower than a usual error is filled in, because the final network's scores move by that much.
    """
    order, edges = np.argsort(scores, axis=0, kind="stable"), (np.arange(count) + 0.5) * len(logs) // count
    of_scores, of_logs = (np.split(np.take_along_axis(one, order, axis=0), edges.astype(int)) for one in (scores, logs))
    sizes = np.array([np.quantile(band, COVERAGE, axis=0) for band in of_logs]) - np.quantile(logs, COVERAGE, axis=0)
    knots, reach = np.array([np.median(band, axis=0) for band in of_scores]), np.exp(logs).mean(axis=0)
    for own, at, step in zip(sizes.T, knots.T, reach, strict=True):
        own[:] = np.maximum(own, np.mean([np.interp(at + way * step, at, own) for way in (-1, 1)], axis=0))
    return np.vstack([knots, np.maximum(sizes, -np.log(_WIDEST_RANGE))])


def _quantile_loss(logs: np.ndarray) -> np.ndarray:
    beyond = logs - np.quantile(logs, COVERAGE, axis=0)
    return (beyond * (COVERAGE - (beyond < 0))).sum(axis=0)
