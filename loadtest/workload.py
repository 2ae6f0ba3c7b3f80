"""The requests to send, built ahead of time from what the server says of its model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from string import ascii_lowercase
from typing import Any, Literal
from urllib.parse import quote

import aiohttp
import numpy as np
import orjson

from ..bundle.data import read_examples
from ..bundle.format.manifest import OUTPUTS_FOR, Input, make_signature
from ..core.batch import Batch
from ..core.datatypes import BYTES, DATATYPE_NAMES, pack_strings
from ..core.defaults import GateDetail
from ..core.errors import InputError, first_line
from ..core.grouping import row_lengths, stack_rows
from ..core.input_spec import InputSpec
from ..core.options import flag_name
from ..core.record import Record
from ..core.sequences import SequenceAxis
from ..core.signature import INPUT, Signature
from ..core.synthetic import synthetic_rows
from ..core.types import Array, Shape
from ..inputs.encodings.table import NumberColumn, TableEncoding
from ..inputs.read_options import ReadOptions
from ..inputs.readers.dataset import Examples, TextRecords

Protocol = Literal["predict", "v2", "v2-binary"]

HEADER_LENGTH = "Inference-Header-Content-Length"
MAX_REQUESTS, MAX_ROWS = 256, 4096  # Distinct ones, which are then sent in rotation.
MAX_WORDS, MAX_LETTERS = 20, 8  # Of a text that is made up.


dumps = partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY)


class ModelList(Record):
    models: list[str]


class ModelDetails(Record):
    """The fields of `GET /v1/models/NAME` that a load test needs."""

    name: str
    refused: dict[str, str]
    input: Input | None = None
    """All that a server of the first release gives."""
    inputs: tuple[Input, ...] = ()
    axes: tuple[SequenceAxis, ...] = ()


@dataclass(frozen=True)
class Request:
    rows: Batch | list[str]
    """Arrays, each with rows of one shape, or texts."""
    body: bytes
    headers: dict[str, str]


@dataclass(frozen=True)
class Workload:
    model: str
    url: str
    protocol: Protocol
    gates: GateDetail
    requests: list[Request]
    warnings: Sequence[str] = ()
    """About reading the data."""


async def prepare(
    url: str,
    *,
    model: str | None,
    protocol: Protocol,
    gates: GateDetail,
    rows: int,
    data: str | None,
    key: str | None,
    reading: ReadOptions,
) -> Workload:
    base = (url if "://" in url else f"http://{url}").rstrip("/")
    headers = {"Authorization": f"Bearer {key.strip()}"} if key else {}
    details = await _describe(base, model, headers)
    name, signature = details.name, make_signature(details.inputs, details.axes, details.name)
    count = max(2, min(MAX_REQUESTS, MAX_ROWS // rows))
    if (given := reading.given()) and not data:
        raise InputError(f"{flag_name(next(iter(given)))} is for --data, which was not given")
    examples = read_examples(data, details.inputs, reading) if data else None
    batches: Sequence[Batch | list[str]]
    if examples is None:
        batches = (
            _made_up_texts(count, rows)
            if signature.text
            else _made_up(details, signature, count, rows)
        )
    else:
        batches = _from_data(examples, signature, count, rows)
    route = f"/v1/models/{name}:predict" if protocol == "predict" else f"/v2/models/{name}/infer"
    requests = [encode_request(batch, signature, protocol, gates, headers) for batch in batches]
    return Workload(
        name, base + route, protocol, gates, requests, examples.warnings if examples else ()
    )


async def _describe(base: str, name: str | None, headers: dict[str, str]) -> ModelDetails:
    async with aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(30)) as session:

        async def get(path: str) -> Any:
            async with session.get(base + path) as reply:
                content = orjson.loads(await reply.read())
            if not reply.ok:
                fix = (
                    "pass --api-key"
                    if reply.status == 401
                    else "URL is the server's root, and --model a name"
                )
                raise InputError(
                    f"{base}{path} answered {reply.status} ({str(content)[:200]}); {fix}"
                )
            return content

        try:
            names = [name] if name else ModelList.model_validate(await get("/v1/models")).models
            if len(names) != 1:
                raise InputError(
                    f"{base} serves {', '.join(names) or 'no model'}; name one with --model"
                )
            details = ModelDetails.model_validate(
                await get(f"/v1/models/{quote(names[0], safe='')}")
            )
        except InputError:
            raise
        except (aiohttp.ClientError, TimeoutError) as error:
            raise InputError(f"cannot reach {base}: {first_line(error)}") from None
        except ValueError:
            raise InputError(f"{base} does not answer as a highwaynet server does") from None
    if not (inputs := details.inputs or tuple(filter(None, [details.input]))):
        raise InputError(
            f'model "{details.name}" is not loaded: {"; ".join(details.refused.values())}'
        )
    return details.model_copy(update={"inputs": inputs})


def _from_data(
    examples: Examples, signature: Signature, count: int, rows: int
) -> Sequence[Batch | list[str]]:
    indices = examples.sample(count * rows)
    if isinstance(records := examples.records, TextRecords):
        return [[records.texts[row] for row in own] for own in np.resize(indices, (count, rows))]
    pool = examples.batch(signature, indices)
    if isinstance(
        table := signature.encoding, TableEncoding
    ):  # A round trip through cells, to match the server.
        cells = list(zip(*(table.decode(row).values() for row in pool.array), strict=True))
        pool = signature.encode(table.encode(cells, str).rows)
    return [
        _padded_to_longest(pool.repeated(rows, start * rows), signature) for start in range(count)
    ]


def _padded_to_longest(rows: Batch, signature: Signature) -> Batch:
    """Returns the rows with no more padding than they need to be of one shape, as a client would send them."""
    longest = map(max, zip(*row_lengths(signature, rows), strict=True))
    arrays = stack_rows(
        signature, rows, dict(zip(signature.variable_axes, longest, strict=True))
    ).arrays
    for axis in signature.variable_axes:
        arrays = axis.crop(
            arrays, max(axis.real_lengths(arrays, signature.specs).max(), axis.min_length)
        )
    return Batch(arrays)


def _made_up_texts(count: int, rows: int) -> list[list[str]]:
    """Their words are random letters, of which a subword tokenizer makes more tokens than of real ones."""
    random = np.random.default_rng(0)

    def text() -> str:
        lengths = 1 + random.integers(MAX_LETTERS, size=1 + random.integers(MAX_WORDS))
        return " ".join("".join(random.choice(list(ascii_lowercase), length)) for length in lengths)

    return [[text() for _ in range(rows)] for _ in range(count)]


def _made_up(details: ModelDetails, signature: Signature, count: int, rows: int) -> list[Batch]:
    """Along a variable axis, each request has a length of its own, up to that of the export's data."""
    random, ranges = (
        np.random.default_rng(0),
        {each.name: each.usual_range for each in details.inputs},
    )

    def uniform_rounded(low: float, high: float, shape: Shape) -> Array:
        """With as few digits as real data has, since digits cost time to parse."""
        return random.uniform(low, high, shape).round(2 - int(np.floor(np.log10(high - low or 1))))

    def draw(spec: InputSpec, shape: Shape) -> Array:
        if not isinstance(table := spec.encoding, TableEncoding) or table.integers:
            return uniform_rounded(*ranges[spec.name], shape)
        cells = [
            uniform_rounded(*c.range, (rows,))
            if isinstance(c, NumberColumn)
            else random.choice(c.categories, rows)
            for c in table.columns
        ]
        return table.encode([column.tolist() for column in cells], str).rows.reshape(shape)

    def lengths() -> dict[SequenceAxis, int]:
        return {
            n: int(random.integers(n.min_length, max(n.min_length, n.usual_length) + 1))
            for n in signature.variable_axes
        }

    return [synthetic_rows(signature, rows, lengths(), draw, random) for _ in range(count)]


