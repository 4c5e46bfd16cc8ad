"""What all rows that meet in one network must have in common."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Heading:
    """What the training files said about their columns."""

    inputs: tuple[str, ...] | None = None
    outputs: tuple[str, ...] | None = None
    """Of the targets, or of the one column of class labels."""
    recipe: str | None = None
    """How `convert` made the inputs from a table, as JSON."""
    transposed: bool = False


@dataclass(frozen=True)
class Signature:
    owner: str
    """Whose it is, for a message."""
    width: int
    y_form: str
    heading: Heading

    @classmethod
    def of(cls, owner: str, inputs: int, classes: np.ndarray | None, outputs: int, heading: Heading) -> "Signature":
        """Of a network."""
        return cls(owner, inputs, y_form(None if classes is None else classes.dtype.kind == "U", outputs), heading)


def y_form(text_labels: bool | None, targets: int) -> str:
    """What y holds, in words. `text_labels` is None where there are no classes."""
    if text_labels is None:
        return "1 target" if targets == 1 else f"{targets} targets"
    return "text labels" if text_labels else "numeric labels"
