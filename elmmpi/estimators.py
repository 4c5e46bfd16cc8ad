"""scikit-learn estimators over the engine that the commands use. They run on one process, and need no MPI."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from elmmpi.data.labels import class_codes
from elmmpi.network.model import Model
from elmmpi.network.uncertainty import THRESHOLD
from elmmpi.settings.errors import InputError, listing, needing_extra
from elmmpi.state.atomic import replacing
from elmmpi.workflows import in_memory
from elmmpi.workflows.in_memory import Arrays, HeldRun

with needing_extra("sklearn", ImportError):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets, type_of_target
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

__all__ = ["ELMClassifier", "ELMRegressor"]
_FREE_TO_CHANGE = ("neurons", "ridge", "fit_intercept", "calibrate", "warm_start", "random_state")


class _ELM(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        neurons: int = 1000,
        *,
        activation: str = "tanh",
        init: str = "normal",
        ridge: float | Sequence[float] | str = "auto",
        gain: float = 1.0,
        image_shape: Sequence[int] | None = None,
        scale: str | Mapping[str, Any] = "auto",
        fit_intercept: bool = True,
        calibrate: bool | str = "auto",
        precision: str = "double",
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.neurons = neurons
        self.activation = activation
        self.init = init
        self.ridge = ridge
        self.gain = gain
        self.image_shape = image_shape
        self.scale = scale
        self.fit_intercept = fit_intercept
        self.calibrate = calibrate
        self.precision = precision
        self.warm_start = warm_start
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """With `warm_start` and the same rows as last time, only what a new `neurons` or `ridge` needs is computed."""
        last, last_origin = self.__dict__.pop("_run", None), self.__dict__.pop("_origin", None)
        arrays = self._arrays(X, y, sample_weight, reset=True)
        self._draw_seed(keep=last is not None and self.warm_start)
        origin = self._lasting_parameters(), arrays.digest()
        if last and self.warm_start and origin == last_origin:
            self._keep(in_memory.resized(last, self._settings(), arrays), origin)
        else:
            self._keep(in_memory.trained(self._settings(), arrays), origin)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file that `elmmpi.load` and the commands read."""
        check_is_fitted(self)
        with replacing(Path(path)) as temporary:
            temporary.write_bytes(self._run.model_file)

    @property
    def model_(self) -> Model:
        check_is_fitted(self)
        return self._run.model

    @property
    def ridge_(self) -> float:
        return self.model_.ridge

    def __sklearn_is_fitted__(self) -> bool:
        return "_run" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _add(self, arrays: Arrays) -> None:
        """The first batch fixes the scaling and the hidden layer, and chooses the ridge if that is left open."""
        if not self.__sklearn_is_fitted__():
            self._draw_seed(keep=False)
            self._keep(in_memory.trained(self._settings(), arrays), (self._lasting_parameters(), None))
            return
        before, now = self._origin[0] | {"neurons": self.model_.neurons}, self._lasting_parameters()
        if changed := [name for name, value in (now | {"neurons": self.neurons}).items() if value != before[name]]:
            raise InputError(f"{listing(changed)} cannot change between batches. Use fit, with all the rows.")
        self._keep(in_memory.with_rows(self._run, self._settings(), arrays), (now, None))

    def _keep(self, run: HeldRun, origin: tuple[dict[str, Any], str | None]) -> None:
        self._run, self._origin = run, origin

    def _draw_seed(self, keep: bool) -> None:
        if isinstance(self.random_state, int | np.integer):
            self._seed = int(self.random_state)
        elif not keep:
            self._seed = int(check_random_state(self.random_state).randint(2**31))

    def _lasting_parameters(self) -> dict[str, Any]:
        parameters = {name: repr(value) for name, value in self.get_params().items() if name not in _FREE_TO_CHANGE}
        return parameters | {"random_state": self._seed, "task": self._task}

    def _settings(self) -> dict[str, Any]:
        network = {name: getattr(self, name) for name in ("neurons", "activation", "init", "gain", "image_shape")}
        solver = {name: getattr(self, name, None) for name in ("ridge", "calibrate", "precision", "class_weight")}
        return {
            "task": self._task,
            "data": {"scale": self.scale},
            "network": network | {"seed": self._seed},
            "solver": solver | {"intercept": self.fit_intercept},
        }

    def _arrays(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, reset: bool) -> Arrays:
        x, y = validate_data(self, X, y, reset=reset, accept_sparse="csr", multi_output=True)
        weight = np.ones(x.shape[0]) if sample_weight is None else np.asarray(sample_weight, float)
        weight = check_array(np.broadcast_to(weight, x.shape[0]) if not weight.ndim else weight, ensure_2d=False)
        if weight.shape != x.shape[:1] or (weight < 0).any() or not weight.any():
            raise InputError("sample_weight must hold one weight for each row, none negative and not all zero.")
        return Arrays(x, self._targets(y, reset), weight, getattr(self, "feature_names_in_", None))

    def _targets(self, y: Any, reset: bool) -> np.ndarray:
        """As the engine takes them. With `reset`, this also sets `_task`."""
        raise NotImplementedError

    def _scores(self, X: ArrayLike) -> np.ndarray:
        return self.model_.scores(validate_data(self, X, reset=False, accept_sparse="csr"))

    def _warn_unless_calibrated(self) -> None:
        if (status := self.model_.calibration.status) != "fresh":
            cause = "was calibrated before its last batch" if status == "stale" else "is not calibrated"
            warnings.warn(f"The model {cause}, so this is rough. calibrate=True mends that.", stacklevel=3)


