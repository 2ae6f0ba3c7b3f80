"""How a bundle is run, by a server, a command or `load`. Each is the variable HIGHWAY_<NAME>."""

from typing import Any, Literal, Self

from pydantic import PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from ...core.errors import InputError


class EngineSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="HIGHWAY_", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    threads: PositiveInt | None = None
    """For one run on the CPU. By default, the CPU quota is divided among the workers."""
    fused: Literal["auto", "off"] = "auto"
    """`off` runs the portable graph, and never loads the fused operator."""
    cuda_graphs: Literal["auto", "off"] = "auto"
    """`off` runs uncaptured on a GPU."""
    max_batch: PositiveInt = 256
    """Rows in one run."""
    max_run_bytes: PositiveInt = 64 * 2**20
    """The memory of one run's rows. Each loaded version keeps up to a few times this."""

    @classmethod
    def read(cls, /, **given: Any) -> Self:
        """Reads the settings from the environment. A given value overrides it, unless None."""
        overrides = {name: value for name, value in given.items() if value is not None}
        try:
            return cls(**overrides)
        except ValidationError as error:
            problem = error.errors()[0]
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            raise InputError(f"there is no setting named {name}")
        if name not in overrides:
            name = f"HIGHWAY_{name.upper()}"
        reason = problem["msg"].lower()
        if problem["type"] == "value_error":
            reason = problem["ctx"]["error"]
        raise InputError(f"{name} is {problem['input']!r}: {reason}")
