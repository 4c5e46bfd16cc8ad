"""The kinds of value in a config. Each room declares its own keys with them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Missing = Literal["auto", "fill", "error", "skip"]
Task = Literal["classification", "regression", "multilabel"]
Auto = Literal["auto"]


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
