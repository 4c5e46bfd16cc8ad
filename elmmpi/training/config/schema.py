"""The config's keys, their types and their defaults. docs/config.md describes them for users."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from elmmpi.base.errors import InputError
from elmmpi.base.settings import Auto, Count, Missing, Name, Number, Ridge, Section, Task, as_list
from elmmpi.base.wording import listing
from elmmpi.data.entries import DERIVATIVE_KEYS, DataEntry
from elmmpi.data.series.window import WindowSettings
from elmmpi.linalg.backends.devices import Device
from elmmpi.model.activations import takes
from elmmpi.model.neurons.groups import GroupSettings
from elmmpi.model.steps.input_steps import StepSettings

EARLIER_DEFAULTS = "the earlier defaults"
"""The key under which a request has them. A request without it was made under them."""
_ADDED_KEYS = {
    **{f"data.{key}": field.default for key, field in StepSettings.model_fields.items()},
    **{f"data.train.{key}": None for key in ("group", *DERIVATIVE_KEYS)},
    "data.hold_out": "spread",
    "data.window": None,
    "solver.method": "direct",
    "solver.ridge_per_target": False,
}


class Data(StepSettings):
    train: DataEntry
    validation: DataEntry | None = None
    test: DataEntry | None = None
    missing: Missing = "auto"
    hold_out: Literal["spread", "last"] = "spread"
    window: WindowSettings | None = None

    @property
    def is_grouped(self) -> bool:
        """Whether rows belong together, by their group or their series."""
        return bool(self.train.group or self.window)

    @property
    def kept_apart(self) -> str | None:
        """Which training rows judge, in words, if they are not taken from all over the table."""
        return f"whole groups by {self.train.group}" if self.train.group else {"last": "the last"}.get(self.hold_out)

    @model_validator(mode="after")
    def _rows_are_held_out_in_one_way(self) -> Self:
        if self.train.group and self.hold_out == "last" and not self.window:
            raise ValueError("train.group judges on new groups, and hold_out: last on later rows. Remove one")
        return self


class SolverSettings(Section):
    ridge: Auto | Ridge | Annotated[tuple[Ridge, ...], Field(min_length=1)] = "auto"
    ridge_per_target: bool = False
    gradient_weight: Auto | Ridge = "auto"
    intercept: bool = True
    class_weight: Literal["balanced"] | dict[str, Ridge] | None = None
    calibrate: Auto | bool = "auto"
    precision: Literal["double", "mixed"] = "double"
    form: Literal["auto", "primal", "dual"] = "auto"
    method: Literal["direct", "iterative"] = "direct"
    tolerance: Annotated[Number, Field(ge=1e-14, le=0.1)] = 1e-10

    @property
    def other_ways(self) -> list[str]:
        """Those of its settings that ask for something else than the primal sums in float64."""
        ways = {
            "solver.method: iterative": self.iterates,
            "solver.form: dual": self.form == "dual",
            "solver.precision: mixed": self.is_mixed,
        }
        return [way for way, is_asked in ways.items() if is_asked]

    @property
    def is_mixed(self) -> bool:
        """The iterative method chooses its own precision."""
        return self.precision == "mixed" and not self.iterates

    @property
    def iterates(self) -> bool:
        return self.method == "iterative"

    @property
    def methods(self) -> tuple[str, ...]:
        """Those that the other keys allow."""
        only_direct = self.form == "dual" or self.ridge_per_target or 0 in (self.listed_ridges or ())
        return ("direct",) if only_direct else ("direct", "iterative")

    @property
    def ridge_is_open(self) -> bool:
        """Whether the ridge is to be chosen."""
        return not isinstance(self.ridge, float)

    @property
    def listed_ridges(self) -> tuple[float, ...] | None:
        """None for `auto`."""
        return None if self.ridge == "auto" else tuple(as_list(self.ridge))

    @property
    def ridge_setting(self) -> Any:
        """As a run keeps it, to tell whether a later config asks for another choice."""
        ridge = self.model_dump(mode="json")["ridge"]
        return {"per_target": ridge} if self.ridge_per_target else ridge

    @model_validator(mode="after")
    def _targets_have_a_choice(self) -> Self:
        if self.ridge_per_target and len(set(self.listed_ridges or ())) == 1:
            raise ValueError("ridge_per_target chooses among ridges, so ridge must be auto or a list")
        if self.ridge_per_target and self.iterates:
            raise ValueError("ridge_per_target needs method: direct, since each ridge would need passes of its own")
        return self

    @model_validator(mode="after")
    def _mixed_has_a_ridge(self) -> Self:
        if self.is_mixed and 0 in (self.listed_ridges or ()):
            raise ValueError("ridge 0 needs precision: double, because it would fit float32's rounding errors")
        return self

    @model_validator(mode="after")
    def _iterative_has_a_ridge(self) -> Self:
        if self.iterates and 0 in (self.listed_ridges or ()):
            raise ValueError("ridge 0 needs method: direct. The iterative method takes any ridge above 0")
        return self


class LayoutSettings(Section):
    """How the work is spread. None of it changes the model beyond rounding."""

    device: Device = "cpu"
    row_shards: Auto | Count = "auto"
    chunk_rows: Auto | Count = "auto"
    tile_size: Auto | Annotated[Count, Field(le=8192)] = "auto"
    lean: Auto | bool = "auto"
    recompute: Auto | bool = "auto"
    sample_rows: Auto | Count = "auto"


class Output(Section):
    model: Name
    state: bool | Name = Field(default=True, union_mode="left_to_right")
    checkpoint_seconds: Annotated[Number, Field(ge=0)] = 600.0

    @property
    def state_folder(self) -> Path | None:
        if isinstance(self.state, str):
            return Path(self.state)
        return default_state_folder(Path(self.model)) if self.state else None

    def checkpoint_interval(self, cost: float) -> float:
        """For checkpoints that take so many seconds. Unless it is given, it keeps them under 4% of the time."""
        is_given = "checkpoint_seconds" in self.model_fields_set
        return self.checkpoint_seconds if is_given else max(self.checkpoint_seconds, 25 * cost)

    @model_validator(mode="after")
    def _model_is_outside_the_state(self) -> Self:
        folder = self.state_folder
        if folder and Path(os.path.realpath(self.model)).is_relative_to(os.path.realpath(folder)):
            raise ValueError(f"the state folder {folder} would contain the model. Give output.state its own name")
        return self


class Config(Section):
    task: Task
    data: Data
    network: Annotated[tuple[GroupSettings, ...], BeforeValidator(as_list), Field(min_length=1)] = ()
    """Sums bring their own."""
    solver: SolverSettings = Field(default_factory=SolverSettings)
    layout: LayoutSettings = Field(default_factory=LayoutSettings)
    output: Output

    @model_validator(mode="after")
    def _class_weights_have_classes(self) -> Self:
        if self.solver.class_weight and self.task != "classification":
            raise ValueError(
                "solver.class_weight is for task: classification. Rows take weights through data.train.weight"
            )
        return self

    @model_validator(mode="after")
    def _classes_share_a_ridge(self) -> Self:
        if self.solver.ridge_per_target and self.task == "classification":
            raise ValueError("solver.ridge_per_target is for regression and multilabel. Classes compete, and share one")
        return self

    @model_validator(mode="after")
    def _images_have_a_use(self) -> Self:
        if not self.data.convolve and any(
            one.image_shape and one.init not in ("patches", "auto") for one in self.network
        ):
            raise ValueError("network.image_shape is for init: patches, init: auto and data.convolve")
        return self

    @model_validator(mode="after")
    def _windows_suit_the_rest(self) -> Self:
        data = self.data
        if data.window and data.window.future and self.task != "regression":
            raise ValueError("data.window.future needs task: regression. For a class that is to come, shift the labels")
        if data.window and (data.convolve or any(one.image_shape or one.init == "patches" for one in self.network)):
            raise ValueError("data.window reads a row as one step, so it cannot go with convolve, patches or images")
        return self

    @model_validator(mode="after")
    def _derivatives_suit_the_rest(self) -> Self:
        data, solver = self.data, self.solver
        operators = [entry.operator for entry in (data.train, data.validation, data.test) if entry and entry.operator]
        if not data.train.derivatives:
            if operators or solver.gradient_weight != "auto":
                key = "an operator in data.validation or data.test" if operators else "solver.gradient_weight"
                raise ValueError(f"{key} needs a gradient or an operator in data.train")
            return self
        order = 2 if any(operator.second for operator in operators) else 1
        rough = [
            one.activation for one in self.network if one.activation != "auto" and not takes(one.activation, order)
        ]
        obstacles = {
            f"task: {self.task}": self.task != "regression",
            f"data.scale: {data.scale}": data.scale in ("quantile", "robust"),
            "data.convolve": data.convolve,
            "data.window": data.window,
            "data.missing: fill": data.missing == "fill",
            f"activation: {listing(rough)} (take tanh, cos or auto)": rough,
            **dict.fromkeys(solver.other_ways, True),
        }
        if found := [name for name, is_there in obstacles.items() if is_there]:
            raise ValueError(f"rows with {'second ' * (order - 1)}derivatives cannot go with {listing(found, 8)}")
        return self

    @property
    def has_pilots(self) -> bool:
        return any(group.init == "auto" for group in self.network)

    @property
    def samples_many_rows(self) -> bool:
        return self.has_pilots or bool(self.data.train.derivatives) or self.data.scale == "quantile"

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """For a convolution."""
        shapes = {group.image_shape for group in self.network if group.image_shape}
        if len(shapes) > 1:
            raise InputError("data.convolve takes one network.image_shape, but the groups have several.")
        return shapes.pop() if shapes else None

    def frozen(self) -> dict[str, Any]:
        """The settings that shape the sums, by key. No later command may change them."""
        data = self.data.model_dump(mode="json", include={*StepSettings.model_fields, "missing", "window"})
        columns = dict.fromkeys(DERIVATIVE_KEYS) | self.data.train.columns()
        columns |= {"group": self.data.train.group} if self.data.window else {}
        return {
            "task": self.task,
            "solver.precision": self.solver.precision,
            "solver.class_weight": self.solver.class_weight,
            **{f"data.{key}": value for key, value in data.items()},
            "solver.gradient_weight": self.solver.gradient_weight,
            **{f"data.train.{key}": value for key, value in columns.items()},
        }

    def deciding(self) -> dict[str, Any]:
        """The settings that decide the model, by key, apart from the list of files."""
        settings = self.frozen() | {"the number of groups": len(self.network)}
        validation = self.data.validation
        settings["data.validation"] = validation and validation.plain("group")
        settings |= {"data.train.group": self.data.train.group, "data.hold_out": self.data.hold_out}
        settings |= {f"solver.{key}": value for key, value in self.solver.model_dump(mode="json").items()}
        return settings | self._network_keys()

    def earlier_defaults(self) -> dict[str, Any]:
        """What the keys that it leaves open meant until release 0.2.0."""
        now, before = self._network_keys(), self.as_before()._network_keys()
        missing = {} if "missing" in self.data.model_fields_set else {"data.missing": "error"}
        return missing | {key: value for key, value in before.items() if value != now[key]}

    def as_before(self) -> "Config":
        return self.model_copy(update={"network": tuple(group.as_before() for group in self.network)})

    def _network_keys(self) -> dict[str, Any]:
        groups = ((f"network.{at}" if at else "network", group) for at, group in enumerate(self.network))
        return {f"{name}.{key}": value for name, one in groups for key, value in one.model_dump(mode="json").items()}


def default_state_folder(model: Path) -> Path:
    """model.h5 keeps its state in model.state, and model.v2 in model.v2.state."""
    return model.with_suffix(".state") if model.suffix in (".h5", ".hdf5") else Path(f"{model}.state")


def differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """One phrase for each key whose value has changed. A key that an earlier release did not record had its default."""
    earlier = {} if EARLIER_DEFAULTS in before else now.get(EARLIER_DEFAULTS, {})
    before = {key: value for key, value in (_ADDED_KEYS | before).items() if (key, value) not in earlier.items()}
    before.pop(EARLIER_DEFAULTS, None)

    def shown(value: Any) -> str:
        if isinstance(value, list) and len(value) == 1:
            return shown(value[0])
        return "not set" if value is None else str(value)

    keys = [key for key in before if key in now and before[key] != now[key]]
    return [f"{key} was {shown(before[key])} and is now {shown(now[key])}" for key in keys]
