"""How unlike the training rows a row is, and how much wider its interval must be for that."""

import numpy as np

from elmmpi.parallel import spans

NOVELTY_PROBES = 32
"""The further outputs from which a row's leverage is estimated, to about a quarter of its size."""
# Pairs of a and p. The first is about what least squares implies for noisy targets, and stays unless another is better.
_SHAPES = np.array([(100, 0.5), *((a, p / 8) for a in (0.1, 0.3, 0.6, 1, 2, 4, 10) for p in range(2, 9))])
_LEAST_GAIN, _ROWS_OF_LUCK = 0.01, 15
_COVERAGE = 0.9
_MOST_JUDGED_ROWS, _FEW_ROWS, _FOLDS = 4096, 500, 3
_LEAST_FAR, _MANY = 10.0, 0.05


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


def stretch(widening: np.ndarray, novelty: np.ndarray) -> np.ndarray:
    """(k, c) factors ((a + novelty) / (a + 1))ᵖ, for each target's a above its p."""
    return ((widening[0] + novelty[:, None]) / (widening[0] + 1)) ** widening[1]


def as_sketched(leverage: np.ndarray) -> np.ndarray:
    """Exact leverages, with the noise that the `NOVELTY_PROBES` will give those of new rows."""
    return leverage * np.random.default_rng(0).chisquare(NOVELTY_PROBES, len(leverage)) / NOVELTY_PROBES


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
    place, losses = int(_COVERAGE * len(errors)), np.empty((len(_SHAPES), errors.shape[1]))
    slopes = (_COVERAGE - (np.arange(len(errors)) < place)).astype(np.float32)
    for targets in (slice(*span) for span in spans.pieces([(0, errors.shape[1])], 64)):
        sizes = np.log(np.maximum(errors[:, targets].T, 1e-300)).astype(np.float32, order="C")
        for shape, factor in enumerate(factors):
            ranked = np.partition(sizes - factor, place)
            losses[shape, targets] = (ranked - ranked[:, place, None]) @ slopes
    losses[0] *= 1 - max(_LEAST_GAIN, _ROWS_OF_LUCK / len(errors))
    return _SHAPES[losses.argmin(axis=0)].T
