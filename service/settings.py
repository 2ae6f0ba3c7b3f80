"""The server's settings. Each is also the variable HIGHWAY_<NAME>, and a row of the manual."""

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
    """`0.0.0.0` opens the server to other machines."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    """0 picks a free one."""
    workers: PositiveInt = 1
    """Processes. Each loads every model."""
    device: str = "auto"
    """`cpu`, `cuda` or `cuda:N`. Only `auto` falls back to the CPU."""
    name: str | None = None
    """Of the one model that is served, in place of its folder's."""
    default_model: str | None = None
    """What `POST /predict` uses. By default it is the first model, if that was alone."""
    # An empty key is far more likely a secret that failed to load than a wish for none.
    api_key: Annotated[SecretStr, Field(min_length=1)] | None = None
    """Guards all but the two health checks, the pages' files and `/openapi.json`."""
    allowed_hosts: Annotated[tuple[str, ...], NoDecode] = ()
    """The host names that it answers to, with commas between them, or `*`."""
    cors_origins: Annotated[tuple[str, ...], NoDecode] = ()
    """The origins of pages that may call it, with commas between them, or `*`.

    Such a page may send any header, but no cookies.
    """
    root_path: str = ""
    """The path prefix that a proxy strips, such as `/models`."""

    keep_versions: PositiveInt = 2
    """How many of a model's newest versions stay loaded, staged or not, beside the default one."""
    poll_seconds: PositiveFloat = 1.0
    """How often the folder is polled."""
    unload_seconds: NonNegativeFloat = 10.0
    """How long a deleted model is still served, in case its folder is being replaced."""
    strict_readiness: bool = True
    """`false` makes the server ready as soon as any one model can be served."""

    max_rows: PositiveInt = 16_384
    """Rows in a request. More get a 413."""
    max_body_bytes: PositiveInt = 64 * MIB
    """A body, as sent and as decompressed. More get a 413."""
    max_image_pixels: Annotated[int, Field(gt=0, le=MAX_PIXELS)] = MAX_PIXELS
    """All of a request's images. More get a 413. It can only be lowered."""
    max_reply_bytes: PositiveInt = 512 * MIB
    """A reply, as estimated before any work. More get a 413."""
    max_buffered_bytes: PositiveInt = 1024 * MIB
    """The bodies and replies of all requests in progress. More get a 503."""
    max_concurrent_requests: PositiveInt = 512
    """Requests that a version works on at once. A large body counts as several. More wait."""
    max_waiting_requests: NonNegativeInt = 8192
    """Requests that wait for one version. More get a 503."""
    max_queue_rows: PositiveInt = 65_536
    """Rows that wait for one version. More get a 503."""
    body_timeout: PositiveFloat = 30.0
    """For a client to send its headers, to send its body, and to read each part of its reply."""
    queue_timeout: PositiveFloat = 10.0
    """For each wait of a request, until its first row runs. Then it gets a 503."""
    inference_timeout: PositiveFloat = 60.0
    """For one batch. Then the worker is no longer live, and `highway serve` replaces it."""

    drain_seconds: NonNegativeFloat = 2.0
    """After SIGTERM, how long new connections are still taken."""
    shutdown_timeout: PositiveFloat = 20.0
    """After the drain, for requests in progress to finish. Then they get a 503."""
    access_log: bool = True
    """A line for each request, but for health checks and `/metrics`. A 5xx is always logged."""
    log_format: Literal["auto", "json", "text"] = "auto"
    """`json` or `text`. `auto` is text on a terminal."""
    prediction_log: Path | None = None
    """A file to log each row's input and answer to."""
    prediction_log_share: Annotated[float, Field(gt=0, le=1)] | None = None
    """The share of requests to log there, drawn at random. By default it is all."""

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        if name is not None and not MODEL_NAME.fullmatch(name):
            raise ValueError('it must name a model in a URL; use letters, digits, "_", "-" and "."')
        return name

    @field_validator("api_key", mode="before")
    @classmethod
    def _check_key(cls, key: object) -> object:
        if key == "":
            raise ValueError("it must not be empty; for no key, leave it unset")
        return key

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
