"""The requests to send, built ahead of time from what the server says of its model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
import orjson

from ..bundle.data import read_examples
from ..bundle.format.manifest import Input, make_signature
from ..bundle.outputs import OUTPUTS_FOR
from ..core.errors import InputError, first_line
from ..core.options import flag_name
from ..core.record import Record
from ..core.sequences import SequenceAxis
from ..core.signature import INPUT, Signature
from ..inputs.read_options import ReadOptions
from .options import RequestOptions
from .rows import Rows, as_instances, made_up_rows, rows_from

HEADER_LENGTH = "Inference-Header-Content-Length"
# Distinct ones, which are then sent in rotation.
MAX_REQUESTS = 256
MAX_ROWS = 4096

dumps = partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY)


class ModelList(Record):
    models: list[str]


class ModelDetails(Record):
    """The fields of `GET /v1/models/NAME` that a load test needs."""

    name: str
    refused: dict[str, str]
    inputs: tuple[Input, ...] = ()
    axes: tuple[SequenceAxis, ...] = ()
    tagged_axis: int | None = None
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Request:
    rows: Rows
    body: bytes
    headers: dict[str, str]


@dataclass(frozen=True)
class Workload:
    model: str
    url: str
    options: RequestOptions
    requests: list[Request]
    warnings: Sequence[object]
    """About reading the data."""


async def prepare(
    url: str, options: RequestOptions, *, key: str | None, data: str | None, reading: ReadOptions
) -> Workload:
    """Asks the server about its model, and encodes requests of rows from `data`, or made up."""
    if reading.given() and not data:
        first, *_ = reading.given()
        raise InputError(f"{flag_name(first)} is for --data, which was not given")
    if "://" not in url:
        url = f"http://{url}"
    root = url.rstrip("/")
    headers = {"Authorization": f"Bearer {key.strip()}"} if key else {}
    model = await _describe(root, options.model, headers)
    signature = make_signature(model.inputs, model.axes, model.name)

    count = max(2, min(MAX_REQUESTS, MAX_ROWS // options.rows))
    warnings: Sequence[object] = ()
    if data:
        examples = read_examples(data, model, reading, name=model.name)
        warnings = examples.warnings
        batches = rows_from(examples, signature, count, options.rows)
    else:
        batches = made_up_rows(model.inputs, signature, count, options.rows)

    if options.protocol == "predict":
        route = f"/v1/models/{model.name}:predict"
    else:
        route = f"/v2/models/{model.name}/infer"
    requests = [_encode(rows, signature, options, headers) for rows in batches]
    return Workload(model.name, root + route, options, requests, warnings)


async def _describe(root: str, name: str | None, headers: dict[str, str]) -> ModelDetails:
    """Returns the details of the named model, or else of the server's only one."""
    async with aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(30)) as session:
        try:
            if not name:
                names = ModelList.model_validate(await _get(session, f"{root}/v1/models")).models
                if len(names) != 1:
                    served = ", ".join(names) or "no model"
                    raise InputError(f"{root} serves {served}; name one with --model")
                [name] = names
            content = await _get(session, f"{root}/v1/models/{quote(name, safe='')}")
            model = ModelDetails.model_validate(content)
        except InputError:
            raise
        except (aiohttp.ClientError, TimeoutError) as error:
            raise InputError(f"cannot reach {root}: {first_line(error)}") from None
        except ValueError:
            raise InputError(f"{root} does not answer as a highwaynet server does") from None
    if not model.inputs and model.refused:
        reasons = "; ".join(model.refused.values())
        raise InputError(f'model "{model.name}" is not loaded: {reasons}')
    if not model.inputs:
        raise InputError(f"{root} does not list the model's inputs; upgrade the server")
    return model


async def _get(session: aiohttp.ClientSession, url: str) -> Any:
    async with session.get(url) as reply:
        content = orjson.loads(await reply.read())
    if reply.ok:
        return content
    fix = "URL is the server's root, and --model a name"
    if reply.status == 401:
        fix = "pass --api-key"
    raise InputError(f"{url} answered {reply.status} ({str(content)[:200]}); {fix}")


def _encode(
    rows: Rows, signature: Signature, options: RequestOptions, headers: dict[str, str]
) -> Request:
    json_headers = headers | {"Content-Type": "application/json"}
    if options.protocol == "predict":
        body = dumps({"instances": as_instances(rows, signature), "gates": options.gates})
        return Request(rows, body, json_headers)

    outputs = [{"name": name} for name in OUTPUTS_FOR[options.gates]]
    tensors = list(_tensors(rows))
    if options.protocol == "v2":
        inputs = [tensor.head | {"data": tensor.values} for tensor in tensors]
        return Request(rows, dumps({"inputs": inputs, "outputs": outputs}), json_headers)

    inputs = [
        tensor.head | {"parameters": {"binary_data_size": len(tensor.binary)}} for tensor in tensors
    ]
    text = dumps({"inputs": inputs, "outputs": outputs, "parameters": {"binary_data_output": True}})
    body = text + b"".join(tensor.binary for tensor in tensors)
    return Request(rows, body, headers | {HEADER_LENGTH: str(len(text))})


class _Tensor(NamedTuple):
    head: dict[str, Any]
    values: Any
    binary: bytes


def _tensors(rows: Rows) -> Iterator[_Tensor]:
    if isinstance(rows, list):
        head = {"name": INPUT, "datatype": "BYTES", "shape": [len(rows)]}
        texts = [text.encode() for text in rows]
        binary = b"".join(len(text).to_bytes(4, "little") + text for text in texts)
        yield _Tensor(head, rows, binary)
        return
    for name, array in rows.arrays.items():
        datatype = array.dtype.name.upper().replace("FLOAT", "FP")
        head = {"name": name, "datatype": datatype, "shape": array.shape}
        little_endian = array.astype(array.dtype.newbyteorder("<"))
        yield _Tensor(head, array.ravel(), little_endian.tobytes())
