"""The estimator for quantities."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_array

from elmmpi.base.errors import InputError
from elmmpi.estimators.base import BaseELM


class ELMRegressor(RegressorMixin, BaseELM):  # type: ignore[misc]
    """An Extreme Learning Machine for one target or several.

    The parameters are the config's keys, with `fit_intercept` for `intercept` and `random_state` for `seed`.
    Fitted, it has `model_` as `elmmpi.load` gives it, and the ridge that was used as `ridge_`.
    """

    def __init__(
        self,
        neurons: int = 1000,
        *,
        activation: str | None = None,
        init: str | None = None,
        ridge: float | Sequence[float] | str = "auto",
        ridge_per_target: bool = False,
        gradient_weight: float | str = "auto",
        gain: float | str | None = None,
        image_shape: Sequence[int] | None = None,
        scale: str | Mapping[str, Any] = "auto",
        convolve: bool | Mapping[str, int] | None = None,
        missing: str = "auto",
        hold_out: str = "spread",
        window: Mapping[str, Any] | None = None,
        fit_intercept: bool = True,
        calibrate: bool | str = "auto",
        precision: str = "double",
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self._take_parameters(locals())

    @property
    def ridges_(self) -> np.ndarray:
        return self.model_.ridges

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        gradient: ArrayLike | None = None,
        operator: Mapping[str, ArrayLike] | None = None,
    ) -> Self:
        """As in `BaseELM`. `gradient` and `operator` are as in a data entry, with arrays in place of the names."""
        return self._fit(X, y, sample_weight, groups, gradient, operator)

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        gradient: ArrayLike | None = None,
        operator: Mapping[str, ArrayLike] | None = None,
    ) -> Self:
        """Add rows. The result is the exact optimum on all rows so far."""
        with self._all_or_nothing():
            self._add(X, y, sample_weight, gradient, operator)
        return self

    def predict(self, X: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        return self._predicted(self.model_.predict(self._rows(X), groups))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        if self.model_.forecasting:
            raise InputError("score cannot judge a forecast, whose targets are those of later rows. Use evaluate.")
        return super().score(X, y, sample_weight)

    def gradient(self, X: ArrayLike) -> np.ndarray:
        """That of `predict`, with one more axis for the inputs."""
        return self.model_.gradient(self._rows(X)).reshape(-1, *self._target_shape, self.model_.inputs)

    def predict_interval(
        self, X: ArrayLike, coverage: float = 0.9, groups: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper bounds, between which that share of new targets falls."""
        if (status := self.model_.calibration.status) != "fresh":
            cause = "it has changed since they were measured" if status == "stale" else "no rows were held out"
            raise InputError(f"This model has no intervals, because {cause}. {self._how_to_calibrate()}")
        lower, upper = self.model_.predict_interval(self._rows(X), coverage, groups)
        return self._predicted(lower), self._predicted(upper)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings()
        settings["solver"] |= {"ridge_per_target": self.ridge_per_target, "gradient_weight": self.gradient_weight}
        return settings

    def _targets(self, y: Any, reset: bool) -> np.ndarray:
        y = check_array(y, ensure_2d=False, dtype=float, ensure_all_finite="allow-nan", input_name="y")
        if reset:
            self._task, self._target_shape = "regression", y.shape[1:]
        if y[0].size != math.prod(self._target_shape):
            raise InputError(f"y has {y[0].size} columns, but the first batch had {math.prod(self._target_shape)}.")
        return self._shaped(y)

    def _predicted(self, values: np.ndarray) -> np.ndarray:
        return values if self.model_.forecasting else self._shaped(values)

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(values), *self._target_shape)
