"""The config's keys, their types and their defaults. docs/config.md describes them for users."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

Task = Literal["classification", "regression", "multilabel"]
ActivationName = Literal[
    "sigmoid", "tanh", "relu", "radbas", "cos", "linear", "gaussian", "gaussian_l1", "gaussian_linf"
]
Init = Literal["uniform", "normal", "pairs", "patches", "auto"]
ScaleName = Literal["auto", "standard", "shared", "minmax", "none", "quantile"]
FormName = Literal["primal", "dual", "iterative"]
Device = Literal["cpu", "gpu", "torch-cpu"]
Auto = Literal["auto"]
_ADDED_KEYS = {
    "data.convolve": None,
    "data.train.group": None,
    "data.hold_out": "spread",
    "solver.method": "direct",
    "solver.ridge_per_target": False,
}


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_number(value: Any) -> Any:
    """Read 4e3 as a whole number, and refuse the true that Python would take for 1."""
    if isinstance(value, bool):
        return "true" if value else "false"
    try:
        return float(value) if isinstance(value, str) and "e" in value.lower() else value
    except ValueError:
        return value


Whole = Annotated[int, BeforeValidator(_as_number), Field(ge=0, lt=2**63)]
Count = Annotated[Whole, Field(ge=1)]
Number = Annotated[float, BeforeValidator(_as_number), Field(allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Ridge = Annotated[Number, Field(ge=0)]
Name = Annotated[str, Field(min_length=1, pattern="^[^\0]*$")]
Names = Annotated[tuple[Name, ...], BeforeValidator(as_list), Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class DataEntry(Section):
    """Where one table of rows is."""

    file: Names
    x: Names | None = None
    """None only with a table, for all its other columns."""
    y: Names = ("y",)
    y_file: Names | None = None
    table: Name | None = None
    weight: Name | None = None
    transposed: bool | None = None
    group: Name | None = None

    @model_validator(mode="before")
    @classmethod
    def _x_has_a_default(cls, keys: Any) -> Any:
        is_open = isinstance(keys, dict) and keys.get("x") is None and not keys.get("table")
        return keys | {"x": "X"} if is_open else keys

    @property
    def patterns(self) -> tuple[str, ...]:
        return self.file + (self.y_file or ())

    def columns(self) -> dict[str, Any]:
        """The keys that say what goes into the sums, without those that say from which files."""
        return self.model_dump(mode="json", exclude={"file", "y_file", "group"})


class ExplicitScale(Section):
    """z = (x − offset) / scale, with one value for all columns or one for each."""

    offset: Annotated[tuple[Number, ...], BeforeValidator(as_list)] = (0.0,)
    scale: Annotated[tuple[Positive, ...], BeforeValidator(as_list)] = (1.0,)


class Convolve(Section):
    """What is None follows from the image's shape."""

    filters: Annotated[Count, Field(le=4096)] = 32
    size: Count | None = None
    pool: Count | None = None
    stride: Count | None = None


class Data(Section):
    train: DataEntry
    validation: DataEntry | None = None
    test: DataEntry | None = None
    scale: ScaleName | ExplicitScale = "auto"
    convolve: bool | Convolve | None = None
    """None leaves it to `init: auto`."""
    missing: Literal["error", "skip"] = "error"
    hold_out: Literal["spread", "last"] = "spread"

    @property
    def kept_apart(self) -> str | None:
        """Which training rows judge, in words, if they are not taken from all over the table."""
        return f"whole groups by {self.train.group}" if self.train.group else {"last": "the last"}.get(self.hold_out)

    @property
    def convolution(self) -> Convolve | None:
        return Convolve() if self.convolve is True else self.convolve or None

    @property
    def scale_is_given(self) -> bool:
        """Whether it owes nothing to the data."""
        return isinstance(self.scale, ExplicitScale) or self.scale == "none"

    @model_validator(mode="after")
    def _convolved_rows_are_scaled_from_the_data(self) -> Self:
        if self.convolve and self.scale_is_given:
            raise ValueError("convolve scales the images itself, and scale then applies to its results. Remove scale")
        return self

    @model_validator(mode="after")
    def _rows_are_held_out_in_one_way(self) -> Self:
        if self.train.group and self.hold_out == "last":
            raise ValueError("train.group judges on new groups, and hold_out: last on later rows. Remove one")
        return self


class GivenNeurons(Section):
    """An HDF5 file with the (d, k) weights and the (k,) biases of a group."""

    file: Name
    weights: Name = "weights"
    bias: Name = "bias"

    def __str__(self) -> str:
        """Without the folder, which may move with the run."""
        return f"{self.weights} and {self.bias} of {os.path.basename(self.file)}"


