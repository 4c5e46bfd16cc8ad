"""Finding a good ridge with few trials, since each costs a factorisation."""

import math
from collections.abc import Callable

import numpy as np

# Positions are decades above the mean diagonal of the centred G.
_START, _STEP = (-2.75, -1.25, -4.25), 1.5
_LOWEST, _LOWEST_IN_FLOAT32, _HIGHEST = -10.25, -5.75, 3.25
_WORTH_A_STEP = 1e-3


def search_ridge(loss: Callable[[float], float], mean_diagonal: float, mixed: bool = False) -> bool:
    """Call `loss` on four to ten ridges, of which the best is near its minimum. False if that lies beyond the range.

    It walks downhill until the best trial has a worse one on each side, and then refines once or twice.
    """
    losses: dict[float, float] = {}

    def trial(position: float) -> None:
        losses[position] = loss(_ridge_at(position, mean_diagonal))

    for position in _START:
        trial(position)
    while (best := min(losses, key=losses.__getitem__)) in (min(losses), max(losses)):
        onward = -_STEP if best == min(losses) else _STEP
        if losses[best] >= (1 - _WORTH_A_STEP) * losses[best - onward] and math.isfinite(losses[best]):
            return True  # flat from here on
        if not math.isfinite(losses[best]):
            best, onward = max(losses), _STEP
        if not (_LOWEST_IN_FLOAT32 if mixed else _LOWEST) <= best + onward <= _HIGHEST:
            return False
        trial(best + onward)
    for least_gap in (0.5, 0.2):
        if (vertex := _between(losses, least_gap)) is not None:
            trial(vertex)
    return True


def _between(losses: dict[float, float], least_gap: float) -> float | None:
    """The vertex of the parabola through the best trial and its neighbours, but no nearer to it than the gap."""
    positions = sorted(losses)
    middle = positions.index(min(losses, key=losses.__getitem__))
    left, best, right = positions[middle - 1 : middle + 2]
    heights = np.log([max(losses[position], 1e-300) for position in (left, best, right)])
    vertex = best + least_gap
    if np.isfinite(heights).all() and (curve := np.polyfit([left, best, right], heights, 2))[0] > 0:
        vertex = -curve[1] / (2 * curve[0])
        if right - left < 2 * _STEP and heights[1] - np.polyval(curve, vertex) < _WORTH_A_STEP:
            return None
    position = best + math.copysign(max(abs(vertex - best), least_gap), vertex - best)
    return float(position) if left + 0.1 < position < right - 0.1 else None


def search_ridges(losses: Callable[[float], np.ndarray], mean_diagonal: float, mixed: bool = False) -> None:
    """Call `losses`, which gives one for each target, a decade further each way while some target still gains."""
    found: dict[float, np.ndarray] = {}

    def trial(position: float) -> None:
        found[position] = losses(_ridge_at(position, mean_diagonal))

    for position in (_START[0], _START[0] + 1, _START[0] - 1):
        trial(position)
    for step, end in ((1, max), (-1, min)):
        while (_LOWEST_IN_FLOAT32 if mixed else _LOWEST) <= (edge := end(found)) + step <= _HIGHEST:
            others = np.min([found[position] for position in found if position != edge], axis=0)
            if not (found[edge] < (1 - _WORTH_A_STEP) * others).any() and (step < 0 or np.isfinite(others).any()):
                break
            trial(edge + step)


def _ridge_at(position: float, mean_diagonal: float) -> float:
    return float(f"{(mean_diagonal or 1.0) * 10**position:.3g}")
