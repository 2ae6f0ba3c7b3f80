"""The base of everything that is stored or reported as JSON."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")
