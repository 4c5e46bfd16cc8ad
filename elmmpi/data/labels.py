"""Class labels, kept as the user wrote them."""

from collections.abc import Iterable

import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing

Label = bool | int | float | str
MOST_CLASSES = 20_000
LONGEST_LABEL = 1000
"""In an array of labels, each takes the room of the longest."""


def too_long(label: str, place: str) -> InputError:
    return InputError(
        f"{place} is a label of {len(label):,} characters, and the limit is {LONGEST_LABEL:,}: {label[:40]!r}… "
        "Shorten it, or check that this is the column of the labels."
    )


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


def class_weights(
    setting: str | dict[str, float] | None, totals: dict[Label, float], fixed: Iterable[tuple[Label, float]] = ()
) -> tuple[tuple[Label, float], ...]:
    """A factor for each label, given the weight of its rows. Those that are `fixed` stay as they are."""
    if not setting:
        return tuple(fixed)
    if isinstance(setting, str):
        mean = sum(totals.values()) / len(totals)
        factors = {label: mean / total for label, total in totals.items()}
    else:
        # A config's keys are text.
        names = {name: label for label in totals for name in _spellings(label)}
        given = {names[name]: weight for name, weight in setting.items() if name in names}
        unknown = [name for name in setting if name not in names]
        if unknown and not fixed and len(given) < len(totals):  # it may be a slip for one that is not named
            raise InputError(
                f"solver.class_weight names '{unknown[0]}', which no training row has. "
                f"The classes: {listing(sorted(totals))}. For one that comes later, name all of these too."
            )
        factors = dict.fromkeys(totals, 1.0) | given
    factors |= dict(fixed)
    if sum(factors[label] > 0 for label in totals) < min(2, len(totals)):
        raise InputError("solver.class_weight must leave at least two classes with a weight above 0.")
    return tuple(sorted(factors.items()))


def named_weight(setting: dict[str, float], label: Label) -> float | None:
    return next((setting[name] for name in _spellings(label) if name in setting), None)


def _spellings(label: Label) -> list[str]:
    if isinstance(label, str):
        return [label]
    flags = [str(bool(label)), str(bool(label)).lower()] if label in (0, 1) else []
    return [str(label), str(int(label)), f"{int(label)}.0", *flags]
