"""The Open Inference Protocol's infer reply, with the binary tensor extension."""

import asyncio
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...bundle.format.manifest import POSITIONS, TOKENS, UNUSUAL
from ...bundle.runtime.positions import gate_tensor
from ...core.datatypes import BYTES, pack_strings
from ...core.types import Array
from ..batcher import Outputs
from ..repository import ModelVersion
from .replies import JSON_HEADER, VALUES_PER_PIECE, Reply, array_items, dumps
from .v2_request import BINARY_VALUE_BYTES, HEADER_LENGTH, TensorRequest


async def encode_reply(
    model: ModelVersion, request: TensorRequest, outputs: Outputs, warnings: Sequence[str]
) -> Reply:
    head: dict[str, Any] = {"model_name": model.name, "model_version": model.version}
    if request.id is not None:
        head["id"] = request.id
    if warnings:
        head["parameters"] = {"warning": "; ".join(warnings)}
    text, tensors = [dumps(head)[:-1], b',"outputs":['], []
    for index, (name, value_bytes) in enumerate(request.outputs.items()):
        result, datatype = _tensor(name, outputs)
        text += [
            b"," if index else b"",
            dumps({"name": name, "datatype": datatype, "shape": result.shape})[:-1],
        ]
        if value_bytes == BINARY_VALUE_BYTES:
            tensors.append(await _pack_in_pieces(result) if name == TOKENS else result.tobytes())
            text.append(b',"parameters":{"binary_data_size":%d}}' % len(tensors[-1]))
        else:  # With no "parameters" at all, or Triton's C++ client demands a binary_data_size in it.
            values = result.ravel().tolist() if name == TOKENS else result.ravel()
            text += [b',"data":[', *await array_items(result.size, 1, values.__getitem__), b"]}"]
    text.append(b"]}")
    if not tensors:
        return Reply(text, [JSON_HEADER])
    headers = [
        (b"content-type", b"application/octet-stream"),
        (HEADER_LENGTH, b"%d" % sum(map(len, text))),
    ]
    return Reply(text + tensors, headers)


def _tensor(name: str, outputs: Outputs) -> tuple[Array, str]:
    """Returns an output as the protocol holds it, and its datatype."""
    if name == TOKENS:
        return _token_tensor(outputs), BYTES
    if name == UNUSUAL:
        return outputs[name][:, None], "BOOL"
    return (gate_tensor(outputs) if name == POSITIONS else outputs[name]).astype(
        "<f4", copy=False
    ), "FP32"


async def _pack_in_pieces(strings: Array) -> bytes:
    """Other requests get a turn between the pieces of a large tensor."""
    pieces = []
    for start in range(0, strings.size, VALUES_PER_PIECE):
        await asyncio.sleep(0)
        pieces.append(pack_strings(strings.ravel()[start : start + VALUES_PER_PIECE]))
    return b"".join(pieces)


def _token_tensor(outputs: Outputs) -> Array:
    """Returns [rows, tokens], with empty strings after each row's last."""
    rows = outputs[TOKENS]
    tensor = np.full((len(rows), max(map(len, rows))), "", object)
    for row, tokens in enumerate(rows):
        tensor[row, : len(tokens)] = tokens
    return tensor