def encode_request(
    rows: Batch | list[str],
    signature: Signature,
    protocol: Protocol,
    gates: GateDetail,
    headers: dict[str, str],
) -> Request:
    as_json = headers | {"Content-Type": "application/json"}
    if protocol == "predict":
        return Request(
            rows, dumps({"instances": _instances(rows, signature), "gates": gates}), as_json
        )
    outputs = [{"name": name} for name in OUTPUTS_FOR[gates]]
    tensors = _tensors(rows)
    if protocol == "v2":
        inputs = [head | {"data": data} for head, data, _ in tensors]
        return Request(rows, dumps({"inputs": inputs, "outputs": outputs}), as_json)
    inputs = [
        head | {"parameters": {"binary_data_size": len(binary)}} for head, _, binary in tensors
    ]
    text = dumps({"inputs": inputs, "outputs": outputs, "parameters": {"binary_data_output": True}})
    return Request(
        rows,
        b"".join([text, *(binary for *_, binary in tensors)]),
        headers | {HEADER_LENGTH: str(len(text))},
    )


def _tensors(rows: Batch | list[str]) -> list[tuple[dict[str, Any], Any, bytes]]:
    """Returns each tensor's description, and its data both for JSON and as bytes."""
    if isinstance(rows, list):
        return [
            ({"name": INPUT, "datatype": BYTES, "shape": [len(rows)]}, rows, pack_strings(rows))
        ]
    return [
        (
            {"name": name, "datatype": DATATYPE_NAMES[array.dtype.name], "shape": array.shape},
            array.ravel(),
            array.astype(array.dtype.newbyteorder("<")).tobytes(),
        )
        for name, array in rows.arrays.items()
    ]


def _instances(rows: Batch | list[str], signature: Signature) -> Any:
    if isinstance(rows, list):
        return rows
    if isinstance(table := signature.encoding, TableEncoding):
        return list(map(table.decode, rows.array))
    if len(rows.arrays) > 1:
        return [
            dict(zip(rows.arrays, row, strict=True))
            for row in zip(*rows.arrays.values(), strict=True)
        ]
    return rows.array.reshape(len(rows), -1) if signature.flat_values else rows.array
