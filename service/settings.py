"""The server's settings. Each is also the variable HIGHWAY_<NAME>: see docs/operations.md."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import NoDecode

from ..bundle.format.store import MODEL_NAME
from ..bundle.runtime.settings import EngineSettings
from ..core.errors import quoted
from ..inputs.encodings.image_formats import MAX_PIXELS

MIB = 2**20
ORIGIN = re.compile(
    r"(?P<scheme>[a-z][a-z\d+.-]*)://"
    r"(?P<host>[\w.-]+|\[[\da-f:.]+\])"
    r"(?::(?P<port>[1-9]\d{0,4}))?/?",
    re.ASCII,
)
HOST_PATTERN = re.compile(r"\*|(\*\.)?[\w-]+(\.[\w-]+)*", re.ASCII)
NO_FILE_NAMES = ("", "0", "1", "false", "true", "off", "on", "no", "yes", "none")
DEFAULT_PORTS = {"http": "80", "https": "443"}
ROOT_PATH = re.compile(r"(/(?!\.\.?(/|$))[\w.~:@+=,-]+)*/?", re.ASCII)


class Settings(EngineSettings):
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    workers: PositiveInt = 1
    device: str = "auto"
    name: str | None = None
    default_model: str | None = None
    # An empty key is far more likely a secret that failed to load than a wish for none.
    api_key: Annotated[SecretStr, Field(min_length=1)] | None = None
    allowed_hosts: Annotated[tuple[str, ...], NoDecode] = ()
    cors_origins: Annotated[tuple[str, ...], NoDecode] = ()
    root_path: str = ""

    keep_versions: PositiveInt = 2
    poll_seconds: PositiveFloat = 1.0
    unload_seconds: NonNegativeFloat = 10.0
    strict_readiness: bool = True

    max_rows: PositiveInt = 16_384
    max_body_bytes: PositiveInt = 64 * MIB
    max_image_pixels: Annotated[int, Field(gt=0, le=MAX_PIXELS)] = MAX_PIXELS
    max_reply_bytes: PositiveInt = 512 * MIB
    max_buffered_bytes: PositiveInt = 1024 * MIB
    max_concurrent_requests: PositiveInt = 512
    max_waiting_requests: NonNegativeInt = 8192
    max_queue_rows: PositiveInt = 65_536
    body_timeout: PositiveFloat = 30.0
    queue_timeout: PositiveFloat = 10.0
    inference_timeout: PositiveFloat = 60.0

    drain_seconds: NonNegativeFloat = 2.0
    shutdown_timeout: PositiveFloat = 20.0
    access_log: bool = True
    log_format: Literal["auto", "json", "text"] = "auto"
    prediction_log: Path | None = None
    prediction_log_share: Annotated[float, Field(gt=0, le=1)] | None = None

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        if name is not None and not MODEL_NAME.fullmatch(name):
            raise ValueError('it must name a model in a URL; use letters, digits, "_", "-" and "."')
        return name

    @field_validator("allowed_hosts", "cors_origins", mode="before")
    @classmethod
    def _split_at_commas(cls, items: object) -> object:
        return items.split(",") if isinstance(items, str) else items

    @field_validator("allowed_hosts")
    @classmethod
    def _check_hosts(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(_as_host_pattern(host.strip()) for host in hosts if host.strip())

    @field_validator("cors_origins")
    @classmethod
    def _check_origins(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(_as_origin_header(origin.strip()) for origin in origins if origin.strip())

    @field_validator("prediction_log", mode="before")
    @classmethod
    def _check_prediction_log(cls, path: object) -> object:
        if path is not None and str(path).strip().lower() in NO_FILE_NAMES:
            raise ValueError("it must name a file; for no log, leave it unset")
        return path

    @field_validator("prediction_log_share")
    @classmethod
    def _check_share(cls, share: float | None, others: ValidationInfo) -> float | None:
        if share is not None and not others.data.get("prediction_log"):
            raise ValueError("nothing is logged until HIGHWAY_PREDICTION_LOG names a file")
        return share

    @field_validator("root_path")
    @classmethod
    def _check_root_path(cls, path: str) -> str:
        if not ROOT_PATH.fullmatch(path):
            raise ValueError(
                "it must be a path such as /models, "
                "of letters, digits and -._~:@+=, between slashes"
            )
        return path.removesuffix("/")


def as_ip_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _as_host_pattern(host: str) -> str:
    """Returns a host as requests are compared with it: in lower case, with no final dot."""
    address = as_ip_address(host.strip("[]"))
    if address:
        return str(address)
    pattern = host.lower().removesuffix(".")
    if not HOST_PATTERN.fullmatch(pattern):
        raise ValueError(
            f"{quoted(host)} is not a host's name; give it with no scheme or port, "
            "as in models.example.com or *.example.com, with commas between names"
        )
    return pattern


def _as_origin_header(origin: str) -> str:
    """Returns an origin as browsers send it: in lower case, with no default port or final slash."""
    if origin == "*":
        return origin
    match = ORIGIN.fullmatch(origin.lower())
    if not match or int(match["port"] or 0) > 65535:
        raise ValueError(
            f"{quoted(origin)} is not an origin; give a scheme, a host and any port, "
            "as in http://localhost:3000, with commas between origins"
        )
    scheme, host, port = match.groups()
    if port in (None, DEFAULT_PORTS.get(scheme)):
        return f"{scheme}://{host}"
    return f"{scheme}://{host}:{port}"
