"""Typed settings: pydantic models that refuse unknown keys with a one-line message."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from rotoc_torchrl.errors import RotocError, unknown

Fraction = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Schema(BaseModel):
    """Types and ranges of a group of settings. A run's values come from the YAML files."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans_as_numbers(cls, value: Any, info: Any) -> Any:
        if isinstance(value, bool) and cls.model_fields[info.field_name].annotation in (int, float):
            raise ValueError("expected a number")
        return value

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate `values`. Messages name a key as `prefix` + key, as the user types it."""
        for key in values:
            if key not in cls.model_fields:
                raise unknown("key", f"{prefix}{key}", (prefix + name for name in cls.model_fields))
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].removeprefix("Value error, ")
            if not first["loc"]:
                raise RotocError(reason) from None
            key = str(first["loc"][0])
            if key not in values:
                raise RotocError(f"{prefix}{key} is required") from None
            choices = get_args(cls.model_fields[key].annotation)
            if first["type"] == "literal_error" and all(isinstance(c, str) for c in choices):
                raise unknown(prefix + key, str(values[key]), choices) from None
            raise RotocError(
                f"{prefix}{key}={values[key]!r}: {reason[0].lower()}{reason[1:]}"
            ) from None
