"""Calls a server with KServe's client. It runs in an environment of its own: see the Makefile."""

import asyncio
import json
import sys

import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.utils.numpy_codec import from_np_dtype


def as_arrays(name, rows):
    if name == "net":
        return {"input-0": np.array(rows, np.float32)}
    if name == "text":
        return {"input-0": np.array(rows, object)}
    arrays = {}
    for column, first in rows[0].items():
        dtype = object if isinstance(first, str) else np.float64
        arrays[column] = np.array([row[column] for row in rows], dtype)
    return arrays


async def call_v1(url, name, rows):
    async with InferenceRESTClient(RESTConfig(protocol="v1")) as client:
        assert await client.is_server_live(url)
        assert await client.is_model_ready(url, name)
        predictions = (await client.infer(url, {"instances": rows}, name))["predictions"]
    return [[each[key] for each in predictions] for key in ("label", "probabilities")]


async def call_v2(url, name, rows, binary):
    inputs = []
    for tensor_name, array in as_arrays(name, rows).items():
        tensor = InferInput(tensor_name, list(array.shape), from_np_dtype(array.dtype))
        tensor.set_data_from_numpy(array, binary_data=binary)
        inputs.append(tensor)
    request = InferRequest(name, inputs, parameters={"binary_data_output": binary})
    async with InferenceRESTClient(RESTConfig(protocol="v2")) as client:
        assert await client.is_server_live(url)
        assert await client.is_server_ready(url)
        assert await client.is_model_ready(url, name)
        reply = await client.infer(url, request, name)
    return [reply.get_output_by_name(key).as_numpy().tolist() for key in ("label", "probabilities")]


async def main(url, rows_by_model):
    answers = {}
    for name, rows in rows_by_model.items():
        answers[name] = [
            await call_v1(url, name, rows),
            await call_v2(url, name, rows, binary=False),
            await call_v2(url, name, rows, binary=True),
        ]
    print(json.dumps(answers))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], json.load(sys.stdin)))