class ELMRegressor(RegressorMixin, _ELM):  # type: ignore[misc]
    """An Extreme Learning Machine for one target or several.

    The parameters are the config's keys, with `fit_intercept` for `intercept` and `random_state` for `seed`.
    Fitted, it has `model_` as `elmmpi.load` gives it, and the ridge that was used as `ridge_`.
    """

    def partial_fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add rows. The result is the exact optimum on all rows so far."""
        self._add(self._arrays(X, y, sample_weight, reset=not self.__sklearn_is_fitted__()))
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        return self._shaped(self._scores(X))

    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper bounds, between which that share of new targets falls."""
        scores = self._scores(X)
        if self.model_.calibration.residuals is None:
            raise InputError("This model has no intervals, because no rows were held out. Set calibrate=True.")
        self._warn_unless_calibrated()
        lower, upper = self.model_.interval(scores, coverage)
        return self._shaped(lower), self._shaped(upper)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _targets(self, y: Any, reset: bool) -> np.ndarray:
        y = check_array(y, ensure_2d=False, dtype=float, input_name="y")
        if reset:
            self._task, self._target_shape = "regression", y.shape[1:]
        return y

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(values), *self._target_shape)


class ELMClassifier(ClassifierMixin, _ELM):  # type: ignore[misc]
    """An Extreme Learning Machine for classes or, given a matrix of 0 and 1, for several labels at once.

    The parameters are the config's keys, with `fit_intercept` for `intercept` and `random_state` for `seed`.
    Fitted, it has `classes_`, `model_` as `elmmpi.load` gives it, and the ridge that was used as `ridge_`.
    """

    def __init__(
        self,
        neurons: int = 1000,
        *,
        activation: str = "tanh",
        init: str = "normal",
        ridge: float | Sequence[float] | str = "auto",
        gain: float = 1.0,
        image_shape: Sequence[int] | None = None,
        scale: str | Mapping[str, Any] = "auto",
        fit_intercept: bool = True,
        class_weight: str | Mapping[Any, float] | None = None,
        calibrate: bool | str = "auto",
        precision: str = "double",
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        # scikit-learn reads the parameters from the signature, so it must name them all.
        super().__init__(
            neurons,
            activation=activation,
            init=init,
            ridge=ridge,
            gain=gain,
            image_shape=image_shape,
            scale=scale,
            fit_intercept=fit_intercept,
            calibrate=calibrate,
            precision=precision,
            warm_start=warm_start,
            random_state=random_state,
        )
        self.class_weight = class_weight

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows. The result is the exact optimum on all rows so far, and a batch may bring a new class.

        Batches wait until they hold two classes between them.
        """
        waiting = self.__dict__.get("_waiting")
        arrays = self._arrays(X, y, sample_weight, reset=not (waiting or self.__sklearn_is_fitted__()))
        if self._task == "classification":
            self.classes_: np.ndarray = np.union1d(self.classes_, self.classes_ if classes is None else classes)
            arrays = waiting + arrays if waiting else arrays
            if not self.__sklearn_is_fitted__() and len(np.unique(arrays.y[arrays.weight > 0])) < 2:
                self._waiting: Arrays | None = arrays
                return self
        self._add(arrays)
        self._waiting = None
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        scores = self._scores(X)
        if self._task == "multilabel":
            return self.model_.decide(scores).astype(self._indicator_type)
        return self.classes_[self._columns()[scores.argmax(axis=1)]]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        scores = self._scores(X)
        self._warn_unless_calibrated()
        return self._for_all_classes(self.model_.probabilities(scores), 0.0)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """(n, classes) scores. For two classes or several labels, a value above 0 is a yes."""
        scores = self._scores(X)
        if self._task == "multilabel":
            return scores - THRESHOLD
        scores = self._for_all_classes(scores, scores.min(axis=1, keepdims=True) - 1)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _targets(self, y: Any, reset: bool) -> np.ndarray:
        check_classification_targets(y)
        if type_of_target(y) == "multilabel-indicator":
            y = y.toarray() if hasattr(y, "toarray") else y
            if reset:
                self._task, self.classes_, self._indicator_type = "multilabel", np.arange(y.shape[1]), y.dtype
            return y
        y = column_or_1d(y, warn=True)
        if reset:
            self._task, self.classes_, self._waiting = "classification", np.unique(y), None
        elif (_plain(y).dtype.kind == "U") != (_plain(self.classes_).dtype.kind == "U"):
            raise InputError("The labels must be all text or all numbers, in every batch.")
        self.classes_ = np.union1d(self.classes_, y)
        return _plain(y)

    def _columns(self) -> np.ndarray:
        """Where the model's classes are among `classes_`, which may also name some that have had no rows."""
        classes = self.model_.classes
        return self.classes_ if classes is None else class_codes(classes, _plain(self.classes_))

    def _for_all_classes(self, values: np.ndarray, otherwise: float | np.ndarray) -> np.ndarray:
        result = np.full((len(values), len(self.classes_)), otherwise)
        result[:, self._columns()] = values
        return result


def _plain(labels: np.ndarray) -> np.ndarray:
    """As numbers or text, which a model file can hold."""
    labels = np.array(labels.tolist()) if labels.dtype.kind == "O" else labels
    return labels if labels.dtype.kind in "biufU" else labels.astype(str)
