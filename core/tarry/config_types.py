"""The building blocks of every section of tarry.toml."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from tarry.units import seconds

Seconds = Annotated[float, BeforeValidator(seconds)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)
