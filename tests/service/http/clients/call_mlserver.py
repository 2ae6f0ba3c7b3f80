"""Calls a server with MLServer's codecs. It runs in an environment of its own: see the Makefile."""

import json
import sys
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd
from mlserver.codecs import Base64Codec, NumpyCodec, NumpyRequestCodec, PandasCodec, StringCodec
from mlserver.codecs.string import StringRequestCodec
from mlserver.types import InferenceRequest, InferenceResponse, RequestOutput


def requests_for(name, rows):
    if name == "net":
        return [NumpyRequestCodec.encode_request(np.array(rows))]
    if name == "table":
        frame = pd.DataFrame(rows)
        return [
            PandasCodec.encode_request(frame),
            PandasCodec.encode_request(frame, use_bytes=False),
            NumpyRequestCodec.encode_request(frame.to_numpy()),
        ]
    in_base64 = Base64Codec.encode_input("input-0", [text.encode() for text in rows])
    return [
        StringRequestCodec.encode_request(rows),
        InferenceRequest(inputs=[in_base64]),
        PandasCodec.encode_request(pd.DataFrame({"body": rows, "number": range(len(rows))})),
    ]


def post(url, request):
    with build_opener(ProxyHandler({})).open(url, request.model_dump_json().encode()) as reply:
        return InferenceResponse.model_validate_json(reply.read())


def call(url, request):
    outputs = {output.name: output for output in post(url, request).outputs}
    labels = StringCodec.decode_output(outputs["label"])
    probabilities = NumpyCodec.decode_output(outputs["probabilities"])
    request.outputs = [RequestOutput(name="label"), RequestOutput(name="confidence")]
    frame = PandasCodec.decode_response(post(url, request))
    assert frame["label"].tolist() == labels
    assert frame["confidence"].tolist() == probabilities.max(1).tolist()
    return [labels, probabilities.tolist()]


def main(url, rows_by_model):
    answers = {}
    for name, rows in rows_by_model.items():
        route = f"{url}/v2/models/{name}/infer"
        answers[name] = [call(route, request) for request in requests_for(name, rows)]
    print(json.dumps(answers))


if __name__ == "__main__":
    main(sys.argv[1], json.load(sys.stdin))
