"""Class labels, kept as the user wrote them."""

from collections.abc import Iterable

import numpy as np

Label = bool | int | float | str
MOST_CLASSES = 20_000


def class_array(labels: Iterable[Label]) -> np.ndarray:
    """The distinct labels in order. Integers stay exact however large they are."""
    ordered = sorted(set(labels))
    huge = any(isinstance(label, int) and label >= 2**63 for label in ordered)
    return np.array(ordered, np.uint64 if huge else None)


def class_codes(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's position among the classes, or −1."""
    position = {label: code for code, label in enumerate(classes.tolist())}
    distinct, inverse = np.unique(labels, return_inverse=True)
    return np.array([position.get(label, -1) for label in distinct.tolist()], np.int64)[inverse]


def y_form(classes: np.ndarray | None, outputs: int) -> str:
    """What a shard's y must hold to fit a model, in the words of `FileShard.y_form`."""
    if classes is not None:
        return "text labels" if classes.dtype.kind == "U" else "numeric labels"
    return f"{outputs} target{'s' * (outputs != 1)}"