class GroupSettings(Section):
    """One group of hidden neurons."""

    neurons: Count
    activation: ActivationName | Auto = "tanh"
    init: Init | GivenNeurons = "normal"
    seed: Whole = 0
    gain: Annotated[Positive, Field(le=1e6)] | Auto = 1.0
    image_shape: Annotated[tuple[Count, ...], BeforeValidator(as_list), Field(min_length=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _auto_leaves_the_rest_open(cls, keys: Any) -> Any:
        is_auto = isinstance(keys, dict) and keys.get("init") == "auto"
        return {"activation": "auto", "gain": "auto"} | keys if is_auto else keys

    @model_validator(mode="after")
    def _keys_fit_the_init(self) -> Self:
        if isinstance(self.init, GivenNeurons) and self.gain != 1:
            raise ValueError("neurons from a file are taken as they are, and cannot have a gain")
        if self.activation.startswith("gaussian") and self.init in ("pairs", "patches", "auto"):
            raise ValueError(f"gaussian neurons take their centres from the data, and cannot have init: {self.init}")
        if "auto" in (self.activation, self.gain) and self.init != "auto":
            raise ValueError("only init: auto can choose the activation or the gain")
        return self


class Solver(Section):
    ridge: Auto | Ridge | Annotated[tuple[Ridge, ...], Field(min_length=1)] = "auto"
    ridge_per_target: bool = False
    intercept: bool = True
    class_weight: Literal["balanced"] | dict[str, Ridge] | None = None
    calibrate: Auto | bool = "auto"
    precision: Literal["double", "mixed"] = "double"
    form: Literal["auto", "primal", "dual"] = "auto"
    method: Literal["direct", "iterative"] = "direct"
    tolerance: Annotated[Number, Field(ge=1e-14, le=0.1)] = 1e-10

    @property
    def is_mixed(self) -> bool:
        """The iterative method chooses its own precision."""
        return self.precision == "mixed" and self.method == "direct"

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
        if self.ridge_per_target and self.method == "iterative":
            raise ValueError("ridge_per_target needs method: direct, since each ridge would need passes of its own")
        return self

    @model_validator(mode="after")
    def _mixed_has_a_ridge(self) -> Self:
        if self.is_mixed and 0 in (self.listed_ridges or ()):
            raise ValueError("ridge 0 needs precision: double, because it would fit float32's rounding errors")
        return self

    @model_validator(mode="after")
    def _iterative_has_a_ridge(self) -> Self:
        if self.method == "iterative" and 0 in (self.listed_ridges or ()):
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
    network: Annotated[tuple[GroupSettings, ...], BeforeValidator(as_list), Field(min_length=1)]
    solver: Solver = Field(default_factory=Solver)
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

    @property
    def has_pilots(self) -> bool:
        return any(group.init == "auto" for group in self.network)

    def frozen(self) -> dict[str, Any]:
        """The settings that shape the sums, by key. No later command may change them."""
        data = self.data.model_dump(mode="json", include={"scale", "convolve", "missing"})
        return {
            "task": self.task,
            "solver.precision": self.solver.precision,
            "solver.class_weight": self.solver.class_weight,
            **{f"data.{key}": value for key, value in data.items()},
            **{f"data.train.{key}": value for key, value in self.data.train.columns().items()},
        }

    def deciding(self) -> dict[str, Any]:
        """The settings that decide the model, by key, apart from the list of files."""
        settings = self.frozen() | {"the number of groups": len(self.network)}
        validation = self.data.validation
        settings["data.validation"] = validation and validation.model_dump(mode="json", exclude={"group"})
        settings |= {"data.train.group": self.data.train.group, "data.hold_out": self.data.hold_out}
        settings |= {f"solver.{key}": value for key, value in self.solver.model_dump(mode="json").items()}
        for index, group in enumerate(self.network):
            prefix = f"network.{index}" if index else "network"
            settings |= {f"{prefix}.{key}": value for key, value in group.model_dump(mode="json").items()}
        return settings


def default_state_folder(model: Path) -> Path:
    """model.h5 keeps its state in model.state, and model.v2 in model.v2.state."""
    return model.with_suffix(".state") if model.suffix in (".h5", ".hdf5") else Path(f"{model}.state")


def differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """One phrase for each key whose value has changed. A key that an earlier release did not record had its default."""
    before = _ADDED_KEYS | before

    def shown(value: Any) -> str:
        if isinstance(value, list) and len(value) == 1:
            return shown(value[0])
        return "not set" if value is None else str(value)

    keys = [key for key in before if key in now and before[key] != now[key]]
    return [f"{key} was {shown(before[key])} and is now {shown(now[key])}" for key in keys]
