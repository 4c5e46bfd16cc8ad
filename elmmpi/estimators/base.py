"""What both estimators share: parameters as a config, and fitting as the commands."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing
from elmmpi.base.writing import replacing, require_output
from elmmpi.data.frames import cells_of, first_recipe, raw_rows, words_in
from elmmpi.data.matching import columns_for, described, labels_of, matched, whole
from elmmpi.data.recipe import Column, Recipe
from elmmpi.data.signature import ColumnInfo
from elmmpi.estimators import in_memory
from elmmpi.estimators.in_memory import Arrays, HeldRun
from elmmpi.model.model import Model
from elmmpi.model.model_file import holds_a_model

_TYPICAL_ROWS = 200
_FREE_TO_CHANGE = ("neurons", "ridge", "fit_intercept", "calibrate", "warm_start", "random_state")


class BaseELM(BaseEstimator, ABC):  # type: ignore[misc]
    _task: str
    __metadata_request__fit = {"groups": False}  # noqa: RUF012

    def _take_parameters(self, given: Mapping[str, Any]) -> None:
        """From the `locals()` of an `__init__`, whose signature scikit-learn reads them from."""
        for name in given.keys() - {"self"}:
            setattr(self, name, given[name])

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """With `warm_start` and the same rows as last time, only what a new `neurons` or `ridge` needs is computed.

        Rows with one value in `groups` are held out together.
        """
        return self._fit(X, y, sample_weight, groups)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, gradient: Any = None, operator: Any = None) -> Self:
        with self._all_or_nothing():
            is_warm = self.warm_start and self.__sklearn_is_fitted__()
            arrays = self._arrays(X, y, sample_weight, reset=True).grouped(groups).with_derivatives(gradient, operator)
            if not self._can_fit(arrays):
                raise InputError("The training rows have only one class. A classifier needs at least two.")
            self._draw_seed(keep=is_warm)
            origin = self._lasting_parameters(), arrays.digest()
            if is_warm and origin == self._origin:
                self._keep(in_memory.resized(self._run, self._settings(), arrays), origin)
            else:
                self._keep(in_memory.trained(self._settings(), arrays), origin)
        return self

    def novelty(self, X: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        """(n,): about 1 for a typical training row, and far above it for a row unlike them."""
        if not self.model_.has_novelty:
            raise InputError("This model cannot tell novelty, because no rows were held out. Set calibrate=True.")
        return self.model_.novelty(self._rows(X), groups)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file that `elmmpi.load` and the commands read."""
        check_is_fitted(self)
        require_output(Path(path), "model", [], holds_a_model)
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
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self.missing in ("fill", "skip")
        return tags

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A call that is refused leaves the estimator as it was."""
        before = dict(self.__dict__)
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _add(self, X: Any, y: Any, sample_weight: Any, gradient: Any = None, operator: Any = None) -> None:
        """The first rows fix the steps and the layer, so they are kept and fitted afresh until they are typical."""
        if self.window:
            raise InputError("partial_fit cannot go with a window, which would end at each batch. Use fit.")
        early = self.__dict__.get("_early")
        is_first = not self._has_rows()
        arrays = self._arrays(X, y, sample_weight, reset=is_first).with_derivatives(gradient, operator)
        if is_first or early:
            self._draw_seed(keep=not is_first)
            arrays = early + arrays if early else arrays
            if can_fit := self._can_fit(arrays):
                self._keep(in_memory.trained(self._settings(), arrays), (self._lasting_parameters(), None))
            if not can_fit or len(arrays.y) < _TYPICAL_ROWS:
                self._early: Arrays | None = arrays.copy()
            return
        before, now = self._origin[0] | {"neurons": self.model_.neurons}, self._lasting_parameters()
        if changed := [name for name, value in (now | {"neurons": self.neurons}).items() if value != before[name]]:
            raise InputError(f"{listing(changed)} cannot change between batches. Use fit, with all the rows.")
        self._keep(in_memory.with_rows(self._run, self._settings(), arrays), (now, None))

    def _can_fit(self, arrays: Arrays) -> bool:
        return self._task != "classification" or len(np.unique(arrays.y[arrays.weight > 0])) > 1

    def _has_rows(self) -> bool:
        return bool(self.__dict__.get("_early")) or self.__sklearn_is_fitted__()

    def _keep(self, run: HeldRun, origin: tuple[dict[str, Any], str | None]) -> None:
        self._run, self._origin, self._early = run, origin, None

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
        solver = {name: getattr(self, name) for name in ("ridge", "calibrate", "precision")}
        return {
            "task": self._task,
            "data": {name: getattr(self, name) for name in ("scale", "convolve", "missing", "hold_out", "window")},
            "network": network | {"seed": self._seed},
            "solver": solver | {"intercept": self.fit_intercept},
        }

    def _arrays(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, reset: bool) -> Arrays:
        y_names = described(y).inputs or _name_of_a_series(y)
        if reset:
            self._y_names, self._columns_of_x = y_names, described(X)
        elif len(y_names) > 1 and self._y_names not in ((), y_names):
            raise InputError(f"y has the columns {listing(y_names)}, but the first batch had {listing(self._y_names)}.")
        if reset:
            self._recipe = self._first_recipe(X)
        words: Mapping[int, list[str]] = {}
        y, may_lack_some = whole(y, "y"), bool(self.window) and is_regressor(self) and y is not None
        checked = np.zeros(len(y)) if may_lack_some else y  # scikit-learn refuses a gap in y
        if self._recipe:
            x, words = self._table_rows(X, reset)
            x, checked = check_X_y(x, checked, multi_output=True, estimator=self, **self._finite(is_table=True))
        else:
            X = whole(matched(X, ColumnInfo()), "X") if reset else self._in_order(X)
            x, checked = validate_data(
                self, X, checked, reset=reset, accept_sparse="csr", multi_output=True, **self._finite()
            )
        weight = (
            np.ones(x.shape[0]) if sample_weight is None else np.asarray(whole(sample_weight, "sample_weight"), float)
        )
        weight = check_array(np.broadcast_to(weight, x.shape[0]) if not weight.ndim else weight, ensure_2d=False)
        if weight.shape != x.shape[:1] or (weight < 0).any() or not weight.any():
            raise InputError("sample_weight must hold one weight for each row, none negative and not all zero.")
        y = self._targets(y if may_lack_some else checked, reset)
        return Arrays(x, y, weight, self._columns_of_x, self._y_names, None, self._recipe, words)

    @abstractmethod
    def _targets(self, y: Any, reset: bool) -> np.ndarray:
        """As the engine takes them. With `reset`, this also sets `_task`."""

    def _scores(self, X: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        return self.model_.scores(self._rows(X), groups)

    def _rows(self, X: ArrayLike) -> Any:
        if self._recipe:
            return check_array(self._table_rows(X, reset=False)[0], estimator=self, **self._finite(is_table=True))
        return validate_data(self, self._in_order(X), reset=False, accept_sparse="csr", **self._finite())

    def _finite(self, is_table: bool = False) -> dict[str, Any]:
        takes_gaps = self.missing != "error" and (is_table or self.missing != "auto")
        return {"ensure_all_finite": "allow-nan" if takes_gaps else True}

    def _first_recipe(self, X: Any) -> Recipe | None:
        """For a DataFrame or an Arrow table."""
        if (labels := labels_of(X)) is None or hasattr(X, "var_names") or not (labels and len(X)):
            return None
        recipe = first_recipe(cells_of(X, labels), named=self._columns_of_x.inputs is not None)
        recipe = replace(
            recipe, columns=(*recipe.columns, *(Column(name, "target") for name in self._y_names if name not in labels))
        )
        if dropped := [column.name for column in recipe.of("dropped")]:
            warnings.warn(f"Left out as identifiers or free text: {listing(dropped, 50)}.", stacklevel=4)
        return recipe

    def _table_rows(self, X: Any, reset: bool) -> tuple[np.ndarray, Mapping[int, list[str]]]:
        """Raw rows, and the words of their categories. scikit-learn checks the names of a DataFrame."""
        recipe = self.model_.recipe if not reset and self.__sklearn_is_fitted__() else self._recipe
        assert recipe
        labels = labels_of(X)
        if reset or (hasattr(X, "iloc") and hasattr(self, "feature_names_in_")):
            validate_data(self, X, reset=reset, skip_check_array=True)
        if labels is not None and "category" in recipe.kinds and (recipe.named or reset):
            columns = columns_for(recipe, X, labels)
            return raw_rows(columns, recipe), words_in(columns, recipe)
        like = replace(self._columns_of_x, kinds=recipe.kinds if set(recipe.kinds) != {"number"} else ())
        like = replace(like, inputs=tuple(recipe.input_names) if recipe.named else None)
        x = whole(matched(X, like, len(recipe.kinds), recipe), "X")
        if labels is None and len(recipe.kinds) == self.n_features_in_:
            x = validate_data(self, x, reset=False, accept_sparse="csr", **self._finite(is_table=True))
        return x, {}

    def _in_order(self, X: ArrayLike) -> Any:
        """Matched as a model matches it. A DataFrame whose names scikit-learn checks is left to that check."""
        is_checked = hasattr(self, "feature_names_in_") and hasattr(X, "columns") and not hasattr(X, "column_names")
        if is_checked and all(isinstance(label, str) for label in X.columns):  # type: ignore[union-attr]
            return X
        return whole(matched(X, self._columns_of_x, self.n_features_in_), "X")

    def _warn_unless_calibrated(self) -> None:
        if (status := self.model_.calibration.status) != "fresh":
            cause = "was calibrated before its last batch" if status == "stale" else "is not calibrated"
            warnings.warn(f"The model {cause}, so this is rough. {self._how_to_calibrate()}", stacklevel=3)

    def _how_to_calibrate(self) -> str:
        if self.calibrate is True:
            return "The last rows cannot judge: they are too few, or were fitted before. Add a batch of new ones."
        return "Set calibrate=True."


def _name_of_a_series(y: Any) -> tuple[str, ...]:
    return (y.name,) if hasattr(y, "iloc") and isinstance(getattr(y, "name", None), str) else ()
