"""A trained network."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing
from elmmpi.data.recipe import Column, Recipe
from elmmpi.data.series.window import Window
from elmmpi.data.signature import ColumnInfo, require_same_axes
from elmmpi.data.table import Rows, describe_number, missing_cells, with_gaps_as_nan
from elmmpi.model.activations import ACTIVATIONS, RULE, Layer
from elmmpi.model.calibration import THRESHOLD, Calibration, split_off_novelty
from elmmpi.model.kernels.choice import kernel_for, kernel_in_a_program
from elmmpi.model.kernels.plain import Kernel
from elmmpi.model.record import Record
from elmmpi.model.steps.input_steps import InputSteps
from elmmpi.model.steps.step import SmoothStep

T = TypeVar("T")
_ROWS_AT_ONCE = 2048
_OPERATOR = "data.train.operator"


@dataclass(frozen=True, repr=False, eq=False)
class ModelOutline:
    """All of a model but its hidden layer and its output weights, which may be large."""

    task: str
    steps: InputSteps
    neurons: int
    bias: np.ndarray
    """(c,)"""
    ridge: float
    ridge_requested: float
    """Smaller than `ridge` where the factorisation broke down."""
    classes: np.ndarray | None
    calibration: Calibration
    record: Record = field(default_factory=Record)
    column_info: ColumnInfo = field(default_factory=ColumnInfo)
    own_ridges: np.ndarray | None = None
    novelty_bias: np.ndarray | None = None
    """Of the further outputs that give the novelty, if it has them."""
    input_moments: np.ndarray | None = None
    """(2, inputs): the mean and the deviation of each raw column. Release 0.1.0 did not keep them."""
    window: Window | None = None
    """If it takes series. The steps, the moments and the outputs are then those of the rows that it makes."""

    @property
    def ridges(self) -> np.ndarray:
        """(c,): each target's."""
        return np.full(self.outputs, self.ridge) if self.own_ridges is None else self.own_ridges

    @property
    def has_novelty(self) -> bool:
        return self.novelty_bias is not None

    @property
    def caveat(self) -> str | None:
        """What a user of the probabilities or intervals must be told."""
        if "pruning" in self.record and self.calibration.status != "fresh":
            return "The calibration is stale or absent: the model was pruned. Prune with data.validation to make it."
        if self._is_of_sums and self.calibration.status != "fresh":
            return "The calibration is stale or absent: sums cannot make it. Give data.validation to update --retune."
        return self.calibration.caveat()

    @property
    def _is_of_sums(self) -> bool:
        return any(file.get("held_out") is not None for file in self.record.get("training", {}).get("files", ()))

    def require_novelty(self) -> None:
        if not self.has_novelty:
            raise InputError(
                "This model cannot tell novelty, because it is not calibrated or is from release 0.1.0. "
                "update --retune adds that."
            )

    def require_gradient(self, activations: Iterable[str]) -> None:
        """For the layer with these."""
        if self.window:
            raise InputError("This model has no gradient, because it reads windows of a series.")
        if self.steps.columns and not self.steps.columns.has_only_numbers:
            raise InputError("This model has no gradient, because it has categories or dates. Give those as numbers.")
        rough = [name for name in activations if name == RULE or ACTIVATIONS[name].norm not in (None, 2)]
        causes = [f"{name} neurons" for name in set(rough)]
        causes += [f"the input step '{step.name}'" for step in self.steps.steps if not isinstance(step, SmoothStep)]
        if causes:
            raise InputError(
                f"This model has no useful gradient, because it has {listing(causes)}. For a smooth "
                "one, train with network: {activation: tanh, init: auto} and data: {scale: standard, convolve: false}."
            )

    @property
    def input_names(self) -> tuple[str, ...] | None:
        return self.column_info.inputs

    @cached_property
    def recipe(self) -> Recipe:
        """For the rows that it is applied to, among whose inputs are any targets that it forecasts from their past."""
        recipe, names = self.table_recipe, self.input_names or ()
        own = [replace(one, role="input") for one in recipe.of("target") if self.window and one.name in names]
        others = (one for one in recipe.columns if one.role != "target" or one.name not in {one.name for one in own})
        return replace(recipe, columns=(*others, *(one for one in own if one.name not in recipe.input_names)))

    @cached_property
    def table_recipe(self) -> Recipe:
        """That of its training data with the categories that it knows or, if they were not converted, a plain one."""
        info, has_labels = self.column_info, self.classes is not None and self.classes.dtype.kind == "U"
        if info.recipe:
            recipe = Recipe.from_json(info.recipe, "the model")
        else:
            names = info.inputs or map(str, range(1, self.inputs + 1))
            kinds = info.kinds or [Column.kind] * self.inputs
            inputs = [
                Column(name, "input", kind != "number", kind=kind) for name, kind in zip(names, kinds, strict=True)
            ]
            is_one_hot = self.classes is not None and len(info.outputs or ()) > 1
            targets = [Column(name, "target") for name in info.outputs or ()] if info.inputs and not is_one_hot else []
            recipe = Recipe((*inputs, *targets), named=info.inputs is not None)
        recipe = replace(recipe, takes_gaps=info.takes_gaps, text_labels=recipe.text_labels or has_labels)
        if self.window:
            return recipe.knowing({at: list(words) for at, words in self.window.categories})
        return recipe.knowing(self.steps.columns.categories()) if self.steps.columns else recipe

    @property
    def output_names(self) -> tuple[str, ...] | None:
        if (window := self.window) and not window.reads_y:
            return self.input_names and tuple(self.input_names[window.channels[at]] for at in window.targets)
        return self.column_info.outputs

    @property
    def inputs(self) -> int:
        return self.window.inputs if self.window else self.steps.inputs

    @property
    def forecasting(self) -> Window | None:
        return self.window if self.window and self.window.future else None

    @property
    def lanes(self) -> int:
        """The network's rows for one of the user's."""
        return self.window.lanes if self.window else 1

    @property
    def targets(self) -> list[str | int]:
        """Their names, or their numbers."""
        return list(self.output_names or range(len(self.forecasting.targets) if self.forecasting else self.outputs))

    @property
    def group(self) -> str | None:
        """The column that told the groups of its training data apart."""
        if self.window:
            return self.window.group
        return self.record.get("config", {}).get("data", {}).get("train", {}).get("group")

    def own_scores(self, scores: np.ndarray) -> np.ndarray:
        """With a line for each of the user's rows, from the network's."""
        if not (window := self.forecasting):
            return scores
        return window.forecast(scores).reshape(-1, window.future * len(window.targets))

    def own_novelty(self, novelty: np.ndarray) -> np.ndarray:
        """Likewise."""
        return novelty.reshape(-1, self.lanes).mean(axis=1)

    @property
    def outputs(self) -> int:
        return len(self.bias)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """The predictions for (k, c) scores. Here and below, those of a forecast are levelled."""
        if window := self.forecasting:
            return window.forecast(scores)[..., 0 if len(window.targets) == 1 else slice(None)]
        if self.classes is not None:
            return self.classes[scores.argmax(axis=1)]
        if self.task == "multilabel":
            return (scores > THRESHOLD).astype(np.int8)
        return scores[:, 0] if self.outputs == 1 else scores

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        if self.task == "regression":
            raise InputError("A regression model has no probabilities. It has prediction intervals.")
        return self.calibration.probabilities(scores, self.task == "multilabel")

    def interval(
        self, scores: np.ndarray, coverage: float, novelty: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.task != "regression":
            raise InputError(f"A {self.task} model has no prediction intervals. It has probabilities.")
        if "pruning" in self.record and self.calibration.status != "fresh":
            raise InputError(
                "This pruned model has no intervals, because every training row had a say in which neurons were "
                "kept. Prune with data.validation in the config."
            )
        if self.calibration.status == "none" and self.record.get("training", {}).get("settings", {}).get(_OPERATOR):
            raise InputError(
                "This model has no intervals, because an equation's residuals do not tell its solution's error. "
                "Give known values as data.validation, and run update --retune."
            )
        if self._is_of_sums and self.calibration.status != "fresh":
            raise InputError(
                "This model has no intervals, because sums do not tell the errors of single rows. Give "
                "data.validation, and run update --retune."
            )
        half = self.calibration.half_widths(coverage, novelty, scores)
        return self.decide(scores - half), self.decide(scores + half)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Model(ModelOutline):
    """What `elmmpi.load` returns. It never changes, so threads may share it.

    Each method takes n rows as (n, d), or as images (n, h, w, …). Names and axes are matched with the model's, and
    what is in an HDF5 file is read a piece at a time, both as the commands do it.

    With a window, the rows are the steps of one series, or of several that `groups` tells apart.
    """

    hidden: Layer
    weights: np.ndarray
    """(m, c)"""
    novelty_weights: np.ndarray | None = None

    def predict(self, X: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        """(n,) labels as they were written, (n,) values of one target, or (n, c) of several targets or labels.

        A forecast is (n, future) for one target, and else (n, future, c).
        """
        return self.decide(self._outputs(X, groups)[0])

    def predict_proba(self, X: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        """(n, c), in the order of `classes`. The largest is the predicted class; for multilabel, those above ½ are."""
        return self._with_caveat(self.probabilities(self._outputs(X, groups)[0]))

    def predict_interval(
        self, X: ArrayLike, coverage: float = 0.9, groups: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper bounds, each shaped like `predict`. That share of new targets falls between them."""
        scores, novelty = self._outputs(X, groups, with_novelty=True)
        return self._with_caveat(self.interval(scores, coverage, novelty))

    def novelty(self, X: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        """(n,): about 1 for a typical training row, and far above it for a row unlike them."""
        self.require_novelty()
        novelty = self._outputs(X, groups, with_novelty=True)[1]
        assert novelty is not None
        return self.own_novelty(novelty)

    def scores(self, X: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        """(n, c): a column for each class or target. A forecast has all targets for one horizon after the other."""
        return self.own_scores(self._outputs(X, groups)[0])

    def gradient(self, X: ArrayLike) -> np.ndarray:
        """Of the scores, by the raw inputs: (n, d) for one target, and else (n, c, d). It is NaN along a gap."""
        from elmmpi.model.slopes import Slopes  # which a program that only predicts starts sooner without

        self.require_gradient(neurons.activation for neurons in self.hidden.groups)

        def gradients(kernel: Kernel, rows: Rows, out: np.ndarray) -> None:
            out[:] = self.steps.by_raw_inputs(rows.x, slopes.gradients(self.steps.apply(rows.x), self.weights))

        slopes = Slopes(self.hidden, partial(kernel_for, values=0))
        found = self._by_rows(X, None, (self.outputs, self.inputs), gradients)
        return found[:, 0] if self.outputs == 1 else found

    def transform(self, X: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        """(n, m): the hidden layer's outputs. Where channels share the network, it is (n, c, m)."""
        h = self._by_rows(
            X, groups, (self.neurons,), lambda kernel, rows, out: kernel.outputs(self.steps.apply(rows.x), out)
        )
        return h.reshape(-1, self.lanes, self.neurons) if self.lanes > 1 else h

    def __repr__(self) -> str:
        return f"<elmmpi {self.task} model: {self.inputs} inputs, {self.neurons} neurons, {self.outputs} outputs>"

    def _with_caveat(self, result: T) -> T:
        if caveat := self.caveat:
            warnings.warn(caveat, stacklevel=3)
        return result

    def _outputs(self, X: Any, groups: Any, with_novelty: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
        """The network's scores, and its novelty if it has one."""
        weights, bias = self.weights, self.bias
        if with_novelty and self.novelty_weights is not None and self.novelty_bias is not None:
            weights, bias = np.hstack([weights, self.novelty_weights]), np.hstack([bias, self.novelty_bias])

        def outputs(kernel: Kernel, rows: Rows, out: np.ndarray) -> None:
            np.add(kernel.scores(self.steps.apply(rows.x), weights), bias, out=out)
            if self.forecasting:
                out[:, : self.outputs] = self.forecasting.levelled(out[:, : self.outputs], rows.context)

        found = self._by_rows(X, groups, bias.shape, outputs)
        return (found, None) if len(bias) == self.outputs else split_off_novelty(found)

    def _by_rows(
        self, X: Any, groups: Any, shape: tuple[int, ...], compute: Callable[[Kernel, Rows, np.ndarray], object]
    ) -> np.ndarray:
        if groups is not None and not self.window:
            raise InputError("groups tells series apart, but this model was trained without data.window.")
        given, X, done = X, self._as_rows(X), 0
        result = np.empty((X.shape[0] * self.lanes, *shape))
        parts = (self._read(X, *span) for span in spans.pieces([(0, X.shape[0])], _ROWS_AT_ONCE))
        if self.window and len(result):
            from elmmpi.data.series.in_memory import rows_of_steps

            pieces = rows_of_steps(
                self.window, np.vstack(list(parts)), given, groups, self.group, self.column_info.takes_gaps
            )
        else:
            pieces = (Rows(x, None, np.ones(len(x))) for x in parts)
        with kernel_in_a_program(self.hidden, len(result) * self.neurons) as kernel:
            for rows in pieces:
                compute(kernel, rows, result[done : (done := done + len(rows.x))])
        return result

    def _read(self, X: Any, start: int, stop: int) -> np.ndarray:
        x = X[start:stop]
        x = x.toarray() if hasattr(x, "toarray") else x
        x = (x if np.ma.is_masked(x) else np.asarray(x)).reshape(stop - start, self.inputs)
        if self.column_info.takes_gaps:
            return with_gaps_as_nan(x)
        if (bad := missing_cells(x)) is not None:
            row, column = np.argwhere(bad)[0]
            raise InputError(f"X[{start + row}, {column}] is {describe_number(x[row, column])}.")
        return x

    def _as_rows(self, X: Any) -> Any:
        is_plain = isinstance(X, list) or (type(X) is np.ndarray and not X.dtype.names)
        if self.column_info.kinds or not is_plain:  # the others start sooner without
            from elmmpi.data.matching import matched

            X = matched(X, self.column_info, self.inputs, self.recipe if self.input_names else None)
        if not (isinstance(getattr(X, "dtype", None), np.dtype) and X.dtype.kind in "biuf"):
            try:
                X = (np.asarray if hasattr(X, "columns") else np.ma.asarray)(X).astype(
                    float, casting="unsafe" if np.isrealobj(X) else "safe"
                )
            except (TypeError, ValueError) as error:
                raise InputError(f"X must hold real numbers: {error}") from None
        width = int(np.prod(X.shape[1:]))
        if not X.shape or width != self.inputs:
            hint = " For a single row, pass X[None]." if X.shape == (self.inputs,) else ""
            raise InputError(f"X has the shape {X.shape}, but the model takes rows of {self.inputs} inputs.{hint}")
        require_same_axes(X.shape[1:], self.column_info.row_shape, "X", "the model")
        return X
