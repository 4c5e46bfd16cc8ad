"""Rules from boosted trees. The smaller side of each split is one, and the trees' own values are thrown away."""

from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np

from elmmpi.model.activations import RULE_CONDITIONS

LIBRARY_BYTES = 150 * 2**20
"""LightGBM imports pandas and scikit-learn, if they are there."""
_LEAVES, _LEAST_ROWS_OF_A_LEAF = 16, 5
_MOST_TARGETS, _MOST_COLUMNS = 16, 100
_SETTINGS = {
    "learning_rate": 0.08,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "num_leaves": _LEAVES,
    "min_data_in_leaf": _LEAST_ROWS_OF_A_LEAF,
    "min_data_in_bin": 1,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
_BETWEEN = 0.4863
"""Where a bound lies between two values. Half way is often a value itself, whose side would follow the rounding."""
Condition = tuple[int, float]
"""As in a rule's weights."""


def boosted_rules(x: np.ndarray, y: np.ndarray, weight: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The weights of at most `count` distinct rules, for (n, d) values and (n, c) targets. The first matter most."""
    import lightgbm

    x, targets = np.clip(x, -1e30, 1e30), np.ascontiguousarray(y.T[:_MOST_TARGETS])
    settings = _SETTINGS | {"seed": seed, "feature_fraction": min(0.7, _MOST_COLUMNS / x.shape[1])}
    rounds, forests = -(-5 * count // (4 * (_LEAVES - 1) * len(targets))), []
    data = lightgbm.Dataset(x, targets[0], weight=weight / weight.mean(), params=settings).construct()
    for target in targets if (x.min(axis=0) < x.max(axis=0)).any() else ():
        forests.append(lightgbm.train(settings, data.set_label(target), rounds).dump_model()["tree_info"])
    trees = (tree["tree_structure"] for tree in chain(*zip_longest(*forests)) if tree)
    distinct = dict.fromkeys(rule for tree in trees for rule in _rules_of(tree, {}) if len(rule) <= RULE_CONDITIONS)
    padded = [(*rule, *rule[:1] * (RULE_CONDITIONS - len(rule))) for rule in islice(distinct, count)]
    numbers, bounds = np.array(padded).reshape(-1, RULE_CONDITIONS, 2).T
    return np.vstack([numbers, _between_values(x, numbers, bounds)])


def _rules_of(node: dict[str, Any], above: dict[int, float]) -> Iterator[tuple[Condition, ...]]:
    """`above` are the conditions that lead to the node. A later one on the same side of a column is the tighter."""
    if "split_feature" not in node:
        return
    number, bound = node["split_feature"] + 1, node["threshold"]
    sides = [(node["left_child"], above | {-number: -bound}), (node["right_child"], above | {number: bound})]
    smaller = min(sides, key=lambda side: side[0].get("internal_count") or side[0]["leaf_count"])
    yield tuple(sorted(smaller[1].items()))
    for child, conditions in sides:
        yield from _rules_of(child, conditions)


def _between_values(x: np.ndarray, numbers: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    placed = np.sign(numbers) * bounds
    for number in np.unique(abs(numbers)).astype(int):
        values, own = np.unique(x[:, number - 1]).astype(float), abs(numbers) == number
        above = np.searchsorted(values, placed[own], side="right").clip(1, len(values) - 1)
        placed[own] = values[above - 1] + _BETWEEN * (values[above] - values[above - 1])
    return np.sign(numbers) * placed
