"""Made-up series, and their windows as one would cut them by hand."""

import numpy as np
import pandas as pd


def waves(steps, channels=2, seed=0, noise=0.2):
    rng = np.random.default_rng(seed)
    phases = np.arange(steps)[:, None] * 2 * np.pi / 12 + rng.uniform(0, 6, channels)
    return np.sin(phases) + np.cumsum(rng.normal(0, 0.05, (steps, channels)), 0) + rng.normal(0, noise, phases.shape)


def engines(count, seed=0):
    """Two sensors that drift ever faster towards a failure, and the cycles that are left."""
    rng, parts = np.random.default_rng(seed), []
    for unit in range(count):
        left = np.arange(rng.integers(60, 120))[::-1]
        wear = np.exp(-left / 25)[:, None] * [3, -2] + rng.normal(0, 0.15, (len(left), 2))
        columns = {"unit": f"engine {seed}-{unit}", "cycle": 1 + np.arange(len(left)), "hot": wear[:, 0]}
        parts.append(pd.DataFrame(columns | {"loud": 100 + wear[:, 1], "left": left.astype(float)}))
    return pd.concat(parts, ignore_index=True)


def shops(count, days, seed=0):
    """Sorted by the day, so that the shops are interleaved."""
    rng = np.random.default_rng(seed)
    day, shop = np.divmod(np.arange(count * days), count)
    weather = rng.choice(["sun", "rain"], len(day))
    sales = 50 + 10 * shop + 8 * (day % 7 > 4) + 3 * (weather == "sun") + rng.normal(0, 1, len(day))
    dates = pd.Timestamp("2025-01-06") + pd.to_timedelta(day, "D")
    return pd.DataFrame(
        {"day": dates, "shop": [f"s{one}" for one in shop], "weather": weather, "sales": sales.round(2)}
    )


def by_hand(x, y, past, future, groups=None):
    """The (n, past, channels) windows that are trained on, their targets, and the row at which each ends."""
    windows, targets, ends = [], [], []
    for group in [None] if groups is None else np.unique(groups):
        rows = np.arange(len(x)) if groups is None else np.flatnonzero(groups == group)
        for at in range(past - 1 if future else 0, len(rows) - future):
            windows.append(x[[rows[max(at - lag, 0)] for lag in reversed(range(past))]])
            targets.append(y[rows[at + 1 : at + 1 + future]] if future else y[rows[at]])
            ends.append(rows[at])
    return np.array(windows), np.array(targets), np.array(ends)
