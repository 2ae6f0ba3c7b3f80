"""The requests to send, built ahead of time from what the server says of its model."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal
from urllib.parse import quote

import aiohttp
import numpy as np
import orjson

from ..bundle.format.manifest import OUTPUTS_FOR, GateDetail, Input
from ..core.errors import InputError, first_line
from ..core.record import Record
from ..core.signature import INPUT
from ..core.types import Array
from ..inputs.encodings.table import NumberColumn, TableEncoding
from ..inputs.readers import read_dataset

Protocol = Literal["predict", "v2", "v2-binary"]

HEADER_LENGTH = "Inference-Header-Content-Length"
MAX_REQUESTS, MAX_ROWS = 256, 4096  # Distinct ones, which are then sent in rotation.


dumps = partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY)


class ModelList(Record):
    models: list[str]


class ModelDetails(Record):
    """The fields of `GET /v1/models/NAME` that a load test needs."""

    name: str
    refused: dict[str, str]
    input: Input | None = None


@dataclass(frozen=True)
class Request:
    rows: Array
    body: bytes
    headers: dict[str, str]


@dataclass(frozen=True)
class Workload:
    model: str
    url: str
    protocol: Protocol
    gates: GateDetail
    requests: list[Request]


async def prepare(
    url: str, *, model: str | None, protocol: Protocol, gates: GateDetail, rows: int, data: str | None, key: str | None
) -> Workload:
    base = (url if "://" in url else f"http://{url}").rstrip("/")
    headers = {"Authorization": f"Bearer {key.strip()}"} if key else {}
    name, spec = await _describe(base, model, headers)
    count = max(2, min(MAX_REQUESTS, MAX_ROWS // rows))
    pool = _rows_from_data(data, name, spec, count * rows) if data else _random_rows(spec, count * rows)
    batches = pool[np.arange(count * rows) % len(pool)].reshape(count, rows, *spec.shape)
    route = f"/v1/models/{name}:predict" if protocol == "predict" else f"/v2/models/{name}/infer"
    return Workload(name, base + route, protocol, gates, [_encode(b, spec, protocol, gates, headers) for b in batches])


async def _describe(base: str, name: str | None, headers: dict[str, str]) -> tuple[str, Input]:
    async with aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(30)) as session:

        async def get(path: str) -> Any:
            async with session.get(base + path) as reply:
                content = orjson.loads(await reply.read())
            if not reply.ok:
                fix = "pass --api-key" if reply.status == 401 else "URL is the server's root, and --model a name"
                raise InputError(f"{base}{path} answered {reply.status} ({str(content)[:200]}); {fix}")
            return content

        try:
            names = [name] if name else ModelList.model_validate(await get("/v1/models")).models
            if len(names) != 1:
                raise InputError(f"{base} serves {', '.join(names) or 'no model'}; name one with --model")
            details = ModelDetails.model_validate(await get(f"/v1/models/{quote(names[0], safe='')}"))
        except InputError:
            raise
        except (aiohttp.ClientError, TimeoutError) as error:
            raise InputError(f"cannot reach {base}: {first_line(error)}") from None
        except ValueError:
            raise InputError(f"{base} does not answer as a highwaynet server does") from None
    if details.input is None:
        raise InputError(f'model "{details.name}" is not loaded: {"; ".join(details.refused.values())}')
    return details.name, details.input


def _rows_from_data(data: str, name: str, spec: Input, count: int) -> Array:
    examples = read_dataset(data, model_encoding=spec.encoding).test_or_all
    rows = examples.batch(spec.signature(name), examples.sample(count)).array
    if isinstance(table := spec.encoding, TableEncoding):  # A round trip through cells, to match the server.
        return table.encode(list(zip(*(table.decode(row).values() for row in rows), strict=True)), str).rows
    return rows


def _random_rows(spec: Input, count: int) -> Array:
    random = np.random.default_rng(0)

    def uniform_rounded(low: float, high: float, *shape: int) -> Array:
        """With as few digits as real data has, since digits cost time to parse."""
        return random.uniform(low, high, (count, *shape)).round(2 - int(np.floor(np.log10(high - low or 1))))

    if not isinstance(table := spec.encoding, TableEncoding):
        return uniform_rounded(*spec.usual_range, *spec.shape).astype(np.float32)
    cells = [
        uniform_rounded(*c.range) if isinstance(c, NumberColumn) else random.choice(c.categories, count)
        for c in table.columns
    ]
    return table.encode([column.tolist() for column in cells], str).rows


def _encode(rows: Array, spec: Input, protocol: Protocol, gates: GateDetail, headers: dict[str, str]) -> Request:
    as_json = headers | {"Content-Type": "application/json"}
    if protocol == "predict":
        table = spec.encoding
        instances = list(map(table.decode, rows)) if isinstance(table, TableEncoding) else rows.reshape(len(rows), -1)
        return Request(rows, dumps({"instances": instances, "gates": gates}), as_json)
    tensor = {"name": INPUT, "datatype": "FP32", "shape": rows.shape}
    outputs = [{"name": name} for name in OUTPUTS_FOR[gates]]
    if protocol == "v2":
        return Request(rows, dumps({"inputs": [tensor | {"data": rows.ravel()}], "outputs": outputs}), as_json)
    sized = tensor | {"parameters": {"binary_data_size": rows.nbytes}}
    text = dumps({"inputs": [sized], "outputs": outputs, "parameters": {"binary_data_output": True}})
    return Request(rows, text + rows.astype("<f4").tobytes(), headers | {HEADER_LENGTH: str(len(text))})
