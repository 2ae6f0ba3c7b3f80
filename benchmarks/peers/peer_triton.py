"""NVIDIA Triton's own server (nvidia-pytriton; Python backend, since that wheel has no
onnxruntime backend) with dynamic batching. POST /v2/models/m/infer."""

import numpy as np
from common import MAX_BATCH, PORT, Array, open_session
from pytriton.decorators import batch
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig

session = open_session()
outputs = [
    Tensor(name=o.name, dtype=np.float32, shape=tuple(o.shape[1:])) for o in session.get_outputs()
]
inputs = [Tensor(name="x", dtype=np.float32, shape=tuple(session.get_inputs()[0].shape[1:]))]


@batch
def infer(x: Array) -> list[Array]:
    return session.run(None, {"x": x})


config = TritonConfig(
    http_address="127.0.0.1", http_port=PORT, allow_grpc=False, allow_metrics=False
)
with Triton(config=config) as triton:
    triton.bind("m", infer, inputs, outputs, config=ModelConfig(max_batch_size=MAX_BATCH))
    triton.serve()
