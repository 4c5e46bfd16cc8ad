"""The estimator for classes and labels."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import column_or_1d

from elmmpi.base.errors import InputError
from elmmpi.data.labels import class_codes
from elmmpi.estimators.base import BaseELM
from elmmpi.model.calibration import THRESHOLD


class ELMClassifier(ClassifierMixin, BaseELM):  # type: ignore[misc]
    """An Extreme Learning Machine for classes or, given a matrix of 0 and 1, for several labels at once.

    The parameters are the config's keys, with `fit_intercept` for `intercept` and `random_state` for `seed`.
    Fitted, it has `classes_`, `model_` as `elmmpi.load` gives it, and the ridge that was used as `ridge_`.
    """

    def __init__(
        self,
        neurons: int = 1000,
        *,
        activation: str | None = None,
        init: str | None = None,
        ridge: float | Sequence[float] | str = "auto",
        gain: float | str | None = None,
        image_shape: Sequence[int] | None = None,
        scale: str | Mapping[str, Any] = "auto",
        convolve: bool | Mapping[str, int] | None = None,
        missing: str = "auto",
        hold_out: str = "spread",
        window: Mapping[str, Any] | None = None,
        fit_intercept: bool = True,
        class_weight: str | Mapping[Any, float] | None = None,
        calibrate: bool | str = "auto",
        precision: str = "double",
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self._take_parameters(locals())

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        with self._all_or_nothing():
            self._declared: list[Any] = []
            return super().fit(X, y, sample_weight, groups)

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows. The result is the exact optimum on all rows so far, and a batch may bring a new class.

        Until the batches hold two classes between them, it predicts the one that they have.
        """
        with self._all_or_nothing():
            if not self._has_rows():
                self._declared = [] if classes is None else np.asarray(classes).tolist()
            self._add(X, y, sample_weight)
            if classes is not None and self._task == "classification":
                self.classes_: np.ndarray = np.union1d(self.classes_, classes)
        return self

    def predict(self, X: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        scores = self._scores(X, groups)
        if self._task == "multilabel":
            return self.model_.decide(scores).astype(self._indicator_type)
        return self.classes_[self._columns()[scores.argmax(axis=1)]]

    def predict_proba(self, X: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        scores = self._scores(X, groups)
        if self._only_class() is None:
            self._warn_unless_calibrated()
            scores = self.model_.probabilities(scores)
        return self._for_all_classes(scores, 0.0)

    def decision_function(self, X: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        """(n, classes) scores. For two classes or several labels, a value above 0 is a yes."""
        scores = self._scores(X, groups)
        if self._task == "multilabel":
            return scores - THRESHOLD
        scores = self._for_all_classes(scores, scores.min(axis=1, keepdims=True) - 1)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _settings(self) -> dict[str, Any]:
        """A class may have a weight before it has rows, if all classes are named."""
        settings, weights = super()._settings(), self.class_weight
        if isinstance(weights, Mapping) and set(weights) <= set(self._declared):
            weights = dict.fromkeys(self._declared, 1.0) | dict(weights)
        settings["solver"]["class_weight"] = weights
        return settings

    def _targets(self, y: Any, reset: bool) -> np.ndarray:
        check_classification_targets(y)
        is_multilabel = type_of_target(y) == "multilabel-indicator"
        if not reset and is_multilabel != (self._task == "multilabel"):
            raise InputError("y must be one label a row in every batch, or a matrix of 0 and 1 in every batch.")
        if is_multilabel:
            y = y.toarray() if hasattr(y, "toarray") else y
            if reset:
                self._task, self.classes_, self._indicator_type = "multilabel", np.arange(y.shape[1]), y.dtype
            return y
        y = column_or_1d(y, warn=True)
        if reset:
            self._task, self.classes_ = "classification", np.unique(y)
        elif (_plain(y).dtype.kind == "U") != (_plain(self.classes_).dtype.kind == "U"):
            raise InputError("The labels must be all text or all numbers, in every batch.")
        self.classes_ = np.union1d(self.classes_, y)
        return _plain(y)

    def _only_class(self) -> np.ndarray | None:
        """(1,), while `partial_fit` has seen no other."""
        early = None if "_run" in self.__dict__ else self.__dict__.get("_early")
        return np.unique(early.y[early.weight > 0]) if early else None

    def _scores(self, X: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        return super()._scores(X, groups) if self._only_class() is None else np.ones((self._rows(X).shape[0], 1))

    def _columns(self) -> np.ndarray:
        """Where the model's classes are among `classes_`, which may also name some that have had no rows."""
        classes = self.model_.classes if (only := self._only_class()) is None else only
        return self.classes_ if classes is None else class_codes(classes, _plain(self.classes_))

    def _for_all_classes(self, values: np.ndarray, otherwise: float | np.ndarray) -> np.ndarray:
        result = np.full((len(values), len(self.classes_)), otherwise)
        result[:, self._columns()] = values
        return result


def _plain(labels: np.ndarray) -> np.ndarray:
    """As numbers or text, which a model file can hold."""
    labels = np.array(labels.tolist()) if labels.dtype.kind == "O" else labels
    return labels if labels.dtype.kind in "biufU" else labels.astype(str)
