"""The base class and the value types of all settings sections."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Fraction = Annotated[float, Field(ge=0, le=1)]
Pixels = Annotated[float, Field(ge=0)]
PositiveInt = Annotated[int, Field(gt=0)]


class SettingsSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
